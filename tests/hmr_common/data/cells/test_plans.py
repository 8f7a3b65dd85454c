"""A model remembers how the parties wrote their cells, and reads each new row as training would have."""

from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pyarrow as pa
import pytest

import hmr
from hmr_common.agreement.artefacts import find_artefacts, warnings_about
from hmr_common.agreement.schemas import agree, agree_privately
from hmr_common.data.cells.plan import declared_notation, plan_for
from hmr_common.kinds.reading import open_dataset, queries
from hmr_common.rows import Rows
from hmr_common.schema import Column
from hmr_common.settings import PartySettings, Reading
from hmr_party.preparation import Preparation
from tests.support.cells import agreed, asked, column_file, party, values
from tests.support.data import simulate, write
from tests.support.odd_rows import FORMATS, ODD_TEXTS, usual_rows


def test_each_number_is_read_on_its_own_in_a_private_run():
    def read(semicolons, **reading):
        notation = declared_notation(Reading(**reading))
        column = Column(name="x", type="number", missing=("-9",), notation=notation)
        return plan_for(column, notation, semicolons).read(given)

    given = pa.array(["1.234", "1,234", "3,5", "1.234,5", "1,234.5", "50%", "-9", "x", ""])
    np.testing.assert_equal(read(False), [1.234, 1234, 3.5, 1234.5, 1234.5, 0.5, np.nan, np.nan, np.nan])
    np.testing.assert_equal(read(True)[:5], [1.234, 1.234, 3.5, 1234.5, 1234.5])
    np.testing.assert_equal(read(False, decimal=",")[:3], [1234, 1.234, 3.5])


def test_the_order_of_dates_is_remembered():
    schema = agreed(party(["25/03/2024", "01/02/2024"]))
    assert asked(["03/09/2024"], schema) == ([19969], [])
    with pytest.raises(hmr.InputError, match=r"line 3, column 'x': '04/13/2024'.*--month-first"):
        asked(["03/09/2024", "04/13/2024"], schema)
    assert asked(["03/09/2024", "04/13/2024"], schema, day_first=False) == ([19791, 19826], [])


@pytest.mark.parametrize("others", [[["2024-03-25"] * 2], [["25/03/2024"] * 2, ["03/25/2024"] * 2]])
def test_where_the_parties_give_no_one_order_no_other_row_settles_it(others):
    schema = agreed(*(party(cells, str(number)) for number, cells in enumerate(others)))
    assert asked(["25/03/2024", "03/25/2024", "03.09.2024"], schema)[0] == [19807, 19807, 19969]
    with pytest.raises(hmr.InputError, match=r"'03/09/2024'.*--day-first or --month-first"):
        asked(["25/03/2024", "03/09/2024"], schema)


@pytest.mark.parametrize(
    ("trained", "separator", "cell", "value", "is_guess"),
    [
        (["2,5", "1.200"], ";", "1.500", 1500, False),
        (["2,5", "1.200"], "\t", "1,500", 1.5, False),
        (["2.5", "1,200"], ";", "1,500", 1500, False),
        (["2.5", "7"], ";", "1.500", 1.5, False),
        (["2.5", "7"], ",", "1,500", 1500, True),
        (["2.5", "7"], ";", "1,500", 1.5, True),
        (["2,5", "7"], ",", "1.500", 1.5, True),
    ],
)
def test_decimal_marks_are_remembered(trained, separator, cell, value, is_guess):
    found, notes = asked([cell], agreed(party(trained)), separator)
    assert (found, ["--decimal" in note for note in notes]) == ([value], [True] * is_guess)


def test_a_file_in_another_notation_is_not_misread_in_silence():
    schema = agreed(party(["2.5", "7"]))
    assert asked(["2,5", "3,25"], schema) == ([2.5, 3.25], [])
    with pytest.raises(hmr.InputError, match=r"'1\.200'.*'2,5' is written the other way.*--decimal"):
        asked(["2,5", "3,25", "1.200"], schema)
    assert asked(["2,5", "3,25", "1.200"], schema, decimal=",") == ([2.5, 3.25, 1200], [])
    with pytest.raises(hmr.InputError, match="--decimal"):
        asked(["1,200"], agreed(party(["3", "7"])))


def test_a_stored_number_has_no_thousands_mark():
    schema, mixed = agreed(party(["2,5", "1.200"])), pd.DataFrame({"x": [1.125, "1.125", "?"]})
    mixed.to_excel("new.xlsx", index=False)
    Path("new.jsonl").write_text(mixed.to_json(orient="records", lines=True))
    for data in (mixed, Path("new.xlsx"), Path("new.jsonl")):
        np.testing.assert_equal(asked(data, schema, header=True)[0], [1.125, 1125, np.nan])


@pytest.mark.parametrize(
    "trained", [["2.5", "7"], ["2,5", "1.200"], ["70 kg", "8.5 kg"], ["25/03/2024"] * 2, ["a", "b"]]
)
def test_a_row_to_predict_for_has_one_value_in_any_batch_or_none(trained):
    schema, rng, seen = agreed(party(trained)), np.random.default_rng(0), {}
    pool = [*ODD_TEXTS, *trained * 4, "1.234", "1,234", "03/04/2024"]
    for batch in [*([cell] for cell in pool), *(rng.choice(pool, 3).tolist() for _ in range(60))]:
        try:
            found = asked(batch, schema, header=True)[0]
        except hmr.InputError:
            continue
        if len(found) == len(batch):  # descriptions at the top and totals at the end are skipped, with a note
            for cell, value in zip(batch, map(repr, found), strict=True):
                assert seen.setdefault(cell, value) == value, batch
    assert len(seen) > 10


@pytest.mark.parametrize("mode", ["ordinary", "private"])
@pytest.mark.parametrize("name", FORMATS)
def test_training_and_prediction_read_a_file_alike(name, mode):
    form, rows = FORMATS[name], usual_rows(np.random.default_rng(0), 40)
    if len(form.odd_rows[0]) != 2 and not name.startswith("npz"):
        rows += [[0.5, "12 kg", "2020-01-05 22:00-24:00", "TYPE 2 dm", 1], [0.5, "1,5", "", "None", 0]]
    stated = form.settings | ({"decimal": "."} if mode == "ordinary" and "types" in form.settings else {})
    prepared = Preparation(PartySettings(name="a", data=form.write(rows, "data"), **stated), id)
    if mode == "private":
        schema = agree_privately([prepared.private.describe()])
        trained = prepared.private.declared.rows(schema, Path())[0]
    else:
        schema = agree([prepared.ordinary.describe()])
        trained = prepared.ordinary.dataset.rows(schema)
    batches = queries(
        prepared.settings.data, schema, Reading(**{k: stated[k] for k in ("columns", "query") if k in stated}), []
    )
    assert len(trained) == len(rows)
    np.testing.assert_equal(Rows.join([batch.rows for batch in batches]).inputs, trained.inputs)


def test_a_private_model_and_its_export_take_a_category_in_any_case():
    frame = pd.DataFrame({"ward": ["Type 2 DM", "west"] * 100, "label": ["p", "q"] * 100})
    found = simulate([frame], model=None, private=True, epsilon=8, categories={"ward": ["type 2 dm", "west"]})
    assert found.model.predict_proba({"ward": ["Type 2 DM", "tYpe 2 dm"]})[:, 0].min() > 0.9
    found.model.export_onnx("m.onnx")
    (scores,) = onnxruntime.InferenceSession("m.onnx").run(["scores"], {"texts": np.array([["Type 2 DM"]], object)})
    assert scores[0, 0] > 0.9


def test_a_row_with_nothing_in_it_is_named():
    found, (note,) = asked(["3", "-", "4", ""], agreed(party(["2.5", "7"])))
    assert len(found) == 4 and "missing in 2 row(s), such as line 3" in note


def spelling_warnings(*columns, **settings):
    parties = [party(cells * 12, str(number), **settings) for number, cells in enumerate(columns)]
    return warnings_about(find_artefacts([each.profile("abc"[number]) for number, each in enumerate(parties)]))


def test_categories_that_no_two_parties_share_are_named():
    (warning,) = spelling_warnings(["Yes", "No", "unknown"], ["YES", "no"], ["Y", "N", "unknown"])
    assert "column 'x'" in warning and "'c' has 'n', 'unknown', 'y'" in warning and "recode" in warning
    assert spelling_warnings(["a", "b"], ["b", "c"], ["c", "d"]) == []
    assert spelling_warnings(["a", "b"], ["c", "d"], recode={"x": {}}) == []


def test_only_categories_with_enough_rows_that_may_leave_are_told():
    cells = ["often", "barred"] * 10 + ["seldom", "barred"] * 9

    def told(**policy):
        return party(cells, policy=policy).profile("a").columns[0].common

    assert told() == ("barred", "often")
    assert told(never_classes=["q"]) == ("often",)
    assert told(epsilon=1) == ()


def test_recode_is_remembered_unless_it_would_change_another_partys_cells():
    words, letters = party(["Yes", "No"] * 12), party(["Y", "n"] * 12, "b", recode={"X": {"Y": "Yes", "N": "No"}})
    schema = agreed(words, letters)
    assert values(letters.rows(schema))[:2] == asked(["Y", "No"], schema)[0] == ["Yes", "No"]
    swapped = party(["1", "2"] * 12, "b", recode={"x": {1: 0, 2: 1}})
    schema = agreed(party(["0", "1"] * 12), swapped)
    assert values(swapped.rows(schema))[:2] == asked(["0", "1"], schema)[0] == [0, 1]
    assert asked(["1", "2"], schema, recode={"x": {1: 0, 2: 1}})[0] == [0, 1]
    for wrong, message in (({"y": {}}, "no column 'y', which `recode`"), ({"label": {"p": "q"}}, "--relabel")):
        with pytest.raises(hmr.InputError, match=message):
            party(["1", "2"], recode=wrong)


def test_a_recoded_party_learns_with_the_others_and_the_export_knows_its_spellings():
    frames = {
        name: pd.DataFrame({"smoker": cells * 30, "label": ["ill", "well"] * 30})
        for name, cells in {"a": ["Yes", "No"], "b": ["Y", "N"]}.items()
    }
    a, b = write(frames)
    model = simulate([a, hmr.Party(b, recode={"smoker": {"Y": "Yes", "N": "No"}})], strategy="paper", budget=0).model
    np.testing.assert_equal(model.predict_scores(a), model.predict_scores(b))
    model.export_onnx("m.onnx")
    (labels,) = onnxruntime.InferenceSession("m.onnx").run(["label"], {"texts": np.array([["y"], ["N"]], object)})
    assert labels.tolist() == ["ill", "well"]


def notes_on(path, schema, **reading):
    list(queries(path, schema, Reading(**reading), notes := []))
    return " ".join(notes)


def test_points_for_thousands_are_a_stated_guess_in_a_file_with_commas_between_its_cells():
    schema = agreed(party(["4.655,21", "1.200", "3,5", "7,25"]))
    assert "'.' marks thousands, which is a guess" in notes_on(column_file(["84.125"], separator=","), schema)
    assert not notes_on(column_file(["84.125"], separator=","), schema, decimal=",")
    assert not notes_on(column_file(["84.125"]), schema)


def test_flags_that_change_how_columns_are_matched_or_that_do_nothing_are_named():
    schema, path = agreed(party([1, 5, 3, 9])), column_file([1, 2, 3], separator=",")
    assert "matched by position" in notes_on(path, schema, skip_rows=1)
    assert "--relabel, --label have no effect" in notes_on(path, schema, label="nonesuch", labels={"a": "b"})


@pytest.mark.parametrize(("recode", "said"), [({"Yy": "Yes", "N": "No"}, True), ({"J": "Yes"}, False)])
def test_a_recode_that_half_fits_names_what_it_did_not_find(recode, said):
    settings = PartySettings(name="a", data=column_file(["Y", "N"] * 3), label="label", recode={"x": recode})
    open_dataset(settings, notes := [])
    assert ("no cell is 'Yy'" in " ".join(notes)) == said

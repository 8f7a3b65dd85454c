"""Cells that can be read in more than one way."""

import json
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest

import hmr
from hmr.predict.combiner import Combiner
from hmr.predict.evaluation import Evaluation
from hmr_common.agreement.artefacts import find_artefacts, warnings_about
from hmr_common.agreement.schemas import agree
from hmr_common.kinds.reading import open_dataset, queries
from hmr_common.model.bundle import Bundle
from hmr_common.schema import Schema
from hmr_common.settings import PartySettings, Policy, Reading
from hmr_party.methods.gates.common_view import _codes
from hmr_party.methods.gates.sketch import Sketch


def write(name, cells, labels=None, column="x"):
    frame = pd.DataFrame({column: cells, "z": 0.5, "label": labels or [("p", "q")[n % 2] for n in range(len(cells))]})
    frame.to_csv(f"{name}.csv", index=False)
    return Path(f"{name}.csv")


def read(cells, name="a", labels=None, column="x", **settings):
    notes = []
    return open_dataset(PartySettings(name=name, data=write(name, cells, labels, column), **settings), notes), notes


def agreed(*tables):
    return agree([table.profile(str(n)) for n, table in enumerate(tables)])


def first(rows, kind="texts"):
    return rows.inputs[kind][:, 0].tolist()


def asked(cells, schema, kind="texts", **reading):
    (query,) = queries(write("new", cells), schema, Reading(**reading), notes := [])
    return first(query.rows, kind), notes


def test_codes_at_one_party_make_the_column_text_at_all():
    (a, notes), (b, _) = read(["0071", "071", "9"] * 9), read(["71"] * 25 + ["E88"], "b")
    schema = agreed(a, b)
    assert first(a.rows(schema))[:3] == ["0071", "071", "9"]
    assert first(b.rows(schema))[-2:] == ["71", "E88"]
    assert "'0071' are read as text" in notes[0]


def test_padding_to_one_width_stays_a_number_with_a_note_and_a_declared_type_is_obeyed():
    table, notes = read(["07", "11"])
    assert first(table.rows(agreed(table)), "numbers") == [7, 11]
    assert "--type 'x=text'" in notes[0]
    table, notes = read(["007", "11"], types={"x": "number"})
    assert (first(table.rows(agreed(table)), "numbers"), notes) == ([7, 11], [])


@pytest.mark.parametrize(
    ("cells", "settings", "kind", "expected"),
    [
        (["0071", "071"], {}, "numbers", [71, 71]),
        (["None", "mild"], {"types": {"x": "text"}}, "texts", ["", "mild"]),
        (["a\u00a0b", "c"], {}, "texts", ["a\u00a0b", "c"]),
    ],
)
def test_under_a_schema_of_the_first_release_cells_are_read_as_it_read_them(cells, settings, kind, expected):
    table, _ = read(cells, **settings)
    columns = [{"name": "x", "type": kind.removesuffix("s")}, {"name": "z", "type": "number"}]
    schema = Schema.from_bytes(json.dumps({"format": 1, "classes": ["p", "q"], "columns": columns}).encode(), "")
    assert first(table.rows(schema), kind) == expected


def test_labels_declared_text_keep_their_zeros_and_others_get_a_warning():
    declared, _ = read([1, 5, 2], labels=["08", "8", "8.10"], types={"label": "text"})
    schema = agreed(declared)
    assert [schema.class_index(label) for label in ("08", "8.0", "8.10", "8.1", "008")] == [0, 1, 2, -1, -1]
    profiles = [read([1, 5], name, [label, "3"])[0].profile(name) for name, label in (("a", "08"), ("b", "8"))]
    assert agree(profiles).classes == ("3", "08")
    assert "--type 'label=text'" in warnings_about(find_artefacts(profiles))[0]
    profiles[0] = profiles[0].but(coded_labels=True)
    assert (agree(profiles).classes, find_artefacts(profiles)) == (("3", "08", "8"), ())


def test_none_and_a_dash_are_categories_of_declared_text():
    cells = ["None", "", "-", "?", "mild"]
    table, notes = read(cells, types={"x": "text"})
    expected = ["None", "", "-", "", "mild"]
    assert (first(table.rows(schema := agreed(table))), notes) == (expected, [])
    assert asked(cells, schema)[0] == expected
    assert "'None' is read as missing" in read(cells)[1][0]


@pytest.mark.parametrize(
    ("cells", "quoted"),
    [
        ([">90"] * 9 + [f"{n}.5" for n in range(30)], "'>90'"),
        ([".d", "1", "2"] * 9, "'.d'"),
        (["refused"] * 9 + [str(n % 7) for n in range(30)], "'refused'"),
        ([f"{60 + n} {('kg', 'lb')[n % 2]}" for n in range(30)], "'kg'"),
        (["1,4", "3", "1,12"] * 3, "'1,4'"),
        (["unknown"] * 9 + [f"2021-03-{n + 1:02}" for n in range(25)], "'unknown'"),
    ],
)
def test_a_doubtful_column_is_quoted_with_the_option(cells, quoted):
    (note,) = read(cells)[1]
    assert quoted in note
    assert "--type" in note
    assert "identifier" not in note


@pytest.mark.parametrize("cells", [["0", "1", "2", "3+"], ["1a", "1b", "2a", "2b"], ["0", "0.5", "10"], ["None", "a"]])
def test_plain_columns_get_no_note(cells):
    assert read(cells * 10)[1] == []


@pytest.mark.parametrize(("one", "other"), [("{} kg", "{}lb"), ("${}", "{} €"), ("{} kg/m²", "{} cm")])
def test_units_are_compared(one, other):
    ones, others = ([unit.format(n) for n in (70, 64, 81)] for unit in (one, other))
    a, b = read(ones)[0], read(others, "b")[0]
    with pytest.raises(hmr.InputError, match=r"units of column 'x' differ.*`scale`"):
        agreed(a, b)
    schema = agreed(a, read(others, "b", scale={"x": 0.5})[0])
    with pytest.raises(hmr.InputError, match="the model learned"):
        asked(others, schema, "numbers")
    with pytest.raises(hmr.InputError, match="mixes the units"):
        asked(ones + others, schema, "numbers")
    assert asked(others, schema, "numbers", scale={"x": 0.5}) == ([35, 32, 40.5], [])
    assert asked(ones, schema, "numbers") == ([70, 64, 81], [])


def test_sas_and_serial_dates():
    table, _ = read(["02JAN1970:12:00:00", "25mar2024:00:00:00.000"])
    schema = agreed(table)
    assert first(table.rows(schema), "numbers") == [1.5, 19807]
    days, notes = asked([45376.5, 25570], schema, "numbers")
    assert days == [19807.5, 1]
    assert "'45376.5' is 2024-03-25" in notes[0]
    assert "serial date" in read([45376, 45001], column="seen_date")[1][0]
    assert "serial date" in read(range(45000, 45030, 3))[1][0]
    assert read(range(45000, 55000, 1000))[1] == []


def test_large_close_values_keep_their_differences():
    seconds = [1_712_345_678 + 3 * n for n in range(20)]
    a, b = read(seconds)[0], read(seconds[:3], "b")[0]
    schema = agreed(a, b)
    assert schema.columns[0].offset == 1_712_346_000
    assert np.diff(first(b.rows(schema), "numbers")).tolist() == [3, 3]
    assert asked(seconds, schema, "numbers")[0] == first(a.rows(schema), "numbers")
    private, notes = read(seconds, policy={"epsilon": 1})
    assert (agreed(private).columns[0].offset, "`bounds`" in notes[0]) == (0, True)
    private, notes = read(seconds, policy={"epsilon": 1}, bounds={"x": (1_712_345_000, 1_712_346_000)})
    assert (agreed(private).columns[0].offset, notes) == (1_712_350_000, [])


def test_categories_beyond_a_gates_width_share_a_feature_by_party():
    tables = [read([f"{name}{n}" for n in range(300)] * 6, name)[0] for name in "ab"]
    sketches = [Sketch.of(table.rows(agreed(*tables)), Policy(), 8) for table in tables]
    (codes,) = _codes(sketches, [1800, 1800], [0], 100).values()
    of_a, of_b = ({codes[f"{name}{n}"] for n in range(300)} for name in "ab")
    assert not of_a & of_b
    assert max(of_a | of_b) < 100


def trained(frame, **settings):
    frame[: len(frame) // 2].to_csv("a.csv", index=False)
    frame[len(frame) // 2 :].to_csv("b.csv", index=False)
    hmr.run(
        ["a.csv", "b.csv"], out="out", strategy="paper", budget=0, model="logistic", transport="in-process", **settings
    )
    return hmr.load("out")


def notes_for(frame, **reading):
    frame.to_csv("new.csv", index=False)
    predictor = Combiner(Bundle.load(Path("out")))
    found = Evaluation(Path("new.csv"), Reading(**reading), {}, notes := []).of(predictor)
    return found.accuracy, notes


def test_a_code_with_300_values_decides_the_class():
    codes = np.tile(np.arange(300), 12)
    frame = pd.DataFrame(
        {"x": [f"c{n}" for n in codes], "label": np.random.default_rng(0).integers(3, size=300)[codes]}
    )
    trained(frame, holdout=0)
    assert notes_for(frame[:300]) == (1, [])


def test_notes_on_new_rows_and_the_exported_graph():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "dose": rng.choice([-9, 1.5, 2.5], 400),
            "at": 1_712_345_678 + rng.integers(60, size=400),
            "ward": rng.choice(["Far East", "West"], 400),
            "grade": rng.choice(["1.0", "2.0", "?", "9"], 400),
            "job": ["cook"] * 398 + ["spy", "king"],
        }
    )
    frame["label"] = np.where((frame.ward == "West") ^ (frame.grade == "1.0"), "p", "q")
    model = trained(frame, types={"grade": "text"}, missing={"dose": [-9], "grade": [9]})
    accuracy, notes = notes_for(frame[200:])
    assert notes == []
    assert notes_for(frame[200:].replace("Far East", "Far\u00a0East")) == (accuracy, [])
    (note,) = notes_for(frame.assign(ward=["cook", *frame.ward[1:]]))[1]
    assert "column 'ward': 1 row(s)" in note
    (note,) = notes_for(frame.assign(dose=""))[1]
    assert "every cell of column 'dose'" in note
    assert notes_for(frame.drop(columns="dose"), lacks=["dose"])[1] == []
    assert b"king" not in b"".join(Bundle.load(Path("out")).parts.values())

    model.export_onnx("m.onnx")
    inputs = {
        "numbers": frame[["dose", "at"]].to_numpy(float),
        "texts": frame[["ward", "grade", "job"]].to_numpy(object),
    }
    (scores,) = onnxruntime.InferenceSession("m.onnx").run(["scores"], inputs)
    np.testing.assert_allclose(scores, model.predict_scores(frame), atol=1e-5)

"""Durations, booleans, percentages and dates mean one thing, whatever stored or wrote them."""

import json
import warnings
from datetime import time, timedelta
from pathlib import Path

import numpy as np
import onnxruntime
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest
import xlwt
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import hmr
from hmr_common.agreement.artefacts import find_artefacts
from hmr_common.agreement.schemas import agree, agree_privately
from hmr_common.data.cells import durations, rough
from hmr_common.data.cells.booleans import with_booleans
from hmr_common.data.dataset import Request
from hmr_common.data.tables.plain_records import PlainRecords
from hmr_common.kinds.reading import open_dataset
from hmr_common.locations import located
from hmr_common.settings import PartySettings, Reading
from hmr_party.preparation import Preparation
from tests.support.cells import agreed, asked, before_format_4, column_file, party, values
from tests.support.data import simulate
from tests.support.joint import QUICK

HOURS = [8.5, 36, 427.25, 0.75]
SPANS = [timedelta(hours=hours) for hours in HOURS]
LABELS = ["p", "q"] * 2


@pytest.mark.parametrize(
    ("hours", "spellings"),
    [
        (427.25, "17 days 19:15:00|17 days, 19:15:00|427:15:00|P17DT19H15M0S|17d 19h 15m|+17 19:15:00.000|17.19:15:00"),
        (8.5, "08:30:00|8:30|8:30 AM|08:30:00+02|08:30:00.000-05:30|08:30:00Z|PT8,5H|8h30m|@ 8 hours 30 mins|510 min"),
        (-1, "-1 days +23:00:00|-1 day, 23:00:00|-01:00:00|-PT1H|P-1DT23H|@ 1 hour ago"),
        (-26, "-1 days -02:00:00"),
        (0.5, "12:30 a.m.|1800000 ms|0:30:00"),
        (12.5, "12:30 PM"),
        (428 * 24, "1 year 2 mons 3 days|P1Y2M3D"),
        (np.nan, "36|P|PT|ago|8:75|13:30 PM|22:00-24:00|2 dogs|1,500 hours|2020-01-05 08:30:00|1:2"),
    ],
)
def test_the_usual_texts_of_durations_are_read(hours, spellings):
    np.testing.assert_equal(
        {text: durations.hours(text) for text in spellings.split("|")}, dict.fromkeys(spellings.split("|"), hours)
    )


def parquet(cells, name="t"):
    pq.write_table(pa.table({"x": cells, "label": LABELS}), path := Path(f"{name}.parquet"))
    return path


def stored_durations():
    """The same durations, in each file that can hold them."""
    yield from (parquet(pa.array(SPANS, pa.duration(unit))) for unit in ("s", "ms", "us", "ns"))
    for write, program, unit, form in (
        ("dta", "Stata", 3.6e6, "%tcHH:MM:SS"),
        ("sav", "SPSS", 3600, "DTIME11"),
        ("xport", "SAS", 3600, "TIME8"),
    ):
        frame = pd.DataFrame({"x": np.multiply(HOURS, unit), "label": LABELS})
        getattr(pyreadstat, f"write_{write}")(frame, program, variable_format={"x": form})
        yield Path(program)


def written_durations():
    book, old = openpyxl.Workbook(), xlwt.Workbook()
    sheet = old.add_sheet("one")
    for number, (span, label) in enumerate([("x", "label"), *zip(SPANS, LABELS, strict=True)]):
        book.active.append([span, label])
        sheet.write(number, 0, span / timedelta(1) if number else span, xlwt.easyxf(num_format_str="[h]:mm"))
        sheet.write(number, 1, label)
    book.save("t.xlsx")
    old.save("t.xls")
    frame = pd.DataFrame({"x": SPANS, "label": LABELS})
    frame.to_csv("t.csv", index=False)
    frame.to_json("t.jsonl", orient="records", lines=True, date_format="iso")
    return map(Path, ["t.xlsx", "t.xls", "t.csv", "t.jsonl"])


def opened(data, **settings):
    return open_dataset(PartySettings(name="a", data=data, label="label", **settings), [])


def read_privately(data, **settings):
    private = Preparation(PartySettings(name="a", data=data, label="label", **settings), id).private
    schema = agree_privately([private.describe()])
    return values(private.declared.rows(schema, Path())[0]), schema


@pytest.mark.parametrize(("files", "types"), [(stored_durations, {}), (written_durations, {"x": "duration"})])
def test_a_duration_is_in_hours_whatever_file_holds_it(files, types):
    schema = agreed(party(["1 day 02:00:00", "03:00:00"]))
    for path in files():
        assert values(opened(path).rows(schema)) == HOURS and agreed(opened(path)).columns[0].type == "duration"
        assert asked(path, schema) == (HOURS, [])
        found, declared = read_privately(path, bounds={"x": (0, 500)}, types=types)
        assert found == asked(path, declared)[0] == HOURS


def test_durations_in_memory_are_in_hours_beside_any_other_cell():
    schema = agreed(party(["08:30:00", "09:00:00"]))
    mixed = [timedelta(hours=2), pd.Timedelta("90min"), np.timedelta64(3, "h"), time(8, 30), "PT1H", None, 0]
    np.testing.assert_equal(asked({"x": mixed}, schema)[0], [2, 1.5, 3, 8.5, 1, np.nan, 0])
    intervals = pa.array([(14, 3, 3600 * 10**9)], pa.month_day_nano_interval())
    assert asked(pa.table({"x": intervals}), schema) == ([428 * 24 + 1], [])


@pytest.mark.parametrize("kind", [pa.time32("s"), pa.time32("ms"), pa.time64("us"), pa.time64("ns")], ids=str)
def test_a_time_of_day_is_no_identifier(kind):
    times = [time(hour, 30) for hour in range(24)]
    pq.write_table(pa.table({"x": pa.array(times, kind), "label": LABELS * 6}), "t.parquet")
    for table in (opened(Path("t.parquet")), party(times)):
        assert values(table.rows(agreed(table))) == [hour + 0.5 for hour in range(24)]


def test_postgresqls_intervals_and_times_equal_its_own_export(postgresql):
    schema = agreed(party(["08:30:00", "09:00:00"]))
    for cell, hours in {
        "interval '1 year 2 months -3 days 04:30'": 422 * 24 + 4.5,
        "interval '-26 hours'": -26,
        "time '08:30'": 8.5,
        "timetz '08:30+02'": 8.5,
    }.items():
        for cast in ("", "::text"):
            assert asked(located(postgresql), schema, query=f"SELECT ({cell}){cast} AS x") == ([hours], [])


def test_a_bare_number_is_no_duration_until_its_unit_is_given():
    schema = agreed(party(["1 day", "3 days"]))
    for data in (["36 hours", "129600000"], {"x": 129600000}, Request([{"x": 129600000}])):
        with pytest.raises(hmr.InputError, match=r"'129600000' has no unit.*--scale 'x=FACTOR'"):
            asked(data, schema)
    assert asked(["36 hours", "2", "-9"], schema, scale={"x": 24}, missing={"x": ["-9"]})[0][:2] == [36, 48]
    in_days = party(["1.5", "2"], "b", scale={"x": 24})
    assert values(in_days.rows(agreed(party(["1 day", "3 days"]), in_days))) == [36, 48]
    with pytest.raises(hmr.InputError, match="duration at '0', number at '1'"):
        agreed(party(["1 day", "3 days"]), party(["1.5", "2"], "b"))


def test_a_duration_is_refused_in_a_column_of_plain_numbers():
    with pytest.raises(hmr.InputError, match="is a duration or a time of day"):
        asked({"x": [timedelta(days=2)]}, agreed(party(["1.5", "2"])))


def test_an_earlier_model_reads_the_stored_integer_and_says_so():
    schema = before_format_4(agreed(party(["1.5", "2"])))
    found, (note,) = asked(parquet(pa.array(SPANS, pa.duration("s"))), schema)
    assert found == [3600 * hours for hours in HOURS] and "stored integer, here in 's'" in note


@pytest.mark.parametrize(
    ("cells", "kind"), [(["3W", "4S", "2D"], "text"), (["70 min", "5 min"], "number"), (["1.8 m", "2 m"], "number")]
)
def test_codes_and_numbers_with_one_unit_stay_what_they_are(cells, kind):
    assert agreed(party(cells * 2)).columns[0].type == kind


BOOLEANS = [["true", "false"], ["t", "f"], ["1", "0"], ["Yes", "No"], ["Y", "n"], ["1.0", "0.0"]]


@pytest.mark.parametrize("trained", BOOLEANS, ids=str)
def test_every_spelling_of_true_and_false_is_read_alike(trained):
    own = party(trained * 12)
    schema = agreed(own)
    expected = values(own.rows(schema))[:2]
    assert expected[0] != expected[1]
    for data in (*BOOLEANS, {"x": [True, False]}, {"x": [1, 0]}, Request([{"x": True}, {"x": 0}])):
        assert asked(data, schema) == (expected, [])
    for cells in BOOLEANS:
        other = party(cells * 12, "b")
        both = agreed(own, other)
        assert values(other.rows(both)) == values(own.rows(both)) and len(set(values(own.rows(both)))) == 2
        assert not find_artefacts([own.profile("a"), other.profile("b")])


def test_an_earlier_model_takes_its_booleans_from_the_categories_that_it_knows():
    schema = before_format_4(agreed(party(["true", "false"])))
    assert asked(["t", "0"], with_booleans(schema, [{"true", "True", "false"}]))[0] == ["true", "false"]
    assert asked(["t", "false"], with_booleans(schema, [{"true", "false", "t", "f"}]))[0] == ["t", "false"]


def test_what_only_looks_like_a_boolean_is_left_alone():
    for cells in (["f", "n"], ["F", "M"], ["y", "n", "e"], ["1", "2"], ["0", "1", "2"]):
        assert not agreed(party(cells * 4)).columns[0].booleans
    with pytest.raises(hmr.InputError, match="is not a number"):
        asked(Request([{"x": True}]), agreed(party(["0", "1", "2"])))
    with pytest.raises(hmr.InputError, match="cannot be reconciled"):
        agreed(party(["yes", "no"]), party(["1", "2"], "b"))
    assert asked(["t", "0"], agreed(party(["yes", "no"])), missing={"x": ["0"]})[0] == ["yes", ""]


def test_a_private_run_reads_booleans_by_what_is_declared():
    path = column_file(["t", "0", "YES", "maybe"])
    assert read_privately(path, categories={"x": ["true", "false"]})[0] == ["true", "false", "true", "maybe"]
    np.testing.assert_equal(read_privately(path, bounds={"x": (0, 1)})[0], [1, 0, 1, np.nan])


def smokers(spelling, seed=0):
    rng = np.random.default_rng(seed)
    smokes = rng.random(120) < 0.5
    return pd.DataFrame(
        {"age": rng.normal(60, 9, 120), "smoker": np.where(smokes, *spelling), "label": np.where(smokes, "ill", "well")}
    )


@pytest.mark.parametrize("first", [("t", "f"), (1, 0)], ids=str)
def test_a_trained_model_keeps_its_own_spelling_among_parties_with_another(first):
    own = smokers(("Y", "N"))
    trained = make_pipeline(make_column_transformer((OneHotEncoder(), ["smoker"])), LogisticRegression())
    trained.fit(own[["age", "smoker"]], own["label"])
    model = simulate([smokers(first, 1), hmr.Party(own, model=trained)], budget=0, strategy="paper").model
    new = smokers((True, False), 2)
    assert model.score(new, new["label"]) == 1


def test_the_export_knows_every_spelling_of_true_and_false():
    simulate([smokers((True, False)), smokers(("Y", "N"), 1)], budget=0).model.export_onnx("m.onnx")
    texts = np.array([[cell] for pair in BOOLEANS for cell in pair], object)
    inputs = {"numbers": np.full((len(texts), 1), 60, np.float32), "texts": texts}
    assert onnxruntime.InferenceSession("m.onnx").run(["label"], inputs)[0].tolist() == ["ill", "well"] * len(BOOLEANS)


@pytest.mark.parametrize(
    ("trained", "cell", "value"),
    [
        (["1 day", "08:30:00"], "P1DT12H", 36),
        (["1", "0"], True, 1),
        (["1", "0"], 0, 0),
        (["t", "f"], True, "t"),
        (["1 day", "08:30:00"], 36, None),
        (["1", "2"], True, None),
        (["7%", "9%"], 0.5, None),
    ],
)
def test_the_short_cut_takes_only_what_needs_no_word(trained, cell, value):
    found = PlainRecords(agreed(party(trained)), Reading(), []).read({"x": cell})
    assert (found and values(found.rows)[0]) == value


@pytest.mark.parametrize(
    ("trained", "cell", "value", "said", "factor", "scaled"),
    [
        (["70", "8"], "50%", 0.5, "'50%' is divided by 100", 100, 50),
        (["70%", "8%"], "50", 50, "'50' has no percent sign", 0.01, 0.5),
        (["70", "8"], "$50", 50, "has the sign '$'", 1, 50),
    ],
)
def test_a_sign_that_the_parties_did_not_write_is_noted_or_refused(trained, cell, value, said, factor, scaled):
    schema = agreed(party(trained))
    found, (note,) = asked([cell], schema)
    assert found == [value] and said in note
    with pytest.raises(hmr.InputError, match="--scale 'x=FACTOR'"):
        asked(Request([{"x": cell}]), schema)
    assert asked([cell], schema, scale={"x": factor}) == ([scaled], [])
    assert asked([*trained, "0", ""], schema)[1][0].count("missing in 1 row") == 1


def test_an_odd_percent_sign_is_noted_in_training_and_by_an_earlier_model():
    open_dataset(PartySettings(name="a", data=column_file(["70", "8", "71%", "9"]), label="label"), notes := [])
    assert ["line 4, column 'x': '71%'" in note for note in notes] == [True]
    found, (note,) = asked(Request([{"x": "50%"}]), before_format_4(agreed(party(["70", "8"]))))
    assert found == [0.5] and "divided by 100" in note
    assert asked(["50%", "0.25"], agreed(party(["70%", "8%"]), party(["0.7", "0.1"], "b"))) == ([0.5, 0.25], [])


def admissions(seed, year=2021, rows=200):
    """The risk rises through the year."""
    rng = np.random.default_rng(seed)
    day = rng.integers(0, 365, rows)
    label = np.where(rng.random(rows) < 0.2 + 0.5 * day / 365, "died", "lived")
    return pd.DataFrame({"seen": np.datetime64(f"{year}-01-01") + day, "age": rng.normal(60, 9, rows), "label": label})


def risks(model, *days):
    with warnings.catch_warnings(action="error"):
        return model.predict_proba([{"seen": day, "age": 60} for day in days])[:, 0].tolist()


@pytest.mark.parametrize("run", [{}, {"model": "mlp", "strategy": "paper"}, {"joint": True, "tuning": QUICK}], ids=str)
def test_a_date_beyond_the_parties_moves_the_answer_no_further(run):
    model = simulate([admissions(seed) for seed in range(3)], budget=0, **run).model
    days = ["2005-01-01", "2020-10-01", "2021-07-01", "2022-04-01", "2035-01-01"]
    long_before, before, within, after, long_after = risks(model, *days)
    assert long_before == before < within < after == long_after
    model.export_onnx("m.onnx")
    numbers = np.c_[[*np.array(days, "datetime64[D]").astype(float), np.nan], np.full(6, 60)].astype(np.float32)
    session = onnxruntime.InferenceSession("m.onnx")
    assert json.loads(session.get_modelmeta().custom_metadata_map["numbers"]) == ["seen", "age"]
    expected = model.predict_scores([{"seen": day, "age": 60} for day in [*days, None]])
    np.testing.assert_allclose(session.run(["scores"], {"numbers": numbers})[0], expected, atol=1e-5)
    with pytest.warns(Warning, match="far from what any party had, such as 1900-01-01"):
        model.predict({"seen": "1900-01-01", "age": 60})


def test_an_update_moves_the_limits_of_dates_on():
    first = {name: admissions(seed) for seed, name in enumerate("ab")}
    simulate(first, budget=0, out="out")
    later = {name: pd.concat([frame, admissions(9, 2023).assign(label="died")]) for name, frame in first.items()}
    updated = simulate(later, budget=0, out="out", update=True)
    in_2022, in_2023, in_2025, in_2035 = risks(updated.model, "2022-06-01", "2023-06-01", "2025-01-01", "2035-01-01")
    assert in_2022 < in_2023 < in_2025 == in_2035 and updated.summary["against_earlier"]


def test_the_limits_of_dates_show_no_outermost_row():
    days = np.sort(np.random.default_rng(0).integers(18000, 18365, 300)).astype(float)
    first, last = rough.date_limits(days, 10)
    assert first % 16 == last % 16 == 0 and abs(first - 18000) < 32 and abs(last - 18365) < 32
    days[:9], days[-9:] = -25567, 2932896
    assert rough.date_limits(days, 10) == (first, last) and rough.date_limits(days[:9], 10) == ()


def test_a_party_that_may_tell_no_dates_is_taken_at_its_bounds():
    cells = [str(np.datetime64("2021-01-01") + day) for day in range(40)]

    def limits(**settings):
        return agree([party(cells).profile("a"), party(cells, "b", **settings).profile("b")]).columns[0].date_limits

    assert limits(policy={"epsilon": 1}) == ()
    assert limits(policy={"epsilon": 1}, bounds={"x": (18000, 19000)}) == (18000, 19000)
    assert party(cells[:18], policy={"never_classes": ["q"]}).profile("a").columns[0].date_limits == ()


@pytest.mark.parametrize("name", ["lost+found", "System Volume Information", "@eaDir"])
def test_a_folder_of_the_systems_does_not_hide_parquet_parts(name):
    Path("parts", name).mkdir(parents=True)
    Path("parts", name, "#123").touch()
    Path("parts/empty").mkdir()
    parquet([1, 5, 3, 9], "parts/part-0")
    table = opened(Path("parts"))
    assert values(table.rows(agreed(table))) == [1, 5, 3, 9]

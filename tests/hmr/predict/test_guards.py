"""Notes on rows that are unlike the parties', and the short cut for a few dicts."""

import io
import json
import os
import warnings
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hmr
from hmr.predict.combiner import Combiner
from hmr_common.data.tables.plain_records import PlainRecords
from hmr_common.graphs.runtime import LocalRuntime
from hmr_common.kinds.reading import queries
from hmr_common.model.bundle import Bundle
from hmr_common.model.scoring import Scorer
from hmr_common.model.spreads import Spreads
from hmr_common.settings import Reading
from tests.support import sites
from tests.support.clinic import clinics, patients, records
from tests.support.data import simulate
from tests.support.joint import QUICK
from tests.support.processes import command

NEW = patients(400, 9).drop(columns="label")
NUMBERS = ["age", "pulse", "glucose", "cost", "change", "urea"]


@pytest.fixture
def model(clinics_run):
    return clinics_run.model


def noted(model, rows, **options):
    with warnings.catch_warnings(record=True, action="always") as caught:
        labels = model.predict(rows, **options)
    return labels, [str(each.message) for each in caught]


@pytest.mark.parametrize(
    "run",
    [
        {},
        {"model": None},
        {"strategy": "paper", "model": ["forest", "mlp"]},
        {"joint": True, "tuning": QUICK, "policy": {"min_joint_parties": 2}},
    ],
)
def test_the_model_holds_each_partys_means_and_spreads(run):
    bundle = simulate(clinics(), budget=0, holdout=0, **run).model._combiner.bundle
    found, names = Spreads.of(bundle), [column.name for column in bundle.schema.numbers]
    places = [names.index(name) for name in NUMBERS]
    for frame in clinics().values():
        mean, spread = frame[NUMBERS].mean().to_numpy(), frame[NUMBERS].std().to_numpy()
        fits = (abs(found.means[:, places] - mean) < 0.14 * spread) & (
            abs(found.spreads[:, places] / spread - 1) < 0.06
        )
        assert fits.all(axis=1).any()
    assert [name for name, complete in zip(names, found.complete, strict=True) if not complete] == ["urea"]


def test_ordinary_rows_raise_no_note_even_years_later(model):
    later = patients(20_000, 5).drop(columns="label").assign(seen="2029-06-01")
    labels, notes = noted(model, later, abstain_below=0.01)
    assert notes == [] and None not in labels
    for size in (1, 2, 3, 5):
        assert not any(noted(model, records(NEW[start : start + size]))[1] for start in range(0, 400, size))


@pytest.mark.parametrize("name", ["gusto", "microbiome"])
def test_real_sites_rows_raise_no_note_on_numbers(shared, name):
    parties, tests = sites.by_site(name, *sites.NOISY[name])
    new = pd.concat(tests)
    model = simulate(parties, label="y", budget=0, strategy="paper").model
    assert not [note for note in noted(model, new)[1] if "far from" in note or "lack most" in note]


def test_age_in_months_is_noted_by_every_command_and_withheld_on_request(model):
    model.save("m.hmr")
    patients(400, 9).assign(age=NEW["age"] * 12).to_csv("new.csv", index=False)
    note = "new.csv, column 'age': most of its values are far from what any party had"
    assert note in command("evaluate", "m.hmr", "new.csv").stderr
    plain, careful = (command("predict", "m.hmr", "new.csv", *flags) for flags in ([], ["--abstain-below=0.01"]))
    assert note in plain.stderr and note in careful.stderr and "--scale 'age=FACTOR'" in plain.stderr
    assert pd.read_csv(io.StringIO(plain.stdout))["label"].notna().all()
    assert pd.read_csv(io.StringIO(careful.stdout))[["label", "party"]].isna().all(axis=None)
    assert command("predict", "m.hmr", "new.csv", "--scale", "age=0.08333").stderr == ""


@pytest.mark.parametrize(("column", "factor"), [("glucose", 1 / 18), ("pulse", 1 / 60), ("change", 100), ("cost", 1e4)])
def test_a_column_in_another_unit_is_noted(model, column, factor):
    (note,) = noted(model, NEW.assign(**{column: NEW[column] * factor}))[1]
    assert f"column {column!r}: most of its values are far" in note


@pytest.mark.parametrize(("column", "value"), [("age", 999), ("age", -9), ("change", 40), ("cost", 1e12)])
def test_one_far_row_is_named_and_withheld_whatever_the_other_rows(model, column, value):
    rows = NEW.copy()
    rows.loc[6, column] = value
    labels, (note,) = noted(model, rows, abstain_below=0.01)
    assert f"column {column!r}: 1 row(s)" in note and f"{value:.12g} (row 7)" in note
    assert np.flatnonzero(pd.isna(labels)).tolist() == [6]
    assert noted(model, records(rows)[6], abstain_below=0.01)[0].tolist() == [None]


def test_empty_and_nearly_empty_rows_are_withheld(model):
    rows = records(NEW[:3])
    rows[0], rows[2] = dict.fromkeys(rows[0]), dict.fromkeys(rows[2]) | {"age": 50, "ward": "day"}
    labels, (empty, sparse) = noted(model, rows, abstain_below=0.01)
    assert pd.isna(labels).tolist() == [True, False, True]
    assert "missing in 1 row(s), such as row 1" in empty and "1 row(s) lack most" in sparse and "row 3" in sparse
    lacked = ["pulse", "glucose", "cost", "change"]
    assert None not in noted(model, NEW.drop(columns=lacked), lacks=lacked, abstain_below=0.01)[0]


def test_a_rare_code_is_not_far():
    parties = {name: frame.assign(grade=1 + (frame.index == 5)) for name, frame in clinics(600).items()}
    model = simulate(parties, budget=0, holdout=0, strategy="paper").model
    assert noted(model, records(NEW)[0] | {"grade": 2})[1] == []
    assert "far from" in noted(model, records(NEW)[0] | {"grade": 99})[1][0]


def test_a_private_model_goes_by_its_bounds():
    declared = {"private": True, "model": None, "epsilon": 20, "bounds": {"age": [18, 100]}, "label": "label"}
    model = simulate(clinics(), **declared).model
    assert noted(model, NEW.assign(age=NEW["age"].where(NEW.index > 0, 104)))[1] == []
    assert "column 'age': most of its values are far" in noted(model, NEW.assign(age=NEW["age"] * 12))[1][0]


def test_the_table_is_what_the_command_writes(model):
    model.save("m.hmr")
    NEW.to_csv("new.csv", index=False)
    flags = ["--probabilities", "--abstain-below=0.6", "--threshold=died=0.4"]
    written = pd.read_csv(io.StringIO(command("predict", "m.hmr", "new.csv", *flags).stdout))
    table = model.predict_table(NEW.set_axis(NEW.index + 5), abstain_below=0.6, threshold={"died": 0.4})
    assert table.index[0] == 5 and 0 < table["label"].isna().sum() < len(NEW)
    assert table.to_csv(index=False) == written.to_csv(index=False)
    assert list(model.predict_table(NEW[:0])) == list(table)


def test_the_export_names_the_version_and_digest(model):
    model.export_onnx("m.onnx")
    exported = onnx.load("m.onnx")
    metadata = {each.key: json.loads(each.value) for each in exported.metadata_props}
    assert (metadata["version"], metadata["digest"]) == (exported.model_version, model.digest_) == (1, model.digest_)
    model.save("m.hmr")
    assert hmr.load("m.hmr").digest_ == metadata["digest"] == Bundle.load(Path("m.hmr")).digest


@pytest.mark.parametrize("run", [{}, {"strategy": "paper"}, {"class_weight": "balanced"}, {"joint": True}])
def test_one_graph_scores_as_the_parts_do(run, monkeypatch):
    simulate(clinics() | {"east": patients(300, 3)}, out="out", budget=0, **run)
    for path in ("out/model.hmr", "out/parties/north/site.hmr"):
        bundle = Bundle.load(Path(path))
        rows = next(queries(NEW, bundle.schema, Reading(), [])).rows
        expected = Scorer(rows, bundle.schema, bundle.parts, LocalRuntime()).combined(bundle.models)
        (found,) = Combiner(bundle)(rows)
        np.testing.assert_allclose(found.scores, expected.scores, atol=1e-5)
        assert (found.parties == expected.parties).mean() > 0.99
    monkeypatch.setattr("hmr.predict.combiner._ONE_GRAPH_BYTES", 0)
    assert np.array_equal(next(Combiner(bundle)(rows)).scores, expected.scores)


AMOUNTS = st.none() | st.integers(-200, 200) | st.floats(-1e3, 1e3) | st.sampled_from([-9, -9.5, float("nan"), 2**60])
ODD = st.sampled_from([True, "1,5", "NA", "", 1e31, float("inf"), 10**400, "x", 44000, "01/02/2020", "2020-13-01", [1]])
WARDS = st.sampled_from(["day", " Night ", "intensive\xa0care", "n/a", "other", None, 1, 1.0, True, "-9", "d", "'=1"])
DATES = st.sampled_from([None, "2020-01-31", "2020-01-31T10:30:00Z", "2020-01-31 10:30:00+02:00", "1900-01-01"])
READINGS = [
    {},
    {"missing": {"*": ["-9"], "age": ["-9.5", "7"], "seen": ["1900-01-01"]}, "day_first": True, "decimal": ","},
    {"scale": {"age": 12, "cost": 1e28}, "recode": {"ward": {"d": "day"}}, "lacks": ["urea"]},
    {"recode": {"age": {"-9": "60"}}},
]


def test_the_short_cut_reads_as_the_reader_does(model):
    schema, taken = model._combiner.schema, []
    schema = schema.but(columns=tuple(c.but(offset=100.0) if c.name == "pulse" else c for c in schema.columns))
    quick = [PlainRecords(schema, Reading(**each), model._combiner.categories) for each in READINGS]
    row = st.fixed_dictionaries(dict.fromkeys(NUMBERS, AMOUNTS) | {"ward": WARDS, "seen": DATES, "other": ODD})

    @settings(max_examples=400)
    @given(st.lists(row, min_size=1, max_size=3), st.integers(0, 3), st.sampled_from([*NUMBERS, *["seen"] * 9]), ODD)
    def check(rows, choice, column, odd):
        if len(rows) == 3:
            rows[1][column] = odd
        if choice == 2:
            rows = [{key: cell for key, cell in each.items() if key != "urea"} for each in rows]
        taken.append(found := quick[choice].read(rows))
        if found:
            (expected,) = queries(rows, schema, Reading(**READINGS[choice]), notes := [])
            assert notes == [] and found.rows.inputs.keys() == expected.rows.inputs.keys()
            for name, cells in expected.rows.inputs.items():
                np.testing.assert_array_equal(found.rows.inputs[name], cells, strict=True)

    check()
    assert 100 < sum(map(bool, taken)) < len(taken) - 50


def test_a_rare_category_is_no_news_in_one_row_but_a_misspelling_in_many_is():
    parties = {name: frame.assign(unit=np.where(frame.index < 3, "rare", "usual")) for name, frame in clinics().items()}
    model, rows = simulate(parties, budget=0, strategy="paper").model, NEW.assign(unit="usual")
    assert noted(model, rows[:1].assign(unit="rare"))[1] == []
    assert "such as 'usaul'" in noted(model, rows[:20].assign(unit="usaul"))[1][0]
    assert "such as 'nigth'" in noted(model, rows[:1].assign(ward="nigth"))[1][0]


@pytest.mark.parametrize("day", ["1900-01-01", "9999-12-31"])
def test_a_date_that_stands_for_none_is_far(model, day):
    labels, (note,) = noted(model, records(NEW)[0] | {"seen": day}, abstain_below=0.01)
    assert labels.tolist() == [None] and f"such as {day} (row 1)" in note


def test_a_device_or_a_pipe_is_written_to_and_never_replaced(model):
    model.save("m.hmr")
    NEW[:3].to_csv("new.csv", index=False)
    os.mkfifo("pipe")
    with Path("pipe").open("r+b", buffering=0) as pipe:
        command("predict", "m.hmr", "new.csv", "--out=pipe")
        assert Path("pipe").is_fifo() and pipe.read(5) == b"label"


@pytest.mark.parametrize("codes", [(0, -1), (1, 2)], ids=["Access", "a questionnaire"])
def test_other_codes_in_a_column_of_booleans_are_noted(codes):
    parties = {name: frame.assign(smoker=frame["change"] > 0) for name, frame in clinics().items()}
    parties["south"]["smoker"] = parties["south"]["smoker"].astype(int)
    model, smokes = simulate(parties, budget=0).model, NEW["change"] > 0
    assert noted(model, NEW.assign(smoker=smokes))[1] == []
    (note,) = noted(model, NEW.assign(smoker=np.take(codes, smokes.astype(int))))[1]
    assert "'smoker'" in note and "Theirs were 0 or 1" in note


def test_a_private_model_takes_small_values_within_generous_bounds_as_usual():
    declared = {"private": True, "model": None, "epsilon": 20, "bounds": {"glucose": [0, 50_000]}, "label": "label"}
    model = simulate(clinics(), **declared).model
    assert noted(model, NEW)[1] == []
    (note,) = noted(model, NEW.assign(glucose=1e7))[1]
    assert "Theirs were declared to lie from 0 to 50000" in note

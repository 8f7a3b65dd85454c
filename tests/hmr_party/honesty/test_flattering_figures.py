"""A run says when its figures will not hold for new cases, and is silent when they will."""

import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hmr
from tests.support.data import result
from tests.support.flattering import dated, readings, visits, with_hindsight
from tests.support.processes import command


def run(parties, **settings):
    """The result, and the warnings as one text."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        found = hmr.run(parties, label="y", transport="in-process", budget=0, out="out", **settings)
    return found, "\n".join(str(each.message) for each in caught)


def mostly_with_hindsight(seed):
    table = with_hindsight(seed)
    return table.assign(days=table["days"].mask(table.index % 5 == 0))


def one_hot(seed):
    table = dated(seed).drop(columns=["when", "y"])
    grade = pd.cut(table["x0"] + np.random.default_rng(seed).normal(size=len(table)), [-9, -0.5, 0.5, 9], labels=False)
    return table.assign(low=(grade == 0) * 1, mid=(grade == 1) * 1, y=(grade == 2) * 1)


@pytest.mark.parametrize(
    ("make", "settings", "remedy"),
    [
        (readings, {}, "--time when"),
        (lambda seed: readings(seed).sample(frac=1, random_state=0), {}, "--time when"),
        (readings, {"ignore": "when"}, "--time COLUMN, or --group COLUMN"),
        (visits, {}, "--group k"),
        (visits, {"ignore": "k"}, "--group k"),
    ],
)
def test_rows_with_neighbours_get_the_honest_figure_and_the_remedy(make, settings, remedy):
    found, said = run([make(0), make(1)], **settings)
    assert f"Start a --new-run with {remedy}" in said
    doubts = found.summary["doubts"]
    assert doubts["apart"] < min(0.8, doubts["near"] - 0.1)
    assert "too high for new cases" in found.report
    own = result("out/parties/party1")["own_rows"]["flattery"]
    assert own["interval"][0] < own["apart"] < own["near"] - 0.1


def test_a_measurement_whose_rare_values_are_risky_is_not_suspected_of_naming_cases(monkeypatch):
    def pulses(seed):
        rng = np.random.default_rng(seed)
        pulse = (75 + 12 * rng.standard_t(3, 1500)).round()
        is_ill = rng.random(1500) < np.where(abs(pulse - 75) > 30, 0.5, 0.03)
        return pd.DataFrame({"pulse": pulse, "age": rng.normal(size=1500), "y": np.where(is_ill, "ill", "well")})

    suspected = []
    monkeypatch.setattr("hmr_party.honesty.neighbours._measured", lambda way, *_: suspected.append(way.column))
    run([pulses(0), pulses(1), pulses(2)], model="logistic")
    assert suspected == []


@pytest.mark.parametrize(
    ("make", "columns"), [(with_hindsight, "days"), (mostly_with_hindsight, "days"), (one_hot, "low,mid")]
)
def test_a_column_that_gives_the_label_away_is_named_to_its_party_alone(make, columns):
    found, said = run([make(0), make(1)], model="logistic")
    assert f"--ignore {columns}" in said
    assert found.summary["doubts"]["giveaway"] == 2
    assert columns not in found.report
    assert columns in Path("out/parties/party1/report.html").read_text()


@pytest.mark.parametrize(
    ("make", "settings"),
    [
        (dated, {}),
        (lambda seed: dated(seed).sort_values("y"), {}),
        (lambda seed: dated(seed).sort_values("x0"), {}),
        (lambda seed: dated(seed).assign(x0=lambda table: (10 * table["x0"]).round()), {}),
        (visits, {"group": "k"}),
    ],
)
def test_a_figure_that_holds_brings_no_such_warning(make, settings):
    found, said = run([make(0), make(1)], **settings)
    assert "doubts" not in found.summary
    assert "too high" not in said
    assert "gives the label away" not in said
    assert "new rows like these" in found.report


def test_a_party_that_keeps_its_comparisons_home_adds_no_doubt():
    found, said = run([visits(0), visits(1)], policy={"comparisons": False})
    assert "--group k" in said
    assert "doubts" not in found.summary


def test_a_withheld_column_is_not_looked_at():
    found, _ = run([visits(0), visits(1)], policy={"withhold": ["k"]})
    assert "doubts" not in found.summary


def test_an_update_cannot_add_time():
    run([dated(0), dated(1)], model="logistic", ignore="when")
    with pytest.raises(hmr.InputError, match="cannot add or drop --time"):
        run([dated(0), dated(1)], model="logistic", time="when", update=True)


def test_a_period_of_a_few_rows_is_not_shared():
    parties = [dated(seed, 1000).assign(when=np.r_[range(800), [900] * 188, [901] * 12]) for seed in range(2)]
    assert [period["number"] for period in run(parties, time="when", model="logistic")[0].summary["over_time"]] == [1]


def test_evaluate_knows_a_partys_training_rows_again():
    run([dated(0), dated(1)], model="logistic")
    dated(1).to_csv("seen.csv", index=False)
    dated(2).to_csv("new.csv", index=False)
    assert "the rows that 'party2' trained on" in command("evaluate", "out/model.hmr", "seen.csv").stderr
    assert "trained on" not in command("evaluate", "out/model.hmr", "new.csv").stderr


def test_with_time_the_figure_is_that_of_the_latest_rows():
    parties = [dated(seed, 1000, drift=2).sample(frac=1, random_state=0) for seed in range(3)]
    found, _ = run(parties, time="when", model="logistic")
    latest = pd.concat(rows.sort_values("when")[800:] for rows in parties)
    assert list(found.model.feature_names_in_) == ["x0", "x1", "x2"]
    assert (found.summary["final"]["rows"], found.summary["by_time"]) == (600, 3)
    assert found.accuracy == pytest.approx(found.model.score(latest, latest["y"]))
    assert found.accuracy < found.model.score(dated(9, 1000, drift=2), dated(9, 1000, drift=2)["y"]) - 0.05
    assert len(found.summary["over_time"]) == 4
    periods = result("out/parties/party1")["own_rows"]["over_time"]
    assert (periods[0]["first"], periods[-1]["last"]) == ("2025-03-11", "2025-09-26")
    assert "model.hmr over time" in found.report
    assert "2025-03" not in found.report + json.dumps(found.summary)


def test_an_update_compares_on_the_newest_rows_and_keeps_the_earlier_report():
    parties = [dated(seed, 1000, drift=2) for seed in range(2)]
    first, _ = run([rows[:500] for rows in parties], time="when", model="logistic")
    own = Path("out/parties/party1/result.json").read_text()
    second, _ = run(parties, time="when", model="logistic", update=True)
    assert second.summary["final"]["rows"] == 400
    assert second.summary["against_earlier"]["auc"]["word"] == "gains"
    assert json.loads(Path("out/versions/result-1.json").read_text()) == first.summary
    assert Path("out/versions/report-1.html").read_text() == first.report
    kept = Path("out/parties/party1/versions/result-1.json")
    assert (kept.read_text(), kept.stat().st_mode & 0o077) == (own, 0)


def test_an_update_never_holds_back_a_row_that_was_trained_on():
    parties = [dated(seed, 1000) for seed in range(2)]
    run(parties, time="when", model="logistic")
    found, said = run([rows[:850] for rows in parties], time="when", model="logistic", update=True)
    assert found.summary["final"]["rows"] == 100
    assert "--time holds back 6% of the rows" in said


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"time": "wen"}, "no column 'wen'"),
        ({"time": "y"}, "names the label"),
        ({"time": "ward"}, "dates or numbers"),
        ({"time": "site"}, "only one value"),
        ({"time": "when", "private": True, "epsilon": 1, "bounds": {"x0": [-5, 5]}}, "cannot have --time"),
    ],
)
def test_a_time_that_cannot_serve_is_refused(settings, said):
    with pytest.raises(hmr.InputError, match=said):
        run([dated(seed).assign(ward="day", site=1) for seed in range(2)], **settings)

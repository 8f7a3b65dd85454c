"""The report's answer to "should we join?", against figures from fresh rows."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import log_loss, roc_auc_score

import hmr
from hmr.cli.showing import show_result
from hmr.report import advice
from hmr_party.held_back.blurring import ROW_NOISE, Blur
from hmr_party.policy.review import settle
from hmr_party.state.shared import Shared
from tests.support.data import own_entry, result, ring, simulate, sql, three
from tests.support.results import typed
from tests.support.wards import text_of, ward

QUICK = {"budget": 0, "tuning": {"steps": 30, "tree_rounds": 0}, "out": "out"}


def parties_of(summary):
    return {party["name"]: party for party in summary["parties"]}


def auc(model, rows):
    return roc_auc_score(rows["label"] == "died", model.predict_proba(rows)[:, 0])


def shared_file():
    path = next(Path("out/parties").glob("*/shared.json"))
    return Shared.from_bytes(path.read_bytes(), path)


def tallies():
    return shared_file().tallies


def holds(interval, value):
    return interval[0] <= value <= interval[1]


def test_a_rare_outcome_leads_with_the_auc_and_a_site_with_a_poor_model_gains(capsys):
    stump = hmr.Party(ward(4500, 0), model="forest", options={"n_estimators": 1, "max_depth": 1})
    found = simulate({"weak": stump, "large": ward(9000, 1), "tiny": ward(60, 2)}, **QUICK)
    summary, fresh = found.summary, ward(30_000, 9)
    quality, parties = summary["quality"], parties_of(summary)
    assert (summary["measure"], summary["outcome"]) == ("auc", "label")
    assert datetime.now(UTC) - datetime.fromisoformat(summary["date"] + "T00:00Z") < timedelta(days=2)
    assert holds(quality["auc_interval"], auc(found.model, fresh))
    assert holds(quality["log_loss_interval"], log_loss(fresh["label"], found.model.predict_proba(fresh)))
    assert quality["log_loss"] < quality["rates_log_loss"]
    assert sorted(quality["auc_of"]) == ["large", "tiny", "weak"]
    words = {name: party["verdict"]["word"] for name, party in parties.items()}
    assert words == {"weak": "gains", "large": "loses", "tiny": "too few cases to tell"}
    assert [parties[name]["verdict"]["use"] for name in ("weak", "large")] == ["site.hmr", "own.hmr"]
    assert own_entry("large")["verdict"]["gain"] > -0.01  # the weak model harms it, but only a little
    for name in ("weak", "large"):
        verdict, folder = own_entry(name)["verdict"], Path("out/parties", name)
        joined, alone = (auc(hmr.load(folder / file), fresh) for file in (verdict["file"], "own.hmr"))
        assert holds(verdict["interval"], joined - alone)
    assert parties["large"]["gives"]["interval"][0] > 0.05 > abs(parties["tiny"]["gives"]["gain"])
    assert holds(own_entry("weak")["as_outsider"]["interval"], auc(found.model, fresh))
    top = text_of(found.report.partition("<h2>")[0])
    assert top.index(f"{quality['auc']:.3f}") < top.index(f"{found.accuracy:.1%}")
    assert all(text in top for text in ("Model version 1", summary["date"], "Always answering 'lived'"))
    page = text_of(found.report)
    assert all(text in page for text in ("ROC curve", "Observed against predicted", "--threshold died=", " kB"))
    assert not any(text in page for text in ("--class-weight", "nobody", "examples sent"))
    show_result(typed(summary), Path("out"))
    assert capsys.readouterr().out.startswith("Of 3 parties, 1 gains, 1 loses, and 1 has too few cases to tell.")
    assert "weak gains. On its own cases, AUC goes from" in text_of(Path("out/parties/weak/report.html").read_text())


def test_a_site_whose_cases_go_the_other_way_is_never_told_that_it_gains():
    odd = hmr.Party(ward(2500, 0, sign=-1), class_weight="balanced")
    found = simulate({"odd": odd, "north": ward(5000, 1), "south": ward(5000, 2)}, **QUICK)
    party = parties_of(found.summary)["odd"]
    assert party["verdict"]["word"] != "gains"
    assert party["verdict"]["use"] != "model.hmr"
    assert own_entry("odd")["as_outsider"]["interval"][1] < 0.5
    assert "choose a threshold from the table" in Path("out/parties/odd/report.html").read_text()
    average_risk = result("out/parties/odd")["own_rows"]["site"]["mean_probabilities"]["died"]
    risks = hmr.load("out/parties/odd/site.hmr").predict_proba(ward(5000, 9, sign=-1))[:, 0]
    assert average_risk == pytest.approx(risks.mean(), rel=0.15)
    assert party["gives"]["gain"] <= 0.005
    assert any("run without --class-weight" in step for step in advice.next_steps(typed(found.summary)))


def test_a_party_that_does_better_alone_is_told_to_keep_its_own_model():
    parties = {"right": ward(2000, 0), "odd": ward(6000, 1, sign=-1)}
    summary = simulate(parties, test=ward(3000, 2), **QUICK).summary
    verdict = parties_of(summary)["right"]["verdict"]
    assert (verdict["word"], verdict["use"], verdict["on"]) == ("loses", "own.hmr", "test")
    assert any("does better alone. right loses" in caution for caution in advice.cautions(typed(summary)))


def test_a_model_that_came_trained_gets_no_verdict_and_flatters_no_other():
    rows = ward(2000, 0)
    forest = RandomForestClassifier(20, random_state=0).fit(rows.drop(columns="label"), rows["label"])
    parties = {"seen": hmr.Party(rows, model=forest), "north": ward(2000, 1), "south": ward(2000, 2)}
    for again in range(2):  # the second time, nothing has just been trained
        found = simulate(parties, **QUICK | {"budget": again})
        seen = parties_of(found.summary)["seen"]
        assert (seen["came_trained"], seen["verdict"]["word"], seen["verdict"]["use"]) == (True, "no verdict", None)
    assert result("out/parties/seen")["own_rows"]["verdict"]["word"] == "no verdict"
    assert found.summary["mean_gain"]["auc"]["parties"] == 2
    cautions = " ".join(advice.cautions(typed(found.summary)))
    assert "came trained" in cautions
    assert "better alone" not in cautions
    assert "seen" not in found.summary["quality"]["auc_of"] + found.summary["quality"]["log_loss_of"]
    afresh = simulate(
        parties | {"seen": hmr.Party(rows, model=forest, trained=False)}, **QUICK | {"budget": 1}, update=True
    )
    assert parties_of(afresh.summary)["seen"]["verdict"]["use"] == "site.hmr"
    assert own_entry("seen")["verdict"]["gain"] is not None
    assert sorted(afresh.summary["against_earlier"]["parties"]) == ["north", "south"]
    tested = simulate(parties, test=ward(2000, 3), **QUICK | {"out": "tested"}).summary
    assert parties_of(tested)["seen"]["verdict"]["word"] == "gains"


def test_a_party_that_lacks_most_classes_is_judged_on_all_the_cases(monkeypatch):
    monkeypatch.setattr(Blur, "measurement", lambda self, exact, rng: exact)  # east gives little more than 0.12
    summary = simulate(three(rows=150), **QUICK).summary
    assert summary["measure"] == "accuracy"
    for party in summary["parties"]:
        verdict = party["verdict"]
        assert (verdict["word"], verdict["on"], verdict["use"]) == ("gains", "all", "model.hmr")
        own = own_entry(party["name"])["own"]
        right_at_home = own["accuracy"] * own["rows"]  # and nowhere else
        noise = 2 * ROW_NOISE  # of the level and of the gain, from each of which it is worked out
        assert verdict["alone"] * summary["final"]["rows"] == pytest.approx(right_at_home, abs=3 * noise)
        assert verdict["on_own_cases"]["word"] != "gains"
        assert party["as_outsider"] is None
        assert party["gives"]["gain"] > 0.12
        assert party["gives"]["interval"][0] > 0.06
    tested = simulate(three(rows=150), test=ring(seed=1), **QUICK | {"out": "tested"}).summary
    for party in tested["parties"]:
        assert party["verdict"]["alone"] == pytest.approx(party["alone"]["accuracy"], abs=0.002)


def test_a_joint_model_leaves_no_party_out_and_says_so():
    parties = {name: ward(1500, seed) for seed, name in enumerate(("north", "south", "east"))}
    stumps = {"model": "forest", "options": {"n_estimators": 1, "max_depth": 1}}
    found = simulate(parties, joint=True, **QUICK | stumps | {"tuning": QUICK["tuning"] | {"joint_rounds": 12}})
    assert found.summary["joint_model"]["used"]
    assert {(party["gives"], party["as_outsider"]) for party in found.summary["parties"]} == {(None, None)}
    assert {party["verdict"]["word"] for party in found.summary["parties"]} == {"gains"}
    assert all(text in text_of(found.report) for text in ("cannot say what each party gives", "masked rounds"))


def test_the_shared_figures_obey_the_minimums_and_the_policy():
    rows = ward(1500, 0).assign(agreed="yes")
    policies = {
        "plain": {},
        "strict": {"min_summary_rows": 100},
        "no_counts": {"class_counts": False},
        "silent": {"comparisons": False},
        "barred": {"never_classes": ["died"]},
    }
    parties = {name: hmr.Party(rows.drop(columns="agreed"), policy=policy) for name, policy in policies.items()}
    parties["unwilling"] = hmr.Party(rows.assign(agreed="no"), policy={"consent_column": "agreed"})
    parties["grouped"] = hmr.Party(rows.assign(agreed=np.arange(1500) // 60), group="agreed")
    simulate(parties, **QUICK)
    totals, shared = shared_file().totals, tallies()
    assert set(totals.compared) == {name for name, tally in shared.items() if tally.findings}
    assert set(totals.compared) == {"plain", "strict", "no_counts"}
    assert set(totals.ranked) == {"plain", "no_counts"}
    assert (
        set(totals.banded) == {name for name, tally in shared.items() if "bands" in tally.left} == {"plain", "strict"}
    )
    assert result("out/parties/barred")["own_rows"]["verdict"]["gain"] is not None


def test_no_figure_is_about_one_person_or_counts_a_barred_class():
    visits = ward(320, 0, start=0).assign(person=np.arange(320) // 16)
    classes = ring([0, 1, 2], rows=300).set_axis(["x0", "x1", "x2", "label"], axis=1).assign(x3=0.5)
    barring = hmr.Party(classes, policy={"class_counts": True, "never_classes": ["alpha"]})
    simulate({"few": hmr.Party(visits, group="person"), "barring": barring}, **QUICK | {"holdout": 0.1})
    assert 0 < result("out/parties/few")["own_rows"]["final"]["rows"] < 5 * 16
    assert parties_of(result("out"))["few"]["final"] is None
    assert not tallies()["few"].pledge
    assert {cell.label for cell in tallies()["barring"].confusion} == {"bravo", "charlie"}


def test_a_decline_keeps_a_held_back_row_out_too():
    rows = ward(600, 0, start=0)
    simulate({"only": rows}, **QUICK)
    everyone = tallies()["only"].pledge.compared_rows
    for line, label in enumerate(rows["label"][:300], 1):
        values = f"edited {line}", str(line), label
        sql("out/parties/only/state.db", "INSERT INTO reviews VALUES (NULL, ?, ?, ?, '[]', 'declined', '')", *values)
    settle(Path("out/parties/only"), {line: [str(line)] for line in range(1, 301)})
    simulate({"only": rows}, **QUICK, new_run=True)
    assert 0.3 * everyone < tallies()["only"].pledge.compared_rows < 0.7 * everyone


@pytest.mark.parametrize("tested", [False, True], ids=["held back", "test rows"])
def test_an_update_is_compared_with_the_version_before(tested):
    stump = {"model": "forest", "options": {"n_estimators": 1, "max_depth": 1}}
    first = {name: hmr.Party(ward(2500, seed), **stump) for seed, name in enumerate(("north", "south"))}
    run = QUICK | {"test": ward(4000, 8) if tested else None}
    before = simulate(first, **run)
    assert before.summary["against_earlier"] is None
    after = simulate(first | {"east": ward(8000, 3)}, update=True, **run)
    found, fresh = after.summary["against_earlier"], ward(30_000, 9)
    assert (found["version"], sorted(found["parties"])) == (1, [] if tested else ["north", "south"])
    assert found["auc"]["word"] == "gains"
    assert holds(found["auc"]["interval"], auc(after.model, fresh) - auc(before.model, fresh))
    assert "Beside version 1, this one is better" in text_of(after.report)


def test_a_private_run_tells_each_party_alone_whether_it_did_better(capsys):
    parties = {"odd": ward(3000, 0, sign=-1), "north": ward(12_000, 1), "south": ward(12_000, 2)}
    bounds = dict.fromkeys(("x0", "x1", "x2", "x3"), (-4, 4))
    found = simulate(parties, model=None, private=True, epsilon=20, bounds=bounds, out="out")
    own = {name: result(f"out/parties/{name}")["own_rows"] for name in parties}
    assert (own["odd"]["verdict"]["word"], own["odd"]["verdict"]["use"]) == ("loses", "own.hmr")
    assert abs(own["north"]["verdict"]["gain"]) < 0.03
    assert own["north"]["own"]["auc"] > 0.75
    assert auc(hmr.load("out/parties/odd/own.hmr"), ward(5000, 9, sign=-1)) > 0.75
    assert Path("out/parties/odd/own.hmr").stat().st_mode & 0o777 == 0o600
    assert "odd loses" in text_of(Path("out/parties/odd/report.html").read_text())
    assert {party["verdict"] for party in found.summary["parties"]} == {None}
    assert not any(tally.measurements or tally.findings or tally.pledge for tally in tallies().values())
    assert "odd loses" not in text_of(found.report)
    show_result(typed(found.summary), Path("out"))
    assert "does not cover that table" in capsys.readouterr().out


def test_sites_with_next_to_no_cases_still_show_that_they_gain_on_average():
    parties = {f"small{seed}": ward(110, seed, columns=12, start=-3.3) for seed in range(10)}
    found = simulate(parties | {"large": ward(6000, 99, columns=12, start=-3.3)}, **QUICK)
    mean, fresh = found.summary["mean_gain"]["log_loss"], ward(20_000, 100, columns=12, start=-3.3)
    losses = {
        file: np.mean(
            [log_loss(fresh["label"], hmr.load(p / file).predict_proba(fresh)) for p in Path("out/parties").iterdir()]
        )
        for file in ("own.hmr", "site.hmr")
    }
    assert mean["parties"] == 11
    assert holds(mean["interval"], losses["own.hmr"] - losses["site.hmr"])
    assert "With site.hmr, its log loss shows a change of" in text_of(found.report)
    assert not any(tally.measurements or tally.right for name, tally in tallies().items() if name != "large")


def test_on_shuffled_labels_nobody_gains():
    parties = [ward(1500, seed) for seed in range(6)]
    shuffled = [rows.assign(label=np.random.default_rng(0).permutation(rows["label"])) for rows in parties]
    summary = simulate(shuffled, **QUICK).summary
    assert "gains" not in {party["verdict"]["word"] for party in summary["parties"]}
    assert pd.Series([own_entry(party["name"])["verdict"]["gain"] for party in summary["parties"]]).notna().all()


@pytest.mark.parametrize("shuffled", [True, False])
def test_a_fall_in_log_loss_is_called_a_gain_only_if_the_model_is_of_use(shuffled):
    parties = [ward(500, seed, columns=12) for seed in range(6)]
    if shuffled:
        parties = [rows.assign(label=np.random.default_rng(0).permutation(rows["label"])) for rows in parties]
    found = simulate(parties, **QUICK, model="forest", options={"n_estimators": 10})
    assert found.summary["mean_gain"]["log_loss"]["interval"][0] > 0
    page = text_of(found.report)
    assert ("own models fit noise" in page, "That is a clear gain" in page) == (shuffled, not shuffled)


@pytest.mark.parametrize("is_noised", [True, False])
def test_the_average_party_is_the_mean_of_the_parties_own_figures_but_for_its_noise(monkeypatch, is_noised):
    if not is_noised:
        monkeypatch.setattr(Blur, "measurement", lambda self, exact, rng: exact)
    found = simulate([ward(500 + 300 * seed, seed) for seed in range(4)], **QUICK)
    own_rows = [result(f"out/parties/{party['name']}")["own_rows"] for party in found.summary["parties"]]
    held_back_gains = [each["site"]["auc"] - each["own"]["auc"] for each in own_rows]
    mean = found.summary["mean_gain"]["auc"]
    margin = mean["interval"][1] - mean["gain"] if is_noised else 1e-4
    assert mean["gain"] == pytest.approx(np.mean(held_back_gains), abs=margin)
    assert "Shared figures have a little noise" in text_of(found.report)


def test_the_rows_compared_do_not_count_the_held_back_rows_of_a_class_that_stays_home(monkeypatch):
    rows = ring((0, 1, 2), rows=100)
    # The held-back rows are all of that class but for 25, and half of the class is trained on.
    held = (rows.index < 13) | rows.index.isin(range(100, 112)) | (rows.index >= 250)
    monkeypatch.setattr("hmr_party.rows.holdout.drawn", lambda keys, run: held)
    simulate({"only": hmr.Party(rows, policy={"never_classes": ["charlie"]})}, **QUICK)
    pledge = tallies()["only"].pledge
    assert (pledge.rows, pledge.compared_rows) == (75, 60)  # 175 of the 225 training rows may leave

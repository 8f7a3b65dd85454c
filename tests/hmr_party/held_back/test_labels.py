"""The shared figures give no small party's held-back labels away, and still say whether the model is of use."""

import json
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from hmr.local.runner import write_results
from hmr.predict.records import Accuracy, Interval
from hmr.report import advice, baseline
from hmr.report.records import Baseline, PartyResult, RunResult
from hmr_party.policy import noise
from hmr_party.state.shared import Shared
from tests.support.data import own_entry, result, simulate
from tests.support.label_attack import attack
from tests.support.results import partly, typed
from tests.support.wards import text_of, ward
from tests.support.world import started_without_faults

QUICK = {"budget": 0, "tuning": {"steps": 30, "tree_rounds": 0}, "out": "out"}


def shared_at(name):
    return Shared.from_bytes(Path("out/parties", name, "shared.json").read_bytes(), name)


@pytest.mark.parametrize("case", ["three small among five", "one small of two"])
def test_a_search_finds_few_labels_that_the_model_gets_wrong(case):
    found = sum((attack(case, seed, Path(f"out{seed}")) for seed in range(2)), Counter())
    assert found["surprises"] >= 8
    assert found["surprises found for sure"] <= found["surprises"] / 5
    assert not found["parties with every label found"]


def test_only_a_party_with_many_cases_shows_figures_and_each_keeps_its_exact_ones():
    parties = {"large": ward(3000, 0, start=0), "rare": ward(1000, 1, start=-5), "tiny": ward(70, 2, start=0)}
    found = simulate(parties, **QUICK)
    shared, entries = shared_at("tiny"), {party["name"]: party for party in found.summary["parties"]}
    assert not any(mark.held_back for mark in shared.status.marks)
    assert {name for name, tally in shared.tallies.items() if tally.right or tally.measurements} == {"large"}
    for name in ("rare", "tiny"):
        assert {entries[name][key] for key in ("own", "initial", "final", "site", "as_outsider")} == {None}
        assert (entries[name]["verdict"]["gain"], entries[name]["verdict"]["word"]) == (None, "too few cases to tell")
    own = [own_entry(name)["final"] for name in parties]
    assert found.summary["final"]["rows"] == sum(each["rows"] for each in own)
    assert found.accuracy == pytest.approx(
        np.average([each["accuracy"] for each in own], weights=[e["rows"] for e in own])
    )
    assert entries["large"]["final"]["accuracy"] == pytest.approx(own[0]["accuracy"], abs=0.01)
    assert sorted(found.summary["quality"]["auc_of"]) == sorted(parties)
    assert own_entry("tiny")["initial"]["rows"] == own[2]["rows"]
    assert all(shared_at(name).totals == shared.totals for name in parties)


def test_a_count_is_exact_only_once_and_only_among_three_parties():
    parties = {name: ward(200, seed, start=0) for seed, name in enumerate(("north", "south", "east"))}
    simulate(parties, **QUICK)
    assert [model for model, right in shared_at("north").totals.right.items() if not right.noise][-1] == "final"
    simulate(parties, **QUICK, update=True)
    assert min(right.noise for right in shared_at("north").totals.right.values()) >= 1.5
    simulate({name: parties[name] for name in ("north", "south")}, **QUICK | {"out": "two"})
    totals = json.loads(Path("two/parties/north/shared.json").read_text())["totals"]
    assert min(right["noise"] for right in totals["right"].values()) >= 1.5


def step_to(world, stage):
    while world.scheduler.state.run.stage != stage:
        world.step_all()


def test_a_share_is_masked_and_a_party_never_makes_a_second():
    world = started_without_faults()
    step_to(world, "done")
    before = world.parties["p0"].tally().share
    words = np.frombuffer(bytes.fromhex(before.content), "<i8")
    assert before.parties == ("p0", "p1", "p2")
    assert np.abs(words.astype(float)).min() > 2**40  # most of the sums are 0
    world.down["p2"] = np.inf
    world.parties["p0"].runner.catch_up()
    assert world.parties["p0"].tally().share == before
    assert shared_at("p0").totals is None
    world.close()


def test_a_party_that_stalls_between_its_pledge_and_its_share_hangs_nobody():
    world = started_without_faults()
    step_to(world, "finish")
    while "p2" in world.scheduler.state.run.task.awaited:
        world.parties["p2"].step()
    world.step_all(but=["p2"])
    world.step_all(but=["p2"])
    world.step_all(but=["p2"])
    assert (world.parties["p0"].tally().share.parties, world.parties["p2"].tally().share) == (("p0", "p1", "p2"), None)
    for _ in range(400):
        if world.scheduler.state.run.stage != "done":
            world.step_all(but=["p2"])
    assert (world.scheduler.state.run.stage, world.scheduler.state.run.failure) == ("done", "")
    world.close()
    found = write_results(Path("out/parties/p0"), Path("out/parties/p0"))
    assert found.final is None
    assert own_entry("p0")["final"]["rows"] > 0
    assert any("no totals" in caution for caution in advice.cautions(found))


@pytest.mark.parametrize("shuffled", [False, True])
def test_a_private_model_of_a_rare_outcome_is_judged_by_its_auc(shuffled, monkeypatch):
    rng = np.random.default_rng(0)
    monkeypatch.setattr(noise, "with_noise", lambda exact, scale: exact + rng.normal(0, scale, exact.shape))
    parties = [ward(2000, seed) for seed in range(3)]
    if shuffled:
        parties = [rows.assign(label=rng.permutation(rows["label"])) for rows in parties]
    bounds = dict.fromkeys(("x0", "x1", "x2", "x3"), (-4, 4))
    found = simulate(parties, model=None, private=True, epsilon=3, joint=True, bounds=bounds, out="out")
    warning = baseline.warning(typed(found.summary))
    assert ("Do not use it" in warning, bool(warning)) == (shuffled, shuffled)
    own = [result(folder)["own_rows"]["final"] for folder in Path("out/parties").iterdir()]
    low, high = found.summary["quality"]["auc_interval"]
    assert low < np.mean([each["auc"] for each in own]) < high
    assert found.accuracy == pytest.approx(np.mean([each["accuracy"] for each in own]), abs=0.02)
    assert f"has an AUC of {found.summary['quality']['auc']:.3f}" in text_of(found.report)


@pytest.mark.parametrize(
    ("share", "accuracy", "auc", "words"),
    [
        (0.68, (0.62, 0.68, 0.74), (0.66, 0.73, 0.80), ""),
        (0.9, (0.87, 0.9, 0.93), (0.45, 0.62, 0.79), "too few to show"),
        (0.9, (0.87, 0.9, 0.93), (0.38, 0.55, 0.72), "too few to show"),
        (0.9, (0.87, 0.9, 0.93), (0.44, 0.51, 0.58), "Do not use it"),
        (0.9, (0.87, 0.9, 0.93), None, "Accuracy cannot show"),
        (0.4, (0.2, 0.4, 0.6), None, "could be chance"),
        (0.4, (0.36, 0.4, 0.44), None, "Do not use it"),
    ],
)
def test_the_warning_goes_no_further_than_the_intervals(share, accuracy, auc, words):
    final = partly(Accuracy, accuracy=accuracy[1], interval=Interval(*accuracy[::2]), rows=400)
    plain = Baseline(
        label="lived", accuracy=share, model_auc=auc and auc[1], model_auc_interval=auc and Interval(*auc[::2])
    )
    parties = [partly(PartyResult, classes=["a", "b"])]
    warning = baseline.warning(partly(RunResult, final=final, commonest=plain, private=True, parties=parties))
    assert words in warning
    assert bool(warning) == bool(words)

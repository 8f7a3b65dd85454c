import contextlib
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import hmr
from hmr.audit import audit
from hmr.audit.reconciling import Reconciliation
from hmr.local import in_process
from hmr.local.runner import write_results
from hmr.predict.json_form import as_dict
from hmr.report import headline
from hmr_common.errors import Unreachable
from hmr_common.model.bundle import Bundle
from hmr_common.protocol.messages import Progress, Task
from hmr_common.protocol.run_settings import RunSettings
from hmr_common.schema import Column, Schema
from hmr_party.held_back.blurring import ROW_NOISE
from hmr_party.methods.gates.tuning import Tuning
from hmr_party.methods.private.joint_work import PrivateWork
from hmr_party.models.peer_models import PeerModels
from hmr_party.ordinary.outbox import Outbox
from hmr_party.state import erasure
from hmr_party.state.entries import Noised
from hmr_server.core import resuming
from hmr_server.core.run import Run
from tests.support import fault_stories, fault_world
from tests.support.data import own_entry
from tests.support.tasks import around_tasks
from tests.support.world import started_without_faults


@pytest.mark.parametrize("first", [0, 20])
def test_every_kind_of_fault_leaves_the_invariants_intact_in_every_kind_of_run(first):
    """Together these are the benchmark's first 40 schedules. Each half has every story, under both strategies."""
    counts = Counter()
    for seed in range(first, first + 20):
        (folder := Path(str(seed))).mkdir()
        counts += fault_stories.simulate(folder, seed)
    stories = {f"schedules of {story.__name__}" for story in fault_stories.STORIES}
    assert {*fault_world.FAULTS, *stories, "recovery", "noised draws", "receipts checked"} <= set(counts)
    assert counts["examples"] > 40


def test_a_joint_run_survives_every_kind_of_fault_in_every_story():
    counts = Counter()
    for seed in range(8):
        (folder := Path(str(seed))).mkdir()
        counts += fault_stories.simulate(folder, seed, joint=True)
    stories = {f"schedules of {story.__name__}" for story in fault_stories.STORIES}
    assert {*stories, "recovery", "joint models", "joint rounds begun again"} <= set(counts)


def test_the_simulation_catches_noise_that_is_drawn_again_for_a_round(monkeypatch):
    monkeypatch.setattr(PrivateWork, "_release", lambda _, exact, *rest: np.random.default_rng().normal(exact))
    with pytest.raises(AssertionError, match="two totals of one round differ"):
        fault_stories.simulate(Path(), 7, joint=True)  # a private run whose rounds begin again


def test_a_party_that_finished_without_a_peer_takes_its_model_when_it_is_back_before_the_end():
    """This schedule has p1 away for `finish`, and back for `collect`."""
    fault_stories.one_run(fault_stories.write_parties(Path()), Path("out"), 75)
    assert len({path.read_bytes() for path in Path("out/parties").glob("*/model.hmr")}) == 1


def test_a_party_that_is_back_after_the_end_publishes_no_new_gate():
    """This schedule has p2 fit its gate without a peer, and then stay away. The story's audit must pass."""
    counts = fault_stories.rejoining(fault_stories.write_parties(Path(), 4), Path("out"), 1349)
    assert counts["examples"] > 0


def test_a_party_that_catches_up_tries_a_model_again_that_failed_once():
    """It repeats `finish` under one number."""
    peers = PeerModels("me", Schema(classes=("a",), columns=(Column(name="x", type="number"),)), {}, None, None)
    for _ in range(2):
        peers.begin(Task(number=0, kind="finish"))
        assert not peers.is_refused("part")
        peers.refuse("part", "it failed")


@pytest.mark.parametrize(("phase", "here", "seen"), [("exchange", 3, 0), ("join", 0, 3)])
def test_recovering_from_a_forgotten_run_starts_over_with_all_that_was_spent(phase, here, seen):
    run = Run(id="now", settings=RunSettings(), parties=["p"], phase=phase, account={"spent": here})
    assert resuming.absorb(run, Progress(run="forgotten", task=2, spent=seen)) == 3


def test_an_example_that_arrives_after_the_end_passes_the_audit(monkeypatch):
    world, late, calibrate = started_without_faults(), [], in_process._PeerLink.calibrate
    world.meddling = 0
    monkeypatch.setattr(in_process._PeerLink, "calibrate", lambda *given: late.append(given))
    world.play()
    calibrate(*late[0])
    found = audit([Path("out")])
    assert [party.entries[-1].kind for party in found.parties if party.name == late[0][0].name] == ["received"]
    assert not found.faults


def test_the_simulation_catches_a_party_that_sends_before_it_logs(monkeypatch):
    monkeypatch.setattr(Outbox, "_log_attempt", lambda *_: None)
    with pytest.raises(AssertionError):
        fault_stories.simulate(Path(), 0)


def test_the_simulation_catches_a_party_that_says_erased_and_keeps_the_row(monkeypatch):
    monkeypatch.setattr(erasure, "_wipe", lambda *_: None)
    monkeypatch.setattr(Reconciliation, "check_receipts", lambda *_: None)
    with pytest.raises(AssertionError, match="a receipt calls a row erased"):
        fault_stories.update(fault_stories.write_parties(Path(), 4), Path("out"), 2)


def test_the_simulation_catches_noise_that_is_not_paid_for(monkeypatch):
    monkeypatch.setattr(Noised, "privacy_spent", lambda _: (0.0, 0.0))
    with pytest.raises(AssertionError, match="more left with noise"):
        fault_stories.private_run(fault_stories.write_parties(Path()), Path("out"), 6)


@pytest.mark.parametrize("peers_have_left", [False, True])
def test_a_party_that_returns_after_the_end_gets_a_model_at_once(peers_have_left):
    world = started_without_faults()
    while (run := world.scheduler.state.run).stage != "done":
        world.now += 0.5
        for name, party in world.parties.items():
            if name != "p2" or not run.opening.introduced:
                with contextlib.suppress(Unreachable):  # it waits for the other's share of the totals
                    party.step()
        world.scheduler.tick()
    assert run.attendance.absent == ["p2"]
    world.down |= dict.fromkeys(["p0", "p1"] if peers_have_left else [], np.inf)
    world.parties["p2"].step()
    assert world.parties["p2"].finished
    assert world.parties["p2"].tally().stale == (("p0", "p1") if peers_have_left else ())
    with pytest.warns(UserWarning, match="final version") if peers_have_left else contextlib.nullcontext():
        assert hmr.load("out/parties/p2").parties_ == ["p0", "p1", "p2"]
    world.close()


def test_with_a_party_absent_at_the_end_the_figures_still_fit_together(monkeypatch):
    monkeypatch.setattr(fault_world, "BUDGET", 16)  # enough for an example that goes to two receivers
    world, gone = started_without_faults(), None
    while (run := world.scheduler.state.run).stage != "done":
        world.now += 0.5
        for name, party in world.parties.items():
            if run.stage == "finish" and not gone:
                gone = next(g.sender for g in world.scheduler_grants() if len(g.request.receivers) == 2)
            if name != gone:
                with contextlib.suppress(Unreachable):  # it waits for the other's share of the totals
                    party.step()
        world.scheduler.tick()
    spent_by_gone = sum(granted.sender == gone for granted in world.scheduler_grants())
    world.close()
    folder = Path("out/parties", run.present[0])
    written = write_results(folder, folder)
    found = as_dict(written)
    stayed = [party for party in found["parties"] if party["name"] != gone]
    assert found["rows_disclosed"] == spent_by_gone + sum(party["rows_sent"] for party in stayed) <= run.account.spent
    for party in stayed:
        write_results(Path("out/parties", party["name"]), Path("out/parties", party["name"]))
    own = [own_entry(party["name"]) for party in stayed]
    rows = sum(party["final"]["rows"] for party in own)
    assert found["initial"]["rows"] == found["final"]["rows"] == found["alone"]["rows"] == rows
    right = sum(party["initial"]["accuracy"] * party["initial"]["rows"] for party in own)
    assert found["curve"][0]["accuracy"] * rows == pytest.approx(right, abs=3 * ROW_NOISE * 2**0.5)
    assert f"of all the parties but {gone!r}" in headline.gains(written)[0]


def test_a_party_that_misses_the_first_weighing_leaves_the_same_weights_as_if_it_had_not(monkeypatch):
    def stalling(context, perform, task):
        if (context.name, task.kind, task.totals) == ("p2", "weigh", ()) and not any(restarted):
            raise Unreachable("it is busy")
        return perform(task)

    def weights(out):
        world = started_without_faults(seed=1, out=out)
        while not (run := world.scheduler.state.run).is_done:
            world.step_all()
            restarted.append(run.rounds.restarts)
        return {model.manifest.mixing for model in Bundle.load(Path(out, "parties/p0")).models}

    restarted = []
    (undisturbed,) = weights("whole")
    assert undisturbed != Tuning().first_weights and not any(restarted)
    around_tasks(monkeypatch, stalling)
    assert weights("missed") == {undisturbed}
    assert any(restarted)

import contextlib
from pathlib import Path

import numpy as np
import pytest

import hmr
from benchmarks import fault_world, faults
from hmr.audit import audit
from hmr.local import in_process
from hmr.local.runner import write_results
from hmr.report import headline
from hmr_common.protocol.messages import Progress, Task
from hmr_common.schema import Column, Schema
from hmr_common.settings import RunSettings
from hmr_party.models.peer_models import PeerModels
from hmr_party.modes.ordinary.outbox import Outbox
from hmr_server import rollback
from hmr_server.ledger import Ledger, State
from hmr_server.run import Run
from tests.support.world import started_without_faults


@pytest.mark.parametrize("first", range(0, 20, 10))
def test_crashes_losses_duplicates_and_delays_leave_the_invariants_intact(first):
    data = faults.write_parties(Path())
    counts = [faults.simulate(data, Path(f"out{seed}"), seed) for seed in range(first, first + 10)]
    assert sum(count["examples"] for count in counts) > 20
    assert {"recovery", "failed scoring", "lost reply"} <= {fault for count in counts for fault in +count}


def test_updates_survive_the_same_faults():
    counts = [faults.simulate_update(faults.write_parties(Path(), 4), Path(f"out{seed}"), seed) for seed in range(6)]
    assert sum(count["rows taken back"] for count in counts) > 0


def test_a_party_that_finished_without_a_peer_takes_its_model_when_it_is_back_before_the_end():
    """This schedule has p1 away for `finish`, and back for `collect`."""
    faults.simulate(faults.write_parties(Path()), Path("out"), 75)
    assert len({path.read_bytes() for path in Path("out/parties").glob("*/model.hmr")}) == 1


def test_a_party_that_catches_up_tries_a_model_again_that_failed_once():
    """It repeats `finish` under one number."""
    peers = PeerModels("me", Schema(classes=("a",), columns=(Column(name="x", type="number"),)), {}, None, None)
    for _ in range(2):
        peers.begin(Task(number=0, kind="finish"))
        assert not peers.is_refused("part")
        peers.refuse("part", "it failed")


@pytest.mark.parametrize(("stage", "here", "seen"), [("turn", 3, 0), ("join", 0, 3)])
def test_recovering_from_a_forgotten_run_starts_over_with_all_that_was_spent(stage, here, seen):
    ledger = Ledger(Path())
    state = State(run=Run(id="now", settings=RunSettings(), parties=["p"], stage=stage, spent=here))
    assert rollback.absorb(Progress(run="forgotten", task=2, spent=seen), state, ledger) == 3


def test_an_example_that_arrives_after_the_end_passes_the_audit(monkeypatch):
    world, late, calibrate = started_without_faults(), [], in_process._PeerLink.calibrate
    world.meddling = 0
    monkeypatch.setattr(in_process._PeerLink, "calibrate", lambda *given: late.append(given))
    world.play()
    calibrate(*late[0])
    found = audit([Path("out")])
    assert [party.entries[-1]["kind"] for party in found.parties if party.name == late[0][0].name] == ["received"]
    assert not found.faults


def test_the_simulation_catches_a_party_that_sends_before_it_logs(monkeypatch):
    monkeypatch.setattr(Outbox, "_log_attempt", lambda *_: None)
    with pytest.raises(AssertionError):
        faults.simulate(faults.write_parties(Path()), Path("out"), 0)


@pytest.mark.parametrize("peers_have_left", [False, True])
def test_a_party_that_returns_after_the_end_gets_a_model_at_once(peers_have_left):
    world = started_without_faults()
    while (run := world.scheduler.state.run).stage != "done":
        world.now += 0.5
        for name, party in world.parties.items():
            if name != "p2" or not run.introduced:
                party.step()
        world.scheduler.tick()
    assert run.absent == ["p2"]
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
                party.step()
        world.scheduler.tick()
    spent_by_gone = sum(granted.sender == gone for granted in world.scheduler_grants())
    world.close()
    folder = Path("out/parties", run.present[0])
    found = write_results(folder, folder)
    stayed = [party for party in found["parties"] if party["name"] != gone]
    assert found["rows_disclosed"] == spent_by_gone + sum(party["rows_sent"] for party in stayed) <= run.spent
    rows = sum(party["final"]["rows"] for party in stayed)
    assert found["initial"]["rows"] == found["final"]["rows"] == found["alone"]["rows"] == rows
    right = sum(party["initial"]["accuracy"] * party["initial"]["rows"] for party in stayed)
    assert found["curve"][0]["accuracy"] == pytest.approx(right / rows)
    assert f"of all the parties but {gone!r}" in headline.gains(found)[0]

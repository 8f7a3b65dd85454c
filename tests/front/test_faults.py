from pathlib import Path

import numpy as np
import pytest

import hmr
from benchmarks import fault_world, faults
from hmr_party.disclosure.outbox import Outbox


@pytest.mark.parametrize("first", range(0, 40, 10))
def test_crashes_losses_duplicates_and_delays_leave_the_invariants_intact(first):
    data = faults.write_parties(Path())
    counts = [faults.simulate(data, Path(f"out{seed}"), seed) for seed in range(first, first + 10)]
    assert sum(count["examples"] for count in counts) > 20
    assert {"recovery", "failed scoring", "lost reply"} <= {fault for count in counts for fault in +count}


def test_the_simulation_catches_a_party_that_sends_before_it_logs(monkeypatch):
    monkeypatch.setattr(Outbox, "_log_attempt", lambda *_: None)
    with pytest.raises(AssertionError):
        faults.simulate(faults.write_parties(Path()), Path("out"), 0)


@pytest.mark.parametrize("peers_have_left", [False, True])
def test_a_party_that_returns_after_the_end_gets_a_model_at_once(peers_have_left):
    world = fault_world.World(faults.write_parties(Path()), Path("out"), seed=0)
    world.rate = 0
    world.profiles()
    for name in list(world.down):
        world._start(name)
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
    assert hmr.load("out/parties/p2").parties_ == ["p0", "p1", "p2"]
    world.close()

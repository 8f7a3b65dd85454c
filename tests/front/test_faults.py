from pathlib import Path

import pytest

from benchmarks import faults
from hmr_party.outbox import Outbox


@pytest.mark.parametrize("first", range(0, 40, 10))
def test_crashes_losses_duplicates_and_delays_leave_the_invariants_intact(first):
    data = faults.write_parties(Path())
    counts = [faults.simulate(data, Path(f"out{seed}"), seed) for seed in range(first, first + 10)]
    assert sum(count["examples"] for count in counts) > 20
    assert len({fault for count in counts for fault in count}) == 8


def test_the_simulation_catches_a_party_that_sends_before_it_logs(monkeypatch):
    monkeypatch.setattr(Outbox, "_log_attempt", lambda *_: None)
    with pytest.raises(AssertionError):
        faults.simulate(faults.write_parties(Path()), Path("out"), 0)

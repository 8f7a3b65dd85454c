"""Members that speak different protocols do not work together, and the one that is behind is named."""

import pytest

import hmr
from hmr.audit import audit
from hmr_common.errors import Refused
from hmr_common.protocol.run_settings import RunSettings
from hmr_common.protocol.version import PROTOCOL
from hmr_server.scheduler import Scheduler
from tests.support.data import simulate
from tests.support.scheduling import scheduler_for, sync

PARTY_IS_BEHIND = "party 'north' must upgrade HMR to the release that the scheduler has"
SCHEDULER_IS_BEHIND = "the scheduler must upgrade HMR to the release that party 'north' has"
RUN = {"strategy": "paper", "budget": 0, "out": "out"}


@pytest.mark.parametrize(
    ("of_party", "message"),
    [(0, PARTY_IS_BEHIND), (PROTOCOL - 1, PARTY_IS_BEHIND), (PROTOCOL + 1, SCHEDULER_IS_BEHIND)],
)
def test_the_scheduler_gives_no_board_to_a_party_with_another_protocol(of_party, message):
    scheduler = scheduler_for(RunSettings(), ["north", "south"])
    with pytest.raises(Refused, match=message):
        sync(scheduler, "north", protocol=of_party)
    assert not scheduler.state.members
    assert sync(scheduler, "north").protocol == PROTOCOL


@pytest.mark.parametrize(
    ("of_scheduler", "message"), [(PROTOCOL - 1, SCHEDULER_IS_BEHIND), (PROTOCOL + 1, PARTY_IS_BEHIND)]
)
def test_a_party_takes_no_board_with_another_protocol_and_resumes_after_the_upgrade(
    monkeypatch, tmp_path, of_scheduler, message
):
    """A scheduler of an earlier release gives one to any party."""
    with monkeypatch.context() as patch:
        patch.setattr(Scheduler, "_check_may_take_part", lambda *_: None)
        patch.setattr("hmr_server.scheduler.PROTOCOL", of_scheduler)
        with pytest.raises(hmr.InputError, match=message):
            simulate(**RUN)
    assert not any(party.entries for party in audit([tmp_path / "out"]).parties)
    assert simulate(**RUN).model.parties_ == ["north", "south", "east"]

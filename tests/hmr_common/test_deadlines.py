"""The watchdog, and the deadline of a request."""

from types import SimpleNamespace

import pytest

from hmr_common import deadlines
from tests.support.data import wait_for


def test_the_watchdog_stops_only_what_is_overdue():
    watchdog, (patient, late, done) = deadlines.Watchdog(), (SimpleNamespace(terminate=False) for _ in range(3))
    with watchdog.watching(patient, 3600):
        with watchdog.watching(done, 3600):
            pass
        for _ in range(2):
            with watchdog.watching(late, 0.01):
                wait_for(lambda: late.terminate, 60)
            late.terminate = False
    assert not (patient.terminate or done.terminate)


def test_a_deadline_holds_within_its_block():
    with deadlines.until(0), pytest.raises(deadlines.OutOfTime):
        deadlines.check()
    assert deadlines.check() is None

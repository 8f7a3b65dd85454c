"""The watchdog, and the deadline of a request."""

import threading

import pytest

from hmr_common import deadlines


def test_the_watchdog_stops_only_what_is_overdue():
    watchdog, (patient, late, done) = deadlines.Watchdog(), (threading.Event() for _ in range(3))
    with watchdog.watching(patient.set, 3600):
        with watchdog.watching(done.set, 3600):
            pass
        for _ in range(2):
            with watchdog.watching(late.set, 0.01):
                assert late.wait(60)
            late.clear()
    assert not (patient.is_set() or done.is_set())


def test_a_deadline_holds_within_its_block():
    with deadlines.until(0), pytest.raises(deadlines.OutOfTime):
        deadlines.check()
    assert deadlines.check() is None

"""Time limits on work that another thread cannot interrupt."""

import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from hmr_common.errors import HmrError

_END: ContextVar[float] = ContextVar("end", default=math.inf)


class OutOfTime(HmrError):
    """The work was given up at its deadline."""


@contextmanager
def until(end: float) -> Iterator[None]:
    """Within the block, `check` fails once `time.monotonic()` has passed `end`."""
    token = _END.set(end)
    try:
        yield
    finally:
        _END.reset(token)


def check() -> None:
    """For long work to call between its steps."""
    if time.monotonic() > _END.get():
        raise OutOfTime("the time is up")


class Watchdog:
    """Stops whatever is overdue. It has one thread for all, since starting one outlasts a short call."""

    def __init__(self) -> None:
        self._watched: dict[object, tuple[float, Callable[[], object]]] = {}
        self._thread: threading.Thread | None = None
        self._changed = threading.Condition()
        self._wakes_at = math.inf

    @contextmanager
    def watching(self, stop: Callable[[], object], seconds: float) -> Iterator[None]:
        """`stop` is called if the block lasts longer."""
        key, end = object(), time.monotonic() + seconds
        with self._changed:
            self._watched[key] = end, stop
            if self._thread is None or not self._thread.is_alive():  # a fork leaves it behind
                self._thread = threading.Thread(target=self._watch, daemon=True)
                self._thread.start()
            elif end < self._wakes_at:
                self._changed.notify()
        try:
            yield
        finally:
            with self._changed:
                del self._watched[key]

    def _watch(self) -> None:
        with self._changed:
            while True:
                now = time.monotonic()
                for end, stop in self._watched.values():
                    if end <= now:
                        stop()
                self._wakes_at = min((end for end, _ in self._watched.values() if end > now), default=math.inf)
                self._changed.wait(None if self._wakes_at == math.inf else self._wakes_at - now)


WATCHDOG = Watchdog()

"""A run's progress, as a bar on a terminal and as lines in a log."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from hmr.cli.console import complain, err, tell
from hmr.local.progress import Watcher
from hmr_common.protocol.messages import Status
from hmr_common.protocol.tasks import Phase, TaskKind

_SECONDS_BETWEEN_LINES = 20.0


def stage_in_words(status: Status) -> str:
    words = status.settings.outline.in_words(status.stage)
    return f"{words}, round {status.joint_rounds}" if status.stage == TaskKind.JOINT else words


class Lines:
    """Progress for a log, where a bar cannot be drawn: a line for each new phase, and one now and then within it."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock, self._seen = clock, set[str]()
        self._started = self._told = clock()

    def update(self, phase: str, detail: str) -> None:
        now = self._clock()
        if phase not in self._seen or now - self._told >= _SECONDS_BETWEEN_LINES:
            self._seen.add(phase)
            self._told = now
            tell(f"[{timedelta(seconds=int(now - self._started))}] {phase}{detail}")


class Terminal(Watcher):
    def __init__(self, bar: Progress) -> None:
        self._bar, self._task = bar, bar.add_task("Starting", total=None, count="")
        self._lines = Lines() if bar.disable else None
        self._epochs: dict[str, tuple[int, int]] = {}
        self._noted: set[str] = set()
        self._embedded: dict[str, tuple[int, int]] = {}

    def note(self, text: str) -> None:
        if text not in self._noted:
            self._noted.add(text)
            complain("warning", text)

    def announce(self, text: str) -> None:
        tell(text)

    def doing(self, what: str) -> None:
        self._bar.update(self._task, description=what)
        if self._lines:
            self._lines.update(what, "")

    def _show(self, phase: str, detail: str, done: int, total: int, things: str) -> None:
        count = f"{done}/{total}" if total else ""
        self._bar.update(self._task, description=phase + detail, total=total + 1e-9, completed=done, count=count)
        if self._lines:
            self._lines.update(phase, detail + (f"; {done:,} of {total:,} {things}" if total else ""))

    def training(self, party: str, done: int, total: int) -> None:
        self._epochs[party] = done, total

    def embedding(self, party: str, done: int, total: int) -> None:
        self._embedded[party] = done, total
        done, total = map(sum, zip(*self._embedded.values(), strict=True))
        self._show("Embedding", "", done, total, "rows")

    def progress(self, status: Status) -> None:
        if self._embedded and status.stage in (Phase.JOIN, TaskKind.AGREE):
            return
        early = status.stage in (Phase.JOIN, TaskKind.AGREE, TaskKind.TRAIN)
        if status.finished:
            return
        total = len(status.members) if early else status.settings.budget if status.spent else 0
        done = total - len(status.awaited) if early else status.spent
        phase = status.settings.outline.in_words(status.stage)
        detail = stage_in_words(status).removeprefix(phase)
        training = [epochs for party, epochs in self._epochs.items() if party in status.awaited]
        if training and status.stage == TaskKind.TRAIN:
            detail = ", epoch {} of {}".format(*min(training, key=lambda epochs: epochs[0] / epochs[1]))
        self._show(phase, detail, done, total, "parties done" if early else "examples sent")


@contextmanager
def watching() -> Iterator[Terminal]:
    columns = (SpinnerColumn(), TextColumn("{task.description}"), BarColumn(), TextColumn("{task.fields[count]}"))
    with Progress(*columns, TimeElapsedColumn(), console=err, transient=True, disable=not sys.stderr.isatty()) as bar:
        yield Terminal(bar)

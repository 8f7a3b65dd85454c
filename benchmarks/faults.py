"""A seeded simulation of faults: crashes, lost replies, duplicates and delays at every call and every database write,
restored backups, second copies of a party, and scoring that fails now and then.
"""

import contextlib
import random
import tempfile
import warnings
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks import harness
from hmr.audit import audit
from hmr.local.in_process import InProcess
from hmr.local.job import make_job
from hmr.local.progress import Watcher
from hmr_common import files
from hmr_common.database import Database
from hmr_common.errors import HmrError, Unreachable
from hmr_common.model.bundle import Bundle
from hmr_common.names import SCHEDULER
from hmr_common.protocol import Example
from hmr_server.ledger import Granted, Ledger
from hmr_server.scheduler import Scheduler

BUDGET = 4
_FAULTY_STEPS = 150
_MOST_STEPS = 3000


class Crash(BaseException):
    def __init__(self, name: str) -> None:
        self.name = name


def write_parties(folder: Path) -> list[Path]:
    """Classes on a ring, dealt so that each party is sure to be wrong about the others'."""
    rng, paths = np.random.default_rng(0), []
    for number, classes in enumerate([(0, 3), (1, 4, 0), (2, 5)]):
        y = np.repeat(classes, 15)
        x = np.c_[np.cos(y * np.pi / 3), np.sin(y * np.pi / 3)] + rng.normal(0, 0.4, (len(y), 2))
        paths.append(folder / f"p{number}.csv")
        pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "label": y}).to_csv(paths[-1], index=False)
    return paths


class _FaultyLink:
    def __init__(self, world: "World", link: Any, caller: str, callee: str) -> None:
        self._world, self._link, self._ends = world, link, (caller, callee)

    def __getattr__(self, method: str) -> Callable[..., Any]:
        return lambda *arguments: self._world.call(*self._ends, getattr(self._link, method), arguments)


class World(InProcess):
    def __init__(self, data: list[Path], out: Path, seed: int) -> None:
        self.rng, self.out, self.now = random.Random(seed), out, 0.0
        general = {"strategy": ("paper", "tuned")[seed % 2], "budget": BUDGET, "seed": seed, "deadline": 12.0}
        models = {"model": ["linear", "logistic", "linear"], "publish_every": 2, "threads": 1}
        models |= {
            "tuning": {"steps": 3, "example_steps": 3, "tree_rounds": 0, "systematic": 0}
        }  # quick, and often wrong
        self.job = make_job([{"data": path} for path in data], general | models)
        super().__init__(self.job, Watcher())
        self.rate = self.rng.choice((0.01, 0.03, 0.08))
        self.down: dict[str, float] = dict.fromkeys([SCHEDULER, *(path.stem for path in data)], 0.0)
        self.delayed: list[tuple[str, Callable[[], Any]]] = []
        self.on_the_wire: dict[tuple[str, bytes], set[str]] = {}
        self.injected: Counter[str] = Counter()

    def happens(self, fault: str, scale: float = 1.0) -> bool:
        happens = self.now < _FAULTY_STEPS and self.rng.random() < self.rate * scale
        self.injected[fault] += happens
        return happens

    def scheduler_link(self, caller: str) -> Any:
        return _FaultyLink(self, super().scheduler_link(caller), caller, SCHEDULER)

    def peer_link(self, caller: str, name: str) -> Any:
        return _FaultyLink(self, super().peer_link(caller, name), caller, name)

    def _database(self, name: str) -> Database:
        return self.scheduler.ledger.database if name == SCHEDULER else self.parties[name].database

    def _start(self, name: str) -> None:
        if name == SCHEDULER:
            folder = files.private_folder(self.out / "scheduler")
            self.scheduler = Scheduler(folder, self.job.settings, list(self.prepared), clock=lambda: self.now)
        else:
            self.start_party(name, self.out)
        database = self._database(name)
        query = database.query

        def mortal(statement: str, *values: Any) -> Any:
            writes = not statement.startswith("SELECT")
            if writes and self.happens("crash before a write", 0.2):
                raise Crash(name)
            return query(statement, *values)

        database.query = mortal  # type: ignore[method-assign]
        del self.down[name]

    def _run_as(self, name: str, action: Callable[[], Any]) -> Any:
        if name in self.down:
            raise Unreachable(f"{name} is down")
        try:
            return action()
        except Crash as crash:
            if crash.name != name:
                raise
            self._database(name).close()
            self.down[name] = self.now + self.rng.choice((0, 0, 2, 20))
            raise Unreachable(f"{name} crashed") from None

    def _observe(self, sender: str, receiver: str, example: Example) -> None:
        """At the moment that a row leaves, it is already counted and logged."""
        (granted,) = self.scheduler_grants(example.exchange)
        assert (granted.sender, granted.request.commitment) == (sender, example.commitment())
        assert receiver in granted.request.receivers
        assert example.exchange in [entry["exchange"] for entry in self.parties[sender].log.entries("sent")]
        self.on_the_wire.setdefault((receiver, example.cells.numbers), set()).add(example.exchange)

    def scheduler_grants(self, exchange: str | None = None) -> list[Granted]:
        """As they are on disk."""
        ledger = Ledger(self.out / "scheduler")
        found = ledger.grants(exchange)
        ledger.database.close()
        return found

    def call(self, caller: str, callee: str, method: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        if self.happens("crash before a call", 0.3):
            raise Crash(caller)
        if arguments and isinstance(arguments[0], Example):
            self._observe(caller, callee, arguments[0])
        if self.happens("lost request"):
            raise Unreachable("lost")
        if self.happens("delay"):
            self.delayed.append((callee, lambda: method(*arguments)))
            raise Unreachable("timed out")
        if self.happens("duplicate"):
            self.delayed.append((callee, lambda: method(*arguments)))
        reply = self._run_as(callee, lambda: method(*arguments))
        if self.happens("crash after a call", 0.3):
            raise Crash(caller)
        if self.happens("lost reply"):
            raise Unreachable("lost")
        return reply

    def play(self) -> None:
        self.profiles()
        while (
            self.down
            or self.scheduler.state.run.stage != "done"
            or not all(p.has_results for p in self.parties.values())
        ):
            self.now += 0.5
            assert self.now < _MOST_STEPS, "the run does not end"
            for name in [name for name, until in self.down.items() if until <= self.now]:
                self._start(name)
            for name in self.rng.sample(list(self.parties), len(self.parties)):
                with contextlib.suppress(Unreachable):
                    self._run_as(name, self.parties[name].step)
            with contextlib.suppress(Unreachable):
                self._run_as(SCHEDULER, self.scheduler.tick)
            if self.delayed and self.rng.random() < 0.3:
                with contextlib.suppress(HmrError):
                    self._run_as(*self.delayed.pop(self.rng.randrange(len(self.delayed))))


def simulate(data: list[Path], out: Path, seed: int) -> Counter[str]:
    """Play one schedule and check the invariants. Returns the faults injected, and the examples sent."""
    world = World(data, out, seed)
    with warnings.catch_warnings(action="ignore"):
        world.play()
    world.close()
    assert len(world.scheduler_grants()) == world.scheduler.state.run.spent <= BUDGET
    assert all(len(exchanges) == 1 for exchanges in world.on_the_wire.values()), "a row went twice to one receiver"
    assert not (faults := audit([out]).faults), faults  # which includes counting or learning anything twice
    assert all(len(Bundle.load(out / "parties" / name).models) == len(data) for name in world.parties)
    return world.injected + Counter({"examples": world.scheduler.state.run.spent})


def main() -> None:
    options = harness.arguments(__doc__, seeds=1000).parse_args()

    def hundred(start: int) -> harness.Result:
        counts: Counter[str] = Counter()
        for seed in range(start, min(start + 100, options.seeds)):
            with tempfile.TemporaryDirectory() as scratch:
                try:
                    counts += simulate(write_parties(Path(scratch)), Path(scratch, "out"), seed)
                except Exception as error:
                    raise RuntimeError(f"schedule {seed} broke an invariant") from error
        return dict(counts)

    total: Counter[str] = Counter()
    for start in range(0, options.seeds, 100):
        total += Counter(harness.cached(f"faults-{start}-{min(start + 100, options.seeds)}", partial(hundred, start)))
    harness.save("faults", {"simulation": {"schedules": options.seeds, **total}})


if __name__ == "__main__":
    main()

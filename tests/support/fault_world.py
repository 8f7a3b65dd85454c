"""A federation in one process whose calls, writes, scoring and folders fail at random, and its operators."""

import contextlib
import json
import random
import shutil
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from hmr.local.in_process import InProcess
from hmr.local.job import make_job
from hmr.local.progress import Watcher
from hmr.recovery import recover
from hmr_common.errors import HmrError, InputError, Refused, Unreachable
from hmr_common.graphs.runtime import LocalRuntime, Outputs, Parts, Retrying
from hmr_common.names import SCHEDULER
from hmr_common.protocol.messages import Board, Example, MaskedShare, Report, SyncRequest, Total
from hmr_common.rows import Rows
from hmr_common.storage import files
from hmr_common.storage.database import Database
from hmr_party.party import Participant
from hmr_party.state.entries import Sent
from hmr_server.ledger import LEDGER_FILE, Granted, Ledger
from hmr_server.orders import Order
from hmr_server.scheduler import Scheduler

BUDGET, MORE_BUDGET = 4, 3  # of the first run, and what each later one adds
EPSILON = 50.0  # so large that even these few rows make a model
CAP = 2  # each party's `max_rows`: both it and the budget can be what stops a row
FAULTS = (
    "crash before a write",
    "crash before a call",
    "crash after a call",
    "lost request",
    "lost reply",
    "delay",
    "duplicate",
    "failed scoring",
    "restored party",
    "restored scheduler",
    "second copy",
)
_FAULTY_STEPS = 150
_MOST_STEPS = 3000


class Crash(BaseException):
    def __init__(self, name: str) -> None:
        self.name = name


def write_parties(folder: Path, count: int = 3, rows: int = 15) -> list[Path]:
    """Classes on a ring, dealt so that each party is sure to be wrong about the others'."""
    rng, paths = np.random.default_rng(0), []
    for number, classes in enumerate([(0, 3), (1, 4, 0), (2, 5), (6, 1)][:count]):
        y = np.repeat(classes, rows)
        x = np.c_[np.cos(y * np.pi / 3), np.sin(y * np.pi / 3)] + rng.normal(0, 0.4, (len(y), 2))
        paths.append(folder / f"p{number}.csv")
        pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "label": y}).to_csv(paths[-1], index=False)
    return paths


class _FaultyLink:
    def __init__(self, world: "World", link: Any, caller: str, callee: str) -> None:
        self._world, self._link, self._ends = world, link, (caller, callee)

    def __getattr__(self, method: str) -> Callable[..., Any]:
        return lambda *arguments: self._world.call(*self._ends, getattr(self._link, method), arguments)


class _FaultyRuntime(LocalRuntime):
    def __init__(self, world: "World", name: str) -> None:
        super().__init__()
        self._world, self._name = world, name
        self._failures: Counter[str] = Counter()  # still to come, for each base

    def run(self, base: str, parts: Parts, rows: Rows) -> Outputs:
        if self._world.owners.get(base, self._name) != self._name and self._world.happens("failed scoring", 0.3):
            self._failures[base] = self._world.rng.choice((1, Retrying.TRIES))
        if self._failures[base]:
            self._failures[base] -= 1
            raise Refused("the scoring process died")
        return super().run(base, parts, rows)


class World(InProcess):
    def __init__(self, data: list[Path], out: Path, seed: int, private: bool = False, joint: bool = False) -> None:
        self.rng, self.out, self.now, self._joint = random.Random(seed), out, 0.0, joint
        self._seed, self.budget, self._goes_on_by = seed, BUDGET, ""
        self.orders = 1  # how often the operator has asked for a run
        self._set_up(data, private)
        self.owners: dict[str, str] = {}  # of the bases that parties have fetched
        self.noised: set[tuple[str, str, object]] = set()  # the party, the kind and the content of what left with noise
        self._shares: dict[tuple[str, str, int], bytes] = {}  # by party, attempt and round
        self.totals: dict[str, dict[str, dict[int, MaskedShare]]] = {}  # by run, attempt and round
        self.rate = self.rng.choice((0.01, 0.03, 0.08))
        self.delayed: list[tuple[str, Callable[[], Any]]] = []
        self.on_the_wire: set[tuple[str, str, bytes, str]] = set()  # sender, receiver, row and exchange
        self.meddling = self.rng.choice((0, 0.02, 0.05)) / self.rate  # 0: ordinary faults only
        self.tampered = False
        self.backups: dict[str, list[Path]] = {}
        self.twins: dict[str, Participant] = {}
        self._stepping: Participant | None = None  # a second copy, during its step
        self._all_folders: dict[str, Path] = {}  # those of parties that have left too
        self._copies, self._taken = 0, False
        self.restored: list[str] = []  # the members, since the run or update began
        self._unsettled: set[str] = set()  # the parties that the scheduler has not taken since the last restore
        self._missed_a_restore: set[str] = set()  # of the scheduler, by having left, and not taken since
        self.forgotten: set[str] = set()  # those that were then restored too, so that nothing remembers their rows
        self.injected: Counter[str] = Counter()

    def _set_up(self, data: list[Path], private: bool) -> None:
        settings: dict[str, Any] = {"seed": self._seed, "deadline": 12.0, "threads": 1}
        if private:
            settings |= {"private": True, "epsilon": EPSILON, "bounds": dict.fromkeys("ab", (-3, 3))}
        else:
            strategy = "tuned" if self._joint or self._seed % 2 else "paper"
            settings |= {"strategy": strategy, "budget": self.budget, "publish_every": 2}
            settings["model"] = ["linear", "logistic", "linear", "logistic"][: len(data)]
            settings["tuning"] = {"steps": 3, "example_steps": 3, "tree_rounds": 0, "systematic": 0}  # often wrong
        parties: list[dict[str, Any]] = [{"data": path, "policy": {"max_rows": CAP}} for path in data]
        if settings.get("strategy") == "tuned":  # examples retrain a forest, and some runs are appraised first
            settings["model"][1], parties[1]["options"] = "forest", {"n_estimators": 8}
            settings["appraise"] = self._seed % 20 == 19
        if self._joint:
            settings |= {"joint": True, "policy": {"min_joint_parties": 2, "min_joint_rows": 10, "min_summary_rows": 5}}
        if self._joint and not private:
            settings["tuning"] |= {"joint_rounds": 4, "joint_units": 16}
        self.job = make_job(parties, settings)
        super().__init__(self.job, Watcher())
        self.down: dict[str, float] = dict.fromkeys([SCHEDULER, *(path.stem for path in data)], 0.0)
        self.folders = {name: self.out / ("" if name == SCHEDULER else "parties") / name for name in self.down}

    def change_to(self, data: list[Path], by: str = "update", private: bool = False) -> None:
        """Stop the finished run. The next `play` has those parties, and faults of its own. `by` may be "new run"."""
        self.close()
        for name in self.folders:  # the backup that is most likely to be restored, and to hold what is then erased
            self.backups.setdefault(name, []).append(self._copy(name))
        self._all_folders |= self.folders  # a second copy may have taken a party's place
        self.budget += MORE_BUDGET
        self.orders += 1
        self._goes_on_by, self.now = by, 0.0
        self._set_up(data, private)
        self.folders |= {name: folder for name, folder in self._all_folders.items() if name in self.folders}
        self.delayed.clear()
        self.restored = []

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

    def _new_party(self, name: str, folder: Path) -> Participant:
        link, runtime = self.scheduler_link(name), _FaultyRuntime(self, name)
        party = Participant(self.prepared[name], folder, link, lambda peer: self.peer_link(name, peer.name), runtime)
        party.address = f"{name}:0"
        return party

    def _new_scheduler(self) -> Scheduler:
        folder = files.owner_only_folder(self.out / "scheduler")

        def start(new_run: bool, update: bool = False, again: str = "") -> Scheduler:
            order = Order(self.job.settings, list(self.prepared), new_run, update, again)
            return Scheduler(folder, order, clock=lambda: self.now)

        has_ledger = (folder / LEDGER_FILE).exists()  # an operator who has lost it is told so
        is_update = self._goes_on_by == "update" and has_ledger
        # As in a pod, the flags stay among the arguments of every restart.
        is_new_run = not is_update and (self._goes_on_by == "new run" or self.orders > 1)
        try:
            return start(new_run=is_new_run, update=is_update, again=f"order {self.orders}" * (is_update or is_new_run))
        except InputError as error:  # otherwise --new-run is given only when the message asks for it
            if "--new-run" not in str(error):
                raise
            self.orders += 1
            return start(new_run=True, again=f"order {self.orders}")

    def _start(self, name: str) -> None:
        if name == SCHEDULER:
            self.scheduler = self._new_scheduler()
        else:
            self.parties[name] = self._new_party(name, self.folders[name])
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
        party = self._stepping or self.parties[sender]
        assert example.exchange in [entry.exchange for entry in party.log.of_kind(Sent)]
        self.on_the_wire.add((sender, receiver, example.cells.numbers, example.exchange))

    def _observe_report(self, party: str, report: Report | None) -> None:
        if report and report.held_back and report.held_back.noise:
            self.noised.add((party, "counts", report.held_back))

    def _observe_part(self, party: str, part: bytes) -> None:
        if self.job.settings.private and part.startswith(b"{"):  # and not the joint model
            self.noised.add((party, "statistics", part))
        elif part.startswith(b"{") and "base" in (manifest := json.loads(part)):
            self.owners[manifest["base"]] = manifest["party"]

    def _observe_share(self, party: str, share: MaskedShare) -> None:
        """An attempt and a round name a mask."""
        first = self._shares.setdefault((party, share.attempt, share.round), share.content)
        assert share.content in (first, b""), "a mask hid two different shares"

    def _observe_total(self, party: str, share: MaskedShare, total: Total) -> None:
        if total.content:
            run = (self._stepping or self.parties[party]).runner.context.store.run_id
            self.totals.setdefault(run, {}).setdefault(share.attempt, {})[share.round] = share.but(
                content=total.content
            )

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
        if arguments and isinstance(arguments[0], SyncRequest):
            self._observe_report(caller, arguments[0].report)
        if arguments and isinstance(arguments[0], MaskedShare):
            self._observe_share(caller, arguments[0])
        if self.happens("lost request"):
            raise Unreachable("lost")
        if self.happens("delay"):
            self.delayed.append((callee, lambda: method(*arguments)))
            raise Unreachable("timed out")
        if self.happens("duplicate"):
            self.delayed.append((callee, lambda: method(*arguments)))
        reply = self._run_as(callee, lambda: method(*arguments))
        if isinstance(reply, bytes):
            self._observe_part(callee, reply)
        if isinstance(reply, Total):
            self._observe_total(caller, arguments[0], reply)
        if self.happens("crash after a call", 0.3):
            raise Crash(caller)
        if self.happens("lost reply"):
            raise Unreachable("lost")
        if isinstance(reply, Board) and reply.progress:
            self._taken = True
            self._unsettled.discard(caller)
            self._missed_a_restore.discard(caller)
        return reply

    def _stop(self, name: str, seconds: float = 0) -> None:
        if name not in self.down:
            self._database(name).close()
        self.down[name] = self.now + seconds

    def _copy(self, name: str) -> Path:
        """The member's folder as a snapshot of its disk would hold it."""
        self._copies += 1
        return Path(shutil.copytree(self.folders[name], self.out / "copies" / str(self._copies)))

    def _meddle(self) -> None:
        """Back up, restore and duplicate. Sides that go back together cannot tell, so restores come singly."""
        name = self.rng.choice(list(self.folders))
        if self.rng.random() < 0.15:
            self.backups.setdefault(name, []).append(self._copy(name))
        if self._unsettled or self.twins or len(self.restored) >= 3:
            return
        if self.happens("restored scheduler" if name == SCHEDULER else "restored party", self.meddling):
            self.restored.append(name)
            self.forgotten |= self._missed_a_restore & {name}
            if name == SCHEDULER:
                self._missed_a_restore |= set(self._all_folders) - set(self.folders)
            self._stop(name)
            shutil.rmtree(self.folders[name])
            if backup := self.rng.choice([None, *self.backups.get(name, ())]):
                shutil.copytree(backup, self.folders[name])
            self.delayed.clear()  # no call stays in flight for as long as a restore takes
            self._unsettled, self.tampered = set(self.prepared), True
        elif name != SCHEDULER and self.happens("second copy", self.meddling):
            self.twins[name], self.tampered = self._new_party(name, self._copy(name)), True

    def _recover(self, name: str) -> None:
        assert self.tampered, "an ordinary fault was taken for a restore"
        self._stop(name)
        recover(self.folders[name])
        self.injected["recovery"] += 1

    def _order_again(self) -> None:
        """The scheduler has stopped for a new order. It may be restarted a few times before the operator gives one."""
        assert self.tampered, "an ordinary fault cost the run"
        self._stop(SCHEDULER)
        if self.rng.random() < 0.5:
            self.orders += 1
            self.injected["new order"] += 1

    def _step(self, name: str) -> None:
        """A party that stops with an error gets what the error asks for, and is started again."""
        try:
            self._run_as(name, self.parties[name].step)
        except Unreachable:
            pass
        except HmrError as error:
            if "another copy" in str(error):
                assert self.injected["second copy"], "a restart was taken for a second copy"
            elif "`hmr recover" not in str(error) and "--again" not in str(error):
                raise
            elif "ledger" not in str(error) and "--again" not in str(error):
                self._recover(name)
            self._stop(name)

    def _step_twin(self, name: str) -> None:
        """Both copies run until one fails. Peers reach the one that the scheduler last took."""
        twin, self._taken = self.twins[name], False
        try:
            self._stepping = twin
            twin.step()
        except Unreachable:
            pass
        except (HmrError, Crash):
            self.twins.pop(name).database.close()
            return
        finally:
            self._stepping = None
        if self._taken:
            self.twins[name], self.parties[name], self.folders[name] = self.parties[name], twin, twin.folder
            if self.down.pop(name, None) is not None:
                del self.twins[name]

    def _has_ended(self) -> bool:
        if self.down or self.twins or self._unsettled or not (run := self.scheduler.state.run).is_done:
            return False
        parties = self.parties.values()
        if not all(party.has_results and party.board and party.board.run == run.id for party in parties):
            return False
        # As under --serve, a party that missed a final model gets time to fetch it.
        return self.now > _FAULTY_STEPS + 60 or not any(party.tally().stale for party in parties)

    def play(self) -> None:
        self.profiles()
        while not self._has_ended():
            self.now += 0.5
            assert self.now < _MOST_STEPS, "the run does not end"
            for name in [name for name, until in self.down.items() if until <= self.now]:
                self._start(name)
            for name in self.rng.sample(list(self.parties), len(self.parties)):
                self._step(name)
            for name in list(self.twins):
                self._step_twin(name)
            with contextlib.suppress(Unreachable):
                self._run_as(SCHEDULER, self.scheduler.tick)
            if self.delayed and self.rng.random() < 0.3:
                with contextlib.suppress(HmrError):
                    self._run_as(*self.delayed.pop(self.rng.randrange(len(self.delayed))))
            if SCHEDULER not in self.down and "`hmr recover" in self.scheduler.state.run.failure:
                self._recover(SCHEDULER)
            elif SCHEDULER not in self.down and "--again" in self.scheduler.state.run.failure:
                self._order_again()
            if self.meddling:
                self._meddle()

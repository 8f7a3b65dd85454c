"""The algorithm, made durable and given a clock. Every change is committed before it is answered."""

import random
import secrets
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from hmr_common import logs
from hmr_common.errors import Denied, InputError, Refused, Unreachable, listing
from hmr_common.protocol import REVISION, Board, Confirmation, GrantRequest, Mark, Member, Status, SyncRequest
from hmr_common.settings import RunSettings, changes
from hmr_server import algorithm
from hmr_server.algorithm import BEFORE_EXCHANGE, Run
from hmr_server.ledger import Granted, Ledger, State

LONG_POLL_SECONDS = 3.0
_MAY_CHANGE = {"budget", "deadline", "start_deadline"}
_MARK_ENTRIES = 20_000  # marks x parties in a status, which must fit one message


def _resume(run: Run, settings: RunSettings, parties: list[str]) -> None:
    changed = changes(run.settings.model_dump(exclude=_MAY_CHANGE), settings.model_dump(exclude=_MAY_CHANGE))
    changed += changes({"the list of parties": run.parties}, {"the list of parties": parties})
    if settings.budget < run.spent:
        changed.append(f"budget is now {settings.budget}, below the {run.spent} already spent")
    if changed:
        raise InputError(f"cannot resume the run: {'; '.join(changed)}. Undo that, or pass --new-run")
    if run.stop_reason and (settings.budget > run.settings.budget or run.stop_reason == "absence"):
        algorithm.reopen(run)
    run.settings, run.failure = settings, ""


class Scheduler:
    """One run, safe to call from many threads. What it has answered is on disk, so a restart changes no answer."""

    def __init__(
        self,
        folder: Path,
        settings: RunSettings,
        parties: Sequence[str],
        new_run: bool = False,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.ledger = Ledger(folder)
        self._clock = clock
        self._changed = threading.Condition()
        earlier = self.ledger.states()[-1:]
        run = Run(id=secrets.token_hex(8), settings=settings, parties=list(parties), awaited=list(parties))
        self.state = State(run=run)
        if earlier and not new_run:
            before = earlier[0].run
            if before.versions or (before.settings, before.parties) == (settings, run.parties):
                self.state = earlier[0]
                _resume(self.state.run, settings, run.parties)
        if self.state.run.stage != "done":
            self.state.told_finished = []
        self._task_started = self._accounted = self._last_progress = clock()
        self.ledger.save(self.state)

    @contextmanager
    def _changing(self) -> Iterator[Run]:
        """Memory never runs ahead of the disk: if the commit fails, the change is undone."""
        with self._changed:
            before = self.state.model_dump_json()
            try:
                with self.ledger.database.transaction():
                    yield self.state.run
                    self._move_on()
                    if self.state.model_dump_json() != before:
                        self.ledger.save(self.state)
            except BaseException:
                self.state = State.model_validate_json(before)
                raise
            self._changed.notify_all()

    def _move_on(self) -> None:
        state, run = self.state, self.state.run
        while not run.awaited and run.stage != "done" and not run.failure:
            now = self._clock()
            elapsed, self._accounted, self._task_started = now - self._accounted, now, now
            state.seconds_train += elapsed if run.stage in BEFORE_EXCHANGE else 0
            state.seconds_exchange += 0 if run.stage in BEFORE_EXCHANGE else elapsed
            if run.stage in ("measure", "finish"):
                self.ledger.add_mark(run.id, run.number, self._mark())
            if not run.only_review_is_left:
                self._last_progress = now
            review_is_over = now - self._last_progress > run.settings.deadline
            algorithm.advance(run, random.Random(f"{run.settings.seed} {run.number}"), review_is_over)
            if run.stage not in ("turn", "learn", "measure", "weigh", "judge", "adopt"):
                logs.event("stage", stage=run.stage, spent=run.spent, stop_reason=run.stop_reason)

    def _mark(self) -> Mark:
        run = self.state.run
        return Mark(
            examples=run.spent,
            violations=run.violations,
            seconds=self.state.seconds_exchange,
            bytes_sent=sum(self.state.bytes_sent.values()),
            versions=run.task_versions,
            held_back={party: report.held_back for party, report in run.reports.items() if report.held_back},
        )

    def sync(self, party: str, request: SyncRequest, tls_name: str = "") -> Board:
        if party not in self.state.run.parties:
            raise Denied(f"{party!r} is not a party of this run")
        if request.run != self.state.run.id:
            with self._changed:
                return self._board(None)
        self._check_revisions(party, request.revision)
        with self._changing() as run:
            member = Member(name=party, address=request.address, tls_name=tls_name, rows=request.rows)
            if self.state.members.get(party) != member:
                logs.event("joined", party=party, address=request.address)
            self.state.members[party], run.rows[party] = member, request.rows
            self.ledger.lodge(party, request.log)
            if run.stage == "join" and party in run.awaited:
                run.awaited.remove(party)
            if request.report and algorithm.accept(run, party, request.report):
                self.state.bytes_sent[party] = request.bytes_sent
        with self._changed:
            if request.wait:
                self._changed.wait_for(lambda: self._has_news(party), LONG_POLL_SECONDS)
            if self.state.run.stage == "done" and party not in self.state.told_finished:
                with self._changing():
                    self.state.told_finished.append(party)
            return self._board(party)

    def _check_revisions(self, party: str, revision: int) -> None:
        """Sites upgrade on different days. A party that is behind is stopped, and the others wait for it."""
        with self._changing() as run:
            run.revisions[party] = revision
            if party in run.absent and run.stage != "done":
                logs.event("returned", party=party)
                algorithm.welcome_back(run, party)
        if run.stage != "done" and (behind := algorithm.must_upgrade(run)):
            logs.warning("must upgrade HMR", parties=behind)
            raise (Refused if party in behind else Unreachable)(
                f"{listing(behind)} must upgrade HMR: strategy {run.settings.strategy!r} has changed since the "
                "release there. After that, the same commands resume the run"
            )

    def _has_news(self, party: str) -> bool:
        run = self.state.run
        return party in run.awaited or (run.stage == "done" and party not in self.state.told_finished)

    def _board(self, party: str | None) -> Board:
        run = self.state.run
        task = run.task_for(party) if party else None
        finished = party is not None and run.stage == "done"
        members = self.state.roster
        return Board(
            run=run.id, settings=run.settings, members=members, task=task, finished=finished, revision=REVISION
        )

    def grant(self, sender: str, request: GrantRequest) -> None:
        with self._changing() as run:
            if earlier := self.ledger.grants(request.exchange):
                if earlier[0] != Granted(run.id, sender, request) or run.granted != request:
                    raise Refused("this exchange id has been used")
                return
            algorithm.grant(run, sender, request)
            self.ledger.add_grant(run.id, sender, request)
        logs.event("granted", sender=sender, receivers=request.receivers, spent=run.spent)

    def confirm(self, receiver: str, request: Confirmation) -> None:
        for granted in self.ledger.grants(request.exchange):
            terms = granted.run, granted.sender, granted.request.commitment
            if (
                terms == (self.state.run.id, request.sender, request.commitment)
                and receiver in granted.request.receivers
            ):
                return self.ledger.add_receipt(request.exchange, receiver)
        raise Refused("no grant matches this example")

    def tick(self) -> None:
        """Enforce the deadline. Call it often."""
        with self._changed:
            run = self.state.run
            working = run.introduced and not algorithm.must_upgrade(run)
            allowed = run.settings.deadline if working else run.settings.start_deadline
            if run.awaited and not run.failure and self._clock() - self._task_started > allowed:
                logs.warning("deadline passed", stage=run.stage, missing=list(run.awaited))
                with self._changing():
                    algorithm.give_up_waiting(run)

    def status(self, curve: bool = True) -> Status:
        with self._changed:
            return status_of(self.state, self.ledger, curve)


def status_of(state: State, ledger: Ledger, curve: bool = True) -> Status:
    run = state.run
    return Status(
        run=run.id,
        settings=run.settings,
        members=state.roster,
        stage=run.stage,
        awaited=tuple(run.awaited),
        absent=tuple(run.absent),
        spent=run.spent,
        violations=run.violations,
        stop_reason=run.stop_reason,
        finished=run.stage == "done",
        failure=run.failure,
        seconds_train=state.seconds_train,
        seconds_exchange=state.seconds_exchange,
        bytes_sent=sum(state.bytes_sent.values()),
        marks=ledger.marks(run.id, _MARK_ENTRIES // len(run.parties) // 2) if curve else (),
        flows=ledger.flows(run.id) if curve else (),
    )

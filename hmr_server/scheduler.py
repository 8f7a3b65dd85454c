"""`hmr_server.core`, made durable and given a clock. Every change is committed before it is answered.

The core makes every transition. This shell decides only when to ask it, and keeps what is no part of the algorithm.
"""

import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from hmr_common import logs
from hmr_common.errors import Denied, Refused, Unreachable, listing
from hmr_common.protocol.messages import (
    Board,
    Confirmation,
    GrantRequest,
    Member,
    Progress,
    Report,
    Status,
    SyncRequest,
)
from hmr_common.protocol.tasks import TASKS, Adds, Phase, TaskKind
from hmr_common.protocol.version import PROTOCOL, mismatch
from hmr_server import rollback
from hmr_server.copies import Copies
from hmr_server.core import attendance, exchange, resuming, steps, succession
from hmr_server.core.run import Run
from hmr_server.ledger import Granted, Ledger, State
from hmr_server.orders import Order, Orders
from hmr_server.receipts import Erasures
from hmr_server.status import status_of

# A waiting party is answered without news after so long. Each board lists all the members, so many wait longer.
_POLL_SECONDS, _POLL_SECONDS_A_PARTY, _LONGEST_POLL_SECONDS = 3.0, 0.2, 12.0


class Scheduler:
    """One run, safe to call from many threads. What it has answered is on disk, so a restart changes no answer."""

    def __init__(
        self,
        folder: Path,
        order: Order,
        clock: Callable[[], float] = time.monotonic,
        federation: str = "",
    ) -> None:
        self._folder, self._federation = folder, federation
        self._copies = Copies(clock)
        # This ledger may be an older copy, and any party may be the only one that knows. So all are heard first.
        self._unheard, self._started = set(order.parties), clock()
        self.ledger = Ledger(folder)
        self._clock = clock
        self._changed = threading.Condition()
        earlier = next(reversed(self.ledger.states()), None)
        self._orders = Orders(self.ledger)
        with self.ledger.database.transaction():
            run = self._orders.first_run(earlier.run if earlier else None, order)
            self.state = earlier if earlier and earlier.run is run else State(run=run)
            self._forget_the_end_if_reopened()
            self.ledger.save(self.state)
        self._task_started = self._accounted = self._last_progress = self._ticked = clock()

    @contextmanager
    def _changing(self) -> Iterator[Run]:
        """Memory never runs ahead of the disk: if the commit fails, the change is undone."""
        with self._changed:
            before, task = self.state.model_dump_json(), self._open_task()
            awaited = set(self.state.run.task.awaited)
            try:
                with self.ledger.database.transaction():
                    yield self.state.run
                    self._forget_the_end_if_reopened()
                    self._move_on()
                    if self.state.model_dump_json() != before:
                        self.ledger.save(self.state)
            except BaseException:
                self.state = State.model_validate_json(before)
                raise
            if self._open_task() != task:
                self._task_started = self._clock()
            if self._open_task() != task or not set(self.state.run.task.awaited) <= awaited or self.state.run.is_done:
                self._changed.notify_all()

    def _open_task(self) -> tuple[str, int]:
        return self.state.run.id, self.state.run.task.number

    def _forget_the_end_if_reopened(self) -> None:
        if not self.state.run.is_done:
            self.state.told_finished = []

    def _move_on(self) -> None:
        run = self.state.run
        while not run.task.awaited and not run.is_done and not run.failure:
            now, phase, kind, restarts = self._clock(), run.phase, run.task.kind, run.rounds.restarts
            self._record_the_task(now)
            if not exchange.only_review_is_left(run):
                self._last_progress = now
            steps.advance(run, review_is_over=now - self._last_progress > run.settings.deadline)
            self._write_receipts_if_erasing()
            if run.rounds.restarts > restarts:
                logs.warning("the rounds begin again", task=kind, reason="a party came or went")
            if run.rounds.cut_short:
                logs.warning("the rounds were cut short", task=kind, reason="parties came and went too often")
            if run.phase is not phase or (phase is not Phase.EXCHANGE and run.task.kind is not kind):
                logs.event("stage", stage=run.stage, spent=run.account.spent, stop_reason=run.ending.stop_reason)

    def _record_the_task(self, now: float) -> None:
        """What is kept of the task that is about to close."""
        state, run = self.state, self.state.run
        if run.phase in (Phase.JOIN, Phase.START):
            state.seconds_train += now - self._accounted
        else:
            state.seconds_exchange += now - self._accounted
        self._accounted = now
        if run.task.kind and TASKS[run.task.kind].adds is Adds.HELD_BACK:
            self.ledger.add_mark(run.id, run.task.number, state.mark)

    def _write_receipts_if_erasing(self) -> None:
        """As they stand, since a party that fails to train must not keep the others' receipts back."""
        if (run := self.state.run).task.kind is TaskKind.TRAIN:
            Erasures.of(run, self.ledger).write_receipts(self._folder, self.ledger)

    def sync(self, party: str, request: SyncRequest, tls_name: str = "") -> Board:
        self._check_may_take_part(party, request.protocol)
        with self._changed:
            self._copies.admit(party, request)
            if request.is_heartbeat:
                return self._answer_to_a_heartbeat(party)
            self._check_progress(party, request)
            if request.start_over and request.run == self.state.run.id and self.state.run.has_begun:
                with self._changing() as run:
                    self._start_over(run.account.spent)
            self._check_is_ordered(party, request)
            if request.run != self.state.run.id:
                return self._board(party)
            if request.checked is not None and request.checked != self.ledger.lodged(party).head:
                return self._board(party).but(ask_again=True)
            self._hear(party)
            self._take(party, request, tls_name)
            if request.wait:
                seconds = max(_POLL_SECONDS, _POLL_SECONDS_A_PARTY * len(self.state.run.parties))
                self._changed.wait_for(lambda: self._has_news(party), min(seconds, _LONGEST_POLL_SECONDS))
            if request.run != self.state.run.id:  # it started over meanwhile
                return self._board(party)
            return self._with_news(self._board(party), party)

    def _check_may_take_part(self, party: str, protocol: int) -> None:
        if party not in self.state.run.parties:
            raise Denied(f"{party!r} is not a party of this run")
        # It gets no board, since with one it would describe its rows to its peers.
        if reason := mismatch(party, protocol, PROTOCOL):
            logs.warning("another protocol", reason=reason)
            raise Refused(reason)

    def _check_progress(self, party: str, request: SyncRequest) -> None:
        """Stop if the party has seen more than the ledger holds. After `hmr recover`, count that as spent."""
        seen, recovering = request.progress, self.ledger.recovering
        if recovering and request.log.entries:
            self.ledger.excuse(party, request.log.entries)
        if seen is None or rollback.is_recorded(seen, self.state.run, self.ledger):
            return
        if recovering:
            with self._changing() as run:
                self.ledger.add_gap(seen)
                if (spent := resuming.absorb(run, seen)) is not None:
                    self._start_over(spent)
            logs.warning("recovered", spent=self.state.run.account.spent, lost=self.state.run.account.lost)
        elif seen.federation == self._federation:
            with self._changing() as run:
                resuming.halt(run, rollback.in_words(party, seen, self._folder))
            raise Refused(run.failure)

    def _check_is_ordered(self, party: str, request: SyncRequest) -> None:
        """Stop before a run begins that would spend anew what nobody has asked for."""
        seen = request.progress
        is_unknown = seen and seen.federation != self._federation and not self.ledger.gap(seen.run)
        spent_elsewhere = seen.spent if seen and is_unknown else 0
        epsilon = request.spending.epsilon if request.spending else 0.0
        if reason := self._orders.why_not_begun(self.state.run, party, epsilon, spent_elsewhere):
            with self._changing() as run:
                resuming.halt(run, reason)
            raise Refused(reason)

    def _start_over(self, spent: int) -> None:
        self.ledger.save(self.state)
        self.state = State(run=succession.started_over(self.state.run, spent))
        logs.warning("the run starts over", spent=spent)

    def _hear(self, party: str) -> None:
        with self._changing() as run:
            if party in run.attendance.expected and party in run.task.awaited:
                self._task_started = self._clock()
            if party in run.attendance.absent and not run.is_done:
                logs.event("returned", party=party)
            attendance.heard_from(run, party)

    def _take(self, party: str, request: SyncRequest, tls_name: str) -> None:
        with self._changing() as run:
            member = Member(
                name=party,
                address=request.address,
                tls_name=tls_name,
                rows=request.rows,
                release=request.release,
            )
            if self.state.members.get(party) != member:
                logs.event("joined", party=party, address=request.address)
            self.state.members[party] = member
            self.ledger.lodge(party, request.log, request.spending)
            if self._unheard == {party} and self.ledger.recovering:
                self.ledger.recovering = False
            if run.task.kind is TaskKind.JOINT and request.joint_rounds:
                self.state.joint_rounds = request.joint_rounds
            attendance.admit(run, party, request.rows)
            resuming.pass_written_models(run, request.last_model)
            if request.report and self._accept(run, party, request.report):
                self.state.bytes_sent[party] = request.bytes_sent
        self._unheard.discard(party)

    def _accept(self, run: Run, party: str, report: Report) -> bool:
        nobody_had_answered = run.opening.introduced and attendance.awaits_everyone(run)
        if not steps.accept(run, party, self._vetted(party, report)):
            return False
        for erased in report.erased:
            self.ledger.note_erased(erased, party)
        self._write_receipts_if_erasing()
        if nobody_had_answered and self._clock() - self._task_started > run.settings.deadline:
            self._task_started = self._clock()  # what kept all away is over, and the others get their time
        resuming.reopen_for_late_model(run, party)
        return True

    def _vetted(self, party: str, report: Report) -> Report:
        """A party may withdraw only its own examples."""
        own = (each for each in report.withdrawn if all(grant.sender == party for grant in self.ledger.grants(each)))
        return report.but(withdrawn=tuple(own)) if report.withdrawn else report

    def _has_news(self, party: str) -> bool:
        run = self.state.run
        return party in run.task.awaited or (run.is_done and party not in self.state.told_finished)

    def _answer_to_a_heartbeat(self, party: str) -> Board:
        """It has no roster, which every party would otherwise read every second."""
        run = self.state.run
        return Board(
            run=run.id, settings=run.settings, members=(), protocol=PROTOCOL, rivals=self._copies.rivals(party)
        )

    def _board(self, party: str) -> Board:
        """All that a party gets whose request was not taken."""
        run = self.state.run
        version = run.versions.get(party)
        return Board(
            run=run.id,
            settings=run.settings,
            members=self.state.roster,
            protocol=PROTOCOL,
            follows=tuple(run.lineage.follows),
            earlier_models=run.lineage.earlier_models,
            rivals=self._copies.rivals(party),
            lodged=self.ledger.lodged(party),
            next_version=version.number + 1 if version else 0,
        )

    def _with_news(self, board: Board, party: str) -> Board:
        run = self.state.run
        if run.is_done and party not in self.state.told_finished:
            with self._changing():
                self.state.told_finished.append(party)
        task = run.task_for(party)
        if task and task.kind is TaskKind.TRAIN:
            task = Erasures.of(run, self.ledger).asked_in(task, party)
        progress = Progress(federation=self._federation, run=run.id, task=run.task.number, spent=run.account.spent)
        return board.but(task=task, finished=run.is_done, progress=progress)

    def grant(self, sender: str, request: GrantRequest) -> None:
        with self._changed:
            self._hear_all_first()
            self._grant(sender, request)

    def _hear_all_first(self) -> None:
        """The sender waits for the others for one `deadline`. After that the run ends without more grants."""
        with self._changing() as run:
            unheard = sorted(self._unheard)
            waiting = self._clock() - self._started <= run.settings.deadline
            if not unheard or run.task.kind is not TaskKind.TURN or run.task.granted:
                return
            self._task_started = self._clock()
            if not waiting:
                attendance.count_absent(run, unheard)
        raise (Unreachable if waiting else Refused)(
            f"the scheduler has not heard from {listing(unheard)} since it started, and grants nothing until it has"
        )

    def _grant(self, sender: str, request: GrantRequest) -> None:
        with self._changing() as run:
            if earlier := self.ledger.grants(request.exchange):
                if earlier[0] != Granted(run.id, sender, request) or run.task.granted != request:
                    raise Refused("this exchange id has been used")
                return
            exchange.grant(run, sender, request)
            self.ledger.add_grant(run.id, sender, request)
        logs.event("granted", sender=sender, receivers=request.receivers, spent=run.account.spent)

    def confirm(self, receiver: str, request: Confirmation) -> None:
        for granted in self.ledger.grants(request.exchange):
            terms = granted.run, granted.sender, granted.request.commitment
            if (
                terms == (self.state.run.id, request.sender, request.commitment)
                and receiver in granted.request.receivers
            ):
                return self.ledger.add_delivery(request.exchange, receiver)
        raise Refused("no grant matches this example")

    def tick(self, longest_gap: float = math.inf) -> None:
        """Enforce the deadline. Call it often.

        More than `longest_gap` seconds since the last call mean that the scheduler itself stood still. No party
        could report meanwhile, so that time counts against none.
        """
        with self._changed:
            run, now = self.state.run, self._clock()
            gap, self._ticked = now - self._ticked, now
            if gap > longest_gap:
                self._task_started = min(self._task_started + gap, now)
                self._last_progress = min(self._last_progress + gap, now)
            else:
                self._note_silence()
            if run.task.awaited and not run.failure and now - self._task_started > attendance.allowed_seconds(run):
                logs.warning("deadline passed", stage=run.stage, missing=list(run.task.awaited))
                with self._changing():
                    attendance.give_up_waiting(run)

    def _note_silence(self) -> None:
        """It changes nothing in the run, and is stored for `hmr status` to read."""
        run = self.state.run
        beating = [party for party in run.parties if party in self.state.members]
        silent = [] if run.is_done else [party for party in beating if self._copies.is_silent(party)]
        if silent != self.state.silent:
            with self._changing():
                self.state.silent = silent

    def status(self, curve: bool = True) -> Status:
        with self._changed:
            return status_of(self.state, self.ledger, curve)

"""The algorithm, made durable and given a clock. Every change is committed before it is answered."""

import math
import random
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from hmr_common import logs
from hmr_common.errors import Denied, Refused, Unreachable, listing
from hmr_common.protocol.messages import (
    REVISION,
    Board,
    Confirmation,
    GrantRequest,
    Mark,
    Member,
    Progress,
    Report,
    Status,
    SyncRequest,
)
from hmr_common.settings import RunSettings
from hmr_server import algorithm, rollback, succession
from hmr_server.algorithm import BEFORE_EXCHANGE
from hmr_server.copies import Copies
from hmr_server.ledger import Granted, Ledger, State
from hmr_server.receipts import write_receipts
from hmr_server.run import Run
from hmr_server.status import status_of

LONG_POLL_SECONDS = 3.0
_UNBEGUN = ("join", "agree")


class Scheduler:
    """One run, safe to call from many threads. What it has answered is on disk, so a restart changes no answer."""

    def __init__(
        self,
        folder: Path,
        settings: RunSettings,
        parties: Sequence[str],
        new_run: bool = False,
        clock: Callable[[], float] = time.monotonic,
        federation: str = "",
        update: bool = False,
    ) -> None:
        self._folder, self._federation = folder, federation
        self._copies = Copies(clock)
        # This ledger may be an older copy, and any party may be the only one that knows. So all are heard first.
        self._unheard, self._started = set(parties), clock()
        self.ledger = Ledger(folder)
        self._clock = clock
        self._changed = threading.Condition()
        earlier = next(reversed(self.ledger.states()), None)
        self.state = succession.first_state(earlier, settings, list(parties), new_run, update)
        if self.state.run.stage != "done":
            self.state.told_finished = []
        self._task_started = self._accounted = self._last_progress = self._ticked = clock()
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
            if run.stage == "train" and run.follows:
                write_receipts(self._folder, run, self.ledger)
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
        settings = self.state.run.settings
        if (settings.private or self.state.run.follows) and request.revision < REVISION:
            kind = "a private run" if settings.private else "an update"
            # It gets no board, since with one it would describe its rows to its peers.
            logs.warning("must upgrade HMR", parties=[party])
            raise Refused(f"{party!r} must upgrade HMR: the release there cannot take part in {kind}")
        with self._changed:
            self._copies.admit(party, request)
            self._check_progress(party, request)
            if request.start_over and request.run == self.state.run.id and self.state.run.stage not in _UNBEGUN:
                with self._changing() as run:
                    self._start_over(run.spent)
            elsewhere = request.run != self.state.run.id
            unchecked = request.checked is not None and request.checked != self.ledger.lodged(party).head
            if elsewhere or unchecked:
                return self._with_records(self._board(None), party).but(ask_again=not elsewhere)
            self._take(party, request, tls_name)
            if request.wait:
                self._changed.wait_for(lambda: self._has_news(party), LONG_POLL_SECONDS)
            if request.run != (run := self.state.run).id:  # it started over meanwhile
                return self._with_records(self._board(None), party)
            if run.stage == "done" and party not in self.state.told_finished:
                with self._changing():
                    self.state.told_finished.append(party)
            progress = Progress(federation=self._federation, run=run.id, task=run.number, spent=run.spent)
            return self._with_records(self._board(party), party).but(progress=progress)

    def _take(self, party: str, request: SyncRequest, tls_name: str) -> None:
        self._check_revisions(party, request.revision)
        with self._changing() as run:
            member = Member(name=party, address=request.address, tls_name=tls_name, rows=request.rows)
            if self.state.members.get(party) != member:
                logs.event("joined", party=party, address=request.address)
            self.state.members[party], run.rows[party] = member, request.rows
            self.ledger.lodge(party, request.log, request.spending)
            if self._unheard == {party} and self.ledger.recovering:
                self.ledger.recovering = False
            if run.stage == "join" and party in run.awaited:
                run.awaited.remove(party)
            nobody_answered = run.introduced and run.awaits_everyone
            if request.report and algorithm.accept(run, party, self._vetted(party, request.report)):
                for exchange in request.report.erased:
                    self.ledger.note_erased(exchange, party)
                self.state.bytes_sent[party] = request.bytes_sent
                if nobody_answered and self._clock() - self._task_started > run.settings.deadline:
                    self._task_started = self._clock()  # what kept all away is over, and the others get their time
                if run.stage in ("collect", "done") and run.versions.get(party) not in run.task_versions:
                    algorithm.reopen(run)  # the final model lacks this version, as after the party's recovery
                    self.state.told_finished, self._task_started = [], self._clock()
        self._unheard.discard(party)

    def _vetted(self, party: str, report: Report) -> Report:
        """A party may withdraw only its own examples."""
        own = (each for each in report.withdrawn if all(grant.sender == party for grant in self.ledger.grants(each)))
        return report.but(withdrawn=tuple(own)) if report.withdrawn else report

    def _with_records(self, board: Board, party: str) -> Board:
        version = self.state.run.versions.get(party)
        next_version = version.number + 1 if version else 0
        return board.but(rivals=self._copies.rivals(party), lodged=self.ledger.lodged(party), next_version=next_version)

    def _check_progress(self, party: str, request: SyncRequest) -> None:
        """Stop if the party has seen more than the ledger holds. After `hmr recover`, count that as spent."""
        seen, recovering = request.progress, self.ledger.recovering
        if recovering and request.log.entries:
            self.ledger.excuse(party, request.log.entries)
        if seen is None or rollback.is_recorded(seen, self.state, self.ledger):
            return
        if seen.federation != self._federation and not recovering:
            return
        with self._changing() as run:
            if recovering:
                if (spent := rollback.absorb(seen, self.state, self.ledger)) is not None:
                    self._start_over(spent)
                self._task_started = self._clock()
                logs.warning("recovered", spent=self.state.run.spent, lost=self.state.run.lost)
                return
            run.failure = (
                f"the scheduler's ledger has gone backwards: party {party!r} saw run {seen.run} reach task {seen.task} "
                f"with {seen.spent} of the budget spent. The ledger was restored or deleted, so nothing is granted. "
                f"Put the latest ledger back, or on the scheduler's host run `hmr recover {self._folder}` to count "
                "the lost sends as spent, and start again"
            )
        raise Refused(run.failure)

    def _start_over(self, spent: int) -> None:
        self.ledger.save(self.state)
        self.state, self._task_started = State(run=succession.started_over(self.state.run, spent)), self._clock()
        logs.warning("the run starts over", spent=spent)

    def _check_revisions(self, party: str, revision: int) -> None:
        """Sites upgrade on different days. A party that is behind is stopped, and the others wait for it."""
        with self._changing() as run:
            run.revisions[party] = revision
            if party in run.expected:
                run.expected.remove(party)
                if party in run.awaited:
                    self._task_started = self._clock()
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
            run=run.id,
            settings=run.settings,
            members=members,
            task=task,
            finished=finished,
            revision=REVISION,
            follows=tuple(run.follows),
            earlier_models=run.earlier_models,
        )

    def _hear_all_first(self) -> None:
        """The sender waits for the others for one `deadline`. After that the run ends without more grants."""
        with self._changing() as run:
            unheard = sorted(self._unheard)
            waiting = self._clock() - self._started <= run.settings.deadline
            if not unheard or run.stage != "turn" or run.granted:
                return
            self._task_started = self._clock()
            run.absent += [] if waiting else [party for party in unheard if party not in run.absent]
        raise (Unreachable if waiting else Refused)(
            f"the scheduler has not heard from {listing(unheard)} since it started, and grants nothing until it has"
        )

    def grant(self, sender: str, request: GrantRequest) -> None:
        with self._changed:
            self._hear_all_first()
            self._grant(sender, request)

    def _grant(self, sender: str, request: GrantRequest) -> None:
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
            if run.awaited and not run.failure and now - self._task_started > self._allowed_seconds():
                logs.warning("deadline passed", stage=run.stage, missing=list(run.awaited))
                with self._changing():
                    if run.awaits_everyone:
                        algorithm.fail_for_absence(run)
                    else:
                        algorithm.give_up_waiting(run)

    def _allowed_seconds(self) -> float:
        run, settings = self.state.run, self.state.run.settings
        if not run.introduced or algorithm.must_upgrade(run):
            return settings.start_deadline
        if run.awaits_everyone or set(run.expected) & set(run.awaited):
            return max(settings.start_deadline, settings.deadline)
        return settings.deadline

    def status(self, curve: bool = True) -> Status:
        with self._changed:
            return status_of(self.state, self.ledger, curve)

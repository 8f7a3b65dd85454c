"""A party's link to the scheduler, which notices when either side has been restored from an older copy.

Theory of operation. Each side keeps a little of the other's past. The scheduler keeps the head of the party's log, with
the rows and epsilon spent up to it. The party keeps the scheduler's progress: the run, the task and the budget spent.
Both are exchanged in every call, and both are brought up to date between logging a row and sending it. So whatever has
left is known to both sides, and one of them alone cannot forget it.

The scheduler takes a new head only from a party that has just found the last one in its own log. A restored party
therefore cannot write over the evidence.
"""

import secrets
from pathlib import Path

from hmr_common import logs
from hmr_common.errors import HmrError, InputError, Unreachable
from hmr_common.protocol.messages import (
    Board,
    Confirmation,
    GrantRequest,
    LogHead,
    SchedulerLink,
    Spending,
    Status,
    SyncRequest,
)
from hmr_common.protocol.version import PROTOCOL, mismatch
from hmr_party.state.disclosure_log import DisclosureLog
from hmr_party.state.stores import PartyStore, RunStore

_TRIES = 3


class Contact:
    """Gives out a board only if the party's log holds all that the scheduler has seen of it."""

    def __init__(self, link: SchedulerLink, log: DisclosureLog, folder: Path) -> None:
        self._link, self._log, self._folder = link, log, folder
        self._kept = PartyStore(log.database)
        self._instance = secrets.token_hex(16)
        self._rivals: tuple[str, ...] = ()
        self._checked = LogHead()
        self._last = SyncRequest()

    def beat(self, link: SchedulerLink) -> None:
        """Show that this process is alive. It may be called from another thread, while a task is being done."""
        self._rivals = link.sync(SyncRequest(instance=self._instance, rivals=self._rivals, protocol=PROTOCOL)).rivals

    def sync(self, request: SyncRequest) -> Board:
        self._last = request
        for _ in range(_TRIES):
            board = self._link.sync(self._completed(request))
            self._rivals = board.rivals
            if reason := mismatch(self._kept.name, PROTOCOL, board.protocol):
                raise InputError(reason)
            self._check(board, board.lodged)
            if board.progress and board.progress != self._kept.progress:
                self._kept.progress = board.progress
            if not board.ask_again:
                return board
        raise Unreachable("the scheduler has not taken this party's log head")

    def _completed(self, request: SyncRequest) -> SyncRequest:
        spending = self._log.spending()
        return request.but(
            protocol=PROTOCOL,
            log=spending.head,
            spending=spending,
            checked=self._checked,
            progress=self._kept.progress,
            instance=self._instance,
            rivals=self._rivals,
            start_over=RunStore(self._log.database, request.run).lost,
        )

    def _check(self, board: Board, lodged: Spending) -> None:
        is_whole = self._log.accounts_for(lodged.head)
        if self._kept.recovering:
            self._recover(board, None if is_whole else lodged)
        elif not is_whole:
            raise HmrError(
                f"the state of party {self._kept.name!r} has gone backwards: the scheduler has seen entry "
                f"{lodged.head.entries} of its log, and {self._folder} does not hold it. It was restored, copied or "
                f"deleted, so nothing is sent. Put the latest state back, or run `hmr recover {self._folder}` to count "
                "what it forgot as spent, and start it again"
            )
        elif lodged != self._kept.lodged:
            self._kept.lodged = lodged
        self._checked = lodged.head

    def _recover(self, board: Board, lost: Spending | None) -> None:
        store = RunStore(self._log.database, board.run)
        with self._log.database.transaction():
            if lost:
                # What this copy logged but never lodged is not in the scheduler's totals, so it cannot offset them.
                known = self._kept.lodged or self._log.spending()
                rows, epsilon = max(lost.rows - known.rows, 0), max(lost.epsilon - known.epsilon, 0.0)
                self._log.add_gap(lost.head, rows, epsilon, board.settings.private)
                self._kept.lodged = lost.but(rows=known.rows + rows, epsilon=known.epsilon + epsilon)
                store.least_version = board.next_version
                logs.warning("recovered", lost_rows=rows, lost_epsilon=epsilon)
            store.lost = not store.opened and (lost is not None or not store.schema)
            self._kept.recovering = False

    def grant(self, request: GrantRequest) -> None:
        self._link.grant(request)
        if progress := self._kept.progress:
            self._kept.progress = progress.but(exchange=request.exchange)

    def lodge(self) -> None:
        """Returns once the scheduler holds the log's head, and this party the budget spent."""
        if self.sync(self._last.but(report=None, wait=False)).run != self._last.run:
            raise Unreachable("the scheduler has begun another run")

    def confirm(self, request: Confirmation) -> None:
        self._link.confirm(request)

    def status(self) -> Status:
        return self._link.status()

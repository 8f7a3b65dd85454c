"""A party: it joins a run, and does the tasks that the scheduler gives it.

Theory of operation. A party drives itself by calling `Participant.step` again and again. Each step is one `Sync`
with the scheduler, which carries the report on the last task and brings back a board: the run, its members, and
perhaps the next task. The party is always in one of three states:

    outside    It has seen no board, or the board names another run. It looks that run up in its store.
    working    It has a `Runner` for the run, whose method does each task and answers the peers.
    finished   The results are in its folder. A new task or a new run takes it back to an earlier state.

All that matters is committed before it is reported, and the scheduler repeats a task until it has the report. So a
party that is killed at any moment only has to start again: it finds its state in the store, and repeats at most one
task. The joint rounds are too quick for a `Sync` each, so most of their steps go without one.
"""

import secrets
from collections.abc import Callable
from pathlib import Path

from hmr_common import __version__, logs
from hmr_common.agreement.artefacts import warnings_about
from hmr_common.errors import InputError, Unreachable, listing
from hmr_common.graphs.runtime import Retrying, Runtime
from hmr_common.model.versions import last_version
from hmr_common.protocol.disclosures.carried import kinds_in
from hmr_common.protocol.disclosures.wording import in_one_line
from hmr_common.protocol.messages import Board, Member, PeerLink, Report, SchedulerLink, SyncRequest, Tally, Task
from hmr_common.protocol.tasks import TASKS, Adds, TaskKind
from hmr_common.schema import Profile
from hmr_common.storage import files
from hmr_party.joining.contact import Contact
from hmr_party.joining.roster import Roster
from hmr_party.plugins.user_code import use_folder_of
from hmr_party.policy import declines
from hmr_party.preparation import Preparation
from hmr_party.run.context import Context
from hmr_party.run.runner import Runner
from hmr_party.state.database import open_state
from hmr_party.state.disclosure_log import DisclosureLog
from hmr_party.state.part_store import PARTS_FOLDER, PartStore
from hmr_party.state.stores import PartyStore, RunStore

_NOT_JOINED = "this party has not yet joined the run"
_STEPS_BETWEEN_SYNCS = 20  # of the joint rounds


class Participant:
    """One party's state machine. It refuses a folder that is another's, and a run whose data or settings changed."""

    def __init__(
        self,
        prepared: Preparation,
        folder: Path,
        scheduler: SchedulerLink,
        connect: Callable[[Member], PeerLink],
        runtime: Runtime,
    ) -> None:
        self.prepared, self.folder, self.name = prepared, files.owner_only_folder(folder), prepared.settings.name
        self._runtime = Retrying(runtime)
        self.database = open_state(folder)
        prepared.keep_in(self.folder)
        self.log = DisclosureLog(self.database)
        if faults := self.log.faults():  # the cap on rows is counted from the log
            raise InputError(f"the log in {folder} is not intact ({faults[0]}); see `hmr audit`")
        self._kept = PartyStore(self.database)
        if self._kept.name not in ("", self.name):
            raise InputError(f"{folder} holds the state of party {self._kept.name!r}; choose another folder")
        self._kept.name = self.name
        self._kept.name_rows_by(prepared.settings.key or "")
        self._kept.secret = self._kept.secret or secrets.token_hex(32)
        self.contact = Contact(scheduler, self.log, folder)
        self.parts = PartStore(files.owner_only_folder(folder / PARTS_FOLDER))
        self.roster = Roster(self.name, connect)
        self.address = ""
        self.board: Board | None = None
        self.bytes_sent = 0
        self.warns_of_artefacts = False  # `hmr run` does that itself, once for all its parties
        self._runner: Runner | None = None
        self._profile: Profile | None = None
        self._report: Report | None = None
        self._last_model = last_version(folder)
        self._warned: set[str] = set()
        self._steps_without_sync = 0  # that may yet be taken

    @property
    def runner(self) -> Runner:
        if self._runner is None:
            raise Unreachable(_NOT_JOINED)
        return self._runner

    @property
    def finished(self) -> bool:
        return bool(self.board and self.board.finished and self.has_results)

    @property
    def has_results(self) -> bool:
        """Whether the last thing that this party did was to see a run to its end."""
        return self._kept.last_board is not None

    @property
    def finished_run(self) -> str:
        """The id of the run that `has_results` speaks of, if any."""
        return board.run if (board := self._kept.last_board) else ""

    def describe(self) -> Profile:
        """Nothing is told before the party has seen the run's settings, and accepted them."""
        if self._profile is None:
            raise Unreachable(_NOT_JOINED)
        return self._profile

    def tally(self) -> Tally:
        if (tally := self.runner.context.store.tally) is None:
            raise Unreachable("the run has not ended")
        return tally

    def step(self, wait: bool = False) -> Report | None:
        """Report on the last task and do the next, if there is one. After Unreachable, call it again."""
        if self._steps_without_sync and not self._go_on_with_rounds(self._steps_without_sync - 1, wait):
            return None
        settings = self.prepared.settings
        for spec in (settings.selection, settings.calibration, settings.model):
            use_folder_of(spec)
        request = self._request(wait)
        board = self.contact.sync(request)
        self._report = None
        if board.run != request.run:
            self._join(board)
        elif self.runner.method:
            self.runner.method.note_contact()
        self._take_note_of(board)
        if board.task and board.task.kind is TaskKind.JOINT:
            self.runner.context.run.check_joint(settings.policy, len(board.members))
            self.runner.prepare_rounds(board.task)
            if not self._go_on_with_rounds(_STEPS_BETWEEN_SYNCS, wait):
                return None
        if board.task:
            self._report = self._perform(board.task, board)
        elif board.finished and (not self.has_results or self._can_mend()):
            self.runner.catch_up()
            self._keep_results(board)
        if self.finished and self.runner.method:
            self.runner.method.afterwards()
        self._warn_of_artefacts()
        return self._report

    def _can_mend(self) -> bool:
        return bool(self.runner.method and self.runner.method.can_mend())

    def _go_on_with_rounds(self, steps_without_sync: int, wait: bool) -> bool:
        """Whether they have ended. After any trouble, the party hears the scheduler first."""
        self._steps_without_sync, rounds = 0, self.runner.rounds
        if rounds.advance(wait):
            return True
        self._steps_without_sync = steps_without_sync
        return False

    def next_run_has_begun(self) -> bool:
        """Ask the scheduler, without joining the run."""
        try:
            return self.contact.sync(self._request(wait=False)).run != self.finished_run
        except Unreachable:
            return False

    def resume_alone(self) -> None:
        """Serve the finished run's model without a scheduler."""
        if self.board is None and (board := self._kept.last_board):
            self._join(board)
            self._warn_of_artefacts()

    def _request(self, wait: bool) -> SyncRequest:
        if self._report:
            self.runner.context.disclose(kinds_in(self._report))
        return SyncRequest(
            run=self._runner.context.store.run_id if self._runner else "",
            address=self.address,
            rows=self._profile.rows if self._profile else 0,
            bytes_sent=self.bytes_sent,
            report=self._report,
            wait=wait,
            release=__version__,
            last_model=self._last_model,
            joint_rounds=self._runner.rounds.done if self._runner else 0,
        )

    def _join(self, board: Board) -> None:
        has_reviews = declines.are_possible(self.prepared.settings, self.database)
        if self._runner or has_reviews:  # rows are traced in the data as it is now, which must be what the run uses
            self.prepared.read_again()
            self.prepared.keep_in(self.folder)
        self._profile = self._runner = None
        if not board.finished:
            board.settings.check_joint(self.prepared.settings.policy, len(board.members))
        prepared = self.prepared.for_run(board.settings)
        if has_reviews:
            prepared.heed_declines(self.database, self.folder)
        profile, store = prepared.describe(), RunStore(self.database, board.run)
        if board.follows:
            store.follows = board.follows
            profile = profile.but(earlier_schema=earlier.schema if (earlier := store.earlier) else "")
        receivers = self.prepared.settings.policy.receivers or ()
        if strangers := set(receivers) - {member.name for member in board.members}:
            self.prepared.note(f"the policy's `receivers` names {listing(strangers)}, who are not in this run")
        context = Context(
            settings=prepared.settings,
            run=board.settings,
            profile=profile,
            folder=self.folder,
            store=store,
            log=self.log,
            parts=self.parts,
            runtime=self._runtime,
            scheduler=self.contact,
            roster=self.roster,
            note=prepared.note,
        )
        if not board.finished:  # peers may ask for the profile as soon as the party has a board
            context.disclose({"contact", *kinds_in(profile)})
            logs.event("may leave", what=in_one_line([self.prepared.terms(board.settings)]))
        self._profile, self.board, self.roster.members = profile, board, board.members
        self.bytes_sent = store.bytes_sent
        self._runner = Runner(context, prepared)
        self._report = self._runner.greeting()
        if (last := self._kept.last_board) and last.run != board.run:
            self._kept.last_board = None
        logs.event("joined", run=board.run, resumed=bool(store.schema))

    def _take_note_of(self, board: Board) -> None:
        self.board, self.roster.members = board, board.members
        store = self.runner.context.store
        if store.earlier_models != board.earlier_models:
            store.earlier_models = board.earlier_models

    def _perform(self, task: Task, board: Board) -> Report:
        if self.has_results:
            self._kept.last_board = None
        if TASKS[task.kind].adds is Adds.HELD_BACK:  # the curve shows the bytes too, and a restart must not lose them
            self.runner.context.store.bytes_sent = self.bytes_sent
        report = self.runner.perform(task)
        if task.kind is TaskKind.FINISH:
            self._last_model = last_version(self.folder)
        if task.kind is TaskKind.COLLECT:
            self._keep_results(board)
        return report

    def _keep_results(self, board: Board) -> None:
        self._kept.last_board = board.but(task=None, finished=True)
        self._last_model = last_version(self.folder)

    def _warn_of_artefacts(self) -> None:
        for text in warnings_about(self.runner.context.store.artefacts or ()) if self.warns_of_artefacts else ():
            if text not in self._warned:
                self._warned.add(text)
                self.prepared.note(text)

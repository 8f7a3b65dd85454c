"""A party: it joins a run, and does the tasks that the scheduler gives it.

Theory of operation. A party drives itself by calling `Participant.step` again and again. Each step is one `Sync`
with the scheduler, which carries the report on the last task and brings back a board: the run, its members, and
perhaps the next task. The party is always in one of four states:

    outside    It has seen no board, or the board names another run. It looks that run up in its store.
    agreeing   It is in the run, and has no schema. Only the task `agree` is possible.
    working    `run` is set, and `hmr_party.modes.ordinary.tasks` does each task. Peers are served once the first model is out.
               In a private run `private` is set instead, and `hmr_party.modes.private.tasks` does them.
    finished   The results are in its folder. A new task or a new run takes it back to an earlier state.

All that matters is committed before it is reported, and the scheduler repeats a task until it has the report. So a
party that is killed at any moment only has to start again: it finds its state in the store, and repeats at most one
task. Peers call in on other threads, to fetch parts and deliver examples. Those calls never train.
"""

import contextlib
import secrets
from collections.abc import Callable
from pathlib import Path

from hmr_common import logs
from hmr_common.agreement.artefacts import find_artefacts, warnings_about
from hmr_common.agreement.continuity import earlier_schema
from hmr_common.agreement.schemas import agree
from hmr_common.errors import InputError, Refused, Unreachable, listing
from hmr_common.graphs.runtime import Retrying, Runtime
from hmr_common.protocol import disclosures
from hmr_common.protocol.messages import (
    REVISION,
    Board,
    Member,
    PeerLink,
    Report,
    SchedulerLink,
    Status,
    SyncRequest,
    Tally,
    Task,
)
from hmr_common.schema import Profile, Schema
from hmr_common.storage import files
from hmr_party.joining.contact import Contact
from hmr_party.modes.ordinary.entering import Changed, enter
from hmr_party.modes.ordinary.tasks import Tasks
from hmr_party.modes.private.tasks import PrivateTasks
from hmr_party.plugins.user_code import use_folder_of
from hmr_party.preparation import Preparation
from hmr_party.state.database import open_state
from hmr_party.state.disclosure_log import DisclosureLog
from hmr_party.state.part_store import PARTS_FOLDER, PartStore
from hmr_party.state.shared import SHARED_FILE, Shared
from hmr_party.state.stores import PartyStore, RunStore

_COLLECT_TRIES = 20
_DESCRIBE_TRIES = 20
_MEND_TRIES = 20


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
        self._connect, self._runtime = connect, Retrying(runtime)
        self.database = open_state(folder)
        prepared.keep_in(self.folder)
        self.log = DisclosureLog(self.database)
        if faults := self.log.faults():  # the cap on rows is counted from the log
            raise InputError(f"the log in {folder} is not intact ({faults[0]}); see `hmr audit`")
        self._kept = PartyStore(self.database)
        if self._kept.name not in ("", self.name):
            raise InputError(f"{folder} holds the state of party {self._kept.name!r}; choose another folder")
        self._kept.name = self.name
        self._kept.secret = self._kept.secret or secrets.token_hex(32)
        self.contact = Contact(scheduler, self.log, folder)
        self.parts = PartStore(files.owner_only_folder(folder / PARTS_FOLDER))
        self.address = ""
        self.board: Board | None = None
        self.run: Tasks | None = None
        self.private: PrivateTasks | None = None  # in place of `run`, in a private run
        self._profile: Profile | None = None
        self.bytes_sent = 0
        self._store = RunStore(self.database, "")
        self._report: Report | None = None
        self._links: dict[tuple[str, str], PeerLink] = {}
        self._collect_tries = 0
        self._describe_tries = 0
        self._mend_tries = 0
        self.warns_of_artefacts = False  # `hmr run` does that itself, once for all its parties
        self._warned: set[str] = set()

    def describe(self) -> Profile:
        """Nothing is told before the party has seen the run's settings, and accepted them."""
        if self._profile is None:
            raise Unreachable("this party has not yet joined the run")
        return self._profile

    def part(self, wanted: str) -> bytes:
        return self.private.part(wanted) if self.private else self.parts[wanted]

    def peer(self, name: str) -> PeerLink:
        member = next((member for member in self.board.members if member.name == name), None) if self.board else None
        if member is None or not member.address:
            raise Unreachable(f"party {name!r} has not joined")
        if (key := (member.address, member.tls_name)) not in self._links:
            self._links[key] = self._connect(member)
        return self._links[key]

    def step(self, wait: bool = False) -> Report | None:
        """Report on the last task and do the next, if there is one. After Unreachable, call it again."""
        settings = self.prepared.settings
        for spec in (settings.selection, settings.calibration, settings.model):
            use_folder_of(spec)
        if self._report:
            self.log.share(self._store.run_id, disclosures.kinds_in(self._report))
        board = self.contact.sync(
            SyncRequest(
                run=self._store.run_id,
                address=self.address,
                rows=self._profile.rows if self._profile else 0,
                bytes_sent=self.bytes_sent,
                report=self._report,
                wait=wait,
                revision=REVISION,
            )
        )
        self._report = None
        if board.run != self._store.run_id:
            self._join(board)
        elif self.private:
            self.private.note_contact()
        self.board = board
        if self.run:
            self.run.peer_models.members = board.members
        if board.task and self.has_results:
            self._kept.last_board = None
        if board.task:
            self._check_scheduler(board)
            report = self._perform(board.task)
            self._report = report.but(version=self.run.own_model.version) if self.run else report
        elif board.finished and self.run and (not self.has_results or self._can_mend()):
            self._catch_up(self.run)
        elif board.finished and self.private and not self.has_results:
            status = self.contact.status()
            self.private.perform(Task(number=0, kind="finish", versions=status.marks[-1].versions))
            self._collect(status)
        return self._report

    @property
    def finished(self) -> bool:
        return bool(self.board and self.board.finished and (self.has_results or not (self.run or self.private)))

    @property
    def has_results(self) -> bool:
        """Whether the last thing that this party did was to see a run to its end."""
        return self._kept.last_board is not None

    def resume_alone(self) -> None:
        """Serve the finished run's model without a scheduler."""
        if self.board is None and (board := self._kept.last_board):
            self._join(board)

    def _check_scheduler(self, board: Board) -> None:
        strategy = board.settings.strategy
        if board.revision < board.settings.outline.revision:
            raise InputError(
                f"the scheduler must upgrade HMR: strategy {strategy!r} has changed since the release there. "
                "After that, the same commands resume the run"
            )

    def _join(self, board: Board) -> None:
        self._profile = None
        self.prepared.check_run(board.settings)
        profile, store = self.prepared.profile_in(board.settings.private), RunStore(self.database, board.run)
        if board.follows or board.earlier_models:
            store.follows, store.earlier_models = board.follows, board.earlier_models
            profile = profile.but(earlier_schema=earlier.schema if (earlier := store.earlier) else "")
        receivers = self.prepared.settings.policy.receivers or ()
        if strangers := set(receivers) - {member.name for member in board.members}:
            self.prepared.note(f"the policy's `receivers` names {listing(strangers)}, who are not in this run")
        if not board.finished:  # peers may ask for the profile as soon as the party has a board
            self.log.share(board.run, {"contact", *disclosures.kinds_in(profile)})
            logs.event("may leave", what=disclosures.in_one_line([self.prepared.terms(board.settings)]))
        self.run = self.private = None
        if board.settings.private:
            self.private = PrivateTasks(
                self.prepared, board.settings, self.folder, store, self.log, self.contact, self.peer
            )
        self._store, self._profile, self.board = store, profile, board
        self.bytes_sent = store.bytes_sent
        if store.schema and not self.private:
            self._enter_again(board)
        if self.run and not store.lost:
            self.run.own_model.pass_lost_versions()
        if self.run and self.run.own_model.version:
            self._report = Report(task=0, version=self.run.own_model.version)
        if (last := self._kept.last_board) and last.run != board.run:
            self._kept.last_board = None
        self._warn_of_artefacts()
        logs.event("joined", run=board.run, resumed=self.run is not None)

    def _enter(self, schema: Schema, board: Board) -> None:
        context = enter(
            self.prepared, schema, board.settings, self.folder, self._store, self.log, self.parts, self._runtime
        )
        self.run = Tasks(context, self.contact, self.peer)

    def _enter_again(self, board: Board) -> None:
        """A change in the middle of an update has the scheduler begin that update again."""
        store = self._store
        if store.lost and store.follows and not store.manifest:
            return
        try:
            self._enter(Schema.from_bytes(store.schema.encode(), self.folder), board)
        except Changed:
            if not store.follows or store.finished_in is not None:
                raise
            store.lost = True

    def _perform_privately(self, task: Task, private: PrivateTasks) -> Report:
        assert self.board
        if task.kind == "agree":
            return private.agree(task, [self._profile_of(member) for member in self.board.members])
        if task.kind == "collect":
            return self._end(task, private)
        return private.perform(task)

    def _end(self, task: Task, tasks: Tasks | PrivateTasks) -> Report:
        if self._store.finished_in != task.number - 1:  # it was away for that task
            tasks.perform(task.but(number=task.number - 1, kind="finish"))
        self._collect()
        return Report(task=task.number)

    def _perform(self, task: Task) -> Report:
        assert self.board
        if self.private:
            return self._perform_privately(task, self.private)
        if task.kind == "agree":
            profiles = [self._profile_of(member) for member in self.board.members]
            schema = agree(profiles, self.board.settings.summaries)
            if self.run and self.run.own:
                if self.run.context.setup.schema not in (schema, schema.without_notation()):
                    raise InputError("the parties' columns or classes changed after training; start a new run")
                schema = self.run.context.setup.schema  # with the bytes that the published manifests name
            self._enter(schema, self.board)
            self._store.lost = False  # the run has not begun, so there was nothing of it to lose
            self._keep_artefacts(profiles)
            if earlier := earlier_schema(profiles, schema.private_summaries):
                self._store.earlier_classes = earlier.classes
            withdrawn = self.run.context.permissions.withdrawn() if self.run and self.board.follows else ()
            return Report(task=task.number, schema_digest=schema.digest, withdrawn=withdrawn)
        if self.run is None:
            raise InputError(
                f"{self.folder} holds nothing of this run; give the folder used before, run `hmr recover` on this one, "
                "or start a new run"
            )
        if self._store.artefacts is None:  # an earlier release began this run
            self._keep_artefacts(self._profiles_in_reach(self.board))
        if not self._store.opened and self._is_past_opening(task):
            self._store.opened = True
        if task.kind == "collect":
            return self._end(task, self.run)
        if task.kind in ("measure", "finish"):
            self._store.bytes_sent = self.bytes_sent
        return self.run.perform(task)

    def _is_past_opening(self, task: Task) -> bool:
        assert self.board
        has_opening = bool(self.board.settings.outline.opening)
        return task.kind in ("turn", "learn", "judge", "settle", "finish") or (
            task.kind == "measure" and not has_opening
        )

    def _profile_of(self, member: Member) -> Profile:
        return self.describe() if member.name == self.name else self.peer(member.name).describe().but(party=member.name)

    def _profiles_in_reach(self, board: Board) -> list[Profile]:
        """A peer gets a little time to start. After that, the run does not wait for it."""
        profiles = []
        for member in (member for member in board.members if member.present or member.name == self.name):
            try:
                profiles.append(self._profile_of(member))
            except (Unreachable, Refused):
                self._describe_tries += 1
                if self._describe_tries <= _DESCRIBE_TRIES:
                    raise Unreachable(f"party {member.name!r} has not described its columns") from None
        return profiles

    def _keep_artefacts(self, profiles: list[Profile]) -> None:
        self._store.artefacts = find_artefacts(profiles)
        self._warn_of_artefacts()

    def _warn_of_artefacts(self) -> None:
        for text in warnings_about(self._store.artefacts or ()):
            if self.warns_of_artefacts and text not in self._warned:
                self._warned.add(text)
                self.prepared.note(text)

    def running(self) -> Tasks:
        if self.private:
            raise Refused("in a private run a party takes no example and answers no query")
        if self.run is None or self.run.own is None:
            raise Unreachable("this party has no model yet")
        return self.run

    def ping(self) -> None:
        if not self.private:
            self.running()

    def tally(self) -> Tally:
        if (tally := self._store.tally) is None:
            raise Unreachable("the run has not ended")
        return tally

    def _collect(self, final: Status | None = None) -> None:
        """Gather what the parties share about the run, for result.json and the report."""
        assert self.board
        tallies = {self.name: self.tally()} if self._store.tally else {}
        for member in (member for member in self.board.members if member.present and member.name != self.name):
            try:
                tallies[member.name] = self.peer(member.name).tally()
            except (Unreachable, Refused):
                self._collect_tries += 1
                if not final and self._collect_tries <= _COLLECT_TRIES:
                    raise Unreachable(f"party {member.name!r} has not shared its results") from None
        shared = Shared(status=final or self.contact.status(), tallies=tallies, artefacts=self._store.artefacts or ())
        shared = shared.but(earlier_classes=self._store.earlier_classes)
        if self.private:
            shared = shared.but(released=self.private.released())
        files.write(self.folder / SHARED_FILE, shared.to_bytes(), owner_only=True)
        self._kept.last_board = self.board.but(task=None, finished=True)

    def _can_mend(self) -> bool:
        """Whether a party answers whose final model this one missed."""
        for name in tally.stale if (tally := self._store.tally) and self._mend_tries < _MEND_TRIES else ():
            with contextlib.suppress(Unreachable, Refused):
                self.peer(name).ping()
                self._mend_tries += 1
                return True
        return False

    def _catch_up(self, run: Tasks) -> None:
        """The run ended while this party was away. Take the final models from whoever still serves them."""
        status = self.contact.status()  # first, as the scheduler is about to leave
        run.peer_models.patient = False
        try:
            run.perform(Task(number=0, kind="finish", versions=status.marks[-1].versions))
        finally:
            run.peer_models.patient = True
        self._collect(status)

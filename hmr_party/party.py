"""A party: it reads its data, joins a run, and does the tasks that the scheduler gives it."""

from collections.abc import Callable
from pathlib import Path

from hmr_common import files, logs
from hmr_common.errors import InputError, Refused, Unreachable, listing
from hmr_common.model.runtime import Runtime
from hmr_common.protocol import Board, Member, PeerLink, Report, SchedulerLink, Status, SyncRequest, Tally, Task
from hmr_common.records import digest
from hmr_common.schema import Profile, Schema, agree
from hmr_common.settings import changes
from hmr_common.shared import SHARED_FILE, Shared
from hmr_party.disclosure_log import DisclosureLog
from hmr_party.holdings import Holdings, derive_rng
from hmr_party.learners.base import Setup
from hmr_party.participation import Participation
from hmr_party.preparation import Preparation
from hmr_party.shelf import PARTS_FOLDER, Shelf
from hmr_party.store import RunStore, open_state
from hmr_party.strategy import Site

_COLLECT_TRIES = 20


class Party:
    def __init__(
        self,
        prepared: Preparation,
        folder: Path,
        scheduler: SchedulerLink,
        connect: Callable[[Member], PeerLink],
        runtime: Runtime,
    ) -> None:
        self.prepared, self.folder, self.name = prepared, files.private_folder(folder), prepared.settings.name
        self._scheduler, self._connect, self._runtime = scheduler, connect, runtime
        self.database = open_state(folder)
        self.log = DisclosureLog(self.database)
        if faults := self.log.faults():  # the cap on rows is counted from the log
            raise InputError(f"the log in {folder} is not intact ({faults[0]}); see `hmr audit`")
        if self.database.get("name", self.name) != self.name:
            raise InputError(f"{folder} holds the state of party {self.database.get('name')!r}; choose another folder")
        self.database.put("name", self.name)
        self.shelf = Shelf(files.private_folder(folder / PARTS_FOLDER))
        self.address = ""
        self.board: Board | None = None
        self.run: Participation | None = None
        self.bytes_sent = 0
        self._store = RunStore(self.database, "")
        self._report: Report | None = None
        self._links: dict[tuple[str, str], PeerLink] = {}
        self._collect_tries = 0

    def peer(self, name: str) -> PeerLink:
        member = next((member for member in self.board.members if member.name == name), None) if self.board else None
        if member is None or not member.address:
            raise Unreachable(f"party {name!r} has not joined")
        if (key := (member.address, member.tls_name)) not in self._links:
            self._links[key] = self._connect(member)
        return self._links[key]

    def step(self, wait: bool = False) -> Report | None:
        """Report on the last task and do the next, if there is one. After Unreachable, call it again."""
        board = self._scheduler.sync(
            SyncRequest(
                run=self._store.run,
                address=self.address,
                rows=self.prepared.profile.rows,
                log=self.log.head(),
                bytes_sent=self.bytes_sent,
                report=self._report,
                wait=wait,
            )
        )
        self._report = None
        if board.run != self._store.run:
            self._join(board)
        self.board = board
        if self.run:
            self.run.gallery.members = board.members
        if board.task and self.has_results:
            self.database.put("last board", None)
        if board.task:
            self._report = self._perform(board.task).but(version=self.run.version if self.run else None)
        elif board.finished and self.run and not self.has_results:
            self._catch_up(self.run)
        return self._report

    @property
    def finished(self) -> bool:
        return bool(self.board and self.board.finished and (self.has_results or not self.run))

    @property
    def has_results(self) -> bool:
        """Whether the last thing that this party did was to see a run to its end."""
        return self.database.get("last board") is not None

    def resume_alone(self) -> None:
        """Serve the finished run's model without a scheduler."""
        if self.board is None:
            self._join(Board(**self.database.get("last board")))

    def _join(self, board: Board) -> None:
        self.prepared.check_strategy(board.settings.strategy)
        receivers = self.prepared.settings.policy.receivers or ()
        if strangers := set(receivers) - {member.name for member in board.members}:
            self.prepared.note(f"the policy's `receivers` names {listing(strangers)}, who are not in this run")
        store, self.run, self.board = RunStore(self.database, board.run), None, board
        self._store = store
        self.bytes_sent = store.get("bytes", 0)
        if schema := store.get("schema"):
            self._enter(Schema.model_validate_json(schema), board)
        if self.run and self.run.version:
            self._report = Report(task=0, version=self.run.version)
        if (self.database.get("last board") or {}).get("run") not in (None, board.run):
            self.database.put("last board", None)
        logs.event("joined", run=board.run, resumed=self.run is not None)

    def _enter(self, schema: Schema, board: Board) -> None:
        """Put the data in the agreed schema. Once a model is out, any change of data or settings is refused."""
        prepared, store, run = self.prepared, self._store, board.settings
        fixed = prepared.fixed_settings() | run.model_dump(include={"strategy", "seed", "summaries", "holdout"})
        described = prepared.profile.model_dump(mode="json", include={"classes", "columns", "image", "rows"})
        agreed, before = store.get("fixed"), store.get("fixed") if store.get("manifest") else None
        changed = changes(before["settings"], fixed) if before else []
        if agreed and agreed["profile"] != described and not changed:
            changed.append(f"the rows, columns or classes of {prepared.settings.data} have changed")
        if not changed:
            rng = derive_rng(run.seed, self.name, "hold back")
            holdings = Holdings.of(prepared.dataset, schema, prepared.profile.classes, run.holdout, rng)
            parts = (holdings.training, holdings.held_back)
            fingerprint = digest(b"".join(part.rows.fingerprint().encode() + part.y.tobytes() for part in parts))
            if before and before["data"] != fingerprint:
                changed.append(f"the content of {prepared.settings.data} has changed")
        if changed:
            raise InputError(
                f"cannot resume the run: {'; '.join(changed)}. Undo that, or start a new run with --new-run"
            )
        with self.database.transaction():
            store.put("fixed", {"settings": fixed, "profile": described, "data": fingerprint})
            store.put("schema", schema.to_bytes().decode())
        setup = Setup(schema, holdings.classes, prepared.settings, prepared.profile.layout)
        site = Site(setup, run, holdings, self.shelf, self._runtime)
        self.run = Participation(site, prepared.model, self.folder, store, self._scheduler, self.peer, prepared.note)

    def _perform(self, task: Task) -> Report:
        assert self.board
        if task.kind == "agree":
            schema = agree([self._profile_of(member) for member in self.board.members], self.board.settings.summaries)
            if self.run and self.run.own and schema != self.run.site.setup.schema:
                raise InputError("the parties' columns or classes changed after training; start a new run")
            self._enter(schema, self.board)
            return Report(task=task.number, schema_digest=schema.digest)
        if self.run is None:
            raise InputError(
                f"{self.folder} holds nothing of this run; give the folder used before, or start a new run"
            )
        if task.kind == "collect":
            if self._store.get("finished in") != task.number - 1:  # it was away for that task
                self.run.perform(task.but(number=task.number - 1, kind="finish"))
            self._collect()
            return Report(task=task.number)
        if task.kind in ("measure", "finish"):
            self._store.put("bytes", self.bytes_sent)
        return self.run.perform(task)

    def _profile_of(self, member: Member) -> Profile:
        return (
            self.prepared.profile
            if member.name == self.name
            else self.peer(member.name).describe().but(party=member.name)
        )

    def running(self) -> Participation:
        if self.run is None or self.run.own is None:
            raise Unreachable("this party has no model yet")
        return self.run

    def tally(self) -> Tally:
        if (tally := self._store.get("tally")) is None:
            raise Unreachable("the run has not ended")
        return Tally(**tally)

    def _collect(self, final: Status | None = None) -> None:
        """Gather what the parties share about the run, for result.json and the report."""
        assert self.board
        tallies = {self.name: self.tally()} if self._store.get("tally") else {}
        for member in (member for member in self.board.members if member.present and member.name != self.name):
            try:
                tallies[member.name] = self.peer(member.name).tally()
            except (Unreachable, Refused):
                self._collect_tries += 1
                if not final and self._collect_tries <= _COLLECT_TRIES:
                    raise Unreachable(f"party {member.name!r} has not shared its results") from None
        shared = Shared(status=final or self._scheduler.status(), tallies=tallies)
        files.write(self.folder / SHARED_FILE, shared.to_bytes(), private=True)
        self.database.put("last board", self.board.but(task=None, finished=True).model_dump())

    def _catch_up(self, run: Participation) -> None:
        """The run ended while this party was away. Take the final models from whoever still serves them."""
        status = self._scheduler.status()  # first, as the scheduler is about to leave
        run.gallery.patient = False
        try:
            run.perform(Task(number=0, kind="finish", versions=status.marks[-1].versions))
        finally:
            run.gallery.patient = True
        self._collect(status)

"""What an ordinary and a private run have in common, and the one interface that the rest of a party sees.

`hmr_party.preparation` chooses between them, once for each run. A `Prepared` is the party's data as that kind of run
reads it, and it begins a `Mode`, which does the run's tasks and answers the peers.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from hmr_common import logs
from hmr_common.errors import HmrError, InputError, Refused, listing
from hmr_common.graphs.runtime import Runtime
from hmr_common.model.bundle import MODEL_FILE, Bundle
from hmr_common.model.site import SITE_FILE
from hmr_common.model.versions import deliver
from hmr_common.protocol.disclosures.carried import kinds_in
from hmr_common.protocol.messages import Cells, Example, Prediction, Report, Status, Tally, Task
from hmr_common.protocol.run_settings import RunSettings
from hmr_common.protocol.tasks import TaskKind
from hmr_common.records import digest
from hmr_common.schema import Profile
from hmr_common.settings import MODEL_SUFFIXES, PartySettings
from hmr_common.storage import files
from hmr_common.storage.database import Database
from hmr_party.joining.contact import Contact
from hmr_party.joining.roster import Roster
from hmr_party.joint.rounds import Rounds, Work
from hmr_party.policy.declines import Declines
from hmr_party.state.disclosure_log import DisclosureLog
from hmr_party.state.erasure import erase_as_asked
from hmr_party.state.part_store import PartStore
from hmr_party.state.shared import SHARED_FILE, Shared
from hmr_party.state.stores import RunStore

_MAY_CHANGE = {"data", "query", "key", "encoder", "device", "threads", "policy"}


@dataclass(frozen=True)
class Seat:
    """What a party has in a run of either kind."""

    run: RunSettings  # as the party joined with them; a later board cannot change them
    profile: Profile
    folder: Path
    store: RunStore
    log: DisclosureLog
    parts: PartStore
    runtime: Runtime
    scheduler: Contact
    roster: Roster

    def disclose(self, kinds: Iterable[str], client: str = "") -> None:
        """Call this before those kinds of thing leave. It stops any that the run's outline does not declare."""
        kinds = set(kinds)
        if undeclared := kinds - self.run.outline.discloses:
            raise HmrError(f"the run's strategy does not declare that it discloses {listing(sorted(undeclared))}")
        self.log.share(self.store.run_id, kinds, client)

    def deliver(self, model: Bundle, site: Bundle) -> None:
        """Write the run's two models, under the version that the scheduler has given it."""
        self.deliver_one(MODEL_FILE, model)
        self.deliver_one(SITE_FILE, site)

    def deliver_one(self, file: str, model: Bundle) -> None:
        content = replace(model, version=self.store.earlier_models + 1).to_bytes()
        deliver(self.folder / file, content, owner_only=file != MODEL_FILE)

    def keep_tally(self, tally: Tally, task: Task) -> None:
        """The last step of `finish`. From then on peers can fetch it."""
        tally = tally.but(joint_end=self.store.joint_end)
        self.disclose(kinds_in(tally))
        self.store.tally = self.log.with_totals(tally, self.store.run_id)
        self.store.finished_in = task.number


class Prepared(ABC):
    """A party's data and model as one kind of run reads them, when first needed. It writes and sends nothing."""

    def __init__(self, settings: PartySettings, note: Callable[[str], None]) -> None:
        self.settings, self.note = settings, note
        self._notes: list[str] = []
        self.declines: Declines | None = None  # once the party's state is open, if it has had any review

    @abstractmethod
    def _profile(self) -> Profile: ...

    @abstractmethod
    def count(self) -> tuple[int, int]:
        """How many rows and classes the party has. It is for its own eyes."""

    @abstractmethod
    def begin(self, seat: Seat) -> "Mode":
        """Take the run up, where the store says that it stands."""

    def heed_declines(self, database: Database, folder: Path) -> None:
        """Find the declined rows, or stop. Call it before `describe`. Here each row is read alone."""
        self.declines = Declines(self.settings, database, folder, rows_alone=True, reader=None)
        self.declines.sources()

    def describe(self) -> Profile:
        """What the party tells its peers."""
        try:
            return self._profile()
        finally:
            self.pass_on_notes()

    def check(self, run: RunSettings) -> None:
        """Refuse a run that this data or model does not suit."""
        self.describe()

    def trial(self) -> Callable[[], str] | None:
        """A test of the party's own model, where the run uses one. It says how that went."""
        return None

    def pass_on_notes(self) -> None:
        """What the reader has remarked on since the last call. It goes on reading once there is a schema."""
        for text in dict.fromkeys(self._notes):
            self.note(text)
        self._notes.clear()

    def fixed_settings(self) -> dict[str, Any]:
        """What must not change within a run. The policy may, and so may the way to the same rows."""
        fixed = self.settings.model_dump(mode="json", exclude=_MAY_CHANGE)
        for key in ("model", "selection", "calibration"):
            if (spec := fixed[key]) and spec.endswith(MODEL_SUFFIXES):
                fixed[key] = f"a file with digest {digest(files.read(Path(spec)))[:12]}"
        return fixed


class Mode(ABC):
    """A party in one run. Each task commits its effects at once, and after a crash does nothing twice."""

    def __init__(self, seat: Seat) -> None:
        self.seat = seat
        self.rounds = Rounds(seat.profile.party, seat.roster, seat.store, seat.log)

    def prepare_rounds(self, task: Task) -> None:
        """For the task `joint`. It is performed once `rounds` have ended."""
        if not self.seat.run.joint:
            raise Refused(f"this run has no task {task.kind.value!r}")
        self._require_entry()
        self.seat.disclose(["offer"])
        self.rounds.prepare(lambda: self._joint_work(task))

    def perform(self, task: Task) -> Report:
        seat, outline = self.seat, self.seat.run.outline
        if not outline.has(task.kind):
            raise Refused(f"this run has no task {task.kind.value!r}")
        if task.kind is TaskKind.AGREE:
            return self._agree(task, [self._profile_of(member.name) for member in seat.roster.members])
        self._require_entry()
        if task.kind is TaskKind.JOINT:
            return Report(task=task.number)
        report = {TaskKind.TRAIN: self._erase_and_train, TaskKind.COLLECT: self._end}.get(task.kind, self._do)(task)
        if outline.is_opened_by(task.kind) and not seat.store.opened:
            seat.store.opened = True
        return report

    def catch_up(self) -> None:
        """The run ended while this party was away. Take the final models from whoever still serves them."""
        self._require_entry()
        status = self.seat.scheduler.status()  # first, as the scheduler is about to leave
        self._do(Task(number=0, kind=TaskKind.FINISH, versions=status.marks[-1].versions))
        self._collect(status)

    def _profile_of(self, name: str) -> Profile:
        own = self.seat.profile
        return own if name == own.party else self.seat.roster.peer(name).describe().but(party=name)

    def _require_entry(self) -> None:
        if not self._has_entered():
            raise InputError(
                f"{self.seat.folder} holds too little of this run; give the folder used before, run `hmr recover` on "
                "this one, or start a new run"
            )

    def _erase_and_train(self, task: Task) -> Report:
        erased = erase_as_asked(self.seat.store.database, self.seat.folder, task.departed, task.withdrawn)
        return self._do(task).but(erased=tuple(erased))

    def _end(self, task: Task) -> Report:
        if self.seat.store.finished_in != task.number - 1:  # it was away for that task
            self._do(task.but(number=task.number - 1, kind=TaskKind.FINISH))
        self._collect()
        return Report(task=task.number)

    def _collect(self, final: Status | None = None) -> None:
        """Gather what the parties share about the run, for result.json and the report."""
        seat = self.seat
        tallies = seat.roster.gather(
            "its results", seat.store.tally, lambda name: seat.roster.peer(name).tally(), patient=final is None
        )
        shared = self._completed(Shared(status=final or seat.scheduler.status(), tallies=tallies))
        shared = shared.but(date=logs.now()[:10])
        files.write(seat.folder / SHARED_FILE, shared.to_bytes(), owner_only=True)

    # What each kind of run does in its own way.

    @abstractmethod
    def _agree(self, task: Task, profiles: Sequence[Profile]) -> Report:
        """Work out the schema, and enter the run with it."""

    @abstractmethod
    def _has_entered(self) -> bool: ...

    @abstractmethod
    def _do(self, task: Task) -> Report:
        """Any task of the run's outline but `agree`, `joint` and `collect`."""

    @abstractmethod
    def _joint_work(self, task: Task) -> Work: ...

    @abstractmethod
    def _completed(self, shared: Shared) -> Shared:
        """With what only this kind of run shares."""

    def greeting(self) -> Report | None:
        """What to tell the scheduler before any task."""
        return None

    def note_contact(self) -> None:  # noqa: B027
        """The scheduler has just taken the log's head."""

    def afterwards(self) -> None:  # noqa: B027
        """The run has ended, and the party has said its last word. This may be called again."""

    def can_mend(self) -> bool:
        """Whether catching up again could make a finished run's model whole."""
        return False

    # Peers and clients call these, on other threads. They never train.

    @abstractmethod
    def ping(self) -> None:
        """Raises unless the party is ready for its peers."""

    @abstractmethod
    def part(self, wanted: str, caller: str) -> bytes: ...

    @abstractmethod
    def receive(self, sender: str, example: Example) -> None: ...

    @abstractmethod
    def answer(self, client: str, cells: Cells, charge: Callable[[int], None]) -> Prediction:
        """`charge` is given the number of rows first, and may refuse them."""

"""What a method gives the runner: its way to read a party's data, and then its tasks and its answers to peers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from hmr_common.protocol.fields import Cells
from hmr_common.protocol.messages import Example, Prediction, Report, Task, Version
from hmr_common.protocol.run_settings import RunSettings
from hmr_common.protocol.tasks import TaskKind
from hmr_common.records import digest
from hmr_common.schema import Profile
from hmr_common.settings import FILE_SETTINGS, PartySettings, names_a_file
from hmr_common.storage import files
from hmr_common.storage.database import Database
from hmr_party.masked_sums.rounds import Work
from hmr_party.policy.declines import Declines
from hmr_party.run.context import Context
from hmr_party.state.shared import Shared

Handler = Callable[[Task], Report]
_MAY_CHANGE = {"data", "query", "key", "encoder", "device", "threads", "policy"}


def _digest_of(path: Path) -> str:
    """Of a file, or of a folder's files other than the caches that libraries leave there."""
    if not path.is_dir():
        return digest(files.read(path))
    inside = sorted(each for each in path.iterdir() if not each.name.startswith((".", "__pycache__")))
    return digest("".join(map(_digest_of, inside)).encode())


class Method(ABC):
    """A party's side of a method, from the time that there is a schema.

    Each task commits its effects at once, and after a crash does nothing twice. A method may cache, but must give the
    same answers after a restart.
    """

    def __init__(self, context: Context) -> None:
        self.context = context

    @abstractmethod
    def tasks(self) -> Mapping[TaskKind, Handler]:
        """Give a handler for each task of the run's outline, but for `agree`, `joint` and `collect`."""

    def joint_work(self, task: Task) -> Work:
        raise NotImplementedError("this method has no joint model")

    @abstractmethod
    def completed(self, shared: Shared) -> Shared:
        """Add what only this method shares about a finished run."""

    @property
    def version(self) -> Version | None:
        """The party's latest model, which goes with every report."""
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


class Prepared(ABC):
    """A party's data and model as one kind of run reads them, when first needed."""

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
    def agree(self, context: Context, task: Task, profiles: Sequence[Profile]) -> tuple[Method, Report]:
        """Work out the schema, and enter the run with it."""

    @abstractmethod
    def resume(self, context: Context) -> Method | None:
        """Enter the run again, if the store holds its schema."""

    def heed_declines(self, database: Database, folder: Path) -> None:
        """Find the declined rows, or stop. Call it before `describe`. Here each row is read alone."""
        self.declines = Declines(self.settings, database, folder, reader=None)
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
        for key in FILE_SETTINGS:
            if (spec := fixed[key]) and names_a_file(spec):
                fixed[key] = f"a file with digest {_digest_of(Path(spec))[:12]}"
        return fixed

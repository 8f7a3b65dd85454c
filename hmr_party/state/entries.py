"""The entries of a party's log, one class for each kind. They are stored as JSON, so no field is ever renamed."""

from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict

from hmr_common.protocol.messages import LogHead

Row = tuple[str, str]  # a keyed hash of its content, and where it stands in its file


class Entry(BaseModel):
    """The log fills in the first three fields."""

    model_config = ConfigDict(frozen=True, extra="allow", defer_build=True)
    KIND: ClassVar[str] = ""

    number: int = 0
    time: str = ""
    run: str = ""  # empty for what belongs to no run
    kind: str = ""

    def as_stored(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_unset=True)

    def kinds_left(self) -> set[str]:
        """The keys of `DISCLOSURES` that it shows to have left."""
        return set()

    def rows_left(self) -> set[Row]:
        return set()

    def privacy_spent(self) -> tuple[float, float]:
        """Epsilon and delta."""
        return 0.0, 0.0


class Told(Entry):
    """Kinds of thing that are about to leave for the first time in a run."""

    KIND = "shared"
    left: tuple[str, ...]
    receivers: tuple[str, ...] = ()  # a client

    def kinds_left(self) -> set[str]:
        return set(self.left)


class Violation(Entry):
    """A step of the paper's Algorithm 1, in its terms."""

    turn: int
    source: str
    margin: float
    y: str
    y_minus: str
    i_plus: str
    i_minus: str
    receivers: tuple[str, ...] = ()


class Repaired(Violation):
    KIND = "repaired"


class Sent(Violation):
    KIND = "sent"
    exchange: str
    commitment: str
    row: str
    index: int  # among the training rows of that run
    first_source: str = ""  # where the row stood when it first left, if it has moved

    def kinds_left(self) -> set[str]:
        return {"rows", "grants"}

    def rows_left(self) -> set[Row]:
        return {(self.row, self.first_source or self.source)}


class Received(Entry):
    KIND = "received"
    exchange: str
    sender: str
    commitment: str

    def kinds_left(self) -> set[str]:
        return {"grants"}


class VersionPublished(Entry):
    KIND = "published"
    version: int
    manifest: str
    base: str
    head: str = ""  # in stored logs only
    gate: str = ""
    stand_in: bool = False  # in place of the party's own model; not every stored log says
    learned: tuple[str, ...]  # exchanges

    def kinds_left(self) -> set[str]:
        return {"model"} | {key for key, part in (("head", self.head), ("gate", self.gate)) if part}


class RowsInModel(Entry):
    KIND = "rows in model"
    rows: tuple[Row, ...]

    def kinds_left(self) -> set[str]:
        return {"rows_in_model"}

    def rows_left(self) -> set[Row]:
        return set(self.rows)


class Statistics(Entry):
    """Statistics of the party's classes, with noise if it has an epsilon."""

    digest: str
    classes: int
    epsilon: float | None
    delta: float | None

    def kinds_left(self) -> set[str]:
        return {self.KIND}

    def privacy_spent(self) -> tuple[float, float]:
        return self.epsilon or 0.0, self.delta or 0.0


class Summarised(Statistics):
    """It is in stored logs only."""

    KIND = "summary"
    numbers: int


class Noised(Statistics):
    """Those of a private run."""

    KIND = "release"
    steps: tuple[dict[str, Any], ...]  # see `Accountant.steps`


class Contributed(Entry):
    """An attempt at the joint rounds, before its first masked share leaves."""

    KIND = "joint rounds"
    attempt: str
    parties: tuple[str, ...]  # those whose rows are in the totals
    rows: int  # its own, rounded down

    def kinds_left(self) -> set[str]:
        return {"shares"}


class NoisedGradient(Entry):
    """One round of a private run with a joint model. Its epsilon was logged with the party's statistics."""

    KIND = "noised gradient"
    round: int
    sensitivity: float
    noise: float


class Erased(Entry):
    KIND = "erased"
    examples: int
    sender: str | None = None  # None for everyone's
    exchanges: tuple[str, ...] = ()
    checkpoints: int = 0


class Settled(Entry):
    """A person's word on a declined row that the party could not find."""

    KIND = "settled"
    entry: int  # of the review queue
    was: str
    found: tuple[str, ...]  # where it is now; empty if it is gone


class Recovered(Entry):
    """It stands in for entries that a restored log has lost."""

    KIND = "recovered"
    after: int  # the last entry that was kept
    lost: LogHead
    lost_rows: int
    lost_epsilon: float = 0.0
    private: bool = False  # whether the run was

    def kinds_left(self) -> set[str]:
        lost = {"rows": self.lost_rows, Noised.KIND if self.private else Summarised.KIND: self.lost_epsilon}
        return {key for key, amount in lost.items() if amount}

    def privacy_spent(self) -> tuple[float, float]:
        """The delta that was lost is not known."""
        return self.lost_epsilon, 0.0


_CLASSES = (
    Told,
    Repaired,
    Sent,
    Received,
    VersionPublished,
    RowsInModel,
    Summarised,
    Noised,
    Contributed,
    NoisedGradient,
    Erased,
    Settled,
    Recovered,
)
_BY_KIND: dict[str, type[Entry]] = {each.KIND: each for each in _CLASSES}


def read_entry(text: str) -> Entry | None:
    """None if it is not a whole entry of its kind."""
    try:
        return _BY_KIND.get(Entry.model_validate_json(text).kind, Entry).model_validate_json(text)
    except ValueError:
        return None


def kinds_left(entries: Iterable[Entry]) -> set[str]:
    return {key for entry in entries for key in entry.kinds_left()}


def rows_left(entries: Iterable[Entry]) -> set[Row]:
    """Each distinct row that was sent, or published inside a model."""
    return {row for entry in entries for row in entry.rows_left()}


def privacy_spent(entries: Sequence[Entry]) -> tuple[float, float]:
    """Epsilon and delta, added up."""
    each = [entry.privacy_spent() for entry in entries]
    return float(sum(epsilon for epsilon, _ in each)), float(sum(delta for _, delta in each))

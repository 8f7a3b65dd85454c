"""The messages of protos/hmr/v1/hmr.proto as validated values, and the two services as interfaces.

The .proto file documents each field. A test holds the two to the same names.
"""

from typing import Annotated, Literal, Protocol

from pydantic import Field

from hmr_common import limits
from hmr_common.protocol.fields import Cells, Count, Digest, Short
from hmr_common.protocol.run_settings import RunSettings
from hmr_common.protocol.tasks import TaskKind
from hmr_common.records import Record, digest
from hmr_common.schema import Profile
from hmr_common.settings import Finite

FREE_REPAIRS = 3  # for each party, in one run
HEARTBEAT_SECONDS = 1.0
MOST_RIVALS = 16

Sums = Annotated[tuple[Annotated[float, Field(ge=-1e100, le=1e100)], ...], Field(max_length=256)]

# How a turn ended. The last six found nothing to send. `proposed` ends a task in which a party learns.
Outcome = Literal[
    "", "proposed", "sent", "repaired", "more", "review", "no_violations", "no_progress", "policy", "absence", "budget"
]
StopReason = Literal["", "budget", "no_violations", "no_progress", "policy", "absence", "released"]

JointEnd = Literal["", "kept", "no_help", "too_few", "differ", "unfit", "sampled"]  # see `joint_ends`


class Version(Record):
    party: Short
    number: Count
    manifest: Digest


class Totals(Record):
    sums: tuple[Finite, ...] = ()
    contributors: tuple[Short, ...] = ()


class Task(Record):
    number: Count
    kind: TaskKind
    versions: tuple[Version, ...] = ()
    epoch: Count = 0
    attempt: Count = 0
    budget_left: Count = 0
    totals: tuple[Totals, ...] = ()
    departed: tuple[Short, ...] = ()
    withdrawn: tuple[Short, ...] = ()


class HeldBack(Record):
    rows: Count
    combined_right: Count
    own_right: Count
    noise: Finite = Field(default=0.0, ge=0, le=1e12)
    commonest: tuple[Finite, ...] = Field(default=(), max_length=8)
    others: tuple[Finite, ...] = Field(default=(), max_length=8)


class LogHead(Record):
    entries: Count = 0
    hash: Digest = ""


class Spending(Record):
    head: LogHead = LogHead()
    rows: Count = 0
    epsilon: Annotated[Finite, Field(ge=0)] = 0.0


class Progress(Record):
    federation: Digest = ""
    run: Short
    task: Count
    spent: Count
    exchange: Short = ""


class Report(Record):
    task: Count
    schema_digest: Digest = ""
    version: Version | None = None
    outcome: Outcome = ""
    learners: tuple[Short, ...] = Field(default=(), max_length=3)
    held_back: HeldBack | None = None
    sums: Sums = ()
    withdrawn: tuple[Short, ...] = ()
    erased: tuple[Short, ...] = ()
    retrained: bool = False


class SyncRequest(Record):
    run: Short = ""
    address: Short = ""
    rows: Count = 0
    log: LogHead = LogHead()
    bytes_sent: Count = 0
    report: Report | None = None
    wait: bool = False
    protocol: Count = 0
    instance: Short = ""
    rivals: tuple[Short, ...] = Field(default=(), max_length=MOST_RIVALS)
    spending: Spending | None = None
    checked: LogHead | None = None
    progress: Progress | None = None
    start_over: bool = False
    release: Short = ""
    last_model: Count = 0
    joint_rounds: Count = 0

    @property
    def is_heartbeat(self) -> bool:
        """Whether it only shows that the process is alive."""
        return bool(self.instance) and self == SyncRequest(
            instance=self.instance, rivals=self.rivals, protocol=self.protocol
        )


class Member(Record):
    name: Short
    address: Short = ""
    tls_name: Short = ""
    rows: Count = 0
    present: bool = False
    release: Short = ""


class Board(Record):
    run: Short
    settings: RunSettings
    members: tuple[Member, ...] = Field(max_length=limits.PARTIES)
    revoked: tuple[Short, ...] = ()
    task: Task | None = None
    finished: bool = False
    protocol: Count = 0
    rivals: tuple[Short, ...] = Field(default=(), max_length=MOST_RIVALS)
    lodged: Spending = Spending()
    progress: Progress | None = None
    ask_again: bool = False
    next_version: Count = 0
    follows: tuple[Short, ...] = ()
    earlier_models: Count = 0


class GrantRequest(Record):
    exchange: Annotated[str, Field(pattern=r"^[0-9a-f]{32}$")]
    turn: Count
    receivers: tuple[Short, ...] = Field(min_length=1, max_length=2)
    commitment: Digest


class Confirmation(Record):
    exchange: Short
    sender: Short
    commitment: Digest


class Example(Record):
    exchange: Annotated[str, Field(pattern=r"^[0-9a-f]{32}$")]
    cells: Cells
    label: str
    wrong_label: str
    i_plus: Short
    i_minus: Short
    salt: Annotated[str, Field(pattern=r"^[0-9a-f]{32}$")]

    def commitment(self) -> str:
        """A salted hash of the whole example. It ties a grant to the row and says nothing about it."""
        cells = self.cells
        parts = [self.salt, self.exchange, self.label, self.wrong_label, self.i_plus, self.i_minus, *cells.texts]
        pieces = [cells.numbers, cells.pixels + cells.vectors, *(part.encode() for part in parts)]
        return digest(b"".join(len(piece).to_bytes(8, "big") + piece for piece in pieces))


class Offer(Record):
    run: Short = ""
    key: bytes = Field(default=b"", max_length=32)
    features: Digest = ""
    weight: Count = 0
    rows: Count = 0
    check_rows: Count = 0
    least_parties: Count = 0
    least_rows: Count = 0
    end: JointEnd = ""
    model: Digest = ""


class MaskedShare(Record):
    attempt: Digest = ""
    round: Count = 0
    width: Literal[0, 2, 4, 8] = 0
    content: bytes = b""


class Total(Record):
    content: bytes = b""
    missing: tuple[Short, ...] = Field(default=(), max_length=limits.PARTIES)


class Prediction(Record):
    classes: tuple[str, ...]
    scores: bytes
    version: Count
    log_shares: bytes = b""


class Cell(Record):
    label: str
    predicted: str
    rows: Count


class Measurement(Record):
    measure: Short
    model: Short
    against: Short = ""
    party: Short = ""
    value: float = Field(ge=-100, le=100)
    error: float = Field(ge=0, le=100)
    freedom: int = Field(ge=1, le=limits.ROWS)


class Finding(Record):
    measure: Short
    model: Annotated[str, Field(pattern=r"^(site|final)$")]
    word: Annotated[str, Field(pattern=r"^(gains|no difference|loses|too few cases to tell)$")]
    by_much: bool = False


class Pledge(Record):
    key: Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
    final: Short
    rows: int = Field(ge=1, le=limits.HELD_BACK_ROWS)
    cases: int = Field(ge=1, le=limits.HELD_BACK_ROWS)
    doubt: float = Field(ge=1, le=1e9)
    commonest: str
    versions: tuple[Short, ...] = Field(max_length=16)
    changed: tuple[Short, ...] = Field(max_length=16)
    earlier_models: Count
    compared_rows: int = Field(default=0, ge=0, le=limits.HELD_BACK_ROWS)
    ranks: bool = False
    has_earlier: bool = False
    bands: bool = False
    lends: tuple[Short, ...] = Field(default=(), max_length=2)


class MaskedFigures(Record):
    parties: tuple[Short, ...] = Field(max_length=limits.PARTIES)
    attempt: Digest
    content: Annotated[str, Field(pattern=r"^[0-9a-f]*$")]


class Tally(Record):
    learner: Short
    rows_sent: Count
    rows_received: Count
    rows_in_model: Count = 0
    summary_classes: Count = 0
    epsilon: float | None = None
    delta: float | None = None
    balanced_own: float | None = None
    balanced_initial: float | None = None
    balanced_final: float | None = None
    confusion: tuple[Cell, ...] = ()
    stale: tuple[Short, ...] = ()
    rows_sent_all_runs: Count | None = None
    held_back_groups: int | None = Field(default=None, ge=1, lt=2**62)
    measurements: tuple[Measurement, ...] = Field(default=(), max_length=4 * limits.PARTIES)
    came_trained: bool = False
    misses_own_cases: bool | None = None
    earlier_version: Count = 0
    bases: Count = 0
    gates: Count = 0
    joint_end: JointEnd = ""
    left: tuple[Short, ...] = Field(default=(), max_length=200)
    findings: tuple[Finding, ...] = Field(default=(), max_length=2)
    harm: float = Field(default=0.0, ge=0, le=1)
    right: dict[Short, Count] = Field(default_factory=dict, max_length=4)
    pledge: Pledge | None = None
    share: MaskedFigures | None = None


class Mark(Record):
    examples: Count
    violations: Count
    seconds: float
    bytes_sent: Count
    versions: tuple[Version, ...]
    held_back: dict[str, HeldBack] = Field(default_factory=dict)


class Flow(Record):
    sender: Short
    receiver: Short
    examples: Count


class Changes(Record):
    spent_before: Count = 0
    joined: tuple[Short, ...] = ()
    departed: tuple[Short, ...] = ()
    retrained: tuple[Short, ...] = ()
    withdrawn: Count = 0


class Status(Record):
    run: Short
    settings: RunSettings
    members: tuple[Member, ...]
    stage: Short
    awaited: tuple[Short, ...]
    absent: tuple[Short, ...]
    spent: Count
    violations: Count
    stop_reason: StopReason
    finished: bool
    failure: str
    seconds_train: float
    seconds_exchange: float
    bytes_sent: Count
    marks: tuple[Mark, ...]
    flows: tuple[Flow, ...]
    grants: dict[str, Count] = Field(default_factory=dict)
    lost: Count = 0
    earlier_models: Count = 0
    changes: Changes | None = None
    release: Short = ""
    silent: tuple[Short, ...] = ()
    dropped: tuple[Short, ...] = ()
    promise: Finite | None = None
    joint_rounds: Count = 0

    @property
    def final_versions(self) -> tuple[Version, ...]:
        """The parties' models that a whole model.hmr holds. A private run makes one from all their statistics."""
        return () if self.settings.private else self.marks[-1].versions


class SchedulerLink(Protocol):
    """The scheduler, as one party sees it."""

    def sync(self, request: SyncRequest) -> Board: ...
    def grant(self, request: GrantRequest) -> None: ...
    def confirm(self, request: Confirmation) -> None: ...
    def status(self) -> Status: ...


class PeerLink(Protocol):
    """One party, as another sees it."""

    def ping(self) -> None: ...
    def describe(self) -> Profile: ...
    def get_part(self, part: str, most_bytes: int) -> bytes: ...
    def calibrate(self, example: Example) -> None: ...
    def tally(self) -> Tally: ...
    def offer(self) -> Offer: ...
    def add_up(self, share: MaskedShare) -> Total: ...

"""The scheduler's state in one run, grouped by the module that changes it."""

from pydantic import BaseModel, Field

from hmr_common.protocol.messages import GrantRequest, Outcome, Report, StopReason, Task, Totals, Version
from hmr_common.protocol.run_settings import RunSettings
from hmr_common.protocol.tasks import Phase, TaskKind


class OpenTask(BaseModel):
    kind: TaskKind | None = None  # None while the parties join, when a phase has just begun, and at the end
    number: int = 0
    awaited: list[str] = Field(default_factory=list)
    reports: dict[str, Report] = Field(default_factory=dict)
    versions: tuple[Version, ...] = ()  # the models that it names
    granted: GrantRequest | None = None


class Rounds(BaseModel):
    """Of the unbroken series of tasks with sums that ends at the last task."""

    totals: list[Totals] = Field(default_factory=list)
    restarts: int = 0
    cut_short: bool = False  # the parties changed once too often


class Attendance(BaseModel):
    absent: list[str] = Field(default_factory=list)
    returned: list[str] = Field(default_factory=list)  # and have yet to catch up
    expected: list[str] = Field(default_factory=list)  # have not called since the budget was raised


class Account(BaseModel):
    """Of the budget."""

    spent: int = 0
    lost: int = 0  # of `spent`, what a recovery counted without a grant in this run
    before: int = 0  # of `spent`, what the runs before an update had spent


class Start(BaseModel):
    disagreements: int = 0


class Opening(BaseModel):
    agenda: list[TaskKind] = Field(default_factory=list)
    is_planned: bool = False  # until it is, no turn is given
    introduced: bool = False  # every party has fetched every first model


class Exchange(BaseModel):
    sender: str = ""
    learners: list[str] = Field(default_factory=list)
    proposers: list[str] = Field(default_factory=list)
    batch_sender: str = ""  # keeps the turn until a receiver has learned
    epoch: int = 0
    idle: dict[str, Outcome] = Field(default_factory=dict)  # who has found nothing to send in this epoch, and why
    searches: dict[str, int] = Field(default_factory=dict)  # in this epoch
    repairs: dict[str, int] = Field(default_factory=dict)
    gains: list[float] = Field(default_factory=list)  # in accuracy, from each vote
    expected_gain: float | None = None  # by the appraisal
    settled: bool = True
    marked: tuple[int, int] = (0, 0)  # the examples and violations at the curve's last point


class Ending(BaseModel):
    stop_reason: StopReason = ""
    refinishes: int = 0


class Lineage(BaseModel):
    earlier_models: int = 0  # the highest version of the combined model before the one that is being made
    order: str = ""  # a digest of the --new-run or --update that it goes back to; see `hmr_server.orders`
    is_afresh: bool = False  # begun by --new-run, in place of an earlier run
    left: list[str] = Field(default_factory=list)  # since the run that this one replaces or follows
    # An update follows earlier runs, the latest first. The rest is empty in any other run.
    follows: list[str] = Field(default_factory=list)
    joined: list[str] = Field(default_factory=list)
    retrained: list[str] = Field(default_factory=list)
    withdrawn: list[str] = Field(default_factory=list)  # exchanges, in this update or an earlier one
    withdrawn_before: int = 0


class Run(BaseModel):
    """Everything needed to carry on after a restart."""

    id: str
    settings: RunSettings
    parties: list[str]
    rows: dict[str, int] = Field(default_factory=dict)
    versions: dict[str, Version] = Field(default_factory=dict)  # each party's latest
    phase: Phase = Phase.JOIN
    failure: str = ""

    task: OpenTask = Field(default_factory=OpenTask)
    rounds: Rounds = Field(default_factory=Rounds)
    attendance: Attendance = Field(default_factory=Attendance)
    account: Account = Field(default_factory=Account)
    start: Start = Field(default_factory=Start)
    opening: Opening = Field(default_factory=Opening)
    exchange: Exchange = Field(default_factory=Exchange)
    ending: Ending = Field(default_factory=Ending)
    lineage: Lineage = Field(default_factory=Lineage)

    @property
    def stage(self) -> str:
        """As a status names it."""
        return (self.task.kind or self.phase).value

    @property
    def has_begun(self) -> bool:
        """Whether the parties have agreed, and so may have stored something of this run."""
        return self.phase is not Phase.JOIN and self.task.kind is not TaskKind.AGREE

    @property
    def is_done(self) -> bool:
        return self.phase is Phase.DONE

    @property
    def present(self) -> list[str]:
        return [party for party in self.parties if party not in self.attendance.absent]

    @property
    def budget_left(self) -> int:
        return max(self.settings.budget - self.account.spent, 0)

    @property
    def violations(self) -> int:
        return self.account.spent + sum(self.exchange.repairs.values())

    def task_for(self, party: str) -> Task | None:
        if self.task.kind is None or party not in self.task.awaited:
            return None
        return Task(
            number=self.task.number,
            kind=self.task.kind,
            versions=self.task.versions,
            epoch=self.exchange.epoch,
            attempt=self.exchange.searches.get(party, 0),
            budget_left=self.budget_left,
            totals=tuple(self.rounds.totals),
        )

"""The scheduler's state in one run. `hmr_server.algorithm` says how it moves on."""

from typing import Literal

from pydantic import BaseModel, Field

from hmr_common.protocol.messages import GrantRequest, Outcome, Report, StopReason, Task, Totals, Version
from hmr_common.protocol.strategies import TaskKind
from hmr_common.settings import RunSettings


class Run(BaseModel):
    """Everything needed to carry on after a restart."""

    id: str
    settings: RunSettings
    parties: list[str]
    rows: dict[str, int] = Field(default_factory=dict)
    revisions: dict[str, int] = Field(default_factory=dict)  # of the protocol, as each party last spoke it
    stage: TaskKind | Literal["join", "done"] = "join"
    number: int = 0
    awaited: list[str] = Field(default_factory=list)
    reports: dict[str, Report] = Field(default_factory=dict)
    versions: dict[str, Version] = Field(default_factory=dict)
    task_versions: tuple[Version, ...] = ()
    agenda: list[TaskKind] = Field(default_factory=list)
    absent: list[str] = Field(default_factory=list)
    returned: list[str] = Field(default_factory=list)
    expected: list[str] = Field(default_factory=list)  # have not called since the budget was raised
    granted: GrantRequest | None = None
    spent: int = 0
    lost: int = 0  # of `spent`, what a recovery counted without a grant in this run
    repairs: dict[str, int] = Field(default_factory=dict)
    epoch: int = 0
    searches: dict[str, int] = Field(default_factory=dict)
    dry: dict[str, Outcome] = Field(default_factory=dict)
    settled: bool = True
    opened_in: int = 0  # the protocol revision whose opening the parties have been through
    totals: list[Totals] = Field(default_factory=list)
    proposers: list[str] = Field(default_factory=list)
    gains: list[float] = Field(default_factory=list)  # in accuracy, from each verdict
    batch_sender: str = ""  # keeps the turn until a receiver has learned
    introduced: bool = False  # every party has fetched every first model
    marked: tuple[int, int] = (0, 0)
    disagreements: int = 0
    refinishes: int = 0
    stop_reason: StopReason = ""
    failure: str = ""

    earlier_models: int = 0  # versions of the combined model, before this run's
    # An update follows earlier runs, the latest first. The rest is empty in any other run.
    follows: list[str] = Field(default_factory=list)
    spent_before: int = 0
    joined: list[str] = Field(default_factory=list)
    left_now: list[str] = Field(default_factory=list)
    departed: list[str] = Field(default_factory=list)  # in this update or an earlier one
    withdrawn: list[str] = Field(default_factory=list)  # exchanges, likewise
    withdrawn_before: int = 0
    retrained: list[str] = Field(default_factory=list)

    @property
    def violations(self) -> int:
        return self.spent + sum(self.repairs.values())

    @property
    def present(self) -> list[str]:
        return [party for party in self.parties if party not in self.absent]

    @property
    def awaits_everyone(self) -> bool:
        """Whether giving up on the awaited parties would leave none."""
        return set(self.present) <= set(self.awaited)

    @property
    def only_review_is_left(self) -> bool:
        return "review" in self.dry.values() and all(party in self.dry for party in self.present)

    def task_for(self, party: str) -> Task | None:
        if party not in self.awaited or self.stage == "join" or self.stage == "done":
            return None
        return Task(
            number=self.number,
            kind=self.stage,
            versions=self.task_versions,
            epoch=self.epoch,
            attempt=self.searches.get(party, 0),
            budget_left=max(self.settings.budget - self.spent, 0),
            totals=tuple(self.totals),
            departed=tuple(self.departed) if self.stage == "train" else (),
            withdrawn=tuple(self.withdrawn) if self.stage == "train" else (),
        )

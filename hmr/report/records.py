"""A run's result: the content of result.json, from which the report and the terminal's summary are made.

The records have the shape of that file: see `hmr.predict.json_form`. None is a figure that could not be measured, or
that is not shared. To add a key, add a field here, and mypy names the place that must give it a value.
"""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

from hmr.predict.json_form import ABSENT, Absent
from hmr.predict.records import (
    Accuracy,
    ClassRecall,
    Comparisons,
    ConfusionCell,
    DecisionCurve,
    Gain,
    Interval,
    ProbabilityMetrics,
    Quality,
)
from hmr_common.measures.flattery import Doubts, Flattery
from hmr_common.measures.importance import Importance
from hmr_common.protocol.messages import JointEnd, StopReason

MeasuredOn = Literal["test", "held_back"]
WhoseRows = Literal["own", "others", "all", "test"]  # a party's own, the other parties', everyone's, or the test file's


# What a party gains and gives


@dataclass(frozen=True, kw_only=True)
class Verdict:
    """Whether a party is better off than alone. A small party shares no figures with it."""

    word: str
    on: WhoseRows
    measure: str
    use: str | None  # the file that the party should use
    why: str  # empty unless there is more to say
    file: str | None  # the one that was compared with own.hmr
    alone: float | None
    joined: float | None
    gain: float | None
    interval: Interval | None  # of the gain
    misses_own_cases: bool | Absent = ABSENT  # only if model.hmr does
    # Only in a party's own result.
    rows: int | Absent = ABSENT  # behind it, held back and out of fold
    borrowed: bool | Absent = ABSENT  # whether it leans on the other parties' gains
    on_own_cases: "Verdict | Absent" = ABSENT  # only beside a verdict that is on "all"

    @property
    def known_gain(self) -> Gain | None:
        if self.gain is None or self.interval is None:
            return None
        return Gain(gain=self.gain, interval=self.interval)


@dataclass(frozen=True, kw_only=True)
class Gives(Gain):
    """What model.hmr loses without one party's model."""

    on: WhoseRows
    measure: str


@dataclass(frozen=True, kw_only=True)
class AsOutsider:
    """How model.hmr does on a party's cases without that party's model, and with it."""

    measure: str
    parties: int  # over which this is a mean
    without: float
    interval: Interval  # of `without`
    with_own: Annotated[float, Field(alias="with")]


@dataclass(frozen=True, kw_only=True)
class MeanGain(Gain):
    """Of site.hmr over own.hmr, for the average party on its own cases."""

    parties: int
    alone: float | None  # None if it is too uncertain to show without an interval
    word: str


# A party


@dataclass(frozen=True, kw_only=True)
class PublishedModel:
    """How many versions of its model and gate a party published, and the sizes of the final ones."""

    models: int | None
    model_bytes: int
    gates: int | None
    gate_bytes: int


@dataclass(frozen=True, kw_only=True)
class PartyResult:
    name: str
    rows: int
    present: bool  # at the end
    classes: list[str]
    model: str | None  # the learner's name
    stand_in_agreement: float | None  # how often a stand-in for its model gives that model's label
    # From its tally, which a party that was away at the end has not given.
    rows_sent: int | Absent = ABSENT
    rows_received: int | Absent = ABSENT
    rows_in_model: int | Absent = ABSENT
    summary_classes: int | Absent = ABSENT
    epsilon: float | Absent | None = ABSENT  # over all its runs
    delta: float | Absent | None = ABSENT
    stale: list[str] | Absent = ABSENT  # the parties whose final model it could not get
    harm: float | Absent = ABSENT  # roughly, the share of its own model's accuracy that model.hmr clearly loses
    # Only in a private run.
    run_epsilon: float | Absent = ABSENT
    run_delta: float | Absent = ABSENT

    rows_sent_all_runs: int | None
    published: PublishedModel | None
    came_trained: bool
    # On its held-back rows, or on the test rows of its classes.
    own: Accuracy | None  # of own.hmr
    initial: Accuracy | None  # of the first models, combined unchanged
    final: Accuracy | None  # of model.hmr
    alone: Accuracy | None  # of own.hmr, on the test rows of every class
    site: Accuracy | None  # of site.hmr

    verdict: Verdict | None
    gives: Gives | None
    as_outsider: AsOutsider | None


@dataclass(frozen=True, kw_only=True)
class Period:
    """With `time`, model.hmr on one part of the held-back rows, by the result's `measure`."""

    number: int  # from 1
    value: float
    interval: Interval
    # Only in a party's own result.
    first: str | Absent = ABSENT
    last: str | Absent = ABSENT


# What only a party's own result has


@dataclass(frozen=True, kw_only=True)
class ModelOnOwnRows(ProbabilityMetrics, Accuracy):
    classes: list[ClassRecall]


@dataclass(frozen=True, kw_only=True)
class FinalOnOwnRows(Quality, ModelOnOwnRows):
    """Only model.hmr is measured in depth."""


@dataclass(frozen=True, kw_only=True)
class SiteOnOwnRows(ModelOnOwnRows):
    mean_probabilities: dict[str, float]  # by class


@dataclass(frozen=True, kw_only=True)
class OwnRows:
    """Exact figures on all of a party's held-back rows. They are not shared."""

    party: str
    own: ModelOnOwnRows
    final: FinalOnOwnRows
    site: SiteOnOwnRows
    verdict: Verdict
    flattery: Flattery | Absent = ABSENT
    giveaways: list[str] | Absent = ABSENT
    over_time: list[Period] | Absent = ABSENT  # by the verdict's measure
    decision: DecisionCurve | Absent = ABSENT  # of the file that the verdict advises
    importances: list[Importance] | Absent = ABSENT  # to site.hmr


# The run as a whole


@dataclass(frozen=True, kw_only=True)
class Changes:
    """What an update changed."""

    spent_before: int  # examples
    joined: list[str]
    departed: list[str]
    retrained: list[str]
    withdrawn: int  # examples
    new_classes: list[str]
    dropped_classes: list[str]


@dataclass(frozen=True, kw_only=True)
class AgainstEarlier(Comparisons):
    """An update's model beside the one before it."""

    version: int  # of the earlier model
    parties: list[str]  # on whose held-back rows; none means the test rows


@dataclass(frozen=True, kw_only=True)
class Disclosed:
    """One kind of thing that left, as the catalogue of disclosures describes it."""

    kind: str
    name: str
    what: str
    to: str
    parties: list[str]  # from which it left


@dataclass(frozen=True, kw_only=True)
class CheckLogLoss:
    """On the check rows, without the joint model and with it."""

    without: float
    with_joint: Annotated[float, Field(alias="with")]


@dataclass(frozen=True, kw_only=True)
class JointModel:
    used: bool  # in the model that was delivered
    end: JointEnd
    own_models_weight: float | None
    check_log_loss: CheckLogLoss | None


@dataclass(frozen=True, kw_only=True)
class AccuracyChange:
    initial: float | None
    final: float | None


@dataclass(frozen=True, kw_only=True)
class MeanAccuracy:
    """A mean over several models, which has no interval of its own."""

    accuracy: float
    rows: int


@dataclass(frozen=True, kw_only=True)
class Baseline:
    """Always naming the commonest class, beside the AUC by which the model may still be of use."""

    label: str
    accuracy: float
    model_auc: float | None
    model_auc_interval: Interval | None


@dataclass(frozen=True, kw_only=True)
class CurvePoint:
    examples: int
    violations: int  # examples and free repairs together
    seconds: float
    bytes_sent: int
    accuracy: float | None
    interval: Interval | None


@dataclass(frozen=True, kw_only=True)
class Seconds:
    train: float  # until the first models are published
    exchange: float


@dataclass(frozen=True, kw_only=True)
class SiteArtefact:
    """A column that tells which party a row came from. `Artefact` explains the fields."""

    column: str
    parties: list[str]
    kind: str
    factor: float | None
    others: list[str]
    declared: bool
    spellings: dict[str, list[str]]
    text: str  # the warning


@dataclass(frozen=True, kw_only=True)
class Deliveries:
    sender: str
    receiver: str
    examples: int


@dataclass(frozen=True, kw_only=True)
class Choice:
    """In the demo, one way to go about the same problem."""

    kind: str  # alone, plain, paper, default, joint or pooled
    name: str
    accuracy: float  # on the test rows
    rows_sent: int
    also_left: str


@dataclass(frozen=True, kw_only=True)
class RunResult:
    format: int
    outcome: str | None  # the label column
    date: str | None  # on which the run ended, in UTC
    digest: str  # of the model
    measure: str  # whichever of accuracy and the AUC fits the outcome

    strategy: str
    budget: int
    seed: int
    summaries: bool  # whether class summaries left any party
    holdout: float
    private: bool
    epsilon: float | None
    appraise: bool
    joint: bool

    examples_sent: int  # with those before an update
    rows_disclosed: int  # distinct rows, in this run or update
    version: int  # of the model
    changes: Changes | None  # None unless this was an update
    dropped: list[str]  # the parties that left with a new run
    examples_before_recovery: int
    rows_disclosed_all_runs: int | None  # None unless every party gave its own
    left: list[Disclosed]
    left_incomplete: list[str]  # the parties for which `left` may lack kinds
    free_repairs: int
    stop_reason: StopReason
    expected_gain: Annotated[float | None, Field(alias="promise")]  # in accuracy, from examples, by the appraisal
    joint_rounds: int
    joint_model: JointModel | None  # None unless the run asked for one
    lacking: list[str]  # the parties that model.hmr has no model of
    stale: list[str]  # those whose model in it is not their final one

    measured_on: MeasuredOn | None  # None exactly if `final` is
    unmeasured: list[str]  # the parties whose held-back rows are in no overall figure
    accuracy: AccuracyChange
    alone: MeanAccuracy | None  # of one party's first model
    initial: Accuracy | None  # of the first models, combined unchanged
    final: Accuracy | None  # of model.hmr
    quality: Quality | None  # of model.hmr
    commonest: Baseline | None
    mean_gain: dict[str, MeanGain | None]  # by measure
    as_outsider: AsOutsider | None  # for the average party
    against_earlier: AgainstEarlier | None
    curve: list[CurvePoint]

    seconds: Seconds
    bytes_sent: int
    parties: list[PartyResult]
    artefacts: list[SiteArtefact]
    flows: list[Deliveries]
    classes: list[ClassRecall]
    confusion: list[ConfusionCell]
    doubts: Doubts | Absent = ABSENT  # only if some party has any
    by_time: int | Absent = ABSENT  # the parties that held back their latest rows, if any
    over_time: list[Period] | Absent = ABSENT
    choices: list[Choice] | Absent = ABSENT  # only in the demo
    own_rows: OwnRows | Absent | None = ABSENT  # only in a party's own result; None if it scored no rows

    @property
    def is_shared(self) -> bool:
        """Whether this is the result that all may see, and not a party's own."""
        return self.own_rows is ABSENT

    @property
    def labels(self) -> set[str]:
        """The classes that any party has."""
        return {label for party in self.parties for label in party.classes}

    @property
    def examples_in_this_run(self) -> int:
        """Without those that were sent before an update."""
        return self.examples_sent - (self.changes.spent_before if self.changes else 0)

    def party(self, name: str) -> PartyResult:
        return next(party for party in self.parties if party.name == name)

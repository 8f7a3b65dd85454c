"""What `hmr evaluate` finds, and the records that a run's result shares with it.

They have the shape of the JSON that users get: see `json_form`. None is a figure that could not be measured.
"""

from dataclasses import dataclass
from typing import NamedTuple

from hmr.predict.json_form import ABSENT, Absent
from hmr_common.measures.importance import Importance
from hmr_common.measures.judging import ACCURACY, AUC, LOG_LOSS


class Interval(NamedTuple):
    """A 95% confidence interval."""

    low: float
    high: float


# How often the label is right


@dataclass(frozen=True, kw_only=True)
class Accuracy:
    accuracy: float
    interval: Interval
    balanced_accuracy: float | None  # the mean of the classes' recalls
    rows: int
    balanced_interval: Interval | Absent = ABSENT  # only where the counts by class are exact


@dataclass(frozen=True, kw_only=True)
class ClassRecall:
    label: str
    rows: int
    recall: float
    precision: float | None  # None if the class is never predicted


@dataclass(frozen=True, kw_only=True)
class ConfusionCell:
    label: str
    predicted: str  # empty where a party merged small cells
    rows: int


# How good the probabilities are


@dataclass(frozen=True, kw_only=True)
class ClassQuality:
    """One class against the rest."""

    label: str
    auc: float
    auc_interval: Interval
    auc_error: float  # the standard error
    average_precision: float
    average_precision_interval: Interval
    predicted: float  # the class's mean probability
    observed: float  # its share of the rows
    observed_interval: Interval
    # Only from the parties' totals, which have no counts by predicted label. A probability above 0.5 counts as found.
    rows: int | Absent = ABSENT
    recall: float | Absent = ABSENT


@dataclass(frozen=True, kw_only=True)
class CalibrationBin:
    """Rows with like probabilities."""

    rows: int
    predicted: float
    observed: float
    interval: Interval  # of `observed`


@dataclass(frozen=True, kw_only=True)
class Curves:
    """The points of one class's ROC, precision-recall and calibration curves."""

    label: str
    recall: list[float]
    false_positive_rate: list[float]
    precision: list[float]
    calibration: list[CalibrationBin]


@dataclass(frozen=True, kw_only=True)
class ProbabilityMetrics:
    auc: float | None  # the mean of each class against the rest
    log_loss: float | None
    calibration_error: float | None  # the expected one, of the top label


@dataclass(frozen=True, kw_only=True)
class Quality(ProbabilityMetrics):
    """The metrics with their intervals, class by class, and as curves."""

    auc_interval: Interval | None
    log_loss_interval: Interval | None
    by_class: list[ClassQuality]
    curves: list[Curves]  # of the classes that are worth drawing
    # Only from rows that are at hand.
    calibration_slope: float | Absent | None = ABSENT
    calibration_slope_interval: Interval | Absent | None = ABSENT
    confidence: list[CalibrationBin] | Absent = ABSENT  # the calibration of the top label, with many classes
    # Only from the parties' totals.
    auc_of: list[str] | Absent = ABSENT  # the parties whose rows are behind it
    auc_within_parties: bool | Absent = ABSENT  # whether it is a mean of the parties' own AUCs
    log_loss_of: list[str] | Absent = ABSENT
    # Only in a run's `quality`.
    rates_log_loss: float | Absent | None = ABSENT  # of giving every row the classes' shares


# One model beside another


@dataclass(frozen=True, kw_only=True)
class Gain:
    """A paired difference between two models. Above 0 is better, also for log loss."""

    gain: float
    interval: Interval


@dataclass(frozen=True, kw_only=True)
class Comparison(Gain):
    """By one measure. The two levels are None where they would rest on other rows than the gain."""

    value: float | None  # of this model
    other: float | None
    word: str  # a verdict's


@dataclass(frozen=True, kw_only=True)
class Comparisons:
    accuracy: Comparison | None
    auc: Comparison | None
    log_loss: Comparison | None

    def by_measure(self) -> dict[str, Comparison]:
        """Those that could be made."""
        each = {ACCURACY: self.accuracy, AUC: self.auc, LOG_LOSS: self.log_loss}
        return {measure: comparison for measure, comparison in each.items() if comparison}


# A decision


@dataclass(frozen=True, kw_only=True)
class Threshold:
    """The one to use at these costs. The counts and costs are for 1,000 rows."""

    miss_cost: float
    alarm_cost: float
    threshold: float
    alarms: float  # true and false
    false_alarms: float
    false_alarms_interval: Interval
    misses: float
    misses_interval: Interval
    cost: float
    cost_without: float  # of flagging every row or none, whichever is less


@dataclass(frozen=True, kw_only=True)
class DecisionCurve:
    label: str  # the class to find
    rate: float  # its share of the rows
    recalibrated: bool  # whether the thresholds allow for probabilities that are clearly off
    thresholds: list[Threshold]
    risks: list[float]  # at which one would act
    net_benefit: list[float]


# An evaluation


@dataclass(frozen=True, kw_only=True)
class ModelDescription:
    outcome: str | None  # the label column
    kind: str  # in words, such as "the site model of north"
    version: int
    digest: str


@dataclass(frozen=True, kw_only=True)
class EvaluatedClass(ClassRecall):
    recall_interval: Interval
    precision_interval: Interval | None
    known: bool  # to the model
    cases: int  # the separate cases that have this label
    given: int  # those that the model gives it


@dataclass(frozen=True, kw_only=True)
class Subgroup:
    """The rows that have one value of a column, or one range of values."""

    value: str
    rows: int
    accuracy: float
    interval: Interval
    auc: float | None
    auc_interval: Interval | None
    log_loss: float | None
    log_loss_interval: Interval | None
    predicted: float | None  # these three are of the class `Breakdown.label`
    observed: float | None
    observed_interval: Interval | None


@dataclass(frozen=True, kw_only=True)
class Breakdown:
    column: str
    label: str | None  # the rarer class, if there are two
    subgroups: list[Subgroup]


@dataclass(frozen=True, kw_only=True)
class AgainstModel(Comparisons):
    model: ModelDescription  # the other one


@dataclass(frozen=True, kw_only=True)
class _Heading:
    """As the last base of a record, it puts these keys first."""

    format: int
    model: ModelDescription


@dataclass(frozen=True, kw_only=True)
class EvaluationResult(Quality, Accuracy, _Heading):
    """What `hmr evaluate --json` prints."""

    unlabelled: int  # rows that were left out
    classes: list[EvaluatedClass]
    confusion: list[ConfusionCell]
    cases: int  # the groups among the sampled rows
    measure: str  # whichever of accuracy and the AUC fits the outcome
    thresholds: dict[str, str]
    sampled_rows: int  # behind the intervals, curves, subgroups and comparisons
    by: list[Breakdown]
    against: AgainstModel | None
    decision: DecisionCurve | Absent = ABSENT  # only with costs
    importances: list[Importance] | Absent = ABSENT

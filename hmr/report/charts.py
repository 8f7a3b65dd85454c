"""Where the marks of each chart go. charts.html.j2 draws them."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from hmr.predict.records import CalibrationBin, Curves, DecisionCurve, Gain, Interval, Quality
from hmr.report import numbers
from hmr.report.records import Choice, CurvePoint, Period
from hmr_common.measures.judging import ACCURACY

Point = tuple[float, float]
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")  # Okabe and Ito's, for colour blindness
_MARGINS = 54, 16, 12, 42  # left, right, top and bottom


@dataclass(frozen=True)
class Axis:
    title: str
    low: float = 0
    high: float = 1
    in_percent: bool = True
    is_a_count: bool = False

    def share(self, value: float) -> float:
        return (min(max(value, self.low), self.high) - self.low) / (self.high - self.low)

    def ticks(self) -> list[tuple[float, str]]:
        length = self.high - self.low
        steps = (size * 10.0**power for power in range(0 if self.is_a_count else -4, 9) for size in (1, 2, 5))
        step = next(step for step in steps if length / step <= 6.001)
        values = [n * step for n in range(math.ceil(self.low / step - 1e-9), math.floor(self.high / step + 1e-9) + 1)]
        return [(value, f"{100 * value:g}%" if self.in_percent else f"{value:g}") for value in values]


@dataclass(frozen=True)
class Series:
    name: str
    colour: str
    points: list[Point]
    bars: list[tuple[Point, Point]]
    band: list[Point]


@dataclass
class Chart:
    title: str
    across: Axis
    up: Axis
    width: int = 400
    height: int = 330
    has_diagonal: bool = False
    has_dots: bool = False
    series: list[Series] = field(default_factory=list)

    def place(self, x: float, y: float) -> Point:
        left, right, top, bottom = _MARGINS
        across, up = self.across.share(x) * (self.width - left - right), self.up.share(y) * (self.height - top - bottom)
        return round(left + across, 1), round(self.height - bottom - up, 1)

    def add(self, name: str, points: Iterable[Point], ranges: Sequence[Interval] = (), as_band: bool = False) -> None:
        """`ranges` are the points' intervals, drawn as bars or as one band."""
        points = list(points)
        bars = [(self.place(x, low), self.place(x, high)) for (x, _), (low, high) in zip(points, ranges, strict=False)]
        band = [low for low, _ in bars] + [high for _, high in reversed(bars)]
        placed = [self.place(*point) for point in points]
        self.series.append(
            Series(name, COLOURS[len(self.series)], placed, [] if as_band else bars, band if as_band else [])
        )


def accuracy_by_examples(curve: Sequence[CurvePoint]) -> Chart | None:
    points: list[Point] = []
    intervals: list[Interval] = []
    most_examples = 0
    for point in curve:
        if point.accuracy is not None and point.interval:
            points.append((point.examples, point.accuracy))
            intervals.append(point.interval)
            most_examples = point.examples
    if not most_examples:
        return None
    floor = min(math.floor(10 * min(interval.low for interval in intervals)), 9) / 10
    across = Axis("examples sent", 0, most_examples, in_percent=False, is_a_count=True)
    chart = Chart("Accuracy against examples sent", across, Axis("accuracy", floor), 820, 250, has_dots=True)
    chart.add("", points, intervals, as_band=True)
    return chart


def of_choices(choices: Sequence[Choice]) -> Chart:
    """The paper's method is a curve over its examples. Every other choice is a level."""
    curve = [(choice.rows_sent, choice.accuracy) for choice in choices if choice.kind in ("plain", "paper")]
    most = max(curve[-1][0], 1)
    across = Axis("examples sent under the paper's method", 0, most, in_percent=False, is_a_count=True)
    floor = math.floor(10 * min(choice.accuracy for choice in choices)) / 10
    chart = Chart("Accuracy under each choice", across, Axis("accuracy", floor), 820, 340, has_dots=True)
    chart.add("the paper's method", curve)
    for choice in (choice for choice in choices if choice.kind != "paper"):
        chart.add(f"{choice.name}, {choice.accuracy:.1%}", [(0, choice.accuracy), (most, choice.accuracy)])
    return chart


def over_time(periods: Sequence[Period], measure: str) -> Chart | None:
    if len(periods) < 2:
        return None
    floor = min(math.floor(10 * min(period.interval.low for period in periods)), 9) / 10
    across = Axis(
        "period of the held-back rows, from the earliest", 0.7, periods[-1].number + 0.3, False, is_a_count=True
    )
    up = Axis(numbers.NAMES[measure], floor, in_percent=measure == ACCURACY)
    chart = Chart("model.hmr over time", across, up, 820, 250, has_dots=True)
    chart.add("", [(period.number, period.value) for period in periods], [period.interval for period in periods])
    return chart


def decision_curve(decision: DecisionCurve) -> Chart | None:
    if len(decision.risks) < 2:
        return None
    risks, rate = decision.risks, decision.rate
    across, up = Axis("risk at which you would act", 0, risks[-1]), Axis("net benefit", -0.2 * rate, 1.05 * rate)
    chart = Chart("Decision curve", across, up, 820, 280)
    chart.add("the model", zip(risks, decision.net_benefit, strict=True))
    fine = [step * risks[-1] / 100 for step in range(101)]
    flagging_all = [(risk, rate - (1 - rate) * risk / (1 - risk)) for risk in fine]
    chart.add("flag every row", [point for point in flagging_all if point[1] >= up.low])
    chart.add("flag none", [(0, 0), (risks[-1], 0)])
    return chart


def _roc(curves: Sequence[Curves]) -> Chart:
    chart = Chart("ROC curve", Axis("other rows flagged"), Axis("cases found"), has_diagonal=True)
    for each in curves:
        chart.add(each.label, [(0, 0), *zip(each.false_positive_rate, each.recall, strict=True)])
    return chart


def _precision_recall(curves: Sequence[Curves]) -> Chart:
    chart = Chart("Precision and recall", Axis("cases found"), Axis("flagged rows that are cases"))
    for each in curves:
        chart.add(each.label, zip(each.recall, each.precision, strict=True))
    return chart


def _calibration(bins_by_name: dict[str, list[CalibrationBin]], across: str, up: str) -> Chart:
    highest = max(max(each.predicted, each.interval.high) for bins in bins_by_name.values() for each in bins)
    top = next(end for end in (0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.6, 0.8, math.inf) if highest <= end)
    axes = Axis(across, 0, min(top, 1)), Axis(up, 0, min(top, 1))
    chart = Chart("Observed against predicted", *axes, has_diagonal=True, has_dots=True)
    for name, bins in bins_by_name.items():
        ranges = [each.interval for each in bins] if len(bins_by_name) == 1 else []
        chart.add(name, [(each.predicted, each.observed) for each in bins], ranges)
    return chart


def of_quality(quality: Quality | None, with_precision: bool = False) -> list[Chart]:
    """With many classes, one line for the probability of the answer stands in for a line for each class."""
    if not quality:
        return []
    curves = quality.curves
    charts = [_roc(curves), *([_precision_recall(curves)] if with_precision else [])] if curves else []
    if quality.confidence:
        return [
            *charts,
            _calibration({"": quality.confidence}, "probability of the likeliest class", "how often it is right"),
        ]
    by_class = {each.label: each.calibration for each in curves}
    return [*charts, _calibration(by_class, "predicted probability", "observed share")] if curves else []


def scale_of(gains: Iterable[Gain | None]) -> Axis:
    """One for a column of intervals. A very wide one runs off its end, with an arrow, or it would squeeze the rest."""
    known = [gain for gain in gains if gain]
    ends = sorted(max(map(abs, gain.interval)) for gain in known) or [0.0]
    widest_shown = max(2 * ends[len(ends) // 2], *(2 * abs(gain.gain) for gain in known), 0.2)
    most = 1.05 * max(0.02, min(ends[-1], widest_shown))
    lowest = min((gain.interval.low for gain in known), default=0)
    return Axis("", max(-most, min(lowest * 1.05, -most / 4)), most)

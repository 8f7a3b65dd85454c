"""From probabilities to a decision: the threshold that suits what a miss and a false alarm cost."""

import math
from collections import Counter
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from hmr.predict.curves import LEAST_ROWS
from hmr.predict.depth import calibration_line
from hmr.predict.metrics import wilson
from hmr.predict.records import DecisionCurve, Interval, Threshold
from hmr_common.errors import InputError
from hmr_common.measures.judging import LEAST_PROBABILITY, Answers
from hmr_common.rows import Array

USUAL_RATIOS = (1, 2, 5, 10, 20)  # of a miss's cost to a false alarm's
_CLEARLY_OFF = 4.6  # in log likelihood: chance gives a line with two free numbers this much once in 100 times
_CURVE_POINTS = 30


@dataclass(frozen=True)
class Costs:
    miss: float
    alarm: float
    label: str | None = None  # the class to find

    @staticmethod
    def parse(text: str) -> "Costs":
        label, _, numbers = text.rpartition("=")
        try:
            miss, alarm = map(float, numbers.split(","))
        except ValueError:
            miss = alarm = math.nan
        if not (0 < miss < math.inf and 0 < alarm < math.inf):
            raise InputError(
                f"--costs takes what a miss and a false alarm cost, both above 0, as in 10,1; not {text!r}"
            )
        return Costs(miss, alarm, label or None)


def is_a_handful(flagged: int, rows: int) -> bool:
    return 0 < min(flagged, rows - flagged) < LEAST_ROWS


def rarest(labels: Array, answers: Answers) -> str | None:
    """Of the classes that the model knows, and that some but not all of the rows have."""
    counts = Counter(labels.tolist())
    present = [label for label in answers.classes if 0 < counts[label] < len(labels)]
    return min(reversed(present), key=counts.__getitem__, default=None)


class Decisions:
    """Flagging rows for one class. `inside` marks those that have it."""

    def __init__(self, label: str, chances: Array, inside: Array, cases: int) -> None:
        self._label, self._chances, self._inside, self._cases = label, chances, inside, cases
        self._line = self._line_if_clearly_off()

    def _line_if_clearly_off(self) -> tuple[float, float] | None:
        """The intercept and slope that turn the model's log odds into these rows', unless 0 and 1 will do."""
        line = calibration_line(self._chances, self._inside)
        if line is None or line.slope <= 0:
            return None
        log_odds = logit(self._chances.clip(LEAST_PROBABILITY, 1 - LEAST_PROBABILITY))
        signs = np.where(self._inside, 1, -1)
        losses = [np.logaddexp(0, -signs * each).mean() for each in (log_odds, line.intercept + line.slope * log_odds)]
        return (line.intercept, line.slope) if self._cases * (losses[0] - losses[1]) > _CLEARLY_OFF else None

    def _threshold_at(self, risk: float) -> float:
        """The model's probability at which a row has that true risk, to three digits."""
        intercept, slope = self._line or (0, 1)
        return float(f"{expit((logit(risk) - intercept) / slope):.3g}")

    def _per_1000(self, rows: Array) -> tuple[float, Interval]:
        low, high = wilson(rows.mean() * self._cases, self._cases)
        return 1000 * float(rows.mean()), Interval(1000 * low, 1000 * high)

    def for_costs(self, miss: float, alarm: float) -> Threshold:
        """Flagging a row with risk p costs (1 - p) * alarm, and passing it p * miss. At the threshold they tie."""
        threshold = self._threshold_at(alarm / (miss + alarm))
        flagged, inside = self._chances >= threshold, self._inside
        false_alarms, alarms_interval = self._per_1000(flagged & ~inside)
        misses, misses_interval = self._per_1000(~flagged & inside)
        return Threshold(
            miss_cost=miss,
            alarm_cost=alarm,
            threshold=threshold,
            alarms=1000 * float(flagged.mean()),
            false_alarms=false_alarms,
            false_alarms_interval=alarms_interval,
            misses=misses,
            misses_interval=misses_interval,
            cost=miss * misses + alarm * false_alarms,
            cost_without=1000 * float(min(miss * inside.mean(), alarm * (~inside).mean())),
        )

    def curve(self, thresholds: list[Threshold]) -> DecisionCurve:
        """Net benefit is the cases found, less the false alarms times the risk's odds (Vickers and Elkin, 2006)."""
        inside, rate = self._inside, float(self._inside.mean())
        asked = max(each.alarm_cost / (each.miss_cost + each.alarm_cost) for each in thresholds)
        risks, benefits, last = [], [], -LEAST_ROWS
        for risk in np.linspace(0, min(max(5 * rate, 1.2 * asked), 0.95), _CURVE_POINTS + 1)[1:]:
            flagged = self._chances >= self._threshold_at(risk)
            # A small step, or a small end, would show how single rows fared.
            if abs(flagged.sum() - last) >= LEAST_ROWS and not is_a_handful(int(flagged.sum()), len(flagged)):
                last = flagged.sum()
                risks.append(round(float(risk), 4))
                benefits.append(float((flagged & inside).mean() - (flagged & ~inside).mean() * risk / (1 - risk)))
        return DecisionCurve(
            label=self._label,
            rate=rate,
            recalibrated=self._line is not None,
            thresholds=thresholds,
            risks=risks,
            net_benefit=benefits,
        )


def decide(labels: Array, answers: Answers, cases: int, label: str, costs: list[Costs]) -> DecisionCurve:
    decisions = Decisions(label, answers.chance_of(label), labels == label, cases)
    return decisions.curve([decisions.for_costs(each.miss, each.alarm) for each in costs])

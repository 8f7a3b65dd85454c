"""All that labelled rows say of a model's probabilities: intervals, each class against the rest, and curves."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from hmr.predict import curves
from hmr.predict.metrics import wilson
from hmr.predict.records import ClassQuality, Interval, ProbabilityMetrics, Quality
from hmr_common.measures import ranking
from hmr_common.measures.estimates import Estimate, from_influence
from hmr_common.measures.judging import AUC, LEAST_PROBABILITY, LOG_LOSS, Answers, Cases
from hmr_common.names import sorted_labels
from hmr_common.rows import Array

_NEWTON_STEPS = 30


class Line(NamedTuple):
    intercept: float
    slope: float
    influence: Array  # how far each row moves the slope


def value_of(estimate: Estimate | None) -> float | None:
    return estimate.value if estimate else None


def interval_of(estimate: Estimate | None, least: float = 0, most: float = np.inf) -> Interval | None:
    return Interval(*estimate.within(least, most)) if estimate else None


def of_class(label: str, chances: Array, inside: Array, groups: Array | None = None) -> ClassQuality:
    """One class against the rest. Both sides must have rows."""
    side = Cases(np.where(inside, "in", "out"), groups, classes=["in"])
    area = side.judge(Answers.of(np.c_[chances, 1 - chances], ["in", "out"])).level(AUC)
    assert area
    precision = ranking.average_precision(ranking.counts_by_score(chances, inside))
    cases, everyone = side.count(inside), side.count()
    return ClassQuality(
        label=label,
        auc=area.value,
        auc_interval=Interval(*area.within(0, 1)),
        auc_error=area.error,
        average_precision=precision,
        # It is a mean over the class's cases, and varies about as a share of them does (Boyd and others, 2013).
        average_precision_interval=wilson(precision * cases, cases),
        predicted=float(chances.mean()),
        observed=float(inside.mean()),
        observed_interval=wilson(inside.mean() * everyone, everyone),
    )


def calibration_line(chances: Array, inside: Array) -> Line | None:
    """A logistic fit of the outcome to the predicted log odds (Cox, 1958).

    None where the scores part the two sides completely, or do not vary.
    """
    log_odds = logit(chances.clip(LEAST_PROBABILITY, 1 - LEAST_PROBABILITY))
    ours, theirs = log_odds[inside], log_odds[~inside]
    if ours.min() >= theirs.max() or ours.max() <= theirs.min():
        return None
    x, weights = np.c_[np.ones(len(inside)), log_odds], np.array([logit(inside.mean()), 0.0])
    for _ in range(_NEWTON_STEPS):
        fitted = expit(x @ weights)
        inverse = np.linalg.pinv((x.T * fitted * (1 - fitted)) @ x)
        step = inverse @ x.T @ (inside - fitted)
        weights += step / max(1.0, np.abs(step[1]))  # a longer step can overshoot
        if np.abs(step).max() < 1e-6:
            return Line(float(weights[0]), float(weights[1]), x @ inverse[1] * (inside - fitted))
    return None


def _calibration_slope(cases: Cases, answers: Answers) -> Estimate | None:
    """The classes' slopes, each weighted by its rows. Two classes have the same one."""
    slope, influence, rows = 0.0, np.zeros(len(cases.groups)), 0
    for label, inside in cases.ranked.items():
        if fit := calibration_line(answers.chance_of(label), inside):
            slope += inside.sum() * fit.slope
            influence += inside.sum() * fit.influence
            rows += inside.sum()
    return from_influence(float(slope / rows), influence / rows, cases.groups) if rows else None


def in_depth(labels: Array, answers: Answers, groups: Array | None = None) -> Quality:
    """Everything but the calibration error, which `with_metrics` adds."""
    cases = Cases(labels, groups, classes=answers.classes)
    judged, enough = cases.judge(answers), Cases(labels, groups, curves.LEAST_ROWS, answers.classes)
    by_class = [
        of_class(label, answers.chance_of(label), cases.ranked[label], cases.groups)
        for label in sorted_labels(cases.ranked)
    ]
    drawn = curves.worth_drawing([each for each in by_class if each.label in enough.ranked], len(answers.classes))
    has_many = len(answers.classes) > curves.MOST_CURVES and len(labels) >= curves.LEAST_ROWS
    is_right = Answers.of(answers.probabilities, answers.classes).labels == labels  # whatever the thresholds
    auc = judged.level(AUC)
    log_loss = judged.level(LOG_LOSS)
    slope = _calibration_slope(enough, answers)
    return Quality(
        auc=value_of(auc),
        auc_interval=interval_of(auc, most=1),
        log_loss=value_of(log_loss),
        log_loss_interval=interval_of(log_loss),
        calibration_error=None,
        calibration_slope=value_of(slope),
        calibration_slope_interval=interval_of(slope, least=-np.inf),
        by_class=by_class,
        curves=[curves.curves(each.label, answers.chance_of(each.label), cases.ranked[each.label]) for each in drawn],
        confidence=curves.calibration(answers.probabilities.max(axis=1), is_right) if has_many else [],
    )


def with_metrics(quality: Quality, metrics: ProbabilityMetrics) -> Quality:
    return replace(quality, auc=metrics.auc, log_loss=metrics.log_loss, calibration_error=metrics.calibration_error)

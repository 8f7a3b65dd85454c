"""All that labelled rows say of a model's probabilities: intervals, each class against the rest, and curves."""

from typing import Any

import numpy as np
from scipy.special import expit, logit

from hmr.predict import curves
from hmr.predict.metrics import wilson
from hmr_common.measures import ranking
from hmr_common.measures.estimates import Estimate, from_influence
from hmr_common.measures.judging import AUC, LEAST_PROBABILITY, LOG_LOSS, Answers, Cases
from hmr_common.names import sorted_labels
from hmr_common.rows import Array

Figures = dict[str, Any]
_NEWTON_STEPS = 30


def with_interval(name: str, estimate: Estimate | None, least: float = 0, most: float = np.inf) -> Figures:
    return {name: estimate and estimate.value, f"{name}_interval": estimate and estimate.within(least, most)}


def of_class(label: str, chances: Array, inside: Array, groups: Array | None = None) -> Figures:
    """One class against the rest. Both sides must have rows."""
    side = Cases(np.where(inside, "in", "out"), groups, classes=["in"])
    area = side.judge(Answers.of(np.c_[chances, 1 - chances], ["in", "out"])).level(AUC)
    assert area
    precision = ranking.average_precision(ranking.counts_by_score(chances, inside))
    cases, everyone = side.count(inside), side.count()
    return {
        "label": label,
        **with_interval(AUC, area, most=1),
        "auc_error": area.error,
        "average_precision": precision,
        # It is a mean over the class's cases, and varies about as a share of them does (Boyd and others, 2013).
        "average_precision_interval": wilson(precision * cases, cases),
        "predicted": float(chances.mean()),
        "observed": float(inside.mean()),
        "observed_interval": wilson(inside.mean() * everyone, everyone),
    }


def _slope(chances: Array, inside: Array) -> tuple[float, Array] | None:
    """Of a logistic fit of the outcome to the predicted log odds (Cox, 1958), with each row's influence on it.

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
            return float(weights[1]), x @ inverse[1] * (inside - fitted)
    return None


def _calibration_slope(cases: Cases, answers: Answers) -> Estimate | None:
    """The classes' slopes, each weighted by its rows. Two classes have the same one."""
    slope, influence, rows = 0.0, np.zeros(len(cases.groups)), 0
    for label, inside in cases.ranked.items():
        if fit := _slope(answers.chance_of(label), inside):
            slope += inside.sum() * fit[0]
            influence += inside.sum() * fit[1]
            rows += inside.sum()
    return from_influence(float(slope / rows), influence / rows, cases.groups) if rows else None


def in_depth(labels: Array, answers: Answers, groups: Array | None = None) -> Figures:
    cases = Cases(labels, groups, classes=answers.classes)
    judged, enough = cases.judge(answers), Cases(labels, groups, curves.LEAST_ROWS, answers.classes)
    by_class = [
        of_class(label, answers.chance_of(label), cases.ranked[label], cases.groups)
        for label in sorted_labels(cases.ranked)
    ]
    drawn = curves.worth_drawing([each for each in by_class if each["label"] in enough.ranked], len(answers.classes))
    has_many = len(answers.classes) > curves.MOST_CURVES and len(labels) >= curves.LEAST_ROWS
    is_right = Answers.of(answers.probabilities, answers.classes).labels == labels  # whatever the thresholds
    return {
        **with_interval(AUC, judged.level(AUC), most=1),
        **with_interval(LOG_LOSS, judged.level(LOG_LOSS)),
        **with_interval("calibration_slope", _calibration_slope(enough, answers), least=-np.inf),
        "by_class": by_class,
        "curves": [curves.curves(c["label"], answers.chance_of(c["label"]), cases.ranked[c["label"]]) for c in drawn],
        "confidence": curves.calibration(answers.probabilities.max(axis=1), is_right) if has_many else [],
    }

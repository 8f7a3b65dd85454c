"""`quality` on all the parties' held-back rows, from their totals."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from hmr.predict import curves
from hmr.predict.depth import of_class, with_interval
from hmr_common.measures import ranking
from hmr_common.measures.bands import RISKS, Bands, band_of
from hmr_common.measures.estimates import Estimate
from hmr_common.measures.judging import AUC, LOG_LOSS
from hmr_common.measures.scorecard import FINAL, RATES, Scorecard
from hmr_common.measures.totals import HeldBackTotals
from hmr_common.rows import Array

Figures = dict[str, Any]
_MOST_DISTORTION = 0.02  # between the AUC that is reported and the area under the curve that is drawn


def scorecard_of(totals: HeldBackTotals) -> Scorecard:
    return Scorecard.of(each.measurement for each in totals.figures)


def _by_class(totals: HeldBackTotals, classes: Sequence[str]) -> list[Bands]:
    """Of two classes, only the second was given."""
    if len(classes) != 2 or not totals.bands:
        return list(totals.bands)
    second = totals.bands[0]
    first = Bands(label=classes[0], inside=second.outside[::-1], outside=second.inside[::-1], noise=second.noise[::-1])
    return [first, second]


def _auc_of(chances: Array, inside: Array) -> float:
    bands = band_of(chances)
    return ranking.auc(np.array([np.bincount(bands[side], minlength=len(RISKS)) for side in (~inside, inside)])) or 0.0


def _from_bands(totals: HeldBackTotals, classes: Sequence[str], worth: float) -> Figures | None:
    """`worth` is the share of the rows that count as separate cases."""
    by_class, areas, rows, are_faithful = [], [], {}, True
    for bands in _by_class(totals, classes):
        chances, inside = rows[bands.label] = bands.as_rows()
        if (area := bands.auc()) and 0 < inside.sum() < len(inside):
            areas.append(Estimate(area.value, area.error / math.sqrt(worth), area.freedom))
            are_faithful &= abs(_auc_of(chances, inside) - area.value) <= _MOST_DISTORTION
            likelier_than_not = {"rows": int(inside.sum()), "recall": float((chances[inside] > 0.5).mean())}
            noised = with_interval(AUC, areas[-1], most=1) | {"auc_error": areas[-1].error}
            by_class.append(of_class(bands.label, chances, inside) | noised | likelier_than_not)
    if not areas:
        return None
    if not are_faithful:  # a curve must have whole counts, and then shows the noise more than the model
        by_class = []
    # Each pair of rows is in the AUCs of two classes, which doubles the variance of their mean.
    variance = min(len(areas), 2) * sum(area.error**2 for area in areas) / len(areas) ** 2
    mean = Estimate(float(np.mean([area.value for area in areas])), math.sqrt(variance))
    return {
        **with_interval(AUC, mean, most=1),
        "auc_of": list(totals.banded),
        "auc_within_parties": False,
        "by_class": by_class,
        "curves": [curves.curves(c["label"], *rows[c["label"]]) for c in curves.worth_drawing(by_class, len(classes))],
    }


def _at_most(estimate: Estimate | None, most: float) -> Estimate | None:
    """Noise can take a figure past what it can be."""
    return estimate and Estimate(min(max(estimate.value, 0), most), estimate.error, estimate.freedom)


def pooled_quality(totals: HeldBackTotals, classes: Sequence[str], worth: float) -> Figures | None:
    """Where bands cover under half of the rows, the AUC is the mean of those that the parties measured at home."""
    card = scorecard_of(totals)
    if not (loss := card.get(LOG_LOSS, FINAL)):
        return None
    banded, compared = (sum(totals.rows.get(name, 0) for name in names) for names in (totals.banded, totals.compared))
    from_bands = _from_bands(totals, classes, worth) if 2 * banded >= compared else None
    within_parties = with_interval(AUC, _at_most(card.get(AUC, FINAL), 1), most=1) | {
        "auc_of": list(totals.ranked),
        "auc_within_parties": True,
        "by_class": [],
        "curves": [],
    }
    rates = card.get(LOG_LOSS, RATES)
    return {
        **(from_bands or within_parties),
        **with_interval(LOG_LOSS, _at_most(loss, math.inf)),
        "log_loss_of": list(totals.compared),
        "rates_log_loss": rates and max(rates.value, 0),
        "calibration_error": None,
    }

"""`quality` on all the parties' held-back rows, from their totals."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hmr.predict import curves
from hmr.predict.depth import interval_of, of_class, value_of
from hmr.predict.records import ClassQuality, Interval, Quality
from hmr_common.measures import ranking
from hmr_common.measures.bands import RISKS, Bands, band_of
from hmr_common.measures.estimates import Estimate
from hmr_common.measures.judging import AUC, LOG_LOSS
from hmr_common.measures.scorecard import FINAL, RATES, Scorecard
from hmr_common.measures.totals import HeldBackTotals
from hmr_common.rows import Array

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


def auc_only(auc: Estimate | None, parties: Sequence[str], within_parties: bool = False) -> Quality:
    """What is known from the totals of those parties, if that is an AUC and no more."""
    return Quality(
        auc=value_of(auc),
        auc_interval=interval_of(auc, most=1),
        auc_of=list(parties),
        auc_within_parties=within_parties,
        log_loss=None,
        log_loss_interval=None,
        log_loss_of=[],
        rates_log_loss=None,
        calibration_error=None,
        by_class=[],
        curves=[],
    )


def _of_banded_class(label: str, chances: Array, inside: Array, auc: Estimate) -> ClassQuality:
    """The AUC is that of the bands, whose error allows for their noise. The rest is of the rows made from them."""
    return replace(
        of_class(label, chances, inside),
        auc=auc.value,
        auc_interval=Interval(*auc.within(0, 1)),
        auc_error=auc.error,
        rows=int(inside.sum()),
        recall=float((chances[inside] > 0.5).mean()),
    )


def _from_bands(totals: HeldBackTotals, classes: Sequence[str], worth: float) -> Quality | None:
    """`worth` is the share of the rows that count as separate cases."""
    by_class, areas, rows, are_faithful = [], [], {}, True
    for bands in _by_class(totals, classes):
        chances, inside = rows[bands.label] = bands.as_rows()
        if (area := bands.auc()) and 0 < inside.sum() < len(inside):
            areas.append(Estimate(area.value, area.error / math.sqrt(worth), area.freedom))
            are_faithful &= abs(_auc_of(chances, inside) - area.value) <= _MOST_DISTORTION
            by_class.append(_of_banded_class(bands.label, chances, inside, areas[-1]))
    if not areas:
        return None
    if not are_faithful:  # a curve must have whole counts, and then shows the noise more than the model
        by_class = []
    # Each pair of rows is in the AUCs of two classes, which doubles the variance of their mean.
    variance = min(len(areas), 2) * sum(area.error**2 for area in areas) / len(areas) ** 2
    mean = Estimate(float(np.mean([area.value for area in areas])), math.sqrt(variance))
    drawn = [curves.curves(each.label, *rows[each.label]) for each in curves.worth_drawing(by_class, len(classes))]
    return replace(auc_only(mean, totals.banded), by_class=by_class, curves=drawn)


def _at_most(estimate: Estimate | None, most: float) -> Estimate | None:
    """Noise can take a figure past what it can be."""
    return estimate and Estimate(min(max(estimate.value, 0), most), estimate.error, estimate.freedom)


def pooled_quality(totals: HeldBackTotals, classes: Sequence[str], worth: float) -> Quality | None:
    """Where bands cover under half of the rows, the AUC is the mean of those that the parties measured at home."""
    card = scorecard_of(totals)
    loss = _at_most(card.get(LOG_LOSS, FINAL), math.inf)
    if not loss:
        return None
    banded, compared = (sum(totals.rows.get(name, 0) for name in names) for names in (totals.banded, totals.compared))
    from_bands = _from_bands(totals, classes, worth) if 2 * banded >= compared else None
    within_parties = auc_only(_at_most(card.get(AUC, FINAL), 1), totals.ranked, within_parties=True)
    rates = card.get(LOG_LOSS, RATES)
    return replace(
        from_bands or within_parties,
        log_loss=loss.value,
        log_loss_interval=interval_of(loss),
        log_loss_of=list(totals.compared),
        rates_log_loss=max(rates.value, 0) if rates else None,
    )

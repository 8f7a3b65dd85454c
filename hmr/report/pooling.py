"""`quality` on all the parties' held-back rows, from the figures and bands in their tallies."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from hmr.predict import curves
from hmr.predict.depth import of_class, with_interval
from hmr_common.measures.bands import as_rows
from hmr_common.measures.estimates import Estimate
from hmr_common.measures.judging import AUC, LOG_LOSS
from hmr_common.measures.scorecard import FINAL, RATES, Scorecard, pooled
from hmr_common.protocol.messages import Band, Tally
from hmr_common.rows import Array

Figures = dict[str, Any]


def scorecards(tallies: Mapping[str, Tally]) -> dict[str, Scorecard]:
    return {name: Scorecard.of(t.measured_rows, t.measurements) for name, t in tallies.items() if t.measured_rows}


def _rows_by_class(bands: Sequence[Band], classes: Sequence[str]) -> dict[str, tuple[Array, Array]]:
    """Made-up rows for each class that has bands on both sides. Of two classes, only one was given."""
    found = {}
    for label in classes:
        if len({band.inside for band in bands if band.label == label}) == 2:
            found[label] = as_rows([band for band in bands if band.label == label])
    if len(classes) == 2 and classes[1] in found:
        chances, inside = found[classes[1]]
        return {classes[0]: (1 - chances, ~inside)} | found
    return found


def _mean_auc(by_class: Sequence[Figures], worth: float) -> Estimate:
    """`worth` is the share of the rows that count as separate cases."""
    # Each pair of rows is in the AUCs of two classes, which doubles the variance of their mean.
    variance = min(len(by_class), 2) * sum(each["auc_error"] ** 2 for each in by_class) / len(by_class) ** 2
    return Estimate(float(np.mean([each[AUC] for each in by_class])), math.sqrt(variance / worth))


def _from_bands(tallies: Mapping[str, Tally], classes: Sequence[str]) -> Figures | None:
    rows = _rows_by_class([band for tally in tallies.values() for band in tally.bands], classes)
    if not rows:
        return None
    cases = sum(min(tally.held_back_groups or math.inf, tally.measured_rows) for tally in tallies.values())
    worth = cases / sum(tally.measured_rows for tally in tallies.values())
    by_class = [of_class(label, *sides) for label, sides in rows.items()]
    return {
        **with_interval(AUC, _mean_auc(by_class, worth), most=1),
        "auc_of": list(tallies),
        "auc_within_parties": False,
        "by_class": by_class,
        "curves": [curves.curves(c["label"], *rows[c["label"]]) for c in curves.worth_drawing(by_class, len(classes))],
    }


def _within_parties(cards: Mapping[str, Scorecard]) -> Figures:
    area = pooled(cards.values(), AUC, FINAL)
    ranked = [name for name, card in cards.items() if card.get(AUC, FINAL)]
    return with_interval(AUC, area, most=1) | {
        "auc_of": ranked,
        "auc_within_parties": True,
        "by_class": [],
        "curves": [],
    }


def pooled_quality(tallies: Mapping[str, Tally], classes: Sequence[str]) -> Figures | None:
    """Where bands cover under half of the rows, the AUC is the mean of those that the parties measured at home."""
    cards = {name: card for name, card in scorecards(tallies).items() if card.get(LOG_LOSS, FINAL)}
    if not cards:
        return None
    banded = {name: tally for name, tally in tallies.items() if tally.bands and name in cards}
    are_most = 2 * sum(cards[name].rows for name in banded) >= sum(card.rows for card in cards.values())
    rates = pooled(cards.values(), LOG_LOSS, RATES)
    return {
        **((_from_bands(banded, classes) if are_most else None) or _within_parties(cards)),
        **with_interval(LOG_LOSS, pooled(cards.values(), LOG_LOSS, FINAL)),
        "log_loss_of": list(cards),
        "rates_log_loss": rates and rates.value,
        "calibration_error": None,
    }

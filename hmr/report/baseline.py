"""Whether the model beats the plainest answer: naming the commonest class for every row."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from hmr.predict.records import Interval, Quality
from hmr.report.records import Baseline, RunResult
from hmr_common.measures.judging import DOMINANT_SHARE, USEFUL_AUC
from hmr_common.rows import Array

_ROOM_FOR_USE = 0.1  # an interval that reaches this far above a useless figure leaves it open that the model is good
_DO_NOT_USE = "Do not use it as it is. Check the label column, and whether the other columns say anything about it."


class _Auc(NamedTuple):
    value: float
    interval: Interval


def of_counts(rows_by_class: Counter[str], rows: int, quality: Quality | None) -> Baseline | None:
    """`quality` has the model's own AUC."""
    if not rows_by_class or not rows:
        return None
    label, count = rows_by_class.most_common(1)[0]
    return Baseline(
        label=label,
        accuracy=count / rows,
        model_auc=quality.auc if quality else None,
        model_auc_interval=quality.auc_interval if quality else None,
    )


def entropy(labels: Array) -> float:
    """The log loss of giving every row the classes' shares."""
    shares = np.unique(labels, return_counts=True)[1] / len(labels)
    return float(-shares @ np.log(shares))


def has_a_rare_outcome(commonest: Baseline) -> bool:
    return commonest.accuracy >= DOMINANT_SHARE


def _auc_at_hand(result: RunResult, plain: Baseline) -> _Auc | None:
    """The model's AUC. A party's own rows stand in where the shared figures have none."""
    if plain.model_auc is not None and plain.model_auc_interval:
        return _Auc(plain.model_auc, plain.model_auc_interval)
    own = result.own_rows
    if own and own.final.auc is not None and own.final.auc_interval:
        return _Auc(own.final.auc, own.final.auc_interval)
    return None


def warning(result: RunResult) -> str:
    """Empty if the model is clearly right more often, or clearly ranks the rows, or nothing was measured.

    It says not to use a model only where the intervals rule a good one out.
    """
    final, plain = result.final, result.commonest
    if not final or not plain or final.interval.low > plain.accuracy:
        return ""
    is_rare_outcome = has_a_rare_outcome(plain)
    ranking = _auc_at_hand(result, plain)
    # Parties whose labels are coded differently rank well too, so that counts only for labels that they all have.
    have_the_same_labels = len({frozenset(party.classes) for party in result.parties}) == 1
    share = f"about {plain.accuracy:.0%}, by the noised counts" if result.private else f"{plain.accuracy:.1%}"
    said = (
        f"model.hmr is not clearly better than always answering {plain.label!r}: it is right on "
        f"{final.accuracy:.1%} of the rows, and that answer on {share}."
    )
    score_more = "Score it on more rows, with `hmr evaluate`, before you rely on it."
    if ranking and (is_rare_outcome or have_the_same_labels):
        auc = ranking.value
        low, high = ranking.interval
        if auc >= USEFUL_AUC and low > 0.5:
            return ""
        said += f" Its AUC is {auc:.2f} ({low:.2f} to {high:.2f}), where guessing gives 0.5."
        if auc >= USEFUL_AUC or high >= USEFUL_AUC + _ROOM_FOR_USE:
            return f"{said} These rows are too few to show whether it is of use. {score_more}"
    elif is_rare_outcome:
        return (
            f"Accuracy cannot show whether model.hmr is of use, since it is not clearly better than always answering "
            f"{plain.label!r}, as is usual where one class has most rows. Check its AUC in a party's own report, or "
            "with `hmr evaluate`, before you use it."
        )
    has_a_lead = final.accuracy - plain.accuracy > 0.5 / final.rows**0.5  # a standard error at most
    if has_a_lead or (not ranking and final.interval.high > plain.accuracy + _ROOM_FOR_USE):
        return f"{said} Any lead could be chance on only {final.rows:,} rows. {score_more}"
    return f"{said} {_DO_NOT_USE}"

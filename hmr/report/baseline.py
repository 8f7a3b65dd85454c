"""Whether the model beats the plainest answer: naming the commonest class for every row."""

from collections import Counter
from typing import Any

import numpy as np

from hmr.predict.metrics import DOMINANT_SHARE
from hmr_common.rows import Array
from hmr_party.state.shared import Shared

Figures = dict[str, Any]

_USEFUL_AUC = 0.6


def of_counts(rows_by_class: Counter[str], rows: int, auc: float | None) -> Figures | None:
    """For result.json. `auc` is the model's own."""
    if not rows_by_class or not rows:
        return None
    label, count = rows_by_class.most_common(1)[0]
    return {"label": label, "accuracy": count / rows, "model_auc": auc}


def of_held_back_rows(shared: Shared, quality: Figures | None) -> Figures | None:
    """Each party counts only its own commonest class. Where those differ, the bands tell more, if all gave some."""
    counts = shared.status.comparable(-1)
    tallies = {name: tally for name, tally in shared.tallies.items() if name in counts and tally.commonest}
    by_class: Counter[str] = Counter()
    for tally in tallies.values():
        by_class[tally.commonest] += tally.commonest_rows
    rows = sum(count.rows for count in counts.values())
    if quality and len(by_class) > 1 and set(counts) <= set(quality["auc_of"]):
        by_class |= Counter({each["label"]: round(each["observed"] * rows) for each in quality["by_class"]})
    return of_counts(by_class, rows, quality["auc"] if quality else None)


def of_noised_counts(shared: Shared) -> Figures | None:
    by_class: Counter[str] = Counter()
    for own in shared.released.values():
        by_class.update(dict(zip(own.classes, own.class_rows, strict=False)))
    return of_counts(by_class, by_class.total(), None)


def entropy(labels: Array) -> float:
    """The log loss of giving every row the classes' shares."""
    shares = np.unique(labels, return_counts=True)[1] / len(labels)
    return float(-shares @ np.log(shares))


def has_a_rare_outcome(commonest: Figures | None) -> bool:
    return commonest is not None and commonest["accuracy"] >= DOMINANT_SHARE


def _ranks_beyond_chance(result: Figures) -> bool:
    """Parties whose labels are coded differently pass this too, so it counts only for labels that they all have."""
    is_shared = len({frozenset(party["classes"]) for party in result["parties"]}) == 1
    interval = result["quality"] and result["quality"]["auc_interval"]
    return bool(is_shared and interval and interval[0] > 0.5)


def warning(result: Figures) -> str:
    """Empty if the model is clearly right more often, or ranks a rare outcome, or nothing was measured."""
    final, plain = result["final"], result.get("commonest")
    if not final or not plain or final["interval"][0] > plain["accuracy"]:
        return ""
    is_rare_outcome, auc = has_a_rare_outcome(plain), plain["model_auc"]
    if auc is None and (own := result.get("own_rows")):
        auc = own["final"]["auc"]
    if auc is not None and auc >= _USEFUL_AUC and (is_rare_outcome or _ranks_beyond_chance(result)):
        return ""
    advice = "Do not use it as it is. Check the label column, and whether the other columns say anything about it."
    if final["rows"] * (final["accuracy"] - plain["accuracy"]) > final["rows"] ** 0.5 / 2:  # a standard error at most
        advice = f"Its lead could be chance on only {final['rows']:,} rows. Score it on more before you rely on it."
    elif is_rare_outcome and auc is None:
        return (
            f"Accuracy cannot show whether model.hmr is of use, since it is not clearly better than always answering "
            f"{plain['label']!r}, as is usual for a rare outcome. Check its AUC in a party's own report, or with "
            "`hmr evaluate`, before you use it."
        )
    share = f"about {plain['accuracy']:.0%}, by the noised counts" if result["private"] else f"{plain['accuracy']:.1%}"
    return (
        f"model.hmr is not clearly better than always answering {plain['label']!r}: it is right on "
        f"{final['accuracy']:.1%} of the rows, and that answer on {share}. {advice}"
    )

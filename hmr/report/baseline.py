"""Whether the model beats the plainest answer: naming the commonest class for every row."""

from collections import Counter
from typing import Any

from hmr_party.state.shared import Shared

Figures = dict[str, Any]

# Where nearly all rows have one class, few models are right more often. One that ranks the rows still has its use.
_DOMINANT_SHARE = 0.75
_USEFUL_AUC = 0.6


def of_counts(rows_by_class: Counter[str], rows: int, auc: float | None) -> Figures | None:
    """For result.json. `auc` is the model's own."""
    if not rows_by_class or not rows:
        return None
    label, count = rows_by_class.most_common(1)[0]
    return {"label": label, "accuracy": count / rows, "model_auc": auc}


def of_held_back_rows(shared: Shared) -> Figures | None:
    """Each party counts only its own commonest class, so the accuracy may be too low."""
    counts = shared.status.comparable(-1)
    tallies = {name: tally for name, tally in shared.tallies.items() if name in counts and tally.commonest}
    by_class: Counter[str] = Counter()
    for tally in tallies.values():
        by_class[tally.commonest] += tally.commonest_rows
    areas = [(tally.auc, counts[name].rows) for name, tally in tallies.items() if tally.auc is not None]
    auc = sum(area * rows for area, rows in areas) / sum(rows for _, rows in areas) if areas else None
    return of_counts(by_class, sum(count.rows for count in counts.values()), auc)


def of_noised_counts(shared: Shared) -> Figures | None:
    by_class: Counter[str] = Counter()
    for own in shared.released.values():
        by_class.update(dict(zip(own.classes, own.class_rows, strict=False)))
    return of_counts(by_class, by_class.total(), None)


def ranking(result: Figures) -> str:
    """What a model of a rare outcome is worth, which its accuracy cannot show. Empty for any other."""
    plain = result.get("commonest")
    if not plain or plain["accuracy"] < _DOMINANT_SHARE or plain["model_auc"] is None:
        return ""
    return (
        f"Always answering {plain['label']!r} is right on {plain['accuracy']:.1%} of the rows, so judge model.hmr by "
        f"how its probabilities rank them. Its AUC is about {plain['model_auc']:.2f}, where 0.5 is guessing."
    )


def warning(result: Figures) -> str:
    """Empty if the model is clearly right more often, or ranks a rare outcome, or nothing was measured."""
    final, plain = result["final"], result.get("commonest")
    if not final or not plain or final["interval"][0] > plain["accuracy"]:
        return ""
    is_rare_outcome, auc = plain["accuracy"] >= _DOMINANT_SHARE, plain["model_auc"]
    if is_rare_outcome and auc is not None and auc >= _USEFUL_AUC:
        return ""
    advice = "Do not use it as it is. Check the label column, and whether the other columns say anything about it."
    if final["rows"] * (final["accuracy"] - plain["accuracy"]) > final["rows"] ** 0.5 / 2:  # a standard error at most
        advice = f"Its lead could be chance on only {final['rows']:,} rows. Score it on more before you rely on it."
    elif is_rare_outcome and auc is None:
        advice = (
            "Its probabilities may still rank the rare cases. Check their AUC with `hmr evaluate` before you use it."
        )
    share = f"about {plain['accuracy']:.0%}, by the noised counts" if result["private"] else f"{plain['accuracy']:.1%}"
    return (
        f"model.hmr is not clearly better than always answering {plain['label']!r}: it is right on "
        f"{final['accuracy']:.1%} of the rows, and that answer on {share}. {advice}"
    )

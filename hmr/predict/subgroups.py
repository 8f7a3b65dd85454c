"""`hmr evaluate --by`: the figures for each value of a column."""

from collections import Counter
from itertools import pairwise
from typing import Any

import numpy as np

from hmr.predict.curves import LEAST_ROWS
from hmr.predict.depth import with_interval
from hmr.predict.metrics import wilson
from hmr_common.measures.judging import ACCURACY, AUC, LOG_LOSS, Answers, Cases
from hmr_common.measures.scorecard import LEAST_CASES
from hmr_common.names import label_key, label_number, sorted_labels
from hmr_common.rows import Array

Figures = dict[str, Any]
MISSING, OTHERS = "(missing)", "(all others)"
_MOST_NUMBERS = 12  # a column with more is an amount, and is cut into quarters
_MOST_SUBGROUPS = 60


def _quarters(numbers: dict[str, float], rows: Counter[str]) -> dict[str, str]:
    """The edges are rounded to two digits of the spread, so that they read well and are no row's own value."""
    amounts = np.repeat(list(numbers.values()), [rows[text] for text in numbers])
    quartiles = np.quantile(amounts, [0.25, 0.5, 0.75])
    digits = 1 - int(np.floor(np.log10(np.ptp(quartiles) or np.ptp(amounts))))
    edges = np.unique(quartiles.round(digits)) + 0.0
    words = [f"{edge:.{max(digits, 0)}f}" for edge in edges]
    names = [f"under {words[0]}", *(f"{a} to under {b}" for a, b in pairwise(words))]
    names.append(f"{words[-1]} or more")
    return {
        text: names[np.searchsorted(edges, numbers[text], "right")] for text in sorted(numbers, key=numbers.__getitem__)
    }


def by_period(values: Array, days: Array) -> Array:
    """A column of many dates as years, or as quarters if those are few. `days` is NaN where a cell is no date."""
    present = values != ""
    if (
        len(set(values)) <= _MOST_NUMBERS
        or np.isnan(days[present]).any()
        or None not in map(label_number, values[present])
    ):
        return values
    years, months = np.divmod(np.floor(days[present]).astype("datetime64[D]").astype("datetime64[M]").astype(int), 12)
    periods = values.copy()
    quarter = "" if np.ptp(years) > 2 else ", quarter {}"
    periods[present] = [f"{1970 + y}{quarter.format(m // 3 + 1)}" for y, m in zip(years, months, strict=True)]
    return periods


def _names(cells: Array) -> dict[str, str]:
    """For each cell, its subgroup, in the order in which they are shown. Case and spaces tell none apart."""
    rows = Counter(cells.tolist())
    present = [text for text, _ in rows.most_common() if text]
    numbers = {text: float(number) for text in present if (number := label_number(text)) is not None}
    if len(numbers) == len(present) and len(set(numbers.values())) > _MOST_NUMBERS:
        names = _quarters(numbers, rows)
    else:
        spellings = {label_key(text): text for text in reversed(present)}  # the commonest wins
        names = {text: spellings[label_key(text)] for text in sorted_labels(present)}
    return names | {text: MISSING for text in rows if text not in names}


def _members(cells: Array, groups: Array) -> dict[str, Array]:
    """Small subgroups are merged until the merged one is not small. It could be worked out from the total."""
    names = _names(cells)
    rows: dict[str, list[int]] = {name: [] for name in names.values()}
    for row, cell in enumerate(cells):
        rows[names[cell]].append(row)
    sizes = {name: len(set(groups[own])) for name, own in rows.items()}
    others: list[int] = []
    for name in sorted(sizes, key=sizes.__getitem__):
        is_shown = sizes[name] >= LEAST_ROWS and len(rows) <= _MOST_SUBGROUPS
        if is_shown and (not others or len(set(groups[others])) >= LEAST_ROWS):
            break
        others += rows.pop(name)
    return {name: np.array(own) for name, own in (rows | {OTHERS: others}).items() if own}


def _figures(labels: Array, answers: Answers, groups: Array, rarest: str) -> Figures:
    cases = Cases(labels, groups, LEAST_CASES, answers.classes)
    judged, count = cases.judge(answers), cases.count()
    right, observed = float((answers.labels == labels).mean()), float((labels == rarest).mean())
    return {
        "rows": len(labels),
        ACCURACY: right,
        "interval": wilson(right * count, count),
        **with_interval(AUC, judged.level(AUC), most=1),
        **with_interval(LOG_LOSS, judged.level(LOG_LOSS)),
        "predicted": float(answers.chance_of(rarest).mean()) if rarest else None,
        "observed": observed if rarest else None,
        "observed_interval": wilson(observed * count, count) if rarest else None,
    }


def of(column: str, cells: Array, labels: Array, answers: Answers, groups: Array | None) -> Figures:
    """With two classes, `label` is the rarer, whose rates are `observed` and `predicted`."""
    groups = np.arange(len(labels)) if groups is None else groups
    rarest = min(answers.classes, key=lambda label: (labels == label).sum()) if len(answers.classes) == 2 else ""
    found = [
        {"value": name} | _figures(labels[rows], answers[rows], groups[rows], rarest)
        for name, rows in _members(cells, groups).items()
    ]
    return {"column": column, "label": rarest or None, "subgroups": found}

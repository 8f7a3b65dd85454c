"""`hmr evaluate --by`: the figures for each value of a column."""

from collections import Counter
from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from hmr.predict.curves import LEAST_ROWS
from hmr.predict.depth import interval_of, value_of
from hmr.predict.metrics import wilson
from hmr.predict.records import Breakdown, Subgroup
from hmr_common.data.cells import rules
from hmr_common.data.readers.columns import by_key, missing_codes
from hmr_common.measures.judging import AUC, LOG_LOSS, Answers, Cases
from hmr_common.measures.scorecard import LEAST_CASES
from hmr_common.names import column_key, label_key, sorted_labels
from hmr_common.rows import Array
from hmr_common.settings import Reading

MISSING, OTHERS = "(missing)", "(all others)"
_MOST_NUMBERS = 12  # a column with more is an amount, and is cut into quarters
_MOST_SUBGROUPS = 60
_LEAST_READ = 0.95  # of the cells, for a column to be numbers or dates


class _Cut(NamedTuple):
    """How a column's values fall into subgroups."""

    names: list[str]
    places: Array  # for each value, its place among the names


def _quarters(amounts: Array) -> _Cut:
    """The edges are rounded to two digits of the spread, so that they read well."""
    quartiles = np.quantile(amounts, [0.25, 0.5, 0.75])
    digits = 1 - int(np.floor(np.log10(np.ptp(quartiles) or np.ptp(amounts))))
    edges = np.unique(quartiles.round(digits))
    words = [f"{edge:z.{max(digits, 0)}f}" for edge in edges]
    names = [f"under {words[0]}", *(f"{a} to under {b}" for a, b in pairwise(words)), f"{words[-1]} or more"]
    return _Cut(names, np.searchsorted(edges, amounts, "right"))


def _periods(days: Array) -> _Cut:
    """Years, or their quarters if they are few."""
    months = np.floor(days).astype("datetime64[D]").astype("datetime64[M]").astype(int)
    if np.ptp(months // 12) > 2:
        years, places = np.unique(months // 12, return_inverse=True)
        return _Cut([str(1970 + year) for year in years], places)
    quarters, places = np.unique(months // 3, return_inverse=True)
    return _Cut([f"{1970 + quarter // 4}, quarter {quarter % 4 + 1}" for quarter in quarters], places)


def _categories(values: Array) -> _Cut:
    """Case does not tell them apart, and the commonest spelling is shown."""
    keys = {text: label_key(text) for text, _ in reversed(Counter(values.tolist()).most_common())}
    names = sorted_labels({key: text for text, key in keys.items()}.values())
    places = {keys[name]: place for place, name in enumerate(names)}
    return _Cut(names, np.array([places[keys[text]] for text in values], int))


def _rows_by_name(column: str, cells: Array, reading: Reading) -> dict[str, Array]:
    """In the order in which they are shown. A few stray cells among numbers or dates count as missing."""
    texts, codes = pa.array(cells, pa.string()), missing_codes(column, reading)
    values = rules.spelt(texts, codes, words=True, even_spaces=True)
    known = values != ""
    cut: Callable[[Array], _Cut] = _categories
    if len(set(values[known])) > _MOST_NUMBERS and by_key(reading.types).get(column_key(column)) != "text":
        amounts = rules.numbers(texts, codes, "." if reading.decimal == "," else ",", "", False)
        orders = {True, False}.intersection(*map(rules.orders_of, set(values[known])))
        days = rules.dates(texts, codes, orders.pop() if len(orders) == 1 else reading.day_first)
        for read, cutter in ((amounts, _quarters), (days, _periods)):
            if np.isfinite(read).sum() >= _LEAST_READ * known.sum() and np.ptp(read[np.isfinite(read)]):
                values, known, cut = read, np.isfinite(read), cutter
                break
    names, places = cut(values[known])
    order = np.flatnonzero(known)[np.argsort(places, kind="stable")]
    members = np.split(order, np.bincount(places, minlength=len(names)).cumsum()[:-1])
    return dict(zip(names, members, strict=False)) | {MISSING: np.flatnonzero(~known)}


def _merged(members: dict[str, Array], groups: Array) -> dict[str, Array]:
    """Small subgroups are merged until the merged one is not small. It could be worked out from the total."""
    rows = {name: own.tolist() for name, own in members.items()}
    sizes = {name: len(set(groups[own])) for name, own in rows.items()}
    others: list[int] = []
    for name in sorted(sizes, key=sizes.__getitem__):
        is_shown = sizes[name] >= LEAST_ROWS and len(rows) <= _MOST_SUBGROUPS
        if is_shown and (not others or len(set(groups[others])) >= LEAST_ROWS):
            break
        others += rows.pop(name)
    return {name: np.array(own) for name, own in (rows | {OTHERS: others}).items() if own}


def _subgroup(value: str, labels: Array, answers: Answers, groups: Array, rarest: str) -> Subgroup:
    cases = Cases(labels, groups, LEAST_CASES, answers.classes)
    judged, count = cases.judge(answers), cases.count()
    right, observed = float((answers.labels == labels).mean()), float((labels == rarest).mean())
    auc = judged.level(AUC)
    log_loss = judged.level(LOG_LOSS)
    return Subgroup(
        value=value,
        rows=len(labels),
        accuracy=right,
        interval=wilson(right * count, count),
        auc=value_of(auc),
        auc_interval=interval_of(auc, most=1),
        log_loss=value_of(log_loss),
        log_loss_interval=interval_of(log_loss),
        predicted=float(answers.chance_of(rarest).mean()) if rarest else None,
        observed=observed if rarest else None,
        observed_interval=wilson(observed * count, count) if rarest else None,
    )


def of(column: str, cells: Array, reading: Reading, labels: Array, answers: Answers, groups: Array | None) -> Breakdown:
    groups = np.arange(len(labels)) if groups is None else groups
    rarest = min(answers.classes, key=lambda label: (labels == label).sum()) if len(answers.classes) == 2 else ""
    found = [
        _subgroup(name, labels[rows], answers[rows], groups[rows], rarest)
        for name, rows in _merged(_rows_by_name(column, cells, reading), groups).items()
    ]
    return Breakdown(column=column, label=rarest or None, subgroups=found)

"""Columns that give the label away, such as a sampling weight, or one that is filled in after the outcome."""

from collections.abc import Iterator

import numpy as np

from hmr_common.rows import NUMBERS, TEXTS, Array, Labelled
from hmr_common.schema import Schema

_MOST_ROWS = 2000
_LEAST_CHANGES = 15  # that chance would give, or a clean column shows nothing
_MOST_CHANGES = 0.05  # as a share of those
_LEAST_MARKED = 10  # rows
_COVERED = 0.98


def _columns(data: Labelled, schema: Schema) -> Iterator[tuple[str, Array]]:
    """Each as numbers, with infinity for a gap. Of a date only the gaps count, since a lasting label follows time."""
    for place, column in enumerate(schema.numbers):
        cells = data.rows.inputs[NUMBERS][:, place]
        yield column.name, np.where(np.isnan(cells), np.inf, 0 if column.type == "date" else cells)
    for place, column in enumerate(schema.texts):
        cells = data.rows.inputs[TEXTS][:, place]
        yield column.name, np.where(cells == "", np.inf, np.unique(cells, return_inverse=True)[1])


def _marked_class(cells: Array, y: Array) -> tuple[int, Array] | None:
    """For a column of two values, the one class that all the rows with the higher value have, and those rows."""
    marked = cells == cells.max()
    is_flag = (marked | (cells == cells.min())).all()
    if is_flag and _LEAST_MARKED <= marked.sum() < len(y) and len(np.unique(y[marked])) == 1:
        return int(y[marked][0]), marked
    return None


def _is_filled_in_for_one_class(cells: Array, y: Array) -> bool:
    """Whether its values, or else its gaps, are all in one class, and in most of that class's rows."""
    found = (_marked_class(side, y) for side in (np.isfinite(cells), ~np.isfinite(cells)))
    return any(marked[y == label].mean() > 0.5 for label, marked in filter(None, found))


def find_giveaways(training: Labelled, schema: Schema, rng: np.random.Generator) -> list[str]:
    """Name the columns that sort the labels all but perfectly, or else the flags that do so together.

    Among a few of the classes, one honest measurement often tells them apart. So at a party that lacks some classes,
    only a column with about one value for each class counts.
    """
    data = training[rng.permutation(len(training))[:_MOST_ROWS]]  # shuffled, so that equal cells stand in any order
    y, shares = data.y, np.bincount(data.y) / len(data)
    by_chance = len(y) * (1 - shares @ shares)  # changes of label from one row to the next
    if by_chance < _LEAST_CHANGES:
        return []
    classes = np.count_nonzero(shares)
    has_every_class = classes == len(schema.classes)
    alone, flags, covered = [], [], np.zeros(len(y), bool)
    for name, cells in _columns(data, schema):
        order = np.argsort(cells, kind="stable")
        changes = np.count_nonzero(np.diff(y[order])) - (classes - 1)
        values = np.count_nonzero(cells[order][1:] != cells[order][:-1]) + 1
        sorts_the_labels = changes <= _MOST_CHANGES * by_chance and (has_every_class or values <= classes + 1)
        if sorts_the_labels or (has_every_class and _is_filled_in_for_one_class(cells, y)):
            alone.append(name)
        elif has_every_class and (found := _marked_class(cells, y)):
            flags.append(name)
            covered |= found[1]
    # The other columns of a one-hot outcome mark every row but those of one class.
    if not alone and flags and (left := y[~covered]).size:
        of_the_rest = y != np.bincount(left).argmax()
        return flags if covered[of_the_rest].mean() >= _COVERED else []
    return alone or flags

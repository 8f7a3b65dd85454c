"""Rows that are not independent: they are close in the file or in time, or share a value such as a patient's id.

Theory of operation. Held-back rows are drawn at random, so each may have a neighbour among the training rows. New
cases have none. Each way of being neighbours gives a key by which the rows sort. A quick test asks whether rows that
then stand side by side are alike. Only if they are, the party's model is trained again without whole blocks of
neighbours, and scored on those. If it does far worse there than on random rows, the held-back figures flatter it.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from hmr_common.measures.flattery import Cause, Flattery
from hmr_common.measures.judging import ACCURACY, AUC, Answers, Cases
from hmr_common.rows import NUMBERS, TEXTS, Array, Labelled
from hmr_common.schema import Schema
from hmr_party.rows import holdout

Fit = Callable[[Array, Array], Answers]  # trains on the first places among the rows, and answers for the second

_LEAST_ROWS, _MOST_ROWS = 100, 3000
_LEAST_VALUES = 20  # of a column that may name cases. With fewer it is a category
_LARGEST_GROUP = 0.1  # as a share of the rows
_ALIKE_LABELS = 0.4  # the share of the disagreements by chance that neighbours do not have
_ALIKE_CELLS = 0.4  # neighbours' squared difference, as a share of that of any two rows of their class
_DEVIATIONS = 4.0  # many keys are tried
_FOLDS, _BLOCKS_A_FOLD = 3, 8
_ENOUGH_FOR_ONE_FOLD = 900  # rows
_LEAST_FALL = 0.05  # in accuracy or AUC


@dataclass(frozen=True)
class _Way:
    cause: Cause
    column: str
    keys: Array


def _agree_far_more(labels_agree: Array, by_chance: float) -> bool:
    if not len(labels_agree) or by_chance >= 1:
        return False
    excess, error = labels_agree.mean() - by_chance, np.sqrt(by_chance * (1 - by_chance) / len(labels_agree))
    return bool(excess > max(_ALIKE_LABELS * (1 - by_chance), _DEVIATIONS * error))


def _names_cases(keys: Array, y: Array, shuffled: Array) -> bool:
    """Whether rows with the same key agree far more than rows with the next key do, as those of a measurement would."""
    order = shuffled[np.argsort(keys[shuffled], kind="stable")]
    y, (_, starts, sizes) = y[order], np.unique(keys[order], return_index=True, return_counts=True)
    group = np.repeat(np.arange(len(sizes)), sizes)
    paired = np.flatnonzero(np.diff(group) == 0)  # rows that have the same key as the row after
    if len(sizes) < _LEAST_VALUES or sizes.max() > _LARGEST_GROUP * len(y) or len(paired) < 0.2 * len(y):
        return False
    # Both figures are for the same rows, since a measurement's common values may be surer of the label than its rare.
    following = (group[paired] + 1) % len(sizes)
    others = starts[following] + paired % sizes[following]
    return _agree_far_more(y[paired] == y[paired + 1], float(np.mean(y[paired] == y[others])))


def _codes(data: Labelled, schema: Schema) -> Iterator[tuple[str, Array]]:
    """The columns of text or of whole numbers, with many values. A gap is a value of its own."""
    own = -1.5 - np.arange(len(data))
    for place, column in enumerate(schema.numbers):
        cells = data.rows.inputs[NUMBERS][:, place]
        first = cells[:_MOST_ROWS][~np.isnan(cells[:_MOST_ROWS])]
        if column.type == "number" and (first % 1 == 0).all() and len(np.unique(first)) >= _LEAST_VALUES:
            yield column.name, np.where(np.isnan(cells), own, cells)
    for place, column in enumerate(schema.texts):
        cells = data.rows.inputs[TEXTS][:, place]
        if len(set(cells[:_MOST_ROWS])) >= _LEAST_VALUES:
            yield column.name, np.where(cells == "", own, np.unique(cells.astype(str), return_inverse=True)[1])


def _is_sorted_by_one(steps: Array) -> bool:
    """Whether some column only rises or only falls, and not evenly as a clock does."""
    moves = np.nan_to_num(steps)
    rises, falls = (moves > 0).mean(axis=0), (moves < 0).mean(axis=0)
    is_monotone = (np.minimum(rises, falls) < 0.02) & (np.maximum(rises, falls) > 0.1)
    return bool((is_monotone & (moves.std(axis=0) > 0.5 * np.abs(moves.mean(axis=0)))).any())


def _follow_each_other(order: Array, y: Array, numbers: Array, is_sorted_by_class: bool) -> bool:
    """Whether rows are like the one before, in their labels, or in most columns within a class."""
    order = order[-_MOST_ROWS:]
    y, numbers, shares = y[order], numbers[order], np.bincount(y[order]) / len(order)
    by_class = np.argsort(y, kind="stable")
    is_one_class = np.diff(y[by_class]) == 0
    steps = np.diff(numbers[by_class], axis=0)[is_one_class]
    is_sorted_by_a_column = _is_sorted_by_one(steps)
    if is_sorted_by_class and is_sorted_by_a_column:
        return False
    if not (is_sorted_by_class or is_sorted_by_a_column) and _agree_far_more(y[1:] == y[:-1], float(shares @ shares)):
        return True
    any_order = np.lexsort((np.random.default_rng(0).random(len(y)), y))
    near = np.nansum(steps**2, axis=0)
    far = np.nansum(np.diff(numbers[any_order], axis=0)[is_one_class] ** 2, axis=0)
    return bool((far > 0).any() and np.median(near[far > 0] / far[far > 0]) < _ALIKE_CELLS)


def _suspects(data: Labelled, schema: Schema, left_out: Mapping[str, Array]) -> Iterator[_Way]:
    """The ways in which neighbours are alike, the most telling first."""
    y, shuffled = data.y, np.random.default_rng(0).permutation(len(data))
    for name, keys in (*left_out.items(), *_codes(data, schema)):
        if _names_cases(keys, y, shuffled):
            yield _Way("group", name, keys)
    cells = data.rows.inputs.get(NUMBERS, np.zeros((len(y), 0), np.float32))
    is_date = np.array([column.type == "date" for column in schema.numbers], bool)
    for place in np.flatnonzero(is_date):
        order = shuffled[np.argsort(np.nan_to_num(cells[shuffled, place], nan=-np.inf), kind="stable")]
        if _follow_each_other(order, y, cells[:, ~is_date], is_sorted_by_class=False):
            yield _Way("time", schema.numbers[place].name, order.argsort())
    is_sorted_by_class = int(np.count_nonzero(np.diff(y))) < 2 * len(np.unique(y))
    if _follow_each_other(np.arange(len(y)), y, cells[:, ~is_date], is_sorted_by_class):
        within_class = holdout.rank_within(y) / np.bincount(y)[y]
        yield _Way("order", "", within_class if is_sorted_by_class else np.arange(len(y)))


def _blocks(way: _Way) -> tuple[Array, Array]:
    """Places among the rows, in the order of their folds, and the block of neighbours that each is in."""
    if way.cause == "group":
        groups = np.unique(way.keys, return_inverse=True)[1]
        places = np.argsort(holdout.lots(groups.astype(np.uint64), 0), kind="stable")[:_MOST_ROWS]
        return places, np.r_[0, np.cumsum(np.diff(groups[places]) != 0)]
    places = np.argsort(way.keys, kind="stable")[-_MOST_ROWS:]
    return places, np.arange(len(places)) * _FOLDS * _BLOCKS_A_FOLD // len(places)


def _measured(way: _Way, labels: Array, together: Array, measure: str, fit: Fit) -> Flattery | None:
    """Rows are scored twice: with their neighbours among the training rows, and without."""
    places, blocks = _blocks(way)
    by_lot = (holdout.lots(together[places], 1) * _FOLDS).astype(int)
    if len(np.unique(by_lot)) < _FOLDS:
        return None

    def scored(folds: Array, count: int) -> tuple[Array, Answers]:
        """Which of the places are in the first so many folds, and their answers."""
        inside = [np.flatnonzero(folds == fold) for fold in range(count)]
        return np.concatenate(inside), Answers.join([fit(np.delete(places, each), places[each]) for each in inside])

    _, answers = scored(blocks * _FOLDS // (blocks.max() + 1), _FOLDS)  # these folds are in order
    drawn, beside = scored(by_lot, _FOLDS if len(places) < _ENOUGH_FOR_ONE_FOLD else 1)
    cases = Cases(labels[places[drawn]], together[places[drawn]])
    near, fall = cases.judge(beside).level(measure), cases.judge(beside).gain_over(cases.judge(answers[drawn]), measure)
    apart = Cases(labels[places], blocks).judge(answers).level(measure)
    if not (near and apart and fall) or fall.low < _LEAST_FALL / 2 or near.value - apart.value < _LEAST_FALL:
        return None
    return Flattery(
        cause=way.cause,
        column=way.column,
        measure=measure,
        near=near.value,
        apart=apart.value,
        interval=apart.within(0, 1),
    )


def find_flattery(
    data: Labelled, together: Array, schema: Schema, left_out: Mapping[str, Array], fit: Fit
) -> Flattery | None:
    """`data` are training rows in the file's order, and `together` their keys, as every random split goes by them."""
    if len(data) < _LEAST_ROWS or len(np.unique(data.y)) < 2:
        return None
    labels, measure = np.array(schema.classes, object)[data.y], AUC if len(schema.classes) == 2 else ACCURACY

    tried: set[Cause] = set()
    for way in _suspects(data, schema, left_out):
        if way.cause not in tried:  # each try trains several times
            tried.add(way.cause)
            if found := _measured(way, labels, together, measure, fit):
                return found
    return None

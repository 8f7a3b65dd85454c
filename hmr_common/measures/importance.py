"""The columns that matter to a model: how much its log loss rises when one column is shuffled (Breiman, 2001)."""

from collections.abc import Callable, Collection

import numpy as np

from hmr_common.measures.estimates import Estimate
from hmr_common.records import Record
from hmr_common.rows import NUMBERS, TEXTS, VECTORS, Array, Rows
from hmr_common.schema import Schema

_LEAST_ROWS, _MOST_COLUMNS, _SHOWN = 24, 50, 12
_FLOOR = 1e-3  # so that a few confident mistakes do not decide the order

Place = tuple[str, slice]  # an input, and the part of it that a column fills


class Importance(Record):
    column: str
    rise: float  # in log loss
    interval: tuple[float, float]


def _places(schema: Schema, rows: Rows) -> dict[str, Place]:
    places = {column.name: (NUMBERS, slice(n, n + 1)) for n, column in enumerate(schema.numbers)}
    places |= {column.name: (TEXTS, slice(n, n + 1)) for n, column in enumerate(schema.texts)}
    width = rows.inputs[VECTORS].shape[1] // len(schema.prose) if schema.prose else 0
    return places | {column.name: (VECTORS, slice(n * width, (n + 1) * width)) for n, column in enumerate(schema.prose)}


def _likeliest(places: dict[str, Place], rows: Rows, probabilities: Array) -> Collection[str]:
    """In a wide table, only the numbers are tried that go most closely with some class's probability."""
    if len(places) <= _MOST_COLUMNS:
        return places
    centred = probabilities - probabilities.mean(axis=0)

    def closeness(name: str) -> float:
        kind, part = places[name]
        if kind != NUMBERS:
            return np.inf
        cells = np.nan_to_num(rows.inputs[kind][:, part.start].astype(float))
        return float(np.linalg.norm((cells - cells.mean()) @ centred) / (cells.std() + 1e-30))

    return sorted(places, key=closeness, reverse=True)[:_MOST_COLUMNS]


def importances(
    rows: Rows, schema: Schema, predict: Callable[[Rows], Array], probabilities: Array, targets: Array, most_rows: int
) -> list[Importance]:
    """The largest first. `probabilities` are what `predict` gives for the rows, and it is asked for about `most_rows`.

    `targets` has the same shape, with each row's true class. Given the probabilities in their place, this is the rise
    that the model itself expects, which takes far fewer rows to measure.
    """
    if len(rows) < _LEAST_ROWS or not (places := _places(schema, rows)):
        return []
    names, rng = list(_likeliest(places, rows, probabilities)), np.random.default_rng(0)
    picked = rng.permutation(len(rows))[: max(most_rows // len(names), _LEAST_ROWS)]
    donors = rng.integers(len(rows), size=len(picked))
    shuffled = []
    for kind, part in map(places.__getitem__, names):
        shuffled.append(rows[picked])
        shuffled[-1].inputs[kind][:, part] = rows.inputs[kind][donors, part]
    after = predict(Rows.join(shuffled)).reshape(len(names), len(picked), -1)
    rises = (targets[picked] * (np.log(probabilities[picked] + _FLOOR) - np.log(after + _FLOOR))).sum(axis=2)
    found = []
    for name, each in zip(names, rises, strict=True):
        rise = Estimate(float(each.mean()), float(each.std(ddof=1)) / np.sqrt(len(each)), len(each) - 1)
        found.append(Importance(column=name, rise=rise.value, interval=(rise.low, rise.high)))
    return sorted(found, key=lambda each: -each.rise)[:_SHOWN]

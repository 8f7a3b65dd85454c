"""A table's rows as vectors. It holds rounded means and common categories, never a cell."""

from collections import Counter

import numpy as np

from hmr_common.data.dataset import most_categories
from hmr_common.graphs.building import Graph
from hmr_common.names import column_key
from hmr_common.rows import NUMBERS, TEXTS, Array, Rows
from hmr_common.scales import Scales
from hmr_common.schema import Schema
from hmr_common.settings import Policy

_CLIP = 1e3
_OFF_GRID = 0.4837  # keeps a centre from falling on a round number, which could be a real cell


def _two_digits(values: Array) -> Array:
    return np.array([float(f"{value:.1e}") for value in values])


def common_categories(cells: Array, least: int, rows: int = 0) -> list[set[str]]:
    """The spellings of each category that enough rows have, for a model of that many `rows`. Case does not count."""
    spellings = Counter(cells)
    counts: Counter[str] = Counter()
    for spelling, count in spellings.items():
        counts[spelling.lower()] += count
    ranked = sorted((key for key in counts if counts[key] >= least), key=lambda key: (-counts[key], key))
    kept = sorted(ranked[: most_categories(rows or len(cells))])
    groups = {key: {key, key.upper(), key.title(), key.capitalize()} for key in kept}
    for spelling, count in spellings.items():
        if spelling.lower() in groups and (count >= least or spelling.lower() != spelling != spelling.upper()):
            groups[spelling.lower()].add(spelling)
    return list(groups.values())


class TableEncoder:
    """Standardised numbers, a flag for each column that has gaps, and one-hot categories.

    Features are ordered by name, so that the order of a file's columns changes nothing.
    """

    _logged: Array = np.zeros(1, bool)  # which columns are read as their logarithms

    def __init__(self, schema: Schema, own: Rows, shareable: Rows, policy: Policy) -> None:
        """Means, spreads, gaps and categories come from the `shareable` rows alone, and only from enough of them.

        A column that has enough own values, and too few shareable ones, is read as its logarithm, which needs neither.
        """
        least = policy.min_summary_rows
        names: list[str] = []
        if schema.numbers:
            x = np.ma.masked_invalid(shareable.inputs[NUMBERS][:: max(1, len(shareable) // 200_000)].astype(np.float64))
            x = x if len(x) else np.ma.masked_invalid(np.full((1, x.shape[1]), np.nan))
            known = x.count(axis=0) >= least
            x[:, ~known] = np.ma.masked
            mean, spread = np.ma.filled(x.mean(axis=0), 0), np.ma.filled(x.std(axis=0), 0)
            scale = _two_digits(np.where(spread > 1e-6 * np.abs(mean), spread, np.maximum(np.abs(mean), 1)))
            self._centre = ((np.floor(4 * mean / scale) + _OFF_GRID) * scale / 4).astype(np.float32)
            # A column that is empty here has no known scale, so only its flag is used.
            present = (~np.isnan(own.inputs[NUMBERS])).sum(axis=0)
            self._logged = ~known & (present >= (least if len(own) >= least else 1))
            self._factor = np.where(known | self._logged, 1 / scale, 0).astype(np.float32)
            gaps = np.where(known, np.isnan(shareable.inputs[NUMBERS]).any(axis=0), ~self._logged)
            self._gaps = np.flatnonzero(gaps)
            keys = [column_key(column.name) for column in schema.numbers]
            names += [f"{'number' if used else 'unused'}:{key}" for key, used in zip(keys, self._factor, strict=True)]
            names += [f"gap:{keys[place]}" for place in self._gaps]
        self._codes: list[dict[str, int]] = []
        for place, column in enumerate(schema.texts):
            groups = common_categories(shareable.inputs[TEXTS][:, place], policy.min_category_rows, len(own))
            self._codes.append({spelling: code for code, group in enumerate(groups) for spelling in sorted(group)})
            names += [f"text:{column_key(column.name)}={min(group).lower()}" for group in groups]
        self._order = np.argsort(names, kind="stable")
        self.names = [names[place] for place in self._order] or ["unused:"]

    @property
    def scales(self) -> Scales | None:
        if not hasattr(self, "_centre"):  # the table has no numbers
            return None
        gaps = np.isin(np.arange(len(self._centre)), self._gaps)
        return Scales.of(self._centre, np.where(self._logged, 0, self._factor), gaps)

    def __call__(self, rows: Rows) -> Array:
        if not len(self._order):
            return np.zeros((len(rows), 1), np.float32)
        parts = []
        if NUMBERS in rows.inputs:
            gaps = np.isnan(x := rows.inputs[NUMBERS])
            if self._logged.any():
                x = np.where(self._logged, np.sign(x) * np.log(np.abs(x) + 1), x)
            parts += [np.where(gaps, 0, (x - self._centre) * self._factor).clip(-_CLIP, _CLIP), gaps[:, self._gaps]]
        for place, codes in enumerate(self._codes):
            found = np.array([codes.get(cell, -1) for cell in rows.inputs[TEXTS][:, place]])
            parts.append(found[:, None] == np.arange(len(set(codes.values()))))
        return np.hstack(parts, dtype=np.float32)[:, self._order]

    def emit(self, graph: Graph) -> str:
        if not len(self._order):
            return graph.filled(1, 0.0)
        parts = []
        if NUMBERS in graph.shapes:
            gaps = graph.op("IsNaN", NUMBERS)
            x = NUMBERS
            if self._logged.any():
                size = graph.op("Log", graph.op("Add", graph.op("Abs", x), 1.0))
                x = graph.op("Where", self._logged, graph.op("Mul", graph.op("Sign", x), size), x)
            scaled = graph.op("Mul", graph.op("Sub", x, self._centre), self._factor)
            parts.append(graph.op("Clip", graph.op("Where", gaps, 0.0, scaled), -_CLIP, _CLIP))
            parts += [graph.columns(graph.floats(gaps), self._gaps)] if len(self._gaps) else []
        parts += [
            graph.one_hot(graph.columns(TEXTS, [place]), codes) for place, codes in enumerate(self._codes) if codes
        ]
        return graph.columns(graph.op("Concat", *parts, axis=1), self._order)

"""The view in which gates see a table. Every party builds the same one, from all the sketches."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from hmr_common import limits
from hmr_common.graphs.building import ML, Graph
from hmr_common.graphs.runtime import EMBEDDING, SCORES
from hmr_common.kinds.catalogue import kind_of
from hmr_common.names import column_key
from hmr_common.rows import NUMBERS, TEXTS, Array
from hmr_common.schema import Schema
from hmr_party.learners.damping import emit_damped
from hmr_party.methods.gates.sketch import Sketch

_MOST_NUMBERS = 128  # columns; a gate that reads more is slower, and tells the parties apart no better
_DENSE_SHARE, _WIDE_RANGE = 0.9, 20
_NORMAL_DECILES = 2.56  # standard deviations between a normal distribution's first and last decile


class CommonView:
    """Scaled numbers, one-hot categories, and a flag for each column that has gaps at some party.

    Features are in the order of their columns' names. `column_of` numbers the table column behind each feature.
    """

    def __init__(
        self,
        schema: Schema,
        sketches: Sequence[Sketch],
        rows: Sequence[int],
        barred: Collection[str],
        most: int = limits.GATE_WIDTH,
        most_numbers: int = _MOST_NUMBERS,
    ) -> None:
        self._schema = schema
        levels = {
            place: [np.array(sketch.numbers[place].levels) for sketch in sketches]
            for place, column in enumerate(schema.numbers)
            if column_key(column.name) not in barred
        }
        varied = {place: each for place, each in levels.items() if len(np.unique(np.concatenate(each))) > 1}
        kept = _most_telling(varied, rows, min(most_numbers, most // 2))
        self.levels = {place: varied[place] for place in kept}  # each party's, for the numbers that it reads
        sparse = {place: _is_sparse(varied[place]) for place in kept}
        self._scales = {place: _scale(varied[place], rows, sparse[place]) for place in kept}  # centres and spreads
        self._is_sparse = np.array(list(sparse.values()))
        usable = [place for place, column in enumerate(schema.texts) if column_key(column.name) not in barred]
        self._number_gaps = [place for place in self._scales if any(s.numbers[place].gaps for s in sketches)]
        self._text_gaps = [place for place in usable if any(s.texts[place].gaps for s in sketches)]
        room = most - len(self._scales) - len(self._number_gaps) - len(self._text_gaps)
        self._codes = _codes(sketches, rows, usable, max(room, 0))
        names = [schema.numbers[place].name for place in (*self._scales, *self._number_gaps)]
        names += [schema.texts[place].name for place in self._text_gaps]
        flags = np.arange(len(self._scales), len(names))
        names += [schema.texts[place].name for place, codes in self._codes.items() for _ in set(codes.values())]
        keys = np.array([column_key(name) for name in names], str)
        self._order = np.argsort(keys, kind="stable")
        self.column_of: Array = np.unique(keys, return_inverse=True)[1][self._order]
        self.is_gap_flag: Array = np.isin(self._order, flags)

    @property
    def width(self) -> int:
        return len(self._order)

    def emit(self, graph: Graph) -> str:
        """A missing cell's features are 0, and its flag is 1."""
        parts = []
        if self._scales:
            centre, spread = np.array(list(self._scales.values())).T
            cells = graph.columns(NUMBERS, self._scales)
            scaled = graph.op("Clip", graph.op("Div", graph.op("Sub", cells, centre), spread), -1e4, 1e4)
            features = emit_damped(graph, scaled)
            if self._is_sparse.any():
                bounded = graph.op("Mul", graph.op("Softsign", scaled), 2.0)
                features = graph.op("Where", self._is_sparse, bounded, features)
            parts.append(graph.op("Where", graph.op("IsNaN", cells), 0.0, features))
        if self._number_gaps:
            parts.append(graph.floats(graph.op("IsNaN", graph.columns(NUMBERS, self._number_gaps))))
        if self._text_gaps:
            blank = {"keys_strings": [""], "values_floats": [1.0], "default_float": 0.0}
            parts.append(graph.op("LabelEncoder", graph.columns(TEXTS, self._text_gaps), domain=ML, **blank))
        parts += [graph.one_hot(graph.columns(TEXTS, [place]), codes) for place, codes in self._codes.items()]
        return graph.columns(graph.op("Concat", *parts, axis=1), self._order)

    def to_base(self) -> bytes:
        graph = kind_of(self._schema).graph()
        return as_base(graph, self.emit(graph))


def as_base(graph: Graph, embedding: str) -> bytes:
    """A base that offers an embedding, and scores nothing."""
    return graph.finish({SCORES: graph.filled(1, 0.0), EMBEDDING: embedding}).SerializeToString()


def _scale(levels: Sequence[Array], rows: Sequence[int], is_sparse: bool) -> tuple[float, float]:
    """A column's median and spread over all parties."""
    values = np.concatenate(levels)
    if is_sparse:  # a small count, so that the feature is close to saying whether there is any
        return values.min(), np.quantile(values[values > values.min()] - values.min(), 0.25)
    low, centre, high = pooled_quantiles(levels, rows, np.array([0.1, 0.5, 0.9]))
    return centre, (high - low) / _NORMAL_DECILES or np.abs(values - centre).max() / 2


def pooled_quantiles(levels: Sequence[Array], rows: Sequence[int], shares: Array) -> Array:
    """Of one column over all the parties, from each one's levels and its number of rows."""
    weights = np.concatenate([np.full(len(own), n / max(len(own), 1)) for own, n in zip(levels, rows, strict=True)])
    return np.asarray(np.quantile(np.concatenate(levels), shares, weights=weights, method="inverted_cdf"))


def _is_sparse(levels: Sequence[Array]) -> bool:
    """Whether a column is like a count of something rare: often 0, and otherwise of any order of magnitude."""
    values = np.concatenate(levels)
    above = values[values > values.min()] - values.min()
    return bool(len(above) < _DENSE_SHARE * len(values) and above.max() > _WIDE_RANGE * np.quantile(above, 0.25))


def _most_telling(levels: Mapping[int, Sequence[Array]], rows: Sequence[int], most: int) -> list[int]:
    """Of too many numeric columns, those whose values differ most between the parties. Others only add noise."""
    if len(levels) <= most:
        return list(levels)
    return sorted(sorted(levels, key=lambda place: -_difference(levels[place], rows))[:most])


def _difference(levels: Sequence[Array], rows: Sequence[int]) -> float:
    """The variance between the parties of the share of rows up to a value, averaged over the values that occur.

    That is the Cramer-von Mises statistic. It has no unit, and is near 0 for a count that is nearly always 0.
    """
    values = np.concatenate(levels)
    shares = np.array([np.searchsorted(own, values, side="right") / len(own) for own in levels if len(own)])
    weights = np.array([count for own, count in zip(levels, rows, strict=True) if len(own)], float)
    weights /= weights.sum()
    usual = weights @ shares
    return float((weights @ (shares - usual) ** 2).mean())


def _codes(
    sketches: Sequence[Sketch], rows: Sequence[int], places: Sequence[int], most: int
) -> dict[int, dict[str, int]]:
    """For each text column, a number for each spelling, and at most `most` numbers in all.

    The commonest categories have their own. The others share one with those that are commonest at the same party,
    which is what a gate needs to know of them.
    """
    sizes: dict[tuple[int, str], Array] = defaultdict(lambda: np.zeros(len(sketches)))
    spellings: dict[tuple[int, str], set[str]] = {}
    for party, (sketch, count) in enumerate(zip(sketches, rows, strict=True)):
        for place in places:
            for category in sketch.texts[place].categories:
                sizes[key := (place, category.spellings[-1].lower())][party] += count * category.share
                spellings.setdefault(key, set()).update(category.spellings)
    ranked = sorted(sizes, key=lambda key: (-sizes[key].sum(), key))
    shared = {key: (key[0], int(sizes[key].argmax())) for key in ranked} if len(ranked) > most else {}
    if len(set(shared.values())) > most:
        ranked, shared = ranked[:most], {}
    alone = set(ranked[: most - len(set(shared.values()))])
    codes: dict[int, dict[str, int]] = {}
    numbers: dict[int, dict[object, int]] = {}
    for key in sorted(ranked):
        column, taken = codes.setdefault(key[0], {}), numbers.setdefault(key[0], {})
        if fresh := sorted(spellings[key] - set(column)):
            column |= dict.fromkeys(fresh, taken.setdefault(key if key in alone else shared[key], len(taken)))
    return codes

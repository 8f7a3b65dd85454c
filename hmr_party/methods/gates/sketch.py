"""A sketch of a table: how each column's values are spread at one party, with nothing that links two columns."""

from collections import Counter
from collections.abc import Sequence
from typing import Annotated

import numpy as np
from pydantic import Field

from hmr_common.errors import Refused
from hmr_common.formats import Stored
from hmr_common.kinds.catalogue import kind_of
from hmr_common.kinds.table_encoder import common_categories
from hmr_common.records import Record
from hmr_common.rows import NUMBERS, TEXTS, VECTORS, Array, Rows
from hmr_common.schema import Schema
from hmr_common.settings import Policy
from hmr_party.methods.gates.vector_sketch import VectorSketch

Level = Annotated[float, Field(ge=-1e30, le=1e30)]
_FEW_LEVELS = 25
OTHER = "\N{REPLACEMENT CHARACTER}"  # stands for any category that is too rare to be named


class Category(Record):
    spellings: tuple[str, ...] = Field(min_length=1)
    share: float = Field(ge=0, le=1)


class NumberSketch(Record):
    levels: tuple[Level, ...] = Field(max_length=512)  # the means of equal groups of the sorted values
    gaps: bool


class TextSketch(Record):
    categories: tuple[Category, ...]
    gaps: bool


class Sketch(Stored):
    """No number in it rests on fewer rows than the policy's minimum. A column with fewer has no levels."""

    numbers: tuple[NumberSketch, ...]
    texts: tuple[TextSketch, ...]
    vectors: VectorSketch | None = None

    @staticmethod
    def of(rows: Rows, policy: Policy, most_levels: int, classes: int = 0) -> "Sketch":
        """`rows` are distinct, and are those that the policy lets leave."""
        numbers, texts = (rows.inputs[name].T if name in rows.inputs else () for name in (NUMBERS, TEXTS))
        has_vectors = VECTORS in rows.inputs and len(rows) >= policy.min_summary_rows
        return Sketch(
            vectors=VectorSketch.of(rows.inputs[VECTORS], classes) if has_vectors else None,
            numbers=tuple(_numbers(cells, policy.min_summary_rows, most_levels) for cells in numbers),
            texts=tuple(_texts(cells, policy) for cells in texts),
        )

    def checked(self, schema: Schema) -> "Sketch":
        if (len(self.numbers), len(self.texts)) != (len(schema.numbers), len(schema.texts)):
            raise Refused("a sketch does not have the agreed columns")
        if self.vectors and schema.encoder:
            self.vectors.arrays(*kind_of(schema).shapes[VECTORS])
        return self

    @property
    def is_empty(self) -> bool:
        return not any(column.levels for column in self.numbers) and not any(c.categories for c in self.texts)

    def typical_cells(self, count: int, others: Sequence["Sketch"], smooth: bool = False) -> Rows:
        """Each column's values in proportion. The rows mean nothing. A column with none takes another sketch's.

        A few levels are spikes that no real row has. `smooth` joins them with lines.
        """
        places, inputs, sketches = (np.arange(count) + 0.5) / count, {}, [self, *others]
        if self.numbers:
            inputs[NUMBERS] = np.full((count, len(self.numbers)), np.nan, np.float32)
        for column in range(len(self.numbers)):
            if levels := next(filter(None, (sketch.numbers[column].levels for sketch in sketches)), None):
                inputs[NUMBERS][:, column] = _values_at(places, levels, smooth)
        if self.texts:
            inputs[TEXTS] = np.empty((count, len(self.texts)), object)
        for column, text in enumerate(self.texts):
            names = np.array([*(category.spellings[0] for category in text.categories), OTHER], object)
            inputs[TEXTS][:, column] = names[np.searchsorted(np.cumsum([c.share for c in text.categories]), places)]
        return Rows(inputs)


def _values_at(places: Array, levels: Sequence[float], smooth: bool) -> Array:
    if not (smooth and 1 < len(levels) <= _FEW_LEVELS):
        return np.take(levels, (places * len(levels)).astype(int))
    middles = (np.arange(-1, len(levels) + 1) + 0.5) / len(levels)
    return np.asarray(np.interp(places, middles, np.pad(levels, 1, "reflect", reflect_type="odd")))


def _numbers(cells: Array, least: int, most: int) -> NumberSketch:
    present = np.sort(cells[~np.isnan(cells)]).astype(np.float64)
    groups = np.array_split(present, min(most, len(present) // least)) if len(present) >= least else []
    # Through text, so that each level is written with the digits of a float32 and no more.
    levels = tuple(float(str(np.float32(group.mean()))) for group in groups)
    return NumberSketch(levels=levels, gaps=bool(levels) and len(present) < len(cells))


def _texts(cells: Array, policy: Policy) -> TextSketch:
    present = cells[cells != ""]
    if len(present) < policy.min_summary_rows:
        return TextSketch(categories=(), gaps=False)
    counts = Counter(present)
    categories = []
    for group in common_categories(present, policy.min_category_rows):
        # Rounded down to whole groups of the minimum, so that the rare rest cannot be counted by subtraction.
        rows = sum(counts[spelling] for spelling in group) // policy.min_category_rows * policy.min_category_rows
        categories.append(Category(spellings=tuple(sorted(group)), share=float(f"{rows / len(present):.1e}")))
    return TextSketch(categories=tuple(categories), gaps=len(present) < len(cells))

"""Where each party's numbers lie, as far as its model says."""

from dataclasses import dataclass

import numpy as np

from hmr_common.model.bundle import Bundle
from hmr_common.rows import Array
from hmr_common.schema import Schema

_SPREADS_IN_BOUNDS = 4  # stated bounds hold nearly every row, as two spreads to each side of the mean do


@dataclass(frozen=True)
class Spreads:
    """Parties x the schema's numbers, less their offsets. NaN where a party's model does not say."""

    means: Array  # each is right to an eighth of its spread
    spreads: Array
    complete: Array  # by column: no party is known to have had a gap in it
    are_bounds: bool = False  # declared ones, within which the numbers may lie anywhere

    @staticmethod
    def unknown(schema: Schema) -> "Spreads":
        nothing = np.full((1, len(schema.numbers)), np.nan)
        return Spreads(nothing, nothing, np.zeros(len(schema.numbers), bool))

    @staticmethod
    def of(bundle: Bundle) -> "Spreads":
        """A private model holds no such figures, so there the declared bounds stand in for them."""
        schema = bundle.schema
        found = [facts.scales for facts in bundle.column_facts if facts.scales]
        if not found:
            return Spreads._of_bounds(schema) if schema.numbers else Spreads.unknown(schema)
        return Spreads(
            means=np.array([scales.means for scales in found], float),
            spreads=np.array([scales.spreads for scales in found], float),
            complete=np.all([scales.complete for scales in found], axis=0),
        )

    @staticmethod
    def _of_bounds(schema: Schema) -> "Spreads":
        low, high = np.array([np.subtract(c.bounds or (np.nan, np.nan), c.offset) for c in schema.numbers]).T
        means, spreads = np.array([low + high]) / 2, np.array([high - low]) / _SPREADS_IN_BOUNDS
        return Spreads(means, spreads, np.zeros(len(low), bool), are_bounds=True)

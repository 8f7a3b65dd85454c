"""Where one party's numbers lie, as its model standardises them."""

from typing import Annotated

import numpy as np
from pydantic import Field

from hmr_common.records import Record
from hmr_common.rows import Array
from hmr_common.settings import Finite


class Scales(Record):
    """It has an entry for each of the schema's numbers, less their offsets. None stands for what is not known."""

    means: tuple[Finite | None, ...]  # each is right to an eighth of its spread
    spreads: tuple[Annotated[Finite, Field(gt=0)] | None, ...]
    complete: tuple[bool, ...]  # the party is known to have had no gap in the column

    @staticmethod
    def of(centres: Array, factors: Array, gaps: Array) -> "Scales":
        """From `(numbers - centres) * factors`. A factor of 0 says that the column is not standardised."""
        known = factors > 0
        return Scales(
            means=tuple(float(centre) if used else None for centre, used in zip(centres, known, strict=True)),
            spreads=tuple(1 / float(factor) if factor > 0 else None for factor in factors),
            complete=tuple(np.asarray(known & ~gaps).tolist()),
        )

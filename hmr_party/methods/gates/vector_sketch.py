"""A sketch of a party's embeddings, and the axes that all parties' gates read them along."""

import base64
from collections.abc import Sequence

import numpy as np
from pydantic import Field

from hmr_common.errors import Refused
from hmr_common.records import Record
from hmr_common.rows import Array
from hmr_party.models.embedding import principal_axes

_FEWEST_AXES, _MOST_AXES = 32, 128


class VectorSketch(Record):
    """The mean of all the party's vectors together, and their main axes, each as long as the spread along it."""

    numbers: str = Field(pattern=r"^[A-Za-z0-9+/]*={0,2}$")  # float16 in base64: the mean, then the axes

    @staticmethod
    def of(vectors: Array, classes: int) -> "VectorSketch":
        # Enough axes to tell the classes apart, but far fewer than rows: as many would span the rows themselves.
        count = min(int(np.clip(2 * classes, _FEWEST_AXES, _MOST_AXES)), max(1, len(vectors) // 4))
        axes, variances = principal_axes(vectors - vectors.mean(axis=0), count)
        stacked = np.vstack([vectors.mean(axis=0), (axes * np.sqrt(variances)).T])
        return VectorSketch(numbers=base64.b64encode(stacked.astype("<f2").tobytes()).decode())

    def arrays(self, width: int) -> tuple[Array, Array]:
        """The mean, and the axes as rows."""
        try:
            stacked = np.frombuffer(base64.b64decode(self.numbers), "<f2").reshape(-1, width).astype(np.float32)
        except ValueError:
            stacked = np.zeros((0, width), np.float32)
        if not 2 <= len(stacked) <= _MOST_AXES + 1 or not (np.abs(stacked) <= 2).all():
            raise Refused("a sketch does not fit the agreed encoder")
        return stacked[0], stacked[1:]


def common_axes(sketches: Sequence[tuple[Array, Array]], rows: Sequence[int], most: int) -> tuple[Array, Array]:
    """The pooled mean, and the pooled covariance's main axes as columns, scaled to a mean variance of 1."""
    shares = np.array(rows) / sum(rows)
    centre = shares @ np.stack([mean for mean, _ in sketches])
    # The pooled covariance is each party's own, plus that of the parties' means.
    factors = [
        np.sqrt(share) * np.vstack([mean - centre, axes]) for share, (mean, axes) in zip(shares, sketches, strict=True)
    ]
    stacked = np.vstack(factors)
    axes, variances = principal_axes(stacked, most)
    return centre, axes / np.sqrt(variances.mean() * len(stacked) + 1e-12)

"""What a researcher's own selection rule and calibration are given. Both run in the party's process."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Violations:
    """A party's violating rows that may be sent. A rule returns the position of one, or None to send nothing."""

    x: dict[str, NDArray[Any]]  # "numbers" and "texts", or "pixels"
    y: NDArray[Any]
    rho: NDArray[Any]
    i_plus: NDArray[Any]
    i_minus: NDArray[Any]
    y_minus: NDArray[Any]
    rng: np.random.Generator

    def __len__(self) -> int:
        return len(self.y)


@dataclass(frozen=True)
class Calibration:
    """A party's rows and examples. A calibration returns a classifier fitted to `x` and `y`.

    `x` is what the party's model reads under `paper`, and the joined embeddings under `tuned`. `y` counts
    through the party's classes, and `reserved` is the number of the reserved class.
    """

    x: Any
    y: NDArray[Any]
    received: NDArray[np.bool_]
    reserved: int
    rng: np.random.Generator

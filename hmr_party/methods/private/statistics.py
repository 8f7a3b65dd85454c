"""What a party publishes in a private run. Every number in it is worked out from noised statistics."""

from typing import Annotated

from pydantic import Field

from hmr_common import limits
from hmr_common.errors import InputError
from hmr_common.formats import Stored
from hmr_common.protocol.fields import Digest
from hmr_common.records import Record

LEAST, MOST = 1e-12, 1e12  # within these, no arithmetic on a peer's numbers overflows
Number = Annotated[float, Field(ge=-MOST, le=MOST)]
Positive = Annotated[float, Field(ge=LEAST, le=MOST)]


class NoisedClass(Record):
    label: str = Field(min_length=1, max_length=limits.LABEL_CHARACTERS)
    rows: float = Field(ge=1, le=MOST)
    mean: tuple[Number, ...]  # empty if the run has a joint model
    noise: Positive  # in each coordinate of the mean, in units of `Coordinates.scales`


class NoisedStatistics(Stored):
    """Vectors have an entry for each of the `Coordinates`. There are none with a joint model, or with no class."""

    schema_digest: Digest
    epsilon: Positive
    delta: float = Field(gt=0, lt=1)
    classes: tuple[NoisedClass, ...] = Field(default=(), max_length=limits.CLASSES)
    centre: tuple[Number, ...] = ()  # of all its rows; it stood in for missing numbers
    filled: tuple[Annotated[float, Field(ge=0, le=1)], ...] = ()  # the share of rows that have the feature
    variances: tuple[Positive, ...] = ()  # about the centre
    covariance: tuple[Number, ...] = ()  # within classes, row by row; only where there were enough rows
    covariance_noise: Positive = LEAST  # in each entry, in units of `Coordinates.scales`

    @property
    def rows(self) -> float:
        return sum(each.rows for each in self.classes)

    def check(self, schema_digest: str, width: int, source: str, is_joint: bool) -> "NoisedStatistics":
        vectors = [self.centre, self.filled, self.variances, *(each.mean for each in self.classes)]
        fits = not self.classes or all(len(vector) == width or (is_joint and not vector) for vector in vectors)
        if self.schema_digest != schema_digest or not fits or len(self.covariance) not in (0, width**2):
            raise InputError(f"{source} does not fit the agreed columns; start a new run with --new-run")
        return self

"""What the parties' held-back rows show together. Every party works it out from the masked sums."""

from collections.abc import Sequence

from pydantic import Field

from hmr_common.measures.bands import Bands
from hmr_common.measures.flattery import Doubts
from hmr_common.protocol.messages import Measurement, Version
from hmr_common.records import Record, digest

COMMONEST = "commonest"  # the model that always names the commonest class


def name_of(versions: Sequence[Version]) -> str:
    """A short name for the combined model at one measurement."""
    return digest(" ".join(version.manifest for version in versions).encode())[:16]


class Right(Record):
    """How many rows a model gets right."""

    rows: float
    noise: float = 0.0  # the standard deviation


class Pooled(Record):
    """A figure over the parties that could give it."""

    measurement: Measurement
    parties: int


class HeldBackTotals(Record):
    rows: dict[str, int] = Field(default_factory=dict)  # of each party that is in the counts
    right: dict[str, Right] = Field(default_factory=dict)  # by model, or by `name_of` its versions
    commonest: str = ""
    compared: tuple[str, ...] = ()  # the parties in the figures
    ranked: tuple[str, ...] = ()  # those of them that have an AUC
    figures: tuple[Pooled, ...] = ()
    banded: tuple[str, ...] = ()  # the parties in the bands
    bands: tuple[Bands, ...] = ()
    lent: dict[str, tuple[float, ...]] = Field(default_factory=dict)  # by measure, the sums of `borrowing`
    doubts: Doubts = Doubts()
    by_time: int = 0  # the parties that held back their latest rows
    design_effect: float = 1.0  # how many times the variance of a figure grows, because rows close in time are alike

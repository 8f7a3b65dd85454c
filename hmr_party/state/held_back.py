"""What a party has measured on its held-back rows in one run. It is exact, so none of it leaves as it is."""

from pydantic import Field

from hmr_common.measures.flattery import Doubts
from hmr_common.protocol.messages import Measurement
from hmr_common.records import Record
from hmr_party.state.database import Kept, Store
from hmr_party.state.stores import RunStore


class Measured(Record):
    """The combined model at one measurement."""

    right: int
    answers: str  # a digest of them


class ExactFigures(Record):
    """The party's part of the totals."""

    right: dict[str, float]  # by model, or by the name of its versions
    class_rows: tuple[int, ...]
    measurements: tuple[Measurement, ...] = ()
    bands: dict[str, tuple[list[int], list[int]]] = Field(default_factory=dict)  # by class: all rows, and its own
    lent: tuple[Measurement, ...] = ()  # from its training rows, with their noise
    doubts: Doubts = Doubts()
    by_time: bool = False
    design_effect: float = 1.0


class HeldBackStore(Store):
    curve = Kept[dict[str, Measured]]("curve", dict[str, Measured], {})  # by the name of the versions, in order
    exact = Kept[ExactFigures | None]("exact figures", ExactFigures | None, None)

    def __init__(self, run: RunStore) -> None:
        super().__init__(run.database, run.prefix)

"""What every kind of input provides."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar, Protocol

import numpy as np

from hmr_common import limits
from hmr_common.data.dataset import Dataset, Query
from hmr_common.errors import Refused
from hmr_common.graphs.building import Graph
from hmr_common.protocol.fields import Cells
from hmr_common.rows import NUMBERS, PIXELS, TEXTS, VECTORS, Array, Rows
from hmr_common.scales import Scales
from hmr_common.schema import Profile, Schema
from hmr_common.settings import PartySettings, Policy, Reading


class View(Protocol):
    """Preprocessing, fitted once on the party's own rows: in Python, and as ONNX nodes."""

    def __call__(self, rows: Rows) -> Any: ...
    def emit(self, graph: Graph) -> str: ...


def scales_of(view: View | None) -> Scales | None:
    """Give the means and spreads by which a view standardises a table's numbers, if it does."""
    return getattr(view, "scales", None)


class InputKind(ABC):
    """All that depends on what a row is: how rows are read, agreed on, sent, probed, encoded and varied.

    An instance belongs to one schema. Other code asks it, and never looks at the schema to tell the kinds apart.
    """

    plural: ClassVar[str]  # for messages
    default_model: ClassVar[str]
    default_network: ClassVar[str]
    has_columns: ClassVar[bool]  # if not, a row is a grid of pixels
    has_raw_columns: ClassVar[bool] = False  # they are the file's own, which a user's model may read as they are

    def __init__(self, schema: Schema) -> None:
        self.schema = schema

    # Before there is a schema.

    @staticmethod
    @abstractmethod
    def is_at(path: Path) -> bool:
        """Whether a party's data is of this kind."""

    @staticmethod
    @abstractmethod
    def describes(description: Profile | Schema) -> bool: ...

    @staticmethod
    def open(settings: PartySettings, notes: list[str]) -> Dataset:
        """For a kind that `is_at` can find."""
        raise NotImplementedError

    @staticmethod
    @abstractmethod
    def agree(profiles: Sequence[Profile]) -> dict[str, Any]:
        """This kind's fields of the schema that fits every party."""

    # Reading, and the wire.

    @abstractmethod
    def in_words(self) -> str: ...

    @abstractmethod
    def queries(
        self, data: Any, reading: Reading, notes: list[str], keep: Sequence[str], labelled: bool
    ) -> Iterator[Query]: ...

    @property
    @abstractmethod
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape of one row in each of a model's inputs."""

    @property
    def cells_a_row(self) -> int:
        return sum(math.prod(shape) for shape in self.shapes.values())

    def graph(self) -> Graph:
        """An empty ONNX graph that takes these rows."""
        return Graph(self.shapes)

    def to_cells(self, rows: Rows) -> Cells:
        flat = {name: array.ravel() for name, array in rows.inputs.items()}
        return Cells(
            rows=len(rows),
            numbers=flat[NUMBERS].astype("<f4").tobytes() if NUMBERS in flat else b"",
            texts=tuple(flat.get(TEXTS, ())),
            pixels=flat[PIXELS].tobytes() if PIXELS in flat else b"",
            vectors=flat[VECTORS].astype("<f4").tobytes() if VECTORS in flat else b"",
        )

    def from_cells(self, cells: Cells) -> Rows:
        if not 1 <= cells.rows <= limits.PREDICT_ROWS or len(cells.numbers) % 4 or len(cells.vectors) % 4:
            raise Refused(f"a message holds 1 to {limits.PREDICT_ROWS} rows, with four bytes a number")
        flat: dict[str, Array] = {
            NUMBERS: np.frombuffer(cells.numbers, "<f4"),
            TEXTS: np.array(cells.texts, object),
            PIXELS: np.frombuffer(cells.pixels, np.uint8),
            VECTORS: np.frombuffer(cells.vectors, "<f4"),
        }
        for name, array in flat.items():
            expected = cells.rows * math.prod(self.shapes.get(name, (0,)))
            if len(array) != expected:
                raise Refused(f"the schema calls for {expected} {name}, and the message holds {len(array)}")
        if np.isinf(flat[NUMBERS]).any():
            raise Refused("the message holds an infinite number")
        if not (np.abs(flat[VECTORS]) <= 1.001).all():
            raise Refused("the message holds a vector that is longer than 1")
        return Rows({name: flat[name].reshape(cells.rows, *shape) for name, shape in self.shapes.items()})

    @abstractmethod
    def probe(self, count: int) -> Rows:
        """Fixed rows that are nobody's, to try a model on."""

    @abstractmethod
    def row_keys(self, rows: Rows) -> Array:
        """A 64-bit hash of each row's content, the same at every party."""

    def without_scarce_columns(self, rows: Rows, least: int) -> Rows:
        """The rows, with each column emptied that has fewer than `least` values."""
        return rows

    def chance_twins(self, rows: Rows, copies: Array) -> Array:
        """How many of the other rows would equal each row by chance. `copies` counts those that do, and itself."""
        return np.zeros(len(rows))

    # Encoding.

    @abstractmethod
    def flat_view(self, own: Rows, shareable: Rows, policy: Policy) -> View:
        """Each row as one vector. Any statistic in it rests on enough of the `shareable` rows, and on no others."""

    @abstractmethod
    def network_view(self, own: Rows, shareable: Rows, policy: Policy) -> View:
        """Rows as a network takes them."""

    def emit_public_view(self, graph: Graph) -> tuple[str, int]:
        """Each image or embedding as a vector in about [0, 1], from the schema alone, and that vector's width."""
        raise NotImplementedError(f"{self.plural} have no such view")

    # Augmentation.

    @abstractmethod
    def mixed(self, rows: Rows, others: Rows, share: Array, rng: np.random.Generator) -> Rows:
        """Each row with a share of the other row mixed in. `share` is a column."""

    def distorted(self, rows: Rows, copies: int, rng: np.random.Generator) -> Rows | None:
        """That many copies of each row that keep its class, or None where this kind has no such copies."""
        return None

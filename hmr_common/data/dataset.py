"""A party's data once it is read, whatever its kind."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hmr_common.data.cells.rules import Arrow, as_text, spelt
from hmr_common.locations import Location
from hmr_common.rows import Rows, key_of
from hmr_common.schema import Profile, Schema

_ONE_HOT_CELLS = 200_000_000  # for one column: 800 MB
IMAGE_KEY = "image"  # in a row of a request


@dataclass(frozen=True)
class Times:
    values: NDArray[Any]  # for each row, or NaN. A date is in days since 1970
    are_dates: bool


class Dataset(ABC):
    """Labelled rows before the parties have agreed on a schema."""

    labels: NDArray[Any]  # text
    sources: NDArray[Any]  # each row's line number, key or file name; these never leave the party
    consent: NDArray[np.bool_]
    groups: NDArray[np.uint64] | None = None  # with `group`, a hash of each row's, or 0 where it has none
    times: Times | None = None  # with `time`
    left_out: Mapping[str, NDArray[Any]] = {}  # for columns that are no features, a number for each row's value
    layout: tuple[str, ...] = ()  # a table's column names in file order, before any `rename`

    @abstractmethod
    def profile(self, party: str) -> Profile: ...

    @abstractmethod
    def rows(self, schema: Schema) -> Rows: ...

    def keep_in(self, folder: Path) -> None:  # noqa: B027
        """Where to keep what is costly to work out again."""

    def keep_home(self, sources: NDArray[Any]) -> None:
        """Treat those rows as having no consent. Call it before `profile`."""
        self.consent = self.consent & ~among(self.sources, sources)

    def prose(self) -> dict[str, NDArray[Any]]:
        """The columns of free text, by name."""
        return {}

    def content_keys(self, schema: Schema) -> NDArray[Any] | None:
        """A hash of each row, where the kind's `row_keys` would not do."""
        return None

    @property
    def classes(self) -> tuple[str, ...]:
        return tuple(sorted(set(self.labels)))


@dataclass(frozen=True)
class Request:
    """Rows that were sent to the server. No text in them is ever taken for a path."""

    rows: list[dict[str, Any]]


def source_of(data: Any) -> str:
    """What messages call data to predict for."""
    if isinstance(data, str | Location):
        return str(data)
    return "the request" if isinstance(data, Request) else "the table"


@dataclass(frozen=True)
class Query:
    """A batch of rows to predict for."""

    rows: Rows
    labels: NDArray[Any] | None
    kept: dict[str, list[str]]
    lines: NDArray[Any] | None = None  # for a table, as `Chunk.lines`
    row_word: str = "line"

    def __getitem__(self, rows: slice) -> "Query":
        labels, lines = (None if each is None else each[rows] for each in (self.labels, self.lines))
        kept = {name: cells[rows] for name, cells in self.kept.items()}
        return Query(self.rows[rows], labels, kept, lines, self.row_word)

    def where(self, row: int) -> str:
        assert self.lines is not None
        return f"{self.row_word} {self.lines[row]}"


def among(sources: NDArray[Any], wanted: NDArray[Any]) -> NDArray[np.bool_]:
    """As `np.isin`, which is slow for texts."""
    members = set(wanted.tolist())
    return np.array([source in members for source in sources.tolist()], bool)


def row_names(cells: Arrow) -> NDArray[Any]:
    """For `Dataset.sources`, from the cells of the column that `key` names."""
    if pa.types.is_signed_integer(cells.type) and not cells.null_count:
        return np.asarray(cells.to_numpy())
    return np.asarray(as_text(cells).to_numpy(zero_copy_only=False))


def group_keys(cells: Arrow, codes: Sequence[str], source: str, notes: list[str]) -> NDArray[np.uint64]:
    """For `Dataset.groups`, from the cells of the column that `group` names. Case does not tell groups apart."""
    values = spelt(cells, codes, words=False, even_spaces=True)
    if unknown := int((values == "").sum()):
        notes.append(f"{source}: {unknown:,} row(s) have no value for --group, so each is a group of its own")
    keys = {value: key_of(value.casefold().encode()) if value else 0 for value in set(values)}
    return np.array([keys[value] for value in values], np.uint64)


def most_categories(rows: int) -> int:
    """How many of a column's categories a model tells apart. Each takes a feature, so long tables get fewer."""
    return max(64, min(2048, _ONE_HOT_CELLS // max(rows, 1)))

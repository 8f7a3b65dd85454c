"""What the parties tell each other before training, and what they agree on. Profiles hold no cell."""

from collections.abc import Sequence
from functools import cached_property
from typing import Annotated, Literal

from pydantic import Field

from hmr_common import limits
from hmr_common.formats import Since, Stored, only_adds_fields
from hmr_common.names import column_key, label_key
from hmr_common.records import Record
from hmr_common.settings import ColumnType, Finite, Side


class ColumnProfile(Record):
    name: str
    type: ColumnType | Literal["empty", "withheld"]
    constant: bool = False
    missing: tuple[str, ...] = ()
    bounds: tuple[Finite, ...] = Field(default=(), max_length=2)
    log_size: float | None = Field(default=None, ge=-60, le=60)
    log_spread: float | None = Field(default=None, ge=-60, le=60)
    scarce: bool = False
    vouched: bool = False


class ImageShape(Record):
    height: Side
    width: Side
    channels: Literal[1, 3]
    # The values that become black and white, where images have more than 8 bits.
    pixel_range: Annotated[tuple[Finite, ...], Since(2)] = Field(default=(), max_length=2)


class Profile(Record):
    """What one party tells the others about its data."""

    party: str
    rows: int
    classes: tuple[str, ...] = Field(max_length=limits.CLASSES)
    label: str = ""
    layout: tuple[str, ...] = ()
    aliases: dict[str, str] = Field(default_factory=dict)
    columns: tuple[ColumnProfile, ...] = Field(default=(), max_length=limits.COLUMNS)
    image: ImageShape | None = None
    image_size_fixed: bool = False
    allows_summaries: bool = False
    private_summaries: bool = False
    text_labels: bool = False


def columns_by_party(profiles: Sequence[Profile]) -> list[dict[str, ColumnProfile]]:
    """For each column, what the parties that have it say of it."""
    columns: dict[str, dict[str, ColumnProfile]] = {}
    for profile in profiles:
        for column in profile.columns:
            columns.setdefault(column_key(column.name), {})[profile.party] = column
    return list(columns.values())


class Column(Record):
    name: str
    type: ColumnType
    missing: tuple[str, ...] = ()
    bounds: tuple[Finite, ...] = ()
    # Taken from each number, after `scale` and before it becomes a float32. `bounds` and `missing` are without it.
    offset: Annotated[Finite, Since(2)] = 0.0


class Schema(Stored):
    """The classes and the form of a row, the same at every party. Each manifest names it by its digest."""

    MIGRATIONS = (only_adds_fields,)

    classes: tuple[str, ...]
    columns: tuple[Column, ...] = ()
    image: ImageShape | None = None
    label: str = ""
    # The first party's columns in file order, label included: names for a file that has no header.
    layout: tuple[str, ...] = ()
    aliases: dict[str, str] = Field(default_factory=dict)
    private_summaries: bool = False
    # The labels were typed as text at their source, so "1" is not to be given back as a number.
    text_labels: bool = False

    @cached_property
    def numbers(self) -> list[Column]:
        return [column for column in self.columns if column.type != "text"]

    @cached_property
    def texts(self) -> list[Column]:
        return [column for column in self.columns if column.type == "text"]

    @cached_property
    def positions(self) -> dict[str, int]:
        return {label: position for position, label in enumerate(self.classes)}

    @cached_property
    def _by_key(self) -> dict[str, int]:
        return {label_key(label): position for position, label in enumerate(self.classes)}

    def class_index(self, label: object) -> int:
        """The label's place among the classes, or -1."""
        key = label_key(label)
        return self._by_key.get(key, self._by_key.get(label_key(self.aliases.get(key, "")), -1))

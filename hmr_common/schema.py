"""What the parties tell each other before training, and what they agree on. Profiles hold no row."""

from collections.abc import Sequence
from functools import cached_property
from typing import Annotated, Literal

from pydantic import Field

from hmr_common import limits
from hmr_common.formats import Format, Stored, upgrader
from hmr_common.names import code_key, column_key, label_key
from hmr_common.records import Record
from hmr_common.settings import ColumnType, Finite, Side

MOST_COMMON_CATEGORIES = 20
Mark = Literal["", ".", ","]


class Notation(Record):
    """How a column's cells are written, as far as one cell cannot show it. What is unset is not known."""

    decimal: Literal[Mark, ".,"] = ""  # the marks that stand before decimals; both, where the parties differ
    thousands: Mark = ""
    day_first: bool | None = None
    value_labels: bool | None = None  # whether a Stata or SPSS file's labels were read in place of its codes
    declared: bool = False  # it came from settings and not from rows, so a cell that does not fit it stops nothing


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
    offset: Finite = 0.0  # a round number near its values, where float32 would flatten them
    unit: str = Field(default="", max_length=limits.LABEL_CHARACTERS)
    declared: bool = False  # the party's settings state the type
    codes: bool = False  # its numbers have leading zeros that tell them apart
    words: bool = False  # it is declared text, and has cells such as `None`
    odd_spaces: bool = False
    rare_share: float = Field(default=0.0, ge=0, le=1)
    categories: tuple[str, ...] = Field(default=(), max_length=limits.COLUMNS)
    notation: Notation = Notation()
    recode: dict[str, str] = Field(default_factory=dict)
    common: tuple[str, ...] = Field(default=(), max_length=MOST_COMMON_CATEGORIES)  # its categories with many rows
    booleans: tuple[Annotated[str, Field(max_length=limits.LABEL_CHARACTERS)], ...] = Field(default=(), max_length=2)
    percent: bool | None = None
    date_limits: tuple[Finite, ...] = Field(default=(), max_length=2)  # these three are as in `Column`

    def can_be(self, kind: ColumnType) -> bool:
        """Whether its cells can be read as that type: true and false as numbers, and scaled numbers as durations."""
        if self.declared or kind == self.type:
            return kind == self.type
        if kind == "number":
            return bool(self.booleans)
        return kind == "duration" and self.type == "number" and self.vouched


class ImageShape(Record):
    height: Side
    width: Side
    channels: Literal[1, 3]
    # The values that become black and white, where images have more than 8 bits.
    pixel_range: tuple[Finite, ...] = Field(default=(), max_length=2)


class EncoderSpec(Record):
    """A public, frozen encoder. The digest says which; the name only helps to find it."""

    name: str = Field(max_length=300)
    digest: str = Field(pattern=r"^[0-9a-f]{64}$")
    takes: Literal["prose", "images"]
    width: int = Field(ge=1, le=limits.COLUMNS)
    side: int = Field(default=0, ge=0, le=limits.IMAGE_SIDE)  # an image size in place of the encoder's own
    revision: str | None = Field(default=None, pattern=r"^([0-9a-f]{40})?$")  # the hub's commit, where it is known

    @property
    def pinned(self) -> str:
        """As --encoder takes it."""
        return f"{self.name}@{self.revision}" if self.revision else self.name

    @property
    def identity(self) -> tuple[str, int]:
        """What decides its vectors."""
        return self.digest, self.side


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
    model_size: tuple[Side, ...] = Field(default=(), max_length=2)  # the height and width that its own model needs
    text_labels: bool = False
    coded_labels: bool = False  # the label is declared text
    encoder: EncoderSpec | None = None
    earlier_schema: str = ""
    private: bool = False  # it rests on the party's settings and its file's header, and on no row


def columns_by_party(profiles: Sequence[Profile]) -> list[dict[str, ColumnProfile]]:
    """For each column, what the parties that have it say of it."""
    columns: dict[str, dict[str, ColumnProfile]] = {}
    for profile in profiles:
        for column in profile.columns:
            columns.setdefault(column_key(column.name), {})[profile.party] = column
    return list(columns.values())


def labels_are_codes(profiles: Sequence[Profile]) -> bool:
    """Whether the label is declared text, and that matters to some class."""
    declared = any(p.coded_labels for p in profiles)
    return declared and any(code_key(label) != label_key(label) for p in profiles for label in p.classes)


def agreed_types(column: Sequence[ColumnProfile]) -> list[ColumnType]:
    """The types that the parties give a column. Where one has codes, numbers that nobody declared are codes too."""
    stated = any(c.type == "number" and (c.declared or c.vouched) for c in column)
    coded = not stated and any(c.codes for c in column)
    types = [c.type for c in column if c.type != "empty" and c.type != "withheld"]
    filled = [c for c in column if c.type != "empty" and c.type != "withheld"]
    # Numbers that are not all 0 or 1, such as 1 for yes and 2 for no, may not mean what the words do.
    is_mixed = "text" in types and not all(c.booleans for c in filled)
    if shared := [kind for kind in types if not is_mixed and all(c.can_be(kind) for c in filled)]:
        types = shared[:1] * len(types)
    return ["text" if coded and kind == "number" else kind for kind in types]


class Column(Record):
    name: str
    type: ColumnType
    missing: tuple[str, ...] = ()
    bounds: tuple[Finite, ...] = ()
    # Taken from each number, after `scale` and before it becomes a float32. `bounds` and `missing` are without it.
    offset: Finite = 0.0
    unit: str = ""
    words: bool = False  # `None` and dashes are categories
    odd_spaces: bool = False  # the parties even out the spaces in their own cells
    # What is no news in rows to predict for: about this share of categories too rare to learn, and no cells at all.
    rare_share: float = Field(default=0.0, ge=0, le=1)
    sparse: bool = False
    categories: tuple[str, ...] = ()  # as declared for a private run
    notation: Notation | None = None  # without one, it is worked out from the rows to predict for
    recode: dict[str, str] = Field(default_factory=dict)
    typed: bool = False  # whether durations, booleans and percentages were told from plain numbers and text
    booleans: tuple[str, ...] = ()  # false and true, as the column spells them, if it holds those
    percent: bool | None = False  # whether its numbers have percent signs; None if they may
    # In days, with the offset. In a row to predict for, a date beyond them counts as the nearer one.
    date_limits: tuple[Finite, ...] = ()


class Schema(Stored):
    """The classes and the form of a row, the same at every party. Each manifest names it by its digest."""

    FORMAT = Format(5, "models:schema")
    OMITS_DEFAULTS = True

    classes: tuple[str, ...]
    columns: tuple[Column, ...] = ()
    image: ImageShape | None = None
    label: str = ""
    # The first party's columns in file order, label included: names for a file that has no header.
    layout: tuple[str, ...] = ()
    aliases: dict[str, str] = Field(default_factory=dict)
    # The labels were typed as text at their source, so "1" is not to be given back as a number.
    text_labels: bool = False
    # The labels are codes, so `0117` is not `117`.
    coded_labels: bool = False
    encoder: EncoderSpec | None = None

    @property
    def has_plain_images(self) -> bool:
        """Whether the models read pixels, and not an encoder's vectors."""
        return self.image is not None and self.encoder is None

    @cached_property
    def numbers(self) -> list[Column]:
        return [column for column in self.columns if column.type in ("number", "date", "duration")]

    @cached_property
    def texts(self) -> list[Column]:
        return [column for column in self.columns if column.type == "text"]

    @cached_property
    def prose(self) -> list[Column]:
        return [column for column in self.columns if column.type == "prose"]

    @cached_property
    def positions(self) -> dict[str, int]:
        return {label: position for position, label in enumerate(self.classes)}

    @cached_property
    def _by_key(self) -> dict[str, int]:
        return {self.class_key(label): position for position, label in enumerate(self.classes)}

    def is_served_by(self, stored: "Schema") -> bool:
        """Whether a run that has stored that schema can go on with it, now that the parties agree on this one."""
        return stored == self or bool(upgrader("models:could_have_been")(self, stored))

    def takes_the_rows_of(self, other: "Schema") -> bool:
        """As after an update, which may change only the classes and the limits of dates."""

        def form(schema: Schema) -> object:
            columns = [column.but(date_limits=()) for column in schema.columns]
            return columns, schema.image, schema.encoder and schema.encoder.identity

        return form(self) == form(other)

    def class_key(self, label: object) -> str:
        """What two spellings of one class share."""
        return code_key(label) if self.coded_labels else label_key(label)

    def class_index(self, label: object) -> int:
        """The label's place among the classes, or -1."""
        alias = self.aliases.get(code_key(label), self.aliases.get(label_key(label), ""))
        return self._by_key.get(self.class_key(label), self._by_key.get(self.class_key(alias), -1))

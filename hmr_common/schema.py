"""What the parties agree on before training, and how. Profiles hold names and settings, never a cell."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from statistics import median_low
from typing import Literal

from pydantic import Field

from hmr_common import limits
from hmr_common.errors import InputError, listing
from hmr_common.names import column_key, label_key, label_spelling, sorted_labels
from hmr_common.records import Record, Stored, digest
from hmr_common.settings import ColumnType, Finite, Side

DEFAULT_IMAGE_SIDE = 32


class ColumnProfile(Record):
    name: str
    type: ColumnType | Literal["empty", "withheld"]
    constant: bool = False
    missing: tuple[str, ...] = ()
    bounds: tuple[Finite, ...] = Field(default=(), max_length=2)


class ImageShape(Record):
    height: Side
    width: Side
    channels: Literal[1, 3]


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


class Column(Record):
    name: str
    type: ColumnType
    missing: tuple[str, ...] = ()
    bounds: tuple[Finite, ...] = ()


class Schema(Stored):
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
    def digest(self) -> str:
        return digest(self.to_bytes())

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


def agree(profiles: Sequence[Profile], summaries: bool = False) -> Schema:
    """The schema that fits every party. Each party works it out for itself from the same profiles."""
    if summaries and (refusing := [p.party for p in profiles if not p.allows_summaries]):
        raise InputError(f"summaries need every party's consent, and the policy of {listing(refusing)} withholds it")
    images = [p.party for p in profiles if p.image]
    if images and len(images) < len(profiles):
        raise InputError(f"{listing(images)} hold images while the other parties hold tables")
    private = summaries and any(p.private_summaries for p in profiles)
    columns = () if images else _agree_columns(profiles)
    if private and not images:
        _require_bounds(columns)
    claims = Counter(key for key, _ in {(k, label_key(v)) for p in profiles for k, v in p.aliases.items()})
    return Schema(
        classes=_agree_classes(profiles),
        columns=columns,
        image=_agree_image(profiles) if images else None,
        label=profiles[0].label,
        layout=profiles[0].layout,
        aliases={k: v for p in profiles for k, v in sorted(p.aliases.items()) if claims[k] == 1},
        private_summaries=private,
        text_labels=all(p.text_labels for p in profiles),
    )


def _agree_classes(profiles: Sequence[Profile]) -> tuple[str, ...]:
    spellings: dict[str, str] = {}
    for profile in profiles:
        for label in profile.classes:
            spellings.setdefault(label_key(label), label_spelling(label))
    if len(spellings) < 2:
        raise InputError(f"the parties have only the class {listing(spellings.values())}; is the label column right?")
    if len(spellings) > limits.CLASSES:
        raise InputError(f"the parties have {len(spellings)} classes, and the limit is {limits.CLASSES}")
    return tuple(sorted_labels(spellings.values()))


def _agree_columns(profiles: Sequence[Profile]) -> tuple[Column, ...]:
    views: dict[str, dict[str, ColumnProfile]] = {}
    for profile in profiles:
        for column in profile.columns:
            views.setdefault(column_key(column.name), {})[profile.party] = column
    agreed, conflicts = [], []
    lacking: dict[str, list[str]] = {}
    for view in views.values():
        seen = list(view.values())
        types = [c.type for c in seen if c.type != "empty" and c.type != "withheld"]
        if not types or any(c.type == "withheld" for c in seen):
            continue
        for party in (p.party for p in profiles if p.party not in view):
            lacking.setdefault(party, []).append(seen[0].name)
        if len(set(types)) > 1:
            kinds = ", ".join(f"{c.type} at {party!r}" for party, c in view.items())
            conflicts.append(f"column {seen[0].name!r} is {kinds}")
        ends = [end for c in seen for end in c.bounds]
        shared_codes = sorted(set.intersection(*(set(c.missing) for c in seen)))
        bounds = (min(ends), max(ends)) if ends else ()
        agreed.append(Column(name=seen[0].name, type=types[0], missing=tuple(shared_codes), bounds=bounds))
    conflicts += [f"party {party!r} lacks {listing(names)}" for party, names in lacking.items()]
    if conflicts:
        raise InputError(
            f"the parties' columns cannot be reconciled: {'; '.join(conflicts)}. Leave a column out with "
            "--ignore, or give a party `columns`, `types` or `missing` in a settings file. No row was sent."
        )
    if not agreed:
        raise InputError("no column is left to learn from: each is empty, ignored or withheld")
    return tuple(agreed)


def _agree_image(profiles: Sequence[Profile]) -> ImageShape:
    shapes = {p.party: p.image for p in profiles if p.image}
    fixed = {p.party: (p.image.height, p.image.width) for p in profiles if p.image and p.image_size_fixed}
    if len(set(fixed.values())) > 1:
        raise InputError(f"the parties ask for different image sizes: {fixed}; give them one image_size")
    height = median_low(shape.height for shape in shapes.values())
    width = median_low(shape.width for shape in shapes.values())
    shrink = min(1.0, DEFAULT_IMAGE_SIDE / max(height, width))
    height, width = next(iter(fixed.values()), (max(4, round(height * shrink)), max(4, round(width * shrink))))
    return ImageShape(height=height, width=width, channels=max(shape.channels for shape in shapes.values()))


def _require_bounds(columns: Sequence[Column]) -> None:
    numbers = [column for column in columns if column.type != "text"]
    if not numbers:
        raise InputError("differentially private summaries need at least one numeric column")
    if unbounded := [column.name for column in numbers if not column.bounds]:
        raise InputError(
            f"differentially private summaries need public `bounds` for {listing(unbounded)}; "
            "take them from knowledge of the field, not from the rows"
        )

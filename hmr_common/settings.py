"""Settings: for reading data, and for one party and its policy."""

import operator
import os
import tomllib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, PlainSerializer, PlainValidator, model_validator

from hmr_common import limits
from hmr_common.devices import check_device_name
from hmr_common.errors import InputError
from hmr_common.formats import Format
from hmr_common.locations import DatabaseUrl, Location, located
from hmr_common.names import check_party_name
from hmr_common.records import Record

ColumnType = Literal["number", "text", "date", "duration", "prose"]
EVERY_COLUMN = "*"
SETTINGS_FORMAT = Format(2, "settings:file")


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str | int | float) else value


def _by_column(value: Any) -> Any:
    return value if isinstance(value, dict) else {EVERY_COLUMN: value}


def _text(value: Any) -> Any:
    return str(value) if isinstance(value, int | float) or hasattr(value, "item") else value


def _path_as_text(value: Any) -> Any:
    return str(value) if isinstance(value, Path) else value


def _located(value: Any) -> Location:
    if not isinstance(value, str | os.PathLike | DatabaseUrl):
        raise ValueError("it must be a path, or a database's URL")
    return located(value)


def _not_zero(factor: float) -> float:
    if factor == 0:
        raise ValueError("a factor cannot be 0; to leave a column out, use `ignore`")
    return factor


def _not_blank(name: str) -> str:
    if not name.strip():
        raise ValueError("a column's name cannot be blank")
    return name


Text = Annotated[str, BeforeValidator(_text)]
Texts = Annotated[tuple[Text, ...], BeforeValidator(_listed)]
PartyName = Annotated[str, AfterValidator(check_party_name)]
Side = Annotated[int, Field(ge=4, le=limits.IMAGE_SIDE)]
Finite = Annotated[float, Field(allow_inf_nan=False)]
Epsilon = Annotated[Finite, Field(ge=0.001, le=100)]
ColumnName = Annotated[Text, AfterValidator(_not_blank)]


def _square(value: Any) -> Any:
    return (value, value) if isinstance(value, int) else value


def _numbers(value: Any) -> Any:
    return _listed(value.tolist() if hasattr(value, "tolist") else value)


Size = Annotated[tuple[Side, Side] | None, BeforeValidator(_square)]


class Expects(Record):
    """The input that a user's model was trained on. A table has only `mean` and `std`."""

    size: Size = None  # height and width
    resize: Side | tuple[Side, Side] | None = None  # before the middle is cropped to `size`; one is the shorter side
    interpolation: Literal["nearest", "box", "bilinear", "hamming", "bicubic", "lanczos"] | None = None
    channels: Literal[1, 3] | None = None
    layout: Literal["first", "last"] | None = None  # where the channels are
    range: tuple[Finite, Finite] | None = None  # the values of black and white, before `mean` and `std`
    mean: Annotated[tuple[Finite, ...], BeforeValidator(_numbers)] = ()
    std: Annotated[tuple[Annotated[Finite, Field(gt=0)], ...], BeforeValidator(_numbers)] = ()

    def over(self, other: "Expects") -> "Expects":
        """Take from `other` whatever this leaves unsaid."""
        return other.but(**self.model_dump(exclude_defaults=True))

    @model_validator(mode="after")
    def _is_possible(self) -> Self:
        if self.range and self.range[0] == self.range[1]:
            raise ValueError("`range` must be the two different values of black and white")
        if self.resize and not (self.size and all(map(operator.le, self.size, _square(self.resize)))):
            raise ValueError("`resize` needs a `size` to crop to, which is no larger")
        return self


class Reading(Record):
    """How to read a file. Whatever is left unset is worked out from the file."""

    label: Text | None = None
    header: bool | None = None
    columns: Texts = ()
    types: dict[Text, ColumnType] = Field(default_factory=dict)
    missing: Annotated[dict[Text, Texts], BeforeValidator(_by_column)] = Field(default_factory=dict)
    labels: dict[Text, Text] = Field(default_factory=dict)
    recode: dict[ColumnName, dict[Text, Text]] = Field(default_factory=dict)
    ignore: Texts = ()
    rename: dict[ColumnName, ColumnName] = Field(default_factory=dict)
    scale: dict[ColumnName, Annotated[Finite, AfterValidator(_not_zero)]] = Field(default_factory=dict)
    lacks: Annotated[tuple[ColumnName, ...], BeforeValidator(_listed)] = ()
    separator: str | None = None
    decimal: Literal[".", ","] | None = None
    encoding: str | None = None
    sheet: str | None = None
    skip_rows: int = Field(default=0, ge=0)
    day_first: bool | None = None
    query: str | None = None
    key: ColumnName | None = None
    encoder: Annotated[str | None, BeforeValidator(_path_as_text)] = None
    image_size: Size = None


class Policy(Record):
    """What a party lets out. Its own process enforces this, whatever the scheduler says."""

    max_rows: int | None = Field(default=None, ge=0)
    receivers: Texts | None = None
    never_classes: Texts = ()
    consent_column: str | None = None
    withhold: Texts = ()
    not_identifiers: Texts = ()
    review: bool = False
    min_summary_rows: int = Field(default=10, ge=5)
    joint: bool | None = None
    min_joint_parties: int = Field(default=3, ge=2)
    min_joint_rows: int = Field(default=100, ge=10)
    min_category_rows: int = Field(default=5, ge=2)
    private: bool = False
    epsilon: Epsilon | None = None
    delta: float = Field(default=1e-6, gt=0, lt=1)
    max_epsilon: Finite | None = Field(default=None, ge=0)
    class_counts: bool | None = None
    comparisons: bool = True
    rows_in_model: bool = False
    clients: Texts = ()
    client_rows_per_minute: int = Field(default=10_000, ge=1)


def _common(first: Sequence[str], second: Sequence[str]) -> list[str]:
    return [name for name in first if name in second]


# For each limit of a policy, how to get the stricter of two values.
STRICTER: dict[str, Callable[[Any, Any], Any]] = {
    **dict.fromkeys(("max_rows", "epsilon", "delta", "max_epsilon", "client_rows_per_minute"), min),
    **dict.fromkeys(("joint", "class_counts", "comparisons", "rows_in_model"), min),
    **dict.fromkeys(("private", "review", "min_summary_rows", "min_category_rows"), max),
    **dict.fromkeys(("min_joint_parties", "min_joint_rows"), max),
    **dict.fromkeys(("receivers", "clients", "not_identifiers"), _common),
    **dict.fromkeys(("never_classes", "withhold"), lambda first, second: [*first, *second]),
}


def stricter_policy(first: dict[str, Any], second: dict[str, Any]) -> dict[str, Any]:
    """The fields of a policy that keeps both. Where only one states a limit, that holds."""
    stated = [
        Policy.parse(fields, "a policy").model_dump(exclude_unset=True, exclude_none=True) for fields in (first, second)
    ]
    if len({policy["consent_column"] for policy in stated if "consent_column" in policy}) > 1:
        raise InputError("a party has two different `consent_column`s; give it only one")
    both = {
        key: pick(stated[0][key], stated[1][key]) for key, pick in STRICTER.items() if all(key in s for s in stated)
    }
    return stated[0] | stated[1] | both


class PartySettings(Reading):
    name: PartyName
    data: Annotated[Location, PlainValidator(_located), PlainSerializer(str, when_used="json")]
    group: ColumnName | None = None
    time: ColumnName | None = None
    model: str | None = None
    weights: Annotated[str | None, BeforeValidator(_path_as_text)] = None
    options: dict[str, Any] = Field(default_factory=dict)
    trained: bool | None = None
    trained_on: int | None = Field(default=None, ge=1, le=10**12)
    publish: Literal["model", "stand-in"] = "model"
    classes: Texts = ()
    inputs: Texts = ()
    expects: Expects | None = None
    trial: Literal["stop", "warn"] = "stop"
    selection: str | None = None
    calibration: str | None = None
    pixel_range: tuple[Finite, Finite] | None = None
    bounds: dict[Text, tuple[Finite, Finite]] = Field(default_factory=dict)
    categories: dict[Text, Annotated[Texts, Field(max_length=limits.COLUMNS)]] = Field(default_factory=dict)
    class_weight: Literal["balanced"] | None = None
    publish_every: int = Field(default=3, ge=1)
    tuning: dict[str, Any] = Field(default_factory=dict)
    device: Annotated[str, AfterValidator(check_device_name)] = "auto"
    threads: int | None = Field(default=None, ge=1)
    policy: Policy = Policy()

    @property
    def wants_encoder(self) -> bool:
        return self.encoder is not None or "prose" in self.types.values()

    @model_validator(mode="after")
    def _bounds_are_ordered(self) -> Self:
        if self.pixel_range and self.pixel_range[0] >= self.pixel_range[1]:
            raise ValueError("`pixel_range` must be [low, high] with low below high")
        for column, (low, high) in self.bounds.items():
            if low >= high:
                raise ValueError(f"the bounds of {column!r} must be [low, high] with low below high")
        return self


def changes(before: dict[str, Any], after: dict[str, Any]) -> list[str]:
    """Say in words which of the settings that were stated before now differ."""
    return [f"{key} was {was!r} and is now {after.get(key)!r}" for key, was in before.items() if was != after.get(key)]


def holds(now: Any, before: Any) -> bool:
    """Whether JSON still says all that it said before. It may say more."""
    if isinstance(now, dict) and isinstance(before, dict):
        return all(key in now and holds(now[key], value) for key, value in before.items())
    if isinstance(now, list) and isinstance(before, list):
        return len(now) == len(before) and all(map(holds, now, before))
    return bool(now == before)


def read_toml(path: Path) -> dict[str, Any]:
    """A settings file's content, in the latest format."""
    try:
        content = tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is not valid TOML in UTF-8: {error}") from None
    return SETTINGS_FORMAT.read(content, path)


FILE_SETTINGS = ("model", "weights", "selection", "calibration")  # each may name a file of the user's


def names_a_file(spec: str, folder: Path = Path()) -> bool:
    """Whether it is a path to a model, and neither `module:name` nor a bare word such as a built-in model's name."""
    module, _, attribute = spec.rpartition(":")
    if module and all(map(str.isidentifier, attribute.split("."))):
        return (folder / spec).exists()
    is_model_folder = any(Path(folder, spec, name).is_file() for name in ("MLmodel", "config.json"))
    return is_model_folder or any(mark in spec for mark in "./\\")


def anchored(fields: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Make the paths in a settings file relative to the file, not to the working directory."""
    fields = dict(fields)
    for key in ("data", "test", "out"):
        if isinstance(fields.get(key), str):
            fields[key] = located(fields[key], folder)
    if isinstance(name := fields.get("encoder"), str) and (folder / Path(name).expanduser()).is_dir():
        fields["encoder"] = str(folder / Path(name).expanduser())
    for key in FILE_SETTINGS:
        value = fields.get(key)
        if isinstance(value, str):
            module, _, attribute = value.rpartition(":")
            if names_a_file(value, folder) or module.endswith(".py") or key == "weights":
                fields[key] = str(folder / Path(value).expanduser())
            elif module and (folder / f"{module}.py").exists():
                fields[key] = f"{folder / module}.py:{attribute}"
    return fields

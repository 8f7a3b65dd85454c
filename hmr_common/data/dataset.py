"""A party's data once it is read, whatever its kind, and the rules for its labels."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hmr_common import limits
from hmr_common.errors import InputError, listing
from hmr_common.names import code_key, label_key, label_number, label_spelling, tidy
from hmr_common.rows import Rows
from hmr_common.schema import Profile, Schema
from hmr_common.settings import Reading

_NO_LABEL = ("", "?")
_NO_LABEL_AMONG_NUMBERS = ("na", "n/a", "nan", "null", "#n/a")
_ONE_HOT_CELLS = 200_000_000  # for one column: 800 MB


class Dataset(ABC):
    """Labelled rows before the parties have agreed on a schema."""

    labels: NDArray[Any]  # text
    sources: NDArray[Any]  # each row's line number or file name; these never leave the party
    consent: NDArray[np.bool_]
    layout: tuple[str, ...] = ()  # a table's column names in file order, before any `rename`

    @abstractmethod
    def profile(self, party: str) -> Profile: ...

    @abstractmethod
    def rows(self, schema: Schema) -> Rows: ...

    def keep_in(self, folder: Path) -> None:  # noqa: B027
        """Where to keep what is costly to work out again."""

    def content_keys(self, schema: Schema) -> NDArray[Any] | None:
        """A hash of each row, where the kind's `row_keys` would not do."""
        return None

    @property
    def classes(self) -> tuple[str, ...]:
        return tuple(sorted(set(self.labels)))


@dataclass(frozen=True)
class Query:
    """A batch of rows to predict for."""

    rows: Rows
    labels: NDArray[Any] | None
    kept: dict[str, list[str]]


def clean_labels(
    spellings: list[str], reading: Reading, missing: list[str], source: str, notes: list[str], coded: bool = False
) -> NDArray[Any]:
    """The label for each distinct spelling, after the party's label map; "" where it stands for none.

    Labels that are `coded` keep their zeros.
    """
    key_of = code_key if coded else label_key
    absent = {*_NO_LABEL, *map(key_of, missing)}
    keys = {key_of(spelling) for spelling in spellings} - absent
    by_key = {key_of(old): new for old, new in reading.labels.items()}
    doubtful = keys & set(_NO_LABEL_AMONG_NUMBERS) - set(by_key)
    if doubtful and keys - doubtful and all(label_number(key) is not None for key in keys - doubtful):
        absent |= doubtful
    elif doubtful:
        notes.append(f"{source}: {listing(sorted(doubtful))} is kept as a class. If it means no label, use --missing")
    chosen: dict[str, str] = {}
    labels = []
    for spelling in spellings:
        label = reading.labels.get(tidy(spelling), by_key.get(key_of(spelling), spelling))
        if len(label) > limits.LABEL_CHARACTERS:
            raise InputError(f"{source} has a label of over {limits.LABEL_CHARACTERS} characters; check --label")
        first = chosen.setdefault(key_of(label), label_spelling(label))
        if first != label_spelling(label) and key_of(label) not in absent:
            remedy = "" if label_number(first) is None else ". If they are codes, declare the label text with --type"
            notes.append(f"{source}: the labels {first!r} and {label!r} are read as one class{remedy}")
        labels.append("" if key_of(spelling) in absent else first)
    return np.array(labels, object)


def most_categories(rows: int) -> int:
    """How many of a column's categories a model tells apart. Each takes a feature, so long tables get fewer."""
    return max(64, min(2048, _ONE_HOT_CELLS // max(rows, 1)))


def check_labels(labels: NDArray[Any], source: str) -> None:
    classes = set(labels)
    if not classes:
        raise InputError(f"{source} has no labelled rows")
    if len(classes) > limits.CLASSES:
        raise InputError(f"{source} has {len(classes):,} classes, and the limit is {limits.CLASSES:,}; check --label")
    if len(labels) > limits.ROWS:
        raise InputError(f"{source} has over {limits.ROWS:,} rows, which is the limit for one party")

"""How a result's records become JSON, and are read back from it.

A record is a frozen dataclass, and each field is a key of the same name, unless it has an alias. None is written as
null. A field that holds its default is left out, so the only default to give a field is `ABSENT`.
"""

import json
from enum import Enum
from functools import cache
from typing import Final, Literal, TypeVar

from pydantic import TypeAdapter

_R = TypeVar("_R")


class Absent(Enum):
    """The value of a field whose key is not in the JSON. Like None, it is false."""

    ABSENT = "absent"

    def __bool__(self) -> Literal[False]:
        return False


ABSENT: Final = Absent.ABSENT


@cache
def _adapter(kind: type) -> TypeAdapter[object]:
    """It is built on first use, which keeps that work out of start-up."""
    return TypeAdapter(kind)


def as_dict(record: object) -> dict[str, object]:
    """The record as plain dicts, lists and numbers, just as they would be read from its file."""
    kind: type = type(record)
    fields = _adapter(kind).dump_python(record, by_alias=True, exclude_defaults=True)
    plain: dict[str, object] = json.loads(json.dumps(fields))
    return plain


def from_dict(kind: type[_R], content: object) -> _R:
    """The record that `as_dict` gave this content for."""
    hashable: type = kind  # mypy does not take a `type[_R]` as a key of the cache
    record = _adapter(hashable).validate_python(content)
    assert isinstance(record, kind)
    return record

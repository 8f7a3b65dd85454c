"""The base of every validated, immutable value, and of every stored one."""

import hashlib
import json
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from hmr_common.errors import InputError


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def problems(error: ValidationError) -> str:
    """What is wrong, field by field, without echoing the values."""
    found = []
    for problem in error.errors(include_input=False)[:5]:
        message = "not a known setting" if problem["type"] == "extra_forbidden" else problem["msg"]
        place = ".".join(map(str, problem["loc"]))
        found.append((f"{place}: " if place else "") + message.removeprefix("Value error, "))
    return "; ".join(found)


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, protected_namespaces=())

    @classmethod
    def parse(cls, fields: Any, source: object) -> Self:
        try:
            return cls.model_validate(fields)
        except ValidationError as error:
            raise InputError(f"{source}: {problems(error)}") from None

    def but(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)


class Stored(Record):
    """A JSON document that carries the version of its format."""

    FORMAT: ClassVar[int] = 1
    format: int = 1

    def to_bytes(self) -> bytes:
        return self.model_dump_json().encode()

    @classmethod
    def from_bytes(cls, content: bytes, source: object) -> Self:
        try:
            fields = json.loads(content)
        except (ValueError, RecursionError):
            raise InputError(f"{source} is damaged, or is not one of HMR's files") from None
        if isinstance(fields, dict):
            check_format(fields.get("format", 1), cls.FORMAT, source)
        return cls.parse(fields, source)


def check_format(found: object, known: int, source: object) -> None:
    if found != known:
        raise InputError(f"{source} has format {found!r}, and this HMR reads format {known}; upgrade HMR")

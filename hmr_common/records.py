"""The base of every validated, immutable value."""

import hashlib
from typing import Any, Self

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
    """A value that is checked when it is made, and never changes."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, protected_namespaces=())

    @classmethod
    def parse(cls, fields: Any, source: object) -> Self:
        try:
            return cls.model_validate(fields)
        except ValidationError as error:
            raise InputError(f"{source}: {problems(error)}") from None

    def but(self, **changes: Any) -> Self:
        """A copy with those fields changed, and nothing that was cached for the original."""
        copy = self.model_copy(update=changes)
        for cached in vars(copy).keys() - type(self).model_fields.keys():
            del vars(copy)[cached]
        return copy

    def __setstate__(self, state: dict[Any, Any]) -> None:
        """Users' pickles hold records. Fields that were added since get their defaults."""
        defaults = vars(self.model_construct())
        super().__setstate__(state | {"__dict__": defaults | state["__dict__"]})

"""Protobuf messages stop here: they become the validated values of `hmr_common.protocol.messages`, and back."""

from typing import Any, TypeVar

from google.protobuf.message import Message
from pydantic import ValidationError

from hmr_common.errors import Refused
from hmr_common.records import Record, problems

M = TypeVar("M", bound=Message)
R = TypeVar("R", bound=Record)


def to_wire(value: Record, kind: type[M]) -> M:
    return kind(**value.model_dump(exclude_none=True))


def _plain(value: Any) -> Any:
    if isinstance(value, str | bytes | int | float):
        return value
    if isinstance(value, Message):
        fields = (f for f in value.DESCRIPTOR.fields if not f.has_presence or value.HasField(f.name))
        return {field.name: _plain(getattr(value, field.name)) for field in fields}
    if hasattr(value, "items"):
        return {key: _plain(item) for key, item in value.items()}
    return [_plain(item) for item in value]


def from_wire(message: Message, kind: type[R]) -> R:
    try:
        return kind.model_validate(_plain(message))
    except ValidationError as error:
        raise Refused(f"malformed {kind.__name__}: {problems(error)}") from None

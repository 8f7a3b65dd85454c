"""Every stored format has a number. What has an earlier one is handed to `hmr_common.upgrade` as it is read.

A document keeps the bytes that it was read from, because other documents name it by their digest.
"""

import json
import pkgutil
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

from hmr_common.errors import InputError
from hmr_common.records import Record, digest

Fields = dict[str, Any]


def upgrader(name: str) -> Any:
    """Find `module:function` in `hmr_common.upgrade`. That folder builds on all the others, so none imports it."""
    return pkgutil.resolve_name(f"hmr_common.upgrade.{name}")


@dataclass(frozen=True)
class Format:
    """`upgrade` names a function of what was stored and its number. None is needed if fields were only added."""

    latest: int = 1
    upgrade: str = ""

    def check(self, found: object, source: object) -> int:
        if type(found) is not int or found < 1:
            raise InputError(f"{source} has format {found!r}; that must be a whole number such as 1, without quotes")
        if found > self.latest:
            raise InputError(
                f"{source} has format {found}, and this HMR reads formats up to {self.latest}; upgrade HMR"
            )
        return found

    def read(self, fields: Fields, source: object) -> Fields:
        """Give a document in the latest format, without its `format`. One that states none has format 1."""
        fields = dict(fields)
        found = self.check(fields.pop("format", 1), source)
        if found < self.latest and self.upgrade:
            fields = upgrader(self.upgrade)(fields, found)
        return fields


class Stored(Record):
    """A JSON document that carries the number of its format."""

    FORMAT: ClassVar[Format] = Format()
    OMITS_DEFAULTS: ClassVar[bool] = False  # then no default may ever change

    def _format_number(self) -> int:
        return self.FORMAT.latest

    @cached_property
    def _content(self) -> bytes:
        members = self.model_dump_json(exclude_defaults=self.OMITS_DEFAULTS)[1:-1]
        return ("{" + ",".join(filter(None, [f'"format":{self._format_number()}', members])) + "}").encode()

    def to_bytes(self) -> bytes:
        return self._content

    @cached_property
    def digest(self) -> str:
        return digest(self._content)

    @classmethod
    def from_bytes(cls, content: bytes, source: object) -> Self:
        try:
            fields = json.loads(content)
        except (ValueError, RecursionError):
            fields = None
        if not isinstance(fields, dict):
            raise InputError(f"{source} is damaged, or is not one of HMR's files")
        document = cls.parse(cls.FORMAT.read(fields, source), source)
        vars(document)["_content"] = content
        return document

"""How stored documents change from release to release.

A format is a list of migrations. The first takes a document from format 1 to format 2, and so on, so a format's
number is the length of its list plus one. Documents are migrated in memory as they are read. Their bytes stay as
they were stored, because other documents name them by digest. `storage.database` does the same for SQLite files.
"""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, ClassVar, Self

from hmr_common.errors import InputError
from hmr_common.records import Record, digest

Fields = dict[str, Any]
Migration = Callable[[Fields], Fields]


def only_adds_fields(fields: Fields) -> Fields:
    """The migration to a format whose new fields have defaults that suit the older documents."""
    return fields


def check_format(found: object, latest: int, source: object) -> int:
    if type(found) is not int or found < 1:
        raise InputError(f"{source} has format {found!r}; that must be a whole number such as 1, without quotes")
    if found > latest:
        raise InputError(f"{source} has format {found}, and this HMR reads formats up to {latest}; upgrade HMR")
    return found


def migrate(fields: Fields, migrations: Sequence[Migration], source: object) -> Fields:
    """The document in the latest format, without its `format`. One that states none has format 1."""
    fields = dict(fields)
    found = check_format(fields.pop("format", 1), len(migrations) + 1, source)
    for migration in migrations[found - 1 :]:
        fields = migration(fields)
    return fields


@dataclass(frozen=True)
class Since:
    """Marks a field that came with a later format: `name: Annotated[str | None, Since(2)] = None`.

    While it has its default it is not written. So a document that uses nothing new has the bytes, and the digest,
    that an earlier release would give it, and sites that have not upgraded can still read it.
    """

    format: int


@cache
def _marked(kind: type[Record]) -> dict[str, tuple[set[int], Any]]:
    """For each field that came with a later format, that format and its default."""
    marked = {}
    for name, field in kind.model_fields.items():
        assert "Since(" not in repr(field.annotation), f"the mark on {name} must be outside its union"
        if since := {mark.format for mark in field.metadata if isinstance(mark, Since)}:
            marked[name] = since, field.get_default(call_default_factory=True)
    return marked


def _written(value: Any, formats: set[int]) -> Any:
    """Which fields to write, in the form of pydantic's `include`. Adds the formats that they need to `formats`."""
    if isinstance(value, Record):
        fields, marked = {}, _marked(type(value))
        for name in type(value).model_fields:
            since, default = marked.get(name, (set(), None))
            if not since or getattr(value, name) != default:
                formats |= since
                fields[name] = _written(getattr(value, name), formats)
        return fields
    items = list(value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, tuple) else ())
    if items and isinstance(items[0][1], Record):
        return {key: _written(item, formats) for key, item in items}
    return True


class Stored(Record):
    """A JSON document that carries the number of its format.

    One that was read keeps the bytes that it was read from, so its digest never depends on the release that reads it.
    """

    MIGRATIONS: ClassVar[Sequence[Migration]] = ()
    format: int = 1

    @cached_property
    def _content(self) -> bytes:
        # Never a format from before a migration that changes content, or it would be migrated again when read.
        formats = {1, *(number for number, step in enumerate(self.MIGRATIONS, 2) if step is not only_adds_fields)}
        include = _written(self, formats)
        assert max(formats) <= len(self.MIGRATIONS) + 1, f"{type(self).__name__} needs a migration for its new field"
        return self.but(format=max(formats)).model_dump_json(include=include).encode()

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
        document = cls.parse(migrate(fields, cls.MIGRATIONS, source), source)
        vars(document)["_content"] = content
        return document

"""Which kinds of disclosure a message or a manifest carries."""

from collections.abc import Iterator, Mapping

from hmr_common.protocol.disclosures.catalogue import DISCLOSURES
from hmr_common.records import Record


def field_names(fields: Mapping[str, str]) -> list[str]:
    return [f"{message}.{name}" for message, names in fields.items() for name in names.split()]


_CARRIED_BY = {name: kind.key for kind in DISCLOSURES for name in field_names(kind.fields)}


def _filled_fields(value: object) -> Iterator[str]:
    if isinstance(value, Record):
        for name, described in type(value).model_fields.items():
            if (content := getattr(value, name)) != described.get_default(call_default_factory=True):
                yield f"{type(value).__name__}.{name}"
                yield from _filled_fields(content)
    elif isinstance(value, tuple):
        for item in value:
            yield from _filled_fields(item)


def kinds_in(message: Record) -> set[str]:
    """The keys of what a message or manifest carries. A field that is not listed goes by its own name."""
    keys = {_CARRIED_BY.get(name, name) for name in _filled_fields(message)}
    return keys - {kind.replaces for kind in DISCLOSURES if kind.key in keys}

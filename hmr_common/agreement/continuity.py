"""The schema of an update. Its classes may change. Its rows keep their form, so that bases and examples still fit."""

from collections.abc import Iterator, Sequence

from hmr_common.errors import InputError
from hmr_common.kinds.catalogue import kind_in
from hmr_common.names import column_key
from hmr_common.schema import Column, ColumnProfile, Profile, Schema


def _fits(found: ColumnProfile, column: Column) -> bool:
    """Categories that look like numbers or durations can be read as the text that they were."""
    if found.type in (column.type, "empty") or (column.type == "text" and found.type in ("number", "duration")):
        return True
    if found.type == "duration":
        return column.type == "number" and not column.typed
    return found.can_be(column.type) and bool(column.booleans or column.type == "duration")


def _misfits(profile: Profile, earlier: Schema) -> Iterator[str]:
    if kind_in(profile) is not kind_in(earlier):
        yield f"holds {kind_in(profile).plural}, not {kind_in(earlier).plural}"
        return
    if profile.encoder and earlier.encoder and profile.encoder.identity != earlier.encoder.identity:
        yield f"has another encoder than {earlier.encoder.pinned}"
    own = {column_key(column.name): column for column in profile.columns}
    for column in earlier.columns:
        found = own.get(column_key(column.name))
        if found is None:
            yield f"lacks column {column.name!r}"
        elif not _fits(found, column):
            yield f"has column {column.name!r} as {found.type}, not {column.type}"
        elif found.unit and column.unit and found.unit.casefold() != column.unit.casefold():
            yield f"has column {column.name!r} in {found.unit!r}, not {column.unit!r}"


def earlier_schema(profiles: Sequence[Profile]) -> Schema | None:
    """The schema that the continuing parties worked with, once every party is known to fit it."""
    stated = next((profile for profile in profiles if profile.earlier_schema), None)
    if stated is None:
        return None
    earlier = Schema.from_bytes(stated.earlier_schema.encode(), f"the schema of {stated.party!r}")
    faults = [f"party {profile.party!r} {fault}" for profile in profiles for fault in _misfits(profile, earlier)]
    if faults:
        raise InputError(
            f"an update must fit the last run's data, but {'; '.join(faults)}. Mend that with `rename`, `types`, "
            "`scale` or `lacks`, or start afresh with --new-run. No row was sent"
        )
    return earlier


def columns_left_out(profile: Profile, earlier: Schema) -> list[str]:
    """The party's columns that a new run could use, and that the earlier run did not have."""
    known = {*map(column_key, earlier.layout), *(column_key(column.name) for column in earlier.columns)}
    usable = (column for column in profile.columns if column.type not in ("empty", "withheld"))
    return [column.name for column in usable if column_key(column.name) not in known]

"""From what each party says of its columns to the columns of the schema."""

import math
from collections.abc import Iterable, Sequence
from statistics import median_low

from hmr_common.errors import InputError, listing
from hmr_common.names import code_key, column_key
from hmr_common.schema import Column, ColumnProfile, Notation, Profile, agreed_types, columns_by_party
from hmr_common.settings import ColumnType

_MOST_UNTOLD = 0.1  # of the rows


def _require_in_some_file(seen: list[ColumnProfile], in_files: set[str]) -> None:
    if any(c.vouched for c in seen) and column_key(seen[0].name) not in in_files:
        raise InputError(f"`lacks` names {seen[0].name!r}, which no party has; check the spelling")


def _column(seen: list[ColumnProfile], kind: ColumnType) -> Column:
    """It has the bounds that hold all the parties', and the codes for missing values that all of them use."""
    ends = [end for c in seen for end in c.bounds]
    shared_codes = sorted(set.intersection(*(set(c.missing) for c in seen)))
    bounds = (min(ends), max(ends)) if ends else ()
    column = Column(name=seen[0].name, type=kind, missing=tuple(shared_codes), bounds=bounds)
    return _with_notation(_with_details(column, seen), seen)


def agree_columns(profiles: Sequence[Profile]) -> tuple[Column, ...]:
    agreed, conflicts = [], []
    lacking: dict[str, list[str]] = {}
    in_files = {column_key(name) for profile in profiles for name in profile.layout}
    for view in columns_by_party(profiles):
        seen = list(view.values())
        _require_in_some_file(seen, in_files)
        types = agreed_types(seen)
        if not types or any(c.type == "withheld" for c in seen):
            continue
        for party in (p.party for p in profiles if p.party not in view):
            lacking.setdefault(party, []).append(seen[0].name)
        if len(set(types)) > 1:
            kinds = ", ".join(f"{c.type} at {party!r}" for party, c in view.items())
            conflicts.append(f"column {seen[0].name!r} is {kinds}")
        _require_one_unit(view)
        agreed.append(with_date_limits(_column(seen, types[0]), profiles))
    conflicts += [f"party {party!r} lacks {listing(names)}" for party, names in lacking.items()]
    if conflicts:
        raise InputError(
            f"the parties' columns cannot be reconciled: {'; '.join(conflicts)}. If two names mean one column, "
            "give --rename OLD=NEW. Leave a column out with --ignore, or give a party `columns`, `types`, `recode` or "
            "`missing` in a settings file. "
            "A party can take part without the columns that it lists under `lacks` or --lacks. No row was sent."
        )
    if not agreed:
        raise InputError("no column is left to learn from: each is empty, ignored or withheld")
    return tuple(agreed)


def _require_one_unit(view: dict[str, ColumnProfile]) -> None:
    stated = {party: column for party, column in view.items() if column.unit}
    if len({column.unit.casefold() for column in stated.values()}) > 1:
        name = next(iter(stated.values())).name
        units = ", ".join(f"{column.unit!r} at {party!r}" for party, column in stated.items())
        raise InputError(
            f"the units of column {name!r} differ: {units}. Give each party whose unit is the odd one a `scale` for "
            "that column, which is 1 if only the spelling differs. No row was sent."
        )


def _with_details(column: Column, seen: Sequence[ColumnProfile]) -> Column:
    filled = [c for c in seen if c.type != "empty"]
    column = column.but(sparse=any(c.type == "empty" or c.scarce for c in seen), typed=True)
    if all(len(c.booleans) == 2 for c in filled):
        column = column.but(booleans=next((c.booleans for c in filled if c.type == column.type), ()))
    if column.type == "text":
        words, odd_spaces = any(c.words for c in seen), any(c.odd_spaces for c in seen)
        return column.but(words=words, odd_spaces=odd_spaces, rare_share=max(c.rare_share for c in seen))
    offset = median_low([c.offset for c in seen if c.offset] or [0.0])
    # Taking a large offset from a party's much smaller numbers would flatten those instead.
    if offset and any(c.log_size is not None and c.log_size < math.log10(abs(offset)) - 1 for c in seen):
        offset = 0.0
    if column.type == "number":
        stated = {c.percent for c in filled if c.type == "number"}
        column = column.but(percent=stated.pop() if len(stated) == 1 else None)
    return column.but(offset=offset, unit=next((c.unit for c in seen if c.unit), ""))


def with_date_limits(column: Column, profiles: Sequence[Profile]) -> Column:
    """Give a column of dates the limits that hold every party's. A party that tells none is taken at its `bounds`."""
    if column.type != "date":
        return column
    ends: list[float] = []
    untold = 0
    for profile in profiles:
        for own in profile.columns:
            if own.type == "date" and column_key(own.name) == column_key(column.name):
                ends += own.date_limits or own.bounds
                untold += 0 if own.date_limits or own.bounds or own.scarce else profile.rows
    # The others' limits could cut off all the dates of a party that tells none.
    is_known = ends and untold <= _MOST_UNTOLD * sum(profile.rows for profile in profiles)
    return column.but(date_limits=(min(ends), max(ends)) if is_known else ())


def _undisputed(values: Iterable[bool | None]) -> bool | None:
    stated = set(values) - {None}
    return stated.pop() if len(stated) == 1 else None


def _with_notation(column: Column, seen: Sequence[ColumnProfile]) -> Column:
    """What the model remembers of how the parties write the column."""
    notations = [c.notation for c in seen]
    decimal = {mark for notation in notations for mark in notation.decimal}
    thousands = {mark for notation in notations for mark in notation.thousands}
    notation = {
        "decimal": "".join(mark for mark in ".," if mark in decimal - thousands),
        "thousands": "".join(thousands - decimal)[:1],
        "day_first": _undisputed(notation.day_first for notation in notations),
        "value_labels": _undisputed(notation.value_labels for notation in notations),
        "declared": any(notation.declared for notation in notations),
    }
    return column.but(notation=Notation.model_validate(notation), recode=_agree_recode(seen))


def _agree_recode(seen: Sequence[ColumnProfile]) -> dict[str, str]:
    """Each party's map, unless it would change what the cells of another party mean."""
    having = [column for column in seen if column.type != "empty"]
    recode: dict[str, str] = {}
    for column in having:
        if column.recode and all(_leaves_alone(column.recode, other) for other in having):
            recode |= column.recode
    return dict(sorted(recode.items()))


def _leaves_alone(recode: dict[str, str], other: ColumnProfile) -> bool:
    theirs = {code_key(old): new for old, new in other.recode.items()}
    # Only a party that names its common categories shows that it does not use a spelling.
    in_use = {*theirs, *map(code_key, [*other.common, *other.categories])}
    is_known = bool(other.common or other.categories)
    return all(
        theirs.get(code_key(old)) == new or (is_known and code_key(old) not in in_use) for old, new in recode.items()
    )

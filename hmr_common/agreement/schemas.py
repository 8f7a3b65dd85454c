"""From the parties' profiles to the schema that fits them all."""

from collections import Counter
from collections.abc import Mapping, Sequence

from hmr_common import limits
from hmr_common.agreement.continuity import earlier_schema
from hmr_common.errors import InputError, listing
from hmr_common.kinds.catalogue import kind_in
from hmr_common.kinds.table_agreement import with_date_limits
from hmr_common.names import code_key, column_key, label_key, label_spelling, sorted_labels
from hmr_common.protocol.run_settings import RunSettings
from hmr_common.schema import ColumnProfile, Profile, Schema, columns_by_party, labels_are_codes


def agree(profiles: Sequence[Profile]) -> Schema:
    """Each party works the schema out for itself, from the same profiles."""
    if earlier := earlier_schema(profiles):
        spellings = {earlier.class_key(label): label for label in earlier.classes}
        classes = (
            spellings.get(earlier.class_key(label), label) for label in _agree_classes(profiles, earlier.coded_labels)
        )
        columns = tuple(with_date_limits(column, profiles) for column in earlier.columns)
        return earlier.but(columns=columns, classes=tuple(classes), aliases=_agree_aliases(profiles))
    coded = labels_are_codes(profiles)
    return _without_classes(profiles, coded).but(classes=_agree_classes(profiles, coded))


def agree_privately(profiles: Sequence[Profile]) -> Schema:
    """From what the parties declare. It has no classes, since their statistics name those."""
    if others := [p.party for p in profiles if not p.private]:
        raise InputError(f"{listing(others)} did not describe its data for a private run")
    views = columns_by_party(profiles)
    for view in views:
        _check_all_declare(view, profiles)
    declared = {
        column_key(next(iter(view.values())).name): sorted({text for c in view.values() for text in c.categories})
        for view in views
    }
    schema = _without_classes(profiles, any(p.coded_labels for p in profiles))
    columns = tuple(column.but(categories=tuple(declared[column_key(column.name)])) for column in schema.columns)
    if bare := [c.name for c in columns if c.type != "prose" and not (c.categories if c.type == "text" else c.bounds)]:
        raise InputError(f"a private run needs `bounds` or `categories` for column {listing(bare)}")
    return schema.but(columns=columns)


def _check_all_declare(column: Mapping[str, ColumnProfile], profiles: Sequence[Profile]) -> None:
    """`column` is by party. One that a party withholds is left out, so the others need not declare it."""
    silent = [p.party for p in profiles if p.columns and p.party not in column]
    if silent and all(own.type != "withheld" for own in column.values()):
        raise InputError(
            f"column {next(iter(column.values())).name!r} is declared by {listing(column)} and not by "
            f"{listing(silent)}. Give all the same `bounds`, `categories` and `types`; a party that does not have "
            "the column also lists it under `lacks`"
        )


def agree_for(run: RunSettings, profiles: Sequence[Profile]) -> Schema:
    return agree_privately(profiles) if run.private else agree(profiles)


def _without_classes(profiles: Sequence[Profile], coded: bool) -> Schema:
    kind, *others = sorted({kind_in(profile) for profile in profiles}, key=lambda kind: kind.plural)
    if others:
        holders = [profile.party for profile in profiles if kind_in(profile) is kind]
        raise InputError(f"{listing(holders)} hold {kind.plural} while the other parties hold {others[0].plural}")
    return Schema(
        **kind.agree(profiles),
        classes=(),
        label=profiles[0].label,
        layout=profiles[0].layout,
        aliases=_agree_aliases(profiles),
        text_labels=coded or all(p.text_labels for p in profiles),
        coded_labels=coded,
    )


def _agree_aliases(profiles: Sequence[Profile]) -> dict[str, str]:
    """Those that no two parties map to different classes."""
    claims = Counter(key for key, _ in {(k, label_key(v)) for p in profiles for k, v in p.aliases.items()})
    return {k: v for p in profiles for k, v in sorted(p.aliases.items()) if claims[k] == 1}


def _agree_classes(profiles: Sequence[Profile], coded: bool) -> tuple[str, ...]:
    spellings: dict[str, str] = {}
    for profile in profiles:
        for label in profile.classes:
            spellings.setdefault(code_key(label) if coded else label_key(label), label_spelling(label))
    if len(spellings) < 2:
        raise InputError(f"the parties have only the class {listing(spellings.values())}; is the label column right?")
    if len(spellings) > limits.CLASSES:
        raise InputError(f"the parties have {len(spellings)} classes, and the limit is {limits.CLASSES}")
    return tuple(sorted_labels(spellings.values()))

"""The parties' profiles side by side, as `hmr run --check` shows them."""

from collections.abc import Iterator, Sequence

from hmr.cli.console import out, say, table
from hmr_common.errors import listing
from hmr_common.names import code_key, column_key, label_key, sorted_labels
from hmr_common.schema import ColumnProfile, Profile, agreed_types, labels_are_codes

_MOST_LABELS = 40


def _describe(column: ColumnProfile | None, as_text: bool) -> str:
    if column is None:
        return "ABSENT"
    kind = "text" if as_text and column.type == "number" else column.type
    return ", ".join(filter(None, (kind, column.unit, "constant" if column.constant else "")))


def _sizes(profiles: Sequence[Profile]) -> Iterator[list[str]]:
    if not profiles[0].private:  # such a profile counts nothing
        yield ["rows", *(f"{p.rows:,}" for p in profiles)]
        yield ["classes", *(str(len(p.classes)) for p in profiles)]
    if any(p.image for p in profiles):
        shapes = (f"{p.image.height}x{p.image.width}x{p.image.channels}" if p.image else "none" for p in profiles)
        yield ["images", *shapes]


def _columns(profiles: Sequence[Profile]) -> Iterator[list[str]]:
    columns = [{column_key(column.name): column for column in p.columns} for p in profiles]
    for key, column in {key: c for own in reversed(columns) for key, c in own.items()}.items():
        types = agreed_types([own[key] for own in columns if key in own])
        yield [f"column {column.name}", *(_describe(own.get(key), "number" not in types) for own in columns)]


def _holders(profiles: Sequence[Profile]) -> dict[str, list[bool]]:
    """For each label, whether each party has it."""
    key_of = code_key if labels_are_codes(profiles) else label_key
    held = [set(map(key_of, p.classes)) for p in profiles]
    labels = sorted_labels({key_of(label): label for p in reversed(profiles) for label in p.classes}.values())
    return {label: [key_of(label) in own for own in held] for label in labels}


def show_profiles(profiles: Sequence[Profile]) -> None:
    holders = _holders(profiles)
    labels = [[f"label {label}", *("yes" if has else "-" for has in each)] for label, each in holders.items()]
    rows = [*_sizes(profiles), *_columns(profiles), *labels[:_MOST_LABELS]]
    out.print(table(["", *(p.party for p in profiles)], rows, left=len(profiles) + 1))
    differing = [label for label, each in holders.items() if not all(each)]
    if differing and not profiles[0].private:
        say(f"\nThe label sets differ: not every party has {listing(differing)}.")
        say("If two labels mean the same, map one to the other with `labels` or --relabel.")

"""How a party enters a private run once there is a schema, and what it must not change afterwards."""

from typing import NamedTuple

import numpy as np

from hmr_common.data.dataset import among
from hmr_common.data.embedding import forget_other_rows
from hmr_common.errors import InputError
from hmr_common.records import digest
from hmr_common.rows import Array, Rows, key_of
from hmr_common.schema import Schema
from hmr_common.settings import changes
from hmr_party.methods.private.coordinates import Coordinates
from hmr_party.rows import holdout
from hmr_party.rows.declared import Declared
from hmr_party.rows.groups import Grouping
from hmr_party.run.context import Context
from hmr_party.run.method import Prepared
from hmr_party.state.stores import Fixed


class Split(NamedTuple):
    """The rows that the policy lets count."""

    rows: Rows
    labels: Array
    held: Array
    cases: Array  # a key for each row, which its group shares


def enter(context: Context, prepared: Prepared, data: Declared, schema: Schema) -> tuple[Schema, Split]:
    """Give the run's schema and the party's rows in it. Once its statistics are out, any change is refused."""
    store, before = context.store, context.store.fixed if context.store.statistics else None
    settings = prepared.fixed_settings() | context.run.model_dump(include={"epsilon", "seed", "holdout"})
    if before:
        stored = Schema.from_bytes(store.schema.encode(), context.folder)
        other_columns = [] if schema.is_served_by(stored) else ["the parties' columns have changed"]
        _refuse([*changes(before.settings, settings), *other_columns])
        schema = stored  # with the bytes that the statistics name
    Coordinates(schema)  # refuses a schema that is too wide, before any party has spent anything
    knows_placeholders = before.knows_placeholders if before else True
    split, content = _split(context, prepared, data, schema, knows_placeholders)
    if before and before.data != content:
        if all(column.notation for column in schema.columns):
            _refuse([f"the content of {context.settings.data} has changed"])
        split, content = _without_held_rows(context, split), before.data
    with store.database.transaction():
        store.fixed = Fixed(settings=settings, profile={}, data=content, knows_placeholders=knows_placeholders)
        store.schema = schema.to_bytes().decode()
    forget_other_rows(context.folder, schema, [split.rows])
    return schema, split


def _refuse(changed: list[str]) -> None:
    if changed:
        raise InputError(f"cannot resume the run: {'; '.join(changed)}. Undo that, or start a new run with --new-run")


def _split(
    context: Context, prepared: Prepared, data: Declared, schema: Schema, knows_placeholders: bool
) -> tuple[Split, str]:
    """With a digest of the rows, which stays here."""
    rows, keys = data.rows(schema, context.folder)
    prepared.pass_on_notes()
    keys = keys + np.array([key_of(label.encode()) for label in data.labels], np.uint64)
    usable = data.labels != ""
    if declines := prepared.declines:
        usable &= ~among(data.sources, declines.sources())
    # Identical rows are numbered, so that they fall on both sides. One more copy adds a number, and moves no row.
    # A copy that has a group goes with its group, and takes no number from those that have none.
    groups = None if data.groups is None else data.groups[usable]
    if knows_placeholders and (name := prepared.settings.group):
        groups = Grouping(name, rows_alone=True, notes=[]).without_placeholders(groups)
    copies_before = holdout.rank_within(holdout.together(keys[usable], groups))
    together = holdout.together(keys[usable] + copies_before.astype(np.uint64), groups)
    held = holdout.drawn(together, context.run)
    return Split(rows[usable], data.labels[usable], held, together), digest(np.sort(keys[usable]).tobytes())


def _without_held_rows(context: Context, split: Split) -> Split:
    """With no notation, the statistics may have come from rows that were read otherwise, and so from any row."""
    if context.run.holdout and context.store.noised_counts is None:
        context.note("some rows were read otherwise when this run began, so none is held back")
    return split._replace(held=np.zeros_like(split.held))

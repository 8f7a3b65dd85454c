"""How a party enters an ordinary run once there is a schema, and what it must not change afterwards."""

from pathlib import Path
from typing import Any

import numpy as np

from hmr_common.errors import InputError
from hmr_common.graphs.runtime import Runtime
from hmr_common.schema import Schema
from hmr_common.settings import RunSettings, changes, holds
from hmr_party.learners.base import Setup
from hmr_party.modes.ordinary.context import Context
from hmr_party.modes.ordinary.inheritance import Inheritance
from hmr_party.policy.permissions import Permissions
from hmr_party.preparation import Preparation
from hmr_party.rows.local_data import LocalData
from hmr_party.state.disclosure_log import DisclosureLog
from hmr_party.state.part_store import PartStore
from hmr_party.state.stores import Fixed, RunStore

# These depend on the policy, which may change within a run.
_UNFIXED = {"constant", "log_size", "log_spread", "scarce", "vouched", "offset", "rare_share", "common", "notation"}


class Changed(InputError):
    """The party's data or settings are not those that it entered the run with."""


def _fixed_part(profile: dict[str, Any]) -> dict[str, Any]:
    """An earlier release stored some of what may now change."""
    columns = [{key: value for key, value in c.items() if key not in _UNFIXED} for c in profile.get("columns", ())]
    return profile | {"columns": columns}


def enter(
    prepared: Preparation,
    schema: Schema,
    run: RunSettings,
    folder: Path,
    store: RunStore,
    log: DisclosureLog,
    parts: PartStore,
    runtime: Runtime,
) -> Context:
    """Put the data in the agreed schema. Once a model is out, any change of data or settings is refused."""
    settings = prepared.fixed_settings() | run.model_dump(include={"strategy", "seed", "summaries", "holdout"})
    described = _fixed_part(prepared.profile.model_dump(mode="json", include={"classes", "columns", "image", "rows"}))
    before, published = store.fixed, bool(store.manifest)
    changed = changes(before.settings, settings) if before and published else []
    if before and published and any(column.notation is None for column in schema.columns):
        # An earlier release may have taken a column for another type. The rows' content is compared below.
        before = before.but(profile=before.profile | {"columns": described["columns"]})
    if (
        before
        and not changed
        and not (store.lost and store.follows and not published)
        and not holds(described, _fixed_part(before.profile))
    ):
        changed.append(f"the rows, columns or classes of {prepared.settings.data} have changed")
    by_content = before.by_content if before and published else True
    inherited = Inheritance.of(store, prepared, run)
    if not changed:
        policy, split = prepared.settings.policy, inherited.split if inherited else None
        local = LocalData.of(prepared.dataset, schema, prepared.profile, run, policy, by_content, split)
        prepared.pass_on_notes()
        if before and published and before.data != local.fingerprint:
            changed.append(f"the content of {prepared.settings.data} has changed")
    if changed:
        raise Changed(
            f"cannot resume the run: {'; '.join(changed)}. Undo that, or go on from a finished run with --update, or "
            "start afresh with --new-run. Across hosts, those are flags of `hmr scheduler`, and a party needs none"
        )
    with store.database.transaction():
        store.fixed = Fixed(settings=settings, profile=described, data=local.fingerprint, by_content=by_content)
        store.split, store.recipe = local.split, store.recipe if published else prepared.recipe()
        store.schema = schema.to_bytes().decode()
    if prepared.settings.group and run.holdout and not len(local.held_back):
        prepared.note("with so few values of --group, no group is held back, so this party's accuracy is not measured")
    permissions = Permissions(prepared.settings, schema, local, log, store.runs)
    usable, rows = np.sort(permissions.for_statistics), local.training.rows
    shareable = rows if len(usable) == len(rows) else rows[usable]
    layout, texts = prepared.dataset.layout, local.held_back_texts
    return Context(
        setup=Setup(schema, local.classes, prepared.settings, layout, texts, shareable, prepared.given(local)),
        run=run,
        local=local,
        model=prepared.model,
        permissions=permissions,
        folder=folder,
        store=store,
        log=log,
        parts=parts,
        runtime=runtime,
        note=prepared.note,
        kept=inherited.base_to_keep(local, settings, store.recipe, parts) if inherited and not published else None,
    )

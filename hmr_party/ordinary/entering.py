"""How a party enters an ordinary run once there is a schema, and what it must not change afterwards."""

from dataclasses import replace
from typing import Any

import numpy as np

from hmr_common.data.embedding import forget_other_rows
from hmr_common.errors import InputError
from hmr_common.model.parts import Published
from hmr_common.schema import Schema
from hmr_common.settings import changes, holds
from hmr_party.methods import method_of
from hmr_party.models.export import STAND_IN
from hmr_party.models.peer_models import PeerModels
from hmr_party.ordinary.inheritance import Inheritance
from hmr_party.ordinary.method import Ordinary
from hmr_party.ordinary.own_data import OwnData
from hmr_party.policy.permissions import Permissions
from hmr_party.rows.groups import Grouping
from hmr_party.rows.local_data import LocalData
from hmr_party.rows.records import as_shown
from hmr_party.run.context import Context
from hmr_party.state.part_store import Drafts
from hmr_party.state.stores import Fixed, RunStore

# These depend on the policy, which may change within a run.
_UNFIXED = {"constant", "log_size", "log_spread", "scarce", "vouched", "offset", "rare_share", "common", "notation"}
_UNFIXED |= {"date_limits"}


class Changed(InputError):
    """The party's data or settings are not those that it entered the run with."""


def enter(data: OwnData, schema: Schema, context: Context) -> Ordinary:
    """Put the data in the agreed schema. Once a model is out, any change of data or settings is refused."""
    store, run = context.store, context.run
    settings = data.fixed_settings() | run.model_dump(include={"strategy", "seed", "holdout"})
    described = _fixed_part(data.profile.model_dump(mode="json", include={"classes", "columns", "image", "rows"}))
    published_with = store.fixed if store.manifest else None
    _refuse(changes(published_with.settings, settings) if published_with else [])
    if not _is_as_described(described, store, schema):
        _refuse([f"the rows, columns or classes of {data.settings.data} have changed"])
    by_content = published_with.by_content if published_with else True
    inherited = Inheritance.of(store, data, run)
    split = inherited.split if inherited else None
    knows_placeholders = published_with.knows_placeholders if published_with else True
    group, notes = data.settings.group, list[str]()
    grouping = Grouping(group, rows_alone=False, notes=notes) if group and knows_placeholders else None
    local = LocalData.of(data.dataset, schema, data.profile, run, data.settings.policy, by_content, split, grouping)
    notes += _about_time(data, local, run.holdout)
    data.pass_on_notes()
    for note in notes:
        data.note(note)
    if published_with and published_with.data != local.fingerprint:
        _refuse([f"the content of {data.settings.data} has changed"])
    with store.database.transaction():
        store.fixed = Fixed(
            settings=settings,
            profile=described,
            data=local.fingerprint,
            by_content=by_content,
            knows_placeholders=knows_placeholders,
        )
        store.split = local.split
        store.schema = schema.to_bytes().decode()
        if not published_with:
            store.recipe = data.recipe()
    forget_other_rows(context.folder, schema, [local.training.rows, local.held_back.rows])
    if inherited and not published_with:
        context.kept = inherited.base_to_keep(local, settings, store.recipe, context.parts)
    _fill_in(context, data, schema, local)
    method: Ordinary = method_of(run)(context)
    return method


def _about_time(data: OwnData, local: LocalData, share: float) -> list[str]:
    held = len(local.held_back) / len(data.dataset.labels)
    if not data.settings.time or share / 2 <= held <= 2 * share:
        return []
    return [
        f"--time holds back {held:.0%} of the rows, where {share:.0%} was asked for. Rows of one time stay on one "
        "side, and none is held back that has been trained on, or whose class would have no other"
    ]


def _refuse(changed: list[str]) -> None:
    if changed:
        raise Changed(
            f"cannot resume the run: {'; '.join(changed)}. Undo that, or go on from a finished run with --update, or "
            "start afresh with --new-run. Across hosts, those are flags of `hmr scheduler`, and a party needs none"
        )


def _fixed_part(profile: dict[str, Any]) -> dict[str, Any]:
    columns = [{key: value for key, value in c.items() if key not in _UNFIXED} for c in profile.get("columns", ())]
    return profile | {"columns": columns}


def _is_as_described(described: dict[str, Any], store: RunStore, schema: Schema) -> bool:
    """Whether the party's profile still says what it said when the party first entered."""
    begins_again = store.lost and store.follows and not store.manifest
    if store.fixed is None or begins_again:
        return True
    before = store.fixed.profile
    if store.manifest and not all(column.typed for column in schema.columns):
        # Such a column may have been taken for another type. The rows' content is compared in any case.
        before["columns"] = described["columns"]
    return holds(described, before)


def _model(data: OwnData, context: Context) -> Any:
    """The method chooses a table's default. `options` are a forest's, and a base that is out stays what it was."""
    is_default = not data.settings.model and not data.settings.options and data.model == "forest"
    if not is_default:
        return data.model
    out = context.own.manifest if context.own else context.kept
    return out.learner.removesuffix(STAND_IN) if out else method_of(context.run).DEFAULT_FOR_TABLES


def _fill_in(context: Context, data: OwnData, schema: Schema, local: LocalData) -> None:
    def record(index: int) -> dict[str, str]:
        return as_shown(local.training.rows[[index]], local.sources[index], schema, data.dataset)

    store = context.store
    permissions = Permissions(data.settings, schema, local, context.log, store.runs, record, data.declines)
    usable, rows = np.sort(permissions.for_statistics), local.training.rows
    context.setup = replace(data.setup(schema, local), shareable=rows if len(usable) == len(rows) else rows[usable])
    context.local, context.permissions, context.drafts = local, permissions, Drafts(context.parts)
    context.own = Published.at(store.manifest, context.parts) if store.manifest else None
    context.model = _model(data, context)
    context.peers = PeerModels(context.name, schema, context.parts, context.runtime, context.roster)
    context.peers.restore(store.models)

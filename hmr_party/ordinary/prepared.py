"""What a party does with its data for an ordinary run: try its model on it, agree on a schema, and resume."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from hmr_common.agreement.artefacts import find_artefacts
from hmr_common.agreement.continuity import columns_left_out, earlier_schema
from hmr_common.agreement.schemas import agree
from hmr_common.errors import InputError, listing
from hmr_common.protocol.messages import Report, Task
from hmr_common.protocol.run_settings import RunSettings
from hmr_common.schema import Profile, Schema
from hmr_party.importers.catalogue import make_learner
from hmr_party.models.export import export_base
from hmr_party.models.trial import try_model
from hmr_party.ordinary.entering import Changed, enter
from hmr_party.ordinary.own_data import OwnData
from hmr_party.plugins.user_code import blaming
from hmr_party.rows.local_data import LocalData
from hmr_party.run.context import Context
from hmr_party.run.method import Method
from hmr_party.state.stores import PartyStore

_TRIAL_ROWS = 500


class OrdinaryPrepared(OwnData):
    def agree(self, context: Context, task: Task, profiles: Sequence[Profile]) -> tuple[Method, Report]:
        store, schema = context.store, agree(profiles)
        if context.own:
            if not schema.is_served_by(context.schema):
                raise InputError("the parties' columns or classes changed after training; start a new run")
            schema = context.schema  # with the bytes that the manifests name
        method = enter(self, schema, context)
        store.lost = False  # the run has not begun, so there was nothing of it to lose
        store.artefacts = find_artefacts(profiles)
        if earlier := earlier_schema(profiles):
            store.earlier_classes = earlier.classes
            if left_out := columns_left_out(context.profile, earlier):
                self.note(
                    f"left out column {listing(left_out)}, since an update keeps the columns of the run before it. "
                    "--new-run can use new columns, and `ignore` accepts this"
                )
        withdrawn: tuple[str, ...] = ()
        if store.follows:
            withdrawn = PartyStore(store.database).withdrawn = context.permissions.withdrawn()
        else:
            self._warn_of_examples_to_withdraw(context)
        return method, Report(task=task.number, schema_digest=schema.digest, withdrawn=withdrawn)

    def resume(self, context: Context) -> Method | None:
        """A change in the middle of an update has the scheduler begin that update again."""
        store = context.store
        if not store.schema or (store.lost and store.follows and not store.manifest):
            return None
        is_updating = bool(store.follows) and store.finished_in is None
        try:
            method = enter(self, Schema.from_bytes(store.schema.encode(), context.folder), context)
        except Changed:
            if not is_updating:
                raise
            store.lost = True
            return None
        if is_updating and _yet_to_withdraw(context):
            store.lost = True
            return None
        if not is_updating:
            self._warn_of_examples_to_withdraw(context)
        if not store.lost:
            method.pass_lost_versions()
        return method

    def _warn_of_examples_to_withdraw(self, context: Context) -> None:
        if due := _yet_to_withdraw(context):
            self.note(
                f"{len(due)} example(s) that this party has sent are now gone from its file, or barred by its consent "
                "or policy. Their receivers may still hold them. Once this run has ended, --update withdraws them"
            )

    def trial(self) -> Callable[[], str]:
        return partial(_trial, self)


def _yet_to_withdraw(context: Context) -> set[str]:
    return set(context.permissions.withdrawn()) - set(PartyStore(context.store.database).withdrawn)


def _trial(prepared: OwnData) -> str:
    """Train on a sample and export, as if the other parties' columns were ours."""
    profile = prepared.profile
    filled = tuple(column for column in profile.columns if column.type != "empty")
    schema = agree([profile.but(columns=filled, classes=(*profile.classes, "(another party's class)"))])
    rng = np.random.default_rng(0)
    local = LocalData.of(prepared.dataset, schema, profile, RunSettings(holdout=0), prepared.settings.policy)
    picked = np.union1d(np.unique(local.own.y, return_index=True)[1], rng.permutation(len(local.own))[:_TRIAL_ROWS])
    own, setup = local.own[picked], prepared.setup(schema, local)
    with blaming("the model failed on a sample of the rows"):
        learner = make_learner(prepared.model, replace(setup, given=setup.given and setup.given[picked], cases=None))
        learner.train(own, rng)
        learner.setup = setup
        # In a sample of a table, a common category would look rare, and wrongly call for a stand-in.
        exported = local.own if setup.kind.has_columns else own
        base = export_base(learner, exported, exported.rows, False, rng)
        trial = try_model(learner, local.own, base)
    for note in (*trial.notes, *base.notes):
        prepared.note(note)
    return trial.outcome

"""Whether a private run's model beats what the party could have had alone. Nothing that is made here ever leaves.

It runs once the run has ended, so no message and no task's time depends on it.
"""

import warnings

import numpy as np

from hmr_common.graphs.runtime import LocalRuntime
from hmr_common.kinds.catalogue import kind_of
from hmr_common.measures.scorecard import FINAL, OWN, SITE
from hmr_common.model.answering import together
from hmr_common.model.bundle import MODEL_FILE, Bundle
from hmr_common.model.scoring import Scorer
from hmr_common.model.site import OWN_FILE, SITE_FILE
from hmr_common.names import sorted_labels
from hmr_common.rows import Array, Labelled, Rows
from hmr_common.schema import Schema
from hmr_common.settings import PartySettings
from hmr_party.importers.catalogue import make_learner
from hmr_party.learners.base import Setup
from hmr_party.methods.private.entering import Split
from hmr_party.models.export import export_base
from hmr_party.plugins.user_code import blaming
from hmr_party.rows.local_data import derive_rng
from hmr_party.run.context import Context
from hmr_party.state.own_scores import OwnScores, rows_to_keep


def _own_model(schema: Schema, settings: PartySettings, rows: Rows, labels: Array, cases: Array) -> Bundle:
    classes, y = np.unique(labels, return_inverse=True)
    schema = schema.but(classes=tuple(sorted_labels({*schema.classes, *classes})))
    setup = Setup(schema, tuple(classes), settings, cases=np.unique(cases, return_inverse=True)[1])
    data, rng = Labelled(rows, y), derive_rng(settings.name, "at home")
    with blaming("training it failed"), warnings.catch_warnings(action="ignore"):
        learner = make_learner("blend" if kind_of(schema).has_raw_columns else "logistic", setup)
        learner.train(data, rng)
        base = export_base(learner, data, rows, False, rng)
    fields = {"party": settings.name, "version": 0, "classes": setup.classes}
    return Bundle.of_one_base(schema, base.content, base.scales, **fields, **base.fields)


def compare_with_own_model(context: Context, split: Split) -> None:
    """Write own.hmr, from the declared columns of the training rows with no noise, and keep three models' scores."""
    settings, (rows, labels, held, cases) = context.settings, split
    if held.all() or not held.any() or OwnScores.load(context.folder, context.store.run_id):
        return
    models = {FINAL: Bundle.load(context.folder / MODEL_FILE), SITE: Bundle.load(context.folder / SITE_FILE)}
    schema = models[FINAL].schema
    spellings = {schema.class_key(label): label for label in (*sorted(set(labels)), *schema.classes)}
    labels = np.array([spellings[schema.class_key(label)] for label in labels], object)
    models[OWN] = _own_model(schema, settings, rows[~held], labels[~held], cases[~held])
    context.deliver(OWN_FILE, models[OWN])
    asked = np.flatnonzero(held)[rows_to_keep(held.sum(), len(spellings), derive_rng(settings.name, "own scores"))]
    answers = {
        name: together(Scorer(rows[asked], model.schema, model.parts, LocalRuntime()), model.models)
        for name, model in models.items()
    }
    OwnScores.of(context.store.run_id, settings.name, labels[asked], cases[asked], answers).save(context.folder)

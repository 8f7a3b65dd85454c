"""Whether a private run's model beats what the party could have had alone. Nothing that is made here ever leaves.

It runs once the run has ended, so no message and no task's time depends on it.
"""

import warnings

import numpy as np

from hmr_common.graphs.runtime import LocalRuntime
from hmr_common.kinds.catalogue import kind_of
from hmr_common.measures.judging import Answers
from hmr_common.measures.scorecard import FINAL, OWN, SITE
from hmr_common.model.answering import together
from hmr_common.model.bundle import MODEL_FILE, Bundle
from hmr_common.model.scoring import Scorer
from hmr_common.model.site import SITE_FILE
from hmr_common.rows import Array, Labelled, Rows
from hmr_common.settings import PartySettings
from hmr_party.learners.base import Setup
from hmr_party.learners.catalogue import make_learner
from hmr_party.modes.base import Seat
from hmr_party.plugins.user_code import blaming
from hmr_party.rows.local_data import derive_rng
from hmr_party.state.own_scores import OwnScores, rows_to_keep


def compare_with_own_model(
    seat: Seat, settings: PartySettings, rows: Rows, labels: Array, held: Array, cases: Array
) -> None:
    """Train a model on the declared columns of the training rows, with no noise, and keep all three models' scores."""
    if held.all() or not held.any() or OwnScores.load(seat.folder, seat.store.run_id):
        return
    delivered = {FINAL: Bundle.load(seat.folder / MODEL_FILE), SITE: Bundle.load(seat.folder / SITE_FILE)}
    schema, rng = delivered[FINAL].schema, derive_rng(seat.run.seed, settings.name, "at home")
    spellings = {label: schema.classes[n] if (n := schema.class_index(label)) >= 0 else label for label in set(labels)}
    labels = np.array([spellings[label] for label in labels], object)
    classes, y = np.unique(labels[~held], return_inverse=True)
    setup = Setup(schema, tuple(classes), settings, cases=np.unique(cases[~held], return_inverse=True)[1])
    asked = np.flatnonzero(held)[rows_to_keep(held.sum(), len({*schema.classes, *labels}), rng)]
    with blaming("training it failed"), warnings.catch_warnings(action="ignore"):
        learner = make_learner("blend" if kind_of(schema).has_raw_columns else "logistic", setup)
        learner.train(Labelled(rows[~held], y), rng)
        answers = {OWN: Answers.of(learner.scores(rows[asked]), setup.classes)}
    for name, bundle in delivered.items():
        answers[name] = together(Scorer(rows[asked], schema, bundle.parts, LocalRuntime()), bundle.models)
    OwnScores.of(seat.store.run_id, settings.name, labels[asked], cases[asked], answers).save(seat.folder)

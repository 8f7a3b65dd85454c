"""A small network distilled from a model that cannot be published as it is."""

from dataclasses import replace

import numpy as np

from hmr_common.kinds.base import InputKind
from hmr_common.rows import Labelled, Rows
from hmr_party.learners.base import Learner
from hmr_party.learners.network import Network
from hmr_party.learners.training import Recipe

_TEACHING_ROWS = 8000
_EPOCHS = {"cnn": 6, "mlp": 20}


def _variations(kind: InputKind, rows: Rows, rng: np.random.Generator) -> Rows:
    """Made-up rows near the real ones. The stand-in learns from these alone, which blurs any single row."""
    first, second = (rng.integers(len(rows), size=_TEACHING_ROWS) for _ in range(2))
    share = rng.beta(0.5, 2.0, (_TEACHING_ROWS, 1))
    return kind.mixed(rows[first], rows[second], share / 2, rng)


def distil(teacher: Learner, own: Labelled, everything: Rows, rng: np.random.Generator) -> tuple[Network, float]:
    """The stand-in, and the share of the party's rows on which it picks the teacher's class."""
    setup = teacher.setup
    plain = replace(setup, settings=setup.settings.but(options={}))
    student = Network(plain, setup.kind.default_network)
    student.prepare(own, rng)
    rows = _variations(setup.kind, everything, rng)
    targets = np.concatenate([teacher.scores(batch) for batch in rows.batches(1000)]).clip(0, 1)
    if (rest := 1 - targets.sum(axis=1, keepdims=True)).max() > 1e-3:
        student.model.reserve()
        targets = np.hstack([targets, rest.clip(0)])
    student.fit(rows, targets, Recipe(_EPOCHS[student.name], 128, 6e-3, augment=False), rng)
    sample = own.rows[rng.permutation(len(own))[:2000]]
    return student, float((student.scores(sample).argmax(axis=1) == teacher.scores(sample).argmax(axis=1)).mean())

"""A small network distilled from a model that cannot be published as it is."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hmr_common.kinds.base import InputKind
from hmr_common.rows import NUMBERS, Array, Labelled, Rows
from hmr_party.importers.typed import TypedColumns
from hmr_party.learners.base import Learner
from hmr_party.learners.network import Network
from hmr_party.learners.training import Recipe
from hmr_party.rows import holdout

_TEACHING_ROWS = 8000
_MEASURED_ROWS = 2000
_EPOCHS = {"cnn": 6, "mlp": 20}


def _variations(kind: InputKind, rows: Rows, rng: np.random.Generator) -> Rows:
    """Made-up rows near the real ones. The stand-in learns from these alone, which blurs any single row."""
    first, second = (rng.integers(len(rows), size=_TEACHING_ROWS) for _ in range(2))
    share = rng.beta(0.5, 2.0, (_TEACHING_ROWS, 1))
    return kind.mixed(rows[first], rows[second], share / 2, rng)


def _with_real_codes(rows: Rows, real: Rows, places: Sequence[int]) -> Rows:
    """Noise makes a new category of a number that is a category's code, so each goes back to the nearest code."""
    inputs = {kind: cells.copy() for kind, cells in rows.inputs.items()}
    for place in places:
        cells, codes = inputs[NUMBERS][:, place], np.unique(real.inputs[NUMBERS][:, place])
        # A gap sorts last, and so do the midpoints beside it: no number is taken to it.
        nearest = codes[np.searchsorted((codes[1:] + codes[:-1]) / 2, cells)]
        inputs[NUMBERS][:, place] = np.where(np.isnan(cells), np.nan, nearest)
    return Rows(inputs)


def _set_aside(kind: InputKind, own: Labelled, rng: np.random.Generator) -> Array:
    """The places of a fifth of each class's distinct rows, and of one row at least."""
    distinct = rng.permutation(np.unique(kind.row_keys(own.rows), return_index=True)[1])
    fifth = distinct[holdout.rank_within(own.y[distinct]) % 5 == 4]
    return fifth[:_MEASURED_ROWS] if len(fifth) else distinct[:1]


def distil(teacher: Learner, own: Labelled, everything: Rows, rng: np.random.Generator) -> tuple[Network, float]:
    """The stand-in, and the share of rows on which it picks the class that the teacher picks in its owner's hands.

    Those rows, and their copies, are kept out of the distilling.
    """
    setup = teacher.setup
    plain = replace(setup, settings=setup.settings.but(options={}))
    student = Network(plain, setup.kind.default_network)
    student.prepare(own, rng)
    aside, keys = _set_aside(setup.kind, own, rng), setup.kind.row_keys(everything)
    taught = ~np.isin(keys, setup.kind.row_keys(own.rows[aside]))
    real = everything[taught] if taught.any() else everything
    rows = _variations(setup.kind, real, rng)
    if isinstance(teacher.view, TypedColumns):
        rows = _with_real_codes(rows, real, teacher.view.coded_places)
    targets = np.concatenate([teacher.scores(batch) for batch in rows.batches(1000)]).clip(0, 1)
    if (rest := 1 - targets.sum(axis=1, keepdims=True)).max() > 1e-3:
        student.model.reserve()
        targets = np.hstack([targets, rest.clip(0)])
    student.fit(rows, targets, Recipe(_EPOCHS[student.name], 128, 6e-3, augment=False), rng)
    expected = teacher.scores_as_given(setup.given[aside]) if setup.given else teacher.scores(own.rows[aside])
    return student, float((student.scores(own.rows[aside]).argmax(axis=1) == expected.argmax(axis=1)).mean())

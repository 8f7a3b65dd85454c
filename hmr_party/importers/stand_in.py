"""A built-in model distilled from one that cannot be published as it is, or that its owner keeps at home."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hmr_common.kinds.base import InputKind
from hmr_common.model.parts import UNMEASURED
from hmr_common.rows import NUMBERS, Array, Labelled, Rows
from hmr_party.importers.typed import TypedColumns
from hmr_party.learners.base import Learner, Setup, seed_from
from hmr_party.learners.blend import leads_clearly
from hmr_party.learners.forest import Forest
from hmr_party.learners.network import Network
from hmr_party.learners.training import Recipe
from hmr_party.rows import holdout

_TEACHING_ROWS = 8000
_MEASURED_ROWS = 2000
_EPOCHS = {"cnn": 6, "mlp": 20}


class Agreement(NamedTuple):
    at_home: float
    shared: float  # as the policy lets it be published


def _variations(kind: InputKind, rows: Rows, rng: np.random.Generator) -> Rows:
    """Made-up rows near the real ones."""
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


def _lesson(teacher: Learner, real: Rows, rng: np.random.Generator) -> tuple[Rows, Array]:
    """Made-up rows, and the teacher's scores for them. Any rest of 1 goes to the reserved class."""
    rows = _variations(teacher.setup.kind, real, rng)
    if isinstance(teacher.view, TypedColumns):
        rows = _with_real_codes(rows, real, teacher.view.coded_places)
    return rows, _answers(teacher, rows)


def _answers(teacher: Learner, rows: Rows) -> Array:
    scores = np.concatenate([teacher.scores(batch) for batch in rows.batches(1000)]).clip(0, 1)
    return np.hstack([scores, (1 - scores.sum(axis=1, keepdims=True)).clip(0)])


def _plain(setup: Setup) -> Setup:
    """For a student, which has none of its teacher's options."""
    return replace(setup, settings=setup.settings.but(options={}, publish="model", trained=None))


def _network(teacher: Learner, own: Labelled, real: Rows, rng: np.random.Generator) -> Learner:
    """It learns from made-up rows alone, which blurs any single row."""
    student = Network(_plain(teacher.setup), teacher.setup.kind.default_network)
    student.prepare(own, rng)
    rows, targets = _lesson(teacher, real, rng)
    if has_reserved := targets[:, -1].max() > 1e-3:
        student.model.reserve()
    recipe = Recipe(_EPOCHS[student.name], 128, 6e-3, augment=False)
    student.fit(rows, targets if has_reserved else targets[:, :-1], recipe, rng)
    return student


def _forest(teacher: Learner, own: Labelled, real: Rows, rng: np.random.Generator) -> Learner:
    """It follows sharp rules and exact values, which a network blurs. So it needs the real rows too."""
    student = Forest(_plain(teacher.setup))
    student.view = student.setup.flat_view(own.rows)
    rows, scores = _lesson(teacher, real, rng)
    x, y = student.view(Rows.join([real, rows])), np.vstack([_answers(teacher, real), scores]).argmax(axis=1)
    unseen = np.setdiff1d(np.arange(student.setup.reserved), y)  # each class needs its column of scores
    student.model = student.fit(np.vstack([x, x[: len(unseen)]]), np.r_[y, unseen], seed_from(rng))
    return student


def distil(teacher: Learner, own: Labelled, everything: Rows, rng: np.random.Generator) -> tuple[Learner, Agreement]:
    """The stand-in, and the share of rows on which it picks the class that the teacher picks in its owner's hands.

    Those rows, and their copies, are kept out of the distilling.
    """
    setup = teacher.setup
    aside, keys = _set_aside(setup.kind, own, rng), setup.kind.row_keys(everything)
    is_used = ~np.isin(keys, setup.kind.row_keys(own.rows[aside]))
    real = everything[is_used] if is_used.any() else everything
    expected = teacher.scores_as_given(setup.given[aside]) if setup.given else teacher.scores(own.rows[aside])

    def agreeing(student: Learner) -> Array:
        return np.asarray(student.scores(own.rows[aside]).argmax(axis=1) == expected.argmax(axis=1))

    student = _network(teacher, own, real, rng)
    # A forest shows more of the rows. It is for a party that hides its model, and only for that party's own rows.
    if setup.settings.publish == "stand-in" and setup.kind.has_columns and len(everything) == len(own):
        forest = _forest(teacher, own, real, rng)
        student = forest if leads_clearly(agreeing(forest), agreeing(student)) else student
    agrees = agreeing(student)
    may_leave = np.isin(setup.kind.row_keys(own.rows[aside]), setup.kind.row_keys(setup.shareable_among(own.rows)))
    is_enough = may_leave.sum() >= setup.settings.policy.min_summary_rows
    return student, Agreement(float(agrees.mean()), float(agrees[may_leave].mean()) if is_enough else UNMEASURED)

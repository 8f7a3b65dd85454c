"""Trying a user's model on its party's rows, before it is published."""

from dataclasses import dataclass

import numpy as np

from hmr_common import logs
from hmr_common.errors import InputError, Refused, listing
from hmr_common.graphs.runtime import LocalRuntime
from hmr_common.rows import NUMBERS, TEXTS, Labelled, Rows
from hmr_party.importers.raw import RawColumns
from hmr_party.learners.base import Learner
from hmr_party.models.export import ROUNDED_SHARE, Base, share_differing, spread_over

_COMPARED_ROWS = 5000


@dataclass(frozen=True)
class Trial:
    outcome: str  # in one sentence
    notes: list[str]


def try_model(learner: Learner, own: Labelled, base: Base) -> Trial:
    """Stop the run unless the model works as it was given, and its base can score any row."""
    outcome, notes = f"{learner.name} trains and exports", list(learner.notes)
    if not learner.supplied:
        return Trial(outcome, notes)
    if learner.pretrained:
        from hmr_party.importers.fitness import check_fitness  # SciPy's statistics are slow to import

        outcome, doubts = check_fitness(learner, own)
        notes += doubts
        logs.event("tried", what=outcome)
    if isinstance(learner.view, RawColumns):
        _check_odd_rows(learner, own.rows[:1], base)
        notes += _reading_notes(learner, base)
        if learner.view.fills and base.fields["agreement"] is None:
            notes.append(
                f"{learner.name} takes no gaps in {listing(learner.view.fills)}, so any gap there is filled with this "
                "party's rounded mean or commonest category. To fill them another way, put an imputer in the model"
            )
    return Trial(outcome, notes)


def _check_odd_rows(learner: Learner, row: Rows, base: Base) -> None:
    """A row that the reader accepts must never fail a file, or keep a server from starting."""
    largest = np.finfo(np.float32).max
    odd = {NUMBERS: [np.nan, largest, -largest, -1.5], TEXTS: ["", "\0new", "", "\0new"]}
    rows = Rows({kind: np.array(odd[kind], x.dtype)[:, None].repeat(x.shape[1], 1) for kind, x in row.inputs.items()})
    try:
        LocalRuntime().run("", {"": base.content}, rows)
    except Refused:
        raise InputError(
            f"{learner.name} fails on a row with a gap, a new category or a very large number, which the other "
            'parties may have. Make it accept those, or set `publish = "stand-in"`'
        ) from None


def _reading_notes(learner: Learner, base: Base) -> list[str]:
    """Whether the published model says of HMR's rows what the user's model says of the user's own frame."""
    given, view = learner.setup.given, learner.view
    if given is None or not isinstance(view, RawColumns):
        return []
    given = given[spread_over(len(given.rows), _COMPARED_ROWS)]
    if base.fields["agreement"] is None:
        scores = LocalRuntime().run("", {"": base.content}, given.rows).scores
    else:
        scores = learner.scores(given.rows)
    share, columns = share_differing(scores, learner.scores_as_given(given)), view.misread(given)
    if share <= (0 if columns else ROUNDED_SHARE):
        return []
    cause = (
        f"HMR reads some cells of {listing(columns)} otherwise than pandas does. Check `types` and `missing`, or clean "
        "those cells and fit the model again"
        if columns
        else "HMR keeps about seven digits of a number, and the model depends on more. Round them and fit it again"
    )
    return [f"{learner.name} scores {share:.1%} of its rows differently here than on your own table. {cause}"]

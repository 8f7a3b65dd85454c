"""Trying a user's model on its party's rows, before it is published."""

import numpy as np

from hmr_common.errors import listing
from hmr_common.graphs.runtime import LocalRuntime
from hmr_common.rows import Labelled
from hmr_party.importers.raw import RawColumns
from hmr_party.learners.base import Learner
from hmr_party.models.export import ROUNDED_SHARE, Base, share_differing, spread_over

_COMPARED_ROWS = 5000


def reading_notes(learner: Learner, base: Base) -> list[str]:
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


def order_notes(learner: Learner, own: Labelled) -> list[str]:
    """Whether a model that came trained does clearly worse than guessing, as when its outputs have the wrong labels."""
    if not learner.pretrained:
        return []
    sample, chance = own[spread_over(len(own), _COMPARED_ROWS)], 1 / learner.setup.reserved
    right = float(np.mean(learner.scores(sample.rows).argmax(axis=1) == sample.y))
    if right >= chance - 2 * np.sqrt(chance * (1 - chance) / len(sample)):  # two standard errors of a guesser's share
        return []
    return [
        f"{learner.name} is right on only {right:.0%} of this party's rows, which is worse than guessing. "
        "Check that `classes` lists the labels in the order of the model's outputs, and `inputs` its columns"
    ]

"""What a party can do with its data for an ordinary run: try its model on it, and begin."""

from collections.abc import Callable
from functools import partial

import numpy as np

from hmr_common.agreement.schemas import agree
from hmr_common.protocol.run_settings import RunSettings
from hmr_party.learners.base import Setup
from hmr_party.learners.catalogue import make_learner
from hmr_party.models.export import export_base, order_notes, reading_notes
from hmr_party.modes.base import Mode, Seat
from hmr_party.modes.ordinary.mode import OrdinaryMode
from hmr_party.modes.ordinary.own_data import OwnData
from hmr_party.plugins.user_code import blaming
from hmr_party.rows.local_data import LocalData

_TRIAL_ROWS = 500


class OrdinaryPrepared(OwnData):
    def begin(self, seat: Seat) -> Mode:
        return OrdinaryMode(seat, self)

    def trial(self) -> Callable[[], str]:
        return partial(_trial, self)


def _trial(prepared: OwnData) -> str:
    """Train and export on a sample, as if the other parties' columns were ours."""
    profile = prepared.profile
    filled = tuple(column for column in profile.columns if column.type != "empty")
    schema = agree([profile.but(columns=filled, classes=(*profile.classes, "(another party's class)"))])
    rng = np.random.default_rng(0)
    local = LocalData.of(prepared.dataset, schema, profile, RunSettings(holdout=0), prepared.settings.policy)
    picked = np.union1d(np.unique(local.own.y, return_index=True)[1], rng.permutation(len(local.own))[:_TRIAL_ROWS])
    own, given = local.own[picked], prepared.given(local)
    setup = Setup(schema, local.classes, prepared.settings, prepared.dataset.layout, given=given and given[picked])
    with blaming("the model failed on a sample of the rows"):
        learner = make_learner(prepared.model, setup)
        learner.train(own, rng)
        base = export_base(learner, own, own.rows, False, rng)
        return ". ".join(
            [
                f"{learner.name} trains and exports",
                *order_notes(learner, own),
                *reading_notes(learner, base),
                *base.notes,
            ]
        )

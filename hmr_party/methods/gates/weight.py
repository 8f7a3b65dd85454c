"""A party's weight in the combination: the number of rows that its model has learned from."""

from collections.abc import Sequence

import numpy as np

from hmr_common.model.parts import Published
from hmr_party.importers.training_size import stored_rows
from hmr_party.run.context import Context

_SMALL_SAMPLE = 1000  # rows
_SEVERAL = 3


def known_weight(context: Context, came_trained: bool) -> int:
    """What the settings or a trained model say. It is 0 if neither does."""
    if context.settings.trained_on:
        return context.settings.trained_on
    stored = stored_rows(context.model) if came_trained else None
    return max(stored, len(context.local.training)) if stored else 0


def weight_of(context: Context, models: Sequence[Published], came_trained: bool) -> tuple[int, list[str]]:
    """The party's weight, and what to tell its operator of any guess.

    A few rows beside a trained model are likely to be a sample, so the party counts as much as a typical other one.
    """
    rows, known = len(context.local.training), {model.manifest.party: model.manifest.rows for model in models}
    if known[context.name] or not came_trained or rows > _SMALL_SAMPLE:
        return known[context.name] or rows, []
    others = [known.get(member.name) or member.rows for member in context.roster.members if member.name != context.name]
    typical = round(float(np.median(others or [0])))
    assumed = f"{typical:,}, as a typical other party has" if typical > rows else f"only the {rows:,} that are here"
    note = f"the model does not say how many rows it was trained on, so HMR assumes {assumed}. `trained_on` sets that"
    return max(rows, typical), [note]


def any_gave_a_sample(context: Context, models: Sequence[Published]) -> bool:
    """Whether some model has learned from several times its party's rows. Every party finds the same."""
    rows = {member.name: member.rows for member in context.roster.members}
    return any(0 < _SEVERAL * rows.get(model.manifest.party, 0) < model.manifest.rows for model in models)

"""Whether the combined model misses a party's own cases. A small party holds back too few rows to show that."""

from collections.abc import Sequence

import numpy as np

from hmr_common.model.formula import class_numbers
from hmr_common.model.parts import Published
from hmr_common.model.scoring import Scorer
from hmr_common.rows import Array
from hmr_party.ordinary.sample import Sample
from hmr_party.run.context import Context


def misses_own_cases(context: Context, sample: Sample, scorer: Scorer, models: Sequence[Published]) -> bool | None:
    """Whether it gets under a third as many right as the party's own model, of all its rows or of its lone classes.

    `scorer` scores the sample out of fold. The answer leaves, so it rests on enough rows, all of which may leave.
    """
    if not context.policy.comparisons:
        return None
    schema, y, counted = context.schema, sample.data.y, context.may_leave[sample.indices]
    own = next(model for model in models if model.manifest.party == context.name)
    others = [schema.positions[label] for model in models if model is not own for label in model.manifest.classes]
    right_alone = class_numbers(schema, own.manifest)[scorer.ungated(own).argmax(axis=1)] == y
    right_together = scorer.combined(models).labels == y

    def misses(rows: Array) -> bool:
        is_enough = len(np.unique(context.local.keys[sample.indices[rows]])) >= context.policy.min_summary_rows
        # An own model that gets most of them wrong is no standard to hold another to.
        return bool(is_enough and right_alone[rows].mean() > max(0.5, 3 * right_together[rows].mean()))

    return misses(counted) or misses(counted & ~np.isin(y, others))

"""What a party's three files would say of its training rows, if those were new."""

from collections.abc import Sequence

import numpy as np

from hmr_common.measures.scorecard import FINAL, OWN, SITE
from hmr_common.model.answering import alone, together
from hmr_common.model.parts import Published, with_the_joint_model
from hmr_common.model.scoring import Scorer
from hmr_common.rows import Array
from hmr_party.held_back.all_rows import Unseen
from hmr_party.ordinary.sample import Sample
from hmr_party.run.context import Context


def as_if_unseen(
    context: Context, sample: Sample, scorer: Scorer, models: Sequence[Published], site: Sequence[Published]
) -> tuple[Array, Unseen] | None:
    """Places among the training rows, and the answers for them. `scorer` scores the sample out of fold.

    None where some other part of the model has seen these rows, or where later rows must be judged from earlier ones.
    """
    own, first = next(model for model in models if model.manifest.party == context.name), context.first_model()
    is_unchanged = first and first.manifest.base == own.manifest.base and not context.log.rows_disclosed()
    if not is_unchanged or with_the_joint_model(models) or context.settings.publish != "model" or context.settings.time:
        return None
    if not len(sample.out_of_fold.places):
        return None
    (places, evened), scores = sample.at_even_rates(), scorer.base_scores(own.manifest).copy()
    scores[places] = evened
    scorer = scorer.as_if_new_to(own, scores)
    assert first
    answers = {OWN: alone(scorer, first), SITE: together(scorer, site), FINAL: together(scorer, models)}
    labels = np.array(context.schema.classes, object)[sample.data.y]
    return sample.indices[places], Unseen(labels, context.local.together[sample.indices], answers)[places]

"""What the parties' models say of some rows: together, alone, and with one of them left out."""

from collections.abc import Iterator, Sequence

from hmr_common.margin import MaxModel
from hmr_common.measures.judging import Answers
from hmr_common.model.parts import Published, with_the_joint_model
from hmr_common.model.scoring import Scorer


def _answers(scorer: Scorer, combined: MaxModel) -> Answers:
    return Answers.of(combined.scores, [scorer.schema.classes[number] for number in combined.classes])


def together(scorer: Scorer, models: Sequence[Published]) -> Answers:
    return _answers(scorer, scorer.combined(models))


def of_some(scorer: Scorer, models: Sequence[Published]) -> Answers:
    """As `together`, but the scorer keeps what it has for the other models."""
    return _answers(scorer, scorer.of_some(models))


def alone(scorer: Scorer, model: Published) -> Answers:
    """Its base, with no gate and no help from the others."""
    return Answers.of(scorer.ungated(model), model.manifest.classes)


def without_each(scorer: Scorer, models: Sequence[Published]) -> Iterator[tuple[str, Answers]]:
    """For each party, the others together. There are none with a joint model, which no party can be taken out of."""
    if len(models) > 1 and not with_the_joint_model(models):
        for model in models:
            others = [other for other in models if other is not model]
            yield model.manifest.party, of_some(scorer, others)

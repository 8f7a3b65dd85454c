"""What the parties' models say of some rows: together, alone, and with one of them left out."""

from collections.abc import Iterator, Sequence

import numpy as np

from hmr_common.margin import MaxModel
from hmr_common.measures.judging import Answers
from hmr_common.model.arrays import softmax
from hmr_common.model.formula import class_numbers
from hmr_common.model.parts import Published, mixing_of, with_the_joint_model
from hmr_common.model.scoring import Scorer
from hmr_common.rows import Array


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
    """For each party, the others together. There are none with a joint model, which no party can be taken out of.

    Each half of the parties is added to the rest once for all in the other half, so this takes n log n additions.
    """
    if len(models) < 2 or with_the_joint_model(models):
        return
    mixing = mixing_of(models)

    def added(total: Array, some: Sequence[Published]) -> Array:
        """Gates add up the parties' weights, which are held as logarithms. The max-model predictor takes the most."""
        total = total.copy()
        for model in some:
            known = class_numbers(scorer.schema, model.manifest)
            if mixing:
                total[:, known] = np.logaddexp(total[:, known], scorer.log_weight(model, mixing))
            else:
                total[:, known] = np.maximum(total[:, known], scorer.ungated(model))
        return total

    def leaving_out(some: Sequence[Published], rest: Array, known: set[str]) -> Iterator[tuple[str, Answers]]:
        if len(some) == 1:
            classes = [label for label in scorer.schema.classes if label in known]
            scores = rest[:, [scorer.schema.positions[label] for label in classes]]
            yield some[0].manifest.party, Answers.of(softmax(scores) if mixing else scores, classes)
            return
        first, second = some[: len(some) // 2], some[len(some) // 2 :]
        for half, other in (first, second), (second, first):
            yield from leaving_out(half, added(rest, other), known.union(*(model.manifest.classes for model in other)))

    yield from leaving_out(models, scorer.zeros(len(scorer.schema.classes)) - np.inf, set())

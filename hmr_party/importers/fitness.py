"""Whether a model that came trained fits its party's rows as it was given, or would fit them in another way."""

import contextlib
import math
from collections.abc import Iterator

import numpy as np

from hmr_common.errors import InputError
from hmr_common.rows import Array, Labelled
from hmr_party.importers.alternatives import other_inputs, other_orders
from hmr_party.importers.evidence import Performance, is_clearly_better
from hmr_party.importers.image_input import ImageInput
from hmr_party.learners.base import Learner

_ROWS, _IMAGES = 5000, 400
_SCREENED_ROWS = 48  # every other input is tried on these, and the best few on all
_FINALISTS = 3


def _cases(learner: Learner, own: Labelled) -> Array:
    """Give the places of a sample, in random order. Copies of a row, or the rows of a group, are evidence only once."""
    setup = learner.setup
    most = _ROWS if setup.kind.has_columns else _IMAGES
    places = np.random.default_rng(0).permutation(len(own))[: 2 * most]
    cases = setup.kind.row_keys(own.rows[places]) if setup.cases is None else setup.cases[places]
    pairs = np.column_stack([cases.astype(np.int64), own.y[places]])
    return places[np.sort(np.unique(pairs, axis=0, return_index=True)[1])][:most]


def _merit(performance: Performance) -> float:
    """For choosing among alternatives. It is coarse, so that of equally good ones the likeliest is named."""
    return round(performance.balanced_accuracy + performance.auc, 2)


def _better_inputs(
    learner: Learner, own: Labelled, places: Array, given: Performance
) -> Iterator[tuple[Performance, str]]:
    others, screened = other_inputs(learner, own.rows), []
    few = places if learner.setup.kind.has_columns else places[:_SCREENED_ROWS]
    for other in others:
        with contextlib.suppress(Exception):  # a user's model can refuse an input in any way
            screened.append((_merit(Performance(np.nan_to_num(other.scores(few)), own.y[few])), other))
    for _, other in sorted(screened, key=lambda pair: -pair[0])[:_FINALISTS]:
        found = Performance(np.nan_to_num(other.scores(places)), given.y)
        if is_clearly_better(found, given, math.log(len(others))):
            yield found, other.remedy


def _better_orders(learner: Learner, given: Performance) -> Iterator[tuple[Performance, str]]:
    for order in other_orders(learner, given):
        found = Performance(given.scores[:, order.columns], given.y)
        is_moved = order.columns[given.y] != given.y  # two classes of many would be lost among the rest
        if is_clearly_better(found[is_moved], given[is_moved], order.log_tries):
            yield found, order.remedy


def _in_words(performance: Performance) -> str:
    auc = f" (AUC {performance.auc:.2f})" if len(performance.classes) > 1 else ""
    return f"{performance.accuracy:.1%}{auc}"


def _usual_causes(learner: Learner) -> str:
    is_for_images = isinstance(learner.view, ImageInput)
    causes = "the size, range, `mean` and `std` of its images" if is_for_images else "any scaler that was left out"
    columns = "" if is_for_images else ", and `inputs` its columns"
    return (
        f"Check that `expects` gives {causes}, and that `classes` lists the labels in the order of its outputs"
        f"{columns}. If it is yet to be trained, set `trained = false`"
    )


def check_fitness(learner: Learner, own: Labelled) -> tuple[str, list[str]]:
    """Say how well it does, and give any doubts. Raises if it only guesses, or does clearly better in another way."""
    places = _cases(learner, own)
    given = Performance(learner.scores(own.rows[places]), own.y[places])
    outcome = f"{learner.name} came trained, and is right on {_in_words(given)} of {len(places):,} of this party's rows"
    if isinstance(learner.view, ImageInput):
        outcome += f", given as {learner.view.in_words()}"
    better = [*_better_inputs(learner, own, places, given), *_better_orders(learner, given)] if given.has_room else []
    if better:
        found, remedy = max(better, key=lambda pair: _merit(pair[0]))
        fault = f"{outcome}. It is right on {_in_words(found)} with {remedy}"
        if found.accuracy < 0.5:
            fault += f", which is still poor. {_usual_causes(learner)}"
    elif given.is_near_chance or (learner.is_presumed_trained and given.is_sure_and_wrong):
        fault = f"{outcome}, which is no better than guessing. {_usual_causes(learner)}"
    elif given.is_seldom_right:
        return outcome, [f"{outcome}, which is no more than by guessing. {_usual_causes(learner)}"]
    else:
        return outcome, []
    if learner.setup.settings.trial == "warn":
        return outcome, [fault]
    raise InputError(f'{fault}. If it is right as it was given, set `trial = "warn"`')

"""The usual ways in which a trained model is given wrongly, each with the setting that would mend it."""

import copy
import json
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment

from hmr_common.kinds.image import default_size
from hmr_common.names import sorted_labels
from hmr_common.rows import NUMBERS, PIXELS, Array, Rows
from hmr_common.schema import ImageShape
from hmr_common.settings import Expects
from hmr_party.importers.evidence import Performance
from hmr_party.importers.image_input import ImageInput
from hmr_party.importers.raw import RawColumns
from hmr_party.learners.base import Learner

_IMAGENET = Expects(range=(0, 1), mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225))
_RANGES = ((0, 1), (0, 255), (-1, 1))
_USUAL_SIDES = (28, 32, 64, 96, 128, 224)
_ROWS_FOR_STATISTICS = 2000


@dataclass(frozen=True)
class OtherInput:
    remedy: str
    scores: Callable[[Array], Array]  # for those places among the party's rows


@dataclass(frozen=True)
class OtherOrder:
    remedy: str
    columns: Array  # for each class, the column of the scores that would be its own
    log_tries: float  # the logarithm of the number of orders that it was picked from


def _rounded(values: Array) -> tuple[float, ...]:
    return tuple(float(f"{value:.4g}") for value in values)


def _as_setting(expects: Expects) -> str:
    fields = expects.model_dump(mode="json", exclude_defaults=True)
    if expects.range:
        fields["range"] = [int(end) if end == int(end) else end for end in expects.range]
    return "`expects = { " + ", ".join(f"{key} = {json.dumps(value)}" for key, value in fields.items()) + " }`"


def _scores_through(learner: Learner, view: Any, rows_at: Callable[[Array], Rows]) -> Callable[[Array], Array]:
    other = copy.copy(learner)
    other.view = view
    return lambda places: other.scores(rows_at(places))


def _rows_for_statistics(learner: Learner, own: Rows) -> Rows | None:
    """A mean that is put in `expects` is published, so it obeys the policy."""
    rows = learner.setup.shareable_among(own)
    is_enough = len(rows) >= learner.setup.settings.policy.min_summary_rows
    return rows[:: 1 + len(rows) // _ROWS_FOR_STATISTICS] if is_enough else None


def _other_values(view: ImageInput, sample: Rows | None) -> Iterator[Expects]:
    yield from (Expects(range=ends) for ends in _RANGES)
    if view.channels == 3:
        yield _IMAGENET
    if sample:
        pixels = sample[:: 1 + sample.inputs[PIXELS].size // 10**7].inputs[PIXELS] / np.float32(255)
        axes = (0, 1, 2) if view.channels == pixels.shape[3] else None
        mean, std = np.atleast_1d(pixels.mean(axes, float)), np.atleast_1d(pixels.std(axes, float))
        yield Expects(range=(0, 1), mean=_rounded(mean), std=_rounded(std.clip(1e-3)))


def _other_normalisations(learner: Learner, view: ImageInput, own: Rows) -> Iterator[OtherInput]:
    now = view.expects
    values = [each.over(now.but(mean=(), std=())) for each in _other_values(view, _rows_for_statistics(learner, own))]
    if view.channels == 3:
        values.append(now.but(layout="first" if now.layout == "last" else "last"))
    for expects in values:
        if expects != now:
            remedy = f"{_as_setting(expects)}. Set that, or the exact values that it was trained with"
            yield OtherInput(remedy, _scores_through(learner, view.expecting(expects), own.__getitem__))


def _other_sizes(learner: Learner, view: ImageInput, own: Rows) -> Iterator[OtherInput]:
    """The images are read again for these. A size that the model does not take fails when it is tried."""
    setup, now = learner.setup, view.expects
    as_read = setup.originals or own.__getitem__
    height, width, channels = as_read(np.zeros(1, int)).inputs[PIXELS].shape[1:]
    original = ImageShape(height=height, width=width, channels=channels)
    usual = [(side, side) for side in _USUAL_SIDES if side <= 4 * max(height, width)]
    for size in dict.fromkeys([view.size, (height, width), default_size(height, width), *usual]):
        expects = now if size == view.size else now.but(size=size, resize=None)
        remedies = [] if expects == now else [_as_setting(expects)]
        is_too_coarse = view.image.height < min(size[0], height) or view.image.width < min(size[1], width)
        if is_too_coarse and (setup.settings.image_size or not remedies):
            remedies.append(f"`image_size = {list(size)}` at every party, in a new run")
        if remedies:
            scores = _scores_through(learner, view.expecting(expects, original), as_read)
            yield OtherInput(" and ".join(remedies), scores)


def _scaler(starts: Array, spreads: Array) -> Expects:
    """From masked arrays. An empty or constant column is not divided."""
    spreads = np.ma.filled(spreads, 0)
    spreads = np.where(spreads > 0, spreads, 1)
    places = 2 - np.floor(np.log10(spreads)).astype(int)  # a start is kept to a hundredth of its spread
    starts = np.ma.filled(starts, 0)
    return Expects(mean=tuple(map(round, starts.tolist(), places.tolist())), std=_rounded(spreads))


def _other_scalings(learner: Learner, view: RawColumns, own: Rows) -> Iterator[OtherInput]:
    plain, sample = view.expecting(Expects()), _rows_for_statistics(learner, own)
    if view.scaling:
        yield OtherInput("no `expects`", _scores_through(learner, plain, own.__getitem__))
    if not sample or not view.numbers:
        return
    columns = plain.exact(sample)
    gaps = np.isnan(sample.inputs[NUMBERS][:, [view.places[name][1] for name in view.numbers]])
    x = np.ma.masked_array(np.column_stack([columns[name] for name in view.numbers]), gaps)
    standard = _scaler(x.mean(axis=0), x.std(axis=0))
    remedy = "a StandardScaler. Put the one that it was trained with in a pipeline"
    if x.count(axis=0).min() >= learner.setup.settings.policy.min_summary_rows:
        remedy += f", or set {_as_setting(standard)}"
    yield OtherInput(remedy, _scores_through(learner, view.expecting(standard), own.__getitem__))
    # A least or greatest value is one row's cell, so it is not offered for publishing.
    remedy = "a MinMaxScaler. Put the one that it was trained with in a pipeline"
    within_0_and_1 = view.expecting(_scaler(x.min(axis=0), x.ptp(axis=0)))
    yield OtherInput(remedy, _scores_through(learner, within_0_and_1, own.__getitem__))


def other_inputs(learner: Learner, own: Rows) -> list[OtherInput]:
    """Give the likeliest first."""
    if isinstance(learner.view, ImageInput):
        return [*_other_sizes(learner, learner.view, own), *_other_normalisations(learner, learner.view, own)]
    return list(_other_scalings(learner, learner.view, own)) if isinstance(learner.view, RawColumns) else []


def _best_match(given: Performance) -> Array:
    """Give the order that is right on the most rows. On a tie a class keeps its own column."""
    count = given.scores.shape[1]
    hits = np.eye(count) / (2 * count)
    np.add.at(hits, (given.y, given.scores.argmax(axis=1)), 1)
    return np.asarray(linear_sum_assignment(hits, maximize=True)[1])


def other_orders(learner: Learner, given: Performance) -> Iterator[OtherOrder]:
    """Give the labels in the order of their text, of their numbers, and in the order that suits the scores best."""
    classes, outputs = learner.setup.classes, learner.output_classes
    count, places = len(classes), {label: place for place, label in enumerate(classes)}
    if outputs.min() < 0:
        return
    orders = []
    if len(outputs) == count == len(set(outputs)):
        for labels in (sorted(classes), sorted_labels(classes)):
            orders.append((outputs[np.argsort([places[label] for label in labels])], math.log(2)))
    best = _best_match(given)
    moved = int((best != np.arange(count))[given.classes].sum())
    orders.append((best, math.lgamma(count + 1) - math.lgamma(count - moved + 1)))  # the ways to place that many
    for columns, log_tries in orders:
        if (columns != np.arange(count)).any():
            listed = json.dumps([classes[target] for target in np.argsort(columns)[outputs]], ensure_ascii=False)
            yield OtherOrder(f"`classes = {listed}`", columns, log_tries)

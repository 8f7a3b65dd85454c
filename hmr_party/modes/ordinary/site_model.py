"""Fitting site.hmr on the party's training rows. `hmr_common.model.site` has its formula.

Nothing here enters the part store, from which peers can fetch.
"""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from hmr_common.model.parts import Adaptation, Manifest, Published
from hmr_common.model.site import SiteFormula
from hmr_common.protocol.messages import Member
from hmr_common.rows import Array
from hmr_party.modes.ordinary.context import Context
from hmr_party.strategies.sample import Sample

FLOOR = 0.01  # a forest of 100 trees cannot tell smaller scores from 0
USUAL_WEIGHT = 0.5  # with no evidence, the own base and the others count the same
# How far the weights and the biases are expected to stray: the standard deviations of their Gaussian priors.
WEIGHT_SPREAD = 0.3
BIAS_SPREAD = 1.0
_MOST_WEIGHT = 10.0

_BASE_FIELDS = {"party", "version", "schema_digest", "classes", "learner", "base", "embedding_width", "agreement"}


def _base_alone(model: Published, **more: Any) -> Published:
    return Published.load(Manifest(**model.manifest.model_dump(include=_BASE_FIELDS), **more), {})


def fit(own: Array, others: Array, y: Array, row_weights: Array, fit_weights: bool = True) -> Array:
    """The two weights and then each class's bias, at the least log loss plus the priors' penalty."""
    usual = np.r_[USUAL_WEIGHT, USUAL_WEIGHT, np.zeros(own.shape[1])]
    spread = np.r_[WEIGHT_SPREAD, WEIGHT_SPREAD, np.full(own.shape[1], BIAS_SPREAD)]
    rows = np.arange(len(y))

    def loss_and_gradient(parameters: Array) -> tuple[float, Array]:
        logs = log_softmax(parameters[0] * own + parameters[1] * others + parameters[2:], axis=1)
        errors = np.exp(logs)
        errors[rows, y] -= 1
        errors *= row_weights[:, None]
        gradient = np.r_[(errors * own).sum(), (errors * others).sum(), errors.sum(axis=0)]
        strayed = (parameters - usual) / spread
        return float(strayed @ strayed / 2 - row_weights @ logs[rows, y]), gradient + strayed / spread

    weight_range = (0.0, _MOST_WEIGHT) if fit_weights else (USUAL_WEIGHT, USUAL_WEIGHT)
    bounds = [weight_range] * 2 + [(None, None)] * own.shape[1]
    return np.asarray(minimize(loss_and_gradient, usual, jac=True, method="L-BFGS-B", bounds=bounds).x)


def _row_weights(y: Array, training_y: Array) -> Array:
    """The sample favours rare classes. These give each class its share of the training rows again."""
    weights = np.bincount(training_y)[y] / np.bincount(y)[y]
    return np.asarray(weights / weights.mean())


def adapt(context: Context, sample: Sample, models: Sequence[Published], members: Sequence[Member]) -> list[Published]:
    """The models of site.hmr: each party's base alone, and the adaptation in this party's manifest."""
    schema = context.briefing.setup.schema
    bases = [_base_alone(model) for model in models]

    def with_adaptation(adaptation: Adaptation) -> list[Published]:
        return [
            _base_alone(m, adaptation=adaptation) if m.manifest.party == context.briefing.name else m for m in bases
        ]

    sizes = {member.name: max(member.rows, 1.0) for member in members if member.name != context.briefing.name}
    usual = Adaptation(own=USUAL_WEIGHT, others=USUAL_WEIGHT, floor=FLOOR, parties=sizes, bias={})
    formula = SiteFormula.of(with_adaptation(usual), schema)
    with warnings.catch_warnings(action="ignore"):
        places, unseen_scores = sample.unseen
    # Without such scores the own base looks better than it is, so then only the biases are fitted.
    has_unseen = len(places) > 0
    data = sample.data[places] if has_unseen else sample.data
    scores, _ = context.briefing.scorer(data.rows).all_scores(bases)
    if has_unseen:
        scores[formula.own] = unseen_scores
    y = np.searchsorted(formula.classes, data.y)
    own, others, *bias = fit(
        *formula.terms(scores), y, _row_weights(data.y, context.briefing.local.training.y), has_unseen
    )
    by_label = {schema.classes[number]: float(value) for number, value in zip(formula.classes, bias, strict=True)}
    manifest = models[formula.own].manifest
    for label, weight in zip(manifest.classes, manifest.class_weights, strict=False):  # if the party asked for them
        by_label[label] += float(np.log(weight))
    return with_adaptation(usual.but(own=float(own), others=float(others), bias=by_label))

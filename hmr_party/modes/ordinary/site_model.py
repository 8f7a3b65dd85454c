"""Fitting site.hmr on the party's training rows. `hmr_common.model.site` has its formula.

Nothing here enters the part store, from which peers can fetch.
"""

import warnings
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from hmr_common.model.parts import NO_PROPOSAL, Adaptation, Published
from hmr_common.model.site import SiteFormula
from hmr_common.protocol.messages import Member
from hmr_common.rows import Array
from hmr_party.modes.ordinary.context import Context
from hmr_party.strategies.base import Strategy
from hmr_party.strategies.sample import Sample

FLOOR = 0.01  # a forest of 100 trees cannot tell smaller scores from 0
# How far a site may differ from the rest, as the standard deviations of Gaussian priors. Beforehand it is as likely
# not to differ at all as to differ by one of these.
_SPREADS = (0.15, 0.5, 1.5, 4.0)
_WIDEST_FOR_THE_SHARE = 0.4


def _fit_under(spread: float, step: Array, model: Array, y: Array, row_weights: Array) -> tuple[Array, float]:
    """The likeliest parameters under that prior, and the log of the rows' likelihood under it, by Laplace's method."""
    spreads = np.r_[min(spread, _WIDEST_FOR_THE_SHARE), np.full(model.shape[1], spread)]
    rows = np.arange(len(y))

    def logs_at(parameters: Array) -> Array:
        return np.asarray(log_softmax(model + parameters[0] * step + parameters[1:], axis=1))

    def loss_and_gradient(parameters: Array) -> tuple[float, Array]:
        errors = np.exp(logs := logs_at(parameters))
        errors[rows, y] -= 1
        errors *= row_weights[:, None]
        strayed = parameters / spreads
        gradient = np.r_[(errors * step).sum(), errors.sum(axis=0)] + strayed / spreads
        return float(strayed @ strayed / 2 - row_weights @ logs[rows, y]), gradient

    bounds = [(0.0, 1.0)] + [(None, None)] * model.shape[1]
    best = minimize(loss_and_gradient, np.zeros(len(spreads)), jac=True, method="L-BFGS-B", bounds=bounds)
    # The Fisher information, taking the share to be independent of the biases.
    chances = np.exp(logs_at(best.x))
    weighted = chances * row_weights[:, None]
    of_biases = np.diag(weighted.sum(axis=0)) - weighted.T @ chances
    of_share = (weighted * (step - (chances * step).sum(axis=1, keepdims=True)) ** 2).sum()
    freedom = np.linalg.slogdet(np.eye(len(of_biases)) + spread**2 * of_biases)[1] + np.log1p(
        spreads[0] ** 2 * of_share
    )
    return best.x, float(-best.fun - freedom / 2)


def fit(own: Array, model: Array, y: Array, row_weights: Array) -> Array:
    """The own base's share and then each class's bias, from the logarithms of its scores and of model.hmr's.

    They are a mean over the priors, each weighted by how likely it makes the rows. So they stay near 0 until the rows
    show that the site differs.
    """
    fits = [_fit_under(spread, own - model, model, y, row_weights) for spread in _SPREADS]
    as_it_is = float(row_weights @ log_softmax(model, axis=1)[np.arange(len(y)), y])
    beliefs = softmax([as_it_is, *(likelihood - np.log(len(fits)) for _, likelihood in fits)])
    return np.asarray(beliefs[1:] @ [parameters for parameters, _ in fits])


def _for_scoring(model: Published) -> Published:
    """Without class weights, so that the scores are risks, and without the parts that score nothing."""
    return replace(model, manifest=model.manifest.but(**NO_PROPOSAL, sketch="", summary="", class_weights=()))


def adapt(
    context: Context, strategy: Strategy, sample: Sample, models: Sequence[Published], members: Sequence[Member]
) -> list[Published]:
    """The models of site.hmr: those of model.hmr, and the adaptation in this party's manifest."""
    schema, name = context.briefing.setup.schema, context.briefing.name
    plain = list(map(_for_scoring, models))

    def with_adaptation(adaptation: Adaptation) -> list[Published]:
        return [
            replace(m, manifest=m.manifest.but(adaptation=adaptation)) if m.manifest.party == name else m for m in plain
        ]

    sizes = {member.name: max(member.rows, 1.0) for member in members if member.name != name}
    start = Adaptation(own=0, others=1, floor=FLOOR, parties=sizes, bias={}, from_model=True)
    formula = SiteFormula.of(with_adaptation(start), schema)
    with warnings.catch_warnings(action="ignore"):
        scorer, places = strategy.scorer_as_if_new(), sample.unseen[0]
    own, model = formula.terms(scorer.all_scores(plain)[0], scorer.ungated(plain[formula.own]))
    if not len(places):
        places = np.arange(len(model))
        if context.briefing.setup.reserved > 1:  # it knows the rows by heart, so they cannot say what share it deserves
            own = model
    y = np.searchsorted(formula.classes, sample.data.y[places])
    share, *bias = fit(own[places], model[places], y, sample.row_weights(places)).tolist()
    by_label = {schema.classes[number]: value for number, value in zip(formula.classes, bias, strict=True)}
    manifest = models[formula.own].manifest
    for label, weight in zip(manifest.classes, manifest.class_weights, strict=False):  # if the party asked for them
        by_label[label] += float(np.log(weight))
    return with_adaptation(start.but(own=share, others=1 - share, bias=by_label))

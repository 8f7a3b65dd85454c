"""Fitting site.hmr on the party's training rows. `hmr_common.model.site` has its formula.

Nothing here enters the part store, from which peers can fetch.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from hmr_common.model.parts import NO_PROPOSAL, Adaptation, Published
from hmr_common.model.scoring import Scorer
from hmr_common.model.site import SiteFormula
from hmr_common.rows import Array
from hmr_party.ordinary.sample import Sample
from hmr_party.run.context import Context

FLOOR = 0.01  # a forest of 100 trees cannot tell smaller scores from 0
# How far a site may differ from the rest, as the standard deviations of Gaussian priors. Beforehand it is as likely
# not to differ at all as to differ by one of these.
_SPREADS = (0.15, 0.5, 1.5, 4.0)
_WIDEST_FOR_THE_SHARE = 0.4
_CANDIDATES = 32  # classes for each row, so that the fit does not take longer with more


@dataclass(frozen=True)
class _Candidates:
    """For each row, the classes that matter to it. All the others stand together in a last one, which has no bias."""

    classes: Array  # rows x candidates
    model: Array  # the logarithms of model.hmr's probabilities
    step: Array  # from those to the own base's
    true: Array  # each row's candidate
    count: int  # of the classes

    @staticmethod
    def of(own: Array, model: Array, y: Array) -> "_Candidates":
        (rows, count), step = model.shape, own - model
        if count <= _CANDIDATES:
            return _Candidates(np.broadcast_to(np.arange(count), model.shape), model, step, y, count)
        plausibility = own + model
        plausibility[np.arange(rows), y] = np.inf
        classes = np.argpartition(-plausibility, _CANDIDATES, axis=1)[:, :_CANDIDATES]
        rest = np.exp(model)
        np.put_along_axis(rest, classes, 0, axis=1)
        left = rest.sum(axis=1)
        return _Candidates(
            np.c_[classes, np.full(rows, count)],
            np.c_[np.take_along_axis(model, classes, axis=1), np.log(left)],
            np.c_[np.take_along_axis(step, classes, axis=1), (rest * step).sum(axis=1) / left],
            (classes == y[:, None]).argmax(axis=1),
            count,
        )

    def logs_at(self, share: float, biases: Array) -> Array:
        return np.asarray(log_softmax(self.model + share * self.step + np.r_[biases, 0][self.classes], axis=1))

    def by_class(self, values: Array) -> sparse.csr_array:
        """Rows x classes, from rows x candidates."""
        starts = np.arange(0, values.size + 1, values.shape[1])
        return sparse.csr_array((values.ravel(), self.classes.ravel(), starts), (len(values), self.count + 1))[:, :-1]


def _fit_under(spread: float, rows: _Candidates, row_weights: Array) -> tuple[Array, float]:
    """The likeliest parameters under that prior, and the log of the rows' likelihood under it, by Laplace's method."""
    spreads = np.r_[min(spread, _WIDEST_FOR_THE_SHARE), np.full(rows.count, spread)]
    true = np.arange(len(rows.true)), rows.true

    def loss_and_gradient(parameters: Array) -> tuple[float, Array]:
        errors = np.exp(logs := rows.logs_at(parameters[0], parameters[1:]))
        errors[true] -= 1
        errors *= row_weights[:, None]
        strayed = parameters / spreads
        of_biases = np.bincount(rows.classes.ravel(), errors.ravel(), rows.count)[: rows.count]
        gradient = np.r_[(errors * rows.step).sum(), of_biases] + strayed / spreads
        return float(strayed @ strayed / 2 - row_weights @ logs[true]), gradient

    bounds = [(0.0, 1.0)] + [(None, None)] * rows.count
    best = minimize(loss_and_gradient, np.zeros(len(spreads)), jac=True, method="L-BFGS-B", bounds=bounds)
    # The Fisher information, taking the share to be independent of the biases.
    chances = np.exp(rows.logs_at(best.x[0], best.x[1:]))
    weighted = chances * row_weights[:, None]
    by_class = rows.by_class(weighted)
    of_biases = np.diag(by_class.sum(axis=0)) - (by_class.T @ rows.by_class(chances)).toarray()
    of_share = (weighted * (rows.step - (chances * rows.step).sum(axis=1, keepdims=True)) ** 2).sum()
    freedom = np.linalg.slogdet(np.eye(rows.count) + spread**2 * of_biases)[1] + np.log1p(spreads[0] ** 2 * of_share)
    return best.x, float(-best.fun - freedom / 2)


def fit(own: Array, model: Array, y: Array, row_weights: Array) -> Array:
    """The own base's share and then each class's bias, from the logarithms of its scores and of model.hmr's.

    They are a mean over the priors, each weighted by how likely it makes the rows. So they stay near 0 until the rows
    show that the site differs.
    """
    rows = _Candidates.of(own, model, y)
    fits = [_fit_under(spread, rows, row_weights) for spread in _SPREADS]
    as_it_is = float(row_weights @ rows.logs_at(0, np.zeros(rows.count))[np.arange(len(y)), rows.true])
    beliefs = softmax([as_it_is, *(likelihood - np.log(len(fits)) for _, likelihood in fits)])
    return np.asarray(beliefs[1:] @ [parameters for parameters, _ in fits])


def _for_scoring(model: Published) -> Published:
    """Without class weights, so that the scores are risks, and without the parts that score nothing."""
    return replace(model, manifest=model.manifest.but(**NO_PROPOSAL, sketch="", class_weights=()))


def adapt(context: Context, sample: Sample, scorer: Scorer, models: Sequence[Published]) -> list[Published]:
    """Give the models of model.hmr, with the adaptation in this party's manifest. `scorer` is out of fold."""
    schema, name = context.schema, context.name
    plain = list(map(_for_scoring, models))

    def with_adaptation(adaptation: Adaptation) -> list[Published]:
        return [
            replace(m, manifest=m.manifest.but(adaptation=adaptation)) if m.manifest.party == name else m for m in plain
        ]

    sizes = {member.name: max(member.rows, 1.0) for member in context.roster.members if member.name != name}
    start = Adaptation(own=0, others=1, floor=FLOOR, parties=sizes, bias={})
    formula = SiteFormula([model.manifest for model in with_adaptation(start)], schema)
    model = formula.log_model(scorer.all_scores(plain).scores, scorer.zeros(len(formula.classes)))
    own = formula.log_own(scorer.ungated(plain[formula.own]), scorer.zeros(len(formula.classes), np.float64))
    places = sample.out_of_fold.places
    if not len(places):
        places = np.arange(len(model))
        if context.setup.reserved > 1:  # it knows the rows by heart, so they cannot say what share it deserves
            own = model
    y = np.searchsorted(formula.classes, sample.data.y[places])
    share, *bias = fit(own[places], model[places], y, sample.row_weights(places)).tolist()
    by_label = {schema.classes[number]: value for number, value in zip(formula.classes, bias, strict=True)}
    manifest = models[formula.own].manifest
    for label, weight in zip(manifest.classes, manifest.class_weights, strict=False):  # if the party asked for them
        by_label[label] += float(np.log(weight))
    return with_adaptation(start.but(own=share, others=1 - share, bias=by_label))

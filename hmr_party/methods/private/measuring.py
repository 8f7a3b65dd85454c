"""The code of a private run that turns rows into something that leaves. `means` and `held_back` are the rest.

Theory of operation. Each use of the rows is an argument of `Accountant.spend`, beside the most that one row can move
it. Everything else is worked out from what `spend` has given back. The steps are:

    counts     rows by label. A label whose noised count is under a threshold is dropped, with its rows.
    centre     the sum of all rows, and each number's count of gaps
    spreads    for each number, a histogram of distances from the centre, since public bounds are generous
    sums       by class, of the rows' differences from the centre, each clipped to a radius
    radius     a histogram of the rows' distances from their classes' means
    refined    by class, the sums of those differences, clipped to the new radius
    moments    their second moments, pooled over the classes

With few rows for the width and epsilon, the noised counts call for `sums` alone, or for the first four steps.

A row whose label some other row has moves each statistic by at most its sensitivity, so the steps together spend one
epsilon. A row with a label of its own changes nothing unless its count of 1 passes the threshold,
which has probability delta. A row is one or the other, so delta is spent once.

A run with a joint model takes only the first step, and leaves the rest of epsilon to its rounds. There a
row with a label of its own does count, if another party names that label. So each of the two gets half of delta.
"""

import math
from statistics import NormalDist

import numpy as np

from hmr_common import limits
from hmr_common.rows import Array
from hmr_party.methods.private.coordinates import Coordinates
from hmr_party.methods.private.statistics import LEAST, MOST, NoisedClass, NoisedStatistics
from hmr_party.policy.noise import Accountant

# Shares of epsilon. The last step that is taken gets all that is left.
_COUNTS, _DECLARED_COUNTS, _CENTRE, _SPREADS, _SUMS, _RADIUS, _REFINED = 0.1, 0.04, 0.04, 0.1, 0.15, 0.03, 0.2
_CLEAR = 2.5  # standard deviations of noise, above which a count is taken to be more than nothing
_MOST_CENTRE_ERROR = 0.35  # as a share of the view's reach
_MOST_MOMENT_ERROR = 3.0  # in mean eigenvalues
WIDEST_MOMENTS = 512
_UNKNOWN_VARIANCE = 0.1  # of a feature in [-1, 1]
_DISTANCES = 2.0 ** np.arange(-9, 2)  # the tops of the bins for a number's distance from the centre
_RADII = 2.0 ** np.arange(-5, 1.5, 0.5)  # and for a row's distance from its class, as multiples of the first radius


def for_training(epsilon: float, delta: float, is_joint: bool) -> Accountant:
    return Accountant(epsilon, delta / 2 if is_joint else delta)


def threshold(accountant: Accountant, declared: bool) -> float:
    """The noised count that a label needs."""
    if declared:
        return max(1.0, _CLEAR * accountant.noise(1, _DECLARED_COUNTS))
    return 1 + max(-NormalDist().inv_cdf(accountant.delta), 0) * accountant.noise(1, _COUNTS)


def rows_to_be_named(accountant: Accountant, declared: bool) -> float:
    """With this many, a label misses the threshold about once in forty runs."""
    return threshold(accountant, declared) + 2 * accountant.noise(1, _DECLARED_COUNTS if declared else _COUNTS)


def clipped(x: Array, radius: float) -> Array:
    """Each row that is longer than the radius is scaled down to it."""
    return np.asarray(x * (radius / np.maximum(np.linalg.norm(x, axis=1, keepdims=True), radius)))


def _by_class(x: Array, y: Array, classes: int) -> Array:
    sums = np.zeros((classes, x.shape[1]))
    np.add.at(sums, y, x)
    return sums


def _histogram(values: Array, tops: Array) -> Array:
    return np.bincount(np.searchsorted(tops[:-1], values[~np.isnan(values)]), minlength=len(tops))


def _clear(counts: Array, noise: float) -> Array:
    return np.where(counts > _CLEAR * noise, counts, 0.0)


def _classes(labels: Array, declared: tuple[str, ...], accountant: Accountant) -> dict[str, float]:
    """The labels that may be named, with their noised counts."""
    found = dict(zip(*np.unique(labels, return_counts=True), strict=True))
    names = sorted(declared or found)
    exact = np.array([found.get(name, 0) for name in names])
    counts, _ = accountant.spend("counts", exact, 1.0, _DECLARED_COUNTS if declared else _COUNTS)
    largest = np.sort(np.argsort(-counts, kind="stable")[: limits.CLASSES])
    return {names[at]: float(counts[at]) for at in largest if counts[at] >= threshold(accountant, bool(declared))}


def _centre(x: Array, rows: float, view: Coordinates, accountant: Accountant) -> tuple[Array, Array]:
    """The mean row, and the share of rows that have each feature. A cell adds to its sum or to its gaps, not both."""
    cells = np.hstack([np.nan_to_num(x), np.isnan(x[:, view.amounts])])
    noised, noise = accountant.spend("centre", clipped(cells, view.reach).sum(axis=0), view.reach, _CENTRE)
    present = np.full(view.width, rows)
    present[view.amounts] = _clear(rows - _clear(noised[view.width :], noise), noise)
    centre = np.divide(noised[: view.width], present, out=np.zeros(view.width), where=present > 0).clip(-1, 1)
    shrink(centre[view.vectors], noise / rows)
    return centre, present / rows


def shrink(vector: Array, noise: float) -> None:
    """James and Stein's shrinkage, in place, since noise lengthens a vector."""
    vector *= max(0.0, 1 - len(vector) * noise**2 / max(float(vector @ vector), LEAST))


def variances_about(centre: Array, view: Coordinates, rarest: float = 0.05) -> Array:
    """As far as the centre tells them: a flag is 0 or 1, and an embedding has length 1."""
    variances = np.full(view.width, _UNKNOWN_VARIANCE)
    shares = centre[view.flags].clip(rarest, 1 - rarest)
    variances[view.flags] = shares * (1 - shares)
    if view.embeddings:
        vector = centre[view.vectors]
        variances[view.vectors] = max(view.embeddings - vector @ vector, 0.05) / len(vector)
    return variances


def _spreads(distances: Array, accountant: Accountant) -> Array:
    """Each column's variance. A row adds 1 to one bin of each column."""
    exact = np.stack([_histogram(column, _DISTANCES) for column in distances.T])
    counts = _clear(*accountant.spend("spreads", exact, math.sqrt(len(exact)), _SPREADS))
    totals, squares = counts.sum(axis=1), counts @ (_DISTANCES**2 / 2)  # a bin's middle is its top over root 2
    return np.asarray(np.divide(squares, totals, out=np.full(len(exact), _UNKNOWN_VARIANCE), where=totals > 0))


def _radius(lengths: Array, first: float, accountant: Accountant) -> float:
    """One that holds nine rows in ten."""
    counts = _clear(*accountant.spend("radius", _histogram(lengths, first * _RADII), 1.0, _RADIUS))
    return float(first * _RADII[np.searchsorted(counts.cumsum(), 0.9 * counts.sum())]) if counts.any() else first


def _moments(residuals: Array, radius: float, accountant: Accountant) -> tuple[Array, float]:
    """A row's outer product has Frobenius norm radius**2. The upper triangle keeps that norm with these weights."""
    upper = np.triu_indices(residuals.shape[1])
    weights = np.where(upper[0] == upper[1], 1.0, math.sqrt(2))
    noised, noise = accountant.spend("moments", (residuals.T @ residuals)[upper] * weights, radius**2, accountant.left)
    moments = np.zeros((residuals.shape[1],) * 2)
    moments[upper] = moments[upper[::-1]] = noised / weights
    return moments, noise / math.sqrt(2)


def _moments_pay(rows: float, width: int, accountant: Accountant) -> bool:
    """Noise of deviation s in each entry moves an eigenvalue by up to 2 s root(width). Their mean is 1 / width."""
    entry = accountant.noise(1.0, accountant.left - _SUMS - _RADIUS - _REFINED) / math.sqrt(2) / rows
    return width <= WIDEST_MOMENTS and 2 * entry * width**1.5 < _MOST_MOMENT_ERROR


def noised_statistics(
    x: Array,
    labels: Array,
    view: Coordinates,
    declared: tuple[str, ...],
    accountant: Accountant,
    schema: str,
    is_joint: bool = False,
) -> NoisedStatistics:
    """`x` are the training rows in the view, `declared` the party's `classes`, and `schema` the schema's digest."""
    made = NoisedStatistics(schema_digest=schema, epsilon=accountant.epsilon, delta=accountant.delta)
    if not (classes := _classes(labels, declared, accountant)):
        return made
    if is_joint:
        return made.but(classes=tuple(NoisedClass(label=name, rows=n, mean=(), noise=1) for name, n in classes.items()))
    places = {label: place for place, label in enumerate(classes)}
    y = np.array([places.get(label, -1) for label in labels], int)
    x, y, counts = x[y >= 0], y[y >= 0], np.array(list(classes.values()))[:, None]
    rows = float(counts.sum())

    centre, filled = np.zeros(view.width), np.ones(view.width)
    if centred := accountant.noise(1.0, _CENTRE) * math.sqrt(view.width) / rows < _MOST_CENTRE_ERROR:
        centre, filled = _centre(x, rows, view, accountant)
    variances = variances_about(centre, view)
    if centred and view.amounts.stop:
        variances[view.amounts] = _spreads(np.abs(x - centre)[:, view.amounts], accountant)
    vectors = {"centre": centre, "filled": filled, "variances": variances}
    made = made.but(**{name: tuple(vector.tolist()) for name, vector in vectors.items()})
    scales = view.scales(variances)
    x = np.nan_to_num(x - centre) / scales

    # Embeddings lie at much the same distance from their centre. Columns vary more, and get half as much again.
    squares = variances / scales**2
    radius = math.sqrt(squares[view.vectors].sum() + 1.5**2 * squares[: view.vectors.start].sum())
    refine = _moments_pay(rows, view.width, accountant)
    exact = _by_class(clipped(x, radius), y, len(classes))
    sums, noise = accountant.spend("sums", exact, radius, _SUMS if refine else accountant.left)
    means = sums / counts
    if refine:
        radius = _radius(np.linalg.norm(x - means[y], axis=1), radius, accountant)
        residuals = clipped(x - means[y], radius)
        sums, noise = accountant.spend("refined", _by_class(residuals, y, len(classes)), radius, _REFINED)
        moments, moment_noise = _moments(residuals, radius, accountant)
        means += sums / counts
        covariance = (moments - sums.T @ (sums / counts)) / rows * np.outer(scales, scales)
        made = made.but(
            covariance=tuple(covariance.clip(-MOST, MOST).ravel().tolist()),
            covariance_noise=max(moment_noise / rows, LEAST),
        )
    released = (
        NoisedClass(label=label, rows=count, mean=(centre + mean * scales).tolist(), noise=max(noise / count, LEAST))
        for (label, count), mean in zip(classes.items(), means, strict=True)
    )
    return made.but(classes=tuple(released))

"""The classifier of a private run: a linear discriminant, made from the parties' statistics and nothing else."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from hmr_common import limits
from hmr_common.errors import InputError, listing
from hmr_common.graphs.runtime import SCORES
from hmr_common.model.bundle import Bundle
from hmr_common.names import sorted_labels
from hmr_common.rows import NUMBERS, Array
from hmr_common.schema import Schema
from hmr_party.methods.private.coordinates import Coordinates
from hmr_party.methods.private.statistics import NoisedStatistics

LEARNER, JOINT_LEARNER = "private discriminant", "private logistic"
_RIDGE = 1.0  # times root(width): what is added to each eigenvalue, in deviations of an entry's noise
_LEAST_VARIANCE = 1e-3  # as a share of a feature's own
# Without moments, rows are taken to vary about their class by these shares of each feature's variance and of the
# covariance between the classes: the directions in which classes differ are also those in which their rows do.
# An embedding's coordinates move together, so each is weaker evidence than a column is.
_COLUMN_SHARE, _VECTOR_SHARE, _BETWEEN_SHARE = 1.0, 6.0, 0.5


def _with_missed(counts: Array, site: int, threshold: float) -> Array:
    """A party's counts. A class that it did not name is taken to be as common as where it was named, but all such
    classes together to stay under the threshold.
    """
    named = counts > 0
    rates = counts.sum(axis=0) / (named * counts.sum(axis=1, keepdims=True)).sum(axis=0)
    missed = np.where(named[site], 0, rates * counts[site].sum())
    return np.asarray(counts[site] + missed * min(1.0, threshold / max(missed.sum(), 1e-9)))


@dataclass(frozen=True)
class Discriminant:
    schema: Schema  # with the classes
    fill: Array
    weights: Array
    bias: Array  # without the classes' shares
    counts: Array  # parties x classes
    learner: str = LEARNER
    reach: Array | None = None  # how far from the fill each feature is cut off
    of_gaps: Array | None = None  # for each number, what it adds to the logits where it is missing

    def shares_at(self, site: int, threshold: float) -> Array:
        """How common the classes are at that party. A label that it did not name may have missed the `threshold`."""
        counts = _with_missed(self.counts, site, threshold)
        # A count that barely passed is mostly noise, so a small site stays close to the shares of all.
        counts = counts + threshold * self.counts.sum(axis=0) / self.counts.sum()
        return np.asarray(counts / counts.sum())

    def bundle(self, shares: Array | None = None) -> Bundle:
        """`shares` say how common the classes are, if not as over all the parties."""
        shares = self.counts.sum(axis=0) / self.counts.sum() if shares is None else shares
        view = Coordinates(self.schema)
        graph = view.kind.graph()
        centred = graph.op("Sub", view.emit(graph, self.fill), self.fill)
        if self.reach is not None:
            centred = graph.op("Min", graph.op("Max", centred, -self.reach), self.reach)
        logits = graph.affine(centred, self.weights, self.bias + np.log(shares))
        if self.of_gaps is not None and self.of_gaps.any():
            logits = graph.op("Add", logits, graph.op("MatMul", graph.floats(graph.op("IsNaN", NUMBERS)), self.of_gaps))
        scores = graph.op("Softmax", logits, axis=1)
        base = graph.finish({SCORES: scores}).SerializeToString()
        fields = {"party": "all parties", "version": 1, "classes": self.schema.classes, "learner": self.learner}
        return Bundle.of_one_base(self.schema, base, None, **fields)


def _with_classes(schema: Schema, published: Sequence[NoisedStatistics]) -> Schema:
    """Of a class's spellings, that with the most rows is kept."""
    spellings: dict[str, str] = {}
    for each in sorted((each for own in published for each in own.classes), key=lambda each: -each.rows):
        spellings.setdefault(schema.class_key(each.label), each.label)
    if len(spellings) < 2:
        found = f"only the class {listing(spellings.values())}" if spellings else "no class"
        raise InputError(
            f"{found} has enough rows to stand out from the noise, so there is no model, and this run's epsilon is "
            "spent. A new run (--new-run) needs more rows, a larger --epsilon, or the labels declared with --classes"
        )
    if len(spellings) > limits.CLASSES:
        raise InputError(f"the parties have {len(spellings)} classes, and the limit is {limits.CLASSES}")
    return schema.but(classes=tuple(sorted_labels(spellings.values())))


def _denoised(means: Array, noise: Array) -> Array:
    """Efron and Morris's estimator: each direction keeps the share of its energy that noise does not account for.

    `noise` is each entry's variance, which is close to a factor for its class times one for its feature.
    """
    by_feature = noise.mean(axis=0)
    units = np.sqrt(np.outer((noise / by_feature).mean(axis=1), by_feature))
    left, sizes, right = np.linalg.svd(means / units, full_matrices=False)
    kept = (1 - max(means.shape) / np.maximum(sizes**2, 1)).clip(0.05, 1)
    return np.asarray((left * sizes * kept) @ right * units)


def _pooled_covariance(published: Sequence[NoisedStatistics], view: Coordinates) -> Array:
    """The noise can make an eigenvalue too small or negative, so each is raised by about as much."""
    shares = np.array([own.rows for own in published]) / sum(own.rows for own in published)
    pooled, noise = np.zeros((view.width, view.width)), np.zeros(view.width)
    for share, own in zip(shares, published, strict=True):
        pooled += share * np.reshape(own.covariance, pooled.shape)
        noise += (share * own.covariance_noise * view.scales(np.array(own.variances)) ** 2) ** 2
    units = np.outer(noise**0.25, noise**0.25)  # in these, each entry's noise has a deviation of about 1
    values, vectors = np.linalg.eigh(pooled / units)
    return np.asarray((vectors * (values.clip(0) + _RIDGE * np.sqrt(view.width))) @ vectors.T * units)


@dataclass(frozen=True)
class Pooled:
    """What the parties' statistics say of all their rows together."""

    schema: Schema  # with the classes
    fill: Array  # the mean row. With a joint model the rounds find it, so this and the variances are empty
    variances: Array
    counts: Array  # parties x classes

    def with_missed(self, thresholds: Sequence[float]) -> "Pooled":
        """A joint model is also trained on the rows whose labels missed a party's threshold."""
        counts = [_with_missed(self.counts, site, threshold) for site, threshold in enumerate(thresholds)]
        return replace(self, counts=np.array(counts))

    @staticmethod
    def of(schema: Schema, published: Sequence[NoisedStatistics]) -> "Pooled":
        """`schema` is the agreed one, which has no classes yet."""
        schema, useful = _with_classes(schema, published), [own for own in published if own.classes]
        present = np.array([own.rows * np.array(own.filled) + 1e-9 for own in useful])
        counts = np.zeros((len(published), len(schema.classes)))
        for number, own in enumerate(published):
            for each in own.classes:
                counts[number, schema.class_index(each.label)] += each.rows
        fill = np.average([own.centre for own in useful], axis=0, weights=present)
        return Pooled(schema, fill, np.average([own.variances for own in useful], axis=0, weights=present), counts)


def fit(schema: Schema, published: Sequence[NoisedStatistics]) -> Discriminant:
    pooled, view = Pooled.of(schema, published), Coordinates(schema)
    schema, fill, variances, counts = pooled.schema, pooled.fill, pooled.variances, pooled.counts

    # Where several parties have a class, each one's mean counts by its precision, given noise and sampling.
    sums, noise, precision = np.zeros((3, len(schema.classes), view.width))
    for own in published:
        for each in own.classes:
            place = schema.class_index(each.label)
            own_noise = (each.noise * view.scales(np.array(own.variances))) ** 2
            weight = 1 / (own_noise + variances / each.rows)
            # The party filled its gaps with its own centre, and the model fills them with that of all.
            refilled = (1 - np.array(own.filled)) * (fill - own.centre)
            sums[place] += weight * (each.mean + refilled - fill)
            noise[place] += weight**2 * own_noise
            precision[place] += weight
    means, noise, shares = sums / precision, noise / precision**2, counts.sum(axis=0) / counts.sum()
    middle = shares @ means
    apart = _denoised(means - middle, noise)
    means = middle + apart

    if with_moments := [own for own in published if own.covariance]:
        covariance = _pooled_covariance(with_moments, view) + np.diag(_LEAST_VARIANCE * variances)
    else:
        within = np.where(np.arange(view.width) < view.vectors.start, _COLUMN_SHARE, _VECTOR_SHARE)
        covariance = np.diag(within * variances) + _BETWEEN_SHARE * (apart.T * shares) @ apart
    weights = np.linalg.solve(covariance + np.diag(shares @ noise), means.T)
    return Discriminant(schema, fill, weights, -0.5 * (means.T * weights).sum(axis=0), counts)

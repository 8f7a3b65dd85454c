"""How the parties' models make one classifier. docs/method.md derives it.

    each party's weight for class y   w(y) = rows * class weight(y) * exp(offset(y) + mixing . evidence(y))
    the probability of y              P(y) = the sum of the parties' w(y), over the sum for all the classes

A joint model then corrects P, and site.hmr moves it towards one party's cases. Models without gates have no `mixing`,
and their own scores go straight to the max-model predictor.

`Scorer` works this out with NumPy, and `export` traces the same code into an ONNX graph.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from hmr_common.model.arrays import Feed, Matrix
from hmr_common.model.joint import Joint
from hmr_common.model.parts import Manifest, Published, mixing_of, with_the_joint_model
from hmr_common.rows import Array
from hmr_common.schema import Schema

FLOOR = 0.003  # added to a score before its logarithm, so that no one model can rule a class out
LEAST_LOG_WEIGHT = -60.0  # under the highest. A weight that became 0 could not be raised again by a joint model
SCORE_STEPS = 1e6  # scores vary in their last digits with the batch size, so they are rounded before any comparison
_TINY = 1e-30


class Evidence(NamedTuple):
    """What speaks for a party's answer, in logarithms. `mixing` has a coefficient for each kind, in this order."""

    base: Matrix  # the base's scores, as rows x own classes
    network: Matrix  # those of the gate's network
    network_odds: Matrix  # that the row is one of the party's, as a column
    tree_odds: Matrix  # the same, by the gate's trees
    confidence_odds: Matrix  # the same, by how sure the base is


class Offers(NamedTuple):
    """For each party, the scores that it gives and the numbers of their classes, as `margin.max_model` takes them."""

    scores: list[Matrix]
    classes: list[Array]


def class_numbers(schema: Schema, manifest: Manifest) -> Array:
    return np.array([schema.positions[label] for label in manifest.classes])


def confidence_of(scores: Matrix) -> Matrix:
    """As a column. It is 0 for a top score of 0, and grows by the same step each time that the doubt is halved."""
    return np.log(scores.max(axis=1, keepdims=True) * -1 + (1 + FLOOR)) * -1


def _log_class_weights(manifest: Manifest) -> Array:
    return np.asarray(np.log(manifest.class_weights or [1.0] * len(manifest.classes)))


def _rounded(scores: Matrix) -> Matrix:
    return np.rint(scores * SCORE_STEPS) / SCORE_STEPS


class Formula(ABC):
    """The formula, for some rows. A subclass says what the bases make of those rows."""

    def __init__(self, schema: Schema) -> None:
        self.schema = schema

    @abstractmethod
    def base_scores(self, manifest: Manifest) -> Matrix: ...

    @abstractmethod
    def embedding(self, source: Feed) -> Matrix: ...

    @abstractmethod
    def zeros(self, width: int, kind: type = np.float32) -> Matrix: ...

    def features(self, sources: tuple[Feed, ...]) -> Matrix:
        """Put the embeddings that a gate or a joint model reads side by side."""
        return np.hstack([self.embedding(source) for source in sources])

    # One party.

    def ungated(self, model: Published) -> Matrix:
        """Score with the party's own model alone."""
        scores = model.corrected(self.base_scores(model.manifest), self.features)
        if model.manifest.class_weights:  # the classes' shares change, and their total does not
            weighted = scores * np.array(model.manifest.class_weights, np.float32)
            scores = weighted * scores.sum(axis=1, keepdims=True) / (weighted.sum(axis=1, keepdims=True) + 1e-12)
        return _rounded(scores)

    def evidence(self, model: Published) -> Evidence:
        """Without a gate, the base stands in for the network, and the odds are even."""
        base, gate, even = self.base_scores(model.manifest), model.gate, self.zeros(1)
        if gate is None:
            return Evidence(np.log(base + FLOOR), np.log(base + FLOOR), even, even, even)
        network, odds = gate.opinion(self.features(gate.sources), len(model.manifest.classes))
        tree_odds = self.embedding(Feed(base=gate.trees, columns=(0,))).clip(-1e30, 1e30) if gate.trees else even
        confidence_odds = confidence_of(base) * gate.confidence[0] + gate.confidence[1] if gate.confidence else even
        return Evidence(np.log(base + FLOOR), np.log(network + FLOOR), odds, tree_odds, confidence_odds)

    def log_weight(self, model: Published, mixing: Sequence[float]) -> Matrix:
        """log w(y), for each of the party's classes. Evidence that has no coefficient counts for nothing."""
        manifest = model.manifest
        terms = [coefficient * kind for coefficient, kind in zip(mixing, self.evidence(model), strict=False)]
        prior = np.log(max(manifest.rows, 1)) + _log_class_weights(manifest) + (manifest.offsets or 0)
        return (reduce(np.add, terms) + prior).astype(np.float32)

    # All the parties.

    def shared_out(self, log_weights: Sequence[Matrix], classes: Sequence[Array], factors: Matrix = 1) -> list[Matrix]:
        """Turn the weights into each party's scores. `factors` multiply them, for each row and class.

        The party with the most weight for a class gets P(y) as its score, and the others get less, in proportion. So
        the max-model predictor gives the probabilities back, and names the party behind each.
        """
        highest = reduce(np.maximum, [each.max(axis=1, keepdims=True) for each in log_weights])
        weights = [np.exp(np.maximum(each - highest, LEAST_LOG_WEIGHT)) for each in log_weights]
        total, most = self.zeros(len(self.schema.classes)), self.zeros(len(self.schema.classes))
        for weight, known in zip(weights, classes, strict=True):
            total[:, known] += weight
            most[:, known] = np.maximum(most[:, known], weight)
        total *= factors
        scale = total / np.maximum(most, _TINY) / total.sum(axis=1, keepdims=True)
        return [weight * scale[:, known] for weight, known in zip(weights, classes, strict=True)]

    def joint_of(self, holder: Published) -> Joint:
        assert holder.joint
        return holder.joint

    def joint_logits(self, holder: Published) -> Matrix:
        joint = self.joint_of(holder)
        return joint.logits(self.features(joint.sources))

    def _joint_factors(self, holder: Published, models: Sequence[Published], log_weights: Sequence[Matrix]) -> Matrix:
        """By how much the joint model changes each probability. It knows nothing of class weights, which then stay."""
        classes = [class_numbers(self.schema, model.manifest) for model in models]
        plain = [each - _log_class_weights(model.manifest) for each, model in zip(log_weights, models, strict=True)]
        before = self.zeros(len(self.schema.classes), np.float64)
        for scores, known in zip(self.shared_out(plain, classes), classes, strict=True):
            before[:, known] = np.maximum(before[:, known], scores)
        return self.joint_of(holder).mixed_into(before, self.joint_logits(holder)) / np.maximum(before, _TINY)

    def in_combination(self, models: Sequence[Published], with_joint: bool = True) -> Offers:
        """What each party offers in model.hmr."""
        classes, mixing = [class_numbers(self.schema, model.manifest) for model in models], mixing_of(models)
        if not mixing:
            return Offers([self.ungated(model) for model in models], classes)
        log_weights = [self.log_weight(model, mixing) for model in models]
        holder = with_the_joint_model(models) if with_joint else None
        factors = self._joint_factors(holder, models, log_weights) if holder else 1
        return Offers([_rounded(scores) for scores in self.shared_out(log_weights, classes, factors)], classes)

    def offers(self, models: Sequence[Published]) -> Offers:
        """What each party offers in any model file. In a site.hmr, one party speaks for each class."""
        offers = self.in_combination(models)
        own = next((model for model in models if model.manifest.adaptation), None)
        if own is None:
            return offers
        site = own.site_formula(models, self.schema)
        log_own = site.log_own(self.ungated(own), self.zeros(len(site.classes), np.float64))
        log_model = site.log_model(offers.scores, self.zeros(len(site.classes)))
        probabilities = _rounded(site.probabilities(log_own, log_model)).astype(np.float32)
        spoken = [np.flatnonzero(site.speakers == party) for party in range(len(models))]
        return Offers([probabilities[:, columns] for columns in spoken], [site.classes[columns] for columns in spoken])

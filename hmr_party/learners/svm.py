"""An RBF support-vector machine on random Fourier features. Support vectors are rows; these weights are not."""

from typing import Any, ClassVar

import numpy as np
from sklearn.kernel_approximation import RBFSampler
from sklearn.svm import LinearSVC

from hmr_common.graphs.building import Graph
from hmr_common.model.arrays import softmax
from hmr_common.rows import Array
from hmr_party.learners.classical import Classical, weights_by_class

_MOST_ROWS = 50_000
_SHARPNESS = 3.0  # a row on the margin of two classes scores 0.95


class Svm(Classical):
    name = "svm"
    OPTIONS: ClassVar[dict[str, Any]] = {"C": 10.0, "gamma": "scale", "features": 512}
    _sampler: Any = None

    def fit(self, x: Array, y: Array, seed: int) -> Any:
        if self._sampler is None:
            gamma, count = self.options["gamma"], self.options["features"]
            self._sampler = RBFSampler(gamma=gamma, n_components=count, random_state=seed).fit(x[:_MOST_ROWS])
        keep = np.random.default_rng(seed).random(len(y)) < _MOST_ROWS / (y.max() + 1) / np.bincount(y)[y]
        keep |= len(y) <= _MOST_ROWS
        machine = LinearSVC(C=self.options["C"], tol=1e-3, random_state=seed)
        weights, bias = weights_by_class(machine.fit(self._sampler.transform(x[keep]), y[keep]))
        return _SHARPNESS * weights, _SHARPNESS * bias

    def probabilities(self, x: Array) -> Array:
        return softmax(self._sampler.transform(x) @ self.model[0] + self.model[1])

    def emit_probabilities(self, graph: Graph, x: str) -> str:
        waves = graph.op("Cos", graph.affine(x, self._sampler.random_weights_, self._sampler.random_offset_))
        return graph.op("Softmax", graph.affine(graph.op("Mul", waves, (2 / len(self.model[0])) ** 0.5), *self.model))

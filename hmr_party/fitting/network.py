"""Fitting a small network, in NumPy: a few hundred small steps, which need no torch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import block_diag

from hmr_common.model.arrays import Layers, softmax
from hmr_common.rows import Array

# Rows, and their targets: the numbers of outputs, or a distribution over them.
Batch = tuple[Array, Array]
_WARM_UP_STEPS = 20
_SHRINKAGE = 0.5


@dataclass(frozen=True)
class Geometry:
    """The coordinates that a network is trained in. They suit one party's rows, which lets so few steps suffice."""

    centre: Array
    transform: Array

    @staticmethod
    def standardising(rows: Array) -> "Geometry":
        """A feature that is constant here still matters, as it may not be at a peer."""
        return Geometry(rows.mean(axis=0), np.diag(1 / np.sqrt(rows.var(axis=0) + 0.02)).astype(np.float32))

    @staticmethod
    def whitening(rows: Array, y: Array) -> "Geometry":
        """Makes the scatter within a class nearly round. With few rows for the width, it does so less."""
        scatter = residuals(rows, y).astype(np.float64)
        scale = np.sqrt(scatter.var(axis=0) + 0.1 * scatter.var(axis=0).mean() + 1e-3)
        values, vectors = np.linalg.eigh((scatter / scale).T @ (scatter / scale) / len(rows))
        shrunk = values.clip(0) + _SHRINKAGE + rows.shape[1] / len(rows)
        return Geometry(
            rows.mean(axis=0), ((vectors / np.sqrt(shrunk)) @ vectors.T / scale[:, None]).astype(np.float32)
        )

    def __call__(self, rows: Array) -> Array:
        return np.asarray((rows - self.centre) @ self.transform, np.float32)

    def undo(self, rows: Array) -> Array:
        return np.asarray(rows @ np.linalg.inv(self.transform.astype(np.float64)) + self.centre, np.float32)

    def folded_into(self, layers: Layers) -> Layers:
        """The same network, for rows as they come."""
        weights = self.transform @ layers[0][0]
        return [(weights, layers[0][1] - self.centre @ weights), *layers[1:]]

    def taken_out_of(self, layers: Layers) -> Layers:
        weights, bias = layers[0]
        return [
            (np.linalg.solve(self.transform.astype(np.float64), weights), bias + self.centre @ weights),
            *layers[1:],
        ]


def residuals(rows: Array, y: Array) -> Array:
    """Each row less the mean of its class."""
    classes, places = np.unique(y, return_inverse=True)
    return np.asarray(rows - np.stack([rows[y == label].mean(axis=0) for label in classes])[places])


def shaped_as(scatter: Array, normal: Array) -> Array:
    """Standard normal draws, given the covariance of `scatter`. A QR decomposition's triangle is a root of that."""
    root = np.linalg.qr(scatter / np.sqrt(len(scatter)), mode="r")
    return np.asarray(normal @ root)


def new_layers(widths: list[int], rng: np.random.Generator) -> Layers:
    """Hidden layers keep the size of their input. The last starts at zero, and so with no opinion."""
    spreads = [*(np.sqrt((2 if depth else 1) / width) for depth, width in enumerate(widths[:-2])), 0]
    shapes = zip(widths, widths[1:], spreads, strict=False)
    return [(spread * rng.standard_normal((inputs, outputs)), np.zeros(outputs)) for inputs, outputs, spread in shapes]


def _halved_difference(outputs: int) -> Array:
    return np.vstack([np.eye(outputs), -np.eye(outputs)]) / 2


def averaged(members: Sequence[Layers]) -> Layers:
    """One network that gives the mean of the logits of a deep network and a linear one. A lone member stays as it is.

    A linear logit z passes the hidden layers in two units of its own, as max(z, 0) and max(-z, 0).
    """
    if len(members) == 1:
        return members[0]
    (first, *middle, last), ((weights, bias),) = members
    carried = 2 * len(bias)
    return [
        (np.hstack([first[0], weights, -weights]), np.r_[first[1], bias, -bias]),
        *((block_diag(w, np.eye(carried)), np.r_[b, np.zeros(carried)]) for w, b in middle),
        (np.vstack([last[0] / 2, _halved_difference(len(bias))]), last[1] / 2),
    ]


def members_of(layers: Layers) -> list[Layers]:
    """What `averaged` was given."""
    outputs = len(layers[-1][1])
    units = len(layers[-1][0]) - 2 * outputs
    if len(layers) == 1 or not np.array_equal(layers[-1][0][units:], _halved_difference(outputs)):
        return [layers]
    first, *middle, last = layers
    deep = [
        (first[0][:, :units], first[1][:units]),
        *((w[:units, :units], b[:units]) for w, b in middle),
        (2 * last[0][:units], 2 * last[1]),
    ]
    linear = slice(units, units + outputs)
    return [deep, [(first[0][:, linear], first[1][linear])]]


def backpropagate(
    arrays: list[Array],
    x: Array,
    targets: Array,
    shares: Array | None = None,
    dropout: tuple[float, np.random.Generator] | None = None,
    least: int = 0,
) -> list[tuple[Array, Array]]:
    """Each layer's inputs and errors, row by row, for the mean cross-entropy. `shares` weigh the rows in that mean.

    No row counts for more than the `least` rows with the largest errors all do, so that none stands out.
    """
    inputs, kept = [x], 1 - dropout[0] if dropout else 1.0
    for weights, bias in zip(arrays[:-2:2], arrays[1:-2:2], strict=True):
        inputs.append(np.maximum(inputs[-1] @ weights + bias, 0))
        if dropout:
            inputs[-1] *= (dropout[1].random(inputs[-1].shape, np.float32) < kept) / np.float32(kept)
    error = softmax(inputs[-1] @ arrays[-2] + arrays[-1])
    if targets.ndim == 1:
        error[np.arange(len(x)), targets] -= 1
    else:
        error -= targets
    error[np.abs(error) < 1e-12] = 0  # denormal numbers would slow every product
    error = error / len(x) if shares is None else error * shares[:, None]
    if 0 < least <= len(x):
        sizes = np.linalg.norm(error, axis=1, keepdims=True) + 1e-30
        error *= np.minimum(np.sort(sizes, axis=0)[-least] / sizes, 1)
    found: list[tuple[Array, Array]] = []
    for depth in reversed(range(len(inputs))):
        found.insert(0, (inputs[depth], error))
        if depth:
            error = (error @ (arrays[2 * depth].T / kept if dropout else arrays[2 * depth].T)) * (inputs[depth] > 0)
    return found


def gradients(layers: Sequence[tuple[Array, Array]]) -> list[Array]:
    """From each layer's inputs and errors, the gradient of its weights and that of its bias."""
    return [gradient for inputs, errors in layers for gradient in (inputs.T @ errors, errors.sum(axis=0))]


class AdamW:
    """Of Loshchilov and Hutter (2019), with a rate that rises briefly and then falls to nothing over `steps`."""

    def __init__(self, layers: Layers, steps: int, rate: float, decay: float) -> None:
        self.arrays = [array.astype(np.float32) for layer in layers for array in layer]
        self.done = 0
        self._steps, self._rate, self._decay = steps, rate, decay
        self._means, self._squares = ([np.zeros_like(array) for array in self.arrays] for _ in range(2))

    @property
    def layers(self) -> Layers:
        return list(zip(self.arrays[::2], self.arrays[1::2], strict=True))

    def step(self, slopes: Sequence[Array]) -> None:
        self.done += 1
        learning_rate = self._rate * min(self.done / _WARM_UP_STEPS, 1 - (self.done - 1) / self._steps)
        unbiased = float(learning_rate * np.sqrt(1 - 0.99**self.done) / (1 - 0.9**self.done))
        for array, gradient, mean, square in zip(self.arrays, slopes, self._means, self._squares, strict=True):
            mean += 0.1 * (gradient + 1e-20 - mean)
            square += 0.01 * (gradient * gradient + 1e-20 - square)
            array *= 1 - learning_rate * self._decay
            array -= unbiased * mean / (np.sqrt(square) + 1e-8)


def fit(layers: Layers, batches: Callable[[], Batch], steps: int, rate: float, decay: float) -> Layers:
    descent = AdamW(layers, steps, rate, decay)
    for _ in range(steps):
        descent.step(gradients(backpropagate(descent.arrays, *batches())))
    return descent.layers


def between(start: Layers, end: Layers, share: float) -> Layers:
    """The network whose weights lie that share of the way."""
    pairs = zip(start, end, strict=True)
    return [(w + share * (new_w - w), b + share * (new_b - b)) for (w, b), (new_w, new_b) in pairs]

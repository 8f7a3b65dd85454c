"""Telling a torch module's fresh weights from trained ones, which no module records."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import stats
from torch import nn

from hmr_common.rows import Array

_DOUBT = 1e-6  # the chance that a test takes a fresh layer for a trained one
_TRIAL_BATCHES = 5
_TELLING_WEIGHTS = 100  # fewer could be trained and still pass for fresh ones


@dataclass(frozen=True)
class Layer:
    """A dense or convolutional layer's numbers."""

    weight: Array
    bias: Array

    @property
    def _fan_in(self) -> int:
        return int(self.weight[0].size)

    def _is_torch_default(self, values: Array) -> bool:
        """Torch draws weights and biases uniformly within 1 / sqrt(fan in). Training soon moves some beyond that."""
        bound = 1 / math.sqrt(self._fan_in)
        if np.abs(values).max() > bound * (1 + 1e-6):
            return False
        return bool(stats.kstest(values.ravel()[:10_000], stats.uniform(-bound, 2 * bound).cdf).pvalue > _DOUBT)

    @property
    def is_default(self) -> bool:
        return self._is_torch_default(np.r_[self.weight.ravel(), self.bias])

    @property
    def has_untouched_bias(self) -> bool:
        """A single gradient step would leave the biases different from each other, and from zero."""
        return bool(np.ptp(self.bias) == 0) if len(self.bias) > 1 else bool(len(self.bias) and self.bias[0] == 0)

    @property
    def usual_starts(self) -> set[int]:
        """Number the usual initialisations whose variance its weights have, within sampling error."""
        if len(self.bias) and not self._is_torch_default(self.bias):
            return set()
        fan_in, fan_out = self._fan_in, self.weight.size / self.weight.shape[1]
        # LeCun's and He's, by either fan; Glorot's; orthogonal; and the constants of common recipes.
        variances = [1 / fan_in, 2 / fan_in, 1 / fan_out, 2 / fan_out]
        variances += [2 / (fan_in + fan_out), 4 / (fan_in + fan_out), 1 / max(len(self.weight), fan_in)]
        variances += [0.1**2, 0.02**2, 0.01**2]
        # The sum of squares of n normal weights, over their variance, is chi-squared with n degrees of freedom.
        low, high = stats.chi2(self.weight.size).interval(1 - _DOUBT)
        squares = float(np.square(self.weight).sum())
        return {number for number, variance in enumerate(variances) if low <= squares / variance <= high}


def _layers(module: nn.Module) -> Iterator[Layer]:
    named = {name: values.detach() for name, values in module.named_parameters() if not nn.parameter.is_lazy(values)}
    for name, weight in named.items():
        if name.rpartition(".")[2] == "weight" and weight.ndim > 1:
            bias = named.get(name.removesuffix("weight") + "bias", weight.new_zeros(0))
            yield Layer(weight.float().numpy(), bias.float().numpy())


@dataclass(frozen=True)
class Freshness:
    is_certain: bool  # every layer is just as torch made it
    of_all: bool  # every layer is fresh
    of_output: bool  # the last one looks so, as where a pretrained network has been given a new one


def _has_seen_data(module: nn.Module) -> bool:
    """Batch norm counts its batches. A few may come from trying the module's shapes."""
    counts = (count for name, count in module.named_buffers() if name.endswith("num_batches_tracked"))
    return any(int(count) > _TRIAL_BATCHES for count in counts)


def freshness(module: nn.Module) -> Freshness:
    """Weights that show no sign of being fresh count as trained. The trial then stops a model that is not."""
    layers = list(_layers(module))
    if not layers:
        is_lazy = any(map(nn.parameter.is_lazy, module.parameters()))
        return Freshness(is_lazy, is_lazy, is_lazy)
    others = [layer for layer in layers if not (layer.is_default or layer.has_untouched_bias)]
    last_is_fresh = not others or others[-1] is not layers[-1]
    if _has_seen_data(module):
        return Freshness(False, False, last_is_fresh)
    are_many = sum(layer.weight.size for layer in layers) >= _TELLING_WEIGHTS
    if not others:
        return Freshness(are_many and all(layer.is_default for layer in layers), True, True)
    # A variance alone proves little, so the layers must share one way to start, and have biases that are as drawn.
    shared_starts = set.intersection(*(layer.usual_starts for layer in others))
    has_biases = any(len(layer.bias) for layer in others)
    return Freshness(False, False, last_is_fresh or (are_many and has_biases and bool(shared_starts)))

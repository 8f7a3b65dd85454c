"""Telling a torch module's fresh weights from trained ones, which no module records."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import stats
from torch import nn

from hmr_common.rows import Array

_DOUBT = 1e-6  # the chance that a test takes a fresh layer for a trained one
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
    def has_a_usual_start(self) -> bool:
        """Whether its weights have the variance of one of the usual initialisations, within sampling error."""
        fan_in, fan_out = self._fan_in, self.weight.size / self.weight.shape[1]
        # Torch's own; LeCun's and He's, by either fan; Glorot's; orthogonal; and the constants of common recipes.
        variances = [1 / (3 * fan_in), 1 / fan_in, 2 / fan_in, 1 / fan_out, 2 / fan_out]
        variances += [2 / (fan_in + fan_out), 4 / (fan_in + fan_out), 1 / max(len(self.weight), fan_in)]
        variances += [1, 0.1**2, 0.02**2, 0.01**2]
        # The sum of squares of n normal weights, over their variance, is chi-squared with n degrees of freedom.
        low, high = stats.chi2(self.weight.size).interval(1 - _DOUBT)
        squares = float(np.square(self.weight).sum())
        has_fresh_bias = not len(self.bias) or self.has_untouched_bias or self._is_torch_default(self.bias)
        return has_fresh_bias and any(low <= squares / variance <= high for variance in variances)


def _layers(module: nn.Module) -> Iterator[Layer]:
    named = {name: values.detach() for name, values in module.named_parameters() if not nn.parameter.is_lazy(values)}
    for name, weight in named.items():
        if name.rpartition(".")[2] == "weight" and weight.ndim > 1:
            bias = named.get(name.removesuffix("weight") + "bias", weight.new_zeros(0))
            yield Layer(weight.float().numpy(), bias.float().numpy())


@dataclass(frozen=True)
class Freshness:
    is_certain: bool  # every layer is just as torch made it
    of_all: bool  # every layer looks fresh
    of_output: bool  # the last one does, as where a pretrained network has been given a new one


def freshness(module: nn.Module) -> Freshness:
    """Weights that show no sign of being fresh count as trained. The trial then stops a model that is not."""
    layers = list(_layers(module))
    if not layers:
        is_lazy = any(map(nn.parameter.is_lazy, module.parameters()))
        return Freshness(is_lazy, is_lazy, is_lazy)
    are_default = [layer.is_default for layer in layers]
    are_many = sum(layer.weight.size for layer in layers) >= _TELLING_WEIGHTS
    are_fresh = [
        default or layer.has_untouched_bias or (are_many and layer.has_a_usual_start)
        for layer, default in zip(layers, are_default, strict=True)
    ]
    of_output = all(are_fresh) or are_default[-1] or layers[-1].has_untouched_bias
    return Freshness(all(are_default) and are_many, all(are_fresh), of_output)

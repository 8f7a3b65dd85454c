"""The built-in networks. Each takes (input shape, classes) and returns logits from a last linear layer."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import nn

Shape = tuple[int, ...]
Architecture = Callable[[Shape, int], nn.Module]


def _with_dense(blocks: list[nn.Module], shape: Shape, top: Callable[[int], list[nn.Module]]) -> nn.Module:
    trunk = nn.Sequential(*blocks, nn.Flatten()).eval()
    with torch.no_grad():
        width = trunk(torch.zeros(1, *shape)).shape[1]
    return nn.Sequential(*trunk, *top(width))


def _pool(side: int) -> nn.Module:
    return nn.MaxPool2d(2) if side >= 2 else nn.Identity()


def compact(shape: Shape, classes: int, widths: Sequence[int] = (16, 32, 64), dense: int = 128) -> nn.Module:
    """Blocks of 3x3 convolution, pool, batch norm and ReLU. Pooling first quarters the work of the rest."""
    blocks: list[nn.Module] = []
    for depth, (fan_in, width) in enumerate(zip((shape[0], *widths), widths, strict=False)):
        convolution = nn.Conv2d(fan_in, width, 3, padding=1, bias=False)
        blocks += [convolution, _pool(min(shape[1:]) >> depth), nn.BatchNorm2d(width), nn.ReLU()]
    return _with_dense(blocks, shape, lambda n: [nn.Linear(n, dense), nn.ReLU(), nn.Linear(dense, classes)])


def fashion(shape: Shape, classes: int) -> nn.Module:
    """The paper's Fashion-MNIST network."""
    blocks: list[nn.Module] = []
    for depth, (fan_in, width) in enumerate([(shape[0], 64), (64, 128), (128, 256)]):
        blocks += [nn.BatchNorm2d(fan_in), nn.Conv2d(fan_in, width, 5, padding=2), nn.ELU()]
        blocks += [_pool(min(shape[1:]) >> depth), nn.Dropout(0.25)]
    return _with_dense(blocks, shape, lambda n: [nn.Linear(n, 256), nn.ELU(), nn.Dropout(0.5), nn.Linear(256, classes)])


def script(shape: Shape, classes: int, stages: Sequence[Sequence[int]], dense: int) -> nn.Module:
    """The paper's networks for handwritten scripts: 3x3 convolutions, and a pool after each stage."""
    blocks: list[nn.Module] = []
    fan_in = shape[0]
    for depth, stage in enumerate(stages):
        for width in stage:
            blocks += [nn.Conv2d(fan_in, width, 3, padding=1), nn.ReLU()]
            fan_in = width
        blocks.append(_pool(min(shape[1:]) >> depth))
    network = _with_dense(blocks, shape, lambda n: [nn.Linear(n, dense), nn.ReLU(), nn.Linear(dense, classes)])
    # With torch's usual start and no batch norm, the signal fades through so many layers (He and others, 2015).
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear) and layer.bias is not None:
            nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
            nn.init.zeros_(layer.bias)
    return network


def mlp(shape: Shape, classes: int, hidden: Sequence[int] = (128, 64)) -> nn.Module:
    layers: list[nn.Module] = [nn.Flatten()]
    for fan_in, width in zip((math.prod(shape), *hidden), hidden, strict=False):
        layers += [nn.Linear(fan_in, width), nn.ReLU()]
    return nn.Sequential(*layers, nn.Linear(hidden[-1], classes))


_PAIRS = ((64, 64), (128, 128), (256, 256))

PRESETS: dict[str, Architecture] = {
    "paper-fashion": fashion,
    "paper-latin": partial(script, stages=_PAIRS, dense=512),
    "paper-hiragana": partial(script, stages=((64,), (128,), (192,), (256,)), dense=1024),
    "paper-devanagari": partial(script, stages=(*_PAIRS, (512, 512)), dense=1024),
    "paper-katakana": partial(script, stages=(*_PAIRS, (512, 512, 512)), dense=4096),
}

"""A factory for `model = "networks.py:small"`. It is given one row's shape and the number of classes."""

from torch import nn


def small(shape: tuple[int, int, int], classes: int) -> nn.Module:
    channels, height, width = shape
    return nn.Sequential(
        nn.Conv2d(channels, 8, 3, padding=1), nn.ReLU(), nn.Flatten(), nn.Linear(8 * height * width, classes)
    )

"""The training loop for torch networks."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn
from torch.nn import functional

SMALL_DATA = 5000
_SAMPLES_TO_SEE = 50_000
_CALIBRATION_STEPS = 50


@dataclass(frozen=True)
class Recipe:
    epochs: int
    batch_size: int
    learning_rate: float
    augment: bool
    one_cycle: bool = True

    @classmethod
    def for_size(cls, rows: int) -> "Recipe":
        """Five epochs where data is plenty; more of them, in smaller augmented batches, where it is not."""
        small = rows < SMALL_DATA
        epochs = min(max(5, math.ceil(_SAMPLES_TO_SEE / rows)), 100)
        return cls(epochs, batch_size=32 if small else 128, learning_rate=4e-3, augment=small)

    def for_calibration(self, rows: int, gentle: bool) -> "Recipe":
        """One epoch, as in the paper, repeated only where it would be too few steps to learn from.

        A convolutional network is treated gently. A table's is cheap, and gets more and larger steps.
        """
        epochs = math.ceil(_CALIBRATION_STEPS * (1 if gentle else 4) / math.ceil(rows / self.batch_size))
        rate = self.learning_rate / 4 if self.one_cycle and gentle else self.learning_rate
        return replace(self, epochs=epochs, learning_rate=rate)


def as_input(x: NDArray[Any], device: str = "cpu") -> torch.Tensor:
    """8-bit images become (n, channels, height, width) in [0, 1], one batch at a time."""
    tensor = torch.from_numpy(np.array(x)).to(device)
    return tensor.permute(0, 3, 1, 2).float() / 255 if x.ndim == 4 else tensor.float()


def _distort(images: torch.Tensor) -> torch.Tensor:
    """Small random affine maps. No flips: they change the meaning of a character."""
    spread = torch.tensor([[0.15, 0.2, 0.15], [0.2, 0.15, 0.15]])
    theta = torch.eye(2, 3) + (torch.rand(len(images), 2, 3) * 2 - 1) * spread
    grid = functional.affine_grid(theta.to(images.device), list(images.shape), align_corners=False)
    return functional.grid_sample(images, grid, padding_mode="border", align_corners=False)


def fit_network(
    network: nn.Module, x: NDArray[Any], y: NDArray[Any], recipe: Recipe, seed: int, device: str = "cpu"
) -> None:
    """Train in place, and leave the network on the CPU in evaluation mode."""
    rng = np.random.default_rng(seed)
    torch.manual_seed(seed)
    y = y.astype(np.int64 if y.ndim == 1 else np.float32)
    network.to(device).train()
    if x.ndim == 4 and isinstance(getattr(network, "body", network), nn.Sequential):  # others may call view()
        for layer in network.modules():
            if isinstance(layer, nn.Conv2d):
                layer.weight.data = layer.weight.data.contiguous(memory_format=torch.channels_last)
    # Batches of even size: batch norm cannot take a last batch of one row.
    batches = math.ceil(len(y) / recipe.batch_size)
    optimiser = torch.optim.AdamW(network.parameters(), recipe.learning_rate, fused=device != "mps")
    schedule = (
        torch.optim.lr_scheduler.OneCycleLR(
            optimiser, recipe.learning_rate, total_steps=max(recipe.epochs * batches, 10)
        )
        if recipe.one_cycle
        else None
    )
    for _ in range(recipe.epochs):
        for batch in np.array_split(rng.permutation(len(y)), batches):
            inputs = as_input(x[batch], device)
            if recipe.augment and x.ndim == 4:
                inputs = _distort(inputs)
            loss = functional.cross_entropy(network(inputs), torch.from_numpy(y[batch]).to(device))
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            if schedule:
                schedule.step()
    network.zero_grad()
    network.cpu().eval()

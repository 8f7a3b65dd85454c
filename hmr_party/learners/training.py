"""The training loop for torch networks."""

import contextlib
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn
from torch.nn import functional

from hmr_common.kinds.image import DISTORTION

SMALL_DATA = 5000
_SAMPLES_TO_SEE = 50_000
_CALIBRATION_STEPS = 50
_TWISTER_STATE = slice(24, 24 + 8 * 624)  # the Mersenne Twister's words, in the bytes of torch's generator


@dataclass(frozen=True)
class Recipe:
    epochs: int
    batch_size: int
    learning_rate: float
    augment: bool
    one_cycle: bool = True
    dropout: float = 0.0  # before each dense layer, in a network that has none of its own
    reserved_pace: float = 1.0  # the reserved unit's learning rate, as a multiple
    reserved_weight: float = 1.0  # of a row whose target is the last output

    @classmethod
    def for_size(cls, rows: int) -> "Recipe":
        """Five epochs where data is plenty; more of them, in smaller augmented batches, where it is not."""
        small = rows < SMALL_DATA
        epochs = min(max(5, math.ceil(_SAMPLES_TO_SEE / rows)), 100)
        return cls(epochs, batch_size=32 if small else 128, learning_rate=4e-3, augment=small)

    def for_calibration(self, rows: int, gentle: bool) -> "Recipe":
        """One epoch, as in the paper, repeated only where it would be too few steps to learn from.

        A table's network is cheap, and gets more steps. One for images gets a rate near the paper's 1e-4, and
        dropout as the paper's has: without them it learns the examples by heart and grows sure of everything.
        """
        epochs = math.ceil(_CALIBRATION_STEPS * (1 if gentle else 4) / math.ceil(rows / self.batch_size))
        if not gentle:
            return replace(self, epochs=epochs)
        rate = self.learning_rate / 20 if self.one_cycle else self.learning_rate
        return replace(self, epochs=epochs, learning_rate=rate, dropout=0.4, reserved_pace=20)


def as_input(x: NDArray[Any], device: str = "cpu") -> torch.Tensor:
    """8-bit images become (n, channels, height, width) in [0, 1], one batch at a time."""
    tensor = torch.from_numpy(np.array(x)).to(device)
    return tensor.permute(0, 3, 1, 2).float() / 255 if x.ndim == 4 else tensor.float()


def _distort(images: torch.Tensor) -> torch.Tensor:
    """Small random affine maps, a batch at a time."""
    theta = torch.eye(2, 3) + (torch.rand(len(images), 2, 3) * 2 - 1) * torch.tensor(DISTORTION)
    grid = functional.affine_grid(theta.to(images.device), list(images.shape), align_corners=False)
    return functional.grid_sample(images, grid, padding_mode="border", align_corners=False)


@contextlib.contextmanager
def _dropping(network: nn.Module, rate: float) -> Iterator[None]:
    layers = list(network.modules())
    wanted = rate and not any(isinstance(layer, nn.Dropout) for layer in layers)
    with contextlib.ExitStack() as hooks:
        for layer in layers:
            if wanted and isinstance(layer, nn.Linear):
                hooks.callback(layer.register_forward_pre_hook(lambda _, x: functional.dropout(x[0], rate)).remove)
        yield


def seed_torch(rng: np.random.Generator) -> None:
    """On a CPU torch keeps 32 bits of a seed, and a peer could try them all. So the generator's whole state is set."""
    torch.manual_seed(int(rng.integers(2**63)))
    state = torch.get_rng_state().numpy()
    state[_TWISTER_STATE].view(np.uint64)[:] = rng.integers(2**32, size=624)
    torch.set_rng_state(torch.from_numpy(state))


def fit_network(
    network: nn.Module, x: NDArray[Any], y: NDArray[Any], recipe: Recipe, rng: np.random.Generator, device: str = "cpu"
) -> None:
    """Train in place, and leave the network on the CPU in evaluation mode."""
    seed_torch(rng)
    y = y.astype(np.int64 if y.ndim == 1 else np.float32)
    network.to(device).train()
    if x.ndim == 4 and isinstance(getattr(network, "body", network), nn.Sequential):  # others may call view()
        for layer in network.modules():
            if isinstance(layer, nn.Conv2d):
                layer.weight.data = layer.weight.data.contiguous(memory_format=torch.channels_last)
    # Batches of even size: batch norm cannot take a last batch of one row.
    batches = math.ceil(len(y) / recipe.batch_size)
    body, reserved = getattr(network, "body", network), getattr(network, "reserved", None)
    groups: list[dict[str, Any]] = [{"params": body.parameters(), "lr": recipe.learning_rate}]
    if reserved:
        groups.append({"params": reserved.parameters(), "lr": recipe.learning_rate * recipe.reserved_pace})
    optimiser = torch.optim.AdamW(groups, fused=device != "mps")
    rates = [group["lr"] for group in groups]
    steps = max(recipe.epochs * batches, 10)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, rates, total_steps=steps) if recipe.one_cycle else None
    with _dropping(body, recipe.dropout):
        for _ in range(recipe.epochs):
            for batch in np.array_split(rng.permutation(len(y)), batches):
                inputs = as_input(x[batch], device)
                logits = network(_distort(inputs) if recipe.augment and x.ndim == 4 else inputs)
                weights = torch.ones(logits.shape[1], device=device)
                weights[-1] = recipe.reserved_weight
                loss = functional.cross_entropy(logits, torch.from_numpy(y[batch]).to(device), weights)
                optimiser.zero_grad()
                loss.backward()
                optimiser.step()
                if schedule:
                    schedule.step()
    network.zero_grad()
    network.cpu().eval()

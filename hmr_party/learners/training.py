"""The training loop for torch networks."""

import contextlib
import math
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn
from torch.nn import functional

from hmr_common import logs
from hmr_common.kinds.image import DISTORTION

SMALL_DATA = 5000
_SAMPLES_TO_SEE = 50_000
_CALIBRATION_STEPS = 50
_LONG_EPOCH = 200  # steps. A calibration then takes a sample of the rows, so its time does not grow with them
_PAPERS_RATE = 1e-4
_WARM_UP_STEPS = 3
_SECONDS_BETWEEN_EVENTS = 5.0
_TWISTER_STATE = slice(24, 24 + 8 * 624)  # the Mersenne Twister's words, in the bytes of torch's generator

Step = Callable[[torch.Tensor], None]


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

    def rows_to_calibrate_on(self, rows: int) -> int:
        return rows if rows <= _LONG_EPOCH * self.batch_size else _CALIBRATION_STEPS * self.batch_size

    def for_calibration(self, rows: int, gentle: bool) -> "Recipe":
        """One epoch, as in the paper, repeated only where it would be too few steps to learn from.

        A table's network is cheap, and gets more steps. One for images gets a rate near the paper's 1e-4, and
        dropout as the paper's has: without them it learns the examples by heart and grows sure of everything.
        """
        epochs = math.ceil(_CALIBRATION_STEPS * (1 if gentle else 4) / math.ceil(rows / self.batch_size))
        if not gentle:
            return replace(self, epochs=epochs)
        rate = max(self.learning_rate / 20, _PAPERS_RATE) if self.one_cycle else self.learning_rate
        return replace(self, epochs=epochs, learning_rate=rate, dropout=0.4, reserved_pace=20)


def _scaled(rows: torch.Tensor) -> torch.Tensor:
    """8-bit images become (n, channels, height, width) in [0, 1], one batch at a time."""
    return rows.permute(0, 3, 1, 2).float() / 255 if rows.ndim == 4 else rows.float()


def as_input(x: NDArray[Any], device: str = "cpu") -> torch.Tensor:
    return _scaled(torch.from_numpy(np.array(x)).to(device))


def _distort(images: torch.Tensor, reach: torch.Tensor) -> torch.Tensor:
    """Small random affine maps, a batch at a time. `reach` is `DISTORTION`, on the images' device."""
    changes = (torch.rand(len(images), 2, 3, device=images.device) * 2 - 1) * reach
    theta = torch.eye(2, 3, device=images.device) + changes
    grid = functional.affine_grid(theta, list(images.shape), align_corners=False)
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


def has_only_torch_layers(network: nn.Module) -> bool:
    """Then a step does the same work every time, and nothing but the weights and the norms' means can change."""
    body = getattr(network, "body", network)
    return all(type(layer).__module__.startswith("torch.nn.modules.") for layer in body.modules())


class _Replayed:
    """A training step as a CUDA graph, which runs without Python. It takes batches of one size."""

    def __init__(self, step: Step, size: int, device: str) -> None:
        self._step, self._batch = step, torch.zeros(size, dtype=torch.int64, device=device)
        self._stream, self._calls = torch.cuda.Stream(device), 0
        self._graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, batch: torch.Tensor) -> None:
        self._batch.copy_(batch[: len(self._batch)])
        if self._calls == _WARM_UP_STEPS:  # torch sets things up in those, which it cannot do while it records
            self._record()
        self._calls += 1
        if self._graph:
            return self._graph.replay()
        self._stream.wait_stream(torch.cuda.current_stream(self._batch.device))
        with torch.cuda.stream(self._stream):
            self._step(self._batch)
        return torch.cuda.current_stream(self._batch.device).wait_stream(self._stream)

    def _record(self) -> None:
        graph = torch.cuda.CUDAGraph()
        try:
            with torch.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local"):
                self._step(self._batch)
            self._graph = graph
        except RuntimeError as error:  # a layer may wait for a value, which no graph can
            logs.warning("training goes on without a CUDA graph", reason=str(error).partition("\n")[0])


def _optimiser(network: nn.Module, recipe: Recipe, device: str, is_replayed: bool) -> torch.optim.Optimizer:
    body, reserved = getattr(network, "body", network), getattr(network, "reserved", None)
    groups: list[dict[str, Any]] = [{"params": body.parameters(), "lr": recipe.learning_rate}]
    if reserved:
        groups.append({"params": reserved.parameters(), "lr": recipe.learning_rate * recipe.reserved_pace})
    return torch.optim.AdamW(groups, fused=device != "mps", capturable=is_replayed)


def _training_step(
    network: nn.Module, optimiser: torch.optim.Optimizer, x: NDArray[Any], y: NDArray[Any], recipe: Recipe, device: str
) -> Step:
    """Gives a function of the places of a batch's rows. All the rows are on the device by then."""
    with warnings.catch_warnings(action="ignore"):  # of an array that may not be written to, which this never is
        rows = torch.as_tensor(np.ascontiguousarray(x), device=device)
    targets = torch.tensor(y.astype(np.int64 if y.ndim == 1 else np.float32), device=device)
    reach = torch.tensor(DISTORTION, device=device)
    # Products in 16 bits are several times as quick. The weights and the loss stay in 32.
    is_mixed = rows.is_cuda and x.ndim == 4 and torch.cuda.is_bf16_supported(including_emulation=False)

    def step(batch: torch.Tensor) -> None:
        inputs = _scaled(rows[batch])
        inputs = _distort(inputs, reach) if recipe.augment and x.ndim == 4 else inputs
        with torch.autocast("cuda", torch.bfloat16, cache_enabled=False) if is_mixed else contextlib.nullcontext():
            logits = network(inputs)
        weights = torch.ones(logits.shape[1], device=device)
        weights[-1:].fill_(recipe.reserved_weight)
        loss = functional.cross_entropy(logits.float(), targets[batch], weights)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()

    return step


def fit_network(
    network: nn.Module, x: NDArray[Any], y: NDArray[Any], recipe: Recipe, rng: np.random.Generator, device: str = "cpu"
) -> None:
    """Train in place, and leave the network on the CPU in evaluation mode."""
    seed_torch(rng)
    network.to(device).train()
    body = getattr(network, "body", network)
    if x.ndim == 4 and isinstance(body, nn.Sequential):  # others may call view()
        for layer in network.modules():
            if isinstance(layer, nn.Conv2d):
                layer.weight.data = layer.weight.data.contiguous(memory_format=torch.channels_last)
    # Batches of even size: batch norm cannot take a last batch of one row.
    batches = math.ceil(len(y) / recipe.batch_size)
    is_replayed = torch.device(device).type == "cuda" and has_only_torch_layers(network)
    optimiser = _optimiser(network, recipe, device, is_replayed)
    rates = [group["lr"] for group in optimiser.param_groups]
    steps = max(recipe.epochs * batches, 10)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, rates, total_steps=steps) if recipe.one_cycle else None
    step = _training_step(network, optimiser, x, y, recipe, device)
    if is_replayed:
        for group in optimiser.param_groups:  # a graph keeps a plain number as it was, but reads a tensor anew
            group["lr"] = torch.tensor(group["lr"], device=device)
        step = _Replayed(step, len(y) // batches, device)
    told = time.monotonic()
    with _dropping(body, recipe.dropout):
        for epoch in range(1, recipe.epochs + 1):
            for batch in torch.from_numpy(rng.permutation(len(y))).to(device).tensor_split(batches):
                step(batch)
                if schedule:
                    schedule.step()
            if time.monotonic() - told > _SECONDS_BETWEEN_EVENTS:
                logs.event("training", done=epoch, total=recipe.epochs)
                told = time.monotonic()
    network.zero_grad()
    network.cpu().eval()

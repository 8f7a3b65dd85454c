"""Any torch module as logits with a reserved unit, and its way into ONNX."""

import contextlib
import io
import math
import warnings
from typing import Any

import onnx
import torch
from torch import nn

from hmr_common.graphs.building import OPSET
from hmr_party.learners.base import CannotExport

_EARLIER_FEATURES = 2048


def has_script(module: nn.Module) -> bool:
    return any(isinstance(part, torch.jit.ScriptModule) for part in module.modules())


class Classifier(nn.Module):
    """Any network as logits, with room for the reserved unit beside its last linear layer."""

    def __init__(self, body: nn.Module, probe: torch.Tensor, single: bool) -> None:
        """One output is taken as the odds of two classes, unless the party has a `single` class."""
        super().__init__()
        self.body = body.eval()
        self.reserved: nn.Linear | None = None
        with torch.no_grad():
            output, calls = self._run(probe)
        self._odds = output.shape[1] == 1 and not single
        self._gives_probabilities = bool(output.min() >= 0 and output.max() <= 1) and (
            bool(torch.allclose(output.sum(1), torch.ones(len(output)), atol=1e-4))
            or (output.shape[1] == 1 and bool(calls) and not torch.equal(calls[-1][2], output))
            or (output.shape[1] == 1 and has_script(body) and self._is_squashed(probe))
        )
        logits = self._logits(output)
        self.outputs = logits.shape[1]
        # Whether the last linear layer gives the logits, up to a softmax. If not, the outputs are the features.
        self._ends_linear = (
            bool(calls)
            and calls[-1][2].shape == logits.shape
            and torch.allclose(calls[-1][2].softmax(1), logits.softmax(1), atol=1e-4)
        )
        self._last = [calls[-1][0]] if self._ends_linear else []  # in a list, so as not to register it twice

    def _is_squashed(self, probe: torch.Tensor) -> bool:
        """No hook sees into TorchScript. But a probability stays within 0 and 1 on any input, and a logit does not."""
        with torch.no_grad():
            output, _ = self._run(torch.cat([probe, -probe]) * 1000)
        return not bool(((output < 0) | (output > 1)).any())

    def _run(self, x: torch.Tensor) -> tuple[torch.Tensor, list[tuple[Any, torch.Tensor, torch.Tensor]]]:
        calls: list[tuple[Any, torch.Tensor, torch.Tensor]] = []
        linear = [layer for layer in self.body.modules() if isinstance(layer, nn.Linear)]
        hooks = [layer.register_forward_hook(lambda m, i, o: calls.append((m, i[0], o))) for layer in linear]
        try:
            # A module of the user's own may call view(), which needs the plain memory layout.
            plain = isinstance(self.body, nn.Sequential) or x.ndim != 4
            output = self.body(x if plain else x.clone(memory_format=torch.contiguous_format))
        finally:
            for hook in hooks:
                hook.remove()
        output = output.logits if hasattr(output, "logits") else output[0] if isinstance(output, tuple) else output
        return (output[:, None] if output.ndim == 1 else output), calls

    def _logits(self, output: torch.Tensor) -> torch.Tensor:
        if self._odds:
            other = 1 - output if self._gives_probabilities else torch.zeros_like(output)
            output = torch.cat([other, output], 1)
        return output.clamp_min(1e-30).log() if self._gives_probabilities else output

    def logits_and_features(self, x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        output, calls = self._run(x)
        logits = calls[-1][2] if self._ends_linear else self._logits(output)
        last = calls[-1][1] if self._ends_linear else logits
        # The input of the first dense layer has not yet been narrowed to this party's classes.
        features = torch.cat([calls[0][1], last], 1) if len(calls) > 1 and calls[0][1].ndim == 2 else last
        return (logits if self.reserved is None else torch.cat([logits, self.reserved(last)], 1)), features

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.logits_and_features(x)[0]

    def reserve(self) -> None:
        """Add the reserved unit, with the mean of the other units' weights."""
        last = self._last[0] if self._last else None
        weights = last.weight.data if last else torch.eye(self.outputs)
        self.reserved = nn.Linear(weights.shape[1], 1)
        self.reserved.weight.data = weights.mean(0, keepdim=True)
        self.reserved.bias.data = last.bias.data.mean(0, True) if last and last.bias is not None else torch.zeros(1)


class Exported(nn.Module):
    """Gives the probabilities and the features.

    `with_earlier` adds what the last convolution reads, which still shows much that only other parties' classes need.
    """

    def __init__(self, classifier: Classifier, with_earlier: bool = False) -> None:
        super().__init__()
        self.classifier, self._with_earlier = classifier, with_earlier

    def forward(self, x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        read: list[torch.Tensor] = []
        with contextlib.ExitStack() as hooks:
            for layer in self.classifier.modules() if self._with_earlier else ():
                if isinstance(layer, nn.Conv2d):
                    hooks.callback(layer.register_forward_pre_hook(lambda _, given: read.append(given[0])).remove)
            logits, features = self.classifier.logits_and_features(x)
        if len(read) > 1:  # the first convolution reads the image itself
            features = torch.cat([features, _coarse(read[-1])], 1)
        return logits.softmax(1), features


def _coarse(maps: torch.Tensor) -> torch.Tensor:
    """Each map's means over a grid of 3 x 3 to 6 x 6 windows, in one row. The more maps, the coarser the grid."""
    count, *sides = (int(size) for size in maps.shape[1:])
    grid = min(max(math.isqrt(_EARLIER_FEATURES // count), 3), 6)
    strides = [max(side // grid, 1) for side in sides]
    windows = [max(side - (grid - 1) * stride, 1) for side, stride in zip(sides, strides, strict=True)]
    return nn.functional.avg_pool2d(maps, windows, strides).flatten(1)


def export(module: nn.Module, example: torch.Tensor) -> onnx.ModelProto:
    """By tracing, which takes milliseconds. Torch's newer exporter takes seconds, and is the fallback."""
    names: dict[str, Any] = {"input_names": ["x"], "output_names": ["p", "f"], "opset_version": OPSET}
    with warnings.catch_warnings(action="ignore"):
        try:
            file: Any = io.BytesIO()
            axes = {name: {0: "rows"} for name in "xpf"}
            # The exporter can trace into TorchScript only if the whole is TorchScript.
            whole = torch.jit.trace(module.eval(), example) if has_script(module) else module.eval()
            torch.onnx.export(whole, (example,), file, dynamo=False, dynamic_axes=axes, **names)
            return onnx.load_from_string(file.getvalue())
        except Exception:  # a user's module can fail in any way
            try:
                program = torch.onnx.export(module, (example,), dynamic_shapes=({0: "rows"},), verbose=False, **names)
            except Exception as error:
                raise CannotExport(
                    "torch cannot export it", "change it so that `torch.onnx.export` accepts it"
                ) from error
    assert program
    return program.model_proto

"""Torch networks as learners: the built-in ones, and a user's module."""

from dataclasses import replace
from typing import Any

import numpy as np
import onnx
import torch
from torch import nn

from hmr_common.devices import choose_device
from hmr_common.errors import InputError
from hmr_common.graphs.building import Graph
from hmr_common.graphs.runtime import batch_size
from hmr_common.rows import Array, Labelled, Rows
from hmr_party.learners import architectures
from hmr_party.learners.base import Learner, Lesson, Setup, gather_classes
from hmr_party.learners.classifier import Classifier, Exported, export
from hmr_party.learners.training import Recipe, as_input, fit_network, has_only_torch_layers, seed_torch

_FOREIGN_SHARE = 0.45  # the most that the reserved class's images weigh in calibration, against 1 for the own
_ROWS_FOR_A_DEVICE = 64  # fewer are scored sooner than the network is moved there
_SHAPE_OPTIONS: dict[str, dict[str, Any]] = {
    "cnn": {"widths": (16, 32, 64), "dense": 128},
    "mlp": {"hidden": (128, 64)},
}


class Network(Learner):
    costly = True
    model: Classifier
    _cpu_batch = 256

    def __init__(self, setup: Setup, name: str) -> None:
        super().__init__(setup)
        self.name = name
        self._shape_options = _SHAPE_OPTIONS.get(name, {})
        tuning = dict.fromkeys(("epochs", "batch_size", "learning_rate", "augment", "one_cycle"))
        self._options = setup.options(tuning | self._shape_options)
        self._targets: Array = np.arange(setup.reserved)  # the class of each of the network's outputs
        if setup.kind.has_columns and (name == "cnn" or name in architectures.PRESETS):
            raise InputError(f"the model {name!r} is for images, and this party holds a table")
        choose_device(setup.settings.device)

    def _recipe(self, rows: int) -> Recipe:
        recipe = Recipe.for_size(rows)
        if self.name in architectures.PRESETS:
            batch_size = 256 if self.name == "paper-fashion" else 128
            recipe = Recipe(50, batch_size, 1e-4, augment=False, one_cycle=False)
        chosen = {k: v for k, v in self._options.items() if v is not None and k not in self._shape_options}
        return replace(recipe, **chosen)

    def _build(self, own: Labelled) -> nn.Module:
        self.view = self.setup.network_view(own.rows)
        shape = tuple(as_input(self.view(own.rows[:1])).shape[1:])
        built: dict[str, Any] = {"cnn": architectures.compact, "mlp": architectures.mlp, **architectures.PRESETS}
        arguments = {key: self._options[key] for key in self._shape_options}
        network: nn.Module = built[self.name](shape, self.setup.reserved, **arguments)
        return network

    def prepare(self, own: Labelled, rng: np.random.Generator) -> None:
        torch.set_num_threads(self.setup.settings.threads or torch.get_num_threads())
        seed_torch(rng)
        body = self._build(own)
        self.model = Classifier(body, as_input(self.view(own.rows[:8])), single=self.setup.reserved == 1)

    def fit(self, rows: Rows, y: Array, recipe: Recipe, rng: np.random.Generator) -> None:
        """`y` holds the numbers of the network's outputs, or a distribution over them."""
        device = choose_device(self.setup.settings.device)
        fit_network(self.model, self.view(rows), y, recipe, rng, device)

    def _outputs_for(self, y: Array) -> Array:
        outputs = [*self._targets.tolist(), self.setup.reserved]
        return np.array([outputs.index(target) for target in range(self.setup.reserved + 1)])[y]

    def train(self, own: Labelled, rng: np.random.Generator) -> None:
        self.prepare(own, rng)
        if not self.pretrained and self.model.outputs > 1:
            self.fit(own.rows, self._outputs_for(own.y), self._recipe(len(own)), rng)

    @property
    def changes_only_weights(self) -> bool:
        return has_only_torch_layers(self.model)

    @property
    def output_classes(self) -> Array:
        return self._targets

    def rows_to_calibrate_on(self, rows: int) -> int:
        return rows if self.setup.kind.has_columns else self._recipe(rows).rows_to_calibrate_on(rows)

    def calibrate(self, lesson: Lesson, rng: np.random.Generator) -> None:
        torch.set_num_threads(self.setup.settings.threads or torch.get_num_threads())
        if self.model.reserved is None and (lesson.data.y == self.setup.reserved).any():
            self.model.reserve()
        data, image = lesson.repeated(self.setup.reserved), not self.setup.kind.has_columns
        weight, foreign = 1.0, lesson.data[lesson.data.y == self.setup.reserved]
        if image and len(foreign):
            # Enough copies that every batch has a few. Their weight makes up the rest of their share.
            copies = np.arange(max(lesson.own // 16, len(foreign))) % len(foreign)
            data = Labelled.join([data[data.y != self.setup.reserved], foreign[copies]])
            weight = min(_FOREIGN_SHARE, len(foreign) / self.setup.reserved) * lesson.own / len(copies)
        recipe = replace(self._recipe(lesson.own).for_calibration(len(data), gentle=image), reserved_weight=weight)
        self.fit(data.rows, self._outputs_for(data.y), recipe, rng)

    def _gather(self) -> Array:
        reserved = [self.setup.reserved] if self.model.reserved else []
        return gather_classes([*self._targets, *reserved], self.setup.reserved)

    def _apply(self, rows: Rows, output: int) -> Array:
        is_worth_moving = len(rows) >= _ROWS_FOR_A_DEVICE and not self.setup.kind.has_columns
        device = choose_device(self.setup.settings.device) if is_worth_moving else "cpu"
        exported = self._exported().to(device)
        try:
            with torch.no_grad():
                batches = rows.batches(self._cpu_batch if device == "cpu" else batch_size(rows, device))
                return np.concatenate([exported(as_input(self.view(b), device))[output].cpu().numpy() for b in batches])
        finally:
            exported.cpu()

    def _exported(self) -> Exported:
        return Exported(self.model, with_earlier=bool(self.setup.joint_axes)).eval()

    def scores(self, rows: Rows) -> Array:
        return np.asarray(self._apply(rows, 0) @ self._gather())

    def features(self, rows: Rows) -> Array:
        return self._apply(rows, 1)

    def _as_onnx(self, example: torch.Tensor) -> onnx.ModelProto:
        return export(self._exported(), example)

    def emit(self, graph: Graph) -> tuple[str, str]:
        example = as_input(self.view(self.setup.kind.probe(2))).contiguous()
        outputs = graph.include(self._as_onnx(example), {"x": self.view.emit(graph)})
        return graph.op("MatMul", outputs["p"], self._gather()), outputs["f"]

"""A user's torch module, or a function that builds one."""

import copy
import inspect
import pickle
from collections.abc import Callable
from dataclasses import replace
from typing import Any, cast

import numpy as np
import onnx
import torch
from torch import nn

from hmr_common.errors import InputError
from hmr_common.graphs.building import Graph
from hmr_common.kinds.base import View
from hmr_common.rows import Array, Labelled, Rows
from hmr_common.settings import Expects
from hmr_party.importers.declared import declared_by
from hmr_party.importers.freshness import freshness
from hmr_party.importers.gaps import emit_guarded, fill_gaps, usual_cells
from hmr_party.importers.image_input import PLANES, NetworkInput
from hmr_party.importers.opsets import for_any_category
from hmr_party.importers.raw import RawColumns, output_targets
from hmr_party.learners.base import Given, Setup
from hmr_party.learners.classifier import has_script
from hmr_party.learners.network import Network
from hmr_party.learners.training import Recipe, as_input
from hmr_party.plugins.pickling import pickled


def _plain_copy(module: nn.Module) -> nn.Module:
    # The weights of a deep copy of TorchScript cannot be trained.
    copied = pickle.loads(pickled(module)) if has_script(module) else copy.deepcopy(module)
    return cast(nn.Module, copied).float().cpu()


def on_arrays(module: nn.Module) -> Callable[[Array], object]:
    """Give a function that runs a copy of the module, to find out which shapes it takes."""
    copied = _plain_copy(getattr(module, "_orig_mod", module)).eval()
    return torch.no_grad()(lambda x: copied(torch.tensor(x).float().contiguous()))


def _drawn_anew(first: nn.Module, second: nn.Module) -> list[bool]:
    """For each matrix of weights, whether two calls of a factory gave it different values."""
    pairs = zip(first.parameters(), second.parameters(), strict=True)
    return [not torch.equal(one, other) for one, other in pairs if not nn.parameter.is_lazy(one) and one.ndim > 1]


class Module(Network):
    supplied = True
    _is_stated = True  # whether it came trained
    _labels: Any = None  # of its outputs, if it stores them

    def __init__(self, setup: Setup, source: Any) -> None:
        source = getattr(source, "_orig_mod", source)  # torch.compile only makes the same module quicker
        name = getattr(source, "original_name", type(source).__name__)  # TorchScript keeps its class's
        super().__init__(setup, name if isinstance(source, nn.Module) else "module")
        self._source = source
        self._labels = getattr(source, "classes_", None)
        self._cpu_batch = 256 if setup.kind.has_columns else 32  # a user's network for images may be large
        settings = setup.settings
        says_so = bool(settings.weights or settings.trained_on or getattr(source, "hmr_trained", False))
        self._is_stated = says_so or settings.trained is not None
        self.pretrained = says_so if settings.trained is None else settings.trained

    def _view(self, own: Rows) -> View:
        setup, expects = self.setup, self.setup.settings.expects
        if not setup.kind.has_columns:
            assert setup.schema.image
            return NetworkInput(setup.schema.image, (expects or Expects()).over(declared_by(self._source)).over(PLANES))
        if not setup.kind.has_raw_columns or not (self.pretrained or setup.settings.inputs or expects):
            return setup.network_view(own)
        view = RawColumns(setup)
        view.read_flags(own, view.names)
        if not view.numeric:
            raise view.takes_no_text()
        view.fills = usual_cells(view, setup, own)
        return view.expecting(expects)

    def _build(self, own: Labelled) -> nn.Module:
        self.view = self._view(own.rows)
        if isinstance(self._source, nn.Module):
            return _plain_copy(self._source)
        shape = tuple(as_input(self.view(own.rows[:1])).shape[1:])
        takes_shape = inspect.signature(self._source).parameters
        built = self._source(shape, self.setup.reserved) if takes_shape else self._source()
        if not isinstance(built, nn.Module):
            raise InputError("a factory that takes (shape, classes) must return a torch.nn.Module")
        return getattr(built, "_orig_mod", built)

    def prepare(self, own: Labelled, rng: np.random.Generator) -> None:
        try:
            super().prepare(own, rng)
        except RuntimeError as error:
            if not isinstance(self.view, NetworkInput):
                raise
            raise InputError(
                f"the module fails on {self.view.in_words()}, with their channels {self.view.expects.layout} "
                f"({str(error).strip().splitlines()[-1]}). Say what it takes, as in "
                '`expects = { size = [64, 64], channels = 3, layout = "last" }`'
            ) from error
        stored = self.setup.classes if self._labels is None or not self.pretrained else self._labels
        self._targets = output_targets(self.setup, self.setup.settings.classes or stored)
        if self.model.outputs != len(self._targets):
            raise InputError(
                f"the module has {self.model.outputs} outputs, and the party has {len(self._targets)} classes; "
                "list the label of each output, in order, under `classes`"
            )

    def fit(self, rows: Rows, y: Array, recipe: Recipe, rng: np.random.Generator) -> None:
        if not any(weights.requires_grad for weights in self.model.parameters()):
            raise InputError(
                "the module has no weights that can be trained. Give it unfrozen, or use it as it is, with "
                "`trained = true` and the strategy `tuned`"
            )
        if isinstance(self.view, NetworkInput) and self.view.expects.layout == "last":
            recipe = replace(recipe, augment=False)  # distorting an image takes its channels to be first
        super().fit(rows, y, recipe, rng)

    def scores_as_given(self, given: Given) -> Array:
        return self.scores(self.view.rows_as_given(given) if isinstance(self.view, RawColumns) else given.rows)

    def _already_fits(self, own: Labelled, rng: np.random.Generator) -> bool:
        """Whether its loss is well below guessing's, as it is where weights were set by hand or barely trained."""
        as_trained = copy.copy(self)
        as_trained.pretrained = True
        try:
            as_trained.prepare(own, rng)
        except (InputError, RuntimeError):
            return False
        sample = own[rng.permutation(len(own))[:1000]]
        loss = -np.log(as_trained.scores(sample.rows)[np.arange(len(sample)), sample.y] + 1e-9)
        by_class = [np.median(loss[sample.y == target]) for target in np.unique(sample.y)]
        return bool(np.mean(by_class) < 0.8 * np.log(max(as_trained.model.outputs, 2)))

    def comes_trained(self, own: Labelled, rng: np.random.Generator) -> bool:
        """The weights decide, and never a poor fit: a trained module that is misread fits poorly too."""
        if self._is_stated or self._source is None:
            return self.pretrained
        is_factory = not isinstance(self._source, nn.Module)
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            module = self._build(own) if is_factory else _plain_copy(self._source)
            drawn = _drawn_anew(module, self._build(own)) if is_factory else [False]
        fresh = freshness(module)
        is_in_doubt = not any(drawn) and not fresh.is_certain
        if is_in_doubt and (not fresh.of_output or self._already_fits(own, rng)):
            return True
        if not all(drawn) and not fresh.of_all:
            self.notes = [
                f"{self.name} is trained on this party's rows, since its last layer looks untrained. "
                "`trained = false` accepts that, and `trained = true` leaves it as it is"
            ]
        return False

    def train(self, own: Labelled, rng: np.random.Generator) -> None:
        self.pretrained = self.comes_trained(own, rng)
        self.is_presumed_trained = self.pretrained and not self._is_stated
        super().train(own, rng)
        if isinstance(self.view, RawColumns) and self.pretrained:
            fill_gaps(self.view, self.setup, own.rows, self.scores)
        self._source = None

    def _as_onnx(self, example: torch.Tensor) -> onnx.ModelProto:
        model = super()._as_onnx(example)
        if isinstance(self.view, RawColumns):
            for_any_category(model)
        return model

    def emit(self, graph: Graph) -> tuple[str, str]:
        scores, features = super().emit(graph)
        return emit_guarded(graph, scores, self.setup), features

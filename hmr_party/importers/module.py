"""A user's torch module, or a function that builds one."""

import copy
import inspect
import pickle
from typing import Any, cast

import numpy as np
from torch import nn

from hmr_common.errors import InputError
from hmr_common.rows import Array, Labelled, Rows
from hmr_party.importers.raw import RawColumns, output_targets
from hmr_party.learners.base import Given, Setup
from hmr_party.learners.classifier import has_script
from hmr_party.learners.network import Network
from hmr_party.learners.training import Recipe, as_input
from hmr_party.plugins.pickling import pickled


class Module(Network):
    supplied = True

    def __init__(self, setup: Setup, source: Any) -> None:
        source = getattr(source, "_orig_mod", source)  # torch.compile only makes the same module quicker
        name = getattr(source, "original_name", type(source).__name__)  # TorchScript keeps its class's
        super().__init__(setup, name if isinstance(source, nn.Module) else "module")
        self._source = source
        self.pretrained = bool(setup.settings.trained)

    def _build(self, own: Labelled) -> nn.Module:
        setup = self.setup
        reads_raw = setup.kind.has_raw_columns and (self.pretrained or setup.settings.inputs)
        self.view = RawColumns(setup) if reads_raw else setup.network_view(own.rows)
        if isinstance(self.view, RawColumns):
            self.view.read_flags(own.rows, self.view.names)
            if not self.view.numeric:
                raise InputError("a trained torch module takes numbers only; name its columns under `inputs`")
        if isinstance(self._source, nn.Module):
            # The weights of a deep copy of TorchScript cannot be trained.
            body = pickle.loads(pickled(self._source)) if has_script(self._source) else copy.deepcopy(self._source)
            return cast(nn.Module, body).float().cpu()
        shape = tuple(as_input(self.view(own.rows[:1])).shape[1:])
        built = self._source(shape, setup.reserved) if inspect.signature(self._source).parameters else self._source()
        if not isinstance(built, nn.Module):
            raise InputError("a factory that takes (shape, classes) must return a torch.nn.Module")
        return getattr(built, "_orig_mod", built)

    def prepare(self, own: Labelled, rng: np.random.Generator) -> None:
        super().prepare(own, rng)
        self._targets = output_targets(self.setup, self.setup.settings.classes or self.setup.classes)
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
        super().fit(rows, y, recipe, rng)

    def scores_as_given(self, given: Given) -> Array:
        return self.scores(self.view.rows_as_given(given) if isinstance(self.view, RawColumns) else given.rows)

    def _already_fits(self, own: Labelled, rng: np.random.Generator) -> bool:
        """A module does not say whether it is trained. One whose loss is well below guessing's is."""
        self.pretrained = True
        try:
            self.prepare(own, rng)
        except (InputError, RuntimeError):
            return False
        sample = own[rng.permutation(len(own))[:1000]]
        loss = -np.log(self.scores(sample.rows)[np.arange(len(sample)), sample.y] + 1e-9)
        by_class = [np.median(loss[sample.y == target]) for target in np.unique(sample.y)]
        return bool(np.mean(by_class) < 0.8 * np.log(max(self.model.outputs, 2)))

    def comes_trained(self, own: Labelled, rng: np.random.Generator) -> bool:
        is_unstated = self.setup.settings.trained is None and isinstance(self._source, nn.Module)
        return self._already_fits(own, rng) if is_unstated else self.pretrained

    def train(self, own: Labelled, rng: np.random.Generator) -> None:
        self.pretrained = self.comes_trained(own, rng)
        super().train(own, rng)
        self._source = None

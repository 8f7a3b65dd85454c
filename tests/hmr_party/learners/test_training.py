"""The training loop on whatever device there is, and what a calibration costs."""

import numpy as np
import pytest
import torch
from torch import nn

from hmr_common.devices import choose_device
from hmr_party.learners import architectures, network, training
from hmr_party.learners.training import Recipe, as_input, fit_network
from hmr_party.models import export
from tests.support.data import simulate, stripes


class Own(nn.Module):
    """It looks at its values, which a CUDA graph could not record."""

    def __init__(self, shape, classes):
        super().__init__()
        self.inner = architectures.compact(shape, classes)

    def forward(self, x):
        assert float(x.max()) <= 1
        return self.inner(x)


@pytest.mark.parametrize("architecture", [architectures.compact, Own])
@pytest.mark.parametrize("recipe", [Recipe(12, 32, 4e-3, augment=True), Recipe(9, 50, 1e-3, False, False, dropout=0.2)])
def test_a_network_learns_and_is_left_on_the_cpu(architecture, recipe):
    (x, y), (fresh, truth) = stripes(range(6), 41), stripes(range(6), seed=1)
    torch.manual_seed(0)
    model = architecture((1, 12, 12), 6)
    fit_network(model, x[..., None], y, recipe, np.random.default_rng(0), choose_device("auto"))
    assert (model(as_input(fresh[..., None])).argmax(1).numpy() == truth).mean() > 0.9
    assert training.has_only_torch_layers(model) == (architecture is not Own)


PAPER = {"strategy": "paper", "budget": 12, "holdout": 0, "options": {"epochs": 2, "batch_size": 8}}


def parties(rows=30):
    return [stripes(classes, rows) for classes in ((0, 3), (1, 4), (2, 5))]


@pytest.mark.parametrize("model", ["cnn", Own], ids=["built in", "with code of its own"])
def test_an_export_is_checked_again_unless_only_its_weights_can_have_changed(monkeypatch, model):
    checks, check = [], export._holds_rows
    monkeypatch.setattr(export, "_holds_rows", lambda *given: checks.append(1) or check(*given))
    *apart, (x, y) = parties()
    x[:10] = apart[0][0][:10]  # two parties label these differently, so that violations do not run out
    found = simulate([*apart, (x, y)], model=model, **PAPER)
    versions = sum(each.manifest.version + 1 for each in found.model._combiner.bundle.models)
    assert versions > 12
    # Each party's first version, its first calibration, and its first with the reserved class.
    assert len(checks) <= 9 if model == "cnn" else len(checks) == versions


def test_a_calibration_takes_a_sample_of_the_rows_where_an_epoch_is_long(monkeypatch):
    sizes, fit = [], network.fit_network
    monkeypatch.setattr(training, "_LONG_EPOCH", 60)
    monkeypatch.setattr(network, "fit_network", lambda *given: sizes.append(len(given[2])) or fit(*given))
    simulate(parties(300), model="cnn", **PAPER | {"budget": 2})
    assert sizes[:3] == [600] * 3
    assert 400 < min(sizes[3:]) <= max(sizes[3:]) < 450  # 50 steps of 8 own rows, and the examples' copies

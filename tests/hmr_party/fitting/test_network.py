"""The hand-written gradients and AdamW, against torch's."""

from itertools import pairwise

import numpy as np
import pytest
import torch
from torch.nn.functional import cross_entropy

from hmr_party.fitting import network

ROWS, CLASSES = 30, 4


def problem(hidden, seed=0):
    """Layers, rows and their classes."""
    rng = np.random.default_rng(seed)
    shapes = pairwise([5, *hidden, CLASSES])
    layers = [(rng.normal(0, 0.5, shape), rng.normal(0, 0.5, shape[1])) for shape in shapes]
    return layers, rng.normal(size=(ROWS, 5)), rng.integers(CLASSES, size=ROWS)


def flat(layers):
    return [array for layer in layers for array in layer]


def as_parameters(arrays):
    return [torch.tensor(array, requires_grad=True) for array in arrays]


def logits_of(parameters, x, masks=None):
    x = torch.tensor(x)
    for depth, (weights, bias) in enumerate(zip(parameters[:-2:2], parameters[1:-2:2], strict=True)):
        x = torch.relu(x @ weights + bias) * (masks[depth] if masks else 1)
    return x @ parameters[-2] + parameters[-1]


def assert_gradients_are(layers, loss, parameters):
    for found, expected in zip(network.gradients(layers), torch.autograd.grad(loss, parameters), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize("hidden", [[], [7], [7, 6]])
@pytest.mark.parametrize("soft", [False, True], ids=["classes", "distributions"])
@pytest.mark.parametrize("weighted", [False, True], ids=["mean", "shares"])
def test_the_gradients_are_those_of_the_cross_entropy(hidden, soft, weighted):
    layers, x, y = problem(hidden)
    rng, parameters = np.random.default_rng(1), as_parameters(flat(layers))
    targets = rng.dirichlet(np.ones(CLASSES), ROWS) if soft else y
    shares = rng.dirichlet(np.ones(ROWS)) if weighted else None
    losses = cross_entropy(logits_of(parameters, x), torch.tensor(targets), reduction="none")
    loss = losses @ torch.tensor(shares) if weighted else losses.mean()
    assert_gradients_are(network.backpropagate(flat(layers), x, targets, shares), loss, parameters)


def test_with_dropout_they_are_those_of_the_units_that_were_kept():
    layers, x, y = problem(hidden := [7, 6])
    rng, parameters = np.random.default_rng(1), as_parameters(flat(layers))
    masks = [torch.tensor((rng.random((ROWS, width), np.float32) < 0.25) / 0.25) for width in hidden]
    found = network.backpropagate(flat(layers), x, y, dropout=(0.75, np.random.default_rng(1)))
    assert_gradients_are(found, cross_entropy(logits_of(parameters, x, masks), torch.tensor(y)), parameters)


def test_the_largest_errors_are_cut_to_one_size():
    layers, x, y = problem([7])
    logits = logits_of(parameters := as_parameters(flat(layers)), x)
    losses = cross_entropy(logits, torch.tensor(y), reduction="none")
    sizes = torch.autograd.grad(losses.sum(), logits, retain_graph=True)[0].norm(dim=1)
    factors = (sizes.topk(10).values[-1] / sizes).clamp(max=1)
    assert (factors < 1).sum() == 9
    assert_gradients_are(network.backpropagate(flat(layers), x, y, least=10), (factors * losses).mean(), parameters)


@pytest.mark.parametrize("decay", [0, 0.3])
def test_a_fit_takes_the_steps_of_torchs_adamw(decay):
    (layers, x, y), steps, rate = problem([7]), 60, 0.02
    x, parameters = x.astype(np.float32), as_parameters(array.astype(np.float32) for array in flat(layers))
    optimiser = torch.optim.AdamW(parameters, rate, betas=(0.9, 0.99), weight_decay=decay)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimiser, lambda done: min((done + 1) / 20, 1 - done / steps))
    for _ in range(steps):
        optimiser.zero_grad()
        cross_entropy(logits_of(parameters, x), torch.tensor(y)).backward()
        optimiser.step()
        schedule.step()
    fitted = network.fit(layers, lambda: (x, y), steps, rate, decay)
    for found, expected, start in zip(flat(fitted), parameters, flat(layers), strict=True):
        np.testing.assert_allclose(found, expected.detach(), atol=2e-4)
        assert np.abs(found - start).max() > 0.1

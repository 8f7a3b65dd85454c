"""The joint linear model's gradient and its L-BFGS, against torch's."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.nn.functional import cross_entropy

from hmr_party.methods.joint import descent

WIDTH, CLASSES, PENALTY = 5, 3, 0.05
NO_JITTER = SimpleNamespace(noise=lambda shape, size: np.zeros(shape))


def own_rows(count, fraction, seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(count, WIDTH)).astype(np.float32)
    y = (x[:, :CLASSES] + rng.gumbel(size=(count, CLASSES))).argmax(axis=1)
    jittered = x + rng.normal(0, 0.1, x.shape).astype(np.float32)
    return descent.OwnRows(x, y, np.arange(count), rng.dirichlet(np.ones(count)), fraction, jittered)


PARTIES = [own_rows(200, 0.7, 0), own_rows(90, 0.3, 1)]


def together(parties):
    """Play each party's steps, with plain sums for the masked ones. Returns what each gives."""
    results, total = [], None
    while not results:
        shares = []
        for steps in parties:
            try:
                shares.append(steps.send(total).values)
            except StopIteration as end:
                results.append(end.value)
        total = np.sum(shares, axis=0)
    assert len(results) == len(parties)
    return results


def pooled_loss(model, inputs="jittered"):
    def of(rows):
        logits = torch.tensor(getattr(rows, inputs), dtype=torch.float64) @ model[:-1] + model[-1]
        return cross_entropy(logits, torch.tensor(rows.y), reduction="none") @ torch.tensor(rows.weights)

    return sum(rows.fraction * of(rows) for rows in PARTIES)


def by_torchs_lbfgs(**options):
    model = torch.zeros(WIDTH + 1, CLASSES, dtype=torch.float64, requires_grad=True)
    optimiser = torch.optim.LBFGS([model], history_size=12, **options)

    def penalised():
        optimiser.zero_grad()
        loss = pooled_loss(model) + PENALTY * (model[:-1] ** 2).sum() / 2
        loss.backward()
        return loss

    optimiser.step(penalised)
    return model.detach().numpy(), optimiser.state[model]


def new_linear():
    return descent.Linear(np.zeros((WIDTH + 1, CLASSES)), np.log(np.full(CLASSES, 1 / CLASSES)), NO_JITTER, PENALTY)


def test_the_totals_are_the_pooled_loss_and_its_gradient():
    start, tilt = np.random.default_rng(2).normal(0, 0.5, (2, WIDTH + 1, CLASSES))
    point, _ = together([descent._evaluate(start, rows, rows, tilt) for rows in PARTIES])
    model = torch.tensor(start, requires_grad=True)
    loss = pooled_loss(model) + (torch.tensor(tilt) * model).sum() + PENALTY * (model[:-1] ** 2).sum() / 2
    found, gradient = point.penalised(PENALTY)
    assert found == pytest.approx(loss.item(), abs=1e-5)
    np.testing.assert_allclose(gradient, torch.autograd.grad(loss, model)[0], atol=1e-5)
    assert point.check_loss == pytest.approx(pooled_loss(model, "x").item(), abs=1e-5)


@pytest.mark.parametrize("steps", [2, 6])
def test_the_direction_is_torchs_from_the_same_history(steps):
    _, state = by_torchs_lbfgs(max_iter=steps, max_eval=99, tolerance_grad=0, tolerance_change=0)
    linear = new_linear()
    for step, change in zip(state["old_stps"], state["old_dirs"], strict=True):
        step, change = (each.numpy().reshape(linear.model.shape) for each in (step, change))
        linear._history.append((step, change - PENALTY * descent._without_bias(step)))
    assert len(linear._history) == steps - 1
    direction = linear._direction(state["prev_flat_grad"].numpy().reshape(linear.model.shape), PENALTY)
    np.testing.assert_allclose(-direction.ravel(), state["d"], rtol=1e-6, atol=1e-10)


def test_the_parties_reach_the_model_that_torch_fits_to_their_pooled_rows():
    expected, _ = by_torchs_lbfgs(max_iter=200, line_search_fn="strong_wolfe")
    linears = [new_linear() for _ in PARTIES]
    together([linear.refit(rows, rows) for linear, rows in zip(linears, PARTIES, strict=True)])
    np.testing.assert_array_equal(linears[0].model, linears[1].model)
    np.testing.assert_allclose(linears[0].model, expected, atol=5e-3)
    assert np.abs(expected).max() > 0.3

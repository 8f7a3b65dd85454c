import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hmr import InputError, max_model, mpmc_margin
from hmr_party.learners.linear import update

seeds = st.integers(0, 2**32)


def test_the_flu_example_each_model_is_optimal_and_the_combination_is_wrong():
    scores, classes = [[[1 / 4, 3 / 4]], [[2 / 7, 4 / 7, 1 / 7]]], [[3, 4], [1, 2, 3]]
    assert max_model(scores, classes).labels == [4]
    margins = mpmc_margin(scores, classes, [2])
    assert margins.rho == pytest.approx([4 / 7 - 3 / 4])
    assert (margins.i_plus, margins.i_minus, margins.y_minus, margins.violated) == ([1], [0], [4], [True])


@given(seeds, st.integers(2, 6))
def test_one_party_gives_the_ordinary_multiclass_margin(seed, classes):
    rng = np.random.default_rng(seed)
    scores, y = rng.random((20, classes)), rng.integers(classes, size=20)
    ordinary = [row[label] - np.delete(row, label).max() for row, label in zip(scores, y, strict=True)]
    assert mpmc_margin([scores], [range(classes)], y).rho == pytest.approx(ordinary)


@given(seeds)
def test_a_positive_margin_means_a_right_prediction_in_any_column_order(seed):
    rng = np.random.default_rng(seed)
    classes = [rng.permutation(5)[: rng.integers(2, 6)] for _ in range(3)]
    scores, y = [rng.random((30, len(known))) for known in classes], rng.choice(classes[0], 30)
    assert ((max_model(scores, classes).labels == y) == (mpmc_margin(scores, classes, y).rho > 0)).all()


@given(seeds, st.floats(0.01, 3))
def test_theorem_1_the_linear_update_raises_the_margin_by_at_least_eta(seed, eta):
    rng = np.random.default_rng(seed)
    weights, x, y = list(rng.normal(size=(2, 4, 3))), rng.normal(size=4), int(rng.integers(3))
    x /= np.linalg.norm(x)

    def margins():
        return mpmc_margin([(x @ w)[None] for w in weights], [range(3)] * 2, [y])

    before = margins()
    plus, minus, wrong = before.i_plus[0], before.i_minus[0], before.y_minus[0]
    weights[plus] = update(weights[plus], x, y, None, eta)
    weights[minus] = update(weights[minus], x, None, wrong, eta)
    assert margins().rho[0] >= before.rho[0] + eta - 1e-9
    assert x @ weights[plus][:, y] - x @ weights[minus][:, wrong] == pytest.approx(before.rho[0] + 2 * eta)


def test_a_tie_violates_and_goes_to_the_first_class_then_the_first_party():
    scores, classes = [[[1.0]], [[1.0]], [[1.0]]], [["b"], ["a"], ["a"]]
    combined = max_model(scores, classes)
    assert (combined.labels, combined.deciding_party) == (["a"], [1])
    assert mpmc_margin(scores, classes, ["a"]).violated


def test_misshapen_input_is_named():
    with pytest.raises(InputError, match="shape"):
        max_model([[[0.5, 0.5]]], [[1, 2, 3]])
    with pytest.raises(InputError, match="no party knows"):
        mpmc_margin([[[0.5, 0.5]]], [[1, 2]], [3])

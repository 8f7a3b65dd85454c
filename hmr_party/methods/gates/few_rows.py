"""What a gate does otherwise when its party has few rows: it widens them, and asks how sure the base is."""

import numpy as np

from hmr_common.model.formula import confidence_of
from hmr_common.rows import Array
from hmr_party.fitting.network import shaped_as

MADE_UP_ROWS = 1000  # that the base is tried on
_STRENGTH = 0.1  # the inverse of the penalty on the slope of the confidence
_FREEDOM, _FARTHEST = 3, 3.0  # of Student's t, whose long tails make a gate fade slowly
_SHRINKAGE = 0.2  # towards the diagonal, since a few rows show only some directions
_LEAST_VARIANCE = 0.01  # a feature that is constant in a few rows need not be in the next


def cloud(scatter: Array, variance: float, count: int, rng: np.random.Generator) -> Array:
    """Steps from a row to others like it. `scatter` holds each row less the mean of its class."""
    shaped, round_ = rng.standard_normal((2, count, scatter.shape[1]))
    steps = np.sqrt(1 - _SHRINKAGE) * shaped_as(scatter, shaped[:, : len(scatter)])
    steps += np.sqrt(_SHRINKAGE * scatter.var(axis=0) + _LEAST_VARIANCE) * round_
    sizes = np.sqrt(variance * _FREEDOM / rng.chisquare(_FREEDOM, (count, 1))).clip(0, _FARTHEST)
    return np.asarray(sizes * steps, np.float32)


def confidence_line(own_scores: Array, made_up_scores: Array) -> tuple[float, float]:
    """The slope and the intercept that turn a base's confidence into the log odds that a row is an own one.

    A forest hesitates on rows unlike its own, and a linear model may grow surer. So each party measures its own base.
    """
    from sklearn.linear_model import LogisticRegression

    x = confidence_of(np.vstack([own_scores, made_up_scores]))
    is_own = np.arange(len(x)) < len(own_scores)
    fitted = LogisticRegression(C=_STRENGTH, class_weight="balanced").fit(x, is_own)
    return round(float(fitted.coef_[0, 0]), 2), round(float(fitted.intercept_[0]), 2)

"""Whether labels are noisy. A model that follows single rows closely then gains nothing, and gives them away."""

from hmr_common.rows import Array
from hmr_party.learners.base import gather_classes

_LEAST_EXPLAINED = 1 / 3


def is_noisy(scores: Array, y: Array) -> bool:
    """From scores for rows that the model did not see: the share of the labels' variance that they explain."""
    true = gather_classes(y, scores.shape[1])
    return bool(((scores - true) ** 2).sum(axis=1).mean() > (1 - _LEAST_EXPLAINED) * true.var(axis=0).sum() + 1e-9)

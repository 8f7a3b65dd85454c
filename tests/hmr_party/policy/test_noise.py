import numpy as np
import pytest
from scipy.stats import norm

from hmr_party.policy import noise


@pytest.mark.parametrize("epsilon", [0.3, 1, 8])
def test_the_noise_meets_the_exact_bound_for_the_gaussian_mechanism(epsilon):
    """Balle and Wang (2018), Theorem 8, as a check that does not go through OpenDP."""
    scale = noise.unit_scale(epsilon, 1e-6)
    delta = norm.cdf(0.5 / scale - epsilon * scale) - np.exp(epsilon) * norm.cdf(-0.5 / scale - epsilon * scale)
    assert 1e-8 < delta <= 1e-6

"""Two sites at which examples pay."""

import numpy as np
import pandas as pd

from tests.support.data import simulate

POOR_GATES = {"tree_rounds": 0, "steps": 8}


def chequers(rows, seed):
    """Sharp classes that no flat border parts. Both sites meet all cases, and the second has never seen `ash`."""
    x = np.random.default_rng(seed).uniform(0, 5, (rows, 2))
    label = np.array(["ash", "elm", "oak"])[x.astype(int).sum(axis=1) % 3]
    return pd.DataFrame(x, columns=["a", "b"]).assign(label=label)


def sites_that_need_examples():
    return {"all": chequers(700, 0), "some": chequers(1500, 1).query("label != 'ash'")}


def run_on_chequers(**settings):
    return simulate(sites_that_need_examples(), model=None, tuning=POOR_GATES, test=chequers(1500, 2), **settings)

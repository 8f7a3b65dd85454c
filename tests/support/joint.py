"""Data on which a joint model has something to add, and settings that keep its rounds few."""

import numpy as np
import pandas as pd

QUICK = {"joint_rounds": 36, "joint_units": 16, "steps": 20, "tree_rounds": 0}


def bent(rows, seed):
    """The classes differ by a curve, which no logistic base can follow."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 3)).astype(np.float32)
    label = np.array(["low", "middle", "high"])[np.digitize(x[:, 0] ** 2 + x[:, 1], [0, 1.3])]
    return pd.DataFrame(x, columns=list("abc")).assign(ward=rng.choice(["day", "night"], rows), label=label)


def sites(rows=300, names=("north", "south", "east")):
    return {name: bent(rows, seed) for seed, name in enumerate(names, 1)}

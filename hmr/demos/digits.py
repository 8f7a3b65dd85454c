"""scikit-learn's 1,797 handwritten digits (Alpaydin and Kaynak, UCI), dealt to three parties by class."""

from pathlib import Path

import numpy as np

from hmr.demos.files import write_demo
from hmr_party.rows.holdout import hold_back

PARTIES = {"north": ((0, 1, 2), "logistic"), "south": ((3, 4, 5, 6), "forest"), "east": ((7, 8, 9), "svm")}


def write(folder: Path, seed: int = 0) -> Path:
    from sklearn.datasets import load_digits

    x, y = load_digits(return_X_y=True)
    test = hold_back(y, 0.25, np.random.default_rng(seed))
    shares = {name: np.isin(y, classes) & ~test for name, (classes, _) in PARTIES.items()} | {"test": test}
    columns = [f"pixel_{row}_{column}" for row in range(8) for column in range(8)]
    tables = {name: (x[rows].astype(int), y[rows]) for name, rows in shares.items()}
    models = {name: model for name, (_, model) in PARTIES.items()}
    return write_demo(folder, [*columns, "digit"], tables, models, {"seed": seed})

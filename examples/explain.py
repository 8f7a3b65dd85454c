"""Explaining a model with shap and scikit-learn. It reads north.csv, south.csv, east.csv and new.csv, from here.

shap takes only numbers, so it is given row numbers, and the cells are looked up. That works for text and dates too.
The effects describe the model, and not what would happen if a value were changed.
"""

from typing import Any

import numpy as np
import pandas as pd
import shap
from sklearn.calibration import CalibratedClassifierCV
from sklearn.inspection import partial_dependence, permutation_importance

import hmr

model = hmr.run(["north.csv", "south.csv", "east.csv"], label="species", transport="in-process").model
new = pd.read_csv("new.csv")[model.feature_names_in_]
cells = pd.concat([new.iloc[[0]], new.sample(50, random_state=0)])  # the row to explain, and then ordinary ones


def probabilities(picks: Any) -> Any:
    """Each number says from which row of `cells` that column is taken."""
    columns = {name: cells[name].array[rows] for name, rows in zip(cells, picks.T.astype(int), strict=True)}
    return model.predict_proba(pd.DataFrame(columns))


picks = np.arange(len(cells), dtype=float)[:, None].repeat(cells.shape[1], axis=1)
explained = shap.PermutationExplainer(probabilities, picks[1:], seed=0)(picks[:1], max_evals=20 * cells.shape[1])
effects = pd.DataFrame(explained.values[0], cells.columns, model.classes_)
print(effects.round(3))  # a line for each column, and a column for each class
assert np.allclose(explained.base_values[0] + effects.sum(), model.predict_proba(cells[:1])[0], atol=1e-4)

new = pd.read_csv("new.csv")
X, y = new[model.feature_names_in_], new["species"]

# How much accuracy is lost when each column is shuffled. For a rare outcome, add scoring="roc_auc".
print(dict(zip(X.columns, permutation_importance(model, X, y).importances_mean, strict=True)))
# Each class's mean probability as the column "a" changes. scikit-learn wants that column as floats.
print(partial_dependence(model, X.astype({"a": float}), ["a"], grid_resolution=5)["average"])
# Probabilities that are calibrated on your own rows.
print(CalibratedClassifierCV(model, ensemble=False).fit(X, y).predict_proba(X[:3]))

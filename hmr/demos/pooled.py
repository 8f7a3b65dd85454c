"""A model on the pooled rows that is hard to beat, to compare with."""

from typing import Any

from sklearn.base import clone
from sklearn.ensemble import ExtraTreesClassifier, HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC


def best_pooled(x: Any, y: Any, seed: int = 0) -> tuple[str, Any]:
    """Choose among four kinds on a fifth of the rows, and train that one on all. `x` holds numbers, with no gaps."""
    candidates = {
        "a forest": RandomForestClassifier(random_state=seed),
        "extra trees": ExtraTreesClassifier(random_state=seed),
        # Without the penalty, a class of a few rows makes it diverge.
        "boosting": HistGradientBoostingClassifier(l2_regularization=1.0, early_stopping=False, random_state=seed),
        "an SVM": make_pipeline(StandardScaler(), SVC(C=10)),
    }
    fit_x, check_x, fit_y, check_y = train_test_split(x, y, test_size=0.2, random_state=seed)
    best = max(candidates, key=lambda name: clone(candidates[name]).fit(fit_x, fit_y).score(check_x, check_y))
    return best, candidates[best].fit(x, y)

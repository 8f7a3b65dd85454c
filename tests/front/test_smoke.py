"""One whole run with users' scikit-learn models. `.ci/newest-python` runs it on the newest Python too."""

from pathlib import Path

from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import hmr
from tests.support.data import ring


def test_users_models_go_through_real_processes_as_themselves():
    models = [make_pipeline(StandardScaler(), LogisticRegression()), HistGradientBoostingClassifier(max_iter=20)]
    parties = [ring((0, 2, 4)), ring((1, 3, 5))]
    result = hmr.run(parties, model=models, budget=3, test=ring(seed=1), out="out")
    assert [party["model"] for party in result.summary["parties"]] == [
        "LogisticRegression",
        "HistGradientBoostingClassifier",
    ]
    assert hmr.load("out").score(ring(seed=2), ring(seed=2)["label"]) > 0.75
    assert "LogisticRegression" in Path("out/report.html").read_text()

"""One whole run with users' scikit-learn models. `.ci/smoke` runs it with the newest and the lowest versions too."""

import sys
from pathlib import Path

import pyarrow as pa
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import hmr
from tests.support.clinic import client_of, records
from tests.support.data import ROOT, ring


def test_users_models_go_through_real_processes_as_themselves(processes, own_fork_server):
    models = [make_pipeline(StandardScaler(), LogisticRegression()), HistGradientBoostingClassifier(max_iter=20)]
    parties = [ring((0, 2, 4)), ring((1, 3, 5))]
    result = hmr.run(parties, model=models, budget=3, test=ring(seed=1), out="out")
    assert [party["model"] for party in result.summary["parties"]] == [
        "LogisticRegression",
        "HistGradientBoostingClassifier",
    ]
    assert hmr.load("out").score(ring(seed=2), ring(seed=2)["label"]) > 0.75
    assert "LogisticRegression" in Path("out/report.html").read_text()

    rows = ring(seed=2).drop(columns="label")
    expected = hmr.load("out").predict(rows).tolist()
    as_polars_gives = pa.table(rows).append_column("remark", pa.array(["none"] * len(rows), pa.string_view()))
    assert hmr.load("out").predict(as_polars_gives).tolist() == expected

    words = ["serve", Path("out").absolute(), "--listen=127.0.0.1:0"]
    with client_of(processes.start([sys.executable, "-m", "hmr", *words], cwd=ROOT)) as client:
        answer = client.post("/predict", json={"rows": records(rows)}).json()
    assert [each["label"] for each in answer["predictions"]] == expected

"""`hmr evaluate --costs`, and the columns that matter."""

import json
from pathlib import Path

import numpy as np
import pytest

from hmr.predict.costs import Costs, decide
from hmr_common.measures.judging import Answers
from tests.support.data import result, simulate
from tests.support.flattering import dated
from tests.support.processes import command


@pytest.mark.parametrize(("power", "is_off"), [(1, False), (2, True)])
def test_the_threshold_costs_little_more_than_the_best(power, is_off):
    rng = np.random.default_rng(0)
    risks = rng.beta(1, 6, 20_000)
    is_ill, odds = rng.random(len(risks)) < risks, (risks / (1 - risks)) ** power
    answers = Answers.of(np.c_[odds, np.ones(len(odds))], ["ill", "well"])
    found = decide(np.where(is_ill, "ill", "well"), answers, len(risks), "ill", [Costs(9, 1)])
    best = 1000 * np.mean(np.where(risks >= 0.1, ~is_ill, 9 * is_ill))
    assert found.recalibrated == is_off
    assert found.thresholds[0].cost == pytest.approx(best, rel=0.01)


def test_the_counts_are_those_of_predicting_with_the_threshold():
    model = simulate([dated(seed).drop(columns="when") for seed in range(2)], label="y", out="out").model
    (new := dated(5, 1000)).to_csv("new.csv", index=False)
    found = json.loads(command("evaluate", "out", "new.csv", "--costs=4,1", "--json", "--report=page.html").stdout)
    (at,) = found["decision"]["thresholds"]
    flagged, is_ill = model.predict(new, threshold={"ill": at["threshold"]}) == "ill", new["y"] == "ill"
    assert (found["decision"]["label"], at["threshold"]) == ("ill", 0.2)
    assert (at["alarms"], at["misses"]) == pytest.approx((flagged.sum(), (~flagged & is_ill).sum()))
    for importances in found["importances"], result("out/parties/party1")["own_rows"]["importances"]:
        assert importances[0]["column"] == "x0"
        assert importances[0]["rise"] > 10 * abs(importances[1]["rise"])
    for page in Path("page.html"), Path("out/parties/party1/report.html"):
        assert "Decision curve" in page.read_text()
    for costs, said in {"4": "as in 10,1", "0,1": "above 0", "nan,1": "above 0", "dead=4,1": "names the class"}.items():
        assert said in command("evaluate", "out", "new.csv", f"--costs={costs}", status=2).stderr


def test_no_point_of_the_curve_flags_a_handful_of_rows():
    risks = np.r_[np.full(100, 0.05), np.full(97, 0.3), np.full(3, 0.91)]
    labels = np.where(np.random.default_rng(0).random(200) < risks, "ill", "well")
    found = decide(labels, Answers.of(np.c_[risks, 1 - risks], ["ill", "well"]), 200, "ill", [Costs(1, 1)])
    assert found.risks
    assert not [risk for risk in found.risks if 0.3 < risk <= 0.91]

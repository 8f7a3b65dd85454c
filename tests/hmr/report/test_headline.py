import stat
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss, roc_auc_score

from hmr.cli.showing import show_result
from hmr.report import headline
from tests.support.data import own_entry, result, ring, simulate, three
from tests.support.results import typed


def rare(rows, seed):
    rng = np.random.default_rng(seed)
    ill = rng.random(rows) < 0.03
    frame = pd.DataFrame(rng.normal(size=(rows, 2)) + ill[:, None], columns=["a", "b"])
    return frame.assign(label=np.where(ill, "ill", "well"))


def test_the_headline_compares_with_what_a_party_had(capsys):
    found = simulate(three(rows=300), budget=0, out="out")  # so many that the noise on a total is small
    summary = found.summary
    # Each model gets its own party's rows right, near enough, and none of the others'.
    assert summary["alone"]["accuracy"] == pytest.approx(1 / 3, abs=0.02)
    assert all(own_entry(party["name"])["site"]["accuracy"] > 0.9 for party in summary["parties"])
    show_result(typed(summary), Path("out"))
    shown = capsys.readouterr()
    assert (
        f"{summary['alone']['accuracy']:.1%} with one party's model on average, {found.accuracy:.1%} with" in shown.out
    )
    assert shown.out.startswith("All 3 parties gain.")
    assert "better alone" not in shown.err
    assert "calibrat" not in (shown.out + found.report).lower()
    assert not headline.rare_class_warning(typed(summary))
    tested = simulate(budget=0, test=ring(seed=1)).summary
    assert tested["alone"]["accuracy"] == pytest.approx(np.mean([p["alone"]["accuracy"] for p in tested["parties"]]))
    assert not headline.rare_class_warning(typed(tested))


def test_a_rare_class_is_named_and_each_partys_figures_stay_with_it():
    found = simulate({"north": rare(2500, 0), "south": rare(2500, 1)}, budget=0, out="out")
    assert found.accuracy > 0.9
    assert all(flag in found.report for flag in ("Accuracy hides", "--threshold ill=0.0"))
    assert "--class-weight" not in found.report
    assert "own_rows" not in found.summary
    assert "Only for" not in found.report
    for party in found.summary["parties"]:
        folder = Path("out", "parties", party["name"])
        own = result(folder)["own_rows"]
        assert own["party"] == party["name"]
        for model in ("own", "final", "site"):
            assert own[model]["accuracy"] == own_entry(party["name"])[model]["accuracy"]
            assert party[model] is None
            assert own[model]["auc"] > 0.7
        page = (folder / "report.html").read_text()
        assert f"{own['site']['log_loss']:.3f}" in page
        assert "rows of class &#39;ill&#39;" in page
        for name in ("result.json", "report.html", "own-scores.safetensors"):
            assert stat.S_IMODE((folder / name).stat().st_mode) == 0o600


def test_a_test_file_gives_auc_and_log_loss():
    test = rare(2000, 2)
    found = simulate([rare(600, 0), rare(600, 1)], test=test, budget=0)
    probabilities, quality = found.model.predict_proba(test), found.summary["quality"]
    assert quality["auc"] == pytest.approx(roc_auc_score(test["label"], probabilities[:, 1]), abs=1e-3)
    assert quality["log_loss"] == pytest.approx(log_loss(test["label"], probabilities), abs=1e-3)
    assert "class 'ill'" in headline.rare_class_warning(typed(found.summary))

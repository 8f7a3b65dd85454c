"""A good model with few rows counts, and so does a class that only a tiny party has."""

from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression

import hmr
from hmr.local.progress import Watcher
from hmr_common.model.bundle import Bundle
from hmr_common.model.export import to_onnx
from hmr_party.methods.gates.checking import Weighing
from tests.support.data import own_entry, simulate

WIDTH = 12
CENTRES = dict(zip("abcdef", 2.4 * np.eye(WIDTH), strict=False)) | {"twin": 2.4 * np.eye(WIDTH)[0]}


def draw(seed, **counts):
    rng, y = np.random.default_rng(seed), np.repeat(list(counts), list(counts.values()))
    x = np.stack([CENTRES[label] for label in y]) + rng.normal(size=(len(y), WIDTH))
    return pd.DataFrame(x).add_prefix("x").assign(y=y).sample(frac=1, random_state=0)


def fitted(model, rows):
    return model.fit(rows.drop(columns="y"), rows["y"])


def recall(model, rows):
    return float(np.mean(model.predict(rows.drop(columns="y")) == rows["y"].to_numpy()))


def weights():
    return [model.manifest.rows for model in Bundle.load(Path("out")).models]


def beside_two_others(model, joint=False, **settings):
    rows = draw(0, a=300, b=300)
    sampled = hmr.Party(rows[:40], model=fitted(model, rows), **settings)
    parties = {"sampled": sampled, "second": draw(1, c=200, d=200), "third": draw(2, e=150, f=150)}
    return simulate(parties, label="y", budget=0, joint=joint, out="out", test=draw(3, **dict.fromkeys("abcdef", 30)))


def test_a_trained_model_with_a_sample_keeps_its_classes_and_exports_with_its_confidence():
    found, new = beside_two_others(RandomForestClassifier(30, random_state=0)), draw(4, a=500, b=500)
    pooled = pd.concat([draw(0, a=300, b=300), draw(1, c=200, d=200), draw(2, e=150, f=150)])
    assert weights() == [600, 400, 300]
    assert recall(found.model, new) > 0.9 * recall(fitted(LogisticRegression(), pooled), new)
    assert [party["came_trained"] for party in found.summary["parties"]] == [True, False, False]

    bundle = Bundle.load(Path("out"))
    assert bundle.models[0].gate.confidence[0] > 0  # a forest is surer of its own rows
    numbers = new[[column.name for column in bundle.schema.numbers]].to_numpy(np.float32)
    session = onnxruntime.InferenceSession(to_onnx(bundle).SerializeToString())
    assert session.run(["scores"], {"numbers": numbers})[0] == pytest.approx(found.model.predict_proba(new), abs=1e-4)


@pytest.mark.parametrize(("settings", "weight", "says"), [({}, 350, True), ({"trained_on": 600}, 600, False)])
def test_a_model_of_unknown_size_counts_as_a_typical_party_and_says_so(settings, weight, says, monkeypatch):
    monkeypatch.setattr(Watcher, "note", lambda _, text: notes.append(text))
    notes = []
    beside_two_others(LogisticRegression(), **settings)
    assert weights()[0] == weight
    assert any("HMR assumes 350" in note for note in notes) == says


def test_a_class_that_only_a_tiny_party_has_is_found_at_its_rate():
    parties = [draw(0, a=200, b=200), draw(1, a=200, b=200), draw(2, a=10, c=20)]
    model = simulate(parties, model=None, label="y", budget=0, holdout=0).model
    pooled, cases = fitted(LogisticRegression(), pd.concat(parties)), draw(3, c=1000)
    assert recall(model, cases) > 0.9 * recall(pooled, cases)
    assert model.predict_proba(draw(4, a=4100, b=4000, c=200))[:, 2].sum() == pytest.approx(200, rel=0.2)


@pytest.mark.parametrize(("lone", "word"), [("twin", "loses"), ("c", "gains")])
def test_a_party_is_not_told_that_it_gains_from_a_model_that_misses_its_cases(lone, word):
    """No model can tell `twin` from `a`, which is ten times as common."""
    parties = [draw(0, a=300, b=300), draw(1, e=100, f=100), draw(2, b=10, **{lone: 30})]
    found = simulate(parties, label="y", budget=0, out="out")
    assert [party["verdict"]["word"] for party in found.summary["parties"]] == ["gains", "gains", word]
    assert "coded differently" not in found.report
    assert own_entry("party3")["verdict"]["word"] == word


def test_the_sums_do_not_count_the_rows_that_are_kept_home(monkeypatch):
    counted, give = set(), Weighing.as_sums
    monkeypatch.setattr(Weighing, "as_sums", lambda sums: counted.add((sums.rows, round(sums.weight))) or give(sums))
    small = hmr.Party(draw(0, a=40, b=34, c=3), policy={"never_classes": ["c"]})
    simulate([small, draw(1, a=50, b=50)], label="y", budget=0, holdout=0)
    assert counted == {(70, 77), (100, 100)}


def test_no_joint_model_learns_from_a_sample_as_if_it_were_all():
    joint = beside_two_others(LogisticRegression(), joint=True, trained_on=600).summary["joint_model"]
    assert (joint["used"], joint["end"]) == (False, "sampled")

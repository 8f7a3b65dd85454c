import stat
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

import hmr
from hmr_common.model.bundle import Bundle
from hmr_common.model.parts import Adaptation
from hmr_party.ordinary import publishing, site_model
from tests.support.data import CLASSES, ring, simulate, three
from tests.support.formula import site_scores


def clinic(offset, rows, seed):
    """The same risk factor everywhere, but each site has its own base rate."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 3))
    ill = rng.random(rows) < 1 / (1 + np.exp(-(2 * x[:, 0] + offset)))
    return pd.DataFrame(x.astype(np.float32), columns=list("abc")).assign(label=ill.astype(int))


def site_of(name):
    return Path("out", "parties", name, "site.hmr")


def adaptation_of(name):
    return next(m.manifest.adaptation for m in Bundle.load(site_of(name)).models if m.manifest.party == name)


def test_it_learns_the_sites_base_rate_and_borrows_from_the_others():
    parties = {"small": clinic(-2, 100, 0), "big": clinic(1, 900, 1), "other": clinic(2, 900, 2)}
    found = simulate(parties, budget=0, out="out")
    new, site = clinic(-2, 4000, 3), hmr.load(site_of("small"))
    assert abs(site.predict_proba(new)[:, 1].mean() - new["label"].mean()) < 0.07
    assert log_loss(new["label"], site.predict_proba(new)) < log_loss(new["label"], found.model.predict_proba(new))
    assert adaptation_of("small").others > 0.1


def test_balanced_class_weights_hold_for_it_too():
    parties, new = {"me": clinic(-4, 1500, 0), "you": clinic(-4, 1500, 1)}, clinic(-4, 4000, 2)
    simulate(parties, budget=0, class_weight="balanced", out="out")
    assert hmr.load(site_of("me")).predict(new[new["label"] == 1]).mean() > 0.7


def test_the_fit_finds_the_share_and_biases_that_made_the_labels():
    rng = np.random.default_rng(0)
    own, model = rng.normal(size=(2, 20_000, 3))
    y = (0.3 * own + 0.7 * model + [1, 0, -1] + rng.gumbel(size=own.shape)).argmax(axis=1)
    assert site_model.fit(own, model, y, np.ones(len(y))) == pytest.approx([0.3, 1, 0, -1], abs=0.06)


def test_a_small_site_that_is_like_the_rest_stays_close_to_the_model():
    moves = []
    for seed in range(10):
        rng = np.random.default_rng(seed)
        model = rng.normal(size=(80, 2)) + np.array([2, 0])
        y = (model + rng.gumbel(size=model.shape)).argmax(axis=1)
        moves.append(site_model.fit(model + rng.normal(size=model.shape), model, y, np.ones(80)))
    assert np.abs(moves).mean(axis=0).max() < 0.1


def test_the_formula_by_hand():
    simulate({"me": ring((0, 1)), "near": ring((1, 2))}, budget=0, out="out")
    bundle = Bundle.load(site_of("me"))
    adaptation = Adaptation(own=0.25, others=0.75, floor=0.1, parties={}, bias={"bravo": 0.5})
    models = [
        replace(bundle.models[0], manifest=bundle.models[0].manifest.but(adaptation=adaptation)),
        bundle.models[1],
    ]
    scores, own_base = [np.array([[0.5, 0.1]]), np.array([[0.3, 0.2]])], np.array([[0.9, 0.1]])
    expected = softmax(0.25 * np.log([1.0, 0.2, 0.1]) + 0.75 * np.log([0.5, 0.3, 0.2]) + [0, 0.5, 0])
    found = site_scores(models, bundle.schema, scores, own_base)
    assert found == pytest.approx(expected, abs=5e-6)


@pytest.mark.parametrize("strategy", ["paper", "tuned"])
def test_every_party_gets_a_private_one_that_exports_the_same(strategy):
    parties = three() | {"single": ring((0,), seed=1), "tiny": ring((1, 2), rows=2)}
    simulate(parties, strategy=strategy, budget=3, out="out")
    new = ring(seed=2)
    published = b"".join(path.read_bytes() for path in Path("out").glob("parties/*/parts/*"))
    assert b'"schema_digest"' in published
    assert b'"adaptation"' not in published
    for name in parties:
        assert stat.S_IMODE(site_of(name).stat().st_mode) == 0o600
        assert not any(model.manifest.sketch for model in Bundle.load(site_of(name)).models)
        site = hmr.load(site_of(name))
        assert list(site.classes_) == CLASSES
        assert site.predict_scores(new).sum(axis=1) == pytest.approx(1, abs=1e-4)
        assert (site.predict_scores(new).max(axis=0) > 0).all()
        site.export_onnx("site.onnx")
        inputs = {"numbers": new[["a", "b", "c"]].to_numpy()}
        label, scores, party = onnxruntime.InferenceSession("site.onnx").run(["label", "scores", "party"], inputs)
        assert (list(label), list(party)) == (list(site.predict(new)), list(site.predict_party(new)))
        assert scores == pytest.approx(site.predict_scores(new), abs=1e-4)
    own = ring((0, 3), seed=3)
    assert hmr.load(site_of("north")).score(own, own["label"]) > 0.97
    at_single, for_all = (hmr.load(path).predict_proba(ring((0,), seed=3)) for path in (site_of("single"), "out"))
    assert (at_single[:, 0] >= for_all[:, 0] - 1e-4).all()
    assert (at_single.argmax(axis=1) == 0).mean() > 0.97


def test_a_model_that_came_trained_gets_no_share_for_rows_that_it_knows_by_heart():
    rows = clinic(-2, 200, 0)
    trained = LogisticRegression().fit(rows[["a", "b", "c"]], rows["label"])
    simulate({"me": hmr.Party(rows, model=trained), "you": clinic(2, 200, 1)}, budget=0, out="out")
    mine = adaptation_of("me")
    assert (mine.own, mine.others) == (0, 1)
    assert mine.bias["0"] > mine.bias["1"]
    assert adaptation_of("you").own > 0


def test_a_peers_manifest_with_an_adaptation_is_refused(monkeypatch):
    next_manifest = publishing._next_manifest
    adaptation = Adaptation(own=1, others=0, floor=0.1, parties={}, bias={})

    def adapted(context, new):
        manifest = next_manifest(context, new)
        return manifest.but(adaptation=adaptation) if manifest.party == "east" else manifest

    monkeypatch.setattr(publishing, "_next_manifest", adapted)
    with pytest.raises(hmr.HmrError, match=r"does not declare that it discloses .*Manifest\.adaptation"):
        simulate(strategy="paper", budget=0)
    monkeypatch.setattr("hmr_party.ordinary.publishing.kinds_in", lambda manifest: [])  # it lacks that guard
    assert simulate(strategy="paper", budget=0, out="out").summary["parties"][0]["stale"] == ["east"]
    with pytest.warns(UserWarning, match="lacks the model of 'east'"):
        assert hmr.load("out/parties/north").parties_ == ["north", "south"]

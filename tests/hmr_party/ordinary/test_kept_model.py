"""Under `publish = "stand-in"` the real model stays at home, and still answers there."""

from pathlib import Path

import joblib
import numpy as np
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import hmr
from hmr.local.in_process import InProcess
from hmr_common.model.bundle import Bundle
from hmr_common.rows import NUMBERS, Rows
from tests.support import tap
from tests.support.data import ring, simulate, three, write
from tests.support.processes import command

COLUMNS = ["a", "b", "c"]
NEW = ring(seed=5)


def trained(model):
    rows = ring((0, 3), rows=200, seed=1, noise=0.6)
    return model.fit(rows[COLUMNS], rows["label"])


def with_north(model, publish="stand-in", **settings):
    parties = three()
    parties["north"] = hmr.Party(parties["north"], model=model, publish=publish)
    return simulate(parties, label="label", out="out", **{"budget": 0, "model": None} | settings)


@pytest.mark.parametrize(("publish", "is_heard"), [("stand-in", False), ("model", True)], ids=["kept", "control"])
def test_no_process_hears_a_weight_of_a_model_that_stays_home(publish, is_heard, monkeypatch, tmp_path):
    tap.install(monkeypatch, tmp_path / "tap")
    model = trained(LogisticRegression())
    with_north(model, publish, transport="grpc", budget=3)
    heard = b"".join(Path("tap", name).read_bytes() for name in ("south", "east", "scheduler"))
    bundle = Bundle.load(Path("out"))
    shared = b"".join(bundle.parts[base] for base in bundle.bases)
    stored = b"".join(path.read_bytes() for path in Path("out/parties/north/parts").iterdir())
    weights = np.r_[model.coef_.ravel(), model.intercept_]
    forms = [kind(weight).tobytes() for weight in np.r_[weights, -weights] for kind in (np.float32, np.float64)]
    assert [any(form in content for form in forms) for content in (heard, shared, stored)] == [is_heard] * 3


def test_the_audit_says_whose_versions_were_stand_ins():
    with_north(trained(LogisticRegression()))
    shown = {name: command("audit", f"out/parties/{name}").stdout for name in ("north", "south")}
    assert ("stand-in version" in shown["north"], "model version" in shown["north"]) == (True, False)
    assert "stand-in version" not in shown["south"]


def test_a_check_tries_the_model_and_offers_a_stand_in():
    joblib.dump(trained(LogisticRegression()), "north.joblib")
    paths = write(three())
    checked = command("run", *paths, "--model=north.joblib,logistic,logistic", "--check")
    assert 'cannot use your own model. `publish = "stand-in"`' in checked.stdout
    refused = command("run", *paths, "--model=logistic,north.joblib,logistic", "--check", status=2)
    assert "party 'south': the model's classes are" in refused.stderr


def test_a_check_says_that_a_model_with_rows_gets_a_stand_in():
    joblib.dump(trained(KNeighborsClassifier()), "north.joblib")
    checked = command("run", *write(three()), "--model=north.joblib,logistic,logistic", "--check")
    assert "north: KNeighborsClassifier is published as a stand-in" in checked.stderr


def test_a_check_counts_a_category_in_all_the_rows():
    rows = ring((0, 3), rows=3000, seed=1).sample(frac=1, random_state=0)
    rows["ward"] = np.where(np.arange(len(rows)) % 250, "day", "icu")
    encoder = make_column_transformer((OneHotEncoder(handle_unknown="ignore"), ["ward"]), remainder="passthrough")
    joblib.dump(make_pipeline(encoder, LogisticRegression()).fit(rows.drop(columns="label"), rows["label"]), "m.joblib")
    checked = command("run", *write({"north": rows, "south": rows[:300]}), "--model=m.joblib,logistic", "--check")
    assert "came trained, and is right" in checked.stderr
    assert "stand-in" not in checked.stderr


def test_the_partys_own_files_hold_the_real_model():
    model = trained(RandomForestClassifier(20, random_state=0))
    found = with_north(model)
    assert found.summary["parties"][0]["stand_in_agreement"] > 0.9
    assert np.mean(found.model.predict(NEW) == NEW["label"]) > 0.8
    assert hmr.load("out/parties/north/own.hmr").predict_proba(NEW) == pytest.approx(
        model.predict_proba(NEW[COLUMNS]), abs=1e-5
    )
    own, site, shared = (Bundle.load(Path("out/parties/north", f"{name}.hmr")) for name in ("own", "site", "model"))
    assert own.models[0].manifest.base == site.models[0].manifest.base != shared.models[0].manifest.base
    assert np.mean(hmr.load("out/parties/north/site.hmr").predict(ring((0, 3))) == ring((0, 3))["label"]) > 0.9


class Opaque:
    """It has no ONNX form."""

    classes_ = np.array(["alpha", "delta"])

    def predict_proba(self, rows):
        first = 1 / (1 + np.exp(-4 * np.asarray(rows, float)[:, 0]))
        return np.c_[first, 1 - first]


def test_a_client_is_answered_by_the_real_model_even_if_no_file_can_hold_it(monkeypatch):
    answers, close = [], InProcess.close

    def ask_and_close(world):
        method = world.parties["north"].runner.serving()
        cells = method.context.setup.kind.to_cells(Rows({NUMBERS: NEW[COLUMNS].to_numpy()}))
        answers.append(np.frombuffer(method.answer("client", cells, lambda rows: None).scores, "<f4"))
        close(world)

    monkeypatch.setattr(InProcess, "close", ask_and_close)
    model = Opaque()
    model.fit = None  # `paper` asks for a model that can learn, and with no budget never calls it
    with_north(model, strategy="paper")
    assert answers[0] == pytest.approx(model.predict_proba(NEW[COLUMNS]).ravel(), abs=1e-5)
    assert Bundle.load(Path("out/parties/north/own.hmr")).models[0].manifest.agreement is not None


def test_a_built_in_model_behind_a_stand_in_resumes_and_is_updated():
    first = with_north(None).summary["parties"][0]["model"]
    assert first == with_north(None, update=True).summary["parties"][0]["model"] == "blend (stand-in)"


def test_agreement_is_published_only_from_enough_rows_that_may_leave():
    parties = three()
    parties["north"] = hmr.Party(parties["north"].assign(ok=False), publish="stand-in", policy={"consent_column": "ok"})
    north = simulate(parties, label="label", budget=0).summary["parties"][0]
    assert (north["model"], north["stand_in_agreement"]) == ("logistic (stand-in)", None)

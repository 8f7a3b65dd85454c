"""What the release 08dd3dc stored still opens, predicts alike, and goes on."""

import json
import pickle
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from fastapi.testclient import TestClient

import hmr
from hmr.audit import audit
from hmr.serving.app import Rules, make_app
from hmr.serving.served import Choices, ModelFile
from hmr_common.model.bundle import Bundle
from hmr_common.settings import Reading
from hmr_party.methods.private import method as mode
from hmr_party.state.entries import privacy_spent
from tests.support.clinic import records
from tests.support.data import grants, result, sql
from tests.support.released import PARTIES, assert_predicts_as_recorded, assert_the_federation_goes_on, run, unpack

MODELS = {
    **{name: name for name in ("gates", "european", "noised", "private", "update")},
    "gates-site": "gates/parties/north/site.hmr",
    "private-site": "private/parties/north/site.hmr",
    "update-before": "update/versions/model-1.hmr",
    "european-american": "european",
    "encoder": "offline.hmr",
    "fed": "hmr-north",
}
pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(autouse=True)
def _unpacked(_work_in_scratch):
    unpack(2)


def bases(name):
    return [model.manifest.base for model in Bundle.load(Path(name)).models]


def test_every_model_predicts_as_it_did():
    for name, path in MODELS.items():
        assert_predicts_as_recorded(hmr.load(path), name)
    assert_predicts_as_recorded(pickle.loads(Path("model.pickle").read_bytes()), "update")


@pytest.mark.parametrize("name", ["gates", "gates-site", "update", "private"])
def test_a_stored_model_is_served_and_notes_a_far_row(name):
    expected = json.loads(Path(f"{name}.json").read_text())
    new = pd.read_csv(expected["new"])
    client = TestClient(make_app(ModelFile(Path(MODELS[name]), Choices(Reading(), {}, 0)), Rules()))
    answer = client.post("/predict", json={"rows": records(new)}).json()
    assert [each["label"] for each in answer["predictions"]] == expected["labels"] and answer["notes"] == []
    (note,) = client.post("/predict", json={"rows": records(new[:1].assign(a=1e6))}).json()["notes"]
    assert "column 'a': 1 row(s) have a value far from what any party had" in note


def test_a_model_with_gates_still_exports():
    hmr.load("gates").export_onnx("m.onnx")
    new = pd.read_csv("new.csv", parse_dates=["seen"])
    new["seen"] = (new["seen"] - pd.Timestamp(0)).dt.days
    inputs = {"numbers": new[["a", "b", "c", "seen"]].to_numpy("f"), "texts": new[["ward"]].fillna("").to_numpy(object)}
    (scores,) = onnxruntime.InferenceSession("m.onnx").run(["scores"], inputs)
    np.testing.assert_allclose(scores, json.loads(Path("gates.json").read_text())["scores"], atol=1e-4)


@pytest.mark.parametrize(
    ("name", "sent", "stop_reason"),
    [
        ("european", 12, "budget"),
        ("gates", 12, "budget"),
        ("noised", 12, "budget"),
        ("encoder", 0, "no_violations"),
    ],
)
def test_a_finished_run_passes_the_audit_and_goes_on_with_more_budget(name, sent, stop_reason):
    before, earlier = result(name), Bundle.load(Path(name)).models
    assert not audit([Path(name)]).faults
    assert_predicts_as_recorded(run(name).model, name, **({"encoder": "tiny-encoder"} if name == "encoder" else {}))
    longer = run(name, budget=12).summary
    assert (longer["examples_sent"], longer["stop_reason"], longer["version"]) == (sent, stop_reason, 2)
    assert grants(f"{name}/scheduler") == sent
    for old, new in zip(earlier, Bundle.load(Path(name)).models, strict=True):
        assert new.manifest.version > old.manifest.version
    assert [party["epsilon"] for party in longer["parties"]] == [party["epsilon"] for party in before["parties"]]
    assert not audit([Path(name)]).faults


@pytest.mark.parametrize("name", ["gates-interrupted", "private-interrupted"])
def test_an_interrupted_run_ends(name):
    found = run(name)
    assert found.accuracy > 0.6
    assert found.model.score("new.csv", pd.read_csv("new.csv")["label"]) > 0.8
    assert not audit([Path(name)]).faults


@pytest.mark.parametrize("name", ["private", "private-interrupted"])
def test_a_private_run_resumes_with_its_releases_and_spends_nothing(name):
    run(name)
    assert [privacy_spent(party.entries) for party in audit([Path(name)]).parties] == [(8, 1e-6)] * 3
    assert_predicts_as_recorded(hmr.load("private"), "private")


def test_a_private_run_whose_rows_now_read_otherwise_ends_and_holds_none_back(monkeypatch):
    """The edit stands for a cell that this release reads in another way."""
    Path("north-many.csv").write_text(Path("north-many.csv").read_text().replace("west", "", 1))
    for party in PARTIES:  # back to before the counts were released
        sql(f"private-interrupted/parties/{party}/state.db", "DELETE FROM kept WHERE key LIKE '%/noised counts'")
    held, counts = [], mode.held_back_counts
    monkeypatch.setattr(mode, "held_back_counts", lambda *given: held.append(len(given[2])) or counts(*given))
    with pytest.warns(UserWarning, match="north.*none is held back"):
        run("private-interrupted")
    assert [count > 0 for count in sorted(held)] == [False, True, True]  # the parties answer in any order


def test_a_group_cannot_be_added_to_a_stored_run():
    with pytest.raises(hmr.InputError, match="group was None and is now 'ward'"):
        run("gates", group="ward")


@pytest.mark.parametrize("name", ["update", "european"])
def test_a_run_is_updated_and_keeps_its_bases_and_earlier_models(name):
    before, version = bases(name), result(name)["version"]
    assert run(name, update=True, budget=result(name)["examples_sent"]).model.version_ == version + 1
    assert bases(name) == before
    assert_predicts_as_recorded(hmr.load(f"{name}/versions/model-{version}.hmr"), name)
    assert not audit([Path(name)]).faults


def test_a_relayed_federation_goes_on_with_its_keys_and_settings(processes):
    assert_the_federation_goes_on(processes)

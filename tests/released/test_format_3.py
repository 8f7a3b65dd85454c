"""What the release f33929b stored still opens, predicts alike, and goes on."""

import json
import pickle
from pathlib import Path

import pandas as pd
import pytest

import hmr
from hmr.audit import audit
from hmr_party.state.entries import privacy_spent
from tests.support.data import result
from tests.support.released import assert_predicts_as_recorded, assert_the_federation_goes_on, run, unpack

MODELS = {
    **{name: name for name in ("examples", "joint", "private-joint", "summaries", "typed", "declined")},
    **{f"{name}-site": f"{name}/parties/north/site.hmr" for name in ("examples", "joint", "private-joint")},
    "fed": "hmr-north",
}
pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(autouse=True)
def _unpacked(_work_in_scratch):
    unpack(3)


def spent(name):
    return [privacy_spent(party.entries) for party in audit([Path(name)]).parties]


def test_every_model_predicts_as_it_did():
    for name, path in MODELS.items():
        assert_predicts_as_recorded(hmr.load(path), name)
    assert_predicts_as_recorded(pickle.loads(Path("model.pickle").read_bytes()), "joint")


@pytest.mark.parametrize("name", ["examples", "joint", "private-joint", "summaries", "typed"])
def test_a_finished_run_resumes_to_the_same_model_and_passes_the_audit(name):
    before = spent(name)
    assert_predicts_as_recorded(run(name).model, name)
    assert spent(name) == before
    assert not audit([Path(name)]).faults


@pytest.mark.parametrize("name", ["examples", "joint", "summaries", "typed"])
def test_a_run_is_updated_and_keeps_its_earlier_model(name):
    version, new = result(name)["version"], json.loads(Path(f"{name}.json").read_text())["new"]
    truth = (pd.read_parquet if new.endswith("parquet") else pd.read_csv)(new)["label"]
    before = hmr.load(name).score(new, truth)
    updated = run(name, update=True).model
    assert updated.version_ == version + 1 and updated.score(new, truth) > before - 0.1
    assert_predicts_as_recorded(hmr.load(f"{name}/versions/model-{version}.hmr"), name)
    assert not audit([Path(name)]).faults


def test_a_run_with_examples_sends_more_with_more_budget():
    assert result("examples")["examples_sent"] == 9
    assert run("examples", budget=18).summary["examples_sent"] > 9
    assert not audit([Path("examples")]).faults


def test_a_run_that_was_cut_off_at_a_vote_ends():
    found = run("examples-interrupted")
    assert found.summary["examples_sent"] == 9
    assert found.model.score("new-patches.csv", pd.read_csv("new-patches.csv")["label"]) > 0.6
    assert not audit([Path("examples-interrupted")]).faults


def test_private_rounds_that_were_cut_off_end_and_spend_nothing_more():
    found = run("private-joint-interrupted")
    assert found.model.score("new-many.csv", pd.read_csv("new-many.csv")["label"]) > 0.6  # of six classes
    assert spent("private-joint-interrupted") == [(8, 1e-6)] * 3
    assert not audit([Path("private-joint-interrupted")]).faults


def test_a_federation_goes_on_with_its_keys_and_settings(processes):
    assert_the_federation_goes_on(processes)

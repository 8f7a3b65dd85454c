"""Stored runs go on, though summaries are gone and classes have moved. record.py wrote those of format 4."""

import json
import warnings
from pathlib import Path

import pytest

import hmr
from hmr.audit import audit
from hmr.local import repeats
from hmr_common.model.bundle import Bundle
from hmr_common.model.parts import Manifest
from hmr_common.protocol.votes import Vote
from hmr_common.settings import read_toml
from hmr_common.upgrade import pickles
from hmr_party.methods.gates.method import Gates
from hmr_party.state.entries import privacy_spent
from tests.support.data import grants, result
from tests.support.logs import entries
from tests.support.processes import invoke
from tests.support.released import PARTIES, assert_predicts_as_recorded, run, unpack

pytestmark = pytest.mark.filterwarnings("ignore")
WITH_SUMMARIES = """
summaries = true
budget = 0
policy = { summaries = true, max_rows = 3 }
tuning = { summary_share = 0.5, steps = 5 }

[[party]]
data = "north.csv"
policy = { summaries = false }
"""


def spent(name):
    return [privacy_spent(party.entries) for party in audit([Path(name)]).parties]


@pytest.mark.parametrize("head", ["", "format = 1"])
def test_a_settings_file_that_asks_for_summaries_opens_with_a_warning(head):
    (path := Path("run.toml")).write_text(head + WITH_SUMMARIES)
    with pytest.warns(UserWarning, match="`summaries`, which no run makes any more"):
        found = read_toml(path)
    parties = [{"data": "north.csv", "policy": {}}]
    assert found == {"budget": 0, "policy": {"max_rows": 3}, "tuning": {"steps": 5}, "party": parties}


def test_one_that_only_allows_them_opens_in_silence_and_one_of_todays_format_may_not_name_them():
    (path := Path("run.toml")).write_text(WITH_SUMMARIES.replace("\nsummaries = true", ""))
    with warnings.catch_warnings(action="error"):
        assert "summaries" not in str(read_toml(path))
    path.write_text("format = 2" + WITH_SUMMARIES)
    with pytest.raises(hmr.InputError, match="summaries: not a known setting"):
        hmr.run(path, transport="in-process")


@pytest.mark.parametrize("name", ["summaries", "noised"])
def test_a_run_with_summaries_predicts_alike_resumes_and_is_updated(name):
    unpack(4)
    before = spent(name)
    assert_predicts_as_recorded(hmr.load(name), name)
    assert_predicts_as_recorded(run(name).model, name)
    updated = run(name, update=True).model
    assert updated.version_ == 2
    assert updated.score("new.csv", [label for label in updated.classes_ for _ in range(5)]) > 0.8
    assert_predicts_as_recorded(hmr.load(f"{name}/versions/model-1.hmr"), name)
    assert spent(name) == before
    assert not audit([Path(name)]).faults
    assert ("Private runs and summaries over all runs: epsilon 5" in invoke("audit", name).stdout) == (name == "noised")


def test_a_stored_run_notices_a_setting_that_it_did_not_have():
    unpack(4)
    with pytest.raises(hmr.InputError, match="publish was 'model' and is now 'stand-in'"):
        run("summaries", publish="stand-in")
    updated = run("summaries", publish="stand-in", update=True)
    assert all(party["model"].endswith("(stand-in)") for party in updated.summary["parties"])


def test_a_run_that_was_cut_off_at_its_summaries_ends_with_gates():
    unpack(4)
    model = run(name := "summaries-interrupted").model
    assert all(each.gate for each in Bundle.load(Path(name)).models)
    assert model.score("new.csv", [label for label in model.classes_ for _ in range(5)]) > 0.8
    assert not audit([Path(name)]).faults


def assert_goes_on_as_it_would_have(name, **settings):
    def exchanges(trace):
        return [(step["turn"], step["sender"], step["source"], step["receivers"]) for step in trace]

    found, expected = run(name, trace=True, **settings).trace, json.loads(Path(f"{name}-sequel.json").read_text())
    assert exchanges(found) == exchanges(expected)
    assert [step["margin"] for step in found] == pytest.approx([step["margin"] for step in expected], abs=1e-3)
    assert not audit([Path(name)]).faults


def test_checkpoints_whose_classes_have_moved_load_without_being_rebuilt(caplog):
    unpack(4)
    stored = b"".join(path.read_bytes() for path in Path("own-models").glob("parties/*/checkpoints/*"))
    assert all(f"hmr_party.learners.{name}".encode() in stored for name in ("estimator", "module", "typed"))
    assert_goes_on_as_it_would_have("own-models", budget=18)
    assert "checkpoint rebuilt" not in caplog.messages


def test_the_control_that_forgets_the_moves_rebuilds_them(caplog, monkeypatch):
    unpack(4)
    monkeypatch.setattr(pickles, "_MOVED", {})
    run("own-models", budget=18)
    assert caplog.messages.count("checkpoint rebuilt") == len(PARTIES)


def manifests_of(name):
    """Every version that a party has published and still holds."""
    folders = [Path(name, "parties", party) for party in PARTIES]
    paths = [folder / "parts" / entry["manifest"] for folder in folders for entry in entries(folder, "published")]
    return [Manifest.from_bytes(path.read_bytes(), path) for path in paths if path.exists()]


def test_a_proposal_that_learned_the_examples_themselves_is_never_adopted(monkeypatch):
    """So did those of up to format 3. Here every vote is in favour."""
    unpack(3)
    name = "examples-interrupted"
    (stored,) = (each for each in manifests_of(name) if each.proposed_base)
    voted_on, with_proposal = set(), Gates._with_proposal

    def noted(method, manifest):
        voted_on.update((manifest.proposal, manifest.proposed_base))
        return with_proposal(method, manifest)

    monkeypatch.setattr(Gates, "_with_proposal", noted)
    monkeypatch.setattr(Vote, "helps", True)
    run(name)
    published = entries(Path(name, "parties", stored.party), "published")
    assert voted_on and not voted_on & {stored.proposal, stored.proposed_base}
    assert not {stored.proposal, stored.proposed_base} & {entry[key] for entry in published for key in ("gate", "base")}


def test_a_vote_on_a_proposal_that_learned_surrogates_goes_on():
    unpack(4)
    assert_goes_on_as_it_would_have("examples-interrupted")


@pytest.mark.parametrize("name", ["ordered-private", "ordered-examples", "ordered-summaries"])
def test_a_restart_after_the_upgrade_is_no_new_order(name):
    def standing():
        return spent(name), grants(f"{name}/scheduler"), result(name)["version"]

    unpack(4)
    before = standing()
    repeats._carried_out.clear()  # as in a new process
    run(name, new_run=True)
    assert standing() == before
    run(name, new_run=True, again="monday")
    assert standing()[:2] != before[:2]

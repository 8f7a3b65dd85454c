"""What the release b9ad5a4 stored still opens, and goes on."""

import json
import pickle
import re
import runpy
import shutil
import subprocess
import sys
import tomllib
import warnings
import zipfile
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import tomli_w

import hmr
from hmr.audit import audit
from hmr_common.model.bundle import Bundle
from tests.support.data import grants, result, sql
from tests.support.hosts import free_addresses
from tests.support.logs import entries
from tests.support.processes import command, succeed
from tests.support.released import PARTIES, unpack

HERE = Path(__file__).parent
FINISHED = ["paper", "tuned", "summaries", "images"]
INTERRUPTED = ["paper-interrupted", "paper-network-interrupted"]


@pytest.fixture(autouse=True)
def _unpacked(_work_in_scratch):
    unpack(1)


def recorded(name):
    return json.loads(Path(f"{name}.json").read_text())


def run(name, **settings):
    with warnings.catch_warnings(action="ignore"):
        return hmr.run(f"{name}.toml", **{"out": name, "transport": "in-process", "trace": True} | settings)


def exchanges(trace):
    return [(step["turn"], step["sender"], step["source"], step["receivers"]) for step in trace]


def assert_predicts_as_recorded(model, name):
    new, expected = "new.npz" if name == "images" else "new.csv", recorded(name)
    assert model.predict(new).tolist() == expected["labels"]
    assert model.predict_party(new).tolist() == expected["parties"]
    np.testing.assert_allclose(model.predict_scores(new), expected["scores"], atol=1e-5)
    np.testing.assert_allclose(model.predict_proba(new), expected["probabilities"], atol=1e-3)


@pytest.mark.parametrize("name", FINISHED)
def test_a_model_predicts_as_it_did_and_is_saved_as_it_was(name):
    assert_predicts_as_recorded(model := hmr.load(name), name)
    model.save("again.hmr")
    with zipfile.ZipFile("again.hmr") as again, zipfile.ZipFile(f"{name}/model.hmr") as first:
        assert {each: again.read(each) for each in again.namelist()} == {e: first.read(e) for e in first.namelist()}


def test_a_model_with_heads_still_exports():
    hmr.load("images").export_onnx("m.onnx")
    (scores,) = onnxruntime.InferenceSession("m.onnx").run(["scores"], {"pixels": np.load("new.npz")["x"][..., None]})
    np.testing.assert_allclose(scores, recorded("images")["scores"], atol=1e-5)


def test_a_pickled_model_loads_and_can_be_pickled_again():
    model = pickle.loads(Path("model.pickle").read_bytes())
    assert_predicts_as_recorded(model, "tuned")
    assert_predicts_as_recorded(pickle.loads(pickle.dumps(model)), "tuned")


@pytest.mark.parametrize(
    ("name", "sent", "stop_reason"),
    [("paper", 14, "budget"), ("tuned", 14, "budget"), ("summaries", 14, "budget"), ("images", 2, "no_progress")],
)
def test_a_finished_run_passes_the_audit_and_goes_on_with_more_budget(name, sent, stop_reason):
    """With the images, the new gates leave no row that is worth sending."""
    assert not audit([Path(name)]).faults
    before = recorded(name)["trace"]
    assert_predicts_as_recorded(run(name).model, name)
    longer = run(name, budget=14)
    assert longer.trace[: len(before)] == before
    assert (longer.summary["examples_sent"], longer.summary["stop_reason"]) == (sent, stop_reason)
    assert (longer.model.version_, grants(f"{name}/scheduler")) == (2, sent)
    assert not audit([Path(name)]).faults


@pytest.mark.parametrize("name", INTERRUPTED)
def test_an_interrupted_run_ends_as_it_would_have(name):
    assert not audit([Path(name)]).faults
    found = run(name)
    assert exchanges(found.trace) == exchanges(recorded(name)["trace"])
    assert_predicts_as_recorded(found.model, name)
    assert not audit([Path(name)]).faults


@pytest.mark.parametrize("name", ["tuned", "summaries", "tuned-interrupted", "images"])
def test_a_run_with_heads_goes_on_with_gates_and_keeps_its_bases_examples_and_ledger(name):
    folders = sorted(Path(name, "parties").iterdir())

    def kept():
        bases = [{entry["base"] for entry in entries(folder, "published")} for folder in folders]
        examples = {
            row for folder in folders for row in sql(folder / "state.db", "SELECT exchange, content FROM examples")
        }
        return bases, examples, set(sql(f"{name}/scheduler/ledger.db", "SELECT * FROM grants"))

    bases, examples, granted = kept()
    found = run(name, budget=14)
    final = {model.manifest.party: model.manifest for model in Bundle.load(Path(name)).models}
    for folder, before, after in zip(folders, bases, kept()[0], strict=True):
        # A forest is grown again only to learn examples.
        assert after == before | ({final[folder.name].base} if final[folder.name].lessons else set())
    assert kept()[1] >= examples
    assert kept()[2] >= granted
    assert all(model.gate and not getattr(model, "head", None) for model in Bundle.load(Path(name)).models)
    assert found.accuracy > 0.8
    assert not audit([Path(name)]).faults


def test_a_checkpoint_that_no_longer_loads_is_rebuilt_with_its_examples(caplog):
    for path in Path("paper-interrupted").glob("parties/*/checkpoints/*"):
        path.write_bytes(path.read_bytes().replace(b"hmr_party.learners", b"hmr_party.vanished"))
    found = run("paper-interrupted")
    assert caplog.messages.count("checkpoint rebuilt") == 3
    assert exchanges(found.trace[:5]) == exchanges(recorded("paper-interrupted")["trace"][:5])
    assert found.summary["examples_sent"] == 10
    assert not audit([Path("paper-interrupted")]).faults


def test_a_rebuilt_linear_model_has_taken_every_step_again():
    shutil.rmtree("paper-interrupted/parties/north/checkpoints")
    assert any(entry["learned"] for entry in entries("paper-interrupted/parties/north", "published"))
    assert_predicts_as_recorded(run("paper-interrupted").model, "paper-interrupted")


def test_a_federation_goes_on_with_its_keys_and_settings(processes):
    """Only its ports are changed, to free ones."""
    folders = [Path("fed"), *(Path(f"hmr-{name}") for name in PARTIES)]
    ports = dict(zip(("47400", "47401", "47410", "47411", "47412"), free_addresses(5), strict=True))
    for path in [Path("fed/federation.toml"), *Path().glob("hmr-*/keys/member.json"), *Path().glob("fed/*/*.invite")]:
        path.write_text(re.sub(r"127\.0\.0\.1:(\d+)", lambda match: ports[match[1]], path.read_text()))
    assert not audit(folders).faults
    assert json.loads(command("status", "fed", "--json").stdout)["spent"] == 6
    assert "analyst" in command("members", "list", "fed").stdout
    bases = [model.manifest.base for model in Bundle.load(folders[1]).models]
    parties = [processes.hmr("party", f"hmr-{name}", f"{name}.toml", "--patience=120") for name in PARTIES]
    succeed(processes.hmr("scheduler", "fed", "--budget=9"), *parties)
    assert result("hmr-north")["examples_sent"] == 9
    assert [model.manifest.base for model in Bundle.load(folders[1]).models] == bases
    assert not audit(folders).faults
    command("members", "revoke", "fed", "east")
    scheduler = processes.hmr("scheduler", "fed", "--budget=9", "--update")
    succeed(scheduler, *[processes.hmr("party", f"hmr-{n}", f"{n}.toml", "--patience=120") for n in PARTIES[:2]])
    assert result("hmr-north")["changes"]["departed"] == ["east"]
    assert [model.manifest.base for model in Bundle.load(folders[1]).models] == bases[:2]
    assert not audit(folders).faults


@pytest.mark.parametrize("name", ["paper", "tuned"])
def test_a_finished_run_is_updated_without_a_party_and_keeps_its_first_model(name):
    settings, before = tomllib.loads(Path(f"{name}.toml").read_text()), Bundle.load(Path(name)).models
    settings["party"].pop()
    Path(f"{name}.toml").write_text(tomli_w.dumps(settings))
    found = run(name, update=True)
    assert (found.model.version_, found.model.parties_) == (2, [model.manifest.party for model in before[:-1]])
    assert found.summary["changes"]["spent_before"] > 0
    if name == "tuned":
        assert [m.manifest.base for m in Bundle.load(Path(name)).models] == [m.manifest.base for m in before[:-1]]
    assert_predicts_as_recorded(hmr.load(f"{name}/versions/model-1.hmr"), name)
    assert not audit([Path(name)]).faults


ONE_MORE_FIELD = """
import sys, warnings
from pydantic.fields import FieldInfo
from hmr_common.schema import Schema
from hmr_common.model.parts import Manifest

for kind in (Schema, Manifest):
    kind.__pydantic_fields__["later"] = FieldInfo(annotation=int, default=7)
    kind.model_rebuild(force=True)
Schema.OMITS_DEFAULTS = False  # so that a schema that is written again has other bytes
assert b'"later":7' in Schema(classes=("a",)).to_bytes()

import pickle, hmr
warnings.simplefilter("ignore")
print(*hmr.load("tuned").predict("new.csv"))
print(*pickle.load(open("model.pickle", "rb")).predict("new.csv"))
print(hmr.run("paper-interrupted.toml", out="paper-interrupted", transport="in-process").summary["examples_sent"])
"""


def test_a_release_with_one_more_field_in_the_schema_and_the_manifest_opens_them_too():
    printed = subprocess.check_output([sys.executable, "-c", ONE_MORE_FIELD], text=True).splitlines()
    assert printed == [" ".join(recorded("tuned")["labels"])] * 2 + ["10"]


def test_a_program_that_uses_what_the_manual_shows_still_runs():
    with warnings.catch_warnings():
        runpy.run_path(str(HERE / "program_1.py"), run_name="__main__")

"""Whole runs on prose and photographs. The tiny text encoder reads letters, so each class has letters of its own."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from PIL import Image
from sklearn.linear_model import LogisticRegression
from tokenizers import Tokenizer

import hmr
from hmr.audit import audit
from hmr.local import in_process
from hmr_common.agreement.schemas import agree
from hmr_common.encoders.embedder import Embedder
from hmr_common.kinds.reading import open_dataset
from hmr_common.settings import PartySettings
from hmr_party.preparation import Preparation
from tests.support.data import CLASSES, simulate, sql, stripes, write
from tests.support.encoders import WIDTH, tiny_text, tiny_vision

PROSE = {"types": {"message": "prose"}, "encoder": "encoder", "label": "label", "tuning": {"steps": 100}}
SPLIT = {"north": (0, 3), "south": (1, 4), "east": (2, 5)}


def messages(classes=range(6), rows=30, seed=0):
    rng, y = np.random.default_rng([seed, *classes]), np.repeat(list(classes), rows)
    letters = [list("abcdefghijklmnopqrstuvwx"[4 * label :][:4] + "yz") for label in y]
    texts = [" ".join("".join(rng.choice(own, 4)) for _ in range(6)) for own in letters]
    return pd.DataFrame({"message": texts, "label": np.array(CLASSES)[y]})


@pytest.fixture
def parties():
    tiny_text(Path("encoder"))
    return {name: messages(classes) for name, classes in SPLIT.items()}


@pytest.mark.parametrize(
    "run",
    [
        {"budget": 0},
        {"budget": 3, "model": ["forest", "mlp", LogisticRegression()]},
        {"budget": 0, "model": ["linear", "svm", "boosting"]},
        {"budget": 0, "policy": {"epsilon": 50}},
        {"budget": 30, "strategy": "paper"},
    ],
)
def test_prose_is_learned_with_each_learner_and_strategy(parties, run):
    new = messages(seed=1)
    assert simulate(parties, **PROSE | run).model.score(new, new["label"]) > 0.8


def test_prose_stands_beside_ordinary_columns(parties):
    """Only the ward tells the parties apart, and only the prose tells a party's two classes apart."""

    def at(ward, seed):
        frame = messages((0, 1), seed=seed)
        return frame.assign(ward=ward, age=np.arange(60) % 7, label=frame["label"] + ward)

    new = pd.concat([at("east", 3), at("west", 4)])
    assert simulate([at("east", 1), at("west", 2)], budget=0, **PROSE).model.score(new, new["label"]) > 0.9


def test_an_example_travels_as_its_embedding_and_nothing_is_embedded_twice(parties, monkeypatch):
    sent, calibrate = [], in_process._PeerLink.calibrate
    monkeypatch.setattr(in_process._PeerLink, "calibrate", lambda *given: (sent.append(given[1]), calibrate(*given)))
    for name, other in (("north", "south"), ("south", "east")):  # some wrong labels, which are sure to violate
        parties[name].loc[:3, "message"] = messages(SPLIT[other], seed=2)["message"][:4]
    paths, run = write(parties), PROSE | {"strategy": "paper", "out": "out", "holdout": 0, "options": {"C": 0.01}}
    assert simulate(paths, budget=2, **run).summary["rows_disclosed"] == 2
    monkeypatch.setattr(Embedder, "_run", None)
    assert simulate(paths, budget=4, **run).summary["examples_sent"] == 4
    assert {(len(e.cells.vectors), e.cells.texts, e.cells.numbers) for e in sent} == {(4 * WIDTH, (), b"")}
    stored = b"".join(path.read_bytes() for path in Path("out").rglob("*") if path.is_file())
    assert not any(text.encode() in stored for frame in parties.values() for text in frame["message"])
    assert not Path("out/parties/north/embeddings.db").stat().st_mode & 0o077
    assert not audit([Path("out")]).faults


def test_another_encoder_stops_the_run_and_names_the_site(parties):
    settings = PartySettings(name="p", data=Path(*write({"p": parties["east"]})), **PROSE)
    north, south, east = map(open_dataset(settings, []).profile, SPLIT)
    other = east.encoder.but(name="other", digest="0" * 64)
    assert agree([north, south.but(encoder=south.encoder.but(name="a copy"))]).encoder == north.encoder.but(
        revision=None
    )
    with pytest.raises(hmr.InputError, match=r"encoders differ\. 'north', 'south': encoder .* 'east': other"):
        agree([north, south, east.but(encoder=other)])


@pytest.mark.parametrize("policy", [{}, {"private": True, "epsilon": 1}])
def test_a_party_names_the_column_that_its_encoder_cannot_read_before_it_embeds(parties, monkeypatch, policy):
    def prepare(remark):
        (path,) = write({"p": parties["east"].assign(remark=remark)})
        types = {"message": "prose", "remark": "prose"}
        settings = PartySettings(
            name="p", data=Path(path), label="label", encoder="encoder", types=types, policy=policy
        )
        notes = []
        return Preparation(settings, notes.append).presumed().describe(), notes

    monkeypatch.setattr(Embedder, "_runner", None)
    profile, (note,) = prepare("请尽快答复")
    assert note.startswith("p.csv, column 'remark': the encoder encoder cannot read about 100% of the texts.")
    assert prepare("please reply 🙏") == (profile, [])


PREDICT = """
import sys, hmr
print(*hmr.load("offline.hmr").predict([{"message": "abba dacca"}, {"message": "efg hefe"}]), "torch" in sys.modules)
"""


def test_a_model_predicts_offline_without_torch_and_exports_for_a_plain_runtime(parties, monkeypatch):
    model, new = simulate(parties, budget=0, **PROSE).model, messages(rows=2, seed=1)
    with (
        pytest.warns(UserWarning, match=r"1 text\(s\) are longer than the encoder reads"),
        pytest.warns(UserWarning, match="column 'message': the encoder encoder cannot read about 50% of the texts"),
    ):
        assert model.predict({"message": ["", "abcd " * 9000, "ご注文は届きましたか"]})[1] == "alpha"
    model.save("offline.hmr", offline=True)
    model.export_onnx("plain.onnx")
    tokenizer, encoder = Tokenizer.from_file("plain.tokenizer.json"), onnxruntime.InferenceSession("plain.encoder.onnx")
    tokens = np.array([each.ids for each in tokenizer.encode_batch(list(new["message"]))])
    given = {"input_ids": tokens, "attention_mask": np.ones_like(tokens), "token_type_ids": np.zeros_like(tokens)}
    (vectors,) = encoder.run(None, {each.name: given[each.name] for each in encoder.get_inputs()})
    session = onnxruntime.InferenceSession("plain.onnx")
    np.testing.assert_allclose(session.run(["scores"], {"vectors": vectors})[0], model.predict_scores(new), atol=1e-4)
    assert json.loads(session.get_modelmeta().custom_metadata_map["prose"]) == ["message"]
    shutil.rmtree("encoder")
    monkeypatch.setenv("HMR_CACHE", "empty")
    assert subprocess.check_output([sys.executable, "-c", PREDICT], text=True).split() == ["alpha", "bravo", "False"]


def photographs(folder, classes, seed=0):
    for number, (image, label) in enumerate(zip(*stripes(classes, rows=15, seed=seed), strict=True)):
        Path(folder, CLASSES[label]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).convert("RGB").resize((120, 100)).save(Path(folder, CLASSES[label], f"{number}.jpg"))
    return folder


def test_photographs_are_learned_and_predicted_from_their_files():
    folders = [photographs("a", (0, 3)), photographs("b", (1, 2))]
    test = photographs("new", range(4), seed=1)
    found = simulate(folders, encoder=tiny_vision(Path("encoder")), budget=3, test=test, tuning={"steps": 100})
    assert found.accuracy > 0.85
    assert np.mean(found.model.predict("new/bravo") == "bravo") > 0.7


def test_free_text_and_large_photographs_get_a_hint():
    def notes_on(data):
        open_dataset(PartySettings(name="p", data=Path(data), label="label"), notes := []).profile("p")
        return " ".join(notes)

    assert "--type 'message=prose'" in notes_on(*write({"p": messages()}))
    assert "--encoder facebook/dinov2-small" in notes_on(photographs("a", (0, 1)))


@pytest.mark.parametrize("how", ["update", "new_run"])
def test_a_deleted_row_leaves_no_embedding_behind(parties, how):
    settings = PROSE | {"out": "out", "budget": 0, "strategy": "paper"}
    simulate(write(parties), **settings)
    cache = Path("out/parties/north/embeddings.db")
    before = {vector for (vector,) in sql(cache, "SELECT vector FROM vectors")}
    parties["north"] = parties["north"][3:]
    simulate(write(parties), **settings, **{how: True})
    gone = before - {vector for (vector,) in sql(cache, "SELECT vector FROM vectors")}
    assert (len(before), len(gone)) == (60, 3)
    assert not any(vector in path.read_bytes() for vector in gone for path in cache.parent.glob("embeddings.db*"))

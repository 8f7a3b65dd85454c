"""Encoders give their own library's vectors, once for each row, and refuse what is not safe or not agreed."""

import json
import os
import pickle
import shutil
import stat
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import tokenizers
from PIL import Image

from hmr_common import extras, limits
from hmr_common.data.unreadable import MULTILINGUAL, UnreadableTexts
from hmr_common.deadlines import Watchdog
from hmr_common.encoders import converted, origins, runners
from hmr_common.encoders.embedder import Embedder, describe
from hmr_common.encoders.origins import DEFAULT_FOR_PROSE
from hmr_common.encoders.recipes import TextRecipe
from hmr_common.encoders.tokens import Tokenizer
from hmr_common.errors import HmrError, InputError, Refused
from tests.support.encoders import MAX_LENGTH, WIDTH, tiny_text, tiny_vision, write_json

TEXTS = ["My card has not come.", "why?", "Où est ma carte ? 我的卡呢", "word " * 600 + "end", "top up by cheque"]
ASK_CHILD = converted._ask_child
SMALL = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}


def convert_here(name, published, target, takes, side):
    from hmr_common.encoders.conversion.__main__ import convert

    convert(Path(published), Path(target), takes, side)


@pytest.fixture(scope="module", autouse=True)
def _own_cache_and_no_child(tmp_path_factory):
    """Each child would take seconds to import the libraries again."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(converted.CACHE_VARIABLE, str(tmp_path_factory.mktemp("cache")))
        patch.setattr(converted, "_ask_child", convert_here)
        yield


def embedder(folder, takes="prose", side=0):
    return Embedder(describe(str(folder), takes, side), str(folder), threads=1)


@pytest.fixture
def text(tmp_path):
    return embedder(tiny_text(tmp_path / "words"))


@pytest.fixture
def vision(tmp_path):
    return embedder(tiny_vision(tmp_path / "pictures"), "images")


@pytest.fixture
def computed(monkeypatch):
    """The size of each batch that is run."""
    sizes, run = [], runners.Runner.run

    def counting(self, inputs):
        sizes.append(len(vectors := run(self, inputs)))
        return vectors

    monkeypatch.setattr(runners.Runner, "run", counting)
    return sizes


def photos(count=4):
    random = np.random.default_rng(1)
    patches = [Image.fromarray(random.integers(0, 256, (5, 5, 3), np.uint8)) for _ in range(count)]
    return [patch.resize((40 + 17 * (n % 5), 70)) for n, patch in enumerate(patches)]


def by_library(folder, texts):
    from sentence_transformers import SentenceTransformer

    return SentenceTransformer(str(folder), device="cpu").encode(texts, normalize_embeddings=True)


def edit(path, **changes):
    write_json(path, json.loads(path.read_text()) | changes)


def test_the_default_is_converted_by_a_child_and_runs_offline_without_torch(tmp_path, monkeypatch):
    monkeypatch.setattr(converted, "_ask_child", ASK_CHILD)
    spec = describe(DEFAULT_FOR_PROSE, "prose")
    assert (spec.name, spec.width) == (DEFAULT_FOR_PROSE, 384)
    program = f"""
import sys, numpy
from hmr_common.encoders.embedder import Embedder, EncoderSpec
vectors, cut = Embedder({spec!r}, threads=1).texts({TEXTS!a})
numpy.save("vectors.npy", vectors)
print(cut, *{{"torch", "transformers", "huggingface_hub"}} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "1"
    published = origins.find(DEFAULT_FOR_PROSE).folder
    np.testing.assert_allclose(np.load("vectors.npy"), by_library(published, TEXTS), atol=1e-5)

    copy = shutil.copytree(published, tmp_path / "private" / "copy")
    (copy / "README.md").write_text("ours")
    (copy / "vocab.txt").write_bytes((copy / "vocab.txt").read_bytes().replace(b"\n", b"\r\n"))
    assert describe(str(copy), "prose") == spec.but(name="copy", revision="")


def test_a_plain_transformer_is_mean_pooled(text):
    import torch
    from transformers import AutoModel, AutoTokenizer

    tokenizer, model = AutoTokenizer.from_pretrained("words"), AutoModel.from_pretrained("words")
    with torch.no_grad():
        means = [model(**tokenizer(one, truncation=True, return_tensors="pt"))[0][0].mean(0) for one in TEXTS]
    expected = torch.nn.functional.normalize(torch.stack(means))
    np.testing.assert_allclose(text.texts(TEXTS)[0], expected, atol=1e-5)


@pytest.mark.parametrize("pooling", ["cls", ("mean", "max"), "lasttoken"])
def test_a_sentence_encoder_keeps_its_pooling_dense_layer_prompt_and_length(tmp_path, pooling):
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer.modules import Dense, Pooling, Transformer

    words = Transformer(str(tiny_text(tmp_path / "words")), max_seq_length=24)
    pool = Pooling(WIDTH, pooling, include_prompt=False)
    steps = [words, pool, Dense(pool.get_embedding_dimension(), 7)]
    SentenceTransformer(modules=steps, prompts={"q": "ask "}, default_prompt_name="q").save(
        "own", create_model_card=False
    )
    vectors, cut = embedder("own").texts(TEXTS)
    assert (vectors.shape, cut) == ((5, 7), 1)
    np.testing.assert_allclose(vectors, by_library("own", TEXTS), atol=1e-5)


def test_an_encoder_that_is_only_onnx_gets_its_pooling(tmp_path, text):
    folder = tiny_text(tmp_path / "onnx-only")
    (folder / "model.safetensors").unlink()
    table = np.random.default_rng(0).normal(size=(100, 6)).astype(np.float32)
    model = onnx.parser.parse_model("""<ir_version: 6, opset_import: ["": 11]>
        lookup (int64[n, t] input_ids, int64[n, t] attention_mask) => (float[n, t, 6] last_hidden_state)
        { last_hidden_state = Gather(table, input_ids) }""")
    model.graph.initializer.append(onnx.numpy_helper.from_array(table, "table"))
    (folder / "onnx").mkdir()
    onnx.save(model, folder / "onnx" / "model.onnx")
    sums = np.stack([table[[2, 5, 3]].sum(0), table[[2, 5, 6, 7, 3]].sum(0)])
    expected = sums / np.linalg.norm(sums, axis=1, keepdims=True)
    np.testing.assert_allclose(embedder(folder).texts(["a", "a b c"])[0], expected, atol=1e-6)

    write_json(folder / "1_Pooling" / "config.json", {"pooling_mode_cls_token": True})
    np.testing.assert_allclose(embedder(folder).texts(["a"])[0][0], table[2] / np.linalg.norm(table[2]), atol=1e-6)


def save_vision(kind):
    """Saves a small encoder. Gives the library's way from pixels to vectors."""
    import torch
    import transformers as hf

    torch.manual_seed(0)
    patches = SMALL | {"image_size": 32, "patch_size": 8}
    sizes = {"size": {"shortest_edge": 40}, "crop_size": {"height": 32, "width": 32}}
    if kind == "dinov2":
        model, processor = hf.Dinov2Model(hf.Dinov2Config(**patches)), hf.BitImageProcessorPil(**sizes)
    elif kind == "clip":
        model = hf.CLIPModel(hf.CLIPConfig(text_config=SMALL, vision_config=patches, projection_dim=8))
        processor = hf.CLIPImageProcessorPil(**sizes)
    elif kind == "vit":
        model, processor = hf.ViTModel(hf.ViTConfig(**patches)), hf.ViTImageProcessorPil(size=32)
    else:
        model = hf.ResNetModel(hf.ResNetConfig(embedding_size=8, hidden_sizes=[16], depths=[1]))
        processor = hf.ConvNextImageProcessorPil(size={"shortest_edge": 32}, crop_pct=0.8)
    model.eval().requires_grad_(False).save_pretrained(kind)
    processor.save_pretrained(kind)
    return processor, {
        "dinov2": lambda pixels: model(pixels).pooler_output,
        "clip": lambda pixels: model.get_image_features(pixels).pooler_output,
        "vit": lambda pixels: model(pixels, interpolate_pos_encoding=True).last_hidden_state[:, 0],
        "resnet": lambda pixels: model(pixels).pooler_output.flatten(1),
    }[kind]


@pytest.mark.parametrize(
    ("kind", "side", "sizes"),
    [
        ("dinov2", 0, {}),
        ("dinov2", 16, {"size": {"shortest_edge": 20}, "crop_size": {"height": 16, "width": 16}}),
        ("vit", 48, {"size": {"height": 48, "width": 48}}),
        ("clip", 0, {}),
        ("resnet", 0, {}),
    ],
)
def test_a_vision_encoder_keeps_its_preprocessing_and_pooling(kind, side, sizes):
    processor, encode = save_vision(kind)
    expected = encode(processor(photos(), return_tensors="pt", **sizes)["pixel_values"]).numpy()
    expected /= np.linalg.norm(expected, axis=1, keepdims=True)
    np.testing.assert_allclose(embedder(kind, "images", side).images(iter(photos()), 4), expected, atol=1e-3)


def test_a_conversion_that_differs_from_the_library_is_refused_and_not_kept(tmp_path, monkeypatch):
    from hmr_common.encoders.recipes import ImageRecipe

    fitted = ImageRecipe.fitted
    monkeypatch.setattr(ImageRecipe, "fitted", lambda self, image: fitted(self, image)[..., ::-1])
    source = origins.find(str(tiny_vision(tmp_path / "other", seed=5)))
    with pytest.raises(InputError, match="differ from its library's"):
        describe("other", "images")
    assert not converted.place(source.digest, "images", 0).exists()


def test_missing_weights_are_not_made_up(tmp_path):
    edit(tiny_vision(tmp_path / "short") / "config.json", num_hidden_layers=2)
    with pytest.raises(InputError, match="output is random"):
        describe("short", "images")


def test_empty_long_and_broken_texts(text):
    fits = "a " * (MAX_LENGTH - 2)
    texts = ["", " \n", fits, fits + "b", fits + "b " * 5_000_000, "half \ud83d pair", "\x00", fits + "b"]
    vectors, cut = text.texts(texts)
    assert (vectors.dtype, cut) == (np.float32, 3)
    np.testing.assert_allclose(np.linalg.norm(vectors, axis=1), [0, 0, 1, 1, 1, 1, 1, 1], atol=1e-5)
    np.testing.assert_allclose(vectors[[3, 4]], vectors[[2, 2]], atol=1e-6)
    assert text.texts([])[0].shape == (0, WIDTH)


@pytest.mark.parametrize(
    ("message", "share"),
    [
        ("请尽快答复邮件", 1),
        ("บัตรของฉันยังไม่มา ok", 1),
        ("카드가 아직 오지 않았어요", 1),
        ("ご注文は届きましたか", 1),
        ("Моя карта ещё не пришла", 1),
        ("بطاقتي لم تصل بعد", 1),
        ("मेरा कार्ड अभी तक नहीं आया", 1),
        ("My card has not come.", 0),
        ("thanks 🙏 💳 😀", 0),
        ("👍", 0),
        ("A-7 x 4 c/o B", 0),
        ("Où est ma carte ?", 0),
        ("A parcel from 北京 is late", 0),
        ("half \ud83d pair", 0),
    ],
)
def test_the_default_encoder_cannot_read_scripts_that_it_has_no_words_for(message, share):
    assert Embedder(describe(DEFAULT_FOR_PROSE, "prose")).unreadable_share([message]) == share


def test_other_kinds_of_tokenizer_are_judged_too():
    def cannot_read(model, splitter, *messages):
        made = tokenizers.Tokenizer(model)
        made.pre_tokenizer = splitter
        tokenizer = Tokenizer(made.to_str().encode(), TextRecipe(width=1, max_length=8))
        return [tokenizer.cannot_read(message) for message in messages]

    models, splitters = tokenizers.models, tokenizers.pre_tokenizers
    pieces = [(piece, -1.0) for piece in ("<unk>", "▁", "▁карта", "卡", "카", "드")]
    # An ideograph or a syllable may well be a token by itself.
    found = cannot_read(models.Unigram(pieces, 0), splitters.Metaspace(), "карта", "卡", "카드", "บัตร")
    assert found == [False, False, False, True]
    single_bytes = models.BPE({byte: number for number, byte in enumerate(splitters.ByteLevel.alphabet())}, [])
    assert cannot_read(single_bytes, splitters.ByteLevel(), "my card", "我的卡", "карта") == [False, True, True]
    without_unknown = models.WordPiece({"card": 0})
    assert cannot_read(without_unknown, splitters.Whitespace(), "card", "卡") == [False, True]


def notes_on(encoder, *batches):
    unreadable = UnreadableTexts(encoder)
    for batch in batches:
        unreadable.add({"message": np.array(batch, object)})
    return unreadable.notes("a.csv")


def test_unreadable_texts_are_counted_over_batches_from_a_sample(text, computed, monkeypatch):
    judged, judge = [], Tokenizer.cannot_read
    monkeypatch.setattr(Tokenizer, "cannot_read", lambda self, one: judged.append(one) or judge(self, one))
    (note,) = notes_on(text, ["我的卡"] * 3000, ["my card", "", " "] * 9000)
    assert note.startswith("a.csv, column 'message': the encoder words cannot read about 25% of the texts.")
    assert f"--encoder {MULTILINGUAL}" in note
    assert (len(judged), computed) == (800, [])
    assert notes_on(text, ["我的卡"], ["my card"] * 9) == notes_on(text, [""], []) == []


@pytest.mark.parametrize("name", [MULTILINGUAL, "paraphrase-multilingual-MiniLM-L12-v2"])
def test_the_multilingual_encoder_is_not_advised_to_those_who_use_it(text, name):
    (note,) = notes_on(Embedder(text.spec.but(name=name), held=text.files()), ["我的卡"])
    assert "another --encoder" in note
    assert MULTILINGUAL not in note.partition("cannot read")[2]


def test_counting_unreadable_texts_never_stops_its_caller(text):
    assert notes_on(Embedder(text.spec, held=text.files() | {"tokenizer.json": b"{}"}), ["我的卡"]) == []


def test_a_text_is_embedded_once_even_across_a_kill(text, computed, tmp_path):
    texts = [f"text {n} " * (1 + n % 20) for n in range(100)] * 2 + [""]
    cache, heard = tmp_path / "vectors.db", []

    def killed(done, total):
        if done > 50:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        text.texts(texts, cache, killed)
    assert 0 < sum(computed) < 100
    vectors, cut = Embedder(text.spec).texts(texts, cache, lambda *counts: heard.append(counts))
    assert sum(computed) == 100
    assert heard == sorted(heard)
    assert heard[-1] == (201, 201)
    again, cut_again = Embedder(text.spec).texts(texts[::-1], cache)
    assert sum(computed) == 100
    assert cut_again == cut > 0
    np.testing.assert_array_equal(again[::-1], vectors)
    np.testing.assert_allclose(text.texts(texts[:9])[0], vectors[:9], atol=1e-5)
    assert b"text 1" not in cache.read_bytes()
    assert os.name != "posix" or stat.S_IMODE(cache.stat().st_mode) == 0o600

    other = embedder(tiny_text(tmp_path / "other", seed=1))
    assert abs(other.texts(texts[:1], cache)[0] - vectors[:1]).max() > 0.01


def test_images_are_streamed_and_embedded_once(vision, computed, tmp_path):
    def stream():
        yield from photos(150)
        assert computed
        yield from photos(150)

    vectors = vision.images(stream(), 300, tmp_path / "vectors.db")
    np.testing.assert_array_equal(vectors[:150], vectors[150:])
    np.testing.assert_array_equal(vision.images(photos(150), 150, tmp_path / "vectors.db"), vectors[:150])
    assert sum(computed) == 150


def test_images_of_any_mode_and_shape(vision):
    grey = photos(1)[0].convert("L")
    vectors = vision.images([grey, grey.convert("RGB"), Image.new("P", (1, 1)), Image.new("RGB", (1, 50_000))], 4)
    np.testing.assert_array_equal(vectors[0], vectors[1])
    np.testing.assert_allclose(np.linalg.norm(vectors, axis=1), 1, atol=1e-5)


def test_the_path_for_gpus_gives_the_same_vectors(text, vision, monkeypatch):
    larger = embedder("pictures", "images", side=48)  # so that its positions are resized
    expected = text.texts(TEXTS)[0], vision.images(photos(), 4), larger.images(photos(), 4)
    monkeypatch.setattr("hmr_common.encoders.embedder.choose_device", lambda device: "cpu:0")
    monkeypatch.setattr("onnxruntime.InferenceSession", None)
    np.testing.assert_allclose(Embedder(text.spec, held=text.files()).texts(TEXTS)[0], expected[0], atol=1e-5)
    np.testing.assert_allclose(Embedder(vision.spec, "pictures").images(photos(), 4), expected[1], atol=1e-5)
    np.testing.assert_allclose(Embedder(larger.spec, "pictures").images(photos(), 4), expected[2], atol=1e-5)


def test_a_device_that_is_not_there_is_named(text):
    with pytest.raises(InputError, match="cannot run on 'tpu'"):
        Embedder(text.spec, device="tpu").texts(TEXTS)


def test_the_files_serve_a_plain_runtime_and_a_machine_with_no_cache(text, vision, tmp_path, monkeypatch):
    held, expected = text.files(), text.texts(TEXTS)[0]
    encodings = tokenizers.Tokenizer.from_buffer(held["tokenizer.json"]).encode_batch(TEXTS)
    fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
    inputs = {name: np.array([getattr(one, field) for one in encodings]) for name, field in fields.items()}
    np.testing.assert_allclose(
        onnxruntime.InferenceSession(held["encoder.onnx"]).run(None, inputs)[0], expected, atol=1e-5
    )

    held_vision, expected_vision = vision.files(), vision.images(photos(), 4)
    monkeypatch.setenv(converted.CACHE_VARIABLE, str(tmp_path / "empty"))
    offline = Embedder(text.spec, held=held)
    np.testing.assert_allclose(offline.texts(TEXTS)[0], expected, atol=1e-5)
    assert pickle.loads(pickle.dumps(offline)).files() == held
    np.testing.assert_allclose(Embedder(vision.spec, held=held_vision).images(photos(), 4), expected_vision, atol=1e-5)
    assert not (tmp_path / "empty").exists()


def test_held_files_are_not_trusted(text, monkeypatch):
    held = text.files()
    external, custom, unscaled = (onnx.load_from_string(held["encoder.onnx"]) for _ in range(3))
    onnx.external_data_helper.set_external_data(external.graph.initializer[0], "weights.bin")
    custom.graph.node[0].domain = "com.example"
    unscaled.graph.node[-1].op_type = "Mul"
    for changes, message in [
        ({"encoder.onnx": external.SerializeToString()}, "external files"),
        ({"encoder.onnx": custom.SerializeToString()}, "operators that are not allowed"),
        ({"encoder.onnx": unscaled.SerializeToString()}, "longer than 1"),
        ({"encoder.onnx": b"\xff"}, "not an ONNX file"),
        ({"tokenizer.json": b"{}"}, "does not load"),
        ({"recipe.json": b'{"width": 32, "max_length": 1000000}'}, "does not load"),
    ]:
        with pytest.raises(Refused, match=message):
            Embedder(text.spec, held=held | changes).texts(TEXTS)
    with pytest.raises(Refused, match=r"has no recipe\.json"):
        Embedder(text.spec, held={"../recipe.json": held["recipe.json"]}).texts(TEXTS)
    with pytest.raises(Refused, match="31 finite numbers"):
        Embedder(text.spec.but(width=31), held=held).texts(TEXTS)


def test_a_held_encoder_has_a_deadline(text, monkeypatch):
    def at_once(watchdog, stop, seconds):
        stop()
        return nullcontext()

    monkeypatch.setattr(Watchdog, "watching", at_once)
    with pytest.raises(Refused, match=f"over {limits.SCORING_SECONDS:g} s"):
        Embedder(text.spec, held=text.files()).texts(TEXTS)


def test_another_encoder_is_refused_with_both_digests(text, tmp_path):
    text.texts(TEXTS, tmp_path / "vectors.db")
    edit(tiny_text(tmp_path / "settings") / "tokenizer_config.json", do_lower_case=False)
    for folder in (tmp_path / "settings", tiny_text(tmp_path / "weights", seed=1)):
        found = origins.find(str(folder)).digest
        with pytest.raises(InputError, match=f"{folder.name} has .*{found[:16]}.*words .*{text.spec.digest[:16]}"):
            Embedder(text.spec, str(folder)).texts(TEXTS, tmp_path / "vectors.db")


def test_a_name_from_a_model_file_is_never_a_path(text, tmp_path, monkeypatch):
    monkeypatch.setenv(converted.CACHE_VARIABLE, str(tmp_path / "empty"))
    for name in ("words", "./words", str(tmp_path / "words")):
        with pytest.raises(InputError, match="--encoder FOLDER"):
            Embedder(text.spec.but(name=name)).texts(TEXTS)

    def unreachable(*arguments, **options):
        raise ConnectionError("no route")

    tiny_text(tmp_path / "owner" / "words")
    monkeypatch.setattr("huggingface_hub.snapshot_download", unreachable)
    with pytest.raises(HmrError, match=r"cannot download the encoder owner/words \(no route\).*--encoder FOLDER"):
        Embedder(text.spec.but(name="owner/words")).texts(TEXTS)


def test_wrong_encoders_get_clear_messages(text, vision, tmp_path):
    pickled = tiny_text(tmp_path / "pickled")
    (pickled / "model.safetensors").rename(pickled / "pytorch_model.bin")
    edit(tiny_text(tmp_path / "remote") / "config.json", auto_map={"AutoModel": "theirs.Model"})
    write_json(tiny_text(tmp_path / "module") / "modules.json", [{"type": "theirs.Module", "path": ""}])
    for arguments, message in [
        (("words", "images"), "made for text"),
        (("pictures", "prose"), "made for images"),
        (("words", "prose", 112), "image size has no meaning"),
        (("nowhere", "prose"), "neither a folder nor a Hugging Face name"),
        (("pickled", "prose"), "no model.safetensors"),
        (("remote", "prose"), "code of its own"),
        (("module", "prose"), "code of its own"),
    ]:
        with pytest.raises(InputError, match=message):
            describe(*arguments)
    with pytest.raises(InputError, match="reads images, not prose"):
        vision.texts(TEXTS)


def test_a_missing_extra_is_named(text, monkeypatch):
    monkeypatch.setattr(extras, "find_spec", lambda module: None)
    with pytest.raises(InputError, match=r"needs tokenizers.*hmr-multiparty\[encoders\]"):
        text.texts(TEXTS)


def test_parties_that_start_at_once_convert_once(text, tmp_path, monkeypatch):
    held, calls = text.files(), []

    def slowly(name, target, **order):
        calls.append(name)
        for file, content in held.items():
            time.sleep(0.05)
            Path(target, file).write_bytes(content)

    monkeypatch.setenv(converted.CACHE_VARIABLE, str(tmp_path / "empty"))
    monkeypatch.setattr(converted, "_ask_child", slowly)
    (converted.place(text.spec.digest, "prose", 0).with_suffix(".part") / "converted").mkdir(parents=True)
    with ThreadPoolExecutor(9) as parties:
        assert list(parties.map(lambda _: describe("words", "prose"), range(9))) == [text.spec] * 9
    assert calls == ["words"]

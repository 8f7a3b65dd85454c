"""Each kind of file and folder gives the scores that its own library gives, or says what it is and what to do."""

import importlib.util
import re
from pathlib import Path

import catboost
import lightgbm
import numpy as np
import pytest
import safetensors.torch
import torch
from sklearn.linear_model import LogisticRegression
from torch import nn

import hmr
from hmr_common.settings import anchored
from hmr_party.importers.keras_file import import_keras
from tests.support.brought import bring, digit_images, fitted, party_with, scores_of
from tests.support.data import simulate, three
from tests.support.patients import patients, with_categories

X, Y = digit_images()
PLANES = torch.tensor(X[:, None] / 255).float()
NETWORKS = """
from torch import nn

def build():
    return nn.Sequential(nn.Flatten(), nn.Dropout(0.1), nn.Linear(64, 5))

def sized(shape, classes):
    return build()
"""


@pytest.fixture
def network():
    Path("digit_networks.py").write_text(NETWORKS)
    torch.manual_seed(0)
    return fitted(nn.Sequential(nn.Flatten(), nn.Dropout(0.1), nn.Linear(64, 5)), PLANES, Y)


@pytest.mark.parametrize(
    ("file", "save"),
    [
        ("net.pt2", lambda network, file: torch.export.save(torch.export.export(network, (PLANES[:2],)), file)),
        ("traced.pt", lambda network, file: torch.jit.trace(network, PLANES).save(file)),
        ("whole.pth", torch.save),
    ],
)
def test_a_torch_file(network, file, save):
    save(network, file)
    np.testing.assert_allclose(bring(file, X, Y).published(), scores_of(network, PLANES), atol=1e-4)


@pytest.mark.parametrize("factory", ["build", "sized"])
@pytest.mark.parametrize("file", ["weights.safetensors", "weights.pt", "checkpoint.pth"])
def test_weights_with_a_factory(network, factory, file):
    safetensors.torch.save_file(network.state_dict(), "weights.safetensors")
    torch.save(network.state_dict(), "weights.pt")
    torch.save({"epoch": 3, "state_dict": nn.DataParallel(network).state_dict()}, "checkpoint.pth")
    brought = bring(f"digit_networks.py:{factory}", X, Y, weights=file)
    np.testing.assert_allclose(brought.published(), scores_of(network, PLANES), atol=1e-4)


def test_torch_files_that_cannot_work(network):
    torch.save(nn.Linear(3, 2).state_dict(), "weights.pt")
    with pytest.raises(hmr.InputError, match=r'holds a dictionary.* and `weights = "weights.pt"`'):
        bring("weights.pt", X, Y)
    with pytest.raises(hmr.InputError, match=r"another network .* lacks '2.bias', '2.weight'"):
        bring("digit_networks.py:build", X, Y, weights="weights.pt")
    with pytest.raises(hmr.InputError, match="needs the code that builds their network"):
        bring("cnn", X, Y, weights="weights.pt")
    torch.export.save(torch.export.export(network.train(), (PLANES[:2],)), "training.pt2")
    with pytest.raises(hmr.InputError, match="exported in training mode"):
        bring("training.pt2", X, Y)


@pytest.mark.parametrize(
    ("file", "message"),
    [
        ("a.safetensors", "is a file of weights alone. Give the code"),
        ("a.tflite", "is a TensorFlow model. Convert it to ONNX"),
        ("a.py", "as in `a.py:build`"),
        ("a.xyz", "is no kind of model that HMR knows. It reads .joblib"),
        ("a.pt", "cannot load a.pt as a torch file"),
        ("a.txt", "not a whole model that LightGBM's"),
        ("a.cbm", "cannot load a.cbm as a CatBoost model"),
    ],
)
def test_any_other_file_is_told_what_it_is(file, message):
    Path(file).write_text("no model")
    with pytest.raises(hmr.InputError, match=re.escape(message)):
        bring(file, X, Y)


@pytest.mark.parametrize("classes", [2, 3])
def test_lightgbms_own_file(classes):
    x, y = patients(classes=classes)
    read = with_categories(x)[["ward", "body mass", "dose"]]
    model = lightgbm.LGBMClassifier(n_estimators=8, n_jobs=1, verbose=-1).fit(read, y)
    model.booster_.save_model("model.txt")
    Path("from-windows.model").write_bytes(Path("model.txt").read_bytes().replace(b"\n", b"\r\n"))
    for given in ("model.txt", "from-windows.model", model.booster_):
        np.testing.assert_allclose(bring(given, x, y).published(), model.predict_proba(read), atol=1e-4)


def test_catboosts_own_file():
    x, y = patients(classes=3)
    read, labels = x[["body mass", "dose"]], np.array(["well", "ill", "critical"])[y]
    options = {"iterations": 8, "thread_count": 1, "verbose": False, "allow_writing_files": False}
    (model := catboost.CatBoostClassifier(**options).fit(read, labels)).save_model("model.cbm")
    np.testing.assert_allclose(bring("model.cbm", x, labels).published(), model.predict_proba(read), atol=1e-4)
    catboost.CatBoostRegressor(**options).fit(read, y).save_model("regression.cbm")
    with pytest.raises(hmr.InputError, match="'RMSE', which gives no probabilities"):
        bring("regression.cbm", x, y)


@pytest.mark.skipif(not importlib.util.find_spec("keras"), reason="needs the extra `keras`")
def test_a_keras_file_declares_its_layout_and_range():
    keras, x = import_keras(), X[..., None].astype(np.float32)
    keras.utils.set_random_seed(0)
    layers = keras.layers
    steps = [layers.Rescaling(1 / 255), layers.RandomRotation(0.02), layers.Conv2D(8, 3, padding="same")]
    steps += [layers.BatchNormalization(momentum=0.5), layers.ReLU(), layers.MaxPool2D(), layers.Flatten()]
    model = keras.Sequential([keras.Input((8, 8, 1)), *steps, layers.Dropout(0.2), layers.Dense(5, "softmax")])
    model.compile(keras.optimizers.Adam(0.02), "sparse_categorical_crossentropy")
    model.fit(x, Y, epochs=3, verbose=0)
    model.save("net.keras")
    np.testing.assert_allclose(bring("net.keras", X, Y).published(), model.predict(x, verbose=0), atol=1e-4)


def test_mlflow_folders(network, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    model = LogisticRegression(max_iter=300).fit(x := X.reshape(len(Y), -1) / 255, Y)
    pytest.importorskip("mlflow.sklearn").save_model(model, "linear-model", pip_requirements=[])
    np.testing.assert_allclose(bring("linear-model", X, Y).published(), model.predict_proba(x), atol=1e-4)
    example = PLANES[:2].numpy()
    pytest.importorskip("mlflow.pytorch").save_model(network, "network", pip_requirements=[], input_example=example)
    np.testing.assert_allclose(bring("network", X, Y).published(), scores_of(network, PLANES), atol=1e-4)


def test_a_hugging_face_model_of_text_is_sent_to_the_encoder_setting():
    Path("bert").mkdir()
    Path("bert/config.json").write_text('{"model_type": "bert", "architectures": ["BertForSequenceClassification"]}')
    with pytest.raises(hmr.InputError, match=r"holds a BertForSequenceClassification.* give it as `encoder`"):
        bring("bert", X, Y)


def test_a_folder_or_weights_are_found_beside_the_settings_and_may_not_change_within_a_run():
    Path("site/vit").mkdir(parents=True)
    Path("site/vit/config.json").write_text("{}")
    found = anchored({"model": "vit", "weights": "w.pt"}, Path("site"))
    assert found == {"model": str(Path("site/vit")), "weights": str(Path("site/w.pt"))}
    assert anchored({"model": "cnn"}, Path("site")) == {"model": "cnn"}
    before = party_with("site/vit", X, Y).fixed_settings()
    Path("site/vit/model.safetensors").write_text("new")
    assert party_with("site/vit", X, Y).fixed_settings()["model"] != before["model"]


def test_a_boosters_own_file_is_trained_again_or_says_that_it_cannot_be():
    xgboost = pytest.importorskip("xgboost")
    parties = {name: rows.assign(d=rows["a"].where(rows["b"] > 0)) for name, rows in three().items()}
    x, y = parties["north"].drop(columns="label"), parties["north"]["label"] == "delta"
    xgboost.XGBClassifier(n_estimators=3).fit(x, y).save_model("north.json")
    lightgbm.LGBMClassifier(n_estimators=3, verbose=-1).fit(x, y).booster_.save_model("north.txt")

    def again(file):
        north = hmr.Party(parties["north"], model=file, classes=["alpha", "delta"], trained=False)
        return simulate(parties | {"north": north}, label="label", budget=0)

    assert again("north.json").accuracy > 0.8
    with pytest.raises(hmr.InputError, match="cannot be trained again"):
        again("north.txt")

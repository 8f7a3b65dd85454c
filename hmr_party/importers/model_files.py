"""The kinds of file and folder that hold a model: how each is recognised, and how it is loaded or why it cannot be."""

import importlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hmr_common.errors import InputError
from hmr_common.extras import require
from hmr_party.importers.sorts import is_a, is_exported
from hmr_party.plugins.user_code import blaming, load_object

_AS_ONNX = "Convert it to ONNX, and give that file with `classes`"
_WITH_A_FACTORY = (
    'Give the code that builds the network too, as in `model = "networks.py:build"` and `weights = "{name}"`'
)


@dataclass(frozen=True)
class Kind:
    name: str
    suffixes: tuple[str, ...] = ()
    start: bytes = b""  # of a file of this kind, whatever its suffix
    marker: str = ""  # a file in a folder of this kind
    loader: str = ""  # as `module:function` in this package, so that its library is imported only on use
    extra: str = ""
    library: str = ""  # which that extra installs, if it has another name
    remedy: str = ""  # for a kind that cannot be loaded


KINDS = (
    Kind("a pickle", (".joblib", ".pkl", ".pickle"), loader="model_files:load_pickle"),
    Kind("an ONNX model", (".onnx",), loader="onnx_file:load_onnx"),
    Kind("a torch file", (".pt", ".pth", ".pt2", ".ts", ".torchscript", ".ckpt"), loader="torch_files:load_torch"),
    Kind("a Keras model", (".keras", ".h5", ".hdf5"), loader="keras_file:load_keras", extra="keras"),
    Kind("an XGBoost model", (".json", ".ubj"), loader="booster_files:load_xgboost", extra="xgboost"),
    Kind("a LightGBM model", (".txt",), b"tree", loader="booster_files:load_lightgbm", extra="lightgbm"),
    Kind("a CatBoost model", (".cbm",), b"CBM1", loader="booster_files:load_catboost", extra="catboost"),
    Kind("an MLflow model", marker="MLmodel", loader="model_folders:load_mlflow", extra="mlflow"),
    Kind(
        "a Hugging Face model",
        marker="config.json",
        loader="model_folders:load_hugging_face",
        extra="encoders",
        library="transformers",
    ),
    Kind("a file of weights alone", (".safetensors",), remedy=_WITH_A_FACTORY),
    Kind("a TensorFlow model", (".pb", ".tflite"), marker="saved_model.pb", remedy=f"{_AS_ONNX}, or save it as .keras"),
    Kind("a skops file", (".skops",), remedy="Load it with skops, and save it with joblib"),
    Kind("a model of R's", (".rds", ".rda", ".rdata"), remedy=f"{_AS_ONNX}, or use a booster's own format"),
    Kind("a PMML or Core ML model", (".pmml", ".mlmodel"), remedy=_AS_ONNX),
    Kind("Python code", (".py",), remedy="Name the factory or the model in it, as in `{name}:build`"),
)


def load_pickle(path: Path) -> Any:
    return load_object(str(path))


def _kind_of(path: Path) -> Kind | None:
    if path.is_dir():
        return next((kind for kind in KINDS if kind.marker and (path / kind.marker).is_file()), None)
    with path.open("rb") as file:
        start = file.read(8)
    by_start = (kind for kind in KINDS if kind.start and start.startswith(kind.start))
    return next(by_start, next((kind for kind in KINDS if path.suffix.lower() in kind.suffixes), None))


def load(path: Path) -> Any:
    """Load a model with its library's own loader."""
    if not path.exists():
        raise InputError(f"there is no model file {path}")
    with blaming(f"cannot read {path}"):
        kind = _kind_of(path)
    if kind is None:
        taken = [" ".join(kind.suffixes) or f"a folder with {kind.marker}" for kind in KINDS if kind.loader]
        raise InputError(f"{path} is no kind of model that HMR knows. It reads {', '.join(taken)}")
    if not kind.loader:
        raise InputError(f"{path} is {kind.name}. {kind.remedy.format(name=path.name)}")
    if kind.extra:
        require(kind.extra, f"{path} is {kind.name}, and", kind.library or kind.extra)
    module, _, function = kind.loader.partition(":")
    with blaming(f"cannot load {path} as {kind.name}"):
        return getattr(importlib.import_module(f"{__package__}.{module}"), function)(path)


def adapted(model: Any, name: str, trained: bool | None) -> Any:
    """Give a library's object in a form that a learner takes, whether it came from a file, a folder or code."""
    if is_exported(model):
        from hmr_party.importers.torch_files import program_as_onnx

        return program_as_onnx(model)
    if is_a(model, "keras", "Model") and trained is not False:
        from hmr_party.importers.keras_file import keras_as_onnx

        return keras_as_onnx(model)
    if is_a(model, "xgboost", "Booster"):
        from hmr_party.importers.booster_files import load_xgboost

        return load_xgboost(model.save_raw(), name)
    if is_a(model, "lightgbm", "Booster") and not hasattr(model, "predict_proba"):
        from hmr_party.importers.booster_files import lightgbm_from

        return lightgbm_from(model.model_to_string(), name)
    if isinstance(model, Mapping):
        raise InputError(f"{name} holds a dictionary, as a file of weights does. {_WITH_A_FACTORY.format(name=name)}")
    return model

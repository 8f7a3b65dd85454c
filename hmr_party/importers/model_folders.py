"""The folders that Hugging Face's `save_pretrained` and MLflow's `save_model` write."""

import importlib
import os
import re
from pathlib import Path
from typing import Any

from PIL import Image

from hmr_common.errors import InputError, listing
from hmr_common.settings import Expects
from hmr_party.importers.sorts import is_onnx

_FLAVOURS = ("sklearn", "xgboost", "lightgbm", "catboost", "pytorch", "keras", "onnx")


def _processor_settings(folder: Path, channels: int) -> Expects:
    from hmr_common.encoders.preprocessing import image_processor, image_recipe

    if not (folder / "preprocessor_config.json").is_file():
        return Expects()
    recipe = image_recipe(image_processor(folder, side=0), width=0)
    stated = {
        "size": recipe.crop,
        "resize": recipe.resize,
        "interpolation": Image.Resampling(recipe.resample).name.lower(),
        "channels": channels,
        "range": (0, round(255 * recipe.rescale, 6)),
        "mean": recipe.mean[:channels],
        "std": recipe.std[:channels],
    }
    return Expects.parse(stated, f"{folder}'s processor")


def load_hugging_face(folder: Path) -> Any:
    """Give an image classifier, with its labels and what its processor does. No code in the folder is run."""
    import torch
    import transformers

    from hmr_common.encoders.networks import LOADING

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    local: dict[str, Any] = {"local_files_only": True, "trust_remote_code": False}
    config = transformers.AutoConfig.from_pretrained(folder, **local)
    names = config.architectures or [config.model_type]
    if not any("ForImageClassification" in name for name in names):
        raise InputError(
            f"{folder} holds a {names[0]}, and of Hugging Face's models only an image classifier can be a party's "
            "`model`. To read texts or images through this one, give it as `encoder`"
        )
    loader = transformers.AutoModelForImageClassification
    with torch.random.fork_rng(devices=[]):
        model, found = loader.from_pretrained(folder, output_loading_info=True, **local, **LOADING)
    if lacking := [name for name in found["missing_keys"] if not name.endswith("num_batches_tracked")]:
        raise InputError(f"{folder} lacks the weights {listing(sorted(lacking), 3)}; save the trained model again")
    labels = [label for _, label in sorted(config.id2label.items())]
    if not all(re.fullmatch(r"LABEL_\d+", label) for label in labels):  # the library makes up such names
        model.classes_ = labels
    model.hmr_expects = _processor_settings(folder, getattr(config, "num_channels", 3))
    model.hmr_trained = True
    return model


def load_mlflow(folder: Path) -> Any:
    """Give the library's own model. MLflow's generic form has no probabilities, and cannot be exported."""
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
    flavours = importlib.import_module("mlflow.models").Model.load(str(folder / "MLmodel")).flavors
    flavour = next((name for name in _FLAVOURS if name in flavours), None)
    if flavour is None:
        raise InputError(
            f"{folder} is an MLflow model of the flavours {listing(flavours)}, and HMR reads {listing(_FLAVOURS)}. "
            "Give the model inside it, or a `module:factory` for an object with `predict_proba` and `classes_`"
        )
    if flavour == "keras":
        from hmr_party.importers.keras_file import import_keras

        import_keras()
    model = importlib.import_module(f"mlflow.{flavour}").load_model(str(folder.resolve()))
    if is_onnx(model):
        from hmr_party.importers.onnx_file import with_plain_outputs

        return with_plain_outputs(model)
    return model

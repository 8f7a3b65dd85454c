"""From a `model` setting to a learner."""

import inspect
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hmr_common.errors import InputError, listing
from hmr_common.settings import MODEL_SUFFIXES, PartySettings
from hmr_party.importers.xgboost_file import load_xgboost
from hmr_party.learners.base import Learner, Setup
from hmr_party.learners.catalogue import BUILT_IN, is_network
from hmr_party.plugins.user_code import load_object, refuse_exported


def _is_module(model: Any) -> bool:
    return "torch" in sys.modules and isinstance(model, sys.modules["torch"].nn.Module)


def _is_estimator(model: Any) -> bool:
    return not inspect.isclass(model) and (hasattr(model, "predict_proba") or hasattr(model, "fit"))


def _needs_arguments(factory: Any) -> bool:
    parameters = inspect.signature(factory).parameters.values()
    return any(p.default is p.empty and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD) for p in parameters)


def load_model(settings: PartySettings, default: str) -> Any:
    """A built-in learner's name, or the user's object."""
    spec = settings.model or default
    if spec in BUILT_IN:
        return spec
    if spec.endswith(".onnx"):
        from hmr_party.importers.onnx_file import load_onnx

        return load_onnx(Path(spec))
    if spec.endswith((".json", ".ubj")):
        return load_xgboost(Path(spec))
    if ":" not in spec and not spec.endswith(MODEL_SUFFIXES):
        raise InputError(
            f"there is no model {spec!r}. Choose from {listing(BUILT_IN, 20)}, or give module:factory or a "
            f"file ending in {', '.join(MODEL_SUFFIXES)}"
        )
    model = load_object(spec)
    if callable(model) and not _is_module(model) and not _is_estimator(model) and not _needs_arguments(model):
        model = model()
    refuse_exported(model)
    if not (_is_estimator(model) or callable(model)):
        raise InputError(f"{spec} gives a {type(model).__name__}, which has no predict_proba and is no torch module")
    return model


def known_classes(model: Any, settings: PartySettings) -> list[str]:
    """What a trained model can predict, which may be more than the party's rows show."""
    if settings.classes:
        return list(map(str, settings.classes))
    stored = None if settings.trained is False else getattr(model, "classes_", None)
    return [] if stored is None else list(map(str, stored))


def known_categories(model: Any, columns: Sequence[str]) -> dict[str, list[Any]]:
    """The categories that a trained estimator was fitted on, by column key."""
    if not _is_estimator(model) or _is_module(model):
        return {}
    from hmr_party.importers import estimator

    return estimator.known_categories(model, columns)


def can_retrain(model: Any) -> bool:
    return isinstance(model, str) or hasattr(model, "fit") or (callable(model) and not _is_estimator(model))


def is_costly(model: Any) -> bool:
    """Whether it is, or builds, a network."""
    if isinstance(model, str):
        return is_network(model)
    return _is_module(model) or (callable(model) and not _is_estimator(model))


def make_learner(model: Any, setup: Setup) -> Learner:
    if isinstance(model, str):
        return BUILT_IN[model](setup)
    if type(model).__name__ == "ModelProto":
        from hmr_party.importers.onnx_file import OnnxFile

        return OnnxFile(setup, model)
    if _is_estimator(model) and not _is_module(model):
        from hmr_party.importers.estimator import Estimator

        return Estimator(setup, model)
    from hmr_party.importers.module import Module

    return Module(setup, model)

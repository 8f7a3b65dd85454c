"""From a `model` setting to a learner."""

import inspect
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hmr_common.errors import InputError, listing
from hmr_common.settings import PartySettings, names_a_file
from hmr_party.importers import model_files
from hmr_party.importers.sorts import is_estimator, is_exported, is_module, is_onnx
from hmr_party.learners.base import Learner, Setup
from hmr_party.learners.catalogue import BUILT_IN, is_network
from hmr_party.plugins.user_code import blaming, load_object


def _is_factory(model: Any) -> bool:
    return callable(model) and not is_module(model) and not is_estimator(model) and not is_exported(model)


def _needs_arguments(factory: Any) -> bool:
    parameters = inspect.signature(factory).parameters.values()
    return any(p.default is p.empty and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD) for p in parameters)


def is_own(settings: PartySettings) -> bool:
    """Whether the party gives a model of its own."""
    return settings.model is not None and settings.model not in BUILT_IN


def load_model(settings: PartySettings, default: str) -> Any:
    """A built-in learner's name, or the user's object."""
    spec = settings.model or default
    if spec in BUILT_IN:
        if settings.weights:
            raise InputError('`weights` needs the code that builds their network, as in `model = "networks.py:build"`')
        return spec
    if names_a_file(spec) or Path(spec).exists():
        model = model_files.load(Path(spec))
    elif ":" in spec:
        model = load_object(spec)
    else:
        raise InputError(
            f"there is no model {spec!r}. Choose from {listing(BUILT_IN, 20)}, or give module:factory, or the path "
            "of a model's file or folder"
        )
    with blaming(f"cannot load {spec}"):
        if _is_factory(model) and not _needs_arguments(model):
            model = model()
        if settings.weights:
            from hmr_party.importers.torch_files import with_weights

            model = with_weights(model, Path(settings.weights))
        model = model_files.adapted(model, spec, settings.trained)
    if not (is_estimator(model) or is_onnx(model) or callable(model)):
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
    if not is_estimator(model):
        return {}
    from hmr_party.importers import estimator

    return estimator.known_categories(model, columns)


def can_retrain(model: Any) -> bool:
    return isinstance(model, str) or hasattr(model, "fit") or is_module(model) or _is_factory(model)


def is_costly(model: Any) -> bool:
    """Whether it is, or builds, a network."""
    if isinstance(model, str):
        return is_network(model)
    return is_module(model) or _is_factory(model)


def make_learner(model: Any, setup: Setup) -> Learner:
    if isinstance(model, str):
        return BUILT_IN[model](setup)
    if is_onnx(model):
        from hmr_party.importers.onnx_file import OnnxFile

        return OnnxFile(setup, model)
    if is_estimator(model):
        from hmr_party.importers.estimator import Estimator

        return Estimator(setup, model)
    from hmr_party.importers.module import Module

    return Module(setup, model)

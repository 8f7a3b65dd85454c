"""The built-in learners by name. A new one is one file, and one line in `BUILT_IN`."""

import importlib
from collections.abc import Callable

from hmr_party.learners.base import Learner, Setup


def _classical(module: str, name: str) -> Callable[[Setup], Learner]:
    # Imported on use, so that a party with a forest never loads torch.
    return lambda setup: getattr(importlib.import_module(f"{__package__}.{module}"), name)(setup)


def _network(name: str) -> Callable[[Setup], Learner]:
    return lambda setup: importlib.import_module(f"{__package__}.network").Network(setup, name)


BUILT_IN: dict[str, Callable[[Setup], Learner]] = {
    "logistic": _classical("logistic", "Logistic"),
    "linear": _classical("linear", "Linear"),
    "svm": _classical("svm", "Svm"),
    "forest": _classical("forest", "Forest"),
    "blend": _classical("blend", "Blend"),
    "boosting": _classical("boosting", "Boosting"),
    "mlp": _network("mlp"),
    "cnn": _network("cnn"),
    **{
        f"paper-{name}": _network(f"paper-{name}")
        for name in ("fashion", "latin", "hiragana", "devanagari", "katakana")
    },
}


def is_network(name: str) -> bool:
    return name in BUILT_IN and (name in ("mlp", "cnn") or name.startswith("paper-"))

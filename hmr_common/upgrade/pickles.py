"""Pickles name classes by their modules, and some of those have moved or gone."""

import io
import pickle
from typing import Any

from hmr_common.errors import InputError

# The modules for users' own models, which were among the built-in learners up to format 4.
_IMPORTERS = "boosters catboost_models estimator fitted module onnx_file raw refitting stand_in typed wrappers"
_MOVED = {f"hmr_party.learners.{name}": f"hmr_party.importers.{name}" for name in _IMPORTERS.split()}
_VIEWS = {
    "FlatPixels": "hmr_common.kinds.image",
    "Planes": "hmr_common.kinds.image",
    "TableEncoder": "hmr_common.kinds.table_encoder",
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module == "hmr_party.learners.encoders":
            module = _VIEWS[name]
        return super().find_class(_MOVED.get(module, module), name)


def checkpoint(content: bytes) -> Any:
    """Load a party's own checkpoint, of any format."""
    return _Unpickler(io.BytesIO(content)).load()


class _Unused:
    """It stands for a class whose objects are made again from the model's parts."""


def class_in_parts(name: str) -> type:
    """A pickled model of format 1 looks for these in `hmr_common.model.parts`."""
    if name not in ("Head", "Source"):
        raise AttributeError(name)
    return _Unused


def model_parts(state: dict[str, Any]) -> tuple[bytes, dict[str, bytes]]:
    """Give the index and the parts of a pickled model of format 1, which holds its objects and no model.hmr."""
    parts: dict[str, bytes] = state["_combiner"].bundle.parts
    for part in parts.values():
        if part.startswith(b'{"format":1,"schema_digest":'):
            return part, parts
    raise InputError("the pickled model is damaged")

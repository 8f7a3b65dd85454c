"""Pickling a user's own objects, for that user's party. These pickles never reach the network."""

import io
import sys
import warnings
from typing import Any

import cloudpickle


def _load_script(content: bytes) -> Any:
    import torch

    with warnings.catch_warnings(action="ignore"):  # torch calls TorchScript deprecated, which its owner has heard
        return torch.jit.load(io.BytesIO(content), map_location="cpu")


def _same(value: Any) -> Any:
    return value


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        """TorchScript has a format of its own, and a compiled module is stored as the module that it wraps."""
        torch = sys.modules.get("torch")
        if torch and isinstance(value, torch.jit.ScriptModule):
            with warnings.catch_warnings(action="ignore"):
                torch.jit.save(value, file := io.BytesIO())
            return _load_script, (file.getvalue(),)
        if torch and isinstance(value, torch.nn.Module) and hasattr(value, "_orig_mod"):
            return _same, (value._orig_mod,)
        return super().reducer_override(value)


def pickled(value: Any) -> bytes:
    """As `cloudpickle.dumps`, also for the torch modules that it cannot hold, wherever they are within the value."""
    _Pickler(file := io.BytesIO()).dump(value)
    return file.getvalue()

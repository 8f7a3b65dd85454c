"""The sorts of object that a user's model can be. Asking loads no library."""

import inspect
import sys
from typing import Any


def is_a(model: Any, module: str, name: str) -> bool:
    """Whether it is an instance of that class. No object can be one until the class's module is loaded."""
    return isinstance(model, getattr(sys.modules.get(module), name, ()))


def is_module(model: Any) -> bool:
    return is_a(model, "torch.nn", "Module")


def is_onnx(model: Any) -> bool:
    return is_a(model, "onnx", "ModelProto")


def is_exported(model: Any) -> bool:
    """Whether it is a program from `torch.export`, or such a program's module."""
    return is_a(model, "torch.export", "ExportedProgram") or (is_module(model) and hasattr(model, "range_constraints"))


def is_estimator(model: Any) -> bool:
    is_instance = not inspect.isclass(model) and not is_module(model)
    return is_instance and (hasattr(model, "predict_proba") or hasattr(model, "fit"))

"""Loading what a party's own operator supplies. Nothing from the network ever comes through here."""

import importlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce
from pathlib import Path
from typing import Any

from hmr_common.errors import HmrError, InputError
from hmr_common.settings import MODEL_SUFFIXES


@contextmanager
def blaming(what: str) -> Iterator[None]:
    """Users' code and options can fail in any way. Say whose failure it is."""
    try:
        yield
    except (HmrError, MemoryError):
        raise
    except Exception as error:
        raise InputError(f"{what}: {type(error).__name__}: {error}") from error


def load_object(spec: str) -> Any:
    """`package.module:name`, `path/to/file.py:name`, or a cloudpickle or joblib file."""
    with blaming(f"cannot load {spec}"):
        if str(Path.cwd()) not in sys.path:
            sys.path.append(str(Path.cwd()))
        if spec.endswith(MODEL_SUFFIXES):
            import joblib

            sys.path.append(str(Path(spec).parent))
            return joblib.load(spec)
        module, _, name = spec.rpartition(":")
        if module.endswith(".py"):
            sys.path.insert(0, str(Path(module).resolve(strict=True).parent))
            module = Path(module).stem
        return reduce(getattr, name.split("."), importlib.import_module(module))

"""Loading what a party's own operator supplies. Nothing from the network ever comes through here."""

import importlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce
from pathlib import Path
from types import ModuleType
from typing import Any

from hmr_common.errors import HmrError, InputError
from hmr_common.settings import names_a_file

# For each folder of users' code, its modules that are set aside while another folder's have their names.
_set_aside: dict[Path, dict[str, ModuleType]] = {}


@contextmanager
def blaming(what: str) -> Iterator[None]:
    """Users' code and options can fail in any way. Say whose failure it is."""
    try:
        yield
    except (HmrError, MemoryError):
        raise
    except Exception as error:
        raise InputError(f"{what}: {type(error).__name__}: {error}") from error


def _folder_of(name: str) -> Path | None:
    """Where the module or package of that name was imported from, if it was."""
    spec = getattr(sys.modules.get(name), "__spec__", None)
    place = spec and next(iter(spec.submodule_search_locations or ()), spec.has_location and spec.origin)
    return Path(place).parent.resolve() if place else None


def _set_rivals_aside(folder: Path, wanted: str) -> None:
    """Modules from other folders of users' code that have the names of this folder's. A library's are left alone."""
    for name in {path.stem for path in folder.iterdir() if path.suffix == ".py" or path.is_dir()}:
        other = _folder_of(name)
        if other is None or other == folder or any(map(other.is_relative_to, (sys.prefix, sys.base_prefix))):
            continue
        if other in _set_aside or name == wanted:
            for module in [module for module in sys.modules if module.partition(".")[0] == name]:
                _set_aside.setdefault(other, {})[module] = sys.modules.pop(module)


def use_folder_of(spec: str | None) -> None:
    """Let imports and pickles mean the modules beside this file. Parties in one process may each have a `model.py`."""
    is_pickle = bool(spec and names_a_file(spec))
    file = Path(spec if spec and is_pickle else (spec or "").rpartition(":")[0])
    if not (is_pickle or file.suffix == ".py") or not file.is_file():
        return
    folder = file.resolve().parent
    own = _set_aside.setdefault(folder, {})
    _set_rivals_aside(folder, file.stem)
    sys.modules.update(own)
    own.clear()
    # A pickle's folder goes ahead of the other parties' folders only, so that it hides no library.
    rivals = [place for place, entry in enumerate(sys.path) if Path(entry) in _set_aside]
    place = min(rivals, default=len(sys.path)) if is_pickle else 0
    sys.path[place:] = [str(folder), *(entry for entry in sys.path[place:] if entry != str(folder))]


def load_object(spec: str) -> Any:
    """`package.module:name`, `path/to/file.py:name`, or a cloudpickle or joblib file."""
    with blaming(f"cannot load {spec}"):
        if str(Path.cwd()) not in sys.path:
            sys.path.append(str(Path.cwd()))
        use_folder_of(spec)
        if names_a_file(spec):
            import joblib

            return joblib.load(spec)
        module, _, name = spec.rpartition(":")
        if module.endswith(".py"):
            module = Path(module).resolve(strict=True).stem
        return reduce(getattr, name.split("."), importlib.import_module(module))

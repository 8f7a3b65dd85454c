"""What the reader of a file format is given, and what is said when a file or a flag is of no use."""

import importlib
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hmr_common.errors import HmrError, InputError
from hmr_common.settings import Reading

_FLAGS = {
    "types": "--type",
    "labels": "--relabel",
    "day_first": "--day-first or --month-first",
    "recode": "`recode`",
    "key": "`key`",
}


@dataclass(frozen=True)
class Opening:
    """With `plainly`, no row has a say in where the table is or in which rows it has, and no row stops the reader."""

    path: Path
    reading: Reading
    known: Collection[str]  # names that the table is expected to have
    notes: list[str]  # for remarks on what was skipped or assumed
    plainly: bool = False


@contextmanager
def naming(source: object) -> Iterator[None]:
    """A library lets through whatever a damaged file causes. Say which file it was."""
    try:
        yield
    except HmrError:
        raise
    except MemoryError:
        raise InputError(f"there is not enough memory to read {source}; split it into smaller files") from None
    except Exception as error:
        cause = error.strerror if isinstance(error, OSError) and error.strerror else f"{type(error).__name__}: {error}"
        raise InputError(f"cannot read {source} ({cause}); if it is damaged, save it again") from error


def optional_reader(module: str, path: Path, what: str) -> Any:
    """A package from the extra `formats`."""
    try:
        return importlib.import_module(module)
    except ImportError:
        raise InputError(
            f"{path} is {what}, which needs {module}: pip install 'hmr-multiparty[formats]', or save it as CSV"
        ) from None


def note_unused(reading: Reading, settings: Iterable[str], why: str, notes: list[str]) -> None:
    """Name those of the settings that are given. It is no error, since one flag may speak for several files."""
    fields = type(reading).model_fields
    given = [
        _FLAGS.get(name, f"--{name.replace('_', '-')}")
        for name in settings
        if name in fields and getattr(reading, name) != fields[name].get_default(call_default_factory=True)
    ]
    if given:
        notes.append(f"{why}, so {', '.join(given)} {'has' if len(given) == 1 else 'have'} no effect on it")

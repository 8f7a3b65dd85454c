"""What each process of HMR's own does before it imports anything large. A caller's process is left alone."""

import atexit
import gc
import os
import sys
from collections.abc import Iterable

_OBJECTS_BETWEEN_COLLECTIONS = 100_000
_TEXT_TABLES = (".csv", ".tsv")


def start_lightly() -> None:
    # Imports make objects that all stay alive. Searching those for garbage takes a fifth of a short process's time.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)  # Python would search them once more as it ends
    # OpenBLAS's threads wait for work by spinning, for 2 to this power of cycles. They begin as it is imported.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")


class _WithoutPandas:
    def find_spec(self, name: str, *others: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError("this command does without pandas", name=name)


def will_read_only(sources: Iterable[object]) -> None:
    """pyarrow imports pandas wherever it can, which takes a fifth of a short command's time. Text needs none of it."""
    if all(str(source).endswith(_TEXT_TABLES) for source in sources):
        sys.meta_path.insert(0, _WithoutPandas())

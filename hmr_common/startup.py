"""What each process of HMR's own does before it imports anything large. A caller's process is left alone."""

import atexit
import gc

_OBJECTS_BETWEEN_COLLECTIONS = 20_000


def spare_the_collector() -> None:
    """Imports make objects that all stay alive. Searching those for garbage takes a fifth of a short process's time."""
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)  # Python would search them once more as it ends

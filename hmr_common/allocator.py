"""How much freed memory a process keeps. Only glibc is told; other systems go by their own rules."""

import ctypes
import platform

from hmr_common import limits

_SPARE_BYTES = 512 * limits.MB  # for all the parties of one machine
_MOST_SPARE_BYTES = 128 * limits.MB
_M_ARENA_MAX = -8  # from glibc's malloc.h


def environment(neighbours: int) -> dict[str, str]:
    """For a child of one of so many parties on this machine.

    Left to itself, glibc hands each batch's buffers back to the system, and faults them in again for the next.
    Each arena also reserves address space, and keeps free memory of its own.
    """
    spare = min(_SPARE_BYTES // neighbours, _MOST_SPARE_BYTES)
    return {"MALLOC_ARENA_MAX": "2", "MALLOC_TRIM_THRESHOLD_": str(spare), "MALLOC_MMAP_THRESHOLD_": str(spare // 4)}


def _tell_glibc(function: str, *arguments: int) -> None:
    if platform.libc_ver()[0] == "glibc":
        getattr(ctypes.CDLL(None), function)(*arguments)


def share_one_heap() -> None:
    """glibc gives threads separate heaps, and each would keep the most memory that relayed frames ever took in it."""
    _tell_glibc("mallopt", _M_ARENA_MAX, 1)


def give_back() -> None:
    """Free memory that lies between live blocks is otherwise kept for good, so a process stays at its peak."""
    _tell_glibc("malloc_trim", 0)

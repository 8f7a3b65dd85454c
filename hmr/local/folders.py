"""Output folders. One that holds other work is never written to."""

from pathlib import Path

from hmr_common.errors import InputError
from hmr_common.formats import Stored
from hmr_common.storage import files
from hmr_common.storage.mounts import check_local


def check_free(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file; choose a folder with --out")
    if folder.exists() and any(folder.iterdir()):
        raise InputError(f"{folder} holds other work, which is never overwritten; choose another --out")


def check_usable(folder: Path) -> None:
    """A folder is usable if it is new or empty, or holds a run to resume."""
    check_local(folder)
    if (folder / files.RUN_MARKER).exists():
        Stored.from_bytes(files.read(folder / files.RUN_MARKER), folder / files.RUN_MARKER)
    else:
        check_free(folder)


def claim(folder: Path) -> Path:
    check_usable(folder)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot create {folder}: {error.strerror}") from None
    files.write(folder / files.RUN_MARKER, Stored().to_bytes())
    return folder

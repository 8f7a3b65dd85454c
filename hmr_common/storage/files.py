"""Files that appear whole or not at all, and folders that one process owns."""

import os
import secrets
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from hmr_common.errors import InputError

_LOCK = ".lock"
_STREAMS = (Path("/dev"), Path("/dev/fd"))
RUN_MARKER = ".hmr-run.json"  # in the output folder of `hmr run`


def owner_only_folder(path: Path) -> Path:
    path.mkdir(parents=True, exist_ok=True, mode=0o700)
    path.chmod(0o700)
    return path


@contextmanager
def replacing(path: Path, owner_only: bool = False, durable: bool = True) -> Iterator[Path]:
    """A scratch file that takes the place of `path` if the block ends well."""
    if path.is_char_device() or path.is_fifo() or path.absolute().parent in _STREAMS:
        yield path  # it must never be replaced, as root could do even to /dev/null
        return
    scratch = path.with_name(f".{secrets.token_hex(6)}.part")
    try:
        scratch.touch(0o600 if owner_only else 0o666, exist_ok=False)
    except (FileNotFoundError, NotADirectoryError, PermissionError) as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
    try:
        yield scratch
        if durable:
            _sync(scratch, os.O_RDWR)
        scratch.replace(path)
        if durable and os.name == "posix":
            _sync(path.parent, os.O_RDONLY)
    finally:
        scratch.unlink(missing_ok=True)


def write(path: Path, content: bytes, owner_only: bool = False, durable: bool = True) -> None:
    with replacing(path, owner_only, durable) as scratch:
        scratch.write_bytes(content)


def read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


def _sync(path: Path, flags: int) -> None:
    descriptor = os.open(path, flags)
    try:
        if sys.platform == "darwin":  # there, fsync leaves the data in the drive's own cache
            import fcntl

            with suppress(OSError):  # not every file system has it
                fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
                return
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def owning(folder: Path, patience: float = 3.0) -> Iterator[None]:
    """Keep every other HMR process out of `folder`. The system drops the lock when a process dies."""
    from filelock import FileLock, Timeout  # it is slow to import, and predicting takes no lock

    lock = FileLock(folder / _LOCK, mode=0o600)
    try:
        lock.acquire(timeout=patience)
    except Timeout:
        raise InputError(f"another HMR process is using {folder}; stop it first") from None
    try:
        yield
    finally:
        lock.release()


def is_owned(folder: Path) -> bool:
    """Whether a process is `owning` it now."""
    if not (folder / _LOCK).exists():
        return False
    try:
        with owning(folder, patience=0):
            return False
    except InputError:
        return True

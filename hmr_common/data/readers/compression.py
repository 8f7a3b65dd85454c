"""Compressed files, read as the one file that they hold. Nothing unpacked is written to disk."""

import bz2
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path, PurePosixPath
from typing import IO, Any

from hmr_common import limits
from hmr_common.errors import InputError, listing

_SUFFIXES = (".gz", ".bz2", ".xz", ".zip")
# zipfile raises RuntimeError for a password, and for a method that it lacks.
_DAMAGE = (OSError, EOFError, RuntimeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)


def _open_zip(path: Path) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:
        names = archive.namelist()
        if "[Content_Types].xml" in names:  # a workbook is a zip file too
            return path.open("rb")
        # macOS adds hidden files to an archive.
        files = [name for name in names if not name.endswith("/") and not PurePosixPath(name).name.startswith(".")]
        if len(files) != 1:
            raise InputError(
                f"{path} is not a table that HMR reads: a zip file must hold one table, and this holds "
                f"{listing(files) or 'nothing'}. Unpack it, or save the table as CSV"
            )
        return archive.open(files[0])


_OPENERS: dict[bytes, Callable[[Path], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9](1AY&SY|\x17rE8P)": bz2.open,
    rb"\xfd7zXZ\0": lzma.open,
    rb"PK(\x03\x04|\x05\x06)": _open_zip,
}


def _opener(path: Path) -> Callable[[Path], Any] | None:
    with path.open("rb") as file:
        start = file.read(10)
    return next((opener for mark, opener in _OPENERS.items() if re.match(mark, start)), None)


def unpacked(path: Path) -> IO[bytes]:
    """The file's content as a stream, whether or not it is compressed. Call `check_unpacked` first."""
    opener = _opener(path)
    return opener(path) if opener else path.open("rb")


def seekable(path: Path) -> IO[bytes]:
    """Likewise, for a reader that jumps about: each step back in a compressed stream would unpack it anew."""
    if not _opener(path):
        return path.open("rb")
    with unpacked(path) as file:
        return io.BytesIO(file.read())


def check_unpacked(path: Path) -> None:
    """Refuse a compressed file that is damaged or too large. Only unpacking tells, since a stated size may be wrong."""
    if not _opener(path):
        return
    size = 0
    try:
        with unpacked(path) as file:
            while size <= limits.TABLE_BYTES and (block := file.read(limits.MB)):
                size += len(block)
    except _DAMAGE as error:
        raise InputError(f"{path} is damaged or cannot be unpacked ({error}); copy it again, or unpack it") from None
    if size > limits.TABLE_BYTES:
        raise InputError(f"{path} unpacks to over {limits.TABLE_BYTES // limits.MB} MB, which is the limit")


def bare_suffix(path: Path) -> str:
    """`.csv` for both `a.csv` and `a.csv.gz`."""
    return Path(path.stem if path.suffix.lower() in _SUFFIXES else path).suffix.lower()


def bare_name(path: Path) -> str:
    """`a` for both `a.csv` and `a.csv.gz`."""
    return Path(path.stem).stem if path.suffix.lower() in _SUFFIXES else path.stem

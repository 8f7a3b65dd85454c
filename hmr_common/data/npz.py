"""NumPy archives with arrays `x` and `y`. Nothing in one is unpickled."""

import math
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hmr_common import limits
from hmr_common.archives import check_members
from hmr_common.errors import InputError, Refused, listing


def _check_claim(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> None:
    """NumPy sets aside what an array's header claims before it reads any of it."""
    formats = np.lib.format
    with archive.open(member) as file:
        read_header = (
            formats.read_array_header_1_0 if formats.read_magic(file) == (1, 0) else formats.read_array_header_2_0
        )
        shape, _, dtype = read_header(file)
    # Items of no bytes cost memory too, once they are labels.
    claimed = math.prod(shape) * max(dtype.itemsize, 1)
    if claimed > member.file_size and not dtype.hasobject:
        raise Refused(f"{member.filename!r} claims {claimed:,} bytes and holds {member.file_size:,}, so it is damaged")


def load_npz(path: Path, labelled: bool) -> tuple[NDArray[Any], NDArray[Any] | None]:
    """`x` and `y`. Only with `labelled` is `y` required."""
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > limits.TABLE_BYTES:
                raise InputError(f"{path} unpacks to over {limits.TABLE_BYTES // limits.MB} MB, which is the limit")
            check_members(archive, path.stat().st_size)
            for member in archive.infolist():
                if member.filename.lower().removesuffix(".npy") in ("x", "y"):
                    _check_claim(archive, member)
        with np.load(path, allow_pickle=False) as arrays:
            names = {name.lower(): name for name in arrays.files}
            if "x" not in names or (labelled and "y" not in names):
                raise InputError(f"{path} must hold arrays `x` and `y`; it holds {listing(arrays.files)}")
            x, y = arrays[names["x"]], arrays[names["y"]] if "y" in names else None
    except InputError:
        raise
    except MemoryError:
        raise InputError(f"there is not enough memory to read {path}; split it into smaller files") from None
    except (OSError, ValueError, zipfile.BadZipFile, zlib.error, EOFError, Refused) as error:
        raise InputError(f"cannot read {path} as an .npz of plain arrays: {error}") from None
    if x.ndim < 2 or (y is not None and y.shape not in ((len(x),), (len(x), 1))):
        raise InputError(f"{path}: `x` must hold a row or an image, and `y` one label, for each item")
    return x, None if y is None else y.ravel()

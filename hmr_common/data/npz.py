"""NumPy archives with arrays `x` and `y`. Nothing in one is unpickled."""

import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hmr_common import limits
from hmr_common.errors import InputError, listing


def load_npz(path: Path, labelled: bool) -> tuple[NDArray[Any], NDArray[Any] | None]:
    """`x` and `y`. Only with `labelled` is `y` required."""
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > limits.TABLE_BYTES:
                raise InputError(f"{path} unpacks to over {limits.TABLE_BYTES // limits.MB} MB, which is the limit")
        with np.load(path, allow_pickle=False) as arrays:
            names = {name.lower(): name for name in arrays.files}
            if "x" not in names or (labelled and "y" not in names):
                raise InputError(f"{path} must hold arrays `x` and `y`; it holds {listing(arrays.files)}")
            x, y = arrays[names["x"]], arrays[names["y"]] if "y" in names else None
    except InputError:
        raise
    except (OSError, ValueError, zipfile.BadZipFile, EOFError) as error:
        raise InputError(f"cannot read {path} as an .npz of plain arrays: {error}") from None
    if x.ndim < 2 or (y is not None and y.shape not in ((len(x),), (len(x), 1))):
        raise InputError(f"{path}: `x` must hold a row or an image, and `y` one label, for each item")
    return x, None if y is None else y.ravel()

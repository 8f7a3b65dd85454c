"""NumPy archives of rows or images, and their labels. Nothing in one is unpickled."""

import math
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hmr_common import limits
from hmr_common.data.arrays import one_hot_places
from hmr_common.errors import InputError, Refused, listing
from hmr_common.names import encodable
from hmr_common.storage.archives import check_members

_FAULTS = (OSError, ValueError, zipfile.BadZipFile, zlib.error, EOFError, Refused)


def _array_names(archive: zipfile.ZipFile, split: str) -> tuple[str | None, str | None]:
    """Those of the rows and the labels: our own, MedMNIST's or Keras's, from that split if there is one."""
    names = {name.lower().removesuffix(".npy"): name for name in archive.namelist()}
    pairs = [("x", "y")]
    for part in (split, "train"):
        pairs += [(f"{part}_images", f"{part}_labels"), (f"x_{part}", f"y_{part}")]
    return next(((names[x], names.get(y)) for x, y in pairs if x in names), (None, None))


def _checked_shape(archive: zipfile.ZipFile, name: str) -> tuple[int, ...]:
    """NumPy sets aside what an array's header claims before it reads any of it."""
    formats, size = np.lib.format, archive.getinfo(name).file_size
    with archive.open(name) as file:
        read_header = (
            formats.read_array_header_1_0 if formats.read_magic(file) == (1, 0) else formats.read_array_header_2_0
        )
        shape, _, dtype = read_header(file)
    # Items of no bytes cost memory too, once they are labels.
    claimed = math.prod(shape) * max(dtype.itemsize, 1)
    if claimed > size and not dtype.hasobject:
        raise Refused(f"{name!r} claims {claimed:,} bytes and holds {size:,}, so it is damaged")
    return tuple(shape)


def holds_table(path: Path) -> bool:
    """Whether its rows have one dimension. If it cannot be read, `load_npz` says why."""
    try:
        with zipfile.ZipFile(path) as archive:
            name, _ = _array_names(archive, "train")
            return name is not None and len(_checked_shape(archive, name)) == 2
    except _FAULTS:
        return False


def _checked_names(archive: zipfile.ZipFile, path: Path, labelled: bool, split: str) -> tuple[str, str | None]:
    if sum(member.file_size for member in archive.infolist()) > limits.TABLE_BYTES:
        raise InputError(f"{path} unpacks to over {limits.TABLE_BYTES // limits.MB} MB, which is the limit")
    check_members(archive, path.stat().st_size)
    rows, labels = _array_names(archive, split)
    if rows is None or (labelled and labels is None):
        held = [name.removesuffix(".npy") for name in archive.namelist()]
        raise InputError(f"{path} must hold arrays `x` and `y`; it holds {listing(held)}")
    for name in filter(None, (rows, labels)):
        _checked_shape(archive, name)
    return rows, labels


def load_npz(
    path: Path, labelled: bool, notes: list[str] | None = None, split: str = "train", plainly: bool = False
) -> tuple[NDArray[Any], NDArray[Any] | None]:
    """The rows and their labels. Only with `labelled` are the labels required.

    With `plainly`, a row of `y` that should be one-hot and is not gets no label, and stops nothing.
    """
    try:
        with zipfile.ZipFile(path) as archive:
            rows, labels = _checked_names(archive, path, labelled, split)
            if notes is not None and "_" in rows and len(archive.namelist()) > 2:
                notes.append(f"{path}: read {rows.removesuffix('.npy')!r}, and left out the other splits")
        with np.load(path, allow_pickle=False) as arrays:
            x, y = arrays[rows], arrays[labels] if labels else None
    except InputError:
        raise
    except MemoryError:
        raise InputError(f"there is not enough memory to read {path}; split it into smaller files") from None
    except _FAULTS as error:
        raise InputError(f"cannot read {path} as an .npz of plain arrays: {error}") from None
    if y is not None and y.ndim == 2 and y.shape[1] > 1 and y.shape[:1] == x.shape[:1] and y.dtype.kind in "biuf":
        y = one_hot_places(y, path, lenient=plainly)
    if x.ndim < 2 or (y is not None and y.shape not in ((len(x),), (len(x), 1))):
        shapes = f"`x` has the shape {x.shape}" + ("" if y is None else f", and `y` {y.shape}")
        raise InputError(f"{path}: `x` must hold a row or an image, and `y` one label, for each item; {shapes}")
    return _native(x), None if y is None else _native(y).ravel()


def _native(array: NDArray[Any]) -> NDArray[Any]:
    """As Arrow and Pillow take it: numbers in this machine's byte order, and text that UTF-8 can hold."""
    if array.dtype.kind in "SU":
        return np.array(list(map(encodable, array.ravel().tolist())), str).reshape(array.shape)
    return array.astype(array.dtype.newbyteorder("="), copy=False)

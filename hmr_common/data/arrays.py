"""The many forms of an array in Python, and of its labels, as plain NumPy."""

import math
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hmr_common import limits
from hmr_common.errors import InputError

_COLLECTIONS = (list, tuple, set, frozenset, dict, np.ndarray)
_ONE_EACH = "Make one run for each label, with yes or no, or make a class of each combination"
_SEVERAL = f"`y` holds a collection of labels for a row, and a row takes one. {_ONE_EACH}"


def _is_tensor(data: Any) -> bool:
    return "torch" in sys.modules and isinstance(data, sys.modules["torch"].Tensor)


def _check_dense_size(shape: tuple[int, ...]) -> None:
    if (len(shape) == 2 and shape[1] > limits.COLUMNS) or 8 * math.prod(shape) > limits.TABLE_BYTES:
        raise InputError(
            f"a sparse array of shape {shape} is too large: HMR reads dense rows, of at most {limits.COLUMNS:,} "
            "columns. Keep fewer columns, or reduce them in the same way at every party"
        )


def as_numpy(data: Any) -> Any:
    """Tensors and sparse matrices become arrays, also within a list. Anything else stays as it is."""
    if _is_tensor(data):
        if data.is_nested:
            return as_numpy(data.unbind())
        if data.layout != sys.modules["torch"].strided:
            _check_dense_size(tuple(data.shape))
        dense = data.detach().cpu().to_dense()
        return (dense.float() if dense.is_floating_point() and dense.itemsize < 4 else dense).numpy()[()]
    if "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(data):
        _check_dense_size(data.shape)
        return data.toarray()
    if isinstance(data, list | tuple) and data and _is_tensor(data[0]):
        return [as_numpy(item) for item in data]
    return data


def dimensions(data: Any, if_ragged: str) -> int:
    """How many an array, or a list of rows or images, has. `if_ragged` is the error where its items differ in shape."""
    try:
        return int(np.ndim(data))
    except ValueError:
        raise InputError(if_ragged) from None


def one_hot_places(y: NDArray[Any], source: object, lenient: bool = False) -> NDArray[Any]:
    """The place of the 1 in each row. If `lenient`, the places are floats, and a row that is not one-hot gets NaN."""
    is_binary = ((y == 0) | (y == 1)).all(axis=1)
    ones = (y == 1).sum(axis=1)
    is_one_hot, places = is_binary & (ones == 1), (y == 1).argmax(axis=1)
    if lenient:
        return np.where(is_one_hot, places, np.nan)
    if is_one_hot.all():
        return np.asarray(places)
    row = int(is_one_hot.argmin())
    if not is_binary[row]:
        fault = "values other than 0 and 1. If they are probabilities, give `y.argmax(axis=1)`; else give one column"
    elif ones[row]:
        fault = f"several labels. {_ONE_EACH}"
    else:
        fault = "no 1. Leave such rows out, or add a column for their class"
    raise InputError(f"{source}: a row takes one label, or a one-hot row, and row {row + 1} of `y` has {fault}")


def check_label_count(rows: int, y: Any) -> None:
    if len(y) != rows:
        raise InputError(f"there are {rows} rows and {len(y)} labels; give one label for each row")


def label_column(y: Any, lenient: bool = False) -> Any:
    """One label a row. A one-hot row gives the name of its column, or else its place. See `one_hot_places`."""
    y = as_numpy(y)
    if isinstance(y, Mapping) or not 1 <= dimensions(y, _SEVERAL) <= 2 or 0 in np.shape(y)[1:]:
        raise InputError(
            "`y` must be a list or an array with one label, or one one-hot row, for each row. "
            "To name a table's label column, use `label=`"
        )
    labels = np.asarray(y, None if isinstance(y, np.ndarray) else object)
    if labels.ndim == 1 or labels.shape[1] == 1:
        if labels.dtype == object and not lenient and any(isinstance(each, _COLLECTIONS) for each in labels.flat):
            raise InputError(f"{_SEVERAL}. If they are one-hot rows, give `np.stack(y)`")
        return y if hasattr(y, "to_frame") else labels.ravel()  # a Series keeps its type
    import pandas as pd

    places = one_hot_places(np.where(pd.isna(labels), np.nan, np.asarray(labels, object)), "the labels", lenient)
    names = list(getattr(y, "column_names", getattr(y, "columns", range(labels.shape[1]))))
    return np.array([None if np.isnan(place) else names[int(place)] for place in places], object)

"""Tables in memory as Arrow tables: pandas, Polars and Arrow frames, dicts and arrays."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from hmr_common.data.cells import Arrow, written_out
from hmr_common.data.opening import naming
from hmr_common.data.sheets import UNNAMED, is_plain, plain_type
from hmr_common.errors import InputError

_CANNOT_HOLD = (pa.ArrowException, OverflowError, ValueError, TypeError)


def _from_dicts(data: Any) -> Any:
    """A DataFrame from a dict of one row's values, a dict of columns, or a list of rows that are dicts."""
    import pandas as pd

    if isinstance(data, Mapping) and not any(map(pd.api.types.is_list_like, data.values())):
        data = [data]
    try:
        return pd.DataFrame(dict(data) if isinstance(data, Mapping) else [dict(row) for row in data])
    except (ValueError, TypeError) as error:
        raise InputError(f"give one dict for each row, or one dict of columns that are equally long: {error}") from None


def _of_one_type(objects: Any) -> Arrow:
    """Those that Arrow cannot hold become text. They are found by halving, so that the others stay as they are."""
    try:
        cells = pa.array(objects.tolist(), from_pandas=True)
        if is_plain(cells.type):
            return cells
    except _CANNOT_HOLD:
        if len(objects) > 1:
            return pa.concat_arrays([written_out(_of_one_type(half)) for half in np.array_split(objects, 2)])
    return pa.array([str(each).encode(errors="replace").decode() for each in objects], pa.string())


def _of_objects(column: Any) -> Arrow:
    """Arrow would convert each cell to suit the others. So each Python type is converted alone."""
    objects, gaps = column.to_numpy(object), column.isna().to_numpy()
    kinds = defaultdict(list)
    for place in np.flatnonzero(~gaps).tolist():
        kinds[type(objects[place]), str(getattr(objects[place], "tzinfo", ""))].append(place)
    parts = [_of_one_type(objects[places]) for places in kinds.values()] or [pa.nulls(0)]
    types = {part.type for part in parts}
    if types == {pa.int64(), pa.float64()}:
        parts = [part.cast(pa.float64(), safe=False) for part in parts]
    elif len(types) > 1:
        parts = [written_out(part) for part in parts]
    order = np.concatenate([*kinds.values(), np.flatnonzero(gaps)])
    return pa.concat_arrays([*parts, pa.nulls(gaps.sum(), parts[0].type)]).take(np.argsort(order))


def _of_pandas(column: Any) -> Arrow:
    try:
        return _of_objects(column) if column.dtype == object else pa.array(column, from_pandas=True)
    except _CANNOT_HOLD:  # such as categories of several types
        return _of_objects(column)


def to_arrow(data: Any) -> Any:
    """An array's columns are marked as unnamed."""
    import pandas as pd

    if isinstance(data, Mapping) or (isinstance(data, list | tuple) and data and isinstance(data[0], Mapping)):
        data = _from_dicts(data)
    named = isinstance(data, pd.DataFrame)
    if not named and hasattr(data, "__arrow_c_stream__") and hasattr(data, "schema"):
        with naming("the table"):
            table = pa.table(data)
            return table.cast(pa.schema([(field.name, plain_type(field.type)) for field in table.schema]))
    if not named and np.ndim(np.asarray(data, object) if isinstance(data, list) else data) != 2:
        raise InputError(
            "give rows as a pandas, Polars or Arrow table, dicts, a two-dimensional array or the path of a file"
        )
    frame = pd.DataFrame(data)
    columns = [_of_pandas(column) for _, column in frame.items()]
    named = named and not frame.columns.equals(pd.RangeIndex(frame.shape[1]))
    return pa.table(columns, names=list(map(str, frame.columns)), metadata=None if named else {UNNAMED: "1"})

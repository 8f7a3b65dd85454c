"""Tables in memory as Arrow tables: pandas, Polars and Arrow frames, dicts and arrays."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from datetime import date
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hmr_common.data.cells.rules import Arrow, written_out
from hmr_common.data.readers.opening import naming
from hmr_common.data.readers.sheets import UNNAMED, plain_type
from hmr_common.errors import InputError
from hmr_common.names import encodable

_CANNOT_HOLD = (pa.ArrowException, OverflowError, ValueError, TypeError)
_EXACT_IN_FLOAT = 2**53


def _from_dicts(data: Any) -> Any:
    """A DataFrame from a dict of one row's values, a dict of columns, or a list of rows that are dicts."""
    import pandas as pd

    if isinstance(data, Mapping) and not any(map(pd.api.types.is_list_like, data.values())):
        data = [data]
    try:
        return pd.DataFrame(dict(data) if isinstance(data, Mapping) else [dict(row) for row in data])
    except (ValueError, TypeError) as error:
        raise InputError(f"give one dict for each row, or one dict of columns that are equally long: {error}") from None


def _is_simple(kind: Any) -> bool:
    return bool(pa.types.is_string(kind) or (pa.types.is_primitive(kind) and not pa.types.is_interval(kind)))


def _as_builtin(cell: Any) -> Any:
    """Arrow would give every Decimal as many places as the longest has, and cannot cast half precision."""
    if isinstance(cell, Decimal):
        if not cell.is_finite():
            return None
        return int(cell) if cell == cell.to_integral_value() and cell.adjusted() < 100 else float(cell)
    return float(cell) if isinstance(cell, np.float16) else cell


def _of_one_type(objects: Any) -> Arrow:
    """Those that Arrow cannot hold become text. They are found by halving, so that the others stay as they are."""
    try:
        cells = pa.array(objects.tolist(), from_pandas=True)
        if _is_simple(cells.type):
            return cells
    except _CANNOT_HOLD:
        if len(objects) > 1:
            return pa.concat_arrays([written_out(_of_one_type(half)) for half in np.array_split(objects, 2)])
    return pa.array([encodable(str(each)) for each in objects], pa.string())


def common_type(parts: Sequence[Arrow]) -> Any:
    """One type that holds the cells of all those parts of a column exactly."""
    types = {part.type for part in parts} - {pa.null()}
    if types == {pa.int64(), pa.float64()}:
        whole = (part.drop_null().to_numpy() for part in parts if part.type == pa.int64())
        return pa.float64() if all((abs(each.astype(float)) < _EXACT_IN_FLOAT).all() for each in whole) else pa.string()
    return pa.string() if len(types) > 1 else next(iter(types), pa.null())


def as_type(cells: Arrow, kind: Any) -> Arrow:
    is_written = kind == pa.string() and cells.type != pa.null()
    return written_out(cells) if is_written else cells.cast(kind, safe=False)


def _with_plain_zeros(cells: Arrow) -> Arrow:
    """A zero loses its sign in text, so it loses it in any type. Or one row could change how others are read."""
    return pc.add(cells, 0.0) if cells.type == pa.float64() else cells


def column_of(cells: Collection[Any]) -> Arrow:
    """From Python's objects. Arrow would convert each cell to suit the others, so each type is converted alone."""
    if set(map(type, cells)) - {type(None)} in ({int}, {float}, {str}, {bool}, {date}):
        with suppress(*_CANNOT_HOLD):
            return _with_plain_zeros(pa.array(cells, from_pandas=True))
    import pandas as pd

    objects = np.frompyfunc(_as_builtin, 1, 1)(np.fromiter(cells, object, len(cells)))
    gaps = pd.isna(objects)
    kinds = defaultdict(list)
    for place in np.flatnonzero(~gaps).tolist():
        kinds[type(objects[place]), str(getattr(objects[place], "tzinfo", ""))].append(place)
    parts = [_with_plain_zeros(_of_one_type(objects[places])) for places in kinds.values()] or [pa.nulls(0)]
    kind = common_type(parts)
    parts = [as_type(part, kind) for part in parts]
    order = np.concatenate([*kinds.values(), np.flatnonzero(gaps)])
    return pa.concat_arrays([*parts, pa.nulls(gaps.sum(), parts[0].type)]).take(np.argsort(order))


def _of_pandas(column: Any) -> Arrow:
    try:
        return column_of(column.tolist()) if column.dtype == object else pa.array(column, from_pandas=True)
    except _CANNOT_HOLD:  # such as categories of several types
        return column_of(column.tolist())


def to_arrow(data: Any) -> Any:
    """An array's columns are marked as unnamed."""
    import pandas as pd

    if isinstance(data, Mapping) or (isinstance(data, list | tuple) and data and isinstance(data[0], Mapping)):
        data = _from_dicts(data)
    if hasattr(data, "collect_schema") and not hasattr(data, "__arrow_c_stream__"):
        raise InputError("a lazy frame holds no rows yet; give what its `collect()` returns")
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

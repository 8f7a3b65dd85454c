"""A party's table as its owner has it in pandas, which is what the owner's model was fitted on."""

import io
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from hmr_common.data.cells.rules import STORED
from hmr_common.data.dataset import Dataset
from hmr_common.data.tables.party_table import PartyTable
from hmr_common.names import column_key
from hmr_common.settings import PartySettings

# In a Parquet file's metadata: the categories of a staged DataFrame. Parquet itself keeps only those that are text.
CATEGORIES_KEY = b"hmr.categories"


def _categories(settings: PartySettings) -> dict[str, Any]:
    """The `category` types of a Parquet file, by column key."""
    import pandas as pd
    import pyarrow.parquet as pq

    if not isinstance(settings.data, Path):
        return {}
    try:
        schema = pq.read_schema(settings.data)
    except (pa.ArrowInvalid, OSError):  # a file of another format, or a folder
        return {}
    coded = [field.name for field in schema if pa.types.is_dictionary(field.type)]
    types = dict(pq.read_table(settings.data, columns=coded).to_pandas().dtypes)
    for name, (categories, ordered) in json.loads((schema.metadata or {}).get(CATEGORIES_KEY, "{}")).items():
        types[name] = pd.CategoricalDtype(categories, ordered)
    return {column_key(name): kind for name, kind in types.items() if isinstance(kind, pd.CategoricalDtype)}


def _as_pandas_reads(cells: Any, decimal: str, known: Sequence[Any]) -> Any:
    """A column of a text file. A cell that the model knows as text stays text, as its owner must have read it so."""
    import pandas as pd

    text = io.StringIO(cells.to_csv(index=False, header=["cells"]))
    parsed = pd.read_csv(text, decimal=decimal, skip_blank_lines=False, low_memory=False)["cells"]
    words = [value for value in known if isinstance(value, str)]
    return cells.astype(object).where(cells.isin(words), parsed) if words else parsed


def read_own_frame(settings: PartySettings, dataset: Dataset, known: Mapping[str, Sequence[Any]]) -> Any:
    """Indexed by the dataset's `sources`, with the columns under their keys.

    `known` has the categories that the model was fitted on, by column key. A file without types says nothing of
    how its owner read cells such as `?` or `70 kg`, so a column of such numbers is left out.
    """
    import pandas as pd

    table = PartyTable(settings, [])
    numbers = {column.name for column in dataset.profile("").columns if column.type == "number"}
    categories, frame = _categories(settings), {}
    for name, new_name in zip(table.own_names, table.names, strict=True):
        key, given = column_key(name), table.cells(new_name)
        cells = (pc.utf8_rtrim(given, STORED) if pa.types.is_string(given.type) else given).to_pandas()
        if not table.typed:
            cells = _as_pandas_reads(cells, settings.decimal or ".", known.get(key, ()))
            if new_name in numbers and cells.dtype.kind == "O" and key not in known:
                continue
        frame[key] = cells.astype(categories[key]) if key in categories else cells
    return pd.DataFrame(frame).set_axis(table.lines)

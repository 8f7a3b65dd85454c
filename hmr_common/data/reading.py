"""The two ways into data: a party's own, and rows to predict for."""

import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from hmr_common.data.dataset import Dataset, Query
from hmr_common.data.images import Images, image_queries
from hmr_common.data.tables import Table, table_queries
from hmr_common.errors import InputError
from hmr_common.schema import Schema
from hmr_common.settings import PartySettings, Reading


def holds_images(path: Path) -> bool:
    """An .npz whose `x` has two dimensions is a table."""
    if path.suffix.lower() != ".npz" or path.is_dir():
        return path.is_dir()
    try:
        with zipfile.ZipFile(path) as archive:
            name = next(name for name in archive.namelist() if name.lower() == "x.npy")
            with archive.open(name) as array:
                np.lib.format.read_magic(array)
                return len(np.lib.format.read_array_header_1_0(array)[0]) != 2
    except (OSError, ValueError, zipfile.BadZipFile, StopIteration):
        return True  # the image reader says what is wrong


def open_dataset(settings: PartySettings, notes: list[str]) -> Dataset:
    return Images(settings, notes) if holds_images(settings.data) else Table(settings, notes)


def queries(
    data: Any, schema: Schema, reading: Reading, notes: list[str], keep: Sequence[str] = (), labelled: bool = False
) -> Iterator[Query]:
    """Batches of rows in the model's schema, from a path, a DataFrame or an array."""
    data = Path(data) if isinstance(data, str) else data
    if schema.image:
        return image_queries(data, schema.image, reading, labelled, notes)
    if isinstance(data, Path) and data.is_dir():
        raise InputError(f"{data} is a folder, and this model takes a table")
    return table_queries(data, schema, reading, keep, labelled, notes)

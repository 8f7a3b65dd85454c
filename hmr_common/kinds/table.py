"""Tables: rows of named columns, which hold numbers, dates or categories."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from hmr_common.data.dataset import Dataset, Query
from hmr_common.data.readers.parquet import is_parquet_folder
from hmr_common.data.tables.queries import table_queries
from hmr_common.data.tables.table import Table
from hmr_common.kinds.base import InputKind
from hmr_common.kinds.table_agreement import agree_columns
from hmr_common.kinds.table_encoder import TableEncoder
from hmr_common.names import column_key
from hmr_common.rows import NUMBERS, PROSE, TEXTS, Array, Rows, key_of, scrambled
from hmr_common.schema import Profile, Schema
from hmr_common.settings import PartySettings, Policy, Reading


class TableKind(InputKind):
    plural = "tables"
    default_model = "forest"
    default_network = "mlp"
    has_columns = has_raw_columns = True

    @staticmethod
    def is_at(path: Path) -> bool:
        return not path.is_dir() or is_parquet_folder(path)

    @staticmethod
    def describes(description: Profile | Schema) -> bool:
        return description.image is None

    @staticmethod
    def open(settings: PartySettings, notes: list[str]) -> Dataset:
        return Table(settings, notes)

    @staticmethod
    def agree(profiles: Sequence[Profile]) -> dict[str, Any]:
        return {"columns": agree_columns(profiles)}

    def in_words(self) -> str:
        return f"{len(self.schema.columns)} columns"

    def queries(
        self, data: Any, reading: Reading, notes: list[str], keep: Sequence[str], labelled: bool
    ) -> Iterator[Query]:
        return table_queries(data, self.schema, reading, keep, labelled, notes)

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        widths = {NUMBERS: len(self.schema.numbers), TEXTS: len(self.schema.texts)}
        return {name: (width,) for name, width in widths.items() if width}

    def probe(self, count: int) -> Rows:
        rng = np.random.default_rng(0)
        inputs: dict[str, Array] = {}
        for name, shape in self.shapes.items():
            values = rng.integers(0, 256, (count, *shape))
            inputs[name] = values.astype(np.float32) if name == NUMBERS else values.astype(str).astype(object)
        return Rows(inputs)

    def _cell_keys(self, rows: Rows) -> Iterator[Array]:
        """Column by column. They depend on the column's name, and not on its place."""
        for name, columns in ((NUMBERS, self.schema.numbers), (TEXTS, self.schema.texts), (PROSE, self.schema.prose)):
            for place, column in enumerate(columns if name in rows.inputs else ()):
                cells = rows.inputs[name][:, place]
                if name == NUMBERS:
                    keys = np.nan_to_num(cells + np.float32(0), nan=np.inf).view(np.uint32).astype(np.uint64)
                else:
                    by_text = {text: key_of(text.lower().encode()) for text in set(cells)}
                    keys = np.array([by_text[text] for text in cells], np.uint64)
                yield scrambled(keys + np.uint64(key_of(column_key(column.name).encode())))

    def without_scarce_columns(self, rows: Rows, least: int) -> Rows:
        inputs = {}
        for name, cells in rows.inputs.items():
            present = ~np.isnan(cells) if name == NUMBERS else cells != ""
            scarce = present.any(axis=0) & (present.sum(axis=0) < least)
            inputs[name] = cells.copy() if scarce.any() else cells
            inputs[name][:, scarce] = np.nan if name == NUMBERS else ""
        return Rows(inputs)

    def row_keys(self, rows: Rows) -> Array:
        return np.asarray(sum(self._cell_keys(rows), np.zeros(len(rows), np.uint64)))

    def chance_twins(self, rows: Rows, copies: Array) -> Array:
        """As if the columns were independent. In a lone column of categories, nothing marks a twin as a copy."""
        if len(self.schema.columns) == len(self.schema.texts) == 1:
            return np.asarray(copies - 1.0)
        expected = np.full(len(rows), float(len(rows)))
        for keys in self._cell_keys(rows):
            _, value, counts = np.unique(keys, return_inverse=True, return_counts=True)
            expected *= (counts[value] - copies) / np.maximum(len(rows) - copies, 1)
        return expected

    def flat_view(self, own: Rows, shareable: Rows, policy: Policy) -> TableEncoder:
        return TableEncoder(self.schema, own, shareable, policy)

    def network_view(self, own: Rows, shareable: Rows, policy: Policy) -> TableEncoder:
        return self.flat_view(own, shareable, policy)

    def mixed(self, rows: Rows, others: Rows, share: Array, rng: np.random.Generator) -> Rows:
        """Some cells come from the other row, and the numbers get a little noise."""
        inputs = {}
        for name, cells in rows.inputs.items():
            inputs[name] = np.where(rng.random(cells.shape) < share, others.inputs[name], cells)
            if name == NUMBERS:
                spread = np.ma.masked_invalid(cells).std(axis=0).filled(0)
                inputs[name] = (inputs[name] + 0.1 * spread * rng.standard_normal(cells.shape)).astype(np.float32)
        return Rows(inputs)

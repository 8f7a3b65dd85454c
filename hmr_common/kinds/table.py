"""Tables: rows of named columns, which hold numbers, dates or categories."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import median_low
from typing import Any

import numpy as np

from hmr_common.data.dataset import Dataset, Query
from hmr_common.data.tables import Table, table_queries
from hmr_common.errors import InputError, listing
from hmr_common.kinds.base import InputKind
from hmr_common.kinds.table_encoder import TableEncoder
from hmr_common.model.graphs import Graph
from hmr_common.names import column_key
from hmr_common.rows import NUMBERS, PROSE, TEXTS, Array, Rows, key_of, scrambled
from hmr_common.schema import Column, ColumnProfile, Profile, Schema, agreed_types, columns_by_party
from hmr_common.settings import PartySettings, Policy, Reading


class TableKind(InputKind):
    plural = "tables"
    default_model = "forest"
    default_network = "mlp"
    has_columns = has_raw_columns = True

    @staticmethod
    def is_at(path: Path) -> bool:
        return not path.is_dir()

    @staticmethod
    def describes(description: Profile | Schema) -> bool:
        return description.image is None

    @staticmethod
    def open(settings: PartySettings, notes: list[str]) -> Dataset:
        return Table(settings, notes)

    @staticmethod
    def agree(profiles: Sequence[Profile], private: bool) -> dict[str, Any]:
        columns = _agree_columns(profiles)
        if private:
            _require_bounds(columns)
        return {"columns": columns}

    def in_words(self) -> str:
        return f"{len(self.schema.columns)} columns"

    def queries(
        self, data: Any, reading: Reading, notes: list[str], keep: Sequence[str], labelled: bool
    ) -> Iterator[Query]:
        if isinstance(data, Path) and data.is_dir():
            raise InputError(f"{data} is a folder, and this model takes a table")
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

    def emit_public_view(self, graph: Graph) -> tuple[str, int]:
        """The numbers, each scaled by its public bounds."""
        low, high = np.array([np.subtract(column.bounds, column.offset) for column in self.schema.numbers]).T
        scaled = graph.op("Div", graph.op("Sub", NUMBERS, low), high - low)
        return graph.op("Where", graph.op("IsNaN", NUMBERS), 0.5, scaled), len(low)

    def mixed(self, rows: Rows, others: Rows, share: Array, rng: np.random.Generator) -> Rows:
        """Some cells come from the other row, and the numbers get a little noise."""
        inputs = {}
        for name, cells in rows.inputs.items():
            inputs[name] = np.where(rng.random(cells.shape) < share, others.inputs[name], cells)
            if name == NUMBERS:
                spread = np.ma.masked_invalid(cells).std(axis=0).filled(0)
                inputs[name] = (inputs[name] + 0.1 * spread * rng.standard_normal(cells.shape)).astype(np.float32)
        return Rows(inputs)


def _agree_columns(profiles: Sequence[Profile]) -> tuple[Column, ...]:
    agreed, conflicts = [], []
    lacking: dict[str, list[str]] = {}
    in_files = {column_key(name) for profile in profiles for name in profile.layout}
    exact_cells = all(profile.exact_cells for profile in profiles)
    for view in columns_by_party(profiles):
        seen = list(view.values())
        if any(c.vouched for c in seen) and column_key(seen[0].name) not in in_files:
            raise InputError(f"`lacks` names {seen[0].name!r}, which no party has; check the spelling")
        types = agreed_types(seen, exact_cells)
        if not types or any(c.type == "withheld" for c in seen):
            continue
        for party in (p.party for p in profiles if p.party not in view):
            lacking.setdefault(party, []).append(seen[0].name)
        if len(set(types)) > 1:
            kinds = ", ".join(f"{c.type} at {party!r}" for party, c in view.items())
            conflicts.append(f"column {seen[0].name!r} is {kinds}")
        ends = [end for c in seen for end in c.bounds]
        shared_codes = sorted(set.intersection(*(set(c.missing) for c in seen)))
        bounds = (min(ends), max(ends)) if ends else ()
        column = Column(name=seen[0].name, type=types[0], missing=tuple(shared_codes), bounds=bounds)
        _require_one_unit(view)
        agreed.append(_with_details(column, seen) if exact_cells else column)
    conflicts += [f"party {party!r} lacks {listing(names)}" for party, names in lacking.items()]
    if conflicts:
        raise InputError(
            f"the parties' columns cannot be reconciled: {'; '.join(conflicts)}. Leave a column out with "
            "--ignore, or give a party `rename`, `columns`, `types` or `missing` in a settings file. A party can "
            "take part without the columns that it lists under `lacks` or --lacks. No row was sent."
        )
    if not agreed:
        raise InputError("no column is left to learn from: each is empty, ignored or withheld")
    return tuple(agreed)


def _require_one_unit(view: dict[str, ColumnProfile]) -> None:
    stated = {party: column for party, column in view.items() if column.unit}
    if len({column.unit.casefold() for column in stated.values()}) > 1:
        name = next(iter(stated.values())).name
        units = ", ".join(f"{column.unit!r} at {party!r}" for party, column in stated.items())
        raise InputError(
            f"the units of column {name!r} differ: {units}. Give each party whose unit is the odd one a `scale` for "
            "that column, which is 1 if only the spelling differs. No row was sent."
        )


def _with_details(column: Column, seen: Sequence[ColumnProfile]) -> Column:
    column = column.but(sparse=any(c.type == "empty" or c.scarce for c in seen))
    if column.type == "text":
        words, odd_spaces = any(c.words for c in seen), any(c.odd_spaces for c in seen)
        return column.but(words=words, odd_spaces=odd_spaces, rare_share=max(c.rare_share for c in seen))
    offset = median_low([c.offset for c in seen if c.offset] or [0.0])
    # Taking a large offset from a party's much smaller numbers would flatten those instead.
    if offset and any(c.log_size is not None and c.log_size < math.log10(abs(offset)) - 1 for c in seen):
        offset = 0.0
    return column.but(offset=offset, unit=next((c.unit for c in seen if c.unit), ""))


def _require_bounds(columns: Sequence[Column]) -> None:
    numbers = [column for column in columns if column.type != "text"]
    if not numbers:
        raise InputError("differentially private summaries need at least one numeric column")
    if unbounded := [column.name for column in numbers if not column.bounds]:
        raise InputError(
            f"differentially private summaries need public `bounds` for {listing(unbounded)}; "
            "take them from knowledge of the field, not from the rows"
        )

"""Embeddings: rows that are the vectors of prose or of a photograph, perhaps beside a table's ordinary columns."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from hmr_common.data.dataset import Query, source_of
from hmr_common.data.embedding import Embedding
from hmr_common.data.images.image_set import image_queries
from hmr_common.data.unreadable import UnreadableTexts
from hmr_common.errors import InputError, listing
from hmr_common.graphs.building import Graph
from hmr_common.kinds.base import InputKind, View, scales_of
from hmr_common.kinds.image import ImageKind
from hmr_common.kinds.table import TableKind
from hmr_common.rows import PROSE, VECTORS, Array, Rows, key_of
from hmr_common.scales import Scales
from hmr_common.schema import EncoderSpec, Profile, Schema
from hmr_common.settings import Policy, Reading

# A vector has length 1, which the learners' usual penalties would shrink to nothing. At this length they suit it.
VECTOR_LENGTH = 10.0
_PUBLIC_WIDTH = 64
_PUBLIC_SPREAD = 0.2  # of a coordinate in the public view, so that few are clipped to [0, 1]


def ordinary(rows: Rows) -> Rows:
    return Rows({name: cells for name, cells in rows.inputs.items() if name != VECTORS})


class VectorView:
    """The vectors, and after them the ordinary columns' features."""

    def __init__(self, columns: View | None) -> None:
        self._columns = columns

    def __call__(self, rows: Rows) -> Array:
        vectors = rows.inputs[VECTORS] * np.float32(VECTOR_LENGTH)
        return np.hstack([vectors, self._columns(rows)]) if self._columns else np.asarray(vectors)

    @property
    def scales(self) -> Scales | None:
        return scales_of(self._columns)

    def emit(self, graph: Graph) -> str:
        vectors = graph.op("Mul", VECTORS, VECTOR_LENGTH)
        return graph.op("Concat", vectors, self._columns.emit(graph), axis=1) if self._columns else vectors


class EncodedKind(InputKind):
    plural = "embeddings"
    default_model = "logistic"
    default_network = "mlp"
    has_columns = True

    def __init__(self, schema: Schema) -> None:
        super().__init__(schema)
        assert schema.encoder
        self._spec, self._width = schema.encoder, schema.encoder.width * max(len(schema.prose), 1)
        self._table = TableKind(schema) if schema.numbers or schema.texts else None

    @staticmethod
    def is_at(path: Path) -> bool:
        """The settings make data of another kind into this one; see `open_dataset`."""
        return False

    @staticmethod
    def describes(description: Profile | Schema) -> bool:
        return description.encoder is not None

    @staticmethod
    def agree(profiles: Sequence[Profile]) -> dict[str, Any]:
        encoder = agree_encoder(profiles)
        fields = (ImageKind if encoder.takes == "images" else TableKind).agree(profiles)
        if "columns" in fields and not any(column.type == "prose" for column in fields["columns"]):
            raise InputError("every prose column is empty, or ignored or withheld by some party; see --check")
        return fields | {"encoder": encoder}

    def in_words(self) -> str:
        what = "images" if self.schema.image else f"{len(self.schema.columns)} columns, with prose"
        return f"{what} through {self._spec.name},"

    def queries(
        self,
        data: Any,
        reading: Reading,
        notes: list[str],
        keep: Sequence[str],
        labelled: bool,
        embedding: Embedding | None = None,
    ) -> Iterator[Query]:
        embedding = embedding or Embedding(self._spec, reading.encoder)
        if self.schema.image:
            yield from image_queries(data, self.schema, reading, keep, labelled, notes, embedding)
            return
        unreadable = UnreadableTexts(embedding.embedder)
        embedding = copy(embedding)  # with its own count of cut texts, which a failed call must not leave to the next
        names = [column.name for column in self.schema.prose]
        for batch in TableKind(self.schema).queries(data, reading, notes, keep, labelled):
            unreadable.add(dict(zip(names, batch.rows.inputs[PROSE].T, strict=True)))
            yield replace(batch, rows=embedding.of_prose(batch.rows))
        source = source_of(data)
        embedding.note_cut_texts(source, notes)
        notes.extend(unreadable.notes(source))

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return (self._table.shapes if self._table else {}) | {VECTORS: (self._width,)}

    def probe(self, count: int) -> Rows:
        vectors = np.random.default_rng(0).normal(0, self._spec.width**-0.5, (count, self._width))
        return Rows((self._table.probe(count).inputs if self._table else {}) | {VECTORS: vectors.astype(np.float32)})

    def row_keys(self, rows: Rows) -> Array:
        keys = np.array([key_of(vector.tobytes()) for vector in rows.inputs[VECTORS]], np.uint64)
        return keys + self._table.row_keys(rows) if self._table else keys

    def without_scarce_columns(self, rows: Rows, least: int) -> Rows:
        kept = self._table.without_scarce_columns(ordinary(rows), least).inputs if self._table else {}
        return Rows(rows.inputs | kept)

    def flat_view(self, own: Rows, shareable: Rows, policy: Policy) -> VectorView:
        return VectorView(self._table.flat_view(own, shareable, policy) if self._table else None)

    def network_view(self, own: Rows, shareable: Rows, policy: Policy) -> VectorView:
        return self.flat_view(own, shareable, policy)

    def emit_public_view(self, graph: Graph) -> tuple[str, int]:
        """The vectors along fixed random directions. Ordinary columns are left out."""
        length = np.sqrt(self._width / self._spec.width)
        directions = np.random.default_rng(0).normal(0, _PUBLIC_SPREAD / length, (self._width, _PUBLIC_WIDTH))
        return graph.affine(VECTORS, directions, np.full(_PUBLIC_WIDTH, 0.5)), _PUBLIC_WIDTH

    def mixed(self, rows: Rows, others: Rows, share: Array, rng: np.random.Generator) -> Rows:
        blend = (1 - share) * rows.inputs[VECTORS] + share * others.inputs[VECTORS]
        columns = self._table.mixed(ordinary(rows), ordinary(others), share, rng).inputs if self._table else {}
        return Rows(columns | {VECTORS: blend.astype(np.float32)})


def agree_encoder(profiles: Sequence[Profile]) -> EncoderSpec:
    """A copy in a local folder may have another name, so only the digest and the image size must match."""
    groups: dict[tuple[str, int], list[Profile]] = defaultdict(list)
    for profile in profiles:
        assert profile.encoder
        groups[profile.encoder.identity].append(profile)
    specs = [max((p.encoder for p in group if p.encoder), key=lambda e: "/" in e.name) for group in groups.values()]
    if len(groups) > 1:
        each = "; ".join(
            f"{listing(p.party for p in group)}: {spec.pinned} ({spec.digest[:12]})"
            + (f" at {spec.side} pixels" if spec.side else "")
            for spec, group in zip(specs, groups.values(), strict=True)
        )
        raise InputError(f"the parties' encoders differ. {each}. Give all the same --encoder. No row was sent")
    return specs[0].but(revision=specs[0].revision or None)

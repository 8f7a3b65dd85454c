"""The two ways into data: a party's own, and rows to predict for."""

from collections.abc import Iterator, Sequence
from typing import Any

from hmr_common.data.dataset import Dataset, Query
from hmr_common.data.embedding import Embedding
from hmr_common.errors import InputError
from hmr_common.kinds.catalogue import kind_at, kind_of
from hmr_common.kinds.encoded import EncodedKind
from hmr_common.kinds.encoded_data import Encoded
from hmr_common.locations import DatabaseUrl, located
from hmr_common.schema import Schema
from hmr_common.settings import PartySettings, Reading


def open_dataset(settings: PartySettings, notes: list[str]) -> Dataset:
    raw = kind_at(settings.data).open(settings, notes)
    return Encoded(raw, settings, notes) if settings.wants_encoder else raw


def queries(
    data: Any,
    schema: Schema,
    reading: Reading,
    notes: list[str],
    keep: Sequence[str] = (),
    labelled: bool = False,
    embedding: Embedding | None = None,
) -> Iterator[Query]:
    """Batches of rows in the model's schema, from a path, a database, a DataFrame or an array."""
    data = located(data) if isinstance(data, str) else data
    if schema.image and isinstance(data, DatabaseUrl):
        raise InputError(f"the model reads images, and {data} is a database")
    if isinstance(kind := kind_of(schema), EncodedKind):
        return kind.queries(data, reading, notes, keep, labelled, embedding)
    return kind.queries(data, reading, notes, keep, labelled)

"""Prose and photographs as vectors, through the encoder that the parties have agreed on."""

from collections.abc import Iterable, Mapping
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from hmr_common import logs
from hmr_common.encoders.vectors import VectorCache
from hmr_common.rows import PROSE, VECTORS, Rows
from hmr_common.schema import EncoderSpec, Schema

if TYPE_CHECKING:
    from hmr_common.encoders.embedder import Embedder

CACHE_FILE = "embeddings.db"


def _tell_progress(done: int, total: int) -> None:
    logs.event("embedding", done=done, total=total)


@dataclass
class Embedding:
    """`source` is the user's --encoder, and `held` the encoder's files where a model file has them."""

    spec: EncoderSpec
    source: str | None = None
    held: Mapping[str, bytes] | None = None
    cache: Path | None = None
    threads: int | None = None
    device: str = "cpu"
    _cut: int = 0

    @cached_property
    def embedder(self) -> "Embedder":
        from hmr_common.encoders.embedder import Embedder

        return Embedder(self.spec, self.source, self.held, self.threads, self.device)

    def of_prose(self, rows: Rows) -> Rows:
        """The vectors of each prose column, side by side, take the place of the texts."""
        inputs = dict(rows.inputs)
        texts = inputs.pop(PROSE)
        vectors, cut = self.embedder.texts(texts.ravel().tolist(), self.cache, _tell_progress)
        self._cut += cut
        return Rows(inputs | {VECTORS: np.reshape(vectors, (len(texts), texts.shape[1] * self.spec.width))})

    def of_images(self, images: Iterable[Image.Image], count: int) -> Rows:
        return Rows({VECTORS: self.embedder.images(images, count, self.cache, _tell_progress)})

    def note_cut_texts(self, source: object, notes: list[str]) -> None:
        if self._cut:
            notes.append(
                f"{source}: {self._cut:,} text(s) are longer than the encoder reads, so their ends are cut off"
            )
        self._cut = 0


def forget_other_rows(folder: Path, schema: Schema, kept: Iterable[Rows]) -> None:
    """An embedding can give its text or image away, so the folder's cache must not outlive a row that is gone."""
    if (folder / CACHE_FILE).exists():
        width = schema.encoder.width if schema.encoder else 0
        vectors = (vector for rows in kept if width for vector in rows.inputs[VECTORS].reshape(-1, width))
        with closing(VectorCache(folder / CACHE_FILE)) as cache:
            cache.keep_only(vectors)

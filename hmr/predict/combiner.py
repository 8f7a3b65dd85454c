"""A model file's scores for rows that are already in its schema, and its labels as users have them."""

import os
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hmr.predict.usual import Usual
from hmr_common import limits
from hmr_common.data.embedding import Embedding
from hmr_common.devices import check_device_name, scoring_device
from hmr_common.errors import InputError, Refused
from hmr_common.graphs.runtime import SCORES, LocalRuntime, batch_size, open_session, refusal_for, run_in_time
from hmr_common.margin import MaxModel
from hmr_common.model.bundle import Bundle
from hmr_common.model.export import PARTIES, scoring_graph
from hmr_common.model.parts import with_the_joint_model
from hmr_common.model.scoring import Scorer
from hmr_common.model.spreads import Spreads
from hmr_common.names import label_key, label_number
from hmr_common.rows import Array, Rows
from hmr_common.schema import Schema

_SCORES_AT_ONCE = 4_000_000
_ONE_GRAPH_BYTES = 128 * limits.MB  # joining the parts takes ten times their size in memory
_THREADS = min(os.cpu_count() or 1, 4)


def true_labels(spellings: Array, schema: Schema) -> Array:
    """In the schema's spelling, where it has the class."""
    numbers = {label: schema.class_index(label) for label in set(spellings)}
    return np.array([schema.classes[numbers[s]] if numbers[s] >= 0 else s for s in spellings], object)


def typed_classes(schema: Schema) -> NDArray[Any]:
    """Numbers as numbers, so that predictions compare equal to the labels that pandas reads."""
    labels = schema.classes
    if not schema.text_labels:
        if {label.lower() for label in labels} == {"true", "false"}:
            return np.array([label.lower() == "true" for label in labels])
        if all(label_number(label) is not None for label in labels):
            keys = list(map(label_key, labels))
            return np.array([float(key) for key in keys] if any("." in key for key in keys) else list(map(int, keys)))
    return np.array(labels, object)


class Combiner:
    """The max-model predictor of a bundle, on rows that are already in its schema."""

    def __init__(self, bundle: Bundle, device: str = "auto") -> None:
        self.bundle, self.schema = bundle, bundle.schema
        self.parties = [model.manifest.party for model in bundle.models]
        known = {label for model in bundle.models for label in model.manifest.classes}
        self.classes = [label for label in self.schema.classes if label in known]  # the columns of its scores
        self.class_numbers = np.array([self.schema.positions[label] for label in self.classes])
        self._wanted = check_device_name(device)
        self._embedding: Embedding | None = None

    @cached_property
    def _device(self) -> str:
        return scoring_device(self._wanted, self.schema.has_plain_images)

    @cached_property
    def _runtime(self) -> LocalRuntime:
        return LocalRuntime(_THREADS, bounded=True, device=self._device)

    @cached_property
    def categories(self) -> list[set[str]]:
        return self.bundle.categories

    @cached_property
    def usual(self) -> Usual:
        return Usual(Spreads.of(self.bundle), self.schema)

    def embedding(self, source: str | None) -> Embedding | None:
        """For a model with an encoder. It is kept, since loading one takes far longer than a few rows do."""
        if self.schema.encoder and (self._embedding is None or self._embedding.source != source):
            self._embedding = Embedding(
                self.schema.encoder, source, self.bundle.encoder_files or None, device=self._wanted
            )
        return self._embedding

    def with_encoder(self, source: str | None = None) -> Bundle:
        """The bundle, holding its encoder."""
        if (embedding := self.embedding(source)) is None:
            return self.bundle
        return replace(self.bundle, encoder_files=embedding.embedder.files())

    @cached_property
    def _whole(self) -> Any:
        """A session of the whole model as one graph, which scores a row ten times as fast as its parts do in turn."""
        if self._device != "cpu" or sum(len(self.bundle.parts[base]) for base in self.bundle.bases) > _ONE_GRAPH_BYTES:
            return None
        return open_session(scoring_graph(self.bundle, self.class_numbers).SerializeToString(), _THREADS, bounded=True)

    @cached_property
    def _width(self) -> int:
        """About how many numbers scoring holds for one row."""
        models = self.bundle.models
        width = sum(len(self.schema.classes) + model.manifest.embedding_width for model in models)
        if (holder := with_the_joint_model(models)) and holder.joint:
            width += sum(len(source.columns) for source in holder.joint.sources)
        return width

    def _scored(self, rows: Rows) -> MaxModel:
        if self._whole is None:
            return Scorer(rows, self.schema, self.bundle.parts, self._runtime).combined(self.bundle.models)
        scores, parties = run_in_time(self._whole, [SCORES, PARTIES], rows.inputs, "the model")
        if scores.shape != (len(rows), len(self.classes)) or not ((scores >= 0) & (scores <= 1.0001)).all():
            raise Refused("it did not give a score from 0 to 1 for each row and class")
        return MaxModel(self.class_numbers, scores, parties.astype(np.intp))

    def __call__(self, rows: Rows) -> Iterator[MaxModel]:
        size = max(1, min(_SCORES_AT_ONCE // self._width, batch_size(rows, self._device)))
        for batch in [rows] if 0 < len(rows) <= size else rows.batches(size):
            try:
                combined = self._scored(batch)
            except Exception as error:
                refusal = error if isinstance(error, Refused) else refusal_for(error)
                raise InputError(f"the model cannot score these rows: {refusal}") from error
            yield combined

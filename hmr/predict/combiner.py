"""A model file's scores for rows that are already in its schema, and its labels as users have them."""

import os
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hmr_common.data.embedding import Embedding
from hmr_common.errors import InputError, Refused
from hmr_common.graphs.runtime import LocalRuntime
from hmr_common.margin import MaxModel
from hmr_common.model.bundle import Bundle
from hmr_common.model.categories import known_categories
from hmr_common.model.parts import with_the_joint_model
from hmr_common.model.scoring import Scorer
from hmr_common.names import label_key, label_number
from hmr_common.rows import Array, Rows
from hmr_common.schema import Schema

_SCORES_AT_ONCE = 4_000_000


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

    def __init__(self, bundle: Bundle) -> None:
        self.bundle, self.schema = bundle, bundle.schema
        self.parties = [model.manifest.party for model in bundle.models]
        known = {label for model in bundle.models for label in model.manifest.classes}
        self.classes = [label for label in self.schema.classes if label in known]  # the columns of its scores
        self._runtime = LocalRuntime(min(os.cpu_count() or 1, 4), bounded=True)
        self._embedding: Embedding | None = None

    @cached_property
    def categories(self) -> list[set[str]]:
        return known_categories(self.bundle)

    def embedding(self, source: str | None) -> Embedding | None:
        """For a model with an encoder. It is kept, since loading one takes far longer than a few rows do."""
        if self.schema.encoder and (self._embedding is None or self._embedding.source != source):
            self._embedding = Embedding(self.schema.encoder, source, self.bundle.encoder_files or None)
        return self._embedding

    def with_encoder(self, source: str | None = None) -> Bundle:
        """The bundle, holding its encoder."""
        if (embedding := self.embedding(source)) is None:
            return self.bundle
        return replace(self.bundle, encoder_files=embedding.embedder.files())

    def __call__(self, rows: Rows) -> Iterator[MaxModel]:
        width = sum(len(model.manifest.classes) + model.manifest.embedding_width for model in self.bundle.models)
        if (holder := with_the_joint_model(self.bundle.models)) and holder.joint:
            width += sum(len(source.columns) for source in holder.joint.sources)
        for batch in rows.batches(max(1, _SCORES_AT_ONCE // width)):
            try:
                yield Scorer(batch, self.schema, self.bundle.parts, self._runtime).combined(self.bundle.models)
            except Refused as refusal:
                raise InputError(f"the model cannot score these rows: {refusal}") from refusal

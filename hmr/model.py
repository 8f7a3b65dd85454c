"""The combined model, for prediction. Loading and using it imports neither torch nor scikit-learn."""

import os
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hmr.predict.decision import Decision, probabilities
from hmr.predict.familiar import checked_queries
from hmr_common.data.embedding import Embedding
from hmr_common.errors import InputError, Refused, listing, plain
from hmr_common.margin import MaxModel
from hmr_common.model.bundle import Bundle, Index
from hmr_common.model.categories import known_categories
from hmr_common.model.runtime import LocalRuntime
from hmr_common.model.scoring import Scorer
from hmr_common.names import label_key, label_number
from hmr_common.rows import Rows
from hmr_common.schema import Schema
from hmr_common.settings import Reading

_SCORES_AT_ONCE = 4_000_000
_PICKLE = "the pickled model"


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
        for batch in rows.batches(max(1, _SCORES_AT_ONCE // width)):
            try:
                yield Scorer(batch, self.schema, self.bundle.parts, self._runtime).combined(self.bundle.models)
            except Refused as refusal:
                raise InputError(f"the model cannot score these rows: {refusal}") from refusal


class Model:
    """A combined classifier, from `hmr.load` or `Result.model`.

    `X` is a DataFrame, an array, a dict, a list of dicts or a path.
    Keyword arguments are reading settings, such as `missing` or `decimal`.
    """

    def __init__(self, bundle: Bundle) -> None:
        if bundle.shortfall:
            warnings.warn(bundle.shortfall, stacklevel=3)
        self._combiner = Combiner(bundle)
        known = sorted({bundle.schema.positions[label] for model in bundle.models for label in model.manifest.classes})
        labels = typed_classes(bundle.schema)[known]
        # scikit-learn's metrics expect the columns of probabilities in NumPy's sorted order.
        self._order = np.argsort(labels, kind="stable")
        self._labels, self._known = labels, np.array(known)
        self.classes_: NDArray[Any] = labels[self._order]
        self.version_ = bundle.version
        self.parties_: list[str] = self._combiner.parties
        self.feature_names_in_: NDArray[Any] = np.array([column.name for column in bundle.schema.columns], object)
        self.n_features_in_ = len(self.feature_names_in_)

    def _combined(self, X: Any, reading: dict[str, Any], stacklevel: int = 3) -> MaxModel:
        notes: list[str] = []
        combiner, read = self._combiner, Reading.parse(reading, "the arguments")
        batches = checked_queries(
            X, combiner.schema, combiner.categories, read, notes, embedding=combiner.embedding(read.encoder)
        )
        parts = [part for batch in batches for part in self._combiner(batch.rows)]
        for note in notes:
            warnings.warn(plain(note), stacklevel=stacklevel)
        nothing = np.zeros((0, len(self._labels)), np.float32)
        scores = np.concatenate([nothing, *(part.scores for part in parts)])
        return MaxModel(self._labels, scores, np.concatenate([nothing.astype(np.intp), *(p.parties for p in parts)]))

    def _decided(
        self, X: Any, threshold: Mapping[Any, float] | None, reading: dict[str, Any]
    ) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
        """Each row's label, that label's score, and the number of the party that gave it."""
        decision = Decision(self._combiner.schema, threshold)
        combined = self._combined(X, reading, stacklevel=4)
        chosen = decision.columns(combined.scores, self._known)
        cells = np.arange(len(chosen)), chosen
        return self._labels[chosen], combined.scores[cells], combined.parties[cells]

    def predict(
        self,
        X: Any,
        *,
        abstain_below: float | None = None,
        threshold: Mapping[Any, float] | None = None,
        **reading: Any,
    ) -> NDArray[Any]:
        """Each row's label. With `abstain_below`, None where that label's score is lower.

        With `threshold={"ill": 0.2}`, the label is "ill" exactly where its probability reaches 0.2.
        """
        labels, scores, _ = self._decided(X, threshold, reading)
        if abstain_below is not None:
            labels = labels.astype(object)
            labels[scores < abstain_below] = None
        return labels

    def predict_scores(self, X: Any, **reading: Any) -> NDArray[Any]:
        """The scores, in [0, 1], with a column for each of `classes_`. Under `paper`, the raw max-model ones."""
        return self._combined(X, reading).scores[:, self._order]

    def predict_proba(self, X: Any, **reading: Any) -> NDArray[Any]:
        """The scores, scaled so that each row sums to 1. They are calibrated under `tuned`, but not under `paper`."""
        return probabilities(self.predict_scores(X, **reading))

    def predict_party(self, X: Any, *, threshold: Mapping[Any, float] | None = None, **reading: Any) -> NDArray[Any]:
        """The name of the party whose score decided each row."""
        _, _, parties = self._decided(X, threshold, reading)
        return np.array(self.parties_, object).take(parties)

    def score(
        self, X: Any, y: Any, *, threshold: Mapping[Any, float] | None = None, sample_weight: Any = None, **reading: Any
    ) -> float:
        """Accuracy."""
        key = self._combiner.schema.class_key
        pairs = zip(self.predict(X, threshold=threshold, **reading), y, strict=True)
        return float(np.average([key(predicted) == key(true) for predicted, true in pairs], weights=sample_weight))

    def save(self, path: str | os.PathLike[str], *, offline: bool = False) -> None:
        """With `offline`, the file holds the model's encoder too, if it has one."""
        (self._combiner.with_encoder() if offline else self._combiner.bundle).save(Path(path))

    def export_onnx(self, path: str | os.PathLike[str]) -> None:
        from hmr_common.model.export import write_onnx

        write_onnx(self._combiner.with_encoder(), Path(path))

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds model.hmr, whose format has a version."""
        return _unpickle, (self._combiner.bundle.to_bytes(),)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """The first release's pickles hold its objects instead. They name `Combiner`, and `Bundle` with its parts."""
        parts = state["_combiner"].bundle.parts
        index = next(part for part in parts.values() if part.startswith(b'{"format":1,"schema_digest":'))
        vars(self).update(vars(Model(Bundle.of(Index.from_bytes(index, _PICKLE), parts, _PICKLE))))

    # What scikit-learn's tools ask of an estimator. Like a frozen one, it has no parameters and never changes.

    def fit(self, X: Any = None, y: Any = None, **ignored: Any) -> "Model":
        """Does nothing."""
        return self

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {}

    def set_params(self, **params: Any) -> "Model":
        if params:
            raise InputError(f"an hmr.Model has no parameters, so {listing(params)} cannot be set")
        return self

    def __sklearn_clone__(self) -> "Model":
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags, Tags, TargetTags

        tags = Tags("classifier", TargetTags(required=False), classifier_tags=ClassifierTags(), requires_fit=False)
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def __repr__(self) -> str:
        return f"<hmr.Model: {len(self.classes_)} classes from {', '.join(self.parties_)}>"


def _unpickle(content: bytes) -> Model:
    return Model(Bundle.from_bytes(content, _PICKLE))


def load(path: str | os.PathLike[str]) -> Model:
    """Open a model.hmr file, or the folder that holds one. Nothing in it is unpickled or executed."""
    return Model(Bundle.load(Path(path)))

"""The combined model, for prediction. Loading and using it imports neither torch nor scikit-learn."""

import os
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from hmr.predict.batch import header
from hmr.predict.combiner import Combiner, typed_classes
from hmr.predict.decision import Decision, probabilities
from hmr.predict.predictions import Predictions, Predictor
from hmr_common.data.arrays import as_numpy, check_label_count, label_column
from hmr_common.errors import InputError, listing, plain
from hmr_common.formats import upgrader
from hmr_common.model.bundle import Bundle, Index
from hmr_common.model.export import write_onnx
from hmr_common.settings import Reading

if TYPE_CHECKING:
    import pandas as pd

_PICKLE = "the pickled model"


def _joined(parts: Iterable[NDArray[Any]], kind: type = np.intp) -> NDArray[Any]:
    return np.concatenate([np.zeros(0, kind), *parts])


class Model:
    """A combined classifier, from `hmr.load` or `Result.model`.

    `X` is a DataFrame, an array, a dict, a list of dicts or a path.
    Keyword arguments are reading settings, such as `missing` or `decimal`.
    """

    def __init__(self, bundle: Bundle, device: str = "auto") -> None:
        if bundle.shortfall:
            warnings.warn(bundle.shortfall, stacklevel=3)
        self._combiner = Combiner(bundle, device)
        labels = typed_classes(bundle.schema)[self._combiner.class_numbers]
        # scikit-learn's metrics expect the columns of probabilities in NumPy's sorted order.
        self._order = np.argsort(labels, kind="stable")
        self._labels = labels
        self._predictor: Predictor | None = None
        self.classes_: NDArray[Any] = labels[self._order]
        self.version_, self.digest_ = bundle.version, bundle.digest
        self.parties_: list[str] = self._combiner.parties
        self.feature_names_in_: NDArray[Any] = np.array([column.name for column in bundle.schema.columns], object)
        self.n_features_in_ = len(self.feature_names_in_)

    def _predictor_for(self, reading: dict[str, Any]) -> Predictor:
        read, predictor = Reading.parse(reading, "the arguments"), self._predictor
        if predictor is None or predictor.reading != read:
            predictor = self._predictor = Predictor(self._combiner, read)
        return predictor

    def _predictions(
        self, X: Any, reading: dict[str, Any], threshold: Mapping[Any, float] | None = None, least: float | None = None
    ) -> list[Predictions]:
        """Its notes become warnings, at the line that called the public method."""
        notes: list[str] = []
        decision = Decision(self._combiner.schema, threshold, least or 0)
        batches = list(self._predictor_for(reading)(as_numpy(X), decision, notes))
        for note in notes:
            warnings.warn(plain(note), stacklevel=3)
        return batches

    def _scores_of(self, batches: list[Predictions]) -> NDArray[Any]:
        nothing = np.zeros((0, len(self._labels)), np.float32)
        return np.asarray(np.concatenate([nothing, *(found.scores for found in batches)])[:, self._order])

    def predict(
        self,
        X: Any,
        *,
        abstain_below: float | None = None,
        threshold: Mapping[Any, float] | None = None,
        **reading: Any,
    ) -> NDArray[Any]:
        """Each row's label. With `abstain_below`, None where its score is lower, or the row is far from the parties'.

        With `threshold={"ill": 0.2}`, the label is "ill" exactly where its probability reaches 0.2.
        """
        batches = self._predictions(X, reading, threshold, abstain_below)
        labels = self._labels[_joined(found.chosen for found in batches)]
        if abstain_below is not None:
            labels = labels.astype(object)
            labels[_joined((found.withheld for found in batches), bool)] = None
        return np.asarray(labels)

    def predict_scores(self, X: Any, **reading: Any) -> NDArray[Any]:
        """The scores, in [0, 1], with a column for each of `classes_`. Under `paper`, the raw max-model ones."""
        return self._scores_of(self._predictions(X, reading))

    def predict_proba(self, X: Any, **reading: Any) -> NDArray[Any]:
        """The scores, scaled so that each row sums to 1. They are calibrated under `tuned`, but not under `paper`."""
        return probabilities(self._scores_of(self._predictions(X, reading)))

    def predict_party(self, X: Any, *, threshold: Mapping[Any, float] | None = None, **reading: Any) -> NDArray[Any]:
        """The name of the party whose score decided each row."""
        batches = self._predictions(X, reading, threshold)
        return np.array(self.parties_, object).take(_joined(found.party for found in batches))

    def predict_table(
        self,
        X: Any,
        *,
        abstain_below: float | None = None,
        threshold: Mapping[Any, float] | None = None,
        **reading: Any,
    ) -> "pd.DataFrame":
        """What `hmr predict --probabilities` writes, from one pass. It has the index of `X`, if that is a DataFrame."""
        import pandas as pd

        batches, predictor = self._predictions(X, reading, threshold, abstain_below), self._predictor_for(reading)
        written = [predictor.written(found) for found in batches]
        scores = np.array([score for _, scores, _ in written for score in scores], float)
        parties = pd.array([party for _, _, parties in written for party in parties], "string")
        chances = np.concatenate([np.zeros((0, len(predictor.classes))), *map(predictor.probabilities, batches)])
        chosen = _joined(np.where(found.withheld, -1, found.chosen) for found in batches)
        columns = [pd.array(self._labels).take(chosen, allow_fill=True), scores, parties, *chances.T]
        index = X.index if isinstance(X, pd.DataFrame) else None
        return pd.DataFrame(dict(zip(header(predictor, (), True), columns, strict=True)), index)

    def score(
        self, X: Any, y: Any, *, threshold: Mapping[Any, float] | None = None, sample_weight: Any = None, **reading: Any
    ) -> float:
        """Accuracy."""
        key = self._combiner.schema.class_key
        labels, truth = self.predict(X, threshold=threshold, **reading), label_column(y)
        check_label_count(len(labels), truth)
        pairs = zip(labels, truth, strict=True)
        return float(np.average([key(predicted) == key(true) for predicted, true in pairs], weights=sample_weight))

    def save(self, path: str | os.PathLike[str], *, offline: bool = False) -> None:
        """With `offline`, the file holds the model's encoder too, if it has one."""
        (self._combiner.with_encoder() if offline else self._combiner.bundle).save(Path(path))

    def export_onnx(self, path: str | os.PathLike[str]) -> None:
        write_onnx(self._combiner.with_encoder(), Path(path))

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds model.hmr, whose format has a version."""
        return _unpickle, (self._combiner.bundle.to_bytes(),)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Only a pickle that holds no model.hmr comes here."""
        index, parts = upgrader("pickles:model_parts")(state)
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


def load(path: str | os.PathLike[str], *, device: str = "auto") -> Model:
    """Open a model.hmr file, or the folder that holds one. Nothing in it is unpickled or executed."""
    return Model(Bundle.load(Path(path)), device)

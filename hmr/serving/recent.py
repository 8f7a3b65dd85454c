"""What the rows of late were like. It moves only for several rows together, so that it gives no single one away."""

import threading
from dataclasses import dataclass

import numpy as np

from hmr.predict.familiar import in_order, present_cells
from hmr.predict.predictions import Predictions, Predictor
from hmr_common.rows import NUMBERS, TEXTS, Array, Rows

_LEAST_ROWS = 10
_REMEMBERED_ROWS = 1000  # a row's weight falls to 1/e after this many more
_DECIMALS = 2


@dataclass(frozen=True)
class Figures:
    """Each maps a class or a column to its figure. One that rests on too few cells is left out."""

    class_shares: dict[str, float]
    drifts: dict[str, float]
    missing_shares: dict[str, float]
    unknown_shares: dict[str, float]
    row_shares: dict[str, float]  # "far" and "withheld"


class Recent:
    def __init__(self, predictor: Predictor) -> None:
        self._model, self._schema = predictor.model, predictor.schema
        self._lock = threading.Lock()
        self._waiting: list[Predictions] = []
        self._sums: dict[str, Array] = {}
        # The cells of a column that is often missing wait until there are enough of those too.
        self._unreported = np.zeros((2, len(self._schema.numbers)))
        self.rows = 0

    def add(self, found: Predictions) -> None:
        with self._lock:
            self.rows += len(found.chosen)
            self._waiting.append(found)
            if (count := sum(len(each.chosen) for each in self._waiting)) >= _LEAST_ROWS:
                kept = np.exp(-count / _REMEMBERED_ROWS)
                for name, new in self._sums_of(self._waiting).items():
                    self._sums[name] = kept * self._sums.get(name, 0.0) + new
                self._waiting = []

    def _sums_of(self, batches: list[Predictions]) -> dict[str, Array]:
        rows = Rows.join([each.query.rows for each in batches])
        labels = np.concatenate([each.classes[each.chosen] for each in batches])
        withheld, far = (np.concatenate([getattr(each, name) for each in batches]) for name in ("withheld", "far"))
        sums = {
            "rows": np.array([len(rows), far.sum(), withheld.sum()]),
            "classes": np.bincount(labels, minlength=len(self._schema.classes)),
            "present": present_cells(rows, self._schema).sum(axis=0),
        }
        if TEXTS in rows.inputs:
            columns = zip(rows.inputs[TEXTS].T.tolist(), self._model.categories, strict=True)
            sums["unknown"] = np.array([sum(bool(c) and c not in known for c in cells) for cells, known in columns])
        if NUMBERS in rows.inputs:
            numbers = self._model.usual.within_reach(rows.inputs[NUMBERS])
            self._unreported += np.nansum(numbers, axis=0), (~np.isnan(numbers)).sum(axis=0)
            sums["numbers"] = self._unreported * (self._unreported[1] >= _LEAST_ROWS)
            self._unreported -= sums["numbers"]
        return sums

    def figures(self) -> Figures:
        with self._lock:
            sums, schema = dict(self._sums), self._schema
        if not sums:
            return Figures({}, {}, {}, {}, {})
        rows, numbers, texts = sums["rows"][0], [c.name for c in schema.numbers], [c.name for c in schema.texts]
        with np.errstate(invalid="ignore"):
            drifts = self._model.usual.drift(np.divide(*sums["numbers"])) if numbers else np.zeros(0)
        return Figures(
            _named(list(schema.classes), sums["classes"] / rows, _DECIMALS + 1),
            _named(numbers, drifts),
            _named([column.name for column in in_order(schema)], 1 - sums["present"] / rows),
            _named(texts, sums.get("unknown", np.zeros(0)) / rows),
            _named(["far", "withheld"], sums["rows"][1:] / rows, _DECIMALS + 1),
        )


def _named(names: list[str], values: Array, decimals: int = _DECIMALS) -> dict[str, float]:
    pairs = zip(names, (values.round(decimals) + 0.0).tolist(), strict=True)
    return {name: value for name, value in pairs if not np.isnan(value)}

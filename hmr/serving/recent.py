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
class RecentFigures:
    """Each maps a class or a column to its figure. One that rests on too few cells is left out."""

    class_shares: dict[str, float]
    drifts: dict[str, float]
    missing_shares: dict[str, float]
    unknown_shares: dict[str, float]
    row_shares: dict[str, float]  # "far" and "withheld"


@dataclass(frozen=True)
class _Sums:
    """Sums over rows, in which an older row weighs less."""

    rows: float
    far: float
    withheld: float
    classes: Array  # the rows of each predicted class
    present: Array  # the cells of each column that are not missing
    unknown: Array  # the cells of each text column whose category the model does not know
    number_totals: Array  # of each numeric column
    number_counts: Array  # the cells behind those totals

    def plus(self, older: "_Sums", weight: float) -> "_Sums":
        return _Sums(
            rows=self.rows + weight * older.rows,
            far=self.far + weight * older.far,
            withheld=self.withheld + weight * older.withheld,
            classes=self.classes + weight * older.classes,
            present=self.present + weight * older.present,
            unknown=self.unknown + weight * older.unknown,
            number_totals=self.number_totals + weight * older.number_totals,
            number_counts=self.number_counts + weight * older.number_counts,
        )


class Recent:
    def __init__(self, predictor: Predictor) -> None:
        self._model, self._schema = predictor.model, predictor.schema
        self._lock = threading.Lock()
        self._waiting: list[Predictions] = []
        self._sums: _Sums | None = None
        # The cells of a column that is often missing wait until there are enough of those too.
        self._waiting_totals = np.zeros(len(self._schema.numbers))
        self._waiting_counts = np.zeros(len(self._schema.numbers))
        self.rows = 0

    def add(self, found: Predictions) -> None:
        with self._lock:
            self.rows += len(found.chosen)
            self._waiting.append(found)
            if (count := sum(len(each.chosen) for each in self._waiting)) >= _LEAST_ROWS:
                new = self._sums_of(self._waiting)
                self._sums = new.plus(self._sums, np.exp(-count / _REMEMBERED_ROWS)) if self._sums else new
                self._waiting = []

    def _sums_of(self, batches: list[Predictions]) -> _Sums:
        rows = Rows.join([each.query.rows for each in batches])
        labels = np.concatenate([each.classes[each.chosen] for each in batches])
        if NUMBERS in rows.inputs:
            numbers = self._model.usual.within_reach(rows.inputs[NUMBERS])
            self._waiting_totals += np.nansum(numbers, axis=0)
            self._waiting_counts += (~np.isnan(numbers)).sum(axis=0)
        has_enough = self._waiting_counts >= _LEAST_ROWS
        sums = _Sums(
            rows=len(rows),
            far=sum(each.far.sum() for each in batches),
            withheld=sum(each.withheld.sum() for each in batches),
            classes=np.bincount(labels, minlength=len(self._schema.classes)),
            present=present_cells(rows, self._schema).sum(axis=0),
            unknown=self._unknown_cells(rows),
            number_totals=self._waiting_totals * has_enough,
            number_counts=self._waiting_counts * has_enough,
        )
        self._waiting_totals -= sums.number_totals
        self._waiting_counts -= sums.number_counts
        return sums

    def _unknown_cells(self, rows: Rows) -> Array:
        if TEXTS not in rows.inputs:
            return np.zeros(0)
        columns = zip(rows.inputs[TEXTS].T.tolist(), self._model.categories, strict=True)
        return np.array([sum(bool(cell) and cell not in known for cell in cells) for cells, known in columns])

    def figures(self) -> RecentFigures:
        with self._lock:
            sums = self._sums
        if not sums:
            return RecentFigures({}, {}, {}, {}, {})
        schema = self._schema
        numbers = [column.name for column in schema.numbers]
        with np.errstate(invalid="ignore"):
            drifts = self._model.usual.drift(sums.number_totals / sums.number_counts) if numbers else np.zeros(0)
        return RecentFigures(
            class_shares=_named(list(schema.classes), sums.classes / sums.rows, _DECIMALS + 1),
            drifts=_named(numbers, drifts),
            missing_shares=_named([column.name for column in in_order(schema)], 1 - sums.present / sums.rows),
            unknown_shares=_named([column.name for column in schema.texts], sums.unknown / sums.rows),
            row_shares=_named(["far", "withheld"], np.array([sums.far, sums.withheld]) / sums.rows, _DECIMALS + 1),
        )


def _named(names: list[str], values: Array, decimals: int = _DECIMALS) -> dict[str, float]:
    pairs = zip(names, (values.round(decimals) + 0.0).tolist(), strict=True)
    return {name: value for name, value in pairs if not np.isnan(value)}

"""Predictions as a table: a row for each input row, in order."""

from collections.abc import Iterable, Sequence
from typing import Any, TextIO

from hmr.predict.predictions import Predictions, Predictor
from hmr_common.storage.safe_csv import write_columns, write_rows

COLUMNS = ("label", "score", "party")


def header(predictor: Predictor, kept: Iterable[str], with_probabilities: bool) -> list[str]:
    names = [*COLUMNS, *(f"probability {label}" for label in predictor.classes if with_probabilities)]
    for name in kept:
        while name in names:
            name = f"input {name}"
        names.append(name)
    return names


def write_predictions(
    predictor: Predictor, batches: Iterable[Predictions], out: TextIO, keep: Sequence[str], with_probabilities: bool
) -> None:
    """As CSV, in constant memory."""
    started = False
    for found in batches:
        if not started:
            write_rows(out, [header(predictor, found.query.kept, with_probabilities)])
            started = True
        labels, scores, parties = predictor.written(found)
        columns: list[list[Any]] = [[label or "" for label in labels], scores, [party or "" for party in parties]]
        columns += predictor.probabilities(found).T.tolist() if with_probabilities else []
        write_columns(out, [*columns, *found.query.kept.values()])
    if not started:
        write_rows(out, [header(predictor, keep, with_probabilities)])

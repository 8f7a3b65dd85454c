"""Predictions and accuracy as streams, from a model file or from the running parties."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Protocol, TextIO

import numpy as np

from hmr.report.metrics import Confusion
from hmr.report.result import true_labels
from hmr.safe_csv import write_rows
from hmr_common.data.reading import queries
from hmr_common.errors import InputError, listing
from hmr_common.margin import MaxModel
from hmr_common.rows import Rows
from hmr_common.schema import Schema
from hmr_common.settings import Reading

COLUMNS = ("label", "score", "party")


class Predictor(Protocol):
    schema: Schema
    parties: list[str]

    def __call__(self, rows: Rows) -> Iterator[MaxModel]: ...


def write_predictions(
    predictor: Predictor,
    data: Sequence[Path],
    reading: Reading,
    keep: Sequence[str],
    abstain_below: float,
    out: TextIO,
    notes: list[str],
) -> int:
    """A row for each input row, in order, in constant memory. Returns how many."""
    classes, parties = np.array(predictor.schema.classes, object), np.array(predictor.parties, object)
    count, header = 0, None
    for batch in itertools.chain.from_iterable(queries(path, predictor.schema, reading, notes, keep) for path in data):
        if header is None:
            header = [*COLUMNS, *(f"input {name}" if name in COLUMNS else name for name in batch.kept)]
            write_rows(out, [header])
        kept = iter(zip(*batch.kept.values(), strict=True)) if batch.kept else itertools.repeat(())
        for combined in predictor(batch.rows):
            best = combined.scores.max(axis=1)
            labels, deciding = classes[combined.labels], parties[combined.deciding_party]
            labels[best < abstain_below] = deciding[best < abstain_below] = ""
            cells = zip(labels, best.astype(float).round(6).tolist(), deciding, strict=True)
            write_rows(out, ((*row, *more) for row, more in zip(cells, kept, strict=False)))
        count += len(batch.rows)
    if header is None:
        write_rows(out, [[*COLUMNS, *keep]])
    return count


def evaluate(predictor: Predictor, data: Path, reading: Reading, notes: list[str]) -> dict[str, Any]:
    schema, confusion, unlabelled = predictor.schema, Confusion(), 0
    classes = np.array(schema.classes, object)
    for batch in queries(data, schema, reading, notes, labelled=True):
        assert batch.labels is not None
        labelled = batch.labels != ""
        unlabelled += int((~labelled).sum())
        if labelled.any():
            predicted = np.concatenate([combined.labels for combined in predictor(batch.rows[labelled])])
            confusion.add(true_labels(batch.labels[labelled], schema), classes[predicted])
    if not confusion.counts:
        raise InputError(f"{data} has no labelled rows")
    if unlabelled:
        notes.append(f"{data}: left out {unlabelled} row(s) with no label")
    if unknown := set(confusion.by_class()) - set(schema.classes):
        notes.append(f"{data}: the model does not know the class {listing(sorted(unknown))}; those rows count as wrong")
    return {"format": 1, **confusion.figure(), "unlabelled": unlabelled, **confusion.details()}

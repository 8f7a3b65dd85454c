"""Predictions and accuracy as streams, from a model file or from the running parties."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Protocol, TextIO

import numpy as np

from hmr.predict.combiner import Combiner, typed_classes
from hmr.predict.decision import DECIMALS, Decision, probabilities
from hmr.predict.familiar import checked_queries
from hmr_common.data.embedding import Embedding
from hmr_common.margin import MaxModel
from hmr_common.rows import Array, Rows
from hmr_common.schema import Schema
from hmr_common.settings import Reading
from hmr_common.storage.safe_csv import write_columns, write_rows

COLUMNS = ("label", "score", "party")


class Predictor(Protocol):
    schema: Schema
    parties: list[str]

    def __call__(self, rows: Rows) -> Iterator[MaxModel]: ...


def _known(predictor: Predictor) -> list[set[str]]:
    """Running parties keep their models to themselves."""
    return predictor.categories if isinstance(predictor, Combiner) else []


def _embedding(predictor: Predictor, reading: Reading) -> Embedding | None:
    return predictor.embedding(reading.encoder) if isinstance(predictor, Combiner) else None


def _probabilities(combined: MaxModel, schema: Schema) -> Array:
    """With a column for each class of the schema, even one that no party's model knows."""
    spread = np.zeros((len(combined.scores), len(schema.classes)))
    spread[:, combined.classes] = probabilities(combined.scores)
    return spread


def _header(own: Sequence[str], kept: Iterable[str]) -> list[str]:
    header = list(own)
    for name in kept:
        while name in header:
            name = f"input {name}"
        header.append(name)
    return header


def write_predictions(
    predictor: Predictor,
    data: Sequence[Path],
    reading: Reading,
    out: TextIO,
    notes: list[str],
    *,
    keep: Sequence[str],
    decision: Decision,
    abstain_below: float,
    with_probabilities: bool,
) -> None:
    """A row for each input row, in order, in constant memory."""
    schema = predictor.schema
    classes, parties = np.array(schema.classes, object), np.array(predictor.parties, object)
    shown = np.argsort(typed_classes(schema), kind="stable")  # the order of `Model.predict_proba`
    own = [*COLUMNS, *(f"probability {label}" for label in classes[shown] if with_probabilities)]
    started = False
    known, embedding = _known(predictor), _embedding(predictor, reading)
    files = (checked_queries(path, schema, known, reading, notes, keep, embedding=embedding) for path in data)
    for batch in itertools.chain.from_iterable(files):
        if not started:
            write_rows(out, [_header(own, batch.kept)])
            started = True
        done = 0
        for combined in predictor(batch.rows):
            chosen = decision.columns(combined.scores, combined.classes)
            cells = np.arange(len(chosen)), chosen
            labels, scores = classes[combined.classes[chosen]], combined.scores[cells]
            deciding = parties[combined.parties[cells]]
            labels[scores < abstain_below] = deciding[scores < abstain_below] = ""
            columns = [labels.tolist(), scores.astype(float).round(DECIMALS).tolist(), deciding.tolist()]
            if with_probabilities:
                columns += _probabilities(combined, schema)[:, shown].round(DECIMALS).T.tolist()
            columns += [column[done : done + len(chosen)] for column in batch.kept.values()]
            write_columns(out, columns)
            done += len(chosen)
    if not started:
        write_rows(out, [_header(own, keep)])

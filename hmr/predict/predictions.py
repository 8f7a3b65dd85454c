"""The one way from data to whole predictions and their notes. The commands, `hmr.Model` and the server all take it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from hmr.predict.combiner import typed_classes
from hmr.predict.decision import DECIMALS, Decision, probabilities
from hmr.predict.familiar import Familiar, Inspection
from hmr.predict.usual import Usual
from hmr_common import deadlines
from hmr_common.data.cells.booleans import with_booleans
from hmr_common.data.cells.plan import within_date_limits
from hmr_common.data.dataset import Query
from hmr_common.data.embedding import Embedding
from hmr_common.data.tables.plain_records import PlainRecords
from hmr_common.kinds.reading import queries
from hmr_common.margin import MaxModel
from hmr_common.rows import Array, Rows
from hmr_common.schema import Schema
from hmr_common.settings import Reading


class Scores(Protocol):
    """A model file, or the running parties."""

    schema: Schema
    parties: list[str]

    @property
    def categories(self) -> list[set[str]]: ...
    @property
    def usual(self) -> Usual: ...
    def embedding(self, source: str | None) -> Embedding | None: ...
    def __call__(self, rows: Rows) -> Iterator[MaxModel]: ...


@dataclass(frozen=True)
class Predictions:
    """For a batch of rows."""

    query: Query
    classes: Array  # for each column of `scores`, its place in the schema
    scores: Array
    chosen: Array  # each row's column
    score: Array  # in that column
    party: Array  # the number of the party that gave that score
    far: Array  # the row is unlike any that the parties had
    withheld: Array


class Predictor:
    """Keep it for as long as the model and the reading stay the same, as it remembers what it has worked out."""

    def __init__(self, model: Scores, reading: Reading) -> None:
        self.model, self.schema, self.reading = model, with_booleans(model.schema, model.categories), reading
        self._familiar = Familiar(model.schema, model.categories, model.usual, reading)
        self._plain = PlainRecords(self.schema, reading, model.categories)
        self._shown = np.argsort(typed_classes(model.schema), kind="stable")  # as scikit-learn orders classes
        self.classes: list[str] = [model.schema.classes[number] for number in self._shown]  # of `probabilities`

    def __call__(
        self, data: Any, decision: Decision, notes: list[str], keep: Sequence[str] = (), labelled: bool = False
    ) -> Iterator[Predictions]:
        """In order, and in constant memory. `notes` is complete once the last batch has been taken."""
        inspection = Inspection(self._familiar, data)
        for query in self._queries(data, notes, keep, labelled):
            far, start = inspection.far_rows(query), 0
            for combined in self.model(within_date_limits(query.rows, self.schema)):
                deadlines.check()
                chosen = decision.columns(combined.scores, combined.classes)
                rows, cells = slice(start, start + len(chosen)), (np.arange(len(chosen)), chosen)
                score, start = combined.scores[cells], rows.stop
                yield Predictions(
                    query if len(chosen) == len(far) else query[rows],
                    combined.classes,
                    combined.scores,
                    chosen,
                    score,
                    combined.parties[cells],
                    far[rows],
                    decision.withholds(score, far[rows]),
                )
        notes += inspection.notes()

    def _queries(self, data: Any, notes: list[str], keep: Sequence[str], labelled: bool) -> Iterator[Query]:
        if not (keep or labelled) and (plain := self._plain.read(data)):
            return iter([plain])
        embedding = self.model.embedding(self.reading.encoder)
        return queries(data, self.schema, self.reading, notes, keep, labelled, embedding)

    def written(self, found: Predictions) -> tuple[list[str | None], list[float], list[str | None]]:
        """Each row's label, score and party. One that is withheld has only its score."""
        labels, parties = self.schema.classes, self.model.parties
        withheld = found.withheld.tolist()
        return (
            [None if no else labels[n] for n, no in zip(found.classes[found.chosen].tolist(), withheld, strict=True)],
            found.score.astype(float).round(DECIMALS).tolist(),
            [None if no else parties[n] for n, no in zip(found.party.tolist(), withheld, strict=True)],
        )

    def probabilities(self, found: Predictions) -> Array:
        """As they are written, with a column for each of `classes`, even one that no party's model knows."""
        spread = np.zeros((len(found.scores), len(self.classes)))
        spread[:, found.classes] = probabilities(found.scores)
        return np.asarray(spread[:, self._shown].round(DECIMALS))

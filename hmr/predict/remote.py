"""The max-model predictor over the running parties. Each of them sees the rows that it is asked about."""

import time
import weakref
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import numpy as np

from hmr.predict.usual import Usual
from hmr_common import limits
from hmr_common.errors import Refused, Throttled, Unreachable
from hmr_common.formats import Format, Stored
from hmr_common.graphs.runtime import LocalRuntime
from hmr_common.kinds.catalogue import kind_of
from hmr_common.margin import MaxModel, max_model
from hmr_common.model.scoring import Scorer
from hmr_common.model.spreads import Spreads
from hmr_common.net.clients import PeerClient
from hmr_common.net.enrolment import Enrolled
from hmr_common.protocol.messages import Member, Prediction
from hmr_common.rows import Array, Rows
from hmr_common.schema import Schema
from hmr_common.storage import files

_WAITS_FOR_RATE_LIMIT = 13  # of five seconds: the limit refills within a minute


class _Roster(Stored):
    FORMAT = Format(3)

    members: tuple[Member, ...]


def _roster(client: Enrolled, folder: Path) -> tuple[Member, ...]:
    """From the scheduler, or as last seen if it has left."""
    path = folder / "roster.json"
    try:
        members = client.scheduler_client().status().members
    except Unreachable:
        if not path.exists():
            raise
        return _Roster.from_bytes(files.read(path), path).members
    if waiting := [member.name for member in members if not member.address]:
        raise Unreachable(f"{', '.join(waiting)} has not joined yet")
    files.write(path, _Roster(members=members).to_bytes(), owner_only=True)
    return members


class LiveParties:
    def __init__(self, client: Enrolled, folder: Path, note: Callable[[str], None]) -> None:
        members, relay = _roster(client, folder), client.relay_link()
        weakref.finalize(self, relay.close)
        self._peers = {member.name: PeerClient(member, client.credentials, relay=relay) for member in members}
        self._note = note
        self.parties = list(self._peers)
        content = self._peers[self.parties[0]].get_part("schema", limits.MANIFEST_BYTES)
        self.schema = Schema.from_bytes(content, "the parties' schema")
        row_bytes = 4 * max(len(self.schema.classes), kind_of(self.schema).cells_a_row)
        self._rows_a_call = max(1, min(1000, limits.MB // row_bytes))
        # The parties keep their models to themselves, so nothing is known here of what they learned from.
        self.categories: list[set[str]] = []
        self.usual = Usual(Spreads.unknown(self.schema), self.schema)

    def embedding(self, source: str | None) -> None:
        """The reader loads any encoder."""

    def _ask(self, party: str, rows: Rows, waits: int = _WAITS_FOR_RATE_LIMIT) -> Prediction:
        try:
            return self._peers[party].predict(kind_of(self.schema).to_cells(rows))
        except Throttled as error:
            if not waits:
                raise
            if waits == _WAITS_FOR_RATE_LIMIT:
                self._note(f"{error}; waiting")
            time.sleep(5)
            return self._ask(party, rows, waits - 1)

    def __call__(self, rows: Rows) -> Iterator[MaxModel]:
        for batch in rows.batches(self._rows_a_call):
            yield combine({party: self._ask(party, batch) for party in self.parties}, batch, self.schema)


def _read(party: str, answer: Prediction, rows: int, schema: Schema) -> tuple[Array, Array, Array]:
    """Its classes' numbers, its scores, and any logarithms of its shares."""
    classes = np.array([schema.positions.get(label, -1) for label in answer.classes])
    size = 4 * rows * len(classes)
    if not len(classes) or len(answer.scores) != size or len(answer.log_shares) not in (0, size) or classes.min() < 0:
        raise Refused(f"party {party!r} answered with the wrong shape or classes")
    scores, shares = (np.frombuffer(each, "<f4").reshape(rows, -1) for each in (answer.scores, answer.log_shares))
    if not ((scores >= 0) & (scores <= 1)).all() or not np.isfinite(shares).all():
        raise Refused(f"party {party!r} answered with scores outside [0, 1]")
    return classes, scores, shares


def combine(answers: Mapping[str, Prediction], rows: Rows, schema: Schema) -> MaxModel:
    """A party's scores rest on its peers' stand-ins, and its shares only on its own real model."""
    classes, scores, shares = zip(*(_read(*each, len(rows), schema) for each in answers.items()), strict=True)
    if all(each.size for each in shares):
        return max_model(Scorer(rows, schema, {}, LocalRuntime()).shared_out(shares, classes), classes)
    return max_model(scores, classes)

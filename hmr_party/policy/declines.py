"""The rows that a reviewer has declined. A party that cannot find one for sure stops, until a person has settled it."""

import hmac
import shlex
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from sqlite3 import Row

import numpy as np

from hmr_common.data.dataset import among
from hmr_common.errors import InputError, listing
from hmr_common.rows import Array, Rows
from hmr_common.schema import Schema
from hmr_common.settings import PartySettings
from hmr_common.storage.database import Database
from hmr_party.rows.tracing import FileCells, Sighting
from hmr_party.state.stores import PartyStore, RunStore, Trace

# Gives a party's rows as they are in a schema, with their sources. None if they cannot be read so.
Reader = Callable[[Schema], tuple[Rows, Array] | None]
_LIKELIEST = 3


def row_hash(secret: str, fingerprint: str, label: str) -> str:
    """How the log and the review queue name a row in a schema."""
    return hmac.new(bytes.fromhex(secret), (fingerprint + label).encode(), "sha256").hexdigest()[:32]


def are_possible(settings: PartySettings, database: Database) -> bool:
    """Whether any row is declined, or may yet be."""
    return settings.policy.review or bool(database.query("SELECT 1 FROM reviews"))


class Declines:
    """A decline is for good, whatever the run, the receivers or the `review` setting."""

    def __init__(self, settings: PartySettings, database: Database, folder: Path, reader: Reader | None) -> None:
        """Without a `reader`, as in a private run, each row is read alone."""
        self._database, self._store, self._folder = database, PartyStore(database), folder
        self._key, self._data, self._reader = settings.key or "", settings.data, reader
        self._cells = FileCells(settings, rows_alone=reader is None)
        self._declined: list[int] = []
        self._sources = self._cells.sources[:0]

    def note_queued(self, number: int, source: str, schema: Schema) -> None:
        """Remember the row of a new entry in the queue, while the data is as the reviewer is shown it."""
        sightings = tuple(self._cells.sight(int(place), schema) for place in np.flatnonzero(self._cells.named(source)))
        self._store.keep_trace(number, Trace(sightings=sightings))

    def sources(self) -> Array:
        """Of the rows that are declined, or are copies of one. `hmr review` may add to them at any time."""
        entries = self._database.query("SELECT * FROM reviews WHERE decision = 'declined' ORDER BY id")
        if (numbers := [entry["id"] for entry in entries]) != self._declined:
            kept_home = np.any([self._find(entry) for entry in entries], axis=0)
            if lost := [entry for entry in entries if self._store.trace(entry["id"]).is_lost]:
                raise InputError(self._how_to_settle(lost))
            self._declined, self._sources = numbers, self._cells.sources[kept_home]
        return self._sources

    def _how_to_settle(self, lost: list[Row]) -> str:
        first, folder = lost[0]["id"], shlex.quote(str(self._folder))
        rows = listing(f"entry {entry['id']}, once {self._store.row_in_words(entry)}" for entry in lost)
        word = self._key or ("line" if self._cells.sources.dtype != object else "file name")
        return (
            f"a reviewer declined rows that cannot be found for sure in {self._data}, so nothing is sent: {rows}. "
            f"`hmr review {folder}` shows the likeliest. For each, give its {word} with "
            f"`hmr review {folder} --found {first}=ROW`, or say that it is no longer in the data with "
            f"`hmr review {folder} --gone {first}`. Then start again"
        )

    def _find(self, entry: Row) -> Array:
        """For each row, whether that entry keeps it home. Its trace then says whether it is lost."""
        stored = self._store.trace(entry["id"])
        trace = self._as_settled(stored)
        if not (trace.told or self._is_sure(trace) or any(map(self._cells.may_have_shifted, trace.sightings))):
            trace = self._by_the_queue(entry, trace)
        matches = [self._cells.match(sighting) for sighting in (*trace.sightings, *trace.earlier)]
        if not trace.told and self._is_sure(trace):
            trace = trace.but(is_lost=False, is_gone=False, likeliest=())
        elif not trace.is_gone:
            shared = matches[0].shared if matches else np.zeros(0, int)
            best = [place for place in np.argsort(-shared, kind="stable")[:_LIKELIEST] if shared[place] > 1]
            likeliest = tuple((str(self._cells.sources[place]), int(shared[place])) for place in best)
            trace = trace.but(is_lost=True, likeliest=likeliest)
        with self._database.transaction():
            if trace != stored and self._store.trace(entry["id"]) == stored:  # or a person has just settled it
                self._store.keep_trace(entry["id"], trace)
        nowhere = np.zeros(len(self._cells.sources), bool)
        return np.asarray(np.any([nowhere, *(match.kept_home for match in matches)], axis=0))

    def _is_sure(self, trace: Trace) -> bool:
        return bool(trace.sightings) and all(self._cells.match(each).is_sure for each in trace.sightings)

    def _as_settled(self, trace: Trace) -> Trace:
        """With the rows that a person has named, if the data has them all."""
        named = [self._cells.named(source) for source in trace.told]
        if not named or not all(rows.any() for rows in named):
            return trace
        return self._seen_at(trace, np.any(named, axis=0)).but(told=())

    def _seen_at(self, trace: Trace, rows: Array, schema: Schema | None = None) -> Trace:
        sightings: list[Sighting] = []
        rows = rows.copy()
        while rows.any():
            sightings.append(self._cells.sight(place := int(rows.argmax()), schema))
            rows &= ~self._cells.match(sightings[-1]).kept_home
            rows[place] = False
        return trace.but(sightings=tuple(sightings), earlier=(*trace.sightings, *trace.earlier))

    def _by_the_queue(self, entry: Row, trace: Trace) -> Trace:
        """By the entry's own hash or key, where it has no sightings."""
        copies, secret = max((each.copies for each in trace.sightings), default=1), self._store.secret
        for schema, sources, fingerprints in self._earlier_readings:
            same = [row_hash(secret, fingerprint, entry["label"]) == entry["row"] for fingerprint in fingerprints]
            if sum(same) >= copies:
                return self._seen_at(trace, among(self._cells.sources, sources[same]), schema)
        has_its_key = self._key and self._store.word_of(entry["id"]) == self._key
        if has_its_key and not trace.sightings:
            return self._seen_at(trace, self._cells.named(entry["source"]))
        return trace

    @cached_property
    def _earlier_readings(self) -> list[tuple[Schema, Array, list[str]]]:
        """The rows' sources and fingerprints in the schema of each run in which a row can have been reviewed."""
        readings = []
        for stored in dict.fromkeys(run.schema for run in RunStore.all_in(self._database) if run.manifest):
            schema = Schema.from_bytes(stored.encode(), self._folder)
            if read := (self._reader or self._read_alone)(schema):
                rows, sources = read
                readings.append((schema, sources, [row.fingerprint() for row in rows.batches(1)]))
        return readings

    def _read_alone(self, schema: Schema) -> tuple[Rows, Array] | None:
        rows = self._cells.read_under(schema)
        return None if rows is None else (rows, self._cells.sources)

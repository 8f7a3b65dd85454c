"""Which rows may go to whom. The party decides this alone; a grant is necessary, never sufficient."""

import json
import re
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from hmr_common import logs
from hmr_common.data.dataset import among
from hmr_common.errors import InputError, listing
from hmr_common.names import label_key
from hmr_common.rows import Array, Rows
from hmr_common.schema import Schema
from hmr_common.settings import PartySettings
from hmr_party.policy.declines import Declines, row_hash
from hmr_party.rows.local_data import LocalData
from hmr_party.state.disclosure_log import DisclosureLog
from hmr_party.state.entries import Sent
from hmr_party.state.stores import PartyStore

MOST_WAITING = 5  # rows in the review queue
_WHOLE_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,18}")  # as `str` writes one of 64 bits


class Permissions:
    """The policy, applied to the training rows. What has left is counted from the log, so a restart forgets nothing."""

    def __init__(
        self,
        settings: PartySettings,
        schema: Schema,
        local: LocalData,
        log: DisclosureLog,
        runs: Sequence[str],
        record: Callable[[int], dict[str, str]],
        declines: Declines | None,
    ) -> None:
        """`runs` are this run, and those that it goes on from. `record` shows a training row to a reviewer."""
        policy = settings.policy
        self._policy, self._schema, self._local, self._database = policy, schema, local, log.database
        self._secret = PartyStore(log.database).secret
        # In the party's own words, which its label map may have turned into another class.
        mapped = {label_key(old): new for old, new in settings.labels.items()}
        barred = [schema.class_index(mapped.get(label_key(label), label)) for label in policy.never_classes]
        if unknown := [label for label, number in zip(policy.never_classes, barred, strict=True) if number < 0]:
            raise InputError(f"`never_classes` names {listing(unknown)}, which no party has; check the spelling")
        barred += map(schema.class_index, policy.never_classes)
        self.barred = barred
        self._hashes: dict[int, str] = {}
        self._declines, self._declined_count = declines, 0
        self._declined_rows: tuple[Array, Array] = (
            np.zeros(len(local.training), bool),
            np.zeros(len(local.held_back), bool),
        )
        self.may_leave = local.consent & ~np.isin(local.training.y, barred) & ~self._declined()[0]
        self.may_leave.flags.writeable = False  # every method is given this very array
        self.disclosed = log.rows_disclosed()
        self._first_sources = dict(sorted(self.disclosed, reverse=True))
        self._lost = log.rows_lost()
        self._sent: dict[int, set[str]] = {}
        self._sent_by_key: dict[str, set[str]] = {}
        self._log = log
        for entry in log.of_kind(Sent):
            if entry.run == runs[0]:
                self.note_sent(entry.index, entry.receivers)
            elif entry.run in runs:
                self._sent_by_key.setdefault(entry.row, set()).update(entry.receivers)
        # The rows of earlier runs may stand elsewhere now. A batch must not count on them.
        for index in np.flatnonzero(self.may_leave) if len(runs) > 1 and self._sent_by_key else ():
            self._receivers_of_twins(int(index))
        self._record = record
        self._show_waiting()

    @cached_property
    def for_statistics(self) -> Array:
        """The training rows that a published statistic may rest on: those that may leave, each case once."""
        allowed = np.flatnonzero(self.may_leave)
        return np.asarray(allowed[np.unique(self._local.keys[allowed], return_index=True)[1]])

    def identity(self, index: int) -> tuple[str, str]:
        """A keyed hash of the row's content, which outlasts a run, and where the row stands in its file."""
        if index not in self._hashes:
            # Whether a column is scarce depends on the other rows, which a row's identity must not.
            row = (self._local.unemptied or self._local.training.rows)[[index]]
            self._hashes[index] = self._hash(row, self._local.training.y[index])
        return self._hashes[index], str(self._local.sources[index])

    def _held_back_identity(self, place: int) -> tuple[str, str]:
        local = self._local
        content = self._hash(local.held_back_unemptied[[place]], local.held_back.y[place])
        return content, str(local.held_back_sources[place])

    def _hash(self, row: Rows, y: int) -> str:
        return row_hash(self._secret, row.fingerprint(), self._schema.classes[y])

    def held_back_may_count(self) -> Array:
        """Which held-back rows a shared statistic may rest on. One may have been declined in an earlier run."""
        local = self._local
        allowed = local.held_back_consent & ~np.isin(local.held_back.y, self.barred)
        return np.asarray(allowed & ~self._declined()[1])

    def counted_as(self, index: int) -> tuple[str, str]:
        """Its identity, or the one that it left under before it moved in the file. Copies go by their lines."""
        content, source = self.identity(index)
        return content, self._first_sources.get(content, source) if self._local.is_unique[index] else source

    def withdrawn(self) -> tuple[str, ...]:
        """The exchanges, from any run, whose rows are gone from the file or may no longer go where they went."""
        sent = self._log.of_kind(Sent)
        allowed = {self.identity(int(index))[0] for index in np.flatnonzero(self.may_leave)} if sent else set()
        receivers = self._policy.receivers
        return tuple(
            entry.exchange
            for entry in sent
            if entry.row not in allowed or (receivers is not None and not set(entry.receivers) <= set(receivers))
        )

    def note_sent(self, index: int, receivers: Sequence[str]) -> None:
        self.disclosed.add(identity := self.counted_as(index))
        self._sent[index] = self._sent_by_key.setdefault(identity[0], set())
        self._sent[index].update(receivers)

    def already_has(self, indices: Array, parties: Sequence[str]) -> Array:
        """Rows x parties."""
        has = np.zeros((len(indices), len(parties)), bool)
        for place in np.flatnonzero(np.isin(indices, list(self._sent))):
            has[place] = [party in self._sent[indices[place]] for party in parties]
        return has

    def _receivers_of_twins(self, index: int) -> set[str]:
        """Those who have an identical row. From then on `already_has` knows."""
        if receivers := self._sent_by_key.get(self.identity(index)[0], set()):
            self._sent[index] = receivers
        return receivers

    def is_repeat(self, index: int, receivers: Sequence[str]) -> bool:
        """Whether an identical row has gone to one of the receivers."""
        return bool(self._receivers_of_twins(index) & set(receivers))

    def room(self) -> int:
        """How many more rows the cap lets leave. It is 0 without a cap."""
        return max((self._policy.max_rows or 0) - len(self.disclosed) - self._lost, 0)

    def permits(self, indices: Array, parties: Sequence[str]) -> Array:
        """Rows x parties."""
        policy, rows = self._policy, self.may_leave[indices] & ~self._declined()[0][indices]
        if policy.max_rows is not None and len(self.disclosed) + self._lost >= policy.max_rows:
            out = [index for index in self._sent if self.counted_as(index) in self.disclosed]
            rows = rows & np.isin(indices, out)
        return np.outer(rows, [policy.receivers is None or party in policy.receivers for party in parties])

    def permits_all_rows(self) -> bool:
        """Whether every row may be published inside a model, which every party receives."""
        everything = self.disclosed | set(map(self.counted_as, range(len(self.may_leave))))
        within_cap = self._policy.max_rows is None or len(everything) + self._lost <= self._policy.max_rows
        allowed = self.may_leave & ~self._declined()[0]
        return bool(allowed.all()) and within_cap and self._policy.receivers is None and not self._policy.review

    # The review queue. `hmr review` writes the decisions, from another process.

    @cached_property
    def _contents(self) -> dict[str, int]:
        """A training row for each content."""
        return {self.identity(index)[0]: index for index in range(len(self._local.training))}

    def _declined(self) -> tuple[Array, Array]:
        """Which training rows are declined, and which held-back rows. So is any row that would be sent as one is."""
        local = self._local
        sources = self._declines.sources() if self._declines else local.sources[:0]
        if len(sources) != self._declined_count:
            training, held_back = among(local.sources, sources), among(local.held_back_sources, sources)
            contents = [self.identity(index)[0] for index in range(len(training))]
            contents += [self._held_back_identity(place)[0] for place in range(len(held_back))]
            all_rows = np.array(contents)
            is_alike = among(all_rows, all_rows[np.concatenate([training, held_back])])
            training, held_back = np.split(is_alike, [len(training)])
            self._declined_count, self._declined_rows = len(sources), (training, held_back)
        return self._declined_rows

    def _rows_named(self, source: str) -> list[int]:
        """A name that was stored under an earlier `key` may be no number, though today's names are."""
        sources = self._local.sources
        is_numbered = sources.dtype != object
        if is_numbered and not _WHOLE_NUMBER.fullmatch(source):
            return []
        return list(map(int, np.flatnonzero(sources == (int(source) if is_numbered else source))))

    def reviews(self, decision: str) -> list[tuple[int, set[str]]]:
        """The rows of this run's data with that decision, and the receivers that it is about."""
        found = []
        statement = "SELECT row, source, receivers FROM reviews WHERE decision = ? ORDER BY id"
        for key, source, receivers in self._database.query(statement, decision):
            same = [index for index in self._rows_named(source) if self.identity(index)[0] == key]
            if not same and key in self._contents:  # the row has moved
                same = [self._contents[key]]
            found += [(index, set(json.loads(receivers))) for index in same]
        return found

    def _show_waiting(self) -> None:
        """Keep the cells of the rows that wait, for `hmr review`, and of no row that is decided or gone."""
        store = PartyStore(self._database)
        with self._database.transaction():
            records = {self.identity(index)[0]: self._record(index) for index, _ in self.reviews("waiting")}
            if records != store.waiting_records:
                store.waiting_records = records

    def queue(self, index: int, receivers: Sequence[str]) -> None:
        label = self._schema.classes[self._local.training.y[index]]
        statement = "INSERT OR IGNORE INTO reviews (row, source, label, receivers, time) VALUES (?, ?, ?, ?, ?)"
        content, source = self.identity(index)
        values = content, source, label, json.dumps(sorted(receivers)), logs.now()
        assert self._declines
        with self._database.transaction():
            for (number,) in self._database.query(f"{statement} RETURNING id", *values):
                self._declines.note_queued(number, source, self._schema)
            self._show_waiting()

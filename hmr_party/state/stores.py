"""Everything that a party remembers, other than its log and its files."""

import json
from dataclasses import dataclass
from sqlite3 import Row
from typing import Any, NamedTuple

from hmr_common.agreement.artefacts import Artefact
from hmr_common.net.wire import from_wire, to_wire
from hmr_common.protocol.messages import Board, Example, HeldBack, JointEnd, LogHead, Progress, Spending, Tally
from hmr_common.records import Record
from hmr_common.storage.database import Database
from hmr_common.stubs import hmr_pb2 as pb
from hmr_party.rows.holdout import Split
from hmr_party.rows.tracing import Sighting
from hmr_party.state.database import Kept, Store

_IN_RUNS = "run IN (SELECT value FROM json_each(?))"


class Trace(Record):
    """What a party knows of where the row of an entry in the review queue is."""

    sightings: tuple[Sighting, ...] = ()  # each must be found
    earlier: tuple[Sighting, ...] = ()  # these still keep home what they match
    is_lost: bool = False  # the party has stopped for it
    likeliest: tuple[tuple[str, int], ...] = ()  # rows then, with how many cells they shared with it
    told: tuple[str, ...] = ()  # where a person says that it is, until the party has looked
    is_gone: bool = False  # a person says that the data no longer has it


class PartyStore(Store):
    """What outlasts a run."""

    name = Kept[str]("name", str, "")
    secret = Kept[str]("secret", str, "")  # in hex; it keys the hashes by which the log names rows
    row_word = Kept[str]("row word", str, "")  # the column that `key` names, if rows go by one
    earlier_words = Kept[dict[int, str]]("earlier words", dict[int, str], {})  # by review, where it had another
    log_head = Kept[LogHead]("head", LogHead, LogHead())
    last_board = Kept[Board | None]("last board", Board | None, None)  # set while the last run stays finished
    progress = Kept[Progress | None]("progress", Progress | None, None)  # the scheduler's, as last seen
    lodged = Kept[Spending | None]("lodged", Spending | None, None)  # what the scheduler last said that it holds
    recovering = Kept[bool]("recovering", bool, False)  # set by `hmr recover`, until the next contact
    withdrawn = Kept[tuple[str, ...]]("withdrawn", tuple[str, ...], ())  # the exchanges named in its last update
    # The cells of the rows that wait for review, by their hashes.
    waiting_records = Kept[dict[str, dict[str, str]]]("waiting records", dict[str, dict[str, str]], {})

    def name_rows_by(self, key: str) -> None:
        """What is in the review queue keeps the names that it was given."""
        if key != self.row_word:
            with self.database.transaction():
                words = {row["id"]: self.row_word for row in self.database.query("SELECT id FROM reviews")}
                self.earlier_words = {n: word for n, word in (words | self.earlier_words).items() if word != key}
                self.row_word = key

    def word_of(self, entry: int) -> str:
        """The `key` by which that entry of the queue names its row, if any."""
        return self.earlier_words.get(entry, self.row_word)

    def row_in_words(self, entry: Row) -> str:
        word = self.word_of(entry["id"]) or ("line" if entry["source"].isdigit() else "file")
        return f"{word} {entry['source']}"

    def trace(self, entry: int) -> Trace:
        return Trace.model_validate(self.database.get(f"trace/{entry}", {}))

    def keep_trace(self, entry: int, trace: Trace) -> None:
        self.database.put(f"trace/{entry}", trace.model_dump(mode="json"))


class Fixed(Record):
    """What a run was started with, and must be resumed with."""

    settings: dict[str, Any]
    profile: dict[str, Any]
    data: str  # a digest of the rows
    by_content: bool = False  # how rows were held back; see `LocalData.of`
    knows_placeholders: bool = False  # whether a `Grouping` had a say in that


class Choice(Record):
    """A violating row, and who should get it. No receiver means a free repair."""

    index: int  # among the training rows
    receivers: tuple[str, ...]
    rho: float
    i_plus: str
    i_minus: str
    y_minus: int
    sender_learns: bool = False
    more_follow: bool = False  # of the same batch, so the receivers do not learn yet


class Intent(Record):
    """The example that the party means to send in a turn. A retry of the turn sends the same one."""

    turn: int
    choice: Choice
    exchange: str
    salt: str


class FirstMeasurement(Record):
    """On the held-back rows, before any model had learned from another."""

    right: int  # rows, by the party's own model
    own: float  # balanced accuracy of the party's own model
    initial: float  # balanced accuracy of the combination
    initial_right: int | None = None  # rows, by the combination; None where the counts left small classes out
    alone_right: float | None = None  # rows, by one party's model, as a mean over all the parties' models


class Delivery(NamedTuple):
    row: int  # among the training rows
    receiver: str
    version: int | None  # of the receiver's model at the time


@dataclass(frozen=True)
class HeldExample:
    example: Example
    sender: str
    learned: bool


class RunStore(Store):
    """What belongs to one run."""

    schema = Kept[str]("schema", str, "")  # its JSON, as it was hashed
    fixed = Kept[Fixed | None]("fixed", Fixed | None, None)
    artefacts = Kept[tuple[Artefact, ...] | None]("artefacts", tuple[Artefact, ...] | None, None)  # None: not yet known
    shared = Kept[tuple[tuple[str, str], ...]]("shared", tuple[tuple[str, str], ...], ())  # see `DisclosureLog.share`
    split = Kept[Split | None]("split", Split | None, None)
    recipe = Kept[str]("recipe", str, "")  # see `OwnData.recipe`
    follows = Kept[tuple[str, ...]]("follows", tuple[str, ...], ())  # for an update, earlier runs, the latest first
    earlier_models = Kept[int]("earlier models", int, 0)
    earlier_classes = Kept[tuple[str, ...]]("earlier classes", tuple[str, ...], ())
    retrained = Kept[bool]("retrained", bool, False)  # an update could not keep the base
    forgotten = Kept[int]("forgotten", int, 0)  # `erased_lessons`, when the first base was made
    base_has_lessons = Kept[bool]("lessons", bool, False)  # under `tuned`, examples have retrained it
    bytes_sent = Kept[int]("bytes", int, 0)

    manifest = Kept[str]("manifest", str, "")  # of the party's latest version
    checkpoint = Kept[str]("checkpoint", str, "")
    marked = Kept[tuple[str, ...]]("marked", tuple[str, ...], ())  # own manifests that are on the accuracy curve
    models = Kept[dict[str, str]]("gallery", dict[str, str], {})  # each party's manifest, at the last measurement
    # The parties whose models were missing when the gate was fitted. Its own name means that it lost its gate.
    fitted_without = Kept[tuple[str, ...]]("fitted without", tuple[str, ...], ())

    opened = Kept[bool]("opened", bool, False)  # the party has been through the opening
    lost = Kept[bool]("lost", bool, False)  # a recovery found too little of the run to go on with it
    least_version = Kept[int]("least version", int, 0)  # those below were published from a state that is lost

    # In a private run: the digests of its own noised statistics and of every party's, and its held-back counts.
    statistics = Kept[str]("release", str, "")
    all_statistics = Kept[dict[str, str]]("releases", dict[str, str], {})
    noised_counts = Kept[HeldBack | None]("noised counts", HeldBack | None, None)

    joint_end = Kept[JointEnd]("joint end", JointEnd, "")
    # In a private run with a joint model: the digests of its noised sum in each round so far, and of the result.
    noised_gradients = Kept[tuple[str, ...]]("noised gradients", tuple[str, ...], ())
    joint_model = Kept[str]("joint model", str, "")

    intent = Kept[Intent | None]("intent", Intent | None, None)
    logged_exchange = Kept[str]("logged", str, "")
    pending = Kept[tuple[Delivery, ...]]("pending", tuple[Delivery, ...], ())

    # The numbers of tasks that must not be done twice.
    repairs = Kept[tuple[int, ...]]("repairs", tuple[int, ...], ())
    learned_in = Kept[int | None]("learned in", int | None, None)
    finished_in = Kept[int | None]("finished in", int | None, None)

    first_measurement = Kept[FirstMeasurement | None]("first", FirstMeasurement | None, None)
    tally = Kept[Tally | None]("tally", Tally | None, None)

    def __init__(self, database: Database, run: str) -> None:
        super().__init__(database, f"{run}/")
        self.run_id = run

    @staticmethod
    def all_in(database: Database) -> list["RunStore"]:
        """Every run that the party has entered."""
        keys = database.query("SELECT key FROM kept WHERE key LIKE '%/schema'")
        return [RunStore(database, key.removesuffix("/schema")) for (key,) in keys]

    @property
    def runs(self) -> tuple[str, ...]:
        """This run, and those that it goes on from."""
        return self.run_id, *self.follows

    @property
    def earlier(self) -> "RunStore | None":
        """Of the runs that this one goes on from, the last in which the party published a model."""
        return next((store for run in self.follows if (store := RunStore(self.database, run)).manifest), None)

    def erased_lessons(self) -> int:
        """How many examples were learned, and have been erased since."""
        statement = f"SELECT count(*) FROM examples WHERE {_IN_RUNS} AND content IS NULL AND learned"
        return int(self.database.query(statement, json.dumps(self.runs))[0][0])

    def commitment_of(self, exchange: str) -> str | None:
        found = self.database.query(
            "SELECT commitment FROM examples WHERE exchange = ? AND run = ?", exchange, self.run_id
        )
        return str(found[0][0]) if found else None

    def add_example(self, sender: str, example: Example) -> None:
        content = to_wire(example, pb.Example).SerializeToString()
        values = example.exchange, self.run_id, sender, example.commitment(), content
        self.database.query("INSERT INTO examples VALUES (?, ?, ?, ?, 0, ?)", *values)

    def examples(self) -> list[HeldExample]:
        """Those that have not been erased, oldest first."""
        statement = (
            f"SELECT content, sender, learned FROM examples WHERE {_IN_RUNS} AND content NOT NULL ORDER BY rowid"
        )
        found = [
            HeldExample(from_wire(pb.Example.FromString(content), Example), sender, bool(learned))
            for content, sender, learned in self.database.query(statement, json.dumps(self.runs))
        ]
        # A sender that was restored cannot withdraw what it forgot, even if its class is gone.
        classes = set(json.loads(self.schema)["classes"]) if self.follows and self.schema else None
        return [held for held in found if classes is None or held.example.label in classes]

    def mark_learned(self, exchanges: list[str]) -> None:
        for exchange in exchanges:
            self.database.query("UPDATE examples SET learned = learned + 1 WHERE exchange = ?", exchange)

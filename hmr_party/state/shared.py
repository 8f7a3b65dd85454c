"""All that is shared about a finished run. result.json and the report are made from this and the model."""

from pydantic import Field

from hmr_common.agreement.artefacts import Artefact
from hmr_common.formats import Format, Stored
from hmr_common.measures.totals import HeldBackTotals
from hmr_common.protocol.messages import Status, Tally
from hmr_common.records import Record

SHARED_FILE = "shared.json"


class Contribution(Record):
    """What one party published in a private run."""

    rows: int  # with noise
    classes: tuple[str, ...]
    class_rows: tuple[int, ...] = ()  # with noise
    epsilon: float
    delta: float


class Shared(Stored):
    FORMAT = Format(5, "shared:document")

    status: Status
    tallies: dict[str, Tally]
    artefacts: tuple[Artefact, ...] = ()
    earlier_classes: tuple[str, ...] = ()  # before an update
    released: dict[str, Contribution] = Field(default_factory=dict)
    date: str = ""  # on which the run ended, in UTC
    totals: HeldBackTotals | None = None

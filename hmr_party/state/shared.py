"""All that is shared about a finished run. result.json and the report are made from this and the model."""

from typing import Annotated

from pydantic import Field

from hmr_common.agreement.artefacts import Artefact
from hmr_common.formats import Since, Stored, only_adds_fields
from hmr_common.measures.totals import HeldBackTotals
from hmr_common.protocol.messages import Status, Tally
from hmr_common.records import Record
from hmr_party.state.shared_formats import with_totals

SHARED_FILE = "shared.json"


class Contribution(Record):
    """What one party published in a private run."""

    rows: int  # with noise
    classes: tuple[str, ...]
    class_rows: Annotated[tuple[int, ...], Since(3)] = ()  # with noise
    epsilon: float
    delta: float


class Shared(Stored):
    MIGRATIONS = (only_adds_fields, only_adds_fields, with_totals)

    status: Status
    tallies: dict[str, Tally]
    artefacts: Annotated[tuple[Artefact, ...], Since(2)] = ()
    earlier_classes: Annotated[tuple[str, ...], Since(2)] = ()  # before an update
    released: Annotated[dict[str, Contribution], Since(2)] = Field(default_factory=dict)
    date: Annotated[str, Since(3)] = ""  # on which the run ended, in UTC
    totals: HeldBackTotals | None = None

"""All that is shared about a finished run. result.json and the report are made from this and the model."""

from typing import Annotated

from hmr_common.artefacts import Artefact
from hmr_common.formats import Since, Stored, only_adds_fields
from hmr_common.protocol import Status, Tally

SHARED_FILE = "shared.json"


class Shared(Stored):
    MIGRATIONS = (only_adds_fields,)

    status: Status
    tallies: dict[str, Tally]
    artefacts: Annotated[tuple[Artefact, ...], Since(2)] = ()

"""All that is shared about a finished run. result.json and the report are made from this and the model."""

from hmr_common.protocol import Status, Tally
from hmr_common.records import Stored

SHARED_FILE = "shared.json"


class Shared(Stored):
    status: Status
    tallies: dict[str, Tally]

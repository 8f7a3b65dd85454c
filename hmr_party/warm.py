"""Importing this does what every party would otherwise do for itself, so that a fork server does it once."""

import chardet

import hmr_party.service  # noqa: F401
from hmr_common.graphs.building import Graph
from hmr_common.graphs.runtime import SCORES, open_session
from hmr_common.records import Record
from hmr_common.rows import NUMBERS
from hmr_party.state.entries import Entry


def _build(kind: type[Record] | type[Entry]) -> None:
    for subclass in kind.__subclasses__():
        subclass.model_rebuild()
        _build(subclass)


# Each of these sets itself up when it is first used. None starts a thread.
_build(Record)
_build(Entry)
chardet.detect(b"a")
open_session(Graph({NUMBERS: (1,)}).finish({SCORES: NUMBERS}).SerializeToString())

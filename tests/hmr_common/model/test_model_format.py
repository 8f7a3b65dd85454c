import zipfile
from pathlib import Path

import numpy as np
import pytest

import hmr
from hmr_common.errors import Refused
from hmr_common.model.arrays import Feed
from hmr_common.model.gate import MOST_FOREIGN, Gate
from tests.support.data import ring


def test_a_misshapen_gate_is_refused():
    sources = (Feed(base="0" * 64, columns=(0, 1)),)
    first, last = (np.ones((2, 4)), np.ones(4)), (np.ones((4, 3)), np.ones(3))
    assert Gate.from_bytes(Gate(sources, [first, last]).to_bytes(), classes=2).sources == sources
    for gate in [
        *(Gate(sources, [(np.ones((2, outputs)), np.ones(outputs))]) for outputs in (2, 3 + MOST_FOREIGN)),
        Gate(sources, [last]),
        Gate(sources, []),
        Gate(sources, [first, last], "../x"),
    ]:
        with pytest.raises(Refused):
            Gate.from_bytes(gate.to_bytes(), classes=2)


def test_a_model_file_survives_saving_and_its_damage_is_named(ring_run):
    model = ring_run.model
    model.save("m.hmr")
    np.testing.assert_array_equal(hmr.load("m.hmr").predict_scores(ring()), model.predict_scores(ring()))
    with zipfile.ZipFile("m.hmr") as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    edits = {"damaged": {list(members)[-1]: b"edited"}, "upgrade HMR": {"model.json": b'{"format": 3}'}}
    for message, edit in edits.items():
        with zipfile.ZipFile("bad.hmr", "w") as archive:
            for name, content in (members | edit).items():
                archive.writestr(name, content)
        with pytest.raises(hmr.InputError, match=message):
            hmr.load("bad.hmr")
    Path("bad.hmr").write_bytes(Path("m.hmr").read_bytes()[:500])
    with pytest.raises(hmr.InputError, match="cut short"):
        hmr.load("bad.hmr")

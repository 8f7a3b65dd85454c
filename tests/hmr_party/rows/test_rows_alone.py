"""Where noise is to hide a row, that row changes no other row's reading, and never stops the party."""

import shutil
from collections import Counter
from datetime import datetime
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hmr_common.agreement.schemas import agree_privately
from hmr_common.data.cells.rules import as_text
from hmr_common.data.readers.frames import to_arrow
from hmr_common.protocol.run_settings import RunSettings
from hmr_common.settings import PartySettings
from hmr_party.policy.noise import Accountant
from hmr_party.preparation import Preparation
from tests.support.data import simulate
from tests.support.odd_rows import FORMATS, usual_rows

PRIVATE_RUN = RunSettings(private=True, epsilon=1)


def prepare(form, rows, **more):
    shutil.rmtree("data", ignore_errors=True)
    settings = PartySettings(name="north", data=form.write(rows, "data"), **form.settings | more)
    return Preparation(settings, lambda note: None)


def each_row(rows, *beside):
    return Counter(zip(*(map(repr, cells.tolist()) for cells in (*rows.inputs.values(), *beside)), strict=True))


def read_privately(form, rows):
    """What the peers are told, and each row as it is read, with its label and the key that decides its side."""
    prepared = prepare(form, rows)
    prepared.for_run(PRIVATE_RUN)
    profile = prepared.private.describe()
    found, keys = prepared.private.declared.rows(agree_privately([profile]), Path())
    return profile, each_row(found, prepared.private.declared.labels.astype(np.dtypes.StringDType()), keys)


def with_one_more(rows, odd_rows, rng):
    for odd in odd_rows:
        place = rng.choice([0, len(rows), rng.integers(len(rows))])
        yield odd, [*rows[:place], odd, *rows[place:]]


def assert_one_row_at_most_is_new(before, after, odd):
    assert not before - after, repr(odd)[:200]
    assert (after - before).total() <= 1, repr(odd)[:200]


@pytest.mark.parametrize("name", FORMATS)
def test_in_a_private_run(name):
    form, rng = FORMATS[name], np.random.default_rng(list(name.encode()))
    for count in (1, 12):
        rows = usual_rows(rng, count)
        profile, before = read_privately(form, rows)
        assert before.total() == count
        for odd, more in with_one_more(rows, form.odd_rows, rng):
            described, after = read_privately(form, more)
            assert described == profile, repr(odd)[:200]
            assert_one_row_at_most_is_new(before, after, odd)


@pytest.mark.parametrize(
    "name",
    [
        name
        for name in FORMATS
        if name not in ("parquet folder", "image folder", "image list", "npz images", "npz table")
    ],
)
def test_a_table_with_no_rows_says_what_one_with_rows_says(name):
    form = FORMATS[name]
    assert read_privately(form, []) == (read_privately(form, usual_rows(np.random.default_rng(0), 3))[0], Counter())


def test_the_usual_rows_are_read_rightly():
    _, rows = read_privately(
        FORMATS["csv"], [[-0.5, "1.234", "25/04/2024", "TYPE 2 dm", 1], [7, "", "03/04/2024", "?", 0]]
    )
    assert [row[:3] for row in rows] == [
        (repr(np.float32([-0.5, 1.234, 19838]).tolist()), "['type 2 dm']", "'1'"),
        ("[7.0, nan, nan]", "['']", "'0'"),
    ]


@pytest.mark.parametrize(
    ("name", "row", "said"),
    [
        ("semicolons", ["2,5", "1.200", "", "", 1], "'1.200' is read as if '.' marks decimals, but '2,5'"),
        ("stata", [0.5, "1", "", "", 0], "the codes '0' have none"),
        ("csv", b'0.5,"open,,west,1', "such as line 2"),
    ],
)
def test_the_party_hears_what_may_have_been_misread(name, row, said):
    prepared = prepare(FORMATS[name], [row])
    prepared.private.note = (notes := []).append
    prepared.private.describe()
    assert said in " ".join(notes)


@pytest.mark.parametrize(
    ("declared", "labels"),
    [({}, ["0", "sick"]), ({"classes": [0, 1]}, ["0", "1"]), ({"types": {"label": "number"}}, ["0", "1"])],
)
def test_codes_or_value_labels_are_chosen_from_what_is_declared(declared, labels):
    prepared = prepare(FORMATS["spss"], [[0.5, "1", "", "", label] for label in (0, 1)], **declared)
    assert prepared.private.declared.labels.tolist() == labels


def test_a_party_that_does_not_demand_privacy_waits_to_hear_how_to_read():
    rows = [*usual_rows(np.random.default_rng(0), 20), b"1,2"]
    prepared = prepare(FORMATS["csv"], rows)
    prepared.read_ahead()
    prepared.keep_in(Path())
    prepared.for_run(PRIVATE_RUN)
    assert prepared.terms(PRIVATE_RUN).table and len(prepared.private.declared.labels) == 20
    with pytest.raises(ValueError, match="line 22: 2 fields"):
        prepared.for_run(RunSettings())
    with pytest.raises(ValueError, match="line 22: 2 fields"):
        prepare(FORMATS["csv"], rows, bounds={}, categories={}).read_ahead()


@pytest.mark.parametrize(
    ("cells", "odd"), [([Decimal("1.5"), Decimal(2)], Decimal("1.25")), ([2**60 + 1, 2**60 + 2], 0.5), ([1, 2], 0.5)]
)
def test_an_object_in_a_frame_changes_how_no_other_is_written(cells, odd):
    column = to_arrow(pd.DataFrame({"x": [*cells, odd]}, dtype=object))["x"].combine_chunks()
    assert as_text(column).to_pylist() == [*map(str, cells), str(odd)]


def test_parts_of_different_types_take_any_row():
    Path("north").mkdir()
    parts = [("ns", datetime(2024, 1, 1), 0.5, b"abcd"), ("us", datetime(9999, 12, 31), 2**53 + 1, b"\xff\xfe\0\0")]
    for unit, day, size, key in parts:
        cells = {"seen": pa.array([day], pa.timestamp(unit)), "patient_id": pa.array([key], pa.binary(4))}
        pq.write_table(pa.table(cells | {"size": [size], "label": [unit]}), f"north/{unit}.parquet")
    settings = PartySettings(name="north", data="north", label="label", bounds={"size": (0, 1)})
    assert Preparation(settings, lambda note: None).private.declared.labels.tolist() == ["ns", "us"]


def test_a_copy_with_a_group_moves_no_copy_without_one_to_the_other_side(monkeypatch):
    counted, spend = [], Accountant.spend
    monkeypatch.setattr(
        Accountant, "spend", lambda *given: (given[1] == "counts" and counted.append(given[2].sum())) or spend(*given)
    )
    for first in ([], ["new"]):
        frame = pd.DataFrame({"patient": [*first, *(f"p{n}" if n % 2 else "" for n in range(2000))]})
        frame = pd.concat([frame.assign(label="a"), frame[-900:].assign(label="b")]).assign(smoker="yes")
        simulate([frame], model=None, private=True, epsilon=1, group="patient", categories={"smoker": ["yes", "no"]})
    assert counted[1] - counted[0] in (0, 1)

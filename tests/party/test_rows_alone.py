"""Where noise is to hide a row, that row changes no other row's reading, and never stops the party."""

import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from hmr_common.agreement import agree, agree_privately
from hmr_common.settings import PartySettings, RunSettings
from hmr_party.preparation import Preparation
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
    prepared.check_run(PRIVATE_RUN)
    profile = prepared.profile_in(True)
    found, keys = prepared.declared.rows(agree_privately([profile]), Path())
    return profile, each_row(found, prepared.declared.labels, keys)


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


@pytest.mark.parametrize("name", FORMATS)
def test_for_summaries_with_epsilon(name):
    """The schema is public there, so it is held fixed."""

    def prepared(rows):
        more = {"categories": {}, "types": {"seen": "date", "ward": "text"}} if "types" in form.settings else {}
        return prepare(form, rows, policy={"summaries": True, "epsilon": 1}, **more)

    def read(party):
        return each_row(party.dataset.rows(schema), party.dataset.labels)

    form, rng = FORMATS[name], np.random.default_rng(list(name.encode()))
    rows = usual_rows(rng, 20)
    first = prepared(rows)
    schema = agree([first.profile], summaries=True)
    before = read(first)
    assert before.total() == 20
    for odd, more in with_one_more(rows, form.odd_rows, rng):
        party = prepared(more)
        assert [column.type for column in party.profile.columns] == [column.type for column in first.profile.columns]
        assert_one_row_at_most_is_new(before, read(party), odd)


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
    prepared.note = (notes := []).append
    prepared.profile_in(True)
    assert said in " ".join(notes)


@pytest.mark.parametrize(
    ("declared", "labels"),
    [({}, ["0", "sick"]), ({"classes": [0, 1]}, ["0", "1"]), ({"types": {"label": "number"}}, ["0", "1"])],
)
def test_codes_or_value_labels_are_chosen_from_what_is_declared(declared, labels):
    prepared = prepare(FORMATS["spss"], [[0.5, "1", "", "", label] for label in (0, 1)], **declared)
    assert prepared.declared.labels.tolist() == labels


def test_a_party_that_does_not_demand_privacy_waits_to_hear_how_to_read():
    rows = [*usual_rows(np.random.default_rng(0), 20), b"1,2"]
    prepared = prepare(FORMATS["csv"], rows)
    prepared.read_ahead()
    prepared.keep_in(Path())
    prepared.check_run(PRIVATE_RUN)
    assert prepared.terms(PRIVATE_RUN).table and len(prepared.declared.labels) == 20
    with pytest.raises(ValueError, match="line 22: 2 fields"):
        prepared.check_run(RunSettings())
    with pytest.raises(ValueError, match="line 22: 2 fields"):
        prepare(FORMATS["csv"], rows, bounds={}, categories={}).read_ahead()

"""The release f33929b stored a decline as a line and one hash of the row in that run's schema."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hmr
from hmr_party.policy import review as queue
from tests.released.write_format_2 import DECLARED, PARTIES
from tests.support.data import simulate, sql
from tests.support.released import unpack

NORTH = Path("declined/parties/north")


@pytest.fixture(autouse=True)
def _unpacked(_work_in_scratch):
    unpack(3)


def change(alter):
    """Every file is changed and turned upside down. Returns the declined rows' new lines, by entry."""
    for name in PARTIES:
        frame = alter(pd.read_csv(f"{name}.csv", dtype=str, keep_default_na=False))
        frame[::-1].to_csv(f"{name}.csv", index=False)
    last = len(pd.read_csv("north.csv")) + 1
    stored = sql(NORTH / "state.db", "SELECT id, source FROM reviews WHERE decision = 'declined'")
    return {entry: last + 2 - int(line) for entry, line in stored}


def run(**settings):
    return simulate(
        [f"{name}.csv" for name in PARTIES], out="declined", label="label", holdout=0, new_run=True, **settings
    )


def lines_kept_home(context):
    return set(context.local.sources[~context.may_leave])


def test_a_stored_decline_is_found_after_a_column_is_added_and_then_after_one_is_dropped(norths_contexts):
    lines = change(lambda frame: frame.assign(w=np.arange(len(frame)) % 7))
    run(strategy="paper", budget=0)
    assert lines_kept_home(norths_contexts[-1]) == set(lines.values())
    for name in PARTIES:
        pd.read_csv(f"{name}.csv").drop(columns="a").to_csv(f"{name}.csv", index=False)
    run(strategy="paper", budget=0)
    assert lines_kept_home(norths_contexts[-1]) == set(lines.values())


def test_a_stored_decline_that_is_lost_stops_the_party_until_it_is_settled(norths_contexts):
    lines = change(lambda frame: frame.drop(columns="a"))
    with pytest.raises(hmr.InputError, match="cannot be found for sure"):
        run(strategy="paper", budget=3)
    queue.settle(NORTH, {entry: [str(line)] for entry, line in lines.items()})
    run(strategy="paper", budget=3)
    assert lines_kept_home(norths_contexts[-1]) == set(lines.values())


def test_a_stored_decline_is_left_out_of_a_private_run_after_its_line_has_moved(counted):
    lines = change(lambda frame: frame)
    private = {"private": True, "epsilon": 50, "model": None, **DECLARED}
    run(**private)
    north = pd.read_csv("north.csv", dtype=str, keep_default_na=False)
    north.drop([line - 2 for line in lines.values()]).to_csv("north.csv", index=False)
    simulate([f"{name}.csv" for name in PARTIES], label="label", holdout=0, **private)
    assert len(counted) == len(PARTIES)

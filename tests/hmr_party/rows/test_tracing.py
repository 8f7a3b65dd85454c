"""Finding a row again: it may be given up as lost, but another is never taken for it."""

from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from hmr_common.settings import PartySettings
from hmr_party.rows.tracing import FileCells


def cells_of(frame, rows_alone=False, path="t.csv"):
    frame.to_csv(path, index=False) if path.endswith("csv") else frame.to_parquet(path)
    settings = PartySettings(name="t", data=Path(path), label="label", ignore=["id"])
    return FileCells(settings, rows_alone)


def table(rng, values, columns):
    frame = pd.DataFrame(rng.integers(0, values, (150, columns))).add_prefix("c")
    return frame.assign(label=rng.integers(0, 2, 150), id=np.arange(150) + 5000)


def changed(frame, row, rng, values):
    """With up to two changes, and the lines shuffled. The index still tells the rows apart."""
    frame = frame.copy()
    for change in rng.choice(["add", "drop", "rename", "retype", "edit", "relabel", "renumber"], 2):
        column = rng.choice([name for name in frame if name not in ("id", "label")])
        if change == "add":
            frame[f"new{len(frame.columns)}"] = rng.integers(0, values, len(frame))
        elif change == "drop":
            frame = frame.drop(columns=column)
        elif change == "rename":
            frame = frame.rename(columns={column: f"{column}x"})
        elif change == "retype":
            frame[column] += values
        elif change == "renumber":
            frame["id"] = rng.permutation(frame["id"])
        else:
            frame.loc[row, column if change == "edit" else "label"] ^= 1
    return frame.sample(frac=1, random_state=rng)


@pytest.mark.parametrize("rows_alone", [False, True])
@pytest.mark.parametrize(("values", "columns"), [(2, 12), (5, 4), (10_000, 4)])
def test_a_sure_match_keeps_the_row_home(values, columns, rows_alone):
    rng, outcomes = np.random.default_rng(0), Counter()
    frame = table(rng, values, columns)
    before = cells_of(frame)
    for row in range(100):
        assert before.match(before.sight(row)).is_sure
        after = changed(frame, row, rng, values)
        match = cells_of(after, rows_alone).match(before.sight(row))
        assert match.kept_home[after.index.get_loc(row)] or not match.is_sure
        outcomes.update(sure=match.is_sure, kept_home=int(match.kept_home.sum()))
    assert outcomes["sure"] >= (95 if values > 5 and not rows_alone else 30)
    assert outcomes["kept_home"] < 300


def test_an_edited_row_is_not_mistaken_for_its_twin():
    frame = table(np.random.default_rng(0), 2, 3).assign(id=0)
    sighting = cells_of(frame).sight(0)
    assert cells_of(frame[::-1]).match(sighting).is_sure
    frame.loc[0, "c0"] ^= 1
    assert not cells_of(frame).match(sighting).is_sure


def test_another_format_and_odd_cells_hide_no_row():
    frame = table(np.random.default_rng(0), 10_000, 3).assign(c0=lambda frame: frame["c0"] / 7, odd=["1.", "1e99"] * 75)
    sighting = cells_of(frame).sight(3)
    typed = frame.astype({"c0": "float32", "c1": float})
    typed = typed.assign(day=pd.Timestamp(0), span=pd.Timedelta(1), none=None)
    match = cells_of(typed, path="t.parquet").match(sighting)
    assert match.is_sure and match.shared[3] == len(frame.columns)
    assert np.flatnonzero(match.kept_home).tolist() == [3]

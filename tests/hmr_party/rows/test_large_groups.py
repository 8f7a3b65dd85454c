"""Placeholders in the group column, and large groups, leave the held-back share near the one asked for."""

import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hmr
from hmr.demos.splitting import split
from hmr_common.rows import key_of
from hmr_common.settings import Reading
from hmr_party.methods.private import method as mode
from hmr_party.rows import holdout
from hmr_party.rows.groups import Grouping
from tests.support.data import sql

QUICK = {"model": "logistic", "strategy": "paper", "budget": 0}
PRIVATE = {"private": True, "epsilon": 8, "bounds": {"a": (-4, 4)}}


def table(values, seed=0):
    x = np.random.default_rng(seed).normal(size=len(values)).round(5)
    return pd.DataFrame({"a": x, "pid": values, "label": np.where(x > 0, "ill", "well")})


def mostly(value):
    return [value] * 300 + [f"P{number // 2}" for number in range(200)]


def keys(values):
    return np.array([key_of(value.casefold().encode()) for value in values], np.uint64)


def run(frame, **settings):
    """The share that was held back, and what was said of groups."""
    with warnings.catch_warnings(record=True, action="always") as said:
        result = hmr.run([frame], group="pid", transport="in-process", **settings)
    notes = " ".join(str(each.message) for each in said if "group" in str(each.message) or "held" in str(each.message))
    return (result.summary["final"] or {"rows": 0})["rows"] / len(frame), notes


@pytest.mark.parametrize("value", ["Unknown", "0", "-1", "99999"])
def test_a_placeholder_is_no_group(value):
    share, notes = run(table(mostly(value)), **QUICK)
    assert 0.15 < share < 0.25
    assert f"{value.lower()!r} in 300 row(s), or 60%" in notes


def test_any_other_dominant_value_stays_whole_and_the_remedy_works():
    share, notes = run(table(mostly("ZZZ")), **QUICK)
    assert share == pytest.approx(0.2, abs=0.01)
    assert "--missing 'pid=VALUE'" in notes
    share, notes = run(table(mostly("ZZZ")), missing={"pid": ["ZZZ"]}, **QUICK)
    assert 0.15 < share < 0.25 and "one value" not in notes


@pytest.mark.parametrize("sizes", [[100] * 4, [50] * 8, [300, 90, 50, 40, 20], [300] + [2] * 100, [90] + [5] * 80])
def test_real_groups_stay_whole_and_give_a_share_near_the_one_asked_for(sizes):
    values = np.repeat(np.arange(len(sizes)) + (len(sizes) > 10), sizes).astype(str)  # a site may be called 0
    for seed in range(30):
        grouping = Grouping("pid", False, [])
        groups = grouping.without_placeholders(keys(values))
        held = grouping.held_back(groups, 0.2, seed)
        assert 0.1 <= held.mean() <= 0.3
        assert groups.all() and not set(values[held]) & set(values[~held])
        assert (grouping.held_back(groups[::-1], 0.2, seed) == held[::-1]).all()


def test_small_groups_keep_their_lots_and_bring_no_note():
    grouping, groups = Grouping("pid", False, []), keys(np.arange(1200).repeat(3).astype(str))
    grouping.foresee(groups, 0.2, 0)
    assert not grouping.notes
    assert (grouping.held_back(grouping.without_placeholders(groups), 0.2, 0) == (holdout.lots(groups, 0) < 0.2)).all()


def test_a_share_that_cannot_be_had_is_stated():
    assert "no group is held back" in run(table(["east", "west"] * 100), **QUICK)[1]
    assert "33% of the rows are held back, where 20% was" in run(table(["east", "west", "north"] * 70), **QUICK)[1]


@pytest.mark.parametrize("value", ["unknown", "0", "ZZZ"])
def test_under_privacy_no_row_moves_another(value):
    def held(groups, seed):
        grouping = Grouping("pid", True, [])
        own = np.arange(len(groups), dtype=np.uint64)
        return grouping.held_back(holdout.together(own, grouping.without_placeholders(groups)), 0.2, seed)

    groups = keys(mostly(value)[::-1])
    for seed in range(10):
        assert (held(groups[:202], seed) == held(groups, seed)[:202]).all()


def test_a_private_run_knows_plain_placeholders_and_names_other_doubts(monkeypatch):
    sizes, counts = [], mode.held_back_counts
    monkeypatch.setattr(mode, "held_back_counts", lambda *given: sizes.append(len(given[1])) or counts(*given))
    run(table(mostly("unknown")), **PRIVATE)
    assert 75 < sizes[0] < 125
    assert "60% of the rows have one value" in run(table(mostly("0")), **PRIVATE)[1]


@pytest.mark.parametrize("settings", [QUICK, PRIVATE])
def test_a_run_that_lots_alone_split_resumes_with_that_split(monkeypatch, settings):
    frame, splits, drawn = table(mostly("unknown")), [], holdout.drawn
    monkeypatch.setattr(holdout, "drawn", lambda keys, run: splits.append(drawn(keys, run)) or splits[-1])
    with monkeypatch.context() as earlier:
        earlier.setattr(Grouping, "without_placeholders", lambda self, groups: groups)
        earlier.setattr(Grouping, "held_back", lambda self, keys, share, seed: holdout.lots(keys, seed) < share)
        share, _ = run(frame, out="out", **settings)
    state = "out/parties/party1/state.db"
    ((key, fixed),) = sql(state, "SELECT key, value FROM kept WHERE key LIKE '%fixed'")
    stored = {name: value for name, value in json.loads(fixed).items() if name != "knows_placeholders"}
    sql(state, "UPDATE kept SET value = ? WHERE key = ?", json.dumps(stored), key)
    before = splits[0]
    splits.clear()
    assert run(frame, out="out", **settings)[0] == share
    assert splits and all((each == before).all() for each in splits)
    if settings is QUICK:
        later, notes = run(frame, out="out", update=True, **settings)
        assert later == share < 0.1 and "an update moves no row" in notes


def test_a_test_file_gets_its_share_too():
    table(mostly("unknown")).to_csv("all.csv", index=False)
    *_, (_, rows, _) = split(Path("all.csv"), Path("out"), Reading(), 1, [], None, 0, 0.2, 0, [], "pid")
    assert 75 < rows < 125

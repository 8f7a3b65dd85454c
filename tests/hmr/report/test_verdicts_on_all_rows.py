"""A small site's own verdict rests on all its rows, and may lean on the other sites."""

import json
from pathlib import Path

import numpy as np
import pandas as pd

import hmr
from hmr_party.held_back.all_rows import Unseen
from tests.support.data import own_entry, simulate


def sites(count, rows, effect):
    rng = np.random.default_rng(0)
    effects = effect * rng.normal(size=30)

    def site():
        x = rng.normal(size=(rows, 30))
        return pd.DataFrame(x.round(2)).add_prefix("x").assign(y=(rng.logistic(size=rows) < x @ effects - 1) * 1)

    return [site() for _ in range(count)]


def verdicts(parties, **settings):
    shared = simulate(parties, label="y", out="out", budget=0, **settings).summary["parties"]
    return [party["verdict"] for party in shared], [own_entry(party["name"])["verdict"] for party in shared]


def test_small_sites_that_gain_are_told_so_in_their_own_results():
    shared, own = verdicts(sites(8, 200, effect=0.25))
    assert sum(each["word"] == "gains" for each in shared) <= 3
    assert sum(each["word"] == "gains" for each in own) >= 6
    assert {each["rows"] for each in own} == {200}
    assert all(each["borrowed"] == ("leans on" in each["why"]) for each in own)
    assert not any("rows" in each or "borrowed" in each for each in shared)


def test_without_a_gain_every_site_is_told_to_keep_its_own_model():
    shared, own = verdicts(sites(8, 200, effect=0))
    assert {each["use"] for each in shared + own} == {"own.hmr"}


def test_no_gain_is_borrowed_for_a_model_that_only_guesses(monkeypatch):
    measured = Unseen.gains
    monkeypatch.setattr(Unseen, "gains", lambda *given: tuple(each.but(value=0.15) for each in measured(*given)))
    _, own = verdicts(sites(16, 80, effect=0))
    assert any(each["joined"] > 0.6 and each["gain"] > 0 for each in own)
    assert not any(each["borrowed"] and each["word"] == "gains" for each in own)


def test_training_rows_count_only_if_no_other_model_has_learned_from_them():
    simulate(sites(3, 200, effect=0.25), label="y", out="out", strategy="paper", budget=6)
    assert max(own_entry(f"party{number}")["verdict"]["rows"] for number in (1, 2, 3)) < 60


def test_nothing_is_lent_where_one_lenders_part_could_be_worked_out():
    parties = [hmr.Party(rows, policy={"comparisons": n < 3}) for n, rows in enumerate(sites(5, 200, effect=0.25))]
    simulate(parties, label="y", out="out", budget=0)
    lent = json.loads(Path("out/parties/party1/shared.json").read_text())["totals"]["lent"]
    assert not np.any(list(lent.values()))


def test_a_party_with_a_handful_of_cases_lends_nothing():
    parties = sites(5, 200, effect=0.25)
    parties[0]["y"] = np.arange(200) % 70 == 0
    simulate([rows.astype({"y": int}) for rows in parties], label="y", out="out", budget=0)
    lent = json.loads(Path("out/parties/party2/shared.json").read_text())["totals"]["lent"]
    assert [round(sums[0]) for sums in lent.values()] == [4, 4]

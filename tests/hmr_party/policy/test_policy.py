import json
import shutil
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import pytest

import hmr
from hmr.audit import audit
from hmr.local.job import merge
from hmr_party.policy.review import review
from hmr_server.core import exchange
from tests.support.data import grants, simulate, three, wait_for
from tests.support.logs import entries
from tests.support.processes import command

both = pytest.mark.parametrize("strategy", ["paper", "tuned"])


@both
@pytest.mark.parametrize("cap", [0, 3])
def test_the_cap_holds_across_a_raised_budget_and_a_later_run(strategy, cap):
    run = {"strategy": strategy, "policy": {"max_rows": cap}, "out": "out", "tuning": {"steps": 150, "tree_rounds": 0}}
    run["parties"] = three(rows=100)  # enough violations for every party to fill a batch
    assert simulate(**run, budget=30).summary["stop_reason"] == "policy"
    simulate(**run, budget=60)
    simulate(**run, budget=60, seed=5, new_run=True)
    found = audit([Path("out")])
    assert ([party.rows_disclosed for party in found.parties], found.faults) == ([cap] * 3, [])


@both
def test_a_scheduler_that_grants_too_much_and_asks_again_gets_nothing_beyond_the_cap(strategy, monkeypatch):
    honest, turns = exchange._next_turn, []

    def insatiable(run, review_is_over):
        turns.append(run.task.number)
        run.settings, run.exchange.gains = run.settings.but(budget=1000), []
        run.exchange.idle = {} if len(turns) < 80 else run.exchange.idle
        return honest(run, review_is_over)

    monkeypatch.setattr(exchange, "_next_turn", insatiable)
    simulate(strategy=strategy, budget=2, policy={"max_rows": 2}, publish_every=1, out="out")
    assert len(turns) >= 80
    assert [len({entry["source"] for entry in entries(f"out/parties/{name}", "sent")}) for name in three()] == [2] * 3


@both
def test_receivers_classes_and_consent_are_obeyed(strategy):
    north = three()["north"].assign(agreed=["yes", "no", "", "maybe"] * 20)
    policy = {"receivers": ["east"], "never_classes": ["DELTA"], "consent_column": "agreed"}
    parties = three() | {"north": hmr.Party(north, policy=policy)}
    found = simulate(parties, label="label", strategy=strategy, budget=40, publish_every=1)
    steps = [step for step in found.trace if step["sender"] == "north" and step["receivers"]]
    assert {(*step["receivers"], step["y"], north["agreed"][int(step["source"]) - 1]) for step in steps} == {
        ("east", "alpha", "yes")
    }
    assert "agreed" not in found.model.feature_names_in_


def test_a_misspelt_class_in_a_policy_is_an_error():
    with pytest.raises(hmr.InputError, match="never_classes"):
        simulate(policy={"never_classes": ["alfa"]})


def test_a_copy_of_a_row_does_not_go_to_a_party_that_has_it():
    copies = {name: pd.concat([frame.iloc[::5]] * 5) for name, frame in three().items()}
    simulate(copies, strategy="paper", model="linear", options={"eta": 1e-3}, budget=40, out="out", label="label")
    pairs = [
        (entry["row"], to)
        for name in copies
        for entry in entries(f"out/parties/{name}", "sent")
        for to in entry["receivers"]
    ]
    assert 0 < len(pairs) == len(set(pairs))


@both
def test_under_review_only_approved_rows_leave_while_the_others_go_on(strategy):
    parties, folder = (
        three(rows=80) | {"north": hmr.Party(three(rows=80)["north"], policy={"review": True})},
        Path("out/parties/north"),
    )
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(simulate, parties, strategy=strategy, budget=500, deadline=8, out="out")
        wait_for(lambda: grants("out/scheduler") and len(review(folder)) >= 5)
        assert not entries(folder, "sent")
        declined, *approved = review(folder)
        review(folder, [row["id"] for row in approved], [declined["id"]])
        assert running.result().summary["stop_reason"] == "policy"
    assert set() < {entry["source"] for entry in entries(folder, "sent")} <= {row["source"] for row in approved}
    assert all(row["id"] > 5 for row in json.loads(command("review", folder, "--json").stdout))


def test_a_full_disk_stops_a_party_before_it_sends(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda _: namedtuple("usage", "free")(0))
        with pytest.raises(hmr.HmrError, match="is full"):
            simulate(budget=3, out="out")
    assert grants("out/scheduler") == 0
    assert simulate(budget=3, out="out").summary["examples_sent"] == 3


def test_counts_by_class_are_shared_only_on_request_and_without_small_cells():
    parties = three(rows=150, noise=0.5)
    assert simulate(parties, budget=0).summary["confusion"] == []
    assert (
        min(cell["rows"] for cell in simulate(parties, budget=0, policy={"class_counts": True}).summary["confusion"])
        >= 5
    )


@both
def test_erasing_leaves_no_received_row_in_the_folder_and_the_run_can_go_on(strategy):
    data = three(rows=80)
    run = {"parties": data, "strategy": strategy, "out": "out", "model": "logistic"}
    simulate(**run, budget=9)
    others = pd.concat([data["south"], data["east"]])[["a", "b", "c"]].to_numpy()

    def found():
        content = b"".join(path.read_bytes() for path in Path("out/parties/north").rglob("*") if path.is_file())
        return sum(row.tobytes() in content for row in others)

    assert found() == len(entries("out/parties/north", "received")) > 0
    assert "What remains" in command("erase", "out/parties/north").stdout
    assert found() == 0
    assert not list(Path("out/parties/north").glob("checkpoints/*"))
    assert not audit([Path("out")]).faults
    assert simulate(**run, budget=12).summary["examples_sent"] == 12


def test_of_two_limits_the_stricter_holds():
    strict, loose = {"policy": {"max_rows": 0, "review": True}}, {"policy": {"max_rows": 5, "review": False}}
    assert merge(strict, loose) == merge(loose, strict) == strict


def test_a_barred_class_stays_home_when_a_label_map_renames_it():
    north = hmr.Party(
        three()["north"].replace("alpha", "bravo"), labels={"bravo": "alpha"}, policy={"never_classes": "bravo"}
    )
    found = simulate(three() | {"north": north}, strategy="paper", budget=25)
    assert {step["y"] for step in found.trace if step["sender"] == "north" and step["receivers"]} == {"delta"}

"""Parties that join and leave, and data that changes. Rows are counted as they cross from one party to another."""

import base64
import json
import shutil
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hmr
from hmr.audit import audit
from hmr.cli import showing
from hmr.local import in_process
from hmr.recovery import recover
from hmr.status import status_reader
from hmr_common.model.bundle import Bundle
from hmr_party.ordinary.method import Ordinary
from hmr_party.state.database import open_state
from hmr_party.state.stores import PartyStore, RunStore
from hmr_server.ledger import Ledger
from hmr_server.orders import Order
from hmr_server.scheduler import Scheduler
from tests.support.data import ring, simulate, sql, three, write
from tests.support.results import typed
from tests.support.tasks import around_tasks

EAGER = {"tuning": {"steps": 20, "tree_rounds": 0, "systematic": 0}, "publish_every": 1}
BOTH = pytest.mark.parametrize("strategy", ["paper", "tuned"])


@pytest.fixture
def wire(monkeypatch):
    """The sender, the receiver and the cells of each delivery."""
    seen, calibrate = [], in_process._PeerLink.calibrate

    def tapped(link, example):
        seen.append((link.caller, link.name, example.cells.numbers))
        calibrate(link, example)

    monkeypatch.setattr(in_process._PeerLink, "calibrate", tapped)
    return seen


def run(frames, budget, strategy="paper", **settings):
    return simulate(write(frames), budget=budget, strategy=strategy, out="out", label="label", **EAGER | settings)


def bases():
    return {model.manifest.party: model.manifest.base for model in Bundle.load(Path("out")).models}


def everything_in(*parties):
    return b"".join(p.read_bytes() for name in parties for p in Path("out/parties", name).rglob("*") if p.is_file())


def cells(frame):
    return [row.tobytes() for row in frame[["a", "b", "c"]].to_numpy("float32")]


def held_back(party):
    database = open_state(Path("out/parties", party))
    split = RunStore(database, PartyStore(database).last_board.run).split
    database.close()
    return split


@BOTH
def test_a_party_joins_with_new_classes_and_the_others_keep_their_bases_and_examples(wire, strategy):
    frames, new = three(noise=0.45), ring(seed=1)
    first = run({name: frames[name] for name in ("north", "south")}, 4, strategy)
    before, held = bases(), sql("out/parties/north/state.db", "SELECT content FROM examples")
    with pytest.raises(hmr.InputError, match="go on with --update"):
        run(frames, 4, strategy)
    joined = run(frames, len(wire), strategy, update=True)
    assert len(wire) == first.summary["examples_sent"] > 0
    assert bases().items() > before.items()
    assert sql("out/parties/north/state.db", "SELECT content FROM examples") == held
    changes = joined.summary["changes"]
    assert (changes["joined"], changes["retrained"], changes["new_classes"]) == (["east"], [], ["charlie", "foxtrot"])
    assert "Joined: &#39;east&#39;" in joined.report
    final = run(frames, 30, strategy)
    assert len(set(wire)) == len(wire)
    assert final.summary["rows_disclosed_all_runs"] == len({(sender, row) for sender, _, row in wire})
    assert final.model.score(new, new["label"]) > 0.75
    earlier = hmr.load("out/versions/model-1.hmr")
    assert (earlier.version_, final.model.version_) == (1, 3)
    assert hmr.load("out/versions/model-2.hmr").parties_ == joined.model.parties_
    np.testing.assert_array_equal(earlier.predict_scores(new), first.model.predict_scores(new))
    assert not audit([Path("out")]).faults


@BOTH
def test_a_leaver_is_erased_at_its_peers_and_gets_receipts(wire, strategy):
    frames = three(noise=0.45)
    run(frames, 12, strategy)
    leaver, receiver, _ = wire[0]
    staying = {name: frame for name, frame in frames.items() if name != leaver}
    markers, before, delivered = cells(frames[leaver]), bases(), [each for each in wire if each[0] == leaver]
    assert any(marker in everything_in(*staying) for marker in markers)
    left = run(staying, len({(sender, row) for sender, _, row in wire}) + 12, strategy, update=True)
    assert not any(marker in everything_in(*staying) for marker in markers)
    assert left.model.parties_ == list(staying)
    assert not Path("out/parties", receiver, "parts", before[leaver]).exists()
    assert (receiver in left.summary["changes"]["retrained"]) == (strategy == "paper")
    receipts = json.loads(Path(f"out/scheduler/receipts/{leaver}.json").read_text())["examples"]
    assert len(receipts) == len(delivered)
    assert all(receipt["erased"] for receipt in receipts)
    assert not audit([Path("out")]).faults


def test_a_row_that_is_removed_or_loses_consent_is_withdrawn_and_only_its_owner_retrains(wire):
    frames = {name: frame.assign(agreed="yes") for name, frame in three(noise=0.45).items()}
    policy = {"policy": {"consent_column": "agreed"}}
    run(frames, 15, "tuned", **policy)
    owner = max(frames, key=lambda name: len({row for sender, _, row in wire if sender == name}))
    removed, refused, *kept = dict.fromkeys(row for sender, _, row in wire if sender == owner)
    frame, before, others = frames[owner], bases(), [name for name in frames if name != owner]
    frame.loc[cells(frame).index(refused), "agreed"] = "no"
    frames[owner] = frame.drop(cells(frame).index(removed))
    with pytest.raises(hmr.InputError, match="with --update"):
        run(frames, 15, "tuned", **policy)
    changes = run(frames, len(wire), "tuned", update=True, **policy).summary["changes"]
    assert (changes["retrained"], changes["withdrawn"]) == ([owner], sum(r in (removed, refused) for *_, r in wire))
    assert [name for name, base in bases().items() if base != before[name]] == [owner]
    assert [row in everything_in(*others) for row in (removed, refused, *kept)] == [False, False] + [True] * len(kept)


def test_caps_and_held_back_rows_survive_reordering_and_new_rows(wire):
    frames, policy = three(noise=0.45), {"policy": {"max_rows": 2}}
    run(frames, 20, **policy)
    before, split = bases(), held_back("north")
    frames = {name: frame[::-1] for name, frame in frames.items()}
    assert run(frames, 20, update=True, **policy).summary["changes"]["retrained"] == []
    assert (bases(), held_back("north")) == (before, split)
    frames["north"] = pd.concat([ring([0, 1], rows=10, seed=2), frames["north"]])
    frames["west"] = ring([0, 2, 4], seed=3)
    found = run(frames, 40, update=True, **policy).summary
    assert (found["version"], found["changes"]["retrained"]) == (3, ["north"])
    for party in found["parties"]:
        assert len({row for sender, _, row in wire if sender == party["name"]}) == party["rows_sent_all_runs"] <= 2
    keys = np.frombuffer(base64.b64decode(split.held), "<u8")
    assert held_back("north").kept_for(keys, np.zeros(len(keys), bool))[1].all()


def test_a_joiner_that_does_not_fit_is_named_and_nothing_changes():
    frames = three()
    run({name: frames[name] for name in ("north", "south")}, 0)
    with pytest.raises(hmr.InputError, match=r"party 'east' lacks column 'c'"):
        run(frames | {"east": frames["east"].drop(columns="c")}, 0, update=True)
    with pytest.raises(hmr.InputError, match="cannot update the run: seed was 0"):
        run(frames, 0, update=True, seed=1)
    assert run(frames, 0, update=True).model.version_ == 2


def test_an_update_needs_a_run_to_go_on_from():
    with pytest.raises(hmr.InputError, match="holds none"):
        run(three(), 5, update=True)
    assert not Path("out").exists()


@pytest.mark.parametrize("failing", ["north", "east"])
def test_an_update_that_failed_begins_again_with_mended_data(monkeypatch, failing):
    frames, train = three(), Ordinary._train

    def fail(method, task):
        if method.context.name == failing:
            raise hmr.InputError("training failed")
        return train(method, task)

    run(frames, 2)
    with monkeypatch.context() as patch:
        patch.setattr(Ordinary, "_train", fail)
        with pytest.raises(hmr.InputError, match="training failed"):
            run(frames, 2, update=True)
    frames["north"] = ring((0, 3), seed=5)
    found = run(frames, 2, update=True).summary
    assert (found["version"], found["examples_sent"], found["examples_before_recovery"]) == (2, 2, 0)
    assert "north" in found["changes"]["retrained"]
    assert not audit([Path("out")]).faults


def test_reordering_a_table_of_categories_changes_nothing():
    rng = np.random.default_rng(0)
    frames = {name: pd.DataFrame(rng.choice(list("xy"), (90, 3)), columns=["a", "b", "label"]) for name in ("n", "s")}
    run(frames, 0)
    assert run({name: f[::-1] for name, f in frames.items()}, 0, update=True).summary["changes"]["retrained"] == []


def test_a_tighter_policy_withdraws_examples_and_trains_again(wire):
    frames = three(noise=0.45)
    run(frames, 12, "tuned")
    changes = run(frames, len(wire), "tuned", update=True, policy={"receivers": ["north"], "min_summary_rows": 20})
    assert changes.summary["changes"]["withdrawn"] == sum(receiver != "north" for _, receiver, _ in wire) > 0
    assert changes.summary["changes"]["retrained"] == list(frames)


def test_a_row_keeps_its_identity_when_its_column_stops_being_scarce(wire):
    frames = {name: frame.assign(d=frame["c"]) for name, frame in three(rows=6, noise=0.6).items()}
    frames["north"].loc[9:, "d"] = np.nan
    run(frames, 25, holdout=0)
    frames["north"] = pd.concat([frames["north"], ring([0], rows=5, seed=7).assign(d=1.0)])
    assert run(frames, 25, holdout=0, update=True).summary["changes"]["withdrawn"] == 0
    assert any(sender == "north" for sender, *_ in wire)


def receipts_of(sender):
    return json.loads(Path(f"out/scheduler/receipts/{sender}.json").read_text())["examples"]


@pytest.mark.parametrize("after", [{}, {"private": True, "epsilon": 50, "bounds": dict.fromkeys("abc", (-5, 5))}])
def test_a_party_that_a_new_run_drops_is_erased_and_gets_receipts(wire, after):
    frames = three(noise=0.45)
    run(frames, 8)
    leaver = wire[0][0]
    delivered = [row for sender, _, row in wire if sender == leaver]
    del frames[leaver]
    assert all(row in everything_in(*frames) for row in delivered)
    hmr.run(
        write(frames), out="out", new_run=True, transport="in-process", **after or {"model": "logistic", "budget": 0}
    )
    assert not any(row in everything_in(*frames) for row in delivered)
    assert [bool(receipt["erased"]) for receipt in receipts_of(leaver)] == [True] * len(delivered)
    assert not audit([Path("out")]).faults


def test_a_restored_peer_fails_the_audit_until_it_has_erased_again_though_the_leaver_is_back(wire):
    frames = three(noise=0.45)
    run(frames, 8)
    leaver, peer, row = wire[0]
    folder = Path("out/parties", peer)
    shutil.copytree(folder, "backup")
    run({name: frame for name, frame in frames.items() if name != leaver}, 8, update=True)
    run(frames, 8, update=True)
    shutil.rmtree(folder)
    shutil.copytree("backup", folder)
    assert all(receipt["erased"] for receipt in receipts_of(leaver))
    assert any(f"{peer}: a receipt says that example" in fault for fault in audit([Path("out")]).faults)
    recover(folder)
    run(frames, 8)
    assert row not in everything_in(peer)
    assert not audit([Path("out")]).faults


def test_a_party_that_was_left_out_by_mistake_has_not_left(wire):
    frames = three(noise=0.45)
    run(frames, 8)
    settings = Ledger(Path("out/scheduler")).states()[-1].run.settings
    Scheduler(Path("out/scheduler"), Order(settings, ["north"], update=True)).ledger.database.close()
    run(frames, 8, update=True)
    assert all(row in everything_in(receiver) for _, receiver, row in wire)
    assert not Path("out/scheduler/receipts").exists()


def test_every_delivered_model_is_kept_and_no_number_is_used_twice():
    frames, delivered = three(noise=0.45), {}

    def deliver(budget, **how):
        version = run(frames, budget, **how).model.version_
        assert version not in delivered
        folders = [Path("out"), *Path("out/parties").iterdir()]
        delivered[version] = {path: path.read_bytes() for folder in folders for path in folder.glob("*.hmr")}

    deliver(1)
    shutil.copytree("out/scheduler", "backup")
    deliver(2)
    deliver(2, update=True)
    shutil.rmtree("out/scheduler")
    shutil.copytree("backup", "out/scheduler")
    recover(Path("out/scheduler"))
    deliver(3, update=True)
    deliver(0, new_run=True)
    *earlier, last = delivered
    assert [*earlier, last] == [1, 2, 3, 4, 5]
    for version in earlier:
        assert len(delivered[version]) == 1 + 3 * 3  # and each party's model.hmr, site.hmr and own.hmr
        for path, content in delivered[version].items():
            assert (path.parent / "versions" / f"{path.stem}-{version}.hmr").read_bytes() == content
    assert not Path("out/parties/north/versions/site-1.hmr").stat().st_mode & 0o077


def test_an_update_names_a_new_column_that_it_leaves_out_and_counts_only_its_own_examples(capsys):
    frames = three(noise=0.45)
    run(frames, 3)
    frames = {name: frame.assign(d=frame["a"] + 1) for name, frame in frames.items()}
    with pytest.warns(UserWarning, match="left out column 'd', since an update keeps"):
        found = hmr.run(
            write(frames),
            budget=3,
            strategy="paper",
            out="out",
            label="label",
            update=True,
            model="logistic",
            transport="in-process",
            **EAGER,
        )
    showing.show_result(typed(found.summary), Path("out"))
    assert "in this update: 0 rows, in 0 examples. With those sent before it, 3 of" in capsys.readouterr().out


def fails_once_in(monkeypatch, kind, party="east"):
    failed = []

    def failing(context, perform, task):
        if task.kind == kind and context.name == party and not failed:
            failed.append(task)
            raise hmr.InputError("it broke")
        return perform(task)

    around_tasks(monkeypatch, failing)


def with_consent(wire):
    """A finished run, and a party that has sent rows in it."""
    frames = {name: frame.assign(agreed="yes") for name, frame in three(noise=0.45).items()}
    run(frames, 6, policy={"consent_column": "agreed"})
    return frames, wire[0][0]


@pytest.mark.parametrize(("task", "column", "value"), [("train", "a", 0.25), ("measure", "agreed", "no")])
def test_what_changes_during_an_interrupted_update_is_withdrawn_by_it(wire, monkeypatch, task, column, value):
    (frames, owner), policy = with_consent(wire), {"consent_column": "agreed"}
    fails_once_in(monkeypatch, task, owner)
    with pytest.raises(hmr.InputError, match="it broke"):
        run(frames, 6, update=True, policy=policy)
    frames[owner].loc[cells(frames[owner]).index(row := wire[0][2]), column] = value
    assert run(frames, 6, update=True, policy=policy).summary["changes"]["withdrawn"] == 1
    assert row not in everything_in(*set(frames) - {owner})


def test_consent_that_is_revoked_without_an_update_is_pointed_out_until_it_is_withdrawn(wire):
    (frames, owner), policy = with_consent(wire), {"consent_column": "agreed"}
    frames[owner].loc[cells(frames[owner]).index(wire[0][2]), "agreed"] = "no"
    settings = {"label": "label", "model": "logistic", "strategy": "paper", "budget": 6, "policy": policy} | EAGER
    with pytest.warns(UserWarning, match=f"{owner}: 1 example.*--update withdraws them"):
        hmr.run(write(frames), out="out", transport="in-process", **settings)
    run(frames, 6, update=True, policy=policy)
    with warnings.catch_warnings(record=True, action="always") as said:
        hmr.run(write(frames), out="out", transport="in-process", **settings)
    assert not [each for each in said if "withdraws" in str(each.message)]


def test_an_update_does_not_pass_for_the_new_run_that_failed_before_it(wire):
    frames = three(noise=0.45)
    run(frames, 4)
    with pytest.raises(hmr.InputError, match="check the spelling"):
        run(frames, 4, new_run=True, policy={"never_classes": ["alpah"]})
    with pytest.raises(hmr.InputError, match="begun with --new-run and has made no model"):
        run(frames, 4, update=True)


def test_a_new_run_names_whom_it_drops_and_writes_receipts_though_a_party_cannot_train(wire, monkeypatch):
    run(frames := three(noise=0.45), 6)
    del frames[leaver := wire[0][0]]
    fails_once_in(monkeypatch, "train", list(frames)[-1])
    with pytest.raises(hmr.InputError, match="it broke"):
        run(frames, 0, new_run=True)
    receipts = json.loads(Path(f"out/scheduler/receipts/{leaver}.json").read_text())["examples"]
    assert len(receipts) == sum(sender == leaver for sender, *_ in wire)
    assert f"Left with this new run: &#39;{leaver}&#39;" in run(frames, 0).report
    assert status_reader(Path("out/parties", wire[0][1]))().dropped == (leaver,)

"""Restored folders and second copies. Rows are counted as they cross from one party to another."""

import shutil
from functools import partial
from pathlib import Path

import pytest

import hmr
from hmr.audit import audit
from hmr.cli import showing_audits
from hmr.local import in_process
from hmr.recovery import recover
from hmr_common.errors import HmrError, InputError, Refused, Unreachable
from hmr_common.protocol.run_settings import RunSettings
from hmr_party.state.entries import Recovered, Sent, kinds_left
from hmr_server.copies import SILENCE_SECONDS
from hmr_server.scheduler import Scheduler
from tests.support.data import simulate, three, write
from tests.support.processes import command
from tests.support.scheduling import PARTIES, at_a_turn, scheduler_for, sync
from tests.support.world import started_without_faults

OUT, NORTH, SCHEDULER = Path("out"), Path("out/parties/north"), Path("out/scheduler")


@pytest.fixture
def wire(monkeypatch):
    """The sender and the row of each exchange."""
    seen, calibrate = {}, in_process._PeerLink.calibrate

    def tapped(link, example):
        seen[example.exchange] = link.caller, example.cells.numbers
        calibrate(link, example)

    monkeypatch.setattr(in_process._PeerLink, "calibrate", tapped)
    return seen


def run(budget, policy=None, **settings):
    north, *others = write(three(rows=20))
    parties = [hmr.Party(north, policy=policy or {}), *others]
    return simulate(parties, **{"budget": budget, "strategy": "paper", "out": OUT} | settings)


def go_back(folder, loss):
    if loss == "restored":
        shutil.rmtree(folder)
        shutil.copytree("backup", folder)
    else:
        next(folder.glob("*.db")).unlink()


@pytest.mark.parametrize("loss", ["restored", "deleted"])
def test_a_party_that_went_backwards_stops_and_after_recovery_keeps_its_cap(wire, loss):
    def rows():
        return {row for sender, row in wire.values() if sender == "north"}

    run(0)
    shutil.copytree(NORTH, "backup")
    run(10, {"max_rows": 2})
    assert len(rows()) == 2
    go_back(NORTH, loss)
    with pytest.raises(HmrError, match=r"'north' has gone backwards.*hmr recover"):
        run(20, {"max_rows": 3})
    assert len(wire) == 10
    recover(NORTH)
    run(20, {"max_rows": 3})
    assert 10 < len(wire) <= 20
    found = audit([OUT])
    (north,) = (party for party in found.parties if party.name == "north")
    assert not found.faults
    assert [entry.lost_rows for entry in north.of_kind(Recovered)] == [2]
    assert len({entry.row for entry in north.of_kind(Sent)}) == 1
    assert len(rows()) <= north.rows_disclosed == 3
    assert list(showing_audits._csv_rows(north))[-1][-1] == 3
    assert "rows" in kinds_left(north.of_kind(Recovered))
    assert not any("did not reach" in text for text in found.unfinished)


def test_lost_noised_statistics_count_against_max_epsilon():
    settings = {"strategy": "tuned", "private": True, "epsilon": 50, "model": None, "holdout": 0}
    settings["bounds"] = dict.fromkeys("abc", (-3, 3))
    run(0, {"max_epsilon": 75}, **settings)
    go_back(NORTH, "deleted")
    recover(NORTH)
    with pytest.raises(InputError, match=r"`max_epsilon`, 75; 50 is spent"):
        run(0, {"max_epsilon": 75}, new_run=True, **settings)


@pytest.mark.parametrize(("loss", "new_run"), [("restored", False), ("restored", True), ("deleted", False)])
def test_a_scheduler_that_went_backwards_stops_and_after_recovery_keeps_the_budget(wire, loss, new_run):
    run(2)
    shutil.copytree(SCHEDULER, "backup")
    run(5)
    go_back(SCHEDULER, loss)
    with pytest.raises(HmrError, match=r"ledger has gone backwards: party 'north'.*hmr recover"):
        run(7, new_run=new_run)
    assert len(wire) == 5
    recover(SCHEDULER)
    assert run(7).summary["examples_before_recovery"] == (3 if loss == "restored" and not new_run else 5)
    assert len(wire) == 7
    found = audit([OUT])
    assert not found.faults
    assert any("before a recovery" in text for text in found.unfinished)


@pytest.mark.parametrize(("recovered", "total"), [(False, 8), (True, 5)])
def test_a_new_federation_is_recovered_or_is_given_a_budget_of_its_own(wire, monkeypatch, recovered, total):
    run(3)
    shutil.rmtree(SCHEDULER)
    monkeypatch.setattr(in_process, "Scheduler", partial(Scheduler, federation="f" * 64))
    if recovered:
        assert "count as spent" in command("recover", OUT).stdout
    else:
        with pytest.raises(HmrError, match="--new-run --again"):
            run(5)
    run(5, new_run=not recovered)
    assert len(wire) == total


def test_a_scheduler_grants_nothing_until_it_has_heard_from_every_party():
    now = [0.0]
    _, sender, asked = at_a_turn()
    scheduler = scheduler_for(RunSettings(budget=2), clock=lambda: now[0])
    silent = asked.receivers[0]
    for party in set(PARTIES) - {silent}:
        sync(scheduler, party)
    with pytest.raises(Unreachable, match=f"not heard from '{silent}'"):
        scheduler.grant(sender, asked)
    now[0] = 601
    with pytest.raises(Refused, match=f"not heard from '{silent}'"):
        scheduler.grant(sender, asked)
    sync(scheduler, silent)
    scheduler.grant(sender, asked)
    assert scheduler.status().spent == 1


def test_a_second_copy_is_refused_and_a_restart_is_not():
    world = started_without_faults()
    first = world.parties["p0"]
    first.step()
    second, third = (world._new_party("p0", world._copy("p0")) for _ in range(2))
    with pytest.raises(Unreachable):
        second.step()
    for _ in range(2):  # as if it were busy with a long task
        first.contact.beat(world.scheduler_link("p0"))
    with pytest.raises(Refused, match="another copy of party 'p0'"):
        second.step()
    first.step()
    world.now += SILENCE_SECONDS + 0.1
    third.step()
    with pytest.raises(Unreachable):
        first.step()
    for closable in (second.database, third.database, world):
        closable.close()

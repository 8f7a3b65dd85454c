"""A supervisor starts a process again with the same arguments. That spends neither epsilon nor a budget anew."""

import os
import pty
import re
import shutil
import subprocess
from functools import partial
from pathlib import Path

import pytest

import hmr
from hmr.audit import audit
from hmr.local import in_process, repeats
from hmr.recovery import recover
from hmr_common.protocol.run_settings import RunSettings
from hmr_party.methods.private.joint_work import PrivateWork
from hmr_party.methods.private.method import Private
from hmr_party.state.entries import privacy_spent
from hmr_server.orders import Order
from hmr_server.scheduler import Scheduler
from tests.support.data import grants, result, simulate, sql, three, write
from tests.support.hosts import free_addresses
from tests.support.processes import HMR, command, succeed

BOUNDS = dict.fromkeys("abc", (-3, 3))
PRIVATE = {"private": True, "epsilon": 3, "model": None, "bounds": BOUNDS}
EXAMPLES = {"strategy": "paper", "model": "linear", "budget": 2}


def epsilons(*folders):
    return {privacy_spent(party.entries)[0] for party in audit(list(map(Path, folders or ["out"]))).parties}


def run(**settings):
    return simulate(three(rows=80), out="out", **settings)


def restarted(**settings):
    """As in a new process, which remembers no earlier call."""
    repeats._carried_out.clear()
    return run(**settings)


def word_in(message):
    return re.search(r"--again (\w+)", str(message))[1]


def fail(*_):
    raise hmr.HmrError("it failed")


def test_a_failing_private_run_spends_its_epsilon_once(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Private, "_finish", fail)
        for _ in range(2):
            with pytest.raises(hmr.HmrError, match="it failed"):
                run(**PRIVATE, new_run=True)
    assert epsilons() == {3}
    assert run(**PRIVATE, new_run=True, deadline=99).summary["private"]
    assert epsilons() == {3}


def test_a_finished_run_is_not_begun_again_and_a_new_word_begins_one():
    for _ in range(2):
        restarted(**EXAMPLES, new_run=True)
    assert grants("out/scheduler") == 2
    for _ in range(2):
        run(**EXAMPLES, new_run=True, again="monday")
    assert grants("out/scheduler") == 4
    with pytest.raises(hmr.InputError, match="--again goes with"):
        run(**EXAMPLES, again="tuesday")


def test_a_script_whose_second_run_fails_spends_nothing_when_it_is_retried():
    restarted(**PRIVATE, new_run=True)
    with pytest.raises(hmr.InputError, match="max_epsilon"):
        run(**PRIVATE, new_run=True, seed=1, policy={"max_epsilon": 4})
    with pytest.raises(hmr.InputError, match="--new-run --again"):
        restarted(**PRIVATE, new_run=True)
    assert epsilons() == {3}


def test_a_new_run_that_an_earlier_release_began_is_not_begun_again():
    run(**PRIVATE)
    run(**PRIVATE, new_run=True)
    sql("out/scheduler/ledger.db", "UPDATE runs SET state = json_remove(state, '$.run.lineage.order')")
    sql("out/scheduler/ledger.db", "DELETE FROM kept WHERE key = 'orders'")
    restarted(**PRIVATE, new_run=True)
    assert epsilons() == {6}


def test_what_a_restart_cannot_do_or_spends_nothing_still_begins_a_run():
    versions = [restarted(**EXAMPLES | {"budget": 0}, new_run=True).model.version_ for _ in range(2)]
    versions += [restarted(**EXAMPLES, new_run=True, ignore=[name]).model.version_ for name in "ac"]
    versions += [run(**EXAMPLES, new_run=True, ignore=["c"]).model.version_]  # a second call in one process
    versions += [restarted(**EXAMPLES, update=True, ignore=["c"]).model.version_ for _ in range(2)]
    assert versions == [1, 2, 3, 4, 5, 6, 7]


@pytest.mark.parametrize("settings", [PRIVATE, EXAMPLES], ids=["epsilon", "budget"])
def test_a_scheduler_that_lost_its_volume_waits_for_a_new_word(monkeypatch, settings):
    def sent():
        found = audit(list(Path("out/parties").iterdir()))
        return sum(entry.kind in ("sent", "release") for party in found.parties for entry in party.entries)

    restarted(**settings, new_run=True)
    once = sent()
    shutil.rmtree("out/scheduler")
    monkeypatch.setattr(in_process, "Scheduler", partial(Scheduler, federation="f" * 64))
    for _ in range(2):
        with pytest.raises(hmr.HmrError, match="--new-run --again") as stop:
            restarted(**settings, new_run=True)
    assert sent() == once
    restarted(**settings, new_run=True, again=word_in(stop.value))
    assert sent() == 2 * once


@pytest.mark.parametrize("member", ["out/scheduler", "out/parties/north"])
def test_a_recovery_during_private_rounds_waits_for_a_new_word(monkeypatch, member):
    settings, release = PRIVATE | {"joint": True, "new_run": True}, PrivateWork._release
    for last in (1, 3):
        with monkeypatch.context() as patch, pytest.raises(hmr.HmrError, match="it failed"):
            patch.setattr(PrivateWork, "_release", lambda *a, last=last: (fail if a[0]._next == last else release)(*a))
            run(**settings | {"new_run": False})
        if last == 1:
            shutil.copytree(member, "backup")
    shutil.rmtree(member)
    if "parties" in member:
        shutil.copytree("backup", member)
    recover(Path("out" if "scheduler" in member else member))
    with pytest.raises(hmr.HmrError, match="--new-run --again") as stop:
        run(**settings | {"new_run": False})
    assert epsilons(*Path("out/parties").iterdir()) == {3}
    assert run(**settings, again=word_in(stop.value)).summary["private"]
    assert epsilons() == {6}


def test_a_restored_ledger_does_not_take_the_order_that_it_forgot_for_a_new_one():
    run(**EXAMPLES | {"budget": 0})
    shutil.copytree("out/scheduler", "backup")
    restarted(**PRIVATE, new_run=True)
    shutil.rmtree("out/scheduler")
    shutil.copytree("backup", "out/scheduler")
    recover(Path("out/scheduler"))
    for _ in range(2):
        with pytest.raises(hmr.HmrError, match="--new-run --again"):
            restarted(**PRIVATE, new_run=True)
    assert epsilons() == {3}


def test_hmr_run_resumes_under_a_supervisor_and_asks_a_person_at_a_terminal():
    arguments = ["run", *write(three(rows=20))[:2], "--strategy=paper", "--model=linear", "--budget=2", "--new-run"]
    command(
        *arguments,
        "--out=out",
    )
    assert "--new-run --again" in command(*arguments, "--out=out", input="y\n").stderr
    assert grants("out/scheduler") == 2
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"y\n")
    quiet = os.environ | {"TERM": "dumb"}
    subprocess.run([HMR, *arguments, "--out=out"], stdin=terminal, stderr=terminal, env=quiet, check=True, timeout=600)
    os.close(terminal)
    os.close(keyboard)
    assert (grants("out/scheduler"), result("out")["version"]) == (4, 2)


def test_a_restarted_scheduler_spends_epsilon_once(processes):
    address, enrolment = free_addresses(2)
    command("init", "fed", f"--scheduler={address}", f"--enrolment={enrolment}", "--party=north")
    (data,) = write({"north": three(rows=80)["north"]})
    invitation = next(Path("fed").glob("*/north.invite"))
    for again, spent in (((), 3), ((), 3), (("--again=monday",), 6)):
        scheduler = processes.hmr("scheduler", "fed", "--private", "--epsilon=3", "--new-run", *again, "--serve")
        succeed(processes.hmr("party", invitation, data, "--label=label", "--bounds=a=-3,3", "--patience=120"))
        scheduler.terminate()
        scheduler.wait()
        assert epsilons("hmr-north") == {spent}


def test_a_change_of_members_is_no_new_word():
    settings = RunSettings(private=True, epsilon=3, budget=0)
    assert Order(settings, ["a", "b", "c"], new_run=True).digest == Order(settings, ["a", "b"], new_run=True).digest
    assert Order(settings, ["a", "b"], new_run=True).digest != Order(settings, ["a", "b"], True, again="x").digest

"""Scoring that fails for a while, as on a machine that is short of memory."""

import os
import warnings
from functools import partial
from pathlib import Path

import pytest

import hmr
from hmr.local import runner
from hmr_common.errors import HmrError, Refused
from hmr_common.graphs.runtime import LocalRuntime
from hmr_common.model.bundle import Bundle
from hmr_party.methods.gates import method, space_choice
from tests.support.data import result, simulate, three, write
from tests.support.processes import invoke
from tests.support.tasks import around_tasks

NAMES = ["north", "south", "east"]
PAPER = {"strategy": "paper", "budget": 0, "out": "out"}


@pytest.fixture
def failing(monkeypatch):
    """Makes a base fail while `when(party, the base's owner, task)` holds. Returns the list of failures."""

    def arrange(when):
        run, now, owners, failures = LocalRuntime.run, [], {}, []

        def watched(context, perform, task):
            now[:] = [(context.name, task)]
            try:
                return perform(task)
            finally:
                now.clear()
                owners[context.own.manifest.base] = context.name

        def flaky(self, base, parts, rows):
            if now and base in owners and when(now[0][0], owners[base], now[0][1]):
                failures.append(now[0][1].number)
                raise Refused("the model crashed")
            return run(self, base, parts, rows)

        around_tasks(monkeypatch, watched)
        monkeypatch.setattr(LocalRuntime, "run", flaky)
        return failures

    return arrange


def copies():
    return {Path(folder, "model.hmr").read_bytes() for folder in ["out", *(f"out/parties/{name}" for name in NAMES)]}


@pytest.mark.parametrize(("whose", "times"), [("east", 1), ("east", 3), ("north", 1), ("north", 4)])
def test_a_passing_failure_leaves_every_party_with_the_same_whole_model(failing, whose, times):
    failures = failing(lambda party, owner, _: (party, owner) == ("north", whose) and len(failures) < times)
    found = simulate(**PAPER)
    assert len(failures) == times
    assert len(copies()) == 1
    assert found.model.parties_ == NAMES
    assert (found.summary["lacking"], found.summary["stale"]) == ([], [])


@pytest.mark.parametrize("during", [{"measure", "sketch", "adapt"}, {"weigh"}, {"weigh", "mix", "measure"}])
def test_a_gate_is_fitted_again_when_the_peer_that_it_lacked_is_back(failing, monkeypatch, during):
    for module in (method, space_choice):
        monkeypatch.setattr(module, "needs_sketches", lambda *_: False)  # so that gates read the peers' bases
    failures = failing(lambda party, owner, task: (party, owner) == ("east", "north") and task.kind in during)
    simulate(budget=0, out="out", tuning={"steps": 5, "tree_rounds": 0})
    north, south, east = Bundle.load(Path("out")).models
    assert failures
    assert north.manifest.base in east.bases
    assert (east.gate.sources, east.manifest.mixing) == (south.gate.sources, south.manifest.mixing)
    assert len(copies()) == 1


def test_a_model_that_always_fails_is_seldom_tried_and_the_whole_copy_is_delivered(failing, monkeypatch):
    failures = failing(lambda party, owner, _: (party, owner) == ("east", "north"))
    monkeypatch.setattr(runner.files, "write", newest_at_east(runner.files.write))
    found = simulate(budget=0, out="out", tuning={"steps": 5, "tree_rounds": 0})
    assert len(set(failures)) < 0.8 * (max(failures) - min(failures))
    assert found.model.parties_ == NAMES
    with pytest.warns(UserWarning, match="not whole: it lacks the model of 'north'"):
        hmr.load("out/parties/east")


def newest_at_east(write_file):
    def write_and_touch(path, *arguments, **options):
        write_file(path, *arguments, **options)
        if path.parent.name == "east":
            os.utime(path, (2**32, 2**32))

    return write_and_touch


def test_a_model_that_lacks_a_party_says_so_everywhere_and_fails_the_command(failing, monkeypatch):
    failing(lambda party, owner, _: (party, owner) in zip(NAMES, NAMES[1:] + NAMES[:1], strict=True))
    monkeypatch.setattr(runner, "run_job", partial(runner.run_job, in_process=True))
    options = ["--strategy", "paper", "--model", "logistic", "--budget", "0", "--out", "out"]
    with warnings.catch_warnings(action="ignore"):
        done = invoke("run", *write(three()), *options, catch_exceptions=True)
    assert isinstance(done.exception, HmrError)
    assert "not whole" in done.output
    assert result("out")["lacking"] == ["south"]
    assert "not whole" in Path("out/report.html").read_text()
    assert "not whole" in invoke("predict", "out/model.hmr", "north.csv").output

"""The table of tasks, rounds of sums, and what `hmr status` shows."""

from dataclasses import replace
from pathlib import Path

import pytest

from hmr.cli import console
from hmr.cli.showing_status import status_table
from hmr.status import status_reader
from hmr_common import __version__
from hmr_common.protocol.messages import Report, Version
from hmr_common.protocol.run_settings import RunSettings
from hmr_common.protocol.strategies import PRIVATE, STRATEGIES
from hmr_common.protocol.tasks import TASKS, TaskKind
from hmr_common.storage import files
from hmr_server.core import attendance, rounds, steps
from hmr_server.core.run import Run
from tests.support.scheduling import PARTIES, scheduler_for, sync

SUMS = {"a": 1.0, "b": 10.0, "c": 100.0}
PRIVATE_RUN = RunSettings(private=True, epsilon=1)


def report(run, party, sums=()):
    return Report(task=run.task.number, version=Version(party=party, number=0, manifest=""), sums=sums)


def tasks_of(settings, is_away=lambda party, weighings: False, gives_sums=PARTIES):
    """Each task that party `a` gets in a run with nothing to send."""
    run, seen = Run(id="r", settings=settings, parties=PARTIES, rows=dict.fromkeys(PARTIES, 9)), []
    while steps.advance(run) or not run.is_done:
        seen += filter(None, [run.task_for("a")])
        weighings = sum(task.kind == "weigh" for task in seen)
        for party in PARTIES:
            if run.stage != "weigh" or not is_away(party, weighings):
                attendance.heard_from(run, party)
                steps.accept(run, party, report(run, party, (SUMS[party],) if party in gives_sums else ()))
        if run.task.awaited:
            attendance.give_up_waiting(run)
    return seen


def totals_for_mix(tasks):
    return [(total.sums, total.contributors) for task in tasks if task.kind == "mix" for total in task.totals]


@pytest.mark.parametrize(
    ("settings", "between"),
    [
        (RunSettings(strategy="paper", budget=0), ""),
        (RunSettings(budget=0), "sketch adapt" + " weigh" * 6 + " mix measure"),
        (PRIVATE_RUN, ""),
    ],
)
def test_a_run_has_the_tasks_of_its_outline(settings, between):
    assert [task.kind for task in tasks_of(settings)] == f"agree train measure {between} finish collect".split()


def test_every_kind_of_task_has_a_rule_and_a_run_that_gives_it():
    assert set(TASKS) == set(TaskKind)
    assert all(any(outline.has(kind) for outline in (PRIVATE, *STRATEGIES.values())) for kind in TaskKind)


def test_a_total_names_the_parties_whose_sums_are_in_it():
    assert totals_for_mix(tasks_of(RunSettings(budget=0), gives_sums="ac")) == [((101.0,), ("a", "c"))] * 6


@pytest.mark.parametrize("missed", [1, 3])
def test_rounds_that_a_party_missed_are_not_compared_with_those_that_it_was_in(missed):
    tasks = tasks_of(RunSettings(budget=0), lambda party, weighings: (party, weighings) == ("c", missed))
    assert totals_for_mix(tasks) == [((111.0,), ("a", "b", "c"))] * 6


def test_rounds_end_though_a_party_keeps_coming_and_going():
    tasks = tasks_of(RunSettings(budget=0), lambda party, weighings: party == "c" and weighings % 3 == 0)
    assert len({contributors for _, contributors in totals_for_mix(tasks)}) == 1
    assert sum(task.kind == "weigh" for task in tasks) <= 6 * (rounds.MOST_RESTARTS + 1)


def test_a_task_has_as_many_rounds_as_its_totals_call_for(monkeypatch):
    until_500 = replace(TASKS[TaskKind.WEIGH], again=lambda so_far: sum(total for (total,) in so_far) < 500)
    monkeypatch.setitem(TASKS, TaskKind.WEIGH, until_500)
    assert len(totals_for_mix(tasks_of(RunSettings(budget=0)))) == 5


def call(scheduler, party, **more):
    run = scheduler.state.run
    said = {"release": "1.0.0", "instance": party, "report": report(run, party)} | more
    return sync(scheduler, party, **said)


def until(scheduler, stage, **more):
    while scheduler.state.run.stage != stage:
        call(scheduler, scheduler.state.run.task.awaited[0], **more)
    return scheduler


def test_a_number_that_a_party_has_written_is_not_given_again():
    scheduler = until(scheduler_for(RunSettings(budget=0)), "finish", last_model=4)
    assert call(scheduler, "a", last_model=5).earlier_models == 4


def shown(status):
    with console.out.capture() as captured:
        console.out.print(status_table(status))
    return [" ".join(line.split()) for line in captured.get().splitlines()]


def test_the_status_of_a_private_run_says_what_is_happening_who_is_dead_and_each_release():
    now = [0.0]
    scheduler = until(scheduler_for(PRIVATE_RUN, clock=lambda: now[0]), "train")
    assert shown(scheduler.status())[0].startswith("Publishing noised statistics.")
    until(scheduler, "measure")
    now[0] = 6
    call(scheduler, "a", report=None, release="1.1.0")
    call(scheduler, "b")
    scheduler.tick()
    with files.owning(Path()):
        lines = shown(status_reader(Path())())
    assert lines[0].startswith("Measuring accuracy.")
    assert f"The scheduler has HMR {__version__}." in lines
    assert lines[-3:] == ["a in, working h:1 1.1.0 0", "b in h:1 1.0.0 0", "c not answering h:1 1.0.0 0"]
    call(scheduler, "c", report=None)
    scheduler.tick()
    assert not scheduler.status().silent


def test_the_status_of_a_scheduler_that_is_not_running_shows_nobody_as_working():
    until(scheduler_for(RunSettings()), "train")
    lines = " ".join(shown(status_reader(Path())()))
    assert "The scheduler is not running" in lines
    assert "working" not in lines

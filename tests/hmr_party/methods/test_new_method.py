"""All that docs/architecture.md says a new strategy takes: an outline, and a module with its class."""

import sys
from dataclasses import fields, replace
from types import SimpleNamespace

import pytest

import hmr
from hmr.local.job import make_job
from hmr_common.errors import Refused
from hmr_common.protocol.disclosures.catalogue import allowed
from hmr_common.protocol.messages import Task
from hmr_common.protocol.strategies import ORDINARY, STRATEGIES, Outline
from hmr_common.protocol.tasks import TaskKind
from hmr_party.strategies.base import NewVersion, Step, Strategy
from hmr_party.strategies.briefing import Briefing
from tests.support.data import simulate
from tests.support.world import started_without_faults

OUTLINE = Outline(ORDINARY | {"sums"}, opening=(TaskKind.WEIGH,), revision=1)


class Counting(Strategy):
    """It publishes a base, gives its number of rows as a sum, and sends nothing."""

    def first_version(self):
        return self._first_base(self._sample.trained_learner(), embed=False)

    def steps(self):
        counting = Step(sums=lambda task, models: (float(len(self._briefing.local.training)),))
        return {TaskKind.WEIGH: counting, TaskKind.LEARN: Step(), TaskKind.SETTLE: Step()}

    def choose(self, task, models, allowance):
        return "no_progress"


@pytest.fixture(autouse=True)
def _added(monkeypatch):
    monkeypatch.setitem(STRATEGIES, "counting", OUTLINE)
    monkeypatch.setitem(sys.modules, "hmr_party.strategies.counting", SimpleNamespace(STRATEGY=Counting))


def test_check_lists_all_that_it_discloses():
    (terms,) = make_job([{"data": "a.csv"}], {"strategy": "counting"}).terms(
        SimpleNamespace(image=None, private_summaries=False)
    )
    left = {kind["kind"] for kind in simulate(strategy="counting").summary["left"]}
    assert "sums" in left
    assert left <= {kind.key for kind in allowed(terms)}
    assert "gate" not in {kind.key for kind in allowed(terms)}


def test_what_it_has_not_declared_does_not_leave(monkeypatch):
    monkeypatch.setitem(STRATEGIES, "counting", replace(OUTLINE, discloses=ORDINARY))
    with pytest.raises(hmr.HmrError, match="does not declare that it discloses 'sums'"):
        simulate(strategy="counting")


def test_it_cannot_combine_otherwise_than_it_declares(monkeypatch):
    mixing = Step(lambda task, models: NewVersion({"mixing": (1, 1, 1, 1)}))
    monkeypatch.setattr(Counting, "steps", lambda _: {TaskKind.WEIGH: mixing})
    with pytest.raises(hmr.HmrError, match="combine otherwise"):
        simulate(strategy="counting")


def test_a_task_that_the_run_does_not_have_is_refused_and_not_taken_for_another():
    world = started_without_faults()
    while world.scheduler.state.run.stage != "turn":
        world.step_all()
    with pytest.raises(Refused, match="no task 'sketch'"):
        world.parties["p0"].mode.perform(Task(number=99, kind="sketch"))


def test_a_strategy_cannot_loosen_the_policy_or_publish_a_part_by_itself():
    world = started_without_faults()
    while world.scheduler.state.run.stage != "turn":
        world.step_all()
    context = world.parties["p0"].mode.tasks.context
    context.permissions.may_leave[0] = False
    context.briefing.may_leave[:] = True
    assert not context.permissions.may_leave[0]
    with pytest.raises(Refused):
        world.parties["p0"].mode.part(context.briefing.parts.add(b"a draft"), "p1")
    assert not {"store", "log", "permissions", "seat"} & {field.name for field in fields(Briefing)}

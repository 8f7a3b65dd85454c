"""All that a new method takes: an outline, and a folder that declares what leaves and has its class."""

import sys
from types import SimpleNamespace

import pytest

import hmr
from hmr.local.job import make_job
from hmr_common.errors import Refused
from hmr_common.protocol.disclosures.catalogue import allowed
from hmr_common.protocol.messages import Task
from hmr_common.protocol.strategies import STRATEGIES, Outline
from hmr_common.protocol.tasks import TaskKind
from hmr_party import ordinary
from hmr_party.ordinary.method import Ordinary, Step
from hmr_party.ordinary.publishing import NewVersion, first_base
from tests.support.data import simulate
from tests.support.world import started_without_faults

FOLDER = "hmr_party.methods.counting"


class Counting(Ordinary):
    """It publishes a base, gives its number of rows as a sum, and sends nothing."""

    def first_version(self):
        return first_base(self.context, self.sample.trained_learner(), embed=False)

    def steps(self):
        counting = Step(sums=lambda task, models: (float(len(self.context.local.training)),))
        return {TaskKind.WEIGH: counting, TaskKind.LEARN: Step(), TaskKind.SETTLE: Step()}

    def choose(self, task, models, allowance):
        return "no_progress"


@pytest.fixture(autouse=True)
def _added(monkeypatch):
    monkeypatch.setitem(STRATEGIES, "counting", Outline("counting", opening=(TaskKind.WEIGH,)))
    monkeypatch.setitem(sys.modules, FOLDER, SimpleNamespace(DISCLOSES=ordinary.DISCLOSES | {"sums"}))
    monkeypatch.setitem(sys.modules, f"{FOLDER}.method", SimpleNamespace(METHOD=Counting))


def test_check_lists_all_that_it_discloses():
    (terms,) = make_job([{"data": "a.csv"}], {"strategy": "counting"}).terms(SimpleNamespace(image=None))
    left = {kind["kind"] for kind in simulate(strategy="counting").summary["left"]}
    assert "sums" in left
    assert left <= {kind.key for kind in allowed(terms)}
    assert "gate" not in {kind.key for kind in allowed(terms)}


def test_what_it_has_not_declared_does_not_leave():
    sys.modules[FOLDER].DISCLOSES = ordinary.DISCLOSES
    with pytest.raises(hmr.HmrError, match="does not declare that it discloses 'sums'"):
        simulate(strategy="counting")


def test_it_cannot_combine_otherwise_than_it_declares(monkeypatch):
    mixing = Step(lambda task, models: NewVersion({"mixing": (1, 1, 1, 1)}))
    monkeypatch.setattr(Counting, "steps", lambda _: {TaskKind.WEIGH: mixing})
    with pytest.raises(hmr.HmrError, match="does not declare that it discloses 'gate'"):
        simulate(strategy="counting")


def runner_at_a_turn():
    world = started_without_faults()
    while world.scheduler.state.run.stage != "turn":
        world.step_all()
    return world.parties["p0"].runner


def test_a_task_that_the_run_does_not_have_is_refused_and_not_taken_for_another():
    with pytest.raises(Refused, match="no task 'sketch'"):
        runner_at_a_turn().perform(Task(number=99, kind="sketch"))


def test_a_method_cannot_loosen_the_policy_by_mistake_and_its_drafts_are_not_served():
    runner = runner_at_a_turn()
    context = runner.context
    with pytest.raises(ValueError, match="read-only"):
        context.may_leave[:] = True
    with pytest.raises(Refused):
        runner.method.part(context.drafts.add(b"a draft"), "p1")

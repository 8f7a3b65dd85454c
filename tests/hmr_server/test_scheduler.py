import random
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hmr_common.errors import InputError, Refused, Unreachable
from hmr_common.protocol.messages import Confirmation, Report, Version
from hmr_common.protocol.run_settings import RunSettings
from hmr_common.protocol.tasks import Phase, TaskKind
from hmr_server import service
from hmr_server.core import attendance, exchange, resuming, steps
from hmr_server.core.run import Run
from tests.support.scheduling import PARTIES, at_a_turn, request, scheduler_for, sync

OUTCOMES = ["sent", "repaired", "no_violations", "no_progress", "policy", "absence", "", "silent"]


def play(budget, behave, seed=0):
    run = Run(id="r", settings=RunSettings(budget=budget, seed=seed), parties=PARTIES, rows=dict.fromkeys(PARTIES, 9))
    rng = random.Random(seed)
    for _ in range(5000):
        steps.advance(run)
        if run.is_done:
            return run
        for party in list(run.task.awaited):
            outcome = behave(rng) if run.stage == "turn" else ""
            if outcome == "sent":
                exchange.grant(run, party, request(run.task.number, tuple(p for p in PARTIES if p != party)))
            if outcome == "silent" and len(run.present) > 1:
                attendance.give_up_waiting(run)
            else:
                version = Version(party=party, number=0, manifest="")
                outcome = "no_progress" if outcome == "silent" else outcome  # with nobody left, the run would fail
                steps.accept(run, party, Report(task=run.task.number, outcome=outcome, version=version))
    raise AssertionError("the run does not end")


@given(st.integers(0, 12), st.lists(st.sampled_from(OUTCOMES), min_size=1, max_size=6), st.integers(0, 2**32))
def test_whatever_the_parties_do_the_run_ends_with_a_reason_and_within_the_budget(budget, outcomes, seed):
    run = play(budget, lambda rng: rng.choice(outcomes), seed)
    assert run.account.spent <= budget
    assert run.ending.stop_reason
    assert (run.ending.stop_reason == "budget") == (run.account.spent == budget)


@pytest.mark.parametrize(
    ("outcome", "reason"),
    [
        ("sent", "budget"),
        ("no_violations", "no_violations"),
        ("repaired", "no_progress"),
        ("policy", "policy"),
        ("silent", "absence"),
    ],
)
def test_the_stop_reasons_are_told_apart(outcome, reason):
    assert play(5, lambda _: outcome).ending.stop_reason == reason


def test_turns_are_in_proportion_to_size():
    rng = random.Random(0)
    turns = Counter(exchange.draw_party(PARTIES, {"a": 100, "b": 300, "c": 600}, rng) for _ in range(10_000))
    assert [turns[party] / 10_000 for party in PARTIES] == pytest.approx([0.1, 0.3, 0.6], abs=0.02)


def test_a_grant_is_durable_before_it_is_answered_and_a_retry_is_free():
    scheduler, sender, asked = at_a_turn()
    scheduler.grant(sender, asked)
    restarted = scheduler_for(RunSettings(budget=2))
    restarted.grant(sender, asked)
    assert restarted.status().spent == 1
    with pytest.raises(Refused, match="has had its grant"):
        restarted.grant(sender, request(asked.turn, asked.receivers))


def test_stale_forged_and_replayed_grants_are_refused():
    scheduler, sender, asked = at_a_turn()
    (receiver,), (bystander,) = asked.receivers, set(PARTIES) - {sender, *asked.receivers}
    for who, bad in [
        (sender, asked.but(turn=asked.turn - 1)),
        (bystander, asked),
        (sender, asked.but(receivers=(sender,))),
    ]:
        with pytest.raises(Refused):
            scheduler.grant(who, bad)
    assert scheduler.status().spent == 0
    scheduler.grant(sender, asked)
    with pytest.raises(Refused, match="has been used"):
        scheduler.grant(sender, asked.but(receivers=(bystander,)))
    honest = Confirmation(exchange=asked.exchange, sender=sender, commitment=asked.commitment)
    scheduler.confirm(receiver, honest)
    for who, bad in [
        (bystander, honest),
        (receiver, honest.but(commitment="d" * 64)),
        (receiver, honest.but(sender=bystander)),
    ]:
        with pytest.raises(Refused, match="no grant"):
            scheduler.confirm(who, bad)


def test_a_party_that_misses_its_deadline_is_left_behind_and_catches_up():
    now = [0.0]
    scheduler, slow, _ = at_a_turn(clock=lambda: now[0])
    now[0] = 601
    scheduler.tick()
    assert scheduler.status().absent == (slow,)
    assert slow not in scheduler.status().awaited
    sync(scheduler, slow)
    assert (scheduler.status().absent, scheduler.state.run.attendance.returned) == ((), [slow])


def test_waiting_for_parties_to_join_ends_and_names_them():
    now = [0.0]
    scheduler = scheduler_for(RunSettings(start_deadline=5), clock=lambda: now[0])
    sync(scheduler, "a")
    now[0] = 6
    scheduler.tick()
    assert "b, c" in scheduler.status().failure


def test_resuming_with_other_settings_names_the_change():
    at_a_turn()
    with pytest.raises(InputError, match="seed was 0 and is now 4"):
        scheduler_for(RunSettings(budget=2, seed=4))
    assert scheduler_for(RunSettings(seed=4), new_run=True).status().stage == "join"


@pytest.mark.parametrize(("phase", "kind"), [("ending", "finish"), ("ending", "collect"), ("done", None)])
def test_a_run_that_is_reopened_at_its_end_goes_back_to_work_on_a_model_with_a_new_number(phase, kind):
    run = play(2, lambda _: "sent")
    run.phase, run.task.kind = Phase(phase), kind and TaskKind(kind)
    resuming.resume(run, RunSettings(budget=3))
    steps.advance(run)
    assert (run.stage, run.lineage.earlier_models) == ("turn", 1)


def answer(scheduler, parties):
    """Report on tasks for as long as one of those parties is awaited."""
    while names := [name for name in parties if name in scheduler.state.run.task.awaited]:
        run = scheduler.state.run
        report = Report(task=run.task.number, outcome="no_progress")
        sync(scheduler, names[0], report=report)


def reopened(now):
    answer(at_a_turn()[0], PARTIES)
    return scheduler_for(RunSettings(budget=3), clock=lambda: now[0])


def test_after_the_budget_is_raised_each_party_is_awaited_as_at_a_start():
    scheduler = reopened(now := [0.0])
    for party in PARTIES:
        now[0] += 5000
        scheduler.tick()
        sync(scheduler, party)
        scheduler.tick()
        assert not scheduler.status().absent
        answer(scheduler, [party])
    answer(scheduler, PARTIES)
    assert scheduler.status().finished


def test_a_run_that_every_party_has_left_fails_and_is_never_done():
    scheduler = reopened(now := [0.0])
    now[0] = 86_401
    scheduler.tick()
    assert "a, b, c" in scheduler.status().failure
    assert not scheduler.status().finished


def test_a_pause_of_the_scheduler_counts_against_no_party(monkeypatch):
    now = [0.0]
    scheduler, slow, _ = at_a_turn(clock=lambda: now[0])

    def sleep(seconds):
        now[0] += 0.5 if now[0] else 5000
        if scheduler.state.run.attendance.absent:
            raise TimeoutError

    monkeypatch.setattr(service.time, "sleep", sleep)
    with pytest.raises(TimeoutError):
        service.supervise(scheduler)
    assert scheduler.status().absent == (slow,)
    assert now[0] == pytest.approx(5600, abs=2)


def test_a_heartbeat_hears_of_a_rival_and_gets_no_roster():
    scheduler = scheduler_for(RunSettings(), clock=lambda: 0)
    assert sync(scheduler, "a", instance="first").members
    with pytest.raises(Unreachable):
        sync(scheduler, "a", instance="second")
    board = sync(scheduler, "a", instance="first", run="", address="")
    assert (board.rivals, board.members) == (("second",), ())

"""Rows leave only when they pay: the appraisal, whole batches, and examples that retrain a forest."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.ensemble import RandomForestClassifier

import hmr
from hmr.audit import audit
from hmr.report import advice
from hmr_common.model.bundle import Bundle
from hmr_common.protocol.votes import LEAST_EXPECTED_GAIN, SHIFTS, Vote
from hmr_party.methods.gates import checking, selection
from hmr_party.methods.gates.batches import Batches
from hmr_party.methods.gates.trainer import Trainer
from hmr_party.policy.permissions import Permissions
from tests.support.chequers import POOR_GATES, chequers, run_on_chequers, sites_that_need_examples
from tests.support.data import ring, simulate, three
from tests.support.logs import entries
from tests.support.results import typed


def test_without_a_budget_no_row_leaves_for_noise_and_the_run_says_what_one_would_buy():
    parties = three(rows=200, noise=0.45)
    found = simulate(parties, out="out").summary
    assert (found["examples_sent"], found["rows_disclosed"], found["stop_reason"]) == (0, 0, "no_progress")
    assert 0 <= found["promise"] < LEAST_EXPECTED_GAIN
    assert "none was sent: a budget would be likely to buy" in advice.stopped_because(typed(found))
    page = Path("out/report.html").read_text()
    assert page.index("none was sent") < page.index("<h2>")
    assert "Accuracy against examples sent" not in page
    # The same number, now given, is used.
    given_one = simulate(parties, budget=50, out="out").summary
    assert given_one["examples_sent"] >= 3
    assert "none was sent" not in advice.stopped_because(typed(given_one))
    assert not audit([Path("out")]).faults


def test_leaving_the_budget_out_after_a_small_one_does_not_spend_the_default():
    parties = three(rows=200, noise=0.45)
    assert simulate(parties, budget=3, out="out").summary["examples_sent"] == 3
    found = simulate(parties, out="out").summary
    assert found["examples_sent"] == 3
    assert "no more were sent" in advice.stopped_because(typed(found))


def test_the_appraisal_looks_only_at_rows_that_may_leave(monkeypatch):
    looked_at, lead = [], selection.lead_over_flat_borders
    monkeypatch.setattr(selection, "lead_over_flat_borders", lambda *given: looked_at.append(given[1]) or lead(*given))
    parties = three(rows=200, noise=0.45)
    parties = {name: rows.assign(agreed=np.where(rows.index % 2, "yes", "no")) for name, rows in parties.items()}
    simulate(parties, policy={"consent_column": "agreed"}, holdout=0, test=ring(seed=1).assign(agreed="yes"))
    assert [len(labels) for labels in looked_at] == [200, 200, 200]


def test_an_update_counts_on_no_row_that_its_receiver_has(monkeypatch):
    """Or it would begin a batch that it cannot complete."""
    known, already_has = {}, Permissions.already_has

    def noted(self, indices, parties):
        has = already_has(self, indices, parties)
        known.setdefault(self, int(has.sum()))
        return has

    parties = sites_that_need_examples() | {"some": chequers(300, 1).query("label != 'ash'")}
    simulate(parties, budget=3, tuning=POOR_GATES, out="out")
    monkeypatch.setattr(Permissions, "already_has", noted)
    simulate(parties, budget=30, tuning=POOR_GATES, update=True, out="out")
    assert sum(known.values()) == 3


def test_without_a_budget_rows_leave_where_they_pay_and_retrain_the_forest():
    found = run_on_chequers(out="out")
    assert found.summary["promise"] >= LEAST_EXPECTED_GAIN
    before = found.summary["curve"][1]["accuracy"]
    assert found.accuracy > before + 0.02
    assert f"took accuracy from {before:.1%} to {found.accuracy:.1%}." in Path("out/report.html").read_text()
    taught = Bundle.load(Path("out")).models[1].manifest
    assert taught.lessons >= 3
    assert taught.base != entries("out/parties/some", "published")[0]["base"]
    assert not taught.proposal and not taught.proposed_base


def test_a_forest_forgets_the_examples_of_a_party_that_has_left():
    parties = sites_that_need_examples() | {"third": chequers(300, 3).query("label != 'ash'")}
    settings = {"model": None, "tuning": POOR_GATES, "test": chequers(500, 2), "out": "out"}
    simulate(parties, budget=12, **settings)
    before = Bundle.load(Path("out")).models[1].manifest
    assert before.lessons
    del parties["all"]
    simulate(parties, budget=12, update=True, **settings)
    after = Bundle.load(Path("out")).models[0].manifest
    assert (after.party, after.lessons) == ("some", 0)
    assert after.base != before.base


def test_no_check_row_is_sent_while_others_would_do(monkeypatch):
    check_rows, split = {}, checking.split

    def noted(context, tuning, sample):
        check, used = split(context, tuning, sample)
        check_rows[context.name] = set(sample.indices[check])
        return check, used

    monkeypatch.setattr(checking, "split", noted)
    simulate(three(rows=400, noise=0.45), tuning=POOR_GATES, budget=40, out="out")
    sent = {(name, entry["index"]) for name in three() for entry in entries(f"out/parties/{name}", "sent")}
    assert len(sent) > 15
    assert min(map(len, check_rows.values())) > 20
    assert not any(row in check_rows[name] for name, row in sent)


def test_the_level_that_helps_most_is_taken_and_none_that_costs_accuracy():
    changes = [(2, 0), (-1, 3), (-4, 1), (-9, -1), (5, 5), (0, 0), (1, -1)]
    assert Vote.of([100, *np.ravel(changes)]) == Vote(100, -4, 1, SHIFTS[2])
    assert not Vote.of([100, -9, -1]).helps


def test_a_proposal_that_is_only_too_shy_is_kept_at_another_level(monkeypatch):
    mended = Trainer.mended

    def shy(self, gate, examples, rng):
        return mended(self, gate, examples, rng).shifted(-2.5, self._foreign)

    monkeypatch.setattr(Trainer, "mended", shy)
    found = simulate(three(rows=150), tuning=POOR_GATES, budget=12, test=ring(rows=200, seed=1))
    assert found.accuracy > found.summary["curve"][1]["accuracy"] + 0.02


def test_a_model_that_came_trained_stays_as_it_is():
    parties = sites_that_need_examples()
    rows = parties["some"]
    trained = RandomForestClassifier(10, min_samples_leaf=3, random_state=0).fit(rows[["a", "b"]], rows["label"])
    parties["some"] = hmr.Party(rows, model=trained, policy={"max_rows": 0})  # so that it is the receiver
    simulate(parties, model=None, tuning=POOR_GATES, budget=6, out="out")
    versions = entries("out/parties/some", "published")
    assert any(version["learned"] for version in versions)
    assert len({version["base"] for version in versions}) == 1


@pytest.mark.parametrize(
    ("settings", "sent"),
    [
        ({"budget": 2}, 0),
        ({"budget": 11}, 11),
        ({"budget": 20, "policy": {"max_rows": 2}}, 0),
        ({"budget": 9, "publish_every": 5}, 9),
    ],
)
def test_every_example_that_leaves_is_learned(settings, sent):
    found = simulate(three(rows=150), tuning=POOR_GATES, test=ring(seed=1), out="out", **settings).summary
    learned = [
        e for name in three() for version in entries(f"out/parties/{name}", "published") for e in version["learned"]
    ]
    assert len(learned) == found["examples_sent"] == sent


@given(st.integers(0, 80), st.lists(st.tuples(st.integers(1, 8), st.integers(0, 30)), min_size=1, max_size=4))
def test_a_batch_that_is_begun_is_completed(budget, receivers):
    least, ready = np.array(receivers).T
    begun, left = np.zeros(len(least), int), budget
    while (able := (batches := Batches(least, begun, ready, left, budget)).receivers()).any():
        to = int(able.argmax())
        is_last = batches.is_last(to)
        begun[to], ready[to], left = begun[to] + 1, ready[to] - 1, left - 1
        if is_last:
            assert begun[to] >= least[to]
            begun[to] = 0
    assert left >= 0
    assert not begun.any()


def test_a_base_leads_flat_borders_only_where_the_classes_need_bent_ones():
    x, all_right = np.random.default_rng(0).normal(size=(2000, 2)), np.ones(2000, bool)
    assert selection.lead_over_flat_borders(x, (x.sum(axis=1) > 0).astype(int), all_right) < 0.02
    assert selection.lead_over_flat_borders(x, (x.prod(axis=1) > 0).astype(int), all_right) > 0.3

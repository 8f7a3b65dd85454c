"""A model learns surrogates in place of its examples, so that its peers cannot read the examples from it."""

from pathlib import Path

import numpy as np
import pytest

from hmr_common.model.bundle import Bundle
from hmr_common.rows import NUMBERS, Labelled, Rows
from hmr_party.fitting import surrogates
from hmr_party.methods.gates import trainer
from hmr_party.ordinary import sample
from hmr_party.run.context import Context
from tests.support import example_attack
from tests.support.chequers import run_on_chequers
from tests.support.data import simulate, three
from tests.support.logs import entries

QUICK = {"steps": 60, "tree_rounds": 10, "systematic": 0}


@pytest.mark.parametrize("problem", [example_attack.halves, example_attack.chequers])
def test_the_peaks_of_a_proposal_are_no_nearer_to_its_examples_than_a_party_s_rows_are_to_each_other(problem):
    found = example_attack.figures([example_attack.attack(problem(0), 0, budget=18, tuning=QUICK)])
    assert found["near, received"]["tries"] >= 5
    assert found["near, received"]["best"] > 1


@pytest.mark.parametrize("problem", [example_attack.halves, example_attack.chequers])
def test_no_published_part_changes_when_the_examples_move_a_little(problem, monkeypatch):
    """So no weight, leaf or threshold holds an example's own cells. A version's digest covers all of them."""
    labelled = Context.labelled

    def versions(step, out):
        def moved(context, examples):
            sent = labelled(context, examples)
            return Labelled(Rows({NUMBERS: sent.rows.inputs[NUMBERS] + np.float32(step)}), sent.y)

        monkeypatch.setattr(Context, "labelled", moved)
        parties = dict(zip("ab", (rows.rename(columns={"y": "label"}) for rows in problem(0)), strict=True))
        assert simulate(parties, model=None, tuning=QUICK, budget=3, out=out).summary["examples_sent"] == 3
        return [entry["manifest"] for name in parties for entry in entries(f"{out}/parties/{name}", "published")]

    assert versions(0, "sent") == versions(1e-4, "near") != versions(2, "far")


def test_a_forest_learns_also_from_a_sender_that_names_its_receivers():
    run_on_chequers(budget=12, policy={"receivers": ["all", "some"]}, out="out")
    assert any(model.manifest.lessons for model in Bundle.load(Path("out")).models)


def test_an_update_keeps_a_taught_forest_only_if_surrogates_give_it_again(monkeypatch):
    def taught_base(**settings):
        run_on_chequers(budget=12, out="out", **settings)
        manifest = Bundle.load(Path("out")).models[1].manifest
        assert manifest.lessons
        return manifest.base

    with monkeypatch.context() as patch:
        patch.setattr("hmr_party.fitting.surrogates._SURROGATES", 4)
        made_otherwise = taught_base()
    made_again = taught_base(update=True)
    assert made_otherwise != made_again == taught_base(update=True)


def test_a_row_that_may_not_leave_is_no_surrogate(monkeypatch):
    """A surrogate counts for more than other rows, and so stands out in a model that all get."""
    pools, choose = [], surrogates.surrogates_of
    for user in (sample, trainer):
        monkeypatch.setattr(user, "surrogates_of", lambda *given: pools.append(given[2:]) or choose(*given))
    parties = {name: frame.assign(consent=frame.index % 4 > 0) for name, frame in three(rows=160, noise=0.6).items()}
    simulate(parties, model="forest", budget=6, holdout=0, policy={"consent_column": "consent"})
    own_rows = [(targets < 2).sum() for _, targets in pools]  # the forests' pools, and the gates' without check rows
    assert max(own_rows) == 240 > min(own_rows)

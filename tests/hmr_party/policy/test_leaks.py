"""Things that must not leave, beyond rows."""

from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import hmr
from hmr.local.job import merge
from hmr_common.kinds.catalogue import kind_of
from hmr_common.model.bundle import Bundle
from hmr_common.rows import Rows
from hmr_common.schema import Column, Schema
from hmr_common.settings import STRICTER, Policy
from hmr_party.learners.training import seed_torch
from hmr_party.methods.gates.checking import CheckRows
from hmr_party.methods.gates.sketch import Sketch
from hmr_party.models import leak_scan
from hmr_party.policy.review import review
from tests.support.data import own_entry, ring, simulate, three
from tests.support.logs import entries

QUICK = {"tuning": {"steps": 5, "tree_rounds": 0}, "budget": 0, "label": "label"}
TABLE = kind_of(Schema(classes=("a",), columns=(Column(name="x", type="number"), Column(name="t", type="text"))))


def numbers_published_by(folder):
    """In its base and its sketch."""
    bundle = Bundle.load(Path(folder))
    manifest = bundle.models[0].manifest
    arrays = [a.ravel() for a in leak_scan.constants(onnx.load_from_string(bundle.parts[manifest.base]))]
    sketch = Sketch.from_bytes(Path(folder, "parts", manifest.sketch).read_bytes(), "")
    return np.concatenate([*(a for a in arrays if a.dtype.kind == "f"), *(column.levels for column in sketch.numbers)])


@pytest.mark.parametrize(("values", "consent", "published"), [(2, "yes", False), (40, "no", False), (40, "yes", True)])
def test_a_columns_mean_leaves_only_from_enough_rows_that_may_leave(values, consent, published):
    parties = {name: frame.assign(income=frame["c"], agreed="yes") for name, frame in three().items()}
    north = parties["north"]
    north["income"] = np.r_[np.linspace(50_000, 91_000, values), np.full(80 - values, np.nan)]
    north.loc[: values - 1, "agreed"] = consent
    simulate(parties, policy={"consent_column": "agreed"}, out="out", **QUICK)
    assert (np.abs(numbers_published_by("out/parties/north")) > 20_000).any() == published


@settings(max_examples=40)
@given(st.integers(0, 2**32), st.integers(5, 15), st.floats(0, 1), st.floats(0, 1))
def test_no_statistic_moves_with_a_row_that_may_not_leave_or_rests_on_too_few(seed, least, density, consenting):
    rng, policy = np.random.default_rng(seed), Policy(min_summary_rows=least, min_category_rows=least)
    present, may_leave = rng.random((2, 40)) < [[density], [consenting]]

    def published(changed):
        numbers = np.where(present, np.arange(40) + 1000 * changed, np.nan).astype(np.float32)
        texts = np.where(present, np.where(changed, "changed", "plain"), "").astype(object)
        own = Rows({"numbers": numbers[:, None], "texts": texts[:, None]})
        graph = TABLE.graph()
        encoder = graph.finish({"x": TABLE.flat_view(own, own[may_leave], policy).emit(graph)})
        return encoder.SerializeToString(), Sketch.of(own[may_leave], policy, 128)

    assert published(~may_leave) == published(np.zeros(40, bool))
    assert (published(may_leave) != published(np.zeros(40, bool))) == ((present & may_leave).sum() >= least)


def test_a_party_whose_rows_may_not_leave_still_gets_a_working_model():
    parties = {name: frame.assign(a=frame["a"] * 5000, agreed="no") for name, frame in three().items()}
    found = simulate(parties, policy={"consent_column": "agreed"}, budget=0, label="label", out="out")
    assert found.accuracy > found.summary["accuracy"]["initial"] + 0.1
    assert all(own_entry(party["name"])["own"]["accuracy"] > 0.9 for party in found.summary["parties"])


def test_no_shared_figure_singles_out_a_small_class():
    lopsided = pd.concat([ring([0], rows=80), ring([3], rows=4)])
    found = simulate(three(rows=100) | {"north": lopsided}, strategy="paper", budget=0, holdout=0.5).summary
    assert [party["final"] for party in found["parties"]] == [None] * 3
    alone = simulate(
        {"north": lopsided}, strategy="paper", budget=0, holdout=0.5, policy={"class_counts": True}, out="out"
    )
    assert [(cell["label"], cell["rows"] % 5) for cell in alone.summary["confusion"]] == [("alpha", 0)]


def test_a_declined_row_stays_home_in_a_later_run_without_review():
    run, folder = {"strategy": "paper", "model": "linear", "out": "out", "budget": 8}, Path("out/parties/north")
    north = hmr.Party(three()["north"], policy={"review": True})
    simulate(three() | {"north": north}, **run, deadline=0.5)
    waiting = review(folder)
    review(folder, decline=[row["id"] for row in waiting])
    declined = [three()["north"]["a"][int(row["source"]) - 1] for row in waiting]
    with pytest.raises(hmr.InputError, match="for good"):
        review(folder, approve=[waiting[0]["id"]])

    def declined_first(violations):
        return int(np.isin(violations.x["numbers"][:, 0], declined).argmax())

    backwards = three()["north"][::-1].reset_index(drop=True)
    simulate(three() | {"north": backwards}, **run, new_run=True, selection=declined_first)
    sent = {backwards["a"][int(entry["source"]) - 1] for entry in entries(folder, "sent")}
    assert sent
    assert not sent & set(declined)


def test_for_every_limit_the_stricter_holds():
    strict = {"max_rows": 1, "epsilon": 1, "delta": 1e-9, "max_epsilon": 2, "client_rows_per_minute": 5, "review": True}
    strict |= {"class_counts": False, "rows_in_model": False, "receivers": ["a"], "clients": []}
    strict |= {"min_summary_rows": 50, "min_category_rows": 50, "never_classes": ["x"], "withhold": ["y"]}
    strict |= {"not_identifiers": ["k"], "private": True, "comparisons": False}
    strict |= {"joint": False, "min_joint_parties": 5, "min_joint_rows": 500}
    loose = {
        "max_rows": 9,
        "epsilon": 50,
        "delta": 0.1,
        "max_epsilon": 99,
        "client_rows_per_minute": 99,
        "review": False,
    }
    loose |= {"class_counts": True, "rows_in_model": True, "receivers": ["a", "b"], "clients": "c"}
    loose |= {"min_summary_rows": 5, "min_category_rows": 2, "never_classes": [], "withhold": []}
    loose |= {"not_identifiers": ["k", "name"], "private": False, "comparisons": True}
    loose |= {"joint": True, "min_joint_parties": 2, "min_joint_rows": 10}
    assert set(strict) == set(STRICTER) == set(Policy.model_fields) - {"consent_column"}
    for first, second in ((strict, loose), (loose, strict)):
        assert merge({"policy": first}, {"policy": second}) == {"policy": strict}


def test_a_networks_starting_weights_do_not_follow_from_the_seed():
    def first_layer(rows):
        options = {"epochs": 1, "learning_rate": 1e-9}
        bundle = simulate(
            {"only": rows}, model="mlp", options=options, strategy="paper", budget=0
        ).model._combiner.bundle
        arrays = leak_scan.constants(onnx.load_from_string(bundle.parts[bundle.models[0].manifest.base]))
        return max(arrays, key=np.size)

    np.testing.assert_array_equal(first_layer(ring()), first_layer(ring()))
    assert not np.allclose(first_layer(ring()), first_layer(ring(seed=1)), atol=1e-3)


def test_torch_draws_from_more_than_the_32_bits_of_a_seed():
    seed_torch(np.random.default_rng(0))
    drawn = torch.rand(8)
    torch.manual_seed(torch.initial_seed())
    assert not torch.equal(drawn, torch.rand(8))
    seed_torch(np.random.default_rng(0))
    assert torch.equal(drawn, torch.rand(8))


def test_a_gap_in_a_row_that_may_not_leave_does_not_show():
    own = Rows({"numbers": np.r_[np.arange(20), np.nan].astype("f")[:, None], "texts": np.full((21, 1), "k", object)})
    assert TABLE.flat_view(own, own, Policy()).names == ["gap:x", "number:x", "text:t=k"]
    assert TABLE.flat_view(own, own[:20], Policy()).names == ["number:x", "text:t=k"]


def test_sums_rest_only_on_rows_that_may_leave(monkeypatch):
    counted, weighing_sums = {}, CheckRows.weighing_sums

    def overheard(self, *arguments):
        sums = weighing_sums(self, *arguments)
        counted[frozenset(self._y.tolist())] = bool(sums)
        return sums

    monkeypatch.setattr(CheckRows, "weighing_sums", overheard)
    simulate(three(rows=120), policy={"never_classes": ["alpha", "bravo", "echo"]}, **QUICK)
    assert counted == {frozenset({3}): True, frozenset({1, 4}): False, frozenset({2, 5}): True}

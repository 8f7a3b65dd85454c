from collections import Counter

import numpy as np
import pytest
from sklearn.tree import DecisionTreeClassifier

import hmr
from hmr_common.kinds.catalogue import kind_of
from hmr_common.model.parts import Manifest
from hmr_common.rows import Rows
from hmr_common.schema import ImageShape, Schema
from hmr_party.models.embedding import gate_sources
from hmr_party.rows.holdout import hold_back
from tests.support.data import ring, simulate, stripes, three

both = pytest.mark.parametrize("strategy", ["paper", "tuned"])


def sent(found):
    return [step for step in found.trace if step["receivers"]]


@both
def test_a_few_violating_rows_mend_the_combination_and_none_goes_twice(strategy):
    found = simulate(strategy=strategy, budget=20, test=ring(seed=1), model=["logistic", "svm", "boosting"])
    assert found.accuracy > max(0.8, found.summary["accuracy"]["initial"] + 0.1)
    assert 0 < len(sent(found)) == found.summary["examples_sent"] <= 20
    assert all(step["margin"] <= 0 for step in found.trace)
    assert max(Counter((s["sender"], s["source"], to) for s in sent(found) for to in s["receivers"]).values()) == 1


def test_paper_sends_to_i_plus_and_i_minus():
    found = simulate({"a": ring((0, 1, 3)), "b": ring((1, 2, 4)), "c": ring((0, 2, 5))}, strategy="paper", budget=20)
    assert all(set(step["receivers"]) <= {step["i_plus"], step["i_minus"]} - {step["sender"]} for step in found.trace)
    assert any(len(step["receivers"]) == 2 for step in found.trace)


@pytest.mark.parametrize(("model", "repairs"), [("logistic", 3), ("linear", 0)])
def test_free_violations_that_cannot_be_mended_end_the_run(model, repairs):
    summary = simulate({"only": ring(noise=1)}, strategy="paper", model=model).summary
    assert (summary["examples_sent"], summary["free_repairs"], summary["stop_reason"]) == (0, repairs, "no_progress")


@both
def test_one_seed_gives_the_same_exchanges_over_grpc_and_with_the_columns_in_another_order(strategy):
    settings = {"strategy": strategy, "budget": 10, "seed": 3, "model": ["logistic", "forest", "linear"]}
    parties = three(rows=80)
    here, there = simulate(parties, **settings), simulate(parties, **settings, transport="grpc")
    assert len(here.trace) >= 10
    assert here.trace == there.trace != simulate(parties, **settings | {"seed": 4}).trace
    np.testing.assert_array_equal(here.model.predict_scores(ring()), there.model.predict_scores(ring()))
    shuffled = {name: frame[["c", "label", "a", "b"]] for name, frame in parties.items()}
    assert simulate(shuffled, **settings).trace == here.trace


@both
def test_a_single_class_party_and_a_single_row_class_take_part(strategy):
    parties = {"one class": ring([0]), "many": ring([2, 3, 4]).iloc[:81]}
    found = simulate(parties, strategy=strategy, budget=15, test=ring([0, 2, 3], seed=1))
    assert found.accuracy > 0.85
    assert "echo" in found.model.classes_


def test_tuned_spends_almost_nothing_where_the_parties_data_is_alike():
    alike = {name: ring(rows=80, seed=seed, noise=0.4) for seed, name in enumerate("abc")}
    found = simulate(alike, budget=100, test=ring(rows=300, seed=9, noise=0.4))
    assert found.summary["examples_sent"] < 10
    assert found.accuracy > found.summary["accuracy"]["initial"] - 0.01


def test_tuned_mends_locally_what_a_weak_model_gets_wrong():
    crossed = ring(rows=100).assign(label=lambda frame: (frame["a"] * frame["b"] > 0).astype(int))
    found = simulate({"only": crossed}, budget=0)
    assert found.accuracy > found.summary["accuracy"]["initial"] + 0.2


def test_the_joint_width_is_capped_and_a_named_feature_is_read_once():
    def manifest(number, **embedding):
        return Manifest(
            party="p", version=0, schema_digest="", classes=("a",), learner="", base=f"{number:064}", **embedding
        )

    assert sum(len(s.columns) for s in gate_sources([manifest(n, embedding_width=128) for n in range(7)])) == 511
    named = [manifest(n, embedding_width=2, embedding_names=names) for n, names in enumerate([("x", "y"), ("y", "z")])]
    assert [source.columns for source in gate_sources(named)] == [(0, 1), (1,)]


def test_a_share_of_each_class_is_held_back_but_never_its_only_row():
    y = np.r_[np.zeros(100, int), 1]
    assert [hold_back(y, 0.9, np.random.default_rng(seed))[:100].sum() for seed in range(3)] == [90] * 3
    assert not any(hold_back(y, 0.9, np.random.default_rng(seed))[100] for seed in range(20))


@both
def test_a_selection_rule_and_a_calibration_of_ones_own_plug_in(strategy):
    def worst_alpha(violations):
        return int(np.where(violations.y == "alpha", violations.rho, 9).argmin()) if "alpha" in violations.y else None

    def tree(lesson):
        return DecisionTreeClassifier(random_state=0).fit(lesson.x, lesson.y)

    found = simulate(strategy=strategy, budget=4, selection=worst_alpha, calibration=tree)
    assert {step["y"] for step in found.trace} == {"alpha"}
    plain = simulate(strategy=strategy, budget=4, selection=worst_alpha)
    assert not np.allclose(found.model.predict_scores(ring()), plain.model.predict_scores(ring()), atol=0.05)
    with pytest.raises(hmr.InputError, match="must return None or a position"):
        simulate(strategy=strategy, budget=4, selection=lambda violations: -1)


def test_distorted_copies_keep_their_order_and_colours_and_leave_the_original_alone():
    pixels = np.zeros((2, 12, 20, 3), np.uint8)
    pixels[0, 3:9, 5:15, 0] = pixels[1, 3:9, 5:15, 2] = 200
    before = pixels.copy()
    kind = kind_of(Schema(classes=("a",), image=ImageShape(height=12, width=20, channels=3)))
    copies = kind.distorted(Rows({"pixels": pixels}), 3, np.random.default_rng(0)).inputs["pixels"]
    assert copies[:, 6, 10].tolist() == [[200, 0, 0]] * 3 + [[0, 0, 200]] * 3
    assert len({copy.tobytes() for copy in [*copies, *pixels]}) == 8
    assert (pixels == before).all()


@both
def test_parties_with_a_few_images_learn_each_others_classes(strategy):
    parties = [stripes((0, 2)), stripes((1, 4))]
    options = {"epochs": 8, "widths": [8, 8], "dense": 16}
    test = stripes((0, 1, 2, 4), seed=1)
    found = simulate(parties, model="cnn", options=options, strategy=strategy, budget=8, test=test, threads=1)
    assert found.summary["accuracy"]["initial"] < 0.85 < found.accuracy

"""Runs with a joint model, as a user meets them."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.metrics import roc_auc_score

import hmr
from hmr.audit import audit
from hmr.report import disclosed
from hmr_common import limits
from hmr_common.errors import Refused
from hmr_common.model.arrays import pack, unpack
from hmr_common.model.bundle import Bundle
from hmr_common.model.joint import Joint
from hmr_party.masked_sums.shares import Share
from hmr_party.methods.joint import descent as joint_descent
from hmr_party.methods.joint import fitting as joint_fitting
from hmr_party.methods.joint import method as joint_method
from hmr_party.methods.joint import view as joint_view
from tests.support.data import result, ring, simulate, stripes, three, write
from tests.support.joint import QUICK, bent, sites
from tests.support.logs import entries
from tests.support.processes import command
from tests.support.results import typed
from tests.support.wards import ward

FRESH = bent(2000, 9)


def joint(parties=None, **settings):
    return simulate(parties or sites(), **{"joint": True, "tuning": QUICK} | settings)


def joint_in(folder):
    return Bundle.load(Path(folder)).models[0].joint


@pytest.fixture
def totals(monkeypatch):
    """What the first party that steps is given in each round, less its own share."""
    found, steps = [], joint_method._Work.steps

    def watched(work, offers):
        inner, total = steps(work, offers), None
        while True:
            try:
                share = inner.send(total)
            except StopIteration:
                return
            total = yield share
            if work._context.name == next(iter(offers)):
                found.append(total - share.values)

    monkeypatch.setattr(joint_method._Work, "steps", watched)
    return found


def test_it_learns_what_no_partys_model_can_sends_no_row_and_says_what_it_bought():
    found = joint(out="out")
    assert (
        found.model.score(FRESH, FRESH["label"])
        > simulate(sites(), budget=0, tuning=QUICK).model.score(FRESH, FRESH["label"]) + 0.1
    )
    assert (found.summary["budget"], found.summary["rows_disclosed"], found.trace) == (0, 0, [])
    before, after = (point["accuracy"] for point in found.summary["curve"][1:])
    assert f"accuracy on the held-back rows from {before:.1%} to {after:.1%}" in found.report
    assert {"offer", "shares", "joint"} <= {kind["kind"] for kind in found.summary["left"]}
    assert len({path.read_bytes() for path in Path("out/parties").glob("*/model.hmr")}) == 1
    assert hmr.load("out/parties/north/site.hmr").score(FRESH, FRESH["label"]) > 0.8
    assert not audit([Path("out")]).faults
    assert [entry["parties"] for entry in entries("out/parties/east", "joint rounds")] == [list(sites())]


@pytest.mark.parametrize("file", ["model.hmr", "parties/north/site.hmr"])
@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_the_export_gives_the_same_scores(file, class_weight):
    parties = sites()
    parties["east"].loc[:3, "label"] = "rare"  # too few for the joint model
    joint(parties, out="out", class_weight=class_weight)
    assert len(joint_in("out").classes) == 3
    command("export", f"out/{file}", "--onnx", "model.onnx")
    rows = FRESH.assign(a=FRESH["a"].mask(FRESH.index % 7 == 0))
    inputs = {"numbers": rows[list("abc")].to_numpy("float32"), "texts": rows[["ward"]].to_numpy(object)}
    scores = onnxruntime.InferenceSession("model.onnx").run(["scores"], inputs)[0]
    np.testing.assert_allclose(scores, hmr.load(f"out/{file}").predict_scores(rows), atol=1e-4)
    np.testing.assert_allclose(scores.sum(axis=1), 1, atol=1e-4)


def test_risks_of_a_rare_class_stay_true_and_class_weights_still_raise_them():
    def ill(rows, seed):
        frame = bent(rows, seed)
        risk = 1 / (1 + np.exp(4.5 - frame["a"] ** 2))
        return frame.assign(label=np.random.default_rng(seed).random(rows) < risk)

    parties, fresh = [ill(3000, seed) for seed in range(3)], ill(20_000, 9)
    plain, weighted = (joint(parties, class_weight=weight, holdout=0).model for weight in (None, "balanced"))
    assert plain.predict_proba(fresh)[:, 1].mean() == pytest.approx(fresh["label"].mean(), rel=0.12)
    assert weighted.predict_proba(fresh)[:, 1].mean() > 0.25


def test_it_is_dropped_where_the_check_rows_say_that_it_does_not_help():
    """Each party's forest has its own rule, which so few rounds cannot learn."""

    def board(seed):
        frame = bent(1500, seed)
        return frame.assign(label=(np.floor(frame["a"]) + np.floor(frame["b"])) % 2)[["a", "b", "label"]]

    found = joint([board(seed) for seed in range(3)], model="forest", tuning=QUICK | {"joint_rounds": 1}, out="out")
    assert (found.summary["joint_model"]["used"], found.summary["joint_model"]["end"]) == (False, "no_help")
    assert "trained and dropped" in found.report
    assert joint_in("out") is None


def test_every_party_must_allow_it_and_two_must_each_say_so():
    parties, two = sites(), sites(names=("north", "south"))
    with pytest.raises(hmr.InputError, match=r"party 'east'.*--allow-joint"):
        joint(parties | {"east": hmr.Party(parties["east"], policy={"joint": False})})
    with pytest.raises(hmr.InputError, match=r"party 'south'.*each learns the other's share"):
        joint(two | {"north": hmr.Party(two["north"], policy={"min_joint_parties": 2})})
    with pytest.raises(hmr.InputError, match="needs strategy 'tuned'"):
        joint(strategy="paper")
    assert joint(two, policy={"min_joint_parties": 2}).summary["joint_model"]["used"]


def test_with_too_few_rows_no_share_leaves_and_the_run_says_so():
    parties = sites()
    parties["east"] = hmr.Party(parties["east"], policy={"min_joint_rows": 500})
    with pytest.warns(UserWarning, match="no joint model: too few"):
        found = hmr.run(parties, joint=True, tuning=QUICK, model="logistic", transport="in-process")
    assert "shares" not in {kind["kind"] for kind in found.summary["left"]}


def test_a_party_that_is_too_small_to_count_is_named_beforehand_and_afterwards():
    paths = write(sites() | {"east": bent(25, 3)})
    assert "east: with about 20 training rows" in command("run", *paths, "--joint", "--check").stderr
    assert "Too small to count: &#39;east&#39;" in joint(paths, out="out").report
    assert joint(paths, out="out", update=True, policy={"min_joint_parties": 2}).summary["joint_model"]["used"]


def test_rows_that_may_not_leave_and_a_lone_rare_class_are_in_no_gradient(totals):
    def run(far):
        parties = {name: frame.assign(consent="yes") for name, frame in sites().items()}
        parties["south"].loc[:29, ["c", "consent"]] = far, "no"
        parties["east"].loc[:5, ["c", "label"]] = far, "rare"
        totals.clear()
        joint(parties, policy={"consent_column": "consent"}, holdout=0)
        means = totals[1]  # those of the scaled columns come first
        return means[2]

    assert run(1e4) == pytest.approx(run(-1e4), abs=0.15)


@pytest.mark.parametrize("blur", [joint_fitting._BLUR, 0], ids=["as it is", "control"])
@pytest.mark.parametrize("change", ["removed", "relabelled"])
def test_an_update_trains_it_again_and_its_totals_do_not_give_the_changed_row_away(totals, monkeypatch, blur, change):
    def class_shares():
        """In the round of the moments, and in the last, which is of the rates."""
        return np.array([totals[1][-3:], totals[-1][:3]])

    monkeypatch.setattr(joint_fitting, "_BLUR", blur)
    parties = sites(rows=1005)
    joint(write(parties), out="out", holdout=0)
    first, before, south = joint_in("out").to_bytes(), class_shares(), parties["south"]
    totals.clear()
    row = (south["label"] == "high").idxmax()
    south.loc[row, "label"] = "low"
    joint(
        write(parties | {"south": south.drop(row) if change == "removed" else south}), out="out", holdout=0, update=True
    )
    assert joint_in("out").to_bytes() != first
    rows_moved = np.abs(class_shares() - before) * 3015
    assert (rows_moved.sum(axis=1) > 3).tolist() == [bool(blur)] * 2, rows_moved
    # With exact counts, the third class would gain under half a row, and so show where the change was.
    assert (rows_moved[:, 2] > 0.5).tolist() == [bool(blur)] * 2, rows_moved


def test_an_update_trains_it_again_without_a_party_that_has_left():
    joint(write(sites(names=("north", "south", "east", "west"))), out="out")
    first = joint_in("out").to_bytes()
    joint(write(sites()), out="out", update=True)
    assert entries("out/parties/north", "joint rounds")[-1]["parties"] == list(sites())
    assert joint_in("out").to_bytes() != first


def test_a_few_rows_of_a_class_that_only_one_other_party_has_are_in_no_sum(totals):
    parties = sites()
    parties["north"].loc[:39, "label"] = parties["east"].loc[:2, "label"] = "rare"
    joint(parties, out="out", holdout=0)
    rare = Bundle.load(Path("out")).schema.classes.index("rare")
    assert [totals[1][-4:][rare], totals[-1][rare]] == pytest.approx([0, 0], abs=1e-7)


def test_a_feature_whose_rows_are_mostly_left_out_is_in_no_sum(totals):
    parties = {name: frame.assign(d=0.0) for name, frame in sites().items()}
    parties["east"].loc[:23, "d"] = 1.0
    parties["east"].loc[:22, "label"] = [f"rare {number % 4}" for number in range(23)]
    joint(parties, holdout=0)
    means = totals[1]  # the columns come first, by name
    assert (means[3], means[2] != 0) == (0, True)


def test_the_refit_leaves_out_a_class_of_few_check_rows(totals, monkeypatch):
    seen, evaluate = [], joint_descent._evaluate
    monkeypatch.setattr(joint_descent, "_evaluate", lambda *given: seen.append(given[1].y) or evaluate(*given))
    parties = sites()
    parties["east"].loc[:24, ["c", "label"]] = 9, "rare"
    joint(parties, holdout=0, tuning=QUICK | {"joint_units": 1})
    with_it = {(len(y), (y == 3).sum()) for y in seen if (y == 3).any()}
    assert (len(with_it), len({rare for _, rare in with_it})) == (2, 1)


def test_rows_that_are_kept_home_add_no_weight_to_the_others(totals):
    parties = {name: frame.assign(consent="yes") for name, frame in sites().items()}
    parties["east"] = bent(3000, 3).assign(consent=lambda rows: np.where(rows.index < 300, "yes", "no"))
    joint(parties, policy={"consent_column": "consent"}, holdout=0)
    assert totals[1][-3:].sum() == pytest.approx(2 / 3, abs=0.01)


def test_it_can_be_added_by_an_update_and_a_budget_goes_on_from_it():
    paths = write(sites())
    settings = {"tuning": QUICK | {"systematic": 0}, "out": "out"}
    simulate(paths, budget=0, **settings)
    assert joint(paths, update=True, **settings).summary["joint_model"]["used"]
    kept = joint_in("out").to_bytes()
    found = joint(paths, budget=9, **settings)
    assert 0 < found.summary["examples_sent"] <= 9
    assert joint_in("out").to_bytes() == kept
    assert "no row. Before it" in disclosed.in_words(typed(joint(paths, update=True, **settings).summary))
    assert not audit([Path("out")]).faults


def test_gaps_at_one_site_do_not_pass_for_accuracy():
    parties, fresh = three(rows=200, noise=0.45), ring(rows=300, seed=1, noise=0.45)
    parties["south"].loc[np.random.default_rng(0).random(400) < 0.6, "c"] = np.nan
    found = joint(parties, tuning={"joint_rounds": 60, "joint_units": 32})
    assert found.accuracy < found.model.score(fresh, fresh["label"]) + 0.07


def test_on_plain_images_it_reads_the_bases_features():
    parties = [stripes(classes, 60) for classes in ((0, 3), (1, 4), (2, 5))]
    found = joint(parties, model="cnn", options={"epochs": 3}, tuning=QUICK | {"steps": 3}, out="out")
    bundle = Bundle.load(Path("out"))
    assert bundle.models[0].joint.bases == [model.manifest.base for model in bundle.models]
    assert found.model.score(*stripes(range(6), seed=1)) > 0.9


def test_real_processes_make_the_same_model_and_predicting_loads_no_torch():
    paths = write(sites())
    shown = command("run", *paths, "--joint", "--model", "forest", "--out", "out")
    assert "The joint model took the log loss" in shown.stdout
    assert "masked sums" in shown.stderr
    simulate(paths, joint=True, model="forest", out="same")
    assert joint_in("out").to_bytes() == joint_in("same").to_bytes()
    assert result("out")["accuracy"]["final"] == result("same")["accuracy"]["final"]
    script = f"""
import sys, hmr
hmr.run({paths}, joint=True, model="forest", tuning={QUICK}, transport="in-process").model.predict("north.csv")
sys.exit("torch" in sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_a_damaged_joint_model_is_refused():
    joint(out="out")
    arrays, fields = unpack(joint_in("out").to_bytes())
    Joint.from_bytes(pack(arrays, **fields))
    for changed in ({"classes": [0, 0, 1]}, {"classes": [0, 1]}, {"depths": [4, 4]}, {"trust": -1}, {"sources": []}):
        with pytest.raises(Refused):
            Joint.from_bytes(pack(arrays, **fields | changed))
    with pytest.raises(Refused):
        Joint.from_bytes(pack(arrays | {"layer0": arrays["layer0"][0]}, **fields))
    with pytest.raises(Refused, match="not of the size"):
        Share(np.zeros(2), 1.0).total_of(b"short")


def test_where_the_own_models_are_right_already_it_does_no_harm():
    """The risk is logistic in the columns, so a gain on the few check rows is chance."""
    fresh, changes = ward(20_000, 99, columns=3, start=-1), []
    for seed in range(8):
        parties = [ward(500, [seed, party], columns=3, start=-1) for party in range(3)]
        models = (run(parties, holdout=0, budget=0, tuning=QUICK).model for run in (simulate, joint))
        plain, mixed = (roc_auc_score(fresh["label"] == "died", model.predict_proba(fresh)[:, 0]) for model in models)
        changes.append(mixed - plain)
    assert min(changes) > -0.001


def test_a_party_without_check_rows_still_covers_a_class_in_the_rates(totals):
    parties = sites() | {"small": bent(45, 4)}
    for name, rows in {"north": 60, "south": 1, "small": 22}.items():
        parties[name].loc[: rows - 1, "label"] = "rare"
    joint(parties, holdout=0)
    assert totals[-1][3] * sum(map(len, parties.values())) > 10  # rows of the class, by north's own reckoning


def test_with_many_classes_one_sum_gives_a_discriminant_even_if_it_takes_several_messages(totals, monkeypatch):
    """No party's tree of depth 1 can tell its classes apart, so the accuracy is the joint model's."""
    rng = np.random.default_rng(0)
    centres, mixing = rng.normal(size=(60, 12)), np.eye(12) + rng.normal(0, 0.5, (12, 12))

    def drawn(y):
        return pd.DataFrame((centres[y] + rng.normal(0, 0.5, (len(y), 12))) @ mixing).add_prefix("x").assign(label=y)

    monkeypatch.setattr(joint_fitting, "_LINEAR_BYTES", 100_000)
    monkeypatch.setattr(limits, "MESSAGE_BYTES", limits.MB + 2000)
    monkeypatch.setattr(joint_view, "_WIDTH_WITH_RAMPS", 0)
    parties, fresh = [drawn(np.repeat(own, 40)) for own in np.split(np.arange(60), 3)], drawn(np.arange(3000) % 60)
    found = joint(parties, model="forest", options={"max_depth": 1, "n_estimators": 5}, out="out", holdout=0)
    everything = pd.concat(parties)
    pooled = LinearDiscriminantAnalysis().fit(everything.drop(columns="label"), everything["label"])
    best = pooled.score(fresh.drop(columns="label"), fresh["label"])
    assert found.model.score(fresh, fresh["label"]) > best - 0.05
    assert [len(layers) for layers in joint_in("out").members] == [1]
    assert len(totals) < 35 and max(map(len, totals)) == 500


def test_on_plain_images_it_reads_more_axes_than_the_gates_do():
    parties = [stripes(classes, 400) for classes in ((0, 3), (1, 4), (2, 5))]
    joint(parties, model="cnn", options={"epochs": 1, "augment": False}, tuning=QUICK | {"steps": 3}, out="out")
    model = Bundle.load(Path("out")).models[0]
    assert max(len(source.columns) for source in model.gate.sources) == 128 < model.manifest.embedding_width


def test_classes_too_small_for_a_joint_model_are_named_before_the_work():
    parties = [ring(rows=14, seed=seed) for seed in range(3)]
    with pytest.warns(UserWarning) as caught:
        hmr.run(parties, model="logistic", joint=True, transport="in-process")
    assert "no class has 10 training rows here" in str(caught[0].message)

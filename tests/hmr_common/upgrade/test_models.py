"""Stored models keep their digests and their formulas, and new ones store what was dug from the graphs."""

import json
from pathlib import Path

import numpy as np
import pytest
from scipy.special import softmax

import hmr
from hmr_common.errors import Refused
from hmr_common.model.arrays import Feed, pack
from hmr_common.model.bundle import Bundle
from hmr_common.model.parts import Manifest, Published
from hmr_common.schema import Schema
from hmr_common.upgrade.heads import Head
from tests.support.clinic import clinics
from tests.support.data import simulate
from tests.support.formula import site_scores
from tests.support.joint import QUICK
from tests.support.released import ARCHIVES, unpack

DIGESTS = json.loads(Path(__file__).with_name("digests.json").read_text())
pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.mark.parametrize("number", ARCHIVES)
def test_a_stored_model_keeps_its_digest(number):
    unpack(number)
    expected = DIGESTS[str(number)]
    assert len(expected) >= 10
    assert {path: hmr.load(path).digest_ for path in expected} == expected


def assert_facts_are_those_in_the_graphs(out):
    for path in (out, out / "parties/north/site.hmr", out / "parties/north/own.hmr"):
        bundle = Bundle.load(path)
        for model, stored in zip(bundle.models, bundle.column_facts, strict=True):
            assert type(model) is Published
            as_before = Published.load(model.manifest.but(columns=""), bundle.parts)
            assert type(as_before) is not Published
            assert stored == as_before.column_facts(bundle.schema, bundle.parts)
            assert stored.scales
            assert {"day", "night"} <= set(*stored.categories)


def test_the_default_models_stored_facts_are_those_in_its_graphs(clinics_run):
    assert_facts_are_those_in_the_graphs(clinics_run.out)


@pytest.mark.parametrize(
    "run",
    [
        {"strategy": "paper", "model": ["linear", "forest"], "budget": 4},
        {"strategy": "paper", "model": ["svm", "boosting"], "budget": 0},
        {"strategy": "paper", "model": ["mlp", "logistic"], "budget": 0},
        {"joint": True, "tuning": QUICK, "policy": {"min_joint_parties": 2}},
    ],
)
def test_every_learners_stored_facts_are_those_in_its_graphs_after_an_update_too(run):
    for update in (False, True):
        simulate(clinics(), out="out", update=update, **run)
        assert_facts_are_those_in_the_graphs(Path("out"))


def test_the_site_formula_of_format_2_by_hand():
    schema = Schema(classes=("alpha", "bravo", "charlie"))

    def stored(party, classes, **more):
        fields = {"party": party, "version": 0, "schema_digest": "", "classes": classes, "learner": "", "base": ""}
        return Published.load(Manifest.from_bytes(json.dumps({"format": 2} | fields | more).encode(), party), {})

    adaptation = {"own": 1, "others": 2, "floor": 0.1, "parties": {"near": 3, "far": 1}, "bias": {"bravo": 0.5}}
    models = [stored("me", schema.classes[:2], adaptation=adaptation)]
    models += [stored(party, schema.classes[1:]) for party in ("near", "far")]
    scores = [np.array([row]) for row in ([0.9, 0.1], [0.4, 0.6], [0.2, 0.3])]
    log = np.log
    expected = softmax(
        [
            3 * log(1.0),
            log(0.2) + 2 * (0.75 * log(0.5) + 0.25 * log(0.3)) + 0.5,
            log(0.1) + 2 * (0.75 * log(0.7) + 0.25 * log(0.4)),
        ]
    )
    assert site_scores(models, schema, scores, scores[0]) == pytest.approx(expected, abs=2e-6)


def test_a_misshapen_head_is_refused():
    sources = (Feed(base="0" * 64, columns=(0, 1)),)
    arrays = {
        "hidden": np.ones((2, 3)),
        "hidden_bias": np.ones(3),
        "output": np.ones((3, 3)),
        "output_bias": np.ones(3),
    }
    head = pack(arrays, sources=[sources[0].model_dump()], blend=0.5)
    assert Head.from_bytes("a part", head, classes=2).sources == sources
    for content, classes in [
        (head, 5),
        (b"junk" * 9, 2),
        (pack({"hidden": np.array([np.nan])}), 2),
        (pack({}), 2),
    ]:
        with pytest.raises(Refused):
            Head.from_bytes("a part", content, classes)

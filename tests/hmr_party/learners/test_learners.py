"""One conformance suite for every learner."""

from pathlib import Path

import cloudpickle
import numpy as np
import pytest
import torch

from hmr import InputError
from hmr_common.graphs.runtime import LocalRuntime
from hmr_common.rows import Labelled, Rows
from hmr_common.schema import Column, ImageShape, Schema
from hmr_common.settings import PartySettings
from hmr_party.importers.catalogue import make_learner
from hmr_party.learners.architectures import PRESETS
from hmr_party.learners.base import Correction, Lesson, Setup
from hmr_party.learners.catalogue import BUILT_IN
from hmr_party.models.export import export_base
from tests.support.data import stripes

TABLE_LEARNERS = ["logistic", "linear", "svm", "forest", "blend", "boosting", "mlp"]
NUMBERS = tuple(Column(name=name, type="number") for name in ("x", "y", "gappy", "empty", "constant"))
TABLE = Schema(classes=tuple("abcd"), columns=(*NUMBERS, Column(name="ward", type="text")))
IMAGES = Schema(classes=tuple("abcd"), image=ImageShape(height=12, width=12, channels=1))


def table(counts, seed=0):
    rng, y = np.random.default_rng(seed), np.repeat(np.arange(len(counts)), counts)
    centres = np.array([[0, 0], [5, 0], [0, 5], [-6, -6]])[y] + rng.normal(0, 0.6, (len(y), 2))
    gappy = np.where(rng.random(len(y)) < 0.3, np.nan, rng.normal(200, 30, len(y)))
    numbers = np.c_[centres, gappy, np.full(len(y), np.nan), np.full(len(y), 7)].astype(np.float32)
    texts = rng.choice(["East", "west", ""], (len(y), 1)).astype(object)
    texts[0] = "only-one-patient"
    return Labelled(Rows({"numbers": numbers, "texts": texts}), y)


def images(counts, seed=0):
    parts = [stripes([label], count, seed) for label, count in enumerate(counts) if count]
    return Labelled(
        Rows({"pixels": np.concatenate([x for x, _ in parts])[..., None]}), np.concatenate([y for _, y in parts])
    )


def trained(name, own, **settings):
    schema = IMAGES if "pixels" in own.rows.inputs else TABLE
    settings = PartySettings(name="p", data=Path(), threads=1, **settings)
    learner = make_learner(name, Setup(schema, schema.classes[: own.y.max() + 1], settings))
    learner.train(own, np.random.default_rng(0))
    return learner


def published(learner, own, rows):
    base = export_base(learner, own, own.rows, True, np.random.default_rng(0))
    assert b"only-one-patient" not in base.content
    return LocalRuntime().run("b", {"b": base.content}, rows).scores


CASES = [(name, table, {}) for name in TABLE_LEARNERS] + [("cnn", images, {"options": {"epochs": 12}})]
each_learner = pytest.mark.parametrize(("name", "data", "settings"), CASES, ids=[case[0] for case in CASES])


def test_the_suite_covers_every_built_in_learner():
    assert set(BUILT_IN) == {case[0] for case in CASES} | set(PRESETS)


@each_learner
@pytest.mark.parametrize("counts", [(40, 40), (40, 40, 1)], ids=["two classes", "a class of one row"])
def test_it_learns_and_its_export_gives_its_scores(name, data, settings, counts):
    own, new = data(counts), data((30, 30), seed=1)
    learner = trained(name, own, **settings)
    scores = published(learner, own, new.rows)
    np.testing.assert_allclose(scores, learner.scores(new.rows), atol=1e-4)
    np.testing.assert_allclose(scores.sum(axis=1), 1, atol=1e-4)
    assert (scores.argmax(axis=1) == new.y).mean() > 0.9


@each_learner
@pytest.mark.parametrize("counts", [(40,), (40, 40)], ids=["one class", "two classes"])
def test_the_reserved_class_takes_probability_and_is_left_out(name, data, settings, counts):
    own, foreign = data(counts), data((0, 0, 0, 1))
    foreign = Labelled(foreign.rows, np.array([len(counts)]))
    learner = cloudpickle.loads(cloudpickle.dumps(trained(name, own, **settings)))
    assert published(learner, own, foreign.rows).sum() == pytest.approx(1, abs=1e-4)
    view = learner.view(own.rows)
    learner.calibrate(
        Lesson(Labelled.join([own, foreign]), len(own), [Correction(foreign.rows, len(counts), 0)]),
        np.random.default_rng(0),
    )
    after = published(learner, own, Rows.join([foreign.rows, own.rows]))
    assert after.shape[1] == len(counts)
    assert after[0].sum() < 0.9
    assert after[0].sum() < np.median(after[1:].sum(axis=1))
    np.testing.assert_array_equal(learner.view(own.rows), view)


@pytest.mark.parametrize("name", [*PRESETS, "logistic", "mlp"])
def test_the_papers_networks_and_table_learners_take_a_short_run_on_images(name):
    own = images((4, 4))
    learner = trained(name, own, options={} if name == "logistic" else {"epochs": 1})
    np.testing.assert_allclose(published(learner, own, own.rows), learner.scores(own.rows), atol=1e-4)


def test_the_reserved_unit_starts_as_the_mean_of_the_others():
    classifier = trained("mlp", table((9, 9, 9)), options={"epochs": 1}).model
    classifier.reserve()
    logits = classifier(torch.randn(5, classifier.body[1].in_features))
    torch.testing.assert_close(logits[:, 3], logits[:, :3].mean(dim=1))


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("cnn", {}, "is for images"),
        ("forest", {"options": {"trees": 3}}, "no option 'trees'"),
        ("mlp", {"device": "cuda:99"}, "not available"),
    ],
)
def test_wrong_settings_are_named(name, settings, message):
    with pytest.raises(InputError, match=message):
        trained(name, table((5, 5)), **settings)

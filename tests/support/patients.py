"""A table of mixed types, and ways to run a user's model on it."""

import re
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import hmr
from hmr_common.rows import Labelled, Rows
from hmr_common.schema import Column, Schema
from hmr_common.settings import PartySettings
from hmr_party.importers.catalogue import make_learner
from hmr_party.learners.base import Given, Lesson, Setup
from hmr_party.models.export import export_base

WARDS = ["west", "north", "south", "east"]


def patients(rows=300, seed=0, classes=2, gaps=True):
    """Every column says something of the class."""
    rng = np.random.default_rng(seed)
    y = rng.integers(classes, size=rows)

    def pick(values):
        return np.array(values)[
            (y + rng.choice(len(values), rows, p=[0.6] + [0.4 / (len(values) - 1)] * (len(values) - 1))) % len(values)
        ]

    x = pd.DataFrame(
        {
            "dose": rng.normal(y, 1).round(1),
            "body mass": rng.normal(y, 1),
            "visits": pick([1, 2, 3]),
            "smoker": pick([False, True]),
            "ward": pick(WARDS),
            "grade": pick(["1", "2", "3"]),
        }
    )
    if gaps:
        x.loc[rng.random(rows) < 0.1 + 0.2 * y, "dose"] = np.nan
        x.loc[rng.random(rows) < 0.1 + 0.2 * y, "ward"] = np.nan
    return x, pd.Series(y, name="label")


def with_categories(x):
    return x.astype({"ward": pd.CategoricalDtype(WARDS), "visits": pd.CategoricalDtype([3, 1, 2]), "grade": "category"})


def run(model, x, y, file=False, general=None, **settings):
    """The party's entry in the summary, the combined model, and the notes."""
    data = x.assign(label=y)
    if file:
        data.to_csv(data := "own.csv", index=False)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        options = {
            "strategy": "paper",
            "budget": 0,
            "holdout": 0,
            "transport": "in-process",
            "label": "label",
            "threads": 1,
        }
        found = hmr.run({"own": hmr.Party(data, model=model, **settings)}, **options | (general or {}))
    notes = [str(warning.message) for warning in caught]
    return found.summary["parties"][0], found.model, [n for n in notes if re.search("stand-in|differently|guessing", n)]


def assert_published_as_itself(model, x, y, new, **options):
    party, published, notes = run(model.fit(x, y), x, y, **options)
    assert (party["stand_in_agreement"], notes) == (None, [])
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*such as '(west|north|south|east)'")
        np.testing.assert_allclose(published.predict_scores(new), model.predict_proba(new), atol=1e-4)


def pipeline(last, encoder=None, **options):
    texts = make_pipeline(SimpleImputer(strategy="most_frequent"), encoder or OneHotEncoder(drop="first"))
    numbers = make_pipeline(SimpleImputer(add_indicator=True), StandardScaler())
    branches = (texts, ["ward", "grade"]), (numbers, ["dose", "body mass"]), (OneHotEncoder(), ["smoker", "visits"])
    return make_pipeline(make_column_transformer(*branches, **options), last)


def taught(model, x, y, other, **settings):
    """The base of a model that has trained on `x`, and has then learned `other` as examples of a foreign class.

    There is no federation, which would retrain it dozens of times.
    """
    numbers, texts = x.select_dtypes("number").columns, x.select_dtypes(exclude="number").columns
    columns = [Column(name=name, type="number") for name in numbers] + [Column(name=n, type="text") for n in texts]

    def rows_of(frame):
        cells = frame[texts].astype(object).fillna("").map(str).to_numpy(object)
        return Rows({"numbers": frame[numbers].to_numpy(np.float32), "texts": cells})

    classes, targets = np.unique(y.to_numpy(str), return_inverse=True)
    schema = Schema(classes=tuple(classes.tolist()), columns=tuple(columns))
    own, rng = Labelled(rows_of(x), targets), np.random.default_rng(0)
    settings = PartySettings(name="own", data=Path(), threads=1, **settings)
    learner = make_learner(model, Setup(schema, schema.classes, settings, tuple(x), given=Given(own.rows, x)))
    learner.train(own, rng)
    examples = Labelled(rows_of(other), np.full(len(other), len(classes)))
    everything = Labelled.join([own, examples])
    learner.calibrate(Lesson(everything, len(own), []), rng)
    scores = learner.scores(everything.rows)
    assert (scores[: len(own)].argmax(axis=1) == targets).mean() > 0.7
    assert scores[len(own) :].sum(axis=1).mean() < scores[: len(own)].sum(axis=1).mean() - 0.1
    return export_base(learner, own, everything.rows, False, rng)


def strangers():
    """A few rows of another party, with a new category and larger doses."""
    x = patients(6, seed=1)[0]
    return x.assign(ward="annex", dose=9.0)

"""Uses the Python interface of the release b9ad5a4, as far as docs/python.md still shows it.

It runs in a folder that holds the content of format_1.zip.
"""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression

import hmr

warnings.simplefilter("ignore")
north, east, new = (pd.read_csv(f"{name}.csv") for name in ("north", "east", "new"))


def selection(violations):
    assert isinstance(violations, hmr.Violations)
    assert len(violations.x)
    for field in (violations.y, violations.rho, violations.i_plus, violations.i_minus, violations.y_minus):
        assert len(field) == len(violations)
    assert (violations.rho <= 0).all()
    return int(violations.rng.integers(len(violations)))


def calibration(lesson):
    assert isinstance(lesson, hmr.Calibration)
    assert lesson.y.max() <= lesson.reserved
    return LogisticRegression(random_state=lesson.rng.integers(9)).fit(lesson.x, lesson.y, 1 + 9 * lesson.received)


parties = {
    "north": hmr.Party(north.drop(columns="label"), north["label"], model="forest", policy={"max_rows": 3}),
    "south": "south.csv",
    "east": east,
}
for strategy in ("paper", "tuned"):
    result = hmr.run(
        parties,
        test=new,
        out=f"program-{strategy}",
        transport="in-process",
        trace=True,
        new_run=False,
        label="label",
        model="logistic",
        budget=4,
        seed=2,
        strategy=strategy,
        selection=selection,
        calibration=calibration,
    )
    assert isinstance(result, hmr.Result)
    assert result.accuracy == result.summary["accuracy"]["final"] > 0.3
    assert "<html" in result.report
    steps = {"margin", "i_plus", "i_minus", "y", "y_minus", "sender", "source", "receivers"}
    assert result.trace and all(steps <= set(step) for step in result.trace)

result.model.save("program.hmr")
model = hmr.load("program.hmr")
assert isinstance(model, hmr.Model)
assert (model.parties_, list(model.feature_names_in_)) == (["north", "south", "east"], ["a", "b", "c", "ward"])
assert model.predict(new).tolist() == model.predict("new.csv", missing=["-999"]).tolist()
assert model.predict(new).tolist() == model.classes_[model.predict_scores(new).argmax(axis=1)].tolist()
assert set(model.predict(new, abstain_below=1.01)) == {None}
assert np.allclose(model.predict_proba(new).sum(axis=1), 1)
assert set(model.predict_party(new)) <= set(model.parties_)
assert model.score(new, new["label"]) == result.accuracy
model.export_onnx("program.onnx")
assert Path("program.onnx").stat().st_size

pairs = [(frame[["a", "b"]].to_numpy(), frame["label"].to_numpy()) for frame in (north, east)]
assert hmr.run(pairs, model=[LogisticRegression(), "svm"], budget=0).accuracy > 0.6
assert hmr.run("paper.toml", transport="in-process", budget=1).summary["examples_sent"] == 1

scores, classes = [[[1 / 4, 3 / 4]], [[2 / 7, 4 / 7, 1 / 7]]], [[3, 4], [1, 2, 3]]
best, margins = hmr.max_model(scores, classes), hmr.mpmc_margin(scores, classes, y=[2])
assert isinstance(best, hmr.MaxModel) and isinstance(margins, hmr.Margins)
assert (best.classes.tolist(), best.labels[0], best.deciding_party[0]) == ([1, 2, 3, 4], 4, 0)
assert best.scores.shape == best.parties.shape == (1, 4)
assert (margins.i_plus[0], margins.i_minus[0], margins.y_minus[0], margins.violated[0]) == (1, 0, 4, True)
assert np.isclose(margins.rho[0], 4 / 7 - 3 / 4)

try:
    hmr.run(["absent.csv"], transport="in-process")
except hmr.InputError as error:
    assert isinstance(error, hmr.HmrError)
else:
    raise AssertionError("a missing file is an InputError")

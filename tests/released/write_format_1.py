"""Writes format_1.zip: what the release b9ad5a4 stored, for later releases to open.

It only works with that release, and the archive is never written again:

    git worktree add ../released b9ad5a4
    PYTHONPATH=../released python tests/released/write_format_1.py tests/released/format_1.zip

The rows are made up. The federation's keys protect nothing, and its certificates last for centuries.
"""

import contextlib
import json
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import tomli_w
from hmr.watching import Watcher

import hmr

CLASSES = ["alpha", "bravo", "charlie", "delta", "echo", "foxtrot"]
PARTIES = {"north": (0, 3), "south": (1, 4), "east": (2, 5)}
SMALL = {
    "forest": {"n_estimators": 5},
    "svm": {"features": 32},
    "boosting": {"max_iter": 5},
    "mlp": {"hidden": [8], "epochs": 20},
}
# Each run's settings, its parties' models, and the number of examples at which it is cut off.
RUNS = {
    "paper": ({"strategy": "paper"}, ["logistic", "forest", "linear"], None),
    "tuned": ({"strategy": "tuned"}, ["logistic", "forest", "svm"], None),
    "summaries": ({"summaries": True, "budget": 2}, ["logistic", "forest", "svm"], None),
    "paper-interrupted": ({"strategy": "paper"}, ["linear", "svm", "boosting"], 5),
    "paper-network-interrupted": ({"strategy": "paper"}, ["mlp", "own.py:make", "logistic"], 5),
    "tuned-interrupted": ({"strategy": "tuned"}, ["logistic", "forest", "linear"], 5),
}
LONG_LIVED_HMR = """
import hmr.cli
from hmr_common.net import certificates
build = certificates._builder
certificates._builder = lambda name, key, days, authority: build(name, key, 365 * 500, authority)
hmr.cli.main()
"""


class Interrupted(Exception):
    pass


def table(classes, seed):
    rng = np.random.default_rng([seed, *classes])
    y = np.repeat(classes, 40)
    x = np.c_[np.cos(y * np.pi / 3), np.sin(y * np.pi / 3), 0 * y] + rng.normal(0, 0.3, (len(y), 3))
    frame = pd.DataFrame(x.round(4), columns=["a", "b", "c"])
    frame["c"] = frame["c"].mask(rng.random(len(y)) < 0.1)
    return frame.assign(ward=rng.choice(["East", "west", ""], len(y)), label=np.array(CLASSES)[y])


def images(classes, seed):
    y = np.repeat(classes, 20)
    x = np.random.default_rng([seed, *classes]).integers(0, 90, (len(y), 8, 8), np.uint8)
    for image, label in zip(x, y, strict=True):
        image[2 * label : 2 * label + 2] += 160
    return {"x": x, "y": y}


def record(name, result, new):
    model = result.model
    expected = {
        "trace": result.trace,
        "labels": model.predict(new).tolist(),
        "scores": model.predict_scores(new).tolist(),
        "probabilities": model.predict_proba(new).tolist(),
        "parties": model.predict_party(new).tolist(),
    }
    Path(f"{name}.json").write_text(json.dumps(expected))


def write_run(name, general, models, cut_at):
    parties = [
        {"data": f"{party}.csv", "model": model, "options": SMALL.get(model, {})}
        for party, model in zip(PARTIES, models, strict=True)
    ]
    settings = {"format": 1, "label": "label", "budget": 10, "seed": 1, "threads": 1, **general, "party": parties}
    Path(f"{name}.toml").write_text(tomli_w.dumps(settings))
    # An interrupted run's record is of the same run left alone.
    record(name, hmr.run(f"{name}.toml", out=None if cut_at else name, transport="in-process", trace=True), "new.csv")

    def interrupt(self, status):
        if status.spent >= cut_at:
            raise Interrupted

    if cut_at:
        with mock.patch.object(Watcher, "progress", interrupt), contextlib.suppress(Interrupted):
            hmr.run(f"{name}.toml", out=name, transport="in-process")


def write_image_run():
    for name, classes in {"left": (0, 2), "right": (1, 3), "new": (0, 1, 2, 3)}.items():
        np.savez_compressed(f"{name}.npz", **images(classes, seed=name == "new"))
    options = {"epochs": 10, "widths": [4], "dense": 8}
    parties = [{"data": "left.npz"}, {"data": "right.npz"}]
    Path("images.toml").write_text(tomli_w.dumps({"budget": 2, "threads": 1, "options": options, "party": parties}))
    record("images", hmr.run("images.toml", out="images", transport="in-process", trace=True), "new.npz")


def write_federation():
    def start(*arguments):
        return subprocess.Popen([sys.executable, "-c", LONG_LIVED_HMR, *arguments])

    sites = [f"--party={name}=127.0.0.1:{47410 + number}" for number, name in enumerate(PARTIES)]
    assert start("init", "fed", "--scheduler=127.0.0.1:47400", *sites, "--budget=6").wait() == 0
    assert start("members", "add", "fed", "analyst").wait() == 0
    members = [start("scheduler", "fed")]
    for name in PARTIES:
        own = {"format": 1, "data": f"{name}.csv", "model": "logistic", "threads": 1, "policy": {"max_rows": 20}}
        Path(f"{name}.toml").write_text(tomli_w.dumps(own))
        members.append(start("party", f"fed/invitations/{name}.invite", f"{name}.toml"))
    assert [member.wait() for member in members] == [0] * 4


def main(archive):
    assert not hasattr(hmr.Model, "__setstate__"), "run this with the release b9ad5a4"
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        for name, classes in PARTIES.items():
            table(classes, seed=0).to_csv(f"{name}.csv", index=False)
        table(range(6), seed=1)[::4].to_csv("new.csv", index=False)
        Path("own.py").write_text("from sklearn.linear_model import LogisticRegression\n\nmake = LogisticRegression\n")
        for name, run in RUNS.items():
            write_run(name, *run)
        write_image_run()
        write_federation()
        Path("model.pickle").write_bytes(pickle.dumps(hmr.load("tuned")))
        shutil.rmtree("__pycache__", ignore_errors=True)
        shutil.make_archive(str(archive.with_suffix("")), "zip")


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())

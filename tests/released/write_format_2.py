"""Writes format_2.tar.xz: what the release 08dd3dc stored, for later releases to open.

It only works with that release, and the archive is never written again:

    git worktree add ../released 08dd3dc
    PYTHONPATH=../released python tests/released/write_format_2.py tests/released/format_2.tar.xz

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

import hmr
from hmr.local.progress import Watcher
from hmr_common.schema import Schema
from tests.support.data import ring
from tests.support.encoders import tiny_text

PARTIES = {"north": (0, 3), "south": (1, 4), "east": (2, 5)}
BOUNDS = {"a": [-5, 5], "b": [-5, 5], "c": [-5, 5], "seen": [19000, 21000]}
DECLARED = {"bounds": BOUNDS, "types": {"seen": "date"}, "categories": {"ward": ["Type 2 DM", "west"]}}
FOREST = {"model": "forest", "options": {"n_estimators": 5}}
TUNING = {"tuning": {"tree_rounds": 10}}
# Each run's settings, the ending of its parties' files, and the stage at which it is cut off.
RUNS = {
    "gates": ({"budget": 6, **FOREST, **TUNING}, "", None),
    "gates-interrupted": ({"budget": 6, "model": "logistic"}, "", "turn"),
    "european": ({"budget": 2, "model": "logistic", "strategy": "paper"}, "-european", None),
    "noised": (
        {"budget": 0, "model": "logistic", "summaries": True, "policy": {"epsilon": 5}, "bounds": BOUNDS},
        "",
        None,
    ),
    "private": ({"private": True, "epsilon": 8, **DECLARED}, "-many", None),
    "private-interrupted": ({"private": True, "epsilon": 8, **DECLARED}, "-many", "measure"),
    "encoder": ({"budget": 2, "types": {"say": "prose"}, "encoder": "tiny-encoder"}, "-prose", None),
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


def table(classes, rows=40, seed=0):
    frame, rng = ring(classes, rows, seed).round(3), np.random.default_rng([seed, *classes])
    frame["c"] = frame["c"].mask(rng.random(len(frame)) < 0.1)
    frame.insert(3, "ward", rng.choice(["Type 2 DM", "west", ""], len(frame)))
    days = 19723 + 30 * np.repeat(classes, rows) + rng.integers(90, size=len(frame))
    frame.insert(4, "seen", pd.to_datetime(days, unit="D"))
    return frame


def write_tables(name, classes, rows=40, seed=0):
    frame = table(classes, rows, seed)
    frame.to_csv(f"{name}.csv", index=False)
    frame.to_csv(f"{name}-european.csv", index=False, sep=";", decimal=",", date_format="%d/%m/%Y")
    table(classes, 3 * rows, seed).to_csv(f"{name}-many.csv", index=False)
    say = [f"{label} {label[::-1]} {number}" for number, label in enumerate(frame["label"])]
    frame[["a", "label"]].assign(say=say).to_csv(f"{name}-prose.csv", index=False)


def record(name, model, new):
    expected = {
        "new": new,
        "labels": model.predict(new).tolist(),
        "scores": model.predict_scores(new).tolist(),
        "parties": model.predict_party(new).tolist(),
    }
    Path(f"{name}.json").write_text(json.dumps(expected))


def write_settings(name, general, ending, parties=PARTIES):
    listed = [{"name": party, "data": f"{party}{ending}.csv"} for party in parties]
    settings = {"format": 1, "label": "label", "seed": 1, "threads": 1, **general, "party": listed}
    Path(f"{name}.toml").write_text(tomli_w.dumps(settings))


def write_run(name, general, ending, cut_at):
    def interrupt(self, status):
        if status.stage == cut_at:
            raise Interrupted

    write_settings(name, general, ending)
    with mock.patch.object(Watcher, "progress", interrupt), contextlib.suppress(Interrupted):
        record(name, hmr.run(f"{name}.toml", out=name, transport="in-process").model, f"new{ending}.csv")
    assert Path(name, "model.hmr").exists() == (cut_at is None)


def write_update():
    for parties, update in ((["north", "south"], False), (PARTIES, True)):
        write_settings("update", {"budget": 6, "model": "logistic"}, "", parties)
        model = hmr.run("update.toml", out="update", transport="in-process", update=update).model
        record("update" if update else "update-before", model, "new.csv")


def write_federation():
    def start(*arguments):
        return subprocess.Popen([sys.executable, "-c", LONG_LIVED_HMR, *arguments])

    sites = [f"--party={name}" for name in PARTIES]
    assert start("init", "fed", "--scheduler=127.0.0.1:47400", *sites, "--budget=3", "--strategy=paper").wait() == 0
    members = [start("scheduler", "fed")]
    for name in PARTIES:
        own = {"format": 1, "data": f"{name}.csv", "model": "logistic", "threads": 1, "policy": {"max_rows": 20}}
        Path(f"{name}.toml").write_text(tomli_w.dumps(own))
        members.append(start("party", f"fed/invitations/{name}.invite", f"{name}.toml"))
    assert [member.wait() for member in members] == [0] * 4
    record("fed", hmr.load("hmr-north"), "new.csv")


def main(archive):
    assert len(Schema.MIGRATIONS) == 1 and "encoder" in Schema.model_fields, "run this with the release 08dd3dc"
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        for name, classes in PARTIES.items():
            write_tables(name, classes)
        write_tables("new", tuple(range(6)), rows=5, seed=1)
        tiny_text(Path("tiny-encoder"))
        for name, run in RUNS.items():
            write_run(name, *run)
        for name in ("gates", "private"):
            record(f"{name}-site", hmr.load(f"{name}/parties/north/site.hmr"), "new.csv")
        # A model that learned from dates with the day first, and is given them with the month first.
        table(range(6), 5, seed=1).to_csv("new-american.csv", index=False, date_format="%m/%d/%Y")
        record("european-american", hmr.load("european"), "new-american.csv")
        hmr.load("encoder").save("offline.hmr", offline=True)
        write_update()
        write_federation()
        Path("model.pickle").write_bytes(pickle.dumps(hmr.load("update")))
        shutil.make_archive(str(archive).removesuffix(".tar.xz"), "xztar")  # which stores the parties' copies once


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())

"""Writes format_3.tar.xz: what the release f33929b stored, for later releases to open.

It only works with that release, and the archive is never written again:

    git worktree add ../released f33929b
    PYTHONPATH=../released python tests/released/write_format_3.py tests/released/format_3.tar.xz

The rows are made up. The federation's keys protect nothing, and its certificates last for centuries.
"""

import contextlib
import os
import pickle
import shutil
import sys
import tempfile
import warnings
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
from hmr_party.modes.private.joint_work import PrivateWork

import hmr
import hmr_common
from hmr_party.policy.review import review
from tests.released.write_format_2 import (
    DECLARED,
    PARTIES,
    Interrupted,
    record,
    table,
    write_federation,
    write_run,
    write_settings,
)
from tests.support.joint import QUICK, bent, sites

SMALL = {"options": {"n_estimators": 8}, "tuning": {"tree_rounds": 10}}
PRIVATE_JOINT = {"private": True, "joint": True, "epsilon": 8, **DECLARED}
# Each run's settings, the ending of its parties' files, and the stage at which it is cut off.
RUNS = {
    "examples": ({"budget": 9, **SMALL}, "-patches", None),
    "examples-interrupted": ({"budget": 9, **SMALL}, "-patches", "judge"),
    "joint": ({"joint": True, "model": "logistic", "tuning": QUICK}, "-bent", None),
    "private-joint": (PRIVATE_JOINT, "-many", None),
    "summaries": ({"summaries": True, "budget": 0, "model": "logistic"}, "", None),
    "typed": ({"budget": 0, "model": "logistic"}, "-typed", None),
}


def patches(rows, seed, shares):
    """A chequerboard. A party that has few rows of one colour is wrong there, so examples pay."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 4, (rows, 2)).round(3)
    y = x.astype(int).sum(axis=1) % 3
    frame = pd.DataFrame(x, columns=["a", "b"]).assign(label=np.array(["red", "green", "blue"])[y])
    return frame[rng.random(rows) < np.array(shares)[y]]


def typed(classes, rows=40, seed=0):
    """With the kinds of cell that only a typed file has."""
    frame = table(classes, rows, seed)
    stay = pd.to_timedelta((3 + frame["a"]) * 24, unit="h").dt.round("min").astype("timedelta64[us]")
    return frame.drop(columns="a").assign(stay=stay, urgent=frame["b"] > 0)


def write_tables():
    shares = {"north": (1, 0.1, 0), "south": (0, 1, 0.1), "east": (0.1, 0, 1)}
    for seed, (name, classes) in enumerate(PARTIES.items(), 1):
        table(classes).to_csv(f"{name}.csv", index=False)
        table(classes, 120).to_csv(f"{name}-many.csv", index=False)
        typed(classes).to_parquet(f"{name}-typed.parquet")
        patches(900, seed, shares[name]).to_csv(f"{name}-patches.csv", index=False)
        sites()[name].to_csv(f"{name}-bent.csv", index=False)
    for ending in ("", "-many"):
        table(range(6), 5, seed=1).to_csv(f"new{ending}.csv", index=False)
    typed(range(6), 5, seed=1).to_parquet("new-typed.parquet")
    patches(60, 0, (1, 1, 1)).to_csv("new-patches.csv", index=False)
    bent(60, 0).to_csv("new-bent.csv", index=False)


def write_typed_run(name, general, ending, _):
    write_settings(name, general, ending)
    Path(f"{name}.toml").write_text(Path(f"{name}.toml").read_text().replace(".csv", ".parquet"))
    record(name, hmr.run(f"{name}.toml", out=name, transport="in-process").model, f"new{ending}.parquet")


def write_interrupted_private_rounds():
    release = PrivateWork._release

    def until_the_fifth(self, number, *rest):
        if number == 5:
            raise Interrupted
        return release(self, number, *rest)

    write_settings("private-joint-interrupted", PRIVATE_JOINT, "-many")
    with mock.patch.object(PrivateWork, "_release", until_the_fifth), contextlib.suppress(Interrupted, hmr.HmrError):
        hmr.run("private-joint-interrupted.toml", out="private-joint-interrupted", transport="in-process")
    assert not Path("private-joint-interrupted/model.hmr").exists()


def write_declined():
    general = {"strategy": "paper", "model": "linear", "budget": 4, "deadline": 0.5, "policy": {"review": True}}
    write_run("declined", general, "", None)
    folder = Path("declined/parties/north")
    waiting = [row["id"] for row in review(folder)]
    assert waiting
    review(folder, decline=waiting)


def main(archive):
    assert hmr_common.__version__ == "1.1.0" and Path(hmr.__file__).parents[1].joinpath("docs/upgrading.md").exists()
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        write_tables()
        for name, run in RUNS.items():
            (write_typed_run if name == "typed" else write_run)(name, *run)
        for name, ending in (("examples", "-patches"), ("joint", "-bent"), ("private-joint", "-many")):
            record(f"{name}-site", hmr.load(f"{name}/parties/north/site.hmr"), f"new{ending}.csv")
        write_interrupted_private_rounds()
        write_declined()
        write_federation()
        Path("model.pickle").write_bytes(pickle.dumps(hmr.load("joint")))
        shutil.make_archive(str(archive).removesuffix(".tar.xz"), "xztar")  # which stores the parties' copies once


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())

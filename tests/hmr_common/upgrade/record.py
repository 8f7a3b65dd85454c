"""Writes format_4.tar.xz and digests.json: what the commit 9aa8124 stored, and the digests that it gave to models.

It only works with that commit, and the two files are never written again:

    git worktree add ../released 9aa8124
    PYTHONPATH=../released python tests/hmr_common/upgrade/record.py
"""

import json
import os
import shutil
import tempfile
import warnings
from pathlib import Path

import hmr
from hmr_common.schema import Schema
from tests.released.write_format_2 import BOUNDS, DECLARED, PARTIES, table, write_run, write_settings
from tests.released.write_format_3 import SMALL, patches
from tests.support.data import ring

HERE = Path(__file__).absolute().parent
SUMMARIES = {"summaries": True, "budget": 0, "model": "logistic", "tuning": {"tree_rounds": 10}}
OWN_MODELS = """
import pandas as pd
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler


def plain():
    return LogisticRegression()


def pipeline():
    rows = pd.read_csv("south-whole.csv")
    return make_pipeline(StandardScaler(), LogisticRegression()).fit(rows[["a", "b", "c"]], rows["label"])


def module():
    torch.manual_seed(0)
    return torch.nn.Linear(3, 2)
"""
# Each run's settings, the ending of its parties' files, and the stage at which it is cut off.
RUNS = {
    "summaries": (SUMMARIES, "", None),
    "summaries-interrupted": (SUMMARIES, "", "summarise"),
    "noised": (SUMMARIES | {"policy": {"epsilon": 5}, "bounds": BOUNDS}, "", None),
    "examples-interrupted": ({"budget": 9, **SMALL}, "-patches", "judge"),
    "own-models": (
        {"strategy": "paper", "budget": 9, "model": [f"models.py:{name}" for name in ("plain", "pipeline", "module")]},
        "-whole",
        None,
    ),
}
# These are begun with --new-run, in the place of an earlier run.
ORDERED = {
    "ordered-private": ({"private": True, "epsilon": 8, **DECLARED}, "-many"),
    "ordered-examples": ({"strategy": "paper", "model": "linear", "budget": 2, "policy": {"min_summary_rows": 8}}, ""),
    "ordered-summaries": (SUMMARIES | {"budget": 3, "tuning": {"steps": 8, "tree_rounds": 0, "systematic": 0}}, ""),
}


def write_tables():
    shares = {"north": (1, 0.1, 0), "south": (0, 1, 0.1), "east": (0.1, 0, 1)}
    for seed, (name, classes) in enumerate(PARTIES.items(), 1):
        table(classes).to_csv(f"{name}.csv", index=False)
        table(classes, 120).to_csv(f"{name}-many.csv", index=False)
        patches(900, seed, shares[name]).to_csv(f"{name}-patches.csv", index=False)
        ring(classes).round(3).to_csv(f"{name}-whole.csv", index=False)
    table(range(6), 5, seed=1).to_csv("new.csv", index=False)
    ring(range(6), 5, seed=1).to_csv("new-whole.csv", index=False)
    patches(60, 0, (1, 1, 1)).to_csv("new-patches.csv", index=False)


def record_the_sequel(name, **settings):
    """What this commit does when the run goes on."""
    shutil.copytree(name, "sequel")
    found = hmr.run(f"{name}.toml", out="sequel", transport="in-process", trace=True, **settings)
    Path(f"{name}-sequel.json").write_text(json.dumps(found.trace))
    shutil.rmtree("sequel")


def write_archive():
    write_tables()
    Path("models.py").write_text(OWN_MODELS)
    for name, run in RUNS.items():
        write_run(name, *run)
    record_the_sequel("own-models", budget=18)
    record_the_sequel("examples-interrupted")
    for name, run in ORDERED.items():
        write_settings(name, *run)
        for new_run in (False, True):
            hmr.run(f"{name}.toml", out=name, transport="in-process", new_run=new_run)
    for path in [*Path().rglob("report.html"), *Path().rglob("*.pyc")]:
        path.unlink()
    shutil.make_archive(str(HERE / "format_4"), "xztar")


def digests_in(archive):
    shutil.unpack_archive(archive)
    return {path.as_posix(): hmr.load(path).digest_ for path in sorted(Path().rglob("*.hmr")) if is_sampled(path)}


def is_sampled(path):
    """One party's files stand for the others'."""
    return not {"south", "east", "hmr-south", "hmr-east"} & set(path.parts)


def in_scratch(action, *arguments):
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        return action(*arguments)


def main():
    assert len(Schema.MIGRATIONS) == 3, "run this with the commit 9aa8124"
    warnings.simplefilter("ignore")
    in_scratch(write_archive)
    archives = [*sorted((HERE.parents[1] / "released").glob("format_*")), HERE / "format_4.tar.xz"]
    digests = {number: in_scratch(digests_in, archive) for number, archive in enumerate(archives, 1)}
    (HERE / "digests.json").write_text(json.dumps(digests, indent=1) + "\n")


if __name__ == "__main__":
    main()

"""Small seeded data sets, and short ways to run the product on them."""

import json
import sqlite3
import time
import warnings
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd

import hmr

ROOT = Path(__file__).parents[2]
CLASSES = ["alpha", "bravo", "charlie", "delta", "echo", "foxtrot"]


def ring(classes=range(6), rows=40, seed=0, noise=0.3):
    """Six classes on a ring. A party with opposite ones is confidently wrong about the rest."""
    rng = np.random.default_rng([seed, *classes])
    y = np.repeat(list(classes), rows)
    x = np.c_[np.cos(y * np.pi / 3), np.sin(y * np.pi / 3), 0 * y] + rng.normal(0, noise, (len(y), 3))
    return pd.DataFrame(x.astype(np.float32), columns=["a", "b", "c"]).assign(label=np.array(CLASSES)[y])


def three(**options):
    return {
        name: ring(classes, **options) for name, classes in {"north": (0, 3), "south": (1, 4), "east": (2, 5)}.items()
    }


def write(frames, folder="."):
    for name, frame in frames.items():
        frame.to_csv(Path(folder, f"{name}.csv"), index=False)
    return [str(Path(folder, f"{name}.csv")) for name in frames]


def stripes(classes, rows=30, seed=0, side=12):
    """Images with a bright stripe whose place gives the class."""
    rng = np.random.default_rng([seed, *classes])
    y = np.repeat(list(classes), rows)
    x = rng.integers(0, 90, (len(y), side, side), np.uint8)
    for image, label in zip(x, y, strict=True):
        (image if label % 2 else image.T)[1 + 4 * (label // 2) :][:2] += 160
    return x, y


def simulate(parties=None, **settings):
    with warnings.catch_warnings(action="ignore"):
        return hmr.run(parties or three(), **{"model": "logistic", "transport": "in-process", "trace": True} | settings)


def result(folder):
    return json.loads(Path(folder, "result.json").read_text())


def own_entry(name, out="out"):
    """A party's entry in its own result, which has its exact figures."""
    return next(party for party in result(Path(out, "parties", name))["parties"] if party["name"] == name)


def sql(path, statement, *values):
    with closing(sqlite3.connect(path, timeout=30)) as connection, connection:
        return connection.execute(statement, values).fetchall()


def grants(folder):
    try:
        return (
            sql(Path(folder, "ledger.db"), "SELECT count(*) FROM grants")[0][0]
            if Path(folder, "ledger.db").exists()
            else 0
        )
    except sqlite3.OperationalError:
        return 0


def wait_for(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)
    return found

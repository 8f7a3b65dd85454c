"""The public tables, cut into parties."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split

import hmr
from benchmarks.images import DATA

Frames = tuple[pd.DataFrame, pd.DataFrame]
HEART_COLUMNS = "age sex cp trestbps chol fbs restecg thalach exang oldpeak slope ca thal disease"
# Which party holds each class, by the class's place in sorted order.
DISJOINT = {"pendigits": (0, 0, 0, 1, 1, 1, 1, 2, 2, 2), "drybean": (0, 0, 1, 1, 2, 2, 2)}


def load(name: str, seed: int) -> Frames:
    """Training and test rows, with the label in the column `label`."""
    if name == "pendigits":
        names = [*(f"x{number}" for number in range(1, 17)), "label"]
        train, test = (pd.read_csv(DATA / name / f"pendigits.{end}", names=names) for end in ("tra", "tes"))
        return train, test
    beans = pd.read_csv(DATA / "drybean" / "drybean_semicolon.csv", sep=";").rename(columns={"Class": "label"})
    train, test = train_test_split(beans, test_size=0.25, stratify=beans["label"], random_state=seed)
    return train, test


def deal(train: pd.DataFrame, owners: Sequence[int], seed: int, noisy: bool = False) -> list[pd.DataFrame]:
    """Each class goes to its owner. If `noisy`, a tenth of the rows get another of their party's labels."""
    rng, classes = np.random.default_rng(seed), np.unique(train["label"])
    owner = np.array(owners)[np.searchsorted(classes, train["label"])]
    parties = [train[owner == number].copy() for number in range(3)]
    for party in parties if noisy else ():
        labels = np.unique(party["label"])
        moved = np.searchsorted(labels, party["label"]) + rng.integers(1, len(labels), len(party))
        party["label"] = np.where(rng.random(len(party)) < 0.1, labels[moved % len(labels)], party["label"])
    return parties


def heart() -> dict[str, Any]:
    """The four hospitals' files as they are published."""
    settings: dict[str, Any] = {
        "columns": HEART_COLUMNS.split(),
        "missing": {"chol": [0]},
        "labels": {2: 1, 3: 1, 4: 1},
    }
    sites = ("cleveland", "hungarian", "switzerland", "va")
    return {site: hmr.Party(DATA / "heart" / f"processed.{site}.data", label="disease", **settings) for site in sites}


def penguins() -> dict[str, pd.DataFrame]:
    return {str(island): rows for island, rows in pd.read_csv(DATA / "penguins" / "penguins.csv").groupby("island")}

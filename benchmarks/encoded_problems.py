"""Texts and photographs, dealt to parties. Each function writes the files and returns the arguments of `hmr.run`."""

import shutil
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.images import DATA, WORK
from hmr_common.data.embedding import CACHE_FILE
from hmr_common.rows import Array

GROCERY_ENCODER = {"encoder": "facebook/dinov2-small", "image_size": 112}
Problem = dict[str, Any]


def owners(labels: Array, parties: int, seed: int, sharing: bool = False) -> Array:
    """Each row's party. A class goes to one party, or with `sharing` is split in shares from Dirichlet(0.3)."""
    rng, (classes, y) = np.random.default_rng(seed), np.unique(labels, return_inverse=True)
    if not sharing:
        return np.asarray((rng.permutation(len(classes)) % parties)[y])
    shares = rng.dirichlet(np.full(parties, 0.3), len(classes))
    return np.array([rng.choice(parties, p=shares[label]) for label in y])


def _validation(count: int) -> Array:
    return np.asarray(np.random.default_rng(0).random(count) < 0.2)


def banking(parties: int = 7, seed: int = 0, sharing: bool = False, validate: bool = False) -> Problem:
    """With `validate`, a fifth of the training rows take the place of the test rows."""
    train, test = (pd.read_csv(DATA / "banking77" / f"{part}.csv") for part in ("train", "test"))
    if validate:
        train, test = train[~_validation(len(train))], train[_validation(len(train))]
    folder = WORK / "banking" / f"{parties}-{seed}-{sharing}-{validate}"
    folder.mkdir(parents=True, exist_ok=True)
    owner, paths = owners(train["category"].to_numpy(), parties, seed, sharing), []
    for party in range(parties):
        paths.append(folder / f"party{party + 1}.csv")
        train[owner == party].to_csv(paths[-1], index=False)
    test.to_csv(folder / "test.csv", index=False)
    return {"parties": paths, "test": folder / "test.csv", "label": "category", "types": {"text": "prose"}}


def grocery(seed: int = 0, parties: int = 9, sharing: bool = False, validate: bool = False) -> Problem:
    if not (photos := WORK / "grocery" / "photos").exists():
        shutil.unpack_archive(DATA / "grocery" / "grocery.zip", photos.with_suffix(".part"))
        photos.with_suffix(".part").rename(photos)
    train, test = (sorted((photos / part).glob("*/*")) for part in ("train", "test"))
    if validate:
        # Neighbouring photos are nearly the same, so the last quarter of each class is taken.
        labels = pd.Series([path.parent.name for path in train])
        held = (labels.groupby(labels).cumcount() >= 0.75 * labels.map(labels.value_counts())).to_numpy()
        train, test = ([path for path, out in zip(train, held, strict=True) if out == side] for side in (False, True))
    folder = WORK / "grocery" / f"{parties}-{seed}-{sharing}-{validate}"
    shutil.rmtree(folder, ignore_errors=True)
    owner = owners(np.array([path.parent.name for path in train]), parties, seed, sharing)
    for path, name in zip([*train, *test], [*(f"party{n + 1}" for n in owner), *["test"] * len(test)], strict=True):
        (folder / name / path.parent.name).mkdir(parents=True, exist_ok=True)
        (folder / name / path.parent.name / path.name).symlink_to(path.absolute())
    return {"parties": [folder / f"party{n + 1}" for n in range(parties)], "test": folder / "test", **GROCERY_ENCODER}


def lend_cache(cache: Path, out: Path, problem: Problem) -> None:
    """Give each party a copy of a cache that holds every row, so that the seeds do not embed them again."""
    from hmr.local.folders import claim

    for path in problem["parties"]:
        (party := claim(out) / "parties" / path.stem).mkdir(parents=True, exist_ok=True)
        shutil.copy(cache, party / CACHE_FILE)

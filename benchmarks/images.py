"""The image data sets, cut into parties, and their trained bases, kept by split and seed."""

import gzip
import os
import time
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

WORK = Path(os.environ.get("HMR_BENCHMARK_WORK", Path(__file__).parent / "work"))
DATA = Path(os.environ.get("HMR_DATA", Path(__file__).parents[2] / "shared" / "data"))
FASHION = Path(os.environ.get("HMR_FASHION", "/usr/share/datasets/fashion-mnist"))

# But for the last, from the settings of Wu, Liu and Zhou (2019).
# `c:a-b` is that stretch of class c's training rows.
SPLITS = {
    "2A": [" ".join(f"{c}:{part}" for c in range(10)) for part in ("0-.5", ".5-1")],
    "2B": ["0 1 2:0-.8 3:0-.6 4:0-.5 5:0-.5 6:0-.4 7:0-.2", "2:.8-1 3:.6-1 4:.5-1 5:.5-1 6:.4-1 7:.2-1 8 9"],
    "2C": ["0 1 2 3 4", "5 6 7 8 9"],
    "3A": ["0 1 2:0-.8 3:0-.5 4:0-.2", "2:.8-1 3:.5-1 4:.2-1 5:0-.8 6:0-.5", "5:.8-1 6:.5-1 7 8 9"],
    "3B": ["0 1 2", "3 4 5 6", "7 8 9"],
    "7": [
        "0 1:0-.6 2:0-.2",
        "1:.6-1 2:.2-.8 3:0-.4",
        "2:.8-1 3:.4-1 4:0-.6 5:0-.2",
        "4:.6-1 5:.2-.8 6:0-.4",
        "5:.8-1 6:.4-1 7:0-.6 8:0-.2",
        "7:.6-1 8:.2-.8 9:0-.4",
        "8:.8-1 9:.4-1",
    ],
    "pooled": ["0 1 2 3 4 5 6 7 8 9"],
}

# Alphabet: the widths and dense layer of its party's compact network.
SCRIPTS = {
    "Japanese_(katakana)": ((16, 32, 64), 256),
    "Sanskrit": ((24, 32, 64), 128),
    "Korean": ((16, 32, 64), 128),
    "Latin": ((16, 32, 48), 96),
    "Greek": ((16, 24, 48, 64), 128),
    "Balinese": ((16, 32, 64, 64), 192),
}


def _idx(name: str, offset: int) -> NDArray[np.uint8]:
    return np.frombuffer(gzip.decompress((FASHION / f"{name}-ubyte.gz").read_bytes()), np.uint8, offset=offset)


def _save(path: Path, x: NDArray[Any], y: NDArray[Any]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savez(path.with_suffix(".part.npz"), x=x, y=y)
    path.with_suffix(".part.npz").replace(path)


def fashion_split(split: str) -> tuple[list[Path], Path]:
    """The parties' files and the test file."""
    test = WORK / "fashion" / "test.npz"
    if not test.exists():
        _save(test, _idx("t10k-images-idx3", 16).reshape(-1, 28, 28), _idx("t10k-labels-idx1", 8))
    paths = [WORK / "fashion" / split / f"party{i + 1}.npz" for i in range(len(SPLITS[split]))]
    if not paths[-1].exists():
        x, y = _idx("train-images-idx3", 16).reshape(-1, 28, 28), _idx("train-labels-idx1", 8)
        for path, share in zip(paths, SPLITS[split], strict=True):
            picked = []
            for stretch in share.split():
                label, _, span = stretch.partition(":")
                rows = np.flatnonzero(y == int(label))
                start, stop = (round(float(end) * len(rows)) for end in (span or "0-1").split("-"))
                picked.append(rows[start:stop])
            _save(path, x[np.concatenate(picked)], y[np.concatenate(picked)])
    return paths, test


def omniglot_folders() -> tuple[list[Path], Path]:
    """A folder of `class/image` files an alphabet for writers 1-15, and one test folder for writers 16-20."""
    root = WORK / "omniglot"
    if not (root / "complete").exists():
        for path in sorted((DATA / "omniglot").glob("*.zip")):
            with zipfile.ZipFile(path) as archive:
                for member in map(Path, archive.namelist()):
                    if member.suffix == ".png" and member.parts[-3] in SCRIPTS:
                        alphabet, character, name = member.parts[-3:]
                        side = alphabet if int(member.stem.split("_")[1]) <= 15 else "test"
                        target = root / side / f"{alphabet}-{character}" / name
                        target.parent.mkdir(parents=True, exist_ok=True)
                        target.write_bytes(archive.read(member.as_posix()))
        (root / "complete").touch()
    return [root / alphabet for alphabet in SCRIPTS], root / "test"


def trained_base(path: Path, x: NDArray[Any], y: NDArray[Any], seed: int, **shape: Any) -> Path:
    """Train the product's compact network with the product's recipe, unless `path` holds it already."""
    if not path.exists():
        import cloudpickle
        import torch

        from hmr_party.learners.architectures import compact
        from hmr_party.learners.training import Recipe, fit_network

        started = time.process_time()
        classes, targets = np.unique(y, return_inverse=True)
        torch.manual_seed(seed)
        network = compact((x.shape[3], *x.shape[1:3]), len(classes), **shape)
        fit_network(network, x, targets, Recipe.for_size(len(y)), np.random.default_rng(seed))
        path.parent.mkdir(parents=True, exist_ok=True)
        path.with_suffix(".seconds").write_text(str(time.process_time() - started))
        path.with_suffix(".part").write_bytes(cloudpickle.dumps(network))
        path.with_suffix(".part").replace(path)
    return path


def fashion_bases(split: str, seed: int) -> list[Path]:
    bases = []
    for number, party in enumerate(fashion_split(split)[0]):
        with np.load(party) as data:
            path = party.parent / f"seed{seed}" / f"{party.stem}.pkl"
            bases.append(trained_base(path, data["x"][..., None], data["y"], 100 * seed + number))
    return bases

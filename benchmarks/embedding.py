"""Embedding beside the encoder's own library, on one thread, and its peak memory with the conversion."""

import argparse
import json
import multiprocessing
import os
import resource
import sys
import tempfile
import time
import zipfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from benchmarks import harness
from benchmarks.images import DATA
from hmr_common.encoders import origins
from hmr_common.encoders.converted import CACHE_VARIABLE
from hmr_common.encoders.embedder import Embedder, describe
from hmr_common.encoders.origins import DEFAULT_FOR_PROSE
from hmr_common.rows import Array

CASES: list[tuple[str, origins.Takes, int]] = [
    (DEFAULT_FOR_PROSE, "prose", 0),
    ("facebook/dinov2-small", "images", 112),
    ("facebook/dinov2-small", "images", 0),
]
TEXTS, PHOTOS, REPEATS = 400, 60, 2
Embed = Callable[[list[Any]], Array]


def sample(takes: origins.Takes) -> list[Any]:
    if takes == "prose":
        return list(pd.read_csv(DATA / "banking77" / "train.csv")["text"].str.strip().sample(TEXTS, random_state=0))
    with zipfile.ZipFile(DATA / "grocery" / "grocery.zip") as archive:
        names = np.random.default_rng(0).choice(archive.namelist(), PHOTOS, replace=False)
        return [Image.open(archive.open(name)).convert("RGB") for name in names]


def ours(name: str, takes: origins.Takes, side: int) -> Embed:
    """As a party does it, with a cache to write. The cache is new at each call."""
    embedder = Embedder(describe(name, takes, side), threads=1)

    def embed(items: list[Any]) -> Array:
        with tempfile.TemporaryDirectory() as folder:
            cache = Path(folder, "vectors.db")
            return embedder.texts(items, cache)[0] if takes == "prose" else embedder.images(items, len(items), cache)

    return embed


def library(name: str, takes: origins.Takes, side: int) -> Embed:
    """As the library's own manual does it."""
    import torch
    from sentence_transformers import SentenceTransformer
    from transformers import AutoModel

    from hmr_common.encoders.preprocessing import image_processor

    torch.set_num_threads(1)
    folder = origins.find(name).folder
    if takes == "prose":
        sentences: Any = SentenceTransformer(str(folder), device="cpu")
        return lambda texts: sentences.encode(texts, normalize_embeddings=True)
    model, processor = AutoModel.from_pretrained(folder), image_processor(folder, side)

    def embed(images: list[Any]) -> Array:
        batches = [images[start : start + 16] for start in range(0, len(images), 16)]
        with torch.inference_mode():
            pooled = [model(**processor(batch, return_tensors="pt")).pooler_output for batch in batches]
        return torch.nn.functional.normalize(torch.cat(pooled)).numpy()

    return embed


def peak_memory(name: str, takes: origins.Takes, side: int) -> dict[str, int]:
    """In a new process, with nothing converted yet."""
    ours(name, takes, side)(sample(takes)[:20])
    unit = 1e6 if sys.platform == "darwin" else 1e6 / 1024
    whose = {"embedding_mb": resource.RUSAGE_SELF, "conversion_mb": resource.RUSAGE_CHILDREN}
    return {label: round(resource.getrusage(who).ru_maxrss / unit) for label, who in whose.items()}


def side_by_side(name: str, takes: origins.Takes, side: int) -> dict[str, float]:
    """The least processor time of a few turns each, without the loading."""
    items = sample(takes)
    ways = {"hmr": ours(name, takes, side), "library": library(name, takes, side)}
    seconds, vectors = dict.fromkeys(ways, np.inf), {}
    for embed in ways.values():
        embed(items[:2])
    for _ in range(REPEATS):
        for way, embed in ways.items():
            start = time.process_time()
            vectors[way] = embed(items)
            seconds[way] = min(seconds[way], time.process_time() - start)
    return {
        "rows": len(items),
        "hmr_seconds": round(seconds["hmr"], 2),
        "library_seconds": round(seconds["library"], 2),
        "ratio": round(seconds["hmr"] / seconds["library"], 2),
        "largest_difference": float(abs(vectors["hmr"] - vectors["library"]).max()),
    }


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()

    with tempfile.TemporaryDirectory() as cache:
        os.environ |= {CACHE_VARIABLE: cache, "OMP_NUM_THREADS": "1", "TOKENIZERS_PARALLELISM": "false"}
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
            memory = [pool.submit(peak_memory, *case).result() for case in CASES]
        results = [
            {"encoder": name, "side": side, **peak, **side_by_side(name, takes, side)}
            for (name, takes, side), peak in zip(CASES, memory, strict=True)
        ]
    print(json.dumps(results, indent=1))
    harness.save("embedding", {"cases": results})


if __name__ == "__main__":
    main()

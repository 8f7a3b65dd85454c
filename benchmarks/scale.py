"""Time, memory and bytes: as rows grow, as parties grow, gRPC against in-process, streaming, and start-up."""

import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import hmr
from benchmarks import datasets, harness
from benchmarks.images import WORK

HMR = [sys.executable, "-m", "hmr"]


def blobs(classes: range, rows: int) -> pd.DataFrame:
    """Overlapping Gaussian classes in eight columns."""
    centres, rng = np.random.default_rng(0).normal(size=(64, 8)), np.random.default_rng(classes.start)
    y = rng.choice(classes, rows)
    x = (centres[y] + rng.normal(0, 0.7, (rows, 8))).astype(np.float32)
    return pd.DataFrame(x, columns=list("abcdefgh")).assign(label=y)


def costs(result: harness.Result) -> harness.Result:
    seconds = {f"{stage}_seconds": round(value, 1) for stage, value in result["seconds"].items()}
    sizes = {
        "megabytes": round(result["bytes_sent"] / 1e6, 1),
        "peak_mb": {k: round(v) for k, v in result["peak_mb"].items()},
    }
    return (
        seconds | sizes | {"examples": result["examples_sent"], "accuracy": round(100 * result["accuracy"]["final"], 1)}
    )


def parties_of(count: int, rows: int) -> list[pd.DataFrame]:
    return [blobs(range(2 * party, 2 * party + 2), rows) for party in range(count)]


def transport(name: str, seed: int) -> harness.Result:
    train, test = datasets.load("drybean", seed)
    parties = datasets.deal(train, datasets.DISJOINT["drybean"], seed)
    found = hmr.run(parties, test=test, budget=100, seed=seed, transport="grpc" if name == "grpc" else "in-process")
    return {"seconds": found.summary["seconds"]["exchange"]}


def timed(*arguments: object) -> harness.Result:
    usage, started = harness.Usage(), time.monotonic()
    subprocess.run([*HMR, *map(str, arguments)], check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    seconds, used = time.monotonic() - started, usage.finish()
    return {"seconds": round(seconds, 2), "peak_mb": {role: round(size) for role, size in used["peak_mb"].items()}}


def streaming(rows: int) -> harness.Result:
    with tempfile.TemporaryDirectory(dir=WORK) as scratch:
        model, data = Path(scratch, "model.hmr"), Path(scratch, "rows.csv")
        hmr.run(parties_of(3, 1000), model="logistic", budget=10).model.save(model)
        header, _, block = blobs(range(6), 100_000).round(3).to_csv(index=False).partition("\n")
        with data.open("w") as file:
            file.writelines([header + os.linesep, *[block] * (rows // 100_000)])
        found = timed("predict", model, data)
    return {"seconds": found["seconds"], "peak_mb": found["peak_mb"]["all"]}


def main() -> None:
    parser = harness.arguments(__doc__)
    parser.add_argument("--parts", default="rows,parties,transport,streaming,start")
    options, summary = parser.parse_args(), dict[str, object]()
    for rows in (100_000, 1_000_000) if "rows" in options.parts else ():
        summary[f"rows {rows}"] = costs(harness.run(f"scale-rows-{rows}", partial(parties_of, 3, rows)))
    for count in (2, 4, 8, 16, 32) if "parties" in options.parts else ():
        run = harness.run(f"scale-parties-{count}", partial(parties_of, count, 500), model="logistic")
        summary[f"parties {count:2}"] = costs(run)
    if "transport" in options.parts:
        times = [
            {n: harness.cached(f"scale-{n}-{s}", partial(transport, n, s))["seconds"] for n in ("grpc", "local")}
            for s in range(options.seeds)
        ]
        summary["transport"] = {name: harness.spread([pair[name] for pair in times]) for name in times[0]}
    for rows in (500_000, 10_000_000) if "streaming" in options.parts else ():
        summary[f"streaming {rows}"] = harness.cached(f"scale-streaming-{rows}", partial(streaming, rows))
    if "start" in options.parts:
        with tempfile.TemporaryDirectory() as scratch:
            summary["demo"] = timed("demo", "--out", scratch)
        summary["help seconds"] = harness.spread([timed("--help")["seconds"] for _ in range(5)])
    harness.save("scale", summary)


if __name__ == "__main__":
    main()

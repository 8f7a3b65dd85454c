"""Time, memory and bytes: as rows grow, as parties grow, gRPC against in-process, streaming, predicting, start-up."""

import os
import resource
import statistics
import string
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
# What a user could write instead of `hmr predict`: the arguments are the exported model, the rows and the output.
PLAIN_PREDICT = """
import json, os, sys
import onnxruntime, pandas as pd
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = min(os.cpu_count() or 1, 4)
options.add_session_config_entry("session.intra_op.allow_spinning", "0")
session = onnxruntime.InferenceSession(sys.argv[1], options)
columns = json.loads(session.get_modelmeta().custom_metadata_map["numbers"])
numbers = pd.read_csv(sys.argv[2])[columns].to_numpy("float32")
label, scores, party = session.run(["label", "scores", "party"], {"numbers": numbers})
pd.DataFrame({"label": label, "score": scores.max(axis=1), "party": party}).to_csv(sys.argv[3], index=False)
"""


def blobs(classes: range, rows: int, width: int = 8) -> pd.DataFrame:
    """Overlapping Gaussian classes."""
    centres, rng = np.random.default_rng(0).normal(size=(64, width)), np.random.default_rng(classes.start)
    y = rng.choice(classes, rows)
    x = (centres[y] + rng.normal(0, 0.7, (rows, width))).astype(np.float32)
    return pd.DataFrame(x, columns=list(string.ascii_lowercase[:width])).assign(label=y)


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


def crowd(seed: int) -> harness.Result:
    """The 32 parties on fresh rows, against one model of the same kind on their pooled rows."""
    parties, fresh = parties_of(32, 500), blobs(range(64), 40_000)[20_000:]
    found = hmr.run(parties, test=fresh, model="logistic", seed=seed, transport="in-process", threads=1)
    pooled = hmr.run(
        [pd.concat(parties)], test=fresh, model="logistic", strategy="paper", budget=0, transport="in-process"
    )
    return {"accuracy": 100 * (found.accuracy or 0), "pooled": 100 * (pooled.accuracy or 0)}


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


def process_seconds(*command: object) -> tuple[float, float]:
    """By the clock, and of processor time, which other work on the machine disturbs less."""
    before, started = resource.getrusage(resource.RUSAGE_CHILDREN), time.monotonic()
    subprocess.run(list(map(str, command)), check=True)
    seconds, after = time.monotonic() - started, resource.getrusage(resource.RUSAGE_CHILDREN)
    return seconds, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def predict(rows: int, repeats: int) -> harness.Result:
    """`hmr predict` and plain onnxruntime, taking turns as whole processes. Each figure is a median."""
    with tempfile.TemporaryDirectory() as scratch:
        model, exported, data, ours, plain = (Path(scratch, n) for n in ("m.hmr", "m.onnx", "x.csv", "a.csv", "b.csv"))
        parties = [blobs(range(first, first + 2), 1000, width=16) for first in (0, 2, 4)]
        trained = hmr.run(parties, model="forest", budget=10, transport="in-process").model
        trained.save(model)
        trained.export_onnx(exported)
        blobs(range(6), rows, width=16).round(4).to_csv(data, index=False)
        commands = {
            "hmr": [*HMR, "predict", model, data, "--out", ours],
            "plain": [sys.executable, "-c", PLAIN_PREDICT, exported, data, plain],
        }
        turns = [{name: process_seconds(*command) for name, command in commands.items()} for _ in range(repeats)]
        found: harness.Result = {"same_labels": float((pd.read_csv(ours).label == pd.read_csv(plain).label).mean())}
    for place, measure in enumerate(("seconds", "processor_seconds")):
        medians = {name: statistics.median(turn[name][place] for turn in turns) for name in commands}
        medians["ratio"] = medians["hmr"] / medians["plain"]
        found[measure] = {name: round(value, 2) for name, value in medians.items()}
    return found


def main() -> None:
    parser = harness.arguments(__doc__)
    parser.add_argument("--parts", default="rows,parties,crowd,transport,streaming,predict,start")
    options, summary = parser.parse_args(), dict[str, object]()
    for rows in (100_000, 1_000_000) if "rows" in options.parts else ():
        summary[f"rows {rows}"] = costs(harness.run(f"scale-rows-{rows}", partial(parties_of, 3, rows)))
    for count in (2, 4, 8, 16, 32) if "parties" in options.parts else ():
        run = harness.run(f"scale-parties-{count}", partial(parties_of, count, 500), model="logistic")
        summary[f"parties {count:2}"] = costs(run)
    if "crowd" in options.parts:
        runs = [harness.cached(f"scale-crowd-{seed}", partial(crowd, seed)) for seed in range(options.seeds)]
        summary["crowd"] = {key: harness.spread([run[key] for run in runs]) for key in runs[0]}
    if "transport" in options.parts:
        times = [
            {n: harness.cached(f"scale-{n}-{s}", partial(transport, n, s))["seconds"] for n in ("grpc", "local")}
            for s in range(options.seeds)
        ]
        summary["transport"] = {name: harness.spread([pair[name] for pair in times]) for name in times[0]}
    for rows in (500_000, 10_000_000) if "streaming" in options.parts else ():
        summary[f"streaming {rows}"] = harness.cached(f"scale-streaming-{rows}", partial(streaming, rows))
    if "predict" in options.parts:
        summary["predict"] = predict(300_000, options.seeds)
    if "start" in options.parts:
        with tempfile.TemporaryDirectory() as scratch:
            summary["demo"] = timed("demo", "--out", scratch)
        summary["help seconds"] = harness.spread([timed("--help")["seconds"] for _ in range(5)])
    harness.save("scale", summary)


if __name__ == "__main__":
    main()

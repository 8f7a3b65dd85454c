"""`hmr serve` against plain onnxruntime, and under load; and how often the guards note ordinary and spoilt rows."""

import json
import re
import socket
import statistics
import subprocess
import sys
import time
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import psutil

import hmr
from benchmarks import harness, problems
from benchmarks.images import WORK
from benchmarks.plain_server import Row, plain_predictor
from hmr_common.storage import files

CLIENTS, LOAD_SECONDS = 32, 60
# Beside the defaults, the smallest model that there is: the less a model takes, the more the rest counts.
TIMED: dict[str, tuple[str, harness.Result]] = {
    **{name: (name, {}) for name in ("gusto", "diabetes130", "microbiome", "letter-d8", "pen-3")},
    "pen-3 logistic": ("pen-3", {"strategy": "paper", "model": "logistic", "budget": 0}),
}


def trained(name: str, label: str, **settings: Any) -> Path:
    if not (path := WORK / "served" / f"{label}.hmr").exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        hmr.run(problems.load(name)[0], label="y", transport="in-process", **settings).model.save(path)
    return path


def new_rows(name: str, count: int) -> list[Row]:
    frame = problems.load(name)[1].drop(columns="y")
    return list(json.loads(frame.sample(min(count, len(frame)), random_state=0).to_json(orient="records")))


class Client:
    """One connection, with next to no work of its own, which would hide a difference between two servers."""

    def __init__(self, port: int) -> None:
        self._socket = socket.create_connection(("127.0.0.1", port))
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def ask(self, body: bytes) -> bytes:
        self._socket.sendall(
            b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body)
        )
        answer = b""
        while more := self._socket.recv(1 << 16):
            answer += more
            head, _, content = answer.partition(b"\r\n\r\n")
            if (size := re.search(rb"content-length: (\d+)\r", answer)) and len(content) == int(size[1]):
                if head.startswith(b"HTTP/1.1 200"):
                    return content
                break
        raise ConnectionError(answer)


@contextmanager
def started(*words: object) -> Iterator[tuple[int, int]]:
    """Its port, which is added to the last word, and its process id."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with subprocess.Popen([sys.executable, "-m", *map(str, words[:-1]), f"{words[-1]}{port}"]) as server:
        try:
            while server.poll() is None:
                with suppress(ConnectionError):
                    Client(port)
                    break
                time.sleep(0.1)
            yield port, server.pid
        finally:
            server.terminate()


def in_turns(ways: dict[str, Callable[[Any], object]], cases: list[Any]) -> harness.Result:
    """Milliseconds. The ways take turns of 50 cases, three times over. The first pass only warms them up."""
    times: dict[str, list[float]] = {name: [] for name in ways}
    for start in list(range(0, len(cases), 50)) * 4:
        for name, way in ways.items():
            for case in cases[start : start + 50]:
                began = time.perf_counter()
                way(case)
                times[name].append(1000 * (time.perf_counter() - began))
    found = {name: statistics.median(each[len(cases) :]) for name, each in times.items()}
    found |= {f"{name} mean": statistics.mean(each[len(cases) :]) for name, each in times.items()}
    return {key: round(value, 3) for key, value in (found | {"ratio": found["hmr"] / found["plain"]}).items()}


def latency(label: str) -> harness.Result:
    name, settings = TIMED[label]
    path, rows = trained(name, label, **settings), new_rows(name, 500)
    (model := hmr.load(path)).export_onnx(exported := path.with_suffix(".onnx"))
    python = in_turns({"hmr": model.predict, "plain": plain_predictor(str(exported))}, [[row] for row in rows])
    with (
        started("hmr", "serve", path, "--listen=127.0.0.1:") as (ours, _),
        started("benchmarks.plain_server", exported, "") as (plain, _),
    ):
        bodies = [json.dumps({"rows": [row]}).encode() for row in rows]
        return {"http": in_turns({"hmr": Client(ours).ask, "plain": Client(plain).ask}, bodies), "python": python}


def load(swaps: bool) -> harness.Result:
    """Each answer is compared with what Python gives for that row, from the version that the answer names."""
    paths, rows = [trained("gusto", "gusto"), trained("gusto", "gusto again", seed=1)], new_rows("gusto", 500)
    models = list(map(hmr.load, paths))
    expected = {model.digest_: [model.predict_table(row).iloc[0].tolist() for row in rows] for model in models}
    files.write(served := WORK / "served" / "model.hmr", paths[0].read_bytes())

    def client(number: int) -> tuple[Counter[str], list[float]]:
        connection, counts, times = Client(port), Counter[str](), []
        while (began := time.monotonic()) < end:
            number = (number + 7) % len(rows)
            try:
                answer = json.loads(connection.ask(json.dumps({"rows": [rows[number]]}).encode()))
            except OSError:
                connection, counts["lost"] = Client(port), counts["lost"] + 1
                continue
            times.append(time.monotonic() - began)
            (one,) = answer["predictions"]
            found = [one["label"], one["score"], one["party"], *one["probabilities"].values()]
            counts["right" if found == expected[answer["model"]["digest"]][number] else "wrong"] += 1
        return counts, times

    with started("hmr", "serve", served, "--listen=127.0.0.1:") as (port, pid), ThreadPoolExecutor(CLIENTS) as pool:
        end, megabytes = time.monotonic() + LOAD_SECONDS, []
        asking = pool.map(client, range(CLIENTS))
        for turn in range(1, LOAD_SECONDS // 5 + 1):
            time.sleep(5)
            megabytes.append(round(psutil.Process(pid).memory_info().rss / 2**20))
            if swaps:
                files.write(served, paths[turn % 2].read_bytes())
        counts, times = zip(*asking, strict=True)
    total, waits = sum(counts, Counter[str]()), 1000 * np.concatenate(times)
    slowest = {"median ms": np.median(waits), "99% ms": np.quantile(waits, 0.99), "worst ms": waits.max()}
    found = {key: total[key] for key in ("right", "wrong", "lost")} | {"MB every 5 s": megabytes}
    return found | {key: round(float(value), 1) for key, value in slowest.items()}


def _noted(model: hmr.Model, rows: Any) -> tuple[int, str]:
    """How many rows are withheld as far, and the notes."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        labels = model.predict(rows, abstain_below=1e-9)
    return sum(label is None for label in labels), "\n".join(str(each.message) for each in caught or ())


def guards(name: str) -> harness.Result:
    """On the test rows as they are, whole and one by one; and with each measured column in turn in another unit."""
    model, new = hmr.load(trained(name, name)), problems.load(name)[1].drop(columns="y")
    far, notes = _noted(model, new)
    singles = [_noted(model, row)[1] for row in new_rows(name, 1000)]
    found = {"rows": len(new), "far rows": far, "notes": notes.splitlines(), "single rows": len(singles)}
    found |= {"single rows noted": sum(map(bool, singles))}
    measured = [c for c in new.select_dtypes("number") if new[c].nunique() > 10 and c in model.feature_names_in_]
    sample = new.sample(min(len(new), 300), random_state=0)
    usual = _noted(model, sample)[1]
    for factor in (12, 1000, 1 / 12):
        spoilt = (_noted(model, sample.assign(**{str(c): sample[c] * factor}))[1] for c in measured[:30])
        caught = [f"column {c!r}: " in said and said != usual for c, said in zip(measured, spoilt, strict=False)]
        found[f"columns noted at {factor:.3g} times"] = sum(caught)
    return found | {"columns": len(measured[:30])}


def main() -> None:
    parser = harness.arguments(__doc__)
    parser.add_argument("--parts", default="latency,load,guards")
    parts = parser.parse_args().parts
    measures: dict[str, Callable[[], harness.Result]] = {
        **{f"latency {label}": partial(latency, label) for label in TIMED},
        "load": partial(load, False),
        "load with new versions": partial(load, True),
        **{f"guards {name}": partial(guards, name) for name in (*problems.PANEL, *problems.NOISY)},
    }
    for key, measure in measures.items():
        if key.split()[0] in parts:
            print(key, found := harness.cached(f"serving-{key}", measure), flush=True)
            harness.save("serving", {key: found})


if __name__ == "__main__":
    main()

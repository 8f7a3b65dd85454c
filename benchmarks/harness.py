"""What the experiments share: cached runs through the product's real processes, and what they use."""

import argparse
import contextlib
import json
import shutil
import threading
import time
import warnings
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import psutil

import hmr
from benchmarks.images import WORK

Result = dict[str, Any]
RESULTS = Path(__file__).parent / "results"


def arguments(description: str | None, seeds: int = 3) -> argparse.ArgumentParser:
    warnings.simplefilter("ignore")
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--seeds", type=int, default=seeds, help="run seeds 0 to N-1")
    return parser


class Usage:
    """Peak memory and processor time of the child processes. A party's has the largest scoring process's added."""

    def __init__(self) -> None:
        self.peak_mb = {"scheduler": 0.0, "party": 0.0, "all": 0.0, "machine": 0.0}
        self._available = psutil.virtual_memory().available
        self._seconds: dict[int, float] = {}
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._watch, daemon=True)
        self._thread.start()

    def _watch(self) -> None:
        pause = 0.5
        while not self._stop.wait(pause):
            sizes: dict[str, list[int]] = defaultdict(list)  # by the processes' names
            for process in psutil.Process().children(recursive=True):
                with contextlib.suppress(psutil.Error), process.oneshot():
                    sizes[process.name()].append(process.memory_info().rss)
                    self._seconds[process.pid] = sum(process.cpu_times()[:2])
            pause = max(0.5, sum(map(len, sizes.values())) / 50)  # or watching many would slow them
            for role, size in [
                ("scheduler", max(sizes["hmr_server"], default=0)),
                ("party", max(sizes["hmr_party"], default=0) + max(sizes["sandbox"], default=0)),
                ("all", sum(map(sum, sizes.values()))),
                ("machine", self._available - psutil.virtual_memory().available),  # counts shared libraries once
            ]:
                self.peak_mb[role] = max(self.peak_mb[role], size / 2**20)

    def finish(self) -> Result:
        self._stop.set()
        self._thread.join()
        return {"peak_mb": self.peak_mb, "cpu_seconds": sum(self._seconds.values())}


def cached(key: str, compute: Callable[[], Result]) -> Result:
    path = WORK / "cache" / f"{key}.json"
    if not path.exists():
        result = compute()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.with_suffix(".part").write_text(json.dumps(result))
        path.with_suffix(".part").replace(path)
    return dict(json.loads(path.read_text()))


def run(key: str, parties: Callable[[], Any], **settings: Any) -> Result:
    """result.json and the run's usage. A finished run is not repeated, and an interrupted one resumes."""

    def compute() -> Result:
        members, out = parties(), WORK / "runs" / key
        usage, started = Usage(), time.monotonic()
        result = hmr.run(members, out=out, **settings).summary | {"wall_seconds": time.monotonic() - started}
        result |= usage.finish()
        shutil.rmtree(out)
        print(key, result["accuracy"], result["examples_sent"], result["stop_reason"], result["seconds"], flush=True)
        return result

    return cached(key, compute)


def accuracy_at(result: Result, examples: int) -> float:
    """In percent, at the curve's last point within that many examples."""
    return 100 * float([point for point in result["curve"] if point["examples"] <= examples][-1]["accuracy"])


def spread(values: Sequence[float]) -> Result:
    return {"mean": round(float(np.mean(values)), 2), "min": round(min(values), 2), "max": round(max(values), 2)}


def summarise(results: Sequence[Result], budgets: Sequence[int]) -> Result:
    """Over seeds."""
    return {
        "seeds": len(results),
        "start": spread([100 * result["accuracy"]["initial"] for result in results]),
        "at": {str(budget): spread([accuracy_at(result, budget) for result in results]) for budget in budgets},
        "examples_sent": spread([result["examples_sent"] for result in results]),
        "stop_reasons": sorted({result["stop_reason"] for result in results}),
        "exchange_seconds": spread([result["seconds"]["exchange"] for result in results]),
        "megabytes": spread([result["bytes_sent"] / 1e6 for result in results]),
        "peak_mb": {role: round(max(r["peak_mb"][role] for r in results)) for role in ("party", "scheduler")},
    }


def save(name: str, content: Result) -> None:
    """Into benchmarks/results/NAME.json, beside what earlier invocations put there."""
    path = RESULTS / f"{name}.json"
    RESULTS.mkdir(exist_ok=True)
    merged = (json.loads(path.read_text()) if path.exists() else {}) | content
    lines = (f" {json.dumps(key)}: {json.dumps(value)}" for key, value in sorted(merged.items()))
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    print(f"wrote {path}")


def mode_settings(mode: str, budget: int) -> Result:
    """`paper` or `tuned`; or `joint`, which is `tuned` with that setting and no examples."""
    if mode == "joint":
        return {"strategy": "tuned", mode: True, "budget": 0}
    return {"strategy": mode, "budget": budget}


def finished(pattern: str) -> list[Result]:
    """Every cached run whose key matches, whichever invocation made it."""
    return [json.loads(path.read_text()) for path in sorted((WORK / "cache").glob(f"{pattern}.json"))]

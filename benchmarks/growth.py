"""How processor time grows with the classes and with the parties, and what an example costs beside its training."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any
from unittest import mock

import numpy as np
import pandas as pd

import hmr
from benchmarks import harness
from benchmarks.harness import Result
from benchmarks.images import fashion_split
from hmr_common.protocol.messages import Report, Task
from hmr_party.run.runner import Runner

_COLUMNS, _ROWS_A_CLASS, _ROWS_A_PARTY = 20, 20, 300


def _around(centres: Any, y: Any, rng: np.random.Generator) -> pd.DataFrame:
    cells = centres[y] + rng.normal(size=(len(y), _COLUMNS))
    return pd.DataFrame(cells.round(3)).add_prefix("x").assign(label=[f"class {number}" for number in y])


def classes(count: int) -> Result:
    """Four parties, each with a quarter of the classes, in one process and under the defaults."""
    rng = np.random.default_rng(0)
    centres = rng.normal(0, 1.5, (count, _COLUMNS))
    parties = [_around(centres, np.repeat(own, _ROWS_A_CLASS), rng) for own in np.array_split(np.arange(count), 4)]
    fresh, started = _around(centres, rng.integers(count, size=2000), rng), time.process_time()
    model = hmr.run(parties, transport="in-process", threads=1).model
    return {"processor seconds": time.process_time() - started, "accuracy": 100 * model.score(fresh, fresh["label"])}


def parties(count: int) -> Result:
    """Each has three of ten classes, and a process of its own."""
    rng = np.random.default_rng(0)
    centres = rng.normal(0, 0.6, (10, _COLUMNS))
    own = [_around(centres, rng.choice(rng.choice(10, 3, replace=False), _ROWS_A_PARTY), rng) for _ in range(count)]
    fresh, usage = _around(centres, rng.integers(10, size=2000), rng), harness.Usage()
    started = time.monotonic()
    model = hmr.run(own, threads=1).model
    used = usage.finish()
    found = {"seconds": time.monotonic() - started, "processor seconds": used["cpu_seconds"]}
    found |= {"megabytes": used["peak_mb"]["machine"]}
    return found | {"accuracy": 100 * model.score(fresh, fresh["label"])}


def example(count: int) -> Result:
    """The paper's network on Fashion-MNIST 3B. Each training is cut to one batch, and its time is taken off."""
    from hmr_party.learners import network, training

    trained, reached, perform = [0.0], dict[str, float](), Runner.perform

    def briefly(model: Any, x: Any, y: Any, recipe: training.Recipe, *rest: Any) -> None:
        started, few = time.process_time(), np.linspace(0, len(y) - 1, 64).astype(int)
        training.fit_network(model, x[few], y[few], training.Recipe(1, 64, 1e-4, augment=False), *rest)
        trained[0] += time.process_time() - started

    def timed(runner: Runner, task: Task) -> Report:
        reached.setdefault(task.kind, time.process_time() - trained[0])
        return perform(runner, task)

    settings: dict[str, Any] = {"model": "paper-fashion", "strategy": "paper", "holdout": 0, "threads": 1}
    with mock.patch.object(network, "fit_network", briefly), mock.patch.object(Runner, "perform", timed):
        hmr.run(fashion_split("3B")[0], budget=count, transport="in-process", **settings)
    return {"processor seconds an example": (reached["finish"] - reached["turn"]) / count}


PARTS: dict[str, Callable[[int], Result]] = {"classes": classes, "parties": parties, "example": example}


def main() -> None:
    parser = harness.arguments(__doc__)
    parser.add_argument("part", choices=list(PARTS))
    parser.add_argument("counts", type=int, nargs="+")
    given = parser.parse_args()
    for count in given.counts:
        found = harness.cached(f"growth-{given.part}-{count}", partial(PARTS[given.part], count))
        print(given.part, count, found, flush=True)
        harness.save("growth", {f"{given.part} {count}": {name: round(value, 2) for name, value in found.items()}})


if __name__ == "__main__":
    main()

"""Prose and photographs through a pretrained encoder, against one logistic model on the pooled embeddings.

All the runs of a problem share one cache of embeddings, and its parties run in one process.
"""

import shutil
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression

import hmr
from benchmarks import harness
from benchmarks.encoded_problems import Problem, banking, grocery, lend_cache
from benchmarks.images import WORK
from hmr_common.agreement.schemas import agree
from hmr_common.data.embedding import CACHE_FILE
from hmr_common.kinds.encoded import VECTOR_LENGTH
from hmr_common.kinds.reading import open_dataset
from hmr_common.rows import VECTORS, Array
from hmr_common.settings import PartySettings

PROBLEMS: dict[str, Callable[..., Problem]] = {"banking77": banking, "grocery": grocery}
MODES: dict[str, dict[str, Any]] = {
    "50 examples": {"budget": 50},
    "sharing": {"budget": 50},
    "sharing, joint": {"joint": True},
}


def embedded(name: str, problem: Problem, paths: list[Any]) -> tuple[Array, Array]:
    """Those files' vectors and labels. This fills the problem's cache."""
    reading = {key: value for key, value in problem.items() if key not in ("parties", "test")}
    (folder := WORK / "embeddings" / name).mkdir(parents=True, exist_ok=True)
    x, y = [], []
    for path in paths:
        dataset = open_dataset(PartySettings(name="all", data=path, **reading), [])
        dataset.keep_in(folder)
        profile = dataset.profile("all")
        x.append(dataset.rows(agree([profile.but(classes=("one", "another"))])).inputs[VECTORS])
        y.append(dataset.labels)
    return np.vstack(x), np.concatenate(y)


def pooled(name: str, validate: bool) -> harness.Result:
    problem = PROBLEMS[name](validate=validate)
    (x, y), (new, truth) = (embedded(name, problem, paths) for paths in (problem["parties"], [problem["test"]]))
    model = LogisticRegression(max_iter=1000).fit(VECTOR_LENGTH * x, y)
    return {"accuracy": 100 * model.score(VECTOR_LENGTH * new, truth)}


def run(name: str, mode: str, seed: int, validate: bool = False, **settings: Any) -> harness.Result:
    """The test rows are scored outside the run, from their vectors and the model file."""
    from hmr.predict.combiner import Combiner
    from hmr_common.model.bundle import Bundle
    from hmr_common.rows import Rows

    problem = PROBLEMS[name](seed=seed, sharing=mode.startswith("sharing"), validate=validate)
    new, truth = embedded(name, problem, [problem.pop("test")])
    shutil.rmtree(out := WORK / "runs" / f"{name}-{mode}-{seed}-{validate}", ignore_errors=True)
    lend_cache(WORK / "embeddings" / name / CACHE_FILE, out, problem)
    started = time.process_time()
    options: dict[str, Any] = MODES[mode] | problem | {"transport": "in-process", "holdout": 0, "threads": 1} | settings
    summary = hmr.run(out=out, seed=seed, **options).summary
    combiner = Combiner(Bundle.load(out))
    predicted = np.take(combiner.schema.classes, np.concatenate([c.labels for c in combiner(Rows({VECTORS: new}))]))
    shutil.rmtree(out)
    return {
        "accuracy": 100 * float((predicted == truth).mean()),
        "examples": summary["examples_sent"],
        "megabytes": summary["bytes_sent"] / 1e6,
        "processor seconds": time.process_time() - started,
    }


def over_grpc(name: str) -> harness.Result:
    """What a run sends and takes in real processes. One party has no cache, and so loads the encoder."""
    problem = PROBLEMS[name]()
    del problem["test"]
    shutil.rmtree(out := WORK / "runs" / f"{name}-grpc", ignore_errors=True)
    lend_cache(WORK / "embeddings" / name / CACHE_FILE, out, {"parties": problem["parties"][1:]})
    usage = harness.Usage()
    summary = hmr.run(out=out, **problem).summary
    return {"megabytes": summary["bytes_sent"] / 1e6, "examples": summary["examples_sent"], **usage.finish()}


def main() -> None:
    parser = harness.arguments(__doc__)
    parser.add_argument("--problems", nargs="+", choices=list(PROBLEMS), default=list(PROBLEMS))
    options = parser.parse_args()
    for name in options.problems:
        found = {"pooled": harness.cached(f"encoded-{name}-pooled", partial(pooled, name, False))}
        for mode in MODES:
            runs = [
                harness.cached(f"encoded-{name}-{mode}-{seed}", partial(run, name, mode, seed))
                for seed in range(options.seeds)
            ]
            found[mode] = {key: harness.spread([each[key] for each in runs]) for key in runs[0]}
        if name == "grocery":
            found["grpc"] = harness.cached(f"encoded-{name}-grpc", partial(over_grpc, name))
        harness.save("encoded", {name: found})


if __name__ == "__main__":
    main()

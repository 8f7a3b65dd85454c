"""`tuned` on the panel of table problems, against the best of four models on the pooled rows."""

import time
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

import hmr
from benchmarks import harness, problems
from hmr.demos.pooled import best_pooled
from hmr.predict.metrics import probability_metrics

BUDGET = 200
GIVEN_A_BUDGET = ("cover", "letter-d8", "avila-d5")  # where parties share classes and still err


def _pooled(name: str) -> harness.Result:
    parties, test = problems.load(name)
    rows = pd.concat(parties)
    kind, model = best_pooled(rows.drop(columns="y").to_numpy(), rows["y"].to_numpy())
    return {"accuracy": 100 * model.score(test.drop(columns="y").to_numpy(), test["y"].to_numpy()), "kind": kind}


def pooled(name: str) -> float:
    """The problems of one table have the same pooled rows."""
    table = name.partition("-")[0]
    first = next(each for each in problems.PANEL if each.startswith(table))
    return float(harness.cached(f"pooled-{table}", partial(_pooled, first))["accuracy"])


def run(problem: problems.Problem, seed: int, **settings: Any) -> harness.Result:
    """In one process, which gives the same exchanges as gRPC. The final model is scored again outside the run."""
    parties, test = problem
    started = time.process_time()
    found = hmr.run(parties, label="y", test=test, seed=seed, transport="in-process", threads=1, **settings)
    seconds, model, true = time.process_time() - started, found.model, test["y"].to_numpy()
    assert np.isclose((model.predict(test) == true).mean(), found.accuracy or 0, atol=1e-3)
    figures = probability_metrics(true.astype(str), model.predict_proba(test), model.classes_.astype(str).tolist())
    curve = 100 * np.array([point["accuracy"] for point in found.summary["curve"]])
    return {
        "alone": 100 * found.summary["alone"]["accuracy"],
        "start": curve[0],
        "no examples": harness.accuracy_at(found.summary, 0),
        "end": curve[-1],
        "examples": found.summary["examples_sent"],
        "deepest fall": (np.maximum.accumulate(curve) - curve).max(),
        "promise": 100 * (found.summary.get("promise") or 0),
        "calibration error": figures.calibration_error,
        "processor seconds": seconds,
    }


def measure(name: str, seed: int) -> harness.Result:
    def cached(key: str, **settings: Any) -> harness.Result:
        return harness.cached(f"panel-{name}-{key}-{seed}", lambda: run(problems.load(name), seed, **settings))

    figures = cached("default")
    if name in GIVEN_A_BUDGET:
        given = cached("given", budget=BUDGET)
        figures |= {f"{key} with a budget": given[key] for key in ("end", "examples", "calibration error")}
    figures["pooled"] = pooled(name)
    print(name, seed, {key: round(value, 3) for key, value in figures.items()}, flush=True)
    return figures | {"problem": name}


def main() -> None:
    parser = harness.arguments(__doc__)
    parser.add_argument("--problems", default=",".join(problems.PANEL))
    options = parser.parse_args()
    names = options.problems.split(",")
    runs = pd.DataFrame([measure(name, seed) for seed in range(options.seeds) for name in names])
    means = runs.groupby("problem", sort=False).mean()
    compared = means.filter(["start", "no examples", "end"])
    gaps = compared.rsub(means["pooled"], axis=0)
    summary = {str(name): row.dropna().round(3).to_dict() for name, row in means.iterrows()}
    summary["points under pooled, mean"] = gaps.mean().round(2).to_dict()
    summary["points under pooled, worst"] = gaps.max().round(2).to_dict()
    summary["over all"] = {
        "seeds": options.seeds,
        "deepest fall of any run": round(runs["deepest fall"].max(), 2),
        "mean calibration error": round(means["calibration error"].mean(), 4),
    }
    harness.save("panel", summary)


if __name__ == "__main__":
    main()

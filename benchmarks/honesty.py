"""Whether a run's headline holds for new rows, or else a message says why not; and whether one ever fires in vain."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import pandas as pd

import hmr
from benchmarks import harness, noisy, problems
from benchmarks.harness import Result
from benchmarks.images import DATA
from benchmarks.problems import Frame, Problem
from tests.support import flattering


def _made_up(make: Callable[[int], Frame], seed: int) -> Problem:
    return [make(10 * seed + party) for party in range(3)], pd.concat(make(10 * seed + party) for party in (3, 4, 5))


def _readings(seed: int) -> Problem:
    sites = [flattering.readings(10 * seed + party, 1500) for party in range(3)]
    return [rows[:600] for rows in sites], pd.concat(rows[600:] for rows in sites)


def _hindsight(seed: int) -> Problem:
    parties, new = _made_up(flattering.with_hindsight, seed)
    return parties, new.assign(days=float("nan"))


def _gas(seed: int) -> Problem:
    """The rows are dealt to three parties in turn, in the order of their batches. The last two batches are new."""
    names = ["y", "dose", *(f"f{number}" for number in range(128))]
    paths = {int("".join(filter(str.isdigit, path.stem))): path for path in (DATA / "gasdrift").glob("*.dat")}
    rows = pd.concat(pd.read_csv(paths[n], names=names).drop(columns="dose").assign(when=n) for n in sorted(paths))
    is_new = rows["when"] >= sorted(paths)[-2]
    return [rows[~is_new].iloc[party::3] for party in range(3)], rows[is_new]


def _weather(seed: int) -> Problem:
    """Four stations. They have six years, and the next year and a half is new."""
    rows = problems.of_the_largest_sites("weather", 4)
    rows = rows.assign(when=12 * rows["year"] + rows["month"]).drop(columns="year")
    start = 12 * (2010 + seed)
    given, new = rows[rows["when"].between(start, start + 71)], rows[rows["when"].between(start + 72, start + 89)]
    return problems.one_for_each_site(given), new.drop(columns="site")


CASES: dict[str, tuple[Callable[[int], Problem], dict[str, Any]]] = {
    "readings": (_readings, {}),
    "readings, --time": (_readings, {"time": "when"}),
    "visits": (partial(_made_up, flattering.visits), {}),
    "visits, --group": (partial(_made_up, flattering.visits), {"group": "k"}),
    "hindsight": (_hindsight, {}),
    "gas": (_gas, {"ignore": "when"}),
    "gas, --time": (_gas, {"time": "when"}),
    "weather": (_weather, {"ignore": "when"}),
    "weather, --time": (_weather, {"time": "when"}),
}


def run(problem: Problem, seed: int, **settings: Any) -> Result:
    """The new rows are scored outside the run."""
    parties, new = problem
    found = hmr.run(parties, label="y", seed=seed, transport="in-process", threads=1, **settings)
    said, is_right = found.summary, found.model.predict(new).astype(str) == new["y"].astype(str).to_numpy()
    figures = {"accuracy": said["final"]["accuracy"], "interval": said["final"]["interval"], "new": is_right.mean()}
    figures |= {"auc": said["quality"]["auc"], "auc interval": said["quality"]["auc_interval"]}
    figures["new auc"] = noisy.auc(noisy.risks(found.model, new), new["y"]) / 100
    return figures | {"doubts": said.get("doubts")}


def main() -> None:
    parser = harness.arguments(__doc__, seeds=1)
    parser.add_argument("--parts", default="cases,clean,noisy", help="any of cases, clean and noisy")
    options, jobs = parser.parse_args(), dict[str, Callable[[int], Result]]()
    warnings.simplefilter("ignore")
    for name, (make, settings) in CASES.items() if "cases" in options.parts else ():
        jobs[name] = partial(lambda make, settings, seed: run(make(seed), seed, **settings), make, settings)
    for name in [
        *(problems.PANEL if "clean" in options.parts else ()),
        *(problems.NOISY if "noisy" in options.parts else ()),
    ]:
        jobs[f"panel {name}"] = partial(lambda name, seed: run(problems.load(name), seed), name)
    for name, job in jobs.items():
        for seed in range(options.seeds):
            found = harness.cached(f"honesty-{name}-{seed}", partial(job, seed))
            print(name, seed, found, flush=True)
            harness.save("honesty", {f"{name}, seed {seed}": found})


if __name__ == "__main__":
    main()

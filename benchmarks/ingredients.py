"""What each ingredient of `tuned` adds: the same run with one left out, scored on rows split off the training data."""

from functools import partial
from typing import Any

import numpy as np

from benchmarks import harness, panel, problems

PROBLEMS = ("beans-7", "letter-3")
LEFT_OUT: dict[str, dict[str, Any]] = {
    "nothing": {},
    "the trees": {"tree_rounds": 0},
    "the network": {"steps": 1},
    "made-up rows near the own": {"near_share": 0},
    "own rows moved towards peers": {"moved_share": 0},
    "fitting the weights": {"fit_weights": False},
}


def run(name: str, left_out: str, seed: int) -> harness.Result:
    return panel.run(problems.for_tuning(name, seed), seed, budget=0, tuning=LEFT_OUT[left_out])


def main() -> None:
    options = harness.arguments(__doc__).parse_args()
    for left_out in LEFT_OUT:
        row: harness.Result = {"seeds": options.seeds}
        for name in PROBLEMS:
            keys = {seed: f"ingredients-{name}-{left_out}-{seed}" for seed in range(options.seeds)}
            runs = [harness.cached(key, partial(run, name, left_out, seed)) for seed, key in keys.items()]
            row[name] = {key: round(np.mean([each[key] for each in runs]), 3) for key in ("end", "calibration error")}
        harness.save("ingredients", {left_out: row})


if __name__ == "__main__":
    main()

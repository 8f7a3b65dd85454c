"""What the published models show of the examples. tests/support/example_attack.py describes the attack."""

from collections.abc import Callable
from functools import partial
from typing import Any

import pandas as pd

from benchmarks import harness, problems
from tests.support.example_attack import attack, chequers, figures, halves

_EAGER = {"budget": 30, "tuning": {"systematic": 0}}  # or few rows would be worth sending
PROBLEMS: dict[str, tuple[Callable[[int], list[pd.DataFrame]], dict[str, Any]]] = {
    "halves": (halves, _EAGER),
    "chequers": (chequers, _EAGER),
    "avila-d5": (lambda seed: problems.load("avila-d5")[0], {"budget": 100}),
}


def main() -> None:
    parser = harness.arguments(__doc__)
    parser.add_argument("--problems", default=",".join(PROBLEMS))
    options, summary = parser.parse_args(), {}
    for name in options.problems.split(","):
        make, settings = PROBLEMS[name]
        runs = [
            harness.cached(f"example-leakage-{name}-{seed}", partial(attack, make(seed), seed, **settings))
            for seed in range(options.seeds)
        ]
        summary[name] = figures(runs) | {"seeds": options.seeds}
        print(name, summary[name], flush=True)
    harness.save("example_leakage", summary)


if __name__ == "__main__":
    main()

"""What each ingredient of `tuned` adds: the same run with one left out at a time, in process."""

import contextlib
from functools import partial
from typing import Any
from unittest import mock

import hmr
from benchmarks import datasets, harness
from benchmarks.images import fashion_bases, fashion_split
from hmr_party.strategies.tuned import pool, rehearsal, selection

BUDGET = 50


def _any_violation(around: Any, wanted: Any, pending: Any, rng: Any) -> int:
    return int(rng.choice(wanted.any(axis=1).nonzero()[0]))


LEFT_OUT: dict[str, list[Any]] = {
    "nothing": [],
    "made-up foreign rows": [mock.patch.object(rehearsal.Rehearsal, "add_outliers", lambda *_: None)],
    "variations of examples": [mock.patch.multiple(rehearsal, JITTER=0.0, BLENDING=0.0)],
    "choosing rows that mend many": [mock.patch.object(selection, "most_useful", _any_violation)],
    "the check for mislabelled rows": [mock.patch.object(selection, "AGREEMENT", 0.0)],
    "the head's own class scores": [mock.patch.object(pool, "head_share", lambda *_: 0.0)],
}


def run(data: str, left_out: str, seed: int) -> harness.Result:
    test: Any
    if data == "fashion":
        paths, test = fashion_split("3B")
        parties: list[Any] = [
            hmr.Party(p, model=b, trained=True) for p, b in zip(paths, fashion_bases("3B", seed), strict=True)
        ]
    else:
        train, test = datasets.load("drybean", seed)
        parties = datasets.deal(train, datasets.DISJOINT["drybean"], seed, "noisy")
    with contextlib.ExitStack() as stack:
        for patch in LEFT_OUT[left_out]:
            stack.enter_context(patch)
        return hmr.run(parties, test=test, budget=BUDGET, seed=seed, transport="in-process", threads=1).summary


def main() -> None:
    options = harness.arguments(__doc__, seeds=1).parse_args()
    for left_out in LEFT_OUT:
        row: harness.Result = {"seeds": options.seeds}
        for data in ("fashion", "noisy beans"):
            runs = [
                harness.cached(f"ingredients-{data}-{left_out}-{s}", partial(run, data, left_out, s))
                for s in range(options.seeds)
            ]
            row[data] = {n: harness.spread([harness.accuracy_at(r, n) for r in runs])["mean"] for n in (0, 10, BUDGET)}
        harness.save("ingredients", {left_out: row})


if __name__ == "__main__":
    main()

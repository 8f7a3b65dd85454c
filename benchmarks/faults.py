"""A seeded simulation of crashes, lost replies, duplicates, delays, restored backups, second copies and failed scoring.

To use two cores, run it with `--share 1/2` and `--share 2/2` at once. The one that ends last saves the result.
"""

import tempfile
from collections import Counter
from functools import partial
from pathlib import Path

from benchmarks import harness
from tests.support.fault_stories import simulate

_BATCH = 50  # schedules that are cached together


def _play(seeds: range, joint: bool) -> harness.Result:
    counts: Counter[str] = Counter()
    for seed in seeds:
        with tempfile.TemporaryDirectory() as scratch:
            try:
                counts += simulate(Path(scratch), seed, joint)
            except Exception as error:  # the other schedules may show other faults
                print(f"schedule {seed} broke an invariant: {error!r}", flush=True)
                counts["broken schedules"] += 1
    return dict(counts)


def main() -> None:
    parser = harness.arguments(__doc__, seeds=2000)
    parser.add_argument("--share", default="1/1", metavar="K/N", help="play only the Kth of N shares of the seeds")
    parser.add_argument("--joint", action="store_true", help="give every run a joint model")
    options = parser.parse_args()
    share, shares = map(int, options.share.split("/"))
    batches = [range(start, min(start + _BATCH, options.seeds)) for start in range(0, options.seeds, _BATCH)]
    name = "joint" if options.joint else "simulation"
    keys = [f"faults-{name}-{seeds.start}-{seeds.stop}" for seeds in batches]
    for key, seeds in list(zip(keys, batches, strict=True))[share - 1 :: shares]:
        harness.cached(key, partial(_play, seeds, options.joint))
    played = [Counter(result) for key in keys for result in harness.finished(key)]
    if len(played) == len(keys):
        harness.save("faults", {name: {"schedules": options.seeds, **sum(played, Counter())}})
    if any(counts["broken schedules"] for counts in played):
        raise SystemExit("some schedules broke an invariant")


if __name__ == "__main__":
    main()

"""What a party can learn of the others' held-back labels. tests/support/label_attack.py describes the attack."""

import tempfile
from collections import Counter
from functools import partial
from pathlib import Path

from benchmarks import harness
from tests.support.label_attack import CASES, attack


def run(case: str, seed: int) -> harness.Result:
    with tempfile.TemporaryDirectory() as out:
        return dict(attack(case, seed, Path(out)))


def main() -> None:
    options = harness.arguments(__doc__, seeds=5).parse_args()
    for case in CASES:
        total: Counter[str] = Counter()
        for seed in range(options.seeds):
            total.update(harness.cached(f"labels-{case}-{seed}", partial(run, case, seed)))
        harness.save("labels", {case: total})


if __name__ == "__main__":
    main()

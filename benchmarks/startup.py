"""What starting costs: a run of five small parties over gRPC, and a prediction for 12 rows.

With --beside, other checkouts of HMR take turns with this one. Run it on Linux, on a machine that does nothing else.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from sklearn.datasets import load_breast_cancer

from benchmarks import harness

PARTIES, NEW_ROWS = 5, 12


def _busy_seconds() -> float:
    """Of the whole machine, since a process that is killed takes its children's times with it."""
    times = psutil.cpu_times()
    return float(times.user + times.nice + times.system)


def cost(tree: Path, folder: Path, *arguments: str) -> tuple[float, float]:
    """By the clock, and in processor time."""
    command, environment = [sys.executable, "-m", "hmr", *arguments], os.environ | {"PYTHONPATH": str(tree)}
    started, busy = time.monotonic(), _busy_seconds()
    subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True)
    return time.monotonic() - started, _busy_seconds() - busy


def main() -> None:
    parser = harness.arguments(__doc__, seeds=5)
    parser.add_argument("--beside", nargs="*", default=[], type=Path, metavar="FOLDER")
    options = parser.parse_args()
    trees = {"this": Path(__file__).parents[1], **{path.name: path.resolve() for path in options.beside}}
    rows = load_breast_cancer(as_frame=True).frame.sample(frac=1, random_state=0)
    found: dict[str, list[tuple[float, float]]] = {}
    with tempfile.TemporaryDirectory() as scratch:
        folder, files = Path(scratch), [f"p{party}.csv" for party in range(PARTIES)]
        for party, name in enumerate(files):
            rows[party::PARTIES].to_csv(folder / name, index=False)
        rows[:NEW_ROWS].to_csv(folder / "new.csv", index=False)
        for seed in range(options.seeds):
            for name, tree in trees.items():
                out = f"{name}-{seed}"
                run = cost(tree, folder, "run", *files, f"--seed={seed}", f"--out={out}")
                found.setdefault(f"run, {name}", []).append(run)
                found.setdefault(f"predict, {name}", []).append(cost(tree, folder, "predict", out, "new.csv"))
    medians = {
        key: [round(statistics.median(each), 2) for each in zip(*costs, strict=True)] for key, costs in found.items()
    }
    print(medians)
    ours = {key.removesuffix(", this"): value for key, value in medians.items() if key.endswith(", this")}
    harness.save("startup", {key: {"seconds": clock, "processor_seconds": busy} for key, (clock, busy) in ours.items()})


if __name__ == "__main__":
    main()

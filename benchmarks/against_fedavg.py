"""`tuned` beside FedAvg: accuracy against processor time and against bytes. Run `fashion` and `fedavg` first.

HMR's time is its bases' training plus everything that its processes use, start-up and TLS included.
"""

import json

import numpy as np

from benchmarks import harness, plots
from benchmarks.images import WORK

SPLITS = ("3B", "7")


def main() -> None:
    figure, axes = plots.panels([f"{split}: {cost}" for split in SPLITS for cost in ("time", "bytes")], columns=2)
    for split in SPLITS:
        tuning = json.loads((WORK / f"fedavg-{split}.json").read_text())
        theirs = {
            key: np.mean([[point[key] for point in curve] for curve in tuning["curves"].values()], axis=0)
            for key in ("accuracy", "cpu_seconds", "bytes")
        }
        best = 100 * np.maximum.accumulate(theirs["accuracy"])
        runs = harness.finished(f"fashion-{split}-tuned-200-*")
        training = [
            sum(float(p.read_text()) for p in (WORK / "fashion" / split / f"seed{r['seed']}").glob("*.seconds"))
            for r in runs
        ]
        seconds = float(np.mean([r["cpu_seconds"] + spent for r, spent in zip(runs, training, strict=True)]))
        accuracy, sent = (
            float(np.mean(values))
            for values in zip(*((100 * r["accuracy"]["final"], r["bytes_sent"]) for r in runs), strict=True)
        )
        by_then = min(int(np.searchsorted(theirs["cpu_seconds"], seconds)), len(best) - 1)
        caught_up = np.flatnonzero(best >= accuracy)
        summary = {
            "hmr": {"accuracy": round(accuracy, 1), "cpu_seconds": round(seconds), "megabytes": round(sent / 1e6, 1)},
            "fedavg_by_then": {"accuracy": round(best[by_then], 1), "rounds": by_then + 1},
            "fedavg_best": {
                "accuracy": round(best[-1], 1),
                "rounds": len(best),
                "megabytes": round(theirs["bytes"][-1] / 1e6),
            },
            "fedavg_megabytes_to_catch_up": round(theirs["bytes"][caught_up[0]] / 1e6) if len(caught_up) else None,
            "fedavg_rate": tuning["rate"],
            "fedavg_tuning": tuning["tuning"],
        }
        harness.save("fedavg", {split: summary})
        curve, total = runs[0]["curve"], runs[0]["seconds"]["exchange"]
        ours = {
            "time": [training[0] + runs[0]["cpu_seconds"] * point["seconds"] / total for point in curve],
            "bytes": [point["bytes_sent"] / 1e6 for point in curve],
        }
        for cost, values, unit in (
            ("time", theirs["cpu_seconds"], "processor seconds"),
            ("bytes", theirs["bytes"] / 1e6, "MB"),
        ):
            panel = axes[f"{split}: {cost}"]
            panel.plot(values, 100 * theirs["accuracy"], color="#ee7733", label="FedAvg")
            panel.plot(ours[cost], [100 * point["accuracy"] for point in curve], color="#0077bb", label="tuned")
            panel.set(xlabel=unit, ylabel="accuracy, %", xlim=(0, None))
            panel.legend(loc="lower right")
    plots.save_figure(figure, "fedavg")


if __name__ == "__main__":
    main()

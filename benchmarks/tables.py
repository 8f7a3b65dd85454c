"""Pendigits and dry beans in three parties, against a forest on the pooled rows."""

import pandas as pd
from sklearn.ensemble import RandomForestClassifier

from benchmarks import datasets, harness, plots

BUDGET = 100
MIXED = ["logistic", "forest", "svm"]
VARIANTS = ("disjoint", "mixed", "overlapping", "unequal", "noisy", "noisy-any")


def run(name: str, variant: str, mode: str, seed: int) -> None:
    train, test = datasets.load(name, seed)
    parties = datasets.deal(train, datasets.DISJOINT[name], seed, variant)

    def pooled() -> harness.Result:
        rows = pd.concat(parties)
        forest = RandomForestClassifier(random_state=seed).fit(rows.drop(columns="label"), rows["label"])
        return {"accuracy": 100 * forest.score(test.drop(columns="label"), test["label"])}

    harness.cached(f"tables-{name}-{variant}-pooled-{seed}", pooled)
    settings = harness.mode_settings(mode, BUDGET) | {"model": MIXED if variant == "mixed" else "forest"}
    harness.run(f"tables-{name}-{variant}-{mode}-{seed}", parties.copy, test=test, label="label", seed=seed, **settings)


def report() -> None:
    figure, axes = plots.panels(list(datasets.DISJOINT))
    summary: harness.Result = {}
    for name in datasets.DISJOINT:
        for variant in VARIANTS:
            found = {mode: harness.finished(f"tables-{name}-{variant}-{mode}-*") for mode in ("paper", "tuned")}
            if runs := {mode: results for mode, results in found.items() if results}:
                pooled = harness.spread([r["accuracy"] for r in harness.finished(f"tables-{name}-{variant}-pooled-*")])
                summary |= {
                    f"{name} {variant} {mode}": harness.summarise(r, (0, 20, 50, BUDGET)) for mode, r in runs.items()
                }
                summary[f"{name} {variant} pooled"] = pooled
                if variant == "disjoint":
                    plots.curves(axes[name], runs, {"pooled forest": pooled["mean"]}, BUDGET)
    harness.save("tables", summary)
    plots.save_figure(figure, "tables")


def main() -> None:
    parser = harness.arguments(__doc__)
    parser.add_argument("--data", default=",".join(datasets.DISJOINT))
    parser.add_argument("--variants", default="disjoint", help=f"any of {', '.join(VARIANTS)}")
    parser.add_argument("--modes", default="tuned", help="paper, tuned or both, with a comma")
    options = parser.parse_args()
    for seed in range(options.seeds):
        for name in options.data.split(","):
            for variant in options.variants.split(","):
                for mode in filter(None, options.modes.split(",")):
                    run(name, variant, mode, seed)
    report()


if __name__ == "__main__":
    main()

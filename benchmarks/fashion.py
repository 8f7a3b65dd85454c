"""Fashion-MNIST: the paper's six splits, with the pooled model as the ceiling."""

import hmr
from benchmarks import harness, plots
from benchmarks.images import SPLITS, fashion_bases, fashion_split

BUDGET = 200
PAPER_SPLITS = [split for split in SPLITS if split != "pooled"]


def run(split: str, mode: str, seed: int, budget: int) -> harness.Result:
    paths, test = fashion_split(split)

    def parties() -> list[hmr.Party]:
        bases = fashion_bases(split, seed)
        return [hmr.Party(path, model=base, trained=True) for path, base in zip(paths, bases, strict=True)]

    chosen = harness.mode_settings(mode, budget)
    key = f"fashion-{split}-{mode}-{chosen['budget']}-{seed}"
    return harness.run(key, parties, test=test, seed=seed, threads=1, **chosen)


def _longest(results: list[harness.Result]) -> list[harness.Result]:
    return [result for result in results if result["budget"] == max(other["budget"] for other in results)]


def report() -> None:
    pooled = harness.summarise(harness.finished("fashion-pooled-paper-0-*"), [])
    figure, axes = plots.panels(PAPER_SPLITS)
    summary = {"pooled": pooled}
    for split in PAPER_SPLITS:
        runs = {mode: harness.finished(f"fashion-{split}-{mode}-*") for mode in ("paper", "tuned")}
        runs = {mode: _longest(results) for mode, results in runs.items() if results}
        for mode, results in runs.items():
            budgets = [n for n in (0, 20, 50, 100, BUDGET) if n <= min(result["budget"] for result in results)]
            summary[f"{split} {mode}"] = harness.summarise(results, budgets)
        plots.curves(axes[split], runs, {"pooled": pooled["start"]["mean"]}, BUDGET)
    harness.save("fashion", summary)
    plots.save_figure(figure, "fashion")


def main() -> None:
    parser = harness.arguments(__doc__)
    parser.add_argument("--splits", default=",".join(PAPER_SPLITS))
    parser.add_argument("--modes", default="tuned", help="paper, tuned or both, with a comma")
    parser.add_argument("--budget", type=int, default=BUDGET)
    options = parser.parse_args()
    for seed in range(options.seeds):
        for split in options.splits.split(","):
            for mode in filter(None, options.modes.split(",")):
                run(split, mode, seed, options.budget)
    run("pooled", "paper", 0, budget=0)
    report()


if __name__ == "__main__":
    main()

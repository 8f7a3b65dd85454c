"""The small problems: the paper's toy, penguins by island, and the four heart hospitals."""

from benchmarks import datasets, harness
from benchmarks.images import WORK
from hmr.demos import toy


def run(problem: str, strategy: str, seed: int) -> harness.Result:
    key, settings = f"small-{problem}-{strategy}-{seed}", {"strategy": strategy, "seed": seed, "budget": 50}
    if problem == "toy":
        return harness.run(key, lambda: toy.write(WORK / "toy" / str(seed), seed), **settings)
    if problem == "penguins":
        models = ["logistic", "forest", "svm"]
        return harness.run(key, datasets.penguins, label="species", ignore="island", model=models, **settings)
    return harness.run(key, datasets.heart, model="logistic" if problem == "heart-logistic" else "forest", **settings)


def main() -> None:
    parser = harness.arguments(__doc__, seeds=10)
    parser.add_argument("--problems", default="toy,penguins", help="any of toy, penguins, heart and heart-logistic")
    parser.add_argument("--strategy", default="paper")
    options = parser.parse_args()
    for problem in options.problems.split(","):
        results = [run(problem, options.strategy, seed) for seed in range(options.seeds)]
        each = {
            party["name"]: {
                stage: harness.spread([100 * result["parties"][place][stage]["accuracy"] for result in results])["mean"]
                for stage in ("own", "initial", "final")
            }
            for place, party in enumerate(results[0]["parties"])
        }
        summary = harness.summarise(results, (5, 10, 20, 50)) | {"parties": each}
        harness.save("small", {f"{problem} {options.strategy}": summary})


if __name__ == "__main__":
    main()

"""Accuracy of private runs, on test rows. The noise is never seeded, so the figures vary a little."""

import math
import shutil
import string
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import hmr
from benchmarks import datasets, encoded_problems, harness, noisy, problems
from benchmarks.encoded_problems import Problem
from benchmarks.harness import Result
from benchmarks.images import WORK
from hmr_common.data.embedding import Embedding
from hmr_common.graphs.runtime import LocalRuntime
from hmr_common.kinds.reading import queries
from hmr_common.model.bundle import Bundle
from hmr_common.model.scoring import Scorer
from hmr_common.settings import Reading

# Round and generous. A bean in a photograph is at most 1,000 pixels long and 600 wide, and the rest follows from the
# features' definitions: most are ratios that cannot pass 1.
BEAN_BOUNDS = {
    "Area": (0, 500_000),
    "Perimeter": (0, 3000),
    "MajorAxisLength": (0, 1000),
    "MinorAxisLength": (0, 600),
    "AspectRation": (1, 3),
    "Eccentricity": (0, 1),
    "ConvexArea": (0, 500_000),
    "EquivDiameter": (0, 800),
    "Extent": (0, 1),
    "Solidity": (0.5, 1),
    "roundness": (0, 1),
    "Compactness": (0, 1),
    "ShapeFactor1": (0, 0.02),
    "ShapeFactor2": (0, 0.01),
    "ShapeFactor3": (0, 1),
    "ShapeFactor4": (0.5, 1),
}
# Likewise, from what a patient can be and from the trial's forms.
GUSTO: Problem = {
    "bounds": {"age": (18, 110), "ste": (0, 12), "pulse": (0, 250), "sysbp": (0, 300)}
    | {"height": (120, 220), "weight": (30, 220)}
    | dict.fromkeys(("sho", "hig", "dia", "hyp", "hrt", "ttr", "ant"), (0, 1))
    | dict.fromkeys(("htn", "pan", "fam", "prevcvd", "prevcabg"), (1, 2)),
    "categories": {
        "sex": ["male", "female"],
        "Killip": ["I", "II", "III", "IV"],
        "miloc": ["Anterior", "Inferior", "Other"],
        "pmi": ["no", "yes"],
        "smk": ["never", "current", "quit"],
        "tx": ["SK", "SK+tPA", "tPA"],
    },
}


def _round_bound(value: float) -> float:
    """The next of 1, 2, 5, 10, 20 and so on above one and a half times the value."""
    if value <= 0:
        return 0
    power = 10 ** math.floor(math.log10(1.5 * value))
    return float(next(step * power for step in (1, 2, 5, 10) if step * power >= 1.5 * value))


def code_book(rows: pd.DataFrame) -> Problem:
    """Stands in for what a user would know of the columns: generous bounds, and the categories of one row in 100."""
    numbers, texts = rows.select_dtypes("number"), rows.select_dtypes(exclude="number")
    bounds = {name: (-_round_bound(-cells.min()), _round_bound(cells.max()) or 1) for name, cells in numbers.items()}
    counts = {name: cells.value_counts() for name, cells in texts.items()}
    categories = {name: [str(each) for each in own.index[own >= len(rows) / 100]] for name, own in counts.items()}
    return {"bounds": bounds, "categories": {name: own for name, own in categories.items() if len(own) > 1}}


def on_a_noisy_table(name: str, epsilon: float, joint: bool, seed: int) -> Result:
    """A class that the model lacks has an AUC of 50. The rate is that of the rarest class."""
    parties, tests = problems.by_site(name, *problems.NOISY[name])
    declared = GUSTO if name == "gusto" else code_book(pd.concat(parties).drop(columns="y"))
    settings: Problem = declared | {"private": True, "epsilon": epsilon, "joint": joint, "seed": seed, "holdout": 0}
    test, rare = pd.concat(tests), noisy.rarest(parties)
    try:
        model = hmr.run(parties, label="y", transport="in-process", **settings).model
    except hmr.InputError as error:
        if "stand out from the noise" not in str(error):
            raise
        return {"auc": 50, "rate": 0, "has a model": 0}
    risks = noisy.risks(model, test).reindex(columns=test["y"].unique(), fill_value=0)
    rate = risks[rare].mean() / (test["y"] == rare).mean()
    return {"auc": noisy.auc(risks, test["y"]), "rate": rate, "has a model": 1}


def beans(seed: int) -> Problem:
    train, test = datasets.load("drybean", seed)
    return {"parties": datasets.deal(train, datasets.DISJOINT["drybean"], seed), "test": test, "bounds": BEAN_BOUNDS}


def letters(seed: int) -> Problem:
    """Each feature is an integer from 0 to 15, by the data set's description."""
    parties, test = problems.load("letter-d8")
    declared = {"bounds": dict.fromkeys(test.columns.drop("y"), (0, 15)), "classes": list(string.ascii_uppercase)}
    return {"parties": parties, "test": test, "label": "y", **declared}


PROBLEMS: dict[str, tuple[Callable[..., Problem], float]] = {
    "banking77": (encoded_problems.banking, 3),
    "grocery": (encoded_problems.grocery, 3),
    "drybean": (beans, 1),
    "letters": (letters, 3),
}


def _run(name: str, epsilon: float, joint: bool, caches: Path | None, seed: int) -> Result:
    """The test rows are scored here, and not by the run, so that their embeddings come from the cache too."""
    problem, out = PROBLEMS[name][0](seed=seed), WORK / "runs" / f"private-{name}-{epsilon:g}-{seed}"
    test, cache = problem.pop("test"), caches / f"{name}.db" if caches else None
    if cache and cache.exists():
        encoded_problems.lend_cache(cache, out, problem)
    problem |= {"private": True, "epsilon": epsilon, "joint": joint}
    run = hmr.run(**problem, seed=seed, holdout=0, out=out, transport="in-process")
    bundle = Bundle.load(out)
    schema = bundle.schema
    embedding = Embedding(schema.encoder, cache=cache) if schema.encoder else None
    right: list[bool] = []
    for batch in queries(test, schema, Reading(), [], labelled=True, embedding=embedding):
        assert batch.labels is not None
        predicted = Scorer(batch.rows, schema, bundle.parts, LocalRuntime()).combined(bundle.models).labels
        right += list(predicted == [schema.class_index(label) for label in batch.labels])
    shutil.rmtree(out)
    found = {"accuracy": 100 * float(np.mean(right)), "classes": len(schema.classes)}
    print(name, epsilon, seed, found, flush=True)
    return found | {"megabytes": run.summary["bytes_sent"] / 1e6}


def main() -> None:
    parser = harness.arguments(__doc__, seeds=5)
    names = [*PROBLEMS, *problems.NOISY]
    parser.add_argument("names", nargs="*", default=names, help=", ".join(names))
    parser.add_argument("--joint", action="store_true")
    parser.add_argument("--epsilon", type=float, help="in place of each problem's own")
    parser.add_argument("--caches", type=Path, help="a folder with NAME.db, the embeddings of all that problem's rows")
    given = parser.parse_args()
    for name in given.names:
        epsilon = given.epsilon or (PROBLEMS[name][1] if name in PROBLEMS else 1)
        run = partial(_run, name, epsilon, given.joint, given.caches)
        run = run if name in PROBLEMS else partial(on_a_noisy_table, name, epsilon, given.joint)
        case = f"{name} at epsilon {epsilon:g}" + (", joint" if given.joint else "")
        results = [harness.cached(f"private-{case}-{seed}", partial(run, seed)) for seed in range(given.seeds)]
        figures = {key: harness.spread([result[key] for result in results]) for key in results[0]}
        harness.save("private", {case: {"seeds": len(results), **figures}})


if __name__ == "__main__":
    main()

"""Parties that bring trained models: with all their rows or a sample, with examples, and behind stand-ins."""

from functools import cache, partial
from typing import Any
from unittest import mock

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import hmr
from benchmarks import harness, problems
from hmr.local.in_process import InProcess
from hmr.predict.remote import combine
from hmr_common.kinds.reading import queries
from hmr_common.rows import Rows
from hmr_common.settings import Reading

PROBLEMS = ("cover", "gas", "pen-3", "beans-d5", "letter-3", "letter-d8", "avila-4")
SAMPLE = 100
# The parties take these in turn.
MODELS = (
    lambda: RandomForestClassifier(random_state=0),
    lambda: make_pipeline(StandardScaler(), MLPClassifier((64,), max_iter=300, random_state=0)),
    lambda: HistGradientBoostingClassifier(max_iter=60, l2_regularization=1, early_stopping=False),
    lambda: make_pipeline(StandardScaler(), LogisticRegression(max_iter=500)),
)
# Who gives only a sample of its rows, and the run's settings.
CASES: dict[str, tuple[str, dict[str, Any]]] = {
    "all rows": ("none", {"budget": 0}),
    "samples": ("all", {"budget": 0}),
    "samples, budget 100": ("all", {"budget": 100}),
    "the largest gives a sample": ("largest", {"budget": 0}),
    "stand-ins": ("none", {"budget": 0, "publish": "stand-in"}),
}


@cache
def trained(name: str) -> tuple[list[Any], list[pd.DataFrame], pd.DataFrame]:
    parties, test = problems.load(name)
    models = [MODELS[n % len(MODELS)]().fit(rows.drop(columns="y"), rows["y"]) for n, rows in enumerate(parties)]
    return models, parties, test


def live_accuracy(world: InProcess, test: pd.DataFrame) -> float:
    """From each party's answer to `Predict`, as `--live` combines them."""
    methods = [party.runner.serving() for party in world.parties.values()]
    setup, labels = methods[0].context.setup, []
    rows = Rows.join([batch.rows for batch in queries(test.drop(columns="y"), setup.schema, Reading(), [])])
    for batch in rows.batches(1000):
        cells = setup.kind.to_cells(batch)
        answers = {method.context.name: method.answer("client", cells, lambda rows: None) for method in methods}
        labels += [setup.schema.classes[number] for number in combine(answers, batch, setup.schema).labels]
    return 100 * float(np.mean(np.array(labels) == test["y"].to_numpy(str)))


def run(name: str, case: str, seed: int) -> harness.Result:
    (models, parties, test), (sampled, settings) = trained(name), CASES[case]
    largest, figures, close = max(parties, key=len), {}, InProcess.close

    def given(rows: pd.DataFrame) -> pd.DataFrame:
        is_sampled = sampled == "all" or (sampled == "largest" and rows is largest)
        return rows.sample(min(SAMPLE, len(rows)), random_state=seed) if is_sampled else rows

    def ask_and_close(world: InProcess) -> None:
        if "publish" in settings:
            figures["live"] = live_accuracy(world, test)
        close(world)

    members = [hmr.Party(given(rows), model=model) for rows, model in zip(parties, models, strict=True)]
    with mock.patch.object(InProcess, "close", ask_and_close):
        found = hmr.run(members, label="y", holdout=0, seed=seed, transport="in-process", threads=1, **settings)
    accuracy = 100 * float(np.mean(found.model.predict(test) == test["y"].to_numpy()))
    return figures | {"accuracy": accuracy, "examples": found.summary["examples_sent"]}


def main() -> None:
    parser = harness.arguments(__doc__)
    parser.add_argument("--cases", default=";".join(CASES), help="separated by semicolons")
    options = parser.parse_args()
    for case in options.cases.split(";"):
        runs = [
            harness.cached(f"reuse-{name}-{case}-{seed}", partial(run, name, case, seed)) | {"problem": name}
            for seed in range(options.seeds)
            for name in PROBLEMS
        ]
        means = pd.DataFrame(runs).groupby("problem", sort=False).mean()
        means.loc["mean"] = means.mean()
        print(case, means.round(2), sep="\n", flush=True)
        harness.save("reuse", {case: means.round(2).to_dict() | {"seeds": options.seeds}})


if __name__ == "__main__":
    main()

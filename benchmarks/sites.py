"""Each heart hospital on its own unseen patients: its own model, model.hmr and site.hmr.

The patients are split before HMR sees any, so nothing in a run can depend on the test rows.
"""

import shutil
from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split

import hmr
from benchmarks import datasets, harness
from benchmarks.images import WORK

MODELS = ("own", "model.hmr", "site.hmr")
LABEL = "disease"


def split(seed: int) -> dict[str, datasets.Frames]:
    return {
        site: tuple(train_test_split(rows, test_size=0.3, stratify=rows[LABEL], random_state=seed))
        for site, rows in datasets.heart_frames().items()
    }


def _figures(model: hmr.Model, test: pd.DataFrame) -> harness.Result:
    # The floor keeps one zero from a forest from deciding a site's figure.
    risk = model.predict_proba(test)[:, 1].clip(1e-3, 1 - 1e-3)
    return {
        "accuracy": 100 * model.score(test, test[LABEL]),
        "log_loss": log_loss(test[LABEL], risk),
        "rows": len(test),
    }


def measure(learner: str, seed: int, budget: int) -> harness.Result:
    sites, out = split(seed), WORK / "runs" / f"sites-{learner}-{budget}-{seed}"
    settings: dict[str, Any] = {"label": LABEL, "model": learner, "seed": seed, "holdout": 0, "transport": "in-process"}
    training = {site: train for site, (train, _) in sites.items()}
    combined = hmr.run(training, out=out, budget=budget, **settings).model
    found = {}
    for site, (train, test) in sites.items():
        # Under `paper` with no examples, a run of one party gives its model untouched.
        own = hmr.run({site: train}, strategy="paper", budget=0, **settings).model
        models = own, combined, hmr.load(out / "parties" / site / "site.hmr")
        found[site] = {name: _figures(model, test) for name, model in zip(MODELS, models, strict=True)}
    shutil.rmtree(out)
    return found


def summarise(results: list[harness.Result], sites: Iterable[str]) -> harness.Result:
    """Over those sites' patients together, and then over the seeds."""

    def by_seed(model: str, key: str) -> Any:
        figures = [[result[site][model] for site in sites] for result in results]
        return np.array([np.average([f[key] for f in each], weights=[f["rows"] for f in each]) for each in figures])

    gain = by_seed("own", "log_loss") - by_seed("site.hmr", "log_loss")
    means = {m: {key: round(by_seed(m, key).mean(), 3) for key in ("accuracy", "log_loss")} for m in MODELS}
    return means | {"seeds": len(results), "seeds_where_site_has_less_loss": int((gain > 0).sum())}


def main() -> None:
    parser = harness.arguments(__doc__, seeds=10)
    parser.add_argument("--models", default="blend,forest,logistic")
    parser.add_argument("--budget", type=int, default=0)
    options = parser.parse_args()
    for learner in options.models.split(","):
        name = f"{learner}-{options.budget}"
        results = [
            harness.cached(f"sites-{name}-{seed}", partial(measure, learner, seed, options.budget))
            for seed in range(options.seeds)
        ]
        groups = {site: [site] for site in results[0]} | {"all": list(results[0])}
        harness.save("sites", {f"{name} {group}": summarise(results, sites) for group, sites in groups.items()})


if __name__ == "__main__":
    main()

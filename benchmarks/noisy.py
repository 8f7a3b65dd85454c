"""The defaults on noisy tables with natural sites, against models on the pooled rows. Every figure is scored here,
from the files that the run delivered.

`--parts stations` runs all 49 weather stations as processes, with all their rows and with a tenth of them.
"""

import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier, early_stopping
from sklearn.compose import ColumnTransformer, make_column_selector
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import hmr
from benchmarks import harness, problems
from benchmarks.problems import Frame

Sites = tuple[list[Frame], list[Frame]]


def risks(model: hmr.Model, rows: Frame) -> Frame:
    return pd.DataFrame(model.predict_proba(rows.drop(columns="y")), rows.index, model.classes_.astype(str))


def auc(scores: Frame, labels: pd.Series) -> float:
    """In points: each class against the rest, and then the mean."""
    labels = labels.astype(str)
    return 100 * float(np.mean([roc_auc_score(labels == label, scores[label]) for label in labels.unique()]))


def rarest(parties: list[Frame]) -> str:
    return str(pd.concat(parties)["y"].value_counts().idxmin())


def pooled(sites: Sites) -> harness.Result:
    train, test = map(pd.concat, sites)
    train = train.sample(frac=1, random_state=0)
    numbers = make_pipeline(SimpleImputer(add_indicator=True), StandardScaler())
    texts = OneHotEncoder(handle_unknown="ignore", min_frequency=10, sparse_output=False)
    columns = ColumnTransformer([("numbers", numbers, make_column_selector(dtype_include="number"))], remainder=texts)
    x, y = columns.fit_transform(train.drop(columns="y")), train["y"].astype(str).to_numpy()
    fitting, checking = split = next(KFold(5).split(x))
    logistic = LogisticRegressionCV(Cs=[0.003, 0.03, 0.3], cv=[split], scoring="neg_log_loss", max_iter=200)
    boosting = LGBMClassifier(num_leaves=16, learning_rate=0.06, n_estimators=600, colsample_bytree=0.5)
    boosting.set_params(reg_lambda=5, verbose=-1, n_jobs=1)
    boosting.fit(
        x[fitting], y[fitting], eval_set=[(x[checking], y[checking])], callbacks=[early_stopping(25, False, False)]
    )
    boosting.set_params(n_estimators=boosting.best_iteration_)
    asked = columns.transform(test.drop(columns="y"))
    found: harness.Result = {}
    for name, model in {"logistic": logistic, "boosting": boosting}.items():
        scores = pd.DataFrame(model.fit(x, y).predict_proba(asked), test.index, model.classes_)
        found |= {f"pooled {name}": auc(scores, test["y"]), f"{name} rate": scores[rarest(sites[0])].mean()}
    return found


def run(sites: Sites, seed: int, **settings: Any) -> harness.Result:
    """In one process. No row is held back, as the pooled models hold none back."""
    (parties, tests), rare = sites, rarest(sites[0])
    test, named = pd.concat(tests), {f"site-{number}": rows for number, rows in enumerate(parties)}
    with tempfile.TemporaryDirectory() as out:
        started = time.process_time()
        found = hmr.run(named, label="y", test=test, seed=seed, out=out, transport="in-process", threads=1, **settings)
        seconds = time.process_time() - started
        local = {
            file: [risks(hmr.load(Path(out, "parties", n, file)), rows) for n, rows in zip(named, tests, strict=True)]
            for file in ("own.hmr", "site.hmr")
        }
    scores = risks(found.model, test)
    # Membership: whether the risk alone tells a site's training cases of the rarest class from its new ones.
    cases = [rows[rows["y"].astype(str) == rare] for rows in (pd.concat(parties), test)]
    is_member = np.repeat([True, False], list(map(len, cases)))
    return {
        "model.hmr": auc(scores, test["y"]),
        **{file: auc(pd.concat(each).fillna(0), test["y"]) for file, each in local.items()},
        "rate": scores[rare].mean(),
        "membership": roc_auc_score(is_member, risks(found.model, pd.concat(cases))[rare]),
        "examples": found.summary["examples_sent"],
        "gain": 100 * (found.accuracy or 0) - harness.accuracy_at(found.summary, 0),
        "promise": 100 * (found.summary.get("promise") or 0),
        "processor seconds": seconds,
    }


def measure(name: str, seed: int) -> harness.Result:
    sites = problems.by_site(name, *problems.NOISY[name])
    figures = harness.cached(f"noisy-{name}-{seed}", partial(run, sites, seed))
    figures |= harness.cached(f"noisy-pooled-{name}", partial(pooled, sites))
    figures["under pooled"] = max(figures["pooled logistic"], figures["pooled boosting"]) - figures["model.hmr"]
    figures["rate against logistic"] = figures["rate"] / figures["logistic rate"]
    print(name, seed, {key: round(value, 3) for key, value in figures.items()}, flush=True)
    return figures | {"problem": name}


def _stations(share: float) -> Sites:
    return problems.by_site("weather", 49, round(267_317 * share))


def stations(share: float) -> harness.Result:
    parties, tests = _stations(share)
    test, usage, started = pd.concat(tests), harness.Usage(), time.monotonic()
    found = hmr.run(parties, label="y", threads=1)
    used = usage.finish()
    return {
        "cpu_seconds": used["cpu_seconds"],
        "peak_mb": {role: used["peak_mb"][role] for role in ("machine", "scheduler")},
        "rows": sum(map(len, parties)),
        "wall_seconds": time.monotonic() - started,
        "megabytes": found.summary["bytes_sent"] / 1e6,
        "auc": auc(risks(found.model, test), test["y"]),
    }


def main() -> None:
    parser = harness.arguments(__doc__)
    parser.add_argument("--problems", default=",".join(problems.NOISY))
    parser.add_argument("--parts", default="panel", help="panel, stations or both, with a comma")
    options = parser.parse_args()
    if "panel" in options.parts:
        runs = [measure(name, seed) for seed in range(options.seeds) for name in options.problems.split(",")]
        means = pd.DataFrame(runs).groupby("problem", sort=False).mean()
        harness.save("noisy", {str(name): row.dropna().round(3).to_dict() for name, row in means.iterrows()})
    for share in (0.1, 1) if "stations" in options.parts else ():
        figures = harness.cached(f"stations-{share}", partial(stations, share))
        figures |= harness.cached(f"stations-pooled-{share}", partial(pooled, _stations(share)))
        harness.save("noisy", {f"49 stations, {share:.0%}": figures})


if __name__ == "__main__":
    main()

"""Whether the report's intervals and verdicts hold, against fresh rows that are scored here with scikit-learn.

Each seed divides the sites' rows anew. The parties get at most half, and the rest are the fresh rows. Those have an
error of their own, so a true 95% interval covers their figure less often than that. `expected` allows for it.
With shuffled labels, each site's are shuffled among its own rows, so that no site can gain.
"""

import math
import tempfile
from collections import Counter
from functools import partial
from pathlib import Path
from statistics import NormalDist
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

import hmr
from benchmarks import harness, problems
from benchmarks.problems import Frame
from hmr_common.graphs.runtime import LocalRuntime
from hmr_common.kinds.reading import queries
from hmr_common.measures.judging import AUC, Answers, Cases
from hmr_common.model.answering import together, without_each
from hmr_common.model.bundle import Bundle
from hmr_common.model.scoring import Scorer
from hmr_common.rows import Array, Rows
from hmr_common.settings import Reading

PROBLEMS = ("gusto", "stroke_countries", "weather")
_HOLDOUT = 0.2


def divide(name: str, seed: int, shuffled: bool) -> tuple[dict[str, Frame], dict[str, Frame]]:
    """Each party's rows, and its fresh ones."""
    sites, most_rows = problems.NOISY[name]
    rows = problems.of_the_largest_sites(name, sites).sample(frac=1, random_state=seed)
    if shuffled:
        rows["y"] = rows.groupby("site")["y"].transform(np.random.default_rng(seed).permutation)
    count = min(len(rows) // 2, 3 * (most_rows or len(rows)) // 4)
    given, fresh = (
        {f"site-{number}": own.drop(columns="site") for number, (_, own) in enumerate(part.groupby("site"))}
        for part in (rows.iloc[:count], rows.iloc[count:])
    )
    return given, fresh


def _auc(labels: Array, answers: Answers) -> float:
    return float(np.mean([roc_auc_score(labels == label, answers.chance_of(label)) for label in set(labels)]))


def _answers(out: Path, name: str, rows: Frame) -> dict[str, Answers]:
    """Of that party's three files, and of model.hmr without each party."""
    found = {}
    for file in ("own.hmr", "site.hmr", "model.hmr"):
        bundle = Bundle.load(out / "parties" / name / file)
        read = Rows.join([batch.rows for batch in queries(rows, bundle.schema, Reading(), [])])
        scorer = Scorer(read, bundle.schema, bundle.parts, LocalRuntime())
        found[file] = together(scorer, bundle.models)
    return found | dict(without_each(scorer, bundle.models))


def run(name: str, seed: int, shuffled: bool) -> harness.Result:
    given, fresh = divide(name, seed, shuffled)
    with tempfile.TemporaryDirectory() as out:
        result = hmr.run(given, label="y", seed=seed, budget=0, out=out, transport="in-process", threads=1).summary
        answers = {site: _answers(Path(out), site, rows) for site, rows in fresh.items()}
    labels = {site: rows["y"].astype(str).to_numpy() for site, rows in fresh.items()}
    areas = {site: {model: _auc(labels[site], each) for model, each in answers[site].items()} for site in fresh}
    intervals: list[tuple[str, Any, float]] = []  # what each is of, and the fresh figure
    verdicts = []
    for party in result["parties"]:
        site, verdict = party["name"], party["verdict"]
        file, cases = verdict["file"] or "site.hmr", Cases(labels[site])
        truth = cases.judge(answers[site][file]).gain_over(cases.judge(answers[site]["own.hmr"]), AUC)
        assert truth
        verdicts.append([verdict["word"], truth.value, truth.high < 0])
        intervals.append(("a site's gain", verdict["interval"], areas[site][file] - areas[site]["own.hmr"]))
        others = [other for other in fresh if other != site]
        lost = [areas[other]["model.hmr"] - areas[other][site] for other in others]
        gives = float(np.average(lost, weights=[len(fresh[other]) for other in others]))
        intervals.append(("what a site gives", party["gives"] and party["gives"]["interval"], gives))
        outsider = party["as_outsider"]
        intervals.append(("a site that took no part", outsider and outsider["interval"], areas[site][site]))
    measured = [party["name"] for party in result["parties"] if party["verdict"]["interval"]]
    mean_gain = float(np.mean([areas[site]["site.hmr"] - areas[site]["own.hmr"] for site in measured]))
    intervals.append(("the mean gain", result["mean_gain"]["interval"], mean_gain))
    intervals += _of_the_model(result["quality"], labels, {site: each["model.hmr"] for site, each in answers.items()})
    return {
        "intervals": [[what, *interval, float(truth)] for what, interval, truth in intervals if interval],
        "verdicts": verdicts,
        "mean verdict": result["mean_gain"]["word"],
        "held back over fresh": _HOLDOUT * sum(map(len, given.values())) / sum(map(len, fresh.values())),
    }


def _of_the_model(
    quality: harness.Result, labels: dict[str, Array], answers: dict[str, Answers]
) -> list[tuple[str, Any, float]]:
    """On the fresh rows of the parties that each figure says it is from."""
    classes = next(iter(answers.values())).classes
    true = np.concatenate([labels[site] for site in quality["auc_of"]])
    chances = np.concatenate([answers[site].probabilities for site in quality["auc_of"]])
    of_true = [
        answers[site].probabilities[np.arange(len(labels[site])), list(map(classes.index, labels[site]))]
        for site in quality["log_loss_of"]
    ]
    return [
        ("the AUC", quality["auc_interval"], _auc(true, Answers.of(chances, classes))),
        ("the log loss", quality["log_loss_interval"], -np.log(np.concatenate(of_true).clip(1e-6)).mean()),
    ]


def summarise(runs: list[harness.Result]) -> harness.Result:
    rows = [[*each, run["held back over fresh"]] for run in runs for each in run["intervals"]]
    found = pd.DataFrame(rows, columns=["what", "low", "high", "fresh", "ratio"])
    found["covered"] = found["fresh"].between(found["low"], found["high"])
    found["expected"] = [2 * NormalDist().cdf(1.96 / math.sqrt(1 + ratio)) - 1 for ratio in found["ratio"]]
    verdicts = [each for run in runs for each in run["verdicts"]]
    return {
        "runs": len(runs),
        **{
            str(what): {"covered": int(own["covered"].sum()), "of": len(own), "expected": round(own["expected"].sum())}
            for what, own in found.groupby("what")
        },
        "verdicts": Counter(word for word, _, _ in verdicts),
        "mean verdicts": Counter(run["mean verdict"] for run in runs),
        "told it gains, and clearly loses": sum(word == "gains" and loses for word, _, loses in verdicts),
        "mean fresh gain": round(float(np.mean([gain for _, gain, _ in verdicts])), 4),
    }


def main() -> None:
    parser = harness.arguments(__doc__, seeds=10)
    parser.add_argument("--labels", default="true,shuffled", help="true, shuffled or both, with a comma")
    options = parser.parse_args()
    for labels in options.labels.split(","):
        runs = {
            (name, seed): harness.cached(f"verdicts-{name}-{labels}-{seed}", partial(run, name, seed, labels != "true"))
            for seed in range(options.seeds)
            for name in PROBLEMS
        }
        summary = {name: summarise([run for key, run in runs.items() if key[0] == name]) for name in PROBLEMS}
        summary["all"] = summarise(list(runs.values()))
        harness.save("verdicts", {f"{name}, {labels} labels": figures for name, figures in summary.items()})


if __name__ == "__main__":
    main()

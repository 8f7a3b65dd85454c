"""Whether the report's intervals and verdicts hold, against fresh rows that are scored here with scikit-learn.

Each seed divides the sites' rows anew. The parties get at most half, and the rest are the fresh rows. Those have an
error of their own, so a true 95% interval covers their figure less often than that. `expected` allows for it.
With shuffled labels, each site's are shuffled among its own rows, so that no site can gain.
"""

import json
import math
import tempfile
from collections import Counter
from collections.abc import Iterator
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

PROBLEMS = ("gusto", "stroke_countries", "weather", "stroke_hospitals")
_HOLDOUT = 0.2
BySite = dict[str, dict[str, Answers]]
Checked = tuple[str, Any, float]  # what an interval is of, the figures that hold it, and the figure from fresh rows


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
    """NaN for rows of one class."""
    return float(np.mean([roc_auc_score(labels == label, answers.chance_of(label)) for label in set(labels)]))


def _losses(labels: Array, answers: Answers) -> Array:
    of_true = sum((labels == label) * answers.chance_of(label) for label in set(labels))
    return np.asarray(-np.log(np.maximum(of_true, 1e-6)))


def _answers(out: Path, name: str, rows: Frame) -> dict[str, Answers]:
    """Of that party's three files, and of model.hmr without each party."""
    found = {}
    for file in ("own.hmr", "site.hmr", "model.hmr"):
        bundle = Bundle.load(out / "parties" / name / file)
        read = Rows.join([batch.rows for batch in queries(rows, bundle.schema, Reading(), [])])
        scorer = Scorer(read, bundle.schema, bundle.parts, LocalRuntime())
        found[file] = together(scorer, bundle.models)
    return found | dict(without_each(scorer, bundle.models))


def _in_its_own_result(out: Path, name: str) -> harness.Result:
    """A party's entry with its exact figures."""
    parties = json.loads((out / "parties" / name / "result.json").read_text())["parties"]
    return dict(next(party for party in parties if party["name"] == name))


def _as_reported(result: harness.Result) -> harness.Result:
    means = {measure: mean["word"] for measure, mean in result["mean_gain"].items() if mean}
    return {"intervals": [], "mean verdicts": means}


def run(name: str, seed: int, shuffled: bool) -> harness.Result:
    given, fresh = divide(name, seed, shuffled)
    with tempfile.TemporaryDirectory() as out:
        result = hmr.run(given, label="y", seed=seed, budget=0, out=out, transport="in-process", threads=1).summary
        result["ranked"] = json.loads(Path(out, "parties", "site-0", "shared.json").read_text())["totals"]["ranked"]
        result["parties"] = [_in_its_own_result(Path(out), party["name"]) for party in result["parties"]]
        if shuffled:  # the truth is known
            return _as_reported(result) | {"verdicts": [[p["verdict"]["word"], 0, False] for p in result["parties"]]}
        answers = {site: _answers(Path(out), site, rows) for site, rows in fresh.items()}
    labels = {site: rows["y"].astype(str).to_numpy() for site, rows in fresh.items()}
    verdicts, gains = [], []
    for party in result["parties"]:
        cases, own = Cases(labels[party["name"]]), answers[party["name"]]
        truth = cases.judge(own[party["verdict"]["file"] or "site.hmr"]).gain_over(cases.judge(own["own.hmr"]), AUC)
        verdicts.append([party["verdict"]["word"], truth and truth.value, bool(truth and truth.high < 0)])
        if said := party["verdict"]["interval"]:
            is_leaning = party["verdict"].get("borrowed")
            gains += (
                [["a leaning gain" if is_leaning else "a site's gain", *said, truth.value, truth.error]]
                if truth
                else []
            )
    intervals = [*_of_the_parties(result, labels, answers), *_of_the_model(result["quality"], labels, answers)]
    return _as_reported(result) | {
        "intervals": [
            [what, *found["interval"], truth]
            for what, found, truth in intervals
            if found and found["interval"] and not math.isnan(truth)
        ],
        "verdicts": verdicts,
        "gains": gains,
        "held back over fresh": _HOLDOUT * sum(map(len, given.values())) / sum(map(len, fresh.values())),
    }


def _of_the_parties(result: harness.Result, labels: dict[str, Array], answers: BySite) -> Iterator[Checked]:
    areas = {site: {model: _auc(labels[site], each) for model, each in own.items()} for site, own in answers.items()}
    measured = result["ranked"]
    for party in result["parties"]:
        site = party["name"]
        yield "a site that took no part", party["as_outsider"], areas[site][site]
        if others := [other for other in measured if other != site]:
            lost = [areas[other]["model.hmr"] - areas[other][site] for other in others]
            yield "what a site gives", party["gives"], float(np.average(lost, weights=[len(labels[o]) for o in others]))
    gains = [areas[site]["site.hmr"] - areas[site]["own.hmr"] for site in measured]
    yield "the mean gain in AUC", result["mean_gain"]["auc"], float(np.mean(gains))
    falls = [
        (_losses(y, answers[site]["own.hmr"]) - _losses(y, answers[site]["site.hmr"])).mean()
        for site, y in labels.items()
    ]
    yield "the mean gain in log loss", result["mean_gain"]["log_loss"], float(np.mean(falls))


def _of_the_model(quality: harness.Result | None, labels: dict[str, Array], answers: BySite) -> Iterator[Checked]:
    """On the fresh rows of the parties that each figure says it is from."""
    if not quality or not quality["auc_of"]:
        return
    final = {site: own["model.hmr"] for site, own in answers.items()}
    losses = np.concatenate([_losses(labels[site], final[site]) for site in quality["log_loss_of"]])
    yield "the log loss", {"interval": quality["log_loss_interval"]}, float(losses.mean())
    sites = quality["auc_of"]
    if quality["auc_within_parties"]:
        area = float(np.average([_auc(labels[s], final[s]) for s in sites], weights=[len(labels[s]) for s in sites]))
    else:
        chances = np.concatenate([final[site].probabilities for site in sites])
        area = _auc(np.concatenate([labels[site] for site in sites]), Answers.of(chances, final[sites[0]].classes))
    yield "the AUC", {"interval": quality["auc_interval"]}, area


def summarise(runs: list[harness.Result]) -> harness.Result:
    rows = [[*each, run["held back over fresh"]] for run in runs for each in run["intervals"]]
    found = pd.DataFrame(rows, columns=["what", "low", "high", "fresh", "ratio"])
    found["covered"] = found["fresh"].between(found["low"], found["high"])
    found["expected"] = [2 * NormalDist().cdf(1.96 / math.sqrt(1 + ratio)) - 1 for ratio in found["ratio"]]
    gains = pd.DataFrame([each for run in runs for each in run.get("gains", ())], columns=[*found.columns[:4], "error"])
    margins = (gains["high"] - gains["low"]) / 2
    gains["covered"] = gains["fresh"].between(gains["low"], gains["high"])
    gains["expected"] = [
        2 * NormalDist().cdf(z) - 1 for z in margins / (margins**2 / 1.96**2 + gains["error"] ** 2) ** 0.5
    ]
    found = pd.concat([found, gains])
    verdicts = [each for run in runs for each in run["verdicts"]]
    return {
        "runs": len(runs),
        **{
            str(what): {"covered": int(own["covered"].sum()), "of": len(own), "expected": round(own["expected"].sum())}
            for what, own in found.groupby("what")
        },
        "verdicts": Counter(word for word, _, _ in verdicts),
        "leaning verdicts": int((gains["what"] == "a leaning gain").sum()),
        "mean verdicts": Counter(
            f"{measure}: {word}" for run in runs for measure, word in run["mean verdicts"].items()
        ),
        "told it gains, and clearly loses": sum(word == "gains" and loses for word, _, loses in verdicts),
        "mean fresh gain": round(float(np.mean([gain for _, gain, _ in verdicts if gain is not None])), 4),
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

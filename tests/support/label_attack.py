"""What a party can learn of the others' held-back labels from the shared figures.

The attacker is the first party. It is given the cells of every held-back row, every party's model files, and the true
size of all the noise. It takes its own part off the totals. It then searches for the labellings that fit the counts,
accuracies, AUCs, log losses and bands, by annealed sampling, with model.hmr as its prior. It does not use the
figures' errors or the verdicts. A label is a surprise if model.hmr gets it wrong, so only the figures can give it away.
"""

import json
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, logit
from scipy.stats import rankdata

import hmr
from hmr.report.snapshots import Snapshots
from hmr_common.graphs.runtime import LocalRuntime
from hmr_common.kinds.reading import queries
from hmr_common.model.answering import together, without_each
from hmr_common.model.bundle import Bundle
from hmr_common.model.scoring import Scorer
from hmr_common.rows import Array, Rows
from hmr_common.settings import Reading
from hmr_party.state.database import open_state
from hmr_party.state.own_scores import OwnScores
from hmr_party.state.shared import Shared
from hmr_party.state.stores import RunStore

# Each party's rows, the log odds of the outcome, and the run's settings.
CASES: dict[str, tuple[tuple[int, ...], float, dict[str, Any]]] = {
    "three small among five": ((300, 300, 70, 70, 70), -0.3, {"budget": 0}),
    "one small of two": ((300, 70), -0.3, {"budget": 0}),
    "one small beside a large one": ((300, 3000, 70), -0.3, {"budget": 0}),
    "a rare outcome, two parties": ((1000, 1000), -4.6, {"budget": 0}),
    "a rare outcome, three parties": ((1000, 1000, 1000), -4.6, {"budget": 0}),
    "just enough cases to be shown": ((300, 1900), -0.3, {"budget": 0}),
    "a curve of examples": ((300, 300, 70), -0.3, {"strategy": "paper", "budget": 20}),
}
_SURE = 0.9
_CHAINS, _SWEEPS = 200, 40


@dataclass(frozen=True)
class Known:
    """A party's held-back rows. The attack never reads `labels`, which are for marking it."""

    risks: dict[str, Array]  # by model
    labels: Array


@dataclass(frozen=True)
class Clue:
    """A figure, as a weighted sum over some parties of one model's measure, less another's."""

    value: float
    noise: float
    measure: str  # accuracy, auc, log_loss, or the number of a band
    weights: Mapping[str, float]
    model: str
    against: str = ""


def patients(rows: int, start: float, rng: np.random.Generator) -> pd.DataFrame:
    x = rng.normal(size=(rows, 4))
    ill = rng.random(rows) < expit(start + 0.6 * x.sum(axis=1))
    return pd.DataFrame(x.round(4)).add_prefix("x").assign(y=ill.astype(int))


def _known(out: Path, name: str, rows: pd.DataFrame, shared: Shared) -> Known:
    folder = out / "parties" / name
    scores, bundle = OwnScores.load(folder, shared.status.run), Bundle.load(out)
    assert scores
    risks = {model: table[:, 1].astype(float) for model, table in scores.probabilities.items()}
    everyones = hmr.load(out).predict_proba(rows)[:, 1]
    held = rows.iloc[np.abs(everyones - risks["final"][:, None]).argmin(axis=1)]
    read = Rows.join([batch.rows for batch in queries(held, bundle.schema, Reading(), [])])
    snapshots = Snapshots(list((out / "parties").iterdir()))
    scorer = Scorer(read, bundle.schema, snapshots, LocalRuntime())
    risks |= {f"without {party}": each.chance_of("1") for party, each in without_each(scorer, bundle.models)}
    for place, mark in enumerate(shared.status.marks):
        risks[f"mark {place}"] = together(scorer, snapshots.at(mark)).chance_of("1")
    return Known(risks | {"initial": risks["mark 0"], "commonest": np.zeros(len(held))}, scores.y)


def _compared(figure: Mapping[str, Any], noise: float, weights: Mapping[str, float]) -> Clue:
    model, against = (
        f"without {figure['party']}" if figure[key] == "without" else figure[key] for key in ("model", "against")
    )
    sign = -1 if against and figure["measure"] == "log_loss" else 1  # a gain in it is a fall
    return Clue(sign * figure["value"], noise, figure["measure"], weights, model, against)


def _of_single_parties(document: Mapping[str, Any], known: Mapping[str, Known]) -> Iterator[Clue]:
    for name, own in known.items():
        tally, rows = document["tallies"][name], len(own.labels)
        ratio = 0.3 if "pledge" in tally else 1 / 7  # of the noise, or else of rounding, to the error
        for figure in tally.get("measurements", ()):
            yield _compared(figure, max(ratio * figure["error"], 3e-4), {name: 1})
        for model, right in tally.get("right", {}).items():
            yield Clue(right, 1.5, "accuracy", {name: rows}, model)
        for place, mark in enumerate(document["status"]["marks"]):
            if (counts := mark["held_back"].get(name)) and counts["rows"] == rows:
                yield Clue(counts["combined_right"], 0.1, "accuracy", {name: rows}, f"mark {place}")


def _of_the_totals(out: Path, shared: Shared, known: Mapping[str, Known]) -> Iterator[Clue]:
    from hmr_common.measures.scorecard import subject_of
    from hmr_common.measures.totals import name_of
    from hmr_party.held_back import totalling
    from hmr_party.state.held_back import HeldBackStore

    pledges = {name: tally.pledge for name, tally in shared.tallies.items() if tally.pledge}
    sums, secrets = totalling.Totalling(pledges, list(pledges), ["0", "1"]), {}
    exact: dict[str, Any] = {}
    for name in pledges:
        with closing(open_state(out / "parties" / name, create=False)) as database:
            store = RunStore(database, shared.status.run)
            exact[name], secrets[name] = HeldBackStore(store).exact, totalling.secret_of(store)

    def of(parties: Mapping[str, Any], salt: str = "") -> Any:
        return sums.totals(np.sum([sums.part(name, exact[name], secrets[name] + salt) for name in parties], axis=0))

    assert shared.totals
    for ours, theirs in zip(of(pledges).figures, shared.totals.figures, strict=True):  # these are what was shared
        assert abs(ours.measurement.value - theirs.measurement.value) < 1e-4
    seen, redrawn = of(known), [of(known, str(draw)) for draw in range(20)]
    rows = {name: len(own.labels) for name, own in known.items()}
    models = {name_of(mark.versions): f"mark {place}" for place, mark in enumerate(shared.status.marks)}
    for name, right in {id(each): (name, each) for name, each in seen.right.items()}.values():
        if name != "commonest" or seen.commonest == "0":
            noise = max(float(np.std([each.right[name].rows for each in redrawn])), 0.1)
            yield Clue(right.rows, noise, "accuracy", rows, models.get(name, name))
    for place, figure in enumerate(each.measurement for each in seen.figures):
        givers = [name for name in known if subject_of(figure) in map(subject_of, exact[name].measurements)]
        weights = {name: 1 if figure.model in ("site", "outsider") else pledges[name].compared_rows for name in givers}
        noise = float(np.std([each.figures[place].measurement.value for each in redrawn]))
        yield _compared(dict(figure), noise, {name: own / sum(weights.values()) for name, own in weights.items()})
    for bands in seen.bands:
        for band in np.flatnonzero(bands.noise):
            yield Clue(bands.inside[band], bands.noise[band], str(band), dict.fromkeys(known, 1), "final")


def _terms(measure: str, risks: Array) -> tuple[Array, float]:
    """The measure is the first of these times the labels, plus the second. For the AUC that gives a rank sum."""
    if measure == "auc":
        return rankdata(risks), 1.0
    if measure.isdigit():
        from hmr_common.measures.bands import band_of

        return 1.0 * (band_of(risks) == int(measure)), 0.0
    if_ill, if_well = (
        (risks > 0.5, risks <= 0.5) if measure == "accuracy" else -np.log(np.maximum([risks, 1 - risks], 1e-6))
    )
    return (1.0 * if_ill - if_well) / len(risks), float(np.mean(if_well))


class _Party:
    """The clues' parts that rest on one party's labels, in each of many labellings."""

    def __init__(self, name: str, known: Known, clues: list[Clue], rng: np.random.Generator) -> None:
        prior = known.risks["final"].clip(1e-4, 1 - 1e-4)
        self.log_odds, self.labels = logit(prior), rng.random((_CHAINS, len(prior))) < prior
        self.slopes, self._offsets = np.zeros((len(prior), len(clues))), np.zeros(len(clues))
        self._is_auc = np.array([clue.measure == "auc" for clue in clues], bool)
        for place, clue in enumerate(clues):
            for sign, model in ((1, clue.model), (-1, clue.against)):
                if model and name in clue.weights:
                    slopes, offset = _terms(clue.measure, known.risks[model])
                    self.slopes[:, place] += sign * clue.weights[name] * slopes
                    self._offsets[place] += sign * clue.weights[name] * offset

    def figures(self, sums: Array, cases: Array) -> Array:
        cases = cases[:, None]
        pairs = np.maximum(cases * (len(self.slopes) - cases), 1)
        return np.where(self._is_auc, (sums - self._offsets * cases * (cases + 1) / 2) / pairs, sums + self._offsets)


def _posterior(known: Mapping[str, Known], clues: list[Clue], rng: np.random.Generator) -> dict[str, Array]:
    """Each row's chance of the outcome. The clues are weighed in bit by bit, and the labellings that fit are copied."""
    parties = {name: _Party(name, own, clues, rng) for name, own in known.items()}
    values, noise = np.array([[clue.value for clue in clues], [clue.noise for clue in clues]])

    def misfit(figures: Array) -> Array:
        return np.asarray((((figures - values) / noise) ** 2).sum(axis=1) / 2)

    figures = np.sum(
        [each.figures(each.labels @ each.slopes, each.labels.sum(axis=1)) for each in parties.values()], axis=0
    )
    chances, before = {name: np.zeros(len(own.labels)) for name, own in known.items()}, 0.0
    for weight in [*np.geomspace(1e-3, 1, _SWEEPS), *[1] * (_SWEEPS // 2)]:
        fit = np.exp((before - weight) * (misfit(figures) - misfit(figures).min()))
        copied = np.searchsorted(fit.cumsum() / fit.sum(), (np.arange(_CHAINS) + 0.5) / _CHAINS)
        figures = figures[copied]
        for name, party in parties.items():
            party.labels = labels = party.labels[copied]
            sums, cases = labels @ party.slopes, labels.sum(axis=1)
            others = figures - party.figures(sums, cases)
            now = misfit(figures)
            for row in range(labels.shape[1]):
                # Half of the moves flip a second row too, since a clue that counts rows bars most single flips.
                rows = np.unique([row, rng.integers(labels.shape[1]) if rng.random() < 0.5 else row])
                steps = 1 - 2 * labels[:, rows]
                moved = sums + steps @ party.slopes[rows], cases + steps.sum(axis=1)
                then = misfit(others + party.figures(*moved))
                taken = np.log(rng.random(_CHAINS)) < steps @ party.log_odds[rows] + weight * (now - then)
                labels[np.ix_(taken, rows)] ^= True
                sums[taken], cases[taken], now[taken] = moved[0][taken], moved[1][taken], then[taken]
            figures = others + party.figures(sums, cases)
            chances[name] += labels.mean(axis=0) / (_SWEEPS // 2) if before == 1 else 0
        before = weight
    return chances


def attack(case: str, seed: int, out: Path) -> Counter[str]:
    """Counts over the held-back rows of the smallest parties but the attacker."""
    sizes, start, settings = CASES[case]
    rng = np.random.default_rng(seed)
    parties = {f"p{place}": patients(rows, start, rng) for place, rows in enumerate(sizes)}
    with warnings.catch_warnings(action="ignore"):
        hmr.run(parties, label="y", out=out, model="logistic", transport="in-process", threads=1, **settings)
    content = (out / "parties/p0/shared.json").read_bytes()
    shared, document = Shared.from_bytes(content, "shared.json"), json.loads(content)
    known = {name: _known(out, name, rows, shared) for name, rows in list(parties.items())[1:]}
    clues = [
        *_of_single_parties(document, known),
        *(_of_the_totals(out, shared, known) if "totals" in document else ()),
    ]
    usable = [c for c in clues if all({c.model, c.against} - {""} <= set(known[name].risks) for name in c.weights)]
    chances, found = _posterior(known, usable, rng), Counter[str]()
    for name in (name for name in known if len(parties[name]) == min(sizes[1:])):
        labels = known[name].labels
        by_the_model, by_the_search = (
            np.where(labels, each, 1 - each) for each in (known[name].risks["final"], chances[name])
        )
        is_surprise = by_the_model < 0.5
        found["rows"] += len(labels)
        found["parties"] += 1
        found["parties with every label found"] += int((by_the_search >= _SURE).all())
        found["right by the model"] += int((~is_surprise).sum())
        found["right by the search"] += int((by_the_search > 0.5).sum())
        found["surprises"] += int(is_surprise.sum())
        found["surprises found for sure"] += int((by_the_search[is_surprise] >= _SURE).sum())
    return found

"""The figures that only a party's own report has: three models on all its held-back rows, exactly."""

from typing import Any

import numpy as np

from hmr.predict.depth import in_depth
from hmr.predict.metrics import Confusion, among_groups, figure, quality
from hmr.report import verdicts
from hmr.report.evidence import CAME_TRAINED, outsider_figures
from hmr_common.measures.judging import ACCURACY, Answers, Cases
from hmr_common.measures.scorecard import FINAL, INITIAL, LEAST_CASES, OUTSIDER, OWN, SITE, Scorecard, on_own_cases
from hmr_common.measures.verdicts import finding_on_own_cases
from hmr_common.schema import Schema
from hmr_party.rows.holdout import effective_groups
from hmr_party.state.own_scores import OwnScores

Figures = dict[str, Any]


class _OwnRows:
    def __init__(self, scores: OwnScores, schema: Schema) -> None:
        self._scores, self._classes = scores, scores.classes or schema.classes
        self._true = np.array(self._classes, object)[scores.y]
        self._answers = {name: Answers.of(table, self._classes) for name, table in scores.probabilities.items()}
        self._cases = Cases(self._true, scores.groups, LEAST_CASES)
        self._worth = len(scores.y) if scores.groups is None else effective_groups(scores.groups)

    def accuracy(self, model: str) -> Figures:
        return among_groups(Confusion().add(self._true, self._answers[model].labels).figure(), self._worth)

    def in_full(self) -> Figures:
        found: Figures = {"party": self._scores.party}
        for name in (OWN, FINAL, SITE):
            each = self._answers[name]
            by_class = {"classes": Confusion().add(self._true, each.labels).details()["classes"]}
            found[name] = self.accuracy(name) | quality(self._true, each.probabilities, self._classes) | by_class
        means = self._answers[SITE].probabilities.mean(axis=0).tolist()
        found[SITE]["mean_probabilities"] = dict(zip(self._classes, means, strict=True))
        found[FINAL] = in_depth(self._true, self._answers[FINAL], self._scores.groups) | found[FINAL]
        return found

    def stages(self) -> Figures:
        initial = self._scores.initial and among_groups(figure(*self._scores.initial), self._worth)
        return {name: self.accuracy(name) for name in (OWN, FINAL, SITE)} | {INITIAL: initial}

    def verdict(self, measure: str) -> Figures:
        card = Scorecard.of(on_own_cases(*(self._cases.judge(self._answers[name]) for name in (OWN, FINAL, SITE))))
        return verdicts.on_own_cases(finding_on_own_cases(card, measure), card)

    def as_outsider(self, measure: str) -> Figures | None:
        if OUTSIDER not in self._answers:
            return None
        without, final = (self._cases.judge(self._answers[name]) for name in (OUTSIDER, FINAL))
        return outsider_figures(measure, 1, without.level(measure), without.gain_over(final, measure))


def with_own_rows(shared: Figures, scores: OwnScores | None, schema: Schema) -> Figures:
    """The result that all the parties have, with `own_rows`, and with exact figures in the party's own entry."""
    if scores is None:
        return shared | {"own_rows": None}
    rows = _OwnRows(scores, schema)
    entry = next(party for party in shared["parties"] if party["name"] == scores.party)
    measure = shared["measure"] if shared["private"] or len(entry["classes"]) > 1 else ACCURACY
    if entry["came_trained"]:
        verdict = verdicts.without_figures(verdicts.NO_VERDICT, "own", measure, CAME_TRAINED)
    else:
        verdict = rows.verdict(measure)
    exact: Figures = {}
    if not shared["private"] and shared["measured_on"] != "test":
        exact |= rows.stages()
    if entry["verdict"] and entry["verdict"]["on"] != "test":
        exact["verdict"] = verdict if entry["verdict"]["on"] == "own" else entry["verdict"] | {"on_own_cases": verdict}
    others = {label for party in shared["parties"] if party is not entry for label in party["classes"]}
    if others & set(entry["classes"]) and not entry["came_trained"]:
        exact["as_outsider"] = rows.as_outsider(entry["gives"]["measure"] if entry["gives"] else measure)
    parties = [party | exact if party is entry else party for party in shared["parties"]]
    return shared | {"parties": parties, "own_rows": rows.in_full() | {"verdict": verdict}}

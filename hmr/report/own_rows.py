"""The figures that only a party's own report has: three models on all its held-back rows."""

from typing import Any

import numpy as np

from hmr.predict.depth import in_depth
from hmr.predict.metrics import Confusion, quality
from hmr.report import verdicts
from hmr.report.evidence import CAME_TRAINED
from hmr_common.measures.judging import Answers, Cases
from hmr_common.measures.scorecard import FINAL, LEAST_CASES, OWN, SITE, Scorecard, on_own_cases
from hmr_common.schema import Schema
from hmr_party.state.own_scores import OwnScores

Figures = dict[str, Any]


def own_rows(scores: OwnScores, schema: Schema, shared: Figures) -> Figures:
    """`shared` is the result that all the parties have."""
    classes = scores.classes or schema.classes
    true = np.array(classes, object)[scores.y]
    answers = {name: Answers.of(scores.probabilities[name], classes) for name in (OWN, FINAL, SITE)}
    found: Figures = {"party": scores.party}
    for name, each in answers.items():
        confusion = Confusion().add(true, each.labels)
        by_class = {"classes": confusion.details()["classes"]}
        found[name] = confusion.figure() | quality(true, each.probabilities, classes) | by_class
    found[SITE]["mean_probabilities"] = dict(
        zip(classes, answers[SITE].probabilities.mean(axis=0).tolist(), strict=True)
    )
    found[FINAL] = in_depth(true, answers[FINAL], scores.groups) | found[FINAL]

    measure = shared["measure"]
    if any(party["came_trained"] for party in shared["parties"] if party["name"] == scores.party):
        return found | {"verdict": verdicts.without_figures(verdicts.NO_VERDICT, "own", measure, CAME_TRAINED)}
    cases = Cases(true, scores.groups, LEAST_CASES)
    card = Scorecard.of(len(true), on_own_cases(*map(cases.judge, answers.values())))
    return found | {"verdict": verdicts.on_own_cases(card, measure)}

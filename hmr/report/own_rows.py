"""The figures that only a party's own report has: three models on all its held-back rows, exactly."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from hmr.predict import costs
from hmr.predict.depth import in_depth, with_metrics
from hmr.predict.json_form import ABSENT, Absent
from hmr.predict.metrics import Confusion, accuracy_of, among_groups, probability_metrics
from hmr.predict.records import Accuracy, DecisionCurve, Interval, ProbabilityMetrics
from hmr.report import baseline, verdicts
from hmr.report.evidence import CAME_TRAINED, outsider_of
from hmr.report.records import (
    AsOutsider,
    FinalOnOwnRows,
    ModelOnOwnRows,
    OwnRows,
    PartyResult,
    Period,
    RunResult,
    SiteOnOwnRows,
    Verdict,
)
from hmr_common.measures import borrowing
from hmr_common.measures.estimates import Estimate
from hmr_common.measures.judging import ACCURACY, Answers, Cases
from hmr_common.measures.scorecard import FINAL, LEAST_CASES, OUTSIDER, OWN, SITE, Scorecard, on_own_cases
from hmr_common.measures.totals import HeldBackTotals
from hmr_common.measures.verdicts import GAINS, TOO_FEW, finding_on_own_cases
from hmr_common.schema import Schema
from hmr_party.rows.holdout import effective_groups
from hmr_party.state.own_scores import OwnScores


class _Scored:
    def __init__(self, scores: OwnScores, schema: Schema) -> None:
        self._scores, self._classes = scores, scores.classes or schema.classes
        self._true = np.array(self._classes, object)[scores.y]
        self._answers = {name: Answers.of(table, self._classes) for name, table in scores.probabilities.items()}
        self._cases = Cases(self._true, scores.groups, LEAST_CASES)
        self._at_home = scores.at_home
        cases = len(scores.y) if scores.groups is None else effective_groups(scores.groups)
        self._worth = min(cases, self._at_home.independent_rows or cases)
        self._widening = math.sqrt(cases / self._worth)  # for rows that are alike over time

    def _confusion(self, model: str) -> Confusion:
        return Confusion().add(self._true, self._answers[model].labels)

    def _accuracy(self, model: str) -> Accuracy:
        return among_groups(self._confusion(model).accuracy(), self._worth)

    def _metrics(self, model: str) -> ProbabilityMetrics:
        return probability_metrics(self._true, self._answers[model].probabilities, self._classes)

    def own(self) -> ModelOnOwnRows:
        classes = self._confusion(OWN).classes()
        return ModelOnOwnRows(**vars(self._accuracy(OWN)), **vars(self._metrics(OWN)), classes=classes)

    def final(self) -> FinalOnOwnRows:
        quality = with_metrics(in_depth(self._true, self._answers[FINAL], self._scores.groups), self._metrics(FINAL))
        return FinalOnOwnRows(**vars(self._accuracy(FINAL)), **vars(quality), classes=self._confusion(FINAL).classes())

    def site(self) -> SiteOnOwnRows:
        means = self._answers[SITE].probabilities.mean(axis=0).tolist()
        return SiteOnOwnRows(
            **vars(self._accuracy(SITE)),
            **vars(self._metrics(SITE)),
            classes=self._confusion(SITE).classes(),
            mean_probabilities=dict(zip(self._classes, means, strict=True)),
        )

    def with_accuracies(self, entry: PartyResult) -> PartyResult:
        initial = self._scores.initial
        return replace(
            entry,
            own=self._accuracy(OWN),
            initial=among_groups(accuracy_of(*initial), self._worth) if initial else None,
            final=self._accuracy(FINAL),
            site=self._accuracy(SITE),
        )

    def _card(self) -> Scorecard:
        if self._at_home.compared:
            return Scorecard.of(self._at_home.compared)
        held_back = on_own_cases(*(self._cases.judge(self._answers[name]) for name in (OWN, FINAL, SITE)))
        return Scorecard.of(each.but(error=self._widening * each.error) for each in held_back)

    def _borrowing(self, card: Scorecard, measure: str, totals: HeldBackTotals) -> Estimate | None:
        """The gain of site.hmr, in the light of the other parties' gains."""
        gain, lent = card.get(measure, SITE, OWN), Scorecard.of(self._at_home.lent).get(measure, SITE, OWN)
        if not gain or not any(totals.lent.get(measure, ())) or not self._at_home.compared:
            return None
        own_part = borrowing.part_of(lent) if lent and self._scores.party in totals.rows else 0
        scale = borrowing.scale_for(self._at_home.cases)
        return borrowing.borrowed(gain, scale, np.array(totals.lent[measure]) - own_part)

    def verdict(self, measure: str, totals: HeldBackTotals, is_of_use: bool) -> Verdict:
        """It leans on the other parties only where its own rows leave the answer open."""
        card = self._card()
        said = replace(verdicts.on_own_cases(finding_on_own_cases(card, measure), card), borrowed=False)
        level = card.get(measure, SITE)
        if said.word == TOO_FEW and level and (gain := self._borrowing(card, measure, totals)):
            leaning = verdicts.leaning(measure, level, gain)
            # The others' gains must not outvote the party's own rows. And a chance likeness between the parties'
            # training rows lifts all their gains at once, so the held-back rows must show that the model is of use.
            may_gain = is_of_use and (said.gain or 0) > 0
            if leaning.word != TOO_FEW and (leaning.word != GAINS or may_gain):
                said = leaning
        if self._at_home.compared:
            said = verdicts.for_a_full_model(said)
        return replace(said, rows=self._at_home.all_rows or len(self._true))

    def over_time(self, measure: str) -> Iterator[Period]:
        periods, groups = np.array(self._at_home.period_of_each_row), self._cases.groups
        for number, (first, last) in enumerate(self._at_home.periods):
            inside = periods == number
            level = Cases(self._true[inside], groups[inside]).judge(self._answers[FINAL][inside]).level(measure)
            if level:
                interval = Interval(*level.within(0, 1))
                yield Period(number=number + 1, value=level.value, interval=interval, first=first, last=last)

    def decision(self, file: str | None) -> DecisionCurve | Absent:
        """For an outcome with two classes."""
        answers = self._answers[next((name for name, each in verdicts.FILES.items() if each == file), SITE)]
        label = costs.rarest(self._true, answers)
        if len(self._classes) != 2 or label is None or (self._true == label).sum() < LEAST_CASES:
            return ABSENT
        usual = [costs.Costs(ratio, 1) for ratio in costs.USUAL_RATIOS]
        return costs.decide(self._true, answers, self._worth, label, usual)

    def as_outsider(self, measure: str) -> AsOutsider | None:
        if OUTSIDER not in self._answers:
            return None
        without, final = (self._cases.judge(self._answers[name]) for name in (OUTSIDER, FINAL))
        return outsider_of(measure, 1, without.level(measure), without.gain_over(final, measure))


def _exact_entry(shared: RunResult, entry: PartyResult, scored: _Scored, verdict: Verdict) -> PartyResult:
    """The party's entry, with exact figures in place of those that it shared."""
    if not shared.private and shared.measured_on != "test":
        entry = scored.with_accuracies(entry)
    if entry.verdict and entry.verdict.on == "own" and not entry.verdict.misses_own_cases:
        entry = replace(entry, verdict=verdict)
    elif entry.verdict and entry.verdict.on == "all":
        entry = replace(entry, verdict=replace(entry.verdict, on_own_cases=verdict))
    others = {label for party in shared.parties if party.name != entry.name for label in party.classes}
    if others & set(entry.classes) and not entry.came_trained:
        measure = entry.gives.measure if entry.gives else verdict.measure
        entry = replace(entry, as_outsider=scored.as_outsider(measure))
    return entry


def with_own_rows(shared: RunResult, scores: OwnScores | None, schema: Schema, totals: HeldBackTotals) -> RunResult:
    """The result that all the parties have, with `own_rows`, and with exact figures in the party's own entry."""
    if scores is None:
        return replace(shared, own_rows=None)
    scored = _Scored(scores, schema)
    entry = shared.party(scores.party)
    measure = shared.measure if shared.private or len(entry.classes) > 1 else ACCURACY
    if entry.came_trained:
        verdict = verdicts.without_figures(verdicts.NO_VERDICT, "own", measure, CAME_TRAINED)
    else:
        verdict = scored.verdict(measure, totals, is_of_use=not baseline.warning(shared))
    exact = _exact_entry(shared, entry, scored, verdict)
    own_rows = OwnRows(
        party=entry.name,
        own=scored.own(),
        final=scored.final(),
        site=scored.site(),
        verdict=verdict,
        flattery=scores.at_home.flattery or ABSENT,
        giveaways=list(scores.at_home.giveaways) or ABSENT,
        over_time=list(scored.over_time(measure)) or ABSENT,
        decision=scored.decision(verdict.use),
        importances=list(scores.at_home.importances) or ABSENT,
    )
    return replace(shared, parties=[exact if party is entry else party for party in shared.parties], own_rows=own_rows)

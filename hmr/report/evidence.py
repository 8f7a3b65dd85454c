"""What each party gains and gives, and what an update bought, from the verdicts and totals, or from a test file."""

from collections import Counter
from dataclasses import replace

from hmr.predict.gains import compared, level_of_other, rounded, unit_of
from hmr.predict.records import Comparison, Interval
from hmr.report import verdicts
from hmr.report.pooling import scorecard_of
from hmr.report.records import AgainstEarlier, AsOutsider, Gives, MeanGain, Period, Verdict, WhoseRows
from hmr.report.verdicts import NO_VERDICT
from hmr_common.measures.estimates import Estimate
from hmr_common.measures.judging import ACCURACY, AUC, LOG_LOSS
from hmr_common.measures.scorecard import (
    ALONE,
    EARLIER,
    FINAL,
    OUTSIDER,
    OWN,
    PERIODS,
    SITE,
    WITHOUT,
    Scorecard,
    subject_of,
)
from hmr_common.measures.totals import HeldBackTotals
from hmr_common.measures.verdicts import GAINS, LOSES, TOO_FEW, word_for
from hmr_common.model.bundle import Bundle
from hmr_common.names import lacks_many_classes
from hmr_party.state.shared import Shared

CAME_TRAINED = "Its model came trained, perhaps on the rows held back, which would flatter it."
_SAID_NOTHING = "It was away at the end."
_MISSES = (
    "model.hmr misses most of its own cases, which look like other parties'. Check that its labels are written "
    "as theirs are. If so, more of its rows would help. "
    "So does `trained_on`, if its model has learned from more rows than HMR knows of."
)
_MOST_MARGIN = 0.1  # as a share of a level that is shown without an interval
_WIDEST_MARGIN = 0.25


def _possible(value: float, measure: str) -> float:
    """Noise can take a figure past what it can be."""
    return max(value if measure == LOG_LOSS else min(value, 1), 0)


def _possible_interval(level: Estimate) -> Interval:
    return Interval(_possible(level.low, ACCURACY), _possible(level.high, ACCURACY))


def outsider_of(measure: str, parties: int, without: Estimate | None, gain: Estimate | None) -> AsOutsider | None:
    """How the others' models do on a party's cases. `gain` is theirs over the final model."""
    if not without or not gain:
        return None
    return AsOutsider(
        measure=measure,
        parties=parties,
        without=_possible(without.value, measure),
        interval=_possible_interval(without),
        with_own=_possible(without.value - gain.value, measure),
    )


def _beside_earlier(card: Scorecard, measure: str, with_levels: bool) -> Comparison | None:
    level = card.get(measure, FINAL)
    gain = card.get(measure, FINAL, EARLIER)
    if not level or not gain:
        return None
    found = compared(measure, level, gain)
    if not with_levels:
        return replace(found, value=None, other=None)
    earlier = level_of_other(measure, level.value, gain.value)
    return replace(found, value=_possible(level.value, measure), other=_possible(earlier, measure))


class Evidence:
    """A party's own held-back rows go before test rows, which need not be like its cases."""

    def __init__(self, shared: Shared, bundle: Bundle, measure: str, test: Scorecard | None) -> None:
        self._settings, self._tallies, self._test = shared.status.settings, shared.tallies, test
        self._all_classes = bundle.schema.classes
        self._classes = {model.manifest.party: model.manifest.classes for model in bundle.models}
        self._totals = shared.totals or HeldBackTotals()
        self._pooled = scorecard_of(self._totals)
        self._parties = {subject_of(each.measurement): each.parties for each in self._totals.figures}
        self._measure = measure
        holders = Counter(label for classes in self._classes.values() for label in classes)
        self._has_lone_classes = 1 in holders.values()
        self._given_in = ACCURACY if self._has_lone_classes else measure

    def _is_judged(self, name: str) -> bool:
        """Only a party with a model of its own can be compared with the rest."""
        return not self._settings.private and name in self._classes

    def _own_card(self, name: str) -> Scorecard:
        """It is empty unless the party has many cases."""
        return Scorecard.of(self._tallies[name].measurements if name in self._tallies else ())

    def _measure_at(self, name: str) -> str:
        """Rows of one class have no AUC."""
        return self._measure if len(self._classes.get(name, ())) > 1 else ACCURACY

    def verdict(self, name: str) -> Verdict | None:
        """A gain on other parties' cases is none for a party whose own are lost."""
        said, tally = self._verdict(name), self._tallies.get(name)
        if said and said.on != "own" and tally and tally.misses_own_cases:
            lost = verdicts.without_figures(LOSES, "own", ACCURACY, _MISSES)
            return replace(lost, use=verdicts.FILES[OWN], file=verdicts.FILES[FINAL], misses_own_cases=True)
        return said

    def _verdict(self, name: str) -> Verdict | None:
        if not self._is_judged(name):
            return None
        tally, measure = self._tallies.get(name), self._measure_at(name)
        lacks_many = lacks_many_classes(self._classes[name], self._all_classes)
        found = next((each for each in tally.findings if each.measure == measure), None) if tally else None
        if self._test and not (found and (measure == ACCURACY or name in self._totals.ranked)):
            measure = ACCURACY if lacks_many else measure
            gain = self._test.get(measure, FINAL, ALONE, name)
            return verdicts.verdict("test", measure, FINAL, self._test.get(measure, FINAL), gain)
        if not self._settings.holdout:
            return None
        if tally is None or not tally.bases or tally.came_trained:
            why = CAME_TRAINED if tally and tally.came_trained else _SAID_NOTHING
            return verdicts.without_figures(NO_VERDICT, "own", measure, why)
        at_home = verdicts.without_figures(TOO_FEW, "own", measure)
        if found:
            at_home = verdicts.on_own_cases(found, self._own_card(name))
        if not lacks_many or (found and found.by_much):
            return at_home
        gain = self._pooled.get(ACCURACY, FINAL, ALONE, name)
        everywhere = verdicts.verdict("all", ACCURACY, FINAL, self._accuracy_everywhere(), gain)
        if everywhere.word != GAINS:
            return at_home
        why = "On its own cases, own.hmr is somewhat better." if at_home.word == LOSES else ""
        return replace(everywhere, on_own_cases=at_home, why=why)

    def _accuracy_everywhere(self) -> Estimate | None:
        """The count of right answers has less noise than the comparisons, and is the report's headline."""
        totals, level = self._totals, self._pooled.get(ACCURACY, FINAL)
        if level and set(totals.compared) == set(totals.rows):
            return replace(level, value=totals.right[FINAL].rows / sum(totals.rows.values()))
        return level

    def gives(self, name: str) -> Gives | None:
        """What is lost without its model. A class that it alone has shows only on its own rows, so those then count."""
        if not self._is_judged(name):
            return None
        on: WhoseRows = "test" if self._test else "all" if self._has_lone_classes else "others"
        if on == "all" and name not in self._totals.compared:
            return None
        gain = (self._test or self._pooled).get(self._given_in, FINAL, WITHOUT, name)
        if not gain:
            return None
        shown = rounded(gain)
        return Gives(gain=shown.gain, interval=shown.interval, on=on, measure=self._given_in)

    def as_outsider(self, name: str) -> AsOutsider | None:
        return self._as_outsider(self._own_card(name), 1) if self._is_judged(name) else None

    def _as_outsider(self, card: Scorecard, parties: int) -> AsOutsider | None:
        measure = self._given_in
        without = card.get(measure, OUTSIDER)
        if without and without.margin > _WIDEST_MARGIN:  # it is mostly noise
            return None
        return outsider_of(measure, parties, without, card.get(measure, OUTSIDER, FINAL))

    def mean_as_outsider(self) -> AsOutsider | None:
        return self._as_outsider(self._pooled, self._parties.get((self._given_in, OUTSIDER, "", ""), 0))

    def mean_gain(self, measure: str) -> MeanGain | None:
        """Of site.hmr over the own model. Each party counts the same, so small ones are not drowned."""
        level, gain = self._pooled.get(measure, SITE), self._pooled.get(measure, SITE, OWN)
        if not level or not gain or (parties := self._parties[measure, SITE, OWN, ""]) < 2:
            return None
        joined = _possible(level.value, measure)
        alone = _possible(level_of_other(measure, joined, gain.value), measure)
        word = word_for(gain, unit_of(measure, alone))
        is_known = level.margin <= _MOST_MARGIN * level.value
        shown = rounded(gain)
        return MeanGain(
            gain=shown.gain, interval=shown.interval, parties=parties, alone=alone if is_known else None, word=word
        )

    def over_time(self) -> list[Period]:
        levels = [self._pooled.get(self._measure, period) for period in PERIODS]
        return [
            Period(number=number, value=_possible(level.value, self._measure), interval=_possible_interval(level))
            for number, level in enumerate(levels, 1)
            if level
        ]

    def against_earlier(self, on_test: int) -> AgainstEarlier | None:
        """`on_test` is the version that was scored on the test rows, or 0. A party that has just joined has none."""
        versions = {name: self._tallies[name].earlier_version for name in self._totals.compared}
        if not (version := on_test or max(versions.values(), default=0)):
            return None
        names = [] if on_test else [name for name, own in versions.items() if own]
        card = self._test if self._test and on_test else self._pooled
        is_level_theirs = bool(on_test) or len(names) == len(versions)
        return AgainstEarlier(
            version=version,
            parties=names,
            accuracy=_beside_earlier(card, ACCURACY, is_level_theirs),
            auc=_beside_earlier(card, AUC, is_level_theirs),
            log_loss=_beside_earlier(card, LOG_LOSS, is_level_theirs),
        )

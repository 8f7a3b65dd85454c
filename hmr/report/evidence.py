"""What each party gains and gives, and what an update bought, from the scorecards of the parties or of a test file."""

from collections import Counter
from collections.abc import Iterable
from statistics import fmean
from typing import Any

from hmr.predict.gains import GAINS, LOSES, as_gain, compared, unit_of, word_for
from hmr.predict.metrics import GAP_THAT_MATTERS
from hmr.report import verdicts
from hmr.report.pooling import scorecards
from hmr.report.verdicts import NO_VERDICT
from hmr_common.measures.estimates import Estimate, mean_of
from hmr_common.measures.judging import ACCURACY, LOG_LOSS, MEASURES
from hmr_common.measures.scorecard import ALONE, EARLIER, FINAL, OWN, SITE, WITHOUT, Scorecard, pooled
from hmr_common.model.bundle import Bundle
from hmr_common.names import lacks_many_classes
from hmr_party.state.shared import Shared

Figures = dict[str, Any]
CAME_TRAINED = "Its model came trained, perhaps on the rows held back, which would flatter it."
_SAID_NOTHING = "It was away at the end, or runs an earlier release of HMR."


class Evidence:
    """A party's own held-back rows go before test rows, which need not be like its cases."""

    def __init__(self, shared: Shared, bundle: Bundle, measure: str, test: Scorecard | None) -> None:
        self._settings, self._tallies, self._test = shared.status.settings, shared.tallies, test
        self._all_classes = bundle.schema.classes
        self._classes = {model.manifest.party: model.manifest.classes for model in bundle.models}
        # A model that has seen the held-back rows flatters every combination that it is in.
        self._cards = scorecards({name: tally for name, tally in shared.tallies.items() if not tally.came_trained})
        self._measure = measure
        holders = Counter(label for classes in self._classes.values() for label in classes)
        self._has_lone_classes = 1 in holders.values()
        self._shares_a_class = {name for name, own in self._classes.items() if any(holders[label] > 1 for label in own)}
        self._given_in = ACCURACY if self._has_lone_classes else measure

    def of_party(self, name: str) -> Figures:
        if self._settings.private or name not in self._classes:
            return dict.fromkeys(("verdict", "gives", "as_outsider"))
        return {"verdict": self._verdict(name), "gives": self._gives(name), "as_outsider": self._as_outsiders([name])}

    def _measure_at(self, name: str) -> str:
        """Rows of one class have no AUC."""
        return self._measure if len(self._classes.get(name, ())) > 1 else ACCURACY

    def _verdict(self, name: str) -> Figures | None:
        tally, measure = self._tallies.get(name), self._measure_at(name)
        lacks_many = lacks_many_classes(self._classes[name], self._all_classes)
        if self._test and not (name in self._cards and self._cards[name].get(ACCURACY, FINAL)):
            measure = ACCURACY if lacks_many else measure
            gain = self._test.get(measure, FINAL, ALONE, name)
            return verdicts.verdict("test", measure, FINAL, self._test.get(measure, FINAL), gain)
        if not self._settings.holdout:
            return None
        if tally is None or not tally.bases or tally.came_trained:
            why = CAME_TRAINED if tally and tally.came_trained else _SAID_NOTHING
            return verdicts.without_figures(NO_VERDICT, "own", measure, why)
        at_home = verdicts.on_own_cases(self._cards.get(name), measure)
        loses_much = at_home["word"] == LOSES and at_home["interval"][1] < -GAP_THAT_MATTERS
        if loses_much or not lacks_many:
            return at_home
        cards = [card for card in self._cards.values() if card.get(ACCURACY, FINAL, ALONE, name)]
        level, gain = pooled(cards, ACCURACY, FINAL), pooled(cards, ACCURACY, FINAL, ALONE, name)
        everywhere = verdicts.verdict("all", ACCURACY, FINAL, level, gain)
        if everywhere["word"] != GAINS:
            return at_home
        why = (
            f"On its own cases, own.hmr is better, by {-100 * at_home['gain']:.1f} points."
            if at_home["word"] == LOSES
            else ""
        )
        return everywhere | {"on_own_cases": at_home, "why": why}

    def _gives(self, name: str) -> Figures | None:
        """What is lost without its model. A class that it alone has shows only on its own rows, so those then count."""
        on = "test" if self._test else "all" if self._has_lone_classes else "others"
        cards = {party: card for party, card in self._cards.items() if card.get(self._given_in, FINAL, WITHOUT, name)}
        if on == "all" and name not in cards:
            return None
        counted = (
            [self._test] if self._test else [card for party, card in cards.items() if on == "all" or party != name]
        )
        gain = pooled(counted, self._given_in, FINAL, WITHOUT, name)
        return {"on": on, "measure": self._given_in, **as_gain(gain)} if gain else None

    def _as_outsiders(self, names: Iterable[str]) -> Figures | None:
        """How the others' models do on a party's cases, as a mean over those. They must know one of its classes."""
        cards = {name: self._cards[name] for name in names if name in self._cards and name in self._shares_a_class}
        pairs = [
            (card.get(self._given_in, WITHOUT, party=name), card.get(self._given_in, FINAL))
            for name, card in cards.items()
        ]
        without = mean_of([without for without, joined in pairs if without and joined])
        joined = mean_of([joined for without, joined in pairs if without and joined])
        if not without or not joined:
            return None
        return {
            "measure": self._given_in,
            "parties": sum(None not in pair for pair in pairs),
            "without": without.value,
            "interval": without.within(0, 1),
            "with": joined.value,
        }

    def mean_as_outsider(self) -> Figures | None:
        return self._as_outsiders(self._cards)

    def mean_gain(self) -> Figures:
        """By measure, of site.hmr over the own model. Each party counts the same, so small ones are not drowned."""
        return {measure: self._mean_gain(measure) for measure in MEASURES}

    def _mean_gain(self, measure: str) -> Figures | None:
        found = [gain for card in self._cards.values() if (gain := card.get(measure, SITE, OWN))]
        levels = [level for card in self._cards.values() if (level := card.get(measure, OWN))]
        gain, alone = mean_of(found), mean_of(levels)
        if len(found) < 2 or not gain:
            return None
        # Each figure was rounded by itself. The verdicts work "alone" out from these two, so their mean must too.
        joined = [level.value for card in self._cards.values() if (level := card.get(measure, SITE))]
        rise = -gain.value if measure == LOG_LOSS else gain.value
        known = fmean(joined) - rise if len(joined) == len(found) else None
        return {"parties": len(found), "alone": known, "word": self._word(measure, gain, alone), **as_gain(gain)}

    @staticmethod
    def _word(measure: str, gain: Estimate, level: Estimate | None) -> str:
        return word_for(gain, unit_of(measure, level.value if level else 0))

    def against_earlier(self, on_test: int) -> Figures | None:
        """`on_test` is the version that was scored on the test rows, or 0. A party that has just joined has none."""
        version = on_test or max((self._tallies[name].earlier_version for name in self._cards), default=0)
        names = [] if on_test else [name for name in self._cards if self._tallies[name].earlier_version == version]
        cards = [self._test] if self._test and on_test else [self._cards[name] for name in names]
        found: Figures = dict.fromkeys(MEASURES)
        for measure in MEASURES:
            level, gain = pooled(cards, measure, FINAL), pooled(cards, measure, FINAL, EARLIER)
            is_level_whole = all(card.get(measure, FINAL) for card in cards if card.get(measure, FINAL, EARLIER))
            if level and gain and is_level_whole:
                found[measure] = compared(measure, level, gain)
            elif gain:
                found[measure] = {
                    "value": None,
                    "other": None,
                    "word": self._word(measure, gain, level),
                    **as_gain(gain),
                }
        return {"version": version, "parties": names, **found} if version else None

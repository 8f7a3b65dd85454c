"""A run's figures from what the parties shared of their held-back rows."""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hmr.predict.depth import interval_of
from hmr.predict.metrics import Confusion, accuracy_of, among_groups
from hmr.predict.records import Accuracy, Interval, Quality
from hmr.report import baseline
from hmr.report.pooling import auc_only, pooled_quality
from hmr.report.records import Baseline, MeanAccuracy, MeasuredOn
from hmr_common.measures.bands import Bands
from hmr_common.measures.estimates import Estimate
from hmr_common.measures.scorecard import ALONE, FINAL, INITIAL, OWN, SITE
from hmr_common.measures.totals import COMMONEST, HeldBackTotals, name_of
from hmr_common.protocol.messages import HeldBack
from hmr_party.state.shared import Shared

_FEWEST_DEVIATIONS = 3  # of the noise; an accuracy on fewer rows than that says nothing


class Stages(NamedTuple):
    """The accuracies in one party's entry. `PartyResult` says what each is of."""

    own: Accuracy | None = None
    initial: Accuracy | None = None
    final: Accuracy | None = None
    alone: Accuracy | None = None
    site: Accuracy | None = None


def _widened(found: Accuracy, noise: float) -> Accuracy:
    """`noise` is the standard deviation that was added to the accuracy."""
    if not noise:
        return found
    share = found.accuracy
    low = share - math.hypot(share - found.interval.low, 1.96 * noise)
    high = share + math.hypot(found.interval.high - share, 1.96 * noise)
    return replace(found, interval=Interval(max(low, 0.0), min(high, 1.0)))


class OnHeldBackRows:
    basis: MeasuredOn = "held_back"

    def __init__(self, shared: Shared, classes: Sequence[str]) -> None:
        self._shared, self._classes = shared, classes
        self._marks, self._tallies = shared.status.marks, shared.tallies
        self._totals = shared.totals or HeldBackTotals()
        self._rows = sum(self._totals.rows.values())

    def _right(self, model: str) -> int | None:
        right = self._totals.right.get(model)
        return None if right is None else min(max(round(right.rows), 0), self._rows)

    def _cases(self, rows: dict[str, int]) -> float:
        """The rows of one group, or of one time, tend to be right or wrong together, so an interval counts fewer."""
        groups = {name: self._tallies[name].held_back_groups if name in self._tallies else None for name in rows}
        by_time = sum(rows.values()) / self._totals.design_effect
        if not any(groups.values()):
            return by_time
        # A party's mean has a variance in proportion to 1 / groups, and weighs by its rows.
        by_groups = sum(rows.values()) ** 2 / sum(own**2 / (groups[name] or own) for name, own in rows.items())
        return min(by_groups, by_time)

    def at(self, place: int) -> Accuracy | None:
        model = FINAL if place == len(self._marks) - 1 else name_of(self._marks[place].versions)
        if (right := self._right(model)) is None:
            return None
        found = among_groups(accuracy_of(right, self._rows), self._cases(self._totals.rows))
        return _widened(found, self._totals.right[model].noise / self._rows)

    def party(self, name: str, classes: Sequence[str]) -> Stages:
        """Only a party with many cases gives these."""
        tally = self._tallies.get(name)
        if not tally or not tally.pledge:
            return Stages()
        rows = tally.pledge.rows

        def of(model: str, balanced: float | None = None) -> Accuracy | None:
            if model not in tally.right:
                return None
            found = accuracy_of(min(tally.right[model], rows), rows, balanced)
            return among_groups(found, self._cases({name: rows}))

        return Stages(
            own=of(OWN, tally.balanced_own),
            initial=of(INITIAL, tally.balanced_initial),
            final=of(FINAL, tally.balanced_final),
            alone=of(ALONE),
            site=of(SITE),
        )

    def alone(self) -> MeanAccuracy | None:
        right = self._right(ALONE)
        return None if right is None else MeanAccuracy(accuracy=right / self._rows, rows=self._rows)

    def quality(self) -> Quality | None:
        worth = min(self._cases(self._totals.rows) / self._rows, 1) if self._rows else 1
        return pooled_quality(self._totals, self._classes, worth)

    def commonest(self, quality: Quality | None) -> Baseline | None:
        right = self._right(COMMONEST)
        if right is None:
            return None
        return baseline.of_counts(Counter({self._totals.commonest: right}), self._rows, quality)

    def unmeasured(self) -> list[str]:
        """The parties that were away at the end, or too late for the totals."""
        members, settings = self._shared.status.members, self._shared.status.settings
        left_out = [member.name for member in members if settings.holdout and member.name not in self._totals.rows]
        return [name for name in left_out if name not in self._tallies or self._tallies[name].pledge]

    def confusion(self) -> Confusion:
        counts: Counter[tuple[str, str]] = Counter()
        for cell in (cell for tally in self._tallies.values() for cell in tally.confusion):
            counts[cell.label, cell.predicted] += cell.rows
        return Confusion(counts)


class OnNoisedCounts(OnHeldBackRows):
    """Each party's counts are drawn once, so every mark has the same."""

    @staticmethod
    def _accuracy(counts: Collection[HeldBack]) -> Accuracy | None:
        # Of a histogram, as many cells are right as there are bands, and about as many wrong.
        noise = math.hypot(*(count.noise * math.sqrt(len(count.others) or 1) for count in counts))
        if (rows := sum(count.rows for count in counts)) <= _FEWEST_DEVIATIONS * noise:
            return None
        found = accuracy_of(sum(count.combined_right for count in counts), rows)
        # The noise on the right and the wrong count, carried through right / (right + wrong).
        return _widened(found, noise * math.hypot(found.accuracy, 1 - found.accuracy) / rows)

    def at(self, place: int) -> Accuracy | None:
        return self._accuracy(self._marks[0].held_back.values())

    def party(self, name: str, classes: Sequence[str]) -> Stages:
        own = self._accuracy([count for party, count in self._marks[0].held_back.items() if party == name])
        return Stages(initial=own, final=own)

    def _auc(self) -> Estimate | None:
        """Of the other classes against the commonest."""
        counts = [count for count in self._marks[0].held_back.values() if count.others]
        if len({len(side) for count in counts for side in (count.commonest, count.others)}) != 1:
            return None
        outside, inside = np.sum([(count.commonest, count.others) for count in counts], axis=0).tolist()
        noise = math.hypot(*(count.noise for count in counts))
        return Bands(label="", inside=inside, outside=outside, noise=(noise,) * len(inside)).auc()

    def quality(self) -> Quality | None:
        if len(self._classes) > 2 or not (area := self._auc()):
            return None
        return auc_only(area, [name for name, count in self._marks[0].held_back.items() if count.others])

    def commonest(self, quality: Quality | None) -> Baseline | None:
        by_class: Counter[str] = Counter()
        for own in self._shared.released.values():
            by_class.update(dict(zip(own.classes, own.class_rows, strict=False)))
        area = self._auc()
        plain = baseline.of_counts(by_class, by_class.total(), None)
        if not plain or not area:
            return plain
        # On the same rows as the model's accuracy, or chance alone could put the model ahead.
        counts = self._marks[0].held_back.values()
        share = sum(sum(count.commonest) for count in counts) / sum(count.rows for count in counts)
        return replace(
            plain, accuracy=min(share, 1), model_auc=area.value, model_auc_interval=interval_of(area, most=1)
        )

    def unmeasured(self) -> list[str]:
        return []

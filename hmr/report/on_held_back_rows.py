"""A run's figures from what the parties shared of their held-back rows."""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from hmr.predict.depth import with_interval
from hmr.predict.metrics import Confusion, among_groups, figure, mean_figure
from hmr.report import baseline
from hmr.report.pooling import pooled_quality
from hmr_common.measures.bands import Bands
from hmr_common.measures.estimates import Estimate
from hmr_common.measures.judging import AUC, LOG_LOSS
from hmr_common.measures.scorecard import ALONE, FINAL, INITIAL, OWN, SITE
from hmr_common.measures.totals import COMMONEST, HeldBackTotals, name_of
from hmr_common.protocol.messages import HeldBack
from hmr_party.state.shared import Shared

Figures = dict[str, Any]
_FEWEST_DEVIATIONS = 3  # of the noise; an accuracy on fewer rows than that says nothing
_STAGES = OWN, INITIAL, FINAL, ALONE, SITE


def _widened(found: Figures, noise: float) -> Figures:
    """`noise` is the standard deviation that was added to the accuracy."""
    share, (low, high) = found["accuracy"], found["interval"]
    ends = share - math.hypot(share - low, 1.96 * noise), share + math.hypot(high - share, 1.96 * noise)
    return found | {"interval": (max(ends[0], 0.0), min(ends[1], 1.0))} if noise else found


class OnHeldBackRows:
    basis = "held_back"

    def __init__(self, shared: Shared, classes: Sequence[str]) -> None:
        self._shared, self._classes = shared, classes
        self._marks, self._tallies = shared.status.marks, shared.tallies
        self._totals = shared.totals or HeldBackTotals()
        self._rows = sum(self._totals.rows.values())

    def _right(self, model: str) -> int | None:
        right = self._totals.right.get(model)
        return None if right is None else min(max(round(right.rows), 0), self._rows)

    def _cases(self, rows: dict[str, int]) -> float:
        """The rows of one group tend to be right or wrong together, so an interval counts groups."""
        groups = {name: getattr(self._tallies.get(name), "held_back_groups", None) for name in rows}
        if not any(groups.values()):
            return sum(rows.values())
        # A party's mean has a variance in proportion to 1 / groups, and weighs by its rows.
        return float(sum(rows.values()) ** 2 / sum(own**2 / (groups[name] or own) for name, own in rows.items()))

    def at(self, place: int) -> Figures | None:
        model = FINAL if place == len(self._marks) - 1 else name_of(self._marks[place].versions)
        if (right := self._right(model)) is None:
            return None
        found = among_groups(figure(right, self._rows), self._cases(self._totals.rows))
        return _widened(found, self._totals.right[model].noise / self._rows)

    def party(self, name: str, classes: Sequence[str]) -> Figures:
        """Only a party with many cases gives these."""
        found, tally = dict[str, Figures | None].fromkeys(_STAGES), self._tallies.get(name)
        if tally and tally.pledge:
            rows = tally.pledge.rows
            balanced = {OWN: tally.balanced_own, INITIAL: tally.balanced_initial, FINAL: tally.balanced_final}
            for model in tally.right.keys() & found.keys():
                own = figure(min(tally.right[model], rows), rows, balanced.get(model))
                found[model] = among_groups(own, self._cases({name: rows}))
        return found

    def alone(self) -> Figures | None:
        right = self._right(ALONE)
        return None if right is None else mean_figure(right, self._rows)

    def quality(self) -> Figures | None:
        worth = min(self._cases(self._totals.rows) / self._rows, 1) if self._rows else 1
        return pooled_quality(self._totals, self._classes, worth)

    def commonest(self, found: Figures | None) -> Figures | None:
        right = self._right(COMMONEST)
        return (
            None if right is None else baseline.of_counts(Counter({self._totals.commonest: right}), self._rows, found)
        )

    def unmeasured(self) -> list[str]:
        """The parties that were away at the end, or too late for the totals."""
        members, settings = self._shared.status.members, self._shared.status.settings
        left_out = [member.name for member in members if settings.holdout and member.name not in self._totals.rows]
        return [name for name in left_out if name not in self._tallies or self._tallies[name].pledge]

    def details(self) -> Figures:
        counts: Counter[tuple[str, str]] = Counter()
        for cell in (cell for tally in self._tallies.values() for cell in tally.confusion):
            counts[cell.label, cell.predicted] += cell.rows
        return Confusion(counts).details()


class OnNoisedCounts(OnHeldBackRows):
    """Each party's counts are drawn once, so every mark has the same."""

    @staticmethod
    def _figure(counts: Collection[HeldBack]) -> Figures | None:
        # Of a histogram, as many cells are right as there are bands, and about as many wrong.
        noise = math.hypot(*(count.noise * math.sqrt(len(count.others) or 1) for count in counts))
        if (rows := sum(count.rows for count in counts)) <= _FEWEST_DEVIATIONS * noise:
            return None
        found = figure(sum(count.combined_right for count in counts), rows)
        # The noise on the right and the wrong count, carried through right / (right + wrong).
        return _widened(found, noise * math.hypot(found["accuracy"], 1 - found["accuracy"]) / rows)

    def at(self, place: int) -> Figures | None:
        return self._figure(self._marks[0].held_back.values())

    def party(self, name: str, classes: Sequence[str]) -> Figures:
        own = self._figure([count for party, count in self._marks[0].held_back.items() if party == name])
        return dict.fromkeys(_STAGES) | {INITIAL: own, FINAL: own}

    def _auc(self) -> Estimate | None:
        """Of the other classes against the commonest."""
        counts = [count for count in self._marks[0].held_back.values() if count.others]
        if len({len(side) for count in counts for side in (count.commonest, count.others)}) != 1:
            return None
        outside, inside = np.sum([(count.commonest, count.others) for count in counts], axis=0).tolist()
        noise = math.hypot(*(count.noise for count in counts))
        return Bands(label="", inside=inside, outside=outside, noise=(noise,) * len(inside)).auc()

    def quality(self) -> Figures | None:
        if len(self._classes) > 2 or not (area := self._auc()):
            return None
        return {
            **with_interval(AUC, area, most=1),
            **with_interval(LOG_LOSS, None),
            "auc_of": [name for name, count in self._marks[0].held_back.items() if count.others],
            "auc_within_parties": False,
            "log_loss_of": [],
            "by_class": [],
            "curves": [],
            "rates_log_loss": None,
            "calibration_error": None,
        }

    def commonest(self, found: Figures | None) -> Figures | None:
        by_class: Counter[str] = Counter()
        for own in self._shared.released.values():
            by_class.update(dict(zip(own.classes, own.class_rows, strict=False)))
        area = self._auc()
        plain = baseline.of_counts(by_class, by_class.total(), with_interval(AUC, area, most=1))
        if not plain or not area:
            return plain
        # On the same rows as the model's accuracy, or chance alone could put the model ahead.
        counts = self._marks[0].held_back.values()
        share = sum(sum(count.commonest) for count in counts) / sum(count.rows for count in counts)
        return plain | {"accuracy": min(share, 1)}

    def unmeasured(self) -> list[str]:
        return []

"""A run's figures from what the parties shared of their held-back rows."""

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from hmr.predict.metrics import Confusion, among_groups, figure, mean_figure
from hmr.report import baseline
from hmr.report.pooling import pooled_quality
from hmr_common.protocol.messages import HeldBack, Mark
from hmr_party.state.shared import Shared

Figures = dict[str, Any]
_FEWEST_DEVIATIONS = 3  # of the noise; an accuracy on fewer rows than that says nothing


class OnHeldBackRows:
    basis = "held_back"

    def __init__(self, shared: Shared, classes: Sequence[str]) -> None:
        self._classes = classes
        self._marks, self._tallies = shared.status.marks, shared.tallies
        self._shared, self._comparable = shared, shared.status.comparable

    def at(self, place: int) -> Figures | None:
        counts = self._comparable(place).values()
        rows = sum(count.rows for count in counts)
        if not rows:
            return None
        confusion = self._confusion() if place == len(self._marks) - 1 else Confusion()
        complete = sum(confusion.counts.values()) == rows
        found = confusion.figure() if complete else figure(sum(count.combined_right for count in counts), rows)
        return self._by_groups(found, self._comparable(place))

    def _by_groups(self, found: Figures, counts: Mapping[str, HeldBack]) -> Figures:
        """The rows of one group tend to be right or wrong together, so the interval counts groups."""
        groups = {name: getattr(self._tallies.get(name), "held_back_groups", None) for name in counts}
        if not any(groups.values()):
            return found
        # A party's mean has a variance in proportion to 1 / groups, and weighs by its rows.
        spread = sum(count.rows**2 / (groups[name] or count.rows) for name, count in counts.items() if count.rows)
        return among_groups(found, found["rows"] ** 2 / spread)

    def party(self, name: str, classes: Sequence[str]) -> Figures:
        def at(mark: Mark, right: str, balanced: str) -> Figures | None:
            count = mark.held_back.get(name)
            known = getattr(self._tallies.get(name), balanced, None)
            if not count or not count.rows:
                return None
            return self._by_groups(figure(getattr(count, right), count.rows, known), {name: count})

        site_right, held_back = (
            getattr(self._tallies.get(name), "site_right", None),
            self._marks[-1].held_back.get(name),
        )
        return {
            "own": at(self._marks[0], "own_right", "balanced_own"),
            "initial": at(self._marks[0], "combined_right", "balanced_initial"),
            "final": at(self._marks[-1], "combined_right", "balanced_final"),
            "alone": None,
            "site": self._by_groups(figure(site_right, held_back.rows), {name: held_back})
            if site_right is not None and held_back and held_back.rows
            else None,
        }

    def alone(self) -> Figures | None:
        """Only if it is known for the very rows that the final accuracy is measured on."""
        counts = self._comparable(-1)
        right = [getattr(self._tallies.get(name), "alone_right", None) for name in counts]
        rows = sum(count.rows for count in counts.values())
        return mean_figure(sum(filter(None, right)), rows) if rows and None not in right else None

    def quality(self) -> Figures | None:
        """Without the rows that a model which came trained may have seen."""
        unseen = {name: tally for name, tally in self._tallies.items() if not tally.came_trained}
        return pooled_quality(unseen, self._classes)

    def commonest(self, found: Figures | None) -> Figures | None:
        is_private = self._shared.status.settings.private
        if is_private:
            return baseline.of_noised_counts(self._shared)
        return baseline.of_held_back_rows(self._shared, found)

    def unmeasured(self) -> list[str]:
        """The parties that were measured at first, and not at the end."""
        return [name for name in self._marks[0].held_back if name not in self._comparable(-1)]

    def _confusion(self) -> Confusion:
        counts: Counter[tuple[str, str]] = Counter()
        tallies = [tally for name, tally in self._tallies.items() if name in self._comparable(-1)]
        for cell in (cell for tally in tallies for cell in tally.confusion):
            counts[cell.label, cell.predicted] += cell.rows
        return Confusion(counts)

    def details(self) -> Figures:
        return self._confusion().details()


class OnNoisedCounts(OnHeldBackRows):
    """Each party's counts are drawn once, so every mark has the same."""

    @staticmethod
    def _figure(counts: Collection[HeldBack]) -> Figures | None:
        rows, noise = sum(count.rows for count in counts), math.hypot(*(count.noise for count in counts))
        if rows <= _FEWEST_DEVIATIONS * noise:
            return None
        found = figure(sum(count.combined_right for count in counts), rows)
        share, (low, high) = found["accuracy"], found["interval"]
        # The noise on the right and the wrong count, carried through right / (right + wrong), widens the interval.
        added = 1.96 * noise * math.hypot(share, 1 - share) / rows
        ends = share - math.hypot(share - low, added), share + math.hypot(high - share, added)
        return found | {"interval": (max(ends[0], 0.0), min(ends[1], 1.0))}

    def at(self, place: int) -> Figures | None:
        return self._figure(self._marks[0].held_back.values())

    def party(self, name: str, classes: Sequence[str]) -> Figures:
        own = self._figure([count for party, count in self._marks[0].held_back.items() if party == name])
        return {"own": None, "initial": own, "final": own, "alone": None, "site": None}

    def unmeasured(self) -> list[str]:
        return []

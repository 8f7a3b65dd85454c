"""Rows leave in batches, each to one receiver. One is begun only if it can be completed, and so learned and tried."""

from dataclasses import dataclass

import numpy as np

from hmr_common.rows import Array

_GROWTH = 4  # a batch may hold a quarter of all that was sent before it, so an exchange that pays takes fewer rounds
_BATCHES = 20  # a large budget starts with larger batches, since the check rows cannot see what three examples do
_LARGEST = 20


@dataclass(frozen=True)
class Batches:
    """As one sender sees them. The arrays have an entry for each party."""

    least: Array  # examples that it must have before it learns
    begun: Array  # those that it has been sent, and has yet to learn
    ready: Array  # distinct rows that the sender could send it now
    budget_left: int
    budget: int

    @property
    def _possible(self) -> Array:
        return np.asarray(np.minimum(self.ready, self.budget_left))

    def receivers(self) -> Array:
        """Who may get the next row. One that has part of a batch comes first."""
        able = (self._possible > 0) & (self.begun + self._possible >= self.least)
        waiting = able & (self.begun > 0)
        return np.asarray(waiting if waiting.any() else able)

    def is_last(self, receiver: int) -> bool:
        """Whether the next row completes that receiver's batch."""
        size, least = self.begun[receiver] + 1, self.least[receiver]
        if self._possible[receiver] == 1:
            return True
        # The budget's last examples would be too few for a batch of their own, so they join this one.
        leaves_too_few = self.budget_left - 1 < least
        wanted = max((self.budget - self.budget_left) // _GROWTH, self.budget // _BATCHES)
        return bool(size >= max(least, min(wanted, _LARGEST)) and not leaves_too_few)

"""Whether proposed gates are kept, from the totals of what the parties measured. All members apply the same rule."""

from collections.abc import Sequence
from typing import NamedTuple

# The run stops once this many proposals in a row have together raised accuracy by less than this.
# Later gains come more slowly, so a long run looks back over its latter half.
PATIENCE = 6
PATIENCE_IN_UPDATE = 2  # its gates have had examples already, so new ones must soon show that they help
WORTHWHILE_GAIN = 0.001


class Verdict(NamedTuple):
    """Sums over a party's check rows, each weighted by the training rows that it stands for."""

    rows: float = 0.0
    loss_change: float = 0.0
    right_change: float = 0.0

    @property
    def helps(self) -> bool:
        return self.loss_change < 0 <= self.right_change

    @property
    def gain(self) -> float:
        """In accuracy, from acting on the verdict."""
        return self.right_change / self.rows if self.helps and self.rows > 0 else 0.0

    @staticmethod
    def of(totals: Sequence[float]) -> "Verdict":
        return Verdict(*totals[: len(Verdict._fields)])


def examples_are_futile(gains: Sequence[float], in_update: bool = False) -> bool:
    patience = PATIENCE_IN_UPDATE if in_update else PATIENCE
    return len(gains) >= patience and sum(gains[-max(patience, len(gains) // 2) :]) < WORTHWHILE_GAIN

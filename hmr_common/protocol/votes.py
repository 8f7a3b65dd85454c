"""Whether examples are sent and proposals kept, from the totals of what the parties measured."""

from collections.abc import Sequence
from typing import NamedTuple

# The run stops once this many proposals in a row have together raised accuracy by less than this.
# Later gains come more slowly, so a long run looks back over its latter half.
PATIENCE = 6
PATIENCE_IN_UPDATE = 2  # its gates have had examples already, so new ones must soon show that they help
WORTHWHILE_GAIN = 0.001
LEAST_EXPECTED_GAIN = 0.004  # in accuracy. Where no budget was given, no row leaves for less
# Learning a few foreign rows lowers a gate's log odds for all rows, which can cost more than those few mend. So a
# proposal is judged with each of these added to its log odds.
SHIFTS = (0.0, -0.5, 0.5, -1.2, 1.2, -2.5, 2.5)


class Vote(NamedTuple):
    """Sums over a party's check rows, each weighted by the training rows that it stands for."""

    rows: float = 0.0
    loss_change: float = 0.0
    right_change: float = 0.0
    shift: float = 0.0

    @property
    def helps(self) -> bool:
        return self.loss_change < 0 <= self.right_change

    @property
    def gain(self) -> float:
        """In accuracy, from acting on the vote."""
        return self.right_change / self.rows if self.helps and self.rows > 0 else 0.0

    @staticmethod
    def of(totals: Sequence[float]) -> "Vote":
        """The best one. The totals are the rows, and then the two changes for each shift that was tried."""
        tried = [Vote(totals[0], *each) for each in zip(totals[1::2], totals[2::2], SHIFTS, strict=False)]
        return min(tried, key=lambda vote: (not vote.helps, vote.loss_change), default=Vote())


class Appraisal(NamedTuple):
    """Sums over a party's check rows, weighted as a vote's, on what examples would buy."""

    rows: float = 0.0
    mendable: float = 0.0  # violations that are worth sending, each by the chance that examples would mend it

    @property
    def expected_gain(self) -> float:
        """The gain in accuracy that is to be expected."""
        return self.mendable / self.rows if self.rows > 0 else 0.0

    @staticmethod
    def of(totals: Sequence[float]) -> "Appraisal":
        return Appraisal(*totals[: len(Appraisal._fields)])


def examples_are_futile(gains: Sequence[float], in_update: bool = False) -> bool:
    patience = PATIENCE_IN_UPDATE if in_update else PATIENCE
    return len(gains) >= patience and sum(gains[-max(patience, len(gains) // 2) :]) < WORTHWHILE_GAIN

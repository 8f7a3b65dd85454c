"""A party's verdict from all its rows. A fifth of a small party's rows is too few for one.

The peers' models have seen none of its rows, and its own base has scores from copies that did not see each row.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from hmr_common.measures.judging import ACCURACY, AUC, Answers, Cases, Judged
from hmr_common.measures.scorecard import FINAL, OWN, SITE, gains, on_own_cases
from hmr_common.protocol.messages import Measurement
from hmr_common.rows import Array

# The folds' models share most of their training rows, so their errors go together (Bengio and Grandvalet, 2004).
_WIDENING = 1.2
_LEAST_CASES = 2  # of a class. So few settle nothing alone, but the party can then borrow


def _widened(measurements: Sequence[Measurement]) -> tuple[Measurement, ...]:
    return tuple(each.but(error=_WIDENING * each.error) for each in measurements)


@dataclass(frozen=True)
class Unseen:
    """Labelled rows, and what each of the party's three files says of them as if they were new."""

    labels: Array
    groups: Array
    answers: Mapping[str, Answers]

    def __getitem__(self, rows: Array) -> "Unseen":
        return Unseen(self.labels[rows], self.groups[rows], {name: each[rows] for name, each in self.answers.items()})

    def __add__(self, other: "Unseen") -> "Unseen":
        answers = {name: Answers.join([each, other.answers[name]]) for name, each in self.answers.items()}
        return Unseen(np.r_[self.labels, other.labels], np.r_[self.groups, other.groups], answers)

    @property
    def cases(self) -> int:
        """Those outside the commonest class. They are what a model is short of."""
        labels, counts = np.unique(self.labels, return_counts=True)
        return len(np.unique(self.groups[self.labels != labels[counts.argmax()]]))

    def _judged(self, least: int) -> dict[str, Judged]:
        cases = Cases(self.labels, self.groups, least)
        return {name: cases.judge(each) for name, each in self.answers.items()}

    def compared(self) -> tuple[Measurement, ...]:
        judged = self._judged(_LEAST_CASES)
        return _widened(on_own_cases(judged[OWN], judged[FINAL], judged[SITE]))

    def gains(self, least_of_a_class: int) -> tuple[Measurement, ...]:
        """Of site.hmr over the own model."""
        judged = self._judged(least_of_a_class)
        return _widened(gains(SITE, judged[SITE], OWN, judged[OWN], (ACCURACY, AUC)))

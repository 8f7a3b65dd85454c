"""Algorithm 1 of Wu, Liu and Zhou (2019) in one process, with the linear models of its Theorem 1."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from scipy.special import softmax
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize

from hmr import max_model, mpmc_margin


class Party:
    """It has rows of unit length, and weights with a column for each of its three or more classes."""

    def __init__(self, x: Any, y: Any) -> None:
        self.x, self.y, self.classes = x, y, sorted(set(y))
        self.w = LogisticRegression(C=10, fit_intercept=False, max_iter=500).fit(x, y).coef_.T

    def scores(self, x: Any) -> Any:
        return softmax(x @ self.w, axis=1)[:, : len(self.classes)]  # without the reserved class

    def calibrate(self, x: Any, y: Any, y_minus: Any, is_plus: bool, is_minus: bool) -> None:
        if y not in self.classes:  # it goes to the reserved class, which is a last column
            if self.w.shape[1] == len(self.classes):
                self.w = np.c_[self.w, self.w.mean(axis=1)]
            self.w[:, -1] += x
        elif is_plus:
            self.w[:, self.classes.index(y)] += x
        if is_minus:
            self.w[:, self.classes.index(y_minus)] -= x


def algorithm_1(parties: Sequence[Party], budget: int, draw: Callable[[list[int]], Any]) -> Iterator[Any]:
    """Yield each exchange. `draw` picks one of some parties, and an order for its rows."""
    has = {(i, i, row) for i, party in enumerate(parties) for row in range(len(party.y))}  # holder, owner, row
    searching = list(range(len(parties)))
    while budget and searching:
        sender, order = draw(searching)
        x, y = parties[sender].x, parties[sender].y
        margins = mpmc_margin([party.scores(x) for party in parties], [party.classes for party in parties], y)
        for row in order[margins.violated[order]]:
            plus, minus = margins.i_plus[row], margins.i_minus[row]
            receivers = sorted(i for i in {plus, minus} if (i, sender, row) not in has)
            if receivers:
                break
        else:  # the sender has no violation that is news to another party
            searching.remove(sender)
            continue
        for i in {*receivers, sender} & {plus, minus}:
            parties[i].calibrate(x[row], y[row], margins.y_minus[row], i == plus, i == minus)
        has |= {(i, sender, row) for i in receivers}
        budget, searching = budget - 1, list(range(len(parties)))
        yield sender, row, receivers, margins.rho[row]


if __name__ == "__main__":
    images, digits = load_digits(return_X_y=True)
    rows, rng = normalize(images - images.mean(axis=0)), np.random.default_rng(0)
    is_test = np.arange(len(digits)) % 4 == 0
    masks = [np.isin(digits, own) & ~is_test for own in ((0, 1, 2), (3, 4, 5, 6), (7, 8, 9))]
    three = [Party(rows[mask], digits[mask]) for mask in masks]

    def at_random(among: list[int]) -> Any:
        sizes = np.array([len(three[i].y) for i in among])
        sender = rng.choice(among, p=sizes / sizes.sum())
        return sender, rng.permutation(len(three[sender].y))

    def accuracy() -> float:
        combined = max_model([party.scores(rows[is_test]) for party in three], [party.classes for party in three])
        return float(np.mean(combined.labels == digits[is_test]))

    before = accuracy()
    sent = len(list(algorithm_1(three, 50, at_random)))
    print(f"{sent} examples took accuracy from {before:.1%} to {accuracy():.1%}")

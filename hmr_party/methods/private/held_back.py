"""The one thing that a private run lets out of its held-back rows: a histogram, with noise.

Each row is in one cell, which depends on that row and the public model alone, so the sensitivity is 1. No other
statistic rests on these rows, so the histogram has the whole epsilon.

Where accuracy can judge the model, the cells are right and wrong. With two classes or a rare outcome it cannot. The
cells are then the commonest class and the rest, by band of risk, which give an AUC as well as the accuracy.
"""

import numpy as np
from scipy.special import logit

from hmr_common.graphs.runtime import LocalRuntime
from hmr_common.measures.judging import DOMINANT_SHARE, LEAST_PROBABILITY, Answers
from hmr_common.model.answering import together
from hmr_common.model.scoring import Scorer
from hmr_common.protocol.messages import HeldBack
from hmr_common.rows import Array, Rows
from hmr_party.methods.private.model import Discriminant
from hmr_party.policy.noise import Accountant

_OFFSETS = np.array([-1.2, -0.4, 0.4, 1.2])  # of the bands' edges from the mean risk, in log odds. Each band adds noise
_NARROWEST = 0.3


def _spend(cells: Array, size: int, accountant: Accountant) -> tuple[Array, float]:
    return accountant.spend("held back", np.bincount(cells, minlength=size), 1.0, 1.0)


def _counts(right: float, wrong: float, noise: float) -> HeldBack:
    rights, wrongs = max(round(right), 0), max(round(wrong), 0)
    return HeldBack(rows=rights + wrongs, combined_right=rights, own_right=0, noise=noise)


def _by_risk(answers: Answers, truth: Array, shares: Array, accountant: Accountant) -> HeldBack:
    commonest = int(shares.argmax())
    edges = logit(1 - shares[commonest]) + _OFFSETS
    edges = np.sort(np.r_[edges[np.abs(edges) >= _NARROWEST], 0])
    size, first_alarm = len(edges) + 1, int(np.searchsorted(edges, 0, "right"))
    risks = (1 - answers.probabilities[:, commonest]).clip(LEAST_PROBABILITY, 1 - LEAST_PROBABILITY)
    bands = np.searchsorted(edges, logit(risks), "right")
    # The bands from `first_alarm` on hold just the rows that get another answer than the commonest class.
    is_alarm = answers.chosen != commonest
    bands = np.where(is_alarm, bands.clip(first_alarm), bands.clip(0, first_alarm - 1))
    cells = bands + size * (truth != commonest)
    has_mix_ups = len(shares) > 2  # one more cell, for an alarm that names the wrong one of the other classes
    if has_mix_ups:
        cells[is_alarm & (truth != commonest) & (answers.chosen != truth)] = 2 * size
    counts, noise = _spend(cells, 2 * size + has_mix_ups, accountant)
    usual, others, mixed_up = np.split(counts, [size, 2 * size])
    right = usual[:first_alarm].sum() + others[first_alarm:].sum()
    found = _counts(right, counts.sum() - right, noise)
    others[-1] += mixed_up.sum()
    return found.but(commonest=tuple(usual.round(1).tolist()), others=tuple(others.round(1).tolist()))


def held_back_counts(fitted: Discriminant, rows: Rows, labels: Array, accountant: Accountant) -> HeldBack:
    bundle, shares = fitted.bundle(), fitted.counts.sum(axis=0) / fitted.counts.sum()
    truth = np.array([fitted.schema.class_index(label) for label in labels], int)
    answers = Answers.of(np.zeros((0, len(shares))), fitted.schema.classes)
    if len(labels):
        answers = together(Scorer(rows, bundle.schema, bundle.parts, LocalRuntime()), bundle.models)
    if len(shares) == 2 or shares.max() >= DOMINANT_SHARE:
        return _by_risk(answers, truth, shares, accountant)
    (right, wrong), noise = _spend((answers.chosen != truth).astype(int), 2, accountant)
    return _counts(right, wrong, noise)

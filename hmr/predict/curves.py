"""One class against the rest: the ROC and precision-recall curves, and observed against predicted."""

import numpy as np

from hmr.predict.metrics import wilson
from hmr.predict.records import CalibrationBin, ClassQuality, Curves
from hmr_common.rows import Array

LEAST_ROWS = 10  # behind each step of a curve, and each figure of a page that may be passed on
MOST_CURVES = 6  # that a chart can show
_STEPS = 50
_MOST_BINS, _CASES_A_BIN = 10, 15


def _ends(chances: Array, progress: Array, steps: int) -> Array:
    """Where to cut sorted rows, at about even steps of a progress from 0 to 1. Rows that tie stay together."""
    ends, possible = [0], np.flatnonzero(np.diff(chances)) + 1
    for place in np.searchsorted(progress[possible - 1], np.arange(1, steps) / steps):
        place = max(place, np.searchsorted(possible, ends[-1] + LEAST_ROWS))
        if place < len(possible) and possible[place] <= len(chances) - LEAST_ROWS:
            ends.append(possible[place])
    return np.array([*ends[1:], len(chances)])


def calibration(chances: Array, happened: Array) -> list[CalibrationBin]:
    """Bins of rows with like probabilities. Equal bins would put nearly all of a rare class's cases in the last."""
    order = np.argsort(chances, kind="stable")
    chances, happened = chances[order], happened[order]
    of_the_rarer = (chances if happened.mean() < 0.5 else 1 - chances) + 1e-9
    progress = (np.arange(1, len(chances) + 1) / len(chances) + of_the_rarer.cumsum() / of_the_rarer.sum()) / 2
    bins = int(np.clip(min(happened.sum(), (~happened).sum()) // _CASES_A_BIN, 3, _MOST_BINS))
    return [
        CalibrationBin(
            rows=len(rows),
            predicted=float(chances[rows].mean()),
            observed=float(happened[rows].mean()),
            interval=wilson(int(happened[rows].sum()), len(rows)),
        )
        for rows in np.split(np.arange(len(chances)), _ends(chances, progress, bins)[:-1])
    ]


def curves(label: str, chances: Array, inside: Array) -> Curves:
    """Each point says what follows from flagging the rows with the highest probabilities, down to some place."""
    order = np.argsort(-chances, kind="stable")
    found, false = inside[order].cumsum(), (~inside[order]).cumsum()
    recall, false_rate = found / found[-1], false / false[-1]
    last = _ends(chances[order], (recall + false_rate) / 2, _STEPS) - 1
    return Curves(
        label=label,
        recall=recall[last].round(4).tolist(),
        false_positive_rate=false_rate[last].round(4).tolist(),
        precision=(found[last] / (last + 1)).round(4).tolist(),
        calibration=calibration(chances, inside),
    )


def worth_drawing(by_class: list[ClassQuality], classes: int) -> list[ClassQuality]:
    """Of two classes the rarer, and of many those that are hardest to find."""
    if classes == 2:
        return sorted(by_class, key=lambda each: each.observed)[:1]
    return sorted(by_class, key=lambda each: each.auc)[:MOST_CURVES] if len(by_class) > MOST_CURVES else by_class

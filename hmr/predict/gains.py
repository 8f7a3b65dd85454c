"""One model beside another, as it stands in a result."""

from typing import Any

from hmr_common.measures.estimates import Estimate
from hmr_common.measures.judging import LOG_LOSS
from hmr_common.measures.verdicts import word_for

Figures = dict[str, Any]


def as_gain(gain: Estimate) -> Figures:
    return {"gain": round(gain.value, 4), "interval": [round(gain.low, 4), round(gain.high, 4)]}


def unit_of(measure: str, level: float) -> float:
    """A rare outcome's log loss is small whatever the model, so a change in it counts as a share of its level."""
    return max(level, 0.01) if measure == LOG_LOSS else 1


def compared(measure: str, level: Estimate, gain: Estimate) -> Figures:
    """A model that has this level, beside another."""
    other = level.value + gain.value if measure == LOG_LOSS else level.value - gain.value
    return {
        "value": level.value,
        "other": other,
        "word": word_for(gain, unit_of(measure, level.value)),
        **as_gain(gain),
    }

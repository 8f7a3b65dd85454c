"""What a paired interval says of one model beside another."""

from typing import Any

from hmr.predict.metrics import GAP_THAT_MATTERS
from hmr_common.measures.estimates import Estimate
from hmr_common.measures.judging import LOG_LOSS

Figures = dict[str, Any]
GAINS, NO_DIFFERENCE, LOSES, TOO_FEW = "gains", "no difference", "loses", "too few cases to tell"


def as_gain(gain: Estimate) -> Figures:
    return {"gain": round(gain.value, 4), "interval": [round(gain.low, 4), round(gain.high, 4)]}


def word_for(gain: Estimate) -> str:
    if gain.low > 0:
        return GAINS
    if gain.high < 0:
        return LOSES
    return NO_DIFFERENCE if max(gain.high, -gain.low) <= GAP_THAT_MATTERS else TOO_FEW


def compared(measure: str, level: Estimate, gain: Estimate) -> Figures:
    """A model that has this level, beside another."""
    other = level.value + gain.value if measure == LOG_LOSS else level.value - gain.value
    return {"value": level.value, "other": other, "word": word_for(gain), **as_gain(gain)}

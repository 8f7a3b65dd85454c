"""What a paired interval says of one model beside another."""

from typing import Any

from hmr.predict.metrics import GAP_THAT_MATTERS
from hmr_common.measures.estimates import Estimate
from hmr_common.measures.judging import LOG_LOSS

Figures = dict[str, Any]
GAINS, NO_DIFFERENCE, LOSES, TOO_FEW = "gains", "no difference", "loses", "too few cases to tell"
_NEGLIGIBLE = 0.005


def as_gain(gain: Estimate) -> Figures:
    return {"gain": round(gain.value, 4), "interval": [round(gain.low, 4), round(gain.high, 4)]}


def unit_of(measure: str, level: float) -> float:
    """A rare outcome's log loss is small whatever the model, so a change in it counts as a share of its level."""
    return max(level, 0.01) if measure == LOG_LOSS else 1


def word_for(gain: Estimate, unit: float = 1) -> str:
    """`unit` is what the gain is a share of. With many rows, a change can be certain and yet too small to matter."""
    furthest = max(gain.high, -gain.low) / unit
    if furthest <= _NEGLIGIBLE:
        return NO_DIFFERENCE
    if gain.low > 0 or gain.high < 0:
        return GAINS if gain.low > 0 else LOSES
    return NO_DIFFERENCE if furthest <= GAP_THAT_MATTERS else TOO_FEW


def compared(measure: str, level: Estimate, gain: Estimate) -> Figures:
    """A model that has this level, beside another."""
    other = level.value + gain.value if measure == LOG_LOSS else level.value - gain.value
    return {
        "value": level.value,
        "other": other,
        "word": word_for(gain, unit_of(measure, level.value)),
        **as_gain(gain),
    }

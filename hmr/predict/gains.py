"""One model beside another, as it stands in a result."""

from hmr.predict.records import Comparison, Gain, Interval
from hmr_common.measures.estimates import Estimate
from hmr_common.measures.judging import LOG_LOSS
from hmr_common.measures.verdicts import word_for


def rounded(gain: Estimate) -> Gain:
    return Gain(gain=round(gain.value, 4), interval=Interval(round(gain.low, 4), round(gain.high, 4)))


def unit_of(measure: str, level: float) -> float:
    """A rare outcome's log loss is small whatever the model, so a change in it counts as a share of its level."""
    return max(level, 0.01) if measure == LOG_LOSS else 1


def level_of_other(measure: str, level: float, gain: float) -> float:
    """The level of the model over which one with this level has this gain."""
    return level + gain if measure == LOG_LOSS else level - gain


def compared(measure: str, level: Estimate, gain: Estimate) -> Comparison:
    """A model that has this level, beside another."""
    shown = rounded(gain)
    return Comparison(
        gain=shown.gain,
        interval=shown.interval,
        value=level.value,
        other=level_of_other(measure, level.value, gain.value),
        word=word_for(gain, unit_of(measure, level.value)),
    )

"""How figures are written, in the terminal and on the pages alike."""

from hmr.predict.json_form import Absent
from hmr.predict.records import Gain, Interval
from hmr_common.measures.judging import ACCURACY, AUC, LOG_LOSS

NAMES = {ACCURACY: "accuracy", AUC: "AUC", LOG_LOSS: "log loss"}
UNKNOWN = "-"


def percent(value: float | None) -> str:
    return UNKNOWN if value is None else f"{value:.1%}"


def decimal(value: float | None) -> str:
    return UNKNOWN if value is None else f"{value:.3f}"


def level(value: float | None, measure: str) -> str:
    return percent(value) if measure == ACCURACY else decimal(value)


def span(interval: Interval | None, measure: str = "") -> str:
    return " to ".join(level(end, measure) for end in interval) if interval else ""


def signed(value: float, measure: str = "") -> str:
    """A change in points, which are hundredths. One in log loss is as it is."""
    return f"{value:+z.3f}" if measure == LOG_LOSS else f"{100 * value:+z.1f}"


def gain(found: Gain | None, measure: str = "") -> str:
    if not found:
        return UNKNOWN
    low, high = (signed(end, measure) for end in found.interval)
    return f"{signed(found.gain, measure)} ({low} to {high})"


def stated(count: int | Absent | None) -> str:
    """A count that a party may not have given."""
    return str(count) if isinstance(count, int) else "?"


def amount(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def size(count: int) -> str:
    return f"{count / 1e6:,.1f} MB" if count >= 1e5 else f"{max(count / 1e3, 1):.0f} kB"

"""What counts as far from the parties' numbers. All that a model knows of them is each party's mean and spread."""

import numpy as np

from hmr_common.model.spreads import Spreads
from hmr_common.rows import Array
from hmr_common.schema import Schema

# One cell alone is far beyond this many spreads. Real tables have slips out there, and next to no true values.
_FAR_SPREADS = 15.0
# Amounts such as costs and rainfall have long tails. So a large one must also be far for a log-normal distribution.
_FAR_LOG_SPREADS = 5.0
# Under any distribution, at most one cell in 16 lies beyond this many spreads (Chebyshev).
_UNUSUAL_SPREADS = 4.0
# A column that nearly always holds one whole number has next to no spread. Other whole numbers nearby are rare codes.
_CODE_STEPS = 10
# New rows have new dates. So a date is far only when it is decades further still, as 1900 and 9999 are.
_FAR_DAYS = 30 * 365
_LEAST_LACKED = 3


def _log_normal(means: Array, spreads: Array, deviations: float) -> Array:
    """The value that many deviations from the middle of the log-normal distribution with that mean and spread."""
    with np.errstate(all="ignore"):
        sigma = np.sqrt(np.log1p((spreads / means) ** 2))
        return np.asarray(means * np.exp(deviations * sigma - sigma**2 / 2))


def _lowest(values: Array) -> Array:
    """Over the parties. NaN if none has a value, so that no cell compares as beyond it."""
    return np.asarray(np.fmin.reduce(values))


def _highest(values: Array) -> Array:
    return np.asarray(np.fmax.reduce(values))


class Usual:
    """Each method takes the `numbers` of some rows."""

    def __init__(self, found: Spreads, schema: Schema) -> None:
        self._columns = schema.numbers
        self._found, self._offsets = found, np.array([column.offset for column in schema.numbers])
        is_date = np.array([column.type == "date" for column in schema.numbers], bool)
        means, spreads = np.where(is_date, np.nan, found.means), found.spreads
        # A column that is negative on average at some party is no amount.
        amounts = np.where((means + self._offsets < 0).any(axis=0), np.nan, means + self._offsets)
        long_tail = _log_normal(amounts, spreads, _FAR_LOG_SPREADS) - self._offsets
        self._low = _lowest(means - _UNUSUAL_SPREADS * spreads)
        self._high = _highest(means + _UNUSUAL_SPREADS * spreads)
        least = _lowest(means - _FAR_SPREADS * spreads)
        # Where even 0 is unusual, a negative cell is most likely a code for a missing one.
        least = np.where(self._low + self._offsets > 0, np.maximum(least, -self._offsets), least)
        most = _highest(np.fmax(means + _FAR_SPREADS * spreads, long_tail))
        days = _FAR_SPREADS * spreads + _FAR_DAYS
        # In a column of false and true, any other number is another code, such as -1 for true or 2 for no.
        is_boolean = np.array([bool(column.booleans) for column in schema.numbers], bool)
        least, most = np.where(is_boolean, 0, least), np.where(is_boolean, 1, most)
        self._least = np.where(is_date, _lowest(found.means - days), least)
        self._most = np.where(is_date, _highest(found.means + days), most)
        self._small = _lowest(_log_normal(amounts, spreads, -_UNUSUAL_SPREADS)) * (not found.are_bounds)
        is_code = (np.abs(means - np.rint(means)) < spreads / 2) & ~is_boolean
        self._usual_code = _lowest(np.where(is_code, np.rint(means), np.nan))
        self.complete = found.complete & ~is_date

    def far(self, numbers: Array) -> Array:
        """The cells that are far by themselves."""
        far = np.asarray((numbers < self._least) | (numbers > self._most))
        if far.any():
            is_near = np.abs(numbers - self._usual_code) <= _CODE_STEPS
            far &= ~((numbers == np.rint(numbers)) & is_near & (numbers >= 0))
        return far

    def within_reach(self, numbers: Array) -> Array:
        """With each far cell moved to the edge, so that one slip cannot swamp a mean."""
        return np.where(numbers < self._least, self._least, np.where(numbers > self._most, self._most, numbers))

    def unusual(self, numbers: Array) -> Array:
        """The cells that are rare in any real column. A smaller unit leaves amounts near 0, and few spreads away."""
        amounts = numbers + self._offsets
        return np.asarray((numbers < self._low) | (numbers > self._high) | ((amounts > 0) & (amounts < self._small)))

    @staticmethod
    def mostly_missing(numbers: Array, complete: Array) -> Array:
        """The rows that lack over half of the `complete` columns."""
        lacked = (np.isnan(numbers) & complete).sum(axis=1)
        return np.asarray(lacked >= max(_LEAST_LACKED, np.count_nonzero(complete) // 2 + 1))

    def drift(self, means: Array) -> Array:
        """For each column's mean, the signed distance from the nearest party's, in that party's spreads."""
        distances = (means - self._found.means) / self._found.spreads
        nearest = np.nan_to_num(np.abs(distances), nan=np.inf).argmin(axis=0)
        return np.asarray(distances[nearest, np.arange(len(means))])

    def in_words(self, column: int) -> str:
        if self._columns[column].booleans:
            return "0 or 1"
        if self._found.are_bounds:
            return "declared to lie from {:.12g} to {:.12g}".format(*self._columns[column].bounds)
        means = self._found.means[:, column] + self._offsets[column]
        spread = _highest(self._found.spreads[:, column])
        # To the spread's second digit, as the means are no more exact than that.
        low, high = (round(float(end(means)), 1 - int(np.floor(np.log10(spread)))) for end in (_lowest, _highest))
        middle = f"{low:.12g}" if low == high else f"{low:.12g} to {high:.12g}"
        return f"around {middle}, give or take {float(f'{spread:.2g}'):g}"

"""What a party tells the others of a column's values. Each figure is coarse, and rests on at least `least` rows."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hmr_common import limits
from hmr_common.schema import MOST_COMMON_CATEGORIES

_FLATTENED = 1e5  # size over spread; float32 has about a hundred steps left for such a spread
_DATE_STEPS = 16  # so a year's dates are told to 16 days, and ten years' to 128


def _quantiles(values: NDArray[Any], *shares: float) -> list[float]:
    """As `np.quantile`, whose overhead is most of the time that a wide table takes."""
    return list(np.interp(np.multiply(shares, len(values) - 1), np.arange(len(values)), np.sort(values)).tolist())


def coarse_logs(values: NDArray[Any], least: int) -> dict[str, float]:
    """A column's size and spread, to compare units by. Zero is the same in any unit, so it says nothing."""
    values = values[~np.isnan(values) & (values != 0)].astype(np.float64)
    if len(values) < least:
        return {}
    low, high = _quantiles(values, 0.1, 0.9)
    if low == high:
        return {}
    size, spread = np.log10([*_quantiles(np.abs(values), 0.5), high - low]).round(1).tolist()
    return {"log_size": size, "log_spread": spread}


def _round_centre(low: float, high: float) -> float:
    if not 0 < (high - low) * _FLATTENED < abs(low):
        return 0.0
    return round((low + high) / 2, -math.ceil(math.log10(high - low)) - 1)


def offset(values: NDArray[Any], least: int, bounds: Sequence[float] = ()) -> float:
    """A round number near values that float32 would flatten, or else 0. With too few values, `bounds` decide."""
    values = values[~np.isnan(values) & (values != 0)]
    if len(values) < least:
        return _round_centre(*bounds) if bounds else 0.0
    return _round_centre(*_quantiles(values, 0.1, 0.9))


def date_limits(days: NDArray[Any], least: int) -> tuple[float, ...]:
    """Give round days near the first and the last. They never go by the outermost rows, whose dates would show."""
    days = days[~np.isnan(days)]
    if len(days) < least:
        return ()
    outside = min(least / len(days), 0.2)  # the share of the rows beyond each end
    first, last = _quantiles(days, outside, 1 - outside)
    margin = (last - first) * outside / (1 - 2 * outside)  # where those rows would end, if dates came evenly
    step = 2.0 ** math.floor(math.log2(max((last - first) / _DATE_STEPS, 1)))
    return step * math.floor((first - margin) / step), step * math.ceil((last + margin) / step)


def category_sizes(cells: NDArray[Any]) -> Counter[str]:
    """In lower case. These stay at the party."""
    sizes: Counter[str] = Counter()
    for spelling, count in Counter(cells[cells != ""]).items():
        sizes[spelling.lower()] += count
    return sizes


def common_categories(cells: NDArray[Any], least: int) -> tuple[str, ...]:
    """Those with `least` rows. There are none if they are many, or hold too few of the rows to be compared."""
    sizes = category_sizes(cells)
    common = sorted(category for category, size in sizes.items() if size >= least)
    is_telling = len(common) <= MOST_COMMON_CATEGORIES and sum(map(sizes.__getitem__, common)) > sizes.total() / 2
    return tuple(common) if is_telling and max(map(len, common)) <= limits.LABEL_CHARACTERS else ()


def rare_share(cells: NDArray[Any], least: int, common: int, most: int) -> float:
    """The share of rows whose category has under `common` rows or is not among the `most` largest, or more."""
    sizes = sorted(category_sizes(cells).values(), reverse=True)
    rare = sum(size for rank, size in enumerate(sizes) if size < common or rank >= most)
    return min(1.0, 2.0 ** math.ceil(math.log2(max(rare, least) / len(cells)))) if rare else 0.0

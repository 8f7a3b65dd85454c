"""Telling recordings over time from pictures. Both come as arrays of three or four dimensions."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hmr_common import limits
from hmr_common.errors import InputError

_SAMPLE = 32
_THINNEST = 4  # no model here reads an image with a shorter side
_FEW_CHANNELS = 16
_ELONGATED, _VERY_ELONGATED = 4, 16  # the long side, in short sides
_CLEAR_CORRELATION = 0.4


def sample_places(count: int) -> NDArray[np.intp]:
    """A few places, spread over that many."""
    return np.unique(np.linspace(0, count - 1, min(count, _SAMPLE)).astype(np.intp))


def pattern(values: NDArray[Any], axis: int) -> float:
    """The covariance of values that are one or two steps apart along that axis, whichever is larger in size.

    It is near 0 for noise. For a wave of any frequency w it is at least half the variance: max(|cos w|, |cos 2w|).
    """
    lines = np.moveaxis(values, axis, 0)
    return max(abs(float(np.mean(lines[lag:] * lines[:-lag]))) for lag in (1, 2))


def _correlations(sample: NDArray[Any]) -> tuple[float, float]:
    """How alike neighbours are along the long side, and across it. A recording's channels each go their own way."""
    along, across = (1, 2) if sample.shape[1] > sample.shape[2] else (2, 1)
    values = np.nan_to_num(sample.astype(np.float64), posinf=0, neginf=0)
    values -= values.mean(axis=along, keepdims=True)
    values /= values.std(axis=along, keepdims=True).clip(1e-30)  # channels may have different units
    return pattern(values, along), pattern(values, across)


def _is_doubtful(images: NDArray[Any], pixel_range: Sequence[float], rows_alone: bool) -> bool:
    short, long = sorted(images.shape[1:3])
    if short <= _THINNEST:
        return bool(long > _ELONGATED * short * (2 if short == _THINNEST else 1))
    if images.dtype == np.uint8 or long < 2 * short or not len(images):
        return False
    sample = images[sample_places(len(images))]
    is_thin, is_signed = short < _FEW_CHANNELS, bool(np.less(pixel_range if rows_alone else sample, 0).any())
    if long > _VERY_ELONGATED * short and (is_thin or is_signed):
        return True
    is_suspect = bool(long >= _ELONGATED * short and is_thin and is_signed)
    if rows_alone:
        return is_suspect
    along, across = _correlations(sample)
    return along - across > _CLEAR_CORRELATION or (is_suspect and across < _CLEAR_CORRELATION)


def refuse_signals(
    images: NDArray[Any], shape: tuple[int, ...], pixel_range: Sequence[float], rows_alone: bool, source: object
) -> None:
    """Stop at an array that is unlikely to hold pictures. `images` is from `as_images`, and `shape` is as stored.

    With `rows_alone` only the shape, the type and the stated range count, so that no row can stop the party.
    """
    if not _is_doubtful(images, pixel_range, rows_alone):
        return
    time = 1 + int(np.argmax(shape[1:]))
    size = [min(max(side, _THINNEST), limits.IMAGE_SIDE) for side in images.shape[1:3]]
    raise InputError(
        f"{source}: arrays of {' x '.join(map(str, shape[1:]))} look like signals, and HMR would take them for images "
        f"and shrink them. Give a table instead, with at most {limits.COLUMNS:,} columns: their spectrum, "
        f"`scipy.signal.welch(x, axis={time})[1].reshape(len(x), -1)`, or if they are aligned in time, "
        f"`x.reshape(len(x), -1)`. If they are pictures, set `image_size = {size}`, or give --image-size"
    )

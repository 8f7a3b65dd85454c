"""From an image file or an array to 8-bit pixels.

An image is deep if it has more than 8 bits a value. Nothing in it says which values are black and white, so the
parties agree on a range, and the model keeps it.
"""

import base64
import io
import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

from hmr_common import deadlines, limits
from hmr_common.data.readers.other_formats import refuse_known
from hmr_common.errors import InputError
from hmr_common.schema import ImageShape

Pixels = NDArray[np.uint8]
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
_TURNS = {  # by EXIF orientation
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_MOST_CLIPPED = 0.5  # of an image's pixels. A range may well cut off the background, but not most of the picture.


class Upload(io.BytesIO):
    """An image file that is only in memory."""

    def __init__(self, content: bytes, source: str) -> None:
        super().__init__(content)
        self._source = source

    def __str__(self) -> str:
        return self._source

    def read(self, size: int | None = -1, /) -> bytes:
        """Pillow decodes a block at a time, so this is where it can be stopped."""
        deadlines.check()
        return super().read(size)

    @staticmethod
    def decoded(text: object, source: str) -> "Upload":
        """From base64, which may be part of a `data:` URL."""
        try:
            if isinstance(text, str):
                return Upload(base64.b64decode("".join(text.rpartition(";base64,")[2].split()), validate=True), source)
        except ValueError:
            pass
        raise InputError(f"{source}: send the bytes of an image file, as base64")


@contextmanager
def opened(path: Path | Upload) -> Iterator[Image.Image]:
    too_large = InputError(f"{path} has over {limits.IMAGE_PIXELS:,} pixels, which is the limit")
    try:
        with warnings.catch_warnings(action="ignore"):
            image = Image.open(path, formats=_FORMATS)
    except Image.DecompressionBombError:
        raise too_large from None
    except Exception:  # Pillow lets through whatever a damaged file causes
        if isinstance(path, Path):
            refuse_known(path)
        raise InputError(f"{path} cannot be read as an image; mend or remove it") from None
    with image:
        if image.width * image.height > limits.IMAGE_PIXELS:
            raise too_large
        try:
            yield image
        except InputError:
            raise
        except Exception as error:
            raise InputError(f"{path} is damaged ({error}); mend or remove it") from None


def turn_of(image: Image.Image) -> Image.Transpose | None:
    """What sets the image upright. Pillow's own `exif_transpose` writes all the tags again, and fails on odd ones."""
    with warnings.catch_warnings(action="ignore"):
        return _TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))


def is_deep(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def as_images(x: Any, source: object) -> NDArray[Any]:
    """(n, height, width, channels), from any usual arrangement."""
    x = np.asarray(x)
    if x.ndim not in (3, 4) or x.dtype.kind not in "uifb" or 0 in x.shape[1:]:
        raise InputError(f"{source}: images must be numbers of shape (n, height, width[, channels]), not {x.shape}")
    if x.ndim == 3:
        x = x[..., None]
    elif x.shape[3] > 4 and x.shape[1] <= 4:
        x = x.transpose(0, 2, 3, 1)
    if x.shape[3] > 4:
        raise InputError(f"{source}: images have at most 4 channels, not {x.shape[3]}")
    return np.asarray(x)


def extremes(values: NDArray[Any], source: object) -> tuple[float, float]:
    low, high = (float(values.min()), float(values.max())) if values.size else (0.0, 0.0)
    if not math.isfinite(high - low):
        raise InputError(f"{source} has pixels that are not finite numbers; replace them")
    return low, high


def usual_range(values: NDArray[Any], source: object) -> tuple[float, float] | None:
    """0 to 1 for floats or 0 to 255, whichever holds the values. None if neither does."""
    low, high = extremes(values, source)
    if low < 0 or high > 255:
        return None
    return (0, 1) if values.dtype.kind in "fb" and high <= 1 else (0, 255)


def rough_range(each: Sequence[tuple[float, float]], least: int) -> tuple[float, float]:
    """A range for images with those extremes. It is published, so no fewer than `least` images may decide an end."""
    lows, highs = np.sort(each, axis=0).T
    if len(each) >= least and (low := lows[least - 1]) < (high := highs[-least]):
        step = 2.0 ** math.floor(math.log2(high - low) - 2)  # a quarter to an eighth of the range
        return math.floor(low / step) * step, math.ceil(high / step) * step
    # Too few to say more than how many bits the values take.
    size = 2.0 ** math.ceil(math.log2(max(-lows[0], highs[-1], 1)))
    return -size if lows[0] < 0 else 0.0, size


class Fitting:
    """Puts one source's images in the agreed form, and counts what that loses. If `lenient`, no count stops it."""

    def __init__(self, shape: ImageShape, source: object, lenient: bool = False) -> None:
        self.shape, self._source, self._lenient = shape, source, lenient
        self._count = self._spoilt = self._paged = 0

    def _scaled(self, values: NDArray[Any], ends: Sequence[float]) -> Pixels:
        low, high = ends
        scaled = np.rint((values.astype(np.float64) - low) * (255 / (high - low)))
        pixels = scaled.clip(0, 255).astype(np.uint8)
        flattened = pixels.min() == pixels.max() and values.min() != values.max()
        self._spoilt += bool(flattened or (pixels != scaled).mean() > _MOST_CLIPPED)
        return np.asarray(pixels)

    def _range_for(self, values: NDArray[Any]) -> Sequence[float]:
        """Without an agreed range, as for a model of 8-bit images, a deep image is taken to use all of its 16 bits."""
        usual = usual_range(values, self._source)
        return self.shape.pixel_range or usual or (0, 255 if values.dtype.kind == "f" else 65535)

    def _plain(self, image: Image.Image) -> Image.Image:
        self._count += 1
        if image.mode == "LAB":  # Pillow converts it to nothing else
            image = image.convert("RGB")
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        return image.convert("L" if self.shape.channels == 1 else "RGB")

    def of_file(self, path: Path | Upload) -> Image.Image:
        """In 8 bits and the agreed colours, at its own size."""
        with opened(path) as file:
            self._paged += getattr(file, "is_animated", False) and file.format != "MPO"  # a camera's preview
            file.load()  # which turns a TIFF, and takes its tag away
            turn = turn_of(file)
            image = file.copy() if turn is None else file.transpose(turn)
            if is_deep(image):
                values = np.asarray(image)
                extremes(values, path)
                is_16_bits = image.mode.startswith("I;16") and not self.shape.pixel_range
                image = Image.fromarray(self._scaled(values, (0, 65535) if is_16_bits else self._range_for(values)))
            return self._plain(image)

    def of_one(self, picture: Path | Upload | NDArray[Any]) -> Image.Image:
        """Likewise, from a file or from one image of `as_images`."""
        if isinstance(picture, Path | Upload):
            return self.of_file(picture)
        pixels = picture if picture.dtype == np.uint8 else self._scaled(picture, self._range_for(picture))
        return self._plain(Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels))

    def resized(self, image: Image.Image) -> Pixels:
        shape = self.shape
        resized = image.resize((shape.width, shape.height), Image.Resampling.BILINEAR)
        return np.asarray(resized).reshape(shape.height, shape.width, shape.channels)

    def finish(self, notes: list[str]) -> None:
        if self._paged:
            notes.append(f"{self._source}: {self._paged} file(s) have several pages or frames; only the first is used")
        if not self._spoilt:
            return
        ends = " to ".join(f"{end:g}" for end in self.shape.pixel_range) or "that of 8-bit images"
        text = (
            f"{self._source}: {self._spoilt} of {self._count} image(s) become blank, or lie mostly outside the range "
            f"of pixel values ({ends}). Rescale them, or train with another --pixel-range"
        )
        if self._spoilt > self._count / 2 and not self._lenient:
            raise InputError(text)
        notes.append(text)

"""Images from folders, single files, .npz files and arrays. Only pixels are kept: no metadata, no names."""

import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import median_low
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps

from hmr_common import limits
from hmr_common.data.dataset import Dataset, Query, check_labels, clean_labels
from hmr_common.data.npz import load_npz
from hmr_common.errors import InputError, listing
from hmr_common.rows import PIXELS, Rows
from hmr_common.schema import ImageShape, Profile, Schema
from hmr_common.settings import PartySettings, Reading

_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
_SUFFIXES = {".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".pgm", ".ppm", ".pbm"}
_GREY_MODES = {"1", "L", "LA", "I", "F", "I;16", "I;16B", "I;16L"}
_BATCH = 512


def _open(path: Path) -> Image.Image:
    too_large = InputError(f"{path} has over {limits.IMAGE_PIXELS:,} pixels, which is the limit")
    try:
        with warnings.catch_warnings(action="ignore"):
            image = Image.open(path, formats=_FORMATS)
    except Image.DecompressionBombError:
        raise too_large from None
    except (OSError, ValueError):
        raise InputError(f"{path} cannot be read as an image; mend or remove it") from None
    if image.width * image.height > limits.IMAGE_PIXELS:
        image.close()
        raise too_large
    return image


def _fit(image: Image.Image, shape: ImageShape) -> NDArray[np.uint8]:
    if image.mode.startswith(("I", "F")):
        values = np.asarray(image)
        full = 65535 if image.mode != "F" and (image.mode != "I" or values.max() > 255) else _full_scale(values)
        image = Image.fromarray(np.clip(np.rint(values * (255 / full)), 0, 255).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image = image.convert("L" if shape.channels == 1 else "RGB")
    resized = image.resize((shape.width, shape.height), Image.Resampling.BILINEAR)
    return np.asarray(resized).reshape(shape.height, shape.width, shape.channels)


def _decode(path: Path, shape: ImageShape) -> NDArray[np.uint8]:
    with _open(path) as image:
        try:
            return _fit(ImageOps.exif_transpose(image), shape)
        except (OSError, ValueError, SyntaxError) as error:
            raise InputError(f"{path} is damaged ({error}); mend or remove it") from None


def _full_scale(values: NDArray[Any]) -> int:
    if values.dtype.kind in "fb" and values.max(initial=0) <= 1:
        return 1
    return 65535 if values.dtype == np.uint16 and values.max(initial=0) > 255 else 255


def as_pixels(x: Any, source: object) -> NDArray[np.uint8]:
    """(n, height, width, channels) in 8 bits, from any usual arrangement and range."""
    x = np.asarray(x)
    if x.ndim not in (3, 4) or x.dtype.kind not in "uifb" or 0 in x.shape[1:]:
        raise InputError(f"{source}: images must be numbers of shape (n, height, width[, channels]), not {x.shape}")
    if x.ndim == 3:
        x = x[..., None]
    elif x.shape[3] > 4 and x.shape[1] <= 4:
        x = x.transpose(0, 2, 3, 1)
    if x.shape[3] > 4:
        raise InputError(f"{source}: images have at most 4 channels, not {x.shape[3]}")
    if x.dtype == np.uint8:
        return np.asarray(x)
    full = _full_scale(x)
    if not (x.min(initial=0) >= 0 and x.max(initial=0) <= full):
        raise InputError(f"{source}: pixels must lie in 0..255, or in 0..1 as floats; rescale them")
    pixels = np.empty(x.shape, np.uint8)
    for start in range(0, len(x), _BATCH):
        pixels[start : start + _BATCH] = np.rint(x[start : start + _BATCH] * (255 / full))
    return pixels


def _fit_all(pixels: NDArray[np.uint8], shape: ImageShape) -> NDArray[np.uint8]:
    if pixels.shape[1:] == (shape.height, shape.width, shape.channels):
        return pixels
    return np.stack([_fit(Image.fromarray(one[..., 0] if one.shape[2] == 1 else one), shape) for one in pixels])


def image_files(folder: Path, notes: list[str]) -> list[Path]:
    visible = [
        path
        for path in sorted(folder.rglob("*"))
        if path.is_file() and not any(part.startswith((".", "__MACOSX")) for part in path.relative_to(folder).parts)
    ]
    if strays := [path.name for path in visible if path.suffix.lower() not in _SUFFIXES]:
        notes.append(f"{folder}: skipped {len(strays)} file(s) that are not images: {listing(strays, 3)}")
    if not (files := [path for path in visible if path.suffix.lower() in _SUFFIXES]):
        raise InputError(f"{folder} holds no images; a folder of data holds class/image files")
    return files


def _clean(spellings: Sequence[str] | NDArray[Any], reading: Reading, source: Path, notes: list[str]) -> NDArray[Any]:
    distinct, index = np.unique(np.asarray(spellings, str), return_inverse=True)
    return clean_labels(distinct.tolist(), reading, [], str(source), notes)[index]


def _folder_labels(folder: Path, files: list[Path]) -> list[str]:
    return [parts[0] if len(parts := path.relative_to(folder).parts) > 1 else "" for path in files]


class Images(Dataset):
    def __init__(self, settings: PartySettings, notes: list[str]) -> None:
        path = settings.data
        if settings.policy.consent_column or settings.policy.withhold:
            raise InputError(f"{path} holds images, which have no columns for `consent_column` or `withhold`")
        self._size, self._text_labels = settings.image_size, False
        self._pixels: NDArray[np.uint8] | None = None
        if path.is_dir():
            files = image_files(path, notes)
            labels = _clean(_folder_labels(path, files), settings, path, notes)
            sources = np.array([file.relative_to(path).as_posix() for file in files], object)
        else:
            x, y = load_npz(path, labelled=True)
            assert y is not None
            self._text_labels = y.dtype.kind in "SU"
            labels, sources = _clean(y, settings, path, notes), np.arange(len(x)) + 1
            self._pixels = as_pixels(x, path) if (labels != "").all() else as_pixels(x, path)[labels != ""]
        if unlabelled := int((labels == "").sum()):
            notes.append(f"{path}: left out {unlabelled} image(s) with no label or class folder")
        self.labels, self.sources = labels[labels != ""], sources[labels != ""]
        check_labels(self.labels, str(path))
        self.consent = np.ones(len(self.labels), bool)
        self._files = [path / source for source in self.sources] if path.is_dir() else []

    def _natural_shapes(self) -> Iterator[tuple[int, int, bool]]:
        if self._pixels is not None:
            yield self._pixels.shape[1], self._pixels.shape[2], self._pixels.shape[3] > 2
        for path in self._files:
            with _open(path) as image:
                turned = "exif" in image.info and image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
                height, width = image.size if turned else image.size[::-1]
                yield height, width, image.mode not in _GREY_MODES

    def profile(self, party: str) -> Profile:
        heights, widths, colours = zip(*self._natural_shapes(), strict=True)
        natural = median_low(heights), median_low(widths)
        shrink = min(1.0, limits.IMAGE_SIDE / max(natural))
        height, width = self._size or (max(4, round(side * shrink)) for side in natural)
        shape = ImageShape(height=height, width=width, channels=3 if any(colours) else 1)
        return Profile(
            party=party,
            rows=len(self.labels),
            classes=self.classes,
            image=shape,
            image_size_fixed=bool(self._size),
            text_labels=self._text_labels,
        )

    def rows(self, schema: Schema) -> Rows:
        assert schema.image
        if self._pixels is not None:
            return Rows({PIXELS: _fit_all(self._pixels, schema.image)})
        return Rows({PIXELS: np.stack([_decode(path, schema.image) for path in self._files])})


def image_queries(
    data: Path | Any, shape: ImageShape, reading: Reading, labelled: bool, notes: list[str]
) -> Iterator[Query]:
    files: list[Path] = []
    x, y = data, None
    if isinstance(data, Path) and data.suffix.lower() == ".npz":
        x, y = load_npz(data, labelled)
    elif isinstance(data, Path) and data.is_dir():
        files = image_files(data, notes)
        y = np.array(_folder_labels(data, files))
    elif isinstance(data, Path):
        if not data.exists():
            raise InputError(f"cannot read {data}: No such file or directory")
        files = [data]
    if labelled and y is None:
        raise InputError(f"{data} has no labels; give a folder of class/image files or an .npz with `y`")
    labels = _clean(y, reading, data, notes) if labelled and y is not None else None
    pixels = None if files else as_pixels(x, data if isinstance(data, Path) else "the array")
    for start in range(0, len(files if pixels is None else pixels), _BATCH):
        part = slice(start, start + _BATCH)
        batch = np.stack([_decode(f, shape) for f in files[part]]) if pixels is None else _fit_all(pixels[part], shape)
        kept = {"file": [str(file) for file in files[part]]} if files else {}
        yield Query(Rows({PIXELS: batch}), None if labels is None else labels[part], kept)

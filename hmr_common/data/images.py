"""Images from folders, single files, .npz files and arrays. Only pixels are kept: no metadata, no names."""

from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from statistics import median_low
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

from hmr_common import limits
from hmr_common.data import pixels
from hmr_common.data.dataset import Dataset, Query, check_labels, clean_labels
from hmr_common.data.embedding import Embedding
from hmr_common.data.image_files import folder_labels, image_files
from hmr_common.data.npz import load_npz
from hmr_common.data.pixels import Fitting
from hmr_common.errors import InputError
from hmr_common.rows import PIXELS, Rows, key_of
from hmr_common.schema import ImageShape, Profile, Schema
from hmr_common.settings import PartySettings, Reading

_BATCH = 512
_PHOTO_SIDE = 96  # three times what a network here would see
Pictures = NDArray[Any] | list[Path]


def _clean(spellings: Sequence[str] | NDArray[Any], reading: Reading, source: Path, notes: list[str]) -> NDArray[Any]:
    distinct, index = np.unique(np.asarray(spellings, str), return_inverse=True)
    return clean_labels(distinct.tolist(), reading, [], str(source), notes)[index]


def _fitted(pictures: Pictures, fitting: Fitting, notes: list[str]) -> Iterator[Image.Image]:
    images = map(fitting.of_file, pictures) if isinstance(pictures, list) else fitting.of_array(pictures)
    for number, image in enumerate(images, 1):
        if number == len(pictures):
            fitting.finish(notes)
        yield image


def _batches(
    pictures: Pictures, shape: ImageShape, source: object, notes: list[str], embedding: Embedding | None = None
) -> Iterator[Rows]:
    agreed = shape.height, shape.width, shape.channels
    fitting = Fitting(shape.but(channels=3) if embedding else shape, source)
    images = _fitted(pictures, fitting, notes)
    for start in range(0, len(pictures), _BATCH):
        batch = pictures[start : start + _BATCH]
        if embedding:
            yield embedding.of_images(islice(images, _BATCH), len(batch))
        elif isinstance(batch, np.ndarray) and batch.dtype == np.uint8 and batch.shape[1:] == agreed:
            yield Rows({PIXELS: batch})
        else:
            yield Rows({PIXELS: np.stack([fitting.resized(image) for image in islice(images, _BATCH)])})


class Images(Dataset):
    def __init__(self, settings: PartySettings, notes: list[str]) -> None:
        path = settings.data
        if settings.policy.consent_column or settings.policy.withhold:
            raise InputError(f"{path} holds images, which have no columns for `consent_column` or `withhold`")
        self._settings, self._notes, self._text_labels = settings, notes, False
        self._pictures: Pictures
        if path.is_dir():
            files = image_files(path, notes)
            labels = _clean(folder_labels(path, files, notes), settings, path, notes)
            sources = np.array([file.relative_to(path).as_posix() for file in files], object)
            self._pictures = [path / source for source in sources[labels != ""]]
        else:
            x, y = load_npz(path, labelled=True, notes=notes)
            assert y is not None
            self._text_labels, x = y.dtype.kind in "SU", pixels.as_images(x, path)
            labels, sources = _clean(y, settings, path, notes), np.arange(len(x)) + 1
            self._pictures = x if (labels != "").all() else x[labels != ""]
        if unlabelled := int((labels == "").sum()):
            notes.append(f"{path}: left out {unlabelled} image(s) with no label or class folder")
        self.labels, self.sources = labels[labels != ""], sources[labels != ""]
        check_labels(self.labels, str(path))
        self.consent = np.ones(len(self.labels), bool)

    def _survey(self) -> tuple[list[tuple[int, int, bool]], list[tuple[float, float]]]:
        """Each image's height, width and whether it has colour, and the extremes of each deep one."""
        x, source = self._pictures, self._settings.data
        if not isinstance(x, list):
            deep = x.dtype != np.uint8 and pixels.usual_range(x, source) is None
            return [(x.shape[1], x.shape[2], x.shape[3] > 2)], [pixels.extremes(one, source) for one in x if deep]
        shapes, extremes = [], []
        for path in x:
            with pixels.opened(path) as image:
                turned = "exif" in image.info and image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
                height, width = image.size if turned else image.size[::-1]
                shapes.append((height, width, not pixels.is_deep(image) and image.mode not in ("1", "L", "LA")))
                extremes += [pixels.extremes(np.asarray(image), path)] if pixels.is_deep(image) else []
        return shapes, extremes

    def profile(self, party: str) -> Profile:
        settings, (shapes, extremes) = self._settings, self._survey()
        heights, widths, colours = zip(*shapes, strict=True)
        natural = median_low(heights), median_low(widths)
        shrink = min(1.0, limits.IMAGE_SIDE / max(natural))
        height, width = settings.image_size or (max(4, round(side * shrink)) for side in natural)
        if min(natural) >= _PHOTO_SIDE and any(colours) and not (settings.encoder or settings.image_size):
            self._notes.append(
                f"{settings.data}: the images are shrunk from about {natural[1]}x{natural[0]} pixels to at most 32 "
                "a side. For photographs, a pretrained encoder does far better: try --encoder facebook/dinov2-small"
            )
        found = pixels.rough_range(extremes, settings.policy.min_summary_rows) if extremes else ()
        ends = settings.pixel_range or found
        return Profile(
            party=party,
            rows=len(self.labels),
            classes=self.classes,
            image=ImageShape(height=height, width=width, channels=3 if any(colours) else 1, pixel_range=ends),
            image_size_fixed=bool(settings.image_size),
            text_labels=self._text_labels,
        )

    def rows(self, schema: Schema) -> Rows:
        assert schema.image
        x, shape = self._pictures, (len(self.labels), schema.image.height, schema.image.width, schema.image.channels)
        if not isinstance(x, list) and x.dtype == np.uint8 and x.shape == shape:
            return Rows({PIXELS: x})  # without a copy
        return Rows.join(list(_batches(x, schema.image, self._settings.data, self._notes)))

    def embedded(self, schema: Schema, embedding: Embedding) -> tuple[Rows, NDArray[Any]]:
        """The images' vectors, and a hash of each image."""
        assert schema.image
        fitting, keys = Fitting(schema.image.but(channels=3), self._settings.data), []

        def hashed(image: Image.Image) -> Image.Image:
            keys.append(key_of(image.tobytes()))
            return image

        images = map(hashed, _fitted(self._pictures, fitting, self._notes))
        return embedding.of_images(images, len(self.labels)), np.array(keys, np.uint64)


def image_queries(
    data: Path | Any,
    shape: ImageShape,
    reading: Reading,
    labelled: bool,
    notes: list[str],
    embedding: Embedding | None = None,
) -> Iterator[Query]:
    files: list[Path] = []
    x, y = data, None
    if isinstance(data, Path) and data.suffix.lower() == ".npz":
        x, y = load_npz(data, labelled, notes, split="test")
    elif isinstance(data, Path) and data.is_dir():
        files = image_files(data, notes)
        y = np.array(folder_labels(data, files, notes)) if labelled else None
    elif isinstance(data, Path):
        if not data.exists():
            raise InputError(f"cannot read {data}: No such file or directory")
        files = [data]
    if labelled and y is None:
        raise InputError(f"{data} has no labels; give a folder of class/image files or an .npz with `y`")
    labels = _clean(y, reading, data, notes) if labelled and y is not None else None
    source = data if isinstance(data, Path) else "the array"
    for number, batch in enumerate(_batches(files or pixels.as_images(x, source), shape, source, notes, embedding)):
        part = slice(number * _BATCH, (number + 1) * _BATCH)
        kept = {"file": [str(file) for file in files[part]]} if files else {}
        yield Query(batch, None if labels is None else labels[part], kept)

"""Images from folders, single files, .npz files and arrays. Only pixels are kept: no metadata, no names."""

from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from statistics import median_low
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

from hmr_common import deadlines, limits
from hmr_common.data.arrays import dimensions
from hmr_common.data.dataset import IMAGE_KEY, Dataset, Query, Request, source_of
from hmr_common.data.embedding import Embedding
from hmr_common.data.images import pictures, pixels, signals
from hmr_common.data.images.image_files import image_files
from hmr_common.data.images.pixels import Fitting, Upload
from hmr_common.data.labels import LabelPlan, check_labels, guessed_labels
from hmr_common.data.readers.opening import note_unused
from hmr_common.errors import InputError
from hmr_common.rows import PIXELS, Rows, key_of
from hmr_common.schema import ImageShape, Profile, Schema
from hmr_common.settings import PartySettings, Reading

_BATCH = 512
_PHOTO_SIDE = 96  # three times what a network here would see
_MOST_LOST = 0.35  # Grey photographs lose up to about 0.25, and a wave that is wiped out loses 0.5 or more.
Pictures = NDArray[Any] | list[Path] | list[Upload]


def readable(pictures: Pictures, source: object, notes: list[str]) -> NDArray[np.bool_]:
    """Which images can be read, for a run that no single image may stop."""
    fitting, found = Fitting(ImageShape(height=4, width=4, channels=3), source), np.ones(len(pictures), bool)
    for place, picture in enumerate(pictures):
        try:
            fitting.of_one(picture)
        except InputError as error:
            notes.append(f"left out an image: {error}")
            found[place] = False
    return found


def fitted(pictures: Pictures, fitting: Fitting, notes: list[str]) -> Iterator[Image.Image]:
    for number, picture in enumerate(pictures, 1):
        deadlines.check()
        image = fitting.of_one(picture)
        if number == len(pictures):
            fitting.finish(notes)
        yield image


def _pattern_lost(image: Image.Image, shape: ImageShape) -> float:
    """The share of the image's variance that resizing loses and that is not noise."""
    if min(image.size) < 3 or (image.width <= shape.width and image.height <= shape.height):
        return 0.0
    grey = image.convert("F")
    small = grey.resize((shape.width, shape.height), Image.Resampling.BILINEAR)
    lost = np.asarray(grey) - np.asarray(small.resize(grey.size, Image.Resampling.BILINEAR))
    variance = max(float(np.var(np.asarray(grey))), 1.0)
    return max(signals.pattern(lost, 0), signals.pattern(lost, 1)) / variance


def note_lost_detail(pictures: Pictures, shape: ImageShape, settings: PartySettings, notes: list[str]) -> None:
    """Say so if a size that the party did not choose wipes out much of what a sample of its images shows."""
    if settings.image_size or not len(pictures):
        return
    fitting, losses, sizes = Fitting(shape, settings.data), [], []
    for place in signals.sample_places(len(pictures)):
        image = fitting.of_one(pictures[place])
        losses.append(_pattern_lost(image, shape))
        sizes.append((image.height, image.width))
    if np.quantile(losses, 0.75) > _MOST_LOST:  # the detail may be what marks one class
        height, width = median_low(sizes)
        notes.append(
            f"{settings.data}: the images are shrunk from about {height}x{width} pixels to "
            f"{shape.height}x{shape.width}, which wipes out much of their detail. If that tells the classes apart, "
            "give a larger --image-size"
        )


def _batches(
    pictures: Pictures, fitting: Fitting, notes: list[str], embedding: Embedding | None = None
) -> Iterator[Rows]:
    agreed = fitting.shape.height, fitting.shape.width, fitting.shape.channels
    images = fitted(pictures, fitting, notes)
    for start in range(0, len(pictures), _BATCH):
        batch = pictures[start : start + _BATCH]
        if embedding:
            yield embedding.of_images(islice(images, _BATCH), len(batch))
        elif isinstance(batch, np.ndarray) and batch.dtype == np.uint8 and batch.shape[1:] == agreed:
            yield Rows({PIXELS: batch})
        else:
            yield Rows({PIXELS: np.stack([fitting.resized(image) for image in islice(images, _BATCH)])})


class Images(Dataset):
    is_for_own_model = False  # which has a say in the size

    def __init__(self, settings: PartySettings, notes: list[str]) -> None:
        path = settings.data
        self._settings, self._notes = settings, notes
        self._are_photographs = False  # `profile` finds out, and has a note of its own on shrinking those
        found = pictures.of_party(settings, notes, False)
        labels = guessed_labels(found.spellings, settings, (), False, notes)
        if unlabelled := int((labels == "").sum()):
            notes.append(f"{path}: left out {unlabelled} image(s) with no label or class folder")
        found = found.only(labels != "")
        self.labels, self.sources, self.groups = labels[labels != ""], found.sources, found.groups
        self._pictures, self._label, self._text_labels = found.each, found.label, found.text_labels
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
        self._size = [max(4, round(side * shrink)) for side in natural]
        height, width = settings.image_size or self._size
        self._are_photographs = min(natural) >= _PHOTO_SIDE and any(colours) and not self.is_for_own_model
        if self._are_photographs and not (settings.encoder or settings.image_size):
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
            label=self._label,
            text_labels=self._text_labels,
        )

    def rows(self, schema: Schema) -> Rows:
        assert schema.image
        x, shape = self._pictures, (len(self.labels), schema.image.height, schema.image.width, schema.image.channels)
        if not isinstance(x, list) and x.dtype == np.uint8 and x.shape == shape:
            return Rows({PIXELS: x})  # without a copy
        if not self._are_photographs:
            note_lost_detail(x, schema.image, self._settings, self._notes)
        return Rows.join(list(_batches(x, Fitting(schema.image, self._settings.data), self._notes)))

    def unshrunk(self, sources: NDArray[Any], shape: ImageShape) -> Rows:
        """Read those images again, in the agreed colours and at the size that most of them have."""
        place_of = {source: place for place, source in enumerate(self.sources.tolist())}
        fitting = Fitting(shape.but(height=self._size[0], width=self._size[1]), self._settings.data)
        pictures = (self._pictures[place_of[source]] for source in sources.tolist())
        return Rows({PIXELS: np.stack([fitting.resized(fitting.of_one(picture)) for picture in pictures])})

    def embedded(self, schema: Schema, embedding: Embedding) -> tuple[Rows, NDArray[Any]]:
        """The images' vectors, and a hash of each image."""
        assert schema.image
        fitting, keys = Fitting(schema.image.but(channels=3), self._settings.data), []

        def hashed(image: Image.Image) -> Image.Image:
            keys.append(key_of(image.tobytes()))
            return image

        images = map(hashed, fitted(self._pictures, fitting, self._notes))
        return embedding.of_images(images, len(self.labels)), np.array(keys, np.uint64)


def _to_predict_for(
    data: Any, schema: Schema, reading: Reading, labelled: bool, notes: list[str]
) -> tuple[Pictures, list[str]]:
    """The images, and their labels as written if those are asked for."""
    if isinstance(data, Request):
        cells = (next(iter(row.values())) for row in data.rows)
        source = f"{source_of(data)}, row {{}}, column {IMAGE_KEY!r}"
        return [Upload.decoded(cell, source.format(number)) for number, cell in enumerate(cells, 1)], []
    if isinstance(data, Path) and data.is_dir() and labelled:
        listed = reading.but(label=reading.label or schema.label or None)
        found = pictures.in_folder(data, listed, notes)
        pictures.note_table_flags(reading, data, notes, has_list=bool(found.label))
        return found.each, found.spellings
    pictures.note_table_flags(reading, data if isinstance(data, Path) else "the array", notes)
    if isinstance(data, Path) and data.suffix.lower() == ".npz":
        found = pictures.in_archive(data, notes, labelled, split="test")
        return found.each, found.spellings
    if isinstance(data, Path) and not data.exists():
        raise InputError(f"cannot read {data}: No such file or directory")
    if labelled:
        raise InputError(f"{data} has no labels; give a folder of class/image files or an .npz with `y`")
    if isinstance(data, Path):
        return image_files(data, notes) if data.is_dir() else [data], []
    dimensions(data, "the images differ in size; give them one at a time, or as a folder of files")
    return pixels.as_images(data, "the array"), []


def image_queries(
    data: Path | Any,
    schema: Schema,
    reading: Reading,
    keep: Sequence[str],
    labelled: bool,
    notes: list[str],
    embedding: Embedding | None = None,
) -> Iterator[Query]:
    assert schema.image
    source = source_of(data) if isinstance(data, Path | Request) else "the array"
    if set(keep) - {"file"}:
        notes.append(f"{source} holds images, which have no columns, so --keep has no effect on it")
    note_unused(reading, [] if embedding else ["encoder"], "the model has no encoder", notes)
    pictures, spellings = _to_predict_for(data, schema, reading, labelled, notes)
    labels = LabelPlan(reading, classes=[*schema.classes, *schema.aliases]).read(spellings) if labelled else None
    fitting = Fitting(schema.image.but(channels=3) if embedding else schema.image, source)
    for number, batch in enumerate(_batches(pictures, fitting, notes, embedding)):
        part = slice(number * _BATCH, (number + 1) * _BATCH)
        kept = {"file": [str(file) for file in pictures[part]]} if isinstance(pictures, list) else {}
        yield Query(batch, None if labels is None else labels[part], kept)

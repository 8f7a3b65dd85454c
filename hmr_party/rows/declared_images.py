"""Images for a private run, at a size and in a range of values that no image has a say in."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from hmr_common.data.images import pictures
from hmr_common.data.images.image_set import fitted, note_lost_detail, readable
from hmr_common.data.images.pixels import Fitting
from hmr_common.data.labels import declared_labels
from hmr_common.errors import InputError
from hmr_common.kinds.image import DEFAULT_IMAGE_SIDE
from hmr_common.rows import PIXELS, Array, Rows, key_of
from hmr_common.schema import ImageShape, Schema
from hmr_common.settings import PartySettings
from hmr_party.rows.declared import Declared


class DeclaredImages(Declared):
    def __init__(self, settings: PartySettings, notes: list[str]) -> None:
        super().__init__(settings, notes)
        found, path = pictures.of_party(settings, notes, plainly=True), settings.data
        if not isinstance(found.each, list) and found.each.dtype != np.uint8 and not settings.pixel_range:
            dtype = found.each.dtype
            raise InputError(f"{path} holds {dtype} pixels; a private run needs their --pixel-range, such as 0,1")
        found = found.only(readable(found.each, path, notes))
        self._pictures, self.sources, self.groups = found.each, found.sources, found.groups
        self.labels = declared_labels(found.spellings, settings, (), False, notes)
        self._note_unused()
        height, width = settings.image_size or (DEFAULT_IMAGE_SIDE, DEFAULT_IMAGE_SIDE)
        shape = ImageShape(
            height=height, width=width, channels=3 if settings.encoder else 1, pixel_range=settings.pixel_range or ()
        )
        self.profile = self._begin_profile(images=True).but(
            image=shape, image_size_fixed=bool(settings.image_size), label=found.label
        )

    def rows(self, schema: Schema, folder: Path) -> tuple[Rows, Array]:
        assert schema.image
        fitting, keys = Fitting(schema.image, self._settings.data, lenient=True), []

        def images() -> Iterator[Image.Image]:
            for image in fitted(self._pictures, fitting, self._notes):
                keys.append(key_of(repr(image.size).encode() + image.tobytes()))
                yield image

        if schema.encoder:
            rows = self._embedding(folder).of_images(images(), len(self.labels))
        else:
            note_lost_detail(self._pictures, schema.image, self._settings, self._notes)
            shape = len(self.labels), schema.image.height, schema.image.width, schema.image.channels
            rows = Rows({PIXELS: np.array([fitting.resized(image) for image in images()], np.uint8).reshape(shape)})
        return rows, np.array(keys, np.uint64)

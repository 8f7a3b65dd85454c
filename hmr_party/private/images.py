"""Images for a private run, at a size and in a range of values that no image has a say in."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from hmr_common.data import pixels
from hmr_common.data.image_files import folder_labels, image_files
from hmr_common.data.npz import load_npz
from hmr_common.errors import InputError
from hmr_common.kinds.image import DEFAULT_IMAGE_SIDE
from hmr_common.rows import PIXELS, Array, Rows, key_of
from hmr_common.schema import ImageShape, Schema
from hmr_common.settings import PartySettings
from hmr_party.private import cells
from hmr_party.private.declared import Declared


class DeclaredImages(Declared):
    def __init__(self, settings: PartySettings, notes: list[str]) -> None:
        super().__init__(settings, notes)
        path = settings.data
        if settings.policy.consent_column or settings.policy.withhold:
            raise InputError(f"{path} holds images, which have no columns for `consent_column` or `withhold`")
        self._pictures: list[Path] | Array
        if path.is_dir():
            self._pictures = image_files(path, notes)
            spellings = folder_labels(path, self._pictures, notes)
            self.sources = np.array([file.relative_to(path).as_posix() for file in self._pictures], object)
        else:
            x, y = load_npz(path, labelled=True, notes=notes)
            if x.dtype != np.uint8 and not settings.pixel_range:
                raise InputError(f"{path} holds {x.dtype} pixels; a private run needs their --pixel-range, such as 0,1")
            self._pictures, spellings = pixels.as_images(x, path), np.asarray(y, str).tolist()
            self.sources = np.arange(len(x)) + 1
        self.labels = cells.labels(spellings, settings, (), False, notes)
        self._note_unused()
        height, width = settings.image_size or (DEFAULT_IMAGE_SIDE, DEFAULT_IMAGE_SIDE)
        shape = ImageShape(
            height=height, width=width, channels=3 if settings.encoder else 1, pixel_range=settings.pixel_range or ()
        )
        self.profile = self._begin_profile(images=True).but(image=shape, image_size_fixed=bool(settings.image_size))

    def _images(self, fitting: pixels.Fitting, mode: str, keys: list[int]) -> Iterator[Image.Image]:
        """An image that cannot be read loses its label, and a blank one takes its place."""
        for place, picture in enumerate(self._pictures):
            try:
                image = fitting.of_file(picture) if isinstance(picture, Path) else next(fitting.of_array(picture[None]))
            except InputError as error:
                self._notes.append(f"left out an image: {error}")
                image, self.labels[place] = Image.new(mode, (DEFAULT_IMAGE_SIDE, DEFAULT_IMAGE_SIDE)), ""
            keys.append(key_of(repr(image.size).encode() + image.tobytes()))
            yield image

    def rows(self, schema: Schema, folder: Path) -> tuple[Rows, Array]:
        assert schema.image
        keys: list[int] = []
        fitting = pixels.Fitting(schema.image, self._settings.data)
        images = self._images(fitting, "RGB" if schema.image.channels == 3 else "L", keys)
        if schema.encoder:
            rows = self._embedding(folder).of_images(images, len(self.labels))
        else:
            rows = Rows({PIXELS: np.stack([fitting.resized(image) for image in images])})
        try:
            fitting.finish(self._notes)
        except InputError as error:  # whether the party goes on must not turn on a count of its images
            self._notes.append(str(error))
        return rows, np.array(keys, np.uint64)

"""Slightly distorted copies of images, for a party that has few. They are made at home and stay there."""

import numpy as np

from hmr_common.rows import PIXELS, Rows

_STRETCH = np.array([[0.15, 0.2], [0.2, 0.15]])
_SHIFT = 0.075  # of a side


def distorted(rows: Rows, copies: int, rng: np.random.Generator) -> Rows:
    """Each image under that many small random affine maps. No flips: they change the meaning of a character."""
    from scipy.ndimage import affine_transform

    pixels = np.repeat(rows.inputs[PIXELS], copies, axis=0)
    sides = np.array(pixels.shape[1:3])
    centre = (sides - 1) / 2
    for image in pixels:
        matrix = np.eye(2) + rng.uniform(-1, 1, (2, 2)) * _STRETCH
        offset = centre - matrix @ centre + rng.uniform(-_SHIFT, _SHIFT, 2) * sides
        for plane in image.transpose(2, 0, 1):
            plane[:] = affine_transform(plane, matrix, offset, order=1, mode="nearest")
    return Rows({PIXELS: pixels})

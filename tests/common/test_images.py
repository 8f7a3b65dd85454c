from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from hmr import InputError
from hmr_common import limits
from hmr_common.agreement import agree
from hmr_common.data.reading import open_dataset
from hmr_common.settings import PartySettings

PICTURE = np.kron([[255, 0], [255, 255]], np.ones((16, 16))).astype(np.uint8)


def save(image, name, **options):
    Path("p", name).parent.mkdir(parents=True, exist_ok=True)
    image.save(Path("p", name), **options)


def read(path="p", **settings):
    notes = []
    images = open_dataset(PartySettings(name="p", data=Path(path), **settings), notes)
    return images, images.rows(agree([images.profile("p")])).inputs["pixels"], notes


def test_every_way_of_saving_a_picture_gives_the_same_pixels():
    picture, exif = Image.fromarray(PICTURE), Image.Exif()
    exif[0x0112] = 6
    save(picture, "a/grey.png")
    save(picture.convert("RGB").resize((100, 100)), "a/large.JPG")
    save(picture.convert("CMYK"), "a/print.jpeg")
    save(picture.convert("P"), "a/deep/palette.gif")
    save(Image.fromarray(PICTURE.astype(np.uint16) * 257), "b/sixteen bits.png")
    save(Image.fromarray(np.dstack([0 * PICTURE] * 3 + [255 - PICTURE])), "b/alpha.png")
    save(picture.rotate(90), "b/turned.jpg", exif=exif)
    for stray in ("a/Thumbs.db", "a/._grey.png", "notes.txt"):
        Path("p", stray).write_text("not an image")
    images, pixels, notes = read()
    assert (pixels.dtype, pixels.shape, images.classes) == (np.uint8, (7, 32, 32, 3), ("a", "b"))
    assert np.abs(pixels.astype(int) - PICTURE[..., None]).mean(axis=(1, 2, 3)).max() < 6
    assert "skipped 2 file(s)" in notes[0]


@pytest.mark.parametrize("form", [lambda x: x / 255, lambda x: x[:, None].astype(np.int64), lambda x: x[..., None]])
def test_arrays_in_any_usual_layout_and_range(form):
    np.savez("p.npz", x=form(np.stack([PICTURE] * 2)), y=[1, 2])
    np.testing.assert_array_equal(read("p.npz")[1][0, :, :, 0], PICTURE)


def test_bad_images_are_named(monkeypatch):
    save(Image.fromarray(PICTURE), "a/one.png")
    Path("p/b").mkdir()
    Path("p/b/cut.png").write_bytes(Path("p/a/one.png").read_bytes()[:60])
    with pytest.raises(InputError, match=r"cut\.png"):
        read()
    monkeypatch.setattr(limits, "IMAGE_PIXELS", 100)
    with pytest.raises(InputError, match="the limit"):
        read()


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": np.zeros((2, 8, 8))}, "`x` and `y`"),
        ({"x": np.zeros((2, 8, 8)), "y": [1]}, "one label"),
        ({"x": np.full((2, 8, 8), -1.0), "y": [1, 2]}, "rescale"),
        ({"x": np.zeros((2, 8, 8)), "y": np.array([{}, {}])}, "plain arrays"),
    ],
)
def test_bad_arrays_are_named(arrays, message):
    np.savez("p.npz", **arrays)
    with pytest.raises(InputError, match=message):
        read("p.npz")


def test_parties_must_not_ask_for_different_sizes():
    np.savez("p.npz", x=np.stack([PICTURE] * 2), y=[1, 2])
    small, large, free = (read("p.npz", image_size=size)[0].profile(f"p{size}") for size in (8, 48, None))
    assert agree([free, large]).image.height == 48
    with pytest.raises(InputError, match="different image sizes"):
        agree([small, large])

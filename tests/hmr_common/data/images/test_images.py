from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from hmr import InputError
from hmr_common import limits
from hmr_common.agreement.schemas import agree
from hmr_common.kinds.reading import open_dataset
from hmr_common.settings import PartySettings
from tests.support.data import simulate, stripes
from tests.support.processes import command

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
        ({"x": np.full((2, 8, 8), np.nan), "y": [1, 2]}, "not finite"),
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


def test_splits_are_not_taken_for_classes():
    for name in ("Training/cat", "Training/dog", "val/cat", "val/dog"):
        save(Image.fromarray(PICTURE), f"{name}/1.png")
    with pytest.raises(InputError, match=r"look like splits.*p/Training"):
        read()
    assert read("p/Training")[0].classes == ("cat", "dog")
    Path("p/val").rename("p/2024")
    assert "'cat', 'dog', are not" in read()[2][0]


def test_linked_folders_are_read_and_later_pages_are_noted():
    picture = Image.fromarray(PICTURE)
    save(picture, "a/stack.tif", save_all=True, append_images=[picture])
    save(picture, "../elsewhere/1.png")
    Path("p/b").symlink_to("../elsewhere")
    Path("p/a/loop").symlink_to("..")
    images, _, notes = read()
    assert images.sources.tolist() == ["a/stack.tif", "b/1.png"]
    assert notes == ["p: 1 file(s) have several pages or frames; only the first is used"]


@pytest.mark.parametrize(
    ("kind", "low", "high"), [("uint16", 3, 90), ("uint16", 30_000, 30_200), ("int32", -900, -200), ("float32", 7, 4e3)]
)
def test_deep_images_keep_their_contrast_and_the_model_keeps_their_range(kind, low, high):
    for party, classes in {"a": (0, 1), "b": (2, 3)}.items():
        for number, (image, label) in enumerate(zip(*stripes(classes, rows=10), strict=True)):
            save(Image.fromarray((low + image / 255 * (high - low)).astype(kind)), f"{party}/{label}/{number}.tif")
    assert np.ptp(read("p/a")[1], axis=(1, 2, 3)).min() > 128
    model = simulate(["p/a"], strategy="paper", budget=0).model
    x, y = stripes((0, 1), seed=1)
    assert model.score((low + x / 255 * (high - low)).astype(kind), y) == 1
    with pytest.raises(InputError, match="outside the range"):
        model.predict((x + 10.0 * high - 5 * low + 1e5).astype("float32"))


def test_one_image_does_not_decide_the_published_range_and_scales_must_agree():
    x = np.stack([PICTURE.astype(np.int16) * 4] * 12)
    x[0, 0, 0] = 31_000
    np.savez("p.npz", x=x, y=np.arange(12) % 2)
    found, stated = (read("p.npz", pixel_range=ends)[0].profile(f"p{ends}") for ends in (None, (0, 30_000)))
    assert found.image.pixel_range == (0, 1024)
    with pytest.raises(InputError, match="different scales"):
        agree([found, stated])


def test_a_folder_of_images_can_be_evaluated():
    for number, (image, label) in enumerate(zip(*stripes((0, 1)), strict=True)):
        save(Image.fromarray(image), f"{label}/{number}.png")
    simulate(["p"], strategy="paper", budget=0).model.save("model.hmr")
    assert "Accuracy: 100.0% on 60 rows" in command("evaluate", "model.hmr", "p").stdout


def test_a_list_of_labels_takes_codes_for_no_group():
    for number in range(4):
        save(Image.fromarray(PICTURE), f"{number}.png")
    Path("p/list.csv").write_text("file,label,pid\n0.png,a,ZZ\n1.png,b,ZZ\n2.png,a,P1\n3.png,b,P1\n")
    images, _, notes = read(label="label", group="pid", missing={"pid": ["ZZ"]})
    assert (images.groups != 0).tolist() == [False, False, True, True]
    assert not any("--missing" in note for note in notes)


def test_an_archive_of_splits_trains_on_one_and_predicts_for_another():
    (x, y), (new, truth) = stripes((0, 1)), stripes((0, 1), rows=4, seed=1)
    np.savez("p.npz", train_images=x, train_labels=y[:, None], test_images=new, test_labels=truth[:, None])
    assert len(read("p.npz")[1]) == 60
    with pytest.warns(UserWarning, match="read 'test_images'"):
        assert list(simulate(["p.npz"], strategy="paper", budget=0).model.predict("p.npz")) == list(truth)

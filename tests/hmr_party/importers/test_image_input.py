"""A user's model gets the images that it was trained on."""

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegression
from torch import nn

import hmr
from hmr_common.agreement.schemas import agree
from hmr_common.graphs.building import Graph
from hmr_common.graphs.runtime import open_session
from hmr_common.rows import PIXELS, Rows
from hmr_common.schema import ImageShape, Profile
from hmr_common.settings import Expects
from hmr_party.importers.image_input import FLAT, ImageInput
from tests.support.brought import bring, digit_images, fitted, party_with, scores_of

X, Y = digit_images()


def enlarged(side):
    return np.stack([Image.fromarray(image).resize((side, side), Image.Resampling.BILINEAR) for image in X])


@pytest.mark.parametrize(("given", "wanted"), [(3, 1), (1, 3), (3, 3)])
@pytest.mark.parametrize(
    ("stated", "resized", "box"),
    [
        ({"size": (10, 24)}, (24, 10), (0, 0, 24, 10)),
        ({"size": 45, "interpolation": "nearest"}, (45, 45), (0, 0, 45, 45)),
        ({"size": 24, "resize": 30, "interpolation": "bicubic"}, (54, 30), (15, 3, 39, 27)),
    ],
)
def test_images_are_converted_as_pillow_does_in_numpy_and_in_the_graph(given, wanted, stated, resized, box):
    pixels = np.random.default_rng(0).integers(256, size=(3, 20, 36, given), dtype=np.uint8)
    mean = [0.1, 0.2, 0.3][:wanted]
    expects = Expects(channels=wanted, layout="first", range=(-1, 1), mean=mean, std=0.5, **stated)
    view = ImageInput(ImageShape(height=20, width=36, channels=given), expects.over(FLAT), flat=True)
    mode, resample = "L" if wanted == 1 else "RGB", Image.Resampling[stated.get("interpolation", "bilinear").upper()]
    images = [Image.fromarray(image.squeeze()).convert(mode).resize(resized, resample).crop(box) for image in pixels]
    expected = ((np.stack([np.atleast_3d(image) for image in images]) / 127.5 - 1 - mean) / 0.5).transpose(0, 3, 1, 2)
    graph = Graph({PIXELS: pixels.shape[1:]})
    session = open_session(graph.finish({"x": view.emit(graph)}).SerializeToString())
    np.testing.assert_allclose(view(Rows({PIXELS: pixels})), expected.reshape(3, -1), atol=1e-5)
    np.testing.assert_allclose(session.run(None, {PIXELS: pixels})[0], expected.reshape(3, -1), atol=1e-5)


class ChannelsLast(nn.Module):
    def __init__(self):
        super().__init__()
        self.convolution, self.dense = nn.Conv2d(3, 4, 3), nn.Linear(4 * 36, 5)

    def forward(self, x):
        return self.dense(self.convolution(x.permute(0, 3, 1, 2)).relu().flatten(1))


def test_a_modules_colours_and_layout_are_found_from_the_shapes_that_it_takes():
    torch.manual_seed(0)
    x = X[..., None].repeat(3, 3) / 255
    module = fitted(ChannelsLast(), x, Y)
    np.testing.assert_allclose(bring(module, X, Y).published(), scores_of(module, x), atol=1e-4)


def test_a_module_of_another_size_says_what_to_set_and_then_scores_as_it_does_outside():
    torch.manual_seed(0)
    x = (enlarged(12)[:, None] / 255 - 0.3) / 0.4
    module = fitted(nn.Sequential(nn.Flatten(), nn.Linear(144, 5)), x, Y)
    with pytest.raises(hmr.InputError, match=r"fails on grey images of 8x8 .* `expects = \{ size"):
        bring(module, X, Y)
    brought = bring(module, X, Y, expects={"size": 12, "mean": 0.3, "std": 0.4})
    np.testing.assert_allclose(brought.published(), scores_of(module, x), atol=1e-4)


@pytest.mark.parametrize("shape", [(1, 16, 16), (16, 16, 1), (16, 16), (256,)], ids=str)
def test_an_onnx_file_declares_its_shape(shape):
    torch.manual_seed(0)
    x = enlarged(16).reshape(-1, *shape) / 255
    module = fitted(nn.Sequential(nn.Flatten(), nn.Linear(256, 5)), x, Y)
    torch.onnx.export(module, (torch.zeros(1, *shape),), "net.onnx", dynamo=False)
    np.testing.assert_allclose(
        bring("net.onnx", X, Y, classes=list(range(5))).published(), scores_of(module, x), atol=1e-4
    )


def test_an_estimator_of_large_images_gets_them_unshrunk():
    images = enlarged(40)
    model = LogisticRegression(max_iter=300).fit(x := images.reshape(len(Y), -1) / 255, Y)
    np.testing.assert_allclose(bring(model, images, Y).published(), model.predict_proba(x), atol=1e-4)


def test_a_normalised_module_learns_from_examples_under_paper():
    torch.manual_seed(0)
    images, y = digit_images(8, 400)
    module = fitted(nn.Sequential(nn.Flatten(), nn.Linear(64, 5)), images[y < 5] / 127.5 - 1, y[y < 5])
    north = hmr.Party(images[y < 5], y[y < 5], model=module, expects={"range": [-1, 1]})
    south = hmr.Party(images[y >= 5], y[y >= 5], model="logistic")
    result = hmr.run([north, south], strategy="paper", budget=3, test=(images, y), transport="in-process")
    assert result.summary["examples_sent"] == 3
    assert result.accuracy > 0.8


@pytest.mark.parametrize(
    ("side", "needs", "agreed"),
    [(100, [(), ()], 32), (100, [(64, 64), ()], 64), (28, [(56, 56), (28, 28)], 28), (100, [(64, 64), (48, 48)], 100)],
)
def test_the_agreed_size_loses_no_detail_that_a_model_could_use(side, needs, agreed):
    image = ImageShape(height=side, width=side, channels=1)
    profiles = [
        Profile(party=f"p{n}", rows=9, classes=("a", "b"), image=image, model_size=need) for n, need in enumerate(needs)
    ]
    assert agree(profiles).image == image.but(height=agreed, width=agreed)


@pytest.mark.parametrize(
    ("model", "expects", "message"),
    [
        ("cnn", {"size": 8}, "describes your own model"),
        (nn.Flatten(), {"mean": [0.1, 0.2]}, "one number for each of 1 channel"),
        (nn.Flatten(), {"std": 0}, "expects.std.0: Input should be greater than 0"),
        (nn.Flatten(), {"resize": 8, "size": 12}, "`resize` needs a `size`"),
        (nn.Flatten(), {"colours": 3}, "expects.colours: not a known setting"),
    ],
)
def test_a_wrong_expects_is_refused(model, expects, message):
    with pytest.raises(hmr.InputError, match=message):
        bring(model, X, Y, expects=expects)


def test_the_check_shows_the_accuracy_or_fails():
    model = LogisticRegression(max_iter=300).fit(X.reshape(len(Y), -1) / 255, Y)
    assert "is right on 100.0% (AUC 1.00) of 200 of this party's rows" in party_with(model, X, Y).trial()()
    with pytest.raises(hmr.InputError, match="`classes = "):
        party_with(model, X, Y, classes=[4, 3, 2, 1, 0]).trial()()

"""The graphs that torch runs for a GPU give what onnxruntime gives. Without a GPU, torch runs them on the CPU."""

from contextlib import contextmanager

import numpy as np
import pytest
import torch
from onnx import TensorProto
from torch import nn

from hmr_common.errors import InputError, Refused
from hmr_common.graphs import on_torch, runtime
from hmr_common.graphs.building import Graph, integers
from hmr_common.graphs.runtime import EMBEDDING, SCORES, LocalRuntime
from hmr_common.graphs.sandbox import Sandbox
from hmr_common.kinds.image import Planes
from hmr_common.rows import PIXELS, Rows
from hmr_common.schema import ImageShape
from hmr_common.settings import Expects
from hmr_party.importers.image_input import ImageInput
from hmr_party.learners import architectures
from hmr_party.learners.classifier import Classifier, Exported, export
from tests.support.data import simulate

DEVICE = "cuda" if torch.cuda.is_available() else "cpu:0"  # any name but "cpu" takes the GPU's path
CLOSE = {"atol": 5e-3, "rtol": 5e-3} if DEVICE == "cuda" else {"atol": 1e-5, "rtol": 1e-4}  # a GPU keeps ten bits
SHAPE = (3, 16, 16)
IMAGES = Rows({PIXELS: np.random.default_rng(0).integers(256, size=(9, 16, 16, 3), dtype=np.uint8)})


class Residual(nn.Module):
    """With the layers of the usual networks for photographs."""

    def __init__(self, shape, classes):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 5, 2, 2), nn.SiLU(), nn.MaxPool2d(3, 2, 1), nn.BatchNorm2d(8))
        self.block = nn.Sequential(nn.Conv2d(8, 8, 3, padding=2, dilation=2, groups=4), nn.ReLU6(), nn.Hardswish())
        self.excite = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(8, 8, 1), nn.Hardsigmoid())
        self.head = nn.Sequential(nn.LayerNorm(32), nn.GELU(), nn.Linear(32, 9), nn.Tanh(), nn.LeakyReLU(0.2))
        self.last = nn.Linear(9, classes)

    def forward(self, x):
        x = self.stem(x)
        x = nn.functional.avg_pool2d(x + self.block(x) * self.excite(x) - x.mean((2, 3), keepdim=True), 3, 2, 1)
        return self.last(self.head(x.view(x.shape[0], -1))).log_softmax(1)


def base_of(architecture):
    torch.manual_seed(0)
    network = architecture(SHAPE, 4)
    network.train()(torch.rand(20, *SHAPE))  # so that the norms' means are not those of the start
    graph, example = Graph({PIXELS: (16, 16, 3)}), torch.rand(2, *SHAPE)
    exported = export(Exported(Classifier(network, example, single=False), with_earlier=True), example)
    outputs = graph.include(exported, {"x": Planes().emit(graph)})
    return graph.finish({SCORES: outputs["p"], EMBEDDING: graph.columns(outputs["f"], [0, 5, -1, -2])})


def base_with(make):
    graph = Graph({PIXELS: (16, 16, 3)})
    return graph.finish({SCORES: graph.op("Sigmoid", graph.op("Flatten", make(graph, Planes().emit(graph))))})


def scored(model, runs):
    return runs.run("base", {"base": model.SerializeToString()}, IMAGES)


NETWORKS = {"cnn": architectures.compact, "mlp": architectures.mlp, "residual": Residual}
NETWORKS |= {name: architectures.PRESETS[name] for name in ("paper-fashion", "paper-hiragana")}


@pytest.mark.parametrize("name", NETWORKS)
def test_a_network_gives_the_scores_and_features_that_onnxruntime_gives(name):
    model, on_device = base_of(NETWORKS[name]), LocalRuntime(device=DEVICE)
    found, expected = scored(model, on_device), scored(model, LocalRuntime())
    assert isinstance(on_device._sessions["base"], on_torch.TorchSession)
    np.testing.assert_allclose(found.scores, expected.scores, **CLOSE)
    np.testing.assert_allclose(found.embedding, expected.embedding, **CLOSE)
    assert np.ptp(expected.scores, axis=0).max() > 1e-4


def test_images_are_resized_for_a_users_model_as_onnxruntime_resizes_them():
    view = ImageInput(ImageShape(height=16, width=16, channels=3), Expects(size=(9, 11), channels=1, range=(0, 1)))
    graph, on_device = Graph({PIXELS: (16, 16, 3)}), LocalRuntime(device=DEVICE)
    model = graph.finish({SCORES: graph.op("Flatten", view.emit(graph))})
    np.testing.assert_allclose(scored(model, on_device).scores, scored(model, LocalRuntime()).scores, atol=1e-6)
    assert isinstance(on_device._sessions["base"], on_torch.TorchSession)


@pytest.mark.parametrize(
    "make",
    [
        lambda graph, x: graph.op("Sin", x),
        lambda graph, x: graph.op("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1),
        lambda graph, x: graph.op("MaxPool", x, kernel_shape=[2, 2], pads=[0, 0, 1, 1]),
        lambda graph, x: graph.op("AveragePool", x, kernel_shape=[3, 3], auto_pad="SAME_UPPER"),
        lambda graph, x: graph.floats(graph.op("Cast", x, to=TensorProto.INT32)),
    ],
)
def test_any_other_graph_stays_with_onnxruntime(make):
    model = base_with(make)
    with pytest.raises(on_torch.Unsupported):
        on_torch.TorchSession(model, DEVICE)
    assert np.array_equal(scored(model, LocalRuntime(device=DEVICE)).scores, scored(model, LocalRuntime()).scores)


def test_a_place_out_of_range_is_refused_and_the_device_still_works():
    with pytest.raises(Refused, match="does not run"):
        scored(base_with(lambda graph, x: graph.op("Gather", x, integers(3), axis=1)), LocalRuntime(device=DEVICE))
    assert scored(base_with(lambda graph, x: x), LocalRuntime(device=DEVICE)).scores.shape == (9, 768)


def test_a_graph_that_runs_too_long_is_stopped(monkeypatch):
    @contextmanager
    def out_of_time(stop, seconds):
        stop()
        yield

    monkeypatch.setattr(runtime.WATCHDOG, "watching", out_of_time)
    with pytest.raises(Refused, match="ran for over"):
        scored(base_with(lambda graph, x: x), LocalRuntime(bounded=True, device=DEVICE))


def test_the_child_scores_on_the_device_and_refuses_a_model_that_needs_too_much_memory():
    def greedy(graph, x):
        column = graph.op("Reshape", x, integers(-1, 1))
        square = graph.op(
            "Reshape", graph.op("Mul", column, graph.op("Transpose", column, perm=[1, 0])), integers(-1, 1)
        )
        return graph.op("Mul", square, np.ones((1, 100), np.float32))  # 19 GB

    child, model = Sandbox(device=DEVICE), base_of(architectures.compact)
    try:
        with pytest.raises(Refused, match="more memory"):
            scored(base_with(greedy), child)
        np.testing.assert_allclose(scored(model, child).scores, scored(model, LocalRuntime()).scores, **CLOSE)
    finally:
        child.close()


def test_a_misspelt_device_is_refused_even_where_no_network_would_use_it():
    with pytest.raises(InputError, match="no device 'gpu'"):
        simulate(device="gpu")


def test_whole_numbers_that_would_fill_the_memory_are_no_shape():
    with pytest.raises(ValueError, match="too many axes"):
        on_torch._OPERATORS["Reshape"]()(torch.ones(1), torch.ones(1000, dtype=torch.int64))

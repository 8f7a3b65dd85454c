"""A base that is malformed or runs away is refused."""

import os
import subprocess
import sys
from contextlib import closing

import numpy as np
import onnx
import pytest
from onnx import helper

from hmr_common import limits
from hmr_common.errors import Refused
from hmr_common.graphs.building import integers
from hmr_common.graphs.runtime import LocalRuntime
from hmr_common.graphs.sandbox import Sandbox
from hmr_common.kinds.catalogue import kind_of
from hmr_common.schema import Column, Schema
from tests.support.data import wait_for

SCHEMA = Schema(classes=("a", "b"), columns=(Column(name="x", type="number"), Column(name="y", type="number")))
ROWS = kind_of(SCHEMA).probe(4)


def base(build=lambda graph: graph.op("Softmax", "numbers")):
    graph = kind_of(SCHEMA).graph()
    return graph.finish({"scores": build(graph)})


def external_data_in_a_subgraph(graph):
    tensor = onnx.TensorProto(name="t", data_type=1, dims=[4, 2], data_location=onnx.TensorProto.EXTERNAL)
    tensor.external_data.add(key="location", value="secret.bin")
    branch = helper.make_graph([], "branch", [], [helper.make_tensor_value_info("t", 1, None)], [tensor])
    return graph.op("If", np.array(True), then_branch=branch, else_branch=branch)


def square(graph, side):
    """Its size depends on the input, so that nothing is folded away at load."""
    seed = graph.op("ReduceMean", "numbers")
    return graph.op("Expand", seed, integers(side, side))


def runs_for_hours(graph):
    matrix = square(graph, 4000)
    for _ in range(3000):
        matrix = graph.op("Tanh", graph.op("MatMul", matrix, matrix))
    return graph.op("Softmax", graph.op("Add", "numbers", graph.op("ReduceMean", matrix)))


BAD = {
    "not an ONNX file": b"\xff" * 50,
    "external files": base(external_data_in_a_subgraph).SerializeToString(),
    "not allowed": base(lambda graph: graph.op("RandomUniformLike", "numbers")).SerializeToString(),
    "not finite": base(lambda graph: graph.op("Div", "numbers", 0.0)).SerializeToString(),
    "outside": base(lambda graph: "numbers").SerializeToString(),
    "shape": base(lambda graph: graph.op("Softmax", graph.op("Transpose", "numbers"))).SerializeToString(),
    "does not run": base(lambda graph: graph.columns("numbers", [7])).SerializeToString(),
}


@pytest.mark.parametrize("reason", BAD)
def test_a_bad_base_is_refused(reason):
    with pytest.raises(Refused, match=reason):
        LocalRuntime().run("b", {"b": BAD[reason]}, ROWS)


@pytest.mark.skipif(sys.platform != "linux", reason="the memory limit is Linux's")
def test_a_base_that_runs_or_allocates_without_bound_is_refused_and_the_next_one_runs():
    parts = {
        "good": base().SerializeToString(),
        "slow": base(runs_for_hours).SerializeToString(),
        "greedy": base(lambda graph: graph.op("Softmax", square(graph, 40_000))).SerializeToString(),
    }
    sandbox = Sandbox(seconds=3)
    try:
        for name, reason in (("slow", "ran for over"), ("greedy", "does not run")):
            with pytest.raises(Refused, match=reason):
                sandbox.run(name, parts, ROWS)
            assert sandbox.run("good", parts, ROWS).scores.shape == (4, 2)
    finally:
        sandbox.close()


def test_parties_on_one_machine_keep_loaded_only_their_share_of_the_models(monkeypatch):
    class Counted(dict):
        def __getitem__(self, name):
            loaded.append(name)
            return super().__getitem__(name)

    def of_width(width):
        wide = np.ones((2, width), np.float32)
        return base(lambda graph: graph.op("Softmax", graph.op("MatMul", "numbers", wide))).SerializeToString()

    loaded, parts = [], Counted(small=of_width(2), large=of_width(1000), larger=of_width(1100))
    monkeypatch.setattr("hmr_common.graphs.sandbox._LEAST_OPEN_BYTES", 0)
    sandbox = Sandbox(neighbours=limits.OPEN_MODEL_BYTES // (limits.MB // 2 + 12_000))  # room for one large one
    try:
        widths = [sandbox.run(name, parts, ROWS).scores.shape[1] for name in [*parts, *parts, "larger"]]
    finally:
        sandbox.close()
    assert widths == [2, 1000, 1100, 2, 1000, 1100, 1100]
    assert loaded == ["small", "large", "larger", "large", "larger"]


def test_a_sandbox_that_died_while_it_was_idle_is_replaced():
    parts = {"good": base().SerializeToString()}
    with closing(Sandbox()) as sandbox:
        assert sandbox.run("good", parts, ROWS).scores.shape == (4, 2)
        sandbox._child.stdin.write(b"not a request\n")  # which ends it
        sandbox._child.stdin.flush()
        wait_for(lambda: sandbox._child.poll() is not None, 30)
        assert sandbox.run("good", parts, ROWS).scores.shape == (4, 2)


THREADS_AT_IMPORT = """
import os, {first}
before = len(os.listdir("/proc/self/task"))
import onnxruntime
print(len(os.listdir("/proc/self/task")) - before, os.environ["ORT_DISABLE_TELEMETRY"])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it counts threads in /proc")
@pytest.mark.parametrize("first", ["hmr", "hmr_common.graphs.sandbox"])
def test_onnxruntimes_telemetry_is_off(first):
    """With it on, the import starts a thread."""
    unset = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    script = THREADS_AT_IMPORT.format(first=first)
    assert subprocess.check_output([sys.executable, "-c", script], env=unset, text=True).split() == ["0", "1"]

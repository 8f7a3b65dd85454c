import io
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pytest

import hmr
from hmr_common import limits
from hmr_common.children import explain
from hmr_common.data.readers.npz import load_npz
from hmr_common.errors import InputError
from hmr_common.graphs.building import integers
from hmr_common.kinds.catalogue import kind_of
from hmr_common.limits import MB
from hmr_common.model.bundle import Bundle
from hmr_common.model.parts import Published
from hmr_common.records import digest
from tests.support.data import ring


def peak_while_refusing(message, action):
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=message):
            action()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_padding_in_a_model_file_is_refused_without_being_unpacked(paper_run):
    paper_run.model.save("model.hmr")
    for count, message in ((1, "parts that no model uses"), (8, "unpacks to more than the limit")):
        with zipfile.ZipFile("model.hmr", "a", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            for number in range(count):
                padding = bytes(32 * MB + count + number + 1)
                archive.writestr(f"parts/{digest(padding)}", padding)
        assert peak_while_refusing(message, lambda: hmr.load("model.hmr")) < 8 * MB


def test_an_array_that_claims_more_than_it_holds_is_refused():
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f4", "fortran_order": False, "shape": (10**7, 10**4)})
    with zipfile.ZipFile("data.npz", "w") as archive:
        archive.writestr("x.npy", header.getvalue())
    assert peak_while_refusing("claims 400,000,000,000 bytes", lambda: load_npz(Path("data.npz"), False)) < MB


def test_running_out_of_memory_is_said_in_words():
    assert "not enough memory" in explain(MemoryError())[0]


def with_base(model, build):
    """A real model, whose first base adds what `build` computes to its scores."""
    bundle = model._combiner.bundle
    graph = kind_of(bundle.schema).graph()
    scores = graph.op("Add", graph.filled(2, 0.5), graph.op("ReduceMax", build(graph), keepdims=0))
    base = graph.finish({"scores": scores}).SerializeToString()
    first = Published(bundle.models[0].manifest.but(base=digest(base)))
    Bundle(bundle.schema, [first], {**bundle.parts, digest(base): base}).save(Path("model.hmr"))
    return hmr.load("model.hmr")


def test_a_graph_that_asks_for_too_much_memory_is_refused(paper_run):
    model = with_base(paper_run.model, lambda graph: graph.op("ConstantOfShape", integers(5, 2**28)))
    with pytest.raises(InputError, match="more memory than it may have"):
        model.predict(ring())


def test_a_graph_that_runs_too_long_is_stopped(paper_run, monkeypatch):
    def endless(graph):
        square = graph.op("ConstantOfShape", integers(1500, 1500))
        for _ in range(2000):
            square = graph.op("MatMul", square, square)
        return square

    monkeypatch.setattr(limits, "SCORING_SECONDS", 0.2)
    with pytest.raises(InputError, match=r"ran for over 0\.2 s"):
        with_base(paper_run.model, endless).predict(ring())

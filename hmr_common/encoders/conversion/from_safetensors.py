"""Exports an encoder whose weights are safetensors."""

import gc
import warnings
from pathlib import Path

import torch

from hmr_common.encoders.conversion.probes import prepared, probes
from hmr_common.encoders.networks import load
from hmr_common.encoders.origins import Takes
from hmr_common.encoders.recipes import GRAPH, OUTPUT, ImageRecipe, TextRecipe
from hmr_common.errors import InputError
from hmr_common.graphs.building import OPSET
from hmr_common.rows import Array

_MOST_BYTES = 2_000_000_000  # one ONNX file holds 2 GiB


def convert(published: Path, target: Path, takes: Takes, side: int) -> tuple[TextRecipe | ImageRecipe, Array]:
    """Write the graph. Gives the recipe, and the library's vectors for the probes."""
    expected = load(published, takes, side).by_library(probes(takes))
    gc.collect()
    # The library fills in missing weights at random. A second load shows whether any of them count.
    network = load(published, takes, side)
    if abs(network.by_library(probes(takes)[:1]) - expected[:1]).max() > 1e-4:
        raise InputError("its output is random, as it is when its file lacks some weights. Choose another encoder")
    if sum(weights.nbytes for weights in network.parameters()) > _MOST_BYTES:
        raise InputError("its weights take over 2 GB, which is all that an ONNX file holds. Choose a smaller encoder")
    recipe = network.save_recipe(expected.shape[1], target)
    example = prepared(probes(takes)[:2], recipe, target)
    free = {0: "rows", 1: "tokens"} if takes == "prose" else {0: "rows"}
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        # The tracing exporter is several times quicker. The check on other shapes catches what a trace gets wrong.
        torch.onnx.export(
            network,
            tuple(torch.from_numpy(example[name]) for name in network.input_names),
            target / GRAPH,
            input_names=network.input_names,
            output_names=[OUTPUT],
            dynamic_axes=dict.fromkeys(network.input_names, free) | {OUTPUT: {0: "rows"}},
            opset_version=OPSET,
            dynamo=False,
        )
    return recipe, expected

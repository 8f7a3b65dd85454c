"""Adds pooling and normalising to an encoder that is published as ONNX alone."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from hmr_common.encoders.conversion.probes import probes
from hmr_common.encoders.origins import Takes, processor_folder
from hmr_common.encoders.preprocessing import image_processor, image_recipe, save_tokenizer
from hmr_common.encoders.recipes import GRAPH, MASK, MOST_TOKENS, OUTPUT, ImageRecipe, TextRecipe
from hmr_common.encoders.runners import inspect_encoder
from hmr_common.errors import InputError, listing
from hmr_common.graphs.runtime import open_session
from hmr_common.rows import Array

# The outputs that can be used, best first.
_TEXT_OUTPUTS = ("sentence_embedding", "last_hidden_state", "token_embeddings")
_IMAGE_OUTPUTS = ("image_embeds", "pooler_output", "last_hidden_state")
_DENSE_POOLERS = ("vit", "deit")  # seldom trained
_OLD_POOLING_NAMES = {"pooling_mode_mean_tokens": "mean", "pooling_mode_cls_token": "cls"}


def convert(published: Path, target: Path, takes: Takes, side: int) -> tuple[TextRecipe | ImageRecipe, Array]:
    """Write the graph. Gives the recipe, and the published graph's vectors for the probes."""
    model = onnx.load(min(published.rglob("model.onnx")))
    inspect_encoder(content := model.SerializeToString())
    session = open_session(content)
    output = _best_output(model, published, takes)
    library = _Text(published) if takes == "prose" else _Vision(published, side)
    names = [value.name for value in session.get_inputs()]
    hidden = []
    for probe in probes(takes):
        inputs = library.inputs(probe)
        hidden.append(session.run([output], {name: inputs[name] for name in names})[0][0])
    pooling = library.pooling(hidden[0].ndim) if hidden[0].ndim > 1 else "none"
    pooled = np.stack([_pool(values, pooling) for values in hidden])
    _append_pooling(model.graph, output, pooling, pooled.shape[1])
    onnx.save(model, target / GRAPH)
    return library.save_recipe(pooled.shape[1], target), pooled / np.linalg.norm(pooled, axis=1, keepdims=True)


def _settings(folder: Path, pattern: str) -> Any:
    return next((json.loads(path.read_bytes()) for path in folder.glob(pattern)), {})


def _best_output(model: onnx.ModelProto, folder: Path, takes: Takes) -> str:
    present = [output.name for output in model.graph.output]
    usable = [name for name in (_TEXT_OUTPUTS if takes == "prose" else _IMAGE_OUTPUTS) if name in present]
    if _settings(folder, "config.json").get("model_type") in _DENSE_POOLERS:
        usable = [name for name in usable if name != "pooler_output"]
    if not usable:
        raise InputError(f"its ONNX file gives {listing(present)}, and no embedding. Choose one that gives features")
    return usable[0]


class _Text:
    def __init__(self, folder: Path) -> None:
        from transformers import AutoTokenizer

        self._folder = folder
        self._tokenizer: Any = AutoTokenizer.from_pretrained(folder, trust_remote_code=False, truncation_side="right")
        steps = _settings(folder, "sentence_*_config.json")
        positions = _settings(folder, "config.json").get("max_position_embeddings", MOST_TOKENS)
        self._length = min(steps.get("max_seq_length") or self._tokenizer.model_max_length, positions, MOST_TOKENS)
        self._lower = steps.get("do_lower_case", False)
        whole = _settings(folder, "config_sentence_transformers.json")
        self._prompt = whole.get("prompts", {}).get(whole.get("default_prompt_name")) or ""

    def inputs(self, text: str) -> Any:
        text = (self._prompt + text).lower() if self._lower else self._prompt + text
        options = {"truncation": True, "max_length": self._length, "return_token_type_ids": True}
        return self._tokenizer([text], return_tensors="np", **options)

    def pooling(self, dimensions: int) -> str:
        config = _settings(self._folder, "*_Pooling/config.json")
        old = [_OLD_POOLING_NAMES.get(name, name) for name in config if "pooling_mode_" in name and config[name]]
        mode = config.get("pooling_mode") or "+".join(old) or "mean"
        has_dense = any("Dense" in module["type"] for module in _settings(self._folder, "modules.json"))
        skips_prompt = self._prompt and not config.get("include_prompt", True)
        if mode not in ("mean", "cls") or has_dense or skips_prompt:
            raise InputError("its ONNX file lacks the encoder's last steps. Use a copy with safetensors weights")
        return str(mode)

    def save_recipe(self, width: int, target: Path) -> TextRecipe:
        pad_id = self._tokenizer.pad_token_id or 0
        recipe = TextRecipe(width=width, max_length=self._length, prompt=self._prompt, pad_id=pad_id)
        save_tokenizer(self._tokenizer, recipe, target)
        return recipe


class _Vision:
    def __init__(self, folder: Path, side: int) -> None:
        self._processor = image_processor(processor_folder(folder), side)

    def inputs(self, image: Any) -> Any:
        return self._processor([image], return_tensors="np")

    def pooling(self, dimensions: int) -> str:
        return "area" if dimensions == 3 else "cls"

    def save_recipe(self, width: int, target: Path) -> ImageRecipe:
        return image_recipe(self._processor, width)


def _pool(hidden: Array, pooling: str) -> Any:
    """One row's vector, computed apart from the graph so that it can check the graph."""
    if pooling == "mean":
        return hidden.mean(0)
    if pooling == "area":
        return hidden.mean((1, 2))
    return hidden[0] if pooling == "cls" else hidden


def _append_pooling(graph: onnx.GraphProto, hidden: str, pooling: str, width: int) -> None:
    """These operators are written the same way in every operator set that a published file may use."""

    def add(operator: str, *inputs: str, **attributes: Any) -> str:
        name = f"hmr_{len(graph.node)}"
        graph.node.append(helper.make_node(operator, inputs, [name], **attributes))
        return name

    def constant(value: Any) -> str:
        return add("Constant", value=numpy_helper.from_array(np.array(value, np.int64)))

    if pooling == "mean":  # the sum serves, since the length is set to one below
        weights = add("Cast", add("Reshape", MASK, constant([0, 1, -1])), to=TensorProto.FLOAT)
        hidden = add("MatMul", weights, hidden)
    elif pooling == "cls":
        hidden = add("Gather", hidden, constant(0), axis=1)
    elif pooling == "area":
        hidden = add("GlobalAveragePool", hidden)
    graph.node.append(helper.make_node("LpNormalization", [add("Flatten", hidden)], [OUTPUT], axis=1, p=2))
    del graph.output[:]
    graph.output.append(helper.make_tensor_value_info(OUTPUT, TensorProto.FLOAT, ["rows", width]))

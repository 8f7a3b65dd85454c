"""Torch's files: TorchScript, a whole module, a program from `torch.export`, and weights for a factory."""

import contextlib
import functools
import io
import logging
import pickle
import warnings
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import onnx
import safetensors.torch
import torch
from torch import nn

from hmr_common.errors import InputError, listing
from hmr_common.graphs.building import OPSET
from hmr_party.importers.onnx_file import CONVERTED_FROM
from hmr_party.plugins.user_code import blaming, use_folder_of

_CHECKPOINT_KEYS = ("state_dict", "model_state_dict", "model")  # where training scripts usually put the weights
_WRAPPERS = ("module.", "_orig_mod.", "model.")  # DataParallel's, torch.compile's, and Lightning's usual one


def load_torch(path: Path) -> Any:
    """The formats share their suffixes, so the archive's content tells them apart."""
    names: set[str] = set()
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            names = {Path(name).name for name in archive.namelist()}
    with warnings.catch_warnings(action="ignore"):  # torch calls TorchScript deprecated, which its owner has heard
        if "constants.pkl" in names:
            return torch.jit.load(path, map_location="cpu")
        if "archive_format" in names or path.suffix == ".pt2":
            with path.open("rb") as file:
                return torch.export.load(io.BytesIO(file.read()))
        use_folder_of(str(path))
        return torch.load(path, map_location="cpu", weights_only=False)  # a pickle, as a joblib file is


def _read_weights(path: Path) -> dict[str, torch.Tensor]:
    if not path.is_file():
        raise InputError(f"there is no file of weights {path}")
    if path.suffix == ".safetensors":
        return safetensors.torch.load_file(path)
    try:
        stored = torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError):
        stored = None
    if not isinstance(stored, Mapping):
        raise InputError(
            f"{path} does not hold just weights. Save them with `torch.save(module.state_dict(), ...)`, or give a "
            "whole model's file as `model`"
        )
    return dict(next((stored[key] for key in _CHECKPOINT_KEYS if isinstance(stored.get(key), Mapping)), stored))


def _loaded(module: Any, path: Path) -> nn.Module:
    if not isinstance(module, nn.Module):
        raise InputError(f"`weights` go with a torch module, and `model` gives a {type(module).__name__}")
    body: nn.Module = getattr(module, "_orig_mod", module)
    with blaming(f"cannot load {path}"):
        weights, wanted = _read_weights(path), body.state_dict().keys()
    for prefix in _WRAPPERS:
        if weights.keys().isdisjoint(wanted):
            weights = {name.removeprefix(prefix): values for name, values in weights.items()}
    if weights.keys() != wanted:
        lacking, extra = sorted(wanted - weights.keys()), sorted(weights.keys() - wanted)
        raise InputError(
            f"{path} holds the weights of another network than `model` builds. It lacks {listing(lacking, 3) or 'none'}"
            f", and has no place for {listing(extra, 3) or 'none'}"
        )
    with blaming(f"{path} does not fit the network that `model` builds"):
        body.load_state_dict(weights)
    return body


def _built_with(factory: Any, path: Path, shape: tuple[int, ...], classes: int) -> nn.Module:
    return _loaded(factory(shape, classes), path)


def with_weights(model: Any, path: Path) -> Any:
    """Give the module with those weights, or a factory of `(shape, classes)` that loads them into what it builds."""
    is_factory = callable(model) and not isinstance(model, nn.Module)
    return functools.partial(_built_with, model, path) if is_factory else _loaded(model, path)


def _is_training(node: Any) -> bool:
    """Whether it is dropout or batch norm in training mode, which an exported program keeps for good."""
    names = [argument.name for argument in getattr(getattr(node.target, "_schema", None), "arguments", ())]
    arguments = dict(zip(names, node.args, strict=False)) | node.kwargs
    return bool(arguments.get("train") and arguments.get("p", 1)) or bool(
        arguments.get("training") and arguments.get("running_mean") is not None
    )


def _exported_again(module: Any) -> Any:
    """Give the program that an exported module came from. Its inputs record the shapes of the example."""
    fakes = [node.meta["val"] for node in module.graph.nodes if node.op == "placeholder"]
    shapes = [[size.node.hint if isinstance(size, torch.SymInt) else size for size in fake.shape] for fake in fakes]
    example = tuple(torch.zeros(shape, dtype=fake.dtype) for shape, fake in zip(shapes, fakes, strict=True))
    free = tuple(dict.fromkeys(range(fake.ndim), torch.export.Dim.AUTO) for fake in fakes)
    return torch.export.export(module, example, dynamic_shapes=free)


def program_as_onnx(program: Any) -> onnx.ModelProto:
    """What `torch.export` gives is a fixed graph, so it is used as an ONNX file is."""
    if any(map(_is_training, program.graph.nodes)):
        raise InputError(
            "the program was exported in training mode, so its scores are random or depend on the other rows. "
            "Call `eval()` on the module, and export it again"
        )
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # it lists the optional libraries that are absent
    with blaming("torch cannot convert the exported program to ONNX"), contextlib.redirect_stdout(io.StringIO()):
        with warnings.catch_warnings(action="ignore"):
            whole = _exported_again(program) if isinstance(program, nn.Module) else program
            converted = torch.onnx.export(whole, opset_version=OPSET, verbose=False)
        assert converted
    model: onnx.ModelProto = converted.model_proto
    onnx.helper.set_model_props(model, {CONVERTED_FROM: "ExportedProgram"})
    return model

"""What runs an encoder on a batch: onnxruntime on the processor, or torch on a GPU."""

import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Protocol

from hmr_common.encoders.origins import Origin, Takes
from hmr_common.encoders.recipes import OUTPUT
from hmr_common.errors import Refused
from hmr_common.graphs.runtime import open_session, run_in_time
from hmr_common.rows import Array

# Arithmetic that encoders use and bases do not.
_MORE_OPERATORS = """
    ConvInteger DequantizeLinear DynamicQuantizeLinear Gelu GroupNormalization MatMulInteger NonZero QLinearConv
    QLinearMatMul QuantizeLinear Xor
"""


class Runner(Protocol):
    tokens_a_batch: int
    pixels_a_batch: int

    def run(self, inputs: Mapping[str, Array]) -> Array: ...


def inspect_encoder(content: bytes) -> None:
    from hmr_common.graphs.inspection import OPERATORS, check_arithmetic, parse

    allowed = OPERATORS | {("", name) for name in _MORE_OPERATORS.split()}
    check_arithmetic(parse(content, "the encoder"), allowed, "the encoder")


class OnnxRunner:
    """A path is a graph that was converted here. Bytes may be anyone's, so they are inspected and bounded."""

    # Small batches stay in the processor's cache, and are no slower than large ones.
    tokens_a_batch = 512
    pixels_a_batch = 2 * 224 * 224

    def __init__(self, graph: Path | bytes, threads: int | None) -> None:
        import onnxruntime

        self._bounded = isinstance(graph, bytes)
        if isinstance(graph, bytes):
            inspect_encoder(graph)
            self._session = open_session(graph, threads or 0, bounded=True)
        else:
            options = onnxruntime.SessionOptions()
            options.intra_op_num_threads, options.inter_op_num_threads = threads or 0, 1
            options.log_severity_level = 4
            options.add_session_config_entry("session.intra_op.allow_spinning", "0")
            self._session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
        self._names = {value.name for value in self._session.get_inputs()}

    def run(self, inputs: Mapping[str, Array]) -> Array:
        wanted = {name: value for name, value in inputs.items() if name in self._names}
        try:
            if self._bounded:
                outputs = run_in_time(self._session, [OUTPUT], wanted, "the encoder")
            else:
                outputs = self._session.run([OUTPUT], wanted)
        except Refused:
            raise
        except Exception as error:  # onnxruntime's errors share no narrower base, and may quote a token
            raise Refused(f"the encoder does not run ({type(error).__name__})") from error
        vectors: Array = outputs[0]
        return vectors


class TorchRunner:
    """The network that the ONNX file was exported from. onnxruntime's ordinary package cannot use a GPU."""

    tokens_a_batch = 8192
    pixels_a_batch = 32 * 224 * 224

    def __init__(self, source: Origin, takes: Takes, side: int, device: str) -> None:
        from hmr_common.encoders.networks import load

        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            self._network = load(source.copy_to(Path(scratch)), takes, side).to(device)
        self._device = device

    def run(self, inputs: Mapping[str, Array]) -> Array:
        import torch

        with torch.inference_mode():
            tensors = [torch.from_numpy(inputs[name]).to(self._device) for name in self._network.input_names]
            vectors: Array = self._network(*tensors).cpu().numpy()
        return vectors

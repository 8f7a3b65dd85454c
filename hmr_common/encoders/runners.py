"""What runs an encoder's graph on a batch, on the CPU or on a GPU."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hmr_common.encoders.recipes import OUTPUT
from hmr_common.errors import Refused
from hmr_common.graphs.runtime import open_on_device, open_session, run_in_time
from hmr_common.rows import Array

# Arithmetic that encoders use and bases do not.
_MORE_OPERATORS = """
    ConvInteger DequantizeLinear DynamicQuantizeLinear Gelu GroupNormalization MatMulInteger NonZero QLinearConv
    QLinearMatMul QuantizeLinear Xor
"""


def inspect_encoder(content: bytes) -> None:
    from hmr_common.graphs.inspection import OPERATORS, check_arithmetic, parse

    allowed = OPERATORS | {("", name) for name in _MORE_OPERATORS.split()}
    check_arithmetic(parse(content, "the encoder"), allowed, "the encoder")


def _open_converted(graph: Path, threads: int) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads = threads, 1
    options.log_severity_level = 4
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])


class Runner:
    """A path is a graph that was converted here. Bytes may be anyone's, so they are inspected and bounded."""

    def __init__(self, graph: Path | bytes, threads: int | None, device: str = "cpu") -> None:
        self._bounded = isinstance(graph, bytes)
        if isinstance(graph, bytes):
            inspect_encoder(graph)
        self._session = open_on_device(graph, device, self._bounded)
        # Small batches stay in a processor's cache, and are no slower there than large ones.
        batches_at_once = 16 if self._session else 1
        self.tokens_a_batch = batches_at_once * 512
        self.pixels_a_batch = batches_at_once * 2 * 224 * 224
        if self._session is None and isinstance(graph, bytes):
            self._session = open_session(graph, threads or 0, bounded=True)
        elif self._session is None and isinstance(graph, Path):
            self._session = _open_converted(graph, threads or 0)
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

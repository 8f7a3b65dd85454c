"""The scoring interface: rows in; scores, and an embedding where the base offers one, out."""

import contextlib
import functools
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol
from weakref import WeakValueDictionary

import numpy as np

from hmr_common import limits
from hmr_common.deadlines import WATCHDOG
from hmr_common.errors import Refused
from hmr_common.rows import PIXELS, Array, Rows

SCORES, EMBEDDING = "scores", "embedding"
# In the messages of onnxruntime and of torch.
_OUT_OF_MEMORY = (
    "bad_alloc",
    "bad allocation",
    "Failed to allocate",
    "Available memory",
    "out of memory",
    "can't allocate",
)
_BATCH_PIXELS, _DEVICE_BATCH_PIXELS = 150_000, 2_000_000  # a CPU is quickest while a layer's output fits its cache
_BATCH_IMAGES = 64  # however small they are, since a user's model may enlarge them


class Parts(Protocol):
    """Anything that gives a part's bytes for its digest."""

    def __getitem__(self, part: str, /) -> bytes: ...


@dataclass(frozen=True)
class Outputs:
    scores: Array
    embedding: Array

    @staticmethod
    def checked(arrays: dict[str, Any], count: int) -> "Outputs":
        scores, embedding = arrays.get(SCORES), arrays.get(EMBEDDING, np.zeros((count, 0), np.float32))
        for array, most in ((scores, limits.CLASSES), (embedding, limits.JOINT_WIDTH)):
            if not isinstance(array, np.ndarray) or array.dtype != np.float32 or array.ndim != 2:
                raise Refused("the model's outputs must be float32 matrices, one of them called 'scores'")
            if len(array) != count or array.shape[1] > most:
                raise Refused(f"the model gave an output of shape {array.shape} for {count} rows")
            if not np.isfinite(array).all():
                raise Refused("the model gave numbers that are not finite")
        assert scores is not None
        if scores.size and (scores.min() < -1e-4 or scores.max() > 1 + 1e-4):
            raise Refused("the model gave scores outside [0, 1]")
        return Outputs(scores.clip(0, 1), embedding)

    @staticmethod
    def join(batches: list["Outputs"]) -> "Outputs":
        if len({(batch.scores.shape[1], batch.embedding.shape[1]) for batch in batches}) > 1:
            raise Refused("the width of the model's outputs changes from batch to batch")
        return Outputs(np.concatenate([b.scores for b in batches]), np.concatenate([b.embedding for b in batches]))


class Runtime(Protocol):
    def run(self, base: str, parts: Parts, rows: Rows) -> Outputs: ...
    def keep(self, bases: set[str]) -> None: ...
    def close(self) -> None: ...


class Retrying:
    """A runtime that tries again at once. A killed child or a busy machine looks just like a bad model."""

    TRIES = 3

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    def run(self, base: str, parts: Parts, rows: Rows) -> Outputs:
        for _ in range(self.TRIES - 1):
            with contextlib.suppress(Refused):
                return self._runtime.run(base, parts, rows)
        return self._runtime.run(base, parts, rows)

    def keep(self, bases: set[str]) -> None:
        self._runtime.keep(bases)

    def close(self) -> None:
        self._runtime.close()


@functools.cache
def _make_capped_pool() -> None:
    """One pool of memory for all the bounded sessions of this process."""
    import onnxruntime as ort

    cpu = ort.OrtMemoryInfo("Cpu", ort.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, ort.OrtMemType.DEFAULT)
    ort.create_and_register_allocator(cpu, ort.OrtArenaCfg({"max_mem": limits.SCORING_BYTES}))


def open_session(content: bytes, threads: int = 1, bounded: bool = False) -> Any:
    import onnxruntime

    onnxruntime.disable_telemetry_events()  # for a program that imported it before it imported HMR
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads = threads, 1
    options.log_severity_level = 4
    options.enable_cpu_mem_arena = False  # one arena a base would keep each base's peak
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    if bounded:
        _make_capped_pool()
        options.add_session_config_entry("session.use_env_allocators", "1")
    skipped = ["ConstantFolding"] if bounded else []  # it would run part of the graph while loading, with no deadline
    return onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"], disabled_optimizers=skipped)


def open_on_device(graph: bytes | Path, device: str, bounded: bool) -> Any:
    """Give a session that runs on a GPU, or None where onnxruntime must run the graph on the CPU."""
    if device == "cpu":
        return None
    import onnx

    from hmr_common.graphs import on_torch

    if bounded:
        on_torch.limit_memory(device, limits.DEVICE_SCORING_BYTES)
    model = onnx.load_from_string(graph) if isinstance(graph, bytes) else onnx.load(graph)
    try:
        return on_torch.TorchSession(model, device)
    except on_torch.Unsupported:
        return None


def run_in_time(session: Any, names: list[str], inputs: Mapping[str, Array], what: str) -> Any:
    """onnxruntime looks at the flag between one operator and the next."""
    import onnxruntime

    options = onnxruntime.RunOptions()
    try:
        with WATCHDOG.watching(lambda: setattr(options, "terminate", True), limits.SCORING_SECONDS):
            return session.run(names, inputs, options)
    except Exception:
        if options.terminate:
            raise Refused(f"{what} ran for over {limits.SCORING_SECONDS:g} s on one batch") from None
        raise


def refusal_for(error: Exception) -> Refused:
    """onnxruntime's errors share no narrower base, and may quote a cell."""
    if isinstance(error, MemoryError) or any(sign in str(error) for sign in _OUT_OF_MEMORY):
        return Refused("the model does not run: it needs more memory than it may have")
    return Refused(f"the model does not run ({type(error).__name__})")


def batch_size(rows: Rows, device: str = "cpu") -> int:
    if PIXELS in rows.inputs:
        pixels = _BATCH_PIXELS if device == "cpu" else _DEVICE_BATCH_PIXELS
        size = max(1, pixels // int(np.prod(rows.inputs[PIXELS].shape[1:3])))
        return min(size, _BATCH_IMAGES) if device == "cpu" else size
    return 2048


Sessions = WeakValueDictionary[str, Any]  # by the digest of their base


class LocalRuntime:
    """Runs bases in this process. `bounded` limits time and memory, for a model file that anyone may have made."""

    def __init__(
        self, threads: int = 1, bounded: bool = False, shared: Sessions | None = None, device: str = "cpu"
    ) -> None:
        """`shared` has the sessions of other runtimes in this process, so that a base is opened once for all.

        `device` is one that works, as `choose_device` gives. Networks run there, and all else on the CPU.
        """
        self._threads, self._bounded, self._device = threads, bounded, device
        self._sessions: dict[str, Any] = {}
        self._shared = Sessions() if shared is None else shared
        self._lock = threading.Lock()

    def _open(self, content: bytes) -> Any:
        from hmr_common.graphs.inspection import inspect_base

        inspect_base(content)
        on_device = open_on_device(content, self._device, self._bounded)
        return on_device or open_session(content, self._threads, self._bounded)

    def run(self, base: str, parts: Parts, rows: Rows) -> Outputs:
        try:
            with self._lock:
                if base not in self._sessions:
                    content = parts[base]
                    if (session := self._shared.get(base)) is None:
                        session = self._shared[base] = self._open(content)
                    self._sessions[base] = session
                session = self._sessions[base]
            names = [output.name for output in session.get_outputs()]
            batches = []
            for batch in rows.batches(batch_size(rows, getattr(session, "device", "cpu"))):
                if self._bounded:
                    arrays = run_in_time(session, names, batch.inputs, "the model")
                else:
                    arrays = session.run(names, batch.inputs)
                batches.append(Outputs.checked(dict(zip(names, arrays, strict=True)), len(batch)))
        except Refused:
            raise
        except Exception as error:
            raise refusal_for(error) from error
        return Outputs.join(batches)

    def keep(self, bases: set[str]) -> None:
        with self._lock:
            self._sessions = {base: session for base, session in self._sessions.items() if base in bases}

    def close(self) -> None:
        self.keep(set())

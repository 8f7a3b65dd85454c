"""Runs bases in a child process, bounded in time and memory, so that a peer's model cannot take a party down."""

import contextlib
import json
import os
import signal
import sys
import threading
from pathlib import Path
from typing import IO, Any

import numpy as np
import safetensors.numpy

from hmr_common import allocator, forking, limits
from hmr_common.deadlines import WATCHDOG
from hmr_common.errors import Refused
from hmr_common.graphs.runtime import EMBEDDING, SCORES, LocalRuntime, Outputs, Parts, batch_size
from hmr_common.rows import TEXTS, Rows

PROBE_ROWS = 8
PROBE_SECONDS = 15.0
_SESSION_BYTES = limits.MB // 4  # what onnxruntime takes for a base, however small that is
# Opening a base again costs more than scoring with it, so each party keeps this much, unless all would pass the total.
_LEAST_OPEN_BYTES, _MACHINE_OPEN_BYTES = 24 * limits.MB, 600 * limits.MB


def _send(pipe: IO[bytes], header: dict[str, Any], *bodies: bytes) -> None:
    pipe.write(json.dumps(header | {"sizes": [len(body) for body in bodies]}).encode() + b"\n")
    pipe.writelines(bodies)
    pipe.flush()


def _receive(pipe: IO[bytes]) -> tuple[dict[str, Any], list[bytes]]:
    header = json.loads(pipe.readline())
    return header, [pipe.read(size) for size in header["sizes"]]


class Sandbox:
    def __init__(
        self,
        threads: int = 1,
        seconds: float = limits.SCORING_SECONDS,
        memory: int = limits.SCORING_BYTES,
        neighbours: int = 1,
        device: str = "cpu",
    ) -> None:
        """`neighbours` counts the parties that are known to share this machine's memory, this one included."""
        least = min(_LEAST_OPEN_BYTES, _MACHINE_OPEN_BYTES // neighbours)
        share = max(limits.OPEN_MODEL_BYTES // neighbours, least)
        # A network on a GPU takes none of the machine's memory, and just its own size there.
        self._most_open = share if device == "cpu" else limits.DEVICE_SCORING_BYTES // 4
        self._device = device
        self._arguments = [str(threads), str(memory), device]
        # OpenBLAS reserves address space for each core.
        self._env = allocator.environment(neighbours) | {"OPENBLAS_NUM_THREADS": "1"}
        self._seconds = seconds
        self._lock = threading.Lock()
        self._kept: set[str] | None = None
        self._start()

    def _start(self) -> None:
        self._child = forking.start(__name__, self._arguments, self._env, keeps_stderr=False)
        self._open: dict[str, int] = {}  # the bases that the child has loaded, and their sizes
        self._ready = False

    def run(self, base: str, parts: Parts, rows: Rows) -> Outputs:
        size = max(4 * batch_size(rows), batch_size(rows, self._device))
        return Outputs.join([self._call(base, parts, batch) for batch in rows.batches(size)])

    def _call(self, base: str, parts: Parts, rows: Rows) -> Outputs:
        arrays = {name: np.ascontiguousarray(array) for name, array in rows.inputs.items() if name != TEXTS}
        texts = rows.inputs[TEXTS].tolist() if TEXTS in rows.inputs else None
        seconds = min(self._seconds, PROBE_SECONDS) if len(rows) <= PROBE_ROWS else self._seconds
        with self._lock:
            if self._child.poll() is not None:
                self.close()
                self._start()
            assert self._child.stdin and self._child.stdout
            if not self._ready:  # starting up is not the model's time
                self._ready = bool(self._child.stdout.readline())
            if self._kept is not None:
                self._open = {name: size for name, size in self._open.items() if name in self._kept}
                self._kept = None
            content = b"" if base in self._open else parts[base]
            if content:
                self._make_room(len(content) + _SESSION_BYTES)
            try:
                request = {"base": base, "texts": texts, "keep": list(self._open)}
                with WATCHDOG.watching(self._child.kill, seconds):
                    _send(self._child.stdin, request, safetensors.numpy.save(arrays), content)
                    reply, bodies = _receive(self._child.stdout)
                outputs = safetensors.numpy.load(bodies[0]) if bodies else {}
            except (OSError, ValueError, safetensors.SafetensorError):
                self.close()
                raise Refused(f"the model ran for over {seconds:g} s on one batch, or crashed") from None
            if "refused" in reply:
                self.close()  # other models may have used up its memory, so the next try gets a fresh child
                raise Refused(reply["refused"])
            self._open.setdefault(base, len(content) + _SESSION_BYTES)
        return Outputs.checked(outputs, len(rows))

    def _make_room(self, size: int) -> None:
        """The largest go first. Bases are run in turn, so the one that has waited longest is the next to be needed."""
        while self._open and sum(self._open.values()) + size > self._most_open:
            del self._open[max(self._open, key=self._open.__getitem__)]

    def keep(self, bases: set[str]) -> None:
        self._kept = bases

    def close(self) -> None:
        self._child.kill()
        self._child.wait()
        for pipe in filter(None, (self._child.stdin, self._child.stdout)):
            with contextlib.suppress(OSError):
                pipe.close()


def _start_the_device(device: str) -> None:
    """Its libraries load at their first use, which must not count as a model's time or memory."""
    import torch

    from hmr_common.graphs import on_torch

    on_torch.limit_memory(device, limits.DEVICE_SCORING_BYTES)
    ones = torch.ones(2, 8, 8, 8, device=device)
    (torch.conv2d(ones, ones).flatten(1) @ torch.ones(2, 2, device=device)).cpu()


def _limit_memory(most_bytes: int, device: str) -> None:
    """To that much more than its libraries have taken."""
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    pages, _, _, _, _, writable_pages, _ = map(int, Path("/proc/self/statm").read_text().split())
    # CUDA reserves far more addresses than it uses, so there only what can be written counts.
    limit, used = (resource.RLIMIT_AS, pages) if device == "cpu" else (resource.RLIMIT_DATA, writable_pages)
    most = used * resource.getpagesize() + most_bytes
    resource.setrlimit(limit, (most, most))


def _serve(threads: int, memory: int, device: str) -> None:
    import onnxruntime  # noqa: F401

    import hmr_common.graphs.inspection  # noqa: F401

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if device != "cpu":
        _start_the_device(device)
    if sys.platform == "linux":
        _limit_memory(memory, device)
    runtime = LocalRuntime(threads, device=device)
    print("ready", flush=True)
    while True:
        try:
            request, (arrays, content) = _receive(sys.stdin.buffer)
        except ValueError:  # the party has closed the pipe
            os._exit(0)
        if hasattr(signal, "alarm"):  # ends a runaway even if the party was killed meanwhile
            signal.alarm(2 * int(limits.SCORING_SECONDS))
        inputs = safetensors.numpy.load(arrays) | (
            {TEXTS: np.array(request["texts"], object)} if request["texts"] else {}
        )
        runtime.keep(set(request["keep"]))
        try:
            outputs = runtime.run(request["base"], {request["base"]: content}, Rows(inputs))
            _send(sys.stdout.buffer, {}, safetensors.numpy.save({SCORES: outputs.scores, EMBEDDING: outputs.embedding}))
        except Refused as refusal:
            _send(sys.stdout.buffer, {"refused": str(refusal)})
        if len(content) > _SESSION_BYTES:  # loading a model takes several times the memory that it keeps
            allocator.give_back()
        if hasattr(signal, "alarm"):
            signal.alarm(0)


if __name__ == "__main__":
    _serve(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3])

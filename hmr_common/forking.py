"""Starting HMR's own processes. Where the system allows it, they are forked from one that has done their imports.

Theory of operation. The fork server is a fresh interpreter that only ever imports and forks. It reads no data, makes no
key and opens no channel, so a child inherits none of those. A request is one message on a socket, with the child's
standard streams and a pipe on which the server writes its id and later its exit status. Children inherit the socket, so
a party's own children come from the same server, which ends when the last of them has.

`multiprocessing` has such a server too. That one runs the caller's script again, and a child cannot use its parent's.
"""

import contextlib
import gc
import json
import os
import runpy
import select
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextvars import ContextVar
from importlib import import_module
from pathlib import Path
from typing import IO, Any

from hmr_common.startup import start_lightly

_REQUEST_BYTES = 1 << 20
# A thread does not outlive a fork, so no library may start one as it is imported. A child raises its own limits.
_NO_THREADS = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
_NO_THREADS["JE_ARROW_MALLOC_CONF"] = "background_thread:false"
_inherited: socket.socket | None = None  # of the server that this process came from
_opened = ContextVar[socket.socket | None]("fork server", default=None)  # two threads may each have a run


def _pipe(mode: str) -> tuple[IO[bytes], int]:
    """Give this process's end as a file in that mode, and the other end."""
    reading, writing = os.pipe()
    return (os.fdopen(reading, mode), writing) if mode == "rb" else (os.fdopen(writing, mode), reading)


class Forked:
    """As much of `subprocess.Popen` as HMR uses. It is made at once, even while the server is still importing."""

    def __init__(self, server: socket.socket, request: Mapping[str, Any], keeps_stderr: bool) -> None:
        (self.stdin, child_in), (self.stdout, child_out) = _pipe("wb"), _pipe("rb")
        self.stderr: IO[bytes] | None
        self.stderr, child_error = _pipe("rb") if keeps_stderr else (None, os.open(os.devnull, os.O_WRONLY))
        self._news, news = os.pipe()
        ends = [child_in, child_out, child_error, news]
        try:
            socket.send_fds(server, [json.dumps(request).encode()], [*ends, server.fileno()])
        finally:
            for end in ends:
                os.close(end)
        self._pid: int | None = None
        self._pid_lock, self._status_lock = threading.Lock(), threading.Lock()
        self.returncode: int | None = None

    def _next_number(self) -> int:
        return int.from_bytes(os.read(self._news, 4) or b"\xff" * 4, "big", signed=True)  # -1 if the server has died

    @property
    def pid(self) -> int:
        with self._pid_lock:
            self._pid = self._pid or self._next_number()
            return self._pid

    def wait(self) -> int:
        self.pid  # noqa: B018  # it comes first
        with self._status_lock:
            if self.returncode is None:
                self.returncode = self._next_number()
                os.close(self._news)
            return self.returncode

    def _has_news(self) -> bool:
        watched = select.poll()
        watched.register(self._news, select.POLLIN)
        return bool(watched.poll(0))

    def poll(self) -> int | None:
        if self.returncode is None and not self._status_lock.locked() and self._has_news():
            self.pid  # noqa: B018  # that news may have been only the id
            if self._has_news():
                self.wait()
        return self.returncode

    def kill(self) -> None:
        if self.pid > 0 and self.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGKILL)


Process = Forked | subprocess.Popen[bytes]


def _python(module: str) -> list[str]:
    return [sys.executable, "-P", "-m", module]


def _environment(changes: Mapping[str, str]) -> dict[str, str]:
    """With the caller's import path, so that a child can unpickle the caller's own classes."""
    return {"GRPC_VERBOSITY": "NONE", **os.environ, **changes, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))}


def start(
    module: str,
    arguments: Sequence[str] = (),
    env: Mapping[str, str] | None = None,
    imports: Sequence[str] = (),
    keeps_stderr: bool = True,
) -> Process:
    """Run `python -m module` with pipes for its streams. A fork server first imports `imports`, for later ones too."""
    environment, server = _environment(env or {}), _inherited or _opened.get()
    if server is None:
        pipe, errors = subprocess.PIPE, subprocess.PIPE if keeps_stderr else subprocess.DEVNULL
        return subprocess.Popen([*_python(module), *arguments], stdin=pipe, stdout=pipe, stderr=errors, env=environment)
    request = {"argv": [module, *arguments], "env": environment, "folder": os.getcwd(), "imports": imports}  # noqa: PTH109
    return Forked(server, request, keeps_stderr)


@contextlib.contextmanager
def fork_server(env: Mapping[str, str]) -> Iterator[None]:
    """Have `start` fork, on Linux. Elsewhere the system's own libraries do not bear that."""
    if _inherited or _opened.get() or sys.platform != "linux":
        yield
        return
    own, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    with theirs:
        quiet = subprocess.DEVNULL
        process = subprocess.Popen(
            _python(__name__),
            stdin=theirs.fileno(),
            stdout=quiet,
            stderr=quiet,
            env=_environment({**env, **_NO_THREADS}),
        )
    _opened.set(own)
    try:
        yield
    finally:
        _opened.set(None)
        own.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(1)
        process.kill()
        process.wait()


def _tell(pipe: int, number: int) -> None:
    with contextlib.suppress(BrokenPipeError):
        os.write(pipe, number.to_bytes(4, "big", signed=True))


def _serve(requests: socket.socket) -> dict[str, Any]:
    """It returns only in a child, with that child's request and its streams in place."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    woken, wake = socket.socketpair()
    wake.setblocking(False)
    signal.set_wakeup_fd(wake.fileno())
    signal.signal(signal.SIGCHLD, lambda *given: None)
    children: dict[int, int] = {}  # by id, the pipe for its news
    watched = [requests, woken]
    while requests in watched or children:
        ready, _, _ = select.select(watched, [], [])
        if woken in ready:
            woken.recv(_REQUEST_BYTES)
        while children and (ended := os.waitpid(-1, os.WNOHANG))[0]:
            _tell(news := children.pop(ended[0]), os.waitstatus_to_exitcode(ended[1]))
            os.close(news)
        if requests not in ready:
            continue
        message, ends, _, _ = socket.recv_fds(requests, _REQUEST_BYTES, 5)
        if not message:
            watched.remove(requests)
            continue
        request: dict[str, Any] = json.loads(message)
        *streams, news, server = ends
        for module in request["imports"]:
            with contextlib.suppress(Exception):  # the child meets the same error, and reports it
                import_module(module)
        gc.freeze()  # or a child's collector would write to every page, and so copy it
        pid = os.fork()
        if not pid:
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            for number, stream in enumerate(streams):
                os.dup2(stream, number)
            for end in (*streams, news, *children.values(), woken.detach(), wake.detach(), requests.detach()):
                os.close(end)
            return request | {"server": server}
        _tell(news, pid)
        children[pid] = news
        for end in (*streams, server):
            os.close(end)
    os._exit(0)


def _become(request: Mapping[str, Any]) -> None:
    """Make this fork what `python -m` would have started."""
    global _inherited
    os.set_inheritable(request["server"], False)
    _inherited = socket.socket(fileno=request["server"])
    os.chdir(request["folder"])
    os.environ.clear()
    os.environ.update(request["env"])
    sys.path[:] = request["env"]["PYTHONPATH"].split(os.pathsep)
    sys.argv = request["argv"]
    with contextlib.suppress(OSError):  # its command line stays the server's, so `top` shows this name
        Path("/proc/self/comm").write_text(sys.argv[0].rpartition(".")[2])
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # Python seeds its own generator again at a fork, and secrets come from the system. These two must be told.
    for library in ("numpy.random", "torch"):
        if library in sys.modules:
            sys.modules[library].seed()
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)


def main() -> None:
    start_lightly()
    _become(_serve(socket.socket(fileno=os.dup(0))))


if __name__ == "__main__":
    import_module("hmr_common.forking").main()  # in the module that children import, whose `_inherited` they use

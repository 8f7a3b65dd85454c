"""Running `hmr` as a process of its own.

Its imports take longer than most commands do. So it is forked from a server that has done them, unless a test asks for
a fresh interpreter.
"""

import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from contextvars import Context
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

from hmr_common import allocator, forking

HMR = str(Path(sys.executable).with_name("hmr"))
# What each of the two servers imports. What a test's runs ask for comes on top of that.
_WITH_PANDAS = [
    *(f"hmr_party.methods.{name}.method" for name in ("paper", "joint", "private")),
    *(f"hmr_party.learners.{name}" for name in ("blend", "boosting", "svm")),
    *("hmr_party.host", "hmr_server.host", "hmr.serving.listening", "hmr.serving.app", "hmr.predict.evaluation"),
    *("opendp.prelude", "sqlalchemy", "tests.support.forked", "hmr_party.warm"),
]
_WITHOUT_PANDAS = ["tests.support.without_pandas", "onnxruntime", "hmr_common.model.export", "tests.support.forked"]
_servers = {}


@contextmanager
def fork_servers():
    """Open the server that `hmr.run` and most commands use, and one for the commands that bar pandas."""
    apart = Context()
    second = forking.fork_server(allocator.environment(4))
    apart.run(second.__enter__)
    try:
        with forking.fork_server(allocator.environment(4)):
            if usual := forking._opened.get():
                # A process from the second server starts its own children from the first.
                barring = SimpleNamespace(sendmsg=apart[forking._opened].sendmsg, fileno=usual.fileno)
                _servers.update(usual=usual, barring=barring)
            yield
    finally:
        _servers.clear()
        apart.run(second.__exit__, None, None, None)


@contextmanager
def forking_from(server):
    """With None, `hmr.run` opens a server of its own, as it does for a user."""
    before = forking._opened.set(server)
    try:
        yield
    finally:
        forking._opened.reset(before)


def _bars_pandas(words):
    """As `hmr_common.startup.will_read_only` has it."""
    return words[:1] == ["run"] or (words[:1] == ["predict"] and "".join(words[2:3]).endswith(".csv"))


class _Forked:
    """As much of `subprocess.Popen` as the tests use, for `hmr` with its output in two files."""

    def __init__(self, words, stdout, stderr, env, input=""):
        server, imports = ("barring", _WITHOUT_PANDAS) if _bars_pandas(words) else ("usual", _WITH_PANDAS)
        with forking_from(_servers[server]), mock.patch.dict(os.environ, dict(env), clear=True):
            self._process = forking.start("tests.support.forked", [str(stdout), str(stderr), *words], imports=imports)
        self._process.stdin.write(input.encode())
        for pipe in (self._process.stdin, self._process.stdout, self._process.stderr):
            pipe.close()
        self.args, self.pid, self.poll, self.kill = words, self._process.pid, self._process.poll, self._process.kill

    @property
    def returncode(self):
        return self._process.returncode

    def wait(self, timeout=600):
        deadline = time.monotonic() + timeout
        while self.poll() is None:
            if time.monotonic() > deadline:
                raise subprocess.TimeoutExpired(self.args, timeout)
            time.sleep(0.01)
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)


def _run_forked(words, env=os.environ, input=""):
    with tempfile.NamedTemporaryFile("r") as stdout, tempfile.NamedTemporaryFile("r") as stderr:
        process = _Forked(words, stdout.name, stderr.name, env, input)
        try:
            return subprocess.CompletedProcess(words, process.wait(), stdout.read(), stderr.read())
        finally:
            process.kill()


def command(*arguments, status=0, fresh=False, **options):
    """Run `hmr` to its end. Any option of `subprocess.run` but `env` and `input` needs a `fresh` interpreter."""
    words = list(map(str, arguments))
    if fresh or not _servers:
        done = subprocess.run([HMR, *words], capture_output=True, text=True, timeout=600, **options)
    else:
        done = _run_forked(words, **options)
    assert done.returncode == status, done.stdout + done.stderr
    assert "Traceback" not in done.stderr or "--debug" in arguments
    return done


def invoke(*arguments, catch_exceptions=False):
    """Run a command in this process, where patches reach it and its errors are raised."""
    from typer.testing import CliRunner

    from hmr.cli import make_app

    words = list(map(str, arguments))
    with mock.patch.object(sys, "meta_path", list(sys.meta_path)):  # a command may bar pandas there
        return CliRunner().invoke(make_app(words[0]), words, catch_exceptions=catch_exceptions)


class Processes:
    """Started in the background, with their output in files, and all ended by `close`."""

    def __init__(self):
        self.started = []

    def _new_log(self):
        log = Path(f"process-{len(self.started)}.log").absolute()
        log.write_text("")
        return log

    def _keep(self, process, log):
        process.output = log.read_text
        self.started.append(process)
        return process

    def start(self, arguments, **options):
        """Start any program, in a process group of its own."""
        log = self._new_log()
        environment = os.environ | {"PATH": f"{Path(HMR).parent}:{os.environ['PATH']}"}
        # A shell that starts the tests in the background has them ignore Ctrl-C, and children would inherit that.
        signal.signal(signal.SIGINT, signal.default_int_handler)
        with log.open("w") as file:
            process = subprocess.Popen(
                list(map(str, arguments)), stdout=file, stderr=file, env=environment, start_new_session=True, **options
            )
        return self._keep(process, log)

    def hmr(self, *arguments, fresh=False):
        if fresh or not _servers:
            return self.start([HMR, *arguments])
        log = self._new_log()
        return self._keep(_Forked(list(map(str, arguments)), log, log, os.environ), log)

    def close(self):
        for process in self.started:
            if process.poll() is None:
                if isinstance(process, _Forked):
                    process.kill()
                else:
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()


def succeed(*processes):
    for process in processes:
        assert process.wait(400) == 0, process.output()


def is_alive(process):
    import psutil

    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False

"""Processes that are forked from a server. tests/hmr/cli/test_commands.py interrupts whole runs."""

import json
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

from hmr.local import cluster
from hmr.local.job import make_job
from hmr_common import forking
from tests.support.data import ring, simulate, three, wait_for
from tests.support.processes import forking_from, is_alive

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has the fork server")

DRAWS = """
import json, random, secrets, uuid
import numpy as np, torch
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from hmr_party.policy.noise import with_noise

drawn = {
    "random": random.random(),
    "secrets": secrets.token_hex(16),
    "uuid": uuid.uuid4().hex,
    "numpy": np.random.random(),
    "numpy's generator": np.random.default_rng().random(),
    "torch": torch.rand(4).tolist(),
    "key": X25519PrivateKey.generate().private_bytes_raw().hex(),
    "noise": with_noise(np.zeros(4), 1.0).tolist(),
}
if __name__ == "__main__":
    print(json.dumps(drawn))
"""
SURROUNDINGS = """
import json, os, sys
print(json.dumps([sys.argv[1:], os.getcwd(), os.environ.get("SECRET"), sys.stdin.readline(), os.getppid()]))
print("a complaint", file=sys.stderr)
"""
WAITING = "import sys; print('ready', flush=True); sys.stdin.read()"
# A server that imports this notes how many threads it has at each fork.
COUNTING = """
import os

def note():
    with open("threads", "a") as file:
        print(len(os.listdir("/proc/self/task")), file=file)

os.register_at_fork(before=note)
"""


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Starts some code as a module."""
    monkeypatch.syspath_prepend(tmp_path)
    started = []

    def start(code, *arguments, **options):
        module = f"child_{len(started)}"
        Path(f"{module}.py").write_text(code)
        started.append(forking.start(module, arguments, **options))
        return started[-1]

    yield start
    for child in started:
        child.kill()
        child.wait()
        for pipe in (child.stdin, child.stdout, child.stderr):
            pipe.close()


@pytest.fixture
def server(own_fork_server, start):
    """A new fork server's process."""
    before = set(psutil.Process().children())
    with forking.fork_server({}):
        (process,) = set(psutil.Process().children()) - before
        yield process


def test_children_share_no_secret_and_no_generators_state(server, start):
    """Even where the server has used each generator itself."""
    Path("draws.py").write_text(DRAWS)
    first, second = (json.load(start(DRAWS, imports=["draws"]).stdout) for _ in range(2))
    assert "libtorch" in Path(f"/proc/{server.pid}/maps").read_text()
    assert [name for name in first if first[name] == second[name]] == []


def test_a_child_gets_its_own_arguments_folder_environment_and_streams(server, start, monkeypatch):
    def surroundings(*arguments, **options):
        child = start(SURROUNDINGS, *arguments, **options)
        child.stdin.write(b"an order\n")
        child.stdin.flush()
        assert (child.wait(), child.stderr.read()) == (0, b"a complaint\n")
        return json.load(child.stdout)

    here = Path.cwd()
    assert surroundings("a", "b c", env={"SECRET": "s"}) == [["a", "b c"], str(here), "s", "an order\n", server.pid]
    Path("other").mkdir()
    monkeypatch.syspath_prepend(here / "other")
    monkeypatch.chdir("other")
    assert surroundings()[:3] == [[], str(here / "other"), None]


def test_a_child_holds_nothing_open_that_is_another_childs(server, start):
    def files_of_a_new_child():
        child = start(WAITING)
        child.stdout.readline()
        return {path.readlink() for path in Path(f"/proc/{child.pid}/fd").iterdir()}

    first, second = files_of_a_new_child(), files_of_a_new_child()
    assert len(first) == len(second) == 4  # its three streams, and the way to the server
    assert [str(name).partition(":")[0] for name in first & second] == ["socket"]


@pytest.mark.parametrize(
    ("code", "status"),
    [("", 0), ("raise SystemExit(3)", 3), ("1 / 0", 1), ("import os; os.kill(os.getpid(), 15)", -signal.SIGTERM)],
)
def test_an_exit_status_arrives_whether_it_is_awaited_or_asked_for(server, start, code, status):
    awaited, asked = start(code), start(code)
    assert awaited.wait() == awaited.poll() == status
    wait_for(lambda: asked.poll() is not None, 10)
    assert asked.returncode == asked.wait() == status


def test_a_kill_arrives_and_takes_no_other_child(server, start):
    killed, other = start(WAITING), start(WAITING)
    assert killed.poll() is None
    killed.kill()
    assert (killed.wait(), other.poll()) == (-signal.SIGKILL, None)
    killed.kill()
    other.stdin.close()
    assert other.wait() == 0


def test_an_import_that_fails_is_for_the_child_to_report(server, start):
    failing = start("import absent_module", imports=["absent_module"])
    assert (failing.wait(), b"No module named 'absent_module'" in failing.stderr.read()) == (1, True)
    assert start("").wait() == 0


def test_a_childs_own_children_come_from_the_same_server(server, start):
    Path("inner.py").write_text("import os; print(os.getppid())")
    outer = start("from hmr_common import forking; print(int(forking.start('inner').stdout.read()))")
    assert int(outer.stdout.read()) == server.pid


def test_nobody_waits_for_ever_if_the_server_dies(server, start):
    child = start(WAITING)
    child.stdout.readline()
    server.kill()
    assert child.wait() < 0


def test_the_server_ends_with_the_last_process_that_could_ask_it(start, tmp_path):
    Path("waiting.py").write_text(WAITING)
    parent = f"""
import sys
from hmr_common import forking
sys.path.append({str(tmp_path)!r})
with forking.fork_server({{}}):
    child = forking.start("waiting")
    print(child.stdout.readline(), flush=True)
    sys.stdin.read()
"""
    with subprocess.Popen([sys.executable, "-c", parent], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        left = psutil.Process(process.pid).children(recursive=True)
        assert len(left) == 2
        process.kill()
    wait_for(lambda: not any(map(is_alive, left)), 30)


def test_the_server_has_no_second_thread_when_it_forks(own_fork_server, start, monkeypatch):
    """It is asked for all that any run has it import, on a machine whose libraries may use several threads."""
    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
        monkeypatch.setenv(name, "4")
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    Path("counting.py").write_text(COUNTING)
    runs = [{}, {"strategy": "paper"}, {"joint": True}, {"private": True, "epsilon": 1}, {"model": "mlp"}]
    parties = [{"data": f"{name}.csv"} for name in three()]
    with forking.fork_server({}):
        for imports in (["hmr_server.service"], *(cluster._imports_for(make_job(parties, run)) for run in runs)):
            check = f"import sys; assert set({imports}) <= set(sys.modules)"
            assert start(check, imports=["counting", *imports]).wait() == 0
    assert Path("threads").read_text().split() == ["1"] * (1 + len(runs))


def test_where_it_cannot_fork_a_run_starts_interpreters_and_gives_the_same_model(monkeypatch):
    parties, settings = [ring((0, 3)), ring((1, 4))], {"strategy": "paper", "model": "linear", "budget": 3}
    started, start = [], forking.start
    monkeypatch.setattr(forking, "sys", SimpleNamespace(platform="darwin", executable=sys.executable, path=sys.path))
    monkeypatch.setattr(forking, "start", lambda *a, **k: started.append(start(*a, **k)) or started[-1])
    with forking_from(None):
        found = simulate(parties, transport="grpc", **settings)
    assert [type(process) for process in started] == [subprocess.Popen] * 3
    expected = simulate(parties, **settings)
    assert found.trace == expected.trace != []
    np.testing.assert_array_equal(found.model.predict_scores(ring()), expected.model.predict_scores(ring()))

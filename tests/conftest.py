import os
import platform
import shutil
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
    os.environ.setdefault(name, "1")
if platform.machine() == "x86_64":
    # The stored runs were recorded with these kernels. A model that is refitted with others differs in its third digit.
    os.environ.setdefault("OPENBLAS_CORETYPE", "Haswell")
if Path("/dev/shm").is_dir() and shutil.disk_usage("/dev/shm").free > 4 * 2**30:
    # A run waits for the disk at every commit, and no test cuts the power. So scratch files are kept in memory.
    tempfile.tempdir = os.environ.setdefault("TMPDIR", "/dev/shm")
if "HMR_CACHE" not in os.environ:  # for converted encoders. The workers inherit it, so each is converted once.
    _cache = tempfile.TemporaryDirectory(prefix="hmr-cache-")
    os.environ["HMR_CACHE"] = _cache.name

from hmr_common.startup import start_lightly  # noqa: E402

start_lightly()

import pytest  # noqa: E402
from hypothesis import settings  # noqa: E402

from benchmarks import postgres  # noqa: E402
from hmr_party.state.stores import PartyStore  # noqa: E402
from tests.support.data import SHARED  # noqa: E402
from tests.support.hosts import Network, Processes, require  # noqa: E402

settings.register_profile("quick", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("quick")

collect_ignore = [] if "HMR_CONTAINERS" in os.environ else ["containers"]  # `./go containers` sets them up

QUICK = (
    "tests/common/",
    "tests/server/",
    *(f"tests/party/test_{name}.py" for name in ("hiccups", "learners", "model_files", "new_strategy", "site_model")),
    *(f"tests/front/test_{name}.py" for name in ("predict", "smoke")),
)
SLOW_AMONG_THOSE = "tests/common/test_encoders.py"


def pytest_itemcollected(item):
    if item.nodeid.startswith(QUICK) and not item.nodeid.startswith(SLOW_AMONG_THOSE):
        item.add_marker("quick")


@pytest.fixture
def shared():
    if not SHARED.is_dir():
        (pytest.fail if os.environ.get("HMR_REQUIRE_ALL") else pytest.skip)(f"no public data in {SHARED}; set HMR_DATA")
    return SHARED


@pytest.fixture(scope="session")
def _postgres():
    require(str(postgres.programs() / "initdb"))
    with postgres.running() as server:
        yield server


@pytest.fixture
def postgresql(_postgres, monkeypatch):
    """The URL of an empty database. Its password is in the environment."""
    monkeypatch.setenv(postgres.VARIABLE, postgres.PASSWORD)
    return _postgres.new_database()


@pytest.fixture(autouse=True)
def _work_in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def _seed_the_noise_of_shared_figures(monkeypatch):
    monkeypatch.setattr("hmr_party.held_back.totalling.secret_of", lambda store: PartyStore(store.database).name)


@pytest.fixture
def processes():
    with closing(Processes()) as started:
        yield started


@pytest.fixture
def network():
    with ExitStack() as stack:
        yield lambda *hosts: stack.enter_context(closing(Network(hosts)))

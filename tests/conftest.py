import os
import platform
import shutil
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path
from types import SimpleNamespace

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

from hmr_party.methods.private import measuring  # noqa: E402
from hmr_party.run.context import Context  # noqa: E402
from hmr_party.state.stores import PartyStore  # noqa: E402
from tests.support import postgres  # noqa: E402
from tests.support.clinic import clinics  # noqa: E402
from tests.support.data import simulate  # noqa: E402
from tests.support.hosts import Network, require  # noqa: E402
from tests.support.processes import Processes, fork_servers, forking_from  # noqa: E402
from tests.support.sites import SHARED  # noqa: E402

settings.register_profile("quick", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("quick")

collect_ignore = [] if "HMR_CONTAINERS" in os.environ else ["containers"]  # `./go containers` sets them up

QUICK = (
    "tests/hmr/predict/test_predict.py",
    "tests/hmr_common/",
    "tests/hmr_party/fitting/test_network.py",
    "tests/hmr_party/importers/test_model_files.py",
    "tests/hmr_party/learners/test_learners.py",
    "tests/hmr_party/methods/joint/test_descent.py",
    "tests/hmr_party/methods/test_new_method.py",
    "tests/hmr_party/ordinary/",
    "tests/hmr_server/",
    "tests/test_",
)
SLOW_AMONG_THOSE = ("artefacts_in_runs", "databases", "disclosures", "encoded_runs", "encoders", "forking", "orders")


def pytest_collection_modifyitems(items):
    """The longest tests mostly wait, so they go first, while the other workers have plenty to do."""
    items.sort(key=lambda item: item.path.name != "test_namespaces.py")


def pytest_itemcollected(item):
    if item.nodeid.startswith(QUICK) and item.path.stem.removeprefix("test_") not in SLOW_AMONG_THOSE:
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


@pytest.fixture(scope="session", autouse=True)
def _seed_the_noise_of_shared_figures():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("hmr_party.held_back.totalling.secret_of", lambda store: PartyStore(store.database).name)
        yield


@pytest.fixture(scope="session", autouse=True)
def _fork_servers():
    with fork_servers():
        yield


@pytest.fixture
def own_fork_server():
    """`hmr.run` starts its processes as it does for a user."""
    with forking_from(None):
        yield


@pytest.fixture
def processes():
    with closing(Processes()) as started:
        yield started


@pytest.fixture
def network():
    with ExitStack() as stack:
        yield lambda *hosts: stack.enter_context(closing(Network(hosts)))


# Finished runs with the default model, each with its folder in `out`. A test that writes to one copies it first.


def _finished(tmp_path_factory, parties=None, **settings):
    out = tmp_path_factory.mktemp("finished") / "out"
    found = simulate(parties, model=None, out=out, **settings)
    return SimpleNamespace(**vars(found), accuracy=found.accuracy, out=out)


@pytest.fixture(scope="session")
def ring_run(tmp_path_factory):
    """On `three()`, with examples."""
    return _finished(tmp_path_factory, budget=12)


@pytest.fixture(scope="session")
def paper_run(tmp_path_factory):
    """On `three()` under `paper`, with examples."""
    return _finished(tmp_path_factory, strategy="paper", budget=8)


@pytest.fixture(scope="session")
def clinics_run(tmp_path_factory):
    """On `clinics()`, with no example."""
    return _finished(tmp_path_factory, clinics(), budget=0)


# What the parties of an in-process run work with.


@pytest.fixture
def norths_contexts(monkeypatch):
    """Examples, sketches and joint shares all come from the rows that a party's context lets leave."""
    seen, make = [], Context.__init__

    def tapped(context, **fields):
        make(context, **fields)
        seen.extend([context] if context.name == "north" else [])

    monkeypatch.setattr(Context, "__init__", tapped)
    return seen


@pytest.fixture
def counted(monkeypatch):
    """The rows behind each party's noised statistics."""
    seen, noised = set(), measuring.noised_statistics
    monkeypatch.setattr(measuring, "noised_statistics", lambda x, *rest: seen.add(x.tobytes()) or noised(x, *rest))
    return seen

import os
import tempfile
from contextlib import ExitStack, closing

for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
    os.environ.setdefault(name, "1")
if "HMR_CACHE" not in os.environ:  # for converted encoders. The workers inherit it, so each is converted once.
    _cache = tempfile.TemporaryDirectory(prefix="hmr-cache-")
    os.environ["HMR_CACHE"] = _cache.name

import pytest  # noqa: E402
from hypothesis import settings  # noqa: E402

from tests.support.data import SHARED  # noqa: E402
from tests.support.hosts import Network, Processes  # noqa: E402

settings.register_profile("quick", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture
def shared():
    if not SHARED.is_dir():
        (pytest.fail if os.environ.get("HMR_REQUIRE_ALL") else pytest.skip)(f"no public data in {SHARED}; set HMR_DATA")
    return SHARED


@pytest.fixture(autouse=True)
def _work_in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def processes():
    with closing(Processes()) as started:
        yield started


@pytest.fixture
def network():
    with ExitStack() as stack:
        yield lambda *hosts: stack.enter_context(closing(Network(hosts)))

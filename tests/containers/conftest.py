"""podman with storage of its own, and the image, built from the real Dockerfile. `./go containers` runs these."""

import os
import re
import subprocess
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from tests.containers.programs import IMAGE, call
from tests.support.data import ROOT, wait_for

WORK = Path(os.environ["HMR_CONTAINERS"])
# Without systemd, and within limits that a sandboxed machine allows.
CONTAINERS_CONF = """
[containers]
default_ulimits = ["nofile=4096:4096", "nproc=4096:4096"]
log_driver = "k8s-file"
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "file"
[network]
network_backend = "netavark"
network_config_dir = "/run/networks"
"""
STORAGE_CONF = f"""
[storage]
driver = "overlay"
graphroot = "{WORK}/storage"
runroot = "/run/storage"
"""


class Index(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@pytest.fixture(scope="session")
def engine():
    """With the Docker interface on a socket, for Compose."""
    settings = {
        "CONTAINERS_CONF": CONTAINERS_CONF,
        "CONTAINERS_STORAGE_CONF": STORAGE_CONF,
    }
    for name, text in settings.items():
        (WORK / name).write_text(text)
        os.environ[name] = str(WORK / name)
    os.environ |= {"DOCKER_HOST": "unix:///run/podman.sock", "DOCKER_BUILDKIT": "0"}
    with subprocess.Popen(["podman", "system", "service", "--time=0", os.environ["DOCKER_HOST"]]) as service:
        wait_for(Path("/run/podman.sock").exists)
        yield
        service.terminate()


@pytest.fixture(scope="session")
def image(engine):
    """Its base is a plain Debian. Its packages come from two indexes on loopback, one of which has only torch."""
    for wheel in (WORK / "wheels").iterdir():
        project = re.sub(r"[_.]+", "-", wheel.name.partition("-")[0]).lower()
        link = WORK / "index" / ("cpu" if project == "torch" else "simple") / project / wheel.name
        link.parent.mkdir(parents=True, exist_ok=True)
        if not link.exists():
            link.symlink_to(wheel)
    if "localhost/debian-base" not in call("podman", "images"):
        path = "ENV PATH=/usr/sbin:/usr/bin:/sbin:/bin"
        call("podman", "import", "--change", path, WORK / "base.tar", "localhost/debian-base")
    with ThreadingHTTPServer(("127.0.0.1", 8900), partial(Index, directory=WORK / "index")) as index:
        threading.Thread(target=index.serve_forever, daemon=True).start()
        arguments = {
            "BASE_IMAGE": "localhost/debian-base",
            "PIP_INDEX_URL": "http://127.0.0.1:8900/simple",
            "TORCH_INDEX_URL": "http://127.0.0.1:8900/cpu",
        }
        call("docker-compose", "build", cwd=ROOT, env=os.environ | arguments)
        index.shutdown()
    call("podman", "run", "--rm", "--network=none", IMAGE, "pip", "check")
    return IMAGE


@pytest.fixture(autouse=True)
def _no_containers_left(engine):
    yield
    call("podman", "pod", "rm", "--all", "--force", "--time=0")
    call("podman", "rm", "--all", "--force", "--time=0")
    call("podman", "volume", "rm", "--all", "--force")
    call("podman", "secret", "rm", "--all")

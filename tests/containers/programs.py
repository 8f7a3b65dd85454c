import re
import subprocess

import httpx

from tests.support.data import ROOT

IMAGE = "hmr-multiparty"


def call(*arguments, **options):
    done = subprocess.run(list(map(str, arguments)), capture_output=True, text=True, timeout=1200, **options)
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]
    return done.stdout


def succeeds(*arguments):
    return subprocess.run(list(map(str, arguments)), capture_output=True, timeout=120).returncode == 0


def listing(words):
    """The commands of docs/containers.md that hold those words."""
    page = (ROOT / "docs" / "containers.md").read_text()
    (found,) = (block for block in re.findall(r"```sh\n(.*?)```", page, re.DOTALL) if words in block)
    return found


def answers(url, **options):
    try:
        return httpx.get(url, trust_env=False, **options).status_code == 200
    except httpx.TransportError:
        return False

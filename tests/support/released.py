"""What earlier releases stored, and ways to go on with it."""

import io
import json
import lzma
import re
import shutil
import tarfile
from functools import cache
from pathlib import Path

import numpy as np

import hmr
from hmr.audit import audit
from tests.support.data import ROOT, result
from tests.support.hosts import free_addresses
from tests.support.processes import command, succeed

PARTIES = ["north", "south", "east"]
ARCHIVES = {
    1: ROOT / "tests/released/format_1.zip",
    2: ROOT / "tests/released/format_2.tar.xz",
    3: ROOT / "tests/released/format_3.tar.xz",
    4: ROOT / "tests/hmr_common/upgrade/format_4.tar.xz",
}


@cache
def _tar(number):
    return lzma.decompress(ARCHIVES[number].read_bytes())


def unpack(number):
    """Put what was stored in that format into the working folder."""
    if ARCHIVES[number].suffix == ".zip":
        shutil.unpack_archive(ARCHIVES[number])
        return
    with tarfile.open(fileobj=io.BytesIO(_tar(number))) as archive:
        archive.extractall(filter="tar")


def run(name, **settings):
    return hmr.run(f"{name}.toml", out=name, transport="in-process", **settings)


def assert_predicts_as_recorded(model, name, **reading):
    expected = json.loads(Path(f"{name}.json").read_text())
    assert model.predict(expected["new"], **reading).tolist() == expected["labels"]
    assert model.predict_party(expected["new"], **reading).tolist() == expected["parties"]
    np.testing.assert_allclose(model.predict_scores(expected["new"], **reading), expected["scores"], atol=1e-4)


def assert_the_federation_goes_on(processes):
    """Only its ports are changed, to free ones."""
    folders = [Path("fed"), *(Path(f"hmr-{name}") for name in PARTIES)]
    ports = dict(zip(("47400", "47401"), free_addresses(2), strict=True))
    for path in [Path("fed/federation.toml"), *Path().glob("hmr-*/keys/member.json"), *Path().glob("fed/*/*.invite")]:
        path.write_text(re.sub(r"127\.0\.0\.1:(\d+)", lambda match: ports[match[1]], path.read_text()))
    assert json.loads(command("status", "fed", "--json").stdout)["spent"] == 3
    parties = [processes.hmr("party", f"hmr-{name}", f"{name}.toml", "--patience=120") for name in PARTIES]
    succeed(processes.hmr("scheduler", "fed", "--budget=5"), *parties)
    assert result("hmr-north")["examples_sent"] == 5
    assert not audit(folders).faults

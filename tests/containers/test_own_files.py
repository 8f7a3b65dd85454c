"""The manual's commands for one party and for the server."""

import os
import shutil
from pathlib import Path

import httpx

import hmr
from tests.containers.programs import answers, call, listing
from tests.support.clinic import records
from tests.support.data import ring, three, wait_for, write
from tests.support.processes import command, succeed

HUB, USER = "10.99.0.1", 4242  # that user has no account in the image


def test_a_party_and_then_the_server_run_on_mounted_files(image, processes):
    call("ip", "address", "replace", HUB, "dev", "lo")
    write({name: frame.rename(columns={"label": "species"}) for name, frame in three().items()})
    command("init", "fed", f"--scheduler={HUB}:7400", "--party=north", "--party=south")
    Path("site").mkdir()
    for path in ("north.csv", "fed/invitations/north.invite"):
        os.chown(shutil.copy(path, "site"), USER, USER)
    # As that user would run them, with podman for Docker.
    before = f'docker() {{ chown -R {USER} work served || true; podman "$@"; }}; id() {{ echo {USER}; }}\n'
    others = processes.hmr("scheduler", "fed"), processes.hmr("party", "fed/invitations/south.invite", "south.csv")
    succeed(processes.start(["sh", "-ec", before + listing("hmr party")]), *others)
    assert Path("work/hmr-north/model.hmr").read_bytes() == Path("hmr-south/model.hmr").read_bytes()
    assert "agree" in command("audit", "fed", "work/hmr-north", "hmr-south").stdout

    token = call("sh", "-ec", f"{before}{listing('hmr serve')}\necho $HMR_TOKEN").split()[-1]
    wait_for(lambda: answers("http://127.0.0.1:8000/healthz"), 60)
    rows, url = records(ring(seed=1)), "http://127.0.0.1:8000/predict"
    assert httpx.post(url, json={"rows": rows}, trust_env=False).status_code == 401
    found = httpx.post(url, json={"rows": rows}, headers={"Authorization": f"Bearer {token}"}, trust_env=False).json()
    assert [each["label"] for each in found["predictions"]] == hmr.load("served").predict(rows).tolist()
    call("podman", "stop", "--time=60", "hmr-server")
    assert call("podman", "inspect", "--format={{.State.ExitCode}}", "hmr-server").strip() == "0"

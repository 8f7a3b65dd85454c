"""The real docker-compose.yml, under Compose."""

import json
from pathlib import Path

from tests.containers.programs import call, listing, succeeds
from tests.support.data import ROOT, wait_for

COMPOSE = "docker-compose", "--project-directory", ROOT
PARTIES = "north", "south", "east"


def volume(name):
    return Path(call("podman", "volume", "inspect", "--format={{.Mountpoint}}", f"hmr_{name}").strip())


def wait_until_healthy(name, up):
    wait_for(lambda: succeeds("podman", "healthcheck", "run", f"hmr-{name}-1") or up.poll() is not None)
    assert up.poll() is None, up.output()


def test_it_runs_to_a_model_and_a_passing_audit_twice(image, processes):
    contents, owners = set(), set()
    for turn in range(2):
        up = processes.start([*COMPOSE, "up"])
        if turn == 0:  # without systemd, podman runs a health check only when it is asked to
            for name in ("scheduler", "north"):
                wait_until_healthy(name, up)
        assert up.wait(600) == 0, up.output()
        ended = [json.loads(line) for line in call(*COMPOSE, "ps", "--all", "--format=json").splitlines()]
        statuses = {each["Service"]: (each["State"], each["ExitCode"]) for each in ended}
        assert statuses == dict.fromkeys(("setup", "scheduler", *PARTIES), ("exited", 0)), up.output()
        audited = call("sh", "-ec", listing("compose run").replace("docker compose", "docker-compose"), cwd=ROOT)
        assert "The logs and the ledger agree" in audited and all(f"\n{name}: " in f"\n{audited}" for name in PARTIES)
        for name in PARTIES:
            assert json.loads((volume(name) / "state/result.json").read_text())["accuracy"]["final"] > 0.9
            model = volume(name) / "state/model.hmr"
            contents.add(model.read_bytes())
            owners.add(model.stat().st_uid)
    assert len(contents) == 1
    assert owners == {1000}

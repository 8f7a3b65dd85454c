import json
import os
import random
import re
import shlex
import shutil
import subprocess
import time
from pathlib import Path

import pytest

import hmr
from hmr.audit import audit
from hmr_server.core.run import Run
from tests.support.data import ROOT, grants, result, ring, sql, three, wait_for
from tests.support.hosts import require
from tests.support.processes import succeed

HOSTS = [f"{name}.example" for name in ("hub", "north", "south", "east")]
(LISTING,) = re.findall(r"```sh\n(# on .*?)```", (ROOT / "docs" / "hosts.md").read_text(), re.DOTALL)
KILLS = int(os.environ.get("HMR_KILLS", "8"))
NO_INBOUND = "iif lo accept\nct state established,related accept\ndrop"
ONLY_THE_PROXY = "oif lo accept\nip daddr proxy.example tcp dport 3128 accept\ndrop"


@pytest.fixture
def lan(network, processes):
    """No party accepts a connection, and east can reach nothing but a proxy."""
    require("tinyproxy")
    lan = network(*HOSTS, "proxy.example")
    for host in HOSTS[1:]:
        lan.firewall(host, NO_INBOUND, ONLY_THE_PROXY if host == "east.example" else "accept")
    Path("proxy.conf").write_text("Port 3128\nTimeout 600\nLogLevel Connect\nConnectPort 7400\nConnectPort 7401\n")
    processes.start(lan.on("proxy.example", "tinyproxy", "-d", "-c", "proxy.conf"))
    return lan


def commands(listing):
    for line in listing.splitlines():
        if line.startswith("# on "):
            host = line.removeprefix("# on ")
        else:
            yield host, shlex.split(line)


def set_up(lan, processes, frames):
    """Run `init`, post the invitations, and return the commands that remain."""
    (hub, init), *rest = commands(LISTING)
    for host in HOSTS:
        Path(host).mkdir()
    succeed(processes.start(lan.on(hub, *init), cwd=hub))
    for name, frame in frames.items():
        frame.rename(columns={"label": "species"}).to_csv(f"{name}.example/{name}.csv", index=False)
        shutil.copy(f"{hub}/fed/invitations/{name}.invite", f"{name}.example")
    return rest


def assert_usable_and_agreeing():
    folders = [Path(f"{name}.example", f"hmr-{name}") for name in three()]
    found = audit([Path("hub.example/fed"), *folders])
    assert (found.reconciled, found.faults) == (True, [])
    assert len({(folder / "model.hmr").read_bytes() for folder in folders}) == 1
    assert hmr.load(folders[0]).score(ring(seed=5), ring(seed=5)["label"]) > 0.75
    assert all(result(folder)["rows_disclosed"] > 0 for folder in folders)
    private = [path for folder in folders for path in [folder, folder / "state.db", *folder.glob("keys/*")]]
    assert not any(path.stat().st_mode & 0o077 for path in [*private, *Path("hub.example/fed/keys").iterdir()])


def test_the_five_commands_as_written_with_no_inbound_connection_and_the_scheduler_started_last(lan, processes):
    # East's classes lie between the others', so every example that they send goes through the proxy.
    classes = {"north": (0, 1), "south": (3, 4), "east": (2, 5)}
    scheduler, *parties = set_up(lan, processes, {name: ring(own, 200, noise=0.4) for name, own in classes.items()})
    assert len(parties) == 3
    running = [processes.start(lan.on(host, *words), cwd=host) for host, words in parties]
    wait_for(lambda: "waiting" in running[0].output())
    succeed(processes.start(lan.on(scheduler[0], *scheduler[1]), cwd=scheduler[0]), *running)
    assert_usable_and_agreeing()
    assert result("east.example/hmr-east")["parties"][2]["rows_received"] > 0


@pytest.mark.parametrize("strategy", ["paper", "tuned"])
def test_kills_and_a_partition_leave_a_usable_model_and_agreeing_records(lan, processes, strategy):
    """HMR_KILLS sets how many. Every other one is of the scheduler, which is also the relay.

    Under `paper` each follows a grant. Under `tuned` half come in the opening, and half follow a grant.
    """
    rng, ledger = random.Random(0), "hub.example/fed"
    members = dict(set_up(lan, processes, three(rows=500, noise=0.33)))
    members["hub.example"] += ["--strategy", strategy, "--deadline", "12", "--budget", str(6 * KILLS + 30)]
    for host in HOSTS[1:]:
        members[host] += ["--model", "logistic", "--threads", "1", "--patience", "300"]
    running = {host: processes.start(lan.on(host, *words), cwd=host) for host, words in members.items()}

    def run():
        return Run.model_validate(json.loads(sql(f"{ledger}/ledger.db", "SELECT state FROM runs")[0][0])["run"])

    def kill(host, meanwhile=lambda: None):
        assert running[host].poll() is None and not run().ending.stop_reason, running[host].output()
        running[host].kill()
        running[host].wait()
        meanwhile()
        running[host] = processes.start(lan.on(host, *members[host]), cwd=host)

    def wait_for_more(progress):
        before = progress()
        wait_for(lambda: progress() > before)

    wait_for(lambda: "listening" in running["hub.example"].output() and run().opening.introduced)
    for number in range(KILLS - 1):
        in_the_opening = strategy == "tuned" and number < KILLS // 2
        wait_for_more((lambda: run().task.number) if in_the_opening else (lambda: grants(ledger)))
        time.sleep(rng.uniform(0, 0.05))
        kill("hub.example" if number % 2 else rng.choice(HOSTS[1:]))
    wait_for_more(lambda: grants(ledger))
    lan.firewall("east.example", "iif eth0 drop", ONLY_THE_PROXY)
    wait_for(lambda: "east" in run().attendance.absent)
    # A scheduler that has just started grants nothing until it has heard from everyone, so east is back in time.
    kill("hub.example", meanwhile=lambda: lan.firewall("east.example", NO_INBOUND, ONLY_THE_PROXY))
    succeed(*running.values())
    assert not run().attendance.absent
    assert_usable_and_agreeing()


@pytest.fixture
def compose():
    require("docker-compose")
    return json.loads(subprocess.check_output(["docker-compose", "config", "--format", "json"], cwd=ROOT))


def test_the_compose_files_own_commands_run_the_demo_twice_each_seeing_only_its_volumes(compose, network, processes):
    services, volumes = compose["services"], Path("volumes").absolute()
    lan = network(*services)
    for volume in compose["volumes"]:
        (volumes / volume).mkdir(parents=True)

    def inside(name, words):
        script = ["mount -t tmpfs none /srv"]
        script += [f"mount --mkdir --bind {volumes / v['source']} {v['target']}" for v in services[name]["volumes"]]
        script += [f"mount -t tmpfs none {volumes}", f"exec {shlex.join(words)}"]
        return processes.start(lan.on(name, "unshare", "--mount", "sh", "-ec", "\n".join(script)), cwd=ROOT)

    def is_healthy(name):
        return inside(name, services[name]["healthcheck"]["test"][1:]).wait() == 0

    succeed(inside("setup", services["setup"]["command"]))
    succeed(
        listing := inside("north", ["find", "/srv", str(volumes), "-type", "f"]),
    )
    assert sorted(listing.output().split()) == ["/srv/hmr/data.csv", "/srv/hmr/party.invite", "/srv/hmr/party.toml"]
    assert not is_healthy("scheduler")
    running = []
    for name in ("scheduler", "north"):
        running.append(inside(name, services[name]["command"]))
        wait_for(lambda: "listening" in running[-1].output())  # each probe is a process, so it is not asked in vain
        wait_for(lambda name=name: is_healthy(name))
    succeed(*running, *[inside(name, services[name]["command"]) for name in ("south", "east")])
    assert all(result(volumes / name / "state")["accuracy"]["final"] > 0.9 for name in ("north", "south", "east"))
    models = {path: path.read_bytes() for path in volumes.glob("*/state/model.hmr")}

    # The second time, the scheduler has finished and exits at once, so nothing may wait for it to be healthy.
    conditions = {each["condition"] for service in services.values() for each in service.get("depends_on", {}).values()}
    assert "service_healthy" not in conditions
    for name in ("setup", "scheduler"):
        succeed(inside(name, services[name]["command"]))
    succeed(*[inside(name, services[name]["command"]) for name in ("north", "south", "east")])
    assert len(models) == 3
    assert all(path.read_bytes() == content for path, content in models.items())
    assert "USER 1000" in (ROOT / "Dockerfile").read_text()

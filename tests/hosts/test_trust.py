"""One federation on loopback, which stays up after its run. Each refusal is followed by a call that works.

North and south have addresses, and east is outbound only.
"""

import csv
import io
import json
import os
import re
import secrets
import shutil
import signal
import subprocess
import urllib.request
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import grpc
import pytest

import hmr
from hmr_common.errors import Denied, InputError, Refused, Throttled, Unreachable
from hmr_common.net import rpc
from hmr_common.net.certificates import Authority, Credentials
from hmr_common.net.clients import PeerClient, SchedulerClient
from hmr_common.net.enrolment import enrol, enrolled_in
from hmr_common.net.wire import from_wire
from hmr_common.protocol.fields import Cells
from hmr_common.protocol.messages import Example, Member, SyncRequest
from hmr_common.stubs import hmr_pb2 as pb
from hmr_party.service import RateLimit
from hmr_server.federation import Federation
from tests.support.data import CLASSES, ring, sql, three, wait_for, write
from tests.support.hosts import free_addresses, require
from tests.support.logs import entries
from tests.support.processes import Processes, command, succeed

ROW = Cells(rows=1, numbers=bytes(12))


@pytest.fixture(scope="module")
def live(tmp_path_factory):
    os.chdir(root := tmp_path_factory.mktemp("federation"))
    hub, enrolment, metrics, *addresses = free_addresses(6)
    addresses = dict(zip(three(), addresses, strict=True))
    write(three())
    theirs = Authority.create().issue("east")  # east brings its own certificate
    for name in ("authority", "certificate", "key"):
        Path(f"east-{name}.pem").write_text(getattr(theirs, name))
    sites = [f"--party={name}={addresses[name]}" for name in ("north", "south")] + ["--party=east"]
    printed = command(
        "init", "fed", "--scheduler", hub, "--enrolment", enrolment, *sites, "--budget=6", "--trust=east-authority.pem"
    )
    for client in ("analyst", "outsider", "leaver", "late"):
        Federation(Path("fed")).add(client, None)
    with closing(Processes()) as processes:
        scheduler, parties = processes.hmr("scheduler", "fed", "--serve", "--metrics", metrics), {}
        for name in three():
            own = ["--certificate=east-certificate.pem", "--key=east-key.pem", f"--listen={addresses['east']}"]
            flags = ["--model=logistic", "--serve", "--allow-client=analyst,leaver", *(own if name == "east" else ())]
            parties[name] = processes.hmr("party", f"fed/invitations/{name}.invite", f"{name}.csv", *flags)
        wait_for(lambda: all(Path(f"hmr-{name}/report.html").exists() for name in parties) or scheduler.poll())
        yield SimpleNamespace(**locals())


@pytest.fixture(autouse=True)
def _in_the_federation(live, _work_in_scratch, monkeypatch):
    monkeypatch.chdir(live.root)


def client(name):
    return enrol(Federation(Path("fed")).invite(name), Path(f"hmr-{name}"), patience=5).credentials


def member(name):
    return enrolled_in(Path(f"hmr-{name}")).credentials


def north(live, credentials, expected="north"):
    return PeerClient(Member(name="north", address=live.addresses["north"], tls_name=expected), credentials)


def a_delivery():
    """A party that received an example, its sender and the example. Examples come in batches, so not all get one."""
    return next(
        (receiver, sender, from_wire(pb.Example.FromString(content), Example))
        for receiver in three()
        for sender, content in sql(f"hmr-{receiver}/state.db", "SELECT sender, content FROM examples")
    )


def party_at(live, name, credentials):
    return PeerClient(Member(name=name, address=live.addresses[name], tls_name=name), credentials)


def test_init_prints_each_sites_firewall_rules_and_never_replaces_keys(live):
    assert re.search(f"north +{live.addresses['north']}.*{live.hub}.*{live.addresses['south']}", live.printed.stdout)
    assert re.search(f"east +none +{live.hub}", live.printed.stdout)
    assert "relayed" not in live.printed.stdout
    assert "never replaced" in command("init", "fed", "--scheduler", live.hub, *live.sites, status=2).stderr


def test_a_strangers_or_an_expired_certificate_is_refused(live):
    trusted = member("south").authority
    stranger = Authority.create().issue("south")
    expired = Authority(trusted, Path("fed/keys/authority.key").read_text()).issue("south", days=-1)
    for bad in (Credentials(trusted, stranger.certificate, stranger.key), expired):
        with pytest.raises(Unreachable):
            north(live, bad).describe()
        with pytest.raises(Unreachable):
            SchedulerClient(live.hub, "scheduler", bad).status()
    with pytest.raises(grpc.RpcError), rpc.connect(live.hub, "scheduler", trusted, None) as channel:
        channel.unary_unary("/hmr.v1.Scheduler/GetStatus")(b"", timeout=5)
    assert north(live, member("south")).describe().party == "north"


def test_a_renewed_or_revoked_certificate_is_refused_by_the_scheduler_and_the_parties(live):
    def refused(credentials):
        try:
            north(live, credentials).predict(ROW)
        except Denied:
            with pytest.raises(Denied, match="revoked"):
                SchedulerClient(live.hub, "scheduler", credentials).status()
            return True
        return False

    old, new = client("leaver"), client("leaver")
    wait_for(lambda: refused(old), 60)
    assert not refused(new)
    command("members", "revoke", "fed", "leaver")
    wait_for(lambda: refused(new), 60)


def test_a_reused_expired_or_forged_invitation_is_refused():
    with pytest.raises(InputError, match="has been used"):
        enrol(Path("fed/invitations/north.invite"), Path("thief"), patience=5)
    with pytest.raises(InputError, match="expired"):
        enrol(path := Federation(Path("fed")).invite("late", hours=0), Path("hmr-late"), patience=5)
    path.write_text(path.read_text().replace('"late"', '"south"'))
    with pytest.raises(InputError, match="not valid"):
        enrol(path, Path("forger"), patience=5)


def test_one_party_cannot_pose_as_another(live):
    with pytest.raises(Unreachable):
        north(live, member("south"), expected="east").describe()
    receiver, sender, genuine = a_delivery()
    (bystander,) = set(three()) - {receiver, sender}
    with pytest.raises(Refused, match="no grant"):
        party_at(live, receiver, member(bystander)).calibrate(genuine)


def test_forged_replayed_and_malformed_examples_change_nothing(live):
    receiver, sender, genuine = a_delivery()
    peer, before = party_at(live, receiver, member(sender)), entries(f"hmr-{receiver}", "received")
    bad = [
        genuine.but(exchange=secrets.token_hex(16)),
        genuine.but(cells=ROW),
        genuine.but(label="no such class"),
        genuine.but(salt="?"),
        genuine.but(cells=Cells(rows=1, numbers=bytes(7))),
        genuine.but(cells=Cells(rows=10**9)),
        genuine.but(cells=Cells(rows=1, numbers=b"\x00\x00\x80\x7f" * 3)),
        genuine.but(cells=Cells(rows=1, pixels=bytes(5 << 20))),
    ]
    for example in bad:
        with pytest.raises(Refused):
            peer.calibrate(example)
    with pytest.raises(grpc.RpcError):
        peer.channel.unary_unary("/hmr.v1.Party/Calibrate")(b"\xff" * 99, timeout=5)
    with pytest.raises(Refused, match="no such part"):
        peer.get_part("../state.db", 1 << 20)
    peer.calibrate(genuine)
    assert entries(f"hmr-{receiver}", "received") == before


def test_each_call_checks_the_callers_role(live):
    analyst, party = north(live, allowed := client("analyst")), north(live, member("south"))
    assert analyst.predict(ROW).classes == ("alpha", "delta")
    assert json.loads(party.get_part("current", 1 << 20))["party"] == "north"
    calls = [analyst.describe, analyst.tally, lambda: analyst.get_part("current", 1 << 20), lambda: party.predict(ROW)]
    calls += [lambda: north(live, client("outsider")).predict(ROW)]
    calls += [lambda: SchedulerClient(live.hub, "scheduler", allowed).sync(SyncRequest())]
    for call in calls:
        with pytest.raises(Denied):
            call()


def test_the_rate_limit_refills_and_is_each_clients_own():
    now = [0.0]
    limit = RateLimit(60, lambda: now[0])
    limit.take("a", 60)
    limit.take("b", 60)
    with pytest.raises(Throttled):
        limit.take("a", 1)
    now[0] = 10
    limit.take("a", 10)


def test_predicting_through_the_running_parties_matches_the_model_file():
    client("analyst")
    write({"new": ring(seed=3)})
    asked = command("predict", "hmr-analyst", "new.csv", "--live").stdout
    assert [row["label"] for row in csv.DictReader(io.StringIO(asked))] == list(hmr.load("hmr-east").predict("new.csv"))
    asked = command("predict", "hmr-analyst", "new.csv", "--live", "--probabilities").stdout
    chances = [[float(cell) for cell in row[3:]] for row in list(csv.reader(io.StringIO(asked)))[1:]]
    assert chances == pytest.approx(hmr.load("hmr-east").predict_proba("new.csv"), abs=1e-4)


def test_status_metrics_logs_and_check(live):
    for folder in ("fed", "hmr-north"):
        status = json.loads(command("status", folder, "--json").stdout)
        assert (status["spent"], status["finished"], len(status["members"])) == (6, True, 3)
        assert status["held_back_accuracy"] is None if folder == "fed" else status["held_back_accuracy"] > 0.6
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    assert b"hmr_examples_sent 6.0" in opener.open(f"http://{live.metrics}/metrics").read()
    logged = [
        line for p in (live.scheduler, *live.parties.values()) for line in p.output().splitlines() if line[:1] == "{"
    ]
    assert {"enrolled", "granted", "sent", "received", "published"} <= {json.loads(line)["event"] for line in logged}
    assert not any(label in line for line in logged for label in CLASSES)
    check = ["party", "hmr-north", "north.csv", "--model=logistic", "--check"]
    assert command(*check, "--listen=127.0.0.1:0").stdout.count(" ok ") == 7
    assert "cannot listen" in command(*check, status=1).stdout
    assert command("health", "hmr-east").stdout == "serving\n"


def test_grpcurl_finds_the_services_by_reflection(live):
    require("grpcurl")
    files = [
        f"-{flag}={next(Path('hmr-south/keys').glob(f'*-{name}.pem'))}"
        for flag, name in {"cacert": "authority", "cert": "certificate", "key": "key"}.items()
    ]
    ask = ["grpcurl", *files, "-servername=north", live.addresses["north"]]
    assert b"hmr.v1.Party" in subprocess.check_output([*ask, "list"])
    assert b"SERVING" in subprocess.check_output([*ask, "grpc.health.v1.Health/Check"])


def test_a_second_copy_of_a_party_is_refused_and_the_first_goes_on(live):
    shutil.copytree("hmr-north", "north-again")
    (address,) = free_addresses(1)
    second = command("party", "north-again", "north.csv", "--model=logistic", "--advertise", address, status=1)
    assert "another copy of party 'north' is running" in second.stderr
    assert live.parties["north"].poll() is None
    north(live, member("south")).ping()


def test_a_busy_port_or_folder_is_an_error_and_sigterm_is_a_clean_stop(live, processes, tmp_path, monkeypatch):
    assert "another HMR process" in command("scheduler", "fed", status=2).stderr
    monkeypatch.chdir(tmp_path)
    hub, enrolment, address = free_addresses(3)
    command(
        "init",
        "fed",
        "--scheduler",
        hub,
        "--enrolment",
        enrolment,
        f"--party=north={address}",
        f"--party=south={address}",
    )
    assert "cannot listen" in command("scheduler", "fed", "--listen", live.hub, status=1).stderr
    running = [
        processes.hmr("scheduler", "fed"),
        processes.hmr("party", "fed/invitations/north.invite", live.root / "north.csv"),
    ]
    wait_for(lambda: '"joined"' in running[0].output())
    assert re.search("south +awaited", command("status", "fed").stdout)
    for process in running:
        process.send_signal(signal.SIGTERM)
    succeed(*running)
    assert all('"stopped"' in process.output() for process in running)

"""Proxies that refuse, certificates that do not fit, and certificates that run out."""

import json
import re
import socketserver
import threading
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from hmr_common.errors import Unreachable
from hmr_common.net import certificates, expiry, rpc
from hmr_common.net.certificates import Authority, Credentials, identify
from hmr_common.net.enrolment import enrol, read_invitation
from hmr_server.federation import Federation, FederationSettings
from tests.support.data import three, wait_for
from tests.support.hosts import free_addresses
from tests.support.processes import command

PEM = serialization.Encoding.PEM
DAY = timedelta(days=1)


@contextmanager
def refusing_proxy(status):
    requests = []

    class Refusing(socketserver.BaseRequestHandler):
        def handle(self):
            requests.append(self.request.recv(4096))
            self.request.sendall(f"HTTP/1.1 {status} No\r\n\r\n".encode())

    with socketserver.TCPServer(("127.0.0.1", 0), Refusing) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://site:barley@127.0.0.1:{server.server_address[1]}", requests
        server.shutdown()


def federation(own=None):
    address, enrolment = free_addresses(2)
    parties = [{"name": "north"}, {"name": "south"}]
    settings = FederationSettings(scheduler=address, enrolment=enrolment, party=parties, start_deadline=1)
    return Federation.create(Path("fed"), settings, own, ())


def enrol_north(fed, days):
    """With a certificate that the federation's records hold too."""
    invitation, key = fed.invite("north"), certificates.new_key()
    certificate = fed._authority().sign("north", certificates.signing_request(key), days)
    fed._database.query("UPDATE invitations SET certificate = ?", certificate)
    Path("own.pem").write_text(certificate)
    Path("own.key").write_text(key)
    enrol(invitation, Path("hmr-north"), 1, (Path("own.pem"), Path("own.key")))
    return invitation


def party(invitation, proxy, *more, status):
    three()["north"].to_csv("north.csv", index=False)
    arguments = "north.csv", "--label", "label", "--model", "logistic", "--proxy", proxy, "--patience", 30
    return command("party", invitation, *arguments, *more, status=status)


def brought(authority, start, end):
    """An RSA certificate for the scheduler, valid between those distances from now."""
    key, now = rsa.generate_private_key(65537, 2048), datetime.now(UTC)
    issuer = x509.load_pem_x509_certificate(authority.certificate.encode()).subject
    builder = x509.CertificateBuilder(
        issuer, certificates._subject("scheduler"), key.public_key(), 1, now + start, now + end
    ).add_extension(x509.SubjectAlternativeName([x509.DNSName("scheduler")]), critical=False)
    certificate = builder.sign(certificates._private(authority.key), hashes.SHA256()).public_bytes(PEM)
    private = key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return Credentials(authority.certificate, certificate.decode(), private.decode())


def probe(credentials, trusted, proxy=""):
    server = rpc.new_server("test", 1)
    port = rpc.start(server, "127.0.0.1:0", credentials, mutual=False)
    try:
        with rpc.connect(f"127.0.0.1:{port}", "scheduler", trusted, None, proxy) as channel:
            return rpc.is_healthy(channel, "the scheduler")
    finally:
        server.stop(None)


@pytest.mark.parametrize(("enrolled", "status", "most"), [(False, 407, 1), (False, 401, 1), (True, 407, 3)])
def test_a_wrong_proxy_password_is_not_tried_again(enrolled, status, most):
    """A party that has enrolled has three connections: for its tasks, its heartbeat and the relay."""
    fed = federation()
    invitation = enrol_north(fed, 100) if enrolled else fed.invite("north")
    with refusing_proxy(status) as (proxy, requests):
        said = party(invitation, proxy, status=2).stderr
    assert "the proxy wants another user name or password" in said
    assert "barley" not in said
    assert 1 <= len(requests) <= most


def test_a_check_blames_a_wrong_proxy_password_on_the_way_to_the_scheduler():
    with refusing_proxy(407) as (proxy, requests):
        assert "failed: scheduler" in party(federation().invite("north"), proxy, "--check", status=1).stderr
    assert len(requests) == 1


def test_a_proxy_that_bars_the_port_says_so():
    authority = Authority.create()
    with refusing_proxy(403) as (proxy, _), pytest.raises(Unreachable, match="must allow CONNECT"):
        probe(authority.issue("scheduler"), authority.certificate, proxy)


@pytest.mark.parametrize(
    ("shown", "cause"),
    [
        (lambda _: Authority.create().issue("scheduler"), "inspects TLS"),
        (lambda own: brought(own, -2 * DAY, -DAY), "by this host's clock, its certificate has expired"),
        (lambda own: brought(own, DAY, 2 * DAY), "by this host's clock, its certificate is not valid yet"),
        (lambda own: own.issue("north"), "another member's"),
    ],
)
def test_a_certificate_that_does_not_fit_is_explained(shown, cause):
    authority = Authority.create()
    with pytest.raises(Unreachable, match=cause):
        probe(shown(authority), authority.certificate)


def test_the_schedulers_own_rsa_certificate_is_renewed_even_once_it_has_expired():
    own = brought(Authority.create(), -2 * DAY, -DAY)
    fed = federation(own)
    trusted = read_invitation(fed.invite("north")).authority
    command("members", "renew", "fed", "scheduler")
    renewed = fed.credentials()
    assert renewed.key == own.key
    assert identify(renewed.certificate).expires > datetime.now(UTC) + 800 * DAY
    assert probe(renewed, trusted)


@pytest.mark.parametrize(("days", "is_near"), [(29, True), (31, False)])
def test_both_ends_warn_a_month_before_a_certificate_expires(days, is_near):
    fed = federation()
    invitation = enrol_north(fed, days)
    with refusing_proxy(407) as (proxy, _):
        at_the_party = party(invitation, proxy, status=2).stderr
    at_the_scheduler = command("scheduler", "fed", status=1).stderr
    for said in (at_the_party, at_the_scheduler):
        warnings = [json.loads(line) for line in said.splitlines() if "certificate expires" in line]
        assert [each["member"] for each in warnings] == ["north"] * is_near
    listed = command("members", "list", "fed").stdout
    assert re.findall(r"(\w+) .*renew it", listed) == ["north"] * is_near
    assert re.search(r"scheduler .*until", listed)


def test_a_service_that_runs_on_warns_again(monkeypatch, caplog):
    monkeypatch.setattr(expiry, "_BETWEEN_WARNINGS", timedelta(milliseconds=10))
    monkeypatch.setattr("hmr_common.logs.LOGGER.propagate", True)
    held = {"north": Authority.create().issue("north").certificate}
    with expiry.watching(lambda: held):
        assert not caplog.records
        held["north"] = Authority.create().issue("north", 5).certificate
        assert wait_for(lambda: "certificate expires" in caplog.messages, 30)


@pytest.mark.parametrize(
    ("host", "flags", "name"),
    [
        ("Hub.example", [], "hub.example"),
        ("hub.example", ["--scheduler-name", "other"], "other"),
        ("127.0.0.1", [], "scheduler"),
        ("north", [], "scheduler"),
    ],
)
def test_the_tls_name_is_the_schedulers_host_name(host, flags, name):
    assert f"sees {name!r}" in command("init", "fed", f"--scheduler={host}:7400", "--party=north", *flags).stdout
    before = Federation(Path("fed")).credentials().certificate
    assert identify(before).is_called(name)
    assert read_invitation(Path("fed/invitations/north.invite")).scheduler_name == name
    command("members", "renew", "fed", "scheduler")
    after = Federation(Path("fed")).credentials().certificate
    assert after != before and identify(after).is_called(name)


def test_a_federation_can_change_its_tls_name(processes):
    fed = federation()
    settings = Path("fed/federation.toml")
    settings.write_text(settings.read_text().replace("start_deadline = 1.0", "start_deadline = 600.0"))
    before = processes.hmr("scheduler", "fed")
    enrol(fed.invite("north"), Path("hmr-north"), 60)
    before.terminate()
    before.wait()
    settings.write_text(settings.read_text().replace('scheduler_name = "scheduler"', 'scheduler_name = "hub.example"'))
    for name in ("scheduler", "north"):
        command("members", "renew", "fed", name)
    processes.hmr("scheduler", "fed")
    member = enrol(Path("fed/invitations/north.invite"), Path("hmr-north"), 60)
    assert member.scheduler[1] == "hub.example" and len(member.scheduler_client().status().members) == 2


def test_a_firewall_sees_the_host_name_in_the_handshake():
    with refusing_proxy(403) as (url, seen):  # here it stands for the firewall, and keeps the first bytes
        port = url.rpartition(":")[2]
        command("init", "fed", "--scheduler=localhost:7400", f"--enrolment=127.0.0.1:{port}", "--party=north")
        with pytest.raises(Unreachable):
            enrol(Path("fed/invitations/north.invite"), Path("hmr-north"), 0)
    assert b"localhost" in seen[0] and b"scheduler" not in seen[0]

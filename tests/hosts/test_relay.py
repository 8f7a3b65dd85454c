"""The relay and outbound-only parties, on loopback and in this process."""

import itertools
import os
import queue
import re
import socket
import threading
import tomllib
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

import grpc
import pytest

from hmr_common import logs
from hmr_common.errors import Denied, InputError, PasswordRefused, Refused, Throttled, Unreachable
from hmr_common.net import rpc
from hmr_common.net.clients import PeerClient
from hmr_common.net.enrolment import Enrolled, read_invitation
from hmr_common.net.proxy import proxy_url
from hmr_common.net.relay import FRAME_BYTES, RELAYED
from hmr_common.protocol.messages import Member, SyncRequest
from hmr_common.protocol.run_settings import RunSettings
from hmr_common.protocol.version import PROTOCOL
from hmr_common.settings import PartySettings
from hmr_common.stubs import hmr_pb2 as pb
from hmr_common.stubs import hmr_pb2_grpc as stubs
from hmr_party import service as party_service
from hmr_party.preparation import Preparation
from hmr_server import relay, service
from hmr_server.federation import Federation, FederationSettings
from hmr_server.orders import Order
from hmr_server.scheduler import Scheduler
from hmr_server.site_settings import site_settings
from tests.support.data import CLASSES, ring, wait_for, write
from tests.support.hosts import free_addresses, require
from tests.support.processes import invoke


class Hub:
    """A scheduler and its relay, for two outbound-only parties and a client."""

    def __init__(self, stack):
        self.stack, self._running = stack, stack.enter_context(ExitStack())
        self.address, enrolment = free_addresses(2)
        members = {"party": [{"name": "north"}, {"name": "south"}], "clients": ["analyst"]}
        settings = FederationSettings(
            scheduler=self.address, enrolment=enrolment, strategy="paper", budget=4, **members
        )
        self.federation = Federation.create(Path("fed"), settings, None, ())
        self.scheduler = Scheduler(Path("fed"), Order(settings.run, settings.parties))
        self.restart()

    def restart(self):
        self._running.close()
        serving = service.serving(self.scheduler, self.address, self.federation.credentials(), self.federation)
        self.relay = self._running.enter_context(serving)

    def member(self, name, proxy=""):
        authority = self.federation._authority()
        return Enrolled(read_invitation(self.federation.invite(name)), authority.issue(name), proxy)

    def link(self, name, proxy=""):
        return self.stack.enter_context(closing(self.member(name, proxy).relay_link()))

    def server(self, name):
        """A listening socket that the relay leads to."""
        server = self.stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        server.settimeout(30)
        self.link(name).serve(*server.getsockname())
        self.wait_for(name)
        return server

    def wait_for(self, name):
        wait_for(lambda: any(stream.serves and stream.member == name for stream in self.relay._streams), 30)

    def dial(self, link, name):
        return self.stack.enter_context(socket.create_connection(rpc.split_address(link.address_of(name)), 30))

    def raw(self, credentials, *frames):
        """A stream with no RelayLink to keep the rules. It stays open after these frames."""
        channel = self.stack.enter_context(rpc.connect(self.address, "scheduler", credentials.authority, credentials))
        self.stack.callback((more := queue.SimpleQueue()).put, None)
        return stubs.RelayStub(channel).Attach(itertools.chain(frames, iter(more.get, None)), timeout=60)


@pytest.fixture
def hub():
    with ExitStack() as stack:
        yield Hub(stack)


def next_frame(stream):
    with rpc.calling("the relay"):
        return next(stream)


def passes(caller, server):
    caller.sendall(b"there")
    with server.accept()[0] as callee:
        callee.sendall(b"back")
        return (callee.recv(9), caller.recv(9)) == (b"there", b"back")


def test_a_large_transfer_arrives_whole_while_another_connection_is_not_read(hub):
    server, link, content = hub.server("north"), hub.link("south"), os.urandom(8 << 20)
    blocked = hub.dial(link, "north")
    blocked.settimeout(0.5)
    with server.accept()[0], ThreadPoolExecutor() as pool:
        with pytest.raises(TimeoutError):  # the sender is held back, and nothing on the way stores it all
            blocked.sendall(bytes(64 << 20))
        caller = hub.dial(link, "north")
        pool.submit(lambda: (caller.sendall(content), caller.close()))
        with server.accept()[0] as callee, callee.makefile("rb") as arriving:
            assert arriving.read() == content
    assert len(hub.relay._streams) == 2


def test_connections_end_with_the_relay_and_can_be_made_again_after_its_restart(hub):
    server, link = hub.server("north"), hub.link("analyst")
    caller = hub.dial(link, "north")
    with server.accept()[0] as callee:
        hub.restart()
        assert (caller.recv(1), callee.recv(1)) == (b"", b"")
    hub.wait_for("north")
    assert passes(hub.dial(link, "north"), server)


def test_a_party_that_is_not_connected_is_named(hub):
    north = Member(name="north", address=RELAYED, tls_name="north")
    client = PeerClient(north, hub.member("south").credentials, relay=hub.link("south"))
    with pytest.raises(Unreachable, match="'north' did not answer: it is not connected to the relay"):
        client.ping()


def test_only_members_use_the_relay_and_only_parties_are_called(hub, monkeypatch):
    monkeypatch.setattr(relay, "_RECHECK_SECONDS", 0.05)
    with pytest.raises(Denied, match="exactly one member"):
        next_frame(hub.raw(hub.federation._authority().issue("nobody"), pb.Frame()))
    analyst = hub.member("analyst").credentials
    with pytest.raises(Denied, match="only a party"):
        next_frame(hub.raw(analyst, pb.Frame(serves=True)))
    stream = hub.raw(analyst, pb.Frame())
    assert next_frame(stream) == pb.Frame()
    Federation(Path("fed")).revoke("analyst")
    with pytest.raises(Denied, match="revoked"):
        next_frame(stream)


def test_streams_connections_and_frames_are_bounded_and_the_scheduler_still_answers(hub):
    members = [hub.member(name) for name in ("north", "south", "analyst")]
    north, most = members[0].credentials, 2 * relay.DIALS_A_PARTY
    with pytest.raises(Refused, match="at most 65,536 bytes"):
        next_frame(hub.raw(north, pb.Frame(connection=1, content=bytes(FRAME_BYTES + 1))))
    with pytest.raises(Refused, match="odd number"):
        next_frame(hub.raw(north, pb.Frame(connection=2, party="south")))
    next_frame(callee := hub.raw(members[1].credentials, pb.Frame(serves=True)))
    hub.wait_for("south")
    caller = hub.raw(north, *(pb.Frame(connection=2 * count + 1, party="south") for count in range(most + 1)))
    refused = next_frame(caller)
    assert (refused.connection, refused.closed, "too many" in refused.refusal) == (2 * most + 1, True, True)
    caller.cancel()
    frames = [next_frame(callee) for _ in range(2 * most)]
    assert [(frame.party, frame.closed) for frame in frames] == [("north", False)] * most + [("", True)] * most
    callee.cancel()
    wait_for(lambda: not hub.relay._streams, 30)
    streams = [hub.raw(member.credentials, pb.Frame()) for member in members * relay.STREAMS_A_MEMBER]
    assert all(next_frame(stream) == pb.Frame() for stream in streams)
    with pytest.raises(Throttled, match="already has 8"):
        next_frame(hub.raw(north, pb.Frame()))
    assert members[0].scheduler_client().sync(SyncRequest(protocol=PROTOCOL)).run


def test_a_stream_that_takes_nothing_is_dropped_before_its_queue_grows(monkeypatch):
    monkeypatch.setattr(relay, "_STALL_SECONDS", 0.01)
    stream, count = relay._Stream("north", (cancelled := threading.Event()).set), 0
    while not cancelled.is_set() and count < 100:
        stream.put(pb.Frame(connection=2, content=bytes(FRAME_BYTES)))
        count += 1
    assert count == relay.QUEUE_BYTES // FRAME_BYTES + 1
    assert stream.take(0) is None


def test_a_party_of_the_first_release_is_told_to_upgrade(hub):
    with pytest.raises(Refused, match="'north' must upgrade HMR to the release that the scheduler has"):
        hub.member("north").scheduler_client().sync(SyncRequest())


def test_a_scheduler_without_a_relay_is_named_as_the_obstacle(hub):
    server, port = service.listen(hub.scheduler, "127.0.0.1:0", hub.federation.credentials())
    hub.stack.callback(server.stop, 0)
    south = hub.member("south")
    link = Enrolled(south.invitation.but(scheduler=f"127.0.0.1:{port}"), south.credentials).relay_link()
    with closing(link):
        link.address_of("north")
        assert f"the relay at 127.0.0.1:{port} did not answer" in wait_for(lambda: link.obstacle("north"), 30)


def test_a_proxy_is_used_only_on_request_and_its_password_is_in_no_message(hub, processes, monkeypatch, capfd):
    require("tinyproxy")
    proxy, nowhere = free_addresses(2)
    Path("proxy.conf").write_text(f"Listen 127.0.0.1\nPort {proxy.split(':')[1]}\nTimeout 60\nBasicAuth site sesame\n")
    processes.start(["tinyproxy", "-d", "-c", "proxy.conf"])
    for name in ("grpc_proxy", "https_proxy", "http_proxy"):
        monkeypatch.setenv(name, f"http://{nowhere}")
    for name in ("no_proxy", "no_grpc_proxy"):
        monkeypatch.delenv(name, raising=False)
    assert hub.member("analyst").scheduler_client().status().run
    server, link = hub.server("north"), hub.link("analyst", f"http://site:sesame@{proxy}")
    assert link.carries("north.example:7410")
    assert passes(hub.dial(link, "north"), server)
    with pytest.raises(PasswordRefused, match="through the proxy") as refusal:
        (mistaken := hub.member("analyst", f"http://site:barley@{proxy}")).scheduler_client().status()
    assert "barley" not in f"{refusal.value} {mistaken} {capfd.readouterr()}"


@pytest.mark.parametrize(
    "bad", ["https://a:sesame@p:1", "socks5://p:1", "http://a:sesame@p:x", "http://a:sesame%40@p:1", "http://", 3128]
)
def test_a_proxy_that_grpc_would_pass_over_is_refused_without_quoting_it(bad):
    with pytest.raises(InputError) as refusal:
        proxy_url(bad)
    assert "sesame" not in str(refusal.value)


def test_a_proxys_address_is_completed():
    assert [proxy_url(given) for given in (None, "p:3128", "http://p/")] == ["", "http://p:3128", "http://p:80"]


def without_inner_tls(monkeypatch):
    connect = rpc.connect

    def plain_connect(address, name, *rest):
        return connect(address, name, *rest) if name == "scheduler" else grpc.insecure_channel(address)

    def plain_start(server, address, credentials):
        port = server.add_insecure_port(address)
        server.start()
        return port

    def the_other(self, *_, **__):
        return {"north": "south", "south": "north"}[self._party.name]

    monkeypatch.setattr(rpc, "connect", plain_connect)
    monkeypatch.setattr(rpc, "start", plain_start)
    monkeypatch.setattr(party_service.PartyService, "_admit", the_other)


@pytest.mark.parametrize(("inner_tls", "expected"), [(True, set()), (False, {"rows", "labels", "models"})])
def test_a_scheduler_that_keeps_every_relayed_byte_can_read_them_only_without_inner_tls(
    hub, monkeypatch, inner_tls, expected
):
    kept, forward = {}, hub.relay._forward

    def keep(stream, frame):
        kept.setdefault((stream, frame.connection), bytearray()).extend(frame.content)
        forward(stream, frame)

    def take_part(name):
        member, prepared = (
            members[name],
            Preparation(PartySettings(name=name, data=f"{name}.csv", model="logistic"), id),
        )
        with party_service.serving(
            prepared, Path(name), member.credentials, member.scheduler, "127.0.0.1:0", RELAYED, relays=True
        ) as party:
            party_service.take_part(party, 60)

    monkeypatch.setattr(hub.relay, "_forward", keep)
    if not inner_tls:
        without_inner_tls(monkeypatch)
    write(frames := {"north": ring((0, 3)), "south": ring((1, 4))})
    members = {name: hub.member(name) for name in frames}
    with ThreadPoolExecutor() as pool:
        list(pool.map(take_part, frames))
    with zipfile.ZipFile("north/model.hmr") as archive:
        parts = [archive.read(name) for name in archive.namelist() if name.startswith("parts/")]
    markers = {
        "rows": [row.tobytes() for frame in frames.values() for row in frame[["a", "b"]].to_numpy()],
        "labels": [
            label.encode() for label in CLASSES if len(label) > 4
        ],  # ciphertext may hold a shorter one by chance
        "models": [part[len(part) // 2 :][:32] for part in parts],
    }
    heard = b"".join(kept.values())
    assert hub.scheduler.state.run.account.spent > 0
    assert len(heard) > sum(map(len, parts))
    assert {kind for kind, forms in markers.items() if any(form in heard for form in forms)} == expected


@pytest.fixture
def said(monkeypatch):
    """Runs a command in this process, which keeps its own logging and signal handlers."""
    monkeypatch.setattr(logs, "log_as_json", lambda name: None)
    monkeypatch.setattr(logs.LOGGER, "disabled", False)
    monkeypatch.setattr(rpc, "stop_on_sigterm", lambda: None)
    return lambda *arguments: invoke(*arguments, catch_exceptions=True)


def test_members_are_added_as_clients_or_as_either_kind_of_party(said):
    said("init", "fed", "--scheduler=127.0.0.1:7400", "--party=north")
    Path("fed/invitations/west.toml").write_text("filled in")
    for name, *how in (("west", "--party"), ("south", "south.example:7410"), ("analyst",)):
        assert said("members", "add", "fed", name, *how).stdout == f"fed/invitations/{name}.invite\n"
    invited = {path.stem: read_invitation(path).address for path in Path("fed/invitations").glob("*.invite")}
    assert invited == {"north": RELAYED, "west": RELAYED, "south": "south.example:7410", "analyst": ""}
    assert {path.stem for path in Path("fed/invitations").glob("*.toml")} == {"north", "west", "south"}
    assert Path("fed/invitations/west.toml").read_text() == "filled in"
    assert re.search(r"west +\(outbound only\)", said("members", "list", "fed").stdout)


@pytest.mark.parametrize("run", [{}, {"joint": True}, {"private": True, "epsilon": 1}])
def test_a_sites_settings_consent_to_nothing_and_every_suggested_line_is_valid(run):
    text = site_settings("north", RunSettings(**run))
    assert tomllib.loads(text) == {"data": "north.csv", "policy": {}}
    everything = tomllib.loads(re.sub(r"^# (\w+ = )", r"\1", text, flags=re.MULTILINE))
    assert proxy_url(everything.pop("proxy"))
    assert PartySettings(name="north", **everything).policy.max_rows == 20


@pytest.mark.parametrize(("hours", "verdict"), [("1", "ok"), ("0", "FAILED +it expired")])
def test_check_takes_the_written_settings_and_tests_what_it_can_without_the_scheduler(
    said, monkeypatch, hours, verdict
):
    def is_down(*_):
        raise Unreachable("no answer")

    monkeypatch.setattr("hmr_common.net.enrolment._request_certificate", is_down)
    said("init", "fed", "--scheduler=127.0.0.1:7400", "--party=north", "--hours", hours)
    write({"north": ring()}, "fed/invitations")
    done = said("party", "fed/invitations/north.invite", "fed/invitations/north.toml", "--model=logistic", "--check")
    lines = ["data +ok", "model +ok", "port +ok +none", f"invitation +{verdict}", "certificate +not tested"]
    assert all(re.search(line, done.stdout) for line in [*lines, "scheduler +FAILED"]), done.stdout
    assert done.exit_code == 1

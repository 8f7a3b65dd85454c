"""Fetching a party's parts over gRPC, from a server that stands in for it."""

import threading
import time

import pytest

from hmr_common.errors import Refused, Unreachable
from hmr_common.net import rpc
from hmr_common.net.certificates import Authority
from hmr_common.net.clients import PeerClient
from hmr_common.protocol.messages import Member
from hmr_common.records import digest
from hmr_common.stubs import hmr_pb2 as pb
from hmr_common.stubs import hmr_pb2_grpc as stubs

MANIFEST, BASE = b"manifest", b"a base"


class North(stubs.PartyServicer):
    def __init__(self):
        self.asked, self.awake, self.seconds = [], threading.Event(), 0
        self.awake.set()

    def GetModel(self, request, context):
        self.asked.append(request.digest)
        self.awake.wait()
        context.send_initial_metadata(())
        time.sleep(self.seconds)
        content, enclosed = (MANIFEST, [BASE]) if request.digest == digest(MANIFEST) else (BASE, [])
        yield pb.Chunk(content=content, total_bytes=len(content), digest=digest(content), enclosed=enclosed)


@pytest.fixture
def ends():
    authority, server, counted = Authority.create(), rpc.new_server("hmr.v1.Party", 2), []
    stubs.add_PartyServicer_to_server(north := North(), server)
    port = rpc.start(server, "127.0.0.1:0", authority.issue("north"))
    member = Member(name="north", address=f"127.0.0.1:{port}", tls_name="north")
    client = PeerClient(member, authority.issue("south"), counted.append)
    yield north, client, counted
    north.awake.set()
    client.channel.close()
    server.stop(None)


def test_a_part_that_came_with_the_manifest_takes_no_call(ends):
    north, client, counted = ends
    assert [client.get_part(digest(part), 100) for part in (MANIFEST, BASE)] == [MANIFEST, BASE]
    assert north.asked == [digest(MANIFEST)]
    assert sum(counted) == len(MANIFEST + BASE)


def test_its_limit_holds_for_such_a_part_too(ends):
    _, client, _ = ends
    client.get_part(digest(MANIFEST), 100)
    with pytest.raises(Refused, match="over 3 bytes"):
        client.get_part(digest(BASE), 3)


def test_a_silent_party_is_given_up_and_a_slow_transfer_is_not(ends, monkeypatch):
    north, client, _ = ends
    client.get_part(digest(BASE), 100)
    monkeypatch.setattr("hmr_common.net.clients._PING_SECONDS", 1.0)
    north.seconds = 1.2
    assert client.get_part(digest(BASE), 100) == BASE
    north.awake.clear()
    with pytest.raises(Unreachable, match="did not answer within 1 s"):
        client.get_part(digest(BASE), 100)


def test_a_clients_first_call_may_wait_longer(ends, monkeypatch):
    north, client, _ = ends
    monkeypatch.setattr("hmr_common.net.clients._PING_SECONDS", 0.1)
    north.awake.clear()
    threading.Timer(0.6, north.awake.set).start()
    assert client.get_part("schema", 100) == BASE

"""The scheduler and the parties, reached over gRPC."""

import time
from collections.abc import Callable

from hmr_common import protocol
from hmr_common.errors import Refused
from hmr_common.net import rpc
from hmr_common.net.certificates import Credentials
from hmr_common.net.rpc import CALL_SECONDS, calling
from hmr_common.net.wire import from_wire, to_wire
from hmr_common.records import digest
from hmr_common.schema import Profile
from hmr_common.stubs import hmr_pb2 as pb
from hmr_common.stubs import hmr_pb2_grpc as stubs

_PING_SECONDS = 5.0
_TRANSFER_SECONDS = 600.0


class SchedulerClient:
    def __init__(
        self, address: str, name: str, credentials: Credentials, count: Callable[[int], None] = lambda _: None
    ) -> None:
        self.channel = rpc.connect(address, name, credentials.authority, credentials)
        self._stub = stubs.SchedulerStub(self.channel)
        self._whom = f"the scheduler at {address}"
        self._count = count

    def sync(self, request: protocol.SyncRequest) -> protocol.Board:
        with calling(self._whom):
            reply = self._stub.Sync(message := to_wire(request, pb.SyncRequest), timeout=CALL_SECONDS)
        self._count(message.ByteSize() + reply.ByteSize())
        return from_wire(reply, protocol.Board)

    def grant(self, request: protocol.GrantRequest) -> None:
        with calling(self._whom):
            self._stub.Grant(message := to_wire(request, pb.GrantRequest), timeout=CALL_SECONDS)
        self._count(message.ByteSize())

    def confirm(self, request: protocol.Confirmation) -> None:
        with calling(self._whom):
            self._stub.Confirm(message := to_wire(request, pb.Confirmation), timeout=CALL_SECONDS / 2)
        self._count(message.ByteSize())

    def status(self) -> protocol.Status:
        with calling(self._whom):
            return from_wire(self._stub.GetStatus(pb.Empty(), timeout=CALL_SECONDS), protocol.Status)


class PeerClient:
    def __init__(
        self, member: protocol.Member, credentials: Credentials, count: Callable[[int], None] = lambda _: None
    ) -> None:
        self.channel = rpc.connect(member.address, member.tls_name, credentials.authority, credentials)
        self._stub = stubs.PartyStub(self.channel)
        self._whom = f"party {member.name!r} at {member.address}"
        self._count = count
        self._answered = 0.0

    def ping(self) -> None:
        with calling(self._whom):
            self._stub.Ping(pb.Empty(), timeout=_PING_SECONDS)
        self._answered = time.monotonic()

    def describe(self) -> Profile:
        with calling(self._whom):
            reply = self._stub.Describe(pb.Empty(), timeout=CALL_SECONDS)
        self._count(reply.ByteSize())
        return from_wire(reply, Profile)

    def get_part(self, part: str, most_bytes: int) -> bytes:
        if part != "schema" and time.monotonic() - self._answered > _PING_SECONDS:
            self.ping()  # a transfer may take minutes, so its own deadline is no way to find a dead peer
        content, claimed = bytearray(), ""
        with calling(self._whom):
            stream = self._stub.GetModel(pb.PartRequest(digest=part), timeout=_TRANSFER_SECONDS)
            for chunk in stream:
                content += chunk.content
                claimed = chunk.digest
                if not chunk.content or max(len(content), chunk.total_bytes) > most_bytes:
                    stream.cancel()
                    raise Refused(f"{self._whom} sent an empty chunk, or a part of over {most_bytes:,} bytes")
        self._count(len(content))
        if digest(bytes(content)) != claimed:
            raise Refused(f"{self._whom} sent a part that does not match its digest")
        return bytes(content)

    def calibrate(self, example: protocol.Example) -> None:
        message = to_wire(example, pb.Example)
        self._count(message.ByteSize())
        with calling(self._whom):
            self._stub.Calibrate(message, timeout=CALL_SECONDS)

    def tally(self) -> protocol.Tally:
        with calling(self._whom):
            return from_wire(self._stub.GetTally(pb.Empty(), timeout=CALL_SECONDS), protocol.Tally)

    def predict(self, cells: protocol.Cells) -> protocol.Prediction:
        with calling(self._whom):
            reply = self._stub.Predict(to_wire(cells, pb.Cells), timeout=_TRANSFER_SECONDS)
        return from_wire(reply, protocol.Prediction)

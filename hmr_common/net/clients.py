"""The scheduler and the parties, reached over gRPC."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from hmr_common.deadlines import WATCHDOG
from hmr_common.errors import PasswordRefused, Refused, Unreachable
from hmr_common.net import rpc
from hmr_common.net.certificates import Credentials
from hmr_common.net.relay import RelayLink
from hmr_common.net.rpc import CALL_SECONDS, calling
from hmr_common.net.wire import from_wire, to_wire
from hmr_common.protocol import messages
from hmr_common.protocol.fields import Cells
from hmr_common.records import digest
from hmr_common.schema import Profile
from hmr_common.stubs import hmr_pb2 as pb
from hmr_common.stubs import hmr_pb2_grpc as stubs

_PING_SECONDS = 5.0
_TRANSFER_SECONDS = 600.0
_SHARE_SECONDS = 60.0


class SchedulerClient:
    def __init__(
        self,
        address: str,
        name: str,
        credentials: Credentials,
        count: Callable[[int], None] = lambda _: None,
        proxy: str = "",
    ) -> None:
        self.channel = rpc.connect(address, name, credentials.authority, credentials, proxy)
        self._stub = stubs.SchedulerStub(self.channel)
        self._whom = f"the scheduler at {address}" + (", through the proxy," if proxy else "")
        self._count = count
        self._refusal = ""

    @contextmanager
    def _calling(self) -> Iterator[None]:
        if self._refusal:
            raise PasswordRefused(self._refusal)
        try:
            with calling(self._whom):
                yield
        except PasswordRefused as refusal:
            self._refusal = str(refusal)
            self.channel.close()  # an open one would go on trying
            raise

    def sync(self, request: messages.SyncRequest) -> messages.Board:
        with self._calling():
            reply = self._stub.Sync(message := to_wire(request, pb.SyncRequest), timeout=CALL_SECONDS)
        self._count(message.ByteSize() + reply.ByteSize())
        return from_wire(reply, messages.Board)

    def grant(self, request: messages.GrantRequest) -> None:
        with self._calling():
            self._stub.Grant(message := to_wire(request, pb.GrantRequest), timeout=CALL_SECONDS)
        self._count(message.ByteSize())

    def confirm(self, request: messages.Confirmation) -> None:
        with self._calling():
            self._stub.Confirm(message := to_wire(request, pb.Confirmation), timeout=CALL_SECONDS / 2)
        self._count(message.ByteSize())

    def status(self) -> messages.Status:
        with self._calling():
            return from_wire(self._stub.GetStatus(pb.Empty(), timeout=CALL_SECONDS), messages.Status)


class PeerClient:
    """A party, reached at its own address, or through `relay` if that carries the calls to it."""

    def __init__(
        self,
        member: messages.Member,
        credentials: Credentials,
        count: Callable[[int], None] = lambda _: None,
        relay: RelayLink | None = None,
    ) -> None:
        self._name = member.name
        self._relay = relay if relay and relay.carries(member.address) else None
        address = self._relay.address_of(member.name) if self._relay else member.address
        self.route = "through the relay" if self._relay else f"at {member.address}"
        self.channel = rpc.connect(address, member.tls_name, credentials.authority, credentials)
        self._stub = stubs.PartyStub(self.channel)
        self._whom = f"party {member.name!r} {self.route}"
        self._count = count
        self._enclosed: dict[str, bytes] = {}  # parts that came with the last manifest, until they are asked for

    @contextmanager
    def _calling(self) -> Iterator[None]:
        try:
            with calling(self._whom):
                yield
        except Unreachable:
            # gRPC knows only that a loopback connection was closed.
            if self._relay and (obstacle := self._relay.obstacle(self._name)):
                raise Unreachable(f"party {self._name!r} did not answer: {obstacle}") from None
            raise

    def is_healthy(self) -> bool:
        with self._calling():
            return rpc.is_healthy(self.channel, self._whom)

    def ping(self) -> None:
        with self._calling():
            self._stub.Ping(pb.Empty(), timeout=_PING_SECONDS)

    def describe(self) -> Profile:
        with self._calling():
            reply = self._stub.Describe(pb.Empty(), timeout=CALL_SECONDS)
        self._count(reply.ByteSize())
        return from_wire(reply, Profile)

    def get_part(self, part: str, most_bytes: int) -> bytes:
        if part in self._enclosed and len(self._enclosed[part]) <= most_bytes:
            return self._enclosed.pop(part)
        with self._calling():
            stream = self._stub.GetModel(pb.PartRequest(digest=part), timeout=_TRANSFER_SECONDS)
            # A transfer may take minutes, so its own deadline is no way to find a dead peer.
            # The schema is a client's first call, which has to wait for the connection too.
            seconds = CALL_SECONDS if part == "schema" else _PING_SECONDS
            with WATCHDOG.watching(stream.cancel, seconds):
                stream.initial_metadata()
            if stream.cancelled():  # type: ignore[attr-defined]  # a call is a future too
                raise Unreachable(f"{self._whom} did not answer within {seconds:g} s")
            try:
                return self._received(stream, most_bytes)
            finally:
                stream.cancel()

    def _received(self, stream: Iterator[pb.Chunk], most_bytes: int) -> bytes:
        content, claimed, enclosed = bytearray(), "", list[bytes]()
        for chunk in stream:
            content += chunk.content
            claimed, enclosed = chunk.digest, list(chunk.enclosed)
            if not chunk.content or max(len(content), chunk.total_bytes) > most_bytes:
                raise Refused(f"{self._whom} sent an empty chunk, or a part of over {most_bytes:,} bytes")
        self._count(len(content) + sum(map(len, enclosed)))
        if digest(bytes(content)) != claimed:
            raise Refused(f"{self._whom} sent a part that does not match its digest")
        if enclosed:
            self._enclosed = {digest(each): each for each in enclosed}
        return bytes(content)

    def calibrate(self, example: messages.Example) -> None:
        message = to_wire(example, pb.Example)
        self._count(message.ByteSize())
        with self._calling():
            self._stub.Calibrate(message, timeout=CALL_SECONDS)

    def tally(self) -> messages.Tally:
        with self._calling():
            return from_wire(self._stub.GetTally(pb.Empty(), timeout=CALL_SECONDS), messages.Tally)

    def offer(self) -> messages.Offer:
        with self._calling():
            return from_wire(self._stub.GetOffer(pb.Empty(), timeout=CALL_SECONDS), messages.Offer)

    def add_up(self, share: messages.MaskedShare) -> messages.Total:
        with self._calling():
            reply = self._stub.AddUp(to_wire(share, pb.MaskedShare), timeout=_SHARE_SECONDS)
        self._count(len(share.content) + len(reply.content))
        return from_wire(reply, messages.Total)

    def predict(self, cells: Cells) -> messages.Prediction:
        with self._calling():
            reply = self._stub.Predict(to_wire(cells, pb.Cells), timeout=_TRANSFER_SECONDS)
        return from_wire(reply, messages.Prediction)

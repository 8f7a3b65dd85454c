"""The relay: it passes frames between members' streams, and cannot read them. `hmr_common.net.relay` is the other end.

What a member can make it hold is bounded: a few streams, a few connections for each party, and a short queue for each
stream. A full queue makes its senders wait, and a stream that then takes nothing is dropped.
"""

import contextlib
import itertools
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence

import grpc

from hmr_common import logs
from hmr_common.errors import Denied, HmrError, Refused, Throttled
from hmr_common.net.relay import FRAME_BYTES, WINDOW_BYTES
from hmr_common.net.rpc import answering
from hmr_common.stubs import hmr_pb2 as pb
from hmr_common.stubs import hmr_pb2_grpc as stubs

STREAMS_A_MEMBER = 8  # a party's own, its checks and probes, and any that have died unnoticed
DIALS_A_PARTY = 4  # of one stream's connections, for each party in the run
QUEUE_BYTES = 2 * WINDOW_BYTES
_FRAME_COST = 512  # about what an empty frame takes in memory
_STALL_SECONDS = 10.0
_RECHECK_SECONDS = 2.0
_QUIET_SECONDS = 2.0


class _Stream:
    """One process of one member, and the frames that wait for it."""

    def __init__(self, member: str, cancel: Callable[[], object]) -> None:
        self.member, self._cancel = member, cancel
        self.serves = False
        self.routes: dict[int, tuple[_Stream, int]] = {}  # a connection's other end, and its number there
        self.numbers = itertools.count(2, 2)
        self.closed = False
        self.failure: HmrError | None = None
        self._frames: deque[pb.Frame] = deque()
        self._bytes = 0
        self._taken = 0
        self._changed = threading.Condition()

    def put(self, frame: pb.Frame, wait: bool = True) -> None:
        with self._changed:
            while wait and self._bytes >= QUEUE_BYTES and not self.closed:
                taken = self._taken
                if not self._changed.wait(_STALL_SECONDS) and taken == self._taken:
                    logs.warning("dropped from the relay", member=self.member, reason="it takes no frames")
                    self.close()
                    self._cancel()
            if not self.closed:
                self._frames.append(frame)
                self._bytes += len(frame.content) + _FRAME_COST
                self._changed.notify_all()

    def take(self, seconds: float) -> pb.Frame | None:
        with self._changed:
            self._changed.wait_for(lambda: self._frames or self.closed, seconds)
            if not self._frames:
                return None
            frame = self._frames.popleft()
            self._bytes -= len(frame.content) + _FRAME_COST
            self._taken += 1
            self._changed.notify_all()
            return frame

    def close(self) -> None:
        with self._changed:
            self.closed = True
            self._frames.clear()
            self._changed.notify_all()


class Relay(stubs.RelayServicer):
    """`admit` gives the name of a caller that is a member now, and raises for any other."""

    def __init__(self, parties: Sequence[str], admit: Callable[[grpc.ServicerContext], str]) -> None:
        self._parties, self._admit = parties, admit
        self._streams: list[_Stream] = []
        self._lock = threading.Lock()  # for the list, and every stream's routes
        self._last_frame = 0.0

    def Attach(self, request_iterator: Iterator[pb.Frame], context: grpc.ServicerContext) -> Iterator[pb.Frame]:
        with answering(context, "Attach"):
            stream, checked = self._attach(self._admit(context), context.cancel), time.monotonic()
            if not context.add_callback(lambda: self._detach(stream)):  # the call has already ended
                self._detach(stream)
            threading.Thread(target=self._read, args=(stream, request_iterator), daemon=True).start()
            while not stream.closed:
                frame = stream.take(_RECHECK_SECONDS)
                if time.monotonic() - checked >= _RECHECK_SECONDS:  # a stream can outlive its membership
                    self._admit(context)
                    checked = time.monotonic()
                if frame is not None:
                    yield frame
            if stream.failure:
                raise stream.failure

    def wait_until_quiet(self, seconds: float) -> None:
        """A party that has heard of the run's end may still be fetching the last models."""
        deadline = time.monotonic() + seconds
        while time.monotonic() < min(deadline, self._last_frame + _QUIET_SECONDS) and self._streams:
            time.sleep(0.1)

    def close(self) -> None:
        for stream in list(self._streams):
            stream.close()

    def _attach(self, member: str, cancel: Callable[[], object]) -> _Stream:
        with self._lock:
            if sum(stream.member == member for stream in self._streams) >= STREAMS_A_MEMBER:
                raise Throttled(f"{member!r} already has {STREAMS_A_MEMBER} processes on the relay; stop one")
            self._streams.append(stream := _Stream(member, cancel))
            return stream

    def _detach(self, stream: _Stream) -> None:
        stream.close()
        with self._lock:
            self._streams.remove(stream)
            ends = [self._disconnect(stream, number) for number in list(stream.routes)]
        for other, number in filter(None, ends):
            other.put(pb.Frame(connection=number, closed=True), wait=False)  # gRPC's own thread must never wait

    def _disconnect(self, stream: _Stream, number: int) -> tuple[_Stream, int] | None:
        if end := stream.routes.pop(number, None):
            del end[0].routes[end[1]]
        return end

    def _read(self, stream: _Stream, frames: Iterator[pb.Frame]) -> None:
        with contextlib.closing(stream), contextlib.suppress(grpc.RpcError):
            try:
                for frame in frames:
                    if not frame.connection:
                        self._greet(stream, frame)
                    elif frame.party:
                        self._dial(stream, frame)
                    else:
                        self._forward(stream, frame)
            except HmrError as error:
                stream.failure = error

    def _greet(self, stream: _Stream, frame: pb.Frame) -> None:
        if frame.serves and stream.member not in self._parties:
            raise Denied("only a party may be called through the relay")
        stream.put(pb.Frame())
        stream.serves = frame.serves

    def _dial(self, stream: _Stream, frame: pb.Frame) -> None:
        with self._lock:
            if frame.connection % 2 == 0 or frame.connection in stream.routes:
                raise Refused("a new connection needs an odd number that is not in use")
            # The latest, since an earlier stream of that party may have died unnoticed.
            serving = (each for each in reversed(self._streams) if each.member == frame.party and each.serves)
            callee, refusal = next((each for each in serving if not each.closed), None), ""
            if callee is None:
                refusal = "it is not connected to the relay"
            elif stream.closed or sum(number % 2 for number in stream.routes) >= DIALS_A_PARTY * len(self._parties):
                refusal = "this process has too many connections through the relay"
            else:
                number = next(callee.numbers)
                stream.routes[frame.connection], callee.routes[number] = (callee, number), (stream, frame.connection)
        if callee is None or refusal:
            stream.put(pb.Frame(connection=frame.connection, closed=True, refusal=refusal))
        else:
            callee.put(pb.Frame(connection=number, party=stream.member))

    def _forward(self, stream: _Stream, frame: pb.Frame) -> None:
        content = frame.content
        if len(content) > FRAME_BYTES:
            raise Refused(f"a frame may hold at most {FRAME_BYTES:,} bytes")
        with self._lock:
            end = self._disconnect(stream, frame.connection) if frame.closed else stream.routes.get(frame.connection)
        if end:
            self._last_frame = time.monotonic()
            end[0].put(pb.Frame(connection=end[1], content=content, confirmed=frame.confirmed, closed=frame.closed))

"""A member's end of the relay, which carries connections between members through the scheduler's port.

Theory of operation. A member keeps one gRPC stream open to the scheduler, and all its relayed connections share it.
To call a party, it points an ordinary channel at a loopback port of its own. What that channel writes travels as
frames to the party, which writes it to its own server. So TLS still runs from the caller to the party, and the frames
hold only ciphertext.

Each end confirms the bytes that it has passed on, and stops reading when a window of its own is unconfirmed. One slow
connection therefore neither fills the scheduler's memory nor holds up the others.

When the stream breaks, its connections are closed and it is opened again. To gRPC that is a dropped connection, which
it makes again by itself.
"""

import asyncio
import contextlib
import itertools
import queue
import threading
from collections.abc import Callable, Iterator
from functools import partial

import grpc

from hmr_common.errors import HmrError, PasswordRefused, Unreachable
from hmr_common.net import rpc
from hmr_common.net.certificates import Credentials
from hmr_common.stubs import hmr_pb2 as pb
from hmr_common.stubs import hmr_pb2_grpc as stubs

RELAYED = "relayed:0"  # the address of a party that only dials out
FRAME_BYTES = 64 << 10
WINDOW_BYTES = 2 * FRAME_BYTES
_ATTACH_SECONDS = 3.0  # longer than gRPC waits between two tries to reach the scheduler
_RETRY_SECONDS = 0.25
_RETRY_SECONDS_IF_REFUSED = 5.0


class _Connection:
    """One relayed connection. At most a window and a frame of it are under way in each direction."""

    def __init__(self, number: int, send: Callable[[pb.Frame], None]) -> None:
        self.number, self._send = number, send
        self.refusal = ""
        self._arrived: asyncio.Queue[bytes] = asyncio.Queue()
        self._owed = 0  # bytes that have arrived, and that we have not confirmed
        self._unconfirmed = 0  # bytes that we have sent, and that the other end has not confirmed
        self._confirmed = asyncio.Event()

    def receive(self, frame: pb.Frame) -> None:
        self._owed += len(frame.content)
        if frame.closed or self._owed > WINDOW_BYTES + FRAME_BYTES:
            self.refusal = frame.refusal
            self.end()
        elif frame.content:
            self._arrived.put_nowait(frame.content)
        elif frame.confirmed:
            self._unconfirmed -= frame.confirmed
            self._confirmed.set()

    def end(self) -> None:
        self._arrived.put_nowait(b"")

    async def carry(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Pass bytes both ways, until either end closes."""
        sending, written = asyncio.create_task(self._send_from(reader)), 0
        with contextlib.closing(writer), contextlib.suppress(OSError):
            while content := await self._arrived.get():
                writer.write(content)
                await writer.drain()
                written += len(content)
                if written >= FRAME_BYTES:
                    self._send(pb.Frame(connection=self.number, confirmed=written))
                    self._owed, written = self._owed - written, 0
        sending.cancel()

    async def _send_from(self, reader: asyncio.StreamReader) -> None:
        with contextlib.suppress(OSError):
            while content := await reader.read(FRAME_BYTES):
                self._send(pb.Frame(connection=self.number, content=content))
                self._unconfirmed += len(content)
                while self._unconfirmed >= WINDOW_BYTES:
                    self._confirmed.clear()
                    await self._confirmed.wait()
        self.end()


class RelayLink:
    """One process's stream to the relay. It is opened when it is first needed, and kept open until `close`.

    With `outbound_only`, or a proxy, the scheduler is taken to be the only host in reach, so it relays every call.
    """

    def __init__(
        self, scheduler: tuple[str, str], credentials: Credentials, proxy: str = "", outbound_only: bool = False
    ) -> None:
        self._connect = partial(rpc.connect, *scheduler, credentials.authority, credentials, proxy)
        self._whom = f"the relay at {scheduler[0]}"
        self._relays_all = outbound_only or bool(proxy)
        self._own_server: tuple[str, int] | None = None
        self._ports: dict[str, int] = {}
        self._lock = threading.Lock()
        self._closed = threading.Event()
        self._cleanup = contextlib.ExitStack()
        self._loop: asyncio.AbstractEventLoop | None = None
        # Only the loop's thread changes the rest.
        self._attached, self._stopping = asyncio.Event(), asyncio.Event()
        self._outgoing: queue.SimpleQueue[pb.Frame | None] = queue.SimpleQueue()
        self._connections: dict[int, _Connection] = {}
        self._numbers = itertools.count(1, 2)  # the relay gives even numbers to the connections that come in
        self._tasks: set[asyncio.Task[None]] = set()
        self._servers: list[asyncio.Server] = []
        self._failure = ""
        self._last_dialled: dict[str, _Connection] = {}

    def carries(self, address: str) -> bool:
        """Whether calls to a party with this address go through the relay."""
        return self._relays_all or address == RELAYED

    def serve(self, host: str, port: int) -> None:
        """Pass the connections that others make through the relay to this party's server. Call it first."""
        self._own_server = {"0.0.0.0": "127.0.0.1", "[::]": "::1"}.get(host, host.strip("[]")), port
        with self._lock:
            self._start()

    def address_of(self, party: str) -> str:
        """A loopback address that leads to that party."""
        with self._lock:
            if party not in self._ports:
                self._ports[party] = asyncio.run_coroutine_threadsafe(self._listen_for(party), self._start()).result()
            return f"127.0.0.1:{self._ports[party]}"

    def obstacle(self, party: str) -> str:
        """Why the relay cannot reach that party, if that is known."""
        last = self._last_dialled.get(party)
        return self._failure or (last.refusal if last else "")

    def close(self) -> None:
        self._closed.set()
        self._cleanup.close()

    def _start(self) -> asyncio.AbstractEventLoop:
        if self._loop is None:
            self._loop = loop = asyncio.new_event_loop()
            channel = self._connect()
            carrying = threading.Thread(target=self._run, args=(loop,), daemon=True)
            attaching = threading.Thread(target=self._stay_attached, args=(loop, channel), daemon=True)
            carrying.start()
            attaching.start()
            for step in (carrying.join, partial(loop.call_soon_threadsafe, self._stopping.set), attaching.join):
                self._cleanup.callback(step)
            self._cleanup.callback(channel.close)  # the steps run last to first
        return self._loop

    def _run(self, loop: asyncio.AbstractEventLoop) -> None:
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            runner.run(self._stopping.wait())
            for server in self._servers:
                server.close()
            runner.run(self._wind_down())

    async def _wind_down(self) -> None:
        if others := asyncio.all_tasks() - {asyncio.current_task()}:
            self._attached.set()  # whoever waits for it then finds the link closed
            await asyncio.wait(others, timeout=1)

    def _stay_attached(self, loop: asyncio.AbstractEventLoop, channel: grpc.Channel) -> None:
        stub, pause = stubs.RelayStub(channel), 0.0
        while not self._closed.wait(pause):
            outgoing: queue.SimpleQueue[pb.Frame | None] = queue.SimpleQueue()
            outgoing.put(pb.Frame(serves=self._own_server is not None))
            failure: HmrError = Unreachable(f"{self._whom} has stopped")
            try:
                with rpc.calling(self._whom):
                    for frame in stub.Attach(_until_none(outgoing)):
                        loop.call_soon_threadsafe(self._receive, frame, outgoing)
            except HmrError as error:
                failure = error
            except ValueError:  # `close` has closed the channel
                pass
            outgoing.put(None)
            loop.call_soon_threadsafe(self._detach, str(failure))
            if isinstance(failure, PasswordRefused):
                channel.close()  # an open one would go on trying
                return
            pause = _RETRY_SECONDS if isinstance(failure, Unreachable) else _RETRY_SECONDS_IF_REFUSED

    def _detach(self, failure: str) -> None:
        self._failure = failure
        self._attached.clear()
        for connection in self._connections.values():
            connection.end()
        self._connections = {}

    def _receive(self, frame: pb.Frame, outgoing: "queue.SimpleQueue[pb.Frame | None]") -> None:
        if not frame.connection:
            self._outgoing, self._failure = outgoing, ""
            self._attached.set()
        elif frame.party:
            task = asyncio.create_task(self._answer(self._open(frame.connection)))
            self._tasks.add(task)  # the loop itself keeps only a weak reference
            task.add_done_callback(self._tasks.discard)
        elif connection := self._connections.get(frame.connection):
            connection.receive(frame)

    def _open(self, number: int) -> _Connection:
        self._connections[number] = _Connection(number, self._outgoing.put)
        return self._connections[number]

    def _forget(self, connection: _Connection) -> None:
        if self._connections.get(connection.number) is connection:  # else it was one of an earlier stream
            del self._connections[connection.number]
            self._outgoing.put(pb.Frame(connection=connection.number, closed=True))

    async def _answer(self, connection: _Connection) -> None:
        with contextlib.suppress(OSError):
            if self._own_server:
                await connection.carry(*await asyncio.open_connection(*self._own_server))
        self._forget(connection)

    async def _listen_for(self, party: str) -> int:
        self._servers.append(server := await asyncio.start_server(partial(self._dial, party), "127.0.0.1", 0))
        return int(server.sockets[0].getsockname()[1])

    async def _dial(self, party: str, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._attached.wait(), _ATTACH_SECONDS)
        if self._closed.is_set() or not self._attached.is_set():
            writer.close()
            return
        self._last_dialled[party] = connection = self._open(next(self._numbers))
        self._outgoing.put(pb.Frame(connection=connection.number, party=party))
        await connection.carry(reader, writer)
        self._forget(connection)


def _until_none(frames: "queue.SimpleQueue[pb.Frame | None]") -> Iterator[pb.Frame]:
    while (frame := frames.get()) is not None:
        yield frame

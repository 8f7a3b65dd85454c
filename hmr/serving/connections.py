"""The server's connections: how many are open, for how long, and what becomes of a body that nobody has read.

uvicorn's own limit counts idle connections, and then refuses every request, a health check too. Here a new
connection is always taken, and the one that has been silent for longest makes room for it.
"""

import asyncio
import socket
import sys
import time
from contextlib import suppress
from typing import Any

import uvicorn
from uvicorn.protocols.http.h11_impl import H11Protocol

MOST_CONNECTIONS = 900
IDLE_SECONDS = 75  # longer than a load balancer keeps a connection, so that it is the one to close it
_OTHER_FILES = 100  # that the process may need to have open


def _most_connections() -> int:
    if sys.platform == "win32":  # it has no limit on open sockets
        return MOST_CONNECTIONS
    import resource

    files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return min(MOST_CONNECTIONS, max(files - _OTHER_FILES, files // 2))


class _Connection(H11Protocol):
    """One caller's connection. It has `patience` seconds for a request's headers, and as many again for the rest."""

    def __init__(self, server: uvicorn.Server, patience: float) -> None:
        super().__init__(server.config, server.server_state, {})
        self._routes, self._patience = self.app, patience
        self.app = self._answer
        self._is_idle = True
        self._closed = asyncio.Event()
        self.last_heard = time.monotonic()
        self.due = self.last_heard + patience

    @property
    def awaits_answer(self) -> bool:
        return bool(self.cycle) and not self.cycle.more_body and not self.cycle.response_started

    async def keep(self, accepted: socket.socket) -> None:
        """Serve the socket until it closes, or until this is cancelled."""
        with suppress(OSError):  # such as a failed TLS handshake
            transport, _ = await self.loop.connect_accepted_socket(lambda: self, accepted, ssl=self.config.ssl)
            try:
                await self._closed.wait()
            finally:
                if not self._closed.is_set():
                    transport.abort()  # `close` would wait for a caller that does not read its answer

    def data_received(self, data: bytes) -> None:
        self.last_heard = time.monotonic()
        if self._is_idle:
            self._is_idle = False
            self.due = self.last_heard + self._patience
        super().data_received(data)

    def on_response_complete(self) -> None:
        self._is_idle = True
        self.last_heard = time.monotonic()
        self.due = self.last_heard + IDLE_SECONDS + self._patience
        super().on_response_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        self._closed.set()
        super().connection_lost(exc)

    async def _answer(self, scope: Any, receive: Any, send: Any) -> None:
        """An early refusal is sent at once, but it ends only when the body has arrived and been thrown away.

        Otherwise that body would count as the start of the next request. Or the connection would close under a
        caller that is still sending, which then sees a reset in place of the refusal.
        """
        cycle = self.cycle
        self._is_idle = False
        self.due = time.monotonic() + self._patience

        async def send_and_drain(message: dict[str, Any]) -> None:
            if not cycle.more_body:
                await send(message)
            elif message["type"] == "http.response.start":
                # These callers may never send the rest, and their next request would be taken for it.
                if cycle.waiting_for_100_continue or message["status"] == 408:
                    message["headers"] = [*message["headers"], (b"connection", b"close")]
                await send(message)
            else:
                await send(message | {"more_body": True})
                while (await receive()).get("more_body"):
                    pass
                await send({"type": "http.response.body"})

        await self._routes(scope, receive, send_and_drain if cycle.more_body else send)


class Server(uvicorn.Server):
    """uvicorn's server, which accepts its connections itself so that it can count those still in a TLS handshake."""

    def __init__(self, config: uvicorn.Config, listener: socket.socket, patience: float) -> None:
        super().__init__(config)
        self._listener, self._patience = listener, patience
        self._open: dict[_Connection, asyncio.Task[None]] = {}
        self._most = _most_connections()

    async def main_loop(self) -> None:
        self._listener.setblocking(False)
        accepting = asyncio.create_task(self._accept())
        await super().main_loop()
        accepting.cancel()
        await asyncio.wait([accepting])
        self._listener.close()

    async def on_tick(self, counter: int) -> bool:
        now = time.monotonic()
        for connection, task in self._open.items():
            if connection.due < now:
                task.cancel()
        return await super().on_tick(counter)

    async def _accept(self) -> None:
        while True:
            try:
                accepted, _ = await asyncio.get_running_loop().sock_accept(self._listener)
            except OSError:  # the caller has left, or the host is short of files or memory
                await asyncio.sleep(0.1)
                continue
            if len(self._open) >= self._most:
                stalest = min(self._open, key=lambda each: (each.awaits_answer, each.last_heard))
                self._open[stalest].cancel()
                await asyncio.wait([self._open[stalest]])
            self._keep(accepted)
            await asyncio.sleep(0)  # or a flood of new connections would hold up the open ones

    def _keep(self, accepted: socket.socket) -> None:
        connection = _Connection(self, self._patience)
        self._open[connection] = asyncio.create_task(connection.keep(accepted))
        self._open[connection].add_done_callback(lambda _: self._open.pop(connection))

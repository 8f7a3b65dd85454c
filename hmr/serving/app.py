"""The routes. No log line holds a message that goes to a caller, since those quote cells."""

import asyncio
import hmac
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache

from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.requests import ClientDisconnect

from hmr.serving.connections import MOST_CONNECTIONS
from hmr.serving.description import describe
from hmr.serving.monitoring import Monitor
from hmr.serving.requests import TooLarge
from hmr.serving.served import ModelFile, Served
from hmr_common import deadlines, limits, logs
from hmr_common.errors import InputError
from hmr_common.net.rpc import is_loopback

_QUICK_BYTES = 32_768  # a table's rows up to this size are answered at once, since a change of thread takes as long
_HELD_BODIES = 16  # of the largest size, that may be in memory together
_MOST_WAITING = MOST_CONNECTIONS // 2  # so that they leave connections for quick requests and the health check


@dataclass(frozen=True)
class Rules:
    """Who may ask, and for how much."""

    token: str = ""
    local_names_only: bool = False
    most_bytes: int = limits.REQUEST_MEGABYTES * limits.MB
    seconds: float = limits.REQUEST_SECONDS


@lru_cache(maxsize=8)
def _is_local(host: str) -> bool:
    return is_loopback(host if host.endswith("]") else host.rpartition(":")[0] or host)


def _admit(request: Request, rules: Rules) -> None:
    if rules.token:
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not hmac.compare_digest(given.strip().encode(), rules.token.encode()):
            raise HTTPException(401, "send the header 'Authorization: Bearer TOKEN'", {"WWW-Authenticate": "Bearer"})
    elif rules.local_names_only and not _is_local(request.headers.get("host", "localhost")):
        # A web page can point a name of its own at 127.0.0.1, and so have a browser here read the answers.
        raise HTTPException(403, "call this server localhost; behind a proxy, give it a token or --no-token")


def _busy() -> HTTPException:
    return HTTPException(503, "the server is busy with other large requests", {"Retry-After": "1"})


def _answer_by(end: float, served: Served, body: bytes) -> bytes:
    with deadlines.until(end):
        deadlines.check()
        return served.answer(body)


class _Answering:
    """Long requests take turns beside the main thread, which keeps the short ones and the health check quick.

    A turn ends when its time is up. Its work stops only at its next step, so the next turn has a second thread.
    """

    def __init__(self, file: ModelFile, rules: Rules) -> None:
        self._file, self._rules = file, rules
        self._threads = ThreadPoolExecutor(2)
        self._turn = asyncio.Lock()
        self._held = 0  # bytes
        self._waiting = 0

    async def __call__(self, request: Request) -> bytes:
        end, pieces = time.monotonic() + self._rules.seconds, list[bytes]()
        try:
            await self._receive(request, pieces)
            return await self._answer(b"".join(pieces), end)
        finally:
            self._held -= sum(map(len, pieces))

    async def _receive(self, request: Request, pieces: list[bytes]) -> None:
        size, most = 0, self._rules.most_bytes
        too_large = f"the request is over {most / limits.MB:g} MB; send its rows in several, or raise --max-megabytes"
        if int(request.headers.get("content-length", 0)) > most:
            raise TooLarge(too_large)
        try:
            async with asyncio.timeout(self._rules.seconds):
                async for piece in request.stream():
                    pieces.append(piece)
                    size, self._held = size + len(piece), self._held + len(piece)
                    if size > most:
                        raise TooLarge(too_large)
                    if self._held > _HELD_BODIES * most and size > _QUICK_BYTES:
                        raise _busy()
        except (TimeoutError, ClientDisconnect):
            raise HTTPException(408, f"the body did not arrive within {self._rules.seconds:g} s") from None

    async def _answer(self, body: bytes, end: float) -> bytes:
        served = self._file.served
        if served.is_quick and len(body) <= _QUICK_BYTES:
            return served.answer(body)
        if self._waiting >= _MOST_WAITING:
            raise _busy()
        self._waiting += 1
        try:
            async with asyncio.timeout(end - time.monotonic()), self._turn:
                return await asyncio.wrap_future(self._threads.submit(_answer_by, end, served, body))
        except (TimeoutError, deadlines.OutOfTime):
            remedy = "send fewer rows at once, or raise --timeout"
            raise HTTPException(503, f"there was no answer within {self._rules.seconds:g} s; {remedy}") from None
        finally:
            self._waiting -= 1


def _failure(error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return JSONResponse({"detail": error.detail}, error.status_code, error.headers)
    if isinstance(error, InputError):
        return JSONResponse({"detail": str(error)}, 413 if isinstance(error, TooLarge) else 422)
    logs.warning("request failed", error=type(error).__name__)
    return JSONResponse({"detail": f"the server failed ({type(error).__name__})"}, 500)


def make_app(file: ModelFile, rules: Rules) -> FastAPI:
    app = FastAPI(openapi_url=None, redirect_slashes=False)
    answering, monitor = _Answering(file, rules), Monitor(file)

    @app.post("/predict")
    async def predict(request: Request) -> Response:
        started = time.monotonic()
        try:
            _admit(request, rules)
            response = Response(await answering(request), media_type="application/json")
        except Exception as error:  # uvicorn would log its text
            response = _failure(error)
            logs.warning("refused", status=response.status_code, client=request.client and request.client.host)
        monitor.count(response.status_code, time.monotonic() - started)
        return response

    @app.get("/healthz")
    async def health() -> Response:
        return JSONResponse({"status": "ok", "model": file.served.named})

    @app.get("/metrics")
    async def metrics(request: Request) -> Response:
        _admit(request, rules)
        return Response(monitor.page(), media_type=CONTENT_TYPE_LATEST)

    @app.get("/openapi.json")
    async def openapi(request: Request) -> Response:
        _admit(request, rules)
        return JSONResponse(describe(file.served, bool(rules.token)))

    return app

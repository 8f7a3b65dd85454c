"""Channels and servers, with the same settings at both ends, and errors carried across as errors."""

import ipaddress
import re
import signal
import sqlite3
import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from hmr_common import limits, logs
from hmr_common.errors import Denied, HmrError, InputError, PasswordRefused, Refused, Throttled, Unreachable
from hmr_common.net import obstacles
from hmr_common.net.certificates import Credentials, Identity, identify

CALL_SECONDS = 20.0
_BOTH_ENDS = [
    ("grpc.max_receive_message_length", limits.MESSAGE_BYTES),
    ("grpc.keepalive_time_ms", 30_000),
    ("grpc.keepalive_timeout_ms", 20_000),
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.max_pings_without_data", 0),
]
_SERVER = [*_BOTH_ENDS, ("grpc.so_reuseport", 0), ("grpc.http2.min_ping_interval_without_data_ms", 10_000)]
_CLIENT = [
    *_BOTH_ENDS,
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.dns_min_time_between_resolutions_ms", 1000),
    ("grpc.max_reconnect_backoff_ms", 2000),
]
_CODES: dict[type[HmrError], grpc.StatusCode] = {
    Denied: grpc.StatusCode.PERMISSION_DENIED,
    Throttled: grpc.StatusCode.RESOURCE_EXHAUSTED,
    Unreachable: grpc.StatusCode.UNAVAILABLE,
    Refused: grpc.StatusCode.INVALID_ARGUMENT,
}
_ADDRESS = re.compile(r"(\[[0-9a-fA-F:.]+\]|[A-Za-z0-9._-]+):(\d{1,5})")


def split_address(address: str) -> tuple[str, int]:
    match = _ADDRESS.fullmatch(address)
    if not match or int(match[2]) > 65535:
        raise InputError(f"{address!r} is not an address of the form HOST:PORT")
    return match[1], int(match[2])


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def every_interface(address: str) -> str:
    """Where to listen, to be reached at `address`. A loopback address stays one."""
    host, port = split_address(address)
    return address if is_loopback(host) else f"0.0.0.0:{port}"


def connect(address: str, name: str, authority: str, credentials: Credentials | None, proxy: str = "") -> grpc.Channel:
    """The server must hold a certificate for `name`, whatever its address. A proxy in the environment is not used."""
    split_address(address)
    own = (credentials.key.encode(), credentials.certificate.encode()) if credentials else ()
    trust = grpc.ssl_channel_credentials(authority.encode(), *own)
    route = ("grpc.http_proxy", proxy) if proxy else ("grpc.enable_http_proxy", 0)
    # A refused password must be noticed before gRPC sends it again.
    pause = ("grpc.initial_reconnect_backoff_ms", 2000 if proxy else 200)
    options = [*_CLIENT, route, pause, ("grpc.ssl_target_name_override", name)]
    return grpc.secure_channel(f"dns:///{address}", trust, options)


@contextmanager
def calling(whom: str) -> Iterator[None]:
    """Turn statuses into errors."""
    try:
        yield
    except grpc.RpcError as error:
        code, details = error.code(), str(error.details())[:400]
        details = "".join(character if character.isprintable() else " " for character in details)
        kind = next((kind for kind, its_code in _CODES.items() if its_code == code), Unreachable)
        if kind is Throttled and "message larger than max" in details:
            kind = Refused
        if kind is Unreachable and obstacles.refuses_the_password(details):
            raise PasswordRefused(
                f"{whom} is out of reach: the proxy wants another user name or password. HMR does not try again, "
                "since that could lock the account. Give them as http://USER:PASSWORD@HOST:PORT, and start it again"
            ) from None
        details = obstacles.explained(details) if kind is Unreachable else details
        raise kind(f"{whom} {'did not answer' if kind is Unreachable else 'refused'}: {details}") from None


def caller(context: grpc.ServicerContext) -> Identity:
    certificates: list[Any] = list(context.auth_context().get("x509_pem_cert", ()))
    if not certificates:
        raise Denied("a client certificate is required")
    identity = identify(certificates[0].decode())
    if identity.expires < datetime.now(UTC):  # a connection can outlive its certificate
        raise Denied("the certificate has expired")
    return identity


def only_name(identity: Identity, names: Iterable[str]) -> str | None:
    """The one name among `names` that the certificate bears."""
    matching = [name for name in names if identity.is_called(name)]
    return matching[0] if len(matching) == 1 else None


@contextmanager
def answering(context: grpc.ServicerContext, method: str) -> Iterator[None]:
    """Turn errors into statuses. An unforeseen error's text stays here, as it could quote a cell."""
    try:
        yield
    except HmrError as error:
        if not isinstance(error, Unreachable):
            logs.warning("refused", method=method, reason=str(error))
        context.abort(_CODES.get(type(error), grpc.StatusCode.INVALID_ARGUMENT), str(error))
    except (OSError, sqlite3.OperationalError) as error:
        logs.warning("storage failed", method=method, reason=str(error))
        context.abort(grpc.StatusCode.UNAVAILABLE, "its storage is failing; is the disk full?")
    except Exception as error:
        logs.warning("call failed", method=method, error=type(error).__name__)
        context.abort(grpc.StatusCode.INTERNAL, "internal error")


def new_server(service: str, workers: int, others: Iterable[str] = ()) -> grpc.Server:
    """With health checks, and with reflection of this service and the `others`."""
    server = grpc.server(ThreadPoolExecutor(workers), options=_SERVER)
    checks = health.HealthServicer()
    checks.set(service, health_pb2.HealthCheckResponse.SERVING)
    health_pb2_grpc.add_HealthServicer_to_server(checks, server)
    reflection.enable_server_reflection([service, *others, health.SERVICE_NAME, reflection.SERVICE_NAME], server)
    return server


def start(server: grpc.Server, address: str, credentials: Credentials, mutual: bool = True) -> int:
    """Listen, and return the port."""
    split_address(address)
    pair = credentials.key.encode(), credentials.certificate.encode()
    trust = grpc.ssl_server_credentials([pair], credentials.authority.encode() if mutual else None, mutual)
    try:
        port = server.add_secure_port(address, trust)
    except RuntimeError:
        raise HmrError(f"cannot listen on {address}: the port is in use, or the address is not this host's") from None
    server.start()
    return port


def is_healthy(channel: grpc.Channel, whom: str) -> bool:
    with calling(whom):
        reply = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(), timeout=5)
    return bool(reply.status == health_pb2.HealthCheckResponse.SERVING)


class Stopped(BaseException):
    """SIGTERM arrived."""


def stop_on_sigterm() -> None:
    """Unwind the main thread wherever it is. State is committed atomically, so any moment is safe."""

    def unwind(*_: object) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        raise Stopped

    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, unwind)

"""The server's socket, its TLS and its life as a process."""

import gc
import logging
import os
import socket
import ssl
import threading
import warnings
from pathlib import Path

import uvicorn
from fastapi import FastAPI

from hmr.serving.app import Rules, make_app
from hmr.serving.connections import IDLE_SECONDS, MOST_CONNECTIONS, Server
from hmr.serving.served import Choices, ModelFile
from hmr_common import limits, logs
from hmr_common.errors import HmrError, InputError
from hmr_common.net.rpc import is_loopback, split_address
from hmr_common.storage import files

TOKEN_VARIABLE = "HMR_TOKEN"
_SHORTEST_TOKEN = 16
KeyPair = tuple[Path, Path]


def rules_for(address: str, token_file: Path | None, no_token: bool, megabytes: float, seconds: float) -> Rules:
    token = files.read(token_file).decode("utf-8-sig", "replace") if token_file else os.environ.get(TOKEN_VARIABLE)
    making = "python -c 'import secrets; print(secrets.token_urlsafe())' makes one"
    if token is not None:
        token, source = token.strip(), token_file or TOKEN_VARIABLE
        if no_token:
            raise InputError(f"--no-token was given, and {source} has a token; keep one of them")
        if len(token) < _SHORTEST_TOKEN or not (token.isascii() and token.isprintable()):
            raise InputError(f"{source} must hold a token of at least {_SHORTEST_TOKEN} ASCII characters; {making}")
    elif not no_token and not is_loopback(split_address(address)[0]):
        raise InputError(
            f"other hosts can reach {address}, so it needs a token in {TOKEN_VARIABLE} or --token-file; {making}. "
            "If something else controls who gets in, say so with --no-token"
        )
    return Rules(token or "", not no_token, round(megabytes * limits.MB), seconds)


def _check_pair(certificate: Path, key: Path) -> None:
    for path in (certificate, key):
        files.read(path)
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate, key, password="")
    except ssl.SSLError:
        raise InputError(f"{certificate} and {key} must be a certificate and its unencrypted key, as PEM") from None


def _listener(address: str) -> socket.socket:
    host, port = split_address(address)
    try:
        family = socket.AF_INET6 if host.startswith("[") else socket.AF_INET
        listener = socket.create_server((host.strip("[]"), port), family=family, backlog=MOST_CONNECTIONS)
    except OSError:
        raise HmrError(f"cannot listen on {address}: the port is in use, or the address is not this host's") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each answer's body waits 40 ms for its head
    return listener


def run(app: FastAPI, listener: socket.socket, seconds: float, pair: KeyPair | None = None) -> None:
    """Until SIGTERM or Ctrl-C. Requests under way are finished first."""
    config = uvicorn.Config(
        app,
        loop="asyncio",
        ws="none",
        lifespan="off",
        log_config=None,
        log_level=logging.CRITICAL,  # its lines can quote a request
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=IDLE_SECONDS,
        timeout_graceful_shutdown=round(seconds) + 1,
        ssl_certfile=pair and pair[0],
        ssl_keyfile=pair and pair[1],
    )
    patience = 2 * seconds  # so that the routes' own limit comes first, and can say why
    Server(config, listener, patience).run(sockets=[])  # with none, uvicorn leaves accepting to `Server`


def serve(model: Path, choices: Choices, address: str, rules: Rules, pair: KeyPair | None) -> None:
    if pair:
        _check_pair(*pair)
    warnings.simplefilter("ignore")  # a library's warning can quote a cell
    logs.LOGGER.addFilter(lambda record: record.msg != "embedding")
    file, host = ModelFile(model, choices), split_address(address)[0]
    app, stop = make_app(file, rules), threading.Event()
    gc.freeze()  # or the collector would now and then search all that was imported, and hold every request up
    with _listener(address) as listener:
        if not is_loopback(host) and not rules.token:
            logs.warning("there is no token, so whoever reaches this port gets answers")
        if not is_loopback(host) and not pair:
            logs.warning("there is no --certificate, so rows and any token cross the network as plain text")
        url = f"{'https' if pair else 'http'}://{host}:{listener.getsockname()[1]}"
        logs.event("serving", url=url, model=file.served.named)
        threading.Thread(target=file.watch, args=(stop,), daemon=True).start()
        try:
            run(app, listener, rules.seconds, pair)
        finally:
            stop.set()

"""`hmr serve` as a real process, and callers whose connections are idle, slow or refused early."""

import http.client
import json
import socket
import ssl
import time
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from hmr_common.net.certificates import Authority
from tests.support.clinic import client_of, patients, records
from tests.support.processes import HMR

ROWS = records(patients(300, 9).drop(columns="label"))
BODY = json.dumps({"rows": ROWS[:1]}).encode()
TOKEN = "a-token-of-some-length"
ALLOWED = {"Authorization": f"Bearer {TOKEN}"}


@pytest.fixture
def serve(clinics_run, processes):
    def start(*flags, files=1024):
        clinics_run.model.save("m.hmr")
        Path("token").write_text(TOKEN)
        words = [HMR, "serve", "m.hmr", "--listen=127.0.0.1:0", "--token-file=token", *flags]
        server = processes.start(["sh", "-c", f'ulimit -n {files} && exec "$@"', "sh", *words])
        return client_of(server, headers=ALLOWED, verify=False)

    return start


def connect(client):
    return socket.create_connection(("127.0.0.1", client.base_url.port), timeout=60)


def head(length, path="/predict", **headers):
    lines = [f"POST {path} HTTP/1.1", "Host: localhost", f"Content-Length: {length}"]
    return "\r\n".join([*lines, *(f"{name}: {value}" for name, value in headers.items()), "", ""]).encode()


def answer_on(connection):
    answer = http.client.HTTPResponse(connection)
    answer.begin()
    answer.read()
    return answer


def ask_on(connection):
    connection.sendall(head(len(BODY), **ALLOWED) + BODY)
    return answer_on(connection).status


@pytest.mark.parametrize(("has_tls", "files", "count"), [(False, 1024, 930), (True, 256, 300)])
def test_idle_connections_make_room_for_new_ones(serve, has_tls, files, count):
    own = Authority.create().issue("localhost")
    Path("own.pem").write_text(own.certificate)
    Path("own.key").write_text(own.key)
    flags = ["--certificate=own.pem", "--key=own.key"] if has_tls else []
    starts = [b""] if has_tls else [b"", b"POST /pre", head(9), head(9, **ALLOWED), head(0)]
    with serve(*flags, "--timeout=600", files=files) as client, ExitStack() as stack:
        idle = []
        for number in range(count):
            idle.append(stack.enter_context(connect(client)))
            idle[-1].sendall(starts[number % len(starts)])
        assert client.get("/healthz", timeout=30).status_code == 200
        assert client.post("/predict", json={"rows": ROWS}).status_code == 200
        assert idle[0].recv(1) == b""
        newest = stack.enter_context(connect(client))
        if has_tls:
            trust = ssl.create_default_context(cadata=own.authority)
            trust.verify_flags &= ~ssl.VERIFY_X509_STRICT
            newest = stack.enter_context(trust.wrap_socket(newest, server_hostname="localhost"))
        assert ask_on(newest) == 200


def test_a_connection_serves_on_after_an_early_refusal(serve):
    early = {401: head(2000), 404: head(2000, "/other"), 405: head(2000, "/healthz"), 413: head(2000, **ALLOWED)}
    with serve("--timeout=1", "--max-megabytes=0.001") as client, ExitStack() as stack:
        connections = [stack.enter_context(connect(client)) for _ in early]
        for connection, (status, sent) in zip(connections, early.items(), strict=True):
            connection.sendall(sent)
            assert answer_on(connection).status == status
            connection.sendall(b" " * 2000)
        time.sleep(2.5)  # beyond the time that a request's headers may take
        assert [ask_on(connection) for connection in connections] == [200] * 4

        # These callers do not send the rest, so they must hear that the connection is of no more use.
        for status, sent in {401: head(9, Expect="100-continue"), 408: head(9, **ALLOWED)}.items():
            connection = stack.enter_context(connect(client))
            connection.sendall(sent)
            answer = answer_on(connection)
            assert (answer.status, answer.will_close) == (status, True)


def test_a_caller_that_sends_all_before_it_reads_gets_its_refusal(serve):
    with serve("--max-megabytes=1") as client:
        for status, headers in {401: {}, 413: ALLOWED}.items():
            with closing(http.client.HTTPConnection("127.0.0.1", client.base_url.port, timeout=60)) as caller:
                caller.request("POST", "/predict", b" " * 15_000_000, headers | {"Connection": "close"})
                assert caller.getresponse().status == status


def test_a_request_that_runs_out_of_time_leaves_the_server_free(serve):
    accents = "\u0301" * 495 + "\u0316" * 495  # putting them in order takes time in the square of their number
    rows = [ROWS[0] | {"ward": f"{number}{accents}"} for number in range(7000)]
    slow = json.dumps({"rows": rows}, ensure_ascii=False).encode()
    with serve("--timeout=2") as client:
        # A machine that is quick enough may answer in time.
        assert client.post("/predict", content=slow).status_code in (503, 200)
        assert client.post("/predict", json={"rows": ROWS}).status_code == 200

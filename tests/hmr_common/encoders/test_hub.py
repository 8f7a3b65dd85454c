"""Encoders at a locked-down site, against a hub of our own on loopback."""

import hashlib
import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

import huggingface_hub
import pytest

from hmr_common.agreement.schemas import agree
from hmr_common.encoders import hub, origins
from hmr_common.encoders.embedder import Embedder
from hmr_common.errors import HmrError, InputError, PasswordRefused
from hmr_common.net.wire import from_wire, to_wire
from hmr_common.schema import ColumnProfile, EncoderSpec, Profile
from hmr_common.stubs import hmr_pb2
from tests.support.cells import before_format_3
from tests.support.encoders import tiny_text
from tests.support.hosts import free_addresses

NAME, FIRST, SECOND = "owner/words", "1" * 40, "2" * 40


class Hub(BaseHTTPRequestHandler):
    """It also answers as a proxy would, for whatever host it is asked about."""

    def do_GET(self):
        self.server.asked.append(self.path)
        path = urlsplit(self.path).path.removeprefix("/api/models").removeprefix(f"/{NAME}").strip("/")
        kind, revision, *file = path.split("/", 2) if path else ("revision", "main")
        commit = self.server.main if revision == "main" else revision
        if commit not in self.server.commits:
            return self.reply(404, b"{}", {"X-Error-Code": "RevisionNotFound"})
        files = {each.name: each.read_bytes() for each in self.server.commits[commit].iterdir()}
        tags = {name: hashlib.sha1(content).hexdigest() for name, content in files.items()}
        if kind == "resolve":
            return self.reply(200, files[file[0]], {"X-Repo-Commit": commit, "ETag": tags[file[0]]})
        tree = [{"type": "file", "path": name, "size": len(files[name]), "oid": tags[name]} for name in files]
        return self.reply(200, json.dumps(tree if kind == "tree" else {"id": NAME, "sha": commit}).encode(), {})

    do_HEAD = do_GET

    def do_CONNECT(self):
        self.server.asked.append(self.path)
        self.send_error(407)

    def reply(self, status, body, headers):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    def log_message(self, *_):
        pass


def point_at(monkeypatch, url):
    monkeypatch.setattr("huggingface_hub.constants.ENDPOINT", url)
    template = url + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr("huggingface_hub.constants.HUGGINGFACE_CO_URL_TEMPLATE", template)
    huggingface_hub.close_session()


def empty_cache(monkeypatch, name):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(Path(name).absolute()))


@pytest.fixture
def server(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as started:
        started.commits = {FIRST: tiny_text(Path("first").absolute()), SECOND: tiny_text(Path("second").absolute(), 1)}
        started.main, started.asked = FIRST, []
        started.url = f"http://127.0.0.1:{started.server_port}"
        threading.Thread(target=started.serve_forever, args=(0.01,), daemon=True).start()
        point_at(monkeypatch, started.url)
        empty_cache(monkeypatch, "cache")
        yield started
        started.shutdown()
    huggingface_hub.close_session()


def spec_of(origin):
    return EncoderSpec(name=origin.name, digest=origin.digest, takes="prose", width=32, revision=origin.revision)


@pytest.mark.parametrize("named", [NAME, f"{NAME}@main", f"{NAME}@{FIRST}"])
def test_a_full_cache_needs_no_hub(server, named):
    first = origins.find(named)
    assert (first.name, first.revision, first.digest) == (NAME, FIRST, origins.find("first").digest)
    server.main, server.asked[:] = SECOND, []
    assert origins.find(named) == first
    assert server.asked == []


def test_a_cache_that_lacks_a_file_is_filled(server):
    first = origins.find(NAME)
    (first.folder / "vocab.txt").unlink()
    assert origins.find(NAME).digest == origins.find("first").digest


@pytest.mark.parametrize("given", [None, NAME])
def test_a_commit_upstream_leaves_a_delivered_model_usable(server, monkeypatch, given):
    spec = spec_of(origins.find(NAME))
    server.main = SECOND
    empty_cache(monkeypatch, "elsewhere")
    assert origins.find(NAME).digest != spec.digest
    assert Embedder(spec, given)._source.digest == spec.digest
    with pytest.raises(InputError, match=f"but {NAME}@{FIRST} with the digest"):
        _ = Embedder(spec, f"{NAME}@{SECOND}")._source


def test_a_model_with_no_revision_finds_its_encoder_in_the_cache(server):
    spec = spec_of(origins.find(f"{NAME}@{FIRST}")).but(revision=None)
    server.main, server.asked[:] = SECOND, []
    assert (Embedder(spec)._source.revision, server.asked) == (FIRST, [])


def test_the_default_is_pinned_and_a_mirror_of_the_same_files_will_do(server, monkeypatch):
    for name, value in {"DEFAULT_FOR_PROSE": NAME, "_DEFAULT_REVISION": FIRST}.items():
        monkeypatch.setattr(origins, name, value)
    monkeypatch.setattr(origins, "_DEFAULT_DIGEST", origins.find("first").digest)
    server.main = SECOND
    assert origins.find(NAME).revision == FIRST
    first = server.commits.pop(FIRST)
    empty_cache(monkeypatch, "other files")
    with pytest.raises(InputError, match="is needed"):
        origins.find(NAME)
    server.commits[SECOND] = first
    empty_cache(monkeypatch, "same files")
    assert origins.find(NAME).revision == SECOND


@pytest.mark.parametrize(("revision", "message"), [("3" * 40, "no revision"), ("../x", "@REVISION"), ("", "@REVISION")])
def test_a_wrong_revision_is_named(server, revision, message):
    with pytest.raises(InputError, match=message):
        origins.find(f"{NAME}@{revision}")


def test_a_hub_that_never_answers_is_given_up(server, monkeypatch):
    monkeypatch.setattr(hub, "_ANSWER_SECONDS", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        point_at(monkeypatch, f"http://127.0.0.1:{silent.getsockname()[1]}")
        with pytest.raises(HmrError, match=r"timed out.*--proxy.*--encoder FOLDER"):
            origins.find(NAME)


def test_the_download_goes_through_the_proxy_and_stops_at_a_refused_password(server, monkeypatch):
    (closed,) = free_addresses(1)
    point_at(monkeypatch, f"http://{closed}")
    with hub.through(server.url):
        assert origins.find(NAME).revision == FIRST
    point_at(monkeypatch, f"https://{closed}")
    server.asked[:] = []
    with hub.through(server.url.replace("//", "//site:barley@")), pytest.raises(PasswordRefused) as refusal:
        origins.find(f"{NAME}@{SECOND}")
    assert server.asked == [closed] and "barley" not in str(refusal.value)


def test_the_schema_has_the_revision_and_a_stored_one_without_it_still_serves():
    def agreed(*specs):
        columns = (ColumnProfile(name="message", type="prose"),)
        own = [
            Profile(party=str(n), rows=9, classes=("a", "b"), columns=columns, encoder=e) for n, e in enumerate(specs)
        ]
        return agree([from_wire(to_wire(each, hmr_pb2.Profile), Profile) for each in own])

    spec = EncoderSpec(name=NAME, digest="0" * 64, takes="prose", width=32, revision=FIRST)
    copy = spec.but(name="copy", revision="")
    assert agreed(copy, spec).encoder.pinned == f"{NAME}@{FIRST}"
    unpinned = before_format_3(agreed(spec, spec))
    assert agreed(spec, spec).is_served_by(unpinned)
    assert b"revision" not in unpinned.to_bytes() + agreed(copy, copy).to_bytes()

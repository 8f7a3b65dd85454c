"""`hmr serve`: its routes in process, and the server itself as a real process."""

import base64
import io
import json
import os
import signal
import socket
import ssl
import subprocess
import sys
import threading
import time
import unicodedata
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pyarrow.compute as pc
import pytest
from dateutil import parser as date_parser
from fastapi.testclient import TestClient
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families

from hmr.serving.app import Rules, make_app
from hmr.serving.served import Choices, ModelFile
from hmr_common import deadlines
from hmr_common.net.certificates import Authority
from hmr_common.settings import Reading
from tests.support.clinic import client_of, clinics, patients, records
from tests.support.data import ROOT, simulate, stripes, wait_for
from tests.support.encoders import tiny_text, tiny_vision
from tests.support.processes import command

NEW = patients(300, 9).drop(columns="label")
ROWS = records(NEW)
TOKEN = "a-token-of-some-length"


@pytest.fixture(scope="module")
def models(clinics_run):
    return [clinics_run.model, simulate(clinics(), budget=0, seed=1).model]


@pytest.fixture
def model(models):
    models[0].save("m.hmr")
    return models[0]


def in_process(rules=None, thresholds=None, abstain_below=0, **reading):
    file = ModelFile(Path("m.hmr"), Choices(Reading(**reading), thresholds or {}, abstain_below))
    client = TestClient(make_app(file, rules or Rules()))
    client.file = file
    return client


def ask(client, rows, status=200):
    answer = client.post("/predict", content=json.dumps({"rows": rows}))
    assert answer.status_code == status, answer.text
    return answer.json()


def as_table(answer):
    flat = pd.json_normalize(answer["predictions"])
    return flat.rename(columns=lambda name: name.replace("probabilities.", "probability ")).to_csv(index=False)


def written(*arguments):
    out = command("predict", "m.hmr", *arguments, "--probabilities").stdout
    return pd.read_csv(io.StringIO(out)).drop(columns="file", errors="ignore").to_csv(index=False)


def metrics(client):
    families = text_string_to_metric_families(client.get("/metrics").text)
    return {(each.name, *each.labels.values()): each.value for family in families for each in family.samples}


@pytest.mark.parametrize("count", [1, 50, 300])
def test_it_gives_what_predict_gives(model, count):
    NEW[:count].to_csv("new.csv", index=False)
    answer = ask(in_process(thresholds={"died": "0.3"}, abstain_below=0.6), ROWS[:count])
    assert (answer["model"], answer["notes"]) == ({"version": 1, "digest": model.digest_}, [])
    assert as_table(answer) == written("new.csv", "--threshold=died=0.3", "--abstain-below=0.6")


def test_it_reads_cells_as_the_flags_say(model):
    own = [{"Months": 12 * row["age"]} | {key: row[key] for key in NEW if key not in ("age", "urea")} for row in ROWS]
    client = in_process(rename={"months": "age"}, scale={"age": 1 / 12}, lacks=["urea"], missing=["?!"])
    expected = ask(in_process(), [ROWS[0] | {"urea": None, "pulse": None}])
    assert ask(client, [own[0] | {"pulse": "?!", "id": 7}]) == ask(client, [own[0] | {"pulse": None}]) == expected
    schema = client.get("/openapi.json").json()["paths"]["/predict"]["post"]["requestBody"]["content"]
    required = schema["application/json"]["schema"]["properties"]["rows"]["items"]["required"]
    assert set(required) == set(NEW) - {"age", "urea"} | {"months"}


def test_a_far_row_is_noted_and_withheld_on_request(model):
    rows = [ROWS[0], ROWS[1] | {"age": 720}]
    plain, careful = ask(in_process(), rows), ask(in_process(abstain_below=0.01), rows)
    assert plain["notes"] == careful["notes"] and "720 (row 2)" in plain["notes"][0]
    assert [each["label"] is None for each in (*plain["predictions"], *careful["predictions"])] == [0, 0, 0, 1]


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (ROWS[1] | {"age": "old"}, "row 2, column 'age': 'old' is not a number"),
        (ROWS[1] | {"age": True}, "row 2, column 'age'"),
        (ROWS[1] | {"age": 1e35}, "row 2, column 'age'"),
        (ROWS[1] | {"seen": "soon"}, "row 2, column 'seen': 'soon' is not a date"),
        (ROWS[1] | {"seen": "01/02/2020"}, "row 2, column 'seen'"),
        (ROWS[1] | {"ward": ["day"]}, "row 2, column 'ward'"),
        ({key: cell for key, cell in ROWS[1].items() if key != "pulse"}, "row 2 has no column 'pulse'"),
        (ROWS[1] | {"AGE": 3}, "row 2 has one column under several names"),
        (ROWS[1] | {"pulse": "70 bpm"}, "row 2, column 'pulse': '70 bpm' has a unit"),
        (ROWS[1] | {"ward": "a" + "\u0301" * 1000}, "row 2, column 'ward': it has over 1,000 characters"),
        ("m.hmr", "row 2 is not an object"),
    ],
)
def test_a_bad_row_is_named(model, second, message):
    assert message in ask(in_process(), [ROWS[0], second, ROWS[2]], 422)["detail"]


def test_rows_may_differ_in_how_they_spell_a_column(model):
    shouted = {key.upper(): cell for key, cell in ROWS[1].items()}
    assert ask(in_process(), [ROWS[0], shouted]) == ask(in_process(), ROWS[:2])


@pytest.mark.parametrize(
    "body",
    [b"", b"[]", b'{"rows": "new.csv"}', b'{"rows": [], "x": 1}', b"\xff", b"[" * 9999, b'{"rows":[{"\\ud800":1}]}'],
)
def test_a_bad_body_is_refused(model, body):
    NEW.to_csv("new.csv", index=False)
    answer = in_process().post("/predict", content=body)
    assert answer.status_code == 422 and '{"rows": [{' in answer.json()["detail"]


def test_size_and_time_are_bounded(model):
    small = in_process(Rules(most_bytes=1000))
    assert ask(small, [])["predictions"] == []
    assert "--max-megabytes" in ask(small, ROWS, 413)["detail"]
    assert small.post("/predict", content=iter([b" " * 600] * 2)).status_code == 413
    assert "10,000 rows" in ask(in_process(), [{}] * 10_001, 413)["detail"]
    assert "brackets" in ask(in_process(), [[[]] * 200_000], 413)["detail"]
    client, started, go_on = in_process(Rules(seconds=0.2)), threading.Event(), threading.Event()
    client.file.served.answer = lambda body: started.set() or go_on.wait(60)
    assert "--timeout" in ask(client, ROWS, 503)["detail"] and started.is_set()
    go_on.set()


def test_only_so_many_requests_wait_for_their_turn(model, monkeypatch):
    monkeypatch.setattr("hmr.serving.app._MOST_WAITING", 1)
    started, go_on = threading.Event(), threading.Event()
    with in_process() as client, ThreadPoolExecutor(1) as pool:
        client.file.served.answer = lambda body: started.set() or (go_on.wait(60) and b"{}")
        first = pool.submit(ask, client, ROWS)
        assert started.wait(60) and "busy" in ask(client, ROWS, 503)["detail"]
        go_on.set()
        assert first.result() == ask(client, ROWS) == {}


def test_a_step_that_outlasts_its_request_does_not_hold_up_the_next(model):
    client, go_on = in_process(Rules(seconds=1)), threading.Event()
    client.file.served.answer = lambda body: go_on.wait(60)
    ask(client, ROWS, 503)
    client.file.served.answer = lambda body: b'"answered"'
    assert ask(client, ROWS) == "answered"
    go_on.set()


@pytest.mark.parametrize("text", ["[{" * 400, '"[' * 499 + "\\", '\\"[' * 333, "\\\\{" * 333])
def test_brackets_inside_a_text_are_not_counted(model, text):
    client, rows = in_process(), [row | {"remark": text} for row in ROWS * 3]
    assert ask(client, rows) == ask(client, ROWS * 3)
    assert "brackets" in ask(client, [*rows, ROWS[0] | {"list": [[]] * 200_000}], 413)["detail"]


def test_long_cells_are_read_in_several_chunks_with_the_same_answers_and_row_numbers(model):
    client, rows = in_process(), [*ROWS * 3, ROWS[0] | {"age": 720}]
    padded = [row | {"ward": row["ward"] + " " * 900} for row in rows]
    assert ask(client, padded) == ask(client, rows)
    assert "row 902, column 'age'" in ask(client, [*padded, ROWS[0] | {"age": "old"}], 422)["detail"]


SLOW = "\u0301" * 240 + "\u0316" * 240  # putting these accents in order takes time in the square of their number


@pytest.mark.parametrize(
    ("odd_cells", "step"),
    [
        (lambda row: {"ward": f"{row}{SLOW}"}, (pc, "utf8_normalize")),
        (lambda row: {"age": f"{row}{SLOW}"}, (pc, "utf8_normalize")),
        (lambda row: {f"{row}{SLOW}": 1}, (unicodedata, "normalize")),
        (lambda row: {"seen": f"2020-01-01 10:00:00.{row}"}, (date_parser, "parse")),
    ],
    ids=["categories", "numbers", "names", "dates"],
)
def test_work_stops_soon_after_its_deadline(model, monkeypatch, odd_cells, step):
    """The clock here counts the bytes that a slow function is given, and the deadline is at 30,000."""
    served, real, given = in_process().file.served, getattr(*step), [0]
    body = json.dumps({"rows": [ROWS[0] | odd_cells(row) for row in range(3000)]}).encode()

    def counted(*arguments, **options):
        given[0] += sum(len(each) if isinstance(each, str) else each.nbytes for each in arguments)
        return real(*arguments, **options)

    monkeypatch.setattr(*step, counted)
    monkeypatch.setattr(deadlines, "time", SimpleNamespace(monotonic=lambda: given[0]))
    with pytest.raises(deadlines.OutOfTime), deadlines.until(30_000):
        served.answer(body)
    assert given[0] < (330_000 if step[0] is pc else 31_000)


def test_metrics_show_drift_and_classes_but_no_single_row(model):
    client = in_process()
    for row in ROWS[:9]:
        ask(client, [row])
    assert not any(name.startswith(("hmr_column", "hmr_class")) for name, *_ in metrics(client))
    ask(client, ROWS[9:])
    usual = metrics(client)
    assert usual["hmr_class_share", "died"] == pytest.approx((model.predict(NEW) == "died").mean(), abs=1e-3)
    assert all(abs(usual["hmr_column_drift", name]) < 0.3 for name in NEW if name != "ward")
    assert usual["hmr_column_missing_share", "urea"] == pytest.approx(NEW["urea"].isna().mean(), abs=0.01)
    assert (usual["hmr_rows_total",], usual["hmr_requests_total", "200"]) == (300, 10)
    ask(client, [ROWS[0] | {"age": 999}])
    assert metrics(client)["hmr_column_drift", "age"] == usual["hmr_column_drift", "age"]
    for _ in range(15):
        ask(client, [row | {"age": row["age"] + 22, "ward": "new"} for row in ROWS])
    later = metrics(client)
    assert (
        later["hmr_column_drift", "age"] == pytest.approx(2, abs=0.3) and abs(later["hmr_column_drift", "pulse"]) < 0.3
    )
    assert later["hmr_column_unknown_share", "ward"] > 0.95
    assert later["hmr_class_share", "died"] > usual["hmr_class_share", "died"] + 0.3


def test_a_file_that_cannot_be_served_leaves_the_old_model(model, models):
    client = in_process()
    wider = simulate({name: frame.assign(extra=frame["age"] % 7) for name, frame in clinics().items()}, budget=0).model
    for spoil in (lambda: Path("m.hmr").write_bytes(b"half"), Path("m.hmr").unlink, lambda: wider.save("m.hmr")):
        spoil()
        client.file.look(), client.file.look()
        assert ask(client, ROWS[:1])["model"]["digest"] == model.digest_ and metrics(client)["hmr_model_refused",]
    models[1].save("m.hmr")
    client.file.look(), client.file.look()
    assert client.get("/healthz").json()["model"]["digest"] == models[1].digest_ != model.digest_
    assert not metrics(client)["hmr_model_refused",]
    for version in (simulate(clinics(), budget=0, strategy="paper", ignore=["cost"]).model, model):  # and back again
        version.save("m.hmr")
        client.file.look(), client.file.look()
        assert ask(client, ROWS[:1])["model"]["digest"] == version.digest_


def test_a_model_that_is_not_whole_says_so(model):
    replace(model._combiner.bundle, lacking=("east",)).save(Path("m.hmr"))
    assert "lacks the model of 'east'" in ask(in_process(), ROWS[:1])["notes"][0]


@pytest.mark.parametrize("encoder", [None, "encoder"])
def test_images_come_as_base64_and_never_as_paths(encoder):
    tiny_vision(Path("encoder"))
    parties = [stripes(classes, side=16) for classes in ((0, 1), (2, 3))]
    simulate(parties, budget=0, strategy="paper", encoder=encoder).model.save("m.hmr")
    Path("new").mkdir()
    for number, image in enumerate(stripes(range(4), 2, seed=1, side=16)[0]):
        Image.fromarray(image).save(f"new/{number}.png")
    rows = [{"image": base64.b64encode(path.read_bytes()).decode()} for path in sorted(Path("new").iterdir())]
    rows[0]["image"] = f"data:image/png;base64,{rows[0]['image']}"
    client = in_process(encoder=encoder)
    assert as_table(ask(client, rows)) == written("new", *(["--encoder=encoder"] if encoder else []))
    for cell in ("new/0.png", str(Path("new/0.png").absolute()), "file:new/0.png", "AAAA", rows[1]["image"][:80], None):
        assert "row 2, column 'image'" in ask(client, [rows[0], {"image": cell}], 422)["detail"]


def test_prose_is_served():
    tiny_text(Path("encoder"))
    parties = {name: frame.assign(note=frame["label"] + " ok") for name, frame in clinics(100).items()}
    simulate(parties, budget=0, strategy="paper", types={"note": "prose"}, encoder="encoder").model.save("m.hmr")
    (new := NEW[:4].assign(note=["died", "new.csv", None, "word " * 99])).to_csv("new.csv", index=False)
    answer = ask(in_process(encoder="encoder"), records(new))
    assert as_table(answer) == written("new.csv", "--encoder=encoder")
    assert answer["notes"] == ["the request: 1 text(s) are longer than the encoder reads, so their ends are cut off"]
    client, silent = in_process(encoder="encoder"), [row | {"note": None} for row in ROWS[:10]]
    assert "every cell of column 'note' is missing" in ask(client, silent)["notes"][0]
    assert metrics(client)["hmr_column_missing_share", "note"] == 1
    longest, start = (ROWS[0] | {"note": " " * 600_000 + "died " * words} for words in (200_000, 2000))
    assert ask(client, [longest]) == ask(client, [start])
    ask(client, [ROWS[0] | {"note": "word " * 200}] * 300 + [ROWS[0] | {"age": "old"}], 422)
    assert ask(client, [ROWS[0] | {"note": "died"}])["notes"] == []  # no count of cut texts is left over
    assert "marks or symbols in a row" in ask(client, [ROWS[0] | {"note": "a" + "\u0301" * 1000}], 422)["detail"]


def test_a_new_version_takes_over_with_no_failed_request_and_no_cell_in_the_log(model, models, processes):
    server = processes.hmr("serve", "m.hmr", "--listen", "127.0.0.1:0")
    expected = {each.digest_: each.predict_table(ROWS[0])["score"][0] for each in models}
    client_of(server).close()

    def until_the_new_one(_):
        with client_of(server) as client:
            while True:
                answer = ask(client, ROWS[:1])
                assert answer["predictions"][0]["score"] == expected[answer["model"]["digest"]]
                if answer["model"]["digest"] == models[1].digest_:
                    return

    with ThreadPoolExecutor(8) as pool, client_of(server) as client:
        asking = pool.map(until_the_new_one, range(8), timeout=120)
        wait_for(lambda: metrics(client).get(("hmr_requests_total", "200"), 0) > 20)
        models[1].save("m.hmr")
        list(asking)
        for row in ({"age": "secret"}, {"ward": "secret"}, {"seen": "2020-01-01 10:00 XYZ"}, {"secret": [1]}):
            client.post("/predict?secret", json={"rows": [ROWS[0] | row]})
        assert client.get("/secret").status_code == 404
        assert client.get("/metrics", headers={"Host": "rebound.example"}).status_code == 403
        assert "secret" not in client.get("/metrics").text
    server.send_signal(signal.SIGTERM)
    assert server.wait(60) == 0
    events = [json.loads(line)["event"] for line in server.output().splitlines()]
    assert events == ["serving", "serving a new model", "refused", "stopped"]
    assert "secret" not in server.output().lower()


def test_it_takes_a_certificate_and_a_token(model, processes):
    own = Authority.create().issue("localhost")
    for name, content in {"own.pem": own.certificate, "own.key": own.key, "token": f"\ufeff{TOKEN}\r\n"}.items():
        Path(name).write_text(content)
    flags = ["--certificate=own.pem", "--key=own.key", "--token-file=token"]
    server = processes.hmr("serve", "m.hmr", "--listen=localhost:0", *flags)
    trust = ssl.create_default_context(cadata=own.authority)
    trust.verify_flags &= ~ssl.VERIFY_X509_STRICT
    with client_of(server, verify=trust) as client:
        assert client.base_url.scheme == "https" and client.get("/healthz").status_code == 200
        for given in ("", "Bearer", "Bearer wrong", f"Basic {TOKEN}", f"Bearer {TOKEN}x"):
            client.headers["Authorization"] = given
            assert {client.get(path).status_code for path in ("/metrics", "/openapi.json")} == {401}
            ask(client, ROWS[:1], 401)
        client.headers["Authorization"] = f"Bearer {TOKEN}"
        assert len(ask(client, ROWS[:2])["predictions"]) == 2
    assert TOKEN not in server.output()


@pytest.mark.parametrize(
    ("flags", "token", "message"),
    [
        (["--listen=0.0.0.0:0"], None, "needs a token"),
        (["--listen=127.example:0"], None, "needs a token"),
        ([], "", "at least 16"),
        (["--no-token"], TOKEN, "keep one of them"),
        (["--certificate=m.hmr", "--key=m.hmr"], None, "must be a certificate"),
        (["--rename=years=aeg"], None, "the model has no column 'aeg', which --rename names"),
        (["--threshold=cured=0.1"], None, "does not know"),
    ],
)
def test_it_does_not_start_on_wrong_flags(model, flags, token, message):
    environment = os.environ | ({} if token is None else {"HMR_TOKEN": token})
    assert message in command("serve", "m.hmr", *flags, status=2, env=environment).stderr


def test_without_a_token_beyond_loopback_it_says_so(model, processes, network):
    hosts = network("alone")
    server = processes.start(hosts.on("alone", "hmr", "serve", "m.hmr", "--listen=0.0.0.0:8000", "--no-token"))
    client_of(server).close()
    assert "there is no token" in server.output() and "plain text" in server.output()


def test_a_caller_that_stalls_is_cut_off(model, processes):
    server = processes.hmr("serve", "m.hmr", "--listen=127.0.0.1:0", "--timeout=0.5")
    head = b"POST /predict HTTP/1.1\r\nHost: localhost\r\n"
    with client_of(server) as client:
        for sent, expected in ((b"", b""), (head, b""), (head + b"Content-Length: 9\r\n\r\n{", b"HTTP/1.1 408")):
            with socket.create_connection(("127.0.0.1", client.base_url.port), timeout=60) as connection:
                connection.sendall(sent)
                assert connection.recv(12) == expected
        ask(client, ROWS[:1])
        time.sleep(1.2)  # a connection that is idle between requests stays open
        ask(client, ROWS[:1])


def test_schemathesis_finds_no_failure_and_torch_is_not_loaded(model, processes):
    server = processes.hmr("serve", "m.hmr", "--listen=127.0.0.1:0", fresh=True)
    with client_of(server) as client:
        checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
        flags = [f"--checks={checks}", "--max-examples=100", "--seed=0", "--generation-database=none"]
        program = Path(sys.executable).with_name("schemathesis")
        done = subprocess.run(
            [program, "run", f"{client.base_url}/openapi.json", *flags], capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout
        counts = {labels[0]: n for (name, *labels), n in metrics(client).items() if name == "hmr_requests_total"}
    assert max(counts) < "500" and min(counts["200"], counts["422"]) > 10
    assert "libtorch" not in Path(f"/proc/{server.pid}/maps").read_text()


def test_the_recipe_for_dask_gives_what_predict_gives(model):
    Path("parts").mkdir()
    rows = patients(3000, 4).assign(id=range(3000))
    rows.loc[:499, "urea"] = None
    for start in range(0, 3000, 500):
        rows[start : start + 500].reset_index(drop=True).to_parquet(f"parts/part-{start:04}.parquet")
    recipe = [sys.executable, ROOT / "examples" / "score_on_dask.py", "m.hmr", "parts", "scored", "--keep", "id"]
    done = subprocess.run(recipe, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    found, expected = (
        pd.read_parquet("scored").sort_values("id"),
        pd.read_csv(io.StringIO(written("parts", "--keep=id"))),
    )
    assert len(list(Path("scored").iterdir())) == 6
    pd.testing.assert_frame_equal(found.reset_index(drop=True), expected, check_dtype=False, rtol=0, atol=2.1e-6)

"""Rows from SQLite and from a real PostgreSQL server."""

import io
import json
import os
import time
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import hmr
from hmr import InputError
from hmr_common.data.readers import databases
from hmr_common.locations import DatabaseUrl, located
from tests.support import postgres
from tests.support.clinic import clinics, columns_of, engine, execute, patients
from tests.support.data import result, simulate, three, wait_for, write
from tests.support.hosts import free_addresses
from tests.support.processes import command


@pytest.fixture(params=["sqlite", "postgresql"])
def url(request):
    return "sqlite:///records.db" if request.param == "sqlite" else request.getfixturevalue("postgresql")


def store(url, frames):
    """Each table gets the key `id`, in the frame's order."""
    for name, frame in frames.items():
        keyed = frame.assign(id=[f"{name}-{number:04}" for number in range(len(frame))])
        keyed.sample(frac=1, random_state=0).to_sql(name, engine(url), index=False)
    return {name: hmr.Party(url, query=f"SELECT * FROM {name}", key="id") for name in frames}


def settings(url, names, top=""):
    parties = (f'[[party]]\nname = "{name}"\ndata = "{url}"\nquery = "SELECT * FROM {name}"\n' for name in names)
    Path("run.toml").write_text(f'label = "label"\nkey = "id"\nmodel = "logistic"\n{top}\n{"".join(parties)}')


@pytest.mark.parametrize(
    "run", [{"model": "forest"}, {"private": True, "model": None, "epsilon": 9, "bounds": {"age": [18, 99]}}]
)
def test_a_database_gives_the_model_that_its_rows_give_as_files(url, run):
    parties, new = store(url, clinics()), patients(50, 9)
    found = simulate(parties, label="label", budget=0, **run)
    assert [party["rows"] > 0 for party in found.summary["parties"]] == [True, True]
    assert "id" not in found.model.feature_names_in_ and found.model.score(new, new["label"]) > 0.65
    if "private" not in run:
        expected = simulate(write(clinics()), label="label", budget=0, **run).model
        np.testing.assert_array_equal(found.model.predict_proba(new), expected.predict_proba(new))


def test_predict_and_evaluate_read_a_query(url, clinics_run):
    model, new = clinics_run.model, patients(50, 9)
    new.loc[3, "age"] = 999
    model.save("m.hmr")
    store(url, {"new": new})
    query = "SELECT * FROM new WHERE ward LIKE '%a%' OR ward != ':x' ORDER BY id;"
    done = command("predict", "m.hmr", url, "--query", query, "--key-column", "id")
    found = pd.read_csv(io.StringIO(done.stdout))
    with pytest.warns(UserWarning, match="999"):
        assert found["label"].tolist() == model.predict(new).tolist() == model.predict(url, query=query).tolist()
    assert found["id"][3] == "new-0003" and "999 (id new-0003)" in done.stderr
    measured = json.loads(command("evaluate", "m.hmr", url, "--query", query, "--json").stdout)
    assert measured["accuracy"] == (found["label"] == new["label"]).mean()


def test_every_pass_sees_one_snapshot(url, monkeypatch):
    """The rows change while they are read, and again before the party's own model has them read once more."""
    store(url, frames := three(rows=150))
    if url.startswith("sqlite"):
        execute(url, "PRAGMA journal_mode = WAL")
    add, sizes = databases.Snapshot.add, []

    def meddling(snapshot, rows):
        sizes.append(len(rows))
        execute(url, "UPDATE north SET a = a + 100")
        add(snapshot, rows)

    monkeypatch.setattr(databases.Snapshot, "add", meddling)
    monkeypatch.setattr(databases, "chunk_rows", lambda width: 100)
    parties = frames | {"north": hmr.Party(url, query="SELECT * FROM north", key="id")}
    found, expected = (simulate(each, model=LogisticRegression(), budget=0).model for each in (parties, frames))
    assert sizes == [100, 100, 100]
    np.testing.assert_allclose(found.predict_proba(frames["north"]), expected.predict_proba(frames["north"]), atol=1e-3)


def test_reviews_and_the_audit_name_rows_by_their_key_and_no_file_has_the_password(url, processes):
    store(url, frames := three())
    settings(url, frames, 'strategy = "paper"\nbudget = 1\n[policy]\nreview = true')
    run = processes.hmr("run", "run.toml", "--out=out")

    def waiting():
        ready = all(Path("out/parties", name, "state.db").exists() for name in frames)
        return ready and json.loads(command("review", "out", "--json").stdout)

    first = wait_for(lambda: waiting() or (run.poll() is not None and pytest.fail(run.output())))[0]
    assert f": id {first['source']}, labelled" in command("review", "out").stdout and first["key"] == "id"
    ((true,),) = execute(url, f"SELECT a, label FROM {first['party']} WHERE id = '{first['source']}'")
    assert (float(first["record"]["a"]), first["label"]) == (pytest.approx(true[0], rel=1e-6), true[1])
    approved = set()
    while run.poll() is None:
        for row in waiting():
            command("review", "out", "--approve", row["decide_as"])
            approved.add(row["source"])
        time.sleep(0.2)
    assert run.returncode == 0, run.output()
    audited = command("audit", "out").stdout
    assert sum(f"row {source} (" in audited for source in approved) == 1
    kept = b"".join(path.read_bytes() for path in Path().rglob("*") if path.is_file())
    assert b"rye" + b":bread" not in kept and b"rye%3A" not in kept
    for name in frames:  # and no key leaves its party
        elsewhere = (p for p in Path("out").rglob("*") if p.is_file() and name not in p.parts)
        assert not any(f"{name}-0".encode() in path.read_bytes() for path in elsewhere)


def test_an_update_reads_the_query_again_and_a_resumed_run_refuses_other_rows(url):
    store(url, frames := three())
    settings(url, frames, "budget = 0")
    simulate("run.toml", out="out")
    execute(url, "INSERT INTO north SELECT a + 0.5, b, c, 'golf', id || 'x' FROM north WHERE label = 'alpha'")
    with pytest.raises(InputError, match=r"cannot resume the run.*--update"):
        simulate("run.toml", out="out")
    changes = simulate("run.toml", out="out", update=True).summary["changes"]
    assert (changes["retrained"], changes["new_classes"]) == (["north"], ["golf"])


def test_a_party_that_keeps_serving_reads_again_for_an_update(processes):
    store(url := "sqlite:///records.db", {name: frame for name, frame in three().items() if name != "east"})
    hub, enrolment = free_addresses(2)
    command(
        "init", "fed", f"--scheduler={hub}", f"--enrolment={enrolment}", "--party=north", "--party=south", "--budget=0"
    )
    for name in ("north", "south"):
        flags = [f"--query=SELECT * FROM {name}", "--key-column=id", "--model=logistic", "--serve"]
        processes.hmr("party", f"fed/invitations/{name}.invite", url, *flags)
    command("scheduler", "fed")
    wait_for(Path("hmr-north/result.json").exists)
    execute(url, "INSERT INTO north SELECT a + 0.5, b, c, 'golf', id || 'x' FROM north WHERE label = 'alpha'")
    command("scheduler", "fed", "--update")
    wait_for(lambda: result("hmr-north")["version"] == 2)
    assert result("hmr-north")["changes"]["new_classes"] == ["golf"]


@pytest.mark.parametrize(
    ("query", "key", "message"),
    [
        (None, "id", "needs a `query`"),
        ("SELECT * FROM nowhere", "id", "nowhere"),
        ("SELECT * FROM north", "number", "no column 'number', which `key` names"),
        ("SELECT * FROM north", "label", "`key` names the label"),
        ("SELECT * FROM north WHERE a > 99", "id", "has no rows"),
        ("SELECT * FROM north UNION ALL SELECT * FROM north", "id", "the key 'id' has 'north-0000' in several rows"),
        ("SELECT a, label, NULL AS id FROM north", "id", "the key 'id' is missing in 80 row"),
        ("SELECT a, a, label, id FROM north", "id", "more than one column called 'a'"),
        ("DELETE FROM north RETURNING *", "id", "cannot read"),
        ("SELECT * FROM north; COMMIT; DELETE FROM north", "id", "cannot read"),
    ],
)
def test_a_wrong_query_or_key_is_named_and_changes_nothing(url, query, key, message):
    parties = store(url, three())
    with pytest.raises(InputError, match=message):
        simulate(parties | {"north": hmr.Party(url, query=query, key=key)})
    assert execute(url, "SELECT count(*) FROM north") == [[(80,)]]


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://reader:barley@127.0.0.1:1/db",
        "postgresql://reader:bar/ley@barley@127.0.0.1:1/db",
        "postgresql://reader@127.0.0.1:1/db?sslmode=require&password=barley",
        "jdbc:postgresql://127.0.0.1:1/db?user=reader&password=barley",
        "postgresql://127.0.0.1:1/db;user=reader;password=barley",
        " postgresql:/reader:barley@127.0.0.1:1/db",
        "postgresql://reader@127.0.0.1:1/db?password=;barley",
        "postgresql://reader@127.0.0.1:1/db?password=${A}barley",
        "postgresql:///reader:barley@127.0.0.1:1/db",
        "postgresql+psycopg2//reader:barley@127.0.0.1:1/db",
        "host=127.0.0.1 user=reader password=barley",
        "mssql+pyodbc:///?odbc_connect=UID%3Dreader%3BPWD%3Dbarley",
    ],
)
def test_a_password_in_a_url_is_refused_and_not_repeated(url):
    with pytest.raises(InputError, match="must not hold its password") as refusal:
        located(url)
    assert "barley" not in str(refusal.value)


def test_no_command_repeats_such_a_password():
    url = "postgresql://reader:barley@127.0.0.1:1/db"
    Path("run.toml").write_text(f'[[party]]\ndata = "{url}"')
    runs = ["run", url], ["run", "run.toml"], ["run", "a.csv", "--test", url]
    for words in (*runs, ["split", url], ["predict", "m.hmr", url], ["evaluate", "m.hmr", url]):
        said = command(*words, "--debug", status=2).stderr
        assert "must not hold its password" in said and "barley" not in said


@pytest.mark.parametrize(
    "data",
    [
        "sqlite:////data/tokens=512/a:b@c.db",
        "postgresql://127.0.0.1:1/db?user=me@corp&password=${A}&passfile=x",
        "postgresql://${USER}:${A}@127.0.0.1:1/db",
        "postgresql://reader@[::1]:1/db",
        "C:/Users/me@corp/a.csv",
    ],
)
def test_what_holds_no_password_is_taken(data):
    assert str(located(data)) == data


def test_a_wrong_or_unset_password_is_explained_and_not_shown(postgresql):
    words = "run", postgresql, "--query=SELECT 1", "--debug"
    said = command(*words, status=2, env=os.environ | {postgres.VARIABLE: "barley"}).stderr
    assert "password authentication failed" in said and "barley" not in said
    unset = {name: value for name, value in os.environ.items() if name != postgres.VARIABLE}
    assert "needs the environment variable DB_PASSWORD" in command(*words, status=2, env=unset).stderr
    with pytest.raises(InputError, match=r'"\$\{DB_PASSWORD\}"') as error:
        columns_of(postgresql, f"SELECT '{postgres.PASSWORD}'::int")
    assert "bread" not in str(error.value)


@pytest.mark.parametrize(
    ("url", "message"),
    [("sqlite:///absent.db", "no such file"), ("https://127.0.0.1/a.csv", "no such kind"), ("mysql:///db", "driver")],
)
def test_a_database_that_cannot_be_opened_is_named(url, message):
    with pytest.raises(InputError, match=message):
        columns_of(url, "SELECT 1")
    assert not Path("absent.db").exists()


def test_an_sqlite_file_is_found_from_the_settings_file_and_never_overwritten(paper_run):
    assert located("sqlite:///a.db", Path("/site")) == DatabaseUrl("sqlite:////site/a.db")
    assert located("passes=3", Path("/site")) == Path("/site/passes=3")
    assert located("sqlite:////other/a.db", Path("/site")) == DatabaseUrl("sqlite:////other/a.db")
    paper_run.model.save("m.hmr")
    store(url := "sqlite:///a.db", three())
    assert (
        "would be lost"
        in command("predict", "m.hmr", url, "--query=SELECT * FROM north", "--out=a.db", status=2).stderr
    )


def test_a_columns_type_may_change_from_chunk_to_chunk(monkeypatch):
    monkeypatch.setattr(databases, "chunk_rows", lambda width: 1)
    values = f"(NULL, 1, 1, NULL), (2, 2.5, 'x', NULL), (3, {2**60 + 1}, 1.5, NULL)"
    execute(url := "sqlite:///a.db", "CREATE TABLE t (a, b, c, d)", f"INSERT INTO t VALUES {values}")
    a, b, c, d = columns_of(url, "SELECT * FROM t")
    assert (a, d) == ([None, 2, 3], [None] * 3)
    assert [[cell.strip() for cell in cells] for cells in (b, c)] == [["1", "2.5", str(2**60 + 1)], ["1", "x", "1.5"]]


def test_postgresqls_own_types_are_read(postgresql):
    cells = "1.50::numeric, 2::real, true, date '2020-01-31', timestamptz '2020-01-31 12:00+02', 'ab'::char(4)"
    found = [each for (each,) in columns_of(postgresql, f"SELECT {cells}, md5('')::uuid, '[1]'::json, NULL::int")]
    assert found[:3] == [1.5, 2, True] and str(found[3]) == "2020-01-31" and found[4].timestamp() == 1580464800
    assert found[5:] == ["ab  ", "d41d8cd9-8f00-b204-e980-0998ecf8427e", "[1]", None]


def test_a_file_may_have_a_key_too():
    files = write({name: frame.assign(id=frame.index + 7000) for name, frame in three().items()})
    steps = simulate(files, key="id", label="label", strategy="paper", budget=3).trace
    assert steps and all(7000 <= int(step["source"]) < 7080 for step in steps)


def test_no_cell_of_postgresqls_stops_the_reading(postgresql):
    odd = f"'infinity'::date, '-infinity'::timestamptz, '24:00'::time, '[{'9' * 5000}]'::json, 'NaN'::numeric"
    usual = "'2020-01-31', '2020-01-31 12:00+02', '10:00', '1', 2"
    query = f"SELECT * FROM (VALUES ({odd}, ARRAY['0044-03-15 BC'::date]), ({usual}, NULL)) AS t (a, b, c, d, e, f)"
    a, b, *_ = columns_of(postgresql, query)
    assert (a, b[0], b[1].timestamp()) == ([None, date(2020, 1, 31)], None, 1580464800)


def test_postgresqls_encoding_and_styles_stop_nothing(postgresql):
    server, _, name = postgresql.rpartition("/")
    with engine(postgresql).connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
        connection.exec_driver_sql(f"CREATE DATABASE {name}_w ENCODING WIN1252 LOCALE 'C' TEMPLATE template0")
        for setting in ("DateStyle = 'SQL, DMY'", "IntervalStyle = iso_8601"):
            connection.exec_driver_sql(f"ALTER DATABASE {name}_w SET {setting}")
    query = r"SELECT E'caf\xe9\x81', timestamptz '2020-01-31 12:00+02', interval '2 days'"
    (text,), (moment,), (span,) = columns_of(f"{server}/{name}_w", query)
    assert (text, moment.timestamp(), span.days) == ("café\\x81", 1580464800, 2)


def test_an_sqlite_file_with_an_odd_name_and_a_full_text_table_is_read():
    execute("sqlite:///a.db", "CREATE VIRTUAL TABLE t USING fts5(note)", "INSERT INTO t VALUES ('cough')")
    Path("a.db").rename("é #1.db")
    assert columns_of("sqlite:///é #1.db", "SELECT * FROM t") == [["cough"]]


@pytest.mark.parametrize("query", ["PRAGMA journal_mode = WAL", "ATTACH 'b.db' AS b", "VACUUM INTO 'b.db'"])
def test_no_statement_changes_an_sqlite_file_or_makes_another(query):
    store(url := "sqlite:///a.db", three())
    before = Path("a.db").read_bytes()
    with pytest.raises(InputError, match="cannot read"):
        columns_of(url, query)
    assert {path.name: path.read_bytes() for path in Path().iterdir()} == {"a.db": before}
    with pytest.raises(InputError, match=r"give it as sqlite:///a\.db"):
        columns_of("a.db", "SELECT 1")

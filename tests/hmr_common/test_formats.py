import sys
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import pytest

from hmr import InputError
from hmr_common.formats import Format, Stored, upgrader
from hmr_common.records import digest
from hmr_common.storage.database import Database
from tests.support.data import ROOT, sql


class Document(Stored):
    FORMAT = Format(3, "made_up:document")
    name: str = ""


@pytest.fixture(autouse=True)
def _made_up_upgrades(monkeypatch):
    def document(fields, found):
        return {"name": fields["title"]} if found < 2 else fields

    def add_column(database, found):
        database.query("ALTER TABLE t ADD COLUMN b DEFAULT 2")

    def crash(database, found):
        add_column(database, found)
        raise KeyboardInterrupt

    upgrades = SimpleNamespace(document=document, add_column=add_column, crash=crash)
    monkeypatch.setitem(sys.modules, "hmr_common.upgrade.made_up", upgrades)


@pytest.mark.parametrize(
    "stored", [b'{ "title": "x" }', b'{ "format": 1, "title": "x" }', b'{"format": 2, "name":"x"}']
)
def test_a_document_is_upgraded_and_keeps_its_bytes_until_it_changes(stored):
    document = Document.from_bytes(stored, "")
    assert (document, document.to_bytes(), document.digest) == (Document(name="x"), stored, digest(stored))
    assert document.but(name="y").to_bytes() == b'{"format":3,"name":"y"}'


def test_a_document_of_the_latest_format_needs_no_upgrade(monkeypatch):
    monkeypatch.delitem(sys.modules, "hmr_common.upgrade.made_up")
    assert Document.from_bytes(Document().to_bytes(), "") == Document()


@pytest.mark.parametrize(("found", "message"), [("4", "upgrade HMR"), ('"1"', "without quotes"), ("0", "whole number")])
def test_an_unknown_format_is_refused(found, message):
    with pytest.raises(InputError, match=message):
        Document.from_bytes(f'{{"format": {found}}}'.encode(), "")


def test_a_database_is_upgraded_whole_or_not_at_all():
    path, first = Path("x.db"), "CREATE TABLE t (a); INSERT INTO t VALUES (1);"
    second = "CREATE TABLE t (a, b); INSERT INTO t VALUES (1, 2);"
    Database(path, first, Format(1)).close()
    with pytest.raises(KeyboardInterrupt):
        Database(path, second, Format(2, "made_up:crash"))
    assert (sql(path, "PRAGMA user_version"), sql(path, "SELECT * FROM t")) == ([(1,)], [(1,)])
    for each in (path, path, Path("new.db")):
        Database(each, second, Format(2, "made_up:add_column")).close()
        assert (sql(each, "PRAGMA user_version"), sql(each, "SELECT * FROM t")) == ([(2,)], [(1, 2)])
    with pytest.raises(InputError, match="upgrade HMR"):
        Database(path, first, Format(1))


def test_every_upgrade_that_a_format_names_exists():
    formats = set()
    for path in ROOT.glob("hmr*/**/*.py"):
        if "Format(" in path.read_text():
            names = vars(import_module(".".join(path.relative_to(ROOT).with_suffix("").parts))).values()
            formats |= {each for each in names if isinstance(each, Format)}
    formats |= {kind.FORMAT for kind in Stored.__subclasses__() if kind is not Document}
    upgrades = {each.upgrade for each in formats} - {""}
    assert len(upgrades) >= 6
    assert all(callable(upgrader(name)) for name in upgrades)

from importlib import import_module
from pathlib import Path
from typing import Annotated, get_args

import pytest

from hmr import InputError
from hmr_common.formats import Since, Stored, only_adds_fields
from hmr_common.records import Record, digest
from hmr_common.storage.database import Database
from tests.support.data import ROOT, sql


class Inner(Record):
    extra: Annotated[int, Since(3)] = 0


class Document(Stored):
    MIGRATIONS = (lambda fields: {"name": fields["title"]}, only_adds_fields)
    name: Annotated[str, Since(2)] = ""
    inner: tuple[Inner, ...] = ()


def test_a_document_is_migrated_in_steps_and_keeps_its_bytes_until_it_changes():
    stored = b'{ "format": 1, "title": "x" }'
    document = Document.from_bytes(stored, "")
    assert (document, document.to_bytes(), document.digest) == (Document(name="x"), stored, digest(stored))
    assert document.but(name="y").to_bytes() == b'{"format":2,"name":"y","inner":[]}'


def test_a_document_states_the_lowest_format_that_holds_it():
    assert Document.from_bytes(Document().to_bytes(), "") == Document()
    assert Document(inner=(Inner(),)).to_bytes() == b'{"format":2,"inner":[{}]}'
    assert Document(inner=(Inner(), Inner(extra=1))).to_bytes() == b'{"format":3,"inner":[{},{"extra":1}]}'


@pytest.mark.parametrize(("found", "message"), [("4", "upgrade HMR"), ('"1"', "without quotes"), ("0", "whole number")])
def test_an_unknown_format_is_refused(found, message):
    with pytest.raises(InputError, match=message):
        Document.from_bytes(f'{{"format": {found}}}'.encode(), "")


def test_a_database_is_migrated_whole_or_not_at_all():
    def add_column(database):
        database.query("ALTER TABLE t ADD COLUMN b DEFAULT 2")

    def crash(database):
        raise KeyboardInterrupt

    path, tables = Path("x.db"), "CREATE TABLE t (a); INSERT INTO t VALUES (1);"
    Database(path, tables, ()).close()
    with pytest.raises(KeyboardInterrupt):
        Database(path, tables, (add_column, crash))
    assert (sql(path, "PRAGMA user_version"), sql(path, "SELECT * FROM t")) == ([(1,)], [(1,)])
    for each in (path, path, Path("new.db")):
        Database(each, tables, (add_column,)).close()
        assert (sql(each, "PRAGMA user_version"), sql(each, "SELECT * FROM t")) == ([(2,)], [(1, 2)])
    with pytest.raises(InputError, match="upgrade HMR"):
        Database(path, tables, ())


def newest_field(kind):
    """The highest format that a field of it needs, at any depth."""
    if not (isinstance(kind, type) and issubclass(kind, Record)):
        return max(map(newest_field, get_args(kind)), default=1)
    fields = kind.model_fields.values()
    marks = [mark.format for field in fields for mark in field.metadata if isinstance(mark, Since)]
    return max([1, *marks, *(newest_field(field.annotation) for field in fields)])


def test_every_stored_document_has_a_format_for_all_that_it_can_hold():
    for path in ROOT.glob("hmr*/**/*.py"):
        if "(Stored):" in path.read_text():
            import_module(".".join(path.relative_to(ROOT).with_suffix("").parts))
    assert len(Stored.__subclasses__()) > 8
    assert newest_field(Document) == 3
    assert not [kind for kind in Stored.__subclasses__() if newest_field(kind) > len(kind.MIGRATIONS) + 1]

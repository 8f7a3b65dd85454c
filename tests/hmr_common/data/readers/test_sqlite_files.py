"""An SQLite file gives every committed row, is left as it was, and takes no misspelt name for a text."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from hmr import InputError
from hmr_common.data.readers import databases
from tests.support.clinic import columns_of

URL = "sqlite:///site/a.db"


@pytest.fixture
def owner():
    """Its rows are committed, and still in the log."""
    Path("site").mkdir()
    with closing(sqlite3.connect("site/a.db", isolation_level=None)) as connection:
        connection.executescript(
            """PRAGMA journal_mode = WAL;
            CREATE TABLE t (n, opted_out, "a ""b"" `c`");
            INSERT INTO t VALUES (1, 'no', 5), (2, 'yes', 6), (3, '"x"', 7);
            CREATE VIEW "as typo" (n) AS SELECT n FROM t WHERE "optedout" != 'yes';
            CREATE VIEW outer_view AS SELECT * FROM "as typo";
            CREATE VIEW right_view AS SELECT n FROM t WHERE "opted_out" != 'yes'"""
        )
        yield connection


@pytest.mark.parametrize(
    "query",
    [
        """SELECT n FROM t WHERE "optedout" != 'yes'""",
        """SELECT n, "optedout" FROM t""",
        """SELECT n /* it's */ FROM t -- don't\n ORDER BY"optedout";""",
        """WITH w AS (SELECT n FROM t WHERE coalesce("optedout", '') != 'yes') SELECT * FROM w""",
        "SELECT count(*) FROM outer_view",
    ],
)
def test_a_quoted_name_that_is_no_column_is_an_error(owner, query):
    with pytest.raises(InputError, match=r"no column 'optedout'.*single quotes"):
        columns_of(URL, query)


def test_quoted_names_that_are_columns_are_read(owner):
    assert columns_of(URL, '''SELECT "t"."a ""b"" `c`" AS "new" FROM "t" WHERE opted_out = '"x"' ORDER BY "new"''') == [
        [7]
    ]
    assert columns_of(URL, "SELECT * FROM right_view") == [[1, 3]]


def content(folder="site"):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def test_a_closed_file_in_wal_mode_is_read_and_nothing_is_left_beside_it(owner):
    owner.close()
    before = content()
    for url in (URL, "sqlite:///file:site/a.db?uri=true"):
        assert columns_of(url, "SELECT n FROM t") == [[1, 2, 3]]
    assert content() == before and list(before) == ["a.db"]


def test_rows_in_the_log_are_read_from_a_live_file_and_from_its_backup(owner):
    shutil.copytree("site", "backup", ignore=shutil.ignore_patterns("*-shm"))
    before = content("backup")
    owner.executescript("BEGIN; INSERT INTO t (n) VALUES (4)")
    for url in (URL, "sqlite:///backup/a.db"):
        assert columns_of(url, "SELECT n FROM t") == [[1, 2, 3]]
    assert content("backup") == before


@pytest.mark.parametrize(("checkpoints", "rows"), [(False, [1, 2, 3]), (True, [1, 2, 3, 4])])
def test_a_closed_file_may_be_written_while_it_is_read(owner, monkeypatch, checkpoints, rows):
    """Only a checkpoint changes the file itself, and then it is read again."""
    owner.close()
    add = databases.Snapshot.add

    def meddling(snapshot, given):
        with closing(sqlite3.connect("site/a.db", isolation_level=None)) as writer:
            writer.execute("INSERT INTO t (n, opted_out) VALUES (4, zeroblob(9000))")
            writer.execute("PRAGMA wal_checkpoint" if checkpoints else "SELECT 1")
        add(snapshot, given)

    monkeypatch.setattr(databases.Snapshot, "add", meddling)
    assert columns_of(URL, "SELECT n FROM t") == [rows]

"""Reading an SQLite file without changing it or its folder, and without its habit of taking names for texts."""

import re
import shutil
import sqlite3
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from hmr_common.names import encodable

T = TypeVar("T")
_TRIES = 5
_WAL_FLAG = 19  # the byte of the file's header that is 2 in WAL mode
# Texts, comments and quoted names, which hide what is inside them; and words.
_TOKEN = re.compile(r"""'[^']*'|--[^\n]*|/\*.*?(\*/|$)|\[[^\]]*\]|`[^`]*`|"(?P<name>([^"]|"")*)"|\w+""", re.DOTALL)


def _allows(action: int, name: str | None, *_: object) -> int:
    """Full-text tables ask for `data_version` whenever they are read."""
    is_barred = action == sqlite3.SQLITE_ATTACH or (action == sqlite3.SQLITE_PRAGMA and name != "data_version")
    return sqlite3.SQLITE_DENY if is_barred else sqlite3.SQLITE_OK


def _with_backticks(statement: str) -> str:
    def requoted(token: re.Match[str]) -> str:
        if token["name"] is None:
            return token[0]
        return " `" + token["name"].replace('""', '"').replace("`", "``") + "` "

    return _TOKEN.sub(requoted, statement)


def _require_columns(connection: sqlite3.Connection, statement: str, where: str) -> None:
    """SQLite takes a double-quoted name that matches no column for a text, but never one in backticks.

    Python can switch that off only from 3.12, so the statement is compiled with backticks, and not run.
    """
    try:
        connection.execute(f"EXPLAIN {_with_backticks(statement)}").close()
    except sqlite3.Error as error:  # any other fault shows when the query runs
        kind, _, name = str(error).partition(": ")
        if kind == "no such column":
            remedy = "Check its spelling. If it is meant as a text, put it in single quotes"
            raise sqlite3.OperationalError(f"there is no column {name!r}, which {where} names. {remedy}") from None


def prepare(connection: Any, query: str) -> None:
    """No cell stops the reading, no statement makes another file, and every name is that of a column."""
    used: set[str | None] = set()

    def noting_views(action: int, name: str | None, column: object, database: object, view: str | None) -> int:
        used.add(view)
        return _allows(action, name)

    connection.text_factory = encodable
    connection.set_authorizer(noting_views)
    _require_columns(connection, query, "the query")
    connection.set_authorizer(_allows)
    in_use = {view.lower() for view in used if view}
    for view, definition in connection.execute("SELECT name, sql FROM sqlite_master WHERE type = 'view'").fetchall():
        if view.lower() in in_use:
            start = next(token.end() for token in _TOKEN.finditer(definition) if token[0].lower() == "as")
            _require_columns(connection, definition[start:], f"the view {view!r}")


def _beside(path: Path, ending: str) -> Path:
    return path.with_name(f"{path.name}-{ending}")


def _is_in_wal_mode(path: Path) -> bool:
    """Closing a file drops this process's locks on it, so one that is in use is judged by what lies beside it."""
    if _beside(path, "wal").exists() or _beside(path, "journal").exists():
        return _beside(path, "wal").exists()
    with path.open("rb") as file:
        return file.read(_WAL_FLAG + 1)[_WAL_FLAG:] == b"\2"


@contextmanager
def _shared_lock(path: Path) -> Iterator[None]:
    """While it is held, a writer that closes the file leaves its log where it is, and the file unchanged.

    In exclusive mode, a read-only connection gets this lock and keeps it, but fails before it makes any file.
    """
    with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True, timeout=0.25)) as connection:
        with suppress(sqlite3.OperationalError):
            connection.executescript("PRAGMA locking_mode = EXCLUSIVE; PRAGMA schema_version")
        yield


def _stamps(*paths: Path) -> list[tuple[int, int] | None]:
    return [(path.stat().st_mtime_ns, path.stat().st_size) if path.exists() else None for path in paths]


def _read_a_copy(path: Path, read: Callable[[Path, dict[str, str]], T]) -> T:
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(shutil.copyfile(path, Path(folder, "copy")))
        shutil.copyfile(_beside(path, "wal"), _beside(copy, "wal"))
        return read(copy, {})


def read_untouched(path: Path, read: Callable[[Path, dict[str, str]], T]) -> T:
    """Call `read` with a file and the options to open it with, so that it sees every committed row.

    In WAL mode even a reader makes a log and its index beside the file. It cannot in a read-only folder, and
    elsewhere they may lock the owner out. So SQLite is left to itself only if both are there. With no log, the file
    holds every row and is read as immutable. With a log alone, as in a backup, a copy is read. A checkpoint could
    still change the file under either, so the result counts only if none did.
    """
    if not _is_in_wal_mode(path):
        return read(path, {})
    log = _beside(path, "wal")
    for _ in range(_TRIES):
        with _shared_lock(path):
            before = _stamps(path, log)
            has_log = before[1] is not None
            if has_log and _beside(path, "shm").exists():
                return read(path, {})
            watched = (path, log) if has_log else (path,)  # a log that appears now has only later rows
            try:
                found = _read_a_copy(path, read) if has_log else read(path, {"immutable": "1"})
            except Exception:
                if _stamps(*watched) == before[: len(watched)]:
                    raise
            else:
                if _stamps(*watched) == before[: len(watched)]:
                    return found
    raise sqlite3.OperationalError(
        f"it changed while it was read, {_TRIES} times. Try again, or read a copy made with SQLite's .backup"
    )

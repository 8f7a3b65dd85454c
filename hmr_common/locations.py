"""Where data is: at a path, or in a database."""

import os
import re
from pathlib import Path
from typing import Any
from urllib.parse import quote

from hmr_common.errors import InputError

_URL = re.compile(r"[A-Za-z][\w+]+://")
_VARIABLE = re.compile(r"\$\{(\w+)\}")
_SQLITE = re.compile(r"(sqlite[\w+]*:///)(?!file:|\$)(.+)")
# A colon and then `@`, unless a variable or nothing is between them, or the colon is a port's and the `@` an option's.
_PASSWORD_IN_FRONT = re.compile(r"^[^:]*:/*[^:/]*:(?!(\$\{\w+\})?@|\d+/[^@]*\?).*@", re.DOTALL)
_PASSWORD_AS_OPTION = re.compile(
    r"(pass(?!file)|pwd|secret|token)\w*(=|%3D)(?!&|$|\$\{\w+\}($|[&;]|%3B))", re.IGNORECASE
)
_PASSWORD_IN_A_PATH = re.compile(r"\w:[^/\\$][^:]*@|\b(password|pwd)=", re.IGNORECASE)
_NO_PASSWORD = (
    "a database's URL must not hold its password. Write ${DB_PASSWORD} in its place, within single "
    "quotes in a shell, and set that variable in the environment"
)


class DatabaseUrl:
    """As the user wrote it, with `${NAME}` for what comes from the environment. So it is safe to show and to store.

    `snapshots` has each query's result, so that every pass over the data sees the same rows.
    """

    def __init__(self, text: str) -> None:
        beyond_a_path = text.partition("?")[2] if _SQLITE.match(text) else text
        if _PASSWORD_IN_FRONT.search(beyond_a_path) or _PASSWORD_AS_OPTION.search(beyond_a_path):
            raise InputError(_NO_PASSWORD)
        self._text = text
        self.snapshots: dict[str, Any] = {}

    def __str__(self) -> str:
        return self._text

    def __eq__(self, other: object) -> bool:
        return isinstance(other, DatabaseUrl) and str(other) == self._text

    def __hash__(self) -> int:
        return hash(self._text)

    def __reduce__(self) -> tuple[Any, ...]:
        return DatabaseUrl, (self._text,)

    @property
    def as_path(self) -> Path:
        """The database's name, to name a party after."""
        return Path(self._text.partition("?")[0].rpartition("/")[2].rpartition("@")[2])

    def in_full(self) -> str:
        """For the driver alone."""
        if unset := [name for name in _VARIABLE.findall(self._text) if name not in os.environ]:
            raise InputError(f"{self} needs the environment variable {unset[0]}, which is not set")
        return _VARIABLE.sub(lambda found: quote(os.environ[found[1]], safe=""), self._text)

    def without_secrets(self, message: str) -> str:
        for name in _VARIABLE.findall(self._text):
            if value := os.environ.get(name):
                message = re.sub(f"{re.escape(value)}|{re.escape(quote(value, safe=''))}", f"${{{name}}}", message)
        return message


Location = Path | DatabaseUrl


def located(given: str | os.PathLike[str] | DatabaseUrl, folder: Path | None = None) -> Location:
    """With the `folder` of a settings file, a relative path is taken from there, as is that of an SQLite file."""
    if isinstance(given, DatabaseUrl):
        return DatabaseUrl(str(given))  # each party takes a snapshot of its own
    if not (isinstance(given, str) and _URL.match(given)):
        path = folder / Path(given).expanduser() if folder else Path(given)
        if _PASSWORD_IN_A_PATH.search(str(given)) and not os.path.lexists(path):
            raise InputError(_NO_PASSWORD)  # it is a mistyped URL, or one for JDBC, and a message would quote it
        return path
    if folder and (sqlite := _SQLITE.fullmatch(given)):
        return DatabaseUrl(f"{sqlite[1]}{folder / sqlite[2]}")
    return DatabaseUrl(given)


def file_of(data: Location) -> Path | None:
    """The file or folder that holds it, unless a server does."""
    if isinstance(data, Path):
        return data
    return Path(sqlite[2]) if (sqlite := _SQLITE.fullmatch(str(data))) else None


def settings_file(data: Location) -> Path | None:
    """What is given as data may be a file of settings."""
    return data if isinstance(data, Path) and data.suffix.lower() == ".toml" else None

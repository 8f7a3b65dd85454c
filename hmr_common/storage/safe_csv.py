"""CSV that a spreadsheet will not run, and that cannot drive a terminal."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from typing import TextIO

from hmr_common.errors import plain

_HARMLESS = re.compile(r"[-+]+|[-+]?[\d.,]+([eE][-+]?\d+)?%?")


def as_text(cell: object) -> object:
    """A leading apostrophe makes a formula plain text. HMR's readers take it off again."""
    if isinstance(cell, str) and cell.lstrip()[:1] in tuple("=+-@") and not _HARMLESS.fullmatch(cell.strip()):
        return f"'{cell.lstrip()}"
    return cell


def _safe(cell: object) -> object:
    # The writer quotes only what is in its own line ending, and a bare carriage return would start a row.
    return as_text(cell.replace("\r", "\n")) if isinstance(cell, str) else cell


def _write(file: TextIO, rows: Iterable[Iterable[object]]) -> None:
    """A file or a pipe gets control characters as they are, so that labels can be read back."""
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows(rows)
    file.write(plain(text.getvalue()) if file.isatty() else text.getvalue())


def write_rows(file: TextIO, rows: Iterable[Iterable[object]]) -> None:
    _write(file, (map(_safe, row) for row in rows))


def write_columns(file: TextIO, columns: Iterable[Sequence[str] | Sequence[float]]) -> None:
    """What `write_rows` writes, but quicker: numbers are not looked at, and each distinct text only once."""
    cleaned: list[Iterable[object]] = []
    for column in columns:
        if column and isinstance(column[0], str):
            safe = {cell: _safe(cell) for cell in set(column)}
            cleaned.append(map(safe.__getitem__, column))
        else:
            cleaned.append(column)
    _write(file, zip(*cleaned, strict=True))

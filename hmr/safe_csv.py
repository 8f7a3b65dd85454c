"""CSV that a spreadsheet will not run."""

import csv
import re
from collections.abc import Iterable
from typing import TextIO

_HARMLESS = re.compile(r"[-+]+|[-+]?[\d.,]+([eE][-+]?\d+)?%?")


def as_text(cell: object) -> object:
    """A leading apostrophe makes a formula plain text. HMR's readers take it off again."""
    if isinstance(cell, str) and cell.lstrip()[:1] in tuple("=+-@") and not _HARMLESS.fullmatch(cell.strip()):
        return f"'{cell.lstrip()}"
    return cell


def write_rows(file: TextIO, rows: Iterable[Iterable[object]]) -> None:
    # The writer quotes only what is in its own line ending, and a bare carriage return would start a row.
    cleaned = ([as_text(c.replace("\r", "\n") if isinstance(c, str) else c) for c in row] for row in rows)
    csv.writer(file, lineterminator="\n").writerows(cleaned)

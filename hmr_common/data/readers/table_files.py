"""Which reader opens a table. A new file format is one reader and one line in `FORMATS`."""

import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from hmr_common.data.dataset import Request, source_of
from hmr_common.data.readers import grid, json_lines, plain_layout
from hmr_common.data.readers.compression import bare_suffix, check_unpacked, unpacked
from hmr_common.data.readers.databases import read_query
from hmr_common.data.readers.frames import to_arrow
from hmr_common.data.readers.layout import find_layout
from hmr_common.data.readers.npz import load_npz
from hmr_common.data.readers.opening import Opening, naming, note_unused
from hmr_common.data.readers.parquet import is_parquet_folder, read_parquet
from hmr_common.data.readers.request_rows import read_request
from hmr_common.data.readers.sheets import Chunk, Sheet, from_arrow, from_layout
from hmr_common.data.readers.statistics_files import read_statistics
from hmr_common.data.readers.workbooks import xls_lines, xlsx_lines
from hmr_common.errors import InputError
from hmr_common.locations import DatabaseUrl
from hmr_common.settings import Reading

OF_FILES = ("separator", "encoding", "sheet", "header", "skip_rows")  # settings that only some formats have a use for
OF_SOURCES = (*OF_FILES, "query")


@dataclass(frozen=True)
class Format:
    name: str
    read: Callable[[Opening], Sheet]
    uses: tuple[str, ...] = ()  # of `OF_FILES`


def _text(opening: Opening) -> Sheet:
    source = str(opening.path)
    if opening.plainly:
        layout, separator = plain_layout.of_text(opening)
        return replace(from_layout(layout, source), semicolons=separator == ";")
    encoding, separator = grid.dialect(opening.path, opening.reading, opening.notes)
    text = grid.TextFile(opening, encoding, separator)
    layout = find_layout(text.lines(), opening.reading, opening.known, source, opening.notes, padded=False)
    return replace(from_layout(layout, source, text), semicolons=separator == ";")


def _workbook(read: Callable[[Opening], Iterator[grid.Line]], opening: Opening) -> Sheet:
    source = str(opening.path)
    if opening.plainly:
        return from_layout(plain_layout.of_lines(read(opening), opening, padded=True), source)
    return from_layout(find_layout(read(opening), opening.reading, opening.known, source, opening.notes, True), source)


def _npz(opening: Opening) -> Sheet:
    """`x` as unnamed columns, then `y` if the archive has it."""
    x, y = load_npz(opening.path, labelled=False, plainly=opening.plainly)
    table = to_arrow(x) if y is None else to_arrow(x).append_column("label", pa.array(y))
    return from_arrow(table, str(opening.path))


def _sqlite(opening: Opening) -> Sheet:
    raise InputError(f"{opening.path} is an SQLite database; give it as sqlite:///{opening.path}, with a `query`")


def _statistics(program: str, function: str) -> Format:
    return Format(f"a file from {program}", partial(read_statistics, program, function), ("encoding",))


_TEXT = Format("a text file", _text, ("separator", "encoding", "header", "skip_rows"))
_JSON_LINES = Format("JSON Lines", json_lines.read_json_lines)
_PARQUET = Format("Parquet", read_parquet)
_NPZ = Format("an archive of arrays", _npz)
# By a pattern for a file's first bytes once it is unpacked, since names lie.
FORMATS = {
    rb"PK\x03\x04": Format("a workbook", partial(_workbook, xlsx_lines), ("sheet", "header", "skip_rows")),
    rb"\xd0\xcf\x11\xe0": Format("a workbook", partial(_workbook, xls_lines), ("sheet", "header", "skip_rows")),
    rb"PAR1(?![ -~\t\r\n])": _PARQUET,  # a text file's first column may be called PAR1
    rb"SQLite format 3\0": Format("a database", _sqlite),
    rb"<stata_dta>|[\x68-\x73][\x01\x02]\x01": _statistics("Stata", "read_dta"),
    rb"\0{12}\xc2\xea\x81\x60": _statistics("SAS", "read_sas7bdat"),
    rb"HEADER RECORD\*{7}LIB": _statistics("SAS", "read_xport"),
    rb"\$FL[23]": _statistics("SPSS", "read_sav"),
}
_JSON = rb'(\xef\xbb\xbf)?[\[\s]*\{\s*"'


def _named_format(opening: Opening, start: bytes) -> Format | None:
    """In two formats the first bytes may be a row's. So where no row has a say, the file's name decides."""
    suffix, is_headless = bare_suffix(opening.path), bool(opening.reading.columns)
    if suffix in json_lines.SUFFIXES:
        return _JSON_LINES
    if is_headless and suffix in (".csv", ".tsv", ".txt"):
        return _TEXT
    if re.match(_JSON, start) and not is_headless:
        raise InputError(f"{opening.path} seems to be JSON Lines; with `epsilon`, its name must end in .jsonl")
    return None


def _format_of(opening: Opening) -> Format:
    path, suffix = opening.path, bare_suffix(opening.path)
    if is_parquet_folder(path):
        return _PARQUET
    if path.is_dir():
        raise InputError(f"{path} is a folder with no Parquet parts, and a table is needed here")
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is not a regular file; a table is read more than once, so it cannot be a pipe")
    if path.suffix.lower() == ".npz" and path.exists():
        return _NPZ
    check_unpacked(path)
    with unpacked(path) as file:
        start = file.read(32)
    if opening.plainly and (named := _named_format(opening, start)):
        return named
    if re.match(_JSON, start) and not opening.plainly:
        return _JSON_LINES
    usual = _JSON_LINES if suffix in json_lines.SUFFIXES else _TEXT
    return next((found for mark, found in FORMATS.items() if re.match(mark, start)), usual)


def _named(chunks: Iterator[Chunk], source: str) -> Iterator[Chunk]:
    with naming(source):
        yield from chunks


def open_sheet(data: Any, reading: Reading, known: Collection[str], notes: list[str], plainly: bool = False) -> Sheet:
    """`data` is a path, a database, or a table in memory. See `Opening` for the rest."""
    if isinstance(data, DatabaseUrl):
        note_unused(reading, OF_FILES, f"{data} is a database", notes)
        return read_query(data, reading.query)
    if not isinstance(data, Path):
        note_unused(reading, OF_SOURCES, "the table is no file", notes)
        is_request = isinstance(data, Request)
        sheet = read_request(data) if is_request else from_arrow(to_arrow(data), source_of(data))
        return replace(sheet, row_word="row", strict=is_request)
    opening = Opening(data, reading, known, notes, plainly)
    with naming(data):
        found = _format_of(opening)
        sheet = found.read(opening)
    note_unused(reading, (name for name in OF_SOURCES if name not in found.uses), f"{data} is {found.name}", notes)
    return replace(sheet, chunks=_named(sheet.chunks, sheet.source))

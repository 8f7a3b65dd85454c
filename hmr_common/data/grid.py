"""Text files and workbooks as numbered rows of text, whatever their encoding and separator."""

import codecs
import csv
import itertools
import re
import zipfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from hmr_common import limits
from hmr_common.errors import InputError, listing
from hmr_common.settings import Reading

Line = tuple[int, list[str]]
_SEPARATORS = ("\t", ";", "|", ",")  # commas last: they may be decimal marks
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}


def _encoding(path: Path) -> str:
    with path.open("rb") as file:
        start = file.read(4096)
        for mark, name in _MARKS.items():
            if start.startswith(mark):
                return name
        for offset, name in enumerate(("utf-16-be", "utf-16-le")):
            if start[offset::2].count(0) > len(start) / 4 > 10 * start[1 - offset :: 2].count(0):
                return name
        if b"\0" in start:
            raise InputError(f"{path} is not a table that HMR reads: save it as CSV, TSV, .xlsx or Parquet")
        decoder = codecs.getincrementaldecoder("utf-8")()
        try:
            decoder.decode(start)
            while block := file.read(limits.MB):
                decoder.decode(block)
        except UnicodeDecodeError:
            return "cp1252"
    return "utf-8"


def _separator(sample: list[str]) -> str:
    """The one that cuts the most lines into the same number of fields."""
    if sample and (declared := re.fullmatch(r'"?sep=(.)"?', sample[0].strip("\r\n"))):
        return declared[1]
    lines = [line for line in sample if line.strip()]

    def evenness(separator: str) -> float:
        rows = [len(row) for row in csv.reader(lines, delimiter=separator, skipinitialspace=True)]
        widths = Counter(width for width in rows if width > 1)
        return max(widths.values(), default=0) / max(len(rows), 1)

    best = max(_SEPARATORS, key=evenness)
    if evenness(best) >= 0.3:
        return best
    return " " if evenness(" ") > 0.9 and any(re.search(r"\d\s+[-.\d]", line) for line in lines) else ","


def dialect(path: Path, reading: Reading) -> tuple[str, str]:
    """The file's encoding and separator."""
    encoding = reading.encoding or _encoding(path)
    try:
        with path.open(encoding=encoding, newline="", errors="replace") as file:
            sample = list(itertools.islice(file, reading.skip_rows, reading.skip_rows + 200))
        separator = _SEPARATOR_NAMES.get(reading.separator or "", reading.separator) or _separator(sample)
    except (UnicodeError, LookupError):
        raise _misencoded(path, encoding) from None
    except csv.Error as error:
        raise InputError(f"{path}: {error}; is a quotation mark left open?") from None
    if len(separator) != 1 or separator in '"\r\n':
        raise InputError(f"--separator must be one character, 'tab' or 'space', not {separator!r}")
    return encoding, separator


def _misencoded(path: Path, encoding: str) -> InputError:
    return InputError(f"{path} cannot be read as {encoding}; name its encoding with --encoding")


def text_lines(path: Path, reading: Reading, encoding: str, separator: str) -> Iterator[Line]:
    number = 0
    try:
        with path.open(encoding=encoding, newline="") as file:
            source: Iterator[str] = itertools.islice(file, reading.skip_rows, None)
            if separator == " ":
                source = (line.strip() for line in source)
            reader = csv.reader(source, delimiter=separator, skipinitialspace=True)
            for cells in reader:
                if reader.line_num - number > 1 and any(cell.count(separator) >= len(cells) + 2 for cell in cells):
                    _refuse_open_quote(path, number + 1 + reading.skip_rows, cells, separator)
                yield number + 1 + reading.skip_rows, cells
                number = reader.line_num
    except UnicodeError:
        raise _misencoded(path, encoding) from None
    except csv.Error as error:
        raise InputError(f"{path}, line {number + 1}: {error}; is a quotation mark left open?") from None


def _refuse_open_quote(path: Path, number: int, cells: list[str], separator: str) -> None:
    """An open quote swallows the rows after it. Those show as whole lines of a row's width inside one cell."""
    for cell in cells:
        inner = cell.splitlines()[1:]
        if inner and all(line.count(separator) >= max(len(cells) - 1, 1) for line in inner if line):
            raise InputError(f"{path}, line {number}: a quotation mark is left open; close or remove it")


def workbook_lines(path: Path, reading: Reading) -> Iterator[Line]:
    import openpyxl

    with path.open("rb") as file:
        try:
            if sum(member.file_size for member in zipfile.ZipFile(file).infolist()) > limits.WORKBOOK_BYTES:
                raise InputError(f"{path} unpacks to over {limits.WORKBOOK_BYTES // limits.MB} MB; save it as CSV")
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
        except (zipfile.BadZipFile, KeyError, OSError, SyntaxError):
            raise InputError(f"{path} is damaged, or is not an .xlsx workbook") from None
        sheets = {sheet.title: sheet for sheet in book.worksheets}
        for sheet in sheets.values():
            sheet.reset_dimensions()  # some writers record a wrong size, which would cut the table short
        if reading.sheet is None:
            tables = [
                name
                for name, sheet in sheets.items()
                if sheet.sheet_state == "visible"
                and sum(sum(c is not None for c in row) > 1 for row in sheet.iter_rows(max_row=50, values_only=True))
                > 1
            ] or list(sheets)[:1]
        else:
            tables = [reading.sheet] if reading.sheet in sheets else []
        if len(tables) != 1:
            raise InputError(f"{path} has the sheets {listing(sheets)}; choose one with --sheet")
        rows = enumerate(sheets[tables[0]].iter_rows(values_only=True), start=1)
        for number, row in itertools.islice(rows, reading.skip_rows, None):
            yield number, ["" if cell is None else str(cell) for cell in row]

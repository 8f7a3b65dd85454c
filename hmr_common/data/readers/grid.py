"""Text files as numbered rows of text, whatever their encoding and separator."""

import csv
import io
import itertools
import re
from collections import Counter, deque
from collections.abc import Callable, Collection, Iterator
from functools import partial
from pathlib import Path
from typing import Any, TextIO

import chardet
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from hmr_common import limits
from hmr_common.data.readers.compression import unpacked
from hmr_common.data.readers.opening import Opening
from hmr_common.data.readers.other_formats import refuse_known
from hmr_common.errors import InputError
from hmr_common.settings import Reading

Line = tuple[int, list[str]]
Block = tuple[int, Any]  # the number of a first line, and an Arrow table with a row for each line from there
_SEPARATORS = ("\t", ";", "|", ",")  # commas last: they may be decimal marks
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}
_UNICODE = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
_EXAMINED_BYTES = 4 * limits.MB  # for the encoding; chardet holds in memory all that it is given
_EXAMINED_CHARACTERS = 4096  # for a zero, which no text has


def _not_a_table(path: Path) -> InputError:
    refuse_known(path)
    return InputError(
        f"{path} is not a table that HMR reads: save it as CSV, TSV, .xlsx or Parquet, "
        "or name its encoding with --encoding"
    )


def _detected(path: Path) -> str:
    """The encoding of the file's start. If the rest does not fit it, `text_lines` asks for the right one."""
    with unpacked(path) as file:
        start = file.read(_EXAMINED_BYTES)
    encoding = chardet.detect(
        start, max_bytes=_EXAMINED_BYTES, include_encodings=(*_UNICODE, "cp1252"), compat_names=False
    )["encoding"]
    if encoding is None:
        raise _not_a_table(path)
    return "utf-8" if encoding == "ascii" else encoding  # other letters may come later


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


def checked_separator(spelling: str) -> str:
    separator = _SEPARATOR_NAMES.get(spelling, spelling)
    if len(separator) != 1 or separator in '"\r\n':
        raise InputError(f"--separator must be one character, 'tab' or 'space', not {separator!r}")
    return separator


def _bounded_lines(file: TextIO) -> Iterator[str]:
    """A line that is over the limit comes in pieces."""
    return iter(partial(file.readline, limits.LINE_CHARACTERS), "")


def _sample(lines: Iterator[str]) -> list[str]:
    sample, size = [], 0
    for line in itertools.islice(lines, 200):
        sample.append(line)
        if (size := size + len(line)) > limits.LINE_CHARACTERS:
            break
    return sample


def _too_long(path: Path, number: int) -> InputError:
    return InputError(f"{path}, line {number}: it has over {limits.LINE_CHARACTERS:,} characters, which is the limit")


def dialect(path: Path, reading: Reading, notes: list[str]) -> tuple[str, str]:
    """The file's encoding and separator. An encoding that is only a guess goes to `notes`."""
    with unpacked(path) as raw:
        start = raw.readline(limits.LINE_CHARACTERS)
    if len(start) == limits.LINE_CHARACTERS and b"\r" not in start:
        raise _too_long(path, 1)
    encoding = reading.encoding or _detected(path)
    try:
        with unpacked(path) as raw, io.TextIOWrapper(raw, encoding, "replace", newline="") as file:
            sample = _sample(itertools.islice(_bounded_lines(file), reading.skip_rows, None))
        # Binary data can be valid in an encoding.
        if not reading.encoding and "\0" in "".join(sample)[:_EXAMINED_CHARACTERS]:
            raise _not_a_table(path)
        separator = checked_separator(reading.separator or _separator(sample))
    except (UnicodeError, LookupError):
        raise _misencoded(path, encoding) from None
    except csv.Error as error:
        raise InputError(f"{path}: {error}; is a quotation mark left open?") from None
    if not reading.encoding and encoding not in _UNICODE:
        notes.append(f"{path} is not Unicode and was read as {encoding}; if letters look wrong, give --encoding")
    return encoding, separator


def _misencoded(path: Path, encoding: str) -> InputError:
    return InputError(f"{path} cannot be read as {encoding}; name its encoding with --encoding")


def _is_cut(line: str) -> bool:
    return len(line) == limits.LINE_CHARACTERS and line[-1] not in "\r\n"


def text_lines(opening: Opening, encoding: str, skip: int) -> Iterator[str]:
    """Each line after the first `skip`. Read plainly, a line that is too long is blank, and odd bytes are replaced."""
    path, errors = opening.path, "replace" if opening.plainly else "strict"
    misread = False
    try:
        with unpacked(path) as raw, io.TextIOWrapper(raw, encoding, errors, newline="") as file:
            lines = _bounded_lines(file)
            for number, line in enumerate(lines, 1):
                if _is_cut(line):
                    if not opening.plainly:
                        raise _too_long(path, number)
                    opening.notes.append(f"left out a row: {_too_long(path, number)}")
                    deque(itertools.takewhile(_is_cut, lines), 0)  # the rest of it
                    line = "\n"
                misread = misread or (opening.plainly and "\ufffd" in line)
                if number > skip:
                    yield line
    except UnicodeError:
        raise _misencoded(path, encoding) from None
    if misread:
        opening.notes.append(f"{path}: some letters cannot be read as {encoding}; give --encoding")


class TextFile:
    """One pass over a text file, which can switch between single rows and quicker blocks of plain ones."""

    def __init__(self, opening: Opening, encoding: str, separator: str) -> None:
        self._path, self._separator = opening.path, separator
        self._unread = text_lines(opening, encoding, opening.reading.skip_rows)
        self._ahead: deque[str] = deque()  # read for a block that was not plain
        self._done = opening.reading.skip_rows  # lines of the file

    def _texts(self) -> Iterator[str]:
        while text := self._ahead.popleft() if self._ahead else next(self._unread, ""):
            yield text.strip() if self._separator == " " else text

    def lines(self) -> Iterator[Line]:
        reader = csv.reader(self._texts(), delimiter=self._separator, skipinitialspace=True)
        read = 0
        try:
            for cells in reader:
                number, spanned, read = self._done + 1, reader.line_num - read, reader.line_num
                if spanned > 1 and any(cell.count(self._separator) >= len(cells) + 2 for cell in cells):
                    _refuse_open_quote(self._path, number, cells, self._separator)
                self._done += spanned
                yield number, cells
        except csv.Error as error:
            raise InputError(f"{self._path}, line {self._done + 1}: {error}; is a quotation mark left open?") from None

    def block(self, count: int, width: int, wanted: Callable[[Any], bool]) -> Block | None:
        """The next `count` lines if each is one row of `width` cells and they are `wanted`. Else they stay unread."""
        self._ahead.extend(itertools.islice(self._unread, count - len(self._ahead)))
        table = _parsed(self._ahead, self._separator, width)
        if table is None or not wanted(table):
            return None
        first = self._done + 1
        self._done += len(self._ahead)
        self._ahead.clear()
        return first, table


def _parsed(lines: Collection[str], separator: str, width: int) -> Any:
    """The lines as an Arrow table of text, or None wherever pyarrow might not read them as the csv module does."""
    if not lines or separator not in _SEPARATORS or max(map(len, lines)) > csv.field_size_limit():
        return None
    text = "".join(lines)
    # pyarrow keeps the spaces that start a cell. Once it has parsed, they cannot be told from quoted ones.
    padded = " " in text and (text[0] == " " or any(f"{before} " in text for before in (separator, "\n", "\r")))
    if (padded and '"' in text) or "\0" in text or text[0] == "\ufeff":
        return None
    # A quotation mark that is still open at the end swallows this added row, so the count of rows shows it.
    content = f"{text}\n{separator.join('x' * width)}".encode()
    names = list(map(str, range(width)))
    try:
        table = arrow_csv.read_csv(
            pa.BufferReader(content),
            arrow_csv.ReadOptions(column_names=names, use_threads=False, block_size=min(len(content) + 1, 2**30)),
            arrow_csv.ParseOptions(delimiter=separator, newlines_in_values=True),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid:
        return None
    if table.num_rows != len(lines) + 1:
        return None
    return pa.table([pc.utf8_ltrim(cells, " ") if padded else cells for cells in table[:-1].columns], names)


def _refuse_open_quote(path: Path, number: int, cells: list[str], separator: str) -> None:
    """An open quote swallows the rows after it. Those show as whole lines of a row's width inside one cell."""
    for cell in cells:
        inner = cell.splitlines()[1:]
        if inner and all(line.count(separator) >= max(len(cells) - 1, 1) for line in inner if line):
            raise InputError(f"{path}, line {number}: a quotation mark is left open; close or remove it")

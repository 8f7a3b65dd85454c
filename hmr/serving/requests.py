"""From the bytes of a request to its rows, each of which has every column that the model needs."""

import re
from collections import Counter
from functools import lru_cache
from typing import Any

import numpy as np
from pydantic_core import from_json

from hmr_common import deadlines, limits
from hmr_common.data.dataset import IMAGE_KEY, Request
from hmr_common.data.readers.columns import find, require, spellings
from hmr_common.errors import InputError, listing
from hmr_common.names import column_key
from hmr_common.schema import Schema
from hmr_common.settings import Reading

_FORM = 'the body must be JSON of the form {"rows": [{"COLUMN": VALUE, ...}, ...]}'
_PLAIN = {int, float, bool, type(None)}
_MOST_BRACKETS = 20 * limits.REQUEST_ROWS  # each takes thirty times its size once it is parsed
# Evening out a run of accents takes time in the square of its length, and nothing can interrupt that.
_LONGEST_CELL = 1000
_RUN_OF_MARKS = re.compile(rf"(?<![^\w\s\0-\x7f])[^\w\s\0-\x7f]{{{_LONGEST_CELL}}}")
_PROSE_READ = 500_000  # characters of one text. An encoder reads only a text's start, and far less of it than this


class TooLarge(InputError):
    pass


def _has_too_many_brackets(body: bytes) -> bool:
    """Count the lists and objects in JSON without parsing it. A bracket inside a text is neither."""
    if body.count(b"[") + body.count(b"{") <= _MOST_BRACKETS:
        return False
    # Without escaped backslashes and quotation marks, each mark that is left opens or closes a text.
    characters = np.frombuffer(body.replace(b"\\\\", b"").replace(b'\\"', b""), np.uint8)
    is_in_text = np.logical_xor.accumulate(characters == ord('"'))
    outside = characters[~is_in_text].tobytes()
    return outside.count(b"[") + outside.count(b"{") > _MOST_BRACKETS


class RequestForm:
    """`fields` has the type of each column that a row must have, under the name that callers use for it."""

    def __init__(self, schema: Schema, reading: Reading) -> None:
        kinds = {IMAGE_KEY: "image"} if schema.image else {column.name: column.type for column in schema.columns}
        require(reading.rename.values(), list(kinds), "the model", "--rename")
        names = {name: spellings(name, reading) for name in kinds}
        lacked = {name for name in kinds if any(find(each, reading.lacks) is not None for each in names[name])}
        self.fields = {names[name][-1]: kind for name, kind in kinds.items() if name not in lacked}
        self._meaning = {column_key(names[name][-1]): names[name][-1] for name in kinds}
        self._prose = [name for name, kind in self.fields.items() if kind == "prose"]
        self._used = lru_cache(maxsize=8)(self._used_among)

    def _used_among(self, keys: tuple[str, ...]) -> dict[str, str]:
        """From a row's own spelling to the field. Its messages go on from the row's number."""
        if len(keys) > limits.COLUMNS or max(map(len, keys), default=0) > limits.LABEL_CHARACTERS:
            raise InputError(
                f"has over {limits.COLUMNS:,} columns, or a name of over {limits.LABEL_CHARACTERS} characters"
            )
        used = {}
        for key in keys:
            deadlines.check()
            if column_key(key) in self._meaning:
                used[key] = self._meaning[column_key(key)]
        given = Counter(used.values())
        if absent := [name for name in self.fields if name not in given]:
            remedy = "Send its file as base64" if "image" in self.fields.values() else "For a missing value, send null"
            raise InputError(f"has no column {listing(absent)}. {remedy}")
        if len(given) < len(used):
            twice = [key for key, name in used.items() if given[name] > 1]
            raise InputError(f"has one column under several names, {listing(twice)}; keep one")
        return used

    def read(self, body: bytes) -> Request:
        """Columns that the model does not read are dropped."""
        if _has_too_many_brackets(body):
            raise TooLarge(
                f"the request has over {_MOST_BRACKETS:,} brackets outside texts; send fewer rows, and nothing nested"
            )
        try:
            content = from_json(body, cache_strings=False)
        except ValueError as error:
            raise InputError(f"{_FORM}, in UTF-8: {error}") from None
        if not isinstance(content, dict) or list(content) != ["rows"] or not isinstance(content["rows"], list):
            raise InputError(f"{_FORM}, with no key but 'rows' at the top")
        if len(content["rows"]) > limits.REQUEST_ROWS:
            raise TooLarge(f"the request has over {limits.REQUEST_ROWS:,} rows; send them in several")
        return Request([self._row(row, number) for number, row in enumerate(content["rows"], 1)])

    def _row(self, row: Any, number: int) -> dict[str, Any]:
        deadlines.check()
        if not isinstance(row, dict):
            raise InputError(f'the request, row {number} is not an object of the form {{"COLUMN": VALUE, ...}}')
        try:
            cells = {name: row[key] for key, name in self._used(tuple(row)).items()}
        except InputError as error:
            raise InputError(f"the request, row {number} {error}") from None
        if not _PLAIN.issuperset(map(type, cells.values())):
            for name, cell in cells.items():
                if type(cell) not in _PLAIN and (fault := self._fault(name, cell)):
                    raise InputError(f"the request, row {number}, column {name!r}: {fault}")
        for name in self._prose:
            if isinstance(cells[name], str) and len(cells[name]) > _PROSE_READ:
                cells[name] = cells[name].strip()[:_PROSE_READ]
        return cells

    def _fault(self, name: str, cell: Any) -> str:
        if not isinstance(cell, str):
            return "send one value, and no list or object"
        if len(cell) <= _LONGEST_CELL or (kind := self.fields.get(name)) == "image":
            return ""
        if kind != "prose":
            return f"it has over {_LONGEST_CELL:,} characters"
        return f"it has {_LONGEST_CELL:,} marks or symbols in a row" if _RUN_OF_MARKS.search(cell) else ""

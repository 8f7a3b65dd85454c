"""JSON Lines: a JSON object on each line, whose keys name the columns."""

import json
from collections.abc import Iterator
from typing import Any

from hmr_common import limits
from hmr_common.data.cells.rules import STORED
from hmr_common.data.readers.grid import Line, text_lines
from hmr_common.data.readers.layout import Layout
from hmr_common.data.readers.opening import Opening
from hmr_common.data.readers.sheets import Sheet, from_layout
from hmr_common.errors import InputError
from hmr_common.names import column_key

SUFFIXES = (".jsonl", ".ndjson")


def _objects(opening: Opening) -> Iterator[tuple[int, dict[str, Any]]]:
    odd = []
    for number, text in enumerate(text_lines(opening, "utf-8-sig", skip=0), 1):
        try:
            row = json.loads(text, strict=False) if text.strip() else {}
        except (ValueError, RecursionError):
            row = None
        if isinstance(row, dict):
            yield from [(number, row)] if row else []
        elif opening.plainly:
            odd.append(number)
        else:
            raise InputError(
                f"{opening.path}, line {number}: this is not a whole JSON object. HMR reads JSON Lines, with one "
                'object on each line, as pandas writes it with to_json(orient="records", lines=True)'
            )
    if odd:
        opening.notes.append(f"{opening.path}: left out {len(odd):,} line(s) with no JSON object, as line {odd[0]}")


def _as_cell(value: Any) -> str:
    if isinstance(value, str):
        return value.encode(errors="replace").decode()  # JSON can spell half of a character
    if isinstance(value, list | dict):
        return json.dumps(value) if _is_flat(value) else "(nested)"
    return "" if value is None else json.dumps(value) + STORED


def _is_flat(value: list[Any] | dict[str, Any]) -> bool:
    return not any(isinstance(each, list | dict) for each in (value.values() if isinstance(value, dict) else value))


def _keys(opening: Opening) -> list[str]:
    """Any row may bring a new key. So when no row has a say, the columns are those that the settings name."""
    path, reading = opening.path, opening.reading
    if not opening.plainly:
        keys: dict[str, Any] = {}
        for _, row in _objects(opening):
            keys |= row
            if len(keys) > limits.COLUMNS:
                raise InputError(f"{path} has over {limits.COLUMNS:,} columns, which is the limit")
        return list(keys)
    if reading.label is None or column_key(reading.label) not in map(column_key, opening.known):
        raise InputError(f"{path} is JSON Lines, which has no header to take the label from; name it with --label")
    return list(opening.known)


def read_json_lines(opening: Opening) -> Sheet:
    header = list({column_key(key): key for key in _keys(opening)}.values())
    if not header:
        raise InputError(f"{opening.path} is empty")

    def lines() -> Iterator[Line]:
        keys = list(map(column_key, header))
        for number, row in _objects(opening):
            by_key = {column_key(key): value for key, value in row.items()}
            yield number, [_as_cell(by_key.get(key)) for key in keys]

    return from_layout(Layout(header, len(header), lines()), str(opening.path))

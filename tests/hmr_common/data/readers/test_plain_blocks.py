"""Long text files are read in blocks by pyarrow. They must read as they do row by row."""

import random
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from hmr import InputError
from hmr_common.data.cells.misfits import Misfits
from hmr_common.data.cells.plan import Plan
from hmr_common.data.readers import grid, sheets
from hmr_common.data.readers.table_files import open_sheet
from hmr_common.settings import Reading

ODD_LINES = [
    *("", ",,", " ,\u00a0,", ",2,z", "a,b,c", " a , b ,c", "a,2,z", "A remark", "7", "1,2", "1,2,z,", "1,2,z,4"),
    *("Total,2,z", "sum:,2,z", " 1,  2, z", '1, "2,5",z', '"1"," 2","z"', '1,2,"z""y"', '1,2,"z"y"x"', '1,2,z"y'),
    *('1,2,"z\ny"', '1,2,"z\n1,2,y"', '1,2,"open', '1,2,""', "\ufeff1,2,z", "1,2,\0", "1,NA,null", "1,2,\u00e9\x85"),
    "1,2," + "z" * 140_000,
]


@pytest.fixture(autouse=True)
def _short_chunks(monkeypatch):
    monkeypatch.setattr(sheets, "CHUNK_CELLS", 1)  # 200 rows


def outcome():
    notes, chunks = [], []
    try:
        for chunk in open_sheet(Path("t.csv"), Reading(encoding="utf-8"), ["a"], notes).chunks:
            chunks.append((chunk.lines.tolist(), [column.to_pylist() for column in chunk.columns]))
    except InputError as error:
        notes.append(str(error))
    return chunks, notes


def assert_reads_as_row_by_row(monkeypatch, odd, ending="\n", last=""):
    lines = [odd.get(row, f"{row},{row / 8},z") for row in range(700)]
    Path("t.csv").write_bytes((ending.join(["a,b,c", *lines]) + last).encode())
    with monkeypatch.context() as patch:
        patch.setattr(grid.TextFile, "block", lambda *_: None)
        expected = outcome()
    assert outcome() == expected


@pytest.mark.parametrize("line", ODD_LINES, ids=lambda line: ascii(line[:20]))
def test_an_odd_line_anywhere_in_a_block(line, monkeypatch):
    for row in (199, 200, 300, 399, 699):
        assert_reads_as_row_by_row(monkeypatch, {row: line})


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_mixtures_of_odd_lines(ending, monkeypatch):
    rng = random.Random(ending)
    for _ in range(30):
        odd = {rng.choice([199, 200, 201, 398, 399, 400, 599, 699]): rng.choice(ODD_LINES) for _ in range(3)}
        assert_reads_as_row_by_row(monkeypatch, odd, ending, rng.choice(["", ending]))


@pytest.mark.parametrize("line", ["1,2,z", '1,2,"z"', ", 2, z"])
def test_plain_rows_after_the_first_chunk_are_read_in_blocks(line, monkeypatch):
    Path("t.csv").write_text("a,b,c\n" + f"{line}\n" * 700)
    single, lines = [], grid.TextFile.lines
    monkeypatch.setattr(grid.TextFile, "lines", lambda self: (single.append(n) or (n, c) for n, c in lines(self)))
    chunks, _ = outcome()
    assert [number for numbers, _ in chunks for number in numbers] == list(range(2, 702))
    assert max(single) == 201


@pytest.mark.parametrize(("cell", "noted"), [("NA", False), ("+nan", True), ("oops", True)])
def test_a_stray_among_missing_numbers_is_still_named(cell, noted):
    misfits = Misfits("t.csv", notes := [])
    values = misfits.read("a", Plan("number"), pa.array(["1.5", "", " 2", cell, "1e3"]), np.arange(5))
    np.testing.assert_array_equal(values, [1.5, np.nan, 2, np.nan, 1000])
    assert bool(notes) == noted

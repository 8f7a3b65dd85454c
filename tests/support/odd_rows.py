"""One table in every format that a private run reads, and for each format the odd rows that it can hold."""

import gzip
import json
import os
import sqlite3
import uuid
from contextlib import closing
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from decimal import Decimal
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import xlwt
from PIL import Image

from hmr.api import _Staging

NAMES = ["size", "dose", "seen", "ward", "label"]
DECLARED = {
    "label": "label",
    "bounds": {"size": (-5, 5), "dose": (0, 2000), "seen": (19000, 21000)},
    "types": {"seen": "date"},
    "categories": {"ward": ["type 2 dm", "west"]},
}
BAD_BYTE = "~~"  # stands for bytes that are in no encoding, until the file is written
# Cells that would sway a reader that guesses, or make it fail.
ODD_TEXTS = [
    *(
        "1,5",
        "1.200,5",
        "12 kg",
        "$5",
        "1e999",
        "-1e35",
        "007",
        "None",
        "",
        "Total",
        "size",
        "x" * 600,
        "'=1",
        "\u2212",
    ),
    *("13/01/2024", "01/13/2024", "2020-01-05 22:00-24:00", "2020-01-05 99999999999999999999", "45052", "NA"),
]


def usual_rows(rng, count):
    """The doses and dates are text that only other rows could settle."""
    labels = rng.integers(2, size=count).tolist()
    return [
        [
            round(rng.normal(2 * label - 1), 3),
            f"1.{rng.integers(100, 1000)}",
            rng.choice(["03/04/2024", "2024-05-06", "25/04/2024"]).item(),
            rng.choice(["Type 2 DM", "west", ""]).item(),
            label,
        ]
        for label in labels
    ]


def _with_odd_texts(*more):
    """Each text in each text column at once, and then as the label too if the format lets it be text."""
    return [[0.5, text, text, text, 1] for text in (*ODD_TEXTS, *more)]


def _line(row, separator=","):
    if isinstance(row, bytes):
        return row
    return separator.join(f'"{cell}"' if separator in str(cell) else str(cell) for cell in row).encode()


def _text(separator=",", encode=lambda content: content, header=True):
    def write(path, rows):
        path.write_bytes(encode(b"".join(_line(row, separator) + b"\n" for row in [NAMES] * header + rows)))

    return write


def _json_lines(path, rows):
    lines = (row if isinstance(row, bytes) else json.dumps(dict(zip(NAMES, row, strict=True))).encode() for row in rows)
    path.write_bytes(b"\n".join(lines))


def _xlsx(path, rows):
    book = openpyxl.Workbook()
    for number, row in enumerate([NAMES, *rows], 1):
        book.active.append(row)
        if row[-1] == "merged":
            book.active.merge_cells(f"A{number}:B{number}")
    book.create_sheet("remarks").append(["made", "up"])
    book.save(path)


def _xls(path, rows):
    book = xlwt.Workbook()
    sheet, day = book.add_sheet("one"), xlwt.easyxf(num_format_str="YYYY-MM-DD")
    for number, row in enumerate([NAMES, *rows]):
        for place, cell in enumerate(row):
            sheet.write(number, place, cell, *([day] if isinstance(cell, date) or cell == 1e9 else []))
    book.save(path)


def _arrow(rows):
    kinds = pa.float64(), pa.string(), pa.string(), pa.string(), pa.int64()
    return pa.table([pa.array([row[at] for row in rows], kind) for at, kind in enumerate(kinds)], NAMES)


def _parquet(path, rows):
    table = _arrow(rows)
    raw = pa.array(
        [cell.encode().replace(BAD_BYTE.encode(), b"\xff\xfe") for cell in table["ward"].to_pylist()], "binary"
    )
    pq.write_table(table.set_column(3, "ward", raw.view(pa.string())), path)


def _parquet_folder(path, rows):
    """A folder for each label. The parts are sorted by it, and so are the rows that are compared."""
    pq.write_to_dataset(_arrow(rows), path, ["label"], basename_template="part-{i}.parquet")


def _statistics(write, day_format, first_day, **options):
    def writer(path, rows):
        frame = pd.DataFrame(rows, columns=NAMES).astype({"size": float, "label": float})
        frame["seen"] = [cell if isinstance(cell, float) else first_day for cell in frame["seen"]]
        write(frame, path, variable_format={"seen": day_format}, **options)
        path.write_bytes(path.read_bytes().replace(b"a" + BAD_BYTE.encode() + b"z", b"a\xff\xfez"))

    return writer


def _frame(path, rows):
    """As `hmr.run` hands a DataFrame to a party. Its labels are booleans, and its doses numbers."""

    def typed(row):
        is_usual = isinstance(row[1], str) and row[1].startswith("1.") and len(row[1]) == 5
        return [row[0], float(row[1]), datetime(2024, 5, 6, 7, 8, 9, 10), row[3], bool(row[4])] if is_usual else row

    frame = pd.DataFrame([typed(row) for row in rows], columns=NAMES, dtype=object)
    _Staging(path.parent).data(frame, None, None)["data"].rename(path)


def _sqlite(path, rows):
    """Its columns have no type, so each cell keeps its own. Some sizes become a negative zero."""
    with closing(sqlite3.connect(path)) as database, database:
        database.execute(f"CREATE TABLE cases ({', '.join(NAMES)})")
        for size, *others in rows:
            places = ", ".join("CAST(? AS TEXT)" if isinstance(cell, bytes) else "?" for cell in (size, *others))
            is_zero = isinstance(size, float) and str(size)[-1] in "147"
            database.execute(f"INSERT INTO cases VALUES ({places})", (-0.0 if is_zero else size, *others))


def _npz_table(path, rows):
    np.savez(path, x=np.array([[row[0], float(row[1])] for row in rows]), y=np.array([str(row[4]) for row in rows]))


def _picture(row):
    """Brighter on the left for one class."""
    pixels = np.full((8, 8), 100 + int(20 * row[0]), np.uint8)
    pixels[:, : 4 * int(row[4] == 1)] = 250
    return pixels


def _mistyped_exif(path):
    """Its maker's name is stored as a fraction, and it is to be turned."""
    exif = Image.Exif()
    exif[0x0112], exif[0x010F] = 6, "a maker's name"
    raw = exif.tobytes().replace(b"\x01\x0f\x00\x02\x00\x00\x00\x0f", b"\x01\x0f\x00\x05\x00\x00\x00\x01")
    Image.new("RGB", (8, 8)).save(path, "JPEG", exif=raw)


def _image_folder(listed):
    def write(path, rows):
        lines, usual = ["file_name,label"], 0
        for row in rows:
            save, label = row if len(row) == 2 else (Image.fromarray(_picture(row)).save, row[4])
            usual += len(row) != 2
            file = Path("all" if listed else str(label), f"{usual:04}{'-odd' * (len(row) == 2)}.png")
            (path / file).parent.mkdir(parents=True, exist_ok=True)
            save(path / file)
            lines.append(f"{file},{label}")
        if listed:
            (path / "metadata.csv").write_bytes(os.fsencode("\n".join(lines)))

    return write


def _npz_images(path, rows):
    x = [np.full((8, 8), row[0]) if len(row) == 2 else _picture(row) / 255 for row in rows]
    np.savez(path, x=np.array(x), y=[row[-1] for row in rows])


ODD_LINES = [
    *(b'0.5,"open,2024-01-01,west,1', b'0.5,1,2024-01-01,west,"1', b'"', b'0.5,a"b,,west",1', b"1,2", b"1,2,3,4,5,6,7"),
    *(b"1;2;3;4;5", b"size,dose,seen,ward,label", b"years,mg,day,,", b"Total,1,,,1", b"$FL2,1,,,1", b'{"a": 1},1,,,1'),
    b"0.5,1,," + b"z" * 140_000 + b",1",
    b"0.5,1,,\0,1",
]
ODD_LABELS = [[0.5, "1", "", "west", label] for label in ("NA", "one", "1.0", "x" * 600, "")]
HALF_A_CHARACTER = [0.5, "1", "", "west", "\udce9"]
ODD_IN_TEXT = [*ODD_LINES, *_with_odd_texts(), *ODD_LABELS]
ODD_BYTES = [b"0.5,1,,caf\xe9,1", b"0.5,1,,\xe2\x82,1", b"0.5,1,," + b"z" * 5_000_000 + b",1"]
ODD_JSON = [
    *(b"[1, 2]", b'{"size": ', b"7", b"[" * 100_000, b'{"label": "\\ud800", "ward": {"a": [[]]}}', b"\xff{}", b"{}"),
    *(
        b'{"size": NaN, "dose": 1e999, "label": true}',
        b'{"Size": 1, "other": 2, "label": 1}',
        b'{"size": 1' + b"0" * 5000 + b"}",
    ),
]
ODD_CELLS = [
    *_with_odd_texts(),
    *ODD_LABELS,
    [0.5, 1.234, date(2024, 1, 1), True, 1],
    [1e300, "=1/0", 1e9, 7, 1],
    [0.5, "1", "", "west", 1, *[None] * 200, "far"],
    [0.5, None, None, None, "merged"],
]
ODD_NUMBERS = [[size, "1", "", "west", label] for size, label in ((1e300, 1), (np.inf, 9), (np.nan, 0), (1, 10**12))]
ODD_STORED = [*_with_odd_texts(f"a{BAD_BYTE}z"), *ODD_NUMBERS, [0.5, "1", 1e18, "west", 1], [0.5, "1", -1e13, "", 9]]
ODD_STORED = [row for row in ODD_STORED if len(row[1]) < 200 and not abs(row[0]) > 1e30]
ODD_OBJECTS = [
    *([cell, cell, cell, cell, cell] for cell in ("maybe", 2.5, 10**30, None, [1, 2], b"\xff", "\ud800", {"a": 1})),
    *([cell] * 5 for cell in (uuid.UUID(int=1), np.float16(1), pd.DateOffset(1), Decimal("sNaN"), Decimal("1e999"))),
    *([0.5, cell, cell, "west", 1] for cell in (date(2024, 1, 1), timedelta(1), pd.Timestamp(0, tz="Asia/Tokyo"), 1j)),
]
ODD_IN_SQLITE = [*_with_odd_texts(), *ODD_NUMBERS, *([cell] * 5 for cell in ("n/a", b"caf\xe9", 2**62, 2.5, None))]
ODD_IMAGES = [
    (_mistyped_exif, 1),
    (lambda path: path.write_bytes(b"\x89PNG\r\n\x1a\n"), 0),
    (lambda path: path.symlink_to("nowhere"), 0),
    (Image.new("RGB", (300, 40), "red").save, 1),
    (Image.fromarray(np.full((8, 8), 60_000, np.uint16)).save, 1),
    (lambda path: Image.fromarray(np.full((8, 8), np.nan, np.float32)).save(path, "TIFF"), 0),
    (lambda path: Image.new("LAB", (8, 8)).save(path, "TIFF"), 0),
    (Image.new("L", (8, 8)).save, os.fsdecode(b"caf\xe9")),
    (Image.new("L", (8, 8)).save, "test"),
    (Image.new("L", (8, 8)).save, '"open'),
]
VALUE_LABELS = {"variable_value_labels": {"label": {1: "sick", 9: "refused"}}}


@dataclass(frozen=True)
class Format:
    suffix: str
    writer: object
    odd_rows: list
    settings: dict = field(default_factory=lambda: DECLARED)

    def write(self, rows, folder):
        """The file `north` in a new folder."""
        Path(folder).mkdir()
        self.writer(path := Path(folder, f"north{self.suffix}"), rows)
        return f"sqlite:///{path}" if self.suffix == ".db" else path


FORMATS = {
    "csv": Format(".csv", _text(), ODD_IN_TEXT + ODD_BYTES),
    "semicolons": Format(".csv", _text(";"), ODD_IN_TEXT),
    "utf-16": Format(".tsv", _text("\t", lambda content: content.decode().encode("utf-16")), ODD_IN_TEXT),
    "gzip": Format(".csv.gz", _text(encode=gzip.compress), ODD_LINES),
    "no header": Format(".csv", _text(header=False), ODD_LINES, DECLARED | {"columns": NAMES}),
    "json lines": Format(".jsonl", _json_lines, [*ODD_JSON, *_with_odd_texts(), *ODD_LABELS]),
    "xlsx": Format(".xlsx", _xlsx, ODD_CELLS),
    "xls": Format(".xls", _xls, ODD_CELLS),
    "parquet": Format(".parquet", _parquet, [*_with_odd_texts(BAD_BYTE), *ODD_NUMBERS]),
    "parquet folder": Format("", _parquet_folder, [*ODD_NUMBERS, [0.5, "1,5", "", "", None]]),
    "stata": Format(".dta", _statistics(pyreadstat.write_dta, "%td", 23500.0, **VALUE_LABELS), ODD_STORED),
    "spss": Format(".sav", _statistics(pyreadstat.write_sav, "DATE11", 1.394e10, **VALUE_LABELS), ODD_STORED),
    "sas": Format(".xpt", _statistics(pyreadstat.write_xport, "DATE9", 23500.0), ODD_STORED),
    "frame": Format(".parquet", _frame, ODD_OBJECTS, DECLARED | {"decimal": ","}),
    "sqlite": Format(".db", _sqlite, ODD_IN_SQLITE, DECLARED | {"query": "SELECT * FROM cases"}),
    "npz table": Format(
        ".npz", _npz_table, [*ODD_NUMBERS, *ODD_LABELS, HALF_A_CHARACTER], {"bounds": {"x1": (-5, 5), "x2": (0, 9)}}
    ),
    "image folder": Format("", _image_folder(listed=False), ODD_IMAGES, {"image_size": 8}),
    "image list": Format("", _image_folder(listed=True), ODD_IMAGES, {"image_size": 8, "label": "label"}),
    "npz images": Format(
        ".npz",
        _npz_images,
        [(np.nan, 1), (7.0, 1), (-1e30, 0), (0.5, "café".encode())],
        {"image_size": 8, "pixel_range": (0, 1)},
    ),
}

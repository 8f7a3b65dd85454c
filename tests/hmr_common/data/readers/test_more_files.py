"""Frames, JSON Lines, folders of parts, lists of images, stored dates, and files or flags that are of no use."""

import gzip
import struct
import zipfile
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest
import xlwt
from PIL import Image

from hmr import InputError
from hmr.demos.splitting import split
from hmr_common import limits
from hmr_common.agreement.schemas import agree
from hmr_common.kinds.reading import open_dataset, queries
from hmr_common.rows import Rows
from hmr_common.schema import Schema
from hmr_common.settings import PartySettings, Reading
from tests.support.data import simulate, three
from tests.support.odd_rows import FORMATS, ODD_IMAGES

FRAME = pd.DataFrame(
    {"age": [30, 41, 30, 63], "dose": [0.5, None, 1.125, 2], "ward": list("eewn"), "label": list("ppqq")}
)


def read(path, **settings):
    notes = []
    return open_dataset(PartySettings(name="p", data=Path(path), **settings), notes), notes


def content(path, **settings):
    data, _ = read(path, **settings)
    return data.rows(agree([data.profile("p")])).inputs, data.labels.tolist()


def asked(data, schema, **reading):
    batches = list(queries(data, schema, Reading(**reading), notes := []))
    return Rows.join([batch.rows for batch in batches]).inputs, notes


@pytest.fixture
def schema():
    FRAME.to_csv("t.csv", index=False)
    return agree([read("t.csv")[0].profile("p")])


def test_json_lines_and_folders_of_parts_read_like_the_clean_file(schema):
    Path("t.jsonl").write_text(FRAME.to_json(orient="records", lines=True).replace('"dose":null,', ""))
    Path("t.txt.gz").write_bytes(gzip.compress(Path("t.jsonl").read_bytes()))
    pq.write_to_dataset(pa.table(FRAME), "by label", ["label"])
    Path("parts").mkdir()
    Path("parts/_SUCCESS").touch()
    FRAME[:3].to_parquet("parts/part-0.parquet", index=False)
    FRAME[3:].astype({"dose": int})[["ward", "label", "age", "dose"]].to_parquet("parts/part-1.parquet", index=False)
    for path in ("t.jsonl", "t.txt.gz", "by label", "parts"):
        np.testing.assert_equal(content(path), content("t.csv"))
        np.testing.assert_equal(asked(path, schema), asked("t.csv", schema))
    FRAME.drop(columns="age").to_parquet("parts/part-2.parquet")
    with pytest.raises(InputError, match=r"part-2\.parquet are not parts of one table.*'age'"):
        read("parts")
    Path("parts/_delta_log").mkdir()
    with pytest.raises(InputError, match="Delta table"):
        read("parts")


@pytest.mark.parametrize("options", [{"orient": "records"}, {"orient": "records", "indent": 1}])
def test_other_json_is_refused_by_name(options):
    FRAME.to_json("t.json", **options)
    with pytest.raises(InputError, match=r"t\.json, line 1.*JSON Lines"):
        read("t.json")


def test_polars_and_arrow_are_read_by_name(schema):
    turned = FRAME[["ward", "dose", "age"]]
    polars = pl.from_pandas(turned)
    for data in (polars, polars.cast({"ward": pl.Categorical}), pa.table(turned), pa.record_batch(turned)):
        np.testing.assert_equal(asked(data, schema), asked(FRAME, schema))
    frames = list(three().values())
    others = [
        pl.from_pandas(frames[0]),
        pa.table(frames[1]),
        (pl.from_pandas(frames[2][list("cab")]), pl.Series(frames[2].label)),
    ]
    first, second = (simulate(parties, strategy="paper", budget=0).model for parties in (frames, others))
    np.testing.assert_equal(second.predict_scores(frames[0]), first.predict_scores(frames[0]))


def test_32_bit_numbers_match_codes_and_labels():
    frame = pd.DataFrame({"dose": np.float32([-99.9, 1.5]), "label": np.float32([250.1, 3])})
    frame.to_stata("t.dta", write_index=False)
    frame.to_parquet("t.parquet")
    for path in ("t.dta", "t.parquet"):
        np.testing.assert_equal(content(path, missing=["-99.9"]), ({"numbers": [[np.nan], [1.5]]}, ["250.1", "3"]))


DAYS, MOMENT = (date(2024, 4, 1) - date(1960, 1, 1)).days, (date(2024, 4, 1) - date(1582, 10, 14)).days * 86400
STORED_DATES = {
    pyreadstat.write_dta: {
        **dict.fromkeys(["%td", "%tdDD/NN/CCYY", "%-tdnn/dd/YY", "%dM_d,_CY"], DAYS),
        **{"%tcDDmonCCYY_HH:MM": DAYS * 86_400_000, "%tm": 64 * 12 + 3, "%tq": 64 * 4 + 1, "%tw": 64 * 52 + 13},
    },
    pyreadstat.write_xport: {
        **dict.fromkeys(["DATE9.", "MONYY7.", "WORDDATE18.", "YYQ6.", "E8601DA10.", "NLDATE20."], DAYS),
        **dict.fromkeys(["DATETIME22.3", "DTDATE9.", "E8601DZ25."], DAYS * 86400),
    },
    pyreadstat.write_sav: dict.fromkeys(["DATE11", "ADATE10", "DATETIME20", "MOYR8", "QYR8"], MOMENT),
}


@pytest.mark.parametrize("write", STORED_DATES)
def test_every_stored_form_of_a_date_is_that_day(write):
    formats = {f"d{number}": form for number, form in enumerate(STORED_DATES[write])}
    frame = pd.DataFrame({name: [float(STORED_DATES[write][form]), np.nan] for name, form in formats.items()})
    write(frame.assign(label=["p", "q"]), "t", variable_format=formats)
    assert {column.type for column in read("t")[0].profile("p").columns} == {"date"}
    np.testing.assert_equal(content("t")[0]["numbers"], [[19814] * len(formats), [np.nan] * len(formats)])


def test_an_earlier_model_that_took_such_a_date_for_a_number_still_gets_the_number():
    pyreadstat.write_dta(pd.DataFrame({"d": [23000.0]}), "t", variable_format={"d": "%tdDD/NN/CCYY"})
    earlier = Schema.from_bytes(b'{"classes":["p","q"],"columns":[{"name":"d","type":"number"}]}', "")
    assert asked("t", earlier)[0]["numbers"].tolist() == [[23000]]


def test_a_duration_is_not_wrapped_at_a_day():
    frame = pd.DataFrame({"stay": [3600.0, 90_000.0], "label": ["p", "q"]})
    pyreadstat.write_sav(frame, "t", variable_format={"stay": "TIME8"})
    assert content("t")[0]["numbers"].ravel().tolist() == [1, 25]


def test_value_labels_are_read_in_prediction_as_they_were_in_training():
    labels = {
        "variable_value_labels": {"year": {1: "2010", 2: "2011"}, "age": {99: "refused"}, "sex": {1: "m", 2: "f"}}
    }
    frame = pd.DataFrame({"year": [1, 2, 1], "age": [30, 40, 99], "sex": [1, 2, 3], "label": list("pqp")})
    pyreadstat.write_sav(frame, "t", **labels)
    pyreadstat.write_sav(frame[2:], "last", **labels)
    found, _ = asked("last", agree([read("t")[0].profile("p")]))
    np.testing.assert_equal(found, {"numbers": [[2010, 99]], "texts": [["3"]]})


def images(*names):
    for name in names:
        Path("p", name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (8, 8)).save(Path("p", name))


@pytest.mark.parametrize("names", [["one/a.png", "./one/b.png", "two\\c.png"], ["a.png", "b.png", "c.png"], "abc"])
def test_images_take_their_labels_and_groups_from_a_list(names):
    images("one/a.png", "one/b.png", "two/c.png", "two/unlisted.png")
    listed = {"lesion": [7, 8, 7, 9], "image_id": [*names, "gone"], "dx": ["mole", "scar", "scar", "mole"]}
    pd.DataFrame(listed).to_csv("p/list.csv", index=False)
    data, notes = read("p", label="dx", group="lesion")
    assert data.labels.tolist() == ["mole", "scar", "scar"] and data.groups[0] == data.groups[2] != data.groups[1]
    assert ["'gone'" in notes[0], "left out 1 image" in notes[1]] == [True, True]
    (batch,) = queries("p", agree([data.profile("p")]), Reading(), [], labelled=True)
    assert batch.labels.tolist() == ["mole", "scar", "scar", ""]
    _, (second, _, _) = split(Path("p"), Path("out"), Reading(label="dx"), 2, [], None, 0, 0, 0, [])
    assert read(second, label="dx")[0].labels.tolist() == ["scar", "scar"]
    assert "list.csv lists the images' labels, name its label column with --label" in read("p")[1][0]


def test_a_name_in_the_list_that_fits_two_images_is_refused():
    images("one/a.png", "two/a.png")
    Path("p/list.csv").write_text("file,dx\na.png,mole\n")
    with pytest.raises(InputError, match="fits several images"):
        read("p", label="dx")


@pytest.mark.parametrize(
    ("name", "start", "kind"),
    [("IM1", bytes(128) + b"DICM", "DICOM"), ("a.nii.gz", b"", "NIfTI"), ("a.HEIC", b"", "HEIC")],
)
def test_formats_that_are_not_read_are_named(name, start, kind):
    Path("p/ill").mkdir(parents=True)
    Path("p/ill", name).write_bytes(start)
    with pytest.raises(InputError, match=f"does not read {kind}; convert"):
        read("p")
    images("well/a.png")
    assert f"skipped 1 {kind} file(s), and so has lost the whole class 'ill'" in read("p")[1][0]


def test_a_heic_photograph_under_another_name_and_a_mistyped_tag():
    images("well/a.png")
    Path("p/ill").mkdir()
    ODD_IMAGES[0][0](Path("p/ill/a.jpg"))
    assert len(content("p")[1]) == 2
    Path("p/ill/b.jpg").write_bytes(b"\0\0\0\x18ftypheic")
    with pytest.raises(InputError, match=r"b\.jpg.*HEIC"):
        content("p")


@pytest.mark.parametrize(
    ("path", "setting", "flag"),
    [
        ("t.csv", {"sheet": "one"}, "--sheet"),
        ("t.csv", {"image_size": 8}, "--image-size"),
        ("t.csv", {"categories": {"ward": ["e"]}}, "--categories"),
        ("t.csv", {"bounds": {"agge": (0, 9)}}, "'agge' for `bounds`"),
        ("t.parquet", {"separator": ";", "header": False, "skip_rows": 1}, "--separator, --header, --skip-rows"),
        ("p", {"label": "dx"}, "--label"),
        ("p", {"missing": ["9"], "ignore": ["a"]}, "--missing, --ignore"),
    ],
)
def test_no_flag_is_ignored_in_silence(schema, path, setting, flag):
    FRAME.to_parquet("t.parquet")
    images("ill/a.png")
    assert read(path)[1] == []
    (note,) = read(path, **setting)[1]
    assert flag in note


@pytest.mark.parametrize(
    ("reading", "named"),
    [({"encoder": "a/b"}, "--encoder"), ({"types": {"age": "text"}}, "--type"), ({"missing": {"agge": [9]}}, "'agge'")],
)
def test_nor_in_prediction(schema, reading, named):
    (note,) = asked("t.csv", schema, **reading)[1]
    assert named in note and "no effect" in note


def edited_workbook(old, new):
    FRAME.to_excel("whole.xlsx", index=False)
    with zipfile.ZipFile("whole.xlsx") as whole, zipfile.ZipFile("bad", "w") as edited:
        assert old in whole.read("xl/worksheets/sheet1.xml")
        for name in whole.namelist():
            edited.writestr(name, whole.read(name).replace(old, new))


def far_corners():
    book = xlwt.Workbook()
    for number in range(9):
        book.add_sheet(str(number)).write(65535, 255, "x")
    book.save("bad")


def claims_more_rows():
    FRAME.to_stata("bad", write_index=False, version=114)
    whole = Path("bad").read_bytes()
    Path("bad").write_bytes(whole[:6] + struct.pack("<I", 200_000_000) + whole[10:])


DAMAGE = {
    "a far row": lambda: edited_workbook(b'<row r="5"', b'<row r="2000000000"'),
    "a bad number": lambda: edited_workbook(b"<v>63</v>", b"<v>abc</v>"),
    "far corners": far_corners,
    "claimed rows": claims_more_rows,
    "an endless first line": lambda: Path("bad").write_bytes(gzip.compress(b"1" * 2 * limits.LINE_CHARACTERS)),
    "an endless later line": lambda: Path("bad").write_text(
        "a,label\n" + "1,p\n" * 300 + "1," * limits.LINE_CHARACTERS
    ),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_or_huge_file_is_refused_by_name(damage):
    DAMAGE[damage]()
    with pytest.raises(InputError, match=r"^(cannot read )?bad\b"):
        read("bad")


@pytest.mark.parametrize("name", ["xlsx", "xls", "parquet", "stata", "spss", "sas", "npz table", "gzip", "json lines"])
def test_whatever_damage_does_to_a_reader_the_error_names_the_file(name):
    rng, refused = np.random.default_rng(0), 0
    path = FORMATS[name].write([[0.5, "1", "", "west", label] for label in (0, 1) * 5], "data")
    whole = np.frombuffer(path.read_bytes(), np.uint8)
    for _ in range(12):
        path.write_bytes(np.where(rng.random(len(whole)) < 0.01, 0x81, whole)[: rng.integers(32, len(whole))].tobytes())
        try:
            read(path)
        except InputError as error:
            assert str(path) in str(error)
            refused += 1
    assert refused


def test_arrays_in_the_other_byte_order():
    np.savez("t.npz", x=np.array([[1.5, 2], [3, 4]], ">f8"), y=np.array([1, 2], ">i4"))
    np.testing.assert_equal(content("t.npz"), ({"numbers": [[1.5, 2], [3, 4]]}, ["1", "2"]))

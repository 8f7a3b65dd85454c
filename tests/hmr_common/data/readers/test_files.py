"""File formats, and the layout of the table in a file."""

import bz2
import gzip
import lzma
import random
import sys
import zipfile
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyreadstat
import pytest
import xlwt

from hmr import InputError
from hmr.demos.splitting import split
from hmr.local.job import make_job
from hmr_common import limits
from hmr_common.agreement.schemas import agree
from hmr_common.data.readers.table_files import open_sheet
from hmr_common.kinds.reading import open_dataset, queries
from hmr_common.settings import PartySettings, Reading

HEADER = "age,weight,ward,illness\n"
BODY = "".join(
    f"{20 + n * 3 % 7},{60.5 + n},{('east', 'west')[n % 2]},{('flu', 'cold', 'gout')[n % 3]}\n" for n in range(12)
)
LABELS = ["flu", "cold", "gout"] * 4


def read(content=None, path="t", **settings):
    if content is not None:
        Path(path).write_bytes(content if isinstance(content, bytes) else content.encode())
    notes = []
    return open_dataset(PartySettings(name="p", data=Path(path), **{"label": "illness", **settings}), notes), notes


def schema_of(table):
    return agree([table.profile("p")])


def plain(rows):
    return {name: [list(map(str, row)) for row in values] for name, values in rows.inputs.items()}


def content_of(table):
    schema = schema_of(table)
    return [(column.name, column.type) for column in schema.columns], plain(table.rows(schema)), table.labels.tolist()


def asked(data, schema, keep=()):
    notes = []
    (batch,) = queries(data, schema, Reading(), notes, keep)
    return batch, notes


def cells(path, **reading):
    notes = []
    sheet = open_sheet(Path(path), Reading(**reading), [], notes)
    (chunk,) = sheet.chunks
    return dict(zip(sheet.header, (column.to_pylist() for column in chunk.columns), strict=True)), notes


def zipped(content, names=("folder/t.csv", "__MACOSX/folder/._t.csv")):
    with zipfile.ZipFile("packed", "w", zipfile.ZIP_DEFLATED) as archive:
        for name in names:
            archive.writestr(name, content)
    return Path("packed").read_bytes()


PACKERS = {"gz": gzip.compress, "bz2": bz2.compress, "xz": lambda data: lzma.compress(data, preset=0), "zip": zipped}


def write_xlsx(rows, merged=()):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for top, bottom, left, right in merged:
        book.active.merge_cells(None, top + 1, left + 1, bottom + 1, right + 1)
    book.save("t")


def write_xls(rows, merged=()):
    book = xlwt.Workbook()
    sheet, day = book.add_sheet("one", cell_overwrite_ok=True), xlwt.easyxf(num_format_str="YYYY-MM-DD")
    for number, row in enumerate(rows):
        for place, cell in enumerate(row):
            sheet.write(number, place, cell, *([day] if isinstance(cell, date) else []))
    for corners in merged:
        sheet.merge(*corners)
    book.save("t")


def write_text(rows, separator=",", encoding="utf-8", mark="."):
    def spelt(cell):
        return "" if cell is None else str(cell).replace(".", mark if isinstance(cell, float) else ".")

    Path("t").write_text("".join(separator.join(map(spelt, row)) + "\n" for row in rows), encoding)


def frame_of(rows):
    return pd.DataFrame(rows[1:], columns=rows[0])


def write_labelled(write, rows):
    frame, labels = frame_of(rows), {}
    for name in {"ward", "illness"} & set(frame):
        codes, words = pd.factorize(frame[name])
        frame[name], labels[name] = np.where(codes < 0, np.nan, codes + 1), dict(enumerate(words, 1))
    write(frame, "t", variable_value_labels=labels)


def write_pandas_stata(rows, version):
    frame = frame_of(rows).astype({"illness": "category"})
    frame = frame.assign(**{name: pd.to_datetime(frame[name]) for name in {"seen"} & set(frame)})
    frame = frame.assign(**{name: frame[name].fillna("") for name in {"ward"} & set(frame)})
    frame.to_stata("t", write_index=False, version=version, convert_dates=dict.fromkeys({"seen"} & set(frame), "td"))


GRIDS = {
    "csv": write_text,
    "tabs in UTF-16": lambda rows: write_text(rows, "\t", "utf-16"),
    "decimal commas": lambda rows: write_text(rows, ";", mark=","),
    "xlsx": write_xlsx,
    "xls": write_xls,
}
TYPED = {
    "parquet": lambda rows: frame_of(rows).to_parquet("t"),
    "shuffled parquet": lambda rows: (
        frame_of(rows).set_axis([n * 7 % 101 for n in range(len(rows) - 1)]).to_parquet("t")
    ),
    "stata 114": lambda rows: write_pandas_stata(rows, 114),
    "stata 118": lambda rows: write_pandas_stata(rows, 118),
    "stata with labels": lambda rows: write_labelled(pyreadstat.write_dta, rows),
    "spss": lambda rows: pyreadstat.write_sav(frame_of(rows), "t", compress=True),
    "spss with labels": lambda rows: write_labelled(pyreadstat.write_sav, rows),
    "xport 5": lambda rows: pyreadstat.write_xport(frame_of(rows), "t", file_format_version=5),
    "xport 8": lambda rows: pyreadstat.write_xport(frame_of(rows), "t"),
}
COLUMNS = {
    "age": ("number", "years", lambda rng: rng.randrange(-2, 90)),
    "weight": ("number", "kg", lambda rng: rng.choice([0.0, round(rng.uniform(0, 200), 2)])),
    "ward": ("text", None, lambda rng: rng.choice(["east", "north wing", "west"])),
    "seen": ("date", "day", lambda rng: date(1955, 1, 1) + timedelta(rng.randrange(25_000))),
}


@pytest.mark.parametrize("form", GRIDS | TYPED)
def test_a_table_reads_back_the_same_however_it_is_written(form):
    """None of these ways is ambiguous, so a note does not excuse a difference."""
    rng = random.Random(form)
    for _ in range(12):
        names = ["age", *rng.sample(["weight", "ward", "seen"], rng.randrange(4))]
        rng.shuffle(names)
        rows = [[COLUMNS[name][2](rng) for name in names] + [rng.choice(LABELS)] for _ in range(rng.randrange(20, 40))]
        for row in rng.sample(rows, 3) if len(names) > 1 else []:
            row[rng.randrange(len(names))] = None
        top = [[*names, "illness"]]
        if form in GRIDS:
            units, questions = [COLUMNS[name][1] for name in names] + [None], [f"Which {name}?" for name in top[0]]
            top = rng.choice([[], [["Ward survey"], []]]) + top + rng.sample([units, questions], rng.randrange(3))
        (GRIDS | TYPED)[form](top + rows)
        table, notes = read(
            rng.choice([bytes, *PACKERS.values()])(Path("t").read_bytes()), label=rng.choice(["illness", "last"])
        )
        schema = schema_of(table)
        assert {column.name: column.type for column in schema.columns} == {name: COLUMNS[name][0] for name in names}
        assert table.labels.tolist() == [row[-1] for row in rows]
        assert bool(notes) == (len(top) > 1 or form == "shuffled parquet")
        for found in (table.rows(schema), asked("t", schema)[0].rows):
            for group, columns, gap in (("numbers", schema.numbers, np.nan), ("texts", schema.texts, "")):
                for place, column in enumerate(columns):
                    values = [row[names.index(column.name)] for row in rows]
                    values = [(v - date(1970, 1, 1)).days if isinstance(v, date) else v for v in values]
                    expected = np.array([gap if v is None else v for v in values], found.inputs[group].dtype)
                    np.testing.assert_array_equal(found.inputs[group][:, place], expected)


def test_an_odd_first_row_is_never_lost_in_silence():
    rng, kept = random.Random(0), 0
    for _ in range(150):
        odd = ["", "?", "unknown", "<0.5", ".a", "7"]
        first = ",".join([*rng.choices(odd, k=2), rng.choice(["", "?", "east"]), rng.choice(["flu", "rare"])]) + "\n"
        header = rng.choice([HEADER, ""])
        try:
            table, notes = read(header + first + BODY * 2, label="last")
        except InputError:
            continue
        kept += len(table.labels) == 25
        assert len(table.labels) == 25 or any(f"line {1 + bool(header)}" in note or "title" in note for note in notes)
    assert kept > 75


@pytest.mark.parametrize("packer", PACKERS)
def test_a_compressed_file_is_checked_as_it_unpacks(packer, monkeypatch):
    packed = PACKERS[packer]((HEADER + BODY * 100).encode())
    with pytest.raises(InputError, match="damaged"):
        read(packed[:-20])
    monkeypatch.setattr(limits, "TABLE_BYTES", 5000)
    with pytest.raises(InputError, match="unpacks to over"):
        read(packed)


def test_compressed_spss_rows_count_at_their_full_size(monkeypatch):
    pyreadstat.write_sav(pd.DataFrame({"age": [1.0] * 2000, "illness": "flu"}), "t", compress=True)
    monkeypatch.setattr(limits, "TABLE_BYTES", 5000)
    with pytest.raises(InputError, match="unpacks to over"):
        read()


def test_a_zip_of_several_files_names_them():
    with pytest.raises(InputError, match=r"'a\.csv', 'b\.csv'"):
        read(zipped(HEADER + BODY, ["a.csv", "b.csv"]))


@pytest.mark.parametrize("name", ["PAR1", "BZh9"])
def test_a_column_may_be_named_like_a_format(name):
    assert read(HEADER.replace("age", name) + BODY)[0].labels.tolist() == LABELS


def test_a_party_is_named_after_the_unpacked_file():
    job = make_job([{"data": name} for name in ("a.csv.gz", "b.zip", "c.2024.csv", "d.dta.XZ")], {})
    assert [party.name for party in job.parties] == ["a", "b", "c.2024", "d"]


@pytest.mark.parametrize(("form", "package"), [("spss", "pyreadstat"), ("xls", "xlrd"), ("stata 118", "pyreadstat")])
def test_a_damaged_file_and_a_missing_extra_are_named(form, package, monkeypatch):
    (GRIDS | TYPED)[form]([["age", "illness"], *enumerate(LABELS)])
    with pytest.raises(InputError, match="Save it"):
        read(Path("t").read_bytes()[:300])
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(InputError, match=r"hmr-multiparty\[formats\]"):
        read()


def test_value_labels_and_missing_codes_of_spss():
    frame = pd.DataFrame({"age": [30, 41, 52, 99, -1], "sex": [1, 2, 9, 3, 1], "job": [1, 2, 3, 1, 2]})
    labels = {"age": {99: "refused"}, "sex": {1: "male", 2: "female", 9: "?"}, "job": {1: "a", 2: "b", 3: "b"}}
    missing = {"age": [{"lo": -9, "hi": -1}], "sex": [9]}
    pyreadstat.write_sav(frame, "t", variable_value_labels=labels, missing_ranges=missing)
    found, (note,) = cells("t")
    assert found == {
        "age": [30, 41, 52, 99, None],
        "sex": ["male", "female", None, "3", "male"],
        "job": ["a", "b (2)", "b (3)", "a", "b (2)"],
    }
    assert "99 = refused" in note
    found, notes = cells("t", types={"sex": "number"}, missing={"age": ["99"], "job": ["3"]})
    assert (found["sex"], found["job"], notes) == ([1, 2, None, 3, 1], ["a", "b (2)", None, "a", "b (2)"], [])


def test_the_lettered_missing_values_of_stata():
    frame = pd.DataFrame({"age": [30.0, "a", 52.0]})
    pyreadstat.write_dta(frame, "t", missing_user_values={"age": ["a"]}, variable_value_labels={"age": {"a": "no"}})
    assert cells("t") == ({"age": [30, None, 52]}, [])


@pytest.mark.parametrize("index", [["visit"], ["visit", "site"]])
@pytest.mark.parametrize("label", [None, "last", "2"])
def test_a_named_index_is_not_the_label(index, label):
    frame = pd.DataFrame({"age": range(12), "illness": LABELS, "visit": [3, 1, 2] * 4, "site": "x"})
    frame[["age", "illness", *index]].set_index(index).to_parquet("t")
    table, notes = read(label=label)
    assert table.labels.tolist() == LABELS
    assert any("the index 'visit'" in note for note in notes)


def test_an_index_is_not_the_label_after_a_split():
    pd.DataFrame({"age": [30, 20, 40] * 4, "illness": LABELS}).sample(frac=1, random_state=0).to_parquet("t")
    (path, _, _), *_ = split(Path("t"), Path("out"), Reading(), 3, [], None, 0, 0, 0, [])
    assert read(path=path, label=None)[0].labels.tolist() == ["cold"] * 4


def test_a_split_does_not_take_train_and_val_for_classes():
    for name in ("train", "val"):
        Path("images", name, "cat").mkdir(parents=True)
        Path("images", name, "cat", "1.png").touch()
    with pytest.raises(InputError, match="not like classes"):
        split(Path("images"), Path("out"), Reading(), 2, [], None, 0, 0, 0, [])


def test_parquet_rows_count_at_their_full_size(monkeypatch):
    pd.DataFrame({"age": [1.0] * 2000, "illness": "flu"}).to_parquet("t")
    monkeypatch.setattr(limits, "TABLE_BYTES", 5000)
    with pytest.raises(InputError, match="unpacks to over"):
        open_sheet(Path("t"), Reading(), [], []).all_chunks()


DESCRIPTIONS = {
    "units": "years,kg,,\n",
    "one unit": "-,$,,\n",
    "units with digits": "1/min,10^9/L,,\n",
    "a short row": "years,kg\n",
    "the names again": "Age,Weight in kg,Ward,Illness\n",
    "a survey": 'How old?,How heavy?,Where?,What?\n"{""id"":1}","{""id"":2}","{""id"":3}","{""id"":4}"\n',
}


@pytest.mark.parametrize("kind", DESCRIPTIONS)
def test_descriptions_are_neither_a_class_nor_predicted_for(kind):
    clean, _ = read(HEADER + BODY)
    table, notes = read(HEADER + DESCRIPTIONS[kind] + BODY)
    assert content_of(table) == content_of(clean)
    assert len(notes) == DESCRIPTIONS[kind].count("\n")
    assert "skipped line 2" in notes[0]
    Path("one").write_text(HEADER + DESCRIPTIONS[kind] + "20,60.5,east,\n")
    assert asked("one", schema_of(clean))[0].rows.inputs["numbers"].tolist() == [[20, 60.5]]


def test_joined_files_repeat_their_descriptions():
    assert read((HEADER + DESCRIPTIONS["a survey"] + BODY) * 3)[0].labels.tolist() == LABELS * 3


def test_descriptions_over_text_alone():
    assert read("ward,illness\nWhere?,What?\n" + "east,flu\nwest,cold\n" * 6)[0].classes == ("cold", "flu")


@pytest.mark.parametrize("row", ["unknown,unknown,east,rare", "<1,>200,,rare", "?,NA,,rare", "7,heavy,new,rare"])
def test_a_real_first_row_stays(row):
    assert read(f"{HEADER}{row}\n{BODY * 2}")[0].labels[0] == "rare"


def test_missing_codes_keep_a_row_that_looks_like_descriptions():
    content = f"{HEADER}refused,refused,,rare\n{BODY}"
    assert read(content)[0].labels[0] == "flu"
    assert read(content, missing=["refused"])[0].labels[0] == "rare"


def test_repeated_names_pass_where_they_are_not_read():
    clean, _ = read(HEADER + BODY)
    content = "done," + HEADER.replace("\n", ",Done\n") + "".join(f"a,{line},b\n" for line in BODY.splitlines())
    with pytest.raises(InputError, match=r"more than one column called 'done'.*--ignore"):
        read(content)
    assert content_of(read(ignore=["done"])[0]) == content_of(clean)
    with pytest.raises(InputError, match="cannot be the label"):
        read(ignore=["done"], label=None)
    batch, notes = asked("t", schema_of(clean), ["done (2)"])
    assert (plain(batch.rows), batch.kept, notes) == (content_of(clean)[1], {"Done (2)": ["b"] * 12}, [])
    Path("t").write_text(content.replace("Done", "age"))
    with pytest.raises(InputError, match="more than one column called 'age'"):
        asked("t", schema_of(clean))


@pytest.mark.parametrize("write", [write_xlsx, write_xls])
def test_merged_cells_belong_to_each_of_their_rows(write):
    top = [["Survey"], ["age", "pressure", None, "illness"], [None, "high", "low"]]
    rows = [[30, 120, 80, "flu"], [31, 121, 81], [], [32, 122, 82], [33, 123, 83, "cold"], [34, 124, 84], [35, 125, 85]]
    write(top + rows, [(0, 0, 0, 3), (1, 2, 0, 0), (1, 1, 1, 2), (1, 2, 3, 3), (3, 6, 3, 3), (7, 8, 3, 3)])
    table, notes = read()
    assert table.layout == ("age", "high", "low", "illness")
    assert table.labels.tolist() == ["flu"] * 3 + ["cold"] * 2
    assert "merged cells" in notes[0]


@pytest.mark.parametrize(
    ("stored", "value", "noted"),
    [("><f>1+1</f>", "", True), ("><f>1+1</f><v/>", "", True), ("><f>1+1</f><v>0</v>", "", True),
     ("><f>1+1</f><v>2</v>", "2", False), (' t="str"><f>""</f><v></v>', "", False)],
)  # fmt: skip
def test_a_formula_with_no_result_is_named(stored, value, noted):
    write_xlsx([["age", "illness"], [77, "flu"], [3, "cold"]])
    with zipfile.ZipFile("t") as old, zipfile.ZipFile("new", "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b' t="n"><v>77</v>', stored.encode()))
    found, notes = cells("new")
    assert found["age"] == [value, "3"]
    assert ["'A2'" in note for note in notes] == [True] * noted


def test_dicts_are_rows_or_columns():
    schema = schema_of(read(HEADER + BODY)[0])
    first, second = {"ward": "east", "weight": 70.5, "age": 30}, {"age": 41, "ward": None}
    both = {"numbers": [["30.0", "70.5"], ["41.0", "nan"]], "texts": [["east"], [""]]}
    assert plain(asked(first, schema)[0].rows) == {name: rows[:1] for name, rows in both.items()}
    columns = {"age": np.array([30, 41]), "weight": [70.5, None], "ward": ("east", None)}
    for data in ([first, second], (first, second), columns):
        assert plain(asked(data, schema)[0].rows) == both
    for wrong in ({"age": [1, 2], "weight": [1]}, [first, 7]):
        with pytest.raises(InputError, match="one dict for each row"):
            asked(wrong, schema)

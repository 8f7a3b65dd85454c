import pickle
import random
import re
import tracemalloc
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

from hmr import InputError
from hmr_common import limits
from hmr_common.agreement.schemas import agree
from hmr_common.data.readers import grid
from hmr_common.kinds.reading import open_dataset, queries
from hmr_common.settings import PartySettings, Reading

CLEAN = """dose,weight,ward,label
1.5,1200,east,flu
2.25,,west,cold
0.5,15300.5,east,flu
4.75,980,,cold
3.125,7,west,flu
"""
NUMBERS = [[1.5, 1200], [2.25, np.nan], [0.5, 15300.5], [4.75, 980], [3.125, 7]]
SEMICOLONS = CLEAN.replace(",", ";")


def read(content, name="p.csv", **settings):
    if content is not None:
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    notes = []
    return open_dataset(PartySettings(name="p", data=Path(name), **settings), notes), notes


def assert_clean(table):
    rows = table.rows(agree([table.profile("p")]))
    np.testing.assert_array_equal(rows.inputs["numbers"], NUMBERS)
    assert rows.inputs["texts"].ravel().tolist() == ["east", "west", "east", "", "west"]
    assert table.labels.tolist() == ["flu", "cold", "flu", "cold", "flu"]


FORMS = {
    "clean": CLEAN,
    "semicolons": SEMICOLONS,
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "sep line": "sep=;\n" + SEMICOLONS,
    "decimal commas": SEMICOLONS.replace(".", ","),
    "thousands points": SEMICOLONS.replace(".", ",").replace("1200", "1.200").replace("15300", "15.300"),
    "thousands commas": CLEAN.replace("1200", '"1,200"').replace("15300.5", '"15,300.5"'),
    "thousands spaces": CLEAN.replace("1200", "1\u00a0200").replace("15300", "15 300"),
    "currency": CLEAN.replace("1200", "$1200"),
    "bom": "\ufeff" + CLEAN,
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 without a mark": CLEAN.encode("utf-16-le"),
    "windows-1252": CLEAN.replace("dose", "dos\u00e9").encode("cp1252"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "padding": CLEAN.replace(",", " , "),
    "title rows": "Ward survey\nExported by the lab,,,\n\n" + CLEAN,
    "blank rows": CLEAN.replace("flu\n", "flu\n\n,,,\n"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "totals": CLEAN + "Total,17487.5,,flu\n",
    "units": re.sub(r"(?m)^([\d.]+),", r"\1 mg,", CLEAN),
    "full-width digits": CLEAN.replace("980", "\uff19\uff18\uff10"),
    "footer": CLEAN + "End of report\n",
    "repeated header": CLEAN.replace("4.75", "dose,weight,ward,label\n4.75"),
    "no header": CLEAN.partition("\n")[2],
    "exported index": "".join(f"{n - 1 if n else ''},{line}\n" for n, line in enumerate(CLEAN.splitlines())),
    "row names": "".join(f"{f'r{n},' if n else ''}{line}\n" for n, line in enumerate(CLEAN.splitlines())),
    "question marks": CLEAN.replace(",,", ",?,"),
    "NA": CLEAN.replace(",,", ",NA,"),
    "a stray word": CLEAN.replace("2.25,,", "2.25,pending,"),
    "labels in two cases": CLEAN.replace("west,flu", "west, FLU"),
    "a row with no label": CLEAN + "9,9,east,\n",
}


@pytest.mark.parametrize("form", FORMS)
def test_a_file_as_people_save_it_reads_like_the_clean_one(form):
    assert_clean(read(FORMS[form])[0])


def test_workbooks_and_parquet_read_like_the_clean_file():
    Path("p.csv").write_text(CLEAN)
    frame = pd.read_csv("p.csv")
    frame.to_excel("p.xlsx", index=False, startrow=2, startcol=1)
    frame.astype({"ward": "category"}).set_axis([5, 3, 2, 9, 1]).to_parquet("p.parquet")
    assert_clean(read(None, "p.xlsx")[0])
    assert_clean(read(None, "p.parquet")[0])


def test_a_workbook_with_two_tables_asks_which():
    book = openpyxl.Workbook()
    for sheet in (book.active, book.create_sheet("second")):
        for line in CLEAN.splitlines():
            sheet.append(line.split(","))
    book.save("p.xlsx")
    with pytest.raises(InputError, match="--sheet"):
        read(None, "p.xlsx")
    assert_clean(read(None, "p.xlsx", sheet="second")[0])


@pytest.mark.parametrize(
    ("form", "note"),
    [("a stray word", "line 3, column 'weight': 'pending'"), ("a row with no label", "1 row(s) with no label")],
)
def test_what_is_dropped_is_reported(form, note):
    assert any(note in text for text in read(FORMS[form])[1])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("a,b,label\n", "no rows"),
        (b"\x89PNG\0\0\1\2\3", "not a table"),
        ("a,A,label\n1,2,x\n", "more than one column"),
        (CLEAN + "1,2,3,4,5\n", "line 7: 5 fields"),
        (CLEAN + "1,2\n", "line 7: 2 fields"),
        (CLEAN.replace("2.25,,west", '2.25,,"west'), "line 3"),
        ("a;label\n1,234;x\n2,345;y\n", "--decimal"),
        ("a,label\n01/02/2024,x\n03/04/2024,y\n", "--day-first"),
        ("a;label\n950;x\n1.200;y\n", "--decimal"),
        ("a,b,label\n25/03/2024,03/25/2024,x\n", "one order throughout"),
        ("Ann Lee,12 High St,flu\nBo Ek,3 Low Rd,flu\n", "--header or --no-header"),
        ("a,label\n1e200,x\n1,y\n", "beyond"),
        (",".join(["a"] * (limits.COLUMNS + 1)), "the limit"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_or_ambiguous_file_names_the_cause(content, message):
    with pytest.raises(InputError, match=message):
        read(content)


@pytest.mark.parametrize(("mark", "value"), [(",", 1.234), (".", 1234)])
def test_the_decimal_setting_settles_it(mark, value):
    table, _ = read("a;label\n1,234;x\n2,345;y\n", decimal=mark)
    assert table.rows(agree([table.profile("p")])).inputs["numbers"][0] == pytest.approx([value])


@pytest.mark.parametrize(
    "spelling", ["2024-03-25", "25/03/2024", "3/25/2024", "25.03.2024", "25 Mar 2024", "March 25, 2024"]
)
def test_dates_in_any_spelling_are_days_since_1970(spelling):
    table, _ = read(f"seen;label\n{spelling};x\n;y\n")
    assert table.rows(agree([table.profile("p")])).inputs["numbers"][0] == [19807]


def test_a_label_called_na_stays_a_label_except_among_numbers():
    assert read("a,label\n1,NA\n2,None\n3,EU\n")[0].classes == ("EU", "NA", "None")
    assert read("a,label\n1,NA\n2,1.0\n3, 1\n4,2\n")[0].classes == ("1", "2")
    assert read("a,label\n1,NA\n2,EU\n", missing={"label": ["NA"]})[0].classes == ("EU",)


def test_identifiers_are_left_out_with_a_warning_unless_the_policy_says_otherwise():
    rng = np.random.default_rng(0)
    columns = {"name": [f"P {n}" for n in range(40)], "PatientID": rng.permutation(900)[:40], "n": range(40)}
    text = pd.DataFrame(columns | {"area": rng.permutation(9000)[:40], "label": ["x", "y"] * 20}).to_csv(index=False)
    table, notes = read(text)
    assert [c.name for c in table.profile("p").columns if c.type != "withheld"] == ["area"]
    assert sum("identifier" in note for note in notes) == 3
    assert read(text, policy={"not_identifiers": ["n"]})[0].profile("p").columns[2].type == "number"


@pytest.mark.parametrize("policy", [{"withhold": ["wieght"]}, {"consent_column": "agreed"}])
def test_a_misspelt_column_in_a_policy_is_an_error(policy):
    with pytest.raises(InputError, match="has no column"):
        read(CLEAN, policy=policy)


def test_parties_match_columns_and_labels_whatever_their_order_and_case():
    first, second = read(CLEAN)[0], read("WARD,Label,Weight,Dose\nnorth,Flu,,1\nnorth,RSV,,2\n")[0]
    schema = agree([first.profile("a"), second.profile("b")])
    assert schema.classes == ("cold", "flu", "RSV")
    np.testing.assert_array_equal(second.rows(schema).inputs["numbers"], [[1, np.nan], [2, np.nan]])


def test_columns_that_cannot_be_reconciled_name_the_party_and_the_columns():
    first, second = read(CLEAN)[0], read("dose,ward,label\nlow,east,flu\nhigh,east,rsv\n")[0]
    with pytest.raises(InputError, match=r"'dose' is number at 'a', text at 'b'.*party 'b' lacks 'weight'"):
        agree([first.profile("a"), second.profile("b")])


def test_a_column_that_one_party_withholds_is_dropped_by_all():
    profiles = [read(CLEAN)[0].profile("a"), read(CLEAN, policy={"withhold": "Weight"})[0].profile("b")]
    assert [column.name for column in agree(profiles).columns] == ["dose", "ward"]


@pytest.mark.parametrize("form", ["decimal commas", "no header", "title rows", "utf-16", "exported index"])
def test_rows_to_predict_for_are_read_by_the_same_rules(form):
    schema = agree([read(CLEAN)[0].profile("p")])
    read(FORMS[form])
    (batch,) = queries("p.csv", schema, Reading(), [], keep=["ward"])
    np.testing.assert_array_equal(batch.rows.inputs["numbers"], NUMBERS)
    assert batch.kept["ward"][:2] == ["east", "west"]


def test_the_dry_bean_files_read_alike(shared):
    files = ["drybean_semicolon.csv", "Dry_Bean_Dataset.xlsx", "drybean_semicolon_decimalcomma.csv"]
    tables = [read(None, shared / "drybean" / name, label="Class")[0] for name in files]
    schema = agree([table.profile(str(number)) for number, table in enumerate(tables)])
    numbers = [table.rows(schema).inputs["numbers"] for table in tables]
    assert [array.shape for array in numbers] == [(13611, 16), (13611, 16), (10833, 16)]
    np.testing.assert_allclose(numbers[1], numbers[0], rtol=1e-5)
    np.testing.assert_allclose(numbers[2][:1000], numbers[0][:1000], rtol=1e-5)


def test_the_obesity_columns_get_their_types(shared):
    schema = agree([read(None, shared / "obesity" / "obesity.csv")[0].profile("p")])
    assert (len(schema.numbers), len(schema.texts), len(schema.classes)) == (8, 8, 7)


def test_a_withheld_column_cannot_become_the_label():
    with pytest.raises(InputError, match="cannot be the label"):
        read("age,outcome,hiv\n50,flu,no\n60,cold,yes\n", policy={"withhold": "hiv"})


def test_an_identifier_too_long_for_float32_is_recognised():
    text = "patient_id,a,label\n" + "".join(f"{2024000001 + 3 * n},{n % 7},x\n" for n in range(40))
    assert read(text)[0].profile("p").columns[0].type == "withheld"


def test_a_header_of_numbers_is_a_header():
    assert read("400,402,class\n0.5,0.7,oak\n0.1,0.2,ash\n")[0].classes == ("ash", "oak")


def test_two_digit_years_get_a_warning():
    assert "two-digit years" in read("born,label\n25/02/65,x\n")[1][0]


WESTERN = ["café", "é", "€", "5 €", "Müller", "Größe", "niño", "µg", "°C", "“x”", "à", "Ångström", "½", "ÿ"]
WORLD = [*WESTERN, "😀", "東京", "černá", "Москва", "서울", "一"]
GUESSED = "p.csv is not Unicode and was read as cp1252; if letters look wrong, give --encoding"


def decoded(content):
    Path("p.csv").write_bytes(content)
    notes = []
    encoding, _ = grid.dialect(Path("p.csv"), Reading(), notes)
    return content.decode(encoding), notes


@pytest.mark.parametrize(
    ("encoding", "mark"),
    [(name, "") for name in ("cp1252", "utf-8", "utf-16-le", "utf-16-be")]
    + [(name, "\ufeff") for name in ("utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be")],
)
def test_small_files_decode_to_what_was_written(encoding, mark):
    rng = random.Random(0)
    for _ in range(300):
        rows = [[rng.choice(["a", "BMI"]), "b", "label"]]
        rows += [[str(rng.randrange(999)), f"{rng.random():.2f}", "x"] for _ in range(rng.choice([1, 2, 30, 400]))]
        for _ in range(rng.choice([1, 1, 2, 20])):
            row = rng.choice([rows[0], rows[-1], rng.choice(rows)])
            row[rng.randrange(3)] = rng.choice(WESTERN if encoding == "cp1252" else WORLD)
        separator, end = rng.choice(",;\t"), rng.choice(["\n", "\r\n"])
        text = end.join(separator.join(row) for row in rows) + rng.choice([end, ""])
        assert decoded((mark + text).encode(encoding)) == (text, [GUESSED] * (encoding == "cp1252"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("start", ["1", "BMI", "MZ", "ID3", "PAR1"])
def test_what_ascii_text_says_does_not_sway_its_encoding(start, encoding):
    text = f"{start},2,3\n498,0.69,1\n"
    assert decoded(text.encode(encoding)) == (text, [])


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("start", ["<meta charset=windows-1252>", "a\x1fb"])
def test_markup_and_control_characters_do_not_sway_utf_16(start, encoding):
    text = f"{start},2,3\n498,0.69,1\n"
    assert decoded(text.encode(encoding)) == (text, [])


@pytest.mark.parametrize(("cell", "notes"), [("1", [GUESSED]), ("é", [])])
def test_a_charset_named_in_a_cell_does_not_change_the_text(cell, notes):
    text = f"<meta charset=windows-1252>,2,3\n498,0.69,{cell}\n"
    assert decoded(text.encode()) == (text, notes)


def test_text_dense_with_control_characters_asks_for_the_encoding():
    content = "a,label\n1,x\x1fy\n"
    with pytest.raises(InputError, match="name its encoding with --encoding"):
        read(content)
    assert len(read(content, encoding="utf-8")[0].labels) == 1


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8"])
@pytest.mark.parametrize("place", [*range(4093, 4098), *range(8189, 8194), 4_000_000])
def test_one_accent_is_found_anywhere_in_the_first_megabytes(place, encoding):
    text = ("1,x\n" * (place // 4 + 1))[:place] + "é\n" + "1,x\n" * 3000
    found, notes = decoded(text.encode(encoding))
    assert (found[place - 1 : place + 2], notes) == (text[place - 1 : place + 2], [GUESSED] * (encoding == "cp1252"))


def test_a_later_first_accent_is_read_as_utf_8_or_asks_for_the_encoding():
    text = "a,label\n" + f"1,{'x' * 97}\n" * 50_000 + "2,é\n"
    table, notes = read(text)
    assert (table.labels[-1], notes) == ("é", [])
    with pytest.raises(InputError, match="cannot be read as utf-8; name its encoding with --encoding"):
        read(text.encode("cp1252"))
    assert read(text.encode("cp1252"), encoding="cp1252")[0].labels[-1] == "é"


@pytest.mark.parametrize(("row", "encoding"), [("1,x\n", "utf-8"), ("1,é\n", "cp1252"), ("12,東\n", "utf-8")])
def test_a_big_file_is_not_held_to_find_its_encoding(row, encoding):
    decoded("a,é\n".encode("cp1252"))  # chardet loads its models once
    Path("p.csv").write_bytes(row.encode(encoding) * 8_000_000 + "1,é\n".encode(encoding))
    tracemalloc.start()
    found, _ = grid.dialect(Path("p.csv"), Reading(), [])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found == encoding
    assert peak < 16 * limits.MB


def test_a_guessed_encoding_is_noted_for_training_and_predicting():
    content = "a,label\n1,černá\n2,bílá\n".encode("cp1250")
    table, notes = read(content)
    assert (table.classes, notes) == (("bílá", "èerná"), [GUESSED])
    notes = []
    list(queries("p.csv", agree([table.profile("p")]), Reading(), notes))
    assert notes == [GUESSED]
    table, notes = read(content, encoding="cp1250")
    assert (table.classes, notes) == (("bílá", "černá"), [])


def test_a_byte_that_windows_1252_lacks_asks_for_the_encoding():
    with pytest.raises(InputError, match="cannot be read as cp1252; name its encoding with --encoding"):
        read("a,label\n1,chuť\n2,x\n".encode("cp1250"))


BINARY = {
    "pickle": pickle.dumps(list(range(99)), protocol=4),
    "xls": bytes.fromhex("d0cf11e0a1b11ae1") + bytes(500),
    "zeros": bytes(999),
    "noise": random.Random(0).randbytes(5000),
    "integers": np.arange(2000, dtype="<i2").tobytes(),
    "a zero in text": CLEAN.replace("west", "we\0st", 1).encode(),
}


@pytest.mark.parametrize("kind", BINARY)
def test_a_binary_file_is_refused(kind):
    with pytest.raises(InputError, match="not a table"):
        read(BINARY[kind])


def test_consent_that_is_coded_1_and_2_is_refused():
    with pytest.raises(InputError, match="either could mean yes"):
        read("x,agreed,label\n1,1,a\n2,2,b\n3,1,a\n", policy={"consent_column": "agreed"})


@pytest.mark.parametrize(
    ("code", "top", "is_named"), [(-999, 30, True), (99, 9, True), (999.9, 30, True), (99, 98, False)]
)
def test_a_recurring_row_of_nines_far_from_the_rest_is_named(code, top, is_named):
    text = "years,label\n" + "".join(f"{code if n % 10 == 0 else n % top},{n % 2}\n" for n in range(200))
    assert any(f"--missing 'years={code}'" in note for note in read(text)[1]) == is_named
    assert not any("--missing" in note for note in read(text, missing=[code])[1])

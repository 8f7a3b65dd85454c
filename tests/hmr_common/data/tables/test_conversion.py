"""The settings `rename`, `scale` and `lacks`."""

import pickle
from pathlib import Path

import numpy as np
import pytest

from hmr_common.agreement.schemas import agree
from hmr_common.errors import InputError
from hmr_common.kinds.reading import open_dataset, queries
from hmr_common.settings import PartySettings, Reading

SHARED = "length,dose,ward,label\n10,1,east,flu\n25,2,west,rsv\n,3,west,rsv\n"
OWN = "cm,dose,ward,outcome\n1,1,east,flu\n2.5,2,west,rsv\n-9,3,west,rsv\n"
RENAME = {"cm": "length", "outcome": "label"}


def read(text, **settings):
    Path("p.csv").write_text(text)
    return open_dataset(PartySettings.parse({"name": "p", "data": "p.csv"} | settings, "settings"), [])


def types(table):
    return {column.name: column.type for column in table.profile("p").columns}


@pytest.mark.parametrize(("name", "label"), [("cm", "outcome"), ("Length", "label")])
def test_a_converted_file_gives_the_clean_rows_under_either_name(name, label):
    settings = {"rename": RENAME, "scale": {name: 10}, "missing": {name: [-9]}, "label": label}
    clean, own = read(SHARED), read(OWN, **settings, bounds={name: [0, 99]})
    schema = agree([own.profile("a"), clean.profile("b")])
    assert schema.columns[0].bounds == (0, 99)
    (batch,) = queries("p.csv", schema, Reading(**settings), [], labelled=True)
    for rows in (own.rows(schema), batch.rows):
        np.testing.assert_array_equal(rows.inputs["numbers"], [[10, 1], [25, 2], [np.nan, 3]])
    assert list(batch.labels) == ["flu", "rsv", "rsv"]


@pytest.mark.parametrize("name", ["cm", "length"])
def test_the_policy_holds_under_either_name(name):
    assert types(read(OWN, rename=RENAME, policy={"withhold": name}))["length"] == "withheld"
    assert types(read(OWN, rename=RENAME, ignore=name))["length"] == "withheld"
    assert types(read(OWN, rename=RENAME, types={name: "text"}))["length"] == "text"
    assert list(read(OWN, rename=RENAME, policy={"consent_column": name}).consent) == [True, False, False]


def test_a_name_that_could_mean_two_columns_withholds_both():
    found = types(read(OWN, rename={"cm": "dose", "dose": "cm"}, policy={"withhold": "dose"}))
    assert found == {"dose": "withheld", "cm": "withheld", "ward": "text"}


def test_renaming_and_scaling_do_not_hide_an_identifier():
    text = "patient_id,x,label\n" + "".join(f"{n * n},{n % 3},{n % 2}\n" for n in range(30))
    assert types(read(text, rename={"patient_id": "p"}, scale={"p": 0.1}))["p"] == "withheld"


def test_settings_about_another_files_name_leave_this_file_alone():
    table = read(SHARED, rename=RENAME, scale={"cm": 10})
    assert table.rows(agree([table.profile("p")])).inputs["numbers"][0, 0] == 10


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"rename": {"mc": "length"}}, "no column 'mc', which `rename` names"),
        ({"rename": {"cm": "dose"}}, "more than one column called 'dose'"),
        ({"rename": {"cm": " "}}, "cannot be blank"),
        ({"scale": {"mc": 2}}, "no column 'mc', which `scale` names"),
        ({"scale": {"cm": 0}}, "cannot be 0"),
        ({"scale": {"cm": "inf"}}, "finite"),
        ({"scale": {"cm": 1e300}}, "beyond 1e30"),
        ({"scale": {"ward": 2}}, "read as text"),
        ({"scale": {"outcome": 2}}, "names the label"),
        ({"rename": RENAME, "scale": {"cm": 2, "length": 3}}, "two values"),
        ({"lacks": "hieght"}, "'hieght', which no party has"),
    ],
)
def test_a_wrong_setting_is_an_error(settings, message):
    with pytest.raises(InputError, match=message):
        agree([read(OWN, **settings).profile("p")])


def test_a_party_or_a_query_may_lack_a_column_if_it_says_so():
    short, general = "length,ward,label\n1,east,flu\n2,west,rsv\n", {"lacks": "dose", "missing": {"dose": [1]}}
    full = read(SHARED, **general)
    with pytest.raises(InputError, match=r"party 'b' lacks 'dose'.*`lacks`"):
        agree([full.profile("a"), read(short).profile("b")])
    table = read(short, **general)
    schema = agree([full.profile("a"), table.profile("b")])
    np.testing.assert_array_equal(full.rows(schema).inputs["numbers"][:, 1], [np.nan, 2, 3])
    (batch,) = queries("p.csv", schema, Reading(lacks="dose"), [])
    for rows in (table.rows(schema), batch.rows):
        np.testing.assert_array_equal(rows.inputs["numbers"], [[1, np.nan], [2, np.nan]])
    with pytest.raises(InputError, match="no column 'does', which `lacks` names"):
        list(queries("p.csv", schema, Reading(lacks=["dose", "does"]), []))


def test_settings_that_were_pickled_without_these_fields_load():
    settings = PartySettings(name="p", data="p.csv")
    for name in ("rename", "scale", "lacks"):
        del vars(settings)[name]
    assert pickle.loads(pickle.dumps(settings)) == PartySettings(name="p", data="p.csv")

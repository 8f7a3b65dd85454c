"""Finding the columns that are empty at a site, or in other units there."""

import tomllib

import numpy as np
import pandas as pd
import pytest

from hmr_common.agreement.artefacts import find_artefacts, warnings_about
from hmr_common.kinds.reading import open_dataset
from hmr_common.net.wire import from_wire, to_wire
from hmr_common.schema import Profile
from hmr_common.settings import PartySettings
from hmr_common.stubs import hmr_pb2 as pb

X = np.linspace(50, 150, 41)


def profile(party, x=X, label="flu", **settings):
    pd.DataFrame({"x": x, "other": 0.5, "label": label}).to_csv("p.csv", index=False)
    described = open_dataset(PartySettings(name=party, data="p.csv", **settings), []).profile(party)
    return from_wire(to_wire(described, pb.Profile), Profile)


def found(*profiles):
    return [(artefact.kind, artefact.parties, artefact.factor) for artefact in find_artefacts(profiles)]


@pytest.mark.parametrize("unit", [0.001, 0.1, 10, 1000])
def test_other_units_are_named_with_the_setting_that_converts_them(unit):
    (artefact,) = find_artefacts([profile("a"), profile("b", X * unit), profile("c", X + 20)][::-1])
    assert (artefact.column, artefact.parties) == ("x", ("b",))
    words = artefact.in_words()
    assert tomllib.loads(words[words.index("scale =") : words.index("}") + 1])["scale"]["x"] == artefact.factor
    assert artefact.factor == pytest.approx(1 / unit, rel=0.2)


def test_two_parties_are_both_named_until_either_vouches():
    assert found(profile("a"), profile("b", X * 100)) == [("scale", ("a", "b"), 0.01)]
    assert not found(profile("a", scale={"x": 1}), profile("b", X * 100))
    assert not found(profile("a"), profile("b", X * 100, scale={"x": 1}))


def test_a_party_does_not_vouch_for_another():
    assert found(profile("a", scale={"x": 1}), profile("b", X * 100), profile("c")) == [("scale", ("b",), 0.01)]


def test_real_differences_are_not_taken_for_units():
    assert not found(profile("a"), profile("b", X + 5000), profile("c"))
    assert not found(*(profile(str(times), X * times) for times in (1, 3, 9, 90)))


def test_empty_and_almost_empty_columns_are_named_but_a_small_party_is_not():
    few = np.where(X < 60, X, np.nan)
    profiles = [profile("a"), profile("b", X * np.nan), profile("c", few), profile("small", X[::10])]
    assert found(*profiles) == [("empty", ("b", "c"), None)]
    assert not found(*profiles, profile("d", ignore="x"))
    assert not found(*profiles[1:3])


def test_a_lacked_column_is_an_artefact_without_a_warning():
    artefacts = find_artefacts([profile("a", lacks="x"), profile("b", X * np.nan, lacks="x")])
    assert [artefact.parties for artefact in artefacts] == [("b",)]
    assert not warnings_about(artefacts)


def test_sizes_come_only_from_what_the_policy_lets_leave():
    def size(x=X, **settings):
        return profile("p", x, **settings).columns[0].log_size

    x, label = np.r_[X, X * 1000, X * 1000], ["flu"] * 41 + ["hiv"] * 82
    assert size(x, label=label) > 4
    assert size(x, label=label, labels={"hiv": "rare"}, policy={"never_classes": "HIV"}) == 2
    assert size(policy={"consent_column": "other"}) is None
    assert size(policy={"min_summary_rows": 42}) is None
    assert size(policy={"epsilon": 1}) is None
    assert size(pd.date_range("2020-01-01", periods=41)) is None


def test_a_profile_without_sizes_is_left_out_of_the_comparison():
    assert not found(profile("a"), profile("b", X * 100, policy={"epsilon": 1}), profile("c"))

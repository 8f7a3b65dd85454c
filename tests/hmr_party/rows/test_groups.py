"""Rows of one person stay on one side of every split."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hmr
from hmr.demos.splitting import split
from hmr.predict.metrics import wilson
from hmr_common.agreement.schemas import agree, agree_privately
from hmr_common.protocol.run_settings import RunSettings
from hmr_common.settings import PartySettings, Policy, Reading
from hmr_party.methods.gates import checking
from hmr_party.methods.private import method as mode
from hmr_party.ordinary.sample import Sample
from hmr_party.preparation import Preparation
from hmr_party.rows.local_data import LocalData
from tests.support.data import simulate


def visits(patients=100, each=6, seed=0):
    """The outcome is drawn for each patient, so only a model that has met the patient can know it."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(patients, 3)).repeat(each, 0) + rng.normal(0, 0.01, (patients * each, 3))
    person = np.arange(patients).repeat(each) + 1000 * seed
    frame = pd.DataFrame(x.round(4), columns=list("abc")).assign(patient_id=[f"P{number}" for number in person])
    return frame.assign(label=rng.choice(["ill", "well"], patients).repeat(each))


def prepare(frame, notes=None, **settings):
    frame.to_csv("a.csv", index=False)
    return Preparation(PartySettings(name="a", data="a.csv", **settings), ([] if notes is None else notes).append)


def local_data(frame, earlier=None, **settings):
    party = prepare(frame, **settings)
    return LocalData.of(
        party.ordinary.dataset,
        agree([party.ordinary.profile]),
        party.ordinary.profile,
        RunSettings(),
        Policy(),
        earlier=earlier,
    )


def trained_patients(frame, local):
    """Each has all of its rows among the training rows."""
    trained = frame.patient_id[local.sources - 2]
    assert frame.patient_id.isin(trained).sum() == len(trained)
    return set(trained)


def test_the_reported_accuracy_is_that_of_new_patients_and_no_split_parts_a_group(monkeypatch):
    seen, split_rows = [], checking.split

    def watched(context, tuning, sample):
        check, trains = split_rows(context, tuning, sample)
        seen.append((frames[context.name].patient_id.to_numpy()[context.local.sources - 1], sample, check, trains))
        return check, trains

    monkeypatch.setattr(checking, "split", watched)
    monkeypatch.setattr(checking, "_MOST_ROWS", 40)
    frames = {"a": visits(), "b": visits(seed=1), "c": visits(seed=2)}  # with a third party, the count has no noise
    settings = {"model": "forest", "options": {"n_estimators": 40}, "budget": 0, "tuning": {"tree_rounds": 5}}
    final = simulate(frames, group="patient_id", **settings).summary["final"]
    assert final["accuracy"] < 0.7
    assert final["interval"] == pytest.approx(wilson(final["accuracy"] * final["rows"] / 6, final["rows"] / 6))
    assert seen
    for patients, sample, check, trains in seen:
        assert isinstance(sample, Sample)
        patients = patients[sample.indices]
        assert pd.Series(sample.folds).groupby(patients).nunique().max() == 1
        assert 40 <= check.sum() < 46 and not set(patients[check]) & set(patients[trains])
        # Scored as if new, a patient's rows must tell the forest nothing.
        places, scores = sample.out_of_fold
        assert (scores.argmax(axis=1) == sample.data.y[places]).mean() < 0.7


def test_a_class_that_would_not_be_trained_on_takes_its_whole_group_along():
    frame = visits(40)
    held = set(frame.patient_id) - trained_patients(frame, local_data(frame, group="patient_id"))
    frame.loc[frame.patient_id.eq(min(held)).idxmax(), "label"] = "rare"
    assert set(frame.patient_id) - trained_patients(frame, local_data(frame, group="patient_id")) == held - {min(held)}


def test_in_an_update_a_new_visit_joins_its_patient_and_a_parted_group_is_refused():
    frame = visits(40)
    first = local_data(frame[::2], group="patient_id")
    renamed = frame.assign(patient_id="Q" + frame.patient_id)  # which would draw other lots
    later = local_data(renamed, first.split, group="patient_id")
    assert {name[1:] for name in trained_patients(renamed, later)} == set(frame.patient_id[2 * (first.sources - 2)])
    with pytest.raises(hmr.InputError, match="--new-run"):
        local_data(frame, local_data(frame).split, group="patient_id")


def test_a_private_run_holds_back_whole_groups_and_does_not_name_the_column(monkeypatch):
    sizes, counts = [], mode.held_back_counts
    monkeypatch.setattr(mode, "held_back_counts", lambda *given: sizes.append(len(given[2])) or counts(*given))
    declared = {"bounds": dict.fromkeys("abc", (-4, 4)), "group": "patient_id"}
    simulate([visits(20, 53)], model=None, private=True, epsilon=8, **declared)
    assert sizes[0] > 0 and sizes[0] % 53 == 0
    assert b"patient" not in agree_privately([prepare(visits(), **declared).private.describe()]).to_bytes()


def test_a_split_keeps_a_group_out_of_the_test_file_or_in_it():
    visits().to_csv("all.csv", index=False)
    *parties, test = split(Path("all.csv"), Path("out"), Reading(), 2, [], None, 0, 0.3, 0, [], "patient_id")
    patients = [set(pd.read_csv(path).patient_id) for path, _, _ in (*parties, test)]
    assert patients[2] and not patients[2] & (patients[0] | patients[1])


@pytest.mark.parametrize(
    ("frame", "settings", "warned"),
    [
        (visits(), {}, True),
        (visits(), {"ignore": ["patient_id"]}, True),
        (visits().assign(patient_id=np.arange(600) // 8), {}, True),
        (visits().rename(columns={"patient_id": "Subject"}), {}, True),
        (visits(), {"policy": {"private": True}, "bounds": {"a": (-4, 4)}}, True),
        (visits(), {"group": "patient_id"}, False),
        (visits(each=1), {}, False),
        (visits(each=1).assign(ward_id=np.arange(100) % 12), {}, False),
    ],
)
def test_an_identifier_that_repeats_brings_a_warning(frame, settings, warned):
    prepare(frame, notes := [], **settings).read_ahead()
    assert sum("--group" in note for note in notes) == warned


def test_a_misspelt_group_is_an_error_and_rows_with_none_stand_alone():
    with pytest.raises(hmr.InputError, match="no column 'patient', which --group names"):
        prepare(visits(), group="patient").read_ahead()
    frame = visits().assign(patient_id="")
    np.testing.assert_equal(
        local_data(frame, group="patient_id").sources, local_data(frame, ignore=["patient_id"]).sources
    )


def test_an_index_that_is_not_read_and_groups_that_leave_nothing_held_back_are_named():
    frame = visits(20).assign(site="one").set_index("patient_id")
    with pytest.warns(UserWarning, match="index 'patient_id' is not read|no group is held back") as said:
        hmr.run([frame], group="site", model="logistic", strategy="paper", budget=0, transport="in-process")
    assert len(said) == 2

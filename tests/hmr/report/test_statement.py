"""What a privacy officer is shown: `--check`, its statement, and `hmr review`."""

import json
from pathlib import Path

import pandas as pd
import pytest

import hmr
from hmr.report import statement
from hmr_common.protocol.disclosures.catalogue import DISCLOSURES, allowed
from hmr_common.protocol.disclosures.concerns import Concern
from hmr_common.protocol.disclosures.terms import Terms
from hmr_common.protocol.disclosures.wording import risks
from hmr_common.protocol.run_settings import RunSettings
from hmr_common.schema import ColumnProfile, Profile
from hmr_common.settings import PartySettings, Policy, read_toml
from hmr_party.methods import declared_by
from tests.support.data import simulate, sql, three, write
from tests.support.processes import command, invoke
from tests.support.wards import text_of

LOOSE = {"joint": True, "class_counts": True, "rows_in_model": True, "clients": ["app", "analyst"]}
LIMITS = {"max_rows": 7, "never_classes": ["rare"], "consent_column": "agreed", "review": True, "receivers": ["south"]}
EVERYTHING = RunSettings(budget=30, joint=True)


def terms(run=EVERYTHING, table=True, name="north", **party):
    return Terms(run, PartySettings(name=name, data=Path("north.csv"), **party), table, declared_by(run))


def profile(columns=3, classes=2):
    names = [f"blood pressure at visit {number}" for number in range(columns)]
    used = tuple(ColumnProfile(name=name, type="number") for name in names)
    labels = tuple(f"class number {number}" for number in range(classes))
    return Profile(
        party="north", rows=900, classes=labels, label="y", layout=(*names, *map(str, range(99))), columns=used
    )


def said(*arguments):
    return invoke(*arguments).stdout


@pytest.mark.parametrize(
    "each",
    [
        terms(policy=LOOSE | LIMITS, class_weight="balanced", group="person", types={"note": "prose"}),
        terms(table=False, encoder="a/b", policy=LOOSE),
        terms(RunSettings(strategy="paper", budget=0, holdout=0)),
        terms(RunSettings(private=True, epsilon=1, joint=True), policy={"joint": True}),
    ],
)
def test_it_has_every_kind_that_may_leave_in_under_a_thousand_words(each):
    text = text_of(
        statement.render(
            [(each, profile(columns=800, classes=77))], list(map(str, range(99))), is_assumed=True, on_one_machine=True
        )
    )
    assert len(text.split()) < 1000
    for kind in DISCLOSURES:
        assert kind.in_plain_words(each) in text if kind in allowed(each) else kind.in_plain_words(each) not in text
    levels = [risk.level for risk in risks(each)]
    assert levels == sorted(levels, key=["high", "medium", "low"].index)
    assert ("differentially private" in text) == each.run.private
    assert ("No record is sent" in text) == (not each.sends_rows)


@pytest.mark.parametrize(
    "concern",
    [Concern.ALL_RECORDS, Concern.RECORDS, Concern.JOINT, Concern.ANSWERS, Concern.COMPARISONS],
)
def test_the_setting_that_is_named_removes_the_risk(concern):
    Path("policy.toml").write_text(concern.value.remedy.strip("`"))
    stricter = terms(policy=Policy(**LOOSE | read_toml(Path("policy.toml"))))
    assert concern in {risk.concern for risk in risks(terms(policy=LOOSE))}
    if concern is Concern.JOINT:
        with pytest.raises(hmr.InputError, match="consent"):
            stricter.run.check_joint(stricter.policy, 3)
    else:
        assert concern not in {risk.concern for risk in risks(stricter)}


def test_a_large_epsilon_is_not_called_a_low_risk():
    def page(epsilon):
        return text_of(statement.render([(terms(RunSettings(private=True, epsilon=epsilon)), profile())]))

    assert "low Statistics with noise" in page(3)
    assert "about 20 times" in page(3)
    assert "medium Statistics with noise" in page(10)
    assert "about 22,000 times" in page(10)


def test_the_command_writes_the_real_columns_and_limits_for_each_party():
    frames = {name: frame.rename(columns={"a": "<i>age</i>"}).assign(secret=1) for name, frame in three().items()}
    write(frames)
    parties = "".join(f'[[party]]\ndata = "{name}.csv"\n' for name in frames)
    Path("run.toml").write_text(f'ignore = ["secret"]\nlabel = "label"\n{parties}policy = {{ max_rows = 4 }}\n')
    shown = command("run", "run.toml", "--check", "--statement", "s.html").stdout
    assert shown.index("(high risk)") < shown.index("(medium risk)") < shown.index("(low risk)")
    pages = {path.name: path.read_text() for path in Path().glob("*.html")}
    assert set(pages) == {"s.html", "s-north.html", "s-south.html", "s-east.html"}
    assert not any(word in text for text in (shown, *pages.values()) for word in ("pixel", "image", "embedding"))
    east = text_of(pages["s-east.html"])
    assert "Columns that are used: <i>age</i> b c Columns of which only the name leaves: secret" in east
    assert all(
        text in east
        for text in ("at most 4 of its own", "charlie foxtrot", "80 records", "other parties: north south", "Signature")
    )
    assert "at most 4" not in pages["s-north.html"]
    assert "This differs between the parties" in pages["s.html"]
    assert "<i>" not in pages["s.html"]
    assert not Path("hmr-out").exists()
    assert "goes with --check" in command("run", "run.toml", "--statement", "t.html", status=2).stderr


def test_a_party_writes_its_statement_while_the_scheduler_is_down():
    write(three())
    command("init", "fed", "--scheduler", "127.0.0.1:1", "--party", "north", "--party", "south")
    flags = "--check", "--statement", "s.html", "--allow-joint"
    command("party", "fed/invitations/north.invite", "north.csv", *flags, status=1)
    text = text_of(Path("s.html").read_text())
    assert all(
        each in text for each in ("What may leave north", "settings are assumed", "Masked sums for training together")
    )


def test_review_shows_the_record_and_takes_a_runs_folder():
    days = pd.date_range("2020-01-01", periods=80).strftime("%Y-%m-%d")
    frames = {name: f.assign(seen=days, site=["ward A", "ward B"] * 40).round(3) for name, f in three().items()}
    run = {"strategy": "paper", "model": "linear", "label": "label", "budget": 8, "deadline": 0.5, "out": "out"}
    simulate(write(frames), policy={"review": True}, **run)
    waiting = json.loads(said("review", "out", "--json"))
    assert len({row["party"] for row in waiting}) > 1
    for row in waiting:
        line = pd.read_csv(f"{row['party']}.csv").iloc[int(row["source"]) - 2]
        assert row["label"] == line["label"]
        assert row["record"] == {
            name: f"{cell:g}" if name in "abc" else cell for name, cell in line.drop("label").items()
        }
    first, last = waiting[0], waiting[-1]
    assert all(text in said("review", "out") for text in (f"Entry {first['decide_as']}:", *first["record"].values()))
    with pytest.raises(hmr.InputError, match="say whose entry"):
        said("review", "out", "--approve", 1)
    with pytest.raises(hmr.InputError, match="no entry 99"):
        said("review", "out", "--decline", first["decide_as"], "--approve", f"{last['party']}:99")
    assert json.loads(said("review", "out", "--json")) == waiting
    folder = Path("out/parties", last["party"])
    assert json.loads(said("review", "out", "--json", "--decline", first["decide_as"])) == waiting[1:]
    own = json.loads(said("review", folder, "--json"))
    said("review", folder, *(word for row in own for word in ("--approve", row["id"])))
    assert last["record"]["seen"] not in str(sql(folder / "state.db", "SELECT * FROM kept"))

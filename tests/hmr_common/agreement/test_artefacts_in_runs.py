"""Artefacts and converted columns in whole runs."""

from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import hmr
from hmr_party.state.database import open_state
from hmr_party.state.stores import PartyStore, RunStore
from tests.support.data import result, ring, simulate, three, write
from tests.support.processes import command


def flawed():
    frames = three(rows=20)
    frames["south"]["c"] *= 1000
    frames["east"]["b"] = np.nan
    return frames


def kept(party):
    with closing(open_state(Path("out/parties", party))) as database:
        artefacts = RunStore(database, PartyStore(database).last_board.run).artefacts
    return [(artefact.column, artefact.kind, artefact.parties) for artefact in artefacts]


def test_the_check_the_run_and_the_report_name_each_artefact_once():
    files = write(flawed())
    for flags in (["--check"], ["--budget", 0, "--out", "out"]):
        warnings = command("run", *files, "--model", "logistic", *flags).stderr
        assert warnings.count("Column 'b' is empty") == warnings.count("larger at 'south'") == 1
    assert [(a["column"], a["kind"]) for a in result("out")["artefacts"]] == [("b", "empty"), ("c", "scale")]
    assert "may not hold for new rows" in Path("out/report.html").read_text()


def test_a_stored_run_without_artefacts_finds_them_and_its_policy_may_still_change():
    files, expected = write(flawed()), [("b", "empty", ("east",)), ("c", "scale", ("south",))]
    simulate(files, budget=0, out="out")
    assert kept("north") == expected
    with closing(open_state(Path("out/parties/north"))) as database:
        RunStore(database, PartyStore(database).last_board.run).artefacts = None
    simulate(files, budget=1, out="out")
    assert kept("north") == expected
    simulate(files, budget=2, out="out", policy={"min_summary_rows": 500})


@pytest.mark.parametrize("picks", [False, True])
def test_a_trained_model_gets_its_own_names_and_units(picks):
    own = ring(rows=20).rename(columns={"a": "mm"}).assign(mm=lambda frame: frame.mm * 1000)
    steps = [make_column_transformer(("passthrough", ["b", "mm"]))] if picks else []
    model = make_pipeline(*steps, LogisticRegression(max_iter=2000)).fit(own.drop(columns="label"), own.label)
    party = hmr.Party(own, model=model, rename={"mm": "a"}, scale={"mm": 0.001})
    run = simulate([party], budget=0)
    assert run.summary["parties"][0]["stand_in_agreement"] is None
    agreeing = run.model.predict(ring(rows=20).drop(columns="label")) == model.predict(own.drop(columns="label"))
    assert agreeing.mean() > 0.9

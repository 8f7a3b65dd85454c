import csv
import io
import json
import shutil
from contextlib import closing
from pathlib import Path

import pytest

import hmr
from hmr.audit import audit
from hmr_party.state.database import open_state
from hmr_party.state.disclosure_log import DisclosureLog
from hmr_party.state.entries import Sent, read_entry
from tests.support.data import simulate, sql, three, write
from tests.support.processes import command

NORTH, LEDGER = "out/parties/north/state.db", "out/scheduler/ledger.db"


def rewrite(change):
    """A forger who knows the format, and mends the chain."""
    log = DisclosureLog(open_state(Path(NORTH).parent))
    kept = change([entry.as_stored() for entry in log.entries()])
    log.database.query("DELETE FROM log")
    log.database.put("head", {})
    for entry in kept:
        log.add(read_entry(json.dumps({key: value for key, value in entry.items() if key != "number"})))
    log.database.close()


def add_to_log(entry):
    with closing(open_state(Path(NORTH).parent)) as database:
        DisclosureLog(database).add(entry)


TAMPERINGS = {
    "an edited entry": lambda: sql(NORTH, "UPDATE log SET entry = replace(entry, 'source', 'sauce')"),
    "a missing entry": lambda: sql(NORTH, "DELETE FROM log WHERE number = 2"),
    "a missing last entry": lambda: sql(NORTH, "DELETE FROM log WHERE number = (SELECT max(number) FROM log)"),
    "a rechained edit": lambda: rewrite(lambda old: [entry | {"source": "1"} for entry in old]),
    "a rechained removal": lambda: rewrite(lambda old: [entry for entry in old if entry["kind"] != "sent"]),
    "a chained extra entry": lambda: rewrite(lambda old: [*old, old[0]]),
    "a chained entry that is not whole": lambda: add_to_log(Sent.model_construct(exchange="x")),
    "a missing grant": lambda: sql(LEDGER, "DELETE FROM grants WHERE rowid = 1"),
    "an edited grant": lambda: sql(LEDGER, "UPDATE grants SET receivers = '[\"x\"]' WHERE rowid = 1"),
    "an extra grant": lambda: sql(
        LEDGER, "INSERT INTO grants SELECT 'x', run, 0, sender, receivers, '', '' FROM grants LIMIT 1"
    ),
    "a missing party": lambda: shutil.rmtree("out/parties/east"),
    "a missing ledger": lambda: shutil.rmtree("out/scheduler"),
}


@pytest.mark.parametrize("tampering", TAMPERINGS)
def test_the_audit_fails_on(paper_run, tampering):
    shutil.copytree(paper_run.out, "out")
    assert not audit([Path("out")]).faults
    TAMPERINGS[tampering]()
    assert audit([Path("out")]).faults


def test_the_audit_names_each_source_line_for_a_person_as_csv_and_as_json():
    parties = {name: frame.replace("alpha", "=alpha()") for name, frame in three().items()}
    simulate(write(parties), budget=12, strategy="paper", out="out")
    assert "The logs and the ledger agree" in command("audit", "out").stdout
    (north,) = json.loads(command("audit", "out/parties/north", "--json").stdout)["parties"]
    sent, lines = (
        [entry for entry in north["entries"] if entry["kind"] == "sent"],
        Path("north.csv").read_text().splitlines(),
    )
    assert all(lines[int(entry["source"]) - 1].endswith(entry["y"]) for entry in sent)
    table = list(csv.DictReader(io.StringIO(command("audit", "out/parties/north", "--csv").stdout)))
    assert {row["y"] for row in table if row["kind"] == "sent"} == {"'=alpha()", "delta"}
    TAMPERINGS["an edited entry"]()
    assert "has been edited" in command("audit", "out/parties/north", status=1).stderr
    with pytest.raises(hmr.InputError, match="not intact"):
        simulate(write(parties), budget=20, strategy="paper", out="out")

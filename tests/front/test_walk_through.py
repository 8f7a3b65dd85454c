"""The commands of docs/walk-through.md, on loopback. The services of one listing run together."""

import json
import re
import shlex
import shutil
from pathlib import Path

import pandas as pd

import hmr
from tests.support.data import ROOT, command, result
from tests.support.hosts import free_addresses, succeed


def test_from_invitation_to_deployed_model_to_the_second_month(shared, processes):
    shutil.copy(shared / "penguins" / "penguins.csv", ".")
    hub, enrolment = free_addresses(2)
    page = (ROOT / "docs" / "walk-through.md").read_text().replace("hub.example:7400", f"{hub} --enrolment {enrolment}")
    for listing in re.findall(r"```sh\n(.*?)```", page, re.DOTALL):
        lines = [shlex.split(line, comments=True)[1:] for line in listing.splitlines()]
        if lines[0][0] == "scheduler":
            succeed(*[processes.hmr(*words) for words in lines])
        else:
            for words in lines:
                command(*words)
    assert (pd.read_csv("predictions.csv")["label"] == pd.read_csv("islands/test.csv")["species"]).mean() > 0.9
    changes = result("hmr-dream")["changes"]
    assert [changes[key] for key in ("joined", "departed", "retrained")] == [["torgersen"], ["biscoe"], []]
    assert changes["dropped_classes"] == ["Gentoo"]
    assert "Gentoo" in hmr.load("hmr-dream/versions/model-1.hmr").classes_
    assert json.loads(Path("fed/receipts/biscoe.json").read_text())["sender"] == "biscoe"

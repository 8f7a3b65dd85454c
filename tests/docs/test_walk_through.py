"""The commands of docs/walk-through.md, in a shell on loopback. The services of one listing run together."""

import json
import re
import shutil
from pathlib import Path

import pandas as pd

import hmr
from tests.support.clinic import client_of
from tests.support.data import ROOT, result
from tests.support.hosts import free_addresses, require
from tests.support.processes import succeed


def test_from_a_database_to_a_served_answer_to_the_second_month(shared, processes):
    require("curl")
    shutil.copy(shared / "penguins" / "penguins.csv", ".")
    Path("examples").symlink_to(ROOT / "examples")
    hub, enrolment, served = free_addresses(3)
    page = (ROOT / "docs" / "walk-through.md").read_text().replace("hub.example:7400", f"{hub} --enrolment {enrolment}")
    answers = []
    for listing in re.findall(r"```sh\n(.*?)```", page.replace("127.0.0.1:8000", served), re.DOTALL):
        if listing.startswith("hmr scheduler"):
            succeed(*[processes.start(["sh", "-c", line]) for line in listing.replace("\\\n", "").splitlines()])
        elif listing.startswith("hmr serve"):
            client_of(processes.start(["sh", "-c", listing])).close()
        else:
            succeed(done := processes.start(["sh", "-ec", listing]))
            answers += [json.loads(done.output())] if listing.startswith("curl") else []
    predictions, test = pd.read_csv("predictions.csv"), pd.read_csv("islands/test.csv")
    assert (predictions["label"] == test["species"][predictions["id"]]).mean() > 0.9
    first, (answer,) = hmr.load("hmr-dream/versions/model-1.hmr"), answers
    assert (answer["model"]["digest"], answer["notes"], answer["predictions"][0]["label"]) == (
        first.digest_,
        [],
        "Gentoo",
    )
    changes = result("hmr-dream")["changes"]
    assert [changes[key] for key in ("joined", "departed", "retrained")] == [["torgersen"], ["biscoe"], []]
    assert changes["dropped_classes"] == ["Gentoo"]
    assert "Gentoo" in first.classes_
    assert json.loads(Path("fed/receipts/biscoe.json").read_text())["sender"] == "biscoe"

"""One list says what leaves a party. It is held to the wire contract, to real traffic, and to what users see."""

import csv
import io
import json
import os
import pty
import shutil
import subprocess
import sys
from collections import Counter, defaultdict
from contextlib import closing, suppress
from pathlib import Path

import pytest

import hmr
from hmr.audit import audit
from hmr.cli import leaving, showing
from hmr.local.in_process import InProcess
from hmr.local.job import make_job
from hmr.local.progress import Watcher
from hmr.local.repeats import order_of
from hmr_common.agreement.schemas import agree
from hmr_common.model.parts import Manifest, Published
from hmr_common.protocol.disclosures.carried import field_names, kinds_in
from hmr_common.protocol.disclosures.catalogue import (
    DISCLOSURES,
    FROM_THE_SCHEDULER,
    MEMBERS,
    NEVER_SENT,
    SCHEDULER,
    allowed,
)
from hmr_common.records import Record, digest
from hmr_common.storage import files
from hmr_common.stubs import hmr_pb2 as pb
from hmr_party.methods.paper.method import Paper
from hmr_party.ordinary.method import Step
from hmr_party.run.context import Context
from hmr_party.state.entries import kinds_left
from hmr_party.state.erasure import erase
from tests.support.data import ring, simulate, sql, three, write
from tests.support.joint import sites
from tests.support.processes import invoke
from tests.support.released import unpack
from tests.support.results import typed

QUICK = {"steps": 3, "example_steps": 3, "tree_rounds": 2, "systematic": 0}
NORTH = Path("out/parties/north")


def said(*arguments):
    done = invoke(*arguments)
    assert done.exit_code == 0, done.output
    return done.stdout


def test_every_field_of_the_wire_and_of_a_manifest_is_listed_once():
    messages = pb.DESCRIPTOR.message_types_by_name.values()
    fields = [field.full_name.removeprefix("hmr.v1.") for message in messages for field in message.fields]
    fields += [f"Manifest.{name}" for name in Manifest.model_fields]
    tables = [*(kind.fields for kind in DISCLOSURES), FROM_THE_SCHEDULER, NEVER_SENT]
    assert Counter(name for table in tables for name in field_names(table)) == Counter(fields)


class Tap:
    def __init__(self, world, link, caller, callee):
        self._world, self._link, self._caller, self._callee = world, link, caller, callee

    def __getattr__(self, method):
        def call(*arguments):
            for message in arguments:
                self._world.saw(self._caller, self._callee, message)
            reply = getattr(self._link, method)(*arguments)
            if self._callee != "scheduler":
                self._world.saw(self._callee, self._caller, reply)
            if method == "get_part":
                self._world.fetched.add(arguments[0])
                enclosed = self._world.parties[self._callee].runner.context.enclosed.get(arguments[0], ())
                self._world.enclosed |= set(map(digest, enclosed))
            return reply

        return call


class Watched(InProcess):
    """Notes which kinds cross each link, and which of them their sender had not yet logged."""

    def __init__(self, settings):
        bent = {name: frame.drop(columns="ward") for name, frame in sites().items()}  # so that a joint model is kept
        paths = write(bent if settings.get("joint") else three(rows=30))
        self.job = make_job([{"data": path} for path in paths], {"model": "logistic"} | settings)
        super().__init__(self.job, Watcher())
        self.crossed, self.unlogged = defaultdict(set), set()
        self.fetched, self.enclosed, self.named = set(), set(), set()

    def scheduler_link(self, caller):
        return Tap(self, super().scheduler_link(caller), caller, "scheduler")

    def peer_link(self, caller, name):
        return Tap(self, super().peer_link(caller, name), caller, name)

    def saw(self, sender, receiver, message):
        if isinstance(message, bytes):
            with suppress(hmr.InputError):  # a part of any other kind must be one that a manifest names
                message = Manifest.from_bytes(message, "a part")
                sender = message.party  # a peer may relay it
                self.named |= Published.load(message, self.parties[sender].parts).parts
        if isinstance(message, Record):
            kinds = kinds_in(message)
            self.crossed[sender, receiver] |= kinds
            # A party learns which run to log under from its first call, and logs a grant once it has it.
            self.unlogged |= kinds - kinds_left(self.parties[sender].log.entries()) - {"contact", "grants"}

    def unlisted(self):
        terms = {each.party.name: each for each in self.job.terms(agree(self.profiles()))}
        with closing(self):
            self.run(Path("out"), order_of(self.job))
        found = (self.fetched | self.enclosed) - self.named
        for (sender, receiver), kinds in self.crossed.items():
            to_scheduler = (SCHEDULER, MEMBERS)
            listed = allowed(terms[sender])
            found |= kinds - {kind.key for kind in listed if (kind.to in to_scheduler) == (receiver == "scheduler")}
        return found


ALWAYS = {"contact", "profile", "model", "tally", "missed"}
HELD_BACK, SENDING, TUNED = (
    {"held_back", "comparisons", "bands"},
    {"rows", "grants"},
    {"embedding", "gate", "sums"},
)
RUNS = {
    "least": ({"strategy": "paper", "budget": 0, "holdout": 0, "policy": {"epsilon": 1}}, ALWAYS),
    "paper": ({"strategy": "paper", "budget": 3}, ALWAYS | HELD_BACK | SENDING | {"sizes"}),
    "most": (
        {"budget": 4, "class_weight": "balanced", "publish_every": 1, "tuning": QUICK}
        | {"holdout": 0.4, "policy": {"class_counts": True, "min_summary_rows": 5}},
        ALWAYS | HELD_BACK | SENDING | TUNED | {"sizes", "sketch", "proposal", "class_weights", "class_counts"},
    ),
    "joint": (
        {"joint": True, "holdout": 0, "tuning": QUICK | {"joint_rounds": 36, "joint_units": 16}}
        | {"policy": {"min_summary_rows": 5, "min_joint_rows": 10}},
        ALWAYS | TUNED | {"sizes", "sketch", "offer", "shares", "joint"},
    ),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", RUNS)
def test_what_crosses_was_listed_and_logged_and_nothing_else_is(name):
    settings, expected = RUNS[name]
    world = Watched(settings)
    assert not world.unlisted()
    assert not world.unlogged
    assert len(world.enclosed) >= 2 * len(world.parties)  # at least the base and the columns of each
    assert set().union(*world.crossed.values()) == expected
    found = audit([Path("out")])
    assert not found.faults
    assert kinds_left(entry for party in found.parties for entry in party.entries) == expected


def test_the_watch_catches_a_party_that_gives_more_than_is_listed(monkeypatch):
    monkeypatch.setattr(Paper, "steps", lambda _: dict.fromkeys(("learn", "settle"), Step(sums=lambda *_: (1.5,))))
    monkeypatch.setattr(Context, "check_declared", lambda context, kinds: None)
    assert Watched({"strategy": "paper", "budget": 2}).unlisted() == {"sums"}


@pytest.mark.filterwarnings("ignore")
def test_a_policys_epsilon_in_an_ordinary_run_withholds_only_sketches_and_sizes():
    def left(policy):
        found = simulate(budget=4, tuning=QUICK, policy=policy).summary
        assert {party["epsilon"] for party in found["parties"]} == {None}
        return {kind["kind"] for kind in found["left"]}

    usual = left({})
    assert usual > {"sketch", "sizes", "rows"}
    assert left({"epsilon": 1}) == usual - {"sketch", "sizes"}


def test_check_says_once_what_is_true_of_all_and_names_the_party_that_differs(capsys):
    parties = [{"data": path} for path in write(three())]
    parties[0]["policy"] = {"receivers": ["south"], "max_rows": 3, "clients": ["app"]}
    parties[2]["policy"] = {"max_rows": 0}
    job = make_job(parties, {"budget": 7})
    leaving.show_allowed(job.terms(agree(InProcess(job, Watcher()).profiles())))
    _, north, south, model, answers, *rest = capsys.readouterr().out.split("\n\n")
    assert "from north" in north
    assert "To 'south' (at most 7 records from all the parties together" in north
    assert "at most 3 of its own" in north
    assert "from south" in south
    assert "To any other party" in south
    assert "from each party" in model
    assert "column averages" in model
    assert "To the clients 'app'" in answers
    assert not any("Single records" in each for each in rest)


def test_totals_over_all_runs_stand_beside_this_runs(capsys):
    first = simulate(write(three()), budget=6, strategy="paper", out="out")
    second = simulate(write(three()), budget=4, strategy="paper", out="out", seed=1, new_run=True)
    now = {(step["sender"], step["source"]) for step in second.trace if step["receivers"]}
    ever = now | {(step["sender"], step["source"]) for step in first.trace if step["receivers"]}
    assert len(ever) > len(now)
    assert (second.summary["rows_disclosed"], second.summary["rows_disclosed_all_runs"]) == (len(now), len(ever))
    by_party = Counter(sender for sender, _ in ever)
    assert Counter({party["name"]: party["rows_sent_all_runs"] for party in second.summary["parties"]}) == by_party
    assert f"{len(ever)} over all runs" in second.report
    assert "column means and spreads" in second.report
    assert "gates" not in [kind["name"] for kind in second.summary["left"]]
    showing.show_result(typed(second.summary), Path("out"))
    assert f"Over all runs: {len(ever)} rows" in capsys.readouterr().out
    assert f"{len(ever)} distinct rows left over all runs, and {len(now)} in the latest" in said("audit", "out")
    found = json.loads(said("audit", "out", "--json"))
    assert (found["rows_disclosed_latest_run"], found["rows_disclosed"]) == (len(now), len(ever))
    table = list(csv.DictReader(io.StringIO(said("audit", "out", "--csv"))))
    assert Counter({row["party"]: int(row["rows_in_all_runs"]) for row in table}) == by_party
    sent = [row for row in table if row["kind"] == "sent"]
    assert all(f" to {row['receivers']}, margin" in row["what"] for row in sent)
    assert {name for row in sent for name in row["receivers"].split(", ")} <= set(three())


def test_a_run_of_the_first_release_is_listed_as_far_as_its_logs_tell():
    unpack(1)
    runs = [
        path.parent.parent for path in Path().glob("*/scheduler/ledger.db") if (path.parents[1] / "parties").exists()
    ]
    logged = [
        run for out in runs for party in json.loads(said("audit", out, "--json"))["parties"] for run in party["runs"]
    ]
    assert {kind["kind"] for run in logged for kind in run["left"]} >= {"rows", "model", "head"}
    assert not any(run["left_complete"] for run in logged)
    assert "an earlier release logged only" in said("audit", runs[0])


def held(folder):
    return Counter(row[0] for row in sql(folder / "state.db", "SELECT sender FROM examples WHERE content NOT NULL"))


def test_erase_takes_one_senders_examples_from_all_runs_and_leaves_a_receipt():
    settings = {"budget": 9, "strategy": "paper", "out": "out"}
    simulate(write(three()), **settings)
    simulate(write(three()), **settings, seed=1, new_run=True)
    before = held(NORTH)
    assert before["south"]
    assert before["east"]
    salts = [
        pb.Example.FromString(content).salt.encode()
        for (content,) in sql(NORTH / "state.db", "SELECT content FROM examples WHERE sender = 'south'")
    ]
    with pytest.raises(hmr.InputError, match="never received an example from 'suoth'; its senders are 'east', 'south'"):
        erase(NORTH, "suoth")
    assert list(NORTH.glob("checkpoints/*"))
    said("erase", NORTH, "--from", "south")
    assert held(NORTH) == before - Counter(south=before["south"])
    assert not list(NORTH.glob("checkpoints/*"))
    assert not any(salt in path.read_bytes() for path in NORTH.glob("state.db*") for salt in salts)
    assert f"{before['south']} received example(s) from south" in said("audit", "out")
    assert simulate(write(three()), **settings | {"budget": 11}, seed=1).trace
    assert not audit([Path("out")]).faults


def test_erase_waits_for_a_local_run(paper_run, monkeypatch):
    shutil.copytree(paper_run.out, "out")
    before, owning = held(NORTH), files.owning
    monkeypatch.setattr(files, "owning", lambda folder: owning(folder, patience=0.05))
    with owning(Path("out")):
        monkeypatch.chdir(NORTH)
        with pytest.raises(hmr.InputError, match=r"another HMR process is using .*out; stop it"):
            erase(Path())
        assert held(Path()) == before


def on_a_terminal(*arguments):
    ours, theirs = pty.openpty()
    line = [sys.executable, "-m", "hmr", *arguments]
    with subprocess.Popen(line, stdout=theirs, stderr=theirs, env=os.environ | {"TERM": "dumb"}):
        os.close(theirs)
        shown = b""
        with suppress(OSError):  # how a terminal says that its last writer has gone
            while chunk := os.read(ours, 65536):
                shown += chunk
    os.close(ours)
    return shown.decode()


def test_escape_codes_in_a_label_reach_a_pipe_and_never_a_terminal():
    title = "\x1b]0;title\x07"
    parties = {name: frame.assign(label=title + frame["label"]) for name, frame in three().items()}
    simulate(write(parties), encoding="utf-8", budget=3, strategy="paper", out="out")
    write({"new": ring(rows=1).drop(columns="label")})
    for arguments in (("audit", "out", "--csv"), ("predict", "out/model.hmr", "new.csv", "--probabilities")):
        assert title in said(*arguments)
        shown = on_a_terminal(*arguments)
        assert "\\x1b]0;title\\x07" in shown
        assert "\x1b]" not in shown
    for arguments in (("--debug", "audit", title), ("erase", "out", title)):
        shown = on_a_terminal(*arguments)
        assert "title" in shown
        assert "\x1b]" not in shown
    with pytest.warns(UserWarning, match=r"\\x1b"):
        Watcher().note(title)

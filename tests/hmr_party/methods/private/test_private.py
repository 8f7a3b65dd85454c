"""Private runs: every byte that leaves, the noise, the ledger of epsilon, and what is refused."""

import json
import shutil
from contextlib import closing, suppress
from functools import partial
from itertools import cycle
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from scipy.stats import norm
from sklearn.metrics import roc_auc_score

import hmr
from hmr import recovery
from hmr.audit import audit
from hmr.local.in_process import InProcess
from hmr.local.job import make_job
from hmr.local.progress import Watcher
from hmr_common import logs
from hmr_common.errors import HmrError, Refused, Unreachable
from hmr_common.net.wire import to_wire
from hmr_common.protocol.messages import SyncRequest, Task
from hmr_common.protocol.run_settings import RunSettings
from hmr_common.records import Record
from hmr_common.stubs import hmr_pb2 as pb
from hmr_party.masked_sums import rounds
from hmr_party.methods.private import gradients, measuring
from hmr_party.party import Participant
from hmr_party.policy import noise
from hmr_party.state.entries import Noised, NoisedGradient, kinds_left, privacy_spent
from hmr_server.orders import Order
from hmr_server.scheduler import Scheduler
from tests.support.data import result, ring, stripes, three, write
from tests.support.encoders import tiny_text
from tests.support.odd_rows import FORMATS, usual_rows
from tests.support.processes import command, invoke
from tests.support.wards import ward

BOUNDS = dict.fromkeys("abc", (-5, 5))
PRIVATE = {"private": True, "epsilon": 3, "bounds": BOUNDS}
OUT = Path("out")
IN_PRIVATE_RUNS = {"declared", "release", "noised_counts", "tally", "contact"}
pytestmark = pytest.mark.filterwarnings("ignore")


def run(parties=None, **settings):
    return hmr.run(parties or write(three(rows=200)), **{"transport": "in-process"} | PRIVATE | settings)


def spent(name="north"):
    return privacy_spent(audit([OUT / "parties" / name]).parties[0].entries)


class Tap:
    def __init__(self, link, kept):
        self._link, self._kept = link, kept

    def __getattr__(self, method):
        def call(*arguments):
            self._keep(method, *arguments)
            reply = getattr(self._link, method)(*arguments)
            self._keep(reply)
            return reply

        return call

    def _keep(self, *values):
        for value in values:
            if isinstance(value, Record):
                value = to_wire(value, getattr(pb, type(value).__name__)).SerializeToString(deterministic=True)
            self._kept.append(value)


class World(InProcess):
    """Keeps every call and every reply, as it would be on the wire. The scheduler's clock stands still."""

    def __init__(self, paths, run=None, **settings):
        job = make_job([path if isinstance(path, dict) else {"data": path} for path in paths], settings)
        super().__init__(job, Watcher())
        self.wire, self.settings = [], run or job.settings
        self.profiles()

    def scheduler_link(self, caller):
        return Tap(super().scheduler_link(caller), self.wire)

    def peer_link(self, caller, name):
        return Tap(super().peer_link(caller, name), self.wire)

    def start(self, out=OUT):
        (out / "scheduler").mkdir(parents=True, exist_ok=True)
        self.scheduler = Scheduler(out / "scheduler", Order(self.settings, list(self.prepared)), clock=lambda: 0.0)
        for name in self.prepared:
            self.start_party(name, out)
        return self

    def until(self, stage="done"):
        for _ in range(30 + 2 * gradients.ROUNDS):
            for party in self.parties.values():
                if self.scheduler.state.run.stage == stage:
                    return self
                with suppress(Unreachable):
                    party.step()
        raise AssertionError(f"the run never reached {stage}")


class Replay:
    """Each noised statistic of the second run is made to come out as in the first.

    That is the condition in the proof: given the same results so far, the next exact statistic moves by at most its
    sensitivity. If the wire is then the same byte for byte, nothing else on it depends on the row.
    """

    def __init__(self, monkeypatch):
        self.first, self.moves, self._replaying = [], [], None
        self._rng, spend = np.random.default_rng(0), noise.Accountant.spend
        monkeypatch.setattr(noise, "with_noise", lambda exact, scale: exact + self._rng.normal(0, scale, exact.shape))
        monkeypatch.setattr(noise.Accountant, "spend", lambda *given: self._spend(spend, *given))
        monkeypatch.setattr(logs, "now", lambda: "2030-01-01T00:00:00")
        monkeypatch.setattr("secrets.token_hex", lambda size: "ab" * size)

    def _spend(self, spend, budget, name, exact, sensitivity, share):
        noised, scale = spend(budget, name, exact, sensitivity, share)
        if self._replaying is None:
            self.first.append((name, exact, noised.copy()))
            return noised, scale
        first_name, before, given = next(self._replaying)
        assert first_name == name
        if name == "counts" and len(exact) > len(before):  # a new label has one row, and keeps its own noise
            new = next(at for at in range(len(exact)) if np.array_equal(np.delete(exact, at), before))
            before, given = np.insert(before, new, 0), np.insert(given, new, noised[new])
        self.moves.append((name, np.linalg.norm(exact - before) / sensitivity))
        return given.copy(), scale

    def wire(self, paths, **settings):
        self._replaying, self.moves = iter(self.first) if self.first else None, []
        shutil.rmtree(OUT, ignore_errors=True)
        with closing(World(paths, **settings).start()) as world:
            return world.until().wire


def clinics():
    frames = {"north": ring((0, 3), 250), "south": ring((1, 4), 60)}
    return write({name: f.assign(ward=np.resize(["x", "y"], len(f)), id=range(len(f))) for name, f in frames.items()})


CLINICS = PRIVATE | {"categories": {"ward": ["x", "y"]}}
ODD_ROWS = [
    b"1,0,0,alpha,x,7",
    b"0.5,0.25,0,alpha,y,7",
    b"1e99,-4e31,77,alpha,y,7",
    b"-9,9,-9,delta,x,7",
    b"1,0,0,zzz,x,7",
    b"1,0,0,\xc3\xa4lpha,x,7",
    b'"1,5",12 kg,,delta,None,seven',
    b"1,0,0,alpha,caf\xe9,7",
    b"1,0,0,,x,7",
    b"1;0;0;alpha;x;7",
    b"a,b,c,zz,ward,id",
]


def with_row(path, content, row):
    header, rest = content.split(b"\n", 1)
    Path(path).write_bytes(b"\n".join([header, row, rest]))


def test_one_row_changes_only_the_noised_statistics_and_those_within_their_sensitivity(monkeypatch):
    replay, paths = Replay(monkeypatch), clinics()
    content, wire = Path(paths[0]).read_bytes(), replay.wire(paths, **CLINICS)
    assert any(isinstance(part, bytes) and b'"covariance"' in part for part in wire)
    moved = set()
    for row in [*ODD_ROWS, *content.splitlines()[1:9]]:  # copies too, of which some are held back
        with_row(paths[0], content, row)
        assert replay.wire(paths, **CLINICS) == wire, row
        assert max(move for _, move in replay.moves) <= 1 + 1e-9, row
        names = {name for name, move in replay.moves if move > 1e-9}
        assert "held back" not in names or len(names) == 1, "only then do the two budgets not add up"
        moved |= names
    assert moved == {"counts", "centre", "spreads", "sums", "radius", "refined", "moments", "held back"}


@pytest.mark.parametrize("name", FORMATS)
def test_that_holds_in_every_format(monkeypatch, name):
    """test_rows_alone.py tries every odd row. Each needs a whole run here, so four stand for the rest."""
    replay, form, rng = Replay(monkeypatch), FORMATS[name], np.random.default_rng(list(name.encode()))
    rows, settings = usual_rows(rng, 120), form.settings | {"private": True, "epsilon": 8}

    def wire(rows):
        shutil.rmtree("data", ignore_errors=True)
        return replay.wire([{"data": form.write(rows, "data"), "name": "north"}, south], **settings)

    south = {"data": form.write(usual_rows(rng, 40), "south"), "name": "south"}
    first = wire(rows)
    assert any(isinstance(part, bytes) and b'"mean"' in part for part in first)
    for place in (0, *rng.permutation(len(form.odd_rows))[:3]):
        odd = form.odd_rows[place]
        assert wire([odd, *rows]) == first, repr(odd)[:200]
        assert max(move for _, move in replay.moves) <= 1 + 1e-9, repr(odd)[:200]


def test_a_declared_class_keeps_its_spelling_whatever_a_row_says(monkeypatch):
    replay, paths = Replay(monkeypatch), clinics()
    settings = CLINICS | {"classes": ["alpha", "bravo", "delta", "echo"], "holdout": 0}
    content, wire = Path(paths[0]).read_bytes(), replay.wire(paths, **settings)
    with_row(paths[0], content, b"1,0,0, ALPHA,X,7")
    assert replay.wire(paths, **settings) == wire
    assert replay.moves[0] == ("counts", 1)


def test_prose_and_images_keep_the_same_bounds(monkeypatch):
    words = {"north": ("aaa", "bbb"), "south": ("ccc", "ddd")}
    texts = {
        name: pd.DataFrame([(f"{word} {word} {n}", word) for word in own for n in range(60)], columns=["say", "label"])
        for name, own in words.items()
    }
    settings = {"private": True, "epsilon": 8, "holdout": 0}
    prose = settings | {"types": {"say": "prose"}, "encoder": tiny_text(Path("encoder"))}
    with monkeypatch.context() as patch:
        replay, paths = Replay(patch), write(texts)
        wire = replay.wire(paths, **prose)
        assert set(hmr.load(OUT / "parties/north").predict(texts["south"])) <= {"aaa", "bbb", "ccc", "ddd"}
        with_row(paths[0], Path(paths[0]).read_bytes(), b"something else entirely,aaa")
        assert replay.wire(paths, **prose) == wire
        assert 0.5 < max(move for name, move in replay.moves if name == "sums") <= 1 + 1e-4
    replay, (x, y) = Replay(monkeypatch), stripes((0, 1), 100)
    np.savez("north.npz", x=x, y=y)
    wire = replay.wire(["north.npz"], **settings)
    assert (hmr.load(OUT / "parties/north").predict(x) == y).mean() > 0.9
    np.savez("north.npz", x=np.concatenate([255 + 0 * x[:1], x]), y=np.append(0, y))
    assert replay.wire(["north.npz"], **settings) == wire
    assert 0.5 < max(move for name, move in replay.moves if name == "sums") <= 1 + 1e-9


def tells_its_rows(monkeypatch):
    describe = Participant.describe
    monkeypatch.setattr(
        Participant, "describe", lambda it: describe(it).but(rows=len(it.prepared.private.declared.labels))
    )


def names_every_label(monkeypatch):
    release = measuring.noised_statistics

    def leaky(x, labels, *rest):
        made = release(x, labels, *rest)
        return made.but(classes=(*made.classes, made.classes[0].but(label=max(labels))))

    monkeypatch.setattr(measuring, "noised_statistics", leaky)


def does_not_clip(monkeypatch):
    monkeypatch.setattr(measuring, "clipped", lambda x, radius: x)


@pytest.mark.parametrize(("leak", "row"), [(tells_its_rows, 0), (names_every_label, 4), (does_not_clip, 3)])
def test_a_leaky_control_is_caught(monkeypatch, leak, row):
    leak(monkeypatch)
    replay, paths = Replay(monkeypatch), clinics()
    wire = replay.wire(paths, **CLINICS, holdout=0)
    with_row(paths[0], Path(paths[0]).read_bytes(), ODD_ROWS[row])
    assert replay.wire(paths, **CLINICS, holdout=0) != wire or max(move for _, move in replay.moves) > 1.5


def test_the_logged_steps_and_the_threshold_meet_epsilon_and_delta():
    run(out=OUT, epsilon=1, policy={"delta": 1e-5})
    (entry,) = audit([OUT / "parties/north"]).parties[0].of_kind(Noised)
    # Gaussian steps compose to one with this ratio of sensitivity to noise, whose delta is known exactly.
    mu = np.linalg.norm([step["sensitivity"] / step["noise"] for step in entry.steps])
    assert 1e-7 < norm.cdf(mu / 2 - 1 / mu) - np.e * norm.cdf(-mu / 2 - 1 / mu) <= 1e-5
    least = measuring.threshold(noise.Accountant(1, 1e-5), declared=False)
    assert norm.sf(least - 1, scale=entry.steps[0]["noise"]) == pytest.approx(1e-5)
    drawn, scale = noise.Accountant(1, 1e-5).spend("zeros", np.zeros(2000), 2.0, 0.25)
    assert drawn.std() == pytest.approx(scale, rel=0.1) and scale == 4 * noise.unit_scale(1, 1e-5)


def test_the_command_says_that_the_run_is_private_and_resumes_for_nothing():
    paths = write(three(rows=300))
    flags = ["run", *paths, "--private", "--epsilon", "3", "--out", "out", *(f"--bounds={c}=-5,5" for c in "abc")]
    checked = " ".join(invoke(*flags, "--check").stdout.split())
    assert "epsilon 3 and delta 1e-06" in checked and "model weights" not in checked and not OUT.exists()
    done = command(*flags)
    assert "warning" not in done.stderr
    for text in (" ".join(done.stdout.split()), Path("out/report.html").read_text()):
        assert "epsilon 3 and delta 1e-06" in text and "are noised" in text
    found, models = result(OUT), {path.read_bytes() for path in OUT.rglob("model.hmr")}
    assert (found["private"], found["epsilon"], found["budget"], found["lacking"]) == (True, 3, 0, [])
    assert len(models) == 1 and found["accuracy"]["final"] > 0.75
    new = ring(seed=1)
    assert (hmr.load(OUT).predict(new) == new["label"]).mean() > 0.8
    assert hmr.load(OUT / "parties/north/site.hmr").predict(new).tolist().count("alpha") > 50
    run(paths, out=OUT)
    assert {path.read_bytes() for path in OUT.rglob("model.hmr")} == models and spent() == (3, 1e-6)
    record = audit([OUT])
    assert not record.faults and kinds_left(record.parties[0].entries) == IN_PRIVATE_RUNS
    assert "Private runs over all runs: epsilon 3" in invoke("audit", "out").stdout


def test_epsilon_adds_up_and_the_stricter_party_has_its_way():
    parties = [hmr.Party(path, policy={"epsilon": 2, "max_epsilon": 5}) for path in write(three(rows=200))[:1]]
    parties += ["south.csv"]
    first = run(parties, out=OUT, test=ring(seed=1)).summary
    assert [party["run_epsilon"] for party in first["parties"]] == [2, 3] and first["measured_on"] == "test"
    model = Path("out/model.hmr").read_bytes()
    assert [party["epsilon"] for party in run(parties, out=OUT, new_run=True).summary["parties"]] == [4, 6]
    assert Path("out/model.hmr").read_bytes() != model
    with pytest.raises(hmr.InputError, match="max_epsilon"):
        run(parties, out=OUT, new_run=True)
    assert (spent()[0], spent("south")[0]) == (4, 6)


def test_a_restart_draws_no_noise_and_a_restore_counts_as_spent(monkeypatch):
    world = partial(World, write(three(rows=200)), **PRIVATE)
    world().start().until("train").close()
    shutil.copytree(OUT / "parties/north", "backup")
    with closing(world().start().until("finish")) as first:
        counts = first.scheduler.status().marks[0].held_back
    with monkeypatch.context() as patch, closing(world().start()) as again:
        patch.setattr(noise, "with_noise", None)
        assert again.until().scheduler.status().marks[-1].held_back == counts
    shutil.rmtree(OUT / "parties/north")
    shutil.copytree("backup", OUT / "parties/north")
    with closing(world().start()) as restored, pytest.raises(HmrError, match="gone backwards"):
        restored.parties["north"].step()
    recovery.recover(OUT / "parties/north")
    with closing(world().start()) as recovered:
        recovered.parties["north"].step()
        assert spent()[0] == 3
        with pytest.raises(HmrError, match="--new-run --again"):
            recovered.until("train")
    assert spent()[0] == 3 and not audit([OUT]).faults


def test_no_peer_gets_a_release_before_the_scheduler_holds_its_cost(monkeypatch):
    with closing(World(write(three(rows=200)), **PRIVATE).start().until("train")) as world:
        north = world.parties["north"]

        def away():
            raise Unreachable("the scheduler is away")

        monkeypatch.setattr(north.contact, "lodge", away)
        with pytest.raises(Unreachable):
            north.step()
        (entry,) = north.log.of_kind(Noised)
        with pytest.raises(Unreachable):
            north.runner.method.part(entry.digest, "south")
        monkeypatch.delattr(north.contact, "lodge")
        north.step()
        assert world.scheduler.ledger.lodged("north").epsilon == 3 and json.loads(
            north.runner.method.part(entry.digest, "south")
        )
        for refused in (
            partial(north.runner.method.receive, "south", None),
            partial(north.runner.method.answer, "app", None, None),
            partial(north.runner.perform, Task(number=9, kind="turn")),
        ):
            with pytest.raises(Refused):
                refused()
        with pytest.raises(Refused, match="must upgrade"):
            world.scheduler.sync("south", SyncRequest())


def test_a_party_that_demands_privacy_tells_an_ordinary_run_nothing():
    with closing(World(write(three()), run=RunSettings(), **PRIVATE).start()) as world:
        with pytest.raises(hmr.InputError, match="demands a private run"):
            world.parties["north"].step()
        with pytest.raises(Unreachable):
            world.parties["north"].describe()
        assert pb.SyncRequest.FromString(world.wire[1]).rows == 0


def test_a_party_that_did_not_demand_it_keeps_the_guarantee_too():
    private = RunSettings(private=True, epsilon=3)
    with closing(World(write(three(rows=200)), run=private, bounds=BOUNDS).start().until()) as world:
        requests = [pb.SyncRequest.FromString(world.wire[at + 1]) for at, it in enumerate(world.wire) if it == "sync"]
        assert {request.rows for request in requests} == {0}
        assert kinds_left(world.parties["north"].log.entries()) == IN_PRIVATE_RUNS


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"budget": 5}, "`budget`"),
        ({"model": "forest"}, "`model`"),
        ({"policy": {"class_counts": True, "rows_in_model": True, "review": True}}, "counts`, `rows_in_model`, `rev"),
        ({"epsilon": None}, "needs `epsilon`"),
        ({"private": False}, "goes with --private"),
        ({"bounds": {}}, "--bounds COL=LOW,HIGH"),
        ({"bounds": {"d": (0, 1)}}, "no column 'd'"),
        ({"epsilon": 0.01}, "no class has enough rows"),
    ],
)
def test_what_cannot_work_is_refused_by_name(settings, named):
    with pytest.raises(hmr.InputError, match=named):
        run(**settings)


def test_the_policy_keeps_rows_out_and_the_party_hears_what_was_left_out():
    frame = pd.concat([ring((0, 1, 2, 3), 150), ring((4,), 2)]).assign(name="someone")
    frame["agreed"] = np.where(frame["label"] == "bravo", "no", "yes")
    with pytest.warns(UserWarning) as heard:
        found = run([frame], policy={"consent_column": "agreed", "never_classes": ["delta"]})
    assert found.summary["parties"][0]["classes"] == ["alpha", "charlie"]
    notes = " ".join(str(warning.message) for warning in heard)
    assert "left out column 'name'" in notes and "left out the rows labelled 'echo'" in notes


def test_categories_dates_gaps_and_a_lacking_column_are_learned_from():
    rng, y = np.random.default_rng(0), np.arange(3000) % 3
    frame = pd.DataFrame({"ward": np.where(y == 0, "Ost", "West"), "label": y})
    frame["seen"] = np.where(y == 1, "2020-03-01", "2024-03-01")
    frame["dose"] = np.where(rng.random(3000) < 0.3, np.nan, rng.normal(5, 1, 3000))
    paths = write({"north": frame[:1500], "south": frame[1500:].drop(columns="dose")})
    declared = {"bounds": {"seen": (15000, 25000), "dose": (0, 100)}, "categories": {"ward": ["ost", "west"]}}
    found = run(paths, **declared, types={"seen": "date"}, lacks=["dose"], test=frame)
    assert found.accuracy > 0.99 and found.summary["quality"]["log_loss"] < 0.1


JOINT_CLINICS = CLINICS | {"joint": True, "policy": {"min_joint_parties": 2, "min_joint_rows": 10}}


@pytest.mark.parametrize("odd", [b"1e99,-4e31,77,alpha,y,7", b"-9,9,-9,bravo,x,7", b",,,unheard of,z,7"])
def test_with_a_joint_model_an_odd_row_moves_only_what_is_noised_and_by_its_sensitivity(monkeypatch, odd):
    """The second has a label that only the other party names."""
    keys = [X25519PrivateKey.generate() for _ in range(2)]
    monkeypatch.setattr(rounds, "X25519PrivateKey", SimpleNamespace(generate=cycle(keys).__next__))
    replay, paths = Replay(monkeypatch), clinics()
    before = replay.wire(paths, **JOINT_CLINICS, holdout=0)
    Path(paths[0]).write_bytes(Path(paths[0]).read_bytes() + odd + b"\n")
    assert replay.wire(paths, **JOINT_CLINICS, holdout=0) == before
    moves = [move for name, move in replay.moves if name == "gradient"]
    assert len(moves) == 2 * gradients.ROUNDS
    assert max(move for _, move in replay.moves) <= 1 + 1e-6
    assert (max(moves) > 0.1) == (b"unheard" not in odd)


def test_the_joint_rounds_and_the_statistics_together_spend_one_epsilon():
    found = run(out=OUT, joint=True)
    logged = audit([OUT]).parties[0]
    (statistics,), each_round = logged.of_kind(Noised), logged.of_kind(NoisedGradient)
    steps = [*statistics.steps, *(entry.as_stored() for entry in each_round)]
    # Gaussian steps compose to one whose squared ratio of sensitivity to noise is the sum of theirs.
    ratio = sum((step["sensitivity"] / step["noise"]) ** 2 for step in steps) ** 0.5
    exact_delta = norm.cdf(ratio / 2 - 3 / ratio) - np.exp(3) * norm.cdf(-ratio / 2 - 3 / ratio)
    assert 1e-9 < exact_delta < 1e-6 / 2
    assert (spent(), len(each_round)) == ((3, 1e-6), gradients.ROUNDS)
    assert kinds_left(logged.entries) == IN_PRIVATE_RUNS | {"offer", "shares"}
    fresh = ring(seed=1, rows=200)
    assert found.model.score(fresh, fresh["label"]) > 0.8
    run(out=OUT, joint=True)
    assert len(audit([OUT]).parties[0].entries) == len(logged.entries)


def test_a_joint_sites_risks_stay_true_where_its_cases_missed_the_threshold(monkeypatch):
    rng = np.random.default_rng(0)
    monkeypatch.setattr(noise, "with_noise", lambda exact, scale: exact + rng.normal(0, scale, exact.shape))
    sizes = {"large": 1500} | {f"small{number}": 300 for number in range(8)}
    parties = {
        name: ring((0,), rows, seed).assign(label=np.arange(rows) % 20 == 0)
        for seed, (name, rows) in enumerate(sizes.items())
    }
    found = run(write(parties), out=OUT, joint=True, holdout=0)
    assert [len(party["classes"]) for party in found.summary["parties"]][:3] == [2, 1, 1]
    for file in ("model.hmr", "parties/small0/site.hmr", "parties/large/site.hmr"):
        assert hmr.load(OUT / file).predict_proba(ring((0,), 500, 99))[:, 1].mean() == pytest.approx(0.05, abs=0.02)


def test_a_joint_model_finds_a_skewed_number_in_bounds_that_are_far_too_generous(monkeypatch):
    def laboratory(rows, seed):
        frame = ward(rows, seed, start=-1.5)
        return frame.assign(x0=np.exp(frame["x0"]), x1=7.4 + frame["x1"] / 20)

    rng = np.random.default_rng(0)
    monkeypatch.setattr(noise, "with_noise", lambda exact, scale: exact + rng.normal(0, scale, exact.shape))
    bounds = {"x0": (0, 5000), "x1": (0, 100), "x2": (-10, 10), "x3": (-1000, 100)}
    parties, fresh = [laboratory(1500, seed) for seed in range(3)], laboratory(20_000, 9)
    settings = {"private": True, "epsilon": 1, "joint": True, "holdout": 0, "transport": "in-process"}
    risks, died = hmr.run(parties, bounds=bounds, **settings).model.predict_proba(fresh)[:, 0], fresh["label"] == "died"
    best = roc_auc_score(died, ward(20_000, 9).drop(columns="label").sum(axis=1))
    assert roc_auc_score(died, risks) > best - 0.015
    assert risks.mean() == pytest.approx(died.mean(), rel=0.1)


def test_a_joint_model_learns_from_a_test_that_was_not_done(monkeypatch):
    def admitted(rows, seed):
        frame = ward(rows, seed, columns=1, start=-1)
        is_too_ill = np.random.default_rng([seed, 1]).random(rows) < np.where(frame["label"] == "died", 0.9, 0.1)
        return frame.assign(x0=np.where(is_too_ill, np.nan, np.arange(rows) % 7))

    rng = np.random.default_rng(0)
    monkeypatch.setattr(noise, "with_noise", lambda exact, scale: exact + rng.normal(0, scale, exact.shape))
    settings = {"private": True, "epsilon": 3, "joint": True, "holdout": 0, "transport": "in-process"}
    model = hmr.run([admitted(600, seed) for seed in range(3)], bounds={"x0": (0, 7)}, **settings).model
    fresh = admitted(2000, 9)
    assert model.score(fresh, fresh["label"]) == pytest.approx(0.9, abs=0.02)

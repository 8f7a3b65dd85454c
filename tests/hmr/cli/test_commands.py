import csv
import errno
import io
import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
from PIL import Image

import hmr
from hmr.audit import audit
from hmr.cli import progress
from hmr_common.children import explain
from tests.support.clinic import patients
from tests.support.data import ROOT, grants, result, ring, simulate, stripes, three, wait_for, write
from tests.support.processes import command, is_alive, succeed

LONG_RUN = ["--strategy=paper", "--model=logistic", "--budget=30", "--out=out"]


def rows(done):
    return list(csv.DictReader(io.StringIO(done.stdout)))


def test_run_predict_and_evaluate():
    done = command(
        "run",
        *write(three(rows=80)),
        "--label=label",
        "--model=logistic,forest,svm",
        "--budget=10",
        "--out=out",
        fresh=True,
    )
    found = result("out")
    fixed = "strategy budget examples_sent rows_disclosed stop_reason accuracy curve seconds bytes_sent parties"
    assert set(fixed.split()) <= set(found)
    assert (found["strategy"], found["examples_sent"], set(found["seconds"])) == ("tuned", 10, {"train", "exchange"})
    assert f"model on average, {found['accuracy']['final']:.1%} with model.hmr" in done.stdout
    assert "better alone" not in done.stderr
    assert "\x1b" not in done.stdout + done.stderr
    new = ring(seed=2).sample(frac=1, random_state=0).assign(id=lambda frame: [f"=id{n}" for n in range(len(frame))])
    write({"new": new})
    predicted = rows(command("predict", "out/model.hmr", "new.csv", "--keep=id", "--abstain-below=0.5", fresh=True))
    assert list(predicted[0]) == ["label", "score", "party", "id"]
    assert [row["id"] for row in predicted] == [f"'{name}" for name in new["id"]]
    assert [row["label"] or None for row in predicted] == list(hmr.load("out").predict(new, abstain_below=0.5))
    evaluated = json.loads(command("evaluate", "out/model.hmr", "new.csv", "--json", fresh=True).stdout)
    assert evaluated["accuracy"] == hmr.load("out").score(new, new["label"]) > 0.75
    site = "out/parties/north/site.hmr"
    assert [row["label"] for row in rows(command("predict", site, "new.csv"))] == list(hmr.load(site).predict(new))


def test_a_failed_prediction_loses_nothing(ring_run):
    ring_run.model.save("m.hmr")
    write({"new": ring().drop(columns="b")})
    Path("kept.csv").write_text("earlier work")
    assert "no column 'b'" in command("predict", "m.hmr", "new.csv", "--out=kept.csv", status=2).stderr
    assert "would be lost" in command("predict", "m.hmr", "new.csv", "--out=new.csv", status=2).stderr
    assert Path("kept.csv").read_text() == "earlier work"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["north.csv", "absent.csv"], "party 'absent': cannot read absent.csv"),
        (["north.csv", "--label=species"], "no column 'species'"),
        (["north.csv", "--model=tree"], "no model 'tree'"),
        (["north.csv", "south.csv", "--model=svm,svm,svm"], "3 models for 2 parties"),
        (["north.csv", "--budget=-1"], "budget"),
        (["north.csv", "--strategy=paper", "--joint"], "a joint model needs strategy"),
        (["north.csv", "narrow.csv"], "party 'narrow' lacks 'b'"),
        (["north.csv", "--test=narrow.csv"], "narrow.csv has no column 'b'"),
        (["north.csv", "--out=."], "holds other work"),
        (["typo.toml"], "budgit: not a known setting"),
    ],
)
def test_wrong_input_exits_with_2_names_the_cause_and_writes_nothing(arguments, message):
    write(three() | {"narrow": ring().drop(columns="b")})
    Path("typo.toml").write_text('budgit = 3\n[[party]]\ndata = "north.csv"')
    before = set(Path().iterdir())
    assert message in command("run", *arguments, status=2).stderr
    assert set(Path().iterdir()) == before


def test_a_traceback_needs_debug():
    assert "Traceback" in command("predict", "none.hmr", "x.csv", "--debug", status=2).stderr


def holder_of(file, among):
    """The processes of a run are forks of one, so only their files tell them apart."""
    (holder,) = (each for each in among if any(opened.path.endswith(file) for opened in each.open_files()))
    return holder


def libraries_of(process):
    return Path(f"/proc/{process.pid}/maps").read_text()


@pytest.mark.parametrize("how", ["ctrl-c", "a party dies", "the parent dies"])
def test_an_interrupted_run_leaves_no_process_and_the_same_command_resumes(how, processes):
    data = write(three(rows=200, noise=0.4))
    running = processes.hmr("run", *data, *LONG_RUN, fresh=True)
    wait_for(lambda: grants("out/scheduler") >= 3)
    children = psutil.Process(running.pid).children(recursive=True)
    assert len(children) == 8  # the fork server, the scheduler, and each party with its sandbox
    if how == "ctrl-c":
        os.killpg(running.pid, signal.SIGINT)
    else:
        (holder_of("north/state.db", children) if how == "a party dies" else running).kill()
    assert running.wait(60) != 0
    assert how != "a party dies" or "party 'north' was killed by SIGKILL" in running.output()
    assert "Traceback" not in running.output()
    wait_for(lambda: not any(map(is_alive, children)), 30)
    if how == "ctrl-c":
        command("run", *data, *LONG_RUN)
    else:  # the same run, without starting its processes a third time
        simulate(data, strategy="paper", budget=30, out="out")
    assert result("out")["examples_sent"] == 30
    assert not audit([Path("out")]).faults


def test_a_runs_scheduler_loads_no_numpy_and_no_process_outlives_the_run(processes):
    running = processes.hmr("run", *write(three(rows=200, noise=0.4)), *LONG_RUN, fresh=True)
    wait_for(lambda: grants("out/scheduler"))
    children = psutil.Process(running.pid).children(recursive=True)
    assert "/numpy/" not in libraries_of(holder_of("ledger.db", children))
    assert "/numpy/" in libraries_of(holder_of("north/state.db", children))
    assert "/pandas/" not in libraries_of(running)
    succeed(running)
    assert not any(map(is_alive, children))


def test_predicting_for_a_text_file_loads_no_pandas(clinics_run):
    new = patients(50, 9)
    write({"new": new})
    script = "import atexit, sys, hmr.cli; atexit.register(lambda: print(*sys.modules)); hmr.cli.main()"
    words = ["predict", clinics_run.out, "new.csv", "--probabilities", "--out=found.csv"]
    loaded = set(subprocess.check_output([sys.executable, "-c", script, *words], text=True).split())
    assert "pyarrow" in loaded
    assert not loaded & {"pandas", "sklearn", "torch"}
    assert pd.read_csv("found.csv")["label"].tolist() == clinics_run.model.predict(new).tolist()


def test_resuming_refuses_a_change_by_name_and_a_raised_budget_continues():
    data = write(three(rows=80))
    first = simulate(data, budget=4, out="out")
    assert simulate(data, budget=4, out="out").trace == first.trace
    for change, message in [
        ({"seed": 1}, "seed was 0"),
        ({"model": "svm"}, "model was 'logistic'"),
        ({"budget": 3}, "below the 4"),
    ]:
        with pytest.raises(hmr.InputError, match=message):
            simulate(data, **{"budget": 4, "out": "out"} | change)
    write({"east": three(rows=80, seed=1)["east"]})
    with pytest.raises(hmr.InputError, match=r"content of east\.csv has changed"):
        simulate(data, budget=4, out="out")
    write(three(rows=80))
    longer = simulate(data, budget=7, out="out")
    assert (longer.trace[:4], len(longer.trace)) == (first.trace, 7)


def test_the_heart_hospitals_work_as_they_are_with_settings_only(shared):
    for path in [*(shared / "heart").iterdir(), ROOT / "examples" / "heart.toml"]:
        shutil.copyfile(path, path.name)
    shown = command("run", "heart.toml", "--check").stdout
    assert re.search("column chol +number +number +empty +number", shown)
    assert not Path("hmr-out").exists()
    found = simulate("heart.toml")
    assert (list(found.model.classes_), sum(party["rows"] for party in found.summary["parties"])) == (
        ["disease", "none"],
        920,
    )
    found.model.save("m.hmr")
    assert json.loads(command("evaluate", "m.hmr", "processed.cleveland.data", "--json").stdout)["accuracy"] > 0.7


def test_split_penguins_by_island_and_check(shared):
    command("split", shared / "penguins" / "penguins.csv", "--label=species", "--by=island")
    assert sum(len(pd.read_csv(path)) for path in Path("parties").iterdir()) == 344
    shown = command("run", "parties/Dream.csv", "parties/Torgersen.csv", "--label=species", "--check").stdout
    assert re.search("column island +text, constant", shown)
    assert re.search("label Chinstrap +yes +-", shown)


def test_split_and_predict_with_folders_of_images():
    for number, (image, label) in enumerate(zip(*stripes(range(4), 20), strict=True)):
        Path(f"all/c{label}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).resize((12 + number % 3, 12)).save(f"all/c{label}/{number}.png")
    command("split", "all", "--classes=c0,c3", "--classes=c1,c2")
    found = simulate(
        ["parties/party1", "parties/party2"], model=None, options={"epochs": 25}, test="parties/test", out="out"
    )
    assert (found.summary["parties"][0]["model"], found.accuracy > 0.8) == ("cnn", True)
    assert len(rows(command("predict", "out", "parties/test"))) == 16
    assert [row["label"] for row in rows(command("predict", "out", "all/c0/0.png", "all/c3/79.png"))] == ["c0", "c3"]


def test_the_toy_demo_draws_its_regions():
    command("demo", "toy", "--out=toy")
    assert result("toy")["accuracy"]["final"] > 0.95
    assert len(np.unique(np.asarray(Image.open("toy/regions.png")).reshape(-1, 4), axis=0)) > 50
    assert "other work" in command("demo", "--out=toy", status=2).stderr


def test_help_version_and_completion():
    assert "hmr predict out/model.hmr" in command("--help").stdout
    assert command("--version").stdout == f"hmr {hmr.__version__}\n"
    asking = {"_HMR_COMPLETE": "complete_bash", "COMP_WORDS": "hmr pre", "COMP_CWORD": "1"}
    assert command(env=os.environ | asking, fresh=True).stdout.split() == ["predict"]


def test_a_wheel_holds_everything_that_a_run_needs(tmp_path):
    ignored = shutil.ignore_patterns(".*", "benchmarks", "*.egg-info", "__pycache__", "build")
    shutil.copytree(ROOT, "source", ignore=ignored)
    pip = [sys.executable, "-m", "pip", "--quiet"]
    subprocess.run([*pip, "wheel", "--no-deps", "--no-build-isolation", "--wheel-dir=wheels", "./source"], check=True)
    subprocess.run(
        [*pip, "install", "--no-deps", "--no-compile", "--target=site", *Path("wheels").iterdir()], check=True
    )
    script = "import hmr.cli; assert 'site/hmr' in hmr.cli.__file__; hmr.cli.main()"
    subprocess.run(
        [sys.executable, "-c", script, "demo"], check=True, env=os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    )
    choices = result("hmr-demo")["choices"]
    last = {choice["kind"]: choice for choice in choices}
    assert last["alone"]["accuracy"] < last["plain"]["accuracy"] < last["paper"]["accuracy"] < 0.95
    assert min(last[kind]["accuracy"] for kind in ("default", "joint", "pooled")) > 0.95
    assert last["default"]["rows_sent"] == last["joint"]["rows_sent"] == 0
    test = pd.read_csv("hmr-demo/data/test.csv")
    for kind, folder in {"default": ".", "paper": "choices/paper", "joint": "choices/joint"}.items():
        assert hmr.load(Path("hmr-demo", folder)).score(test, test["digit"]) == pytest.approx(last[kind]["accuracy"])
    assert "Accuracy under each choice" in Path("hmr-demo/report.html").read_text()


def test_help_puts_a_first_runs_flags_first_and_shows_no_python_types():
    shown = command("run", "--help").stdout
    assert shown.index("--label COL") < shown.index("--budget N")
    assert "hmr run DATA..." in shown
    assert not set(shown) & set("<{")


def test_ctrl_c_and_a_full_disk_say_how_to_go_on(processes):
    paths = write(three())
    running = processes.start([sys.executable, "-m", "hmr", "run", *paths, "--strategy=paper", "--budget=500"])
    wait_for(lambda: Path("hmr-out/scheduler").exists())
    running.send_signal(signal.SIGINT)
    assert running.wait() == 130
    assert "the same command goes on" in running.output()
    assert "same command again" in explain(OSError(errno.ENOSPC, "No space left on device", "out"))[0]


def test_a_log_gets_a_line_for_each_phase_and_one_now_and_then(capsys):
    now = [0.0]
    lines = progress.Lines(lambda: now[0])
    for now[0], phase, detail in [(0, "A", ""), (5, "A", ", 1"), (6, "B", ""), (7, "A", ""), (70, "B", ", epoch 3")]:
        lines.update(phase, detail)
    assert capsys.readouterr().err.splitlines() == ["[0:00:00] A", "[0:00:06] B", "[0:01:10] B, epoch 3"]


def test_images_are_scored_on_the_device_that_is_named():
    for name, classes in {"low": (0, 3), "high": (1, 4), "new": (0, 1, 3, 4)}.items():
        np.savez(f"{name}.npz", **dict(zip("xy", stripes(classes), strict=True)))
    simulate(["low.npz", "high.npz"], model="cnn", options={"epochs": 3}, budget=0, out="out", device="cpu:0")
    on_cpu, on_torch = (hmr.load("out", device=device).predict_proba("new.npz") for device in ("cpu", "cpu:0"))
    np.testing.assert_allclose(on_torch, on_cpu, atol=1e-4)
    assert "not available here" in command("predict", "out/model.hmr", "new.npz", "--device=cuda:99", status=2).stderr

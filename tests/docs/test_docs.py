"""The manual's commands, code and settings run as they are written. tests/hosts runs those of hosts.md."""

import re
import runpy
import shlex
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import typer

from hmr.cli import make_app
from hmr.local.job import job_from_file
from hmr.report.records import RunResult
from hmr_common.protocol.run_settings import RunSettings
from hmr_common.settings import PartySettings, Policy
from tests.support.data import ROOT, result, ring, simulate, three, write
from tests.support.processes import command

PAGES = {path.name: path.read_text() for path in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}


def blocks(language, *pages):
    return [
        block for page in pages or PAGES for block in re.findall(f"```{language}\n(.*?)```", PAGES[page], re.DOTALL)
    ]


@pytest.fixture(autouse=True)
def _spreadsheets():
    frames = three() | {"new": ring(seed=1).assign(id=range(240))}
    write({name: frame.rename(columns={"label": "species"}) for name, frame in frames.items()})


@pytest.mark.parametrize("pages", [("README.md", "privacy.md"), ("reference.md", "report.md")])
def test_the_commands(pages):
    lines = [line for block in blocks("sh", *pages) for line in block.splitlines() if line.startswith("hmr ")]
    assert len(lines) >= 5
    for line in lines:
        command(*shlex.split(line, comments=True)[1:])


@pytest.mark.parametrize("number", range(len(blocks("python"))))
def test_the_python_as_a_script_with_no_main_guard(number):
    Path("script.py").write_text(script := blocks("python")[number])
    if "in-process" in script:  # it starts no process, so it cannot be run again by one
        runpy.run_path("script.py", run_name="__main__")
    else:
        assert subprocess.run([sys.executable, "script.py"]).returncode == 0


def test_the_update():
    for line in blocks("sh", "hosts.md")[1].splitlines():
        command(*shlex.split(line)[1:])
    assert result("growing")["changes"]["joined"] == ["east"]


def test_the_recipes_for_explaining_take_integers_text_dates_and_gaps():
    for path in Path().glob("*.csv"):
        frame = pd.read_csv(path)
        frame["a"], frame["b"] = (10 * frame["a"]).astype(int), frame["b"].mask(frame.index % 7 == 0)
        frame["ward"], frame["seen"] = (
            np.where(frame["c"] > 0, "day", "night"),
            pd.Timestamp("2020") + pd.to_timedelta(frame.index % 9, "D"),
        )
        frame.to_csv(path, index=False)
    names = runpy.run_path(str(ROOT / "examples" / "explain.py"))
    assert set(names["model"].feature_names_in_) == {"a", "b", "c", "ward", "seen"}
    # The classes lie on a ring in the first two columns.
    assert set(names["effects"].abs().sum(axis=1).nlargest(2).index) <= {"a", "b"}


def test_the_first_run_goes_as_the_page_says():
    exec(blocks("python", "first-run.md")[0], {})
    lines = [line for block in blocks("sh", "first-run.md") for line in block.splitlines()]
    shown = [command(*shlex.split(line)[1:]).stdout for line in lines]
    for quoted in blocks("text", "first-run.md")[0].splitlines():
        assert quoted.split()[:3] in [line.split()[:3] for line in shown[1].splitlines()]
    assert re.search(r"^AUC .* better$", shown[2], re.MULTILINE)
    assert all(Path(name).exists() for name in ("statement-village.html", "village.html", "risks.csv"))


@pytest.mark.parametrize("number", range(len(blocks("toml"))))
def test_the_settings(number):
    Path("settings.toml").write_text(blocks("toml")[number])
    assert len(simulate("settings.toml").summary["parties"]) == len(job_from_file(Path("settings.toml"), {}).parties)


def commands(group):
    for each in group.commands.values():
        yield each
        yield from commands(each) if hasattr(each, "commands") else ()


def test_the_reference_has_every_command_setting_and_key_and_no_page_has_a_flag_that_is_gone():
    app, reference = typer.main.get_command(make_app()), PAGES["reference.md"]
    assert set(re.findall(r"`hmr ([a-z]+)`", reference)) == set(app.commands)
    settings = reference[reference.index("| Of the run") : reference.index("## `result.json`")] + PAGES["privacy.md"]
    keys = set(re.findall(r"`(\w+)`", " ".join(re.findall(r"^\| (`.*?) \|", settings, re.MULTILINE))))
    assert keys == {"out", "test", *RunSettings.model_fields, *PartySettings.model_fields, *Policy.model_fields}
    for field in fields(RunResult):
        assert f"`{field.name.replace('expected_gain', 'promise')}`" in reference
    parameters = [parameter for each in (app, *commands(app)) for parameter in each.params]
    flags = {flag for parameter in parameters for flag in (*parameter.opts, *parameter.secondary_opts)} | {"--help"}
    for page in set(PAGES) - {"containers.md", "benchmarks.md"}:  # those have other programs' flags
        prose = re.sub(r"```.*?```", "", PAGES[page], flags=re.DOTALL)
        assert set(re.findall(r"(?<![\w-])--[a-z][a-z-]*", prose)) <= flags, page


def test_every_link_leads_somewhere():
    for page, text in (PAGES | {"CHANGELOG.md": (ROOT / "CHANGELOG.md").read_text()}).items():
        for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", text):
            path = ROOT / ("" if page in ("README.md", "CHANGELOG.md") else "docs") / (target or page)
            assert path.exists(), (page, target)
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE) if anchor else []
            anchors = {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}
            assert not anchor or anchor in anchors, (page, target, anchor)

"""The manual's commands, code and settings run as they are written. tests/hosts runs those of hosts.md."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from hmr.local.job import job_from_file
from hmr_common.protocol.run_settings import RunSettings
from hmr_common.settings import PartySettings, Policy
from tests.support.data import ROOT, command, ring, simulate, three, write

PAGES = {path.name: path.read_text() for path in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}


def blocks(language, *pages):
    return [
        block for page in pages or PAGES for block in re.findall(f"```{language}\n(.*?)```", PAGES[page], re.DOTALL)
    ]


@pytest.fixture(autouse=True)
def _spreadsheets():
    frames = three() | {"new": ring(seed=1).assign(id=range(240))}
    write({name: frame.rename(columns={"label": "species"}) for name, frame in frames.items()})


@pytest.mark.parametrize("pages", [("README.md", "privacy.md"), ("commands.md", "joint.md")])
def test_the_commands(pages):
    lines = [line for block in blocks("sh", *pages) for line in block.splitlines() if line.startswith("hmr ")]
    assert len(lines) >= 5
    for line in lines:
        command(*shlex.split(line, comments=True)[1:])


@pytest.mark.parametrize("number", range(len(blocks("python"))))
def test_the_python_as_a_script_with_no_main_guard(number):
    Path("script.py").write_text(blocks("python")[number])
    assert subprocess.run([sys.executable, "script.py"]).returncode == 0


@pytest.mark.parametrize("number", range(len(blocks("toml"))))
def test_the_settings(number):
    Path("settings.toml").write_text(blocks("toml")[number])
    assert len(simulate("settings.toml").summary["parties"]) == len(job_from_file(Path("settings.toml"), {}).parties)


def test_every_setting_is_documented_and_every_link_leads_somewhere():
    for name in {*RunSettings.model_fields, *PartySettings.model_fields, *Policy.model_fields}:
        assert f"`{name}`" in PAGES["settings.md"] + PAGES["privacy.md"]
    for page, text in PAGES.items():
        for target in re.findall(r"\]\((?!https:)([^)#]+)", text):
            assert (ROOT / ("" if page == "README.md" else "docs") / target).exists(), (page, target)

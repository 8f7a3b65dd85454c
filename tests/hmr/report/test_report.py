import html
import json
import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from hmr.cli.showing import show_result
from hmr.predict.metrics import accuracy_of
from hmr.report import advice, label_coding
from hmr.report.records import PartyResult, RunResult
from tests.support.data import CLASSES, ring, simulate, three
from tests.support.hosts import require
from tests.support.results import partly, typed

HOSTILE = [
    "<script>document.title='x'</script>",
    '"><img src=x onerror=alert(1)>',
    "{{ 7*7 }}",
    "</svg></table>",
    "W" * 400,
    "\u202eevil",
]
PROBE = """<iframe src="out/report.html" width="%d" onload="const d = this.contentDocument;
document.body.textContent = JSON.stringify({title: d.title, text: d.body.textContent, height: d.body.scrollHeight,
overflow: d.documentElement.scrollWidth - d.documentElement.clientWidth,
points: d.querySelectorAll('#examples circle').length,
foreign: d.querySelectorAll('script, img, link, iframe, [src], [href]').length})"></iframe>"""


def in_chromium(width):
    require("chromium")
    Path("probe.html").write_text(PROBE % width)
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync --allow-file-access-from-files --dump-dom"
    flags += " --no-sandbox" * (os.geteuid() == 0)
    arguments = [
        "chromium",
        *flags.split(),
        f"--user-data-dir={Path('profile').absolute()}",
        Path("probe.html").absolute().as_uri(),
    ]
    page = subprocess.run(arguments, capture_output=True, text=True, timeout=200, check=True).stdout
    return json.loads(html.unescape(re.search("<body>(.*)</body>", page, re.DOTALL)[1]))


@pytest.fixture(scope="module")
def with_hostile_names():
    def renamed(frame):
        return frame.replace(dict(zip(CLASSES, HOSTILE, strict=True)))

    parties = {f"<b>{name}&": renamed(frame) for name, frame in three().items()}
    return simulate(parties, model=None, test=renamed(ring()), budget=5)


@pytest.mark.parametrize("width", [420, 1000])
def test_hostile_names_stay_text(with_hostile_names, width):
    found = with_hostile_names
    Path("out").mkdir()
    Path("out/report.html").write_text(found.report)
    page = in_chromium(width)
    assert (page["title"], page["foreign"], page["overflow"]) == ("HMR report", 0, 0)
    assert all(text in page["text"] for text in [*HOSTILE, "<b>north&", f"{found.accuracy:.1%}"])
    assert page["points"] == len(found.summary["curve"])


def test_two_hundred_classes_make_a_page_of_ordinary_length():
    rng, y = np.random.default_rng(0), np.repeat(np.arange(200), 8)
    frame = pd.DataFrame(rng.normal(size=(200, 6))[y] + rng.normal(0, 0.3, (1600, 6)), columns=list("abcdef")).assign(
        label=y
    )
    simulate([frame[:800], frame[800:]], test=frame, budget=3, out="out")
    page = in_chromium(1000)
    assert "All 200 classes" in page["text"]
    assert (page["height"] < 3500, page["overflow"]) == (True, 0)


def test_a_run_with_nothing_to_measure_on_says_so():
    found = simulate(holdout=0, budget=2)
    assert found.accuracy is None
    assert "accuracy was not measured" in found.report


def test_a_run_that_ends_clearly_below_its_start_says_so(ring_run):
    summary = ring_run.summary
    assert "worse" not in " ".join(advice.cautions(typed(summary)))
    fallen = summary | {"final": summary["final"] | {"accuracy": summary["initial"]["interval"][0] - 0.01}}
    assert "made the combination worse" in advice.cautions(typed(fallen))[0]
    assert "The exchange" in advice.cautions(typed(fallen | {"examples_sent": 12}))[0]
    (unsent,) = advice.cautions(typed(fallen | {"examples_sent": 0}))
    assert "made the combination worse" in unsent
    assert "exchange" not in unsent
    assert "larger --budget" not in unsent


def loans(labels, seed):
    x = np.random.default_rng(seed).normal(size=(200, 2))
    return pd.DataFrame(x, columns=["debt", "income"]).assign(label=np.where(x[:, 0] > x[:, 1], *labels))


@pytest.mark.parametrize("test", [None, loans("10", 2)])
def test_labels_that_are_coded_differently_are_named_and_the_exchange_is_not_blamed(test, capsys):
    found = simulate({"a": loans("10", 0), "b": loans("21", 1)}, budget=0, test=test)
    show_result(typed(found.summary), Path("out"))
    for shown in (capsys.readouterr().err, html.unescape(found.report)):
        assert "may be coded differently. They are '0', '1' at 'a'; '1', '2' at 'b'." in shown
        assert "setting `labels`, or with --relabel" in shown
        assert "exchange" not in shown
        assert "larger --budget" not in shown


def outcome(parties, **changes):
    """Each party is its labels, and how many of 200 rows its own model and the combined one get right."""
    final = accuracy_of(sum(right for _, _, right in parties), 200 * len(parties))
    described = [
        partly(
            PartyResult,
            name=f"p{place}",
            classes=list(labels),
            own=accuracy_of(own, 200),
            final=accuracy_of(right, 200),
        )
        for place, (labels, own, right) in enumerate(parties)
    ]
    run = {"strategy": "tuned", "examples_sent": 0, "measured_on": "held_back"}
    return partly(RunResult, **run | {"parties": described, "initial": final, "final": final} | changes)


TIED = [("01", 190, 100), ("ny", 190, 90)]


@pytest.mark.parametrize(
    ("result", "suspect"),
    [
        pytest.param(outcome(TIED), True, id="two codings tie"),
        pytest.param(outcome([("01", 190, 190)] * 9 + [("ny", 190, 0)]), True, id="one party of ten is outvoted"),
        pytest.param(outcome([(["no", "yes"], 190, 190), ("NY", 190, 0)]), True, id="two ways to write yes"),
        pytest.param(outcome([("ab", 190, 145), ("ac", 190, 140)]), True, id="one label of two differs"),
        pytest.param(outcome([("01234", 190, 100), ("12345", 190, 90)]), True, id="codes are shifted"),
        pytest.param(outcome([("abcde", 190, 145), ("abcdf", 190, 140)]), False, id="an unlike mix of classes"),
        pytest.param(outcome([(each, 190, 140) for each in ("abc", "ade", "bfg", "dfh")]), False, id="linked labels"),
        pytest.param(outcome([(each, 190, 95) for each in ("01", "01", "12", "12")]), True, id="1 is no link"),
        pytest.param(outcome([("01", 190, 100), ("01", 190, 90)]), False, id="the same labels"),
        pytest.param(outcome([("abc", 150, 80), ("def", 180, 150)]), False, id="other classes that are hard to part"),
        pytest.param(outcome([("a", 200, 200), ("b", 200, 20)]), False, id="one class each"),
        pytest.param(outcome([("01", 6, 1), ("ny", 4, 0)]), False, id="within the noise"),
        pytest.param(outcome(TIED, strategy="paper", examples_sent=5), False, id="paper has hardly begun"),
        pytest.param(outcome(TIED, strategy="paper", examples_sent=20), True, id="paper gains nothing"),
        pytest.param(
            outcome(TIED, strategy="paper", examples_sent=20, initial=accuracy_of(100, 400)), False, id="paper gains"
        ),
    ],
)
def test_only_labels_that_compete_for_the_same_cases_are_suspect(result, suspect):
    assert label_coding.is_suspect(result) == suspect

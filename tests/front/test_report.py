import html
import json
import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from hmr.report import advice
from tests.support.data import CLASSES, ring, simulate, three
from tests.support.hosts import require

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
overflow: d.documentElement.scrollWidth - d.documentElement.clientWidth, points: d.querySelectorAll('circle').length,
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


@pytest.mark.parametrize("width", [420, 1000])
def test_hostile_names_stay_text(width):
    def renamed(frame):
        return frame.replace(dict(zip(CLASSES, HOSTILE, strict=True)))

    found = simulate(
        {f"<b>{name}&": renamed(frame) for name, frame in three().items()}, test=renamed(ring()), budget=5, out="out"
    )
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


def test_a_run_that_ends_clearly_below_its_start_says_so():
    summary = simulate(budget=12).summary
    assert "worse" not in " ".join(advice.cautions(summary))
    fallen = summary | {"final": summary["final"] | {"accuracy": summary["initial"]["interval"][0] - 0.01}}
    assert "made the combination worse" in advice.cautions(fallen)[0]

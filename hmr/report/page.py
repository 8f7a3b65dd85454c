"""The report is made from result.json alone, so it shows only what was shared, and a party's own figures in its own."""

import math
from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from hmr.report import advice, baseline, changes, disclosed, headline, joint_model
from hmr_common.names import sorted_labels

Figures = dict[str, Any]
GRID_CLASSES = 20  # more than this, and a matrix is no longer readable
_LEFT, _RIGHT, _TOP, _BOTTOM = 52, 744, 14, 226


def _percent(value: float | None) -> str:
    return "\u2013" if value is None else f"{value:.1%}"


def _decimal(value: float | None) -> str:
    return "\u2013" if value is None else f"{value:.3f}"


def _chart(result: Figures) -> Figures | None:
    points = [point for point in result["curve"] if point["accuracy"] is not None]
    if not points:
        return None
    most = max(points[-1]["examples"], 1)
    floor = min(math.floor(10 * min(point["interval"][0] for point in points)), 9)

    def place(examples: float, accuracy: float) -> tuple[float, float]:
        height = (10 * accuracy - floor) / (10 - floor)
        return round(_LEFT + (_RIGHT - _LEFT) * examples / most, 1), round(_BOTTOM - (_BOTTOM - _TOP) * height, 1)

    line = [place(point["examples"], point["accuracy"]) for point in points]
    band = [place(p["examples"], p["interval"][side]) for side, run in ((0, points), (1, points[::-1])) for p in run]
    step = next(s * 10**power for power in range(7) for s in (1, 2, 5) if most / (s * 10**power) <= 10)
    return {
        "line": line,
        "band": band,
        "across": [(place(count, 0)[0], count) for count in range(0, most + 1, step)],
        "up": [(place(0, tenth / 10)[1], 10 * tenth) for tenth in range(floor, 11)],
        "box": (_LEFT, _RIGHT, _BOTTOM),
    }


@cache
def _template() -> Template:
    environment = Environment(
        loader=PackageLoader("hmr.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["percent"] = _percent
    environment.filters["decimal"] = _decimal
    return environment.get_template("report.html.j2")


def render(result: Figures) -> str:
    cells = {(cell["label"], cell["predicted"]): cell["rows"] for cell in result["confusion"]}
    return _template().render(
        r=result,
        changes=changes.in_words(result),
        own_cases=headline.own_cases(result),
        rare_class=headline.rare_class_warning(result),
        joint=joint_model.what_it_bought(result),
        bought=headline.what_examples_bought(result),
        ranking=baseline.ranking(result),
        failings=advice.failings(result),
        model_names=headline.MODEL_NAMES,
        own=result.get("own_rows"),
        all_runs=disclosed.over_all_runs(result),
        chart=None if result["private"] else _chart(result),
        privacy=result["private"] and disclosed.privacy(result),
        spending=disclosed.spending,
        held=sorted_labels({label for party in result["parties"] for label in party["classes"]}),
        cells=cells,
        guesses=sorted_labels({label for pair in cells for label in pair} - {""}) + [""] * any(not b for _, b in cells),
        mistakes=sorted(((n, a, b) for (a, b), n in cells.items() if a != b), key=lambda m: -m[0])[:15],
        grid_classes=GRID_CLASSES,
        stopped=advice.stopped_because(result),
        not_whole=advice.not_whole(result),
        cautions=advice.cautions(result),
        next_steps=advice.next_steps(result),
    )

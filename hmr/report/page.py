"""The report is made from result.json alone, so it shows only what was shared, and a party's own figures in its own."""

from typing import Any

from hmr.report import advice, answer, changes, charts, disclosed, headline, joint_model, rendering, verdicts
from hmr_common.names import sorted_labels

Figures = dict[str, Any]
GRID_CLASSES = 20  # more than this, and a matrix is no longer readable


def _confusion(result: Figures) -> Figures:
    cells = {(cell["label"], cell["predicted"]): cell["rows"] for cell in result["confusion"]}
    has_merged_cells = any(not guess for _, guess in cells)
    return {
        "cells": cells,
        "guesses": sorted_labels({label for pair in cells for label in pair} - {""}) + [""] * has_merged_cells,
        "mistakes": sorted(((n, a, b) for (a, b), n in cells.items() if a != b), key=lambda m: -m[0])[:15],
    }


def render(result: Figures) -> str:
    own, parties, failings = result.get("own_rows"), result["parties"], advice.failings(result)
    return rendering.page(
        "report",
        r=result,
        own=own,
        answer=answer,
        headline=headline,
        disclosed=disclosed,
        charts=charts,
        files=verdicts.FILES,
        own_verdict=answer.own_verdict(result),
        judged=answer.with_verdicts(result),
        givers=[party for party in parties if party["gives"] or party["as_outsider"]],
        left={kind["kind"]: kind["parties"] for kind in result["left"]},
        held=sorted_labels({label for party in parties for label in party["classes"]}),
        changes=changes.in_words(result),
        joint=joint_model.what_it_bought(result),
        failings=failings,
        cautions=advice.other_cautions(result),
        stopped=advice.stopped_because(result),
        not_whole=advice.not_whole(result),
        next_steps=advice.next_steps(result),
        grid_classes=GRID_CLASSES,
        **_confusion(result),
    )

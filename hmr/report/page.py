"""The report is made from result.json alone, so it shows only what was shared, and a party's own figures in its own."""

from collections.abc import Sequence

from hmr.predict.records import ConfusionCell
from hmr.report import advice, answer, changes, charts, disclosed, doubts, headline, joint_model, rendering, verdicts
from hmr.report.records import RunResult
from hmr_common.names import sorted_labels

GRID_CLASSES = 20  # more than this, and a matrix is no longer readable
_MOST_MISTAKES = 15


def _guesses(confusion: Sequence[ConfusionCell]) -> list[str]:
    """The columns of the matrix. Merged cells have the last, whose name is empty."""
    labels = {label for cell in confusion for label in (cell.label, cell.predicted) if label}
    has_merged_cells = any(not cell.predicted for cell in confusion)
    return sorted_labels(labels) + [""] * has_merged_cells


def _commonest_mistakes(confusion: Sequence[ConfusionCell]) -> list[ConfusionCell]:
    mistakes = [cell for cell in confusion if cell.label != cell.predicted]
    return sorted(mistakes, key=lambda cell: -cell.rows)[:_MOST_MISTAKES]


def render(result: RunResult) -> str:
    return rendering.page(
        "report",
        r=result,
        own=result.own_rows,
        answer=answer,
        headline=headline,
        holds_for=doubts.holds_for(result),
        disclosed=disclosed,
        charts=charts,
        files=verdicts.FILES,
        judged=[party for party in result.parties if party.verdict],
        givers=[party for party in result.parties if party.gives or party.as_outsider],
        left={kind.kind: kind.parties for kind in result.left},
        held=sorted_labels(result.labels),
        changes=changes.in_words(result),
        joint=joint_model.what_it_bought(result),
        failings=advice.failings(result),
        cautions=advice.other_cautions(result),
        stopped=advice.stopped_because(result),
        not_whole=advice.not_whole(result),
        next_steps=advice.next_steps(result),
        grid_classes=GRID_CLASSES,
        cells={(cell.label, cell.predicted): cell.rows for cell in result.confusion},
        guesses=_guesses(result.confusion),
        mistakes=_commonest_mistakes(result.confusion),
    )

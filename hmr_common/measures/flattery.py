"""Why figures from held-back rows may not hold for new cases: what a party has found, and how that is said."""

import shlex
from collections.abc import Sequence
from typing import Literal

from hmr_common.errors import listing
from hmr_common.measures.judging import AUC
from hmr_common.records import Record

Cause = Literal["group", "time", "order"]  # rows share a value, are close in time, or follow each other in the file


class Flattery(Record):
    """The party's own model does far worse on rows that have no neighbour among its training rows."""

    cause: Cause
    column: str  # empty for "order"
    measure: str
    near: float  # on random rows
    apart: float
    interval: tuple[float, float]  # of `apart`


class Doubts(Record):
    """How many of the parties found each thing. It is a total, and names no party and no column."""

    giveaway: int = 0
    group: int = 0
    time: int = 0  # or order
    near: float = 0.0  # these two are means over the parties that found flattery
    apart: float = 0.0


def in_measure(value: float, measure: str) -> str:
    return f"{value:.2f}" if measure == AUC else f"{value:.0%}"


def of_flattery(found: Flattery) -> str:
    column = shlex.quote(found.column)
    neighbours, others, remedy = {
        "group": (f"rows with the same {found.column!r}", "values of it that it has not met", f"--group {column}"),
        "time": (f"rows that are close in {found.column!r}", "other stretches of time", f"--time {column}"),
        "order": ("rows that follow each other", "other parts of the file", "--time COLUMN, or --group COLUMN"),
    }[found.cause]
    near, apart, low, high = (in_measure(each, found.measure) for each in (found.near, found.apart, *found.interval))
    return (
        f"{neighbours} are alike, so the held-back figures are too high for new cases. The party's own model has "
        f"{'an AUC' if found.measure == AUC else 'an accuracy'} of {near} on random rows, but {apart} ({low} to "
        f"{high}) on {others}. Start a --new-run with {remedy}"
    )


def of_giveaways(columns: Sequence[str]) -> str:
    subject, it = ("column {} gives", "it") if len(columns) == 1 else ("columns {} give", "them")
    return (
        f"{subject.format(listing(columns))} the label away. Unless new cases will have {it} before their outcome is "
        f"known, the figures will not hold. Leave {it} out with --ignore {shlex.quote(','.join(columns))}"
    )

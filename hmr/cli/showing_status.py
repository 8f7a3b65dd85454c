"""A run's status as it is shown in a terminal."""

from collections.abc import Iterator

from rich.console import Group
from rich.text import Text

from hmr.cli.console import table
from hmr.cli.progress import stage_in_words
from hmr.report.ending import Ending
from hmr_common.errors import listing, plain
from hmr_common.names import SCHEDULER
from hmr_common.net.relay import RELAYED
from hmr_common.protocol.messages import Member, Status
from hmr_common.protocol.tasks import TaskKind


def held_back_accuracy(status: Status, place: int = -1) -> float | None:
    """The scheduler has a private run's noised counts. Only the parties have an ordinary run's totals."""
    counts = list(status.marks[place].held_back.values()) if status.marks else []
    rows = sum(count.rows for count in counts)
    return sum(count.combined_right for count in counts) / rows if rows else None


def _lines(status: Status) -> Iterator[str]:
    if status.settings.private:
        yield f"{stage_in_words(status)}. Private, at epsilon {status.settings.epsilon:g}; counts are noised."
    else:
        yield f"{stage_in_words(status)}. Budget: {status.spent} of {status.settings.budget} spent."
    if status.stage == TaskKind.JOINT and (silent := set(status.silent) - {SCHEDULER}):
        yield f"The rounds wait for {listing(sorted(silent))}."
    first, last = held_back_accuracy(status, 0), held_back_accuracy(status)
    if last is not None:
        at_first = "" if status.settings.private or first is None else f" ({first:.1%} at the start)"
        yield f"Held-back accuracy: {last:.1%}{at_first}."
    if status.stop_reason:
        yield f"Stopped because {Ending.of_status(status).in_words()}."
    if status.failure:
        yield f"Failed: {status.failure}"
    if SCHEDULER in status.silent:
        yield "The scheduler is not running, so this is how it last stood. The same command as before resumes."
    if status.run:
        yield f"The scheduler has HMR {status.release}."


def _state(member: Member, status: Status) -> str:
    if not member.address:
        return "awaited"
    if member.name in status.absent:
        return "absent"
    if member.name in status.silent:
        return "not answering"
    if SCHEDULER in status.silent:
        return "unknown"
    return "in, working" if member.name in status.awaited else "in"


def status_table(status: Status) -> Group:
    rows = [
        (
            member.name,
            _state(member, status),
            "(outbound only)" if member.address == RELAYED else member.address,
            member.release,
            member.rows or "",
            sum(flow.examples for flow in status.flows if flow.sender == member.name),
        )
        for member in status.members
    ]
    headings = ("party", "state", "address", "HMR", "rows", "deliveries")
    return Group(Text(plain("\n".join(_lines(status)))), table(headings, rows, left=4))

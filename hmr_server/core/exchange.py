"""The exchange, which is Algorithm 1 as the scheduler sees it: whose turn it is, what it costs, and when to stop.

A turn belongs to one party, and allows one grant. The grant is what costs budget, whether or not the example arrives.
A party that finds nothing to send is idle, and gets no more turns until something changes; each change starts a new
epoch. A party that has learned may propose a version. Then all give sums, and the proposer gets the totals, by which
it keeps or drops the version. The exchange stops when the budget is spent, every party is idle, or proposals stop
helping. If no budget was given, it begins only if the parties' sums lead them to expect a gain.
"""

import random
from collections.abc import Sequence

from hmr_common.errors import Refused
from hmr_common.protocol.messages import FREE_REPAIRS, GrantRequest, Outcome, StopReason
from hmr_common.protocol.tasks import Phase, TaskKind
from hmr_common.protocol.votes import LEAST_EXPECTED_GAIN, Appraisal, Vote, examples_are_futile
from hmr_server.core.run import Run

MOST_SEARCHES = 10_000  # turns that one party may spend on one pass over its rows
# When several parties have nothing to send, the run reports the first of these that any of them gave.
_REASONS: tuple[StopReason, ...] = ("absence", "budget", "policy", "no_progress", "no_violations")


def following(run: Run, review_is_over: bool) -> TaskKind | Phase:
    """`review_is_over` says that rows which wait for a reviewer have had their time."""
    if not run.settings.outline.exchange:
        run.ending.stop_reason = "released"
        return Phase.ENDING
    sequel = _sequel(run)
    if not run.opening.is_planned:
        return Phase.OPENING
    return sequel or _catching_up(run) or _next_mark(run) or _next_turn(run, review_is_over)


def grant(run: Run, sender: str, request: GrantRequest) -> None:
    """Debit one unit, whether the example goes to one receiver or two."""
    task = run.task
    if task.kind is not TaskKind.TURN or task.number != request.turn or task.awaited != [sender]:
        raise Refused(f"turn {request.turn} is stale, or is not {sender!r}'s")
    if task.granted:
        raise Refused("this turn has had its grant")
    if not run.budget_left:
        raise Refused("the budget is spent")
    if len(set(request.receivers) & set(run.parties) - {sender}) != len(request.receivers):
        raise Refused("the receivers must be other parties of this run, each named once")
    task.granted = request
    run.exchange.settled = False
    run.account.spent += 1


def new_epoch(run: Run) -> None:
    """Something changed, so every party may find something to send again."""
    run.exchange.epoch = run.task.number
    run.exchange.idle = {}
    run.exchange.searches = {}


def only_review_is_left(run: Run) -> bool:
    idle = run.exchange.idle
    return "review" in idle.values() and all(party in idle for party in run.present)


def draw_party(parties: Sequence[str], rows: dict[str, int], rng: random.Random) -> str:
    """With probability proportional to its number of rows."""
    return rng.choices(parties, [max(rows[party], 1) for party in parties])[0]


def is_mark(count: int) -> bool:
    """The counts of examples or violations at which the accuracy curve has a point."""
    step = next(step for limit, step in ((5, 1), (50, 5), (100, 10), (500, 50), (count, 250)) if count <= limit)
    return count % step == 0


def _sequel(run: Run) -> TaskKind | None:
    """The task that the one just closed calls for, if any."""
    exchange = run.exchange
    if run.task.kind is TaskKind.TURN:
        exchange.learners = _close_turn(run)
        return TaskKind.LEARN if exchange.learners else None
    if run.task.kind is TaskKind.APPRAISE:
        exchange.expected_gain = Appraisal.of(run.rounds.totals[-1].sums).expected_gain
        return None
    if run.task.kind is TaskKind.JUDGE:
        exchange.gains.append(Vote.of(run.rounds.totals[-1].sums).gain)
        return TaskKind.ADOPT
    proposers = [party for party, report in run.task.reports.items() if report.outcome == "proposed"]
    if not proposers or not run.settings.outline.has(TaskKind.JUDGE):
        return None
    exchange.proposers = proposers
    exchange.batch_sender = ""
    return TaskKind.JUDGE


def _close_turn(run: Run) -> list[str]:
    """Book the turn's outcome. Returns the parties that have an example to learn."""
    party, report = next(iter(run.task.reports.items()), ("", None))
    granted = run.task.granted
    run.exchange.batch_sender = party if granted and run.settings.outline.in_batches else ""
    if granted is None:
        if report:
            _note_nothing_sent(run, party, report.outcome)
        return []
    new_epoch(run)
    entitled = [name for name in run.present if name in (*granted.receivers, party)]
    return [name for name in entitled if report is None or name in report.learners]


def _note_nothing_sent(run: Run, party: str, outcome: Outcome) -> None:
    repairs, searches = run.exchange.repairs, run.exchange.searches
    if outcome == "repaired" and repairs.get(party, 0) < FREE_REPAIRS:
        repairs[party] = repairs.get(party, 0) + 1
    elif outcome == "more" and searches.get(party, 0) < MOST_SEARCHES:
        searches[party] = searches.get(party, 0) + 1
    else:
        run.exchange.idle[party] = outcome if outcome in (*_REASONS, "review") else "no_progress"


def _catching_up(run: Run) -> TaskKind | None:
    if not run.attendance.returned:
        return None
    run.exchange.learners = run.attendance.returned
    run.exchange.settled = False
    run.attendance.returned = []
    return TaskKind.LEARN


def _next_mark(run: Run) -> TaskKind | None:
    counts = run.account.spent, run.violations
    if not any(now != before and is_mark(now) for now, before in zip(counts, run.exchange.marked, strict=True)):
        return None
    run.exchange.marked = counts
    return TaskKind.MEASURE


def _next_turn(run: Run, review_is_over: bool) -> TaskKind | Phase:
    exchange = run.exchange
    able = [party for party in run.present if party not in exchange.idle]
    if not able and exchange.settled and not review_is_over:
        able = [party for party in run.present if exchange.idle[party] == "review"]
    futile = examples_are_futile(exchange.gains, in_update=bool(run.lineage.follows))
    if able and run.budget_left and _waits_for_appraisal(run):
        if exchange.expected_gain is None:
            return TaskKind.APPRAISE
        futile = exchange.expected_gain < LEAST_EXPECTED_GAIN
    if able and run.budget_left and not futile:
        rng = random.Random(f"{run.settings.seed} {run.task.number}")
        exchange.sender = exchange.batch_sender if exchange.batch_sender in able else draw_party(able, run.rows, rng)
        return TaskKind.TURN
    if not exchange.settled:  # receivers may be holding examples back, to publish several at once
        exchange.settled = True
        return TaskKind.SETTLE
    run.ending.stop_reason = _stop_reason(run, futile)
    return Phase.ENDING


def _waits_for_appraisal(run: Run) -> bool:
    return run.settings.appraise and run.settings.outline.has(TaskKind.APPRAISE)


def _stop_reason(run: Run, futile: bool) -> StopReason:
    if not run.budget_left:
        return "budget"
    if run.attendance.absent:
        return "absence"
    if futile:
        return "no_progress"
    # Only the policy makes a row wait for a reviewer, so it is the policy that kept such a row home.
    outcomes = {"policy" if outcome == "review" else outcome for outcome in run.exchange.idle.values()}
    return next(reason for reason in _REASONS if reason in outcomes)

"""Algorithm 1 as the scheduler sees it: whose turn it is, what it costs, and when to stop.

Theory of operation. A run is a sequence of numbered tasks, each given to some parties:

    agree -> train -> measure -> the strategy's opening -> (turn -> learn -> [judge -> adopt] -> [measure])*
          -> settle -> finish -> collect

Only one task is open at a time. `Run.awaited` lists the parties that have yet to report on it, and `accept` strikes
them off. When nobody is left, `advance` opens the next task. A party that misses its deadline is struck off too,
and is absent until it calls again.

A turn belongs to one party, and allows one grant. The grant is what costs budget, whether or not the example arrives.
A party that finds nothing to send is dry, and gets no more turns until something changes; each change starts a new
epoch. A party that has learned may propose a version. Then all give sums, and the proposer gets the totals, by which
it keeps or drops the version. The run stops when the budget is spent, every party is dry, or proposals stop helping.

An update is a run like any other that starts with the budget spent so far; see `hmr_server.succession`. Senders name
the examples that they withdraw in `agree`, and receivers erase them in `train`.

A private run has no turns: agree -> train -> measure -> finish -> collect. A party's one version is its release.

`Run` is the whole state. Nothing here touches a socket, a file or a clock: `hmr_server.scheduler` adds those.
"""

import random
from collections.abc import Sequence
from itertools import zip_longest
from typing import get_args

from hmr_common.errors import Refused
from hmr_common.protocol.messages import FREE_REPAIRS, GrantRequest, Report, StopReason, Totals
from hmr_common.protocol.strategies import FirstKind, TaskKind
from hmr_common.protocol.verdict import Verdict, examples_are_futile
from hmr_server.run import Run

MOST_SEARCHES = 10_000  # turns that one party may spend on one pass over its rows
MOST_REFINISHES = 2  # times that `finish` is given again because a party published during it
BEFORE_EXCHANGE = ("join", "agree", "train")
# When several parties have nothing to send, the run reports the first of these that any of them gave.
_REASONS: tuple[StopReason, ...] = ("absence", "policy", "no_progress", "no_violations")


def draw_party(parties: Sequence[str], rows: dict[str, int], rng: random.Random) -> str:
    """With probability proportional to its number of rows."""
    return rng.choices(parties, [max(rows[party], 1) for party in parties])[0]


def grant(run: Run, sender: str, request: GrantRequest) -> None:
    """Debit one unit, whether the example goes to one receiver or two."""
    if run.stage != "turn" or run.number != request.turn or run.awaited != [sender]:
        raise Refused(f"turn {request.turn} is stale, or is not {sender!r}'s")
    if run.granted:
        raise Refused("this turn has had its grant")
    if run.spent >= run.settings.budget:
        raise Refused("the budget is spent")
    if len(set(request.receivers) & set(run.parties) - {sender}) != len(request.receivers):
        raise Refused("the receivers must be other parties of this run, each named once")
    run.granted, run.settled = request, False
    run.spent += 1


def accept(run: Run, party: str, report: Report) -> bool:
    """Take a party's report. A late one still brings its model up to date. Returns whether anything changed."""
    version, known = report.version, run.versions.get(party)
    newer = bool(version and version.party == party and (not known or version.number > known.number))
    if version and newer:
        run.versions[party] = version
        _new_epoch(run)
    if report.task != run.number or party not in run.awaited:
        return newer
    if run.stage == "train" and party not in run.versions:
        raise Refused("a report on training must name a model")
    run.awaited.remove(party)
    run.reports[party] = report
    return True


def must_upgrade(run: Run) -> list[str]:
    """The parties whose release has an earlier form of the run's strategy than another party's has."""
    needed = run.settings.outline.revision
    # A party that has a model here, and has never stated a revision, published it with the first release.
    known = dict.fromkeys(run.versions, 0) | run.revisions
    speaking = [party for party in run.present if party in known]
    behind = [party for party in speaking if known[party] < needed]
    return behind if len(behind) < len(speaking) else []


def welcome_back(run: Run, party: str) -> None:
    run.absent.remove(party)
    run.returned.append(party)
    _new_epoch(run)


def give_up_waiting(run: Run) -> None:
    """The deadline has passed. Until all have each other's models, nobody can be done without."""
    if not run.introduced:
        fail_for_absence(run)
    else:
        run.absent += run.awaited
        run.expected = [party for party in run.expected if party not in run.awaited]
        run.awaited = []


def fail_for_absence(run: Run) -> None:
    run.failure = f"gave up waiting for {', '.join(run.awaited)} to {run.stage}; the same command resumes"


def reopen(run: Run) -> None:
    """Carry on with a run that had ended or was about to."""
    run.stop_reason, run.agenda, run.gains, run.refinishes = "", [], [], 0
    _new_epoch(run)
    if run.stage in ("collect", "done"):
        run.absent = []
        _assign(run, "learn", run.parties)


def is_past_opening(run: Run) -> bool:
    opening = run.settings.outline.opening
    return run.introduced and not {run.stage, *run.agenda} & (set(opening) - {"measure"})


def count_lost(run: Run, spent: int) -> None:
    """A party has seen that much of the budget spent."""
    run.lost += max(spent - run.spent, 0)
    run.spent = max(spent, run.spent)


def skip_lost_tasks(run: Run, last: int) -> None:
    """Go on after the last task that a party has seen, so that no task's number is used twice."""
    run.number, run.stop_reason, run.agenda, run.settled = max(run.number, last), "", [], False
    _new_epoch(run)
    _assign(run, "learn", run.parties)


def is_mark(count: int) -> bool:
    """The counts of examples or violations at which the accuracy curve has a point."""
    step = next(step for limit, step in ((5, 1), (50, 5), (100, 10), (500, 50), (count, 250)) if count <= limit)
    return count % step == 0


def advance(run: Run, rng: random.Random, review_is_over: bool = False) -> None:
    """Close the current task, which nobody is awaited for any more, and assign the next."""
    if run.stage == "join":
        return _assign(run, "agree", run.parties)
    if run.stage == "agree":
        return _after_agreeing(run)
    run.introduced |= run.stage == "measure"
    if run.stage == "collect":
        run.stage = "done"
        return None
    if run.stage == "finish" and run.stop_reason and _published_since(run) and run.refinishes < MOST_REFINISHES:
        run.refinishes += 1
        return _assign(run, "finish", run.present)
    if run.settings.private:
        return _next_in_private(run)
    _add_up(run)
    if run.stage == "train":
        run.agenda = ["measure", *_opening(run)]
        run.retrained = [party for party in run.parties if party in run.reports and run.reports[party].retrained]
    elif run.opened_in < run.settings.outline.revision <= _revision(run) and not run.stop_reason:
        # The run began under an earlier release, and its parties have upgraded. The first models may be unmeasured.
        run.agenda = _opening(run) if run.introduced else ["measure", *_opening(run)]
    if run.stage == "turn" and (learners := _close_turn(run)):
        return _assign(run, "learn", learners)
    if run.stage == "judge":
        run.gains.append(Verdict.of(run.totals[-1].sums).gain)
        return _assign(run, "adopt", run.proposers)
    if proposers := [party for party, report in run.reports.items() if report.outcome == "proposed"]:
        run.proposers, run.batch_sender = proposers, ""
        return _assign(run, "judge", run.present)
    if run.agenda:
        return _assign(run, run.agenda.pop(0), run.present)
    if run.returned:
        returned, run.returned, run.settled = run.returned, [], False
        return _assign(run, "learn", returned)
    counts = run.spent, run.violations
    if any(now != before and is_mark(now) for now, before in zip(counts, run.marked, strict=True)):
        run.marked = counts
        return _assign(run, "measure", run.present)
    return _next_turn(run, rng, review_is_over)


def _next_in_private(run: Run) -> None:
    following: dict[str, TaskKind] = {"train": "measure", "finish": "collect"}
    if run.stage != "train":
        run.stop_reason = "released"
    # After a recovery the stage is `learn`, which a private run's parties are not asked to do.
    _assign(run, following.get(run.stage, "finish"), run.present)


def _published_since(run: Run) -> bool:
    """Whether a party has a newer version than the open task names."""
    return any(run.versions[version.party] != version for version in run.task_versions)


def _revision(run: Run) -> int:
    return min((run.revisions.get(party, 0) for party in run.present), default=0)


def _opening(run: Run) -> list[TaskKind]:
    """Parties that all have the first release get only the tasks that it knows."""
    run.opened_in = _revision(run)
    kinds = [kind for kind in run.settings.outline.opening if kind != "summarise" or run.settings.summaries]
    return [kind for kind in kinds if run.opened_in or kind in get_args(FirstKind)]


def _add_up(run: Run) -> None:
    """In the roster's order, so that the last digits do not depend on who answered first."""
    if run.stage not in ("weigh", "judge"):
        run.totals = []
        return
    each = [run.reports[party].sums for party in run.parties if party in run.reports]
    run.totals.append(Totals(sums=tuple(map(sum, zip_longest(*each, fillvalue=0.0)))))


def _after_agreeing(run: Run) -> None:
    agreed = len({report.schema_digest for report in run.reports.values()}) == 1
    run.disagreements += not agreed
    withdrawn = (exchange for party in run.parties for exchange in run.reports[party].withdrawn)
    run.withdrawn = list(dict.fromkeys([*run.withdrawn, *withdrawn]))
    _assign(run, "train" if agreed else "agree", run.parties)
    if run.disagreements >= 3:
        run.disagreements, run.failure = 0, "the parties work out different schemas; do all run the same HMR?"


def _close_turn(run: Run) -> list[str]:
    """Book the turn's outcome. Returns the parties that have an example to learn."""
    party, report = next(iter(run.reports.items()), ("", None))
    in_batches = run.settings.outline.in_batches and run.opened_in
    run.batch_sender = party if run.granted and in_batches else ""
    if run.granted:
        _new_epoch(run)
        entitled = {*run.granted.receivers, party}
        return [name for name in run.present if name in entitled and (not report or name in report.learners)]
    if report is None:
        return []
    if report.outcome == "repaired" and run.repairs.get(party, 0) < FREE_REPAIRS:
        run.repairs[party] = run.repairs.get(party, 0) + 1
    elif report.outcome == "more" and run.searches.get(party, 0) < MOST_SEARCHES:
        run.searches[party] = run.searches.get(party, 0) + 1
    else:
        run.dry[party] = report.outcome if report.outcome in (*_REASONS, "review") else "no_progress"
    return []


def _next_turn(run: Run, rng: random.Random, review_is_over: bool) -> None:
    able = [party for party in run.present if party not in run.dry]
    if not able and run.settled and not review_is_over:
        able = [party for party in run.present if run.dry[party] == "review"]
    futile = examples_are_futile(run.gains, in_update=bool(run.follows))
    if able and run.spent < run.settings.budget and not futile:
        sender = run.batch_sender if run.batch_sender in able else draw_party(able, run.rows, rng)
        return _assign(run, "turn", [sender])
    if not run.settled:  # receivers may be holding examples back, to publish several at once
        run.settled = True
        return _assign(run, "settle", run.present)
    reasons: set[str] = {"policy" if outcome == "review" else outcome for outcome in run.dry.values()}
    reasons = ({"no_progress"} if futile else reasons) | ({"absence"} if run.absent else set())
    run.stop_reason = "budget" if run.spent >= run.settings.budget else next(r for r in _REASONS if r in reasons)
    run.agenda = ["collect"]
    return _assign(run, "finish", run.present)


def _new_epoch(run: Run) -> None:
    """Something changed, so every party may find something to send again."""
    run.epoch, run.dry, run.searches = run.number, {}, {}


def _assign(run: Run, kind: TaskKind, parties: Sequence[str]) -> None:
    run.number += 1
    run.stage, run.reports, run.granted = kind, {}, None
    run.awaited = [party for party in parties if party not in run.absent]
    if run.settings.private and kind == "learn":
        run.awaited = []
    if kind != "collect":
        run.task_versions = tuple(run.versions[party] for party in run.parties if party in run.versions)

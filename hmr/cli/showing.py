"""A run's result as it is shown in a terminal."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from hmr.cli.console import complain, out, say, table
from hmr.local.runner import REPORT_FILE, own_verdicts
from hmr.predict.json_form import ABSENT
from hmr.report import advice, answer, changes, disclosed, headline, joint_model, numbers
from hmr.report.records import PartyResult, RunResult, Verdict
from hmr_common.errors import HmrError, listing
from hmr_common.model.bundle import MODEL_FILE


def _show_verdicts(verdicts: Mapping[str, Verdict]) -> None:
    rows = [
        (
            name,
            verdict.word,
            verdict.use or "",
            numbers.level(verdict.alone, verdict.measure),
            numbers.level(verdict.joined, verdict.measure),
            numbers.gain(verdict.known_gain),
        )
        for name, verdict in verdicts.items()
    ]
    say()
    out.print(table(("party", "verdict", "use", "alone", "joined", "gain in points"), rows, left=3))
    measured: dict[str, list[str]] = {}
    for name, verdict in verdicts.items():
        if verdict.gain is not None:
            measured.setdefault(f"{numbers.NAMES[verdict.measure]} on {answer.ROWS[verdict.on]}", []).append(name)
    for basis, names in measured.items():
        whose = f" for {listing(names)}" if len(measured) > 1 else ""
        say(f"The figures{whose} are {basis}, with 95% intervals.")


def _show_private(result: RunResult, folder: Path) -> None:
    say(f"\n{disclosed.privacy(result)}\n")
    for line in changes.in_words(result):
        say(line)
    rows = [(p.name, f"about {p.rows:,}", len(p.classes), *disclosed.spending(p)) for p in result.parties]
    out.print(table(("party", "training rows", "classes", "epsilon", "delta", "epsilon, all runs"), rows))
    if result.is_shared and (verdicts := own_verdicts(result, folder)):
        _show_verdicts(verdicts)
        say("Each party worked its verdict out at home. The guarantee does not cover that table, so do not pass it on.")


def _show_rows(parties: Sequence[PartyResult]) -> None:
    """Only if any has ever left."""
    columns = {
        "party": [party.name for party in parties],
        "rows": [f"{party.rows:,}" for party in parties],
        "sent": [numbers.stated(party.rows_sent) for party in parties],
        "received": [numbers.stated(party.rows_received) for party in parties],
    }
    sent_earlier = any((party.rows_sent_all_runs or 0) > (party.rows_sent or 0) for party in parties)
    if sent_earlier:
        columns["sent, all runs"] = [numbers.stated(party.rows_sent_all_runs) for party in parties]
    if sent_earlier or any(party.rows_sent or party.rows_sent is ABSENT for party in parties):
        out.print(table(list(columns), zip(*columns.values(), strict=True)))


def _with_own_verdicts(result: RunResult, folder: Path) -> RunResult:
    """On one machine the parties' own results are at hand, and their verdicts rest on more rows."""
    if result.private or not result.is_shared:
        return result
    at_hand = own_verdicts(result, folder)

    def surest(party: PartyResult) -> PartyResult:
        has_another = party.verdict and party.verdict.on == "own" and not party.verdict.misses_own_cases
        return replace(party, verdict=at_hand.get(party.name, party.verdict)) if has_another else party

    return replace(result, parties=list(map(surest, result.parties)))


def _show_ordinary(result: RunResult) -> None:
    if verdicts := answer.verdicts_by_party(result):
        _show_verdicts(verdicts)
        if leaning := [name for name, verdict in verdicts.items() if verdict.borrowed]:
            say(f"For {listing(leaning)}, the verdict leans on what the other parties gain.")
        for line in answer.what_the_verdicts_leave_open(result):
            say(line)
        if result.is_shared and any(verdict.rows and verdict.gain is not None for verdict in verdicts.values()):
            say("That table is from the parties' own reports, so do not pass it on. report.html is the one to share.")
        elif not result.is_shared and (whose := answer.whose_figures(result)):
            say(whose)
    say(f"\n{disclosed.in_words(result)} Over all runs: {disclosed.over_all_runs(result)} rows of these parties.")
    if others := disclosed.besides_rows(result):
        say(f"Also shared: {others}. In all, {numbers.size(result.bytes_sent)} moved.")
    _show_rows(result.parties)
    for line in changes.in_words(result):
        say(line)
    why = advice.stopped_because(result)
    say(f"The exchange stopped because {why}." if result.examples_sent else f"{why[0].upper()}{why[1:]}.")


def _show_next(result: RunResult, folder: Path) -> None:
    say(f"\nNext, open {folder / REPORT_FILE}")
    if result.is_shared:
        say(f"Each party's own report, site.hmr and own.hmr are in {folder / 'parties' / 'NAME'}")
    else:
        say("That report, and the result.json, site.hmr and own.hmr beside it, are for this party alone.")
    say(f"To predict: hmr predict {shlex.quote(str(folder / MODEL_FILE))} NEW_DATA")


def show_choices(result: RunResult, folder: Path) -> None:
    """The demo's comparison."""
    assert result.choices and result.final
    for party in result.parties:
        say(f"{party.name}: {party.rows} rows of the classes {', '.join(party.classes)}; model: {party.model}")
    say(f"\nAccuracy on the same {result.final.rows} test rows, of all the classes:\n")
    rows = [(each.name, f"{each.accuracy:.1%}", each.rows_sent, each.also_left or "-") for each in result.choices]
    out.print(table(("choice", "accuracy", "rows that left", "what else left"), rows))
    say(f"\nNext, open {folder / REPORT_FILE}")
    say("On files of your own: hmr run north.csv south.csv east.csv --label COLUMN")


def show_result(result: RunResult, folder: Path) -> None:
    result = _with_own_verdicts(result, folder)
    lines = [
        answer.for_own_party(result),
        answer.in_all(result),
        "" if any(party.verdict and party.verdict.rows for party in result.parties) else answer.on_average(result),
        answer.against_earlier(result),
        *headline.gains(result),
        joint_model.what_it_bought(result),
        headline.what_examples_bought(result),
        headline.rare_class_warning(result),
        "" if result.final or result.holdout else "No rows were held back, so nothing was measured.",
    ]
    for line in filter(None, lines):
        say(line)
    if result.private:
        _show_private(result, folder)
    else:
        _show_ordinary(result)
    _show_next(result, folder)
    cautions = advice.cautions(replace(result, artefacts=[]))  # those were named when the run began
    for caution in filter(None, [*cautions, advice.not_whole(result)]):
        complain("warning", caution)


def fail_if_lacking(result: RunResult) -> None:
    """So that no script takes such a model for the run's."""
    if result.lacking:
        raise HmrError(f"the model that was written lacks {listing(result.lacking)}")

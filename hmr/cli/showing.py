"""A run's result as it is shown in a terminal."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from hmr.cli.console import complain, out, say, table
from hmr.local.runner import own_verdicts
from hmr.report import advice, answer, changes, disclosed, headline, joint_model, numbers
from hmr_common.errors import HmrError, listing


def _show_verdicts(verdicts: Mapping[str, dict[str, Any]]) -> None:
    rows = [
        (
            name,
            verdict["word"],
            verdict["use"] or "",
            *(numbers.level(verdict[key], verdict["measure"]) for key in ("alone", "joined")),
            numbers.gain(verdict),
        )
        for name, verdict in verdicts.items()
    ]
    say()
    out.print(table(("party", "verdict", "use", "alone", "joined", "gain in points"), rows, left=3))
    measured: dict[str, list[str]] = {}
    for name, verdict in verdicts.items():
        if verdict["gain"] is not None:
            measured.setdefault(f"{numbers.NAMES[verdict['measure']]} on {answer.ROWS[verdict['on']]}", []).append(name)
    for basis, names in measured.items():
        whose = f" for {listing(names)}" if len(measured) > 1 else ""
        say(f"The figures{whose} are {basis}, with 95% intervals.")


def _show_private(result: dict[str, Any], folder: Path) -> None:
    say(f"\n{disclosed.privacy(result)}\n")
    for line in changes.in_words(result):
        say(line)
    rows = [(p["name"], f"about {p['rows']:,}", len(p["classes"]), *disclosed.spending(p)) for p in result["parties"]]
    out.print(table(("party", "training rows", "classes", "epsilon", "delta", "epsilon, all runs"), rows))
    if "own_rows" not in result and (verdicts := own_verdicts(result, folder)):
        _show_verdicts(verdicts)
        say("Each party worked its verdict out at home. The guarantee does not cover that table, so do not pass it on.")


def _show_rows(parties: Sequence[dict[str, Any]]) -> None:
    """Only if any has ever left."""
    columns = {
        "party": [p["name"] for p in parties],
        "rows": [f"{p['rows']:,}" for p in parties],
        "sent": [p.get("rows_sent", "?") for p in parties],
        "received": [p.get("rows_received", "?") for p in parties],
    }
    if any((p["rows_sent_all_runs"] or 0) > p.get("rows_sent", 0) for p in parties):
        columns["sent, all runs"] = [
            "?" if p["rows_sent_all_runs"] is None else p["rows_sent_all_runs"] for p in parties
        ]
    if any(columns["sent"]) or "sent, all runs" in columns:
        out.print(table(list(columns), zip(*columns.values(), strict=True)))


def _show_ordinary(result: dict[str, Any], folder: Path) -> None:
    if shared := {party["name"]: party["verdict"] for party in answer.with_verdicts(result)}:
        at_hand = {} if "own_rows" in result else own_verdicts(result, folder)
        exact = {name: own for name, own in at_hand.items() if name in shared and shared[name]["on"] == "own"}
        _show_verdicts(shared | exact)
        if any(verdict["gain"] is not None for verdict in exact.values()):
            say("That table is from the parties' own reports, so do not pass it on. report.html is the one to share.")
        elif "own_rows" in result and (whose := answer.whose_figures(result)):
            say(whose)
    say(f"\n{disclosed.in_words(result)} Over all runs: {disclosed.over_all_runs(result)} rows of these parties.")
    if others := disclosed.besides_rows(result):
        say(f"Also shared: {others}. In all, {numbers.size(result['bytes_sent'])} moved.")
    _show_rows(result["parties"])
    for line in changes.in_words(result):
        say(line)
    say(f"Stopped because {advice.stopped_because(result)}.")


def show_result(result: dict[str, Any], folder: Path) -> None:
    own = answer.own_verdict(result)
    lines = [
        own and answer.of_party(result["own_rows"]["party"], own),
        answer.in_all(result),
        answer.on_average(result),
    ]
    lines += [answer.against_earlier(result), *headline.gains(result), joint_model.what_it_bought(result)]
    for line in filter(None, [*lines, headline.what_examples_bought(result), headline.rare_class_warning(result)]):
        say(line)
    if result["private"]:
        _show_private(result, folder)
    else:
        _show_ordinary(result, folder)
    say(f"\nWrote model.hmr, report.html and result.json in {folder}")
    if "own_rows" in result:
        say("The site.hmr there is for this party's own cases. It, the report and result.json are not for sharing.")
    else:
        say(f"Each party's site.hmr, own.hmr and report are in {folder / 'parties' / 'NAME'}")
    cautions = advice.cautions(result | {"artefacts": []})  # those were named when the run began
    for caution in filter(None, [*cautions, advice.not_whole(result)]):
        complain("warning", caution)


def fail_if_lacking(result: dict[str, Any]) -> None:
    """So that no script takes such a model for the run's."""
    if lacking := result.get("lacking"):
        raise HmrError(f"the model that was written lacks {listing(lacking)}")

"""A run's result as it is shown in a terminal."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hmr.cli.console import complain, out, say, table
from hmr.report import advice, baseline, changes, disclosed, headline, joint_model
from hmr_common.errors import HmrError, listing


def _percent(figure: dict[str, Any] | None) -> str:
    return f"{figure['accuracy']:.1%}" if figure else "-"


def _show_private(result: dict[str, Any], folder: Path) -> None:
    say(f"{disclosed.privacy(result)}\n")
    for line in changes.in_words(result):
        say(line)
    rows = [
        (p["name"], f"about {p['rows']:,}", len(p["classes"]), _percent(p["final"]), *disclosed.spending(p))
        for p in result["parties"]
    ]
    out.print(table(("party", "training rows", "classes", "model.hmr", "epsilon", "delta", "epsilon, all runs"), rows))
    say(f"\nWrote model.hmr, report.html and result.json in {folder}")
    for caution in advice.cautions(result):
        complain("warning", caution)


def _show_parties(result: dict[str, Any]) -> None:
    parties = result["parties"]
    columns = {
        "party": [p["name"] for p in parties],
        "model": [p["model"] for p in parties],
        "rows": [f"{p['rows']:,}" for p in parties],
        "classes": [len(p["classes"]) for p in parties],
    }
    for heading, key in {"own model": "own", "model.hmr": "final", "site.hmr": "site"}.items():
        if key != "site" or any(p[key] for p in parties):
            columns[heading] = [_percent(p[key]) for p in parties]
    columns |= _counts_of_rows(parties)
    out.print(table(list(columns), zip(*columns.values(), strict=True), left=2))
    if result["final"]:
        say(f"Each party is measured on {'its own classes' if result['measured_on'] == 'test' else 'its own rows'}.")


def _counts_of_rows(parties: Sequence[dict[str, Any]]) -> dict[str, list[Any]]:
    columns = {"sent": [p.get("rows_sent", "?") for p in parties]}
    columns["received"] = [p.get("rows_received", "?") for p in parties]
    if any((p["rows_sent_all_runs"] or 0) > p.get("rows_sent", 0) for p in parties):
        columns["sent, all runs"] = [
            "?" if p["rows_sent_all_runs"] is None else p["rows_sent_all_runs"] for p in parties
        ]
    return columns


def _show_ordinary(result: dict[str, Any], folder: Path) -> None:
    say(f"{disclosed.in_words(result)} Over all runs: {disclosed.over_all_runs(result)} rows of these parties.")
    for line in changes.in_words(result):
        say(line)
    if result["summaries"]:
        say(f"Also shared: summaries of {sum(p.get('summary_classes', 0) for p in result['parties'])} classes.")
    say(f"Stopped because {advice.stopped_because(result)}.\n")
    _show_parties(result)
    say(f"\nWrote model.hmr, report.html and result.json in {folder}")
    if "own_rows" in result:
        say("The site.hmr there is for this party's own cases. It, the report and result.json are not for sharing.")
    else:
        say(f"Each party's own site.hmr and report are in {folder / 'parties' / 'NAME'}")
    for caution in advice.cautions(result | {"artefacts": []}):  # those were named when the run began
        complain("warning", caution)
    if not_whole := advice.not_whole(result):
        complain("warning", not_whole)


def show_result(result: dict[str, Any], folder: Path) -> None:
    for line in headline.gains(result):
        say(line)
    tellers = joint_model.what_it_bought, headline.what_examples_bought, baseline.ranking, headline.rare_class_warning
    for line in filter(None, (tell(result) for tell in tellers)):
        say(line)
    if (quality := result["quality"]) and quality["auc"] is not None:
        say(f"AUC {quality['auc']:.3f}, log loss {quality['log_loss']:.3f}.")
    (_show_private if result["private"] else _show_ordinary)(result, folder)


def fail_if_lacking(result: dict[str, Any]) -> None:
    """So that no script takes such a model for the run's."""
    if lacking := result.get("lacking"):
        raise HmrError(f"the model that was written lacks {listing(lacking)}")

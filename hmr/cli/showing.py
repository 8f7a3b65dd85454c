"""Results, profiles and status as they are shown in a terminal."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rich.console import Group
from rich.text import Text

from hmr.cli.console import complain, out, say, stage_in_words, table
from hmr.report import advice, changes, disclosed, headline
from hmr_common.errors import HmrError, listing, plain
from hmr_common.names import code_key, column_key, label_key, sorted_labels
from hmr_common.net.relay import RELAYED
from hmr_common.protocol.messages import Status
from hmr_common.schema import ColumnProfile, Profile, agreed_types, labels_are_codes

_MOST_LABELS = 40


def _percent(figure: dict[str, Any] | None) -> str:
    return f"{figure['accuracy']:.1%}" if figure else "-"


def _show_private(result: dict[str, Any], folder: Path) -> None:
    say(f"{disclosed.privacy(result)}\n")
    rows = [
        (p["name"], f"about {p['rows']:,}", len(p["classes"]), _percent(p["final"]), *disclosed.spending(p))
        for p in result["parties"]
    ]
    out.print(table(("party", "rows", "classes", "model.hmr", "epsilon", "delta", "epsilon, all runs"), rows))
    say(f"\nWrote model.hmr, report.html and result.json in {folder}")
    for caution in advice.cautions(result):
        complain("warning", caution)


def show_result(result: dict[str, Any], folder: Path) -> None:
    for line in headline.gains(result):
        say(line)
    if rare_class := headline.rare_class_warning(result):
        say(rare_class)
    if (quality := result["quality"]) and quality["auc"] is not None:
        say(f"AUC {quality['auc']:.3f}, log loss {quality['log_loss']:.3f}.")
    if result["private"]:
        _show_private(result, folder)
        return
    say(
        f"Disclosed: {result['rows_disclosed']:,} rows, "
        f"in {result['examples_sent']} examples of a budget of {result['budget']}. "
        f"Over all runs: {disclosed.over_all_runs(result)} rows."
    )
    for line in changes.in_words(result):
        say(line)
    if result["summaries"]:
        say(f"Also shared: summaries of {sum(p.get('summary_classes', 0) for p in result['parties'])} classes.")
    say(f"Stopped because {advice.STOPPED[result['stop_reason']]}.\n")
    models = {"own": "own model", "final": "model.hmr"}
    if any(p["site"] for p in result["parties"]):
        models["site"] = "site.hmr"
    earlier = any((p["rows_sent_all_runs"] or 0) > p.get("rows_sent", 0) for p in result["parties"])
    counts = ["sent", "received", *(["sent, all runs"] if earlier else [])]
    rows = [
        (
            p["name"],
            p["model"],
            f"{p['rows']:,}",
            len(p["classes"]),
            *(_percent(p[model]) for model in models),
            p.get("rows_sent", "?"),
            p.get("rows_received", "?"),
            *(["?" if p["rows_sent_all_runs"] is None else p["rows_sent_all_runs"]] if earlier else []),
        )
        for p in result["parties"]
    ]
    out.print(table(("party", "model", "rows", "classes", *models.values(), *counts), rows, left=2))
    if result["final"]:
        say(f"Each party is measured on {'its own classes' if result['measured_on'] == 'test' else 'its own rows'}.")
    say(f"\nWrote model.hmr, report.html and result.json in {folder}")
    if "own_rows" in result:
        say("The site.hmr there is for this party's own cases. It, the report and result.json are not for sharing.")
    else:
        say(f"Each party's own site.hmr and report are in {folder / 'parties' / 'NAME'}")
    for caution in advice.cautions(result | {"artefacts": []}):  # those were named when the run began
        complain("warning", caution)
    if not_whole := advice.not_whole(result):
        complain("warning", not_whole)


def fail_if_lacking(result: dict[str, Any]) -> None:
    """So that no script takes such a model for the run's."""
    if lacking := result.get("lacking"):
        raise HmrError(f"the model that was written lacks {listing(lacking)}")


def _describe(column: ColumnProfile | None, as_text: bool) -> str:
    if column is None:
        return "ABSENT"
    kind = "text" if as_text and column.type == "number" else column.type
    return ", ".join(filter(None, (kind, column.unit, "constant" if column.constant else "")))


def show_profiles(profiles: Sequence[Profile]) -> None:
    rows = [["rows", *(f"{p.rows:,}" for p in profiles)], ["classes", *(str(len(p.classes)) for p in profiles)]]
    if private := any(p.private for p in profiles):
        rows = []
    if any(p.image for p in profiles):
        shapes = (f"{p.image.height}x{p.image.width}x{p.image.channels}" if p.image else "none" for p in profiles)
        rows.append(["images", *shapes])
    columns = [{column_key(column.name): column for column in p.columns} for p in profiles]
    for key, column in {key: c for own in reversed(columns) for key, c in own.items()}.items():
        types = agreed_types([own[key] for own in columns if key in own], all(p.exact_cells for p in profiles))
        rows.append([f"column {column.name}", *(_describe(own.get(key), "number" not in types) for own in columns)])
    key_of = code_key if labels_are_codes(profiles) else label_key
    held = [set(map(key_of, p.classes)) for p in profiles]
    labels = sorted_labels({key_of(label): label for p in reversed(profiles) for label in p.classes}.values())
    rows += [[f"label {x}", *("yes" if key_of(x) in own else "-" for own in held)] for x in labels[:_MOST_LABELS]]
    out.print(table(["", *(p.party for p in profiles)], rows, left=len(profiles) + 1))
    differing = [label for label in labels if not all(key_of(label) in own for own in held)]
    if differing and not private:
        say(f"\nThe label sets differ: not every party has {listing(differing)}.")
        say("If two labels mean the same, map one to the other with `labels` or --relabel.")


def held_back_accuracy(status: Status, place: int = -1) -> float | None:
    counts = list(status.comparable(place).values()) if status.marks else []
    rows = sum(count.rows for count in counts)
    return sum(count.combined_right for count in counts) / rows if rows else None


def status_view(status: Status) -> Group:
    first, last = held_back_accuracy(status, 0), held_back_accuracy(status)
    lines = [f"{stage_in_words(status)}. Budget: {status.spent} of {status.settings.budget} spent."]
    if status.settings.private:
        lines = [f"{stage_in_words(status)}. Private, at epsilon {status.settings.epsilon:g}; counts are noised."]
    lines += (
        [f"Held-back accuracy: {last:.1%} ({first:.1%} at the start)."]
        if first is not None and last is not None
        else []
    )
    lines += [f"Stopped because {advice.STOPPED[status.stop_reason]}."] if status.stop_reason else []
    lines += [f"Failed: {status.failure}"] if status.failure else []
    rows = []
    for member in status.members:
        state = "absent" if member.name in status.absent else "in, working" if member.name in status.awaited else "in"
        address = "(outbound only)" if member.address == RELAYED else member.address
        sent = sum(flow.examples for flow in status.flows if flow.sender == member.name)
        rows.append((member.name, state if member.address else "awaited", address, member.rows or "", sent))
    return Group(
        Text(plain("\n".join(lines))), table(("party", "state", "address", "rows", "deliveries"), rows, left=3)
    )

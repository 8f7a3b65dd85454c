"""Commands for the privacy officer."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from hmr_common.errors import HmrError

PartyFolder = Annotated[Path, typer.Argument(metavar="DIR", help="A party's folder.")]
_CSV_COLUMNS = ("party", "number", "time", "run", "kind", "source", "y", "receivers", "sender", "exchange", "margin")


def _in_words(entry: dict[str, Any]) -> str:
    get = entry.get
    match get("kind"):
        case "sent":
            to = ", ".join(get("receivers", ()))
            return f"row {get('source')} ({get('y')}) to {to}, margin {get('margin')}, grant {get('exchange', '')[:8]}"
        case "received":
            return f"an example from {get('sender')}, grant {get('exchange', '')[:8]}"
        case "published":
            return (
                f"model version {get('version')} ({get('manifest', '')[:8]}), {len(get('learned', ()))} new example(s)"
            )
        case "summary":
            noise = f"epsilon {get('epsilon')}, delta {get('delta')}" if get("epsilon") else "no noise"
            return f"{get('classes')} classes in {get('numbers')} numbers, {noise}"
        case "rows in model":
            return f"{len(get('rows', ()))} rows, to every party"
        case "recovered":
            return (
                f"the log was lost after entry {get('after')}; {get('lost_rows')} row(s) and "
                f"epsilon {get('lost_epsilon', 0):g} count as spent"
            )
        case "erased":
            return f"{get('examples')} received example(s)"
    return "its own model, on its own rows; nothing was sent" if get("kind") == "repaired" else ""


def audit(
    folders: Annotated[
        list[Path], typer.Argument(metavar="DIR...", help="A run's folder, or parties' and the scheduler's.")
    ],
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """List what left and what arrived. Fails if the records disagree.

    Example: hmr audit out/parties/north --csv
    """
    from hmr import audit as auditing
    from hmr.cli import console
    from hmr.safe_csv import write_rows

    found = auditing.audit(folders)
    if as_json:
        parties = [{"name": p.name, "rows_disclosed": p.rows_disclosed, "entries": p.entries} for p in found.parties]
        verdict = {"ok": not found.faults, "reconciled": found.reconciled, "faults": found.faults}
        console.say_json({"format": 1, **verdict, "unfinished": found.unfinished, "parties": parties})
    elif as_csv:
        flat = [
            e | {"party": p.name, "receivers": ", ".join(e.get("receivers", ()))}
            for p in found.parties
            for e in p.entries
        ]
        write_rows(sys.stdout, [(*_CSV_COLUMNS, "what"), *([*map(e.get, _CSV_COLUMNS), _in_words(e)] for e in flat)])
    else:
        for party in found.parties:
            console.say(
                f"{party.name}: {party.rows_disclosed} distinct rows left, {len(party.of_kind('received'))} arrived"
            )
            if private := [entry for entry in party.of_kind("summary") if entry.get("epsilon")]:
                epsilon, delta = (sum(entry[key] for entry in private) for key in ("epsilon", "delta"))
                console.say(f"Private summaries over all runs: epsilon {epsilon:g}, delta {delta:g}")
            rows = [
                (e.get("number"), str(e.get("time"))[:19].replace("T", " "), e.get("kind"), _in_words(e))
                for e in party.entries
            ]
            console.out.print(console.table(("entry", "time (UTC)", "kind", "what"), rows, left=4), "")
        for text in found.unfinished:
            console.say(f"Unfinished: {text}")
        if not found.faults:
            console.say(
                "The logs and the ledger agree."
                if found.reconciled
                else "The hash chain is intact. No ledger was given to compare."
            )
    if found.faults:
        raise HmrError("the records disagree:\n  " + "\n  ".join(found.faults))


def review(
    folder: PartyFolder,
    approve: Annotated[list[int] | None, typer.Option(metavar="ID", help="Let this row go. Repeatable.")] = None,
    decline: Annotated[list[int] | None, typer.Option(metavar="ID", help="Never send this row. Repeatable.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """List the rows that wait for approval, and decide them. The party may keep running.

    Example: hmr review hmr-north --approve 1 --decline 2
    """
    from hmr.cli import console
    from hmr_party.disclosure import review as queue

    waiting = queue.review(folder, approve or (), decline or ())
    if as_json:
        console.say_json(waiting)
    elif waiting:
        rows = [(row["id"], row["source"], row["label"], ", ".join(row["receivers"])) for row in waiting]
        console.out.print(console.table(("id", "line or file", "label", "would go to"), rows, left=4))
    else:
        console.say("No row is waiting.")


def erase(folder: PartyFolder) -> None:
    """Erase the examples that a party has received. Stop the party first.

    Example: hmr erase hmr-north
    """
    from hmr.cli import console
    from hmr_party.state import erasure

    erased = erasure.erase(folder)
    console.say(
        f"Erased {erased.examples} received example(s) from the database and its journal, "
        f"and {erased.checkpoints} checkpoint(s)."
    )
    console.say(
        f"What remains: the log, which holds no cell of them, and what published models learned from {erased.learned} "
        "of them. Those weights are in this folder's parts/ and model.hmr and in every peer's copies, and can reveal "
        "an example in part, or for the `linear` model in full. Backups and the disk's own old blocks are not reached."
    )

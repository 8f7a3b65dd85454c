"""Commands for the privacy officer."""

from pathlib import Path
from typing import Annotated

import typer

from hmr_common.errors import HmrError

PartyFolder = Annotated[Path, typer.Argument(metavar="DIR", help="A party's folder.")]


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
    from hmr.cli import showing_audits

    found = auditing.audit(folders)
    (showing_audits.as_json if as_json else showing_audits.as_csv if as_csv else showing_audits.as_text)(found)
    if found.faults:
        raise HmrError("the records disagree:\n  " + "\n  ".join(found.faults))


def review(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A party's folder, or a run's.")],
    approve: Annotated[list[str] | None, typer.Option(metavar="ENTRY", help="Let this row go. Repeatable.")] = None,
    decline: Annotated[list[str] | None, typer.Option(metavar="ENTRY", help="Never send it. Repeatable.")] = None,
    found: Annotated[
        list[str] | None,
        typer.Option(metavar="ENTRY=ROW", help="A declined row's line, key or file name now. Repeatable."),
    ] = None,
    gone: Annotated[
        list[str] | None, typer.Option(metavar="ENTRY", help="A declined row is no longer in the data. Repeatable.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Show the rows that wait for approval, and decide them. The party may keep running.

    Example: hmr review hmr-north --approve 1 --decline 2
    """
    from hmr.cli import console, reviewing

    waiting = reviewing.decide(folder, approve or (), decline or (), found or (), gone or ())
    (console.say_json if as_json else reviewing.show)(waiting)


def erase(
    folder: PartyFolder,
    sender: Annotated[str | None, typer.Option("--from", metavar="NAME", help="Only this sender's examples.")] = None,
) -> None:
    """Erase the examples that a party has received. Stop the party first.

    Example: hmr erase hmr-north --from south
    """
    from hmr.cli import console
    from hmr_party.state import erasure

    erased = erasure.erase(folder, sender)
    whose = f" of {sender}'s" if sender else ""
    if sender and not erased.examples:
        console.say(f"The examples of {sender}'s were already erased. `hmr audit` shows when.")
        return
    console.say(
        f"Erased {erased.examples} received example(s){whose} from the database and its journal, "
        f"and {erased.checkpoints} checkpoint(s)."
    )
    if sender or erased.examples:
        console.say("`hmr audit` shows the entry in the log.")
    console.say(
        f"What remains: the log, which holds no cell of them, and what published models learned from {erased.learned} "
        "of them. Those weights are in this folder's parts/ and model.hmr and in every peer's copies, and can reveal "
        "an example in part, or for the `linear` model in full. Backups and the disk's own old blocks are not reached."
    )

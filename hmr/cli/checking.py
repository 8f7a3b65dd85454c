"""`hmr party --check`, as it is shown in a terminal."""

from collections.abc import Callable, Sequence
from pathlib import Path

from hmr.cli import console, leaving
from hmr.report import statement
from hmr_common import logs
from hmr_common.errors import HmrError, InputError
from hmr_common.net.certificates import Invitation
from hmr_common.net.enrolment import Enrolled
from hmr_common.protocol.messages import Board
from hmr_common.protocol.run_settings import RunSettings
from hmr_common.settings import Policy
from hmr_common.storage import files
from hmr_party import checks
from hmr_party.preparation import Preparation

_VERDICTS = {True: "ok", False: "FAILED", None: "not tested"}


def check_party(
    prepared: Preparation,
    invitation: Invitation,
    enrol: Callable[[], Enrolled],
    folder: Path,
    listen: str,
    page: Path | None,
) -> None:
    logs.LOGGER.disabled = True
    prepared.keep_in(files.owner_only_folder(folder))
    heard: list[Board] = []
    found = list(checks.check(prepared, invitation, enrol, folder, listen, heard.append))
    rows = [(what, _VERDICTS[passed], detail) for what, passed, detail in found]
    console.out.print(console.table(("test", "", ""), rows, 3))
    _show_what_may_leave(prepared, heard[0] if heard else None, page)
    if failed := [what for what, passed, _ in found if passed is False]:
        raise (InputError if "model" in failed else HmrError)(f"failed: {', '.join(failed)}. No row was sent")


def _assumed_run(policy: Policy) -> RunSettings:
    """The default run, with all that the policy consents to."""
    if policy.private:
        return RunSettings(private=True, epsilon=policy.epsilon or 100, joint=bool(policy.joint))
    return RunSettings(joint=bool(policy.joint), budget=RunSettings().budget)


def _show_what_may_leave(prepared: Preparation, heard: Board | None, page: Path | None) -> None:
    run = heard.settings if heard else _assumed_run(prepared.settings.policy)
    terms = prepared.terms(run)
    leaving.show_allowed([terms], "this party's settings and " + ("the scheduler's" if heard else "an assumed run's"))
    if not heard:
        console.say(
            "The scheduler did not give its settings, so this is the default run with all that the policy allows."
        )
    if page:
        run.check_joint(terms.policy, terms.policy.min_joint_parties)  # a run that it would refuse needs no signature
        members = [member.name for member in heard.members] if heard else []
        write_statements(page, [(terms, prepared.for_run(run).describe())], members, is_assumed=not heard)


def write_statements(
    page: Path, parties: Sequence[statement.Party], members: Sequence[str], **circumstances: bool
) -> None:
    """Several parties get a page each, beside the one for all of them."""
    pages = {page: parties}
    if len(parties) > 1:
        pages |= {page.with_stem(f"{page.stem}-{terms.party.name}"): [(terms, own)] for terms, own in parties}
    for path, named in pages.items():
        files.write(path, statement.render(named, members, **circumstances).encode())
    each = f", and {page.stem}-NAME{page.suffix} beside it for each party to sign" if len(parties) > 1 else ""
    console.say(f"Wrote {page}{each}.")

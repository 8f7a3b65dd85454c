"""`hmr party --check`, as it is shown in a terminal."""

from collections.abc import Callable
from pathlib import Path

from hmr.cli import console, leaving
from hmr_common import logs
from hmr_common.errors import HmrError, InputError
from hmr_common.net.certificates import Invitation
from hmr_common.net.enrolment import Enrolled
from hmr_common.protocol.run_settings import RunSettings
from hmr_common.storage import files
from hmr_party import checks
from hmr_party.preparation import Preparation

_VERDICTS = {True: "ok", False: "FAILED", None: "not tested"}


def check_party(
    prepared: Preparation, invitation: Invitation, enrol: Callable[[], Enrolled], folder: Path, listen: str
) -> None:
    logs.LOGGER.disabled = True
    prepared.keep_in(files.owner_only_folder(folder))
    heard: list[RunSettings] = []
    found = list(checks.check(prepared, invitation, enrol, folder, listen, heard.append))
    rows = [(what, _VERDICTS[passed], detail) for what, passed, detail in found]
    console.out.print(console.table(("test", "", ""), rows, 3))
    _show_what_may_leave(prepared, heard[0] if heard else None)
    if failed := [what for what, passed, _ in found if passed is False]:
        raise (InputError if "model" in failed else HmrError)(f"failed: {', '.join(failed)}. No row was sent")


def _show_what_may_leave(prepared: Preparation, run: RunSettings | None) -> None:
    policy = prepared.settings.policy
    if run:
        leaving.show_allowed([prepared.terms(run)], "this party's settings and the scheduler's")
    elif policy.private:
        assumed = RunSettings(private=True, epsilon=policy.epsilon or 100)
        leaving.show_allowed([prepared.terms(assumed)], "this party's settings and the loosest run that they allow")
    else:
        leaving.show_allowed([prepared.terms(RunSettings())], "this party's settings and the default run's")
        console.say(
            "The scheduler did not give its settings, which may change the budget, or add summaries or a joint model."
        )

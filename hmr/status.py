"""How a run and its services stand, as seen from the scheduler's folder or a member's."""

from collections.abc import Callable
from pathlib import Path

from hmr_common import files
from hmr_common.errors import Unreachable
from hmr_common.names import certificate_name
from hmr_common.net import rpc
from hmr_common.net.enrolment import enrolled_in
from hmr_common.protocol import Status
from hmr_common.shared import SHARED_FILE, Shared
from hmr_server.algorithm import Run
from hmr_server.federation import SETTINGS_FILE, Federation
from hmr_server.ledger import LEDGER_FILE, Ledger, State
from hmr_server.status import status_of


def status_reader(folder: Path) -> Callable[[], Status]:
    """The scheduler's own folder is read directly. A member asks the scheduler."""
    folder = folder / "scheduler" if (folder / "scheduler").is_dir() else folder
    if (folder / LEDGER_FILE).exists() or (folder / SETTINGS_FILE).exists():
        ledger = Ledger(folder)

        def from_ledger() -> Status:
            if states := ledger.states():
                return status_of(states[-1], ledger)
            settings = Federation(folder).settings
            unstarted = Run(id="", settings=settings.run, parties=settings.parties, awaited=settings.parties)
            return status_of(State(run=unstarted), ledger)

        return from_ledger
    client = enrolled_in(folder).scheduler_client()

    def from_scheduler() -> Status:
        try:
            return client.status()
        except Unreachable:
            if not (folder / SHARED_FILE).exists():
                raise
        kept = Shared.from_bytes(files.read(folder / SHARED_FILE), SHARED_FILE).status
        return kept.but(stage="done", finished=True, awaited=(), failure="")

    return from_scheduler


def check_health(folder: Path, address: str | None) -> None:
    if (folder / SETTINGS_FILE).exists():
        federation = Federation(folder)
        name, advertised, credentials = (
            federation.settings.scheduler_name,
            federation.settings.scheduler,
            federation.credentials(),
        )
    else:
        member = enrolled_in(folder)
        name, advertised, credentials = member.invitation.name, member.invitation.address, member.credentials
    with rpc.connect(address or advertised, certificate_name(name), credentials.authority, credentials) as channel:
        if not rpc.is_healthy(channel, f"{name} at {address or advertised}"):
            raise Unreachable(f"{name} is not serving")

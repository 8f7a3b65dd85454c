"""How a run and its services stand, as seen from the scheduler's folder or a member's."""

from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from hmr_common.errors import InputError, Unreachable
from hmr_common.measures.scorecard import FINAL
from hmr_common.measures.totals import name_of
from hmr_common.names import SCHEDULER, certificate_name
from hmr_common.net import rpc
from hmr_common.net.clients import PeerClient
from hmr_common.net.enrolment import enrolled_in
from hmr_common.protocol.messages import HeldBack, Member, Status
from hmr_common.protocol.tasks import Phase
from hmr_common.storage import files
from hmr_party.state.shared import SHARED_FILE, Shared
from hmr_server.core import succession
from hmr_server.federation import SETTINGS_FILE, Federation
from hmr_server.ledger import LEDGER_FILE, Ledger, State
from hmr_server.status import status_of


def _with_totals(status: Status, folder: Path) -> Status:
    """The marks get the totals over the held-back rows, if a party's copy of them is at hand."""
    for path in [*folder.glob(SHARED_FILE), *folder.glob(f"parties/*/{SHARED_FILE}")] if status.finished else ():
        shared = Shared.from_bytes(files.read(path), path)
        if shared.totals and (shared.status.run, shared.status.final_versions) == (status.run, status.final_versions):
            rows, right = sum(shared.totals.rows.values()), shared.totals.right
            marks = []
            for mark in status.marks:
                if count := right.get(FINAL if mark is status.marks[-1] else name_of(mark.versions)):
                    total = HeldBack(rows=rows, combined_right=min(max(round(count.rows), 0), rows), own_right=0)
                    marks.append(mark.but(held_back={"all parties": total}))
                else:
                    marks.append(mark)
            return status.but(marks=tuple(marks))
    return status


def status_reader(folder: Path, proxy: str = "") -> Callable[[], Status]:
    """The scheduler's own folder is read directly. A member asks the scheduler."""
    read = _reader(folder, proxy)
    return lambda: _with_totals(read(), folder)


def _reader(folder: Path, proxy: str) -> Callable[[], Status]:
    if folder.resolve().parent.name == "parties" and (folder / "../../scheduler" / LEDGER_FILE).exists():
        folder = folder.resolve().parents[1]  # a party of `hmr run`
    folder = folder / "scheduler" if (folder / "scheduler").is_dir() else folder
    if (folder / LEDGER_FILE).exists() or (folder / SETTINGS_FILE).exists():
        ledger = Ledger(folder)

        def from_ledger() -> Status:
            if not (states := ledger.states()):
                settings = Federation(folder).settings
                return status_of(State(run=succession.fresh(settings.run, settings.parties)), ledger).but(run="")
            status = status_of(states[-1], ledger)
            is_running = files.is_owned(folder) or files.is_owned(folder.resolve().parent)  # as under `hmr run`
            return status if is_running or status.finished else status.but(silent=(SCHEDULER,))

        return from_ledger
    client = enrolled_in(folder, proxy).scheduler_client()

    def from_scheduler() -> Status:
        try:
            return client.status()
        except Unreachable:
            if not (folder / SHARED_FILE).exists():
                raise
        kept = Shared.from_bytes(files.read(folder / SHARED_FILE), SHARED_FILE).status
        return kept.but(stage=Phase.DONE.value, silent=(), finished=True, awaited=(), failure="")

    return from_scheduler


def _scheduler_is_healthy(federation: Federation, address: str | None, proxy: str) -> bool:
    name, credentials = federation.settings.scheduler_name, federation.credentials()
    address = address or federation.settings.scheduler
    with rpc.connect(address, certificate_name(name), credentials.authority, credentials, proxy) as channel:
        return rpc.is_healthy(channel, f"{name} at {address}")


def _party_is_healthy(folder: Path, address: str | None, proxy: str) -> bool:
    """Without an address of its own, a party is probed as its peers reach it: through the relay."""
    member = enrolled_in(folder, proxy)
    name, advertised = member.invitation.name, member.invitation.address
    if not (address or advertised):
        raise InputError(f"{folder} is a client's folder, and a client runs no service")
    party = Member(name=name, address=address or advertised, tls_name=certificate_name(name))
    with closing(member.relay_link()) as relay:
        return PeerClient(party, member.credentials, relay=None if address else relay).is_healthy()


def check_health(folder: Path, address: str | None, proxy: str = "") -> None:
    if (folder / SETTINGS_FILE).exists():
        healthy = _scheduler_is_healthy(Federation(folder), address, proxy)
    else:
        healthy = _party_is_healthy(folder, address, proxy)
    if not healthy:
        raise Unreachable(f"the service of {folder} is not serving")

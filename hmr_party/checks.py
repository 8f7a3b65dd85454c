"""`hmr party --check`: all that can be tested without joining the run or sending a row."""

import socket
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from hmr_common.agreement.artefacts import find_artefacts, warnings_about
from hmr_common.errors import HmrError, InputError, PasswordRefused, Unreachable
from hmr_common.net import rpc
from hmr_common.net.certificates import Invitation, identify
from hmr_common.net.clients import PeerClient
from hmr_common.net.enrolment import Enrolled
from hmr_common.net.relay import RELAYED
from hmr_common.protocol.messages import Board, Member, SyncRequest
from hmr_common.protocol.run_settings import RunSettings
from hmr_common.protocol.version import PROTOCOL, mismatch
from hmr_common.storage import files
from hmr_party.preparation import Preparation
from hmr_party.state.shared import SHARED_FILE, Shared

Finding = tuple[str, bool | None, str]  # what was tested, whether it passed or None if it could not be, and the detail


def _can_listen(address: str) -> str:
    host, port = rpc.split_address(address)
    family = socket.AF_INET6 if host.startswith("[") else socket.AF_INET
    try:
        socket.create_server((host.strip("[]"), port), family=family).close()
    except OSError as error:
        raise HmrError(f"cannot listen on {address}: {error.strerror}") from None
    return f"{address} is free"


def _attempt(what: str, test: Callable[[], str]) -> Finding:
    try:
        return what, True, test()
    except HmrError as error:
        return what, False, str(error)


def _at_this_site(prepared: Preparation, invitation: Invitation, listen: str) -> Iterator[Finding]:
    data = prepared.presumed()
    try:
        data.describe()
    except InputError as error:  # the party has read ahead, so the data does suit a private run
        yield "data, in a run that is not private", None, str(error)
        data = prepared.private
        data.describe()
    rows, classes = data.count()
    yield "data", True, f"{rows:,} rows, {classes} classes"
    if trial := data.trial():
        yield _attempt("model", trial)
    if invitation.address == RELAYED and rpc.split_address(listen)[1] == 0:
        yield "port", True, "none is needed, as this party only dials out"
    else:
        yield _attempt("port", partial(_can_listen, listen))


def _unexpired(invitation: Invitation) -> str:
    try:
        end = datetime.fromisoformat(invitation.expires).astimezone(UTC)
    except ValueError:
        raise HmrError("it is damaged; ask for `hmr members renew`") from None
    if end < datetime.now(UTC):
        raise HmrError(f"it expired on {end:%Y-%m-%d}; ask for `hmr members renew`")
    return f"for {invitation.name}, until {end:%Y-%m-%d %H:%M} UTC"


def _peers(
    prepared: Preparation, member: Enrolled, run: RunSettings, roster: Sequence[Member], has_relay: bool
) -> Iterator[Finding]:
    name = prepared.settings.name
    profiles = {name: prepared.for_run(run).describe()}
    with closing(member.relay_link()) as relay:
        for peer in (peer for peer in roster if peer.name != name):
            what = f"party {peer.name}"
            if not peer.address:
                yield what, None, "it has not joined"
            elif relay.carries(peer.address) and not has_relay:
                yield what, None, "it is reached through the scheduler"
            else:
                try:
                    client = PeerClient(peer, member.credentials, relay=relay)
                    profiles[peer.name] = client.describe().but(party=peer.name)
                    yield what, True, f"answers {client.route}"
                except HmrError as error:
                    yield what, False, str(error)
    for text in warnings_about(find_artefacts([profiles[peer.name] for peer in roster if peer.name in profiles])):
        prepared.note(text)


def _as_in_the_last_run(prepared: Preparation, member: Enrolled, folder: Path) -> Iterator[Finding]:
    if not (path := folder / SHARED_FILE).exists():
        yield "other parties", None, "only the scheduler knows who they are"
        return
    last = Shared.from_bytes(files.read(path), path).status

    def fits() -> str:
        prepared.for_run(last.settings)
        return "they allow a run like the last"

    yield (finding := _attempt("settings", fits))
    if finding[1]:
        yield from _peers(prepared, member, last.settings, last.members, has_relay=False)


def check(
    prepared: Preparation,
    invitation: Invitation,
    enrol: Callable[[], Enrolled],
    folder: Path,
    listen: str,
    heard: Callable[[Board], None],
) -> Iterator[Finding]:
    """A test that needs the scheduler does not stop the others. `heard` is given the scheduler's answer, if any."""
    yield from _at_this_site(prepared, invitation, listen)
    try:
        member = enrol()
    except (Unreachable, PasswordRefused) as error:
        yield _attempt("invitation", partial(_unexpired, invitation))
        yield "certificate", None, "the scheduler issues it when this party first reaches it"
        yield "scheduler", False, str(error)
        return
    except HmrError as error:
        yield "certificate", False, str(error)
        return
    expires = identify(member.credentials.certificate).expires
    yield "certificate", True, f"for {invitation.name}, until {expires:%Y-%m-%d}"
    try:
        board = member.scheduler_client().sync(SyncRequest(protocol=PROTOCOL))
        if reason := mismatch(invitation.name, PROTOCOL, board.protocol):
            raise InputError(reason)
        heard(board)
        board.settings.check_joint(prepared.settings.policy, len(board.members))
        prepared.for_run(board.settings)
    except HmrError as error:
        yield "scheduler", False, str(error)
        if isinstance(error, Unreachable):
            yield from _as_in_the_last_run(prepared, member, folder)
        return
    yield "scheduler", True, f"answers at {invitation.scheduler}, and accepts the certificate"
    yield from _peers(prepared, member, board.settings, board.members, has_relay=True)

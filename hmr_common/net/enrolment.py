"""A member's folder of keys: made on its own host, certified in exchange for an invitation."""

import time
from dataclasses import dataclass, field
from pathlib import Path

from hmr_common import logs
from hmr_common.errors import InputError, Refused, Unreachable
from hmr_common.names import certificate_name
from hmr_common.net import certificates, rpc
from hmr_common.net.certificates import Credentials, Invitation, identify
from hmr_common.net.clients import SchedulerClient
from hmr_common.net.relay import RELAYED, RelayLink
from hmr_common.records import digest
from hmr_common.storage import files
from hmr_common.stubs import hmr_pb2 as pb
from hmr_common.stubs import hmr_pb2_grpc as stubs

_MEMBER_FILE = "member.json"


def read_invitation(path: Path) -> Invitation:
    """From an invitation, or from the folder of a member that has enrolled."""
    if path.is_dir() and not (path / "keys" / _MEMBER_FILE).exists():
        raise InputError(f"{path} is not the folder of a member that has enrolled")
    return Invitation.from_bytes(files.read(path / "keys" / _MEMBER_FILE if path.is_dir() else path), path)


def state_folder(path: Path, state: Path | None) -> Path:
    return state or (path if path.is_dir() else Path(f"hmr-{certificate_name(read_invitation(path).name)}"))


@dataclass(frozen=True)
class Enrolled:
    invitation: Invitation
    credentials: Credentials
    proxy: str = field(default="", repr=False)  # it may hold a password

    @property
    def scheduler(self) -> tuple[str, str]:
        return self.invitation.scheduler, self.invitation.scheduler_name

    def scheduler_client(self) -> SchedulerClient:
        return SchedulerClient(*self.scheduler, self.credentials, proxy=self.proxy)

    def relay_link(self) -> RelayLink:
        return RelayLink(self.scheduler, self.credentials, self.proxy, self.invitation.address == RELAYED)


def _key_files(folder: Path, tag: str) -> list[Path]:
    return [folder / "keys" / f"{tag}-{part}.pem" for part in ("authority", "certificate", "key")]


def enrolled_in(folder: Path, proxy: str = "") -> Enrolled:
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder")
    invitation = read_invitation(folder)
    return Enrolled(invitation, Credentials.load(*_key_files(folder, invitation.keys)), proxy)


def _request_certificate(invitation: Invitation, key: str, patience: float, proxy: str) -> str:
    request = pb.EnrolRequest(
        name=invitation.name, secret=invitation.secret, signing_request=certificates.signing_request(key)
    )
    deadline, complained = time.monotonic() + patience, False
    whom = f"the scheduler's enrolment port at {invitation.enrolment}" + (", through the proxy," if proxy else "")
    with rpc.connect(invitation.enrolment, invitation.scheduler_name, invitation.authority, None, proxy) as channel:
        while True:
            try:
                with rpc.calling(whom):
                    return stubs.EnrolmentStub(channel).Enrol(request, timeout=rpc.CALL_SECONDS).certificate
            except Refused as refusal:
                raise InputError(str(refusal)) from None
            except Unreachable as error:
                if time.monotonic() > deadline:
                    raise
                if not complained:
                    logs.warning("waiting", reason=str(error))
                complained = True
                time.sleep(0.5)


def enrol(path: Path, folder: Path, patience: float, own: tuple[Path, Path] | None = None, proxy: str = "") -> Enrolled:
    """Credentials from `folder`, enrolling first if the invitation is new. `own` is a certificate and its key."""
    invitation, keys = read_invitation(path), files.owner_only_folder(files.owner_only_folder(folder) / "keys")
    before = read_invitation(folder) if (keys / _MEMBER_FILE).exists() else None
    if before and before.name != invitation.name:
        raise InputError(f"{folder} belongs to {before.name!r}; choose another --state")
    # Each invitation has its own key and certificate, so no key is ever replaced.
    tag = invitation.keys or digest(invitation.secret.encode())[:12]
    authority, certificate, key = _key_files(folder, tag)
    files.write(authority, invitation.authority.encode(), owner_only=True)
    if own:
        brought = Credentials.load(authority, *own, uses=("server", "client") if invitation.address else ("client",))
        files.write(key, brought.key.encode(), owner_only=True)
        files.write(certificate, brought.certificate.encode(), owner_only=True)
    elif not certificate.exists():
        if not key.exists():
            files.write(key, certificates.new_key().encode(), owner_only=True)
        issued = _request_certificate(invitation, key.read_text(), patience, proxy)
        files.write(certificate, issued.encode(), owner_only=True)
        logs.event("enrolled", member=invitation.name)
    credentials = Credentials.load(authority, certificate, key)
    if not identify(credentials.certificate).is_called(invitation.name):
        raise InputError(f"the certificate is not for {invitation.name!r}; that must be one of its DNS names")
    files.write(keys / _MEMBER_FILE, invitation.but(secret="", keys=tag).to_bytes(), owner_only=True)
    return Enrolled(invitation, credentials, proxy)

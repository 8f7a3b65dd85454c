"""A federation's folder on the scheduler's host: its settings, its authority, and who may join."""

import hmac
import secrets
from collections.abc import Collection, Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated, Any, Self

import tomli_w
from pydantic import AfterValidator, Field, model_validator

from hmr_common import limits
from hmr_common.errors import Denied, InputError, listing
from hmr_common.formats import Format
from hmr_common.names import SCHEDULER, is_host_name
from hmr_common.net import certificates
from hmr_common.net.certificates import Authority, Credentials, Invitation, identify
from hmr_common.net.relay import RELAYED
from hmr_common.net.rpc import split_address
from hmr_common.protocol.run_settings import RunSettings
from hmr_common.records import Record, digest
from hmr_common.settings import SETTINGS_FORMAT, read_toml
from hmr_common.storage import files
from hmr_common.storage.database import Database
from hmr_server.site_settings import site_settings

SETTINGS_FILE = "federation.toml"
INVITATION_HOURS = 168.0
_TABLES = """
CREATE TABLE invitations (secret TEXT PRIMARY KEY, name TEXT NOT NULL, expires TEXT NOT NULL, certificate TEXT);
CREATE TABLE revoked (what TEXT PRIMARY KEY);
"""


def _address(address: str) -> str:
    split_address(address)
    return address


def _name(name: str) -> str:
    if not is_host_name(name) or name != name.lower():
        raise ValueError(f"{name!r} cannot name a member: use up to 63 lower-case letters, digits, dots and hyphens")
    return name


Address = Annotated[str, AfterValidator(_address)]
Name = Annotated[str, AfterValidator(_name)]


class Listed(Record):
    name: Name
    address: Address = RELAYED


class FederationSettings(RunSettings):
    scheduler: Address
    enrolment: Address
    scheduler_name: Name = SCHEDULER
    party: tuple[Listed, ...] = Field(min_length=1, max_length=limits.PARTIES)
    clients: tuple[Name, ...] = ()

    @model_validator(mode="after")
    def _names_differ(self) -> Self:
        names = [self.scheduler_name, *self.parties, *self.clients]
        if twice := {name for name in names if names.count(name) > 1}:
            raise ValueError(f"more than one member is called {listing(twice)}")
        return self

    @property
    def parties(self) -> list[str]:
        return [site.name for site in self.party]

    @property
    def run(self) -> RunSettings:
        return RunSettings(**self.model_dump(include=set(RunSettings.model_fields)))


def default_scheduler_name(host: str, parties: Collection[str], own: Credentials | None) -> str:
    """TLS shows this name in the clear, and firewalls that go by host names compare it with their rules."""
    name = host.lower()
    suits = is_host_name(name) and name not in parties and (own is None or identify(own.certificate).is_called(name))
    return name if suits else SCHEDULER


class Federation:
    """Who belongs, and the authority that vouches for them. An invitation works once, and no key is ever replaced."""

    def __init__(self, folder: Path) -> None:
        if not (folder / SETTINGS_FILE).is_file():
            raise InputError(f"{folder} holds no {SETTINGS_FILE}; make a federation with `hmr init`")
        self.folder, self._keys = folder, folder / "keys"
        self.settings = FederationSettings.parse(read_toml(folder / SETTINGS_FILE), folder / SETTINGS_FILE)
        self._database = Database(folder / "members.db", _TABLES, Format())

    @staticmethod
    def create(
        folder: Path, settings: FederationSettings, own: Credentials | None, trusted: Sequence[Path]
    ) -> "Federation":
        """`own` is a certificate that the scheduler brings, and `trusted` are other organisations' authorities."""
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise InputError(f"{folder} is not empty, and keys are never replaced; choose another folder")
        if own and not identify(own.certificate).is_called(settings.scheduler_name):
            raise InputError(
                f"the scheduler's certificate is not for {settings.scheduler_name!r}; see --scheduler-name"
            )
        others = [certificates.read_authority(path) for path in trusted] + ([own.authority] if own else [])
        keys, authority = files.owner_only_folder(files.owner_only_folder(folder) / "keys"), Authority.create()
        own = own or authority.issue(settings.scheduler_name)
        contents = {
            "authority.key": authority.key,
            "authority.pem": "".join(dict.fromkeys([authority.certificate, *others])),
            "certificate.pem": own.certificate,
            "key.pem": own.key,
        }
        for name, content in contents.items():
            files.write(keys / name, content.encode(), owner_only=True)
        _save(folder, settings)
        return Federation(folder)

    def _authority(self) -> Authority:
        return Authority(*(files.read(self._keys / name).decode() for name in ("authority.pem", "authority.key")))

    def identity(self) -> str:
        """The same in every copy of this folder, and different after a new `hmr init`."""
        return identify(self.credentials().authority).fingerprint

    def credentials(self) -> Credentials:
        return Credentials.load(*(self._keys / name for name in ("authority.pem", "certificate.pem", "key.pem")))

    def _change(self, **changes: Any) -> None:
        self.settings = FederationSettings.parse(self.settings.model_dump() | changes, self.folder / SETTINGS_FILE)
        _save(self.folder, self.settings)

    def _require(self, name: str) -> None:
        if name not in (members := [*self.settings.parties, *self.settings.clients]):
            raise InputError(f"there is no member {name!r}; the members are {listing(members)}")

    def invite(self, name: str, hours: float = INVITATION_HOURS) -> Path:
        """A new one-time invitation, which cancels any that is unused. Only its secret's digest is kept."""
        self._require(name)
        secret, settings = secrets.token_urlsafe(32), self.settings
        expires = (datetime.now(UTC) + timedelta(hours=hours)).isoformat(timespec="seconds")
        invitation = Invitation(
            name=name,
            scheduler=settings.scheduler,
            scheduler_name=settings.scheduler_name,
            authority=self._authority().certificate,
            address=next((site.address for site in settings.party if site.name == name), ""),
            enrolment=settings.enrolment,
            secret=secret,
            expires=expires,
        )
        with self._database.transaction():
            self._database.query("DELETE FROM invitations WHERE name = ? AND certificate IS NULL", name)
            self._database.query(
                "INSERT INTO invitations VALUES (?, ?, ?, NULL)", digest(secret.encode()), name, expires
            )
        path = files.owner_only_folder(self.folder / "invitations") / f"{name}.invite"
        files.write(path, invitation.to_bytes(), owner_only=True)
        return path

    def write_site_settings(self, name: str) -> Path:
        """Beside the party's invitation. One that is already there may have been filled in, so it stays."""
        path = files.owner_only_folder(self.folder / "invitations") / f"{name}.toml"
        if not path.exists():
            files.write(path, site_settings(name, self.settings.run).encode(), owner_only=True)
        return path

    def add(self, name: str, address: str | None) -> None:
        """A party, whose address may be `RELAYED`, or without an address a client."""
        if address:
            self._change(party=[*self.settings.model_dump()["party"], {"name": name, "address": address}])
        else:
            self._change(clients=[*self.settings.clients, name])
        self._database.query("DELETE FROM revoked WHERE what = ?", name)

    def _revoke_certificates(self, name: str) -> None:
        for certificate in self.certificates(name):
            self._database.query("INSERT OR IGNORE INTO revoked VALUES (?)", identify(certificate).fingerprint)

    def revoke(self, name: str) -> None:
        self._require(name)
        with self._database.transaction():
            self._revoke_certificates(name)
            self._database.query("INSERT OR IGNORE INTO revoked VALUES (?)", name)  # covers a certificate of its own
            self._database.query("DELETE FROM invitations WHERE name = ? AND certificate IS NULL", name)
            staying = [site.model_dump() for site in self.settings.party if site.name != name]
            self._change(party=staying, clients=[client for client in self.settings.clients if client != name])

    def _own_certificate(self) -> str:
        """Unchecked, since one that has expired must still be listed and renewed."""
        return files.read(self._keys / "certificate.pem").decode()

    def renew_scheduler(self) -> None:
        renewed = self._authority().renew(self.settings.scheduler_name, self._own_certificate())
        files.write(self._keys / "certificate.pem", renewed.encode(), owner_only=True)

    def certificates(self, name: str) -> list[str]:
        statement = "SELECT certificate FROM invitations WHERE name = ? AND certificate NOT NULL ORDER BY rowid"
        return [row[0] for row in self._database.query(statement, name)]

    def current_certificates(self) -> dict[str, str]:
        """By name: the scheduler's, and the last that each member was issued here."""
        members = [*self.settings.parties, *self.settings.clients]
        issued = {name: each[-1] for name in members if (each := self.certificates(name))}
        return {self.settings.scheduler_name: self._own_certificate(), **issued}

    def enrol(self, name: str, secret: str, request: str) -> str:
        """Exchange an invitation for a certificate, once. A retry with the same key gets the same certificate."""
        with self._database.transaction():
            offered = digest(secret.encode())
            invitations = self._database.query("SELECT * FROM invitations WHERE name = ?", name)
            found = next((row for row in invitations if hmac.compare_digest(row["secret"], offered)), None)
            if found is None:
                raise Denied("the invitation is not valid; ask for a new one")
            if certificate := found["certificate"]:
                if (
                    not certificates.certifies(certificate, request)
                    or identify(certificate).fingerprint in self.revoked()
                ):
                    raise Denied("the invitation has been used; ask for `hmr members renew`")
                return str(certificate)
            if datetime.fromisoformat(found["expires"]) < datetime.now(UTC):
                raise Denied("the invitation has expired; ask for `hmr members renew`")
            certificate = self._authority().sign(name, request)
            self._revoke_certificates(name)
            self._database.query("UPDATE invitations SET certificate = ? WHERE secret = ?", certificate, offered)
            return certificate

    def revoked(self) -> tuple[str, ...]:
        return tuple(row[0] for row in self._database.query("SELECT what FROM revoked"))

    def onlookers(self) -> list[str]:
        return [self.settings.scheduler_name, *self.settings.clients]

    def relayed(self) -> list[str]:
        return [site.name for site in self.settings.party if site.address == RELAYED]


def _save(folder: Path, settings: FederationSettings) -> None:
    left_out = set() if settings.private else {"private", "epsilon"}
    if not settings.joint:
        left_out |= {"joint"}
    if not settings.appraise:
        left_out |= {"appraise"}
    elif settings.budget == RunSettings().budget:  # a file without a budget means just that
        left_out |= {"appraise", "budget"}
    fields = settings.model_dump(mode="json", exclude=left_out)
    files.write(folder / SETTINGS_FILE, tomli_w.dumps({"format": SETTINGS_FORMAT.latest, **fields}).encode())

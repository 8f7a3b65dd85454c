"""Keys, certificates and the names in them."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.asymmetric.types import CertificatePublicKeyTypes
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from hmr_common.errors import InputError, Refused
from hmr_common.formats import Stored
from hmr_common.names import certificate_name
from hmr_common.storage import files

# Each certificate also gets a name of its own under this suffix. Peers require that name of a server, so a
# replaced certificate cannot stand in for its successor.
_UNIQUE_SUFFIX = ".certificate.hmr.invalid"
_PEM = serialization.Encoding.PEM
_USES = {"server": ExtendedKeyUsageOID.SERVER_AUTH, "client": ExtendedKeyUsageOID.CLIENT_AUTH}
VALID_DAYS = 825


def new_key() -> str:
    key = ec.generate_private_key(ec.SECP256R1())
    return key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()).decode()


def _private(key: str) -> ec.EllipticCurvePrivateKey:
    loaded = serialization.load_pem_private_key(key.encode(), None)
    assert isinstance(loaded, ec.EllipticCurvePrivateKey)
    return loaded


def _subject(name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])


def signing_request(key: str) -> str:
    request = x509.CertificateSigningRequestBuilder().subject_name(_subject("member"))
    return request.sign(_private(key), hashes.SHA256()).public_bytes(_PEM).decode()


def _requested_key(request: str) -> ec.EllipticCurvePublicKey:
    try:
        parsed = x509.load_pem_x509_csr(request.encode())
        if parsed.is_signature_valid and isinstance(key := parsed.public_key(), ec.EllipticCurvePublicKey):
            return key
    except ValueError:
        pass
    raise Refused("the signing request is not a valid one for an elliptic-curve key")


def certifies(certificate: str, request: str) -> bool:
    return x509.load_pem_x509_certificate(certificate.encode()).public_key() == _requested_key(request)


def _builder(name: str, key: CertificatePublicKeyTypes, days: float, authority: bool) -> x509.CertificateBuilder:
    end = datetime.now(UTC) + timedelta(days=days)
    return (
        x509.CertificateBuilder(subject_name=_subject(name), public_key=key, serial_number=x509.random_serial_number())
        .not_valid_before(min(datetime.now(UTC), end) - timedelta(days=1))  # sites' clocks differ
        .not_valid_after(end)
        .add_extension(x509.BasicConstraints(ca=authority, path_length=0 if authority else None), critical=True)
    )


@dataclass(frozen=True)
class Credentials:
    """PEM text: the authorities to trust, a certificate and its key."""

    authority: str
    certificate: str
    key: str

    @staticmethod
    def load(authority: Path, certificate: Path, key: Path, *, uses: Sequence[str] = ()) -> "Credentials":
        """To gRPC, a certificate that it cannot use looks like a peer that does not answer, so that is found here."""
        loaded = Credentials(*(files.read(path).decode(errors="replace") for path in (authority, certificate, key)))
        try:
            roots = x509.load_pem_x509_certificates(loaded.authority.encode())
            chain = x509.load_pem_x509_certificates(loaded.certificate.encode())
            public = serialization.load_pem_private_key(loaded.key.encode(), None).public_key()
        except (ValueError, TypeError):
            raise InputError(f"{authority}, {certificate} and {key} must be PEM files, the key unencrypted") from None
        if chain[0].public_key() != public:
            raise InputError(f"{key} is not the key of {certificate}")
        if (end := chain[0].not_valid_after_utc) < datetime.now(UTC):
            raise InputError(f"{certificate} expired on {end:%Y-%m-%d}; ask for `hmr members renew`")
        if (start := chain[0].not_valid_before_utc) > datetime.now(UTC):
            raise InputError(f"{certificate} is not valid until {start:%Y-%m-%d %H:%M} UTC; check this host's clock")
        if not _suits_grpc(public):
            raise InputError(f"gRPC cannot use the key of {certificate}; get one with an RSA, P-256 or P-384 key")
        if lacking := [use for use in uses if not _allows(chain[0], _USES[use])]:
            raise InputError(
                f"{certificate} does not allow {lacking[0]} use; get one that allows {' and '.join(uses)} use"
            )
        if not any(link == root or _issued_by(link, root) for link in chain for root in roots):
            raise InputError(f"{certificate} was not issued by an authority in {authority}")
        return loaded


def _suits_grpc(key: object) -> bool:
    is_curve = isinstance(key, ec.EllipticCurvePublicKey) and isinstance(key.curve, ec.SECP256R1 | ec.SECP384R1)
    return is_curve or isinstance(key, rsa.RSAPublicKey)


def _allows(certificate: x509.Certificate, use: x509.ObjectIdentifier) -> bool:
    """One that lists no uses allows all."""
    stated = [each.value for each in certificate.extensions if isinstance(each.value, x509.ExtendedKeyUsage)]
    return all(use in uses for uses in stated)


def read_authority(path: Path) -> str:
    try:
        return "".join(root.public_bytes(_PEM).decode() for root in x509.load_pem_x509_certificates(files.read(path)))
    except InputError:
        raise
    except ValueError:
        raise InputError(f"{path} holds no certificate in PEM form") from None


def _issued_by(certificate: x509.Certificate, issuer: x509.Certificate) -> bool:
    try:
        certificate.verify_directly_issued_by(issuer)
    except (ValueError, TypeError, InvalidSignature):
        return False
    return True


@dataclass(frozen=True)
class Authority:
    certificate: str
    key: str

    @staticmethod
    def create() -> "Authority":
        key, name = new_key(), f"HMR federation {secrets.token_hex(6)}"
        builder = _builder(name, _private(key).public_key(), 7300, authority=True).issuer_name(_subject(name))
        return Authority(builder.sign(_private(key), hashes.SHA256()).public_bytes(_PEM).decode(), key)

    def sign(self, name: str, request: str, days: float = VALID_DAYS) -> str:
        """The name comes from the caller. Only the key is taken from the request."""
        return self._certify(name, _requested_key(request), days)

    def renew(self, name: str, certificate: str) -> str:
        """A new certificate for that one's key, whatever its kind and whoever issued it."""
        return self._certify(name, x509.load_pem_x509_certificate(certificate.encode()).public_key(), VALID_DAYS)

    def _certify(self, name: str, key: CertificatePublicKeyTypes, days: float) -> str:
        names = [certificate_name(name), secrets.token_hex(12) + _UNIQUE_SUFFIX]
        builder = (
            _builder(names[0], key, days, authority=False)
            .issuer_name(x509.load_pem_x509_certificate(self.certificate.encode()).subject)
            .add_extension(x509.SubjectAlternativeName(map(x509.DNSName, names)), critical=False)
            .add_extension(x509.ExtendedKeyUsage(_USES.values()), critical=False)
        )
        return builder.sign(_private(self.key), hashes.SHA256()).public_bytes(_PEM).decode()

    def issue(self, name: str, days: float = VALID_DAYS) -> Credentials:
        key = new_key()
        return Credentials(self.certificate, self.sign(name, signing_request(key), days), key)


@dataclass(frozen=True)
class Identity:
    names: tuple[str, ...]
    unique_name: str
    fingerprint: str
    expires: datetime

    def is_called(self, name: str) -> bool:
        return certificate_name(name) in self.names


@lru_cache(maxsize=1024)
def identify(certificate: str) -> Identity:
    parsed = x509.load_pem_x509_certificate(certificate.encode())
    try:
        alternatives = parsed.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
        names = alternatives.get_values_for_type(x509.DNSName)
    except x509.ExtensionNotFound:
        names = [str(part.value) for part in parsed.subject.get_attributes_for_oid(NameOID.COMMON_NAME)]
    return Identity(
        names=tuple(name.lower() for name in names),
        unique_name=next((name for name in names if name.endswith(_UNIQUE_SUFFIX)), ""),
        fingerprint=parsed.fingerprint(hashes.SHA256()).hex(),
        expires=parsed.not_valid_after_utc,
    )


class Invitation(Stored):
    """Where the federation is, whom to trust, and a one-time secret. A member keeps a copy without the secret."""

    name: str
    scheduler: str
    scheduler_name: str
    authority: str
    address: str = ""  # empty for a client
    enrolment: str = ""
    secret: str = ""
    expires: str = ""
    keys: str = ""  # in the member's copy, the prefix of its key files

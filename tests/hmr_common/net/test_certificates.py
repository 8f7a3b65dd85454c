from pathlib import Path

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

from hmr_common.errors import InputError
from hmr_common.net import certificates, rpc
from hmr_common.net.certificates import Authority, Credentials

PEM, BOTH = serialization.Encoding.PEM, ("server", "client")


def issued(key, uses=BOTH):
    authority = Authority.create()
    builder = (
        certificates._builder("north", key.public_key(), 1, authority=False)
        .issuer_name(x509.load_pem_x509_certificate(authority.certificate.encode()).subject)
        .add_extension(x509.SubjectAlternativeName([x509.DNSName("north")]), critical=False)
        .add_extension(x509.ExtendedKeyUsage(map(certificates._USES.get, uses)), critical=False)
    )
    Path("ca.pem").write_text(authority.certificate)
    Path("own.pem").write_bytes(builder.sign(certificates._private(authority.key), hashes.SHA256()).public_bytes(PEM))
    Path("own.key").write_bytes(key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()))
    return Credentials.load(Path("ca.pem"), Path("own.pem"), Path("own.key"), uses=BOTH)


@pytest.mark.parametrize(
    "key", [lambda: ec.generate_private_key(ec.SECP384R1()), lambda: rsa.generate_private_key(65537, 2048)]
)
def test_a_certificate_that_is_accepted_works_with_grpc(key):
    credentials, server = issued(key()), rpc.new_server("test", 1)
    port = rpc.start(server, "127.0.0.1:0", credentials)
    try:
        assert rpc.is_healthy(rpc.connect(f"127.0.0.1:{port}", "north", credentials.authority, credentials), "it")
    finally:
        server.stop(None)


@pytest.mark.parametrize(
    ("key", "uses", "message"),
    [
        (lambda: ec.generate_private_key(ec.SECP521R1()), BOTH, "gRPC cannot use the key"),
        (ed25519.Ed25519PrivateKey.generate, BOTH, "gRPC cannot use the key"),
        (lambda: ec.generate_private_key(ec.SECP256R1()), ["server"], "does not allow client use"),
    ],
)
def test_a_certificate_that_grpc_cannot_use_is_refused_at_once(key, uses, message):
    with pytest.raises(InputError, match=message):
        issued(key(), uses)

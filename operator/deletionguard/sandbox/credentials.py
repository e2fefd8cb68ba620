"""The sandbox's certificate authority, and kubeconfigs that it vouches for."""

import base64
import ipaddress
import os
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path

import yaml
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from deletionguard.api.resources import Obj

_PEM = serialization.Encoding.PEM
MASTERS = ("system:masters",)


def write_private(file: Path, data: bytes) -> None:
    with os.fdopen(os.open(file, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as stream:
        stream.write(data)


def create_keys(run: Path) -> None:
    """Writes the authority, the servers' certificate and the key that signs ServiceAccount tokens."""
    key, name = _new_key(), _name("deletionguard-sandbox")
    signs_only = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
    certificate = (
        _certificate(name, key, name, key)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(signs_only, critical=True)
        .sign(key, hashes.SHA256())
    )
    (run / "ca.crt").write_bytes(certificate.public_bytes(_PEM))
    write_private(run / "ca.key", _key_bytes(key))
    write_private(run / "tokens.key", _key_bytes(_new_key()))
    server_certificate, server_key = _issue(run, _name("kube-apiserver"), serving=True)
    (run / "server.crt").write_bytes(server_certificate)
    write_private(run / "server.key", server_key)


def certified_user(run: Path, name: str, groups: Sequence[str] = ()) -> Obj:
    certificate, key = _issue(run, _name(name, groups), serving=False)
    return {"client-certificate-data": _encoded(certificate), "client-key-data": _encoded(key)}


def write_kubeconfig(file: Path, run: Path, server: str, user: Obj, namespace: str = "default") -> Path:
    cluster = {"server": server, "certificate-authority-data": _encoded((run / "ca.crt").read_bytes())}
    context = {"cluster": "sandbox", "user": "sandbox", "namespace": namespace}
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "sandbox",
        "clusters": [{"name": "sandbox", "cluster": cluster}],
        "users": [{"name": "sandbox", "user": user}],
        "contexts": [{"name": "sandbox", "context": context}],
    }
    write_private(file, yaml.safe_dump(config).encode())
    return file


def _issue(run: Path, subject: x509.Name, *, serving: bool) -> tuple[bytes, bytes]:
    authority = x509.load_pem_x509_certificate((run / "ca.crt").read_bytes())
    signer = serialization.load_pem_private_key((run / "ca.key").read_bytes(), None)
    assert isinstance(signer, ec.EllipticCurvePrivateKey)
    key = _new_key()
    usage = ExtendedKeyUsageOID.SERVER_AUTH if serving else ExtendedKeyUsageOID.CLIENT_AUTH
    builder = _certificate(subject, key, authority.subject, signer).add_extension(
        x509.ExtendedKeyUsage([usage]), critical=False
    )
    if serving:
        names = [x509.DNSName("localhost"), x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]
        builder = builder.add_extension(x509.SubjectAlternativeName(names), critical=False)
    return builder.sign(signer, hashes.SHA256()).public_bytes(_PEM), _key_bytes(key)


def _certificate(
    subject: x509.Name, key: ec.EllipticCurvePrivateKey, issuer: x509.Name, signer: ec.EllipticCurvePrivateKey
) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    valid = now - timedelta(minutes=5), now + timedelta(days=365)
    return (
        x509.CertificateBuilder(issuer, subject, key.public_key(), x509.random_serial_number(), *valid)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .add_extension(
            x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), critical=False
        )
    )


def _name(name: str, groups: Sequence[str] = ()) -> x509.Name:
    organisations = [x509.NameAttribute(NameOID.ORGANIZATION_NAME, group) for group in groups]
    return x509.Name([*organisations, x509.NameAttribute(NameOID.COMMON_NAME, name)])


def _new_key() -> ec.EllipticCurvePrivateKey:
    return ec.generate_private_key(ec.SECP256R1())


def _key_bytes(key: ec.EllipticCurvePrivateKey) -> bytes:
    return key.private_bytes(
        _PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
    )


def _encoded(data: bytes) -> str:
    return base64.b64encode(data).decode()

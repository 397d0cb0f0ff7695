"""Throwaway keys and certificates for one control plane."""

import datetime
import ipaddress
from dataclasses import dataclass
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from makeway.sandbox.processes import LOOPBACK


@dataclass(frozen=True)
class Pki:
    ca: Path
    certificate: Path  # serves 127.0.0.1 and localhost
    key: Path
    service_account_key: Path


def create_pki(folder: Path) -> Pki:
    pki = Pki(*(folder / name for name in ("ca.crt", "server.crt", "server.key", "accounts.key")))
    ca_key, server_key = _write_key(folder / "ca.key"), _write_key(pki.key)
    _write_key(pki.service_account_key)
    signs_only = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
    ca = (
        _certificate("makeway sandbox CA", ca_key, ca_key)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(signs_only, critical=True)
    )
    names = [x509.IPAddress(ipaddress.ip_address(LOOPBACK)), x509.DNSName("localhost")]
    server = _certificate("kube-apiserver", server_key, ca_key).add_extension(
        x509.SubjectAlternativeName(names), critical=False
    )
    for path, builder in ((pki.ca, ca), (pki.certificate, server)):
        signed = builder.sign(ca_key, hashes.SHA256())
        path.write_bytes(signed.public_bytes(serialization.Encoding.PEM))
    return pki


def _write_key(path: Path) -> ec.EllipticCurvePrivateKey:
    key = ec.generate_private_key(ec.SECP256R1())
    path.write_bytes(
        key.private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.TraditionalOpenSSL,
            serialization.NoEncryption(),
        )
    )
    return key


def _certificate(
    name: str, key: ec.EllipticCurvePrivateKey, ca_key: ec.EllipticCurvePrivateKey
) -> x509.CertificateBuilder:
    now = datetime.datetime.now(datetime.UTC)
    authority = x509.AuthorityKeyIdentifier.from_issuer_public_key(ca_key.public_key())
    return (
        x509.CertificateBuilder()
        .subject_name(x509.Name.from_rfc4514_string(f"CN={name}"))
        .issuer_name(x509.Name.from_rfc4514_string("CN=makeway sandbox CA"))
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - datetime.timedelta(hours=1))
        .not_valid_after(now + datetime.timedelta(days=365))
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .add_extension(authority, critical=False)
    )

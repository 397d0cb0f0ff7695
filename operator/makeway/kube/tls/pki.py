"""Makes and renews the webhook server's certificates.

The authority keeps its key when it is renewed, so every certificate it has ever signed verifies
under both its old and its new certificate. Replicas and the API server may therefore pick up a
renewal in any order, and no request fails in between.
"""

import ipaddress
from collections.abc import Iterable, Mapping, Set
from datetime import datetime, timedelta

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

AUTHORITY, AUTHORITY_KEY, CERTIFICATE, KEY = "ca.crt", "ca.key", "tls.crt", "tls.key"

_AUTHORITY_LIFE = timedelta(days=3650)
_CERTIFICATE_LIFE = timedelta(days=365)
_CLOCK_SKEW = timedelta(hours=1)

_Key = ec.EllipticCurvePrivateKey
_Pair = tuple[x509.Certificate, _Key]


def renewed(files: Mapping[str, bytes], hosts: Set[str], now: datetime) -> dict[str, bytes]:
    """The four PEM files, equal to `files` unless one is unusable, ageing or lacks a host."""
    authority, authority_key = _load(files, AUTHORITY, AUTHORITY_KEY) or (None, _new_key())
    if authority is None or _ageing(authority, now):
        authority = _authority(authority_key, now)
    certificate, key = _load(files, CERTIFICATE, KEY) or (None, _new_key())
    # Other replicas' hosts are kept, or two replicas would reissue it in turns for ever.
    names = _names(certificate) if certificate else set()
    wanted = names | set(map(_general_name, hosts))
    if (
        not certificate
        or wanted != names
        or _ageing(certificate, now)
        or not _signed(certificate, authority)
    ):
        key = _new_key()
        certificate = _certificate(key, wanted, (authority, authority_key), now)
    return {
        AUTHORITY: authority.public_bytes(serialization.Encoding.PEM),
        AUTHORITY_KEY: _key_pem(authority_key),
        CERTIFICATE: certificate.public_bytes(serialization.Encoding.PEM),
        KEY: _key_pem(key),
    }


def expiry(certificate: bytes) -> float:
    return x509.load_pem_x509_certificate(certificate).not_valid_after_utc.timestamp()


def _load(files: Mapping[str, bytes], certificate_file: str, key_file: str) -> _Pair | None:
    try:
        certificate = x509.load_pem_x509_certificate(files[certificate_file])
        key = serialization.load_pem_private_key(files[key_file], None)
    except (KeyError, TypeError, ValueError, UnsupportedAlgorithm):
        return None
    if isinstance(key, _Key) and key.public_key() == certificate.public_key():
        return certificate, key
    return None


def _ageing(certificate: x509.Certificate, now: datetime) -> bool:
    start, end = certificate.not_valid_before_utc, certificate.not_valid_after_utc
    return end - now < (end - start) / 3


def _signed(certificate: x509.Certificate, authority: x509.Certificate) -> bool:
    try:
        certificate.verify_directly_issued_by(authority)
    except (ValueError, TypeError, InvalidSignature):
        return False
    return True


def _names(certificate: x509.Certificate) -> set[x509.GeneralName]:
    try:
        names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName)
    except x509.ExtensionNotFound:
        return set()
    return set(names.value)


def _general_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def _authority(key: _Key, now: datetime) -> x509.Certificate:
    identifier = x509.SubjectKeyIdentifier.from_public_key(key.public_key())
    name = _name(f"makeway authority {identifier.digest[:4].hex()}")
    signs_certificates = x509.KeyUsage(
        digital_signature=True,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        key_cert_sign=True,
        crl_sign=False,
        encipher_only=False,
        decipher_only=False,
    )
    return (
        _builder(name, name, key, now, _AUTHORITY_LIFE)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(signs_certificates, critical=True)
        .add_extension(identifier, critical=False)
        .sign(key, hashes.SHA256())
    )


def _certificate(
    key: _Key, names: Iterable[x509.GeneralName], issuer: _Pair, now: datetime
) -> x509.Certificate:
    authority, authority_key = issuer
    identifier = x509.AuthorityKeyIdentifier.from_issuer_public_key(authority_key.public_key())
    return (
        _builder(_name("makeway webhook"), authority.subject, key, now, _CERTIFICATE_LIFE)
        .add_extension(x509.SubjectAlternativeName(sorted(names, key=repr)), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .add_extension(identifier, critical=False)
        .sign(authority_key, hashes.SHA256())
    )


def _builder(
    subject: x509.Name, issuer: x509.Name, key: _Key, now: datetime, life: timedelta
) -> x509.CertificateBuilder:
    return (
        x509.CertificateBuilder(
            subject_name=subject,
            issuer_name=issuer,
            public_key=key.public_key(),
            serial_number=x509.random_serial_number(),
        )
        .not_valid_before(now - _CLOCK_SKEW)
        .not_valid_after(now + life)
    )


def _name(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])


def _new_key() -> _Key:
    return ec.generate_private_key(ec.SECP256R1())


def _key_pem(key: _Key) -> bytes:
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )

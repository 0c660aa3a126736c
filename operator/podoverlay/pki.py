"""X.509 certificates for serving TLS, and what their Secret should hold now."""

import ipaddress
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

# Certificates start this much early, for clocks that disagree.
CLOCK_SKEW = timedelta(minutes=5)


@dataclass(frozen=True)
class KeyPair:
    """A certificate and its private key."""

    certificate: x509.Certificate
    key: ec.EllipticCurvePrivateKey

    @classmethod
    def load(cls, certificate_pem: bytes, key_pem: bytes) -> "KeyPair":
        """Returns the pair. Raises ValueError unless the two belong together."""
        certificate = x509.load_pem_x509_certificate(certificate_pem)
        key = serialization.load_pem_private_key(key_pem, password=None)
        if not isinstance(key, ec.EllipticCurvePrivateKey):
            raise ValueError("not an elliptic-curve key")
        if key.public_key() != certificate.public_key():
            raise ValueError("the key does not belong to the certificate")
        return cls(certificate, key)

    @property
    def certificate_pem(self) -> bytes:
        return self.certificate.public_bytes(serialization.Encoding.PEM)

    @property
    def key_pem(self) -> bytes:
        return self.key.private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.TraditionalOpenSSL,
            serialization.NoEncryption(),
        )


def new_authority(name: str, now: datetime, lifetime: timedelta) -> KeyPair:
    key = ec.generate_private_key(ec.SECP256R1())
    # Old and new authorities share a bundle, so each needs a name of its own.
    subject = _name(f"{name} {x509.random_serial_number():x}"[:64])
    usage = x509.KeyUsage(True, False, False, False, False, True, True, False, False)
    builder = (
        _builder(subject, key, now, lifetime)
        .issuer_name(subject)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(usage, critical=True)
    )
    return KeyPair(builder.sign(key, hashes.SHA256()), key)


def issue(authority: KeyPair, hosts: Iterable[str], now: datetime, lifetime: timedelta) -> KeyPair:
    key = ec.generate_private_key(ec.SECP256R1())
    issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(authority.key.public_key())
    builder = (
        _builder(_name("podoverlay"), key, now, lifetime)
        .issuer_name(authority.certificate.subject)
        .add_extension(x509.SubjectAlternativeName(map(_host, hosts)), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .add_extension(issuer, critical=False)
    )
    return KeyPair(builder.sign(authority.key, hashes.SHA256()), key)


def hosts_of(certificate: x509.Certificate) -> set[str]:
    return {
        str(name.value)
        for extension in certificate.extensions
        if isinstance(extension.value, x509.SubjectAlternativeName)
        for name in extension.value
    }


def _builder(
    subject: x509.Name, key: ec.EllipticCurvePrivateKey, now: datetime, lifetime: timedelta
) -> x509.CertificateBuilder:
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - CLOCK_SKEW)
        .not_valid_after(now + lifetime)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )


def _name(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])


def _host(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


CERTIFICATE, KEY, BUNDLE, AUTHORITY_KEY = "tls.crt", "tls.key", "ca.crt", "ca.key"

# An authority lasts this many certificate lifetimes.
_AUTHORITY_LIFETIMES = 12


def renewed(
    data: Mapping[str, bytes], hosts: Collection[str], now: datetime, lifetime: timedelta
) -> dict[str, bytes] | None:
    """Returns the Secret's next data, or None while it is fine.

    The bundle's first certificate signs. A successor takes that place one renewal before it signs
    anything, so API servers trust it long before they meet it. The bundle holds no other authority
    but the signer of the present certificate.
    """
    authority = _load(data, BUNDLE, AUTHORITY_KEY)
    if authority and authority.certificate.not_valid_after_utc <= now:
        authority = None
    serving, trusted = _load(data, CERTIFICATE, KEY), authorities(data.get(BUNDLE, b""), now)
    signers = [it for it in trusted if serving and it.subject == serving.certificate.issuer]
    if not (
        authority
        and serving
        and signers
        and now < renewal_time(serving.certificate)
        and set(hosts) <= hosts_of(serving.certificate)
    ):
        authority = authority or new_authority("podoverlay", now, lifetime * _AUTHORITY_LIFETIMES)
        remaining = authority.certificate.not_valid_after_utc - now
        serving = issue(authority, hosts, now, min(lifetime, remaining))
        signers = [authority.certificate]
        if remaining < 3 * lifetime:
            authority = new_authority("podoverlay", now, lifetime * _AUTHORITY_LIFETIMES)
    elif {*trusted} == {authority.certificate, *signers}:
        return None
    return {
        CERTIFICATE: serving.certificate_pem,
        KEY: serving.key_pem,
        BUNDLE: as_bundle([authority.certificate, *signers]),
        AUTHORITY_KEY: authority.key_pem,
    }


def as_bundle(certificates: Iterable[x509.Certificate]) -> bytes:
    return b"".join(it.public_bytes(Encoding.PEM) for it in dict.fromkeys(certificates))


def renewal_time(certificate: x509.Certificate) -> datetime:
    """Returns the time two thirds of the way through its life."""
    end = certificate.not_valid_after_utc
    return end - (end - certificate.not_valid_before_utc - CLOCK_SKEW) / 3


def _load(data: Mapping[str, bytes], certificate: str, key: str) -> KeyPair | None:
    try:
        return KeyPair.load(data[certificate], data[key])
    except (KeyError, ValueError, TypeError):
        return None


def authorities(bundle: bytes, now: datetime) -> list[x509.Certificate]:
    """Returns the authorities in a bundle that have not expired."""
    try:
        certificates = x509.load_pem_x509_certificates(bundle)
    except ValueError:
        return []
    return [certificate for certificate in certificates if certificate.not_valid_after_utc > now]

"""Decides what the certificate Secret should hold now."""

from collections.abc import Collection, Iterable, Mapping
from datetime import datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding

from podoverlay.pki.certificates import CLOCK_SKEW, KeyPair, hosts_of, issue, new_authority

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

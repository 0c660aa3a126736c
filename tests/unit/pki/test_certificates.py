from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509

from podoverlay.pki import BUNDLE, CERTIFICATE, KEY, hosts_of, renewed

START, LIFETIME = datetime(2026, 1, 1, tzinfo=UTC), timedelta(days=90)


def trusts(data, other):
    certificate = x509.load_pem_x509_certificate(other[CERTIFICATE])
    return certificate.issuer in [
        known.subject for known in x509.load_pem_x509_certificates(data[BUNDLE])
    ]


def test_through_ten_years_each_certificate_is_trusted_before_it_is_served():
    data, renewals = renewed({}, ["a"], START, LIFETIME), 0
    for day in range(0, 3650, 5):
        now = START + timedelta(days=day)
        if fresh := renewed(data, ["a"], now, LIFETIME):
            assert trusts(data, fresh)
            assert trusts(fresh, fresh)
            data, renewals = fresh, renewals + 1
        assert x509.load_pem_x509_certificate(
            data[CERTIFICATE]
        ).not_valid_after_utc > now + timedelta(days=20)
        assert len(x509.load_pem_x509_certificates(data[BUNDLE])) <= 2
    assert 55 < renewals < 65


def test_an_authority_that_signs_nothing_is_taken_out_of_the_secret():
    leaked, data = (renewed({}, ["a"], START, LIFETIME) for _ in range(2))
    assert renewed(data | {BUNDLE: data[BUNDLE] + leaked[BUNDLE]}, ["a"], START, LIFETIME) == data


@pytest.mark.parametrize(
    ("damage", "hosts"),
    [({KEY: b"noise"}, ["a"]), ({BUNDLE: b""}, ["a"]), ({}, ["a", "127.0.0.1"])],
)
def test_damage_or_a_new_name_brings_a_new_certificate(damage, hosts):
    fresh = renewed(renewed({}, ["a"], START, LIFETIME) | damage, hosts, START, LIFETIME)
    assert hosts_of(x509.load_pem_x509_certificate(fresh[CERTIFICATE])) == set(hosts)
    assert renewed(fresh, hosts, START, LIFETIME) is None

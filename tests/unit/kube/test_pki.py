from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.x509.verification import PolicyBuilder, Store, VerificationError

from makeway.kube.tls import pki

START = datetime(2030, 1, 1, tzinfo=UTC)
HOSTS = {"makeway-webhook.makeway.svc", "127.0.0.1"}
FIRST = pki.renewed({}, HOSTS, START)


def verifies(served, trusted, at=START, host="makeway-webhook.makeway.svc"):
    store = Store([x509.load_pem_x509_certificate(trusted["ca.crt"])])
    verifier = PolicyBuilder().store(store).time(at).build_server_verifier(x509.DNSName(host))
    try:
        verifier.verify(x509.load_pem_x509_certificate(served["tls.crt"]), [])
    except VerificationError:
        return False
    return True


def test_a_good_certificate_is_left_alone():
    assert verifies(FIRST, FIRST)
    assert not verifies(FIRST, pki.renewed({}, HOSTS, START))
    assert pki.renewed(FIRST, {"127.0.0.1"}, START + timedelta(days=200)) == FIRST


def test_over_twenty_years_old_and_new_always_verify_each_other():
    files, authorities = FIRST, set()
    for month in range(240):
        now = START + timedelta(days=30 * month)
        old, files = files, pki.renewed(files, HOSTS, now)
        assert verifies(old, files, now) and verifies(files, old, now)
        authorities.add(files["ca.crt"])
    assert len(authorities) == 3


def test_another_replicas_host_is_added_to_those_there():
    files = pki.renewed(FIRST, {"other.example.com"}, START)
    assert verifies(files, FIRST) and verifies(files, FIRST, host="other.example.com")


@pytest.mark.parametrize("name", sorted(FIRST))
@pytest.mark.parametrize("damage", ["garbage", "foreign"])
def test_a_damaged_file_is_replaced(name, damage):
    bad = b"garbage" if damage == "garbage" else pki.renewed({}, HOSTS, START)[name]
    files = pki.renewed({**FIRST, name: bad}, HOSTS, START)
    assert verifies(files, files)
    assert pki.renewed(files, HOSTS, START) == files

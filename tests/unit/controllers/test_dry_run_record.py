"""A dry run whose record cannot be written says so, as an enforced plan does."""

from makeway.model import preemption_storage
from tests.unit.controllers.test_refused_writes import CAUSE


def start_a_dry_run(virtual):
    virtual.node("a")
    virtual.pod("victim", on="a")
    policy = virtual.patch(virtual.policy(), spec={"mode": "DryRun"})
    virtual.start()
    virtual.urgent()
    virtual.run(20)
    return virtual.get(policy)


def test_a_refused_record_is_reported_and_tried_again(virtual):
    relent = virtual.refuse(lambda write: write.resource == "preemptions")
    policy = start_a_dry_run(virtual)

    assert CAUSE in virtual.events("urgent", "PreemptionBlocked")
    assert [waiter["reason"] for waiter in policy.status["waiters"]] == ["WriteRefused"]
    relent()
    virtual.record("DryRun", within=6)


def test_a_plan_that_is_too_large_is_reported_and_not_sent(virtual, monkeypatch):
    monkeypatch.setattr(preemption_storage, "_MOST_BYTES", 100)
    start_a_dry_run(virtual)

    assert "one API object" in virtual.events("urgent", "PreemptionBlocked")
    assert virtual.writes("preemptions") == []

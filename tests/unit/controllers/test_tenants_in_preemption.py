"""One namespace's requests do not hold up preemption for another."""

from itertools import pairwise

import pytest

from makeway.controllers.preemption import planning
from makeway.model.reasons import Code, Reason
from makeway.planning.preemption.plan import blocked
from makeway.planning.preemption.planner import FULL_STEPS, decide

NOISY = {"namespace": "noisy"}


@pytest.fixture
def plans(virtual, monkeypatch):
    """The name, time and thoroughness of each plan. Those in `noisy` use all steps, in vain."""
    made = []

    def costly(view, preemptor, *, steps, **options):
        made.append((preemptor.source.name, virtual.now, steps.left == FULL_STEPS))
        if preemptor.source.namespace != "noisy":
            return decide(view, preemptor, steps=steps, **options)
        virtual.loop.spend(3 * steps.left / FULL_STEPS)
        return blocked(Reason(Code.TOO_COMPLEX, "a place"))

    monkeypatch.setattr(planning, "decide", costly)
    virtual.create("Namespace", "noisy")
    virtual.node("a")
    virtual.pod("victim", on="a")
    virtual.policy()
    virtual.start()
    return made


def grow(virtual, seconds):
    """A node comes each second, too small for anyone."""
    for _ in range(seconds):
        virtual.node(f"small-{virtual.now}", cpu="100m")
        virtual.run(1)


@pytest.mark.parametrize("priority", [1000, 500])
@pytest.mark.parametrize("after", [0, 1, 20])
def test_a_preemptor_does_not_wait_for_a_hundred_costly_ones(virtual, plans, priority, after):
    for index in range(100):
        virtual.urgent(f"costly-{index}", cpu=2 + index, metadata=NOISY)
    virtual.run(after)
    before = len(plans)

    virtual.urgent("quiet", priority=priority)
    virtual.until(lambda: virtual.evicted() == ["victim"], within=2)

    assert [name for name, *_ in plans[before:]].index("quiet") <= 8


def test_a_costly_hopeless_request_rests_twice_as_long_each_time(virtual, plans):
    virtual.urgent("costly", cpu=2, metadata=NOISY)
    grow(virtual, 120)

    assert [thorough for *_, thorough in plans] == [False] + [True] * 6
    rests = [later[1] - earlier[1] - 3 for earlier, later in pairwise(plans[1:])]
    assert rests == pytest.approx([3, 6, 12, 24, 48], abs=0.2)


def test_a_busy_machine_makes_no_request_costly(virtual, plans, monkeypatch):
    def slowly(*arguments, **options):
        plans.append(virtual.now)
        virtual.loop.spend(0.6)
        return decide(*arguments, **options)

    monkeypatch.setattr(planning, "decide", slowly)
    virtual.urgent("large", cpu=2)
    grow(virtual, 10)
    assert len(plans) >= 10


def test_equal_costly_pods_share_their_rest(virtual, plans):
    for index in range(10):
        virtual.urgent(f"costly-{index}", cpu=2, metadata=NOISY)
    grow(virtual, 10)
    plans.clear()
    grow(virtual, 110)
    assert sum(thorough for *_, thorough in plans) == 4


def test_a_new_policy_ends_the_rest(virtual, plans):
    virtual.urgent("costly", cpu=2, metadata=NOISY)
    grow(virtual, 70)
    plans.clear()
    virtual.policy("another")
    virtual.until(lambda: plans, within=1)


def test_the_deletion_of_an_unreadable_object_ends_the_rest(virtual, plans):
    odd = virtual.create("DeviceClass", "odd", spec={"selectors": "?"})
    virtual.urgent("costly", cpu=2, metadata=NOISY)
    grow(virtual, 70)
    plans.clear()
    virtual.delete(odd)
    virtual.until(lambda: plans, within=1)


def test_one_waiter_costs_a_few_status_writes_however_many_policies_match(virtual):
    virtual.node("a")
    for index in range(300):
        virtual.policy(f"policy-{index:03}")
    virtual.start()
    virtual.run(5)
    before = len(virtual.writes("preemptionpolicies/status"))

    waiter = virtual.urgent(cpu=2)
    virtual.run(70)
    written = [write.name for write in virtual.writes("preemptionpolicies/status")[before:]]
    assert sorted(written) == ["policy-000", "policy-001", "policy-002"]
    assert virtual.get("PreemptionPolicy", "policy-000").status["waiting"] == 1

    virtual.delete(waiter)
    virtual.run(2)
    assert not any(policy.status.get("waiting") for policy in virtual.all("PreemptionPolicy"))

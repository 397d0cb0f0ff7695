"""A plan beside another plan's reservation, or beside pods that are already leaving."""

import pytest
from msgspec.structs import replace

from makeway.model.pod import Pod
from makeway.planning.preemption import endings, records
from makeway.planning.preemption.planner import decide
from makeway.planning.preemption.preemptor import preemptor_of
from makeway.planning.preemption.validation import Validity, recheck
from makeway.planning.snapshot import reservation_of
from tests.unit.builders import NOW, node, pod
from tests.unit.device_builders import device_class, device_pod, holder, resource_slice, template
from tests.unit.gang_builders import stopping
from tests.unit.planning.preemption.scene import decision, policy, snapshot, urgent

WITH_NOTICE = policy(protect=[{"notice": "1h"}])
FULL = [
    node("a", cpu=4),
    pod("small", on="a", cpu=1, priority=1),
    pod("big", on="a", cpu=3, priority=5),
]


def planned(view, name):
    preemptor = preemptor_of(view.cluster.get(Pod, f"default/{name}"))
    return preemptor, records.draft(view, preemptor, decide(view, preemptor).plan, {"a": "value"})


def beside(view, record):
    return replace(view, reservations=(reservation_of(view.cluster, record),))


def victims_of(record):
    return [victim.name for victim in record.status.victims]


def test_no_victim_is_spared_for_what_a_lower_plan_leaves_over():
    view = snapshot(FULL, WITH_NOTICE, urgent("low", cpu=2), urgent("high", cpu=1, priority=2000))
    _, low = planned(view, "low")
    view = beside(view, low)
    preemptor, high = planned(view, "high")

    assert (victims_of(low), victims_of(high)) == (["big"], ["small"])
    assert recheck(view, preemptor, high) == Validity()


def test_no_victim_is_spared_for_what_a_later_plan_leaves_over():
    view = snapshot(FULL, WITH_NOTICE, urgent("first", cpu=1), urgent("second", cpu=1))
    preemptor, first = planned(view, "first")
    _, second = planned(beside(view, first), "second")

    assert (victims_of(first), victims_of(second)) == (["small"], ["big"])
    assert recheck(view, preemptor, first, beside(view, second).reservations) == Validity()


def test_waiting_out_another_plans_notice_costs_no_backoff():
    view = snapshot(FULL, WITH_NOTICE, urgent("first", cpu=2), urgent("second", cpu=1))
    view = beside(view, planned(view, "first")[1])
    preemptor, second = planned(view, "second")
    later = replace(view, now=NOW + view.settings.max_hold)

    status = endings.ended(later, second, endings.natural_ending(later, second, preemptor))

    assert (status.victims, status.reason, status.retry_at) == ((), "MaxHold", None)


@pytest.mark.parametrize("leaving", [None, "gpu", "cpu"])
def test_the_toleration_waits_while_the_device_may_come_free_before_the_cpu(leaving):
    def state(name):
        return {"priority": 5, "metadata": stopping() if name == leaving else {}}

    decided = decision(
        [node("a", cpu=4), resource_slice("a", 1), device_class(), template(), policy()],
        holder("gpu", ["gpu-0"], on="a", **state("gpu")),
        pod("cpu", on="a", cpu=3, **state("cpu")),
        pod("bystander", on="a", cpu=1),
        device_pod("urgent", "gpu", cpu=3, priority=1000),
    )

    assert decided.plan.tolerates_late

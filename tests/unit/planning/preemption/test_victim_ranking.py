"""Which victims are chosen, on which node."""

import pytest

from makeway.fit.obstacle import StepLimit
from makeway.model.reservations import PodAssignment, Reservation
from makeway.planning.preemption.planner import decide
from tests.unit.builders import node, pod
from tests.unit.device_builders import (
    device_class,
    device_pod,
    holder,
    request,
    resource_slice,
    template,
)
from tests.unit.gang_builders import stopping
from tests.unit.planning.preemption.scene import (
    app,
    budget,
    codes,
    controlled_by,
    decision,
    policy,
    snapshot,
    urgent,
    victims,
)

TWO_NODES = [node("a"), node("b"), policy()]


def test_a_pod_that_fits_evicts_nobody():
    decided = decision(TWO_NODES, pod("low", on="a", cpu=4), urgent(cpu=4))
    assert (decided.outcome, decided.node) == ("Fits", "b")


def test_one_large_victim_goes_where_a_greedy_search_takes_two():
    pods = [pod("large", on="a", cpu=2, age=9000), *(pod(n, on="a", cpu=1) for n in "xy")]
    assert victims(decision(node("a"), policy(), pods, urgent(cpu=2))) == ["large"]


def test_a_lower_top_priority_beats_fewer_pods():
    one = pod("one", on="a", cpu=4, priority=20)
    two = [pod(name, on="b", cpu=2, priority=10) for name in "xy"]
    assert victims(decision(TWO_NODES, one, two, urgent(cpu=4))) == ["x", "y"]


def test_fewer_pods_beat_a_lower_priority_sum():
    one = pod("one", on="a", cpu=4, priority=10)
    two = [pod("x", on="b", cpu=2, priority=10), pod("y", on="b", cpu=2, priority=-50)]
    assert victims(decision(TWO_NODES, one, two, urgent(cpu=4))) == ["one"]


def test_a_lower_priority_sum_beats_less_run_time():
    on_a = [pod(name, on="a", cpu=2, priority=10, age=1) for name in "pq"]
    on_b = [pod("x", on="b", cpu=2, priority=10), pod("y", on="b", cpu=2, priority=5)]
    assert victims(decision(TWO_NODES, on_a, on_b, urgent(cpu=4))) == ["x", "y"]


def test_of_equals_the_youngest_goes():
    pods = pod("old", on="a", cpu=4, age=500), pod("young", on="b", cpu=4, age=5)
    assert victims(decision(TWO_NODES, pods, urgent(cpu=4))) == ["young"]


def test_no_violation_beats_everything():
    cheap = pod("cheap", on="a", cpu=4, labels={"app": "web"})
    dear = [pod(name, on="b", cpu=2, priority=900) for name in "xy"]
    breakable = policy(protect=[{"allowDisruptionByPriorityGreaterThanOrEqual": 0}])
    objects = TWO_NODES, breakable, cheap, dear, budget("web", allowed=0, desired=1)
    assert victims(decision(*objects, urgent(cpu=4))) == ["x", "y"]


def test_the_reason_names_what_the_higher_priority_pod_holds():
    decided = decision(
        [node("a"), policy(), device_class(), template(), resource_slice("a", 1)],
        holder("low", [0], on="a"),
        pod("high", on="a", cpu=3, priority=2000),
        device_pod("urgent", "gpu", cpu=2, priority=1000),
    )
    assert [reason.message() for reason in decided.reasons] == [
        "pods of equal or higher priority are in the way (1 node)",
        "not enough cpu (1 node)",
    ]


def test_room_that_is_being_freed_costs_nothing():
    going = pod("going", on="a", cpu=4, metadata=stopping(10))
    decided = decision(TWO_NODES, going, pod("low", on="b", cpu=4), urgent(cpu=4))
    assert (decided.node, victims(decided)) == ("a", [])


def test_an_overdue_pod_is_not_counted_on():
    stuck = pod("stuck", on="a", cpu=4, metadata=stopping(-30))
    assert victims(decision(TWO_NODES, stuck, pod("low", on="b", cpu=4), urgent(cpu=4))) == ["low"]
    assert codes(decision(node("a"), policy(), stuck, urgent(cpu=4)))[0] == "Overdue"


def test_promised_room_is_taken_only_by_a_higher_priority():
    def planned(promised_to):
        rival = urgent("rival", cpu=4, priority=promised_to)
        reservation = Reservation(priority=promised_to, assignments=(PodAssignment(rival, "a"),))
        return decision(node("a"), policy(), rival, urgent(cpu=4), reservations=[reservation])

    assert codes(planned(1000))[0] == "Promised"
    assert planned(999).outcome == "Fits"


def test_a_node_that_is_not_ready_has_no_victims():
    objects = node("a", ready=False), policy(), pod("low", on="a", cpu=4), urgent(cpu=4)
    assert codes(decision(*objects)) == ["NodeNotReady"]


def test_a_victim_whose_replacement_would_ignore_the_hold_is_the_last_choice():
    fleet = [resource_slice(name, 1) for name in "ab"]
    thief = {"tolerations": [{"operator": "Exists"}], "metadata": controlled_by("ReplicaSet")}
    common = TWO_NODES, fleet, device_class(), template(), holder("thief", [0], on="a", **thief)
    wanting = device_pod("urgent", "gpu", priority=1000)
    assert victims(decision(*common, holder("tame", [0], on="b", priority=5), wanting)) == ["tame"]
    high = holder("high", [0], on="b", priority=2000)
    assert victims(decision(*common, high, wanting)) == ["thief"]


def test_a_victim_lists_what_it_frees():
    decided = decision(
        [node("a"), policy(), device_class(), template("gpu", request(1)), resource_slice("a", 1)],
        holder("low", [0], on="a", cpu="500m"),
        device_pod("urgent", "gpu", cpu=1, priority=1000),
    )
    (victim,) = decided.plan.victims
    assert victim.frees == ("gpu.example.com/a/gpu-0", "cpu=500m")
    assert victim.claims == ("low-claim",)
    assert not decided.plan.tolerates_late


def test_the_toleration_waits_where_the_scheduler_could_preempt_for_cpu_meanwhile():
    decided = decision(
        [node("a"), policy(), device_class(), template(), resource_slice("a", 1)],
        holder("gpu", [0], on="a"),
        pod("cpu", on="a", cpu=4),
        device_pod("urgent", "gpu", cpu=1, priority=1000),
    )
    assert (victims(decided), decided.plan.tolerates_late) == (["cpu", "gpu"], True)


def test_victims_under_a_budget_come_first():
    pods = pod("a-free", on="a", cpu=2), pod("z-web", on="a", cpu=2, labels={"app": "web"})
    decided = decision(node("a"), policy(), pods, budget("web", allowed=1), urgent(cpu=4))
    assert [victim.pod.name for victim in decided.plan.victims] == ["z-web", "a-free"]


def crowded_node():
    """Two resources that pull apart, so that no bound settles the search."""
    pods = [
        pod(f"p{i}", on="a", cpu=10 + i, requests={"memory": 70 - i + i % 3}, age=i * 7 % 60)
        for i in range(60)
    ]
    cpu, memory = (sum(p.needs.requests[name] for p in pods) for name in ("cpu", "memory"))
    wanting = urgent(cpu=801, requests={"memory": 801})
    return node("a", cpu=cpu // 1000, memory=memory), pods, wanting


def test_a_search_that_is_cut_short_says_so_and_has_no_victim_to_spare():
    decided = decision(policy(), *crowded_node(), steps=StepLimit(500))
    freed = [victim.pod.needs.requests for victim in decided.plan.victims]
    cpu, memory = (sum(each[name] for each in freed) for name in ("cpu", "memory"))
    assert decided.plan.cut_short
    assert cpu >= 801_000 and memory >= 801
    assert all(cpu - each["cpu"] < 801_000 or memory - each["memory"] < 801 for each in freed)


def test_a_search_that_is_cut_short_breaks_no_budget():
    everyone = budget("all", allowed=2, spec={"selector": {}})
    breakable = policy(protect=[{"allowDisruptionByPriorityGreaterThanOrEqual": 0}])
    assert codes(decision(breakable, everyone, *crowded_node(), steps=StepLimit(500))) == [
        "TooComplex"
    ]


def test_a_remembered_look_does_not_outlive_the_policy_it_was_made_under():
    wanting = urgent(cpu=4)
    view = snapshot(node("a"), policy(), pod("low", on="a", cpu=4), wanting)
    assert victims(decide(view, wanting)) == ["low"]
    view.cluster.put(policy(**{"from": app("other")}))
    assert codes(decide(view, wanting))[0] == "NotSelected"


def test_no_room_is_held_for_a_pod_that_could_not_have_evicted_its_holder():
    going = pod("going", on="a", cpu=4, priority=1000, metadata=stopping(10))
    assert codes(decision(node("a"), policy(), going, urgent(cpu=4))) == ["RoomComing"]


@pytest.mark.parametrize(("wanted", "going"), [(1, ["low-0"]), (2, ["low-0", "low-1"]), (3, None)])
def test_a_held_node_is_shared_only_as_far_as_its_devices_go(wanted, going):
    holders = [holder(f"low-{i}", [i], on="a", age=i + 1) for i in range(4)]
    rival = device_pod("rival", "two", priority=1000)
    planned_victims = tuple(running for running, _ in holders[2:])
    decided = decision(
        [node("a"), policy(), device_class(), resource_slice("a", 4), rival],
        [template("two", request(2)), template("gpu", request(wanted))],
        *holders,
        device_pod("urgent", "gpu", priority=1000),
        reservations=[
            Reservation(
                priority=1000, assignments=(PodAssignment(rival, "a"),), victims=planned_victims
            )
        ],
    )
    assert victims(decided) == going if going else codes(decided) == ["Promised"]

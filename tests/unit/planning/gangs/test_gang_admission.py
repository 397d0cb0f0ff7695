"""Where waiting gangs are assigned, in what order, and how an admitted one is kept filled."""

import random
from collections import Counter

import pytest

from makeway.fit.obstacle import StepLimit
from makeway.model.cluster import Cluster
from makeway.model.gangs.registry import gang_from
from makeway.model.reasons import Code
from makeway.model.reservations import PodAssignment, Reservation
from makeway.model.units import format_time
from makeway.model.workloads import Workload
from makeway.planning.gangs.admission import (
    admitted_reservations,
    hindrance,
    place_gang,
)
from makeway.planning.gangs.admission_queue import plan_admissions
from makeway.planning.gangs.replacement import plan_replacements
from makeway.planning.snapshot import Snapshot
from tests.unit.builders import NOW, node, pod
from tests.unit.device_builders import device_class, holder, resource_slice, template
from tests.unit.gang_builders import (
    member,
    stopping,
    taint_policy,
    waiting_gang,
    workload,
)

GPU = {"resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": "gpu"}]}
NO_SCHEDULE = [{"key": "broken", "effect": "NoSchedule"}]


def racks(**sizes):
    return [node(f"{r}{i}", labels={"rack": r}) for r, size in sizes.items() for i in range(size)]


def verdicts(*objects, reservations=()):
    """By Workload: its nodes, or the codes of why it has none."""
    return {
        verdict.gang.source.name: sorted(assignment.node for assignment in verdict.assignments)
        if verdict.assignments
        else [reason.code for reason in verdict.reasons]
        for verdict in plan_admissions(Snapshot(Cluster(objects), reservations, NOW))
    }


@pytest.mark.parametrize(
    ("count", "topology", "expected"),
    [
        (2, {"required": "rack"}, ["b0", "b1"]),
        (3, {"required": "rack"}, ["c0", "c1", "c2"]),
        (4, {"required": "rack"}, [Code.TOPOLOGY]),
        (1, {"required": "no-such-label"}, [Code.TOPOLOGY]),
        (2, {"preferred": "rack"}, ["b0", "b1"]),
        (5, {"preferred": "rack"}, ["b0", "b1", "c0", "c1", "c2"]),
        (7, None, [Code.INSUFFICIENT]),
    ],
)
def test_topology(count, topology, expected):
    gang = waiting_gang("w", count, cpu=4, topology=topology)

    assert verdicts(*racks(a=1, b=2, c=3), *gang) == {"w": expected}


def test_devices_are_counted_for_each_member_and_across_gangs():
    devices = [device_class(), template(), resource_slice("a", 2), resource_slice("b", 2)]
    gangs = [*waiting_gang("old", 2, age=20, **GPU), *waiting_gang("new", 2, age=10, **GPU)]

    found = verdicts(node("a"), node("b"), *devices, *holder("h", [0], on="a"), *gangs)

    assert found == {"old": ["a", "b"], "new": [Code.DEVICES_BUSY]}


def test_a_set_gives_up_the_only_node_that_another_can_use():
    sets = [{"name": "any", "count": 1}, {"name": "picky", "count": 1}]
    pods = [
        member("w", "any", pod_set="any", cpu=4),
        member("w", "picky", pod_set="picky", cpu=3, nodeSelector={"rack": "a"}),
    ]

    assert verdicts(*racks(a=1, b=1), workload("w", sets=sets), *pods) == {"w": ["a0", "b0"]}


def test_a_node_that_would_soon_evict_the_members_is_not_used():
    tolerations = [{"key": "broken", "operator": "Exists", "tolerationSeconds": 300}]
    planned_victims = node("a", taints=[{"key": "broken", "effect": "NoExecute"}])
    gang = waiting_gang("w", 1, tolerations=tolerations)

    assert verdicts(planned_victims, node("b", ready=False), *gang) == {"w": [Code.NODE_NOT_READY]}


@pytest.mark.parametrize(
    ("holder_metadata", "expected"),
    [
        (stopping(), {"high": [Code.ROOM_COMING], "low": [Code.INSUFFICIENT]}),
        (stopping(-60), {"high": [Code.INSUFFICIENT], "low": ["b"]}),
        (None, {"high": [Code.INSUFFICIENT], "low": ["b"]}),
    ],
)
def test_a_higher_gang_keeps_room_only_while_the_rest_of_it_is_coming(holder_metadata, expected):
    busy = pod("holder", on="a", cpu=4, metadata=holder_metadata)
    gangs = [*waiting_gang("low", 1, cpu=4), *waiting_gang("high", 2, cpu=4, priority=9, age=1)]

    assert verdicts(node("a"), node("b"), busy, *gangs) == expected


def test_a_preemptor_takes_its_promised_seats_and_nobody_else_does():
    source, urgent = waiting_gang("urgent", 1, cpu=4)
    promised = Reservation(priority=0, assignments=(PodAssignment(urgent, "b"),))
    rival = waiting_gang("rival", 2, cpu=4, priority=9)

    found = verdicts(node("a"), node("b"), source, urgent, *rival, reservations=(promised,))

    assert found == {"rival": [Code.INSUFFICIENT], "urgent": ["b"]}


@pytest.mark.parametrize(
    ("source", "fields", "reason"),
    [
        (workload("w", active=False), {}, "Inactive"),
        (workload("w", 2), {}, "Incomplete"),
        (
            workload("w", status={"requeueState": {"requeueAt": format_time(NOW + 1)}}),
            {},
            "Backoff",
        ),
        (
            workload("w"),
            {"schedulingGates": [{"name": "makeway.dev/workload"}, {"name": "x"}]},
            "Gated",
        ),
    ],
)
def test_a_gang_that_is_not_ready_is_not_considered(source, fields, reason):
    cluster = Cluster([node("a"), source, member("w", "p", **fields)])

    assert hindrance(gang_from(cluster, source), NOW)[0] == reason
    assert plan_admissions(Snapshot(cluster, now=NOW)) == []


@pytest.mark.parametrize("seed", range(30))
def test_like_pods_are_seated_exactly_when_one_rack_has_room(seed):
    dice = random.Random(seed)
    nodes = [
        node(f"n{i}", cpu=dice.randint(1, 8), labels={"rack": dice.choice("abc")}) for i in range(8)
    ]
    count, cpu = dice.randint(1, 8), dice.randint(1, 3)
    objects = waiting_gang("w", count, cpu=cpu, topology={"required": "rack"})
    cluster = Cluster([*nodes, *objects])
    room = Counter()
    for each in nodes:
        room[each.labels["rack"]] += each.allocatable["cpu"] // (cpu * 1000)

    assignments = place_gang(cluster, gang_from(cluster, objects[0]), StepLimit(10_000))

    assert (assignments is not None) == (max(room.values()) >= count)
    taken = Counter(assignment.node for assignment in assignments or ())
    assert len({cluster.nodes[name].labels["rack"] for name in taken}) <= 1
    assert all(
        n * cpu * 1000 <= cluster.nodes[name].allocatable["cpu"] for name, n in taken.items()
    )


def test_room_is_booked_for_members_that_are_unbound_or_yet_to_be_created():
    pods = [member("w", "runs", on="a", cpu=1), member("w", "pinned", pinned="b", cpu=1)]

    (reservation,) = admitted_reservations(Cluster([workload("w", on="abc"), *pods])).values()

    assignments = [
        (assignment.node, assignment.pod.needs.requests["cpu"])
        for assignment in reservation.assignments
    ]
    assert assignments == [("b", 1000), ("c", 1000)]


def planned(*objects):
    """The plan for a gang on a and b, whose member on a runs, as its pins and its moves."""
    cluster = Cluster(
        [workload("w", on="ab"), node("a"), member("w", "w-0", on="a", cpu=4), *objects]
    )
    gang = gang_from(cluster, cluster.get(Workload, "default/w"))
    plan = plan_replacements(Snapshot(cluster, now=NOW), gang, None)
    return (
        [assignment.node for assignment in plan.pins],
        [move.assignment.node for move in plan.moves],
        plan.stuck,
    )


GATED, THIEF = member("w", "w-1", cpu=4), pod("thief", on="b", cpu=4)


@pytest.mark.parametrize(
    ("objects", "expected"),
    [
        ([node("b"), node("c"), GATED], (["b"], [], False)),
        ([node("b"), node("c"), GATED, THIEF], ([], ["c"], True)),
        ([node("b"), GATED, THIEF], ([], [], True)),
        (
            [node("b"), node("c"), GATED, pod("old", on="b", cpu=4, metadata=stopping())],
            ([], [], False),
        ),
        ([node("b", taints=NO_SCHEDULE), node("c"), GATED], ([], ["c"], True)),
        ([node("b", taints=NO_SCHEDULE), node("c"), GATED, taint_policy()], ([], [], True)),
        (
            [node("b"), node("c"), member("w", "w-1", pinned="b", cpu=4, age=5), THIEF],
            ([], ["c"], True),
        ),
        (
            [node("b"), node("c"), member("w", "w-1", pinned="b", cpu=4, age=0), THIEF],
            ([], [], False),
        ),
        ([node("b"), node("c"), member("w", "w-1", pinned="b", cpu=4, age=5)], ([], [], False)),
        ([node("b"), node("c"), member("w", "w-1", pinned="b", cpu=4, age=60)], ([], ["c"], True)),
    ],
    ids=[
        "the place is free",
        "it was taken",
        "and there is no other",
        "it is being freed",
        "it is lost and no policy matches",
        "it is lost and left to the policy",
        "the scheduler refuses the member",
        "but only just now",
        "it fits and may yet bind",
        "it seems to fit but never binds",
    ],
)
def test_replacement_plan(objects, expected):
    assert planned(*objects) == expected


def test_an_admission_whose_room_is_lost_before_anyone_starts_is_withdrawn():
    source = workload("w", on="ab")
    cluster = Cluster([source, node("a"), node("b"), THIEF, GATED, member("w", "w-0", cpu=4)])

    plan = plan_replacements(Snapshot(cluster, now=NOW), gang_from(cluster, source), None)

    assert plan.withdraw
    assert plan.pins == ()

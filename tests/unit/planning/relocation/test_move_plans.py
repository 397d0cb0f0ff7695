"""Which pods are moved and how, and what is said when none can be."""

import pytest
from msgspec.structs import replace

from makeway.model.meta import Condition
from makeway.model.owners import Job, ReplicaSetStatus, Service
from makeway.model.quotas import ResourceQuota
from makeway.model.reasons import summarize
from makeway.model.reservations import PodAssignment, Reservation
from makeway.model.volumes import PersistentVolume, PersistentVolumeClaim
from tests.unit.builders import NOW, build, node, pod
from tests.unit.gang_builders import running_gang, stopping, waiting_gang
from tests.unit.planning.preemption.scene import app, budget, codes, decision, policy, urgent
from tests.unit.planning.relocation.owners import (
    actions,
    controller,
    deployment,
    relocate,
    replica_set,
    stateful_set,
)

RECREATE = {"type": "Recreate"}


def fragmented(*more, priority=1000, **options):
    """Node a has room for the urgent pod if its one pod goes to b."""
    fixed = pod("fixed", on="b", cpu=2, priority=5000)
    waiting = urgent(cpu=4, priority=priority)
    return decision(node("a"), node("b"), fixed, waiting, *more, **options)


def web(**fields):
    return deployment("web", "a", cpu=1, **fields)


def quota(hard, used, **spec):
    return build(ResourceQuota, "limit", spec=spec, status={"hard": hard, "used": used})


def with_volume(*modes, **source):
    metadata = {"annotations": {"pv.kubernetes.io/bind-completed": "yes"}}
    spec = {"accessModes": list(modes), "volumeName": "disk"}
    return [
        build(PersistentVolume, "disk"),
        build(PersistentVolumeClaim, "data", metadata=metadata, spec=spec),
        *web(volumes=[{"name": "data", "persistentVolumeClaim": {"claimName": "data", **source}}]),
    ]


def test_a_pod_of_any_priority_is_replaced_first_with_no_budget_to_spare():
    decided = fragmented(relocate(), web(priority=9000), budget("web", allowed=0, desired=1))
    assert actions(decided) == {"web-0": ("Replace", "b")}
    assert (decided.node, decided.plan.policy) == ("a", "moves")


BY_HASH = {"pod-template-hash": "a"}
IN_CLASS = {"scopeName": "PriorityClass", "operator": "In", "values": ["other"]}
NO_SECOND_COPY = {
    "has the strategy Recreate": web(strategy=RECREATE),
    "has maxSurge 0": web(strategy={"rollingUpdate": {"maxSurge": "0%"}}),
    "is rolling out": [*web(), replica_set("web", "b")],
    "does not belong to a Deployment": stateful_set("web", "a", cpu=1),
    "volume data cannot be used on two nodes": with_volume("ReadWriteOnce"),
    "data cannot be used on two nodes": with_volume("ReadWriteOnce", "ReadOnlyMany"),
    "too little pods": [*web(), quota({"pods": "3"}, {"pods": "3"})],
    "too little limits.cpu": [*web(), quota({"limits.cpu": "2"}, {"limits.cpu": "1500m"})],
    "Service canary selects": [*web(), build(Service, "canary", spec={"selector": BY_HASH})],
    "PodDisruptionBudget web selects": [
        *web(),
        budget("web", allowed=1, spec={"selector": {"matchLabels": BY_HASH}}),
    ],
}


@pytest.mark.parametrize("cause", NO_SECOND_COPY)
def test_a_pod_that_cannot_be_replaced_first_says_why(cause):
    refused = fragmented(relocate(), NO_SECOND_COPY[cause])
    assert codes(refused)[0] == "NotMovable"
    assert cause in refused.reasons[0].detail and "evictFirst is off" in refused.reasons[0].detail
    assert cause not in summarize(refused.reasons, audience="another-tenant")

    decided = fragmented(relocate(evictFirst=True), NO_SECOND_COPY[cause])
    assert actions(decided) == {"web-0": ("Restart", "b")}
    assert cause in decided.plan.victims[0].move.why_restart


@pytest.mark.parametrize(
    "objects",
    [
        with_volume("ReadWriteMany"),
        with_volume("ReadOnlyMany"),
        with_volume("ReadWriteOnce", "ReadOnlyMany", readOnly=True),
        [*web(), quota({"cpu": "2", "requests.example.com/gpu": "0"}, {"cpu": "1"})],
        [*web(), quota({"pods": "0"}, {}, scopeSelector={"matchExpressions": [IN_CLASS]})],
        [*web(), quota({"pods": "0"}, {}, scopes=["BestEffort"])],
        [*web(), replica_set("web", "old", replicas=0)],
    ],
)
def test_what_does_not_stop_a_second_copy(objects):
    assert actions(fragmented(relocate(evictFirst=True), objects)) == {"web-0": ("Replace", "b")}


def job(limit, **status):
    owned = pod("web-0", on="a", cpu=1, metadata=controller("Job", "web"))
    return [build(Job, "web", spec={"backoffLimit": limit}, status=status), owned]


def with_unready(ordinal, other):
    """Of a StatefulSet, one pod that is in the way and another that is not Ready."""
    owned = {"labels": {"app": "web"}, "metadata": controller("StatefulSet", "web")}
    unready = pod(f"web-{other}", on="b", cpu=0, ready=False, **owned)
    return [*stateful_set("web"), pod(f"web-{ordinal}", on="a", cpu=1, **owned), unready]


def refused_pods():
    deployment_, owner, running = web(strategy=RECREATE)
    failure = Condition(type="ReplicaFailure", status="True", message="no such ServiceAccount")
    return [deployment_, replace(owner, status=ReplicaSetStatus((failure,))), running]


@pytest.mark.parametrize(
    ("objects", "rule", "words"),
    [
        ([pod("web-0", on="a", cpu=1)], {}, "would recreate it"),
        (web(ready=False), {}, "not Ready"),
        (web(schedulerName="volcano"), {}, "scheduler volcano"),
        (web(), {"from": app("other")}, "no relocate.from matches"),
        (web(), {"protect": [{"preemptible": False}]}, "preemptible: false"),
        (web(age=60), {"protect": [{"minRuntime": "10m"}]}, "minRuntime"),
        (web(nodeSelector={"kubernetes.io/hostname": "a"}), {}, "no other node has room"),
        (web(strategy=RECREATE, priority=1001), {}, "priority is too high"),
        (web(strategy=RECREATE, tolerations=[{"operator": "Exists"}]), {}, "tolerates the hold"),
        ([*web(strategy=RECREATE), budget("web", allowed=0, desired=1)], {}, "too few evictions"),
        ([*web(), budget("web", allowed=0, desired=2, healthy=1)], {}, "too few evictions"),
        (job(0), {}, "would fail its Job"),
        (job(6, succeeded=1), {}, "starts no more pods"),
        (with_unready(10, 9), {}, "would wait for web-9 to be Ready"),
        (refused_pods(), {}, "cannot create pods: no such ServiceAccount"),
        ([*web(), quota({"pods": "2"}, {"pods": "3"})], {}, "would refuse the replacement"),
        (running_gang("web", "a", cpu=1), {}, "member of a gang"),
    ],
)
def test_what_forbids_any_move(objects, rule, words):
    decided = fragmented(relocate(evictFirst=True, **rule), objects)
    assert decided.plan is None and words in summarize(decided.reasons[:1])


def test_a_job_that_survives_it_is_restarted_with_notice():
    rule = relocate(evictFirst=True, protect=[{"notice": "1m"}])
    (victim,) = fragmented(rule, job(6), priority=0).plan.victims
    assert (victim.action, victim.notice) == ("Restart", 60)


def test_a_stateful_set_does_not_wait_for_a_higher_ordinal():
    decided = fragmented(relocate(evictFirst=True), with_unready(9, 10))
    assert actions(decided) == {"web-9": ("Restart", "b")}


def test_it_looks_again_when_a_min_runtime_ends():
    decided = fragmented(relocate(protect=[{"minRuntime": "2h"}]), web())
    assert decided.wake_at is not None and NOW < decided.wake_at <= NOW + 3601


def test_a_budget_of_one_is_paid_in_instalments():
    replicas = deployment("web", "a", "a", cpu=1, strategy=RECREATE)
    decided = fragmented(relocate(evictFirst=True), replicas, budget("web", allowed=1, desired=1))
    assert actions(decided) == {"web-0": ("Restart", "b"), "web-1": ("Restart", "b")}
    assert not any(victim.overrides_budget for victim in decided.plan.victims)


def test_max_moves_counts_the_moves_that_are_done():
    replicas = deployment("web", "a", "a", cpu=1)
    assert codes(fragmented(relocate(maxMoves=1), replicas))[0] == "TooManyMoves"
    assert codes(fragmented(relocate(maxMoves=2), replicas, moves_made=1))[0] == "TooManyMoves"
    assert len(actions(fragmented(relocate(maxMoves=2), replicas))) == 2


def test_of_equally_many_moves_the_gentlest_and_cheapest_is_chosen():
    nodes = [node(name) for name in "abc"]
    decided = decision(
        nodes,
        stateful_set("db", "a", cpu=1, age=1),
        deployment("old", "b", cpu=1, age=9000),
        deployment("young", "c", cpu=1, age=60),
        relocate(evictFirst=True),
        urgent(cpu=4),
    )
    assert list(actions(decided)) == ["young-0"]


def test_a_replacement_takes_no_room_that_is_promised_held_or_yet_to_come_free():
    small = pod("small", cpu=2, priority=0)
    promise = Reservation(priority=0, assignments=(PodAssignment(small, "b"),))
    for others, reservations in [
        ([small], [promise]),
        ([], [Reservation(priority=0, holds={"b": "x"})]),
        ([pod("leaving", on="b", cpu=2, metadata=stopping())], []),
    ]:
        decided = fragmented(relocate(), web(), others, reservations=reservations)
        assert "NoTarget" in codes(decided)


@pytest.mark.parametrize(("priority", "held"), [(1000, ""), (999, "a")])
def test_the_target_of_a_move_is_held_only_for_a_higher_priority(priority, held):
    target = PodAssignment(pod("replacement", cpu=0), "a")
    move = Reservation(priority=priority, assignments=(target,), holds={"elsewhere": "x"})
    for rule in (relocate(), policy()):
        assert fragmented(rule, web(), reservations=[move]).node == held


def test_moves_beat_any_eviction_and_are_mixed_with_the_fewest():
    assert actions(fragmented(relocate(), policy(), web())) == {"web-0": ("Replace", "b")}
    pods = [*deployment("web", "a", cpu=2, priority=9000), pod("batch", on="a", cpu=1)]
    decided = fragmented(relocate(), policy(), pods)
    assert list(actions(decided).items()) == [("web-0", ("Replace", "b")), ("batch", ("Evict", ""))]


def test_a_gang_gets_room_in_one_domain():
    zones = {"a": "east", "b": "east", "c": "west", "d": "west"}
    decided = decision(
        [node(name, labels={"zone": zone}) for name, zone in zones.items()],
        deployment("web", "a", "b", "c", "c", "d", cpu=1),
        waiting_gang("job", 2, cpu=4, topology={"required": "zone"}),
        relocate(),
        name="job-0",
    )
    assert sorted(each.node for each in decided.plan.assignments) == ["a", "b"]
    assert sorted(actions(decided)) == ["web-0", "web-1"]


def test_a_dry_run_rule_counts_only_in_a_dry_run():
    assert codes(fragmented(relocate(mode="DryRun"), web()))[0] == "NoPolicy"
    assert actions(fragmented(relocate(mode="DryRun"), web(), mode="DryRun"))


def test_without_a_rule_fragmentation_is_named_with_the_moves_that_would_help():
    decided = fragmented(policy(), web(priority=1000))
    assert codes(decided) == ["Fragmented", "Priority", "Insufficient"]
    assert [(v.pod.name, v.action, v.to) for v in decided.helpful_moves] == [
        ("web-0", "Replace", "b")
    ]
    assert codes(fragmented(web()))[:2] == ["NoPolicy", "Fragmented"]

    bare = fragmented(policy(), pod("bare", on="a", cpu=1, priority=1000))
    assert "Fragmented" in codes(bare) and not bare.helpful_moves
    full = fragmented(policy(), deployment("web", "a", cpu=3, priority=1000))
    assert "Fragmented" not in codes(full)


def test_fragmentation_is_not_named_if_room_would_not_be_enough():
    term = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"a": "b"}}}
    affinity = {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    in_the_way = [pod(name, on=name, cpu=2, priority=5000) for name in "ab"]
    waiting = urgent(cpu=4, affinity=affinity)
    assert "Fragmented" not in codes(decision(node("a"), node("b"), in_the_way, policy(), waiting))


def test_the_scheduler_is_kept_from_finishing_the_moves_by_evicting():
    """With the larger pod moved, the scheduler could evict the smaller one."""
    for priority, late in [(0, True), (1000, False)]:
        pods = [*web(priority=priority), *deployment("api", "a", cpu=2, priority=9000)]
        waiting = pod("urgent", cpu=4, priority=1000)
        decided = decision(node("a"), node("b", cpu=3), relocate(), pods, waiting)
        assert len(actions(decided)) == 2 and decided.plan.tolerates_late == late

"""Preemption on a node to which Kueue has assigned a Workload."""

from types import SimpleNamespace

import pytest

from makeway.controllers.webhooks.mutation import mutate
from makeway.model.gangs.kueue import ranking_for
from makeway.model.kueue import KueueWorkload, ResourceFlavor
from makeway.model.pod import Pod
from makeway.model.preemption import Preemption
from makeway.planning.kueue.rivals import free_to_go, rooms_open_to
from makeway.planning.kueue.room_keeping import awaited_nodes
from makeway.planning.kueue.taints import may_taint
from makeway.planning.preemption.planner import decide
from tests.unit.builders import NOW, build, node, pod
from tests.unit.device_builders import (
    allocated_claim,
    device_class,
    device_pod,
    holder,
    request,
    resource_slice,
    template,
)
from tests.unit.gang_builders import condition, kueue_pod, kueue_workload, on_hosts
from tests.unit.planning.preemption.scene import (
    app,
    budget,
    codes,
    controlled_by,
    policy,
    snapshot,
    victims,
)
from tests.unit.planning.relocation.owners import actions, deployment, relocate

HOLD = "makeway.dev/hold"
TOLERANT = [{"key": HOLD, "operator": "Exists"}]
GPU = [{"name": "gpu", "resourceClaimTemplateName": "gpu"}]
FLAVOR = build(ResourceFlavor, "flavor", spec={"topologyName": "hosts"})
OWNED = controlled_by("ReplicaSet")


def assigned(name, *hosts, tolerations=(), evicted=False):
    pod_set = {"count": len(hosts), "template": {"spec": {"tolerations": tolerations}}}
    assignment = {"flavors": {"cpu": "flavor"}, "topologyAssignment": on_hosts(*hosts)}
    status = {
        "admission": {"podSetAssignments": [assignment]},
        "conditions": [condition("Admitted"), *[condition("Evicted")] * evicted],
    }
    return build(KueueWorkload, name, spec={"podSets": [pod_set]}, status=status)


def shared(name="a", gpus=1):
    """A node with a Workload of high priority on it."""
    running = kueue_pod(f"by-{name}", f"bystander-{name}", on=name, cpu=1, priority=5000)
    return [node(name), resource_slice(name, gpus), assigned(f"by-{name}", name), running]


def waiting_for(host, of, name, **fields):
    selector = {"kubernetes.io/hostname": host}
    return kueue_pod(of, name, nodeSelector=selector, resourceClaims=GPU, **fields)


def planned(*objects, urgent=None, rules=None, **settings):
    urgent = urgent or device_pod("urgent", "gpu", priority=1000)
    base = device_class(), template(), FLAVOR, rules or policy(), urgent
    view = snapshot(*base, *objects, **settings)
    return decide(view, view.cluster.get(Pod, urgent.key))


@pytest.mark.parametrize(
    ("in_template", "in_flavor", "in_pod", "evicted", "expected"),
    [
        ([], [], [], False, False),
        (TOLERANT, [], [], False, True),
        ([], TOLERANT, [], False, True),
        ([], [], TOLERANT, False, False),  # from a webhook: Kueue does not look at the pod
        ([], None, TOLERANT, False, True),  # the flavor cannot be read
        ([{"key": HOLD, "value": "one"}], [], [], False, False),
        ([], [], [], True, True),
    ],
)
def test_which_nodes_may_be_tainted(in_template, in_flavor, in_pod, evicted, expected):
    flavor = build(ResourceFlavor, "flavor", spec={"tolerations": in_flavor or []})
    view = snapshot(
        [node("a"), node("b"), assigned("w", "a", tolerations=in_template, evicted=evicted)],
        [kueue_pod("w", "p", on="a", tolerations=in_pod), *[flavor] * (in_flavor is not None)],
    )
    assert may_taint(view.cluster, "a", view.settings) == expected
    assert may_taint(view.cluster, "b", view.settings)


def test_a_victim_that_does_not_come_back_needs_no_taint():
    assert victims(planned(shared(), holder("victim", [0], on="a"))) == ["victim"]


def test_a_victim_that_is_replaced_needs_the_gate():
    objects = shared(), holder("victim", [0], on="a", metadata=OWNED)
    refused = planned(*objects)
    assert codes(refused) == ["KueueAssignedNode"]
    assert "the replacement of pod default/victim" in refused.reasons[0].message()
    assert "victim" not in refused.reasons[0].message("another-tenant")
    assert victims(planned(*objects, serves_webhooks=True)) == ["victim"]


def test_a_moved_pod_whose_replacement_could_take_the_room_needs_the_webhook():
    statuses = {"resourceClaimStatuses": [{"name": "gpu", "resourceClaimName": "claim"}]}
    *owners, moved = deployment("web", "a", resourceClaims=GPU, status=statuses)
    web = *owners, moved, allocated_claim("claim", [0], on="a", by=[moved])
    objects = shared(gpus=2), web, node("b"), resource_slice("b", 1), template("two", request(2))
    options = {"urgent": device_pod("urgent", "two", priority=1000), "rules": relocate()}
    assert "KueueAssignedNode" in codes(planned(*objects, **options))
    peer = device_pod("peer", "two", priority=1000)
    assert actions(planned(*objects, peer, **options, serves_webhooks=True)) == {
        "web-0": ("Replace", "b")
    }


def test_a_costlier_victim_on_the_same_node_goes_if_only_its_room_can_be_kept():
    cheap = holder("cheap", [0], on="a", metadata=OWNED)
    bare = holder("bare", [1], on="a", priority=5)
    assert victims(planned(shared(gpus=2), cheap, bare)) == ["bare"]


def test_one_plain_node_is_found_behind_many_whose_room_cannot_be_kept():
    names = [f"n{index}" for index in range(20)]
    cheap = [each for n in names for each in (*shared(n), *holder(f"v-{n}", [0], on=n))]
    plain = node("z"), resource_slice("z", 1), *holder("costly", [0], on="z", priority=5)
    rival = device_pod("rival", "gpu")
    assert victims(planned(cheap, plain, rival)) == ["costly"]
    assert set(codes(planned(cheap, rival))) == {"KueueAssignedNode"}


@pytest.mark.parametrize(
    ("waiting", "is_rival"),
    [
        (device_pod("other", "gpu"), True),
        (device_pod("other", "gpu", cpu=64), False),
        (device_pod("other", "gpu", nodeSelector={"pool": "other"}), False),
        (device_pod("other", "gpu", priority=1000), False),  # it may preempt too
        (device_pod("other", "gpu", priority=1000, preemptionPolicy="Never"), True),
        (device_pod("other", "gpu", priority=1001, preemptionPolicy="Never"), False),
        (device_pod("other", "gpu", schedulingGates=[{"name": HOLD}]), False),
        (pod("other", cpu=3), False),
    ],
)
def test_which_waiting_pod_that_could_take_the_devices_stands_in_the_way(waiting, is_rival):
    decided = planned(shared(), holder("victim", [0], on="a", cpu=1), waiting)
    assert (decided.plan is None) == is_rival
    assert (decided.wake_at is not None) == is_rival


def test_a_workload_that_is_itself_the_victim_is_no_reason_to_refuse():
    metadata = {"annotations": {"kueue.x-k8s.io/workload": "low"}, **OWNED}
    low = assigned("low", "a"), *holder("low-0", [0], on="a", metadata=metadata)
    objects = node("a"), resource_slice("a", 1), low, device_pod("rival", "gpu")
    assert victims(planned(*objects)) == ["low-0"]


def test_without_a_taint_the_scheduler_must_not_be_tempted_to_choose_victims_too():
    two = *holder("gpu", [0], on="a"), pod("cpu", on="a", cpu=2)
    objects = shared(), two, pod("protected", on="a", cpu=1, labels={"app": "p"})
    rules = policy(protect=[{"match": app("p"), "preemptible": False}])
    never = {"priorityClassName": "urgent", "preemptionPolicy": "Never"}
    ordinary, taken_over = (
        device_pod("urgent", "gpu", cpu=2, priority=1000, **more) for more in ({}, never)
    )
    assert "KueueAssignedNode" in codes(planned(*objects, urgent=ordinary, rules=rules))
    assert victims(planned(*objects, urgent=taken_over, rules=rules)) == ["cpu", "gpu"]


HALF_STARTED = [
    *(node("a"), node("b"), resource_slice("a", 1), *holder("victim", [0], on="a", metadata=OWNED)),
    assigned("low", "a", "b"),
    waiting_for("a", "low", "low-0", labels={"app": "low"}),
    kueue_pod("low", "low-1", on="b", labels={"app": "low"}),
]


def test_a_lower_workload_that_cannot_start_gives_way_whole():
    assert victims(planned(HALF_STARTED)) == ["low-0", "low-1", "victim"]


def test_a_node_is_awaited_until_its_pod_is_bound():
    assert awaited_nodes(snapshot(HALF_STARTED, shared("c")).cluster) == {"a"}


def test_it_does_not_give_way_against_its_protection_or_its_budget():
    rules = policy(protect=[{"match": app("low"), "preemptible": False}])
    assert "KueueAssignedNode" in codes(planned(HALF_STARTED, rules=rules))
    assert "KueueAssignedNode" in codes(planned(HALF_STARTED, budget("low", allowed=0, desired=1)))


def test_a_higher_workload_that_cannot_start_does_not_give_way():
    high = assigned("high", "a"), waiting_for("a", "high", "high-0", priority=2000)
    objects = node("a"), resource_slice("a", 1), holder("victim", [0], on="a"), high
    assert codes(planned(*objects)) == ["KueueAssignedNode"]


def test_the_real_cause_leads_for_a_pod_that_cannot_use_the_assigned_nodes():
    urgent = device_pod("urgent", "gpu", priority=1000, nodeSelector={"pool": "other"})
    objects = shared(), holder("victim", [0], on="a", metadata=OWNED)
    assert codes(planned(*objects, urgent=urgent)) == ["NodeAffinity"]


def freeing(phase="Waiting", urgent=None, **preemptor):
    """Room on node `a` is being freed for a pod that needs a device."""
    reference = {"kind": "Pod", "namespace": "default", "name": "urgent", "uid": "uid-urgent"}
    record = build(
        Preemption,
        "record",
        spec={"preemptor": {"apiVersion": "v1", **reference, "priority": 1000, **preemptor}},
        status={"phase": phase, "nodes": [{"name": "a", "hold": "x", "pods": ["urgent"]}]},
    )
    urgent = urgent or device_pod("urgent", "gpu", priority=1000)
    return [device_class(), template(), FLAVOR, *shared(), record, urgent]


@pytest.mark.parametrize(
    ("phase", "spec", "gated"),
    [
        ("Waiting", {"resourceClaims": GPU}, True),
        ("Notifying", {"resourceClaims": GPU}, False),
        ("Succeeded", {"resourceClaims": GPU}, False),
        ("Waiting", {}, False),
        ("Waiting", {"resourceClaims": GPU, "priority": 1000}, True),
        ("Waiting", {"resourceClaims": GPU, "priority": 1001}, False),
        ("Waiting", {"resourceClaims": GPU, "nodeSelector": {"pool": "other"}}, False),
    ],
)
def test_which_new_pods_are_gated(phase, spec, gated):
    view = snapshot(freeing(phase), serves_webhooks=True)
    runtime = SimpleNamespace(
        cluster=view.cluster,
        settings=view.settings,
        leadership=SimpleNamespace(leader_alive=True),
        cache=SimpleNamespace(fresh=True),
    )
    patch = mutate(runtime, {"metadata": {"namespace": "default"}, "spec": spec}).patch
    assert patch == ({"spec": {"schedulingGates": [{"name": HOLD}]}} if gated else {})


@pytest.mark.parametrize(("policy", "rooms"), [("Never", set()), ("PreemptLowerPriority", {"a"})])
def test_cpu_needs_the_gate_where_the_scheduler_may_clear_the_nomination(policy, rooms):
    urgent = pod("urgent", cpu=2, priority=1000, preemptionPolicy=policy)
    view = snapshot(freeing(urgent=urgent), serves_webhooks=True)
    assert rooms_open_to(view.cluster, pod("new", cpu=1), view.settings) == rooms


def test_a_new_member_of_the_preemptor_itself_is_not_gated():
    named = {
        "apiVersion": "kueue.x-k8s.io/v1beta2",
        "kind": "Workload",
        "name": "w",
        "uid": "uid-w",
    }
    first, second = (kueue_pod("w", name, resourceClaims=GPU, priority=1000) for name in "xy")
    view = snapshot(freeing(**named), kueue_workload("w", 2), first, serves_webhooks=True)
    stranger = device_pod("stranger", "gpu", priority=1000)
    assert rooms_open_to(view.cluster, stranger, view.settings) == {"a"}
    assert rooms_open_to(view.cluster, second, view.settings) == set()


def test_a_new_pod_is_gated_by_the_priority_of_its_workload():
    low = build(KueueWorkload, "low", spec={"podSets": [{}], "priority": 1})
    view = snapshot(freeing(), low, serves_webhooks=True, kueue_priority="workload")
    new = kueue_pod("low", "new", resourceClaims=GPU, priority=5000)
    assert rooms_open_to(view.cluster, new, view.settings) == set()
    view.cluster.rank_by(ranking_for(view.settings))
    assert rooms_open_to(view.cluster, new, view.settings) == {"a"}


def test_gated_pods_go_as_far_as_there_is_room_elsewhere_and_all_in_the_end():
    gated = [device_pod(name, "gpu", age=1, schedulingGates=[{"name": HOLD}]) for name in "xy"]

    def going(*objects, now=NOW):
        view = snapshot(gated, *objects, now=now, serves_webhooks=True)
        return [each.name for each in free_to_go(view)]

    assert going(freeing()) == []
    assert going(freeing(), node("b"), resource_slice("b", 1)) == ["x"]
    assert going(freeing("Succeeded")) == going(freeing(), now=NOW + 600) == ["x", "y"]


def test_no_pod_is_moved_to_a_node_that_a_workload_has_yet_to_reach():
    fixed = pod("fixed", on="b", cpu=2, priority=5000)
    objects = node("a"), node("b"), fixed, deployment("web", "a", cpu=1)
    never = {"priorityClassName": "urgent", "preemptionPolicy": "Never"}
    options = {"urgent": pod("urgent", cpu=4, priority=1000, **never), "rules": relocate()}
    assert actions(planned(*objects, **options)) == {"web-0": ("Replace", "b")}
    late = assigned("late", "b"), kueue_pod("late", "late-0", cpu=2)
    assert planned(*objects, late, **options).plan is None
    assert planned(*objects, assigned("no-pods-yet", "b"), **options).plan is None


def test_a_pod_that_kueue_admits_alone_is_not_moved_and_not_called_a_member_of_a_gang():
    *owners, web = deployment("web", "a", cpu=1)
    owner = {"apiVersion": "v1", "kind": "Pod", "name": web.name, "uid": web.uid}
    metadata = {"ownerReferences": [{**owner, "controller": True}]}
    objects = node("a"), node("b", cpu=3), owners, web, build(KueueWorkload, "w", metadata=metadata)
    decided = planned(*objects, urgent=pod("urgent", cpu=4), rules=relocate())
    assert "Kueue would have to admit its replacement" in decided.reasons[0].message()

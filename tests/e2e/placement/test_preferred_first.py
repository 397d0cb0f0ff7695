"""Pods go to the nodes that they prefer, and no path leaves one gated."""

import time
from collections import Counter

from tests.e2e.placement_helpers import (
    FAST,
    GATE,
    LIKES_TAINT,
    OTHER_GATE,
    PLUGIN,
    POLICY,
    PREFERS_FAST,
    RACK,
    SOFT_TAINT,
    by_node,
    enforce,
    fan,
    hard_spread,
    nominations,
)
from tests.harness.audit import SCHEDULER
from tests.harness.builders import in_parallel
from tests.harness.scope import merged

AFFINITY = ["NodeAffinity"]


def fast_and_plain(world, cpu=2):
    world.node("fast", cpu=cpu, labels=FAST)
    world.node("plain")
    return enforce(world, preferredFirst=AFFINITY)


def lift_other_gate(world, pod):
    gates = [{"name": OTHER_GATE, "$patch": "delete"}]
    world.patch(pod, {"spec": {"schedulingGates": gates}}, how="strategic")


def test_fifty_pods_fill_the_forty_preferred_places_among_a_thousand_nodes(world):
    world.nodes(998)
    world.nodes(2, "fast", cpu=20, labels=FAST)
    enforce(world, preferredFirst=AFFINITY)

    in_parallel(lambda n: fan(world, f"p{n}", labels={"app": "web"}), range(50))

    placed = by_node(world, world.wait_replicas("web", 50))
    assert (placed["fast-0"], placed["fast-1"]) == (20, 20)
    assert len(nominations(world)) == 40


def test_the_replica_that_finds_no_room_goes_elsewhere_at_once(world):
    policy = fast_and_plain(world)

    pods = world.wait_replicas(world.deployment("web", 3, cpu=1, spec=PREFERS_FAST))

    assert by_node(world, pods) == {"fast": 2, "plain": 1}
    assert {pod.annotations[POLICY] for pod in pods} == {policy.name}
    assert (len(world.writes("pods/status")), len(world.writes("pods"))) == (2, 3)
    world.wait_event(next(p for p in pods if p.node.endswith("plain")), "PreferredNodesFull")
    assert world.events(reason="FailedScheduling") == []


def test_a_toleration_attracts_and_the_annotation_overrides_the_policy(world):
    world.node("spot", cpu=2, taints=[SOFT_TAINT])
    world.node("fast", cpu=2, labels=FAST)
    world.nodes(3)
    enforce(world, preferredFirst=["TaintToleration", "NodeAffinity"])

    pods = world.wait_running(
        fan(world, "by-policy", tolerations=LIKES_TAINT),
        fan(world, "by-choice", tolerations=LIKES_TAINT, annotations={PLUGIN: "NodeAffinity"}),
    )

    assert [pod.node for pod in pods] == [world.unique("spot"), world.unique("fast")]


def test_a_burst_reserves_devices_too(world):
    world.node("fast", gpus=2, labels=FAST)
    world.node("fast-without-gpus", labels=FAST)
    world.node("plain", gpus=4)
    world.claim_template(world.claim_spec(1))
    enforce(world, preferredFirst=AFFINITY)

    pods = world.wait_replicas(world.deployment("train", 4, gpus=1, spec=PREFERS_FAST))

    assert by_node(world, pods) == {"fast": 2, "plain": 2}
    assert list(nominations(world).values()) == ["fast", "fast"]


def test_replicas_with_a_hard_spread_get_their_nodes_and_preempt_nobody(world):
    for rack in "ab":
        world.node(f"fast-{rack}", labels={**FAST, RACK: rack})
        full = world.node(f"full-{rack}", cpu=1, labels={RACK: rack})
        # Past the scheduler, which may not have the node yet.
        world.wait_running(world.pod(f"low-{rack}", cpu=1, spec={"nodeName": full.name}))
    enforce(world, preferredFirst=AFFINITY)
    spread = [hard_spread(labelSelector={"matchLabels": {"app": "web"}})]
    options = {"priority": 10, "spec": {**PREFERS_FAST, "topologySpreadConstraints": spread}}

    in_parallel(lambda n: fan(world, f"p{n}", labels={"app": "web"}, **options), range(16))

    assert by_node(world, world.wait_replicas("web", 16)) == {"fast-a": 8, "fast-b": 8}
    assert world.deletes(user=SCHEDULER) == []
    assert world.events(reason="FailedScheduling") == []


def test_a_preference_preempts_nobody_and_takes_room_that_comes_free(world):
    fast_and_plain(world, cpu=1)
    low = world.wait_running(fan(world, "low", priority=1))

    high = world.wait_running(fan(world, "high", priority=1000))

    assert high.node == world.unique("plain")
    assert world.get(low).running
    assert world.deletes(user=SCHEDULER) == []

    world.delete(low)
    world.wait_gone(low)
    # The pod's deletion and the next one's creation reach the operator in that order.
    world.wait_running(fan(world, "next"))
    assert nominations(world) == {"low": "fast", "next": "fast"}


def test_a_pod_is_nominated_only_when_our_gate_is_its_last(world):
    fast_and_plain(world)
    queued = fan(world, "queued", gates=[OTHER_GATE])
    world.wait_running(fan(world, "later"))
    assert world.get(queued).gates == [OTHER_GATE, GATE]
    assert nominations(world) == {"later": "fast"}

    lift_other_gate(world, queued)

    assert world.wait_running(queued).node == world.unique("fast")
    assert nominations(world)["queued"] == "fast"


def test_the_gate_goes_with_the_policy_and_other_gates_stay(world):
    policy = fast_and_plain(world)
    queued = fan(world, "queued", gates=[OTHER_GATE])

    world.delete(policy)

    world.wait_for(lambda: world.get(queued).gates == [OTHER_GATE])
    assert nominations(world) == {}


def test_a_pause_takes_the_gate_off_and_adds_no_more(world):
    fast_and_plain(world)
    queued = fan(world, "queued", gates=[OTHER_GATE])

    assert world.makeway("pause").returncode == 0

    world.wait_for(lambda: world.get(queued).gates == [OTHER_GATE])
    assert fan(world, "new").gates == []


def test_a_pod_that_cannot_be_steered_loses_the_gate(world):
    fast_and_plain(world)
    foreign = {**PREFERS_FAST, "schedulerName": "another"}
    pods = [
        fan(world, "foreign", spec=foreign, gates=[GATE]),
        fan(world, "claimless", claims=["missing"]),
        world.pod("indifferent", gates=[GATE]),
    ]

    world.wait_for(lambda: not any(world.get(pod).gates for pod in pods))

    world.wait_event("claimless", "Unpredictable", containing="missing")
    assert nominations(world) == {}


def test_refused_writes_leave_no_pod_gated(world, operators, proxy):
    operators.start(proxy=proxy)
    fast_and_plain(world)
    proxy.on("PATCH", "/pods/unnamed/status$", status=500)
    refusals = proxy.on("PATCH", "/pods/stuck$", status=500, times=None)

    stuck = fan(world, "stuck")
    refusals.wait()
    world.wait_running(fan(world, "unnamed"))
    world.wait_event(
        "unnamed", "Failed", containing=f"nomination to node {world.unique('fast')} failed"
    )
    world.wait_event("stuck", "UngateFailed")

    proxy.clear()
    assert world.wait_running(stuck).node == world.unique("fast")


def test_a_nominee_yields_to_a_higher_priority_and_keeps_no_stale_nomination(
    world, operators, proxy
):
    operators.start(proxy=proxy)
    fast_and_plain(world, cpu=64)

    def beaten_to_it(name, **options):
        ungating = proxy.on("PATCH", f"/pods/{name}$", hold=True)
        pod = fan(world, name, **options)
        ungating.wait()
        assert world.get(pod).status["nominatedNodeName"] == world.unique("fast")
        rival = world.wait_running(world.pod(f"{name}-rival", cpu=64, priority=1000, node="fast"))
        ungating.release()
        return pod, rival

    small, rival = beaten_to_it("small")
    assert world.wait_running(small).node == world.unique("plain")

    for name, never in (("big", False), ("patient", True)):
        world.delete(rival)
        world.wait_gone(rival)
        pod, rival = beaten_to_it(name, cpu=64, priority=10, never=never)
        world.wait_unschedulable(pod)
        world.wait_for(lambda pod=pod: not world.get(pod).status.get("nominatedNodeName"))
        world.delete(pod)


def test_pods_run_while_the_operator_is_down_and_gated_ones_after_its_restart(
    world, operators, proxy
):
    operator = operators.start(proxy=proxy)
    fast_and_plain(world)
    queued = fan(world, "queued", gates=[OTHER_GATE])
    crash = proxy.on("PATCH", "/pods/nominated/status$", after=operator.kill)
    nominated = fan(world, "nominated")
    crash.wait()
    world.wait_for(lambda: not operator.alive)
    lift_other_gate(world, queued)

    world.wait_running(world.pod("new", spec=PREFERS_FAST))
    assert [world.get(pod).gates for pod in (queued, nominated)] == [[GATE], [GATE]]

    operator.restart()
    assert by_node(world, world.wait_running(queued, nominated)) == {"fast": 2}


def test_pods_are_created_when_the_webhook_hangs(world, operators):
    operator = operators.start()
    fast_and_plain(world)
    (webhook,) = world.get("MutatingWebhookConfiguration", "makeway")["webhooks"]
    operator.freeze()

    began = time.monotonic()
    pod = fan(world, "new")

    assert time.monotonic() - began >= webhook["timeoutSeconds"] == 3
    assert world.wait_running(pod).annotations.get(POLICY) is None


def test_a_soft_spread_and_pod_affinity_decide_among_the_preferred_nodes(world):
    for rack, size in (("a", 10), ("b", 1), ("c", 1)):
        world.nodes(size, rack, labels={**FAST, RACK: rack})
    world.node("plain", labels={RACK: "d"})
    enforce(world, preferredFirst=AFFINITY)
    web = {"labelSelector": {"matchLabels": {"app": "web"}}}
    spread = [hard_spread(whenUnsatisfiable="ScheduleAnyway", **web)]
    term = {"topologyKey": RACK, "labelSelector": {"matchLabels": {"app": "db"}}}
    wish = {
        "preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "podAffinityTerm": term}]
    }
    world.wait_running(world.pod("db", node="c-0", labels={"app": "db"}))

    owners = [
        world.deployment("web", 24, spec={**PREFERS_FAST, "topologySpreadConstraints": spread}),
        world.deployment("api", 3, spec=merged(PREFERS_FAST, {"affinity": {"podAffinity": wish}})),
    ]

    racks = [
        Counter(name[0] for name in by_node(world, world.wait_replicas(owner)).elements())
        for owner in owners
    ]
    assert racks == [{"a": 8, "b": 8, "c": 8}, {"c": 3}]

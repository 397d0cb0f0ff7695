"""Pods with no constraints of their own are spread as the policy says."""

from collections import Counter

from tests.e2e.placement_helpers import POLICY, RACK, enforce, hard_spread

ZONE = "topology.kubernetes.io/zone"
HOSTNAME = "kubernetes.io/hostname"


def domains(world, pods, key=RACK):
    domain_of = {node.name: node.labels[key] for node in world.own_nodes()}
    return sorted(Counter(domain_of[pod.node] for pod in pods).values())


def constraints(pod):
    return pod.spec.get("topologySpreadConstraints", [])


def test_replicas_land_evenly_on_uneven_racks(world):
    for rack, size in (("a", 8), ("b", 1), ("c", 1)):
        world.nodes(size, rack, labels={RACK: rack})
    policy = enforce(world, defaultSpread=[hard_spread()])

    owners = [world.deployment("web", 9), world.stateful_set("db", 9), world.job("batch", 9)]

    for owner in owners:
        pods = world.wait_replicas(owner)
        assert domains(world, pods) == [3, 3, 3]
        assert {pod.annotations[POLICY] for pod in pods} == {policy.name}
    assert world.writes("pods") == []


def test_every_rolling_restart_ends_even(world):
    for zone in "abc":
        world.node(zone, labels={ZONE: zone})
    enforce(world, defaultSpread=[hard_spread(ZONE)])
    web = world.deployment("web", 6)
    world.wait_replicas(web)

    def rolled_out(restart):
        pods = [pod for pod in world.pods(web) if pod.running]
        return [pod.annotations.get("restart") for pod in pods] == [restart] * 6 and pods

    for restart in map(str, range(10)):
        world.patch(
            web, {"spec": {"template": {"metadata": {"annotations": {"restart": restart}}}}}
        )
        pods = world.wait_for(lambda restart=restart: rolled_out(restart))
        assert domains(world, pods, ZONE) == [2, 2, 2]


def test_a_service_is_enough_and_other_pods_are_left_alone(world):
    world.node("a", labels={RACK: "a", ZONE: "a"})
    enforce(world, defaultSpread=[hard_spread()], keepBuiltInSpread=True)
    web = {"app": "web"}
    service = {"clusterIP": "None", "selector": web}
    world.create(
        {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web"}, "spec": service}
    )
    served = world.pod_manifest("served", labels=web)
    world.wait_for(lambda: constraints(world.create(served, dryRun="All")))
    own = [hard_spread(ZONE, labelSelector={"matchLabels": web})]
    world.workload("gang", topology={"required": RACK})

    untouched = [
        world.pod("lone"),
        world.pod("opinionated", labels=web, spec={"topologySpreadConstraints": own}),
        world.pod("member", labels={**web, "makeway.dev/workload": "gang"}),
    ]

    counting = {"labelSelector": {"matchLabels": web}}
    soft = {"whenUnsatisfiable": "ScheduleAnyway", **counting}
    assert constraints(world.wait_running(world.create(served))) == [
        hard_spread(**counting),
        {"maxSkew": 3, "topologyKey": "kubernetes.io/hostname", **soft},
        {"maxSkew": 5, "topologyKey": ZONE, **soft},
    ]
    assert [constraints(pod) for pod in untouched] == [[], own, []]
    assert not any(POLICY in pod.annotations for pod in untouched)
    assert untouched[-1].gates == ["makeway.dev/workload"]


def test_a_label_that_one_node_has_does_not_draw_every_replica_there(world):
    rare = f"example.com/{world.id}"
    world.node("a", labels={RACK: "a", ZONE: "a", rare: "a"})
    for rack in "bcd":
        world.node(rack, labels={RACK: rack})
    soft = [hard_spread(key, whenUnsatisfiable="ScheduleAnyway") for key in (RACK, rare)]
    policy = enforce(world, defaultSpread=soft, keepBuiltInSpread=True)

    pods = world.wait_replicas(world.deployment("web", 8))

    assert domains(world, pods) == [2, 2, 2, 2]
    assert [each["topologyKey"] for each in constraints(pods[0])] == [RACK, HOSTNAME]
    assert rare in world.wait_for(
        lambda: world.get(policy).condition("TopologyKeysFound").get("message")
    )


def test_a_deployment_that_kueue_gates_without_a_topology_is_spread(world):
    for rack, size in (("a", 4), ("b", 1)):
        world.nodes(size, rack, labels={RACK: rack})
    enforce(world, defaultSpread=[hard_spread()])
    web = world.deployment("web", 6, gates=["kueue.x-k8s.io/admission", "kueue.x-k8s.io/topology"])

    for pod in world.wait_for(lambda: len(pods := world.pods(web)) == 6 and pods):
        world.patch(pod, {"spec": {"schedulingGates": None}})

    assert domains(world, world.wait_replicas(web)) == [3, 3]

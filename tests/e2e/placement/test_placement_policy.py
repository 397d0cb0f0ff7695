"""PlacementPolicy as an API: validation, status, dry runs and the webhook's manners."""

import pytest

from tests.e2e.placement_helpers import (
    FAST,
    GATE,
    OTHER_GATE,
    PLUGIN,
    POLICY,
    PREFERS_FAST,
    RACK,
    enforce,
    fan,
    hard_spread,
    later_webhook,
    nominations,
    wait_nodes_known,
)
from tests.harness.api import ApiError

BOTH = {"preferredFirst": ["NodeAffinity"], "defaultSpread": [hard_spread()]}
SOFT = {"whenUnsatisfiable": "ScheduleAnyway"}
REFUSED = {
    "labelSelector must not be set": {"defaultSpread": [hard_spread(labelSelector={})]},
    "Duplicate value": {"defaultSpread": [hard_spread(), hard_spread(maxSkew=2)]},
    "greater than or equal to 1": {"defaultSpread": [hard_spread(maxSkew=0)]},
    "must be a label key": {"defaultSpread": [hard_spread("not a key")]},
    "minDomains needs": {"defaultSpread": [hard_spread(minDomains=2, **SOFT)]},
    "packAllPods needs pack": {"packAllPods": True},
    "Unsupported value": {"preferredFirst": ["ImageLocality"]},
    "must not name a plugin twice": {"preferredFirst": ["NodeAffinity", "NodeAffinity"]},
}


def two_racks(world):
    world.node("fast", labels={**FAST, RACK: "a"})
    world.node("plain", labels={RACK: "b"})


def test_the_api_server_refuses_a_faulty_policy(world):
    for complaint, spec in REFUSED.items():
        with pytest.raises(ApiError, match=complaint):
            world.placement_policy(**spec)

    assert world.placement_policy(defaultSpread=[hard_spread(), hard_spread(**SOFT)])


def test_the_status_warns_of_a_key_until_some_node_has_it(world):
    key = f"example.com/{world.id}"
    policy = world.placement_policy(defaultSpread=[hard_spread(key)])

    warning = world.wait_for(lambda: world.get(policy).condition("TopologyKeysFound"))

    assert (warning["status"], warning["message"]) == ("False", f"no node has the label {key}")
    world.wait_for(lambda: world.get(policy).is_true("Ready"))
    assert world.get(policy).condition("Ready")["observedGeneration"] == 1
    world.node("a", labels={key: "1"})
    world.wait_for(lambda: world.get(policy).is_true("TopologyKeysFound"))


def test_an_unknown_plugin_is_warned_of_and_a_dry_run_request_has_no_effect(world):
    two_racks(world)
    enforce(world, preferredFirst=["NodeAffinity"])
    manifest = world.pod_manifest("typo", spec=PREFERS_FAST, annotations={PLUGIN: "NodeAfinity"})
    path = world.api.path("Pod", None, world.namespace)

    response = world.api.request("POST", path, manifest, dryRun="All")

    assert "'NodeAfinity' is not NodeAffinity or TaintToleration" in response.headers["Warning"]
    assert response.json()["spec"]["schedulingGates"] == [{"name": GATE}]
    world.wait_running(fan(world, "real"))
    assert {call.name for call in world.writes("pods") + world.writes("pods/status")} == {"real"}
    assert world.events("typo") == []


def test_reinvocation_adds_nothing_twice_and_yields_to_a_node_name(world):
    two_racks(world)
    enforce(world, **BOTH)

    def edit(pod):
        if pod["metadata"].get("name") == "pinned":
            return [{"op": "add", "path": "/spec/nodeName", "value": world.unique("plain")}]
        gates = [*pod["spec"].get("schedulingGates", []), {"name": OTHER_GATE}]
        return [{"op": "add", "path": "/spec/schedulingGates", "value": gates}]

    with later_webhook(world, edit) as seen:
        pinned = fan(world, "pinned")
        assert seen[-1]["spec"]["schedulingGates"] == [{"name": GATE}]
        web = world.deployment("web", spec=PREFERS_FAST)
        (replica,) = world.wait_for(lambda: world.pods(web))

    assert pinned.gates == []
    assert replica.gates == [GATE, OTHER_GATE]
    assert len(replica.spec["topologySpreadConstraints"]) == 1


def assert_only_reported(world, policy):
    (pod,) = world.wait_replicas(world.deployment("web", spec=PREFERS_FAST))

    assert world.wait_event(pod, "PlacementDryRun")["message"] == (
        f"PlacementPolicy {policy.name} would spread it over {RACK} "
        f"and nominate node {world.unique('fast')}"
    )
    assert POLICY not in pod.annotations
    assert "topologySpreadConstraints" not in pod.spec
    assert world.writes("pods") + world.writes("pods/status") == []


def test_a_dry_run_policy_reports_and_hides_no_enforced_policy(world):
    two_racks(world)
    wait_nodes_known(world)
    trial = world.placement_policy("trial", mode="DryRun", precedence=10, **BOTH)
    world.wait_for(lambda: world.get(trial).is_true("Ready"))
    assert_only_reported(world, trial)

    enforced = enforce(world, preferredFirst=["NodeAffinity"])
    pod = world.wait_running(fan(world, "steered"))

    assert pod.annotations[POLICY] == enforced.name
    assert nominations(world) == {"steered": "fast"}


def test_a_dry_run_operator_only_reports(world, operators):
    two_racks(world)
    policy = world.placement_policy(**BOTH)
    operators.start("--dry-run")
    world.wait_for(lambda: world.get(policy).condition("Ready").get("reason") == "DryRun")

    assert_only_reported(world, policy)


def test_the_status_says_when_no_webhook_is_served(world, operators):
    policy = world.placement_policy(**BOTH)

    operators.start(webhooks=False)

    ready = world.wait_for(lambda: world.get(policy).condition("Ready"))
    assert (ready["status"], ready["reason"]) == ("False", "NoWebhook")


def test_a_policy_is_ready_only_once_the_webhook_is_registered(world, operators, proxy):
    registration = proxy.on("POST|PATCH", "/mutatingwebhookconfigurations", hold=True)
    policy = world.placement_policy(**BOTH)
    operators.start(proxy=proxy)

    world.wait_for(lambda: world.get(policy).condition("Ready").get("reason") == "WebhookPending")
    registration.release()

    world.wait_for(lambda: world.get(policy).is_true("Ready"))

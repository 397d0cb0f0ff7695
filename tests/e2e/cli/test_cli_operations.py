"""`makeway pause`, `resume`, `doctor` and `cleanup`."""

import base64
from datetime import UTC, datetime, timedelta

import pytest

from makeway.kube.tls import pki
from makeway.sandbox.install import install_crds
from tests.harness.command_line import on
from tests.harness.explaining import explained

NOTICE = "makeway.dev/evict-at"
WEBHOOK_KINDS = ("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration")


def preemption_under_notice(world, **rule):
    """A held node and a victim with an hour's notice. Returns the victim and the preemptor."""
    world.node("a", gpus=1)
    victim = world.wait_running(world.pod("victim", priority=10, gpus=1))
    world.preemption_policy(protect=[{"match": 10, "notice": "1h", **rule}])
    urgent = world.pod("urgent", priority=1000, gpus=1)
    world.wait_for(lambda: world.holds() and NOTICE in world.get(victim).annotations)
    return victim, urgent


def webhooks(world):
    return [kind for kind in WEBHOOK_KINDS if world.get(kind, "makeway")]


def findings(world, result, *flags):
    checks = on(world, "doctor", "-o", "json", *flags).json["checks"]
    return [(check["check"], check["message"]) for check in checks if check["result"] == result]


def test_pause_abandons_a_preemption_and_resume_carries_on(world):
    victim, urgent = preemption_under_notice(world)
    try:
        first, again = on(world, "pause", "-o", "json"), on(world, "pause", "-o", "json")
        world.wait_preemption(urgent, "Abandoned")
        world.wait_no_holds()
        world.wait_for(lambda: NOTICE not in world.get(victim).annotations)
        world.annotate(victim, {"makeway.dev/ready-to-evict": "true"})
        answer = explained(world, urgent)

        assert (first.json["changed"], again.json["changed"], first.err) == (True, False, "")
        assert [reason["code"] for reason in answer["reasons"]] == ["Paused"]
        assert f"Once resumed, makeway would evict {world.namespace}/victim." in answer["notes"]
        assert world.evicted() == []
    finally:
        resumed = on(world, "resume")

    world.wait_running(urgent)
    assert world.evicted() == ["victim"]
    assert (resumed.out, on(world, "resume").out) == ("Resumed.\n", "makeway was not paused.\n")


def test_pausing_the_wrong_namespace_names_the_right_one(world):
    world.wait_for(lambda: on(world, "status", "-o", "json").json["leader"])

    ran = on(world, "-n", world.namespace, "pause")

    assert ran.status == 1
    assert f"no makeway Lease in namespace {world.namespace}" in ran.err
    assert "use -n makeway" in ran.err
    assert world.get("ConfigMap", "makeway-pause") is None


def test_pausing_where_no_operator_runs_says_so(bare_world):
    world = bare_world
    world.api.delete("Lease", "makeway", "makeway")

    ran, nowhere = on(world, "pause"), on(world, "pause", "-n", "no-such-namespace")

    assert ran.status == 0
    assert "found no makeway Lease in namespace makeway" in ran.err
    assert world.api.get("ConfigMap", "makeway-pause", "makeway")
    assert (nowhere.status, nowhere.out) == (1, "")
    assert "there is no namespace no-such-namespace" in nowhere.err


def test_doctor_passes_a_sound_install_and_finds_policy_mistakes(world):
    world.node("a", gpus=1)
    world.preemption_policy(protect=[{"guard": True}])
    world.placement_policy(preferredFirst=["NodeAffinity"])
    world.wait_for(lambda: len(webhooks(world)) == 2)

    sound = on(world, "doctor")
    assert (sound.status, sound.out.splitlines()[-1]) == (0, "0 failures, 0 warnings."), sound.out

    preempting = world.priority_class(5)
    wrong = world.preemption_policy("wrong", take_over=[preempting, "absent"])
    first, second = (message for _, message in findings(world, "fail"))
    assert f"takeOver class {preempting} is not `preemptionPolicy: Never`" in first
    assert "takeOver class absent does not exist" in second
    assert on(world, "doctor").status == 1
    ready = world.wait_for(lambda: world.get(wrong).condition("Ready"))
    assert ready["reason"] == "Warnings"
    assert "takeOver class absent does not exist" in ready["message"]


def test_doctor_finds_missing_rights(world):
    account = {"name": world.id, "namespace": "makeway"}
    world.create({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": account})

    ((check, message),) = findings(world, "fail", "--service-account", world.id)

    assert check == "rbac"
    assert f"makeway/{world.id} may not create events" in message


def test_doctor_finds_no_leader_no_guard_and_an_orphan_hold(bare_world):
    world = bare_world
    world.api.delete("Lease", "makeway", "makeway")
    world.preemption_policy(protect=[{"guard": True}])
    world.node("a", taints=[{"key": "makeway.dev/hold", "value": "x", "effect": "NoSchedule"}])
    world.pod("lost", gates=["makeway.dev/workload"], labels={"makeway.dev/workload": "gone"})

    assert [check for check, _ in findings(world, "fail")] == ["leader", "holds", "webhooks"]
    assert f"{world.namespace}/lost" in dict(findings(world, "warn"))["gates"]


def authority(years_ago=0):
    issued = datetime.now(UTC) - timedelta(days=365 * years_ago)
    return pki.renewed({}, {"127.0.0.1"}, issued)[pki.AUTHORITY]


def register(world, kind, bundle, *, failure_policy="Ignore", service=None):
    """With no rules, so that the API server never calls it."""
    target = {"service": service} if service else {"url": "https://127.0.0.1:1"}
    webhook = {
        "name": "test.makeway.dev",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "failurePolicy": failure_policy,
        "clientConfig": {**target, "caBundle": base64.b64encode(bundle).decode()},
    }
    head = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind}
    world.create({**head, "metadata": {"name": "makeway"}, "webhooks": [webhook]})


def webhook_faults(world):
    return [message for check, message in findings(world, "fail") if check == "webhooks"]


def test_doctor_finds_an_expired_authority_unless_a_good_one_is_beside_it(bare_world):
    expired, rotating = WEBHOOK_KINDS
    register(bare_world, expired, authority(years_ago=11))
    register(bare_world, rotating, authority(years_ago=11) + authority())

    assert webhook_faults(bare_world) == [f"{expired}: its caBundle has expired"]


def test_doctor_finds_a_webhook_that_fails_closed_or_has_no_authority(bare_world):
    world, (closed, bare) = bare_world, WEBHOOK_KINDS
    world.api.delete("Lease", "makeway", "makeway")
    register(world, closed, authority(), failure_policy="Fail")
    register(world, bare, b"")

    first, second = on(world, "doctor", "-o", "json").json["checks"][-2:]

    assert (first["result"], second["result"]) == ("fail", "fail")
    assert first["message"].startswith(f"{closed}: its failurePolicy is not Ignore")
    assert "makeway cleanup" in first["remedy"]
    assert second["message"] == f"{bare}: its caBundle holds no certificate"


def test_doctor_finds_a_service_with_no_ready_endpoint(bare_world):
    world, kind = bare_world, WEBHOOK_KINDS[0]
    register(world, kind, authority(), service={"namespace": world.namespace, "name": "hook"})
    fault = f"{kind}: Service {world.namespace}/hook has no ready endpoint"

    def endpoint(name, service, *readiness):
        world.create(
            {
                "apiVersion": "discovery.k8s.io/v1",
                "kind": "EndpointSlice",
                "metadata": {"name": name, "labels": {"kubernetes.io/service-name": service}},
                "addressType": "FQDN",
                "endpoints": [
                    {"addresses": ["hook.localhost"], "conditions": {"ready": ready}}
                    for ready in readiness
                ],
            }
        )

    assert webhook_faults(world) == [fault]
    endpoint("empty", "hook")
    endpoint("starting", "hook", False)
    endpoint("foreign", "other", True)
    assert webhook_faults(world) == [fault]
    endpoint("up", "hook", False, True)
    assert webhook_faults(world) == []


def test_cleanup_removes_what_a_killed_operator_left(world, operators):
    key = "status-taint.cluster-autoscaler.kubernetes.io/makeway"
    operator = operators.start("--hold-taint-key", key)
    world.node("a", gpus=1, taints=[{"key": "theirs", "effect": "PreferNoSchedule"}])
    victim = world.wait_running(world.pod("victim", priority=10, gpus=1))
    never = world.priority_class(1000, never=True)
    rule = {"match": 10, "notice": "1h", "guard": True}
    world.preemption_policy(take_over=[never], protect=[rule])
    world.workload("gang", 2)
    urgent = world.pod("urgent", priority=never, gpus=1)
    world.wait_for(lambda: world.holds(key) and NOTICE in world.get(victim).annotations)
    world.wait_for(lambda: len(webhooks(world)) == 2)
    rehearsal = on(world, "cleanup", "--dry-run")
    operator.kill()
    # As the operator does once the notice is over.
    world.patch(urgent, {"status": {"nominatedNodeName": victim.node}}, subresource="status")
    gated = world.pod("gated", gates=["makeway.dev/workload", "theirs", "makeway.dev/placement"])
    assert "an operator is still running" in rehearsal.err
    assert f"would remove hold {key} from Node {victim.node}" in rehearsal.out
    assert world.holds(key)
    world.api.delete("Lease", "makeway", "makeway")  # only the record now knows the hold's key

    ran = on(world, "cleanup")

    assert (ran.status, ran.err) == (0, "")
    assert [
        taint["key"]
        for taint in world.get("Node", victim.node).taints
        if "test" not in taint["key"]
    ] == ["theirs"]
    assert world.get(gated).gates == ["theirs"]
    assert NOTICE not in world.get(victim).annotations
    assert not world.get(urgent).at("status.nominatedNodeName")
    assert webhooks(world) == []
    (record,) = world.preemptions(urgent)
    assert (record.phase, record.at("status.victims.0.state")) == ("Abandoned", "Spared")
    assert world.evicted() == []
    assert on(world, "cleanup").out == "Nothing is left to clean up.\n"


@pytest.fixture
def crds_come_back(cluster, operators):
    yield
    install_crds(cluster.plane.client)


def test_once_uninstalled_a_pod_goes_and_its_device_is_freed(world, operators, crds_come_back):
    operator = operators.start()
    victim, urgent = preemption_under_notice(world, guard=True)
    operator.stop()
    crds = [c for c in world.list("CustomResourceDefinition") if c.spec["group"] == "makeway.dev"]
    for crd in crds:
        world.delete(crd)
    world.wait_gone(*crds)
    world.wait_for(
        lambda: world.api.request("GET", "/apis/makeway.dev/v1alpha1").status_code == 404
    )
    assert "crds" in dict(findings(world, "fail"))

    ran = on(world, "cleanup")
    world.delete(victim)

    assert (ran.status, ran.err) == (0, "")
    world.wait_gone(victim)
    world.wait_running(urgent)  # on the device that the victim had
    assert (world.holds(), webhooks(world)) == ({}, [])

"""`makeway pause`, `resume`, `doctor` and `cleanup`."""

import pytest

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
    world.preemption_policy("wrong", take_over=[preempting, "absent"])
    first, second = (message for _, message in findings(world, "fail"))
    assert f"takeOver class {preempting} is not `preemptionPolicy: Never`" in first
    assert "takeOver class absent does not exist" in second
    assert on(world, "doctor").status == 1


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
    assert "crds" in dict(findings(world, "fail"))

    ran = on(world, "cleanup")
    world.delete(victim)

    assert (ran.status, ran.err) == (0, "")
    world.wait_gone(victim)
    world.wait_running(urgent)  # on the device that the victim had
    assert (world.holds(), webhooks(world)) == ({}, [])

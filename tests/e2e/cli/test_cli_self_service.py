"""What a tenant can find out, and what everyone is told about the stock scheduler."""

import dataclasses
import time

import pytest

from makeway.model.units import format_time
from tests.e2e.cli.test_cli_explain import MANIFESTS
from tests.e2e.preemption_helpers import HIGH, LOW, apply_policy, budget, deleted_by_scheduler
from tests.harness.api import ApiError
from tests.harness.command_line import makeway, on
from tests.harness.explaining import explained


def viewer_of(world, namespace, tmp_path):
    """`makeway explain` for a user who has the role `view` in that namespace, and nothing else."""
    plane = world.cluster.plane
    access = dataclasses.replace(
        plane.access, token=plane.service_account_token(namespace, "default")
    )
    kubeconfig = access.write_kubeconfig(tmp_path / namespace)
    world.create(
        {
            "apiVersion": "rbac.authorization.k8s.io/v1",
            "kind": "RoleBinding",
            "metadata": {"name": "view", "namespace": namespace},
            "roleRef": {"kind": "ClusterRole", "name": "view"},
            "subjects": [{"kind": "ServiceAccount", "name": "default", "namespace": namespace}],
        }
    )
    return lambda *words: makeway("--kubeconfig", kubeconfig, "-n", namespace, "explain", *words)


def test_both_owners_get_events_and_each_tenant_an_answer_that_names_no_other(world, tmp_path):
    lab, prod = world.add_namespace("lab"), world.add_namespace("prod")
    researcher, engineer = (viewer_of(world, each, tmp_path) for each in (lab, prod))
    world.node(gpus=1)
    job = world.job("train", namespace=lab, priority=LOW, gpus=1)
    (victim,) = world.wait_replicas(job)
    policy = apply_policy(world)

    serve = world.deployment("serve", namespace=prod, priority=HIGH, gpus=1)
    world.wait_event(serve, "Preempting")
    world.wait_event(job, "Preempted", containing=victim.name)
    world.wait_replicas(serve)
    world.wait_gone(victim)
    world.patch(serve, {"spec": {"replicas": 2}})
    world.wait_event(serve, "PreemptionBlocked", containing="Priority:")

    answers = [researcher(target, "-ojson") for target in (victim.name, "job/train")]
    assert (answers[0].json["outcome"], answers[0].json["policy"]) == ("Evicted", policy.name)
    assert [each["pod"] for each in answers[1].json["evictions"]] == [victim.name]
    for ran in answers:
        assert (ran.err, prod in ran.out, "serve" in ran.out) == ("", False, False)
    waiting = engineer("deployment", "serve", "-ojson")
    assert [reason["code"] for reason in waiting.json["reasons"]] == ["Priority"]
    assert (waiting.err, lab in waiting.out, "train" in waiting.out) == ("", False, False)
    unplannable = researcher("-f", MANIFESTS / "examples" / "urgent-pod.yaml")
    assert (unplannable.err.count("\n"), "makeway-viewer" in unplannable.err) == (1, True)
    elsewhere = researcher("deploy/serve", "-n", prod)
    assert (elsewhere.status, elsewhere.out) == (1, "")
    assert elsewhere.err.endswith("name with -n a namespace that you may view\n")
    assert f"for Pod {prod}/serve-" in explained(world, "job/train", lab)["evictions"][0]["summary"]

    # A day later, the API server has dropped those Events, and the Job has been cleared away.
    world.delete(job)
    world.api.delete("Event", None, lab)
    record = world.wait_preemption()
    world.patch(record, {"status": {"finishedAt": format_time(time.time() - 86400)}})
    world.wait_event(job, "PreemptionRecorded")
    for target in (victim.name, "job/train"):
        assert f"under policy {policy.name} (Preemption {record.name})" in researcher(target).out


@pytest.mark.parametrize("resource", ["cpu", "nvidia.com/gpu"])
def test_without_guard_all_warn_and_the_scheduler_deletes_whom_explain_named(world, resource):
    def asking(amount):
        return {"cpu": amount} if resource == "cpu" else {"resources": {resource: amount}}

    world.node(**asking(4))
    world.wait_replicas(world.deployment("web", 4, priority=LOW, **asking(1)))
    budget(world, "web", min_available=3, allowed=1)
    manifest = world.pod_manifest("urgent", priority=HIGH, **asking(4))
    policy = apply_policy(world, protect=[{"strictBudget": True, "notice": "1h"}])
    warning = "without guard, the stock scheduler ignores strictBudget, notice"

    ready = world.wait_for(
        lambda: warning in (now := world.get(policy).condition("Ready"))["message"] and now
    )
    checks = on(world, "doctor", "-o", "json").json["checks"]
    answer = explained(world, manifest)
    world.wait_running(world.create(manifest))

    assert ready["reason"] == "Warnings"
    assert {check["result"] for check in checks if warning in check["message"]} == {"warn"}
    foretold = sorted(victim["name"] for victim in answer["schedulerVictims"])
    assert (foretold, len(foretold)) == (deleted_by_scheduler(world), 4)
    assert answer["summary"].endswith(f"breaks PodDisruptionBudget {world.namespace}/web.")
    world.wait_for(lambda: len(explained(world, "deployment/web")["evictions"]) == 4)


def test_a_duration_in_days_is_told_which_units_there_are(world):
    rule = {"minRuntime": "1d"}

    with pytest.raises(ApiError, match="24h") as refusal:
        world.preemption_policy(protect=[rule])

    assert "must not be negative" not in str(refusal.value)

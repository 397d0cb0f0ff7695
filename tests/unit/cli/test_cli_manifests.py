"""`makeway explain -f`, on the snapshot that test_cli_offline.py describes."""

import json
from pathlib import Path

import pytest
import yaml

from tests.harness.command_line import makeway

SNAPSHOT = Path(__file__).parent / "snapshots" / "version-1.json"


def template(gpus=2, priority="inference", resources=None, **spec):
    return {
        "metadata": {"labels": {"app": "new"}},
        "spec": {
            "priorityClassName": priority,
            "containers": [{"name": "main", "resources": resources}],
            "resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": f"gpu-{gpus}"}],
            **spec,
        },
    }


def manifest(api_version, kind, name="new", **fields):
    return {"apiVersion": api_version, "kind": kind, **fields, "metadata": {"name": name}}


def pod(name="new", **options):
    return manifest("v1", "Pod", name, **template(**options))


def policy(mode="Enforce", name="inference-first", **spec):
    spec = {"mode": mode, "preempt": {"for": {}, "from": {}}, **spec}
    return manifest("makeway.dev/v1alpha1", "PreemptionPolicy", name, spec=spec)


def explain(*manifests, flags=("-o", "json")):
    stdin = yaml.safe_dump_all(manifests).encode()
    return makeway("-n", "prod", "explain", "--snapshot", SNAPSHOT, "-f", "-", *flags, stdin=stdin)


def victims(ran):
    return sorted(victim["name"] for victim in ran.json["victims"])


def codes(ran):
    return [reason["code"] for reason in ran.json["reasons"]]


@pytest.mark.parametrize(
    "owner",
    [
        pod(),
        *(
            manifest("apps/v1", kind, spec={"template": template()})
            for kind in ("Deployment", "StatefulSet", "ReplicaSet")
        ),
        manifest("batch/v1", "Job", spec={"template": template()}),
        manifest("batch/v1", "CronJob", spec={"jobTemplate": {"spec": {"template": template()}}}),
    ],
    ids=lambda owner: owner["kind"],
)
def test_each_kind_that_makes_pods(owner):
    ran = explain(manifest("v1", "Service"), manifest("v1", "ConfigMap", "makeway-pause"), owner)

    assert (ran.json["subject"]["kind"], ran.json["subject"]["priority"]) == (owner["kind"], 1000)
    assert victims(ran) == ["train-a"]


@pytest.mark.parametrize(
    ("version", "request_"),
    [
        ("v1", {"exactly": {"deviceClassName": "gpu.example.com", "count": 3}}),
        ("v1beta1", {"deviceClassName": "gpu.example.com", "count": 3}),
    ],
)
def test_the_inputs_templates_classes_and_policies_count(version, request_):
    spec = {"spec": {"devices": {"requests": [{"name": "gpu", **request_}]}}}

    ran = explain(
        pod(gpus=3, priority=None),
        manifest(f"resource.k8s.io/{version}", "ResourceClaimTemplate", "gpu-3", spec=spec),
        manifest("scheduling.k8s.io/v1", "PriorityClass", value=5e2, globalDefault=True),
        policy(name="anyone"),
    )

    assert (ran.json["subject"]["priority"], ran.json["policy"]) == (500, "anyone")
    assert victims(ran) == ["sweep", "train-a"]


def test_a_stateful_sets_volume_claims_take_the_default_class():
    claims = [{"metadata": {"name": "data"}, "spec": {"accessModes": ["ReadWriteOnce"]}}]
    owner = manifest(
        "apps/v1", "StatefulSet", spec={"template": template(), "volumeClaimTemplates": claims}
    )
    storage = manifest(
        "storage.k8s.io/v1",
        "StorageClass",
        provisioner="disks.example.com",
        volumeBindingMode="WaitForFirstConsumer",
    )
    storage["metadata"]["annotations"] = {"storageclass.kubernetes.io/is-default-class": "true"}

    assert codes(explain(owner)) == ["VolumeUnavailable"]
    assert victims(explain(owner, storage)) == ["train-a"]


def test_a_dry_run_plan_is_shown_and_marked():
    ran = explain(pod(), policy("DryRun"))

    assert (victims(ran), ran.json["dryRun"]) == (["train-a"], True)
    assert "Preempt (dry run)" in explain(pod(), policy("DryRun"), flags=()).out


def test_a_dry_run_policy_does_not_change_an_enforced_plan():
    ran = explain(pod(), policy("DryRun", "trial", protect=[{"preemptible": False}]))

    assert (victims(ran), ran.json["dryRun"]) == (["train-a"], False)


@pytest.mark.parametrize(
    ("cpu", "outcome"), [(0.5, "Fits"), ("1e3", "Blocked"), (1e3, "Blocked"), (10**30, "Blocked")]
)
def test_limits_stand_in_for_requests(cpu, outcome):
    ran = explain(pod(resources={"limits": {"cpu": cpu}}, resourceClaims=None))

    assert ran.json["outcome"] == outcome


def test_an_exported_pod_is_explained_as_its_own_replacement():
    pods = json.loads(SNAPSHOT.read_text())["objects"]["pods"]
    exported = next(p for p in pods if p["metadata"]["name"] == "sweep")
    stdin = json.dumps({"apiVersion": "v1", "kind": "Pod", **exported}).encode()

    ran = makeway("explain", "-f", "-", "--snapshot", SNAPSHOT, "-o", "json", stdin=stdin)

    assert (ran.json["outcome"], ran.json["node"]) == ("Fits", "node-1")


def test_several_subjects_make_a_list():
    items = explain(pod("a"), pod("b", gpus=4)).json["items"]

    assert [item["outcome"] for item in items] == ["Preempt", "Blocked"]


def test_a_misspelt_field_is_pointed_out():
    notes = explain(pod(priority=None, priorityClassname="inference")).json["notes"]

    assert notes == [
        "spec.priorityClassname is not a known field, and was ignored. "
        "Did you mean priorityClassName?"
    ]


@pytest.mark.parametrize(
    ("manifests", "cause"),
    [
        ([], "the input holds no object"),
        ([manifest("v1", "Service")], "the input holds only Service"),
        ([manifest("v1", "Deployment")], "did you mean kind Deployment, with apiVersion apps/v1?"),
        ([pod(), manifest("resource.k8s.io/v1", "resourceclaim")], "did you mean kind Resource"),
        (
            [
                pod(),
                manifest(
                    "v1",
                    "PersistentVolumeClaim",
                    spec={"resources": {"requests": {"storage": "1GB"}}},
                ),
            ],
            "(PersistentVolumeClaim new): resources.requests.storage: '1GB' is not a quantity",
        ),
        ([pod("New ")], "metadata.name must be text of lower-case letters"),
        ([manifest("apps/v1", "Deployment")], "spec.template.spec is missing"),
        ([{**pod(), "metadata": {}}], "it has no metadata.name"),
        ([pod(priority="absent")], "line 1 (Pod new): PriorityClass absent is neither"),
        ([pod(preemptionPolicy="Never")], "the API server refuses"),
        ([pod(nodeName="node-1")], "`nodeName` bypasses the scheduler"),
        ([pod(containers=[])], "the pod has no containers"),
        (
            [pod(resources={"requests": {"memory": "2GB"}})],
            "container main: resources.requests.memory: '2GB' is not a quantity",
        ),
        ([pod(resources={"limits": {"cpu": -1}})], "resources.limits.cpu: -1 is negative"),
        (
            [manifest("batch/v1", "Job", spec={"template": template(nodeSelector={"gpu": True})})],
            "at `spec.template.spec.nodeSelector[...]`; put the value in quotes",
        ),
        ([pod(), policy("enforce")], "(PreemptionPolicy inference-first): Invalid enum value"),
        ([pod(), policy(protect=[{"notice": "5 min"}])], "'5 min' is not a duration"),
        ([{**pod(), "metadata": {"name": "a", "namespace": "ml"}}], "but -n names prod"),
    ],
)
def test_a_manifest_that_would_be_refused_is_one_line_with_the_cause(manifests, cause):
    ran = explain(*manifests)

    assert (ran.status, ran.out, ran.err.count("\n")) == (1, "", 1)
    assert cause in ran.err

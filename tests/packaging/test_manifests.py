"""The real API server accepts what we ship, and it does what its comments say."""

import re

import pytest
import yaml

from makeway.sandbox.install import read_objects
from tests.harness.api import ApiError
from tests.harness.audit import OPERATOR
from tests.harness.cluster import ROOT

MANIFESTS = ROOT / "manifests"
INSTALL_PAGE = ROOT / "docs" / "install.md"
INSTALL = read_objects([*(ROOT / "crds").glob("*.yaml"), *MANIFESTS.glob("*.yaml")])
(DEPLOYMENT,) = (obj for obj in INSTALL if obj["kind"] == "Deployment")
HOLD = {"key": "makeway.dev/hold", "operator": "Exists"}


def dry_run(kubectl, cluster, *arguments):
    strictly = ["--dry-run=server", "--validate=strict", "--warnings-as-errors", "-o", "name"]
    kubeconfig = f"--kubeconfig={cluster.plane.kubeconfig}"
    result = kubectl(kubeconfig, "apply", "--server-side", *strictly, *arguments)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout.splitlines()


def test_the_install_command_is_accepted_without_a_warning(cluster, kubectl):
    assert len(dry_run(kubectl, cluster, "-f", "crds", "-f", "manifests")) == len(INSTALL)


def test_every_example_is_accepted(cluster, make_world, kubectl):
    world = make_world(cluster)
    examples = read_objects((MANIFESTS / "examples").glob("*.yaml"))
    for obj in examples:
        if obj["kind"] == "PriorityClass":
            world.wait_class_admitted(world.create(obj).name)

    assert len(dry_run(kubectl, cluster, "-f", "manifests/examples")) == len(examples)


def test_kustomize_builds_the_same_install(kubectl):
    plain = list(yaml.safe_load_all(kubectl("kustomize", "manifests").stdout))

    assert sorted(plain, key=identity) == sorted(INSTALL, key=identity)


def test_the_kustomization_in_the_docs_changes_namespace_image_and_flags(kubectl, tmp_path):
    (overlay,) = re.findall(r"```yaml\n(namespace: .*?)```", INSTALL_PAGE.read_text(), re.DOTALL)
    (tmp_path / "makeway").symlink_to(ROOT)
    (tmp_path / "kustomization.yaml").write_text(overlay)

    text = kubectl("kustomize", tmp_path).stdout

    assert set(re.findall(r"^ +namespace: (\w+)$", text, re.MULTILINE)) == {"platform"}
    assert ("Namespace", "platform") in map(identity, yaml.safe_load_all(text))
    assert "--namespace" not in text  # the operator takes its pod's
    assert "image: example.com/you/makeway:" in text
    assert "- --max-evictions-per-minute=60\n" in text


def identity(obj):
    return obj["kind"], obj["metadata"]["name"]


def test_the_operators_pod_meets_the_restricted_security_level(cluster):
    spec = {**DEPLOYMENT["spec"]["template"]["spec"], "priorityClassName": None}
    metadata = {"name": "probe", "namespace": "makeway"}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}

    assert cluster.api.create(pod, dryRun="All").name == "probe"
    with pytest.raises(ApiError, match="restricted"):
        cluster.api.create({**pod, "spec": {**spec, "securityContext": {}}}, dryRun="All")


@pytest.mark.parametrize(
    "attributes",
    [
        {"verb": "get", "resource": "secrets", "namespace": "default"},
        {"verb": "get", "resource": "secrets", "namespace": "makeway", "name": "another"},
        {"verb": "create", "resource": "pods", "namespace": "default"},
        {"verb": "create", "resource": "pods", "subresource": "binding"},
        {"verb": "delete", "resource": "nodes"},
        {"verb": "delete", "resource": "configmaps", "namespace": "makeway"},
        {"verb": "patch", "resource": "resourceclaims", "group": "resource.k8s.io"},
        {"verb": "patch", "resource": "poddisruptionbudgets", "group": "policy"},
        {"verb": "patch", "resource": "preemptionpolicies", "group": "makeway.dev"},
    ],
    ids=lambda attributes: "-".join(attributes.values()),
)
def test_the_operator_may_not(cluster, attributes):
    def allowed(attributes):
        spec = {"user": OPERATOR, "resourceAttributes": attributes}
        review = {"apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview"}
        return cluster.api.create({**review, "metadata": {}, "spec": spec}).status["allowed"]

    assert allowed({"verb": "create", "resource": "pods", "subresource": "eviction"})
    assert not allowed(attributes)


def test_the_admission_policy_leaves_tolerating_the_hold_to_the_operator(bare_world):
    world = bare_world
    node = world.node()
    exempt = world.add_namespace("exempt", {"makeway.dev/may-tolerate-hold": "true"})
    waiter = world.wait_running(world.pod("waiter"))
    policy, binding = read_objects([MANIFESTS / "admission" / "hold-toleration.yaml"])
    world.create(policy)
    world.create(binding)

    def admits(toleration, **options):
        try:
            pod = world.pod_manifest("probe", tolerations=[toleration], **options)
            return bool(world.create(pod, dryRun="All"))
        except ApiError as error:
            assert "only makeway may" in error.message
            return False

    def add_toleration(**headers):
        patch = [{"op": "add", "path": "/spec/tolerations/-", "value": HOLD}]
        headers["Content-Type"] = "application/json-patch+json"
        return world.api.request("PATCH", world.api.path(waiter), patch, headers=headers)

    world.wait_for(lambda: not admits(HOLD))
    assert not admits({"operator": "Exists"})
    assert not admits({"operator": "Exists", "effect": "NoSchedule"})
    assert admits({"operator": "Exists", "effect": "NoExecute"})
    assert admits({"key": "example.com/other", "operator": "Exists"})
    assert admits(HOLD, namespace=exempt)
    assert add_toleration().status_code == 403
    assert add_toleration(**{"Impersonate-User": OPERATOR}).status_code == 200
    world.annotate(waiter, {"example.com/later": "edits are still allowed"})

    template = world.pod_template(labels={"app": "agent"}, tolerations=[{"operator": "Exists"}])
    spec = {"selector": {"matchLabels": {"app": "agent"}}, "template": template}
    head = {"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"name": "agent"}}
    world.create({**head, "spec": spec})
    assert [pod.node for pod in world.wait_replicas("agent", 1)] == [node.name]

    world.delete(binding)
    world.wait_for(lambda: admits(HOLD), "the API server to drop it, before the next test")

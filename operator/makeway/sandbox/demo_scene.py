"""What the demo puts in its cluster: two full GPU nodes, an urgent pod and a policy."""

from makeway.sandbox import marks, objects
from makeway.sandbox.client import Json

NAMESPACE = "default"
NODES, GPUS = 2, 4
REPLICAS = NODES * GPUS // 2  # of each of the two Deployments


def cluster() -> list[Json]:
    return [
        *objects.gpu_nodes(NODES, GPUS),
        objects.priority_class("batch", 100),
        objects.priority_class("inference", 1000),
        objects.claim_template("one-gpu", NAMESPACE, objects.claim_spec(1)),
        objects.claim_template("two-gpus", NAMESPACE, objects.claim_spec(2)),
    ]


def batch_work() -> list[Json]:
    budget = {"minAvailable": REPLICAS, "selector": {"matchLabels": {"app": "training"}}}
    return [
        _deployment("training"),
        _deployment("sweep"),
        _object("policy/v1", "PodDisruptionBudget", "training", budget),
    ]


def urgent_pod() -> Json:
    return _object("v1", "Pod", "urgent", _pod_spec("inference", "two-gpus"))


def policy() -> Json:
    preempt = {
        "for": {"priorityClassNames": ["inference"]},
        "from": {"priorityClassNames": ["batch"]},
    }
    spec = {"mode": "Enforce", "preempt": preempt}
    return _object("makeway.dev/v1alpha1", "PreemptionPolicy", "free-gpus", spec)


def _deployment(name: str) -> Json:
    metadata = {"labels": {"app": name}, "annotations": {marks.STOP_SECONDS: "1"}}
    spec = {
        "replicas": REPLICAS,
        "selector": {"matchLabels": {"app": name}},
        "template": {"metadata": metadata, "spec": _pod_spec("batch", "one-gpu")},
    }
    return _object("apps/v1", "Deployment", name, spec)


def _pod_spec(priority_class: str, claim_template: str) -> Json:
    resources = {"requests": {"cpu": "1"}, "claims": [{"name": "gpu"}]}
    return {
        "priorityClassName": priority_class,
        "resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": claim_template}],
        "containers": [{"name": "main", "image": "example.com/model", "resources": resources}],
    }


def _object(api_version: str, kind: str, name: str, spec: Json) -> Json:
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": spec}

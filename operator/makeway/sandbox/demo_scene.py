"""What the demo puts in its cluster: two GPU nodes, and the pods and policy of each scene."""

from makeway.model import keys
from makeway.sandbox import marks, objects
from makeway.sandbox.client import Json

NAMESPACE = "default"
NODES, GPUS = 2, 4
URGENT, JOB = "urgent", "fine-tune"
REPLICAS = NODES * GPUS // 2  # of each of the two Deployments


def cluster() -> list[Json]:
    return [
        *objects.gpu_nodes(NODES, GPUS),
        objects.priority_class("batch", 100),
        objects.priority_class("inference", 1000),
        objects.claim_template("one-gpu", NAMESPACE, objects.claim_spec(1)),
        objects.claim_template("two-gpus", NAMESPACE, objects.claim_spec(2)),
        objects.claim_template("whole-node", NAMESPACE, objects.claim_spec(GPUS)),
    ]


def batch_work() -> list[Json]:
    spec = _pod_spec("batch", "one-gpu")
    deployments = [_deployment(name, REPLICAS, spec) for name in ("training", "sweep")]
    return [*deployments, _budget("training", REPLICAS)]


def service() -> list[Json]:
    """Its replicas prefer to be apart, so each node gets one."""
    term = {"labelSelector": {"matchLabels": {"app": "chat"}}, "topologyKey": keys.HOSTNAME}
    apart = {
        "preferredDuringSchedulingIgnoredDuringExecution": [
            {"weight": 100, "podAffinityTerm": term}
        ]
    }
    spec = {**_pod_spec("inference", "one-gpu"), "affinity": {"podAntiAffinity": apart}}
    return [_deployment("chat", NODES, spec, start_seconds=1), _budget("chat", NODES)]


def job() -> Json:
    return _object("v1", "Pod", JOB, _pod_spec("batch", "whole-node"))


def relocate_policy() -> Json:
    spec = {"mode": "Enforce", "relocate": {"for": {}, "from": {}}}
    return _object("makeway.dev/v1alpha1", "PreemptionPolicy", "defragment", spec)


def urgent_pod() -> Json:
    return _object("v1", "Pod", URGENT, _pod_spec("inference", "two-gpus"))


def policy() -> Json:
    preempt = {
        "for": {"priorityClassNames": ["inference"]},
        "from": {"priorityClassNames": ["batch"]},
    }
    spec = {"mode": "Enforce", "preempt": preempt}
    return _object("makeway.dev/v1alpha1", "PreemptionPolicy", "free-gpus", spec)


def _budget(app: str, min_available: int) -> Json:
    spec = {"minAvailable": min_available, "selector": {"matchLabels": {"app": app}}}
    return _object("policy/v1", "PodDisruptionBudget", app, spec)


def _deployment(name: str, replicas: int, pod_spec: Json, start_seconds: int = 0) -> Json:
    timing = {marks.START_SECONDS: str(start_seconds), marks.STOP_SECONDS: "1"}
    metadata = {"labels": {"app": name}, "annotations": timing}
    spec = {
        "replicas": replicas,
        "selector": {"matchLabels": {"app": name}},
        "template": {"metadata": metadata, "spec": pod_spec},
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

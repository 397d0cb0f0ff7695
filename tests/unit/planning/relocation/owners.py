"""Builders for pods that can be moved, and for the policies that allow it."""

from makeway.model.deployments import Deployment
from makeway.model.owners import ReplicaSet, StatefulSet
from makeway.model.policies.preemption import PreemptionPolicy
from tests.unit.builders import build, pod


def relocate(name="moves", *, mode="Enforce", protect=(), **rule):
    """By default anyone is moved for anyone."""
    spec = {"mode": mode, "protect": list(protect), "relocate": {"for": {}, "from": {}, **rule}}
    return build(PreemptionPolicy, name, spec=spec)


def controller(kind, name):
    api_version = "batch/v1" if kind == "Job" else "apps/v1"
    owner = {"apiVersion": api_version, "kind": kind, "name": name, "uid": f"uid-{name}"}
    return {"ownerReferences": [{**owner, "controller": True}]}


def replica_set(deployment_name, template="a", replicas=1):
    selector = {"matchLabels": {"app": deployment_name, "pod-template-hash": template}}
    return build(
        ReplicaSet,
        f"{deployment_name}-{template}",
        metadata=controller("Deployment", deployment_name),
        spec={"selector": selector, "replicas": replicas},
    )


def deployment(name, *nodes, strategy=None, make=pod, **fields):
    """With a pod on each of the nodes: NAME-0 and so on."""
    spec = {"replicas": len(nodes), "strategy": strategy or {}}
    labels = {"app": name, "pod-template-hash": "a"}
    return [
        build(Deployment, name, spec=spec),
        replica_set(name, replicas=len(nodes)),
        *_pods(name, nodes, make, labels, controller("ReplicaSet", f"{name}-a"), fields),
    ]


def stateful_set(name, *nodes, make=pod, **fields):
    owner = controller("StatefulSet", name)
    return [build(StatefulSet, name), *_pods(name, nodes, make, {"app": name}, owner, fields)]


def _pods(name, nodes, make, labels, metadata, fields):
    for index, on in enumerate(nodes):
        made = make(f"{name}-{index}", on=on, labels=labels, metadata=metadata, **fields)
        yield from made if isinstance(made, list | tuple) else [made]


def actions(decided):
    assert decided.plan, decided
    return {v.pod.name: (v.action.value, v.to) for v in decided.plan.victims}

"""Keyword builders for the objects of a cluster view."""

import msgspec

from makeway.model.kinds import KIND_OF
from makeway.model.node import Node
from makeway.model.pod import Pod
from makeway.model.units import format_time

NOW = 1_800_000_000.0


def build(stored, name, namespace=None, *, metadata=None, **fields):
    """Any object, from fields spelled as in its manifest."""
    kind = KIND_OF[stored]
    namespace = (namespace or "default") if kind.namespaced else ""
    meta = {"name": name, "namespace": namespace, "uid": f"uid-{name}", **(metadata or {})}
    return kind.slim(msgspec.convert({"metadata": meta, **fields}, kind.manifest))


def node(name, *, cpu=4, memory="16Gi", labels=None, allocatable=None, ready=True, **spec):
    return build(
        Node,
        name,
        metadata={"labels": {"kubernetes.io/hostname": name, **(labels or {})}},
        spec=spec,
        status={
            "allocatable": {"cpu": cpu, "memory": memory, "pods": 110, **(allocatable or {})},
            "conditions": [{"type": "Ready", "status": str(ready)}],
        },
    )


def pod(
    name,
    *,
    on="",
    namespace="default",
    cpu=0,
    requests=None,
    priority=0,
    labels=None,
    age=3600,
    ready=True,
    metadata=None,
    status=None,
    **spec,
):
    """A pod that runs `on` a node, or else is Unschedulable. `spec` is spelled as in YAML."""
    since = format_time(NOW - age)
    if on:
        condition = {"type": "Ready", "status": str(ready)}
        state = {"phase": "Running", "startTime": since}
    else:
        condition = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
        state = {}
    container = {"name": "main", "resources": {"requests": {"cpu": cpu, **(requests or {})}}}
    return build(
        Pod,
        name,
        namespace,
        metadata={"labels": labels or {}, "creationTimestamp": since, **(metadata or {})},
        spec={"nodeName": on, "priority": priority, "containers": [container], **spec},
        status={
            **state,
            "conditions": [{**condition, "lastTransitionTime": since}],
            **(status or {}),
        },
    )

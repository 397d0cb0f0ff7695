"""Keyword builders for Workloads, makeway's and Kueue's, and for their pods."""

from collections import Counter

from makeway.model import keys
from makeway.model.kueue import KueueWorkload
from makeway.model.policies.taint import TaintPolicy
from makeway.model.units import format_time
from makeway.model.workloads import Workload
from tests.unit.builders import NOW, build, pod


def condition(type_, reason="", age=3600):
    since = format_time(NOW - age)
    return {"type": type_, "status": "True", "reason": reason or type_, "lastTransitionTime": since}


def workload(name, count=1, *, on=None, topology=None, sets=None, age=3600, status=None, **spec):
    """With `on`, a node for each member, it is admitted."""
    pod_sets = sets or [
        {"name": "main", "count": len(on or ()) or count, "topologyRequest": topology or {}}
    ]
    admitted = {}
    if on:
        nodes = [{"name": node, "count": n} for node, n in Counter(on).items()]
        admitted = {
            "admission": {
                "podSetAssignments": [{"name": "main", "count": len(on), "nodes": nodes}]
            },
            "conditions": [condition("Admitted")],
        }
    return build(
        Workload,
        name,
        metadata={"creationTimestamp": format_time(NOW - age)},
        spec={"podSets": pod_sets, **spec},
        status={**admitted, **(status or {})},
    )


def member(of, name, *, on="", pinned="", pod_set=None, labels=None, metadata=None, **fields):
    """A pod of the Workload named `of`: running `on` a node, `pinned` to one, or else gated."""
    labels = {keys.WORKLOAD_LABEL: of, **(labels or {})}
    if pod_set:
        labels[keys.POD_SET_LABEL] = pod_set
    metadata = metadata or {}
    if node := on or pinned:
        here = {"key": "metadata.name", "operator": "In", "values": [node]}
        required = {"nodeSelectorTerms": [{"matchFields": [here]}]}
        fields["affinity"] = {
            "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}
        }
        metadata = {"annotations": {keys.ADMITTED_BY: f"uid-{of}/0"}, **metadata}
    else:
        fields.setdefault("schedulingGates", [{"name": keys.WORKLOAD_GATE}])
        fields["status"] = {"conditions": []}
    return pod(name, on=on, labels=labels, metadata=metadata, **fields)


def waiting_gang(name, count, *, topology=None, age=3600, **fields):
    """A Workload and all of its members, at the gate."""
    members = [member(name, f"{name}-{index}", **fields) for index in range(count)]
    return [workload(name, count, topology=topology, age=age), *members]


def running_gang(name, *nodes, topology=None, **fields):
    """An admitted Workload and a member on each node."""
    members = [member(name, f"{name}-{i}", on=node, **fields) for i, node in enumerate(nodes)]
    return [workload(name, on=nodes, topology=topology), *members]


def kueue_workload(name, count, *, topology=None, owners=(), **status):
    """An admitted one. `topology` is its topologyAssignment."""
    assignment = {"name": "main", "count": count, "topologyAssignment": topology}
    return build(
        KueueWorkload,
        name,
        metadata={"ownerReferences": list(owners)},
        spec={"podSets": [{"name": "main", "count": count}]},
        status={
            "admission": {"podSetAssignments": [assignment]},
            "conditions": [condition("Admitted")],
            **status,
        },
    )


def on_hosts(*hosts):
    domains = [{"values": [host], "count": 1} for host in hosts]
    return {"levels": [keys.HOSTNAME], "domains": domains}


def kueue_pod(of, name, *, metadata=None, **fields):
    return pod(
        name, metadata={"annotations": {keys.KUEUE_WORKLOAD: of}, **(metadata or {})}, **fields
    )


def owned_by(kind, name):
    return {"kind": kind, "name": name, "uid": f"uid-{name}", "controller": True}


def stopping(seconds=30):
    """The metadata of a pod whose grace period ends in that many seconds."""
    return {"deletionTimestamp": format_time(NOW + seconds)}


def taint_policy(name="policy", *, mode="Enforce", **spec):
    return build(TaintPolicy, name, spec={"mode": mode, **spec})

"""Whether a namespace's ResourceQuotas have room for more pods."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress

from makeway.fit.dra.requests import entries_of
from makeway.fit.obstacle import Refused
from makeway.model.cluster import Cluster
from makeway.model.pod import Pod
from makeway.model.quotas import ResourceQuota
from makeway.model.selectors import Requirement
from makeway.model.units import resource_amount
from makeway.planning.relocation.replacements import predicted_replacement


def full_quota(cluster: Cluster, pods: Sequence[Pod]) -> str:
    """In words, a quota that has no room for a second copy of these pods of one namespace."""
    for quota, name, wanted, left in _demands(cluster, pods):
        if wanted > left:
            return f"ResourceQuota {quota} has too little {name} for a second copy"
    return ""


def exceeded_quota(cluster: Cluster, pod: Pod) -> str:
    """In words, a quota that would refuse the pod's replacement even after the pod has gone."""
    for quota, name, _, left in _demands(cluster, [pod]):
        if left < 0:
            return f"ResourceQuota {quota} is over its {name}, and would refuse the replacement"
    return ""


def _demands(cluster: Cluster, pods: Sequence[Pod]) -> Iterator[tuple[str, str, int, int]]:
    """Each quota and entry that the pods count to, with what they take and what is left."""
    for _, quota in sorted(cluster.in_namespace(ResourceQuota, pods[0].namespace).items()):
        wanted: Counter[str] = Counter()
        for pod in pods:
            if _in_scope(quota, pod):
                wanted.update(_usage(cluster, pod))
        for name, hard in sorted(quota.status.hard.items()):
            resource, used = _resource(name), quota.status.used.get(name, 0)
            with suppress(ValueError):
                left = resource_amount(resource, hard) - resource_amount(resource, used)
                if wanted[resource]:
                    yield quota.name, name, wanted[resource], left


def _resource(name: str) -> str:
    """Limits are not in the cache. They are at least the requests."""
    return (
        "pods" if name == "count/pods" else name.removeprefix("requests.").removeprefix("limits.")
    )


def _usage(cluster: Cluster, pod: Pod) -> Counter[str]:
    usage = Counter(pod.needs.requests)
    with suppress(Refused):
        for entry in entries_of(cluster, predicted_replacement(pod)):
            if entry.claim.uid:  # it exists, and is counted already
                continue
            usage["count/resourceclaims.resource.k8s.io"] += 1
            for request in entry.claim.spec.devices.requests:
                if exact := request.exactly:
                    name = f"{exact.device_class_name}.deviceclass.resource.k8s.io/devices"
                    usage[name] += exact.count
    return usage


def _in_scope(quota: ResourceQuota, pod: Pod) -> bool:
    best_effort = pod.needs.requests.keys().isdisjoint(("cpu", "memory"))
    scopes = {"BestEffort" if best_effort else "NotBestEffort": "", "NotTerminating": ""}
    if pod.priority_class:
        scopes["PriorityClass"] = pod.priority_class
    return all(scope in scopes for scope in quota.spec.scopes) and all(
        Requirement(each.scope_name, each.operator, each.values).matches(scopes)
        for each in quota.spec.scope_selector.match_expressions
    )

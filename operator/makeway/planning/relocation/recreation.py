"""Whether a pod's controller would create it again, if it were evicted first."""

from makeway.model.cluster import Cluster
from makeway.model.meta import find_condition, is_true
from makeway.model.owners import Job, Owner, ReplicaSet, StatefulSet
from makeway.model.pod import Pod
from makeway.planning.relocation.quotas import exceeded_quota
from makeway.planning.relocation.second_copy import find_owner

_NO_MORE_PODS = ("Complete", "SuccessCriteriaMet", "Failed", "FailureTarget", "Suspended")


def why_not_recreated(cluster: Cluster, pod: Pod) -> str:
    """Empty if nothing is known to stand in the way."""
    owner = find_owner(cluster, pod.namespace, pod.controller)
    if owner is None:
        return "its controller has gone"
    if starts_no_more_pods(owner):
        return f"Job {owner.name} starts no more pods"
    if cause := creation_failure(owner):
        return f"ReplicaSet {owner.name} cannot create pods: {cause}"
    if isinstance(owner, StatefulSet) and (first := _unready_predecessor(cluster, owner, pod)):
        return f"StatefulSet {owner.name} would wait for {first} to be Ready"
    return exceeded_quota(cluster, pod)


def starts_no_more_pods(owner: Owner) -> bool:
    """A Job without `completions` starts none once any of its pods has succeeded."""
    if not isinstance(owner, Job):
        return False
    if owner.spec.completions is None and owner.status.succeeded:
        return True
    return any(is_true(owner.status.conditions, each) for each in _NO_MORE_PODS)


def creation_failure(owner: Owner | None) -> str:
    conditions = owner.status.conditions if isinstance(owner, ReplicaSet) else ()
    failure = find_condition(conditions, "ReplicaFailure")
    return (failure.message or "no cause is given") if failure and failure.status == "True" else ""


def _unready_predecessor(cluster: Cluster, owner: StatefulSet, pod: Pod) -> str:
    """Names differ only in the ordinal, so the shorter name has the lower one."""
    siblings = cluster.indexed(Pod, ("controller", owner.uid)).values()
    unready = ((len(p.name), p.name) for p in siblings if p.terminating or not p.ready)
    first = min(unready, default=None)
    return first[1] if first and first < (len(pod.name), pod.name) else ""

"""What the sources of gangs share in working out who is a member."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from makeway.model.cluster import Cluster
from makeway.model.conditions import stamped, with_condition
from makeway.model.gangs.gang import GangSet
from makeway.model.kueue import KueueWorkload
from makeway.model.meta import epoch, find_condition, key_of
from makeway.model.owners import Job
from makeway.model.pod import Pod
from makeway.model.workloads import ADMITTED, EVICTED, PodSet, Workload


def by_pod_set(specs: Sequence[PodSet], pods: Iterable[Pod], label: str) -> dict[str, list[Pod]]:
    groups = defaultdict(list)
    for pod in pods:
        groups[specs[0].name if len(specs) == 1 else pod.labels.get(label, "")].append(pod)
    return groups


def live_outside(sets: Iterable[GangSet], pods: Iterable[Pod]) -> list[Pod]:
    members = {pod.key for pod_set in sets for pod in pod_set.members}
    return [pod for pod in pods if is_live(pod) and pod.key not in members]


def admitted_since(workload: Workload | KueueWorkload) -> float:
    condition = find_condition(workload.status.conditions, ADMITTED)
    return (epoch(condition.last_transition_time) if condition else None) or 0.0


def job_of(cluster: Cluster, pod: Pod) -> Job | None:
    owner = pod.controller
    if owner is None or owner.kind != "Job":
        return None
    job = cluster.get(Job, key_of(pod.namespace, owner.name))
    return job if job and job.uid == owner.uid else None


def is_live(pod: Pod) -> bool:
    return not (pod.terminating or pod.finished)


def seniority(pod: Pod) -> tuple[float, str]:
    return pod.created, pod.name


def evicted_condition(
    workload: Workload | KueueWorkload, reason: str, message: str, now: float
) -> dict[str, Any]:
    """A status patch that sets the Evicted condition, which both kinds of Workload have."""
    generation = workload.metadata.generation
    conditions = with_condition(
        workload.status.conditions, EVICTED, True, reason, message, generation
    )
    return {"conditions": stamped(conditions, now)}

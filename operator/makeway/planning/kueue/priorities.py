"""Kueue's WorkloadPriorityClasses, which count only under `--kueue-priority=workload`."""

from makeway.model.cluster import Cluster
from makeway.model.kueue import PRIORITY_CLASS_LABEL, KueueWorkload, WorkloadPriorityClass
from makeway.model.pod import Pod

IGNORED_CLASSES = (
    "Kueue Workloads have WorkloadPriorityClasses, and without --kueue-priority=workload"
    " makeway ranks them by the priority of their pods"
)


def as_ranked(cluster: Cluster, pod: Pod, owner_labels: object) -> Pod:
    """A pod that is yet to be created, with the rank that its Workload would give it."""
    labels = owner_labels if isinstance(owner_labels, dict) else {}
    if not (cluster.ranking and (name := labels.get(PRIORITY_CLASS_LABEL))):
        return pod
    if (found := cluster.get(WorkloadPriorityClass, str(name))) is None:
        raise ValueError(f"there is no WorkloadPriorityClass {name}")
    return pod.ranked(found.value)


def ignores_priority_classes(cluster: Cluster) -> bool:
    return not cluster.ranking and bool(cluster.indexed(KueueWorkload, "workload-priority-class"))

"""Gangs that Kueue admits. Kueue also stops their pods, when asked to."""

from collections.abc import Iterable
from typing import Any

from makeway.model import keys
from makeway.model.cluster import Cluster
from makeway.model.gangs.gang import Gang, GangAdapter, GangSet
from makeway.model.gangs.members import (
    admitted_since,
    by_pod_set,
    evicted_condition,
    is_live,
    job_of,
    live_outside,
    seniority,
)
from makeway.model.kueue import KueueWorkload
from makeway.model.meta import Object, epoch, is_true, key_of
from makeway.model.node import Node
from makeway.model.owners import Job
from makeway.model.pod import Pod
from makeway.model.workloads import ADMITTED, EVICTED


class KueueAdapter(GangAdapter):
    """Evicting the members would count as failures of their Job, so Kueue is asked to stop them.

    It requeues a Workload that was evicted for `Preempted` or `NodeFailures`.
    """

    name = "kueue"
    kind = KueueWorkload
    admitter = "Kueue"
    stops_its_own_pods = True

    def source_of(self, cluster: Cluster, pod: Pod) -> KueueWorkload | None:
        return kueue_workload_of(cluster, pod)

    def gang(self, cluster: Cluster, source: Object) -> Gang:
        assert isinstance(source, KueueWorkload)
        return _kueue_gang(self, cluster, source)

    def assigned_to(self, cluster: Cluster, node: Node) -> Iterable[Object]:
        host = node.labels.get(keys.HOSTNAME, node.name)
        return cluster.indexed(KueueWorkload, ("host", host)).values()

    def nodes_unsafe_to_hold(self, cluster: Cluster, but: str) -> set[str]:
        """Kueue takes a taint for a node failure where a Workload is assigned, with no live pod."""
        unsafe: set[str] = set()
        for workload in cluster.indexed(KueueWorkload, "topology-aware").values():
            if workload.uid != but:
                live = {pod.node for pod in _kueue_pods(cluster, workload) if is_live(pod)}
                for nodes in _kueue_assignment(cluster, workload).values():
                    unsafe.update(nodes.keys() - live)
        return unsafe

    def is_active(self, source: Object) -> bool:
        return isinstance(source, KueueWorkload) and source.active

    def size(self, source: Object) -> int:
        assert isinstance(source, KueueWorkload)
        return sum(pod_set.count for pod_set in source.spec.pod_sets)

    def priority(self, cluster: Cluster, source: Object) -> int:
        pods = cluster.indexed(Pod, ("kueue-workload", source.namespace, source.name))
        return next((pod.priority for pod in pods.values()), 0)

    def stop_patch(self, gang: Gang, reason: str, message: str, now: float) -> dict[str, Any]:
        assert isinstance(gang.source, KueueWorkload)
        return evicted_condition(gang.source, reason, message, now)


def kueue_workload_of(cluster: Cluster, pod: Pod) -> KueueWorkload | None:
    """By the pod's annotation, or else by an owner that the two share."""
    if not cluster.all(KueueWorkload):
        return None
    if name := pod.annotations.get(keys.KUEUE_WORKLOAD):
        return cluster.get(KueueWorkload, key_of(pod.namespace, name))
    owners = [pod.uid]
    if owner := pod.controller:
        owners.append(owner.uid)
        job = job_of(cluster, pod)
        if job and job.metadata.controller:
            owners.append(job.metadata.controller.uid)
    found = (
        workload
        for uid in owners
        for workload in cluster.indexed(KueueWorkload, ("owner", pod.namespace, uid)).values()
    )
    return min(found, key=lambda w: (not w.assignments, w.finished, w.name), default=None)


def _kueue_gang(adapter: GangAdapter, cluster: Cluster, workload: KueueWorkload) -> Gang:
    status = workload.status
    pods = sorted(_kueue_pods(cluster, workload), key=lambda pod: (not pod.node, *seniority(pod)))
    by_set = by_pod_set(workload.spec.pod_sets, pods, keys.KUEUE_POD_SET)
    admitted = {a.name: a.count for a in workload.assignments if a.count is not None}
    reclaimed = {entry.name: entry.count for entry in status.reclaimable_pods}
    # No set has a topology: Kueue has chosen the domain, and put it in the node selectors.
    sets = []
    for spec in workload.spec.pod_sets:
        count = admitted.get(spec.name, spec.count)
        members = tuple(filter(is_live, by_set[spec.name]))[:count]
        sets.append(
            GangSet(
                name=spec.name,
                count=max(min(count, spec.count - reclaimed.get(spec.name, 0)), len(members)),
                members=members,
                former=tuple(pod for pod in by_set[spec.name] if not is_live(pod)),
            )
        )
    running = bool(workload.assignments) and is_true(status.conditions, ADMITTED)
    return Gang(
        adapter=adapter,
        source=workload,
        replacing_nodes=bool(status.unhealthy_nodes),
        sets=tuple(sets),
        active=workload.active,
        admitted_at=admitted_since(workload) if running else None,
        evicting=is_true(status.conditions, EVICTED) and (running or any(s.members for s in sets)),
        assignment=_kueue_assignment(cluster, workload),
        requeue_at=epoch(status.requeue_state.requeue_at) if status.requeue_state else None,
        outsiders=tuple(live_outside(sets, pods)),
    )


def _kueue_pods(cluster: Cluster, workload: KueueWorkload) -> list[Pod]:
    namespace = workload.namespace
    found = dict(cluster.indexed(Pod, ("kueue-workload", namespace, workload.name)))
    for owner in workload.metadata.owner_references:
        if owner.kind == "Pod":
            if pod := cluster.pod(key_of(namespace, owner.name), owner.uid):
                found[pod.key] = pod
            continue
        owned = cluster.indexed(Pod, ("controller", owner.uid))
        if owner.kind == "Job" and owner.controller:
            found = {}  # A Job's Workload has no pods but the Job's, whatever others claim.
        elif not owned:
            for job in cluster.in_namespace(Job, namespace).values():
                if job.metadata.controller and job.metadata.controller.uid == owner.uid:
                    found.update(cluster.indexed(Pod, ("controller", job.uid)))
        found.update(owned)
    return [
        pod
        for pod in found.values()
        if pod.namespace == namespace
        and not pod.belongs_to_node
        and (kueue_workload_of(cluster, pod) or workload).uid == workload.uid
    ]


def _kueue_assignment(cluster: Cluster, workload: KueueWorkload) -> dict[str, dict[str, int]]:
    return {
        entry.name: {_node_name(cluster, host): n for host, n in topology.hosts().items()}
        for entry in workload.assignments
        if (topology := entry.topology_assignment)
    }


def _node_name(cluster: Cluster, hostname: str) -> str:
    """Kueue names a node by its hostname label, which need not be its name."""
    return min(cluster.indexed(Node, ("hostname", hostname)), default=hostname)

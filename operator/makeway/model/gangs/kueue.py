"""Gangs that Kueue admits. Kueue also stops their pods, when asked to."""

from collections.abc import Iterable
from typing import Any

from makeway.model import keys
from makeway.model.cluster import Cluster, GangPriorities
from makeway.model.gangs.gang import Gang, GangAdapter, GangSet
from makeway.model.gangs.kueue_keep_out import outlives_its_pods, stop_and_keep_out
from makeway.model.gangs.members import (
    admitted_since,
    by_pod_set,
    is_live,
    job_of,
    live_outside,
    seniority,
)
from makeway.model.kueue import KueueAssignment, KueueWorkload, ResourceFlavor
from makeway.model.meta import Object, OwnerReference, epoch, is_true, key_of
from makeway.model.node import Node
from makeway.model.owners import Job
from makeway.model.pod import Pod
from makeway.model.selectors import Taint, tolerated
from makeway.model.settings import Settings
from makeway.model.workloads import ADMITTED, EVICTED


class KueueAdapter(GangAdapter):
    """Evicting the members would count as failures of their Job, so Kueue is asked to stop them.

    It requeues a Workload that was evicted for `Preempted` or `NodeFailures`, at its `requeueAt`.
    """

    name = "kueue"
    kind = KueueWorkload
    admitter = "Kueue"
    stops_its_own_pods = True

    def source_of(self, cluster: Cluster, pod: Pod) -> KueueWorkload | None:
        return kueue_workload_of(cluster, pod)

    def may_claim(self, pod: Pod, key: str) -> bool:
        if name := pod.annotations.get(keys.KUEUE_WORKLOAD):
            return key == key_of(pod.namespace, name)
        return keys.KUEUE_POD_SET in pod.labels and key.startswith(f"{pod.namespace}/")

    def gang(self, cluster: Cluster, source: Object) -> Gang:
        assert isinstance(source, KueueWorkload)
        return _kueue_gang(self, cluster, source)

    def assigned_to(self, cluster: Cluster, node: Node) -> Iterable[Object]:
        return cluster.indexed(KueueWorkload, ("host", _hostname(cluster, node.name))).values()

    def fails_under(self, cluster: Cluster, source: Object, taint: Taint, node: str = "") -> bool:
        """Under a taint that it does not tolerate, a topology-aware Workload loses the node.

        Kueue acts once no pod of it runs there, and fails its pods that wait for the node at once.
        """
        assert isinstance(source, KueueWorkload)
        if is_true(source.status.conditions, EVICTED):
            return False
        host = _hostname(cluster, node)
        return any(
            not _tolerates(cluster, source, assignment, taint)
            for assignment in source.assignments
            if (topology := assignment.topology_assignment)
            and (not node or host in topology.hosts())
        )

    def stays_out(self, gang: Gang) -> bool:
        assert isinstance(gang.source, KueueWorkload)
        return outlives_its_pods(gang.source)

    def as_owner(self, source: Object) -> OwnerReference:
        """The Job or the like, since Kueue gives that a new Workload when it is resized."""
        assert isinstance(source, KueueWorkload)
        job = source.metadata.controller
        return job if job and outlives_its_pods(source) else super().as_owner(source)

    def is_active(self, source: Object) -> bool:
        return isinstance(source, KueueWorkload) and source.active

    def size(self, source: Object) -> int:
        assert isinstance(source, KueueWorkload)
        return sum(pod_set.count for pod_set in source.spec.pod_sets)

    def priority(self, cluster: Cluster, source: Object) -> int:
        pods = cluster.indexed(Pod, ("kueue-workload", source.namespace, source.name))
        return next((pod.priority for pod in pods.values()), 0)

    def stop_patch(self, gang: Gang, reason: str, message: str, now: float) -> dict[str, Any]:
        return stop_and_keep_out(gang, reason, message, now)


class WorkloadRanking:
    """`--kueue-priority=workload`: a pod ranks by the priority of its Kueue Workload."""

    kind = KueueWorkload

    def priority_of(self, cluster: Cluster, pod: Pod) -> int | None:
        if not pod.uid and pod.unranked_priority is not None:
            return pod.priority  # it is only imagined, and was ranked then
        workload = kueue_workload_of(cluster, pod)
        if workload is None or workload.finished or not _may_own(workload, pod):
            return None
        return workload.spec.priority

    def pods_to_rank(self, cluster: Cluster, old: Any, new: Any) -> Iterable[Pod]:
        if old and new and _standing(old) == _standing(new):
            return ()
        return _pods_near(cluster, new or old)


def ranking_for(settings: Settings) -> GangPriorities | None:
    return _BY_WORKLOAD if settings.kueue_priority == "workload" else None


_BY_WORKLOAD = WorkloadRanking()


def _standing(workload: KueueWorkload) -> object:
    return workload.uid, workload.spec.priority, workload.finished, bool(workload.assignments)


def kueue_workload_of(cluster: Cluster, pod: Pod) -> KueueWorkload | None:
    """By the pod's annotation, or else by an owner that the two share.

    A Job that is resized gets a new Workload, while its pods go on naming the first.
    """
    if not cluster.all(KueueWorkload):
        return None
    name = pod.annotations.get(keys.KUEUE_WORKLOAD)
    named = cluster.get(KueueWorkload, key_of(pod.namespace, name)) if name else None
    if named and _is_current(cluster, named):
        return named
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
    return min(
        found, key=lambda w: (not _is_current(cluster, w), not w.assignments, w.name), default=named
    )


def _is_current(cluster: Cluster, workload: KueueWorkload) -> bool:
    """Kueue admits a resized Job's next Workload a moment before it finishes the last."""
    successors = cluster.indexed(KueueWorkload, ("replaces", workload.namespace, workload.key))
    return not (workload.finished or successors)


def _kueue_gang(adapter: GangAdapter, cluster: Cluster, workload: KueueWorkload) -> Gang:
    status = workload.status
    pods = sorted(_kueue_pods(cluster, workload), key=lambda pod: (not pod.node, *seniority(pod)))
    by_set = by_pod_set(workload.spec.pod_sets, pods, keys.KUEUE_POD_SET)
    admitted = {a.name: a.count for a in workload.assignments if a.count is not None}
    # No set has a topology: Kueue has chosen the domain, and put it in the node selectors.
    sets = []
    for spec in workload.spec.pod_sets:
        count = admitted.get(spec.name, spec.count)
        members = tuple(filter(is_live, by_set[spec.name]))[:count]
        sets.append(
            GangSet(
                name=spec.name,
                count=max(min(count, workload.unfinished_pods(spec)), len(members)),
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
    return [
        pod
        for pod in _pods_near(cluster, workload)
        if _may_own(workload, pod)
        and (kueue_workload_of(cluster, pod) or workload).uid == workload.uid
    ]


def _may_own(workload: KueueWorkload, pod: Pod) -> bool:
    """A Job's Workload has no pods but the Job's, whatever others claim."""
    owner = workload.metadata.controller
    if owner and owner.kind == "Job" and not (pod.controller and pod.controller.uid == owner.uid):
        return False
    return pod.namespace == workload.namespace and not pod.belongs_to_node


def _pods_near(cluster: Cluster, workload: KueueWorkload) -> Iterable[Pod]:
    """Those that name the Workload, or share an owner with it."""
    namespace = workload.namespace
    found = dict(cluster.indexed(Pod, ("kueue-workload", namespace, workload.name)))
    for owner in workload.metadata.owner_references:
        if owner.kind == "Pod":
            if pod := cluster.pod(key_of(namespace, owner.name), owner.uid):
                found[pod.key] = pod
            continue
        owned = cluster.indexed(Pod, ("controller", owner.uid))
        if not owned and owner.kind != "Job":
            for job in cluster.in_namespace(Job, namespace).values():
                if job.metadata.controller and job.metadata.controller.uid == owner.uid:
                    found.update(cluster.indexed(Pod, ("controller", job.uid)))
        found.update(owned)
    return found.values()


def _tolerates(
    cluster: Cluster, workload: KueueWorkload, assignment: KueueAssignment, taint: Taint
) -> bool:
    """As Kueue sees it: by the template and the flavors, and not by what a webhook gave a pod."""
    specs = workload.spec.pod_sets
    template = next((spec.template for spec in specs if spec.name == assignment.name), None)
    if template and tolerated(taint, template.spec.tolerations):
        return True
    flavors = [cluster.get(ResourceFlavor, name) for name in set(assignment.flavors.values())]
    if flavors and all(flavors):
        return any(flavor and tolerated(taint, flavor.spec.tolerations) for flavor in flavors)
    # Flavors that cannot be read still show in the pods.
    pods = by_pod_set(specs, _kueue_pods(cluster, workload), keys.KUEUE_POD_SET)[assignment.name]
    live = [pod for pod in pods if is_live(pod)]
    return bool(live) and all(tolerated(taint, pod.needs.tolerations) for pod in live)


def _kueue_assignment(cluster: Cluster, workload: KueueWorkload) -> dict[str, dict[str, int]]:
    return {
        entry.name: {_node_name(cluster, host): n for host, n in topology.hosts().items()}
        for entry in workload.assignments
        if (topology := entry.topology_assignment)
    }


def _hostname(cluster: Cluster, name: str) -> str:
    node = cluster.nodes.get(name)
    return node.labels.get(keys.HOSTNAME, name) if node else name


def _node_name(cluster: Cluster, hostname: str) -> str:
    """Kueue names a node by its hostname label, which need not be its name."""
    return min(cluster.indexed(Node, ("hostname", hostname)), default=hostname)

"""One model of a gang, behind makeway's Workload and Kueue's.

A label or an annotation only asks for membership. A member is in the Workload's namespace and
within its pod set's count; in makeway's Workload it is also at the gate, or came through it.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

import msgspec

from makeway.model import keys
from makeway.model.cluster import Cluster
from makeway.model.kueue import KueueWorkload
from makeway.model.meta import epoch, find_condition, is_true, key_of
from makeway.model.node import Node
from makeway.model.owners import Job
from makeway.model.pins import node_of
from makeway.model.pod import Pod
from makeway.model.workloads import ADMITTED, EVICTED, PodSet, Workload

_REPLACING_CONTROLLERS = ("ReplicaSet", "StatefulSet", "ReplicationController")
_JOB_ENDS = ("Complete", "SuccessCriteriaMet", "Failed", "FailureTarget")


class Place(msgspec.Struct, frozen=True):
    """Room for one member in the assignment of a makeway Workload."""

    pod_set: str
    node: str
    pod: Pod | None = None
    """The member that is pinned or bound there."""


class GangSet(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    count: int
    """How many members it needs now: the Workload's count, less those whose work is done."""
    members: tuple[Pod, ...]
    """Its pods that are neither terminating nor finished: `count` at most."""
    required: str = ""
    """The node label whose value all members must share."""
    preferred: str = ""
    places: tuple[Place, ...] = ()
    former: tuple[Pod, ...] = ()
    """Its pods that are terminating or finished."""

    @property
    def gated(self) -> tuple[Pod, ...]:
        return tuple(pod for pod in self.members if keys.WORKLOAD_GATE in pod.gates)


class Gang(msgspec.Struct, frozen=True, kw_only=True):
    source: Workload | KueueWorkload
    sets: tuple[GangSet, ...]
    active: bool
    """Whether it is meant to run: not deactivated, finished or being deleted."""
    admitted_at: float | None
    """When the current admission began. None while it has none."""
    evicting: bool
    """Whether it has been told to stop, and members are still to go."""
    assignment: dict[str, dict[str, int]]
    """Members by pod set and node. Empty for a Kueue Workload without a topology assignment."""
    requeue_at: float | None = None
    """After an eviction, it is not admitted again before this."""
    strays: tuple[Pod, ...] = ()
    """Pods that it let through the gate, and whose place has since been moved."""
    outsiders: tuple[Pod, ...] = ()
    """Live pods that name the Workload, and are not members."""

    @property
    def kueue(self) -> bool:
        return isinstance(self.source, KueueWorkload)

    @property
    def members(self) -> tuple[Pod, ...]:
        return tuple(pod for pod_set in self.sets for pod in pod_set.members)

    @property
    def pods_to_evict(self) -> tuple[Pod, ...]:
        """The pods that have to go if it stops. Those still at the gate can stay there."""
        return (*(p for p in self.members if keys.WORKLOAD_GATE not in p.gates), *self.strays)

    @property
    def places(self) -> tuple[Place, ...]:
        return tuple(place for pod_set in self.sets for place in pod_set.places)

    @property
    def complete(self) -> bool:
        """Whether every member exists."""
        return bool(self.members) and all(len(s.members) >= s.count for s in self.sets)

    @property
    def priority(self) -> int:
        """That of its lowest member, at which it is admitted and preempts."""
        return min((pod.priority for pod in self.members), default=0)


def gang_from(cluster: Cluster, source: Workload | KueueWorkload) -> Gang:
    """The gang of a Workload, with its members as the cluster has them now."""
    if isinstance(source, KueueWorkload):
        return _kueue_gang(cluster, source)
    return _own_gang(cluster, source)


def workload_of(cluster: Cluster, pod: Pod) -> Workload | KueueWorkload | None:
    """The Workload that a pod says it belongs to. Cheap: it does not list members."""
    name = pod.labels.get(keys.WORKLOAD_LABEL)
    own = cluster.get(Workload, key_of(pod.namespace, name)) if name else None
    return own or kueue_workload_of(cluster, pod)


def kueue_workload_of(cluster: Cluster, pod: Pod) -> KueueWorkload | None:
    """By the pod's annotation, or else by an owner that the two share."""
    if not cluster.all(KueueWorkload):
        return None
    if name := pod.annotations.get(keys.KUEUE_WORKLOAD):
        return cluster.get(KueueWorkload, key_of(pod.namespace, name))
    owners = [pod.uid]
    if owner := pod.controller:
        owners.append(owner.uid)
        job = _job_of(cluster, pod)
        if job and job.metadata.controller:
            owners.append(job.metadata.controller.uid)
    found = (
        workload
        for uid in owners
        for workload in cluster.indexed(KueueWorkload, ("owner", pod.namespace, uid)).values()
    )
    return min(found, key=lambda w: (not w.assignments, w.finished, w.name), default=None)


def nodes_unsafe_to_hold(cluster: Cluster, but: str = "") -> set[str]:
    """Nodes that a Kueue topology assignment names, with no live pod of that Workload on them.

    Kueue takes a taint on such a node for its failure, and evicts the Workload whole. The
    Workload with the UID `but` is left out.
    """
    unsafe: set[str] = set()
    for workload in cluster.indexed(KueueWorkload, "topology-aware").values():
        if workload.uid != but:
            live = {pod.node for pod in _kueue_pods(cluster, workload) if _live(pod)}
            for nodes in _kueue_assignment(cluster, workload).values():
                unsafe.update(nodes.keys() - live)
    return unsafe


def _own_gang(cluster: Cluster, workload: Workload) -> Gang:
    status, stamp = workload.status, workload.stamp
    assignment = {
        entry.name: {node.name: node.count for node in entry.nodes}
        for entry in (status.admission.pod_set_assignments if status.admission else ())
    }
    labelled = cluster.indexed(Pod, ("workload", workload.namespace, workload.name)).values()
    pods = sorted((pod for pod in labelled if not pod.belongs_to_node), key=_seniority)
    by_set = _by_set(workload.spec.pod_sets, pods, keys.POD_SET_LABEL)
    sets = tuple(
        _own_set(cluster, pod_set, by_set[pod_set.name], assignment.get(pod_set.name), stamp)
        for pod_set in workload.spec.pod_sets
    )
    others = _live_outside(sets, pods)
    # A pod whose pod-set label was edited is in no set, and must not be evicted as a stray.
    placed = {key for s in sets for key in (pod.key for pod in by_set[s.name])}
    strays = {
        pod.key: pod
        for pod in others
        if status.admission and pod.key in placed and _came_through(pod, stamp)
    }
    return Gang(
        source=workload,
        sets=sets,
        active=workload.active,
        admitted_at=_admitted_at(workload) if status.admission else None,
        evicting=status.admission is not None and is_true(status.conditions, EVICTED),
        assignment=assignment,
        requeue_at=epoch(status.requeue_state.requeue_at) if status.requeue_state else None,
        strays=tuple(strays.values()),
        outsiders=tuple(pod for pod in others if pod.key not in strays),
    )


def _own_set(
    cluster: Cluster, spec: PodSet, pods: Sequence[Pod], nodes: Mapping[str, int] | None, stamp: str
) -> GangSet:
    through = [pod for pod in pods if _came_through(pod, stamp)]
    room = Counter(nodes or {})
    places = []
    for pod in filter(_live, through):
        if room[node := node_of(pod)] > 0:
            room[node] -= 1
            places.append(Place(spec.name, node, pod))
    members = [place.pod for place in places if place.pod]
    gated = [pod for pod in pods if _live(pod) and keys.WORKLOAD_GATE in pod.gates]
    # A gang that was readmitted with some of its work done has fewer places than its count.
    size = spec.count if nodes is None else sum(nodes.values())
    members += gated[: size - len(members)]
    needed = min(size, spec.count - _work_done(cluster, (*through, *gated)))
    places += [Place(spec.name, node) for node in room.elements()]
    return GangSet(
        name=spec.name,
        count=max(needed, len(members)),
        members=tuple(members),
        required=spec.topology_request.required,
        preferred=spec.topology_request.preferred,
        places=tuple(places),
        former=tuple(pod for pod in through if not _live(pod)),
    )


def _work_done(cluster: Cluster, pods: Iterable[Pod]) -> int:
    """How many of a set's pods have ended, and will not be replaced."""
    done = 0
    jobs: dict[str, Job] = {}
    succeeded: Counter[str] = Counter()
    for pod in pods:
        # A pod that is being deleted may exit cleanly without having done its work.
        ended = pod.finished and not pod.terminating
        if job := _job_of(cluster, pod):
            jobs[job.uid] = job
            succeeded[job.uid] += ended and pod.phase == "Succeeded"
        elif pod.controller is None:
            done += ended
        elif pod.controller.kind not in _REPLACING_CONTROLLERS:
            done += ended and pod.phase == "Succeeded"
    return done + sum(_idle_slots(job, succeeded[uid]) for uid, job in jobs.items())


def _idle_slots(job: Job, succeeded: int) -> int:
    """How far below its full width a Job runs from now on."""
    succeeded = max(succeeded, job.status.succeeded)
    completions = job.spec.parallelism if job.spec.completions is None else job.spec.completions
    width = min(job.spec.parallelism, completions)
    if any(is_true(job.status.conditions, end) for end in _JOB_ENDS):
        return width
    return width - min(width, max(completions - succeeded, 0))


def _kueue_gang(cluster: Cluster, workload: KueueWorkload) -> Gang:
    status = workload.status
    pods = sorted(_kueue_pods(cluster, workload), key=lambda pod: (not pod.node, *_seniority(pod)))
    by_set = _by_set(workload.spec.pod_sets, pods, keys.KUEUE_POD_SET)
    admitted = {a.name: a.count for a in workload.assignments if a.count is not None}
    reclaimed = {entry.name: entry.count for entry in status.reclaimable_pods}
    sets = []
    for spec in workload.spec.pod_sets:
        count = admitted.get(spec.name, spec.count)
        members = tuple(filter(_live, by_set[spec.name]))[:count]
        sets.append(
            GangSet(
                name=spec.name,
                count=max(min(count, spec.count - reclaimed.get(spec.name, 0)), len(members)),
                members=members,
                required=spec.topology_request.required,
                preferred=spec.topology_request.preferred,
                former=tuple(pod for pod in by_set[spec.name] if not _live(pod)),
            )
        )
    running = bool(workload.assignments) and is_true(status.conditions, ADMITTED)
    return Gang(
        source=workload,
        sets=tuple(sets),
        active=workload.active,
        admitted_at=_admitted_at(workload) if running else None,
        evicting=is_true(status.conditions, EVICTED) and (running or any(s.members for s in sets)),
        assignment=_kueue_assignment(cluster, workload),
        requeue_at=epoch(status.requeue_state.requeue_at) if status.requeue_state else None,
        outsiders=tuple(_live_outside(sets, pods)),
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


def _by_set(specs: Sequence[PodSet], pods: Iterable[Pod], label: str) -> dict[str, list[Pod]]:
    groups = defaultdict(list)
    for pod in pods:
        groups[specs[0].name if len(specs) == 1 else pod.labels.get(label, "")].append(pod)
    return groups


def _live_outside(sets: Iterable[GangSet], pods: Iterable[Pod]) -> list[Pod]:
    members = {pod.key for pod_set in sets for pod in pod_set.members}
    return [pod for pod in pods if _live(pod) and pod.key not in members]


def _admitted_at(workload: Workload | KueueWorkload) -> float:
    condition = find_condition(workload.status.conditions, ADMITTED)
    return (epoch(condition.last_transition_time) if condition else None) or 0.0


def _job_of(cluster: Cluster, pod: Pod) -> Job | None:
    owner = pod.controller
    if owner is None or owner.kind != "Job":
        return None
    job = cluster.get(Job, key_of(pod.namespace, owner.name))
    return job if job and job.uid == owner.uid else None


def _came_through(pod: Pod, stamp: str) -> bool:
    return pod.annotations.get(keys.ADMITTED_BY) == stamp and keys.WORKLOAD_GATE not in pod.gates


def _live(pod: Pod) -> bool:
    return not (pod.terminating or pod.finished)


def _seniority(pod: Pod) -> tuple[float, str]:
    return pod.created, pod.name

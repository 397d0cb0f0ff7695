"""Gangs that makeway's own Workload declares, and that makeway admits.

A label only asks for membership. A member is in the Workload's namespace, within its pod set's
count, and either at the gate or came through it.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence, Set
from typing import Any

from makeway.model import keys
from makeway.model.cluster import Cluster
from makeway.model.gangs.gang import Gang, GangAdapter, GangSet, Place, member_index
from makeway.model.gangs.members import (
    admitted_since,
    evicted_condition,
    is_live,
    job_of,
    live_outside,
    seniority,
)
from makeway.model.gangs.owner_sizes import idle_slots
from makeway.model.meta import Object, epoch, is_true, key_of
from makeway.model.node import Node
from makeway.model.owners import Job
from makeway.model.pins import node_of
from makeway.model.pod import Pod
from makeway.model.workloads import EVICTED, PodSet, PodSetAssignment, Workload

_REPLACING_CONTROLLERS = ("ReplicaSet", "StatefulSet", "ReplicationController")
_POD_SET_LABELS = (
    "jobset.sigs.k8s.io/replicatedjob-name",
    "training.kubeflow.org/replica-type",
    "training.kubeflow.org/job-role",
    "ray.io/group",
    "ray.io/node-type",
    "volcano.sh/task-spec",
    "app.kubernetes.io/component",
)
_WORKER_INDEX = "leaderworkerset.sigs.k8s.io/worker-index"


def pod_set_of(pod: Pod, names: Set[str]) -> str:
    """The pod set that a pod names, by makeway's label or else by its framework's. May be ""."""
    if len(names) == 1:
        return next(iter(names))
    labels = pod.labels
    if keys.POD_SET_LABEL in labels:
        return labels[keys.POD_SET_LABEL] if labels[keys.POD_SET_LABEL] in names else ""
    values = [labels[label].lower() for label in _POD_SET_LABELS if label in labels]
    if _WORKER_INDEX in labels:
        values.insert(0, "leader" if labels[_WORKER_INDEX] == "0" else "worker")
    return next((value for value in values if value in names), "")


class WorkloadAdapter(GangAdapter):
    name = "workload"
    kind = Workload
    admitter = "makeway"
    admitted_by_makeway = True

    def source_of(self, cluster: Cluster, pod: Pod) -> Workload | None:
        name = pod.labels.get(keys.WORKLOAD_LABEL)
        return cluster.get(Workload, key_of(pod.namespace, name)) if name else None

    def may_claim(self, pod: Pod, key: str) -> bool:
        return key == key_of(pod.namespace, pod.labels.get(keys.WORKLOAD_LABEL, ""))

    def gang(self, cluster: Cluster, source: Object) -> Gang:
        assert isinstance(source, Workload)
        return _own_gang(self, cluster, source)

    def assigned_to(self, cluster: Cluster, node: Node) -> Iterable[Object]:
        return cluster.indexed(Workload, ("node", node.name)).values()

    def is_active(self, source: Object) -> bool:
        return isinstance(source, Workload) and source.active

    def size(self, source: Object) -> int:
        assert isinstance(source, Workload)
        return sum(pod_set.count for pod_set in source.spec.pod_sets)

    def priority(self, cluster: Cluster, source: Object) -> int:
        pods = cluster.indexed(Pod, ("workload", source.namespace, source.name))
        return next((pod.priority for pod in pods.values()), 0)

    def resume_patch(self, gang: Gang) -> dict[str, Any]:
        assert isinstance(gang.source, Workload)
        return {"conditions": gang.source.status.conditions}

    def stop_patch(self, gang: Gang, reason: str, message: str, now: float) -> dict[str, Any]:
        assert isinstance(gang.source, Workload)
        return evicted_condition(gang.source, reason, message, now)


def _own_gang(adapter: GangAdapter, cluster: Cluster, workload: Workload) -> Gang:
    status, stamp = workload.status, workload.stamp
    admission = status.admission
    entries = {entry.name: entry for entry in (admission.pod_set_assignments if admission else ())}
    assignment = {name: {n.name: n.count for n in entry.nodes} for name, entry in entries.items()}
    leaving = set(admission.leaving if admission else ())
    labelled = cluster.indexed(Pod, ("workload", workload.namespace, workload.name)).values()
    pods = sorted((pod for pod in labelled if not pod.belongs_to_node), key=seniority)
    names, by_set = {pod_set.name for pod_set in workload.spec.pod_sets}, defaultdict(list)
    for pod in pods:
        by_set[pod_set_of(pod, names)].append(pod)
    sets = tuple(
        _own_set(cluster, pod_set, by_set[pod_set.name], entries.get(pod_set.name), stamp, leaving)
        for pod_set in workload.spec.pod_sets
    )
    others = live_outside(sets, pods)
    # A pod whose pod-set label was edited is in no set, and must not be evicted as a stray.
    placed = {key for s in sets for key in (pod.key for pod in by_set[s.name])}
    strays = {
        pod.key: pod
        for pod in others
        if status.admission and pod.key in placed and _came_through(pod, stamp)
    }
    return Gang(
        adapter=adapter,
        source=workload,
        sets=sets,
        active=workload.active,
        admitted_at=admitted_since(workload) if status.admission else None,
        evicting=status.admission is not None and is_true(status.conditions, EVICTED),
        assignment=assignment,
        requeue_at=epoch(status.requeue_state.requeue_at) if status.requeue_state else None,
        strays=tuple(strays.values()),
        outsiders=tuple(pod for pod in others if pod.key not in strays),
    )


def _own_set(
    cluster: Cluster,
    spec: PodSet,
    pods: Sequence[Pod],
    entry: PodSetAssignment | None,
    stamp: str,
    leaving: Set[str],
) -> GangSet:
    through = [pod for pod in pods if _came_through(pod, stamp)]
    room = Counter({node.name: node.count for node in entry.nodes} if entry else {})
    # A gang that was readmitted with some of its work done has fewer places than its count.
    size = room.total() + entry.released if entry and not spec.min_count else spec.count
    places = []
    for pod in filter(is_live, through):
        if pod.uid not in leaving and room[node := node_of(pod)] > 0:
            room[node] -= 1
            places.append(Place(spec.name, node, pod))
    members = [place.pod for place in places if place.pod]
    gated = [pod for pod in pods if is_live(pod) and keys.WORKLOAD_GATE in pod.gates]
    if spec.min_count:
        gated.sort(key=member_index)
    members += gated[: max(size - len(members), 0)]
    done = _work_done(cluster, (*through, *gated))
    # The owner of an elastic set may never have made more pods than the minimum.
    needed = 0 if spec.min_count and done >= spec.min_count else min(size, spec.count - done)
    places += [Place(spec.name, node) for node in room.elements()]
    return GangSet(
        name=spec.name,
        count=max(needed, len(members)),
        min_count=max(spec.min_count - done, 1) if spec.min_count else None,
        members=tuple(members),
        required=spec.topology_request.required,
        preferred=spec.topology_request.preferred,
        places=tuple(places),
        former=tuple(pod for pod in through if not is_live(pod)),
    )


def _work_done(cluster: Cluster, pods: Iterable[Pod]) -> int:
    """How many of a set's pods have ended, and will not be replaced."""
    done = 0
    jobs: dict[str, Job] = {}
    succeeded: Counter[str] = Counter()
    for pod in pods:
        # A pod that is being deleted may exit cleanly without having done its work.
        ended = pod.finished and not pod.terminating
        if job := job_of(cluster, pod):
            jobs[job.uid] = job
            succeeded[job.uid] += ended and pod.phase == "Succeeded"
        elif pod.controller is None:
            done += ended
        elif pod.controller.kind not in _REPLACING_CONTROLLERS:
            done += ended and pod.phase == "Succeeded"
    return done + sum(idle_slots(job, succeeded[uid]) for uid, job in jobs.items())


def _came_through(pod: Pod, stamp: str) -> bool:
    return pod.annotations.get(keys.ADMITTED_BY) == stamp and keys.WORKLOAD_GATE not in pod.gates

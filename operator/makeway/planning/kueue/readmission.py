"""When a Workload that makeway has stopped may go back into its queue."""

from collections.abc import Iterable, Sequence
from contextlib import suppress

from msgspec.structs import replace

from makeway.fit.obstacle import Exhausted, Refused
from makeway.model.cluster import Cluster
from makeway.model.core import PriorityClass
from makeway.model.gangs.gang import Gang, GangSet
from makeway.model.gangs.kueue_keep_out import PREEMPTED, recorded_runs
from makeway.model.gangs.kueue_last_run import LastRun
from makeway.model.gangs.registry import current_gang, gang_from
from makeway.model.kueue import KEPT_OUT, KueuePodSet, KueueWorkload, ResourceFlavor
from makeway.model.meta import epoch, find_condition, is_true
from makeway.model.pod import Pod, slim_pod
from makeway.model.podspec import PodManifest
from makeway.model.policies.taint import TaintPolicy
from makeway.model.preemption import Preemption
from makeway.model.reservations import PodAssignment
from makeway.model.workloads import EVICTED
from makeway.planning.gangs.admission import place_gang, step_limit_for
from makeway.planning.gangs.minimum import members_short
from makeway.planning.preemption.planner import decide
from makeway.planning.snapshot import Snapshot, world_with


def awaits_preemptor(workload: KueueWorkload) -> bool:
    """Whether it is kept out for a preemption, and not for a lost node."""
    condition = find_condition(workload.status.conditions, KEPT_OUT)
    return condition is not None and condition.reason == PREEMPTED


def requeue_time(workload: KueueWorkload) -> float:
    state = workload.status.requeue_state
    return (state and epoch(state.requeue_at)) or 0.0


def needless_keep_out(cluster: Cluster, workload: KueueWorkload, now: float) -> str:
    """Why it is no longer to be kept out, whatever room there is. Empty if it still is."""
    return _cause_is_over(cluster, workload, now) if workload.active else "it is not active"


def successor_to_stop(
    cluster: Cluster, workload: KueueWorkload, now: float
) -> KueueWorkload | None:
    """While a Job waits to grow, Kueue answers a stop by going over to the larger Workload.

    The pods then run on, without quota, until that one is stopped too.
    """
    if not (workload.replaced and workload.status.admission):
        return None
    if _cause_is_over(cluster, workload, now):
        return None
    running = (each for each in _of_its_job(cluster, workload) if each.active)
    return next((each for each in running if not is_true(each.status.conditions, EVICTED)), None)


def _of_its_job(cluster: Cluster, workload: KueueWorkload) -> Iterable[KueueWorkload]:
    if (job := workload.metadata.controller) is None:
        return (workload,)
    return cluster.indexed(KueueWorkload, ("owner", workload.namespace, job.uid)).values()


def _cause_is_over(cluster: Cluster, workload: KueueWorkload, now: float) -> str:
    if cluster.paused:
        return "makeway is paused"
    if not is_true(workload.status.conditions, EVICTED) or requeue_time(workload) <= now:
        return "its requeueAt has passed, or was removed"
    if not awaits_preemptor(workload):
        enforced = any(p.spec.mode == "Enforce" for p in cluster.all(TaintPolicy).values())
        return "" if enforced else "no TaintPolicy is enforced"
    victims = (v for r in cluster.indexed(Preemption, "open").values() for v in r.status.victims)
    names = {each.name for each in _of_its_job(cluster, workload)}
    if any(v.namespace == workload.namespace and v.workload in names for v in victims):
        return ""
    return "the preemption has ended"


def is_on_its_way(cluster: Cluster, workload: KueueWorkload) -> bool:
    """For one that has been let in: whether its pods have yet to take their room."""
    gang = current_gang(cluster, workload)
    if gang is None or not gang.active:
        return False
    return gang.admitted_at is None or gang.evicting or bool(members_short(gang))


def room_for(
    snapshot: Snapshot, workload: KueueWorkload, ahead: Sequence[KueueWorkload] = ()
) -> str:
    """Why Kueue's admitting it would now be of use. Empty if some pod would be left waiting.

    Those `ahead` are on their way in, and are given as they were while they were kept out.
    """
    cluster = snapshot.cluster
    stopped = gang_from(cluster, workload)
    snapshot = replace(snapshot, cluster=world_with(cluster, stopped.members))
    for other in ahead:
        snapshot = _with_room_taken(snapshot, other)
    try:
        gang = _as_readmitted(snapshot, workload, stopped)
        if not gang.members or _fits(snapshot, gang, ()):
            return "all its pods would fit"
        if _scheduler_preempts_for(gang) and _fits(snapshot, gang, _lower(cluster, gang)):
            return "all its pods would fit once the scheduler has preempted for them"
    except (Refused, Exhausted, ValueError):
        return "whether its pods would fit cannot be predicted"
    return "all its pods would fit after a preemption" if decide(snapshot, gang).plan else ""


def _with_room_taken(snapshot: Snapshot, workload: KueueWorkload) -> Snapshot:
    present = gang_from(snapshot.cluster, workload)
    with suppress(Refused, Exhausted, ValueError):
        gang = _as_readmitted(snapshot, workload, present)
        if places := _places(snapshot, gang, present.members):
            gone = [*snapshot.leaving(), *present.members]
            return replace(snapshot, cluster=world_with(snapshot.cluster, gone, places))
    return snapshot


def _fits(snapshot: Snapshot, gang: Gang, gone: Sequence[Pod]) -> bool:
    return _places(snapshot, gang, gone) is not None


def _places(snapshot: Snapshot, gang: Gang, gone: Sequence[Pod]) -> Sequence[PodAssignment] | None:
    world = world_with(snapshot.cluster, [*snapshot.leaving(), *gone], snapshot.assignments())
    return place_gang(world, gang, step_limit_for(gang))


def _scheduler_preempts_for(gang: Gang) -> bool:
    return not any(pod.never_preempts or pod.needs.claims for pod in gang.members)


def _lower(cluster: Cluster, gang: Gang) -> list[Pod]:
    priority = min(pod.scheduler_priority for pod in gang.members)
    occupants = (pod for state in cluster.states.values() for pod in state.pods.values())
    return [pod for pod in occupants if pod.scheduler_priority < priority]


def _as_readmitted(snapshot: Snapshot, workload: KueueWorkload, stopped: Gang) -> Gang:
    """Its pods as they would be created on the same flavors, which Kueue would choose again."""
    runs, sets = recorded_runs(workload), []
    for pod_set in workload.spec.pod_sets:
        run, count = runs.get(pod_set.name, LastRun()), workload.unfinished_pods(pod_set)
        pod = _pod_of(snapshot.cluster, workload, pod_set, run)
        members = tuple(
            replace(pod, key=f"{pod.key}-{index}", name=f"{pod.name}-{index}")
            for index in range(count if run.count is None else min(count, run.count))
        )
        required = pod_set.topology_request.required
        sets.append(
            GangSet(name=pod_set.name, count=len(members), members=members, required=required)
        )
    return Gang(
        adapter=stopped.adapter,
        source=workload,
        sets=tuple(sets),
        active=True,
        admitted_at=snapshot.now,
        evicting=False,
        assignment={},
    )


def _pod_of(cluster: Cluster, workload: KueueWorkload, pod_set: KueuePodSet, run: LastRun) -> Pod:
    if pod_set.template is None:
        raise ValueError("no template")
    spec = replace(pod_set.template.spec, scheduling_gates=(), node_name="")
    for flavor in filter(None, (cluster.get(ResourceFlavor, name) for name in run.flavors)):
        spec = replace(
            spec,
            node_selector=spec.node_selector | flavor.spec.node_labels,
            tolerations=spec.tolerations + flavor.spec.tolerations,
        )
    classes = cluster.all(PriorityClass)
    default = next((each for each in classes.values() if each.global_default), None)
    if named := classes.get(spec.priority_class_name, default):
        policy = named.preemption_policy
        spec = replace(
            spec, priority=named.value, priority_class_name=named.name, preemption_policy=policy
        )
    name = f"{workload.name}:{pod_set.name}"  # no real pod can have such a name
    metadata = replace(pod_set.template.metadata, name=name, namespace=workload.namespace, uid="")
    metadata = replace(metadata, labels=metadata.labels | run.labels)
    pod = slim_pod(PodManifest(metadata=metadata, spec=spec))
    needs = replace(
        pod.needs,
        tolerations=pod.needs.tolerations + run.tolerations,
        affinity=run.affinity or pod.needs.affinity,
        anti_affinity=run.anti_affinity or pod.needs.anti_affinity,
        volumes=() if run.own_volumes else pod.needs.volumes,
    )
    pod = replace(pod, needs=needs)
    return pod.ranked(workload.spec.priority) if cluster.ranking else pod

"""Whether a waiting Workload may start, and where its members would go."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from makeway.fit.dra import claim_fault
from makeway.fit.obstacle import Exhausted, Refused, StepLimit
from makeway.model import keys
from makeway.model.cluster import Cluster
from makeway.model.gangs.gang import Gang
from makeway.model.gangs.registry import gang_from
from makeway.model.gangs.workload import pod_set_of
from makeway.model.pod import Pod
from makeway.model.preemption import Preemption
from makeway.model.reasons import Code, Reason
from makeway.model.reservations import PodAssignment, Reservation
from makeway.model.units import format_time
from makeway.model.workloads import Workload
from makeway.planning.gangs.assignment import assign_all, assign_first_fit
from makeway.planning.gangs.minimum import has_minimum
from makeway.planning.gangs.search import PodSetRequest, requests_of
from makeway.planning.gangs.unfilled_slots import reservation_for, workload_owner
from makeway.planning.snapshot import Snapshot, world_with

_BASE_STEPS = 300_000
_STEPS_PER_MEMBER = 1_000


def place_gang(world: Cluster, gang: Gang, steps: StepLimit) -> tuple[PodAssignment, ...] | None:
    """Assignments for all the members that have no node. May raise Refused or Exhausted.

    `world` is left as it was.
    """
    return assign_all(world, requests_of(world, gang), steps)


def keep_to_freed_nodes(
    cluster: Cluster, gang: Gang, requests: Iterable[PodSetRequest]
) -> list[PodSetRequest]:
    """Once the gang's open Preemption has evicted, its members go only to the nodes of that plan.

    Nothing holds any other room. A waiting pod may bind there first, and by then the room that the
    victims gave up has been released.
    """
    for record in cluster.indexed(Preemption, ("preemptor", gang.source.uid)).values():
        status = record.status
        if record.open and not status.stalled_at and any(v.removed for v in status.victims):
            nodes = {node.name for node in status.nodes if node.name in cluster.nodes}
            return [replace(request, within=nodes) for request in requests]
    return list(requests)


def admitted_reservations(cluster: Cluster) -> dict[str, Reservation]:
    """The room that admitted Workloads are yet to take, by owner."""
    return {
        workload_owner(workload.uid): reservation
        for workload in cluster.indexed(Workload, "admitted").values()
        if (reservation := reservation_for(gang_from(cluster, workload)))
    }


def step_limit_for(gang: Gang) -> StepLimit:
    return StepLimit(_BASE_STEPS + _STEPS_PER_MEMBER * sum(pod_set.count for pod_set in gang.sets))


def other_gate(pod: Pod) -> str:
    """A gate that someone else has to remove. Its pod could keep a node reserved for good."""
    return next((g for g in pod.gates if g not in (keys.WORKLOAD_GATE, keys.PLACEMENT_GATE)), "")


def hindrance(gang: Gang, now: float) -> tuple[str, str] | None:
    """The reason and message, if a waiting gang is not to be considered whatever room there is."""
    if not gang.active:
        return "Inactive", "spec.active is false"
    if gang.requeue_at is not None and now < gang.requeue_at:
        return "Backoff", f"it was evicted, and is requeued at {format_time(gang.requeue_at)}"
    if not has_minimum(gang):
        exist = sum(min(len(pod_set.members), pod_set.minimum) for pod_set in gang.sets)
        wanted = sum(pod_set.minimum for pod_set in gang.sets)
        return "Incomplete", f"{exist} of {wanted} members exist{_hint(gang, now)}"
    needed = (pod for pod_set in gang.sets for pod in pod_set.members[: pod_set.minimum])
    if gate := next(filter(None, map(other_gate, needed)), ""):
        return "Gated", f"scheduling gate {gate} holds a member back"
    return None


def missing_claim(cluster: Cluster, pods: Sequence[Pod]) -> Reason | None:
    """A claim that is yet to be made from its template. A quota may keep it so for good."""
    for pod in pods:
        made = {status.name for status in pod.claim_statuses}
        # No claim is made for a pod that is only imagined, as by `explain -f`.
        for claim in pod.needs.claims if pod.resource_version else ():
            if claim.resource_claim_template_name and claim.name not in made:
                what = f"{claim.name} of pod {pod.name} has not been created; a quota may forbid it"
                return claim_fault(cluster, pods) or Reason(Code.CLAIM_UNAVAILABLE, what)
    return None


def confirm(
    snapshot: Snapshot, gang: Gang, assignments: Iterable[PodAssignment]
) -> tuple[PodAssignment, ...] | None:
    """The same members on the same nodes, if they fit there in this snapshot."""
    world = world_with(snapshot.cluster, assignments=snapshot.assignments(mine=gang.members))
    try:
        return assign_again(world, gang, list(assignments), step_limit_for(gang))
    except (Refused, Exhausted):
        return None


def assign_again(
    world: Cluster, gang: Gang, assignments: Sequence[PodAssignment], steps: StepLimit
) -> tuple[PodAssignment, ...] | None:
    members = {pod.key: pod for pod in gang.members}
    assigned = {assignment.pod.key for assignment in assignments}
    enough = all(sum(pod.key in assigned for pod in s.members) >= s.minimum for s in gang.sets)
    if not (enough and assigned <= members.keys()):
        return None
    found = []
    for assignment in assignments:
        if (
            again := assign_first_fit(world, members[assignment.pod.key], [assignment.node], steps)
        ) is None:
            return None
        found.append(again)
    return tuple(found)


def _hint(gang: Gang, now: float) -> str:
    former = (pod for s in gang.sets if len(s.members) < s.minimum for pod in s.former)
    if late := next((pod for pod in former if pod.gone_by and pod.gone_by < now), None):
        return f"; pod {late.name} is still terminating, and its owner may wait for it to go"
    if ungated := sum(keys.WORKLOAD_GATE not in pod.gates for pod in gang.outsiders):
        return (
            f"; {ungated} more with the label lack the gate {keys.WORKLOAD_GATE}, and count only "
            "once they have nodes, are owned like their set's gated members, and all the rest fit"
        )
    names = {pod_set.name for pod_set in gang.sets}
    if not all(pod_set_of(pod, names) for pod in gang.outsiders):
        return f"; some pods name no pod set of this Workload in the label {keys.POD_SET_LABEL}"
    return ""

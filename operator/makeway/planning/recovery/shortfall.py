"""Members that a gang lacks though no node or device has failed, and gangs that are stuck."""

import math
from collections.abc import Iterable, Iterator

import msgspec

from makeway.model.gangs.gang import Gang, Place
from makeway.model.gangs.members import job_of
from makeway.model.gangs.registry import ADAPTERS
from makeway.model.meta import find_condition
from makeway.model.pod import Pod
from makeway.model.policies.taint import Recovery, TaintPolicy
from makeway.model.workloads import CANNOT_BIND, PODS_READY, STUCK, Workload
from makeway.planning.gangs.minimum import awaits_new_pod, members_short
from makeway.planning.preemption.victims.work_lost import DEVICE, work_of
from makeway.planning.recovery.node_failures import Departure, Fault, Loss, tolerated_for
from makeway.planning.recovery.preempting import is_preempting
from makeway.planning.snapshot import Snapshot

STUCK_AFTER = 30.0
"""How long the scheduler may refuse a member, or its owner may take to create one."""
_UNDER_WAY = frozenset({"Delay", "Notice", "KueueSwaps", "Swap", "Preempt", "Evict"})


class Stuck(msgspec.Struct, frozen=True):
    """A gang that lacks a member, and is being neither repaired nor stopped."""

    reason: str
    message: str
    devices: float
    """How many its other members hold."""


def shortfalls(
    snapshot: Snapshot, gang: Gang, departures: Iterable[Departure], short_since: float
) -> tuple[list[Loss], float]:
    """What a gang that is below its minimum has lost, and when to look again."""
    found, wake_at = list(_without_room(gang, departures)), math.inf
    for left in departures:
        assert left.place.pod is not None
        if not _lacks_pod(snapshot, gang, left):
            continue
        pod, name = (
            snapshot.cluster.pod(left.place.pod.key, left.place.pod.uid),
            left.place.pod.name,
        )
        if pod and pod.gone_by is not None and pod.occupies:
            due, cause = pod.gone_by + snapshot.settings.release_margin, _unconfirmed(pod)
            node = snapshot.cluster.nodes.get(pod.node)
            if node and node.ready and tolerated_for(node.taints, pod) == math.inf:
                due = max(due, short_since + snapshot.settings.max_hold)  # its kubelet may be slow
        else:
            due = short_since + snapshot.settings.max_hold
            cause = f"no pod has replaced {name} within --max-hold"
        if snapshot.now >= due:
            found.append(Loss(left.place, cause, departure=left, fault=Fault.NO_POD))
        else:
            wake_at = min(wake_at, due)
    return found, wake_at


def stuck_on(snapshot: Snapshot, gang: Gang, reason: str, cause: str) -> Stuck:
    short, now = members_short(gang), int(snapshot.now)
    held = sum(work_of(snapshot.cluster, pod, now).devices for pod in gang.members if pod.node)
    devices = round(held / DEVICE, 2)
    idle = f"{devices:g} {'device idles' if devices == 1 else 'devices idle'}"
    return Stuck(
        reason, f"it lacks {short} member{'s' * (short > 1)}, and {idle}: {cause}", devices
    )


def is_under_way(entry: Recovery | None) -> bool:
    """Whether its TaintPolicy is repairing or stopping it, or will after a set time."""
    return entry is not None and not entry.dry_run and entry.reason in _UNDER_WAY


def missing_pod(snapshot: Snapshot, gang: Gang, since: float | None) -> str:
    """Why it has too few pods, once that is more than a restart. It has awaited one `since`."""
    for pod_set in gang.sets:
        late = next((p for p in pod_set.former if p.occupies and snapshot.overdue(p)), None)
        if late and len(pod_set.members) < pod_set.minimum:
            return _unconfirmed(late)
    if since is None or not (gang.members and awaits_new_pod(gang)):
        return ""
    # A leader's workers may be created only once it is ready.
    leader_starts = len(gang.members) == 1 and not gang.members[0].ready
    patience = snapshot.settings.max_hold if leader_starts else STUCK_AFTER
    if snapshot.now < max(since, *(pod.created for pod in gang.members)) + patience:
        return ""
    exist = sum(min(len(s.members), s.minimum) for s in gang.sets)
    needed = sum(s.minimum for s in gang.sets)
    return f"only {exist} of the {needed} pods that it needs exist, and no more are being created"


def stuck_foreign(
    snapshot: Snapshot, gang: Gang, entry: Recovery | None, no_pod_since: float | None
) -> Stuck | None:
    """For a gang that makeway does not admit. `entry` is that of its enforced TaintPolicy."""
    running = gang.active and gang.admitted_at is not None and not gang.evicting
    if not (running and members_short(gang) and any(pod.node for pod in gang.members)):
        return None
    if is_under_way(entry) or gang.replacing_nodes or is_preempting(snapshot.cluster, gang):
        return None
    then = f"; {entry.message}" if entry and entry.message else ""
    if cause := missing_pod(snapshot, gang, no_pod_since):
        cause = then.removeprefix("; ") if cause in then else cause + then
        return stuck_on(snapshot, gang, "MemberMissing", cause)
    for pod in gang.members:
        refused_for = snapshot.now - (pod.unschedulable_since or math.inf)
        if refused_for >= STUCK_AFTER and not pod.nominated_node:
            return stuck_on(snapshot, gang, "NoRoom", f"pod {pod.name} cannot be scheduled{then}")
    return None


def stuck_state(snapshot: Snapshot, gang: Gang) -> Stuck | None:
    """Whether it is stuck, as far as the API objects show. For the command line."""
    if isinstance(gang.source, Workload):
        condition = find_condition(gang.source.status.conditions, STUCK)
        if condition is None or condition.status != "True":
            return None
        stuck = stuck_on(snapshot, gang, condition.reason or "", "")
        return msgspec.structs.replace(stuck, message=condition.message or "")
    entries = (e for p in snapshot.cluster.all(TaintPolicy).values() for e in p.status.workloads)
    entry = next((e for e in entries if e.uid == gang.source.uid and not e.dry_run), None)
    # Nothing records when a pod was deleted. One that had succeeded may have been collected.
    jobs = filter(None, (job_of(snapshot.cluster, pod) for pod in gang.members))
    some_done = any(job.status.succeeded for job in jobs)
    return stuck_foreign(snapshot, gang, entry, None if some_done else gang.admitted_at)


def stuck_gangs(snapshot: Snapshot) -> list[tuple[Gang, Stuck]]:
    """All that are stuck, those that keep the most devices idle first."""
    cluster = snapshot.cluster
    gangs = (each.gang(cluster, source) for each in ADAPTERS for source in each.running(cluster))
    found = [(gang, stuck) for gang in gangs if (stuck := stuck_state(snapshot, gang))]
    return sorted(found, key=lambda each: (-each[1].devices, each[0].source.key))


def _lacks_pod(snapshot: Snapshot, gang: Gang, left: Departure) -> bool:
    """Whether the set needs a replacement for this member, and none has been created."""
    pod_set = next((s for s in gang.sets if s.name == left.place.pod_set), None)
    if pod_set is None or len(pod_set.members) < pod_set.minimum:
        return pod_set is not None
    if not gang.adapter.open_membership or pod_set.min_count is None:
        return False
    # Members above the minimum that had no room before the loss make up for it only with room.
    waiting = [pod for pod in pod_set.members if not pod.node]
    return (
        len(pod_set.members) - len(waiting) < pod_set.minimum
        and not any(left.precedes(pod) or pod.nominated_node for pod in waiting)
        and not is_preempting(snapshot.cluster, gang)
    )


def _without_room(gang: Gang, departures: Iterable[Departure]) -> Iterator[Loss]:
    if isinstance(gang.source, Workload):
        ready = find_condition(gang.source.status.conditions, PODS_READY)
        if ready and ready.reason == CANNOT_BIND:
            yield Loss(Place("", ""), ready.message or "", fault=Fault.NO_ROOM)
        return
    # Only a member that was seen to go shows that the gang ever ran whole.
    refused = {
        s.name: [p for p in s.members if p.unschedulable_since is not None] for s in gang.sets
    }
    for left in departures:
        if pod := next(filter(left.precedes, refused.get(left.place.pod_set, ())), None):
            cause = f"pod {pod.name} replaces a member, and has no room"
            yield Loss(left.place, cause, departure=left, fault=Fault.NO_ROOM)


def _unconfirmed(pod: Pod) -> str:
    return (
        f"node {pod.node} has not confirmed that pod {pod.name} stopped, and its owner makes no "
        "replacement until then (delete the Node, or force-delete the pod)"
    )

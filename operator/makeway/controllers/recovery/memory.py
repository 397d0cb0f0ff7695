"""What only watching a gang tells, and the losses that follow from it."""

import math
from dataclasses import dataclass, field

from makeway.controllers.runtime import Runtime
from makeway.model.cluster import Cluster
from makeway.model.gangs.gang import Gang
from makeway.model.policies.taint import Recovery, TaintPolicy
from makeway.planning.gangs.minimum import awaits_new_pod, members_short
from makeway.planning.gangs.unfilled_slots import workload_owner
from makeway.planning.recovery.device_faults import HeldDevice, device_losses, devices_held
from makeway.planning.recovery.node_failures import (
    Fault,
    Loss,
    MemberHistory,
    deadlines,
    follow,
    foreign_vacancies,
    losses,
    own_vacancies,
    taint_rules,
)
from makeway.planning.recovery.shortfall import shortfalls
from makeway.planning.snapshot import Snapshot


@dataclass
class Memory:
    admission: tuple[str, float | None] = ("", None)
    deadlines: dict[str, dict[str, float]] = field(default_factory=dict)
    """When NoExecute taints outlast each member, by policy, since policies ignore other taints."""
    history: MemberHistory = field(default_factory=MemberHistory)
    devices: dict[str, tuple[HeldDevice, ...]] = field(default_factory=dict)
    """By UID, those of its members, and of the members that left: their claims go with them."""
    short_since: float | None = None
    """Since when it has had fewer members on nodes than it needs."""
    no_pod_since: float | None = None
    """Since when it has lacked a pod that nothing keeps its owner from creating."""
    plans_in_vain: int = 0

    def observe(self, cluster: Cluster, gang: Gang, now: float) -> None:
        # Nothing admits a gang that any pod may join: its age is only that of its oldest member.
        admission = gang.source.uid, None if gang.adapter.open_membership else gang.admitted_at
        if admission != self.admission:
            self.forget()
            self.admission = admission
        self.history = follow(self.history, gang, now)
        left = (departure.place.pod for departure in self.history.departures)
        self.devices = {
            pod.uid: held
            for pod in (*gang.members, *gang.strays, *left)
            if pod and pod.node and (pod.needs.claims or pod.extended_claim)
            if (held := self.devices.get(pod.uid) or devices_held(cluster, pod))
        }
        if not members_short(gang):
            self.short_since, self.plans_in_vain = None, 0
        elif self.short_since is None:
            self.short_since = now
        self.no_pod_since = (self.no_pod_since or now) if awaits_new_pod(gang) else None

    def forget(self) -> None:
        self.deadlines, self.history, self.devices = {}, MemberHistory(), {}
        self.short_since, self.no_pod_since, self.plans_in_vain = None, None, 0

    def losses(
        self, runtime: Runtime, gang: Gang, policy: TaintPolicy | None, entry: Recovery | None
    ) -> tuple[list[Loss], float]:
        """What the gang has lost by that policy's rules, and when time alone may add to it."""
        cluster, now = runtime.cluster, runtime.clock.now()
        rules, departures = taint_rules(policy, runtime.settings), self.history.departures
        due: dict[str, float] = {}
        if policy:
            due = deadlines(cluster, gang, rules, self.deadlines.pop(policy.name, {}), now)
            if due:
                self.deadlines[policy.name] = due
        if gang.admitted_by_makeway:
            reservation = runtime.reservations.get(workload_owner(gang.source.uid))
            vacant = own_vacancies(gang, self.history, reservation)
        else:
            vacant = foreign_vacancies(gang, self.history, _still_counted(entry, gang))
        lost = losses(cluster, gang, vacant, rules, {u for u, at in due.items() if at <= now})
        faulty, wake_at = device_losses(cluster, gang, vacant, departures, self.devices, rules, now)
        lost = _joined(lost, faulty)
        if self.short_since is not None:
            live = Snapshot(cluster, now=now, settings=runtime.settings)
            short, later = shortfalls(live, gang, departures, self.short_since)
            failed = any(not loss.drain for loss in lost)
            lost += [loss for loss in short if loss.fault == Fault.NO_POD or not failed]
            wake_at = min(wake_at, later)
        return lost, min([wake_at, *(at for at in due.values() if at > now), math.inf])


def _joined(of_nodes: list[Loss], of_devices: list[Loss]) -> list[Loss]:
    """One loss for each place: a failure rather than a drain, and else that of the node."""
    found = list(of_nodes)
    for loss in of_devices:
        same = next((i for i, other in enumerate(of_nodes) if other.place == loss.place), None)
        if same is None:
            found.append(loss)
        elif found[same].drain and not loss.drain:
            found[same] = loss
    return found


def _still_counted(entry: Recovery | None, gang: Gang) -> list[str]:
    """Nodes lost in this admission, and those it was evicted for if it is half alive again."""
    if entry is None:
        return []
    again = entry.evictions and any(pod.unschedulable_since is not None for pod in gang.members)
    return [n.name for n in entry.nodes if again or n.since.timestamp() >= (gang.admitted_at or 0)]

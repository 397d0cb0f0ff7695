"""Whom room is to be made for: one pod, or the waiting members of a gang."""

import msgspec

from makeway.model import keys
from makeway.model.cluster import Cluster
from makeway.model.gangs import Gang, gang_from, workload_of
from makeway.model.kinds import KIND_OF, find_kind
from makeway.model.kueue import KueueWorkload
from makeway.model.pod import Pod
from makeway.model.preemption import PreemptorRef
from makeway.model.reasons import Code, Reason
from makeway.model.reservations import hold_taint
from makeway.model.selectors import tolerated
from makeway.model.settings import Settings
from makeway.model.workloads import Workload


class Preemptor(msgspec.Struct, frozen=True):
    source: Pod | Workload | KueueWorkload
    pods: tuple[Pod, ...]
    """Those that still want a node."""
    priority: int
    gang: Gang | None = None

    @property
    def distinct_pods(self) -> list[Pod]:
        """One pod for each kind of need."""
        return list({id(pod.needs): pod for pod in self.pods}.values())

    @property
    def uses_devices(self) -> bool:
        return any(pod.needs.claims or pod.needs.extended for pod in self.pods)

    @property
    def meets_the_scheduler(self) -> bool:
        """Whether the stock scheduler sees its pods. Those of makeway's Workload are gated."""
        return not isinstance(self.source, Workload)

    @property
    def admitted(self) -> bool:
        """Whether it is a Workload that makeway has given its places already."""
        return bool(self.gang and not self.gang.kueue and self.gang.admitted_at is not None)

    @property
    def bound_to(self) -> set[str]:
        """Its nodes, once all of it is bound."""
        if isinstance(self.source, Pod):
            return {self.source.node} - {""}
        assert self.gang is not None
        return (
            {pod.node for pod in self.gang.members}
            if self.gang.complete and not self.pods
            else set()
        )

    @property
    def waiting_since(self) -> float:
        return max(pod.unschedulable_since or pod.created for pod in self.pods)

    def reference(self) -> PreemptorRef:
        source = self.source
        kind = KIND_OF[type(source)]
        owner = source.controller if isinstance(source, Pod) else source.metadata.controller
        return PreemptorRef(
            api_version=f"{kind.group}/{kind.versions[0]}".lstrip("/"),
            kind=kind.name,
            namespace=source.namespace,
            name=source.name,
            uid=source.uid,
            priority=self.priority,
            controller_uid=owner.uid if owner else "",
        )

    def not_ready(self, settings: Settings) -> Reason | None:
        """Why it is not makeway's to place, whatever the room."""
        gang = self.gang
        if gang and (state := _unfit_state(gang)):
            return Reason(Code.INCOMPLETE, state)
        own_gates = (keys.WORKLOAD_GATE,) if gang and not gang.kueue else ()
        for pod in self.pods:
            if pod.needs.scheduler not in settings.scheduler_names:
                return Reason(Code.OTHER_SCHEDULER, pod.needs.scheduler)
            # A manifest that is only being explained has no UID, and its gates do not matter.
            if pod.uid and (gates := [gate for gate in pod.gates if gate not in own_gates]):
                return Reason(Code.GATED, gates[0])
        return None

    def cannot_be_held_for(self, settings: Settings) -> Reason | None:
        """Kueue takes a taint that the Workload does not tolerate for a node failure."""
        assigned = self.gang and self.gang.kueue and self.gang.assignment
        if assigned and not all(tolerates_any_hold(pod, settings) for pod in self.pods):
            return Reason(Code.HOLD_NOT_TOLERATED, settings.hold_taint_key)
        return None


def tolerates_any_hold(pod: Pod, settings: Settings) -> bool:
    return tolerated(hold_taint(settings.hold_taint_key, "*"), pod.needs.tolerations)


def _unfit_state(gang: Gang) -> str:
    if not gang.active:
        return "is not active"
    if gang.evicting:
        return "is being stopped"
    if gang.kueue and gang.admitted_at is None:
        return "has not been admitted by Kueue"
    if not gang.kueue and gang.admitted_at is not None:
        return "is admitted, and preempts only before that"
    return "" if gang.complete else "lacks members"


def preemptor_of(pod_or_gang: Pod | Gang) -> Preemptor:
    if isinstance(pod_or_gang, Pod):
        pod = pod_or_gang
        return Preemptor(pod, (pod,) if pod.waiting else (), pod.priority)
    gang = pod_or_gang
    return Preemptor(gang.source, tuple(p for p in gang.members if p.waiting), gang.priority, gang)


def preemptor_for(cluster: Cluster, source: Pod | Workload | KueueWorkload) -> Preemptor:
    """The preemptor that an object stands for. A member of a gang never preempts alone."""
    if not isinstance(source, Pod):
        return preemptor_of(gang_from(cluster, source))
    if workload := workload_of(cluster, source):
        gang = gang_from(cluster, workload)
        if any(member.key == source.key for member in gang.members):
            return preemptor_of(gang)
    return preemptor_of(source)


def find_preemptor(cluster: Cluster, reference: PreemptorRef) -> Preemptor | None:
    """The preemptor of a Preemption, if that very object still exists."""
    kind = find_kind(reference.api_version, reference.kind)
    source = cluster.get(kind.stored, reference.key) if kind else None
    if source is None or source.uid != reference.uid:
        return None
    if isinstance(source, Pod):
        return preemptor_of(source)
    assert isinstance(source, Workload | KueueWorkload)
    return preemptor_of(gang_from(cluster, source))

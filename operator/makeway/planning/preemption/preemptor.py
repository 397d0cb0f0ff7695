"""Whom room is to be made for: one pod, or the waiting members of a gang."""

import msgspec
from msgspec.structs import replace

from makeway.model import keys
from makeway.model.cluster import Cluster
from makeway.model.gangs.gang import Gang, reference_to
from makeway.model.gangs.registry import ADAPTERS, adapter_of, gang_from, workload_of
from makeway.model.meta import Object
from makeway.model.pod import Pod
from makeway.model.preemption import PreemptorRef
from makeway.model.reasons import Code, Reason
from makeway.model.reservations import hold_taint
from makeway.model.selectors import tolerated
from makeway.model.settings import Settings
from makeway.planning.gangs.minimum import at_minimum, group_at_minimum, members_short, places_short


class Preemptor(msgspec.Struct, frozen=True):
    source: Pod | Object
    pods: tuple[Pod, ...]
    """Those that still want a node."""
    priority: int
    gang: Gang | None = None
    admitted: bool = False
    """Whether it has all the places that it needs: from makeway, or as an elastic PodGroup."""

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
        return not (self.gang and self.gang.admitted_by_makeway)

    @property
    def bound_to(self) -> set[str]:
        """Its nodes, once all of it is bound."""
        if isinstance(self.source, Pod):
            return {self.source.node} - {""}
        assert self.gang is not None
        gang = self.gang
        if gang.admitted_by_makeway:
            whole = self.admitted and not members_short(gang)
        else:
            whole = gang.complete and not self.pods
        return {pod.node for pod in gang.members if whole and pod.node}

    @property
    def waiting_since(self) -> float:
        return max(pod.unschedulable_since or pod.created for pod in self.pods)

    def reference(self) -> PreemptorRef:
        source = self.source
        owner = source.controller if isinstance(source, Pod) else source.metadata.controller
        named = (
            reference_to(source)
            if isinstance(source, Pod)
            else adapter_of(source).reference(source)
        )
        return replace(named, priority=self.priority, controller_uid=owner.uid if owner else "")

    def not_ready(self, settings: Settings) -> Reason | None:
        """Why it is not makeway's to place, whatever the room."""
        gang = self.gang
        if gang and (state := _unfit_state(gang, admitted=self.admitted)):
            return Reason(Code.INCOMPLETE, state)
        own_gates = () if self.meets_the_scheduler else (keys.WORKLOAD_GATE,)
        for pod in self.pods:
            if pod.needs.scheduler not in settings.scheduler_names:
                return Reason(Code.OTHER_SCHEDULER, pod.needs.scheduler)
            # A manifest that is only being explained has no UID, and its gates do not matter.
            if pod.uid and (gates := [gate for gate in pod.gates if gate not in own_gates]):
                return Reason(Code.GATED, gates[0])
        return None

    def cannot_be_held_for(self, cluster: Cluster, settings: Settings) -> Reason | None:
        """A controller that has assigned its nodes takes an untolerated taint for a failure."""
        gang, hold = self.gang, hold_taint(settings.hold_taint_key, "*")
        if gang and gang.adapter.fails_under(cluster, gang.source, hold):
            return Reason(Code.HOLD_NOT_TOLERATED, settings.hold_taint_key)
        return None


def tolerates_any_hold(pod: Pod, settings: Settings) -> bool:
    return tolerated(hold_taint(settings.hold_taint_key, "*"), pod.needs.tolerations)


def _unfit_state(gang: Gang, *, admitted: bool) -> str:
    if not gang.active:
        return "is not active"
    if gang.evicting:
        return "is being stopped"
    if not gang.admitted_by_makeway and gang.admitted_at is None:
        return f"has not been admitted by {gang.adapter.admitter}"
    if admitted and not gang.admitted_by_makeway:
        return "has its minimum, and grows only into free room"
    if admitted:
        return "is admitted, and has a place for each member that it needs"
    if gang.strays:
        return "has a member to evict that lost its place"
    return "" if gang.complete else "lacks members"


def preemptor_of(pod_or_gang: Pod | Gang) -> Preemptor:
    if isinstance(pod_or_gang, Pod):
        pod = pod_or_gang
        return Preemptor(pod, (pod,) if pod.waiting else (), pod.priority)
    gang, priority, admitted = pod_or_gang, pod_or_gang.priority, False
    if gang.admitted_by_makeway:
        admitted = gang.admitted_at is not None and not any(map(places_short, gang.sets))
        gang = gang if admitted else at_minimum(gang)  # it grows only into free room
    elif gang.adapter.open_membership and gang.elastic:
        admitted = not members_short(gang)
        gang = gang if admitted else group_at_minimum(gang)
    waiting = tuple(pod for pod in gang.members if pod.waiting)
    return Preemptor(gang.source, waiting, priority, gang, admitted)


def preemptor_for(cluster: Cluster, source: Pod | Object) -> Preemptor:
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
    if reference.kind == "Pod":
        pod = cluster.pod(reference.key, reference.uid)
        return preemptor_of(pod) if pod else None
    for adapter in ADAPTERS:
        if (source := adapter.find(cluster, reference)) and source.uid == reference.uid:
            found = preemptor_of(adapter.gang(cluster, source))
            # The Preemption was not for a PodGroup's pods above its minimum.
            served = found.admitted and found.meets_the_scheduler
            return replace(found, pods=()) if served else found
    return None

"""Whether freed room would reach the preemptor, on nodes to which Kueue has assigned Workloads.

Such a node is tainted only if each of those Workloads tolerates the hold, or has been stopped.
Otherwise the room is kept by the nomination and by the gate, which stop neither a pod that waits
already nor the stock scheduler's own preemption. Nobody is evicted while either is a threat.
"""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence, Set
from functools import cached_property

from makeway.fit.fitter import DEVICE_CODES, Fitter
from makeway.fit.obstacle import Exhausted, Obstacle, Refused, StepLimit
from makeway.model import keys
from makeway.model.cluster import Cluster
from makeway.model.gangs.gang import Gang
from makeway.model.gangs.kueue import kueue_workload_of
from makeway.model.gangs.registry import gang_from, workload_of
from makeway.model.kueue import KueueWorkload
from makeway.model.node import Node
from makeway.model.pod import Pod
from makeway.model.reasons import Code, Reason
from makeway.planning.kueue.rivals import gates_rivals, passes_nomination
from makeway.planning.kueue.taints import any_hold, assigned_by_others
from makeway.planning.preemption.authority import permitted
from makeway.planning.preemption.plan import Decision, blocked
from makeway.planning.preemption.preemptor import Preemptor, preemptor_of
from makeway.planning.preemption.victims.candidates import Candidates, VictimGroup, pods_of
from makeway.planning.relocation.grants import move_grants
from makeway.planning.snapshot import Snapshot

_STEPS = 5_000
_MOST_PLANS = 8
_LOOK_AGAIN = 5.0
"""No queueing hint tells that a waiting pod has gone, or has been found unschedulable."""


class RoomNotKept(Exception):
    def __init__(self, nodes: dict[str, Reason]) -> None:
        self.nodes = nodes


def on_nodes_that_keep_room(
    snapshot: Snapshot, plan: Callable[[Mapping[str, Reason]], Decision]
) -> Decision:
    """Plan again without the nodes that raise RoomNotKept, since that depends on the victims."""
    avoided: dict[str, Reason] = {}
    causes: list[Reason] = []
    decision = blocked(Reason(Code.KUEUE_NODE))
    for attempt in range(1, _MOST_PLANS + 1):
        try:
            decision = plan(avoided)
            break
        except RoomNotKept as refusal:
            avoided |= refusal.nodes
            causes += refusal.nodes.values()
        if attempt == _MOST_PLANS - 1:
            cluster = snapshot.cluster
            rest = (name for name in cluster.nodes if any(assigned_by_others(cluster, name)))
            avoided = dict.fromkeys(rest, Reason(Code.KUEUE_NODE)) | avoided
    if not causes or decision.plan or not decision.reasons:
        return decision
    soon = snapshot.now + _LOOK_AGAIN
    # The search for moves leaves an avoided node out without saying why.
    told = any(reason.code == causes[0].code for reason in decision.reasons)
    reasons = decision.reasons if told else (causes[0], *decision.reasons)
    return blocked(*reasons, wake_at=min(decision.wake_at or soon, soon))


class RoomKeeping:
    """One instance serves one plan."""

    def __init__(self, snapshot: Snapshot, preemptor: Preemptor, candidates: Candidates) -> None:
        self._snapshot = snapshot
        self._cluster = snapshot.cluster
        self._preemptor = preemptor
        self._candidates = candidates
        self._hold = any_hold(snapshot.settings)
        self._gangs: dict[str, Gang] = {}
        self._fitters: dict[str, Fitter] = {}
        self._accepted: dict[VictimGroup, bool] = {}

    def giving_way(
        self, nodes: Iterable[str], groups: Sequence[VictimGroup], moved: Sequence[Pod]
    ) -> list[VictimGroup]:
        """The gangs that have to go beside these victims, since they wait for the same nodes.

        Raises RoomNotKept if the victims might go in vain all the same.
        """
        found: list[VictimGroup] = []
        objections = {}
        for name in sorted(name for name in set(nodes) if name in self._cluster.nodes):
            more, objection = self._on(self._cluster.nodes[name], [*groups, *found], moved)
            found += more
            if objection:
                objections[name] = objection
        if objections and (groups or moved):
            raise RoomNotKept(objections)
        return [] if objections else found

    def accepts(self, group: VictimGroup) -> bool:
        """Whether the room of this victim, taken alone, could be kept on one of its nodes."""
        if group not in self._accepted:
            nodes = filter(None, map(self._cluster.nodes.get, {pod.node for pod in group.pods}))
            self._accepted[group] = any(self._on(node, [group])[1] is None for node in nodes)
        return self._accepted[group]

    def _on(
        self, node: Node, groups: Sequence[VictimGroup], moved: Sequence[Pod] = ()
    ) -> tuple[list[VictimGroup], Reason | None]:
        if not (assigned := self._assigned(node)):
            return [], None
        going = {pod.key for pod in (*pods_of(groups), *moved)} | self._leaving
        going.update(pod.key for gang in assigned if gang.evicting for pod in gang.members)
        giving: list[VictimGroup] = []
        reluctant: list[VictimGroup] = []
        untainted, objection = False, None
        for gang in assigned:
            if gang.evicting or any(pod.key in going for pod in gang.members):
                continue
            fails = gang.adapter.fails_under(self._cluster, gang.source, self._hold, node.name)
            waiting = [pod for pod in gang.members if _waits_for(pod, node, gang)]
            rival = next((pod for pod in waiting if self._could_take(pod, node, going)), None)
            group = self._as_victim(waiting, [*groups, *giving, *reluctant])
            if isinstance(group, VictimGroup):
                if rival or not any(pod.node for pod in gang.members):
                    giving.append(group)
                elif fails:
                    reluctant.append(group)
                continue
            untainted |= fails
            if rival and fails:
                objection = _taken_by(rival)
            elif rival and rival.priority < self._preemptor.priority:
                objection = objection or group  # it tolerates the hold, and may not be stopped
        if objection or not (untainted or reluctant):
            return giving, objection
        going.update(pod.key for pod in pods_of(giving))
        threat = self._threat(node, [*pods_of(groups), *moved], going)
        if threat and not untainted:
            return [*giving, *reluctant], None
        return giving, threat

    def _as_victim(
        self, waiting: Sequence[Pod], beside: Sequence[VictimGroup]
    ) -> VictimGroup | Reason | None:
        """A gang with a member that the scheduler has turned down, or why it may not be stopped."""
        pod = next((pod for pod in waiting if pod.unschedulable_since is not None), None)
        group = self._candidates.group(pod, whole=True) if pod else None
        if isinstance(group, VictimGroup) and group.charges:
            budgets = {key for key, _ in group.charges}
            sharing = [each for each in beside if any(key in budgets for key, _ in each.charges)]
            return self._candidates.budgets.refusal(pods_of([*sharing, group])) or group
        return group

    def _threat(self, node: Node, removed: Sequence[Pod], going: Set[str]) -> Reason | None:
        """What could go wrong if the node had no taint."""
        preemptor = self._preemptor
        for pod in self._waiting_rivals:
            if pod.key not in going and self._could_take(pod, node, going):
                return _taken_by(pod)
        if not gates_rivals(self._cluster, self._snapshot.settings):
            for pod in (pod for pod in removed if pod.node == node.name):
                if passes_nomination(pod, preemptor, node) and self._is_replaced(pod):
                    return _taken_by(pod, "the replacement of pod")
            if any(not (gang.members or gang.evicting) for gang in self._assigned(node)):
                return Reason(Code.KUEUE_NODE, detail="its pods are yet to be created")
        if self._tempts_the_scheduler(node, going):
            return Reason(Code.KUEUE_NODE, detail="without one, the scheduler may evict others")
        return None

    def _tempts_the_scheduler(self, node: Node, going: Set[str]) -> bool:
        """Whether it may preempt for CPU or the like, once the first victim's devices are free."""
        pods = self._cluster.pods_on(node.name)
        gone = {key for key in pods if key in going}
        for own in self._preemptor.distinct_pods if self._preemptor.meets_the_scheduler else ():
            lower = (p for p in pods.values() if p.scheduler_priority < own.scheduler_priority)
            if own.never_preempts or len(gone) < 2 or all(pod.key in gone for pod in lower):
                continue
            blocking = [
                [each.reason.code in DEVICE_CODES for each in self._obstacles(own, node, some)]
                for some in (frozenset(), *(gone - {key} for key in gone))
            ]
            if any(blocking[0]) and any(each and not any(each) for each in blocking[1:]):
                return True
        return False

    def _could_take(self, pod: Pod, node: Node, going: Set[str]) -> bool:
        return (
            keys.HOLD_GATE not in pod.gates
            and passes_nomination(pod, self._preemptor, node)
            and not self._obstacles(pod, node, going)
        )

    def _obstacles(self, pod: Pod, node: Node, gone: Set[str]) -> list[Obstacle]:
        try:
            if pod.key not in self._fitters:
                hold = frozenset({self._hold.key})
                steps = StepLimit(_STEPS * len(self._cluster.nodes))
                self._fitters[pod.key] = Fitter(self._cluster, pod, steps, ignore_taints=hold)
            return self._fitters[pod.key].obstacles(self._cluster.states[node.name], gone)
        except Exhausted:
            return []  # for all that is known, it fits
        except Refused as refusal:
            return [] if refusal.reason.code == Code.UNMODELLED else [Obstacle(refusal.reason)]

    def _is_replaced(self, pod: Pod) -> bool:
        """Whether a pod like it will be before the scheduler at once."""
        if pod.controller is None:
            return False
        source = workload_of(self._cluster, pod)
        gang = source and gang_from(self._cluster, source)
        return not (gang and (gang.admitted_by_makeway or gang.adapter.stays_out(gang)))

    def _assigned(self, node: Node) -> list[Gang]:
        sources = sorted(assigned_by_others(self._cluster, node.name), key=lambda each: each.key)
        for source in sources:
            if source.uid not in self._gangs:
                self._gangs[source.uid] = gang_from(self._cluster, source)
        return [self._gangs[s.uid] for s in sources if s.uid != self._preemptor.source.uid]

    @cached_property
    def _leaving(self) -> set[str]:
        return {pod.key for pod in (*self._snapshot.leaving(), *self._snapshot.planned_victims())}

    @cached_property
    def _waiting_rivals(self) -> list[Pod]:
        """One of each kind, less those that have room of their own."""
        promised = {a.pod.key for each in self._snapshot.reservations for a in each.assignments}
        waiting = self._cluster.indexed(Pod, "waiting")
        kinds = {
            _kind_of(pod): pod
            for _, pod in sorted(waiting.items(), reverse=True)
            if pod.priority <= self._preemptor.priority and not pod.gates
            if pod.key not in promised
        }
        return [pod for pod in kinds.values() if not self._is_peer(pod)]

    def _is_peer(self, pod: Pod) -> bool:
        """Whether it may preempt at the same priority. Two such must not wait for each other."""
        if pod.priority < self._preemptor.priority:
            return False
        policies = self._candidates.policies
        may_evict = isinstance(permitted(policies, preemptor_of(pod)), list)
        return may_evict or bool(move_grants(policies, self._cluster, (pod,)))


def awaited_nodes(cluster: Cluster) -> set[str]:
    """Those that a pod of a topology-aware Workload has yet to reach. It can run nowhere else."""
    if not (assigned := cluster.indexed(KueueWorkload, "topology-aware").values()):
        return set()
    workloads = (kueue_workload_of(cluster, p) for p in cluster.indexed(Pod, "waiting").values())
    sources = {each.uid: each for each in workloads if each and each.topology_aware}
    for each in assigned:  # it has no pods until its admission checks have passed
        if not cluster.indexed(Pod, ("kueue-workload", each.namespace, each.name)):
            sources[each.uid] = each
    return {
        name
        for gang in (gang_from(cluster, source) for source in sources.values())
        for name in {name for nodes in gang.assignment.values() for name in nodes}
        if not gang.evicting and (node := cluster.nodes.get(name))
        if not gang.members or any(_waits_for(pod, node, gang) for pod in gang.members)
    }


def _waits_for(pod: Pod, node: Node, gang: Gang) -> bool:
    """Kueue gives a pod its node by a selector. Until then, it may get any unfilled one."""
    if pod.node:
        return False
    if host := pod.needs.node_selector.get(keys.HOSTNAME):
        return host == node.labels.get(keys.HOSTNAME, node.name)
    places = sum(nodes.get(node.name, 0) for nodes in gang.assignment.values())
    return places > sum(member.node == node.name for member in gang.members)


def _kind_of(pod: Pod) -> Hashable:
    ranks = pod.priority, pod.scheduler_priority, pod.priority_class
    return pod.namespace, id(pod.needs), pod.label_key, ranks


def _taken_by(pod: Pod, what: str = "waiting pod") -> Reason:
    detail = f"without one, {what} {pod.key} could take the room"
    return Reason(Code.KUEUE_NODE, namespace=pod.namespace, detail=detail)

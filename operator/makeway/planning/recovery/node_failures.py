"""Which nodes a gang has lost, and under which TaintPolicy."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Set
from enum import Enum, auto

import msgspec

from makeway.model.cluster import Cluster
from makeway.model.gangs.gang import Gang, Place
from makeway.model.node import Node
from makeway.model.pod import Pod
from makeway.model.policies.common import Mode
from makeway.model.policies.taint import TaintPolicy
from makeway.model.reservations import Reservation
from makeway.model.selectors import Taint, Toleration, tolerated
from makeway.model.settings import Settings
from makeway.planning.gangs.minimum import members_short
from makeway.planning.gangs.unfilled_slots import successor, vacancies

DELETED = "deleted"
NOT_READY = "not ready"

_REPLACED_WITHIN = 60.0
_CORDON = Taint(key="node.kubernetes.io/unschedulable", effect="NoSchedule")
_NOT_READY_KEYS = frozenset({"node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"})


class TaintRules(msgspec.Struct, frozen=True):
    """The taint keys that count for less, and for more, than Kubernetes makes of them."""

    ignored: Set[str]
    draining: Set[str] = frozenset()
    conditions: Set[str] = frozenset()
    """The types of the node conditions that drain a node."""


class Departure(msgspec.Struct, frozen=True):
    """A place that its member has left."""

    place: Place
    before: Set[str] = frozenset()
    """The UIDs of the set's members when it was last seen there."""
    at: float = 0
    """When it left, if that was not seen."""
    noted_at: float = 0
    last_run: Set[str] = frozenset()
    """The UIDs of the members on nodes when the gang last had its minimum, if that was seen."""

    def precedes(self, pod: Pod) -> bool:
        """Whether a pod of the same set can be its replacement."""
        return pod.uid not in self.before and pod.created >= self.at


class MemberHistory(msgspec.Struct, frozen=True):
    """What the looks at one admission have shown of the members that went."""

    members: Mapping[str, Mapping[str, Pod]] = {}
    """At the last look, by pod set and UID."""
    former: Set[str] = frozenset()
    departures: tuple[Departure, ...] = ()
    """Those that stopped short, and that no pod has made up for."""
    done: Set[tuple[str, str]] = frozenset()
    """The pod sets and nodes where the last member to go had succeeded."""
    left: Set[str] = frozenset()
    """The nodes of all departures, made up for or not."""
    last_run: Set[str] = frozenset()


class Fault(Enum):
    NODE = auto()
    DEVICE = auto()
    NO_ROOM = auto()
    """Nothing is wrong with the node, but the replacement has no room there or elsewhere."""
    NO_POD = auto()
    """Nothing has replaced the member, and nothing is expected to."""


class Loss(msgspec.Struct, frozen=True):
    place: Place
    """With the member that is there, or else with a pod like the one that is to come."""
    cause: str
    """For a node, it completes "the node is ...". Otherwise it is a clause of its own."""
    departure: Departure | None = None
    """None while the member is still there."""
    drain: bool = False
    """Whether the member could run on, and goes only because it is drained."""
    fault: Fault = Fault.NODE

    @property
    def description(self) -> str:
        return f"node {self.place.node} is {self.cause}" if self.fault == Fault.NODE else self.cause

    @property
    def of_hardware(self) -> bool:
        return self.fault in (Fault.NODE, Fault.DEVICE)


def taint_rules(policy: TaintPolicy | None, settings: Settings) -> TaintRules:
    hold = frozenset({settings.hold_taint_key})
    if policy is None:
        return TaintRules(hold)
    return TaintRules(
        hold.union(policy.spec.ignore_taints),
        frozenset(policy.spec.drain_taints) - hold,
        frozenset(policy.spec.drain_conditions),
    )


def policy_for(cluster: Cluster, gang: Gang, mode: Mode | None) -> TaintPolicy | None:
    """The winner among the policies of that mode, or of any, that all the gang's pods match."""
    pods = (*gang.members, *gang.strays) or [pod for s in gang.sets for pod in s.former]
    labels = cluster.namespace_labels(gang.source.namespace)
    matching = (
        policy
        for policy in cluster.all(TaintPolicy).values()
        if mode in (None, policy.spec.mode)
        and pods
        and all(policy.spec.match.matches(pod, labels) for pod in pods)
    )
    return min(matching, key=lambda policy: (-policy.spec.precedence, policy.name), default=None)


def draining_nodes(cluster: Cluster, gang: Gang) -> set[str]:
    """The nodes that its policy drains for a condition. No taint keeps a member off those."""
    if not any(policy.spec.drain_conditions for policy in cluster.all(TaintPolicy).values()):
        return set()
    policy = policy_for(cluster, gang, "Enforce")
    types = policy.spec.drain_conditions if policy else ()
    return {name for type_ in types for name in cluster.indexed(Node, ("condition", type_))}


def tolerated_for(taints: Iterable[Taint], pod: Pod) -> float:
    """Seconds until the taint eviction controller deletes the pod from a node with these taints."""
    return min(
        (toleration_seconds(taint, pod.needs.tolerations) for taint in taints), default=math.inf
    )


def trouble(node: Node | None, pod: Pod | None, rules: TaintRules) -> str:
    """Why no such pod should start on the node. Empty if one may."""
    if node is None:
        return DELETED
    if not node.ready and rules.ignored.isdisjoint(_NOT_READY_KEYS):
        return NOT_READY
    # Without a pod to go by, any taint may be one that the member ran under all along.
    tolerations, taints = (pod.needs.tolerations, node.taints) if pod else ((), ())
    for taint in (_CORDON, *taints) if node.cordoned else taints:
        repels = taint.blocks and not tolerated(taint, tolerations)
        if taint.key not in rules.ignored and (
            repels or toleration_seconds(taint, tolerations) < math.inf
        ):
            return "cordoned" if taint.key == _CORDON.key else tainted(taint)
    return _in_condition(node, rules)


def draining(node: Node, pod: Pod, rules: TaintRules) -> str:
    """Why the pod is asked to leave the node. Empty if it is not."""
    for taint in (*node.taints, _CORDON) if node.cordoned else node.taints:
        wanted = taint.key in rules.draining and taint.effect == "NoSchedule"
        if wanted and not tolerated(taint, pod.needs.tolerations):
            return tainted(taint)
    return _in_condition(node, rules)


def deadlines(
    cluster: Cluster, gang: Gang, rules: TaintRules, known: Mapping[str, float], now: float
) -> dict[str, float]:
    """When NoExecute taints will have outlasted each member's tolerations, by the member's UID.

    Like the taint eviction controller, this counts from first sight, and keeps a running timer
    (`known`) as it is, unless an untolerated taint arrives.
    """
    found = {}
    for pod in gang.members:
        node = cluster.nodes.get(pod.node)
        if node and node.taints:
            seconds = tolerated_for((t for t in node.taints if t.key not in rules.ignored), pod)
            if seconds < math.inf:
                found[pod.uid] = known.get(pod.uid, now + seconds) if seconds > 0 else now
    return found


def follow(history: MemberHistory, gang: Gang, now: float = 0) -> MemberHistory:
    """The history after another look at the same admission."""
    departures: list[Departure] = []
    done, left = set(history.done), set(history.left)
    others = {pod.uid for pod in (*gang.strays, *gang.outsiders)}
    for pod_set in gang.sets:
        name, was = pod_set.name, history.members.get(pod_set.name, {})
        staying, before = {pod.uid for pod in pod_set.members} | others, frozenset(was)
        ended = {pod.uid: pod for pod in pod_set.former if pod.uid not in history.former}
        gone = [pod for pod in {**was, **ended}.values() if pod.node and pod.uid not in staying]
        done.update((name, pod.node) for pod in gone if _succeeded(pod))
        found = [d for d in history.departures if d.place.pod_set == name]
        for pod in sorted(gone, key=_stopped):
            if not _succeeded(pod) and (pod.uid in was or _stopped(pod) >= (gang.admitted_at or 0)):
                at = 0 if pod.uid in was else _stopped(pod)
                place = Place(name, pod.node, pod)
                found.append(Departure(place, before, at, now, history.last_run))
                done.discard((name, pod.node))
                left.add(pod.node)
        if sum(bool(pod.node) for pod in pod_set.members) >= pod_set.count:
            # A gang of unknown size looks whole until the replacement is created.
            unsized = gang.gathers_until is not None
            found = [d for d in found if unsized and now < d.noted_at + _REPLACED_WITHIN]
        if found:
            bound = {uid for uid, pod in was.items() if pod.node}
            pods = (*pod_set.members, *ended.values())
            departures += _unreplaced(found, [p for p in pods if p.node and p.uid not in bound])
    running = {pod.uid for pod in gang.members if pod.node}
    return MemberHistory(
        members={s.name: {pod.uid: pod for pod in s.members} for s in gang.sets},
        former={pod.uid for s in gang.sets for pod in s.former},
        departures=tuple(departures),
        done=done,
        left=left,
        last_run=history.last_run if members_short(gang) else running,
    )


def own_vacancies(
    gang: Gang, history: MemberHistory, earlier: Reservation | None
) -> list[Departure]:
    """The empty places of a makeway Workload, less those whose member's work is done."""
    known = {(d.place.pod_set, d.place.node): d.place for d in history.departures}
    found = []
    for index, place in enumerate(vacancies(gang, earlier)):
        where = place.pod_set, place.node
        if place.pod is None and where in known:
            found.append(Departure(Place(*where, successor(gang, known[where], f"left:{index}"))))
        elif where not in history.done or (place.pod and place.pod.uid):
            found.append(Departure(place))
    return found


def foreign_vacancies(
    gang: Gang, history: MemberHistory, recorded: Iterable[str] = ()
) -> list[Departure]:
    """What a gang that others admit is known to be short of. `recorded` has the journal's nodes.

    Without a topology assignment nothing records where a member ran, and nothing is guessed: a
    tainted node and an unschedulable pod need have nothing to do with each other.
    """
    found, unseen = list(history.departures), set(recorded).difference(history.left)
    known = {(d.place.pod_set, d.place.node) for d in found}.union(history.done)
    for pod_set in gang.sets:
        bound = [pod.node for pod in pod_set.members if pod.node]
        if len(bound) < pod_set.count:
            unfilled = Counter(gang.assignment.get(pod_set.name, {})) - Counter(bound)
            model = next(iter((*pod_set.members, *pod_set.former)), None)
            nodes = (n for n in sorted({*unfilled, *unseen}) if (pod_set.name, n) not in known)
            found += [Departure(Place(pod_set.name, node, model)) for node in nodes]
    return found


def losses(
    cluster: Cluster,
    gang: Gang,
    vacant: Iterable[Departure],
    rules: TaintRules,
    outlasted: Set[str],
) -> list[Loss]:
    """The places that are lost. `outlasted` has the UIDs of members whose deadline has passed."""
    found = [
        Loss(each.place, cause, departure=each)
        for each in vacant
        if (cause := trouble(cluster.nodes.get(each.place.node), each.place.pod, rules))
    ]
    for place in occupied_places(gang):
        pod, node = place.pod, cluster.nodes.get(place.node)
        assert pod is not None
        cause = trouble(node, pod, rules)
        if not cause:
            continue
        stranded = pod.unschedulable_since is not None
        unstarted = cause == NOT_READY and bool(pod.node) and pod.phase == "Pending"
        if node is None or stranded or unstarted or pod.uid in outlasted:
            found.append(Loss(place, cause))
        elif pod.node and (why := draining(node, pod, rules)):
            found.append(Loss(place, why, drain=True))
    return sorted(found, key=lambda loss: loss.place.node)


def occupied_places(gang: Gang) -> list[Place]:
    if not gang.admitted_by_makeway:
        return [Place(s.name, pod.node, pod) for s in gang.sets for pod in s.members if pod.node]
    return [place for place in gang.places if place.pod]


def _unreplaced(departures: Iterable[Departure], arrivals: Iterable[Pod]) -> list[Departure]:
    """Each pod that has got a node makes up for one: on that node, or else the earliest."""
    rest = list(departures)
    for pod in sorted(arrivals, key=lambda pod: pod.created):
        if earlier := [i for i, each in enumerate(rest) if each.precedes(pod)]:
            del rest[next((i for i in earlier if rest[i].place.node == pod.node), earlier[0])]
    return rest


def _succeeded(pod: Pod) -> bool:
    # A pod that is being deleted may exit cleanly without having done its work.
    return pod.phase == "Succeeded" and not pod.terminating


def _stopped(pod: Pod) -> float:
    """The earliest that it can have stopped. Its siblings may share the second of its creation."""
    return max(pod.created + 1, 0 if pod.gone_by is None else pod.gone_by - pod.grace)


def toleration_seconds(taint: Taint, tolerations: Iterable[Toleration]) -> float:
    if taint.effect != "NoExecute":
        return math.inf
    # Kubernetes goes by the first toleration that matches, not by the most generous.
    toleration = next((t for t in tolerations if t.tolerates(taint)), None)
    if toleration is None:
        return 0
    return math.inf if toleration.toleration_seconds is None else toleration.toleration_seconds


def _in_condition(node: Node, rules: TaintRules) -> str:
    return next((f"in condition {c}" for c in node.conditions if c in rules.conditions), "")


def tainted(taint: Taint) -> str:
    return f"tainted {taint.key}:{taint.effect}"

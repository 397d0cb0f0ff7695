"""Finding assignments for groups of pods, all or none, each group within its topology.

The search is greedy within a domain, and backtracks over domains and the order of unlike pods. If
that fails for a small gang, it tries every node for every pod, within a bound. Whatever it finds
fits. It may miss an arrangement that only a cleverer packing of many unlike pods has.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain

import msgspec
from msgspec.structs import replace

from makeway.fit.fitter import Fitter
from makeway.fit.obstacle import Exhausted, StepLimit
from makeway.fit.whatif import assume
from makeway.model.cluster import Cluster, NodeState
from makeway.model.node import Node
from makeway.model.pod import Pod
from makeway.model.reasons import Code, Reason
from makeway.model.reservations import PodAssignment
from makeway.model.selectors import tolerated
from makeway.planning.gangs.search import MemberAffinity, Placer, PodSetRequest, by_kind
from makeway.planning.recovery.node_failures import tolerated_for

_STEPS_PER_POD = 10
_NODES_TO_EXPLAIN = 50
_EXHAUSTIVE_PODS = 8
_EXHAUSTIVE_STEPS = 4000

__all__ = ["PodSetRequest", "assign_all", "assign_first_fit", "dependable", "why_not"]


class _Offer(msgspec.Struct, frozen=True):
    node: Node
    room: int
    """How many of the pods it takes at most. Devices are not counted."""
    liking: tuple[int, int]


def assign_all(
    world: Cluster, requests: Iterable[PodSetRequest], steps: StepLimit
) -> tuple[PodAssignment, ...] | None:
    """An assignment for every pod. `world` is left as it was. May raise Refused or Exhausted."""
    requests = [request for request in requests if request.pods]
    if found := next(_FreeRoom(steps).solutions(world, _Placed(world), requests), None):
        return found.assignments
    pods = [pod for request in requests for pod in request.pods]
    if not 1 < len(pods) <= _EXHAUSTIVE_PODS or _interchangeable(pods):
        return None
    rank = MemberAffinity(pods).rank
    todo = [(pod, index) for index, request in enumerate(requests) for pod in request.pods]
    todo.sort(key=lambda each: rank(each[0]))
    cut_short_by_caller = steps.left < _EXHAUSTIVE_STEPS
    try:
        with steps.share(_EXHAUSTIVE_STEPS):
            return _try_every_node(world, todo, requests, steps)
    except Exhausted:
        if cut_short_by_caller:
            raise
        return None


def assign_first_fit(
    world: Cluster, pod: Pod, nodes: Iterable[str], steps: StepLimit
) -> PodAssignment | None:
    """Take an assignment in `world` on the first of the nodes that has one."""
    steps.spend(_STEPS_PER_POD)
    fitter = Fitter(world, pod, steps)
    for name in nodes:
        steps.spend()
        state = world.states.get(name)
        if state and (assignment := fitter.assign(state)) and dependable(state.node, pod):
            assume(world, assignment, steps)
            return assignment
    return None


def dependable(node: Node, pod: Pod) -> bool:
    """The scheduler would also use a node that is about to evict the pod. A gang must not."""
    return node.ready and tolerated_for(node.taints, pod) == math.inf


def why_not(
    world: Cluster, requests: Sequence[PodSetRequest], steps: StepLimit
) -> tuple[Reason, ...]:
    """What most often stands in the way of requests that `assign_all` could not meet."""
    world = world.fork()
    affinity = MemberAffinity([pod for request in requests for pod in request.pods])
    for request in sorted(requests, key=lambda request: all(map(affinity.follows, request.pods))):
        pods = sorted(request.pods, key=affinity.rank)
        nodes = [offer.node.name for offer in _offers(world, request, steps)]
        assignments = _fill(world, pods, nodes, steps)
        if len(assignments) < len(request.pods):
            return _obstacles(world, pods[len(assignments)], steps)
    return tuple(
        Reason(Code.TOPOLOGY, key) for key in sorted({d.required for d in requests} - {""})
    )


class _Placed(msgspec.Struct, frozen=True):
    world: Cluster
    assignments: tuple[PodAssignment, ...] = ()


class _FreeRoom(Placer[_Placed]):
    def __init__(self, steps: StepLimit) -> None:
        self._steps = steps

    def arrangements(
        self, state: _Placed, request: PodSetRequest, *, last: bool
    ) -> Iterator[_Placed]:
        for world, assignments in _arrangements(state.world, request, self._steps):
            yield _Placed(world, (*state.assignments, *assignments))


def _interchangeable(pods: Sequence[Pod]) -> bool:
    """Whether it cannot matter to the others where one of them goes, but for the room it takes."""
    needs = pods[0].needs
    return len(by_kind(pods)) == 1 and not (needs.affinity or needs.anti_affinity or needs.spread)


def _try_every_node(
    world: Cluster,
    todo: Sequence[tuple[Pod, int]],
    requests: Sequence[PodSetRequest],
    steps: StepLimit,
) -> tuple[PodAssignment, ...] | None:
    """`todo` has each pod with the index of its request."""
    if not todo:
        return ()
    (pod, index), *rest = todo
    request, fitter = requests[index], Fitter(world, pod, steps)
    for name in sorted(request.nodes(world)):
        steps.spend()
        state = world.states[name]
        domain = state.node.labels.get(request.required)
        if request.required and (domain is None or request.home not in (None, domain)):
            continue
        if (assignment := fitter.assign(state)) and dependable(state.node, pod):
            steps.spend(_STEPS_PER_POD)
            trial = world.fork()
            assume(trial, assignment, steps)
            settled = [*requests[:index], replace(request, home=domain), *requests[index + 1 :]]
            if (others := _try_every_node(trial, rest, settled, steps)) is not None:
                return assignment, *others
    return None


def _arrangements(
    world: Cluster, request: PodSetRequest, steps: StepLimit
) -> Iterator[tuple[Cluster, list[PodAssignment]]]:
    """Ways to assign one group, best first, each with the world that results."""
    wanted = len(request.pods)
    offers = _offers(world, request, steps)
    if key := request.required or request.preferred:
        domains = _domains(offers, key, request)
        takes = {value: sum(offer.room for offer in inside) for value, inside in domains.items()}
        for value, inside in domains.items():
            if takes[value] >= wanted:
                trial = world.fork()
                assignments = _fill(
                    trial, request.pods, [offer.node.name for offer in inside], steps
                )
                takes[value] = len(assignments)
                if len(assignments) == wanted:
                    yield trial, assignments
        if request.required:
            return

        def roomiest_domain(offer: _Offer) -> tuple[bool, int, str]:
            value = offer.node.labels.get(key, "")
            return value != request.home, -takes.get(value, 0), value

        offers.sort(key=roomiest_domain)
    if sum(offer.room for offer in offers) >= wanted:
        trial = world.fork()
        assignments = _fill(trial, request.pods, [offer.node.name for offer in offers], steps)
        if len(assignments) == wanted:
            yield trial, assignments


def _domains(offers: Iterable[_Offer], key: str, request: PodSetRequest) -> dict[str, list[_Offer]]:
    """Home first, then the best liked, then the tightest, which keeps large domains whole."""
    domains = defaultdict(list)
    for offer in offers:
        if (value := offer.node.labels.get(key)) is not None:
            domains[value].append(offer)
    if request.home is not None:
        return {request.home: domains[request.home]}
    order = sorted(
        domains, key=lambda v: (domains[v][0].liking, sum(o.room for o in domains[v]), v)
    )
    return {value: domains[value] for value in order}


def _offers(world: Cluster, request: PodSetRequest, steps: StepLimit) -> list[_Offer]:
    """The nodes worth trying: the best liked first, then so as to use few, then the fullest."""
    first, wanted = request.pods[0], len(request.pods)
    fitter = Fitter(world, first, steps)
    fitter.prefilter()
    alike = all(pod.needs is first.needs for pod in request.pods)
    least = {
        resource: amount
        for resource in first.needs.requests
        if (amount := min(pod.needs.requests.get(resource, 0) for pod in request.pods))
    }
    states = [world.states[name] for name in request.nodes(world)]
    steps.spend(len(states) // 2)
    offers = [
        _Offer(state.node, room, _liking(state.node, first))
        for state in states
        if (room := _room(state, least)) > 0 and not (alike and fitter.excluded(state.node))
    ]
    offers.sort(key=lambda o: (o.liking, -min(o.room, wanted), o.room, o.node.name))
    return offers


def _room(state: NodeState, requests: Mapping[str, int]) -> int:
    free, allocatable = state.free, state.node.allocatable
    # A resource that the node does not list may still be supplied by DRA.
    return min((free[r] // n for r, n in requests.items() if allocatable.get(r)), default=0)


def _liking(node: Node, pod: Pod) -> tuple[int, int]:
    """Lower is better. A pinned pod is past the scheduler's scoring, so its wishes count here."""
    needs = pod.needs
    if not (node.taints or needs.preferred_nodes):
        return 0, 0
    weight = sum(
        term.weight
        for term in needs.preferred_nodes
        if term.preference.matches(node.name, node.labels)
    )
    return -weight, sum(not t.blocks and not tolerated(t, needs.tolerations) for t in node.taints)


def _fill(
    world: Cluster, pods: Sequence[Pod], nodes: Sequence[str], steps: StepLimit
) -> list[PodAssignment]:
    """Assign pods in `world`, in their order, until one fits nowhere."""
    assignments: list[PodAssignment] = []
    position = {name: index for index, name in enumerate(nodes)}
    for pod in pods:
        # The nodes that turned its twin away are asked last.
        twin = assignments and assignments[-1].pod.needs.requests == pod.needs.requests
        start = position[assignments[-1].node] if twin else 0
        order = map(nodes.__getitem__, chain(range(start, len(nodes)), range(start)))
        if (assignment := assign_first_fit(world, pod, order, steps)) is None:
            break
        assignments.append(assignment)
    return assignments


def _obstacles(world: Cluster, pod: Pod, steps: StepLimit) -> tuple[Reason, ...]:
    """On the nodes that the pod could use, or else why it can use none."""
    fitter = Fitter(world, pod, steps)
    excluded: Counter[Reason] = Counter()
    found: Counter[Reason] = Counter()
    asked = 0
    for name in sorted(world.states):
        state = world.states[name]
        if reason := fitter.excluded(state.node):
            excluded[reason] += 1
        elif not dependable(state.node, pod):
            excluded[Reason(Code.NODE_NOT_READY)] += 1
        elif asked < _NODES_TO_EXPLAIN:
            asked += 1
            found.update(obstacle.reason for obstacle in fitter.obstacles(state))
    common = [reason for reason, _ in (found or excluded).most_common(3)]
    return tuple(sorted(common, key=Reason.message))

"""Finding assignments for groups of pods, all or none, each group within its topology.

The search is greedy within a domain, and backtracks over domains and the order of the groups.
Whatever it finds fits. It may miss an arrangement that only a cleverer packing of unlike pods has.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from itertools import chain

import msgspec

from makeway.fit.fitter import Fitter
from makeway.fit.obstacle import StepLimit
from makeway.fit.whatif import assume
from makeway.model.cluster import Cluster, NodeState
from makeway.model.node import Node
from makeway.model.pod import Pod
from makeway.model.reasons import Code, Reason
from makeway.model.reservations import PodAssignment
from makeway.model.selectors import tolerated
from makeway.planning.recovery.node_failures import tolerated_for

_STEPS_PER_POD = 10
_NODES_TO_EXPLAIN = 50


class PodSetRequest(msgspec.Struct, frozen=True, kw_only=True):
    """Pods that are to be assigned together."""

    pods: tuple[Pod, ...]
    required: str = ""
    preferred: str = ""
    home: str | None = None
    """The domain that the rest of their pod set is in."""
    avoid: Set[str] = frozenset()


class _Offer(msgspec.Struct, frozen=True):
    node: Node
    room: int
    """How many of the pods it takes at most. Devices are not counted."""
    liking: tuple[int, int]


def assign_all(
    world: Cluster, demands: Iterable[PodSetRequest], steps: StepLimit
) -> tuple[PodAssignment, ...] | None:
    """An assignment for every pod. `world` is left as it was. May raise Refused or Exhausted."""
    order = sorted((d for d in demands if d.pods), key=_hardest_first)
    assignments = _search(world, order, steps)
    if assignments is None and len(order) > 1:
        # An earlier group may have taken the only nodes that a later one can use.
        for first in range(1, len(order)):
            assignments = _search(world, [order[first], *order[:first], *order[first + 1 :]], steps)
            if assignments is not None:
                break
    return assignments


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
    world: Cluster, demands: Sequence[PodSetRequest], steps: StepLimit
) -> tuple[Reason, ...]:
    """What most often stands in the way of demands that `assign_all` could not meet."""
    world = world.fork()
    for demand in demands:
        nodes = [offer.node.name for offer in _offers(world, demand, steps)]
        assignments = _fill(world, demand.pods, nodes, steps)
        if len(assignments) < len(demand.pods):
            return _obstacles(world, _largest_first(demand.pods)[len(assignments)], steps)
    return tuple(Reason(Code.TOPOLOGY, key) for key in sorted({d.required for d in demands} - {""}))


def _search(
    world: Cluster, demands: Sequence[PodSetRequest], steps: StepLimit
) -> tuple[PodAssignment, ...] | None:
    if not demands:
        return ()
    for tried, (trial, assignments) in enumerate(_arrangements(world, demands[0], steps)):
        rest = _search(trial, demands[1:], steps)
        if rest is not None:
            return (*assignments, *rest)
        if not tried and _search(world, demands[1:], steps) is None:
            return None  # It is not this group that is in their way.
    return None


def _arrangements(
    world: Cluster, demand: PodSetRequest, steps: StepLimit
) -> Iterator[tuple[Cluster, list[PodAssignment]]]:
    """Ways to assignment one group, best first, each with the world that results."""
    wanted = len(demand.pods)
    offers = _offers(world, demand, steps)
    if key := demand.required or demand.preferred:
        domains = _domains(offers, key, demand)
        takes = {value: sum(offer.room for offer in inside) for value, inside in domains.items()}
        for value, inside in domains.items():
            if takes[value] >= wanted:
                trial = world.fork()
                assignments = _fill(
                    trial, demand.pods, [offer.node.name for offer in inside], steps
                )
                takes[value] = len(assignments)
                if len(assignments) == wanted:
                    yield trial, assignments
        if demand.required:
            return

        def roomiest_domain(offer: _Offer) -> tuple[bool, int, str]:
            value = offer.node.labels.get(key, "")
            return value != demand.home, -takes.get(value, 0), value

        offers.sort(key=roomiest_domain)
    if sum(offer.room for offer in offers) >= wanted:
        trial = world.fork()
        assignments = _fill(trial, demand.pods, [offer.node.name for offer in offers], steps)
        if len(assignments) == wanted:
            yield trial, assignments


def _domains(offers: Iterable[_Offer], key: str, demand: PodSetRequest) -> dict[str, list[_Offer]]:
    """Home first, then the best liked, then the tightest, which keeps large domains whole."""
    domains = defaultdict(list)
    for offer in offers:
        if (value := offer.node.labels.get(key)) is not None:
            domains[value].append(offer)
    if demand.home is not None:
        return {demand.home: domains[demand.home]}
    order = sorted(
        domains, key=lambda v: (domains[v][0].liking, sum(o.room for o in domains[v]), v)
    )
    return {value: domains[value] for value in order}


def _offers(world: Cluster, demand: PodSetRequest, steps: StepLimit) -> list[_Offer]:
    """The nodes worth trying: the best liked first, then so as to use few, then the fullest."""
    first, wanted = demand.pods[0], len(demand.pods)
    fitter = Fitter(world, first, steps)
    fitter.screen()
    alike = all(pod.needs is first.needs for pod in demand.pods)
    least = {
        resource: amount
        for resource in first.needs.requests
        if (amount := min(pod.needs.requests.get(resource, 0) for pod in demand.pods))
    }
    steps.spend(len(world.states) // 2)
    offers = [
        _Offer(state.node, room, _liking(state.node, first))
        for name, state in world.states.items()
        if (room := _room(state, least)) > 0
        and name not in demand.avoid
        and not (alike and fitter.excluded(state.node))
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
    """Assign pods in `world` until one fits nowhere."""
    assignments: list[PodAssignment] = []
    position = {name: index for index, name in enumerate(nodes)}
    for pod in _largest_first(pods):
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


def _size(pod: Pod) -> tuple[int, ...]:
    needs = pod.needs
    devices = len(needs.claims) + sum(sum(container.values()) for container in needs.extended)
    return devices, needs.requests.get("cpu", 0), needs.requests.get("memory", 0)


def _largest_first(pods: Iterable[Pod]) -> list[Pod]:
    return sorted(pods, key=_size, reverse=True)


def _hardest_first(demand: PodSetRequest) -> tuple[object, ...]:
    size = max(map(_size, demand.pods))
    return not demand.required, tuple(-part for part in size), -len(demand.pods)

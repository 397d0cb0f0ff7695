"""Finding seats for groups of pods, all or none, each group within its topology.

The search is greedy within a domain, and backtracks over domains and the order of the groups.
Whatever it finds fits. It may miss an arrangement that only a cleverer packing of unlike pods has.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from itertools import chain

import msgspec

from makeway.fit.fitter import Fitter
from makeway.fit.obstacle import Effort
from makeway.fit.whatif import take_seat
from makeway.model.cluster import Cluster, NodeState
from makeway.model.node import Node
from makeway.model.pod import Pod
from makeway.model.reasons import Code, Reason
from makeway.model.reservations import Seat
from makeway.model.selectors import tolerated
from makeway.planning.recovery.node_failures import tolerated_for

_STEPS_PER_POD = 10
_NODES_TO_EXPLAIN = 50


class Demand(msgspec.Struct, frozen=True, kw_only=True):
    """Pods that are to be seated together."""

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


def seat_all(world: Cluster, demands: Iterable[Demand], effort: Effort) -> tuple[Seat, ...] | None:
    """A seat for every pod. `world` is left as it was. May raise Refused or Exhausted."""
    order = sorted((d for d in demands if d.pods), key=_hardest_first)
    seats = _search(world, order, effort)
    if seats is None and len(order) > 1:
        # An earlier group may have taken the only nodes that a later one can use.
        for first in range(1, len(order)):
            seats = _search(world, [order[first], *order[:first], *order[first + 1 :]], effort)
            if seats is not None:
                break
    return seats


def seat_on(world: Cluster, pod: Pod, nodes: Iterable[str], effort: Effort) -> Seat | None:
    """Take a seat in `world` on the first of the nodes that has one."""
    effort.spend(_STEPS_PER_POD)
    fitter = Fitter(world, pod, effort)
    for name in nodes:
        effort.spend()
        state = world.states.get(name)
        if state and (seat := fitter.seat(state)) and dependable(state.node, pod):
            take_seat(world, seat, effort)
            return seat
    return None


def dependable(node: Node, pod: Pod) -> bool:
    """The scheduler would also use a node that is about to evict the pod. A gang must not."""
    return node.ready and tolerated_for(node.taints, pod) == math.inf


def why_not(world: Cluster, demands: Sequence[Demand], effort: Effort) -> tuple[Reason, ...]:
    """What most often stands in the way of demands that `seat_all` could not meet."""
    world = world.fork()
    for demand in demands:
        nodes = [offer.node.name for offer in _offers(world, demand, effort)]
        seats = _fill(world, demand.pods, nodes, effort)
        if len(seats) < len(demand.pods):
            return _obstacles(world, _largest_first(demand.pods)[len(seats)], effort)
    return tuple(Reason(Code.TOPOLOGY, key) for key in sorted({d.required for d in demands} - {""}))


def _search(world: Cluster, demands: Sequence[Demand], effort: Effort) -> tuple[Seat, ...] | None:
    if not demands:
        return ()
    for tried, (trial, seats) in enumerate(_arrangements(world, demands[0], effort)):
        rest = _search(trial, demands[1:], effort)
        if rest is not None:
            return (*seats, *rest)
        if not tried and _search(world, demands[1:], effort) is None:
            return None  # It is not this group that is in their way.
    return None


def _arrangements(
    world: Cluster, demand: Demand, effort: Effort
) -> Iterator[tuple[Cluster, list[Seat]]]:
    """Ways to seat one group, best first, each with the world that results."""
    wanted = len(demand.pods)
    offers = _offers(world, demand, effort)
    if key := demand.required or demand.preferred:
        domains = _domains(offers, key, demand)
        takes = {value: sum(offer.room for offer in inside) for value, inside in domains.items()}
        for value, inside in domains.items():
            if takes[value] >= wanted:
                trial = world.fork()
                seats = _fill(trial, demand.pods, [offer.node.name for offer in inside], effort)
                takes[value] = len(seats)
                if len(seats) == wanted:
                    yield trial, seats
        if demand.required:
            return

        def roomiest_domain(offer: _Offer) -> tuple[bool, int, str]:
            value = offer.node.labels.get(key, "")
            return value != demand.home, -takes.get(value, 0), value

        offers.sort(key=roomiest_domain)
    if sum(offer.room for offer in offers) >= wanted:
        trial = world.fork()
        seats = _fill(trial, demand.pods, [offer.node.name for offer in offers], effort)
        if len(seats) == wanted:
            yield trial, seats


def _domains(offers: Iterable[_Offer], key: str, demand: Demand) -> dict[str, list[_Offer]]:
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


def _offers(world: Cluster, demand: Demand, effort: Effort) -> list[_Offer]:
    """The nodes worth trying: the best liked first, then so as to use few, then the fullest."""
    first, wanted = demand.pods[0], len(demand.pods)
    fitter = Fitter(world, first, effort)
    fitter.screen()
    alike = all(pod.needs is first.needs for pod in demand.pods)
    least = {
        resource: amount
        for resource in first.needs.requests
        if (amount := min(pod.needs.requests.get(resource, 0) for pod in demand.pods))
    }
    effort.spend(len(world.states) // 2)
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


def _fill(world: Cluster, pods: Sequence[Pod], nodes: Sequence[str], effort: Effort) -> list[Seat]:
    """Seat pods in `world` until one finds no seat."""
    seats: list[Seat] = []
    position = {name: index for index, name in enumerate(nodes)}
    for pod in _largest_first(pods):
        # The nodes that turned its twin away are asked last.
        twin = seats and seats[-1].pod.needs.requests == pod.needs.requests
        start = position[seats[-1].node] if twin else 0
        order = map(nodes.__getitem__, chain(range(start, len(nodes)), range(start)))
        if (seat := seat_on(world, pod, order, effort)) is None:
            break
        seats.append(seat)
    return seats


def _obstacles(world: Cluster, pod: Pod, effort: Effort) -> tuple[Reason, ...]:
    """On the nodes that the pod could use, or else why it can use none."""
    fitter = Fitter(world, pod, effort)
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


def _hardest_first(demand: Demand) -> tuple[object, ...]:
    size = max(map(_size, demand.pods))
    return not demand.required, tuple(-part for part in size), -len(demand.pods)

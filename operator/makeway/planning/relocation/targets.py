"""Finds a node for each moved pod, and proves the moves one after the other with the real filters.

A target has room now: no pod is moved or evicted to make room for a replacement.
"""

from bisect import bisect_left
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence, Set
from functools import cached_property
from itertools import islice
from operator import itemgetter
from typing import NamedTuple

from msgspec.structs import replace

from makeway.fit.fitter import Fitter
from makeway.fit.obstacle import Refused, StepLimit
from makeway.fit.whatif import assume, vacate
from makeway.model.cluster import Cluster, NodeState
from makeway.model.pod import Pod
from makeway.model.preemption import Action
from makeway.model.reservations import hold_taint
from makeway.planning.gangs.assignment import dependable
from makeway.planning.kueue.room_keeping import awaited_nodes
from makeway.planning.kueue.taints import any_hold
from makeway.planning.preemption.reprieve import is_local
from makeway.planning.relocation.free_room import Amounts, amounts_of, free_on, has_room
from makeway.planning.relocation.movable import MovablePod, PlannedMove
from makeway.planning.relocation.replacements import detached, predicted_replacement
from makeway.planning.snapshot import Snapshot, world_with

_STEPS_PER_PLACEMENT = 20
_NODES_PER_STEP = 8

Moves = tuple[PlannedMove, ...]


class _Demand(NamedTuple):
    kind: Hashable
    """Equal for pods whose replacements fit the same nodes."""
    amounts: Amounts | None
    """None if nothing can be predicted for it."""
    independent: bool
    """Whether its fit on a node depends on nothing but that node."""


def is_independent(world: Cluster, pod: Pod, steps: StepLimit) -> bool:
    """Whether the order of moves cannot matter to its replacement. May raise Refused."""
    named = any(claim.resource_claim_name for claim in pod.needs.claims)
    return not named and is_local(world, [predicted_replacement(pod)], steps)


def world_for_targets(snapshot: Snapshot, mine: Sequence[Pod]) -> Cluster:
    """The cluster as it is, with all room taken that is promised to others, and their holds."""
    world = world_with(snapshot.cluster, assignments=snapshot.assignments(mine=mine))
    key = snapshot.settings.hold_taint_key
    for reservation in snapshot.reservations:
        for name, value in reservation.holds.items():
            if (node := world.nodes.get(name)) and not node.taint(key):
                world.put(replace(node, taints=(*node.taints, hold_taint(key, value))))
    for node in map(world.nodes.__getitem__, awaited_nodes(snapshot.cluster)):
        if not node.taint(key):  # Kueue has promised its room
            world.put(replace(node, taints=(*node.taints, any_hold(snapshot.settings))))
    return world


def begin_move(world: Cluster, pod: Pod, action: Action) -> None:
    """Make the world what the replacement finds."""
    if action == Action.RESTART:
        vacate(world, pod)
    elif world.pod(pod.key, pod.uid):
        world.put(detached(pod))


class TargetSearch:
    """Its methods may raise Exhausted."""

    def __init__(
        self,
        world: Cluster,
        steps: StepLimit,
        *,
        preferred: Mapping[str, str] | None = None,
        replacements: Mapping[str, Pod] | None = None,
    ) -> None:
        """By a moved pod's UID: the node to try first, and its replacement if that exists."""
        self._world = world
        self._steps = steps
        self._preferred = preferred or {}
        self._replacements = replacements or {}
        self._demands: dict[Hashable, _Demand] = {}
        self._frees: dict[str, list[int]] = {}
        self._amounts: dict[str, list[int]] = {}
        self._by_free: dict[str, list[str]] = {}
        self._some_targets: dict[Hashable, list[str]] = {}
        self._impossible: set[Hashable] = set()

    def has_target(self, pod: Pod) -> bool:
        """False only if it has none, whatever else is moved."""
        demand = self._demand(pod)
        if demand.kind not in self._some_targets:
            nodes = self._nodes_with_room(demand)
            if demand.independent:
                fitter = Fitter(self._world, self._replacement(pod), self._steps)
                nodes = (name for name in nodes if self._admits(fitter, name))
            self._some_targets[demand.kind] = list(islice(nodes, 2))
        return any(name != pod.node for name in self._some_targets[demand.kind])

    def prove(
        self,
        pods: Sequence[MovablePod],
        held: Set[str],
        acceptable: Callable[[Moves], bool] | None = None,
        *,
        in_order: bool = False,
    ) -> Moves | None:
        """The moves in an order in which each is possible. None goes to a node in `held`."""
        demands = [self._demand(each.pod) for each in pods]
        independent = all(d.independent for d in demands)
        # Room that a pod leaves on a node that is not held may serve a later one.
        independent &= all(each.pod.node in held for each in pods)
        question = None
        if independent and not (acceptable or in_order):
            pods = sorted(pods, key=self._largest_first)
            question = tuple(self._demand(each.pod).kind for each in pods), frozenset(held)
            if question in self._impossible:
                return None
        any_order = not (independent or in_order)
        proofs = self._extend(self._world, pods, (), held, frozenset(), any_order)
        moves = next(filter(acceptable, proofs) if acceptable else proofs, None)
        if question and moves is None:
            self._impossible.add(question)
        if moves and independent and not in_order:  # what can be undone goes first
            return tuple(sorted(moves, key=lambda move: move.action == Action.RESTART))
        return moves

    def _extend(
        self,
        world: Cluster,
        pods: Sequence[MovablePod],
        moves: Moves,
        held: Set[str],
        tried: frozenset[tuple[Hashable, str]],
        any_order: bool,
    ) -> Iterator[Moves]:
        """`tried` has the nodes on which an earlier pod of each kind has led nowhere."""
        if not pods:
            yield moves
            return
        for movable in pods if any_order else pods[:1]:
            pod, rest = movable.pod, [each for each in pods if each is not movable]
            demand = self._demand(pod)
            for action in movable.actions[:1] if demand.independent else movable.actions:
                before = world.fork()
                if pod.uid not in self._replacements:
                    begin_move(before, pod, action)
                for name, after in self._placements(before, pod, held, tried):
                    vacate(after, pod)
                    made = (*moves, PlannedMove(movable, action, name))
                    yield from self._extend(after, rest, made, held, tried, any_order)
                    if demand.independent and not any_order:
                        tried |= {(demand.kind, name)}

    def _placements(
        self, world: Cluster, pod: Pod, held: Set[str], tried: Set[tuple[Hashable, str]]
    ) -> Iterator[tuple[str, Cluster]]:
        demand, replacement = self._demand(pod), self._replacement(pod)
        self._steps.spend(_STEPS_PER_PLACEMENT + len(world.states) // 4 * bool(pod.needs.spread))
        try:
            fitter = Fitter(world, replacement, self._steps)
            for name in self._candidates(world, pod):
                if name in held or name == pod.node or (demand.kind, name) in tried:
                    continue
                self._steps.spend()
                state = world.states[name]
                if (assignment := fitter.assign(state)) and dependable(state.node, replacement):
                    self._steps.spend(_STEPS_PER_PLACEMENT)
                    after = world.fork()
                    assume(after, assignment, self._steps)
                    yield name, after
        except Refused:
            return

    def _candidates(self, world: Cluster, pod: Pod) -> Iterator[str]:
        first = self._preferred.get(pod.uid)
        if first in world.states:
            yield first or ""
        yield from (name for name in self._nodes_with_room(self._demand(pod)) if name != first)

    def _nodes_with_room(self, demand: _Demand) -> Iterator[str]:
        """The fullest first, which leaves large room whole."""
        world, amounts = self._world, demand.amounts
        if amounts is None:
            return
        skipped = {
            name: bisect_left(self._sorted_amounts(name), amount)
            for name, amount in amounts.items()
            if name != "pods" or len(amounts) == 1
        }
        scarcest = max(skipped, key=skipped.__getitem__)
        nodes = self._sorted_by_free(scarcest)
        for index in range(skipped[scarcest], len(nodes)):
            self._steps.spend(index % _NODES_PER_STEP == 0)
            if has_room(world, world.states[name := nodes[index]], amounts):
                yield name

    @cached_property
    def _states(self) -> list[tuple[str, NodeState, Mapping[str, int]]]:
        by_name = sorted(self._world.states.items(), key=itemgetter(0))
        return [(name, state, state.free) for name, state in by_name]

    def _free(self, resource: str) -> list[int]:
        """In the order of `_states`."""
        if resource not in self._frees:
            self._frees[resource] = [
                free[resource] if resource in free else free_on(self._world, state, resource)
                for _, state, free in self._states
            ]
        return self._frees[resource]

    def _sorted_amounts(self, resource: str) -> list[int]:
        if resource not in self._amounts:
            self._amounts[resource] = sorted(self._free(resource))
        return self._amounts[resource]

    def _sorted_by_free(self, resource: str) -> list[str]:
        if resource not in self._by_free:
            free, states = self._free(resource), self._states
            order = sorted(range(len(free)), key=free.__getitem__)
            self._by_free[resource] = [states[index][0] for index in order]
        return self._by_free[resource]

    def _admits(self, fitter: Fitter, name: str) -> bool:
        self._steps.spend()
        try:
            return fitter.fits(self._world.states[name])
        except Refused:
            return False

    def _replacement(self, pod: Pod) -> Pod:
        return self._replacements.get(pod.uid) or predicted_replacement(pod)

    def _replacement_uid(self, pod: Pod) -> str:
        return self._replacements[pod.uid].uid if pod.uid in self._replacements else ""

    def _largest_first(self, movable: MovablePod) -> tuple[list[int], str]:
        demand = self._demand(movable.pod)
        return [-amount for amount in (demand.amounts or {}).values()], repr(demand.kind)

    def _demand(self, pod: Pod) -> _Demand:
        alike = id(pod.needs), pod.namespace, pod.label_key, self._replacement_uid(pod)
        if alike not in self._demands:
            self._steps.spend(_STEPS_PER_PLACEMENT)
            self._demands[alike] = self._demand_of(pod, alike)
        return self._demands[alike]

    def _demand_of(self, pod: Pod, alike: Hashable) -> _Demand:
        world, steps, replacement = self._world, self._steps, predicted_replacement(pod)
        try:
            fitter = Fitter(world, replacement, steps)
            fitter.prefilter()
            if pod.uid in self._replacements:  # the scheduler may have reserved its devices already
                return _Demand(pod.uid, {"pods": 1}, False)
            if is_independent(world, pod, steps):
                return _Demand(fitter.shape, amounts_of(world, replacement, steps), True)
            bare = replace(replacement, needs=replace(pod.needs, claims=()))
            return _Demand(alike, amounts_of(world, bare, steps), False)
        except Refused:
            return _Demand(alike, None, False)

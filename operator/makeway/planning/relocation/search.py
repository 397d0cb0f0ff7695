"""The search for the fewest and cheapest moves, alone or together with victims.

Plans are ranked by their victims, then by the number of moves, then by the number of restarts, and
then by the moved pods' price as victims. The search is branch and bound: over the nodes for each of
the preemptor's pods, in the order of a lower bound, and on a node over the pods that an obstacle
names.
"""

import heapq
import math
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from makeway.fit.fitter import Fitter
from makeway.fit.node_rules import selects
from makeway.fit.obstacle import Exhausted, Obstacle, StepLimit
from makeway.fit.whatif import assume
from makeway.model.cluster import Cluster
from makeway.model.pod import Pod
from makeway.model.preemption import Action
from makeway.model.reservations import PodAssignment
from makeway.planning.gangs.assignment import dependable
from makeway.planning.gangs.search import MemberAffinity, PodSetRequest, by_kind, domains_of
from makeway.planning.preemption.reprieve import AssignmentCheck, is_local
from makeway.planning.preemption.victims.branch_and_bound import NodeSearch
from makeway.planning.preemption.victims.candidates import Candidates, VictimGroup, pods_of
from makeway.planning.preemption.victims.cost import FREE, Cost, Selection
from makeway.planning.relocation.free_room import Amounts, amounts_of, fewest_moves, shortfalls
from makeway.planning.relocation.movable import MovablePod, MoveCandidates
from makeway.planning.relocation.replacements import predicted_replacement
from makeway.planning.relocation.targets import Moves, TargetSearch
from makeway.planning.snapshot import world_with

_TIES_COMPARED = 10
"""Of the nodes that cannot do with fewer moves than the best, this many may do it more cheaply."""
_NODES_WITH_VICTIMS = 40
_STEPS_TO_IMPROVE = 30_000
"""What a gang's search may spend after its first plan."""
_STEPS_PER_NODE = 20
_STEPS_PER_MEMBER = 300


class Rank(NamedTuple):
    victims: Cost = FREE
    moves: float = 0
    restarts: int = 0
    price: int = 0

    def plus(self, pod: MovablePod) -> "Rank":
        restarts = self.restarts + (pod.actions[0] == Action.RESTART)
        return Rank(self.victims, self.moves + 1, restarts, self.price + pod.price)


class MoveChoice(msgspec.Struct, frozen=True):
    """A plan for all of the preemptor's pods, or for the first few."""

    world: Cluster
    """Without the moved pods and the victims, and with the assignments taken."""
    assignments: tuple[PodAssignment, ...] = ()
    moved: tuple[MovablePod, ...] = ()
    moves: Moves = ()
    groups: tuple[VictimGroup, ...] = ()
    total: Selection = Selection()
    rank: Rank = Rank()
    homes: Mapping[int, str | None] = {}
    """The topology domain of each pod set that has one."""


class _Member(NamedTuple):
    pod: Pod
    pod_set: int
    kind: Hashable


class _Place(NamedTuple):
    """One of the preemptor's pods, on one node."""

    choice: MoveChoice
    fitter: Fitter
    node: str


class MoveSearch:
    def __init__(
        self,
        world: Cluster,
        candidates: MoveCandidates,
        targets: TargetSearch,
        steps: StepLimit,
        *,
        most: int,
        victims: Candidates | None = None,
        ceiling: Rank | None = None,
    ) -> None:
        """`most` bounds the moves. With `victims`, pods may be evicted too."""
        self._world = world
        self._candidates = candidates
        self._targets = targets
        self._steps = steps
        self._most = most
        self._victims = victims
        self._ceiling = ceiling or Rank(Cost(2**31))
        self._hold_key = candidates.snapshot.settings.hold_taint_key
        self._ranked: dict[Hashable, list[tuple[float, str]]] = {}
        self._amounts: dict[Hashable, Amounts] = {}
        self.best: MoveChoice | None = None
        self.cut_short = False

    def run(self, requests: Sequence[PodSetRequest], *, gang: bool) -> MoveChoice | None:
        """Each request names its nodes in `within`. May raise Refused."""
        self._requests, self._gang = requests, gang
        pods = [pod for request in requests for pod in request.pods]
        self._local = is_local(self._world, pods, self._steps)
        rank = MemberAffinity(pods).rank
        members = [
            _Member(pod, index, (index, number))
            for index, request in enumerate(requests)
            for number, kind in enumerate(by_kind(request.pods))
            for pod in kind
        ]
        self._members = sorted(members, key=lambda member: rank(member.pod))
        starts = self._starts()
        for tried, start in enumerate(starts):
            left = self._steps.left
            share = max(left // (len(starts) - tried), _STEPS_PER_MEMBER * (len(pods) + 8))
            try:
                with self._steps.share(share):
                    self._search(start)
            except Exhausted:
                self.cut_short = True
                if self._steps.left <= 0:
                    break
        return self.best

    def _starts(self) -> list[MoveChoice]:
        """One for each domain of the first pod set, so that none uses up the steps of the rest."""
        homes = {index: r.home for index, r in enumerate(self._requests) if r.required}
        first = self._members[0]
        request, start = self._requests[first.pod_set], MoveChoice(self._world, homes=homes)
        if not request.required or request.home is not None:
            return [start]
        bounds = {name: bound for bound, name in self._ranking(first, None)}
        domains = domains_of(self._world, bounds, request.required)

        def least_moves(value: str) -> float:
            least = heapq.nsmallest(len(request.pods), map(bounds.__getitem__, domains[value]))
            return sum(least) + len(request.pods) - len(least)

        ordered = sorted(domains, key=least_moves)
        return [replace(start, homes={**homes, first.pod_set: value}) for value in ordered]

    def _search(self, start: MoveChoice) -> None:
        """Depth first, with a stack of its own: a gang may be deeper than Python's."""
        stack, seen = [self._extensions(start)], set()
        while stack:
            choice = next(stack[-1], None)
            if choice is None:
                stack.pop()
            elif len(choice.assignments) == len(self._members):
                self._keep(choice)
            elif (mark := self._mark(choice)) not in seen:
                seen.add(mark)
                stack.append(self._extensions(choice))

    def _mark(self, choice: MoveChoice) -> Hashable:
        """Equal for plans that differ only in which of two alike members goes where."""
        places = zip(self._members, choice.assignments, strict=False)
        nodes = sorted((repr(member.kind), assignment.node) for member, assignment in places)
        return tuple(nodes), frozenset(choice.moved), frozenset(choice.groups)

    def _extensions(self, choice: MoveChoice) -> Iterator[MoveChoice]:
        member = self._members[len(choice.assignments)]
        world, rank = choice.world, choice.rank
        self._steps.spend(_STEPS_PER_NODE + len(choice.assignments) // 2)
        fitter = Fitter(world, member.pod, self._steps, ignore_taints=frozenset({self._hold_key}))
        ties = _TIES_COMPARED
        nodes = (each for each in self._nodes(choice, member) if self._admits(fitter, each[1]))
        for bound, name in islice(nodes, _NODES_WITH_VICTIMS) if self._victims else nodes:
            place = _Place(choice, fitter, name)
            self._steps.spend(_STEPS_PER_NODE)
            if self._victims:
                yield from self._with_victims(place, self._victims)
                continue
            least = rank._replace(moves=rank.moves + bound)
            ties -= least.moves == self._ceiling.moves
            if least >= self._ceiling or least.moves > self._most or ties < 0:
                return
            for moved in self._move_sets(place, (), rank, frozenset()):
                if extended := self._extended(place, moved, Selection(spent=choice.total.spent)):
                    yield extended

    def _admits(self, fitter: Fitter, name: str) -> bool:
        node = self._world.nodes[name]
        usable = dependable(node, fitter.pod) if self._gang else node.ready
        return usable and fitter.excluded(node) is None

    def _nodes(self, choice: MoveChoice, member: _Member) -> Iterator[tuple[float, str]]:
        """In the order of the fewest moves that each could take."""
        home = choice.homes.get(member.pod_set)
        ranking = self._ranking(member, home)
        changed = {assignment.node for assignment in choice.assignments}
        changed.update(pod.node for pod in self._gone(choice))
        if not changed:
            return iter(ranking)
        again = self._bounds(choice.world, member, self._within(member, home, changed))
        return heapq.merge(again, (each for each in ranking if each[1] not in changed))

    def _ranking(self, member: _Member, home: str | None) -> list[tuple[float, str]]:
        if (member.kind, home) not in self._ranked:
            if home is None:
                nodes = self._within(member, None, self._world.states)
                ranking = self._bounds(self._world, member, nodes)
                self._ranked[member.kind, None] = ranking
                key = self._requests[member.pod_set].required
                for each in ranking if key else ():
                    value = self._world.nodes[each[1]].labels[key]
                    self._ranked.setdefault((member.kind, value), []).append(each)
            elif (member.kind, None) not in self._ranked:
                self._ranking(member, None)
        return self._ranked.get((member.kind, home), [])

    def _within(self, member: _Member, home: str | None, nodes: Collection[str]) -> list[str]:
        request = self._requests[member.pod_set]
        names = [name for name in nodes if request.within is None or name in request.within]
        if not request.required:
            return names
        domains = domains_of(self._world, names, request.required)
        return [n for value, inside in domains.items() if home in (None, value) for n in inside]

    def _bounds(
        self, world: Cluster, member: _Member, nodes: Sequence[str]
    ) -> list[tuple[float, str]]:
        if member.kind not in self._amounts:
            self._amounts[member.kind] = amounts_of(self._world, member.pod, self._steps)
        amounts = self._amounts[member.kind]
        if self._victims:  # there is no bound to go by
            return shortfalls(world, filter(self._may_need_a_move, nodes), amounts)
        needs = member.pod.needs
        if needs.node_selector or needs.node_affinity:  # cheaper than a bound
            states = world.states
            nodes = [name for name in nodes if selects(needs, states[name].node)]
        found = fewest_moves(world, nodes, amounts, self._candidates)
        return sorted([each for each in found if each[0] <= self._most])

    def _may_need_a_move(self, node: str) -> bool:
        return self._gang or any(
            map(self._candidates.may_qualify, self._world.pods_on(node).values())
        )

    def _move_sets(
        self, place: _Place, moved: tuple[MovablePod, ...], rank: Rank, spared: frozenset[str]
    ) -> Iterator[tuple[MovablePod, ...]]:
        """The sets that clear the node. The n-th branch spares the pods of those before it."""
        obstacles = self._obstacles(place, moved)
        if not obstacles:
            yield moved
            return
        covers = [(o.need, self._options(place, o, spared)) for o in obstacles]
        _, narrowest = min(covers, key=lambda cover: len(cover[1]))
        for pod in sorted(narrowest, key=lambda p: (-narrowest[p], Rank().plus(p), p.pod.key)):
            least = max(_least(rank, need, options) for need, options in covers)
            if least >= self._ceiling or least.moves > self._most:
                return
            if self._targets.has_target(pod.pod):
                yield from self._move_sets(place, (*moved, pod), rank.plus(pod), spared)
            spared |= {pod.pod.key}
            for _, options in covers:
                options.pop(pod, None)

    def _obstacles(self, place: _Place, moved: Sequence[MovablePod]) -> list[Obstacle]:
        self._steps.spend(4)
        gone = frozenset(each.pod.key for each in moved)
        return place.fitter.obstacles(place.choice.world.states[place.node], gone)

    def _options(
        self, place: _Place, obstacle: Obstacle, spared: Collection[str] = ()
    ) -> dict[MovablePod, int]:
        pods, options = place.choice.world.pods, {}
        self._steps.spend(len(obstacle.freeable))
        for key, freeable in obstacle.freeable.items():
            if freeable > 0 and key not in spared:
                verdict = self._candidates.judge(pods[key])
                if isinstance(verdict, MovablePod):
                    options[verdict] = min(freeable, obstacle.need)
        return options

    def _with_victims(self, place: _Place, victims: Candidates) -> Iterator[MoveChoice]:
        """For each set of the pods in the way that can be moved, the cheapest victims beside it."""
        options = {p for o in self._obstacles(place, ()) for p in self._options(place, o)}

        def harm_if_evicted(movable: MovablePod) -> tuple[float, int, str]:
            group = victims.group(movable.pod)
            priority = group.priority if isinstance(group, VictimGroup) else math.inf
            return priority, movable.price, movable.pod.key

        movable = [each for each in options if self._targets.has_target(each.pod)]
        movable.sort(key=harm_if_evicted, reverse=True)
        if movable or self._gang:
            yield from self._mixes(place, victims, (), movable)

    def _mixes(
        self,
        place: _Place,
        victims: Candidates,
        moved: tuple[MovablePod, ...],
        rest: Sequence[MovablePod],
    ) -> Iterator[MoveChoice]:
        choice = place.choice
        held = {place.node, *(assignment.node for assignment in choice.assignments)}
        may_move = len(choice.moved) + len(moved) < self._most and self._obstacles(place, moved)
        for index, pod in enumerate(rest if may_move else ()):
            if self._cheapest_victims(place, victims, (*moved, *rest[index:])) is None:
                break  # not even if all that are left could be moved
            if self._targets.prove((*choice.moved, *moved, pod), held) is not None:
                yield from self._mixes(place, victims, (*moved, pod), rest[index + 1 :])
        selection = self._cheapest_victims(place, victims, moved)
        if selection and (extended := self._extended(place, moved, selection)):
            yield extended

    def _cheapest_victims(
        self, place: _Place, victims: Candidates, moved: Sequence[MovablePod]
    ) -> Selection | None:
        choice, ceiling = place.choice, self._ceiling
        state = choice.world.states[place.node]
        search = NodeSearch(choice.world, state, place.fitter, victims, self._steps, lambda _: True)
        start = Selection(gone=frozenset(m.pod.key for m in moved), spent=choice.total.spent)
        # Equal victims will do if they take fewer moves.
        limit = ceiling.victims._replace(price=ceiling.victims.price + bool(ceiling.moves))
        search.run(start, limit)
        return search.best

    def _extended(
        self, place: _Place, moved: Sequence[MovablePod], selection: Selection
    ) -> MoveChoice | None:
        choice, member = place.choice, self._members[len(place.choice.assignments)]
        total = choice.total.joined(selection)
        moved = (*choice.moved, *moved)
        rank = Rank(total.cost, len(moved), 0, sum(each.price for each in moved))
        restarted = [each.pod for each in moved if each.actions[0] == Action.RESTART]
        if rank._replace(restarts=len(restarted)) >= self._ceiling:
            return None
        if any(len(moved) > each.grant.rule.max_moves for each in moved):
            return None
        groups = (*choice.groups, *selection.groups)
        if restarted and self._fail_a_job(restarted, groups):
            return None
        assignment = PodAssignment(member.pod, place.node)
        extended = replace(
            choice, assignments=(*choice.assignments, assignment), moved=moved, groups=groups
        )
        moves = self._proved(extended)
        if moves is None:
            return None
        rank = rank._replace(restarts=sum(move.action == Action.RESTART for move in moves))
        world, homes = choice.world, choice.homes
        if len(extended.assignments) < len(self._members):
            world = world_with(world, self._gone(extended))
            assume(world, assignment, self._steps)
            if key := self._requests[member.pod_set].required:
                homes = {**homes, member.pod_set: world.nodes[place.node].labels[key]}
        return replace(extended, world=world, moves=moves, total=total, rank=rank, homes=homes)

    def _fail_a_job(self, restarted: Sequence[Pod], groups: Sequence[VictimGroup]) -> bool:
        owners = {pod.controller for pod in restarted}
        siblings = [pod for pod in pods_of(groups) if pod.controller in owners]
        return self._candidates.fail_a_job([*restarted, *siblings])

    def _proved(self, choice: MoveChoice) -> Moves | None:
        held = {assignment.node for assignment in choice.assignments}
        repels = any(each.pod.needs.anti_affinity for each in choice.moved)
        if len(choice.assignments) < len(self._members) or (self._local and not repels):
            return self._targets.prove(choice.moved, held)

        def preemptor_fits(moves: Moves) -> bool:
            self._steps.spend(_STEPS_PER_NODE * len(choice.assignments))
            world = world_with(self._world, self._gone(choice), replacement_places(moves))
            check = AssignmentCheck(world, choice.assignments, self._hold_key, self._steps)
            return not check.obstacles(())

        return self._targets.prove(choice.moved, held, preemptor_fits)

    def _gone(self, choice: MoveChoice) -> list[Pod]:
        return [*(each.pod for each in choice.moved), *pods_of(choice.groups)]

    def _keep(self, choice: MoveChoice) -> None:
        if choice.rank < self._ceiling:
            if self._gang and self.best is None:
                self._steps.left = min(self._steps.left, _STEPS_TO_IMPROVE)
            self.best, self._ceiling = choice, choice.rank


def replacement_places(moves: Moves) -> list[PodAssignment]:
    return [PodAssignment(predicted_replacement(move.movable.pod), move.to) for move in moves]


def _least(rank: Rank, need: int, options: Mapping[MovablePod, int]) -> Rank:
    """A lower bound on the rank, once enough of these pods have been moved too."""
    count, sizes = 0, sorted(options.values())
    while need > 0 and sizes:
        count, need = count + 1, need - sizes.pop()
    if need > 0:
        return rank._replace(moves=math.inf)
    for pod in heapq.nsmallest(count, options, key=Rank().plus):
        rank = rank.plus(pod)
    return rank

"""Victims and assignments for a whole gang.

The search is admission's, over topology domains and the order of unlike pods. In each attempt
every member gets the cheapest place left by those before it. The cheapest attempt wins, and then
every victim that the gang can do without is spared. That is not proved optimal.
"""

import math
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from makeway.fit.obstacle import Exhausted, StepLimit
from makeway.model.cluster import Cluster
from makeway.model.gangs.gang import Gang
from makeway.model.pod import Pod
from makeway.model.reasons import Code, Reason
from makeway.model.reservations import PodAssignment
from makeway.planning.gangs.assignment import assign_all
from makeway.planning.gangs.search import Placer, PodSetRequest, domains_of, requests_of
from makeway.planning.preemption.member_places import MemberPlaces
from makeway.planning.preemption.reprieve import AssignmentCheck
from makeway.planning.preemption.victims.candidates import (
    Candidates,
    VictimGroup,
    costliest_first,
    pods_of,
)
from makeway.planning.preemption.victims.cost import Cost, Selection
from makeway.planning.snapshot import world_with

_REASSIGNMENT_LIMIT = 2_000  # members times victims, up to which other nodes are tried
_EVICT_ALL_LIMIT = 2_000  # pods on its nodes, up to which admission is tried without any of them


@dataclass
class GangChoice:
    places: MemberPlaces | None = None
    """Those of the pod set that was placed last."""
    assignments: list[PodAssignment] = field(default_factory=list)
    groups: list[VictimGroup] = field(default_factory=list)
    total: Selection = field(default_factory=Selection)
    cut_short: bool = False
    minimal: bool = False
    """Whether it is known that no victim can be spared with the members where they are."""


class GangSearch(Placer[GangChoice]):
    def __init__(
        self, gang: Gang, nodes: Collection[str], candidates: Candidates, steps: StepLimit
    ) -> None:
        """`steps` is what each member's search may spend, and what backtracking may in all."""
        self._gang = gang
        self._nodes = frozenset(nodes)
        self._candidates = candidates
        self._steps = steps
        self._allowance = steps.left
        self._hold_key = candidates.snapshot.settings.hold_taint_key
        self._world = candidates.snapshot.cluster
        self._ceiling: Cost | None = None
        self._spent = 0
        self._cut_short = False
        self.reasons: Counter[Reason] = Counter()
        """If nothing was found: on how many nodes each reason holds."""
        self.most_assigned = 0

    def run(self, world: Cluster) -> GangChoice | None:
        self._world = world
        requests = [replace(r, within=self._nodes) for r in requests_of(world, self._gang)]
        anywhere = self._plan(world, requests)
        if anywhere is None or all(r.required or not r.preferred for r in requests):
            return anywhere
        # A preference is worth a choice among victims, and never one more of them.
        strict = [replace(r, required=r.required or r.preferred) for r in requests]
        together = self._plan(world, strict)
        if together is None:
            return anywhere
        self._spare(world, together, requests)
        return min(together, anywhere, key=self._harm)

    def _plan(self, world: Cluster, requests: Sequence[PodSetRequest]) -> GangChoice | None:
        best = None
        self._ceiling, self._spent = None, 0
        for best in self.solutions(world, GangChoice(), requests):
            self._ceiling = best.total.cost
            if not best.groups:
                break
        if best is None and self.most_assigned:
            best = self._after_evicting_all(world, requests)
        if best is None:
            if self._cut_short:
                self.reasons[Reason(Code.TOO_COMPLEX, "the members' places")] = 0
            return None
        best.cut_short |= self._cut_short
        self._spare(world, best, requests)
        return best

    def may_backtrack(self) -> bool:
        self._cut_short |= self._spent > self._allowance
        return self._spent <= self._allowance

    def arrangements(
        self, state: GangChoice, request: PodSetRequest, *, last: bool
    ) -> Iterator[GangChoice]:
        reasons: Counter[Reason] = Counter()
        choices, ceiling = [], self._ceiling
        for nodes in _domains(self._world, request):
            if choice := self._assign_all(state, request.pods, nodes, ceiling, reasons):
                choices.append(choice)
                if last:
                    ceiling = choice.total.cost
        self.reasons |= reasons  # not added up: each attempt meets the same nodes again
        if request.required and not choices:
            self.reasons[Reason(Code.TOPOLOGY, request.required)] = 0
        for choice in sorted(choices, key=lambda choice: choice.total.cost):
            if self._ceiling is None or choice.total.cost < self._ceiling:
                yield choice

    def _assign_all(
        self,
        start: GangChoice,
        pods: Sequence[Pod],
        nodes: set[str],
        ceiling: Cost | None,
        reasons: Counter[Reason],
    ) -> GangChoice | None:
        world = start.places.world() if start.places else self._world
        places = MemberPlaces(world, nodes, self._candidates, self._steps, self._allowance)
        choice = GangChoice(
            places, list(start.assignments), list(start.groups), start.total, start.cut_short
        )
        try:
            for pod in pods:
                found = places.cheapest(pod, choice.total)
                if found.selection is None:
                    if ceiling is None:
                        reasons.update(found.reasons + places.reasons())
                        self.most_assigned = max(self.most_assigned, len(choice.assignments))
                    return None
                choice.total = choice.total.joined(found.selection)
                if ceiling is not None and choice.total.cost >= ceiling:
                    return None
                assignment = PodAssignment(pod, found.node)
                places.take(assignment, pods_of(found.selection.groups))
                choice.assignments.append(assignment)
                choice.groups += found.selection.groups
                choice.cut_short |= found.cut_short
            choice.minimal = not choice.cut_short and places.filled_nodes == len(choice.assignments)
            return choice
        finally:
            self._spent += places.steps_spent

    def _after_evicting_all(
        self, world: Cluster, requests: Sequence[PodSetRequest]
    ) -> GangChoice | None:
        """The cheapest place for one member may be the only one for another, in any order."""
        candidates = self._candidates
        if sum(len(world.pods_on(name)) for name in self._nodes) > _EVICT_ALL_LIMIT:
            return None
        residents = (
            p for name in sorted(self._nodes) for _, p in sorted(world.pods_on(name).items())
        )
        groups = [
            group
            for group in dict.fromkeys(map(candidates.group, residents))
            if isinstance(group, VictimGroup) and not self._beyond_budgets([group])
        ]
        choice = GangChoice()
        self._steps.left = self._allowance
        try:
            if not self._reassign(world, choice, groups, requests):
                return None
        except Exhausted:
            self._cut_short = True
            return None
        self._spare(world, choice, requests)
        # A budget may be broken only if no plan does without, which this cannot show.
        return None if self._beyond_budgets(choice.groups) else choice

    def _beyond_budgets(self, groups: Sequence[VictimGroup]) -> int:
        charged = Counter(key for group in groups for key, _ in group.charges)
        return sum(max(n - self._candidates.budgets.allowed(key), 0) for key, n in charged.items())

    def _harm(self, choice: GangChoice) -> tuple[int, float, int]:
        top = max((group.priority for group in choice.groups), default=-math.inf)
        return self._beyond_budgets(choice.groups), top, len(pods_of(choice.groups))

    def _spare(self, world: Cluster, choice: GangChoice, requests: Sequence[PodSetRequest]) -> None:
        """Spare victims with the members where they are, and then with the members elsewhere."""
        members = max(len(choice.assignments), 1)
        self._steps.left = self._allowance * members
        while True:
            if not choice.minimal:
                check = AssignmentCheck(world, choice.assignments, self._hold_key, self._steps)
                choice.groups, choice.minimal = check.needed(choice.groups), True
            groups = choice.groups
            if len(groups) * members > _REASSIGNMENT_LIMIT:
                return
            fewer = ([g for g in groups if g is not spared] for spared in costliest_first(groups))
            try:
                if not any(self._reassign(world, choice, rest, requests) for rest in fewer):
                    return
            except Exhausted:
                choice.cut_short = True
                return

    def _reassign(
        self,
        world: Cluster,
        choice: GangChoice,
        groups: list[VictimGroup],
        requests: Sequence[PodSetRequest],
    ) -> bool:
        """Make those the victims, if admission then finds room."""
        found = assign_all(world_with(world, pods_of(groups)), requests, self._steps)
        if found:
            choice.groups, choice.minimal = groups, False
            choice.assignments = [PodAssignment(each.pod, each.node) for each in found]
        return bool(found)


def _domains(world: Cluster, request: PodSetRequest) -> list[set[str]]:
    if not request.required:
        return [set(request.nodes(world))]
    domains = domains_of(world, request.nodes(world), request.required)
    return [nodes for value, nodes in domains.items() if request.home in (None, value)]

"""What the preemption planner asks about moves: a plan, why there is none, or what would help."""

from collections.abc import Callable, Collection, Sequence, Set
from contextlib import suppress
from functools import cached_property
from itertools import islice

import msgspec
from msgspec.structs import replace

from makeway.fit.fitter import Fitter
from makeway.fit.obstacle import Exhausted, Refused, StepLimit
from makeway.model.cluster import Cluster, NodeState
from makeway.model.pod import Pod
from makeway.model.policies.common import Match
from makeway.model.policies.preemption import Relocate
from makeway.model.reasons import Code, Reason
from makeway.model.reservations import PodAssignment
from makeway.planning.gangs.search import PodSetRequest, requests_of
from makeway.planning.policy import Policies
from makeway.planning.preemption.plan import Decision, Victim
from makeway.planning.preemption.preemptor import Preemptor
from makeway.planning.preemption.reprieve import AssignmentCheck
from makeway.planning.preemption.victims.candidates import Candidates, VictimGroup
from makeway.planning.preemption.victims.cost import Cost
from makeway.planning.relocation import fragmentation
from makeway.planning.relocation.free_room import amounts_of, enough_in_total, has_room
from makeway.planning.relocation.grants import MoveGrant
from makeway.planning.relocation.movable import MoveCandidates
from makeway.planning.relocation.search import MoveChoice, MoveSearch, Rank
from makeway.planning.relocation.targets import TargetSearch, world_for_targets
from makeway.planning.snapshot import Snapshot

_ANY_MOVE = MoveGrant("", Relocate(Match(), Match(), evict_first=True), "DryRun")
_NODES_FOR_A_HINT = 3
_STEPS_FOR_A_HINT = 3_000
_STEPS_TO_EXPLAIN = 10_000
_SHORTAGES = (Code.INSUFFICIENT, Code.DEVICES_BUSY)
_FRAGMENTED = Reason(Code.FRAGMENTED)
_TOO_COMPLEX = Reason(Code.TOO_COMPLEX, "moves")


class MovePlan(msgspec.Struct, frozen=True):
    assignments: tuple[PodAssignment, ...]
    moves: tuple[Victim, ...]
    groups: tuple[VictimGroup, ...]
    """Those that are evicted once all moves are done."""


class MovePlanner:
    """For one preemptor that does not fit. Its methods may raise Refused."""

    def __init__(
        self,
        snapshot: Snapshot,
        world: Cluster,
        preemptor: Preemptor,
        candidates: MoveCandidates,
        nodes: Set[str],
        moves_made: int = 0,
    ) -> None:
        """`world` is what the preemptor will find, and `nodes` are those that can be held."""
        self._snapshot = snapshot
        self._world = world
        self._preemptor = preemptor
        self._candidates = candidates
        self._nodes = nodes
        self._most = max(candidates.grants[0].rule.max_moves - moves_made, 0)
        self._steps = StepLimit(_STEPS_TO_EXPLAIN)
        self.cut_short = False

    @cached_property
    def enough_is_free(self) -> bool:
        amounts = fragmentation.total_amounts(self._world, self._preemptor.pods, self._steps)
        return enough_in_total(self._world, amounts)

    @cached_property
    def _targets(self) -> TargetSearch:
        world = world_for_targets(self._snapshot, self._preemptor.pods)
        return TargetSearch(world, self._steps)

    def moves_alone(self, steps: int) -> MovePlan | None:
        return self._plan(steps, None, None) if self.enough_is_free else None

    def with_victims(
        self, steps: int, victims: Candidates, to_beat: Cost | None
    ) -> MovePlan | None:
        """A plan whose victims cost less than those of the best plan without moves."""
        return self._plan(steps, victims, to_beat and Rank(to_beat))

    def explained(self, blocked: Decision) -> Decision:
        """With why moves do not help: first, if they are all that it takes."""
        reasons = [_TOO_COMPLEX] if self.cut_short and self.enough_is_free else []
        self._steps.left = _STEPS_TO_EXPLAIN
        with suppress(Exhausted):
            for pod in self._preemptor.distinct_pods if self.enough_is_free else ():
                fitter = self._fitter(pod)
                nodes = fragmentation.nearest_nodes(self._world, fitter, self._nodes, self._steps)
                reasons += fragmentation.why_no_moves(
                    self._world, fitter, nodes, self._candidates, self._targets, self._most
                )
        known = {replace(reason, nodes=0) for reason in blocked.reasons}
        new = [r for r in dict.fromkeys(reasons) if r not in known]
        of_moves = (Code.NOT_MOVABLE, Code.NO_TARGET, Code.TOO_MANY_MOVES, Code.MOVE_FAILED)
        # One of those is always there, so that room on any node wakes the preemptor.
        last = [] if any(r.code in of_moves for r in new) else [fragmentation.NO_TARGET]
        times = filter(None, (blocked.wake_at, self._candidates.wake_at))
        return replace(
            blocked, reasons=(*new, *blocked.reasons, *last), wake_at=min(times, default=None)
        )

    def _fitter(self, pod: Pod) -> Fitter:
        hold = frozenset({self._snapshot.settings.hold_taint_key})
        return Fitter(self._world, pod, self._steps, ignore_taints=hold)

    def _plan(
        self, steps: int, victims: Candidates | None, ceiling: Rank | None
    ) -> MovePlan | None:
        gang, pods = self._preemptor.gang, self._preemptor.pods
        requests = requests_of(self._world, gang) if gang else [PodSetRequest(pods=pods)]
        requests = [replace(request, within=self._nodes) for request in requests]
        best = self._search(requests, steps, victims, ceiling)
        if best and any(request.preferred and not request.required for request in requests):
            # A preference is worth a choice among moves, and never one more of them.
            strict = [replace(r, required=r.required or r.preferred) for r in requests]
            as_few = Rank(best.rank.victims, best.rank.moves + 0.5)
            best = self._search(strict, steps, victims, as_few) or best
        if best is None:
            return None
        self._steps.left = max(steps, _STEPS_TO_EXPLAIN) * len(pods)
        best = self._without_needless(best) if self.cut_short else best
        moves = self._candidates.listed(self._preemptor, best.moves)
        return MovePlan(best.assignments, moves, best.groups)

    def _search(
        self,
        requests: Sequence[PodSetRequest],
        steps: int,
        victims: Candidates | None,
        ceiling: Rank | None,
    ) -> MoveChoice | None:
        self._steps.left = steps
        search = MoveSearch(
            self._world,
            self._candidates,
            self._targets,
            self._steps,
            most=self._most,
            victims=victims,
            ceiling=ceiling,
        )
        best = search.run(requests, gang=self._preemptor.gang is not None)
        self.cut_short |= search.cut_short
        return best

    def _without_needless(self, choice: MoveChoice) -> MoveChoice:
        hold_key = self._snapshot.settings.hold_taint_key
        check = AssignmentCheck(self._world, choice.assignments, hold_key, self._steps)
        moved = {move.movable.group: move.movable for move in choice.moves}
        needed = check.needed([*moved, *choice.groups])
        if len(needed) == len(moved) + len(choice.groups):
            return choice
        held = {assignment.node for assignment in choice.assignments}
        moves = self._targets.prove([moved[group] for group in needed if group in moved], held)
        groups = tuple(group for group in needed if group not in moved)
        return choice if moves is None else replace(choice, moves=moves, groups=groups)


def with_fragmentation(
    blocked: Decision,
    snapshot: Snapshot,
    world: Cluster,
    preemptor: Preemptor,
    policies: Policies,
    nodes: Callable[[], Collection[str]],
) -> Decision:
    """For a preemptor with no `relocate` rule: say so if one could help. It tries few nodes."""
    steps, hold = StepLimit(_STEPS_FOR_A_HINT), frozenset({snapshot.settings.hold_taint_key})
    try:
        total = fragmentation.total_amounts(world, preemptor.pods, steps)
        if not enough_in_total(world, total):
            return blocked
        fitter = Fitter(world, preemptor.pods[0], steps, ignore_taints=hold)
        by_count = fragmentation.enough_where_admitted(world, fitter, total, steps)
        ranked = fragmentation.nearest_nodes(world, fitter, nodes(), steps)
        nearest = list(islice(ranked, _NODES_FOR_A_HINT + len(preemptor.pods)))
        if not nearest:
            return blocked
        if preemptor.gang:
            by_count &= _short_of_room(blocked.reasons)
        else:
            amounts = amounts_of(world, fitter.pod, steps)
            by_count &= not has_room(world, world.states[nearest[0]], amounts)
        moves: tuple[Victim, ...] = ()
        if by_count or preemptor.gang or _short_of_room(blocked.reasons):
            candidates = MoveCandidates(snapshot, policies, [_ANY_MOVE], preemptor.priority)
            planner = MovePlanner(snapshot, world, preemptor, candidates, set(nearest))
            plan = planner.moves_alone(_STEPS_FOR_A_HINT)
            moves = plan.moves if plan else ()
        if by_count and not (moves or preemptor.gang):
            by_count = any(_lacks_only_room(fitter, world.states[name]) for name in nearest)
    except (Refused, Exhausted):
        return blocked
    if not (moves or by_count):
        return blocked
    # After what protects the pods in the way, unless that is only a priority that moves ignore.
    reasons, later = list(blocked.reasons), (*_SHORTAGES, Code.PRIORITY) if moves else _SHORTAGES
    at = next((n for n, reason in enumerate(reasons) if reason.code in later), len(reasons))
    reasons.insert(at, _FRAGMENTED)
    return replace(blocked, reasons=tuple(reasons), helpful_moves=moves)


def _lacks_only_room(fitter: Fitter, state: NodeState) -> bool:
    codes = {obstacle.reason.code for obstacle in fitter.obstacles(state)}
    return bool(codes) and codes.issubset(_SHORTAGES)


def _short_of_room(reasons: Sequence[Reason]) -> bool:
    return any(reason.code in _SHORTAGES for reason in reasons)

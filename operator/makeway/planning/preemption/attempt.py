"""One attempt at a plan: whether the preemptor fits, else by moves, else with victims."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property

import msgspec

from makeway.fit.dra import held_devices, may_await_binding, release_orphans
from makeway.fit.fitter import Fitter
from makeway.fit.obstacle import StepLimit
from makeway.fit.pod_affinity import retried_late
from makeway.model.cluster import Cluster
from makeway.model.gangs.gang import Gang
from makeway.model.pod import Pod
from makeway.model.reasons import Code, Reason
from makeway.model.reservations import PodAssignment
from makeway.model.units import parse_duration
from makeway.planning.gangs.admission import missing_claim, place_gang
from makeway.planning.kueue.room_keeping import RoomKeeping
from makeway.planning.policy import Grant, Policies, after
from makeway.planning.preemption.authority import (
    permitted,
    unreadable_policy,
)
from makeway.planning.preemption.backoff import backing_off, nodes_that_lose_holds
from makeway.planning.preemption.default_preemption import holds_remote_devices
from makeway.planning.preemption.eligibility import LEFT_TO_SCHEDULER, LOOK_AGAIN, Trigger
from makeway.planning.preemption.gang import GangSearch
from makeway.planning.preemption.late_toleration import tempts_the_scheduler
from makeway.planning.preemption.plan import Decision, Outcome, Plan, Victim, blocked
from makeway.planning.preemption.preemptor import Preemptor, tolerates_any_hold
from makeway.planning.preemption.reprieve import AssignmentCheck
from makeway.planning.preemption.reserved_nodes import fully_reserved
from makeway.planning.preemption.victims.candidates import Candidates, VictimGroup, pods_of
from makeway.planning.preemption.victims.cost import FREE, select
from makeway.planning.preemption.victims.eviction_order import list_victims
from makeway.planning.preemption.victims.node_pruning import Survey
from makeway.planning.preemption.victims.select_node import Choice, choose_victims, tally
from makeway.planning.relocation.grants import move_grants
from makeway.planning.relocation.movable import MoveCandidates
from makeway.planning.relocation.planner import MovePlan, MovePlanner, with_fragmentation
from makeway.planning.snapshot import Snapshot, world_with

MOMENT = 2.0
_OF_EVICTIONS = (Code.PRIORITY, Code.NOT_SELECTED)


class PlanAttempt:
    """One instance makes one decision."""

    def __init__(
        self,
        snapshot: Snapshot,
        preemptor: Preemptor,
        policies: Policies,
        steps: StepLimit,
        replanning: bool,
        avoided: Mapping[str, Reason],
    ) -> None:
        self._snapshot = snapshot
        self._preemptor = preemptor
        self._policies = policies
        self._steps = steps
        self._allowance = steps.left
        self._replanning = replanning
        self._avoided = avoided
        self._hold_key = snapshot.settings.hold_taint_key
        self._delayed: list[tuple[float, Reason]] = []

    def decide(self, refused: Collection[str], patience: float, moves_made: int) -> Decision:
        snapshot, preemptor = self._snapshot, self._preemptor
        if nodes := preemptor.bound_to:
            return Decision(Outcome.FITS, node=min(nodes))
        if reason := preemptor.not_ready(snapshot.settings):
            return blocked(reason)
        if not preemptor.pods:
            return blocked(Reason(Code.INCOMPLETE, "has no pod that waits"))
        # The scheduler tries a pod only once its claims exist.
        untried = preemptor.gang or preemptor.pods[0].unschedulable_since is None
        if untried and (reason := missing_claim(snapshot.cluster, preemptor.pods)):
            return blocked(reason)

        self._move_grants = move_grants(self._policies, snapshot.cluster, preemptor.pods)
        self._refused, self._moves_made = refused, moves_made
        grants, veto = self._authority()
        self._candidates = Candidates(
            snapshot,
            self._policies,
            grants,
            preemptor.priority,
            refused,
            patience,
            preemptor.source.uid,
        )
        self._keeping = RoomKeeping(snapshot, preemptor, self._candidates)
        self._assignments = snapshot.assignments(preemptor.priority, mine=preemptor.pods)
        self._leaving = [*snapshot.leaving(), *snapshot.planned_victims(preemptor.priority)]
        self._fully_reserved: set[str] = set()
        if not preemptor.gang:
            pod = preemptor.pods[0]
            self._fully_reserved = fully_reserved(
                snapshot.cluster, pod, self._assignments, self._steps
            )
        self._world = self._world_after(self._assignments)
        return self._for_gang(preemptor.gang, veto) if preemptor.gang else self._for_pod(veto)

    def _authority(self) -> tuple[list[Grant], Decision | None]:
        """The grants that hold now, and what forbids any eviction."""
        snapshot, preemptor = self._snapshot, self._preemptor
        allowed = permitted(self._policies, preemptor)
        if isinstance(allowed, Reason) and not self._move_grants:
            return [], blocked(allowed)
        grants = []
        for grant in () if isinstance(allowed, Reason) else allowed:
            due = after(preemptor.waiting_since, parse_duration(grant.rule.delay))
            if snapshot.now < due and preemptor.source.uid and not self._replanning:
                self._delayed.append((due, Reason(Code.DELAY, grant.policy)))
            else:
                grants.append(grant)
        if not (grants or self._move_grants):
            return [], self._blocked(Counter())
        if snapshot.cluster.paused:
            return grants, blocked(Reason(Code.PAUSED))
        reason = unreadable_policy(snapshot.cluster)
        if reason := reason or preemptor.cannot_be_held_for(snapshot.cluster, snapshot.settings):
            return grants, blocked(reason)
        return grants, None if self._replanning else backing_off(snapshot, preemptor.reference())

    def _world_after(self, assignments: Sequence[PodAssignment]) -> Cluster:
        """The cluster once what is leaving has left, and what is promised has arrived."""
        leaving = (pod for pod in self._leaving if pod.node not in self._fully_reserved)
        world = world_with(self._snapshot.cluster, leaving)
        if self._preemptor.uses_devices:
            release_orphans(world)
        return world_with(
            world, assignments=(a for a in assignments if a.node not in self._fully_reserved)
        )

    def _refreshed(self, extra: int = 0) -> StepLimit:
        self._steps.left = self._allowance + extra
        return self._steps

    def _fitter(self, world: Cluster, pod: Pod) -> Fitter:
        return Fitter(world, pod, self._steps, ignore_taints=frozenset({self._hold_key}))

    def _survey(self, pod: Pod) -> Survey:
        fitter = self._fitter(self._world, pod)
        survey = Survey(self._world, fitter, self._candidates, self._for_all_nodes())
        fitter.prefilter()
        survey.cover(self._world.states)
        for name in self._fully_reserved:
            reason = fitter.excluded(self._world.nodes[name])
            survey.rule_out(name, reason or Reason(Code.PROMISED))
        return survey

    def _for_all_nodes(self, doubled_at: int = 1000) -> StepLimit:
        """An allowance that grows with the cluster, and has doubled at that many nodes."""
        return self._refreshed(self._allowance * len(self._world.states) // doubled_at)

    def _cannot_hold(self) -> dict[str, Reason]:
        """The nodes on which a hold would do harm, or would not last."""
        found = {n: Reason(Code.HOLD_REMOVED, n) for n in nodes_that_lose_holds(self._snapshot)}
        found |= dict.fromkeys(self._targets_of_moves(), Reason(Code.PROMISED))
        return {n: why for n, why in {**found, **self._avoided}.items() if n in self._world.states}

    def _targets_of_moves(self) -> Iterator[str]:
        """A hold there would keep out a replacement for which room is reserved."""
        for each in self._snapshot.reservations:
            if each.holds and each.priority >= self._preemptor.priority:
                yield from (a.node for a in each.assignments if a.node not in each.holds)

    def _for_pod(self, veto: Decision | None) -> Decision:
        snapshot, pod = self._snapshot, self._preemptor.pods[0]
        survey = self._survey(pod)
        likely = [name for name, bound in survey.bounds.items() if bound is FREE]
        if node := self._fits_now(pod, likely):
            return Decision(Outcome.FITS, node=node)
        if veto:
            return self._vetoed(self._with_shortages(veto, survey))

        trigger = None
        if not (pod.never_preempts or self._replanning):
            trigger = Trigger(snapshot, self._policies, survey, self._for_all_nodes())
            if decision := trigger.scheduler_acts():
                return decision
        for name, reason in self._cannot_hold().items():
            if name in survey.bounds and survey.look(name).bound:  # or else that is the cause
                survey.rule_out(name, reason)
        if decision := self._by_moves():
            return decision
        choice = self._choose(survey)
        alone = choice.selection.groups if choice.selection else None
        if decision := self._by_moves_and_victims(alone):
            return decision
        if choice.selection is None:
            self._for_all_nodes()
            return self._no_plan(choice.reasons + survey.reasons())
        if trigger and choice.selection.groups and not trigger.fires(choice.node):
            return blocked(LEFT_TO_SCHEDULER, wake_at=snapshot.now + LOOK_AGAIN)
        held = snapshot.cluster.nodes[choice.node].taint(self._hold_key)
        if trigger and not held and not trigger.fires(choice.node):
            return blocked(Reason(Code.ROOM_COMING), wake_at=snapshot.now + MOMENT)
        return self._planned(
            [PodAssignment(pod, choice.node)], choice.selection.groups, choice.cut_short
        )

    def _fits_now(self, pod: Pod, nodes: Sequence[str]) -> str:
        if not nodes:
            return ""
        cluster = self._snapshot.cluster
        present = world_with(cluster, assignments=self._assignments)
        # Like the scheduler: with those that are promised room, and without them.
        checks = [(world, Fitter(world, pod, self._steps)) for world in (present, cluster)]
        for node in sorted(nodes):
            if all(fitter.fits(world.states[node]) for world, fitter in checks):
                return node
        return ""

    def _choose(self, survey: Survey) -> Choice:
        arguments = survey, self._candidates
        choice = choose_victims(*arguments, self._for_all_nodes(10_000))
        if choice.selection and not all(map(self._stays_away, choice.selection.groups)):
            safer = choose_victims(
                *arguments, self._for_all_nodes(10_000), acceptable=self._stays_away
            )
            if safer.selection and safer.selection.cost[0] <= choice.selection.cost[0]:
                return safer
        return choice

    def _stays_away(self, group: VictimGroup) -> bool:
        """Whether the hold keeps a victim's replacement from taking the devices back."""
        if not self._keeping.accepts(group):
            return False
        if not self._preemptor.uses_devices or group.workload:
            return True
        cluster, pod = self._snapshot.cluster, group.pods[0]
        if pod.controller is None:
            return True
        tolerant = tolerates_any_hold(pod, self._snapshot.settings)
        return not (holds_remote_devices(cluster, pod) or (tolerant and held_devices(cluster, pod)))

    def _for_gang(self, gang: Gang, veto: Decision | None) -> Decision:
        snapshot, preemptor = self._snapshot, self._preemptor
        present = world_with(snapshot.cluster, assignments=self._assignments)
        if assignments := self._gang_fits(gang, present):
            return Decision(Outcome.FITS, node=assignments[0].node, assignments=tuple(assignments))
        if veto:
            return self._vetoed(veto)
        if gang.requeue_at and snapshot.now < gang.requeue_at:
            return blocked(Reason(Code.INCOMPLETE, "waits to be requeued"), wake_at=gang.requeue_at)
        if gang.gathers_until and snapshot.now < gang.gathers_until and not self._replanning:
            return blocked(Reason(Code.INCOMPLETE, "may get more pods"), wake_at=gang.gathers_until)
        if preemptor.meets_the_scheduler and not self._replanning:
            for pod in (pod for pod in preemptor.distinct_pods if not pod.never_preempts):
                trigger = Trigger(snapshot, self._policies, self._survey(pod), self._steps)
                if decision := trigger.scheduler_acts():
                    return decision
        if decision := self._by_moves():
            return decision
        unsafe = self._cannot_hold()
        nodes = {name for name in self._world.states if name not in unsafe}
        search = GangSearch(gang, nodes, self._candidates, self._refreshed(len(nodes) * 10))
        choice = search.run(self._world)
        if decision := self._by_moves_and_victims(choice.groups if choice else None):
            return decision
        if choice:
            return self._planned(choice.assignments, choice.groups, choice.cut_short)
        if not self._assignments:  # then the only room that is promised is that of its own members
            del search.reasons[Reason(Code.PROMISED)]
        if search.most_assigned:
            search.reasons[
                Reason(Code.PARTIAL_FIT, f"{search.most_assigned} of {len(preemptor.pods)}")
            ] = 0
        fitters = [self._fitter(self._world, pod) for pod in preemptor.distinct_pods]
        for name, reason in unsafe.items():
            if not all(fitter.excluded(self._world.nodes[name]) for fitter in fitters):
                search.reasons[reason] += 1
        return self._no_plan(search.reasons)

    @cached_property
    def _move_planner(self) -> MovePlanner | None:
        if not self._move_grants:
            return None
        snapshot, preemptor = self._snapshot, self._preemptor
        candidates = MoveCandidates(
            snapshot, self._policies, self._move_grants, preemptor.priority, self._refused
        )
        nodes = self._nodes_to_hold()
        return MovePlanner(snapshot, self._world, preemptor, candidates, nodes, self._moves_made)

    def _nodes_to_hold(self) -> set[str]:
        return set(self._world.states).difference(self._cannot_hold(), self._fully_reserved)

    def _by_moves(self) -> Decision | None:
        if self._move_planner is None:
            return None
        return self._with_moves(self._move_planner.moves_alone(self._for_all_nodes(10_000).left))

    def _by_moves_and_victims(self, alone: Sequence[VictimGroup] | None) -> Decision | None:
        """A plan that evicts less than `alone`, the best victims without moves, if any are."""
        planner, candidates = self._move_planner, self._candidates
        if planner is None or not candidates.grants or (alone is not None and not alone):
            return None
        to_beat = select(alone, candidates.budgets).cost if alone else None
        steps = self._for_all_nodes(10_000).left
        return self._with_moves(planner.with_victims(steps, candidates, to_beat))

    def _with_moves(self, plan: MovePlan | None) -> Decision | None:
        if plan is None or not plan.moves:
            return None
        return self._planned(plan.assignments, plan.groups, False, plan.moves)

    def _no_plan(self, counts: Counter[Reason]) -> Decision:
        if self._move_planner is None:
            return self._with_fragmentation(self._blocked(counts))
        if not self._candidates.grants:  # then it does not matter why no pod may be evicted
            counts = Counter({r: n for r, n in counts.items() if r.code not in _OF_EVICTIONS})
        return self._move_planner.explained(self._blocked(counts))

    def _vetoed(self, veto: Decision) -> Decision:
        lacks_authority = veto.blocked_by(Code.NO_POLICY, Code.NEVER_PREEMPTS)
        return self._with_fragmentation(veto) if lacks_authority else veto

    def _with_fragmentation(self, decision: Decision) -> Decision:
        if self._replanning:
            return decision
        view = self._snapshot, self._world, self._preemptor, self._policies
        return with_fragmentation(decision, *view, self._nodes_to_hold)

    def _gang_fits(self, gang: Gang, world: Cluster) -> Sequence[PodAssignment] | None:
        return place_gang(world, gang, self._refreshed(100 * len(self._preemptor.pods)))

    def _planned(
        self,
        assignments: Sequence[PodAssignment],
        groups: Sequence[VictimGroup],
        cut_short: bool,
        moves: tuple[Victim, ...] = (),
    ) -> Decision:
        gone = [*(move.pod for move in moves), *pods_of(groups)]
        snapshot, preemptor, candidates = self._snapshot, self._preemptor, self._candidates
        steps = self._refreshed(100 * len(assignments))
        if self._assignments and any(
            pod.needs.affinity or pod.needs.spread for pod in preemptor.pods
        ):
            # The scheduler does not let a pod lean on one that is only promised its place.
            alone = AssignmentCheck(self._world_after(()), assignments, self._hold_key, steps)
            if obstacles := alone.obstacles(gone):
                return blocked(obstacles[0].reason, wake_at=snapshot.now + MOMENT)
        if not gone and not self._replanning and not self._worth_holding(assignments):
            return blocked(Reason(Code.ROOM_COMING), wake_at=snapshot.now + MOMENT)
        nodes = (assignment.node for assignment in assignments)
        giving_way = self._keeping.giving_way(nodes, groups, [move.pod for move in moves])
        victims = (*moves, *list_victims(preemptor, [*groups, *giving_way], candidates))
        going = [*gone, *self._leaving]
        kinds = preemptor.distinct_pods if preemptor.meets_the_scheduler else ()
        plan = Plan(
            assignments=tuple(assignments),
            victims=victims,
            policy=(victims or candidates.grants or self._move_grants)[0].policy,
            cut_short=cut_short or bool(self._move_planner and self._move_planner.cut_short),
            retried_late=any(retried_late(snapshot.cluster, pod, going) for pod in kinds),
            awaits_binding=any(
                may_await_binding(snapshot.cluster, a.pod, a.node) for a in assignments
            ),
            tolerates_late=tempts_the_scheduler(
                snapshot, preemptor, assignments, victims, self._leaving, steps
            ),
        )
        return Decision(Outcome.PREEMPT, plan, assignments[0].node)

    def _worth_holding(self, assignments: Sequence[PodAssignment]) -> bool:
        """With no victims: whether it has a claim on the room, and is not merely next in line.

        It has if the node is held for no better, or it could have evicted a pod that is leaving.
        """
        preemptor, nodes = self._preemptor, {assignment.node for assignment in assignments}
        holders = [
            each.priority
            for each in self._snapshot.reservations
            if not nodes.isdisjoint(each.holds)
        ]
        if holders and max(holders) <= preemptor.priority:
            return True
        leaving = (pod for pod in self._leaving if pod.node in nodes)
        return any(self._candidates.barred(pod) is None for pod in leaving)

    def _with_shortages(self, veto: Decision, survey: Survey) -> Decision:
        """Add what is short on the nodes, for a pod that no policy lets preempt."""
        if self._candidates.grants or self._move_grants:
            return veto
        counts = survey.reasons()
        shortages = tally(item for item in counts.items() if item[0].code != Code.NOT_SELECTED)
        return msgspec.structs.replace(veto, reasons=(*veto.reasons, *shortages))

    def _blocked(self, counts: Counter[Reason]) -> Decision:
        times = [due for due, _ in self._delayed]
        if counts and self._candidates.wake_at:
            times.append(self._candidates.wake_at)
        reasons = (*(reason for _, reason in self._delayed), *tally(counts.items()))
        return blocked(*reasons or [Reason(Code.NO_NODES)], wake_at=min(times, default=None))

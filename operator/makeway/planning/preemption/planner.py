"""The one preemption planner of the operator, its dry run and `explain`."""

from collections import Counter
from collections.abc import Collection, Sequence

import msgspec

from makeway.fit.dra import release_orphans
from makeway.fit.fitter import DEVICE_CODES, Fitter
from makeway.fit.obstacle import Effort, Exhausted, Refused
from makeway.fit.pod_affinity import retried_late
from makeway.model.cluster import Cluster
from makeway.model.devices import ResourceClaim, ResourceSlice
from makeway.model.gangs import Gang, nodes_unsafe_to_hold
from makeway.model.meta import key_of
from makeway.model.pod import Pod
from makeway.model.policies import Mode, PreemptionPolicy
from makeway.model.reasons import Code, Reason
from makeway.model.reservations import Seat
from makeway.model.units import parse_duration
from makeway.planning.gangs.admission import place_gang
from makeway.planning.policy import Grant, Policies, after
from makeway.planning.preemption.backoff import backing_off
from makeway.planning.preemption.eligibility import LEFT_TO_SCHEDULER, LOOK_AGAIN, Trigger
from makeway.planning.preemption.gang import GangSearch
from makeway.planning.preemption.plan import Decision, Outcome, Plan, blocked
from makeway.planning.preemption.preemptor import Subject, subject_of, tolerates_any_hold
from makeway.planning.preemption.reprieve import SeatCheck
from makeway.planning.preemption.reserved_nodes import spoken_for
from makeway.planning.preemption.victims.candidates import Candidates, Unit, pods_of
from makeway.planning.preemption.victims.cost import FREE
from makeway.planning.preemption.victims.eviction_order import list_victims
from makeway.planning.preemption.victims.lower_bounds import ANY_DEVICE
from makeway.planning.preemption.victims.node_pruning import Survey, floors
from makeway.planning.preemption.victims.select_node import Choice, choose_victims, tally
from makeway.planning.snapshot import Situation, world_with

FULL_EFFORT = 300_000
"""The bound on each stage of a plan: about three seconds."""

_MOMENT = 2.0


def decide(
    situation: Situation,
    subject: Pod | Gang | Subject,
    *,
    mode: Mode = "Enforce",
    effort: Effort | None = None,
    replanning: bool = False,
    shunned: Collection[str] = (),
) -> Decision:
    """Whether the subject fits, whom to evict so that it does, or why nobody may be.

    The situation's bookings must leave out the subject's own. `replanning` is for a Preemption that
    is open already, and `shunned` has the UIDs of pods that the API server has refused to evict.
    """
    subject = subject if isinstance(subject, Subject) else subject_of(subject)
    policies = Policies(situation.cluster, mode)
    planner = _Planner(situation, subject, policies, effort or Effort(FULL_EFFORT), replanning)
    try:
        return planner.decide(shunned)
    except Refused as refusal:
        return blocked(refusal.reason)
    except Exhausted:
        return blocked(Reason(Code.TOO_COMPLEX, "a place"))


def prepare(situation: Situation) -> None:
    """Work out the summaries of the nodes that have changed, so that the next plan need not."""
    cluster, policies = situation.cluster, Policies(situation.cluster)
    # Summaries reach as far as they are asked to, and few pods ask for more than this.
    requests = {"cpu": 8000, "memory": 2**35}
    if cluster.all(ResourceSlice):
        requests[ANY_DEVICE] = 8
    for policy in policies.in_force:
        if rule := policy.spec.preempt:
            grants = [Grant(policy.name, rule, policy.spec.mode)]
            candidates = Candidates(situation, policies, grants, 2**31)
            floors(cluster, cluster.states, requests, candidates)


def permitted(policies: Policies, subject: Subject) -> list[Grant] | Reason:
    """The grants under which the subject may preempt, now or after their delay."""
    grants = policies.grants(subject.pods)
    if not grants:
        return Reason(Code.NO_POLICY)
    never = [pod for pod in subject.pods if pod.never_preempts]
    grants = [grant for grant in grants if all(map(grant.takes_over, never))]
    return grants or Reason(Code.NEVER_PREEMPTS)


def unreadable_policy(cluster: Cluster) -> Reason | None:
    """A policy that cannot be read may protect the very pods that would be chosen."""
    names = sorted(key for kind, key in cluster.unreadable if kind is PreemptionPolicy)
    return Reason(Code.UNREADABLE, f"PreemptionPolicy {names[0]}") if names else None


class _Planner:
    def __init__(
        self,
        situation: Situation,
        subject: Subject,
        policies: Policies,
        effort: Effort,
        replanning: bool,
    ) -> None:
        self._situation = situation
        self._subject = subject
        self._policies = policies
        self._effort = effort
        self._allowance = effort.left
        self._replanning = replanning
        self._hold_key = situation.settings.hold_taint_key
        self._delayed: list[tuple[float, Reason]] = []

    def decide(self, shunned: Collection[str]) -> Decision:
        situation, subject = self._situation, self._subject
        if nodes := subject.bound_to:
            return Decision(Outcome.FITS, node=min(nodes))
        if reason := subject.not_ready(situation.settings):
            return blocked(reason)
        if not subject.pods:
            return blocked(Reason(Code.INCOMPLETE, "has no pod that waits"))

        grants, veto = self._authority()
        self._candidates = Candidates(situation, self._policies, grants, subject.priority, shunned)
        self._seats = situation.seats(subject.priority, mine=subject.pods)
        self._leaving = [*situation.leaving(), *situation.doomed(subject.priority)]
        self._spoken_for: set[str] = set()
        if not subject.gang:
            pod = subject.pods[0]
            self._spoken_for = spoken_for(situation.cluster, pod, self._seats, self._effort)
        self._world = self._world_after(self._seats)
        return self._for_gang(subject.gang, veto) if subject.gang else self._for_pod(veto)

    def _authority(self) -> tuple[list[Grant], Decision | None]:
        """The grants that hold now, and what forbids any eviction."""
        situation, subject = self._situation, self._subject
        allowed = permitted(self._policies, subject)
        if isinstance(allowed, Reason):
            return [], blocked(allowed)
        grants = []
        for grant in allowed:
            due = after(subject.waiting_since, parse_duration(grant.rule.delay))
            if situation.now < due and subject.source.uid and not self._replanning:
                self._delayed.append((due, Reason(Code.DELAY, grant.policy)))
            else:
                grants.append(grant)
        if not grants:
            return [], self._blocked(Counter())
        if situation.cluster.paused:
            return grants, blocked(Reason(Code.PAUSED))
        reason = unreadable_policy(situation.cluster)
        if reason := reason or subject.cannot_be_held_for(situation.settings):
            return grants, blocked(reason)
        return grants, None if self._replanning else backing_off(situation, subject.reference())

    def _world_after(self, seats: Sequence[Seat]) -> Cluster:
        """The cluster once what is leaving has left, and what is promised has arrived."""
        leaving = (pod for pod in self._leaving if pod.node not in self._spoken_for)
        world = world_with(self._situation.cluster, leaving)
        if self._subject.uses_devices:
            release_orphans(world)
        return world_with(world, seats=(s for s in seats if s.node not in self._spoken_for))

    def _refreshed(self, extra: int = 0) -> Effort:
        self._effort.left = self._allowance + extra
        return self._effort

    def _fitter(self, world: Cluster, pod: Pod) -> Fitter:
        return Fitter(world, pod, self._effort, ignore_taints=frozenset({self._hold_key}))

    def _survey(self, pod: Pod) -> Survey:
        fitter = self._fitter(self._world, pod)
        survey = Survey(self._world, fitter, self._candidates, self._for_all_nodes())
        fitter.screen()
        survey.cover(self._world.states)
        for name in self._spoken_for:
            reason = fitter.excluded(self._world.nodes[name])
            survey.rule_out(name, reason or Reason(Code.PROMISED))
        return survey

    def _for_all_nodes(self, doubled_at: int = 1000) -> Effort:
        """An allowance that grows with the cluster, and has doubled at that many nodes."""
        return self._refreshed(self._allowance * len(self._world.states) // doubled_at)

    def _unsafe_nodes(self) -> set[str]:
        unsafe = nodes_unsafe_to_hold(self._situation.cluster, but=self._subject.source.uid)
        return {name for name in unsafe if name in self._world.states}

    def _for_pod(self, veto: Decision | None) -> Decision:
        situation, pod = self._situation, self._subject.pods[0]
        survey = self._survey(pod)
        likely = [name for name, bound in survey.bounds.items() if bound is FREE]
        if node := self._fits_now(pod, likely):
            return Decision(Outcome.FITS, node=node)
        if veto:
            return self._with_shortages(veto, survey)

        trigger = None
        if not (pod.never_preempts or self._replanning):
            trigger = Trigger(situation, self._policies, survey, self._for_all_nodes())
            if decision := trigger.scheduler_acts():
                return decision
        for name in self._unsafe_nodes():
            survey.rule_out(name, Reason(Code.KUEUE_NODE))
        choice = self._choose(survey)
        if choice.selection is None:
            self._for_all_nodes()
            return self._blocked(choice.reasons + survey.reasons())
        if trigger and choice.selection.units and not trigger.fires(choice.node):
            return blocked(LEFT_TO_SCHEDULER, wake_at=situation.now + LOOK_AGAIN)
        held = situation.cluster.nodes[choice.node].taint(self._hold_key)
        if trigger and not held and not trigger.fires(choice.node):
            return blocked(Reason(Code.ROOM_COMING), wake_at=situation.now + _MOMENT)
        return self._planned([Seat(pod, choice.node)], choice.selection.units, choice.cut_short)

    def _fits_now(self, pod: Pod, nodes: Sequence[str]) -> str:
        if not nodes:
            return ""
        cluster = self._situation.cluster
        present = world_with(cluster, seats=self._seats)
        # Like the scheduler: with those that are promised room, and without them.
        checks = [(world, Fitter(world, pod, self._effort)) for world in (present, cluster)]
        for node in sorted(nodes):
            if all(fitter.fits(world.states[node]) for world, fitter in checks):
                return node
        return ""

    def _choose(self, survey: Survey) -> Choice:
        arguments = survey, self._candidates
        choice = choose_victims(*arguments, self._for_all_nodes(10_000))
        if choice.selection and not all(map(self._stays_away, choice.selection.units)):
            safer = choose_victims(
                *arguments, self._for_all_nodes(10_000), acceptable=self._stays_away
            )
            if safer.selection and safer.selection.cost[0] <= choice.selection.cost[0]:
                return safer
        return choice

    def _stays_away(self, unit: Unit) -> bool:
        """Whether the hold keeps a victim's replacement from taking the devices back."""
        if not self._subject.uses_devices or unit.workload:
            return True
        cluster, pod = self._situation.cluster, unit.pods[0]
        if pod.controller is None:
            return True
        claims = (cluster.get(ResourceClaim, key_of(pod.namespace, n)) for n in pod.claim_names())
        pools = {pool for claim in claims if claim for pool in claim.pools}
        slices = [s for p in pools for s in cluster.indexed(ResourceSlice, ("pool", *p)).values()]
        reachable_from_afar = any(not s.spec.node_name for s in slices)
        return not (
            slices and (reachable_from_afar or tolerates_any_hold(pod, self._situation.settings))
        )

    def _for_gang(self, gang: Gang, veto: Decision | None) -> Decision:
        situation, subject = self._situation, self._subject
        present = world_with(situation.cluster, seats=self._seats)
        if seats := self._gang_fits(gang, present):
            return Decision(Outcome.FITS, node=seats[0].node)
        if veto:
            return veto
        if gang.requeue_at and situation.now < gang.requeue_at:
            return blocked(Reason(Code.INCOMPLETE, "waits to be requeued"), wake_at=gang.requeue_at)
        if subject.meets_the_scheduler and not self._replanning:
            for pod in (pod for pod in subject.distinct_pods if not pod.never_preempts):
                trigger = Trigger(situation, self._policies, self._survey(pod), self._effort)
                if decision := trigger.scheduler_acts():
                    return decision
        unsafe = self._unsafe_nodes()
        nodes = {name for name in self._world.states if name not in unsafe}
        search = GangSearch(gang, nodes, self._candidates, self._refreshed(len(nodes) * 10))
        if choice := search.run(self._world):
            return self._planned(choice.seats, choice.units, choice.cut_short)
        if not self._seats:  # then the only room that is promised is that of its own members
            del search.reasons[Reason(Code.PROMISED)]
        if search.most_seated:
            search.reasons[
                Reason(Code.PARTIAL_FIT, f"{search.most_seated} of {len(subject.pods)}")
            ] = 0
        if unsafe:
            search.reasons[Reason(Code.KUEUE_NODE)] = len(unsafe)
        return self._blocked(search.reasons)

    def _gang_fits(self, gang: Gang, world: Cluster) -> Sequence[Seat] | None:
        if gang.kueue:  # only its waiting pods need room, and Kueue has chosen their domain
            sets = tuple(
                msgspec.structs.replace(
                    s, members=waiting, count=len(waiting), required="", preferred=""
                )
                for s in gang.sets
                if (waiting := tuple(pod for pod in s.members if pod.waiting))
            )
            gang = msgspec.structs.replace(gang, sets=sets)
        return place_gang(world, gang, self._refreshed(100 * len(self._subject.pods)))

    def _planned(self, seats: Sequence[Seat], units: Sequence[Unit], cut_short: bool) -> Decision:
        situation, subject, candidates = self._situation, self._subject, self._candidates
        effort = self._refreshed(100 * len(seats))
        if self._seats and any(pod.needs.affinity or pod.needs.spread for pod in subject.pods):
            # The scheduler does not let a pod lean on one that is only promised its place.
            alone = SeatCheck(self._world_after(()), seats, self._hold_key, effort)
            if obstacles := alone.obstacles(pods_of(units)):
                return blocked(obstacles[0].reason, wake_at=situation.now + _MOMENT)
        if not units and not self._replanning and not self._worth_holding(seats):
            return blocked(Reason(Code.ROOM_COMING), wake_at=situation.now + _MOMENT)
        victims = list_victims(subject, units, candidates)
        going = [*pods_of(units), *self._leaving]
        kinds = subject.distinct_pods if subject.meets_the_scheduler else ()
        plan = Plan(
            seats=tuple(seats),
            victims=victims,
            policy=victims[0].policy if victims else candidates.grants[0].policy,
            cut_short=cut_short,
            retried_late=any(retried_late(situation.cluster, pod, going) for pod in kinds),
            tolerates_late=self._tempts_the_scheduler(seats, units),
        )
        return Decision(Outcome.PREEMPT, plan, seats[0].node)

    def _worth_holding(self, seats: Sequence[Seat]) -> bool:
        """With no victims: whether it has a claim on the room, and is not merely next in line.

        It has if the node is held for no better, or it could have evicted a pod that is leaving.
        """
        subject, nodes = self._subject, {seat.node for seat in seats}
        holders = [b.priority for b in self._situation.bookings if not nodes.isdisjoint(b.holds)]
        if holders and max(holders) <= subject.priority:
            return True
        leaving = (pod for pod in self._leaving if pod.node in nodes)
        return any(self._candidates.barred(pod) is None for pod in leaving)

    def _tempts_the_scheduler(self, seats: Sequence[Seat], units: Sequence[Unit]) -> bool:
        """Whether the devices may come free while a victim still holds, say, CPU.

        The scheduler would then preempt on that node itself, and might choose other victims.
        """
        subject = self._subject
        if not (subject.meets_the_scheduler and subject.uses_devices):
            return False
        if all(pod.never_preempts for pod in subject.pods):
            return False
        if subject.gang:
            return bool(units)
        cluster, (seat,) = self._situation.cluster, seats
        fitter, state = self._fitter(cluster, seat.pod), cluster.states[seat.node]
        going = [*pods_of(units), *(pod for pod in self._leaving if pod.node == seat.node)]
        gone = frozenset(pod.key for pod in going)
        return any(
            obstacles and DEVICE_CODES.isdisjoint(obstacle.reason.code for obstacle in obstacles)
            for obstacles in (fitter.obstacles(state, gone - {key}) for key in gone)
        )

    def _with_shortages(self, veto: Decision, survey: Survey) -> Decision:
        """Add what is short on the nodes, for a pod that no policy lets preempt."""
        if self._candidates.grants:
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

"""The one preemption planner of the operator, its dry run and `explain`."""

from collections.abc import Collection, Mapping
from functools import partial

from msgspec.structs import replace

from makeway.fit.obstacle import Exhausted, Refused, StepLimit
from makeway.model.devices import ResourceSlice
from makeway.model.gangs.gang import Gang
from makeway.model.pod import Pod
from makeway.model.policies.common import Mode
from makeway.model.reasons import Code, Reason
from makeway.planning.kueue.room_keeping import on_nodes_that_keep_room
from makeway.planning.policy import Grant, Policies
from makeway.planning.preemption.attempt import MOMENT, PlanAttempt
from makeway.planning.preemption.displacement import sparing_lower_plans
from makeway.planning.preemption.plan import Decision, Plan, blocked
from makeway.planning.preemption.preemptor import Preemptor, preemptor_of
from makeway.planning.preemption.victims.candidates import Candidates
from makeway.planning.preemption.victims.lower_bounds import ANY_DEVICE
from makeway.planning.preemption.victims.node_pruning import summarise_nodes
from makeway.planning.relocation.free_room import fewest_moves
from makeway.planning.relocation.grants import MoveGrant
from makeway.planning.relocation.movable import MoveCandidates
from makeway.planning.snapshot import Snapshot

FULL_STEPS = 300_000
"""The bound on each stage of a plan: about three seconds."""


def decide(
    snapshot: Snapshot,
    preemptor: Pod | Gang | Preemptor,
    *,
    mode: Mode = "Enforce",
    steps: StepLimit | None = None,
    replanning: bool = False,
    refused: Collection[str] = (),
    avoided: Mapping[str, Reason] | None = None,
    moves_made: int = 0,
) -> Decision:
    """Whether the preemptor fits, whom to move or evict so that it does, or why nobody may be.

    The snapshot must leave out the preemptor's own reservation. `replanning` is for a Preemption
    that is open already, and `refused` has the UIDs of pods that the API server would not evict.
    `avoided` has nodes that cannot be held, with the cause. `moves_made` count to `maxMoves`.
    """
    preemptor = preemptor if isinstance(preemptor, Preemptor) else preemptor_of(preemptor)
    if mode == "DryRun":
        snapshot = replace(snapshot, cluster=snapshot.cluster.in_mode(mode))
    policies = Policies(snapshot.cluster, mode)
    steps = steps or StepLimit(FULL_STEPS)
    allowance = steps.left

    def plan_without(patience: float, view: Snapshot, nodes: Mapping[str, Reason]) -> Decision:
        steps.left, nodes = allowance, {**nodes, **(avoided or {})}
        attempt = PlanAttempt(view, preemptor, policies, steps, replanning, nodes)
        return attempt.decide(refused, patience, moves_made)

    def plan(patience: float, view: Snapshot = snapshot) -> Decision:
        return on_nodes_that_keep_room(view, partial(plan_without, patience, view))

    try:
        decision = plan(0)
        if not replanning:
            decision = sparing_lower_plans(
                snapshot, preemptor.priority, decision, lambda view: plan(0, view)
            )
        if not decision.blocked_by(Code.MIN_RUNTIME) or decision.wake_at is None:
            return decision
        patience = snapshot.settings.max_hold
        if decision.wake_at > snapshot.now + patience:
            return replace(decision, wake_at=decision.wake_at - patience)
        # Victims that come of age one by one would each be replaced by a newly protected pod.
        patient = plan(patience)
        if patient.plan and (replanning or _staggered(patient.plan, snapshot.now)):
            return patient
        return decision
    except Refused as refusal:
        return blocked(refusal.reason)
    except Exhausted:
        return blocked(Reason(Code.TOO_COMPLEX, "a place"))


def _staggered(plan: Plan, now: float) -> bool:
    ages = [max(victim.not_before, now) for victim in plan.victims]
    return bool(ages) and max(ages) - min(ages) > MOMENT


def prepare(snapshot: Snapshot) -> None:
    """Work out the summaries of the nodes that have changed, so that the next plan need not."""
    cluster, policies = snapshot.cluster, Policies(snapshot.cluster)
    # Summaries reach as far as they are asked to, and few pods ask for more than this.
    requests = {"cpu": 8000, "memory": 2**35}
    if cluster.all(ResourceSlice):
        requests[ANY_DEVICE] = 8
    for policy in policies.in_force:
        if rule := policy.spec.preempt:
            grants = [Grant(policy.name, rule, policy.spec.mode)]
            candidates = Candidates(snapshot, policies, grants, 2**31)
            summarise_nodes(cluster, requests, candidates)
        if moves := policy.spec.relocate:
            movable = MoveCandidates(
                snapshot, policies, [MoveGrant(policy.name, moves, "Enforce")], 0
            )
            fewest_moves(cluster, cluster.states, requests, movable)

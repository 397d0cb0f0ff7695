"""Which pods may be moved for one preemptor, and how."""

import math
from collections.abc import Collection, Sequence

import msgspec
from msgspec.structs import replace

from makeway.model.gangs.registry import adapter_of, workload_of
from makeway.model.moves import Move
from makeway.model.owners import Owner, ReplicationController
from makeway.model.pod import Pod
from makeway.model.policies.preemption import Preempt
from makeway.model.preemption import Action, Preemption
from makeway.model.preemption_storage import FinishedPreemption, summary_of
from makeway.model.reasons import Code, Reason
from makeway.model.units import parse_duration
from makeway.planning.pdb import Budgets, is_stale
from makeway.planning.policy import Grant, Policies
from makeway.planning.preemption.plan import Victim
from makeway.planning.preemption.preemptor import Preemptor, tolerates_any_hold
from makeway.planning.preemption.victims.candidates import Candidates, VictimGroup
from makeway.planning.preemption.victims.eviction_order import list_victims
from makeway.planning.relocation.grants import MoveGrant
from makeway.planning.relocation.recreation import why_not_recreated
from makeway.planning.relocation.replacements import is_detached, move_target
from makeway.planning.relocation.second_copy import find_owner, why_not_replaced_first
from makeway.planning.snapshot import Snapshot

_ABOVE_ALL = 2**31
_AVOIDED_FOR = 120  # times the first backoff: an hour


class MovablePod(msgspec.Struct, frozen=True, eq=False):
    pod: Pod
    actions: tuple[Action, ...]
    """Those that are allowed, the gentler first."""
    grant: MoveGrant
    price: int = 0
    why_restart: str = ""

    @property
    def group(self) -> VictimGroup:
        """For a reprieve, in which any victim is spared before a moved pod."""
        return VictimGroup((self.pod,), (), priority=-2 * _ABOVE_ALL, price=self.price, charges=())


class PlannedMove(msgspec.Struct, frozen=True):
    movable: MovablePod
    action: Action
    to: str


def not_movable(pod: Pod, why: str) -> Reason:
    return Reason(Code.NOT_MOVABLE, pod.name, pod.namespace, detail=why)


class MoveCandidates:
    """Judges each pod once. One instance serves one plan."""

    def __init__(
        self,
        snapshot: Snapshot,
        policies: Policies,
        grants: Sequence[MoveGrant],
        priority: int,
        refused: Collection[str] = (),
    ) -> None:
        self.snapshot = snapshot
        self.grants = sorted(grants, key=lambda grant: -grant.rule.max_moves)
        self.wake_at: float | None = None
        """When the first pod that was turned down for a time may be moved."""
        self._policies = policies
        self._priority = priority
        self._refused = refused
        rules = [Grant(g.policy, Preempt(g.rule.for_, g.rule.from_), g.mode) for g in grants]
        self._as_victims = Candidates(snapshot, policies, rules, _ABOVE_ALL)
        self.cache_key = self._as_victims.cache_key
        """Equal for as long as `may_qualify` goes by the same rules."""
        self._budgets = Budgets(snapshot)
        self._planned = {pod.key for pod in snapshot.planned_victims()}
        self._failed = _failed_moves(snapshot)
        self._judged: dict[str, MovablePod | Reason] = {}

    def may_qualify(self, pod: Pod) -> bool:
        """By the pod and the policies alone, so the answer lasts as long as its node's state."""
        return bool(pod.ready and pod.controller) and self._as_victims.withheld(pod) is None

    def judge(self, pod: Pod) -> MovablePod | Reason:
        if pod.key not in self._judged:
            self._judged[pod.key] = self._judge(pod)
        return self._judged[pod.key]

    def permission(self, pod: Pod, action: Action) -> MoveGrant | Reason:
        """The policies' part of `judge`, which has to hold until the pod has gone."""
        if reason := self._as_victims.withheld(pod):
            unmatched = reason.code == Code.NOT_SELECTED
            return not_movable(pod, "no relocate.from matches it") if unmatched else reason
        cluster = self.snapshot.cluster
        if source := workload_of(cluster, pod):
            if (adapter := adapter_of(source)).stops_its_own_pods:
                return not_movable(pod, f"{adapter.admitter} would have to admit its replacement")
            return not_movable(pod, "it is a member of a gang")
        terms = self._policies.terms(pod)
        if self.snapshot.now < (of_age := terms.of_age(pod, None, self.snapshot.now)):
            self._wake(of_age)
            return Reason(Code.MIN_RUNTIME, terms.min_runtime_policy)
        labels = cluster.namespace_labels(pod.namespace)
        grants = [grant for grant in self.grants if grant.rule.from_.matches(pod, labels)]
        if action == Action.REPLACE:
            return grants[0]
        grant = next((grant for grant in grants if grant.rule.evict_first), None)
        if grant is None:
            return not_movable(pod, "evictFirst is off")
        if pod.priority > self._priority:
            return not_movable(pod, "its priority is too high for it to be evicted first")
        return grant

    def notice(self, pod: Pod, action: Action) -> float:
        return self._policies.terms(pod).notice if action == Action.RESTART else 0

    def fail_a_job(self, pods: Sequence[Pod]) -> bool:
        risks = filter(None, map(self._as_victims.job_at_risk, pods))
        return any(risk.fails_without(pods) for risk in risks)

    def listed(self, preemptor: Preemptor, moves: Sequence[PlannedMove]) -> tuple[Victim, ...]:
        """As a plan lists them, in the same order."""
        groups = [move.movable.group for move in moves]
        victims = {v.pod.key: v for v in list_victims(preemptor, groups, self._as_victims)}
        return tuple(self._as_move(victims[move.movable.pod.key], move) for move in moves)

    def _as_move(self, victim: Victim, move: PlannedMove) -> Victim:
        pod, grant, why = victim.pod, move.movable.grant, ""
        if move.action == Action.RESTART:
            why = move.movable.why_restart or "no node can take a second copy while it runs"
            permitted = self.permission(pod, move.action)
            grant = permitted if isinstance(permitted, MoveGrant) else grant
        assert pod.controller is not None
        timeout = math.ceil(parse_duration(grant.rule.ready_timeout))
        return replace(
            victim,
            action=move.action,
            to=move.to,
            move=Move(controller=pod.controller, ready_timeout_seconds=timeout, why_restart=why),
            policy=grant.policy,
            notice=self.notice(pod, move.action),
            overrides_budget=False,
        )

    def _judge(self, pod: Pod) -> MovablePod | Reason:
        actual = self.snapshot.cluster.pods.get(pod.key)
        if actual is None or not actual.node:
            return Reason(Code.PROMISED)
        grant = self.permission(pod, Action.REPLACE)
        if isinstance(grant, Reason):
            return grant
        if reason := self._stays(pod):
            return reason
        why_restart = why_not_replaced_first(self.snapshot.cluster, pod)
        price = self._as_victims.price(pod)[0]
        if not (why_restart or any(each.rule.evict_first for each in self.grants)):
            return MovablePod(pod, (Action.REPLACE,), grant, price)
        restart = self._restart(pod)
        if not why_restart:
            either = (Action.RESTART,) if isinstance(restart, MoveGrant) else ()
            return MovablePod(pod, (Action.REPLACE, *either), grant, price)
        if isinstance(restart, MoveGrant):
            return MovablePod(pod, (Action.RESTART,), restart, price, why_restart)
        if restart.code != Code.NOT_MOVABLE:
            return restart
        return not_movable(pod, f"{why_restart}, and {restart.detail}")

    def _stays(self, pod: Pod) -> Reason | None:
        """What rules out both actions."""
        cluster = self.snapshot.cluster
        if pod.uid in self._failed:
            cause, until = self._failed[pod.uid]
            self._wake(until)
            return Reason(Code.MOVE_FAILED, pod.name, pod.namespace, detail=cause)
        if pod.uid in self._refused:
            return Reason(Code.EVICTION_REFUSED, pod.name, pod.namespace)
        if pod.terminating:
            return Reason(Code.OVERDUE, pod.name, pod.namespace)
        if pod.key in self._planned or is_detached(pod) or move_target(cluster, pod):
            return not_movable(pod, "it is part of another move or eviction")
        owner = find_owner(cluster, pod.namespace, pod.controller)
        if owner is None:
            return not_movable(pod, "no ReplicaSet, StatefulSet or Job would recreate it")
        if _pins_its_pods(owner):
            return not_movable(pod, "its template names its node")
        if pod.needs.scheduler not in self.snapshot.settings.scheduler_names:
            return not_movable(pod, f"scheduler {pod.needs.scheduler} would place its replacement")
        if not pod.ready:
            return not_movable(pod, "it is not Ready")
        budgets = self._budgets.covering(pod)
        if len(budgets) > 1:
            return Reason(Code.SEVERAL_BUDGETS, pod.name, pod.namespace)
        for budget in budgets:  # one more ready pod has to be enough for one eviction
            status = budget.status
            short = status.current_healthy < status.desired_healthy
            if short or status.sync_failure or is_stale(budget):
                return self._budgets.shortage(budget.key)
        return None

    def _restart(self, pod: Pod) -> MoveGrant | Reason:
        grant = self.permission(pod, Action.RESTART)
        if isinstance(grant, Reason):
            return grant
        if tolerates_any_hold(pod, self.snapshot.settings):
            return not_movable(pod, "it tolerates the hold, so it could come straight back")
        if self.fail_a_job([pod]):
            return not_movable(pod, "its eviction would fail its Job")
        if cause := why_not_recreated(self.snapshot.cluster, pod):
            return not_movable(pod, cause)
        budget = self._budgets.charged(pod)
        if budget and not self._budgets.allowed(budget.key):
            return self._budgets.shortage(budget.key)
        return grant

    def _wake(self, at: float) -> None:
        self.wake_at = min(self.wake_at or at, at)


def _failed_moves(snapshot: Snapshot) -> dict[str, tuple[str, float]]:
    """By UID: why a pod's move failed, and until when it is not tried again."""
    cluster, period = snapshot.cluster, _AVOIDED_FOR * snapshot.settings.backoff
    whole = map(summary_of, cluster.indexed(Preemption, "move-failed").values())
    return {
        uid: (cause, record.finished_at + period)
        for record in (*cluster.indexed(FinishedPreemption, "move-failed").values(), *whole)
        if record and snapshot.now < record.finished_at + period
        for uid, cause in record.failed_moves
    }


def _pins_its_pods(owner: Owner) -> bool:
    template = None if isinstance(owner, ReplicationController) else owner.spec.template
    return bool(template and template.spec.node_name)

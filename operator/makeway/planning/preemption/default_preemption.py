"""What the stock scheduler's own preemption would do, and what the guard says to it."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import islice

from makeway.fit.fitter import DEVICE_CODES, Fitter
from makeway.fit.obstacle import Effort, Exhausted, Refused
from makeway.model.cluster import NodeState
from makeway.model.gangs import gang_from, workload_of
from makeway.model.pod import Pod
from makeway.model.preemption import Preemption
from makeway.model.reasons import Code, Reason
from makeway.planning.pdb import Budgets
from makeway.planning.policy import Policies
from makeway.planning.preemption.victims.candidates import start_of
from makeway.planning.snapshot import Situation

SCHEDULER_DISRUPTION = "PreemptionByScheduler"

_CONTENDERS = 32
_GUARD_EFFORT = 5_000


def stock_victims(fitter: Fitter, state: NodeState, budgets: Budgets) -> list[Pod]:
    """Whom the scheduler would delete on the node. None if it cannot, or need not, make room.

    It takes every pod of lower priority away, which frees no device, and gives back what it can:
    first those that break a budget, then from the most important down.
    """
    obstacles = fitter.obstacles(state)
    if not obstacles or any(o.reason.code in DEVICE_CODES or not o.removable for o in obstacles):
        return []
    lower = [pod for pod in state.pods.values() if pod.priority < fitter.pod.priority]
    gone = frozenset(pod.key for pod in lower)
    if fitter.obstacles(state, gone):
        return []
    lower.sort(key=lambda pod: (-pod.priority, start_of(pod), pod.key))
    spent: Counter[str] = Counter()
    violating = set()
    for pod in lower:
        for budget in budgets.covering(pod):
            spent[budget.key] += 1
            if spent[budget.key] > budget.status.disruptions_allowed:
                violating.add(pod.key)
    for pod in sorted(lower, key=lambda pod: pod.key not in violating):
        if not fitter.obstacles(state, gone - {pod.key}):
            gone -= {pod.key}
    return [pod for pod in lower if pod.key in gone]


def scheduler_victims_leaving(situation: Situation, pod: Pod) -> list[Pod]:
    """The pods that the scheduler has preempted for this one, and is itself waiting for."""
    return [
        other
        for other in situation.cluster.pods_on(pod.nominated_node).values()
        if other.terminating
        and other.disruption == SCHEDULER_DISRUPTION
        and other.priority < pod.priority
        and not situation.overdue(other)
    ]


class Guard:
    """Judges the scheduler's preemptions by the policies' `protect` rules."""

    def __init__(self, situation: Situation, policies: Policies) -> None:
        self._situation = situation
        self._policies = policies
        self.budgets = Budgets(situation)

    def guards(self, pod: Pod) -> bool:
        return self._policies.terms(pod).guard and not pod.terminating and pod.occupies

    def objection(self, victims: Sequence[Pod], priority: int | None) -> Reason | None:
        """Why the scheduler may not delete this set for a preemptor of that priority."""
        guarded = [pod for pod in victims if self.guards(pod)]
        for pod in guarded:
            if reason := self._own_protection(pod):
                return reason
        firm = [pod for pod in guarded if not self._may_override(pod, priority)]
        at_stake = {budget.key for pod in firm for budget in self.budgets.covering(pod)}
        return self.budgets.refusal(
            pod
            for pod in victims
            if any(budget.key in at_stake for budget in self.budgets.covering(pod))
            and not self.paid_for(pod)
        )

    def paid_for(self, pod: Pod) -> bool:
        """Whether the guard has let the pod go already, and debited its budget."""
        return any(self.budgets.debited(budget, pod) for budget in self.budgets.covering(pod))

    def verdict(self, pod: Pod) -> tuple[Reason | None, bool]:
        """Why the scheduler may not preempt the pod; and if it may, whether past its budget.

        The request names neither the preemptor nor the other victims. So each waiting pod that
        could be the preemptor is tried, and one set that must be refused refuses this pod too:
        letting half of a set go would help nobody.
        """
        state = self._situation.cluster.states.get(pod.node)
        if state is None or not self.guards(pod):
            return None, False
        if reason := self._own_protection(pod):
            return reason, False
        cases = list(self._cases(pod, state))
        if not cases:
            # The cache has yet to show the preemptor. Assume the worst: the scheduler asks again.
            return self.objection(list(state.pods.values()), None), False
        for contender, victims in cases:
            records = self._situation.cluster.indexed(Preemption, ("preemptor", contender.uid))
            if any(record.open for record in records.values()):
                return Reason(Code.ROOM_COMING), False
            for attempt in (victims, [pod]):
                if reason := self.objection(attempt, contender.priority):
                    return reason, False
        return None, all(self._may_override(pod, contender.priority) for contender, _ in cases)

    def _cases(self, pod: Pod, state: NodeState) -> Iterable[tuple[Pod, list[Pod]]]:
        cluster = self._situation.cluster
        waiting = sorted(cluster.indexed(Pod, "waiting").values(), key=lambda p: -p.created)
        contenders = (
            other
            for other in waiting
            if other.priority > pod.priority and not other.never_preempts and not other.gates
        )
        for contender in islice(contenders, _CONTENDERS):
            try:
                fitter = Fitter(cluster, contender, Effort(_GUARD_EFFORT))
                if victims := stock_victims(fitter, state, self.budgets):
                    yield contender, victims
            except (Refused, Exhausted):
                continue

    def _may_override(self, pod: Pod, priority: int | None) -> bool:
        return priority is not None and self._policies.terms(pod).may_override_budget(priority)

    def _own_protection(self, pod: Pod) -> Reason | None:
        terms = self._policies.terms(pod)
        if terms.forbidden_by:
            return Reason(Code.NOT_PREEMPTIBLE, terms.forbidden_by)
        if terms.min_runtime:
            source = workload_of(self._situation.cluster, pod)
            gang = gang_from(self._situation.cluster, source) if source else None
            if self._situation.now < terms.of_age(pod, gang, self._situation.now):
                return Reason(Code.MIN_RUNTIME, terms.min_runtime_policy)
        return Reason(Code.NOTICE) if terms.notice else None

"""What the guard webhook says to the stock scheduler's preemptions."""

from collections.abc import Iterable, Sequence
from itertools import islice

from makeway.fit.fitter import Fitter
from makeway.fit.obstacle import Exhausted, Refused, StepLimit
from makeway.model.cluster import NodeState
from makeway.model.gangs.registry import gang_from, workload_of
from makeway.model.pod import Pod
from makeway.model.preemption import Preemption
from makeway.model.reasons import Code, Reason
from makeway.planning.pdb import Budgets
from makeway.planning.policy import Policies
from makeway.planning.preemption.default_preemption import stock_victims
from makeway.planning.snapshot import Snapshot

_CONTENDERS = 32
_GUARD_STEPS = 5_000


class Guard:
    """Judges the scheduler's preemptions by the policies' `protect` rules."""

    def __init__(self, snapshot: Snapshot, policies: Policies) -> None:
        self._snapshot = snapshot
        self._policies = policies
        self.budgets = Budgets(snapshot)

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
        state = self._snapshot.cluster.states.get(pod.node)
        if state is None or not self.guards(pod):
            return None, False
        if reason := self._own_protection(pod):
            return reason, False
        cases = list(self._cases(pod, state))
        if not cases:
            return self.worst_case(pod), False  # the cache has yet to show the preemptor
        for contender, victims in cases:
            records = self._snapshot.cluster.indexed(Preemption, ("preemptor", contender.uid))
            if any(record.open for record in records.values()):
                return Reason(Code.ROOM_COMING), False
            for attempt in (victims, [pod]):
                if reason := self.objection(attempt, contender.priority):
                    return reason, False
        return None, all(self._may_override(pod, contender.priority) for contender, _ in cases)

    def worst_case(self, pod: Pod) -> Reason | None:
        """The objection if all pods of its node were to go. A refused scheduler asks again."""
        return self.objection(list(self._snapshot.cluster.pods_on(pod.node).values()), None)

    def refused_preemptors(self, pod: Pod) -> list[Pod]:
        """The waiting pods for which the scheduler would ask for this one, and be refused."""
        state = self._snapshot.cluster.states.get(pod.node)
        if state is None or self.verdict(pod)[0] is None:
            return []
        return [contender for contender, victims in self._cases(pod, state) if pod in victims]

    def _cases(self, pod: Pod, state: NodeState) -> Iterable[tuple[Pod, list[Pod]]]:
        cluster = self._snapshot.cluster
        waiting = sorted(cluster.indexed(Pod, "waiting").values(), key=lambda p: -p.created)
        contenders = (
            other
            for other in waiting
            if other.scheduler_priority > pod.scheduler_priority
            and not other.never_preempts
            and not other.gates
        )
        for contender in islice(contenders, _CONTENDERS):
            try:
                fitter = Fitter(cluster, contender, StepLimit(_GUARD_STEPS))
                if victims := stock_victims(self._snapshot, fitter, state, self.budgets):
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
            source = workload_of(self._snapshot.cluster, pod)
            gang = gang_from(self._snapshot.cluster, source) if source else None
            if self._snapshot.now < terms.of_age(pod, gang, self._snapshot.now):
                return Reason(Code.MIN_RUNTIME, terms.min_runtime_policy)
        if terms.limits:
            return Reason(Code.PREEMPTIONS_COUNTED, terms.limits[0].policy)
        return Reason(Code.NOTICE) if terms.notice else None

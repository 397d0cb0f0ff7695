"""PodDisruptionBudget arithmetic that agrees with the Eviction API, summed over many pods.

The API server judges one eviction at a time, and any number of dry runs pass against a budget of
one. So whether a whole set may go is worked out here.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from makeway.model.cluster import Cluster
from makeway.model.core import PodDisruptionBudget
from makeway.model.gangs.gang import Gang
from makeway.model.pod import Pod
from makeway.model.reasons import Code, Reason
from makeway.planning.snapshot import Snapshot

_DEBIT_LIFETIME = 120  # after this the disruption controller drops an entry of disruptedPods
_EXPECTS_NONE = "it expects no pods, as when they have no controller"


def budgets_selecting(cluster: Cluster, pod: Pod) -> list[PodDisruptionBudget]:
    """An empty selector covers every pod of the namespace, and a missing one none."""
    return [
        budget
        for budget in cluster.in_namespace(PodDisruptionBudget, pod.namespace).values()
        if budget.spec.selector is not None and budget.spec.selector.matches(pod.labels)
    ]


def is_stale(budget: PodDisruptionBudget) -> bool:
    return budget.status.observed_generation < budget.metadata.generation


class Budgets:
    """What each budget still allows, less what other open plans are going to spend."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._cluster = snapshot.cluster
        self._selecting: dict[tuple[str, bytes], list[PodDisruptionBudget]] = {}
        self._healthy: dict[str, int] = {}
        self._allowed: dict[str, int] = {}
        self._planned_victims = {pod.key: pod for pod in snapshot.planned_victims()}

    def covering(self, pod: Pod) -> list[PodDisruptionBudget]:
        """The budgets that the API server would look at. It refuses if there are several."""
        if pod.phase in ("Pending", "Succeeded", "Failed") or pod.terminating:
            return []
        labels = pod.namespace, pod.label_key
        if labels not in self._selecting:
            self._selecting[labels] = budgets_selecting(self._cluster, pod)
        return self._selecting[labels]

    def charged(self, pod: Pod) -> PodDisruptionBudget | None:
        """The budget that the pod's eviction would cost one unit of, beyond what is promised."""
        return None if pod.key in self._planned_victims else self._costs(pod)

    def _costs(self, pod: Pod) -> PodDisruptionBudget | None:
        for budget in self.covering(pod):
            if pod.ready or not self._lets_unready_go(budget):
                return budget
        return None

    def charges(self, pods: Iterable[Pod]) -> dict[str, list[Pod]]:
        """The pods that cost budget, by the budget's key."""
        charges = defaultdict(list)
        for pod in pods:
            if budget := self.charged(pod):
                charges[budget.key].append(pod)
        return dict(charges)

    def allowed(self, key: str) -> int:
        """The lower of the recorded budget and a recount, less what is promised elsewhere."""
        if key not in self._allowed:
            self._allowed[key] = self._count_allowed(self._cluster.all(PodDisruptionBudget)[key])
        return self._allowed[key]

    def refusal(self, pods: Iterable[Pod]) -> Reason | None:
        """Why the Eviction API would not let all of these pods go."""
        pods = list(pods)
        for pod in pods:
            if len(self.covering(pod)) > 1:
                return Reason(Code.SEVERAL_BUDGETS, pod.name, pod.namespace)
        for key, charged in sorted(self.charges(pods).items()):
            if len(charged) > self.allowed(key):
                return self.shortage(key)
        return None

    def debited(self, budget: PodDisruptionBudget, pod: Pod) -> bool:
        since = budget.status.disrupted_pods.get(pod.name)
        return since is not None and self._snapshot.now < since.timestamp() + _DEBIT_LIFETIME

    def stale(self, key: str) -> bool:
        """Whether its status is about to catch up. One that cannot be computed never will."""
        budget = self._cluster.all(PodDisruptionBudget)[key]
        return is_stale(budget) and not budget.status.sync_failure

    def shortage(self, key: str) -> Reason:
        namespace, _, name = key.partition("/")
        if self.stale(key):
            return Reason(Code.STALE_BUDGET, name, namespace)
        status = self._cluster.all(PodDisruptionBudget)[key].status
        if failure := status.sync_failure or (_EXPECTS_NONE if status.expects_none else ""):
            return Reason(Code.BUDGET_SYNC_FAILED, name, namespace, detail=failure)
        return Reason(Code.BUDGET, name, namespace)

    def _count_allowed(self, budget: PodDisruptionBudget) -> int:
        status = budget.status
        if is_stale(budget) or status.disruptions_allowed <= 0:
            return 0
        promised = sum(
            self._costs(pod) is budget and not self.debited(budget, pod)
            for pod in self._planned_victims.values()
        )
        recount = self._count_healthy(budget) - status.desired_healthy
        return max(0, min(status.disruptions_allowed, recount) - promised)

    def _lets_unready_go(self, budget: PodDisruptionBudget) -> bool:
        if budget.spec.unhealthy_pod_eviction_policy == "AlwaysAllow":
            return True
        status = budget.status
        return (
            0 < status.desired_healthy <= min(status.current_healthy, self._count_healthy(budget))
        )

    def _count_healthy(self, budget: PodDisruptionBudget) -> int:
        if budget.key not in self._healthy:
            assert budget.spec.selector is not None
            self._healthy[budget.key] = sum(
                pod.ready and not pod.terminating and not self.debited(budget, pod)
                for pod in self._cluster.pods_matching(budget.namespace, budget.spec.selector)
            )
        return self._healthy[budget.key]


def budgets_for(snapshot: Snapshot, pods: Sequence[Pod]) -> Budgets:
    """The budgets for evicting these pods now, less what preemptions need for others.

    A drain's reservation, which has no assignments, keeps no budget from them: two drains under
    one budget would each wait for the other.
    """
    own = {pod.key for pod in pods}
    reservations = tuple(
        replace(
            reservation, victims=tuple(pod for pod in reservation.victims if pod.key not in own)
        )
        for reservation in snapshot.reservations
        if reservation.victims and reservation.assignments
    )
    return Budgets(replace(snapshot, reservations=reservations))


def owing(budgets: Budgets, gang: Gang) -> list[Pod]:
    """The pods to evict, less those whose budget a try that was cut short has debited already."""

    def paid(pod: Pod) -> bool:
        covering = budgets.covering(pod)
        return len(covering) == 1 and pod.name in covering[0].status.disrupted_pods

    return [
        pod for pod in gang.pods_to_evict if not (gang.adapter.stops_its_own_pods and paid(pod))
    ]

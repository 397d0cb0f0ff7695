"""Small built-in objects: namespaces, priority classes and disruption budgets."""

from datetime import datetime

from makeway.model.meta import Condition, Object, Shape, find_condition
from makeway.model.selectors import LabelSelector


class Namespace(Object, frozen=True):
    pass


class PauseSwitch(Object, frozen=True):
    """The ConfigMap whose existence pauses makeway."""


class PriorityClass(Object, frozen=True):
    value: int = 0
    global_default: bool = False
    preemption_policy: str = "PreemptLowerPriority"


class BudgetSpec(Shape, frozen=True):
    selector: LabelSelector | None = None
    unhealthy_pod_eviction_policy: str = "IfHealthyBudget"


class BudgetStatus(Shape, frozen=True):
    observed_generation: int = 0
    disruptions_allowed: int = 0
    current_healthy: int = 0
    desired_healthy: int = 0
    expected_pods: int = 0
    disrupted_pods: dict[str, datetime] = {}
    conditions: tuple[Condition, ...] = ()

    @property
    def sync_failure(self) -> str:
        """Why the disruption controller cannot compute the budget, if it cannot."""
        allowed = find_condition(self.conditions, "DisruptionAllowed")
        return (
            (allowed.message or "SyncFailed") if allowed and allowed.reason == "SyncFailed" else ""
        )

    @property
    def expects_none(self) -> bool:
        """Whether no pod has a controller to give the total that the budget is relative to."""
        allowed = find_condition(self.conditions, "DisruptionAllowed")
        return allowed is not None and self.expected_pods == 0 < self.current_healthy


class PodDisruptionBudget(Object, frozen=True):
    spec: BudgetSpec = BudgetSpec()
    status: BudgetStatus = BudgetStatus()

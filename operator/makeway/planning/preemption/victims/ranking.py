"""How sets of victims are ranked. The search knows only the `Cost` that is defined here.

The first rule on which two sets differ decides:

1. Fewer evictions beyond what their PodDisruptionBudgets allow.
2. A lower top priority.
3. The rules in `RULES`, in the order that the policy's `minimize` selects.
4. Fewer evictions, where the above count pods that a failed Job takes with it; then no failed
   Job; then, in an elastic gang, higher indexes.
"""

from typing import NamedTuple

from makeway.model.policies.preemption import Minimize
from makeway.planning.preemption.victims.ranking_rules import (
    LostPod,
    Rule,
    pods,
    priority_sum,
    work_lost,
)

RULES: dict[Minimize, tuple[Rule, ...]] = {
    "Pods": (pods, priority_sum, work_lost),
    "WorkLost": (work_lost, pods, priority_sum),
}


class Cost(NamedTuple):
    """Lower is better, field by field. Adding a victim always raises it, so a cheapest set has
    no victim to spare."""

    violations: int = 0
    top_priority: int = -(2**80)
    price: int = 0
    """The sums of rules 3 and 4 as the digits of one number, which adds and compares as they do."""


FREE = Cost()

_DIGIT_BITS = 96  # far more than any sum needs, so none spills into the one before it

TIE_BREAK = 1
"""What a failed Job, or one place further down in an elastic gang, adds to a price."""
EVICTION = 2**40
"""What each eviction adds."""


class Ranking:
    def __init__(self, minimize: Minimize) -> None:
        self.minimize = minimize
        self._rules = RULES[minimize]
        self.work_unit = 1 << _DIGIT_BITS * (len(self._rules) - self._rules.index(work_lost))
        """What one more unit of work lost adds to a price."""

    def price(self, lost: LostPod) -> int:
        price = 0
        for rule in self._rules:
            price = (price + rule(lost)) << _DIGIT_BITS
        return price

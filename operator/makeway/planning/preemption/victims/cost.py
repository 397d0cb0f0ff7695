"""How victim sets are ranked, and lower bounds on the rank that let a search stop early."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import msgspec

from makeway.planning.pdb import Budgets
from makeway.planning.preemption.victims.candidates import VictimGroup

_LOWEST = -(2**80)


class Cost(NamedTuple):
    """Lower is better, field by field. Adding a victim always raises it, so a cheapest set has
    no victim to spare."""

    violations: int = 0
    """Evictions beyond what their PodDisruptionBudgets allow."""
    top_priority: int = _LOWEST
    pods: int = 0
    priority_sum: int = 0
    age: int = 0
    """The negated sum of start times. Among as many pods it orders as lost run time does."""


FREE = Cost()

Spent = Mapping[str, tuple[int, int]]
"""By budget: how many pods cost it, and how many of those may not break it."""


class Selection(msgspec.Struct, frozen=True):
    """A set of victims that the budgets permit."""

    groups: tuple[VictimGroup, ...] = ()
    gone: frozenset[str] = frozenset()
    cost: Cost = FREE
    spent: Spent = {}

    def overdrawn(self, group: VictimGroup, budgets: Budgets) -> str:
        """The key of a budget that forbids adding the group, if any."""
        firm: dict[str, int] = {}
        for key, breakable in group.charges:
            if not breakable:
                firm[key] = firm.get(key, self.spent.get(key, (0, 0))[1]) + 1
                if firm[key] > budgets.allowed(key):
                    return key
        return ""

    def plus(self, group: VictimGroup, budgets: Budgets) -> "Selection":
        violations, spent = self.cost.violations, dict(self.spent)
        for key, breakable in group.charges:
            charged, firm = spent.get(key, (0, 0))
            spent[key] = charged + 1, firm + (not breakable)
            violations += charged >= budgets.allowed(key)
        size = len(group.pods)
        cost = Cost(
            violations,
            max(self.cost.top_priority, group.priority),
            self.cost.pods + size,
            self.cost.priority_sum + group.priority * size,
            self.cost.age - group.youth,
        )
        gone = self.gone.union(pod.key for pod in group.pods)
        return Selection((*self.groups, group), gone, cost, spent)

    def joined(self, later: "Selection") -> "Selection":
        """The cost and spending of both, where `later` began from this one's `spent`."""
        a, b = self.cost, later.cost
        top = max(a.top_priority, b.top_priority)
        sums = a.pods + b.pods, a.priority_sum + b.priority_sum, a.age + b.age
        return Selection(cost=Cost(a.violations + b.violations, top, *sums), spent=later.spent)


def select(
    groups: Iterable[VictimGroup], budgets: Budgets, start: Selection | None = None
) -> Selection:
    selection = start or Selection()
    for group in groups:
        selection = selection.plus(group, budgets)
    return selection


Option = tuple[int, int, int, int]
"""A way to help lift an obstacle: priority, age per pod, relief per pod, and how many pods."""

Cover = tuple[int, list[Option]]
"""How much relief an obstacle needs, and the options, sorted."""


def option_of(group: VictimGroup, relief: int) -> Option:
    size = len(group.pods)
    return group.priority, -group.youth // size, -(-relief // size), size


def lower_bound(base: Cost, covers: Sequence[Cover]) -> Cost | None:
    """No set that extends `base` and meets every cover costs less. None if no set does."""
    top = base.top_priority
    for need, options in covers:
        for priority, _, relief, size in options:
            need -= relief * size
            if need <= 0:
                top = max(top, priority)
                break
        else:
            return None
    # A set with a higher top priority costs more whatever else it has, so leave those out.
    pods, priority_sum, age = max(
        _cheapest(need, [option for option in options if option[0] <= top])
        for need, options in covers
    )
    return Cost(
        base.violations, top, base.pods + pods, base.priority_sum + priority_sum, base.age + age
    )


def _cheapest(need: int, options: list[Option]) -> tuple[int, int, int]:
    """Lower bounds on the pods, then the priority sum, then the age that one cover adds."""
    pods, least_useful = 0, 0
    for relief, size in sorted([option[2:] for option in options], reverse=True):
        enough = -(-need // relief)
        if enough <= size:
            # With no more pods than this, one that gives less cannot be made up for.
            pods, least_useful = pods + enough, need - (enough - 1) * relief
            break
        pods, need = pods + size, need - relief * size
    smallest = min([option[3] for option in options])
    if smallest > pods:
        pods, least_useful = smallest, 0

    left, priority_sum, age = pods, 0, 0
    for priority, age_each, relief, size in options:
        if relief >= least_useful and size <= pods:
            taken = min(size, left)
            priority_sum, age = priority_sum + priority * taken, age + age_each * taken
            left -= taken
            if not left:
                return pods, priority_sum, age
    return pods + 1, _LOWEST, _LOWEST


def least_violations(
    need: int, reliefs: Mapping[VictimGroup, int], selection: Selection, budgets: Budgets
) -> float:
    """A lower bound on the violations that lifting one obstacle adds: infinite if it cannot be."""
    charged: dict[str, list[tuple[int, bool]]] = defaultdict(list)
    for group, relief in reliefs.items():
        if group.charges:
            key = group.charges[0][0]
            charged[key].append((relief, any(breakable for _, breakable in group.charges)))
        else:
            need -= relief
    beyond: list[int] = []
    for key, options in charged.items():
        spent, firm = selection.spent.get(key, (0, 0))
        left = max(0, budgets.allowed(key) - spent)
        options.sort(reverse=True)
        need -= sum(relief for relief, _ in options[:left])
        if spent > firm or any(breakable for _, breakable in options):
            beyond.extend(relief for relief, _ in options[left:])
    violations = 0
    for relief in sorted(beyond, reverse=True):
        if need <= 0:
            break
        need, violations = need - relief, violations + 1
    return violations if need <= 0 else math.inf

"""A set of victims as the search builds it up: what it costs, and what it has used up."""

from collections.abc import Iterable, Mapping

import msgspec

from makeway.planning.pdb import Budgets
from makeway.planning.preemption.victims.candidates import PricedJob, PricedPod, VictimGroup
from makeway.planning.preemption.victims.ranking import FREE, TIE_BREAK, Cost

__all__ = ["FREE", "Cost", "Selection", "select"]

Spent = Mapping[str | PricedJob | tuple[str], tuple[int, int]]
"""By a budget's key: how many pods cost it, and how many of those may not break it.
By Job: the failures, and the part of the Job's price that its victims have paid.
By (pod key,): present for a member above its gang's minimum, which two groups contain."""

_NOTHING = 0, 0


class Selection(msgspec.Struct, frozen=True):
    """A set of victims that the budgets permit."""

    groups: tuple[VictimGroup, ...] = ()
    gone: frozenset[str] = frozenset()
    cost: Cost = FREE
    spent: Spent = {}

    def overdrawn(self, group: VictimGroup, budgets: Budgets) -> str:
        """The key of a budget that forbids adding the group, if any."""
        firm: dict[str, int] = {}
        for member in self._new(group) if group.charges else ():
            if (key := member.budget) and not member.may_break_budget:
                firm[key] = firm.get(key, self.spent.get(key, _NOTHING)[1]) + 1
                if firm[key] > budgets.allowed(key):
                    return key
        return ""

    def overlaps(self, group: VictimGroup) -> bool:
        """Whether the group is a whole gang, and this has one of its members alone."""
        return any(m.surplus and m.pod.key in self.gone for m in group.members)

    def failures_left(self, job: PricedJob) -> int:
        """How many more the Job survives. Negative if these victims fail it."""
        return job.tolerated - self.spent.get(job, _NOTHING)[0]

    def price_of_failing(self, job: PricedJob) -> int:
        return job.price - self.spent.get(job, _NOTHING)[1] + TIE_BREAK

    def least_price(self, group: VictimGroup) -> int:
        """What the group adds to the price, unless it makes one more Job fail."""
        if not self.spent:
            return group.price
        return sum(
            [
                m.price - m.part_of_job if m.job and self.failures_left(m.job) < 0 else m.price
                for m in self._new(group)
            ]
        )

    def plus(self, group: VictimGroup, budgets: Budgets) -> "Selection":
        violations, top_priority, price = self.cost
        spent = dict(self.spent)
        for member in self._new(group):
            price += member.price
            if key := member.budget:
                charged, firm = spent.get(key, _NOTHING)
                spent[key] = charged + 1, firm + (not member.may_break_budget)
                violations += charged >= budgets.allowed(key)
            if job := member.job:
                failures, paid = spent.get(job, _NOTHING)
                spent[job] = failures + member.failures, paid + member.part_of_job
                if failures > job.tolerated:
                    price -= member.part_of_job  # paid when the Job failed
                elif failures + member.failures > job.tolerated:
                    price += job.price - paid - member.part_of_job + TIE_BREAK
            if member.surplus:
                spent[member.pod.key,] = _NOTHING
        cost = Cost(violations, max(top_priority, group.priority), price)
        gone = self.gone.union(pod.key for pod in group.pods)
        return Selection((*self.groups, group), gone, cost, spent)

    def joined(self, later: "Selection") -> "Selection":
        """The cost and spending of both, where `later` began from this one's `spent`."""
        a, b = self.cost, later.cost
        top = max(a.top_priority, b.top_priority)
        cost = Cost(a.violations + b.violations, top, a.price + b.price)
        return Selection(cost=cost, spent=later.spent)

    def _new(self, group: VictimGroup) -> list[PricedPod]:
        return [m for m in group.members if not (m.surplus and (m.pod.key,) in self.spent)]


def select(
    groups: Iterable[VictimGroup], budgets: Budgets, start: Selection | None = None
) -> Selection:
    selection = start or Selection()
    for group in groups:
        selection = selection.plus(group, budgets)
    return selection

"""The exact search for the cheapest victims that let a pod fit one node.

Branch and bound. Each obstacle names the pods of which some must go, so the search branches on
those alone, wherever they run. The n-th branch takes the n-th of them and spares all before it,
so no set is visited twice.
"""

import math
from collections.abc import Callable, Sequence

from makeway.fit.fitter import Fitter
from makeway.fit.obstacle import Exhausted, Obstacle, StepLimit
from makeway.model.cluster import Cluster, NodeState
from makeway.model.reasons import Code, Reason
from makeway.planning.preemption.victims.candidates import Candidates, VictimGroup, costliest_first
from makeway.planning.preemption.victims.cost import Selection, select
from makeway.planning.preemption.victims.ranking import Cost
from makeway.planning.preemption.victims.set_bounds import (
    least_job_failure,
    least_violations,
    lower_bound,
    option_of,
    options_by_job,
)

_DEEPEST = 400  # victims in one set: keeps the recursion inside Python's stack

FreedByGroup = dict[VictimGroup, int]


class NodeSearch:
    def __init__(
        self,
        world: Cluster,
        state: NodeState,
        fitter: Fitter,
        candidates: Candidates,
        steps: StepLimit,
        acceptable: Callable[[VictimGroup], bool],
    ) -> None:
        self._world = world
        self._state = state
        self._fitter = fitter
        self._candidates = candidates
        self._budgets = candidates.budgets
        self._steps = steps
        self._acceptable = acceptable
        self._ceiling: Cost | None = None
        self.best: Selection | None = None
        self.reasons: set[Reason] = set()
        """What ended the branches that found nothing."""

    def run(self, start: Selection, ceiling: Cost | None) -> None:
        """Set `best` to the cheapest set below the ceiling. On Exhausted it is the best so far."""
        self._ceiling = ceiling
        self._explore(start, frozenset())

    def settle(self, start: Selection, found: Selection | None) -> None:
        """After a search that was cut short: make `best` a set with no victim to spare."""
        groups = list(found.groups) if found else self._everything_in_the_way(start)
        if not groups:
            return
        alone = (
            self._group(m.pod.key)
            for g in groups
            for m in g.members
            if m.surplus and m.pod.key in self._world.pods
        )
        groups = costliest_first(
            dict.fromkeys([*groups, *(g for g in alone if isinstance(g, VictimGroup))])
        )
        spared = True
        while spared:  # sparing one pod may make another needless, as with topology spread
            spared = False
            for group in list(groups):
                rest = [other for other in groups if other is not group]
                gone = frozenset(pod.key for other in rest for pod in other.pods)
                if not self._fitter.obstacles(self._state, gone):
                    groups, spared = rest, True
        selection = start
        for group in groups:
            if selection.overdrawn(group, self._budgets):
                return
            selection = selection.plus(group, self._budgets)
        self.best = selection

    def _everything_in_the_way(self, start: Selection) -> list[VictimGroup]:
        selection = start
        while obstacles := self._fitter.obstacles(self._state, selection.gone):
            more = {u: None for o in obstacles for u in self._freed_by_group(o, start, frozenset())}
            if not more:
                return []
            selection = select(more, self._budgets, selection)
        return list(selection.groups)

    def _explore(self, selection: Selection, spared: frozenset[VictimGroup]) -> None:
        if len(selection.groups) > _DEEPEST:
            raise Exhausted
        obstacles = self._fitter.obstacles(self._state, selection.gone)
        if not obstacles:
            self.best, self._ceiling = selection, selection.cost
            return
        if not selection.groups and (forced := self._with_indispensable(selection, obstacles)):
            if self._ceiling is None or forced.cost < self._ceiling:
                self._explore(forced, spared)
            return
        if self._ceiling is None and not spared:
            for obstacle in obstacles:
                self._explain(obstacle, selection)
        covers = [(o, self._freed_by_group(o, selection, spared)) for o in obstacles]
        while bound := self._bound(selection, covers):
            if self._ceiling is not None and bound >= self._ceiling:
                return
            group = self._most_promising(selection, covers, bound)
            extended = selection.plus(group, self._budgets)
            if self._ceiling is None or extended.cost < self._ceiling:
                self._explore(extended, spared)
            spared |= {group}
            for _, by_group in covers:
                by_group.pop(group, None)

    def _with_indispensable(
        self, selection: Selection, obstacles: Sequence[Obstacle]
    ) -> Selection | None:
        """With the groups that every set contains, if there are any and all of them may go."""
        found: dict[VictimGroup, None] = {}
        for obstacle in obstacles:
            excess = sum([n for n in obstacle.freeable.values() if n > 0]) - obstacle.need
            if excess < 0:
                return None
            for key in sorted([key for key, n in obstacle.freeable.items() if n > excess]):
                groups = self._candidates.groups_with(self._world.pods[key])
                if not groups:
                    return None
                if len(groups) == 1:
                    found[groups[0]] = None
        for group in found:
            if not self._acceptable(group) or selection.overdrawn(group, self._budgets):
                return None
            selection = selection.plus(group, self._budgets)
        return selection if found else None

    def _freed_by_group(
        self, obstacle: Obstacle, selection: Selection, spared: frozenset[VictimGroup]
    ) -> FreedByGroup:
        by_group: FreedByGroup = {}
        for key, freeable in obstacle.freeable.items():
            for group in (
                self._candidates.groups_with(self._world.pods[key]) if freeable > 0 else ()
            ):
                if group not in spared:
                    by_group[group] = min(by_group.get(group, 0) + freeable, obstacle.need)
        return {
            group: freeable
            for group, freeable in by_group.items()
            if self._acceptable(group)
            and not (group.workload and selection.overlaps(group))
            and not selection.overdrawn(group, self._budgets)
        }

    def _group(self, key: str) -> VictimGroup | Reason:
        return self._candidates.group(self._world.pods[key])

    def _bound(
        self, selection: Selection, covers: Sequence[tuple[Obstacle, FreedByGroup]]
    ) -> Cost | None:
        self._steps.spend(2 + sum(len(by_group) for _, by_group in covers) // 4)
        violations = max(
            least_violations(obstacle.need, by_group, selection, self._budgets)
            for obstacle, by_group in covers
        )
        if violations == math.inf:
            return None
        options = [
            (obstacle.need, sorted([option_of(g, n, selection) for g, n in by_group.items()]))
            for obstacle, by_group in covers
        ]
        cost = selection.cost
        least = lower_bound(cost.top_priority, options)
        if least is None:
            return None
        top, price, _ = least
        if self._candidates.met_job_at_risk:
            price = max(price, *(least_job_failure(o.need, r, selection) for o, r in covers))
            by_job = lower_bound(top, [(o.need, options_by_job(r, selection)) for o, r in covers])
            price = max(price, by_job[1] if by_job else 0)
        return Cost(cost.violations + int(violations), top, cost.price + price)

    def _most_promising(
        self, selection: Selection, covers: Sequence[tuple[Obstacle, FreedByGroup]], bound: Cost
    ) -> VictimGroup:
        """From the obstacle with the fewest options, the one likeliest to be in the optimum."""

        def promise(group: VictimGroup) -> tuple[bool, int, float, int, str]:
            breaks = any(
                selection.spent.get(key, (0, 0))[0] >= self._budgets.allowed(key)
                for key, _ in group.charges
            )
            use = sum(by_group.get(group, 0) / obstacle.need for obstacle, by_group in covers)
            top = max(group.priority, bound.top_priority)
            price = selection.least_price(group)
            if self._candidates.met_job_at_risk:
                price = selection.plus(group, self._budgets).cost.price - selection.cost.price
            return breaks, top, price / use, price, group.pods[0].key

        _, narrowest = min(covers, key=lambda cover: len(cover[1]))
        return min(narrowest, key=promise)

    def _explain(self, obstacle: Obstacle, selection: Selection) -> None:
        """Note why the obstacle stays, unless there are victims enough for it."""
        by_group = self._freed_by_group(obstacle, selection, frozenset())
        if least_violations(obstacle.need, by_group, selection, self._budgets) != math.inf:
            return
        refusals: dict[str, Reason] = {}
        for key in obstacle.freeable:
            group = self._group(key)
            if isinstance(group, Reason):
                refusals[key] = group
            elif group.charges:
                budget = selection.overdrawn(group, self._budgets) or group.charges[0][0]
                refusals[key] = self._budgets.shortage(budget)
        self.reasons.update(why_it_stays(obstacle, refusals))


def why_it_stays(obstacle: Obstacle, refusals: dict[str, Reason]) -> set[Reason]:
    """The obstacle, and what protects the pods behind it. Priority is named only if it decides."""
    if not obstacle.removable:
        return {obstacle.reason}
    outranking = {k for k, r in refusals.items() if r.code in (Code.PRIORITY, Code.PROMISED)}
    within_reach = sum(
        freeable for key, freeable in obstacle.freeable.items() if key not in outranking
    )
    telling = refusals.keys() - outranking if within_reach >= obstacle.need else outranking
    return {obstacle.reason, *(refusals[key] for key in telling)}

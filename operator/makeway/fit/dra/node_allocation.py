"""One demand against the devices that reach a node: the verdict, and what is in the way."""

from collections.abc import Callable, Set
from functools import cached_property, partial

from makeway.fit.dra import obstacles, scheduler_bugs
from makeway.fit.dra.allocated_state import Hold, Holds
from makeway.fit.dra.available import Supply
from makeway.fit.dra.backtracking import Candidates, Pick, Solution, solve
from makeway.fit.dra.pools import Pool
from makeway.fit.dra.requests import Demand
from makeway.fit.obstacle import Obstacle, StepLimit
from makeway.model.reasons import Code, Reason

_MAX_DETOUR = 20_000_000
"""Beyond this, a scheduler before 1.36 may use up the ten seconds that it has for a node."""


class Site:
    """Nodes that reach the very same devices share one."""

    def __init__(
        self,
        demand: Demand,
        minor: int,
        pools: list[tuple[Pool, Holds]],
        found: Candidates,
        steps: StepLimit,
    ) -> None:
        self.minor = minor
        """The scheduler is no older than Kubernetes 1.`minor`."""
        self.demand = demand
        self.pools = pools
        self.found = found
        self.steps = steps
        self.doubts = [
            c.doubt for each in found.values() for c in each if c.doubt and not c.tainted
        ]
        self.sure = found
        """The candidates that a prediction may count on."""
        if self.doubts:
            self.sure = {
                want: [c for c in listed if not c.doubt]
                if want.count or not any(c.doubt for c in listed)
                else []
                for want, listed in found.items()
            }
        self._last: tuple[frozenset[str], list[Obstacle]] | None = None

    def supply(self, ended: Callable[[Hold], bool]) -> Supply:
        self.steps.spend(1 + sum(len(holds) for _, holds in self.pools) // 8)
        return Supply(self.pools, ended)

    def solve(self, supply: Supply) -> Solution | None:
        return solve(self.demand, self.sure, supply, self.steps)

    def picks(self) -> list[Pick] | None:
        supply = self.supply(lambda _: False)
        solution = self.solve(supply)
        return solution.picks if solution and not self.dissent(supply, solution) else None

    def dissent(self, supply: Supply, solution: Solution | None) -> Reason | None:
        """Why the real scheduler might not come to the same verdict."""
        if solution and solution.detour > _MAX_DETOUR and self.minor < 36:
            return Reason(Code.UNMODELLED, f"the scheduler's time limit on {self.demand.subject}")
        fits = solution is not None
        release = scheduler_bugs.dissenter(
            self.demand, self.sure, supply, fits, self.minor, self.steps
        )
        subject = f"a fault in the allocator of Kubernetes {release} on {self.demand.subject}"
        return Reason(Code.UNMODELLED, subject) if release else None

    def obstacles(self, gone: Set[str]) -> list[Obstacle]:
        if self._last is None or self._last[0] != gone:
            self._last = frozenset(gone), self._obstacles(gone)
        return list(self._last[1])

    def _obstacles(self, gone: Set[str]) -> list[Obstacle]:
        supply = self.supply(lambda hold: hold.ends(gone))
        solution = self.solve(supply)
        if dissent := self.dissent(supply, solution):
            return [Obstacle(dissent)]
        if solution:
            needless = self._needless_victim(gone)
            return [Obstacle(needless)] if needless else []
        for doubt in self.doubts:
            if doubt.code is Code.INVALID_POOL:  # its driver is publishing: more may come
                return [Obstacle(doubt)]
        if self.doubts and solve(self.demand, self.found, supply, self.steps):
            return [Obstacle(self.doubts[0])]
        if self._hopeless:
            return [Obstacle(self._hopeless)]
        return obstacles.obstacles(self.demand, self.sure, supply, gone, self.steps)

    def _needless_victim(self, gone: Set[str]) -> Reason | None:
        """The fault by which the scheduler might make do with one eviction fewer."""
        if not gone or not scheduler_bugs.may_allow_more(self.demand, self.sure):
            return None
        holds = [hold for _, holds in self.pools for each in holds.values() for hold in each]
        for pods in {hold.pods for hold in holds if hold.pods and hold.ends(gone)}:
            supply = self.supply(partial(Hold.ends, gone=gone - {min(pods)}))
            if not self.solve(supply) and (dissent := self.dissent(supply, None)):
                return dissent
        return None

    @cached_property
    def _hopeless(self) -> Reason | None:
        """Why the demand cannot be met even with every pod gone."""
        emptiest = self.supply(lambda hold: hold.pods is not None)
        if self.solve(emptiest):
            return None
        if dissent := self.dissent(emptiest, None):
            return dissent
        empty = self.supply(lambda _: True)
        if emptiest.holds and self.solve(empty):
            return self._pod_group_in_the_way() or Reason(Code.DEVICES_BUSY, self.demand.subject)
        if self.doubts and solve(self.demand, self.found, empty, self.steps):
            return self.doubts[0]
        return Reason(Code.NO_MATCHING_DEVICE, self.demand.subject)

    def _pod_group_in_the_way(self) -> Reason | None:
        """A PodGroup whose devices would be used, if those of all PodGroups were free."""
        holds = {
            (*pool.id, name): hold
            for pool, held in self.pools
            for name, each in held.items()
            for hold in each
            if hold.pod_group
        }
        if not holds:
            return None
        solution = self.solve(self.supply(lambda hold: bool(hold.pods or hold.pod_group)))
        if solution is None:
            return None
        offers = [candidate.offer for _, _, candidate in solution.picks]
        picked = [holds[key] for o in offers if (key := (o.driver, o.pool, o.name)) in holds]
        # A partition can be in the way without being picked.
        namespace, _, name = min(h.pod_group for h in picked or holds.values()).partition("/")
        return Reason(Code.POD_GROUP_CLAIM, name, namespace)

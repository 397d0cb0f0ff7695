"""Pending claims against the devices that reach a node: the verdict, and what is in the way."""

from collections.abc import Callable, Set
from functools import cached_property, partial

from makeway.fit.dra import obstacles, scheduler_bugs
from makeway.fit.dra.allocated_state import DeviceUse, DeviceUses
from makeway.fit.dra.available import AvailableDevices
from makeway.fit.dra.backtracking import Candidates, Pick, Solution, solve
from makeway.fit.dra.pools import Pool
from makeway.fit.dra.requests import PendingClaims
from makeway.fit.obstacle import Obstacle, StepLimit
from makeway.model.reasons import Code, Reason

_MAX_DETOUR = 20_000_000
"""Beyond this, a scheduler before 1.36 may use up the ten seconds that it has for a node."""


class NodeAllocator:
    """Nodes that reach the very same devices share one."""

    def __init__(
        self,
        pending: PendingClaims,
        minor: int,
        pools: list[tuple[Pool, DeviceUses]],
        found: Candidates,
        steps: StepLimit,
    ) -> None:
        self.minor = minor
        """The scheduler is no older than Kubernetes 1.`minor`."""
        self.pending = pending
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

    def available(self, ended: Callable[[DeviceUse], bool]) -> AvailableDevices:
        self.steps.spend(1 + sum(len(uses) for _, uses in self.pools) // 8)
        return AvailableDevices(self.pools, ended)

    def solve(self, available: AvailableDevices) -> Solution | None:
        return solve(self.pending, self.sure, available, self.steps)

    def picks(self) -> list[Pick] | None:
        available = self.available(lambda _: False)
        solution = self.solve(available)
        return solution.picks if solution and not self.disagreement(available, solution) else None

    def disagreement(self, available: AvailableDevices, solution: Solution | None) -> Reason | None:
        """Why the real scheduler might not come to the same verdict."""
        if solution and solution.detour > _MAX_DETOUR and self.minor < 36:
            return Reason(Code.UNMODELLED, f"the scheduler's time limit on {self.pending.subject}")
        fits = solution is not None
        release = scheduler_bugs.disagreeing_release(
            self.pending, self.sure, available, fits, self.minor, self.steps
        )
        subject = f"a fault in the allocator of Kubernetes {release} on {self.pending.subject}"
        return Reason(Code.UNMODELLED, subject) if release else None

    def obstacles(self, gone: Set[str]) -> list[Obstacle]:
        if self._last is None or self._last[0] != gone:
            self._last = frozenset(gone), self._obstacles(gone)
        return list(self._last[1])

    def _obstacles(self, gone: Set[str]) -> list[Obstacle]:
        available = self.available(lambda use: use.ends(gone))
        solution = self.solve(available)
        if disagreement := self.disagreement(available, solution):
            return [Obstacle(disagreement)]
        if solution:
            needless = self._needless_victim(gone)
            return [Obstacle(needless)] if needless else []
        for doubt in self.doubts:
            if doubt.code is Code.INVALID_POOL:  # its driver is publishing: more may come
                return [Obstacle(doubt)]
        if self.doubts and solve(self.pending, self.found, available, self.steps):
            return [Obstacle(self.doubts[0])]
        if self._hopeless:
            return [Obstacle(self._hopeless)]
        return obstacles.obstacles(self.pending, self.sure, available, gone, self.steps)

    def _needless_victim(self, gone: Set[str]) -> Reason | None:
        """The scheduler bug by which it might make do with one eviction fewer."""
        if not gone or self.minor >= scheduler_bugs.FIXED_IN:
            return None
        if not scheduler_bugs.may_allow_more(self.pending, self.sure):
            return None
        uses = [use for _, uses in self.pools for each in uses.values() for use in each]
        for pods in {use.pods for use in uses if use.pods and use.ends(gone)}:
            available = self.available(partial(DeviceUse.ends, gone=gone - {min(pods)}))
            if not self.solve(available) and (disagreement := self.disagreement(available, None)):
                return disagreement
        return None

    @cached_property
    def _hopeless(self) -> Reason | None:
        """Why the claims cannot be met even with every pod gone."""
        emptiest = self.available(lambda use: use.pods is not None)
        if self.solve(emptiest):
            return None
        if disagreement := self.disagreement(emptiest, None):
            return disagreement
        empty = self.available(lambda _: True)
        if emptiest.uses and self.solve(empty):
            return self._pod_group_in_the_way() or Reason(Code.DEVICES_BUSY, self.pending.subject)
        if self.doubts and solve(self.pending, self.found, empty, self.steps):
            return self.doubts[0]
        return Reason(Code.NO_MATCHING_DEVICE, self.pending.subject)

    def _pod_group_in_the_way(self) -> Reason | None:
        """A PodGroup whose devices would be used, if those of all PodGroups were free."""
        uses = {
            (*pool.id, name): use
            for pool, held in self.pools
            for name, each in held.items()
            for use in each
            if use.pod_group
        }
        if not uses:
            return None
        solution = self.solve(self.available(lambda use: bool(use.pods or use.pod_group)))
        if solution is None:
            return None
        offers = [candidate.offer for _, _, candidate in solution.picks]
        picked = [uses[key] for o in offers if (key := (o.driver, o.pool, o.name)) in uses]
        # A partition can be in the way without being picked.
        namespace, _, name = min(h.pod_group for h in picked or uses.values()).partition("/")
        return Reason(Code.POD_GROUP_CLAIM, name, namespace)

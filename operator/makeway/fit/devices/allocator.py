"""Answers for one demand, node by node: can it be allocated, and if not, what is in the way?"""

from collections.abc import Callable, Set

from makeway.fit.devices import faults, relief, screen
from makeway.fit.devices.demand import Demand, Want
from makeway.fit.devices.holders import Hold, Holds, Stock, holds_in, stock_of
from makeway.fit.devices.matching import Candidate, Matcher
from makeway.fit.devices.pools import Pool, PoolId, reaches, roaming_pools
from makeway.fit.devices.search import Candidates, Pick, Solution, solve
from makeway.fit.devices.supply import Supply
from makeway.fit.obstacle import Effort, Obstacle, Refused
from makeway.model.cluster import Cluster, NodeState
from makeway.model.node import Node
from makeway.model.reasons import Code, Reason

_NOBODY: frozenset[str] = frozenset()
_ANSWER_LIMIT = 16
_MAX_DETOUR = 20_000_000
"""Beyond this, a scheduler before 1.36 may use up the ten seconds that it has for a node."""


class Site:
    """The demand on one node."""

    def __init__(
        self,
        demand: Demand,
        node: Node,
        pools: list[tuple[Pool, Holds]],
        found: Candidates,
        effort: Effort,
    ) -> None:
        self.minor = node.kubelet_minor
        """The scheduler is no older than this."""
        self.demand = demand
        self.pools = pools
        self.found = found
        self.effort = effort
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
        self._hopeless: list[Reason] | None = None

    def supply(self, ended: Callable[[Hold], bool]) -> Supply:
        self.effort.spend(1 + sum(len(holds) for _, holds in self.pools) // 8)
        return Supply(self.pools, ended)

    def solve(self, supply: Supply) -> Solution | None:
        return solve(self.demand, self.sure, supply, self.effort)

    def picks(self) -> list[Pick] | None:
        supply = self.supply(lambda _: False)
        solution = self.solve(supply)
        return solution.picks if solution and not self.dissent(supply, solution) else None

    def dissent(self, supply: Supply, solution: Solution | None) -> Reason | None:
        """Why the real scheduler might not come to the same verdict."""
        if solution and solution.detour > _MAX_DETOUR and self.minor < 36:
            return Reason(Code.UNMODELLED, f"the scheduler's time limit on {self.demand.subject}")
        fits = solution is not None
        release = faults.dissenter(self.demand, self.sure, supply, fits, self.minor, self.effort)
        subject = f"a fault in the allocator of Kubernetes {release} on {self.demand.subject}"
        return Reason(Code.UNMODELLED, subject) if release else None

    def obstacles(self, gone: Set[str]) -> list[Obstacle]:
        supply = self.supply(lambda hold: hold.ends(gone))
        solution = self.solve(supply)
        if dissent := self.dissent(supply, solution):
            return [Obstacle(dissent)]
        if solution:
            return []
        for doubt in self.doubts:
            if doubt.code is Code.INVALID_POOL:  # its driver is publishing: more may come
                return [Obstacle(doubt)]
        if self.doubts and solve(self.demand, self.found, supply, self.effort):
            return [Obstacle(self.doubts[0])]
        if self._hopeless is None:
            self._hopeless = self._why_hopeless()
        if self._hopeless:
            return [Obstacle(reason) for reason in self._hopeless]
        return relief.obstacles(self.demand, self.sure, supply, gone, self.effort)

    def _why_hopeless(self) -> list[Reason]:
        emptiest = self.supply(lambda hold: hold.pods is not None)
        if self.solve(emptiest):
            return []
        if dissent := self.dissent(emptiest, None):
            return [dissent]
        empty = self.supply(lambda _: True)
        if self.solve(empty):
            return [Reason(Code.DEVICES_BUSY, self.demand.subject)]
        if self.doubts and solve(self.demand, self.found, empty, self.effort):
            return self.doubts[:1]
        return [Reason(Code.NO_MATCHING_DEVICE, self.demand.subject)]


class Allocator:
    def __init__(
        self, cluster: Cluster, demand: Demand, matcher: Matcher, effort: Effort, cleared: Set[str]
    ) -> None:
        """`cleared` has the keys of claims in the demand that are allocated now."""
        self.demand = demand
        self._cluster = cluster
        self._matcher = matcher
        self._effort = effort
        self._cleared = cleared
        self._key = demand.key + matcher.key
        self._busy = Reason(Code.DEVICES_BUSY, demand.subject)
        self._too_few = Obstacle(Reason(Code.NO_MATCHING_DEVICE, demand.subject))
        self._roaming = roaming_pools(cluster)
        self.roams = {pool.id for pool in self._roaming if demand.takes_all or self._offers(pool)}
        """The pools that matter to the demand, and are not one node's."""
        self._holds: dict[PoolId, Holds] = {}
        self._sites: dict[NodeState, Site] = {}

    def _offers(self, pool: Pool) -> bool:
        matchings = (self._matcher.matching(pool, want) for want in self.demand.wants)
        return any(matching.candidates or matching.failures for matching in matchings)

    def screen(self, reachable: Callable[[Node], bool]) -> None:
        screen.check_selectors(self._cluster, self.demand, self._matcher, reachable)
        if self.demand.takes_all:
            for state in self._cluster.states.values():
                answers = stock_of(self._cluster, state).answers
                key = b"screened" + self._key
                if answers.get(key) is not self._roaming and reachable(state.node):
                    self.site(state)
                    answers[key] = self._roaming

    def obstacles(self, state: NodeState, gone: Set[str]) -> list[Obstacle]:
        stock = stock_of(self._cluster, state)
        if self._cleared or (self.roams and self._roaming_at(state.node, stock)):
            return self.site(state).obstacles(gone)
        lasting = not (gone or stock.loose)  # else it depends on more than this NodeState
        answer = stock.answers.get(self._key) if lasting else None
        if not isinstance(answer, tuple):
            found = self._count(stock, gone) if self.demand.count and not stock.loose else None
            answer = tuple(self.site(state).obstacles(gone) if found is None else found)
            if lasting:
                if len(stock.answers) >= _ANSWER_LIMIT:
                    stock.answers.clear()
                stock.answers[self._key] = answer
        return list(answer)

    def fits(self, state: NodeState) -> bool:
        stock = stock_of(self._cluster, state)
        if self.demand.count and not (self.roams or self._cleared):
            found = self._count(stock, _NOBODY)
            if found is not None:
                return not found
        return self.picks(state) is not None

    def picks(self, state: NodeState) -> list[Pick] | None:
        return self.site(state).picks()

    def _count(self, stock: Stock, gone: Set[str]) -> list[Obstacle] | None:
        """The answer without a search, where any so many of the node's own devices will do."""
        missing, total = self.demand.count, 0
        weights: dict[str, int] = {}
        for pool, holds in zip(stock.pools or (), stock.holds, strict=True):
            names = self._matcher.matching(pool, self.demand.wants[0]).plain
            if names is None:
                return None
            total += len(names)
            missing -= len(names)
            for name, held in holds.items():
                if name not in names:
                    continue
                pods = held[0].pods or _NOBODY
                if len(held) > 1 or len(pods) > 1:
                    return None
                missing += 1
                for key in pods:
                    if key in gone:
                        missing -= 1
                    else:
                        weights[key] = weights.get(key, 0) + 1
        if missing <= 0:
            return []
        if total < self.demand.count:
            return [self._too_few]
        return [Obstacle(self._busy, missing, weights if sum(weights.values()) >= missing else {})]

    def _roaming_at(self, node: Node, stock: Stock) -> list[Pool]:
        version, pools = stock.roaming
        if version is not self._roaming:
            pools = [pool for pool in self._roaming if pool.touches(node)]
            stock.roaming = self._roaming, pools
        return [pool for pool in pools if pool.id in self.roams]

    def site(self, state: NodeState) -> Site:
        site = self._sites.get(state)
        if site is None:
            site = self._sites[state] = self._survey(state)
        return site

    def _survey(self, state: NodeState) -> Site:
        node, stock = state.node, stock_of(self._cluster, state)
        local = stock.pools or []
        if not (stock.loose or self._cleared):
            self._holds.update(zip([pool.id for pool in local], stock.holds, strict=True))
        roaming = self._roaming_at(node, stock) if self.roams else []
        pools = list({pool.id: pool for pool in (*local, *roaming)}.values())
        found: dict[Want, list[Candidate]] = {}
        for want in self.demand.wants:
            listed = found[want] = []
            for pool in pools:
                matching = self._matcher.matching(pool, want)
                for offer, reason in matching.failures:
                    if reaches(offer.reach, node):
                        raise Refused(reason)
                listed += [
                    c for c in matching.candidates if pool.local or reaches(c.offer.reach, node)
                ]
        if self.demand.takes_all:
            screen.check_all_mode(self.demand, node, pools, found)
        for pool in pools:
            if pool.id not in self._holds:
                self._holds[pool.id] = holds_in(self._cluster, pool, self._cleared)
        held = [(pool, self._holds[pool.id]) for pool in pools]
        return Site(self.demand, node, held, found, self._effort)

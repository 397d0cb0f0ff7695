"""Answers for one demand, node by node: can it be allocated, and if not, what is in the way?"""

from collections.abc import Callable, Hashable, Set

from msgspec.structs import replace

from makeway.fit.dra import prefilter
from makeway.fit.dra.allocated_state import Holds, Stock, holds_in, stock_of
from makeway.fit.dra.backtracking import Pick
from makeway.fit.dra.cel import look_up
from makeway.fit.dra.matching import Candidate, Matcher
from makeway.fit.dra.node_allocation import Site
from makeway.fit.dra.pools import Pool, PoolId, reaches, roaming_pools
from makeway.fit.dra.requests import Demand, Want
from makeway.fit.obstacle import Obstacle, Refused, StepLimit
from makeway.model.cluster import Cluster, NodeState
from makeway.model.node import Node
from makeway.model.reasons import Code, Reason

_NOBODY: frozenset[str] = frozenset()


class Allocator:
    def __init__(
        self,
        cluster: Cluster,
        demand: Demand,
        matcher: Matcher,
        steps: StepLimit,
        cleared: Set[str],
    ) -> None:
        """`cleared` has the keys of claims in the demand that are allocated now."""
        self.demand = demand
        self._cluster = cluster
        self._matcher = matcher
        self._steps = steps
        self._cleared = cleared
        self._key = demand.key + matcher.key
        self._busy = Reason(Code.DEVICES_BUSY, demand.subject)
        self._too_few = Obstacle(Reason(Code.NO_MATCHING_DEVICE, demand.subject))
        self._roaming = roaming_pools(cluster)
        self.roams = {pool.id for pool in self._roaming if self._matters(pool)}
        """The pools that matter to the demand, and are not one node's."""
        self._holds: dict[PoolId, Holds] = {}
        self._sites: dict[NodeState, Site] = {}
        self._by_outlook: dict[Hashable, Site] = {}

    def _matters(self, pool: Pool) -> bool:
        if self.demand.takes_all:  # then any driver's pool can fail the attempt
            return True
        matchings = (self._matcher.matching(pool, want) for want in self.demand.wants)
        return any(matching.candidates or matching.failures for matching in matchings)

    def screen(self, reachable: Callable[[Node], bool]) -> None:
        prefilter.check_selectors(self._cluster, self.demand, self._matcher, reachable)
        if self.demand.takes_all:
            for state in self._cluster.states.values():
                stock, key = stock_of(self._cluster, state), b"screened" + self._key
                if stock.answers.get(key) is not self._roaming and reachable(state.node):
                    self.site(state)
                    stock.remember(key, self._roaming)

    def obstacles(self, state: NodeState, gone: Set[str]) -> list[Obstacle]:
        if not self.demand.requests:
            return []
        stock = stock_of(self._cluster, state)
        if self._cleared or (self.roams and self._roaming_at(state.node, stock)):
            return self.site(state).obstacles(gone)
        lasting = not (gone or stock.loose)  # else it depends on more than this NodeState
        answer = stock.answers.get(self._key) if lasting else None
        if not isinstance(answer, tuple):
            found = self._count(stock, gone) if self.demand.count and not stock.loose else None
            answer = tuple(self.site(state).obstacles(gone) if found is None else found)
            if lasting:
                stock.remember(self._key, answer)
        return list(answer)

    def fits(self, state: NodeState) -> bool:
        stock = stock_of(self._cluster, state)
        if self.demand.count and not (self.roams or self._cleared):
            found = self._count(stock, _NOBODY)
            if found is not None:
                return not found
        return self.picks(state) is not None

    def by_headcount(self, state: NodeState) -> tuple[Reason, int] | None:
        """How many devices must be free, and the reason if fewer are, if all of the node's suit."""
        stock, total = stock_of(self._cluster, state), 0
        if not self.demand.count or self.roams or self._cleared or stock.loose:
            return None
        for pool in stock.pools or ():
            names = self._matcher.matching(pool, self.demand.wants[0]).plain
            if names is None or len(names) < len(pool.offers):
                return None
            total += len(names)
        return (self._busy, self.demand.count) if total >= self.demand.count else None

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
        pools = [
            pool for pool in {p.id: p for p in (*local, *roaming)}.values() if self._matters(pool)
        ]
        outlook = tuple([(pool.id, pool.outlook(node)) for pool in pools])
        site = self._by_outlook.get(outlook)
        if site is None:
            found = {want: self._candidates(want, pools, node) for want in self.demand.wants}
            for pool in pools:
                if pool.id not in self._holds:
                    self._holds[pool.id] = holds_in(self._cluster, pool, self._cleared)
            held = [(pool, self._holds[pool.id]) for pool in pools]
            site = Site(self.demand, self._cluster.minor, held, found, self._steps)
            self._by_outlook[outlook] = site
        if self.demand.takes_all:
            prefilter.check_all_mode(self.demand, node, pools, site.found, self._cluster.minor)
        return site

    def _candidates(self, want: Want, pools: list[Pool], node: Node) -> list[Candidate]:
        listed: list[Candidate] = []
        for pool in pools:
            matching = self._matcher.matching(pool, want)
            for offer, reason in matching.failures:
                if reaches(offer.reach, node):
                    raise Refused(reason)
            listed += [c for c in matching.candidates if pool.local or reaches(c.offer.reach, node)]
        return [_doubted(candidate, want) for candidate in listed] if want.rules else listed


def _doubted(candidate: Candidate, want: Want) -> Candidate:
    """With a doubt if a constraint compares an attribute whose value is not known."""
    offer = candidate.offer
    for rule in want.rules:
        found = look_up(offer.device.attributes, offer.driver, rule.attribute)
        if found and found.unmodelled:
            return replace(candidate, doubt=Reason(Code.UNMODELLED, found.unmodelled))
    return candidate

"""Answers for pending claims, node by node: can they be allocated, and what is in the way?"""

from collections.abc import Callable, Hashable, Set

from msgspec.structs import replace

from makeway.fit.dra import prefilter
from makeway.fit.dra.allocated_state import DeviceUses, NodeDeviceState, device_state_of, uses_in
from makeway.fit.dra.backtracking import Pick
from makeway.fit.dra.cel import look_up
from makeway.fit.dra.matching import Candidate, Matcher
from makeway.fit.dra.node_allocation import NodeAllocator
from makeway.fit.dra.pools import Pool, PoolId, reaches, roaming_pools
from makeway.fit.dra.requests import PendingClaims, Want
from makeway.fit.obstacle import Obstacle, Refused, StepLimit
from makeway.model.cluster import Cluster, NodeState
from makeway.model.node import Node
from makeway.model.reasons import Code, Reason

_NOBODY: frozenset[str] = frozenset()


class Allocator:
    def __init__(
        self,
        cluster: Cluster,
        pending: PendingClaims,
        matcher: Matcher,
        steps: StepLimit,
        cleared: Set[str],
    ) -> None:
        """`cleared` has the keys of the pending claims that are allocated now."""
        self.pending = pending
        self._cluster = cluster
        self._matcher = matcher
        self._steps = steps
        self._cleared = cleared
        self._key = pending.key + matcher.key
        self._busy = Reason(Code.DEVICES_BUSY, pending.subject)
        self._too_few = Obstacle(Reason(Code.NO_MATCHING_DEVICE, pending.subject))
        self._roaming = roaming_pools(cluster)
        self.roams = {pool.id for pool in self._roaming if self._matters(pool)}
        """The pools that matter to the claims, and are not one node's."""
        self._uses: dict[PoolId, DeviceUses] = {}
        self._by_state: dict[NodeState, NodeAllocator] = {}
        self._by_reach: dict[Hashable, NodeAllocator] = {}

    def _matters(self, pool: Pool) -> bool:
        if self.pending.takes_all:  # then any driver's pool can fail the attempt
            return True
        matchings = (self._matcher.matching(pool, want) for want in self.pending.wants)
        return any(matching.candidates or matching.failures for matching in matchings)

    def prefilter(self, reachable: Callable[[Node], bool]) -> None:
        prefilter.check_selectors(self._cluster, self.pending, self._matcher, reachable)
        if self.pending.takes_all:
            for state in self._cluster.states.values():
                own, key = device_state_of(self._cluster, state), b"prefiltered" + self._key
                if own.answers.get(key) is not self._roaming and reachable(state.node):
                    self.on_node(state)
                    own.remember(key, self._roaming)

    def obstacles(self, state: NodeState, gone: Set[str]) -> list[Obstacle]:
        if not self.pending.requests:
            return []
        own = device_state_of(self._cluster, state)
        if self._cleared or (self.roams and self._roaming_at(state.node, own)):
            return self.on_node(state).obstacles(gone)
        lasting = not (gone or own.loose)  # else it depends on more than this NodeState
        answer = own.answers.get(self._key) if lasting else None
        if not isinstance(answer, tuple):
            found = self._count(own, gone) if self.pending.count and not own.loose else None
            answer = tuple(self.on_node(state).obstacles(gone) if found is None else found)
            if lasting:
                own.remember(self._key, answer)
        return list(answer)

    def fits(self, state: NodeState) -> bool:
        own = device_state_of(self._cluster, state)
        if self.pending.count and not (self.roams or self._cleared):
            found = self._count(own, _NOBODY)
            if found is not None:
                return not found
        return self.picks(state) is not None

    def by_headcount(self, state: NodeState) -> tuple[Reason, int] | None:
        """How many devices must be free, and the reason if fewer are, if all of the node's suit."""
        own, total = device_state_of(self._cluster, state), 0
        if not self.pending.count or self.roams or self._cleared or own.loose:
            return None
        for pool in own.pools or ():
            names = self._matcher.matching(pool, self.pending.wants[0]).plain
            if names is None or len(names) < len(pool.offers):
                return None
            total += len(names)
        return (self._busy, self.pending.count) if total >= self.pending.count else None

    def picks(self, state: NodeState) -> list[Pick] | None:
        return self.on_node(state).picks()

    def _count(self, own: NodeDeviceState, gone: Set[str]) -> list[Obstacle] | None:
        """The answer without a search, where any so many of the node's own devices will do."""
        missing, total = self.pending.count, 0
        weights: dict[str, int] = {}
        for pool, uses in zip(own.pools or (), own.uses, strict=True):
            names = self._matcher.matching(pool, self.pending.wants[0]).plain
            if names is None:
                return None
            total += len(names)
            missing -= len(names)
            for name, held in uses.items():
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
        if total < self.pending.count:
            return [self._too_few]
        return [Obstacle(self._busy, missing, weights if sum(weights.values()) >= missing else {})]

    def _roaming_at(self, node: Node, own: NodeDeviceState) -> list[Pool]:
        version, pools = own.roaming
        if version is not self._roaming:
            pools = [pool for pool in self._roaming if pool.touches(node)]
            own.roaming = self._roaming, pools
        return [pool for pool in pools if pool.id in self.roams]

    def on_node(self, state: NodeState) -> NodeAllocator:
        on_node = self._by_state.get(state)
        if on_node is None:
            on_node = self._by_state[state] = self._node_allocator(state)
        return on_node

    def _node_allocator(self, state: NodeState) -> NodeAllocator:
        node, own = state.node, device_state_of(self._cluster, state)
        local = own.pools or []
        if not (own.loose or self._cleared):
            self._uses.update(zip([pool.id for pool in local], own.uses, strict=True))
        roaming = self._roaming_at(node, own) if self.roams else []
        pools = [
            pool for pool in {p.id: p for p in (*local, *roaming)}.values() if self._matters(pool)
        ]
        reach_key = tuple([(pool.id, pool.reach_key(node)) for pool in pools])
        on_node = self._by_reach.get(reach_key)
        if on_node is None:
            found = {want: self._candidates(want, pools, node) for want in self.pending.wants}
            for pool in pools:
                if pool.id not in self._uses:
                    self._uses[pool.id] = uses_in(self._cluster, pool, self._cleared)
            held = [(pool, self._uses[pool.id]) for pool in pools]
            on_node = NodeAllocator(self.pending, self._cluster.minor, held, found, self._steps)
            self._by_reach[reach_key] = on_node
        if self.pending.takes_all:
            prefilter.check_all_mode(self.pending, node, pools, on_node.found, self._cluster.minor)
        return on_node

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

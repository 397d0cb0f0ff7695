"""Finds errors that end the scheduler's whole attempt at a pod, on whichever node they occur."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence

from makeway.fit.dra.backtracking import Candidates
from makeway.fit.dra.matching import Matcher
from makeway.fit.dra.pools import Offer, Pool, all_pools, reaches
from makeway.fit.dra.requests import MAX_DEVICES, PendingClaims, Rule, too_many, unmodelled
from makeway.fit.obstacle import Refused
from makeway.model.cluster import Cluster
from makeway.model.devices import Device, ResourceSlice, SliceSpec
from makeway.model.node import Node
from makeway.model.pod import fingerprint
from makeway.model.reasons import Code, Reason

Failure = tuple[SliceSpec | Device, Reason]

_LIMIT = 1024
_failures: dict[bytes, tuple[object, list[Failure]]] = {}


def check_selectors(
    cluster: Cluster, pending: PendingClaims, matcher: Matcher, reachable: Callable[[Node], bool]
) -> None:
    """Busy devices count too: the scheduler skips them only until an eviction frees them."""
    for reach, reason in _failures_of(cluster, pending, matcher):
        if reach.node_name:
            node = cluster.nodes.get(reach.node_name)
            nodes: Iterable[Node] = [node] if node else []
        else:
            nodes = (node for node in cluster.nodes.values() if reaches(reach, node))
        if any(map(reachable, nodes)):
            raise Refused(reason)


def _failures_of(cluster: Cluster, pending: PendingClaims, matcher: Matcher) -> list[Failure]:
    slices = cluster.all(ResourceSlice)
    known = _failures.get(pending.key + matcher.key)
    if known is None or known[0] is not slices:
        found: dict[Hashable, Failure] = {}
        for offer, reason in _failing_devices(all_pools(cluster), pending, matcher):
            reach = offer.reach
            where = reach.node_name or fingerprint((reach.node_selector, reach.all_nodes))
            found.setdefault(where, (reach, reason))
        if len(_failures) >= _LIMIT or (known and known[0] is not slices):
            _failures.clear()  # an entry keeps its slices alive
        known = _failures[pending.key + matcher.key] = slices, list(found.values())
    return known[1]


def _failing_devices(
    pools: list[Pool], pending: PendingClaims, matcher: Matcher
) -> Iterator[tuple[Offer, Reason]]:
    for want in {want.key: want for want in pending.wants}.values():
        for pool in pools:
            yield from matcher.matching(pool, want).failures
    # From 1.35 on an invalid pool is skipped. It is still the cause where no other pool will do.
    if invalid := [pool for pool in pools if pool.invalid]:
        valid = [pool for pool in pools if not pool.invalid]
        if not all(
            any(matcher.matching(pool, want).candidates for pool in valid for want in request.wants)
            for request in pending.requests
        ):
            for pool in invalid:
                reason = Reason(Code.INVALID_POOL, f"{pool.name} {pool.invalid}")
                yield from ((offer, reason) for offer in pool.offers)


def check_all_mode(
    pending: PendingClaims, node: Node, pools: Sequence[Pool], candidates: Candidates, minor: int
) -> None:
    """The errors that only a request for all devices can meet."""
    for pool in pools:
        if pool.invalid or not pool.whole_for(node, minor):
            invalid = pool.invalid or "is incomplete"
            raise Refused(Reason(Code.INVALID_POOL, f"{pool.name} {invalid}"))
    sizes = [0] * len(pending.entries)
    earlier: dict[Rule, list[Offer]] = {}
    for request in pending.requests:
        sizes[request.claim] += min(want.count or len(candidates[want]) for want in request.wants)
        if sizes[request.claim] > MAX_DEVICES:
            raise too_many(request.subject)
        offers = {w: [c.offer for c in candidates[w] if not c.tainted] for w in request.wants}
        for want in request.wants:
            for rule in want.rules if want.count is None else ():
                if offers[want] and _may_break(rule, earlier.get(rule, []), offers[want]):
                    raise unmodelled(f"a constraint that `All` may break in {request.subject}")
        for want in request.wants:
            for rule in want.rules:
                earlier.setdefault(rule, []).extend(offers[want])


def _may_break(rule: Rule, earlier: list[Offer], offers: list[Offer]) -> bool:
    """Whether taking all these can break the rule, after any choice among the earlier ones."""
    values = [offer.attribute(rule.attribute) for offer in offers]
    before = [each for offer in earlier if (each := offer.attribute(rule.attribute))]
    if not all(values):
        return True
    if rule.distinct:
        used = values[0].union(*values)
        return len(used) < sum(map(len, values)) or not all(map(used.isdisjoint, before))
    return not values[0].intersection(*values, *before)

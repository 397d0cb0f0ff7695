"""Which devices of a pool suit a request, whatever is allocated: selectors, taints, capacity."""

from collections.abc import Iterable, Mapping

import msgspec

from makeway.fit.dra.cel import Verdict, nanos, selector
from makeway.fit.dra.pools import Offer, Pool
from makeway.fit.dra.requests import Criteria, Want, digest, expressions
from makeway.fit.obstacle import Refused, StepLimit
from makeway.model.cluster import Cluster
from makeway.model.devices import Amount, DeviceClass, DeviceTaintRule, TaintSelector
from makeway.model.reasons import Code, Reason
from makeway.model.selectors import Taint, tolerated

_MEMO_LIMIT = 16
_UNIT = 10**9
_MILLI = 10**6
_NOTHING: Mapping[str, int] = {}


class Candidate(msgspec.Struct, frozen=True, gc=False):
    """A device that the selectors accept, and whose capacity could cover the request."""

    offer: Offer
    cost: Mapping[str, int]
    """The capacity that one share would consume."""
    tainted: bool
    doubt: Reason | None
    """Why the scheduler may or may not end up binding a pod with it."""


class Matching(msgspec.Struct, frozen=True, gc=False):
    candidates: tuple[Candidate, ...]
    failures: tuple[tuple[Offer, Reason], ...]
    """The devices on which the scheduler's attempt would end in an error."""
    plain: frozenset[str] | None
    """The untainted candidates' names, if all are one node's, exclusive and independent."""


class Matcher:
    def __init__(self, cluster: Cluster, steps: StepLimit) -> None:
        self._steps = steps
        self._rules = [
            (rule.spec.taint, rule.spec.device_selector, _rule_expressions(cluster, rule))
            for _, rule in sorted(cluster.all(DeviceTaintRule).items())
            if rule.spec.taint.blocks and not rule.spec.unknown_fields
        ]
        self._unknown_rules = [
            (
                rule.spec.device_selector,
                f"field {rule.spec.unknown_fields[0]} of DeviceTaintRule {name}",
            )
            for name, rule in sorted(cluster.all(DeviceTaintRule).items())
            if rule.spec.unknown_fields
        ]
        self._minor = cluster.minor
        self.key = digest((self._rules, self._unknown_rules, self._minor))
        """Equal for equal DeviceTaintRules and schedulers."""

    def matching(self, pool: Pool, want: Want) -> Matching:
        key = want.key + self.key
        found: Matching | None = pool.memo.get(key)
        if found is None:
            found = self._match(pool, want.criteria)
            if len(pool.memo) >= _MEMO_LIMIT:
                pool.memo.clear()
            pool.memo[key] = found
        return found

    def _match(self, pool: Pool, criteria: Criteria) -> Matching:
        candidates, failures = [], []
        for offer in pool.offers:
            # 1.34 gives up on the pod here, whichever driver's the pool is.
            if pool.invalid and self._minor < 35:
                failures.append((offer, Reason(Code.INVALID_POOL, f"{pool.name} {pool.invalid}")))
                continue
            verdict = self._judge(criteria.expressions, offer)
            if verdict is True and criteria.capacity and self._minor >= 37:
                verdict = _unrepresentable(offer, criteria) or True
            if isinstance(verdict, Reason):
                if not pool.invalid:  # later releases skip an invalid pool
                    failures.append((offer, verdict))
            elif verdict and (cost := share_cost(offer, criteria, self._minor)) is not None:
                tainted = bool(self._rules or offer.device.taints) and not all(
                    tolerated(taint, criteria.tolerations) for taint in self.taints(offer)
                )
                candidates.append(Candidate(offer, cost, tainted, self._doubt(pool, offer)))
        plain = not (failures or criteria.capacity) and not any(
            c.doubt or c.offer.beside_shared or c.offer.counters or not pool.local
            for c in candidates
        )
        names = frozenset(c.offer.name for c in candidates if not c.tainted) if plain else None
        return Matching(tuple(candidates), tuple(failures), names)

    def _doubt(self, pool: Pool, offer: Offer) -> Reason | None:
        if pool.invalid or not pool.complete:
            return Reason(Code.INVALID_POOL, f"{pool.name} {pool.invalid or 'is incomplete'}")
        for scope, field in self._unknown_rules:
            if _in_scope(scope, offer):
                return Reason(Code.UNMODELLED, field)
        return Reason(Code.UNMODELLED, offer.unmodelled) if offer.unmodelled else None

    def _judge(self, texts: Iterable[str], offer: Offer) -> Verdict:
        for text in texts:
            verdict = selector(text).judge(offer.driver, offer.device, self._steps)
            if verdict is not True:
                return verdict
        return True

    def taints(self, offer: Offer, *, if_unknown: bool = True) -> list[Taint]:
        """Those of its slice and of DeviceTaintRules that keep claims off it."""
        taints: list[Taint] = [taint for taint in offer.device.taints if taint.blocks]
        for taint, scope, texts in self._rules:
            verdict = _in_scope(scope, offer) and self._judge(texts, offer)
            if isinstance(verdict, Reason):
                # Upstream skips a device on which a rule fails. The caller decides any other doubt.
                verdict = if_unknown and verdict.code is not Code.SELECTOR_ERROR
            if verdict:
                taints.append(taint)
        return taints


def _rule_expressions(cluster: Cluster, rule: DeviceTaintRule) -> tuple[str, ...]:
    scope = rule.spec.device_selector or TaintSelector()
    selectors = scope.selectors
    if scope.device_class_name:
        device_class = cluster.get(DeviceClass, scope.device_class_name)
        if device_class is None:
            return ("false",)
        selectors = (*device_class.spec.selectors, *selectors)
    try:
        return tuple(expressions(selectors))
    except Refused:
        return ()


def _in_scope(scope: TaintSelector | None, offer: Offer) -> bool:
    return scope is None or (
        scope.driver in (None, offer.driver)
        and scope.pool in (None, offer.pool)
        and scope.device in (None, offer.name)
    )


def share_cost(offer: Offer, criteria: Criteria, minor: int) -> Mapping[str, int] | None:
    """What a share of the device consumes, or None if it can never cover the request."""
    if not (criteria.capacity or offer.shared):
        return _NOTHING
    capacity, asked = (
        offer.device.capacity,
        {name: nanos(value) for name, value in criteria.capacity},
    )
    if not asked.keys() <= capacity.keys():
        return None
    cost = {}
    for name, amount in capacity.items():
        consumed = _consumed(amount, asked.get(name), minor)
        if consumed is None or consumed > nanos(amount.value):
            return None
        cost[name] = consumed
    return cost if offer.shared else _NOTHING


def _unrepresentable(offer: Offer, criteria: Criteria) -> Reason | None:
    """A request that ends the attempt of 1.37 in an error: negative, or too fine to be rounded."""
    capacity = offer.device.capacity
    if any(name not in capacity for name, _ in criteria.capacity):
        return None
    for name, value in criteria.capacity:
        asked, policy = nanos(value), capacity[name].request_policy
        limits = policy.valid_range if policy else None
        rounded = limits and limits.step is not None and asked >= nanos(limits.min)
        if (rounded and asked % _MILLI) or (_consumed(capacity[name], asked, 37) or 0) < 0:
            return Reason(Code.UNMODELLED, f"a request for {value} of capacity {name}")
    return None


def _consumed(capacity: Amount, asked: int | None, minor: int) -> int | None:
    """A request, rounded up as the capacity's policy says. None if the policy forbids it."""
    policy = capacity.request_policy
    default = None if policy is None or policy.default is None else nanos(policy.default)
    if asked is None:
        return nanos(capacity.value) if default is None else default
    if policy is None:
        return asked
    if limits := policy.valid_range:
        amount = max(asked, nanos(limits.min))
        if limits.step is not None and asked >= nanos(limits.min):
            # Upstream steps in whole units. From 1.37, in thousandths if the range has a fraction.
            ends = limits.min, limits.max or 0, limits.step
            unit = _MILLI if minor >= 37 and any(nanos(end) % _UNIT for end in ends) else _UNIT
            least = _rounded_up(nanos(limits.min), unit)
            step = _rounded_up(nanos(limits.step), unit) or unit
            amount = least + _rounded_up(_rounded_up(asked, unit) - least, step)
        allowed = limits.max is None or amount <= nanos(limits.max) or amount == default
        return amount if allowed else None
    if policy.valid_values:
        return min((v for v in map(nanos, policy.valid_values) if v >= asked), default=None)
    return asked


def _rounded_up(amount: int, unit: int) -> int:
    return -(-amount // unit) * unit

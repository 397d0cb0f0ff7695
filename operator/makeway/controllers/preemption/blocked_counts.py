"""Counts blocked preemptors by day and reason, for the policies' status and `makeway report`.

One that never gets a plan leaves no Preemption, and its Events are gone within the hour.
"""

from collections import Counter, OrderedDict
from collections.abc import Collection

from makeway.controllers.runtime import Runtime
from makeway.model.policies.preemption import BlockedCount, PreemptionPolicy
from makeway.model.reasons import Code
from makeway.model.units import format_day
from makeway.planning.preemption.preemptor import Preemptor

_REMEMBERED = 50_000
_LONGEST = 31 * 86400


class BlockedCounts:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._began = runtime.clock.now()
        policies = runtime.cluster.all(PreemptionPolicy).values()
        self._inherited = {policy.uid: policy.status.blocked for policy in policies}
        self._counts: dict[str, Counter[tuple[str, str]]] = {}
        self._seen: OrderedDict[int, None] = OrderedDict()

    def count(self, preemptor: Preemptor, policies: Collection[str], code: Code) -> None:
        """Once for each preemptor and reason, under one of its policies, so that sums are true."""
        policy = self._runtime.cluster.get(PreemptionPolicy, min(policies, default=""))
        seen = hash((preemptor.source.uid, code))
        if policy is None or seen in self._seen:
            return
        self._seen[seen] = None
        if len(self._seen) > _REMEMBERED:
            self._seen.popitem(last=False)
        if not self._counted_by_last_leader(policy, preemptor.waiting_since, code):
            self._of(policy)[format_day(self._runtime.clock.now()), code.value] += 1

    def rows(self, policy: PreemptionPolicy) -> tuple[BlockedCount, ...]:
        """For as long as records are kept, and a month at most."""
        runtime, counts = self._runtime, self._of(policy)
        first = format_day(runtime.clock.now() - min(runtime.settings.record_ttl, _LONGEST))
        for outdated in [key for key in counts if key[0] < first]:
            del counts[outdated]
        return tuple(BlockedCount(day, reason, n) for (day, reason), n in sorted(counts.items()))

    def _of(self, policy: PreemptionPolicy) -> Counter[tuple[str, str]]:
        if policy.uid not in self._counts:
            stored = {(row.day, row.reason): row.count for row in policy.status.blocked}
            self._counts[policy.uid] = Counter(stored)
        return self._counts[policy.uid]

    def _counted_by_last_leader(self, policy: PreemptionPolicy, since: float, code: Code) -> bool:
        rows = self._inherited.get(policy.uid, ()) if since < self._began else ()
        return any(row.reason == code and row.day >= format_day(since) for row in rows)

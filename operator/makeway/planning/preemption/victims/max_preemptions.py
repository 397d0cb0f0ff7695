"""`maxPreemptions`: how often each owner has been preempted, read from the Preemptions.

One Preemption counts once for an owner, however many of its pods it evicts.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import NamedTuple

from makeway.model.cluster import Cluster
from makeway.model.gangs.members import is_live
from makeway.model.meta import OwnerReference, key_of
from makeway.model.pod import Pod
from makeway.model.preemption import Phase, Preemption, RecordedVictim
from makeway.model.preemption_storage import FinishedPreemption, evicted_owners
from makeway.model.reasons import Code, Reason
from makeway.model.units import format_duration, format_time, parse_duration
from makeway.planning.policy import Policies, PreemptionLimit, after
from makeway.planning.snapshot import Snapshot

_UNDER_WAY = math.inf  # the time of a preemption whose evictions are not on record yet


class LimitReached(NamedTuple):
    reason: Reason
    until: float | None
    """None while that depends on evictions that are still to come."""


class PreemptionHistory:
    """As one preemptor sees it: without its own open Preemption."""

    def __init__(
        self,
        snapshot: Snapshot,
        preemptor_uid: str,
        owner_of: Callable[[Pod], OwnerReference | None],
    ) -> None:
        self._snapshot = snapshot
        self._preemptor_uid = preemptor_uid
        self._owner_of = owner_of

    def limit_reached(self, pod: Pod, limits: Iterable[PreemptionLimit]) -> LimitReached | None:
        """Of the limits that the pod's owner has reached, the one that lasts longest."""
        owner = self._owner_of(pod)
        if owner is None:
            return None
        times = sorted(self._times(key_of(pod.namespace, owner.uid)))
        ends = [
            (after(times[-each.most], each.per), each) for each in limits if each.most <= len(times)
        ]
        if not ends or (last := max(ends))[0] <= self._snapshot.now:
            return None
        end, limit = last
        until = None if end == _UNDER_WAY else math.ceil(end)
        period = format_duration(limit.per)
        when = format_time(until) if until else f"{period} after the evictions that are under way"
        allowed = f"policy {limit.policy} allows the {owner.kind} {limit.most} per {period}"
        detail = f"{allowed}, so no more until {when}"
        reason = Reason(Code.MAX_PREEMPTIONS, owner.name, pod.namespace, detail=detail)
        return LimitReached(reason, until)

    def _times(self, owner: str) -> list[float]:
        finished = self._snapshot.cluster.indexed(FinishedPreemption, ("evicted", owner)).values()
        times = [at for each in finished for hit, at in each.evicted_owners if hit == owner]
        return times + self._not_summarized.get(owner, [])

    @cached_property
    def _not_summarized(self) -> dict[str, list[float]]:
        """By owner. The operator has only open records whole, and the command line all of them."""
        times: dict[str, list[float]] = defaultdict(list)
        counted: set[str] = set()
        for record in self._snapshot.cluster.all(Preemption).values():
            hit = evicted_owners(record)
            if record.open:
                victims = record.status.counted_victims
                if record.spec.preemptor.uid == self._preemptor_uid:
                    counted.update(victim.uid for victim in victims)
                    continue
                if record.status.phase == Phase.EVICTING:
                    leaving = (_owner_key(v) for v in victims if not (v.is_move or self._runs(v)))
                    hit = dict.fromkeys(filter(None, leaving), _UNDER_WAY) | hit
                counted.update(v.uid for v in victims if v.is_move or _owner_key(v) in hit)
            for owner, at in hit.items():
                times[owner].append(at)
        for owner in self._planned(counted):
            times[owner].append(_UNDER_WAY)
        return times

    def _planned(self, counted: set[str]) -> Iterable[str]:
        """The owners of each plan's victims, but for those UIDs. Only the plans that go before
        this one are in the snapshot, so of two that race for the last count, one gets it."""
        for reservation in self._snapshot.reservations:
            if reservation.assignments:  # a drain has none, and is no preemption
                yield from {
                    key_of(pod.namespace, owner.uid)
                    for pod in reservation.victims
                    if pod.uid not in counted and self._runs(pod) and (owner := self._owner_of(pod))
                }

    def _runs(self, victim: Pod | RecordedVictim) -> bool:
        pod = self._snapshot.cluster.pod(victim.key, victim.uid)
        return pod is not None and is_live(pod)


def _owner_key(victim: RecordedVictim) -> str:
    return key_of(victim.namespace, victim.owner.uid) if victim.owner else ""


def counts_towards_a_limit(cluster: Cluster, record: FinishedPreemption, now: float) -> bool:
    """Whether some `maxPreemptions` still looks back as far as one of its evictions."""
    last = max((at for _, at in record.evicted_owners), default=None)
    return last is not None and any(
        now < after(last, parse_duration(rule.max_preemptions.per))
        for policy in Policies(cluster, "DryRun").in_force
        for rule in policy.spec.protect
        if rule.max_preemptions
    )

"""Backoff after failed tries, read from the Preemptions of the preemptor's controller."""

import hashlib
from datetime import UTC, datetime
from itertools import takewhile

from makeway.model.backoff import backoff_after
from makeway.model.cluster import Cluster
from makeway.model.policies.preemption import PreemptionPolicy
from makeway.model.preemption import Phase, Preemption, PreemptorRef
from makeway.model.reasons import Code, Reason
from makeway.model.units import format_time
from makeway.planning.preemption.plan import Decision, blocked
from makeway.planning.snapshot import Snapshot

MAX_TRIES = 5
_LONGEST_BACKOFF = 20  # times the first: 30 s grows to 10 m
_NEVER = datetime.min.replace(tzinfo=UTC)


def failures(cluster: Cluster, preemptor: PreemptorRef) -> list[Preemption]:
    """The failed tries since the last success, newest first."""
    records = cluster.indexed(Preemption, ("controller", preemptor.controller_uid or preemptor.uid))
    ended = [r for r in records.values() if r.status.retry_at or r.status.phase == Phase.SUCCEEDED]
    ended.sort(key=lambda record: record.status.finished_at or _NEVER, reverse=True)
    return list(takewhile(lambda record: record.status.retry_at, ended))


def next_backoff(snapshot: Snapshot, preemptor: PreemptorRef) -> float:
    """How long to wait if the try that is now open fails."""
    first = snapshot.settings.backoff
    failed = len(failures(snapshot.cluster, preemptor)) + 1
    return backoff_after(failed, first, first * _LONGEST_BACKOFF)


def circumstances(cluster: Cluster) -> str:
    """Changes when a policy or the set of nodes does."""
    policies = cluster.all(PreemptionPolicy).values()
    parts = [f"{policy.uid}@{policy.metadata.generation}" for policy in policies]
    parts += [node.uid for node in cluster.nodes.values()]
    return hashlib.sha256(" ".join(sorted(parts)).encode()).hexdigest()[:16]


def backing_off(snapshot: Snapshot, preemptor: PreemptorRef) -> Decision | None:
    """A try that evicted nobody did no harm: it is backed off, but does not count to the limit."""
    failed = [record.status for record in failures(snapshot.cluster, preemptor)]
    harmful = [status.circumstances for status in failed if status.evictions]
    if len(harmful) >= MAX_TRIES and harmful.count(circumstances(snapshot.cluster)) >= MAX_TRIES:
        return blocked(Reason(Code.TRIES_EXHAUSTED))
    retry_at = max((status.retry_at.timestamp() for status in failed if status.retry_at), default=0)
    if snapshot.now < retry_at:
        return blocked(Reason(Code.BACKOFF, format_time(retry_at)), wake_at=retry_at)
    return None

"""Backoff after failed tries, read from the Preemptions of the preemptor's controller."""

import hashlib
from collections.abc import Hashable
from itertools import takewhile

from makeway.model.backoff import backoff_after
from makeway.model.cluster import Cluster
from makeway.model.policies.preemption import PreemptionPolicy
from makeway.model.preemption import Phase, Preemption, PreemptorRef
from makeway.model.preemption_storage import FinishedPreemption, summary_of
from makeway.model.reasons import Code, Reason
from makeway.model.units import format_time
from makeway.planning.preemption.plan import Decision, blocked
from makeway.planning.snapshot import Snapshot

MAX_TRIES = 5
_LONGEST_BACKOFF = 20  # times the first: 30 s grows to 10 m
_WITHOUT_HOLD = 120  # times the first backoff: an hour


def finished_tries(cluster: Cluster, preemptor: PreemptorRef) -> list[FinishedPreemption]:
    uid = preemptor.controller_uid or preemptor.uid
    return _finished(cluster, uid, ("controller", uid))


def failures(cluster: Cluster, preemptor: PreemptorRef) -> list[FinishedPreemption]:
    """The failed tries since the last success, newest first."""
    tries = finished_tries(cluster, preemptor)
    ended = [each for each in tries if each.retry_at or each.phase == Phase.SUCCEEDED]
    ended.sort(key=lambda each: each.finished_at, reverse=True)
    return list(takewhile(lambda each: each.retry_at, ended))


def nodes_that_lose_holds(snapshot: Snapshot) -> dict[str, float]:
    """The nodes from which another controller removed a hold, and until when they are avoided."""
    period = _WITHOUT_HOLD * snapshot.settings.backoff
    return {
        node: each.finished_at + period
        for each in _finished(snapshot.cluster, "hold-removed", "hold-removed")
        for node in each.hold_removed_from
        if snapshot.now < each.finished_at + period
    }


def _finished(cluster: Cluster, summaries: Hashable, records: Hashable) -> list[FinishedPreemption]:
    """The operator's view has summaries, and that of the command line whole records."""
    whole = map(summary_of, cluster.indexed(Preemption, records).values())
    return [*cluster.indexed(FinishedPreemption, summaries).values(), *filter(None, whole)]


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
    failed = failures(snapshot.cluster, preemptor)
    harmful = [each.circumstances for each in failed if each.evictions]
    if len(harmful) >= MAX_TRIES and harmful.count(circumstances(snapshot.cluster)) >= MAX_TRIES:
        return blocked(Reason(Code.TRIES_EXHAUSTED))
    retry_at = max((each.retry_at or 0 for each in failed), default=0)
    if snapshot.now < retry_at:
        return blocked(Reason(Code.BACKOFF, format_time(retry_at)), wake_at=retry_at)
    return None

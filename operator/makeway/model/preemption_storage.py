"""A Preemption as etcd stores it, and the little that the operator keeps of a finished one."""

import gzip
import sys
import zlib
from collections.abc import Hashable, Iterator
from itertools import accumulate

import msgspec
from msgspec.structs import replace

from makeway.model.meta import epoch, key_of
from makeway.model.preemption import (
    Phase,
    Preemption,
    PreemptionStatus,
    PreemptorRef,
    RecordedVictim,
    Write,
)

_PLAIN_BYTES = 300_000
_MOST_BYTES = 1_300_000  # etcd takes 1.5 MB, and closing a record adds times and states
_MOST_UNPACKED = 2**26


def packed(status: PreemptionStatus) -> PreemptionStatus:
    """The status as it is written: the victims past the first 300 kB are compressed."""
    sizes = accumulate(len(msgspec.json.encode(victim)) for victim in status.victims)
    plain = sum(size <= _PLAIN_BYTES for size in sizes)
    if plain == len(status.victims):
        return status
    rest = gzip.compress(msgspec.json.encode(status.victims[plain:]), 6, mtime=0)
    return replace(status, victims=status.victims[:plain], more_victims=rest)


def unpacked(record: Preemption) -> Preemption:
    """The reverse of `packed`. Raises ValueError if the compressed part is damaged."""
    status = record.status
    if not status.more_victims:
        return record
    try:
        text = zlib.decompressobj(wbits=31).decompress(status.more_victims, _MOST_UNPACKED)
        rest = msgspec.json.decode(text, type=tuple[RecordedVictim, ...])
    except (zlib.error, msgspec.DecodeError) as error:
        raise ValueError(f"status.moreVictims is damaged: {error}") from error
    return replace(record, status=replace(status, victims=status.victims + rest, more_victims=b""))


def can_be_stored(status: PreemptionStatus) -> bool:
    return len(msgspec.json.encode(packed(status))) <= _MOST_BYTES


class FinishedPreemption(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    """What backoff and garbage collection need of a record. The operator's cache has only this."""

    key: str
    uid: str
    resource_version: str
    controller_uid: str
    attempt: int
    phase: Phase | None
    finished_at: float
    retry_at: float | None
    evictions: int
    """With its moves, which bound the tries as evictions do."""
    circumstances: str
    preemptor: PreemptorRef | None
    """Kept only for a record that counts for as long as its preemptor waits."""
    plan: int
    """For a dry run that is still proposed: equal for equal plans. Otherwise 0."""
    hold_removed_from: tuple[str, ...]
    """Nodes on which, for want of a hold, no eviction is of use."""
    failed_moves: tuple[tuple[str, str], ...] = ()
    """The UID of each pod that is not to be moved again soon, and why."""
    evicted_owners: tuple[tuple[str, float], ...] = ()
    """Each owner that lost a pod, as NAMESPACE/UID, and when it lost the last."""
    terminating: bool = False
    """It has been deleted, and another controller's finalizer keeps it."""

    @property
    def name(self) -> str:
        return self.key

    @property
    def namespace(self) -> str:
        return ""

    def index_keys(self) -> Iterator[Hashable]:
        yield self.controller_uid
        for owner, _ in self.evicted_owners:
            yield ("evicted", owner)
        if self.hold_removed_from:
            yield "hold-removed"
        if self.failed_moves:
            yield "move-failed"


def _plan_digest(status: PreemptionStatus) -> int:
    """Without the work lost, which grows by the second."""
    victims = status.counted_victims
    terms = ((v.uid, v.to, v.policies, v.overrides_budget, v.notice_seconds) for v in victims)
    return hash((status.nodes, frozenset(terms)))


def evicted_owners(record: Preemption) -> dict[str, float]:
    """By NAMESPACE/UID, when each owner last lost a pod. A move is no loss."""
    status = record.status
    times: dict[str, float] = {}
    for victim in status.victims:
        if victim.owner and victim.removed and not victim.is_move:
            owner = sys.intern(key_of(victim.namespace, victim.owner.uid))
            at = epoch(victim.evicted_at or status.finished_at or status.started_at) or 0
            times[owner] = max(at, times.get(owner, at))
    return times


def summary_of(record: Preemption) -> FinishedPreemption | None:
    """None while it is open."""
    if record.open:
        return None
    status, preemptor = record.status, record.spec.preemptor
    removals = (each for each in status.refusals if each.write == Write.HOLD_REMOVED)
    removed = (status.evictions or 0) + (status.moves or 0)
    return FinishedPreemption(
        key=record.key,
        uid=record.uid,
        resource_version=record.resource_version,
        controller_uid=sys.intern(preemptor.controller_uid or preemptor.uid),
        attempt=record.spec.attempt,
        phase=status.phase,
        finished_at=epoch(status.finished_at or record.metadata.creation_timestamp) or 0,
        retry_at=epoch(status.retry_at),
        evictions=removed,
        circumstances=sys.intern(status.circumstances),
        preemptor=preemptor if status.still_proposed or (status.retry_at and removed) else None,
        plan=_plan_digest(status) if status.still_proposed else 0,
        failed_moves=tuple(
            (uid, victim.move.failure)
            for victim in status.victims
            if victim.move and victim.move.failure
            for uid in (victim.uid, victim.move.replacement_uid)
        ),
        evicted_owners=tuple(evicted_owners(record).items()),
        terminating=record.metadata.deletion_timestamp is not None,
        # One removal that did no harm may have been somebody's slip.
        hold_removed_from=tuple(r.name for r in removals if r.count > 1 or status.wasted_evictions),
    )

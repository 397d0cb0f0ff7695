"""Turns Preemptions into entries that can be added up, with nothing counted twice."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import msgspec

from makeway.cli.output import Row
from makeway.model.meta import epoch
from makeway.model.preemption import Phase, Preemption, RecordedVictim, Why

_HOUR = 3600


class Figures(Row, frozen=True, kw_only=True):
    """The first three are the preemptor's side, and the rest the victim's."""

    preemptions: int = 0
    succeeded: int = 0
    seconds_waited: float = 0
    evictions: int = 0
    moves: int = 0
    device_hours_lost: float = 0
    node_hours_lost: float = 0
    """By pods with no device, each counted by its share of a node's CPU."""
    wasted_evictions: int = 0
    failed_jobs: int = 0


class ReportEntry(NamedTuple):
    at: float
    namespace: str
    policy: str
    figures: Figures
    owner: tuple[str, str] | None = None
    """For a victim: the kind and name of its owner, or of the pod if it has none."""
    record: str = ""
    unmeasured: bool = False
    """An eviction whose record is from a release that did not note the work lost."""


def entries_of(records: Iterable[Preemption], since: float, now: float) -> list[ReportEntry]:
    """For records that are all dry runs, or none. A victim counts for the first that has it."""
    ordered = sorted(records, key=lambda record: (record.began, record.spec.attempt, record.name))
    return [*_preemptors(ordered, since, now), *_victims(ordered, since)]


def _preemptors(records: Sequence[Preemption], since: float, now: float) -> Iterator[ReportEntry]:
    counted_until: dict[str, float] = {}  # all tries for one preemptor share the start of its wait
    for record in records:
        status, preemptor = record.status, record.spec.preemptor
        start = max(
            epoch(status.waiting_since) or record.began, counted_until.get(preemptor.uid, 0)
        )
        # The first release gave each dry run its end at once, and never closed it.
        still_waits = record.open or (status.still_proposed and not status.finished_at)
        end = max(start, now if still_waits else epoch(status.finished_at) or start)
        if preemptor.uid:
            counted_until[preemptor.uid] = end
        if record.began >= since:
            bound = status.phase == Phase.SUCCEEDED or status.reason == Why.BOUND
            figures = Figures(preemptions=1, succeeded=int(bound), seconds_waited=end - start)
            yield ReportEntry(record.began, preemptor.namespace, record.spec.policy, figures)


def _victims(records: Sequence[Preemption], since: float) -> Iterator[ReportEntry]:
    first: dict[tuple[str, str], tuple[float, Preemption, RecordedVictim]] = {}
    failures: dict[tuple[str, str], tuple[Preemption, RecordedVictim]] = {}
    for record in records:
        dry_run, victims = record.status.phase == Phase.DRY_RUN, record.status.victims
        # A Job fails only if all of its victims go.
        intact = {_job(v) for v in victims if v.fails_job and not (dry_run or v.removed)}
        for victim in victims:
            at = epoch(victim.evicted_at) or record.began
            if at >= since and (victim.planned if dry_run else victim.removed):
                first.setdefault((victim.key, victim.uid), (at, record, victim))
                if victim.fails_job and _job(victim) not in intact:
                    failures.setdefault(_job(victim), (record, victim))
    for at, record, victim in first.values():
        yield ReportEntry(
            at,
            victim.namespace,
            victim.policy or record.spec.policy,
            _loss(victim, failures.get(_job(victim))),
            victim.owned_by or ("Pod", victim.name),
            record.name,
            victim.work_lost_seconds is None and not victim.is_move,
        )


def _job(victim: RecordedVictim) -> tuple[str, str]:
    """Tells one Job from another, even from a later one of the same name."""
    owner = victim.owner
    if owner and owner.kind == "Job":
        return victim.namespace, owner.uid or owner.name
    return victim.namespace, victim.fails_job.name if victim.fails_job else ""


def _loss(victim: RecordedVictim, failure: tuple[Preemption, RecordedVictim] | None) -> Figures:
    """`failure` is the record that fails the victim's Job, and the first of that Job's victims."""
    if victim.is_move:
        return Figures(moves=1)
    seconds, fails_job = victim.work_lost_seconds or 0, False
    if failure:
        record, first = failure
        if first.fails_job and first.uid == victim.uid:
            seconds, fails_job = seconds + first.fails_job.other_work_lost_seconds, True
        elif record.status.phase == Phase.DRY_RUN and all(
            each.uid != victim.uid for each in record.status.counted_victims
        ):
            seconds = 0  # it ran on, so it is among the Job's other pods in that record
    hours = "device_hours_lost" if victim.devices else "node_hours_lost"
    figures = Figures(evictions=1, wasted_evictions=int(victim.wasted), failed_jobs=int(fails_job))
    return msgspec.structs.replace(figures, **{hours: seconds / _HOUR})

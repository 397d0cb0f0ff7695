"""The report, in the shape of its JSON."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from datetime import datetime
from typing import Any, TypeVar

from makeway.cli.output import Row, counted
from makeway.cli.report.entries import Figures, ReportEntry, entries_of
from makeway.cli.snapshot.capture import View
from makeway.model.meta import epoch
from makeway.model.policies.preemption import PreemptionPolicy
from makeway.model.preemption import Phase, Preemption
from makeway.model.reasons import Code
from makeway.model.units import format_day, format_duration, format_time, to_datetime

K = TypeVar("K", bound=Hashable)

_DECIMALS = 6


class NamedRow(Figures, frozen=True, kw_only=True):
    name: str


class OwnerRow(NamedRow, frozen=True, kw_only=True):
    """Its `preemptions` are those that hit it."""

    namespace: str
    kind: str


class BlockedRow(Row, frozen=True, kw_only=True):
    reason: str
    preemptors: int
    remedy: str


class Breakdown(Row, frozen=True, kw_only=True):
    namespaces: list[NamedRow]
    policies: list[NamedRow]
    days: list[NamedRow]
    owners: list[OwnerRow]


class Report(Row, frozen=True, kw_only=True):
    since: datetime
    until: datetime
    namespace: str
    """The one that it is limited to, if any."""
    totals: Figures
    by: Breakdown
    dry_run_totals: Figures
    dry_run_by: Breakdown
    blocked: list[BlockedRow]
    expired_before: datetime | None
    """Set if records that ended in the period before this time are no longer kept."""
    notes: list[str]


def report_of(view: View, since: float, namespace: str = "") -> Report:
    records = view.cluster.all(Preemption).values()

    def entries(*, dry_run: bool) -> list[ReportEntry]:
        chosen = (each for each in records if (each.status.phase == Phase.DRY_RUN) == dry_run)
        return [e for e in entries_of(chosen, since, view.now) if namespace in ("", e.namespace)]

    real, proposed = entries(dry_run=False), entries(dry_run=True)
    expiry = _expiry(view, since)
    return Report(
        since=to_datetime(int(since)),
        until=to_datetime(int(view.now)),
        namespace=namespace,
        totals=Figures(**_sums(real)),
        by=_breakdown(real),
        dry_run_totals=Figures(**_sums(proposed)),
        dry_run_by=_breakdown(proposed),
        blocked=[] if namespace else _blocked(view, since),
        expired_before=to_datetime(int(expiry[0])) if expiry else None,
        notes=list(_notes(view, expiry, [*real, *proposed])),
    )


def _sums(entries: Sequence[ReportEntry]) -> dict[str, Any]:
    return {
        field: round(sum(getattr(entry.figures, field) for entry in entries), _DECIMALS)
        for field in Figures.__struct_fields__
    }


def _grouped(
    entries: Iterable[ReportEntry], key: Callable[[ReportEntry], K]
) -> dict[K, list[ReportEntry]]:
    groups = defaultdict(list)
    for entry in entries:
        groups[key(entry)].append(entry)
    return groups


def _most_lost_first(row: NamedRow) -> tuple[float, int, int, int, str]:
    return -row.device_hours_lost, -row.evictions, -row.moves, -row.preemptions, row.name


def _breakdown(entries: Sequence[ReportEntry]) -> Breakdown:
    def rows(key: Callable[[ReportEntry], str]) -> list[NamedRow]:
        return [NamedRow(name=name, **_sums(each)) for name, each in _grouped(entries, key).items()]

    owners = [
        OwnerRow(
            namespace=namespace,
            kind=owner[0],
            name=owner[1],
            **_sums(hits) | {"preemptions": len({hit.record for hit in hits})},
        )
        for (namespace, owner), hits in _grouped(entries, lambda e: (e.namespace, e.owner)).items()
        if owner
    ]
    return Breakdown(
        namespaces=sorted(rows(lambda entry: entry.namespace), key=_most_lost_first),
        policies=sorted(rows(lambda entry: entry.policy), key=_most_lost_first),
        days=sorted(rows(lambda entry: format_day(entry.at)), key=lambda row: row.name),
        owners=sorted(owners, key=_most_lost_first),
    )


def _blocked(view: View, since: float) -> list[BlockedRow]:
    counts: Counter[str] = Counter()
    for policy in view.cluster.all(PreemptionPolicy).values():
        for row in policy.status.blocked:
            if row.day >= format_day(since):
                counts[row.reason] += row.count
    remedies = {code.value: code.remedy for code in Code}
    return [
        BlockedRow(reason=reason, preemptors=count, remedy=remedies.get(reason, ""))
        for reason, count in sorted(counts.items(), key=lambda item: (-item[1], item[0]))
    ]


def _expiry(view: View, since: float) -> tuple[float, str] | None:
    """The time before which records have been deleted, and the flag that did it."""
    settings = view.settings
    limits = [
        (view.now - settings.record_ttl, f"--record-ttl is {format_duration(settings.record_ttl)}")
    ]
    finished = [record for record in view.cluster.all(Preemption).values() if not record.open]
    if settings.max_records is not None and len(finished) >= settings.max_records:
        # One that is still proposed, or that bounds a preemptor's tries, outlives later ones.
        spare = (r.status for r in finished if not (r.status.still_proposed or r.status.retry_at))
        oldest = min(filter(None, (epoch(each.finished_at) for each in spare)), default=view.now)
        limits.append((oldest, f"--max-records is {settings.max_records}"))
    return max(limits) if max(limits)[0] > since else None


def _notes(
    view: View, expiry: tuple[float, str] | None, entries: Sequence[ReportEntry]
) -> Iterator[str]:
    if expiry:
        yield (
            f"Records that ended before {format_time(expiry[0])}, if there were any, have expired"
            f" and are not counted: the operator's {expiry[1]}."
        )
    if unreadable := sum(kind is Preemption for kind, _ in view.cluster.unreadable):
        yield f"Left out: {counted(unreadable, 'Preemption')} that cannot be read."
    if unmeasured := sum(entry.unmeasured for entry in entries):
        yield f"An older release did not record the work lost in {counted(unmeasured, 'eviction')}."

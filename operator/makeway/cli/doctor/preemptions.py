"""The checks of `makeway doctor` on Preemptions: that none is stuck, and not too many are kept."""

import re
from collections.abc import Iterator

from makeway.cli.doctor.finding import Finding, failure, passed, warning
from makeway.cli.doctor.refused_writes import ALLOW
from makeway.cli.output import counted
from makeway.cli.snapshot.capture import View
from makeway.model.meta import epoch
from makeway.model.policies.preemption import PreemptionPolicy
from makeway.model.preemption import Phase, Preemption, Why
from makeway.model.reasons import Code
from makeway.model.units import format_time
from makeway.planning.preemption.preemptor import find_preemptor
from makeway.planning.preemption.records import last_moment

_CHECK = "preemptions"
_REFUSED = (Why.WRITE_REFUSED, Why.EVICTION_REFUSED, Why.HOLD_REMOVED)
_BY_A_BUDGET = re.compile("disruption ?budget", re.IGNORECASE)
_SLACK = 60
"""Seconds past a deadline, for a busy operator and for clocks that differ."""
_SHOWN = 10
_MANY_RECORDS = 10_000


def check_preemptions(view: View) -> list[Finding]:
    under_way = view.cluster.indexed(Preemption, "open").values()
    findings = [
        *filter(None, (_stuck(view, record) for record in under_way)),
        *filter(None, map(_refused, _last_tries_of_waiters(view))),
        *_never_recorded(view),
    ]
    findings.sort(key=lambda finding: (finding.result != "fail", finding.message))
    if len(findings) > _SHOWN:
        findings[_SHOWN:] = [warning(_CHECK, f"and {len(findings) - _SHOWN:,} more")]
    return findings or [passed(_CHECK, f"{len(under_way)} open, none stuck")]


def check_records(view: View) -> Iterator[Finding]:
    cluster, cap = view.cluster, view.settings.max_records
    finished = len(cluster.all(Preemption)) - len(cluster.indexed(Preemption, "open"))
    kept = counted(finished, "finished Preemption")
    if finished > _MANY_RECORDS and (cap is None or finished > 2 * cap):
        yield warning(
            "records",
            f"{kept} fill etcd, and slow down each command and each start of the operator",
            "run the operator with --max-records or a shorter --record-ttl (in Helm: `flags`)",
        )
    else:
        yield passed("records", kept)


def _stuck(view: View, record: Preemption) -> Finding | None:
    subject, status = _subject(record), record.status
    if not view.leader:
        remedy = "start the operator, or run `makeway cleanup`"
        return failure(_CHECK, f"{subject} is open, with no operator to finish it", remedy)
    if refused := _refused(record):
        return refused
    if status.started_at is None:
        return None
    deadline = last_moment(status, view.settings)
    if status.phase == Phase.WAITING and not status.stalled_at:
        deadline = min([deadline, *(n.deadline.timestamp() for n in status.nodes if n.deadline)])
    overdue = view.now > deadline + _SLACK
    preemptor = find_preemptor(view.cluster, record.spec.preemptor)
    answer = next((each.message for each in view.refusals if each.uid == record.uid), "")
    if answer and (overdue or not (preemptor and preemptor.pods)):
        return failure(_CHECK, f"{subject} cannot be closed. {answer}", ALLOW)
    if overdue:
        message = f"{subject} should have ended by {format_time(deadline)}: {status.message}"
        return failure(_CHECK, message, "read the leader's log")
    return None


def _refused(record: Preemption) -> Finding | None:
    status = record.status
    if status.reason not in _REFUSED or not status.refusals:
        return None
    last = status.refusals[-1]
    cause = f"{_subject(record)} is stuck: {last.reason.message()}"
    if _BY_A_BUDGET.search(last.message):  # which is what a budget is for
        return warning(_CHECK, cause, "wait for the PodDisruptionBudget, or relax it")
    if status.reason == Why.HOLD_REMOVED:
        return failure(_CHECK, cause, "have the controller that manages taints leave the hold")
    return failure(_CHECK, cause, ALLOW)


def _last_tries_of_waiters(view: View) -> Iterator[Preemption]:
    """A refused try ends within seconds and is backed off, so it is rarely caught open."""
    latest: dict[str, Preemption] = {}
    for record in sorted(view.cluster.all(Preemption).values(), key=_order):
        latest[record.spec.preemptor.uid] = record
    for record in latest.values():
        if record.status.phase == Phase.ABANDONED:
            preemptor = find_preemptor(view.cluster, record.spec.preemptor)
            if preemptor and preemptor.pods and not preemptor.bound_to:
                yield record


def _order(record: Preemption) -> tuple[bool, float, int]:
    return record.open, epoch(record.metadata.creation_timestamp) or 0, record.spec.attempt


def _never_recorded(view: View) -> Iterator[Finding]:
    causes = {
        f"{waiter.kind} {waiter.namespace}/{waiter.name}": waiter.message
        for policy in view.cluster.all(PreemptionPolicy).values()
        for waiter in policy.status.waiters
        if waiter.reason == Code.WRITE_REFUSED
    }
    for name, cause in causes.items():
        yield failure(_CHECK, f"{name} is stuck: {cause}", ALLOW)


def _subject(record: Preemption) -> str:
    preemptor = record.spec.preemptor
    return f"Preemption {record.name}, for {preemptor.kind} {preemptor.key},"

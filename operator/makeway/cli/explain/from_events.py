"""Why a pod or gang waits, from its Events: for a user who cannot read what the planner needs."""

import re
from collections.abc import Collection

from msgspec.structs import replace

from makeway.cli.explain.answer import Answer, ReasonRow, SubjectRow, at_time
from makeway.cli.snapshot.capture import View
from makeway.cli.snapshot.events import CoreEvent
from makeway.model.meta import epoch
from makeway.model.reasons import Code

_PLANS = ("Preempting", "WouldPreempt")
_REFUSALS = ("PreemptionBlocked", "PreemptionAbandoned")
_POLICY = re.compile(r"Policy (\S+), Preemption")


def last_event(view: View, uids: Collection[str], *reasons: str) -> CoreEvent | None:
    events = (e for e in view.events if e.involved_object.uid in uids and e.reason in reasons)
    # Times are in whole seconds. makeway's Events end their names with finer ones.
    return max(events, key=lambda e: (epoch(e.time) or 0, e.metadata.name), default=None)


def answer_from_events(view: View, subject: SubjectRow, uids: Collection[str]) -> Answer:
    event = last_event(view, uids, *_PLANS, *_REFUSALS)
    if event is None:
        summary = "It waits, and makeway has said nothing about it lately."
        answer = Answer(subject=subject, outcome="Blocked", summary=summary).noting(
            "Either no policy's `for` matches it, or it is left to the stock scheduler."
        )
    else:
        answer = _as_makeway_said(subject, event)
    if answer.outcome == "Blocked" and (failure := last_event(view, uids, "FailedScheduling")):
        return answer.noting(f"The scheduler said: {failure.message}")
    return answer


def _as_makeway_said(subject: SubjectRow, event: CoreEvent) -> Answer:
    summary = f"makeway said{at_time(event.time)}: {event.message}"
    answer = Answer(subject=subject, outcome="Blocked", summary=summary)
    if event.reason in _PLANS:
        policy = _POLICY.search(event.message)
        dry_run = event.reason == "WouldPreempt"
        return replace(
            answer, outcome="Preempt", dry_run=dry_run, policy=policy[1] if policy else ""
        )
    code, _, causes = event.message.partition(": ")
    if remedy := next((each.remedy for each in Code if each.value == code), ""):
        reason = ReasonRow(code=code, message=causes, nodes=0, remedy=remedy)
        summary = f"makeway evicts nobody for it, as it said{at_time(event.time)}."
        return replace(answer, summary=summary, reasons=(reason,))
    return answer

"""Who evicted a pod, and who is about to: from Preemption records and Events."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime

from msgspec.structs import replace

from makeway.cli.explain.answer import (
    Answer,
    EvictionRow,
    SubjectRow,
    at_time,
    pod_subject,
    record_row,
    recorded_row,
)
from makeway.cli.explain.from_events import last_event
from makeway.cli.output import counted, some
from makeway.cli.snapshot.capture import View
from makeway.cli.snapshot.events import RemovalEvent
from makeway.model import keys
from makeway.model.gangs.registry import ADAPTERS, gang_from
from makeway.model.meta import epoch, key_of
from makeway.model.pod import Pod
from makeway.model.preemption import Phase, Preemption, RecordedVictim, VictimState
from makeway.model.units import format_time

_POLICY = re.compile(r"(?:[A-Z][a-z]+Policy|policy) ([a-z0-9](?:[-.a-z0-9]*[a-z0-9])?)")
_RECORD = re.compile(r"\(Preemption (\S+)\)")
_FAILED_JOB = re.compile(r"fail its Job (\S+) for good")
_DISRUPTERS = {
    "PreemptionByScheduler": "The stock scheduler preempted it, not makeway.",
    "DeletionByTaintManager": "Kubernetes removed it for a NoExecute taint, not makeway.",
    "DeletionByDeviceTaintManager": "Kubernetes removed it for a device taint, not makeway.",
    "DeletionByPodGC": "Kubernetes removed it because its node is gone, not makeway.",
    "TerminationByKubelet": "Its kubelet stopped it, not makeway.",
    "EvictionByEvictionAPI": "It went through the Eviction API; makeway has no record of it.",
}


def eviction_of(view: View, namespace: str, name: str) -> Answer | None:
    """For a pod that is gone or leaving. Of several that had the name, it is about the last."""
    key = key_of(namespace, name)
    pod = view.cluster.pods.get(key)
    subject = pod_subject(pod) if pod else SubjectRow(kind="Pod", namespace=namespace, name=name)
    if pod and not (pod.terminating or pod.finished):
        return None
    recorded = [
        (record, victim)
        for record, victim in _as_victim(view, key)
        if pod is None or victim.uid == pod.uid
        # A victim is recorded before it is touched, and marked as evicted only afterwards.
        if victim.removed
        or (record.open and victim.state == VictimState.PLANNED and (pod is None or pod.disruption))
    ]
    events = [e for e in _removals(view, key) if pod is None or e.uid == pod.uid]
    if recorded and not (events and _is_later(events[-1], *recorded[-1])):
        return _by_preemption(subject, *recorded[-1])
    if events:
        return _by_event(subject, events[-1], pod.node if pod else "")
    if pod and pod.disruption:
        summary = _DISRUPTERS.get(pod.disruption, f"It was disrupted: {pod.disruption}.")
        return Answer(subject=subject, outcome="Evicted", summary=summary, node=pod.node)
    return None


def evictions_from(
    view: View, namespace: str, belongs: Callable[[str, set[tuple[str, str]]], bool]
) -> list[EvictionRow]:
    """The latest first. `belongs` gets a pod's name, and each kind and name known to own it."""
    rows, accounted, owners = [], set(), _known_owners(view, namespace)
    for record in view.cluster.all(Preemption).values():
        for victim in record.status.victims:
            if victim.removed and victim.namespace == namespace:
                accounted |= {(victim.name, victim.uid), (victim.name, record.name)}
                if belongs(victim.name, owners[victim.name]):
                    answer = _by_preemption(_subject(victim.key), record, victim)
                    rows.append(
                        _eviction_row(answer, victim.evicted_at or record.status.started_at)
                    )
    # One eviction has an Event on the pod, one on its owner, and one that is kept.
    for event in sorted(view.removals, key=lambda each: (not each.uid, epoch(each.time) or 0)):
        subject = _subject(event.key)
        if subject.namespace == namespace and belongs(subject.name, owners[subject.name]):
            record_name = _RECORD.search(event.message)
            marks = filter(None, (event.uid, record_name and record_name[1]))
            known = {(subject.name, mark) for mark in marks} or {(subject.name, event.message)}
            if accounted.isdisjoint(known):
                rows.append(_eviction_row(_by_event(subject, event, ""), event.time))
            accounted |= known | {(subject.name, event.message)}
    return sorted(rows, key=lambda row: (-(epoch(row.time) or 0), row.pod))


def _known_owners(view: View, namespace: str) -> dict[str, set[tuple[str, str]]]:
    """By a pod's name. A record names a member's gang, and an Event its controller."""
    owners: dict[str, set[tuple[str, str]]] = defaultdict(set)
    for record in view.cluster.all(Preemption).values():
        for victim in record.status.victims:
            if victim.namespace == namespace and (owner := victim.owned_by):
                owners[victim.name].add(owner)
    for event in view.removals:
        if event.owner_kind and (pod := _subject(event.key)).namespace == namespace:
            owners[pod.name].add((event.owner_kind, event.owner_name))
    return owners


def failed_jobs(view: View, namespace: str) -> dict[str, str]:
    """By a Job's name: the eviction that was to fail it. Its other pods stop with no record."""
    causes = {
        job[1]: pod.name
        for event in view.removals
        if (job := _FAILED_JOB.search(event.message))
        and (pod := _subject(event.key)).namespace == namespace
    }
    for record in _oldest_first(view.cluster.all(Preemption).values()):
        for victim in record.status.victims:
            if victim.removed and victim.fails_job and victim.namespace == namespace:
                causes[victim.fails_job.name] = victim.name
    return {
        job: f"makeway evicted pod {pod}, which was expected to fail Job {job} for good"
        " and stop its other pods"
        for job, pod in causes.items()
    }


def with_evictions(answer: Answer, evictions: Sequence[EvictionRow], *, has_pods: bool) -> Answer:
    """With no pod left, what became of them is the answer."""
    if evictions:
        summary = f"It has lost {counted(len(evictions), 'pod')}. {answer.summary}"
        answer = replace(answer, summary=summary, evictions=tuple(evictions))
    if evictions and not has_pods:
        last = evictions[0]
        summary = f"It has no pod left. Pod {last.pod}: {last.summary}"
        return Answer(
            subject=answer.subject,
            outcome="Evicted",
            summary=summary,
            policy=last.policy,
            evictions=answer.evictions,
            notes=answer.notes,
        )
    return answer


def is_threatened(view: View, pod: Pod) -> bool:
    return bool(_plan_against(view, pod)) or keys.EVICT_AT in pod.annotations


def pending_threats(view: View, pod: Pod, answer: Answer) -> Answer:
    """Lead with any plan or notice against a pod that is on a node."""
    if pod.terminating or pod.finished:
        return answer
    sooner = f'Once its work is saved, the annotation {keys.READY_TO_EVICT}: "true" ends the wait.'
    if against := _plan_against(view, pod):
        record, victim = against
        row, verb = record_row(record), "move" if victim.is_move else "evict"
        due = victim.evict_at or victim.not_before
        answer = replace(
            answer,
            summary=f"makeway will {_what_is_done(victim, 'evict', 'move')}{at_time(due)},"
            f" for {row.preemptor}.",
            to_be_evicted=True,
            victims=(recorded_row(victim),),
            preemption=row,
            policy=victim.policy,
        )
        note = f"makeway is to {verb} it{at_time(victim.evict_at)}. {sooner}"
        return answer.noting(note) if victim.evict_at else answer
    if notice := pod.annotations.get(keys.EVICT_AT):
        told = last_event(view, {pod.uid}, "PreemptionNotice")
        summary = f"{told.message}." if told else f"It has notice of an eviction at {notice}."
        return replace(answer, summary=summary, to_be_evicted=True).noting(sooner)
    for record, victim in reversed(_as_victim(view, pod.key)):
        if victim.uid == pod.uid and victim.planned and record.status.still_proposed:
            return answer.noting(
                f"A dry run chose it as a victim for {record_row(record).preemptor}."
            )
    return answer


def _plan_against(view: View, pod: Pod) -> tuple[Preemption, RecordedVictim] | None:
    named = reversed(_as_victim(view, pod.key))
    return next(((r, v) for r, v in named if r.open and v.uid == pod.uid and v.planned), None)


def _subject(key: str) -> SubjectRow:
    namespace, _, name = key.rpartition("/")
    return SubjectRow(kind="Pod", namespace=namespace, name=name)


def _eviction_row(answer: Answer, time: datetime | None) -> EvictionRow:
    return EvictionRow(
        pod=answer.subject.name, time=time, policy=answer.policy, summary=answer.summary
    )


def earlier_notes(view: View, key: str, uid: str) -> Iterator[str]:
    """What makeway last did for this pod or Workload, and to an earlier pod of its name."""
    own = _oldest_first(view.cluster.indexed(Preemption, ("preemptor", uid)).values())
    yield from _refused_writes(view, key, uid, own)
    if own and own[-1].status.phase != Phase.ABANDONED:  # or else its message has them
        for refusal in own[-1].status.refusals:
            yield f"In Preemption {own[-1].name}, {refusal.reason.message()}"
    if closed := [r for r in own if r.status.phase in (Phase.SUCCEEDED, Phase.ABANDONED)]:
        record = closed[-1]
        removed = [victim for victim in record.status.victims if victim.removed]
        if record.status.phase == Phase.ABANDONED:
            yield f"Preemption {record.name} was abandoned: {record.status.message}"
        else:
            for verb, moved in (("evicted", False), ("moved", True)):
                if names := some(victim.key for victim in removed if victim.is_move == moved):
                    yield f"Preemption {record.name} {verb} {names} for it."
    namesakes = [r for r, victim in _as_victim(view, key) if victim.removed and victim.uid != uid]
    events = [event for event in _removals(view, key) if event.uid != uid]
    if namesakes:
        row = record_row(namesakes[-1])
        yield f"An earlier pod of this name was evicted for {row.preemptor}: see {row.name}."
    elif events:
        yield f"{events[-1].source} removed an earlier pod of this name: {events[-1].message}"


def _refused_writes(view: View, key: str, uid: str, own: Iterable[Preemption]) -> Iterator[str]:
    """The last write that was refused to it, to a member of its gang, or to its record."""
    sources = (adapter.get(view.cluster, key) for adapter in ADAPTERS)
    source = next((each for each in sources if each and each.uid == uid), None)
    members = gang_from(view.cluster, source).members if source else ()
    uids = {uid, *(member.uid for member in members), *(record.uid for record in own)}
    events = (event for event in view.refusals if event.uid in uids)
    if last := max(events, key=lambda event: epoch(event.time) or 0.0, default=None):
        at = epoch(last.time)
        when = f", at {format_time(at)}" if at else ""
        yield f"{last.kind} {last.key}{when}: {last.message}"


def _oldest_first(records: Iterable[Preemption]) -> list[Preemption]:
    return sorted(records, key=lambda r: (r.began, r.spec.attempt, r.name))


def _as_victim(view: View, key: str) -> list[tuple[Preemption, RecordedVictim]]:
    records = _oldest_first(view.cluster.indexed(Preemption, ("victim", key)).values())
    return [(r, victim) for r in records for victim in r.status.victims if victim.key == key]


def _removals(view: View, key: str) -> list[RemovalEvent]:
    events = (event for event in view.removals if event.key == key)
    return sorted(events, key=lambda event: epoch(event.time) or 0.0)


def _is_later(event: RemovalEvent, record: Preemption, victim: RecordedVictim) -> bool:
    """Whether the Event is about a later pod of the same name than the record is."""
    evicted = epoch(victim.evicted_at) or record.began
    same = event.uid == victim.uid or record.name in event.message
    return not same and (epoch(event.time) or 0.0) > evicted


def _by_preemption(subject: SubjectRow, record: Preemption, victim: RecordedVictim) -> Answer:
    row = record_row(record)
    done = f"{_what_is_done(victim, 'evicted', 'moved')}{at_time(victim.evicted_at)}"
    answer = Answer(
        subject=replace(subject, priority=victim.priority),
        outcome="Evicted",
        summary=f"makeway {done}, for {row.preemptor}.",
        node=victim.node,
        policy=victim.policy or record.spec.policy,
        victims=(recorded_row(victim),),
        preemption=row,
    )
    if victim.state == VictimState.DELETED:
        answer = answer.noting(
            f"Its budget {victim.budget} refused, and allowDisruptionByPriorityGreaterThanOrEqual "
            "let the preemptor override that."
        )
    if job := victim.fails_job:
        answer = answer.noting(f"The plan was expected to fail its Job {job.name} for good.")
    return answer


def _what_is_done(victim: RecordedVictim, evict: str, move: str) -> str:
    if victim.is_move:
        return f"{move} it from {victim.node} to {victim.to}"
    return f"{evict} it from {victim.node}"


def _by_event(subject: SubjectRow, event: RemovalEvent, node: str) -> Answer:
    policy = _POLICY.search(event.message) if event.source == "makeway" else None
    return Answer(
        subject=subject,
        outcome="Evicted",
        summary=f"{event.source or 'Something'} removed it{at_time(event.time)}: {event.message}",
        node=node,
        policy=policy[1] if policy else "",
    )

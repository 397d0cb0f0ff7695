"""Who evicted a pod, and who is about to: from Preemption records and Events."""

import re
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from makeway.cli.explain.answer import Answer, SubjectRow, pod_subject, record_row, recorded_row
from makeway.cli.output import some
from makeway.cli.snapshot.capture import RemovalEvent, View
from makeway.model import keys
from makeway.model.gangs.registry import ADAPTERS, gang_from
from makeway.model.meta import epoch, key_of
from makeway.model.pod import Pod
from makeway.model.preemption import Phase, Preemption, RecordedVictim, VictimState
from makeway.model.units import format_time

_POLICY = re.compile(r"(?:[A-Z][a-z]+Policy|policy) ([a-z0-9](?:[-.a-z0-9]*[a-z0-9])?)")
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


def pending_threats(view: View, pod: Pod, answer: Answer) -> Answer:
    """Add any plan or notice against a pod that is on a node."""
    for record, victim in reversed(_as_victim(view, pod.key)):
        if victim.uid != pod.uid:
            continue
        row = record_row(record)
        if record.open and victim.state == VictimState.PLANNED:
            at = epoch(victim.evict_at)
            when = f"at {format_time(at)}" if at else "now"
            note = f"makeway is to evict it {when}, for {row.preemptor}."
            return replace(answer, preemption=row, policy=victim.policy).noting(note)
        if record.status.phase == Phase.DRY_RUN and not answer.notes:
            answer = answer.noting(f"A dry run chose it as a victim for {row.preemptor}.")
    if notice := pod.annotations.get(keys.EVICT_AT):
        return answer.noting(f"It has notice of an eviction at {notice}.")
    return answer


def earlier_notes(view: View, key: str, uid: str) -> Iterator[str]:
    """What makeway last did for this pod or Workload, and to an earlier pod of its name."""
    own = _oldest_first(view.cluster.indexed(Preemption, ("preemptor", uid)).values())
    yield from _refused_writes(view, key, uid, own)
    if own and own[-1].status.phase != Phase.ABANDONED:  # or else its message has them
        for refusal in own[-1].status.refusals:
            yield f"In Preemption {own[-1].name}, {refusal.reason.message()}"
    if closed := [r for r in own if r.status.phase in (Phase.SUCCEEDED, Phase.ABANDONED)]:
        record = closed[-1]
        removed = [victim.key for victim in record.status.victims if victim.removed]
        if record.status.phase == Phase.ABANDONED:
            yield f"Preemption {record.name} was abandoned: {record.status.message}"
        elif removed:
            names = some(removed)
            yield f"Preemption {record.name} evicted {names} for it."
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
    return sorted(records, key=lambda r: (_began(r), r.spec.attempt, r.name))


def _began(record: Preemption) -> float:
    return epoch(record.status.started_at or record.metadata.creation_timestamp) or 0.0


def _as_victim(view: View, key: str) -> list[tuple[Preemption, RecordedVictim]]:
    records = _oldest_first(view.cluster.indexed(Preemption, ("victim", key)).values())
    return [(r, victim) for r in records for victim in r.status.victims if victim.key == key]


def _removals(view: View, key: str) -> list[RemovalEvent]:
    events = (event for event in view.removals if event.key == key)
    return sorted(events, key=lambda event: epoch(event.time) or 0.0)


def _is_later(event: RemovalEvent, record: Preemption, victim: RecordedVictim) -> bool:
    """Whether the Event is about a later pod of the same name than the record is."""
    evicted = epoch(victim.evicted_at) or _began(record)
    return event.uid != victim.uid and (epoch(event.time) or 0.0) > evicted


def _by_preemption(subject: SubjectRow, record: Preemption, victim: RecordedVictim) -> Answer:
    row, at = record_row(record), epoch(victim.evicted_at)
    when = f" at {format_time(at)}" if at else ""
    answer = Answer(
        subject=replace(subject, priority=victim.priority),
        outcome="Evicted",
        summary=f"makeway evicted it from {victim.node}{when}, for {row.preemptor}.",
        node=victim.node,
        policy=victim.policy or record.spec.policy,
        victims=(recorded_row(victim),),
        preemption=row,
    )
    if victim.state == VictimState.DELETED:
        return answer.noting(
            f"Its budget {victim.budget} refused, and allowDisruptionByPriorityGreaterThanOrEqual "
            "let the preemptor override that."
        )
    return answer


def _by_event(subject: SubjectRow, event: RemovalEvent, node: str) -> Answer:
    at = epoch(event.time)
    when = f" at {format_time(at)}" if at else ""
    policy = _POLICY.search(event.message) if event.source == "makeway" else None
    return Answer(
        subject=subject,
        outcome="Evicted",
        summary=f"{event.source or 'Something'} removed it{when}: {event.message}",
        node=node,
        policy=policy[1] if policy else "",
    )

"""The answer about a pod or a Workload, from the operator's planner and its records."""

import re
from collections.abc import Iterator

from msgspec.structs import replace

from makeway.cli.explain.answer import (
    Answer,
    ReasonRow,
    SubjectRow,
    pod_subject,
)
from makeway.cli.explain.from_events import answer_from_events
from makeway.cli.explain.history import (
    earlier_notes,
    eviction_of,
    evictions_from,
    pending_threats,
    with_evictions,
)
from makeway.cli.explain.new_group import with_group
from makeway.cli.explain.owners import explain_owner, owner_kind, stopped_with_its_job
from makeway.cli.explain.plans import from_decision, from_record
from makeway.cli.explain.stock_scheduler import with_scheduler_victims
from makeway.cli.explain.submission import Submission, Submitted
from makeway.cli.output import counted, some
from makeway.cli.snapshot.capture import View
from makeway.fit.whatif import vacate
from makeway.model import keys
from makeway.model.core import PauseSwitch
from makeway.model.errors import MakewayError
from makeway.model.gangs.gang import Gang
from makeway.model.gangs.registry import ADAPTER_NAMED, ADAPTERS, adapter_of, gang_from, workload_of
from makeway.model.meta import find_condition, key_of
from makeway.model.pod import Pod
from makeway.model.policies.preemption import PreemptionPolicy
from makeway.model.preemption import Preemption
from makeway.model.reasons import Code, Reason
from makeway.model.workloads import PODS_READY, Workload
from makeway.planning.gangs.admission import admitted_reservations
from makeway.planning.gangs.extra_pods import why_extra
from makeway.planning.gangs.minimum import members_short, places_short, unplaced
from makeway.planning.gangs.unfilled_slots import workload_owner
from makeway.planning.policy import Policies
from makeway.planning.preemption.authority import (
    first_mode,
    full_namespaces,
    limit_reached,
    worth_a_dry_run,
)
from makeway.planning.preemption.plan import Outcome, blocked
from makeway.planning.preemption.planner import decide
from makeway.planning.preemption.preemptor import preemptor_for, preemptor_of
from makeway.planning.recovery.drains import drain_reservations
from makeway.planning.recovery.shortfall import stuck_state
from makeway.planning.snapshot import Snapshot, preemption_owner, recorded_reservations

_POD_WORDS = ("", "pod", "pods", "po")
_WORKLOAD_WORDS = re.compile(r"mwl|wl|(?:workload|podgroup)s?(?P<group>\.[-.\w]+)?")
_MAKEWAY_STANDS_BACK = (
    *(Code.SCHEDULER_PREEMPTS, Code.ROOM_COMING, Code.NO_POLICY, Code.DELAY, Code.PAUSED),
    *(Code.UNREADABLE, Code.BACKOFF, Code.TRIES_EXHAUSTED),
)
"""For any other reason, the planner has found that the scheduler cannot make room either."""


def is_kind(word: str) -> bool:
    word = word.lower()
    return bool(word in _POD_WORDS or _WORKLOAD_WORDS.fullmatch(word) or owner_kind(word))


def explain_named(view: View, target: str, namespace: str) -> Answer:
    """`target` is `NAME`, `pod/NAME`, or a gang or an owner as kubectl spells it."""
    word, _, name = target.rpartition("/")
    if word.lower() in _POD_WORDS:
        return explain_pod(view, namespace, name)
    if kind := owner_kind(word):
        subject = SubjectRow(kind=kind, namespace=namespace, name=name)
        return explain_owner(view, subject, lambda pod: explain_pod(view, namespace, pod.name))
    found = _WORKLOAD_WORDS.fullmatch(word.lower())
    if found is None:
        raise MakewayError(
            f"cannot explain `{target}`: name a POD, or a job/, deployment/, statefulset/,"
            " workload/ or podgroup/NAME, and its namespace with -n"
        )
    group = keys.GROUP if word == "mwl" else (found["group"] or "").lstrip(".")
    key = key_of(namespace, name)
    adapters = (each for each in ADAPTERS if group in ("", each.api_group))
    kind = "PodGroup" if word.lower().startswith("podgroup") else "Workload"
    sources = filter(None, (each.get(view.cluster, key) for each in adapters))
    source = next((s for s in sources if adapter_of(s).reference(s).kind == kind), None)
    evictions = evictions_from(view, namespace, lambda _, owners: (kind, name) in owners)
    if source:
        answer = explain_gang(view, gang_from(view.cluster, source))
    elif evictions:
        answer = from_decision(SubjectRow(kind=kind, namespace=namespace, name=name), blocked())
    else:
        raise MakewayError(f"there is no {kind} {name} in namespace {namespace}")
    return with_evictions(answer, evictions, has_pods=source is not None)


def explain_pod(view: View, namespace: str, name: str) -> Answer:
    key = key_of(namespace, name)
    pod = view.cluster.pods.get(key)
    if cause := view.cluster.unreadable.get((Pod, key)):
        subject = SubjectRow(kind="Pod", namespace=namespace, name=name)
        decision = blocked(Reason(Code.UNREADABLE, f"pod {key}"))
        return from_decision(subject, decision).noting(cause)
    if (pod is None or not pod.waiting) and (answer := eviction_of(view, namespace, name)):
        return answer
    if pod is None:
        raise _no_such_pod(view, namespace, name)
    answer = _for_waiting(view, pod) if pod.waiting else _for_placed(view, pod)
    return answer.noting(*earlier_notes(view, key, pod.uid))


def explain_gang(view: View, gang: Gang) -> Answer:
    """For a gang that runs short of a member, that comes first."""
    answer = _for_gang(view, gang)
    if stuck := stuck_state(Snapshot(view.cluster, now=view.now, settings=view.settings), gang):
        if answer.outcome != "Fits":
            answer = answer.noting(answer.summary)
        return replace(answer, outcome="Blocked", summary=f"It is stuck: {stuck.message}.")
    if not (isinstance(gang.source, Workload) and answer.outcome == "Fits" and members_short(gang)):
        return answer
    ready = find_condition(gang.source.status.conditions, PODS_READY)
    if gang.admitted_at is None or ready is None or ready.reason in ("Ready", "Starting"):
        return answer
    return replace(answer, outcome="Blocked", summary=f"It is admitted, but {ready.message}.")


def _at_the_gate(view: View, pod: Pod) -> Answer | None:
    """For a pod that its Workload has no place for, and does not need."""
    source = ADAPTER_NAMED["workload"].source_of(view.cluster, pod)
    if source is None or keys.WORKLOAD_GATE not in pod.gates:
        return None
    gang, why = gang_from(view.cluster, source), ""
    if gang.evicting:
        return None
    if any(other.key == pod.key for other in gang.outsiders):
        why = why_extra(gang, pod)[1]
    elif gang.admitted_at is not None and any(
        p.key == pod.key for s in gang.sets for p in unplaced(s)[places_short(s) :]
    ):
        why = "it is above `minCount`, so it starts when room is free, and preempts nobody"
    if not why:
        return None
    summary = f"Workload {source.name} keeps it at the gate: {why}."
    return Answer(subject=pod_subject(pod), outcome="Blocked", summary=summary)


def _for_gang(view: View, gang: Gang) -> Answer:
    source, members = gang.source, gang.members
    priority = min((pod.priority for pod in members), default=None)
    kind = gang.adapter.reference(source).kind
    subject = SubjectRow(kind=kind, namespace=source.namespace, name=source.name, priority=priority)
    placed = {pod.name: pod.node for pod in members if pod.node}
    all_placed = bool(members) and len(placed) == len(members)
    has_places = not any(map(places_short, gang.sets)) if gang.admitted_by_makeway else all_placed
    if gang.admitted_at is None or gang.evicting or not has_places:
        answer = _planned(view, gang, source.uid, subject)
    else:
        wanted = sum(pod_set.count for pod_set in gang.sets)
        assigned = sorted({node for nodes in gang.assignment.values() for node in nodes})
        answer = Answer(
            subject=subject,
            outcome="Fits",
            summary=f"It is admitted, with {len(placed)} of {counted(wanted, 'member')} on nodes.",
            node=min(placed.values(), default=assigned[0] if assigned else ""),
            placements=dict(sorted(placed.items())),
        )
    return answer.noting(*earlier_notes(view, source.key, source.uid))


def explain_submission(view: View, submission: Submission) -> list[Answer]:
    """One answer for each object that makes pods, or for each gang that they join."""
    view = replace(view, cluster=submission.cluster)
    answers = []
    gangs: dict[str, list[Submitted]] = {}
    groups: dict[tuple[str, str], list[Submitted]] = {}
    for submitted in submission.submitted:
        first = submitted.pods[0]
        if workload := first.labels.get(keys.WORKLOAD_LABEL):
            gangs.setdefault(key_of(first.namespace, workload), []).append(submitted)
        elif submitted.group:
            groups.setdefault(submitted.group, []).append(submitted)
        elif len(submitted.pods) > 1:
            answers.append(_for_new_group(view, [submitted]))
        else:
            answers.append(_for_new_pod(view, submitted))
    answers.extend(_for_new_gang(view, key, parts) for key, parts in gangs.items())
    answers.extend(_for_new_group(view, parts) for parts in groups.values())
    notes = list(submission.notes)
    if len(answers) > 1:
        notes.append("Each object of the input is considered as if the others were not created.")
    return [answer.noting(*notes) for answer in answers]


def snapshot_of(view: View, without_uid: str = "") -> Snapshot:
    """What the operator would plan on, less the room that is reserved for one preemptor."""
    reservations = {**recorded_reservations(view.cluster), **admitted_reservations(view.cluster)}
    planned = Snapshot(view.cluster, tuple(reservations.values()), view.now, view.settings)
    reservations |= drain_reservations(planned)
    own = (preemption_owner(without_uid), workload_owner(without_uid))
    others = tuple(
        reservation for owner, reservation in sorted(reservations.items()) if owner not in own
    )
    return Snapshot(view.cluster.fork(), others, view.now, view.settings)


def waiting_gang(view: View, pod: Pod) -> Gang | None:
    """The gang that preempts in this waiting pod's stead, if one does."""
    gang = preemptor_for(view.cluster, pod).gang
    if gang is None or (gang.admitted_by_makeway and keys.WORKLOAD_GATE not in pod.gates):
        return None
    return gang_from(view.cluster, gang.source)  # the preemptor's has only its minimum


def _no_such_pod(view: View, namespace: str, name: str) -> MakewayError:
    homes = sorted(n for n in view.cluster.pod_namespaces() if key_of(n, name) in view.cluster.pods)
    hint = f"; there is one in {homes[0]} (use -n {homes[0]})" if homes else ""
    if view.only_namespace:
        hint = "; Events last about an hour, and two days for makeway's preemptions"
    if cause := stopped_with_its_job(view, namespace, name):
        hint = f"; but {cause}"
    return MakewayError(
        f"there is no pod {name} in namespace {namespace}, and no record of its eviction{hint}"
    )


def _for_placed(view: View, pod: Pod) -> Answer:
    if pod.terminating:
        summary = "It is being deleted, and nothing records that as an eviction."
    elif pod.finished:
        summary = f"It has finished, in phase {pod.phase}."
    else:
        summary = f"It {'runs on' if pod.phase == 'Running' else 'is bound to'} {pod.node}."
    answer = Answer(subject=pod_subject(pod), outcome="Fits", summary=summary, node=pod.node)
    source = workload_of(view.cluster, pod)
    snapshot = Snapshot(view.cluster, now=view.now, settings=view.settings)
    if source and (stuck := stuck_state(snapshot, gang_from(view.cluster, source))):
        answer = answer.noting(f"Its gang {source.name} is stuck: {stuck.message}.")
    return pending_threats(view, pod, answer)


def _for_waiting(view: View, pod: Pod) -> Answer:
    if extra := _at_the_gate(view, pod):
        return extra
    gang = waiting_gang(view, pod)
    if gang is None:
        return _planned(view, pod, pod.uid, pod_subject(pod))
    answer = explain_gang(view, gang)
    members = f"the other members of {answer.subject.kind} {gang.source.name}"
    verb = "Room is made for it" if gang.adapter.open_membership else "It is placed"
    note = f"{verb} with {members}, or not at all."
    node = answer.placements.get(pod.name, answer.node)
    return replace(answer, subject=pod_subject(pod), node=node, notes=(note, *answer.notes))


def _for_new_pod(view: View, submitted: Submitted) -> Answer:
    (pod,), uid, notes = submitted.pods, "", submitted.notes
    if existing := view.cluster.pods.get(pod.key):
        view, uid = replace(view, cluster=view.cluster.fork()), existing.uid
        vacate(view.cluster, existing)
        notes = [*notes, f"Pod {pod.name} exists. This is the answer for one that replaces it."]
    subject = replace(pod_subject(pod), kind=submitted.kind, name=submitted.name)
    return _decided(view, pod, uid, subject).noting(*notes)


def _for_new_group(view: View, parts: list[Submitted]) -> Answer:
    cluster, gang, notes = with_group(view.cluster, parts)
    answer = explain_gang(replace(view, cluster=cluster), gang)
    first, *others = parts
    if first.group:
        notes.insert(0, f"This is the answer for all of {answer.subject}.")
    if not others:
        answer = replace(answer, subject=replace(answer.subject, kind=first.kind, name=first.name))
    return answer.noting(*dict.fromkeys(note for part in parts for note in part.notes), *notes)


def _for_new_gang(view: View, key: str, parts: list[Submitted]) -> Answer:
    source = view.cluster.get(Workload, key)
    if source is None:
        raise MakewayError(
            f"{parts[0].kind} {parts[0].name} has the label {keys.WORKLOAD_LABEL}, "
            f"but Workload {key} is neither in the cluster nor in the input"
        )
    notes = [note for part in parts for note in part.notes]
    if gang_from(view.cluster, source).members:
        notes.append("The Workload has members already. This is the answer for those.")
    else:
        view = replace(view, cluster=view.cluster.fork())
        for pod in (pod for part in parts for pod in part.pods):
            view.cluster.put(replace(pod, gates=tuple({*pod.gates, keys.WORKLOAD_GATE})))
    return explain_gang(view, gang_from(view.cluster, source)).noting(*notes)


def _planned(view: View, waiter: Pod | Gang, uid: str, subject: SubjectRow) -> Answer:
    if view.only_namespace:
        members = waiter.members if isinstance(waiter, Gang) else ()
        return answer_from_events(view, subject, {uid, *(pod.uid for pod in members)})
    records = view.cluster.indexed(Preemption, ("preemptor", uid)).values()
    record = next((record for record in records if record.open), None)
    return from_record(subject, record) if record else _decided(view, waiter, uid, subject)


def _decided(view: View, waiter: Pod | Gang, uid: str, subject: SubjectRow) -> Answer:
    snapshot = snapshot_of(view, uid)
    preemptor = preemptor_of(waiter)
    mode = first_mode(view.cluster, view.settings, preemptor)
    decision = decide(snapshot, preemptor, mode=mode)
    if mode == "Enforce" and worth_a_dry_run(view.cluster, preemptor, decision):
        trial = decide(snapshot, preemptor, mode="DryRun")
        if trial.plan:
            mode, decision = "DryRun", trial
    answer = from_decision(subject, decision, len(preemptor.pods) if preemptor.gang else 0)
    if decision.plan and view.settings.dry_run:
        answer = _as_dry_run(answer, "The operator runs with --dry-run")
    elif decision.plan and mode == "DryRun":
        answer = _as_dry_run(answer, f"Policy {answer.policy} is in mode DryRun")
    # A guard that is only on trial stops the scheduler in the dry run, and not in the cluster.
    on_trial = mode == "DryRun" and Policies(view.cluster, mode).guarding
    if (on_trial and decision.outcome != Outcome.FITS) or decision.blocked_by(
        *_MAKEWAY_STANDS_BACK
    ):
        answer = with_scheduler_victims(snapshot, preemptor, answer)
    if answer.dry_run:
        return answer
    only_dry_run = (
        preemptor.pods
        and not Policies(view.cluster).grants(preemptor.pods)
        and Policies(view.cluster, "DryRun").grants(preemptor.pods)
    )
    if only_dry_run and decision.reasons and not decision.blocked_by(Code.NO_POLICY):
        answer = answer.noting("Only policies in mode DryRun match it. They are counted here.")
    if decision.plan and (held_back := _held_back(view, subject)):
        return held_back.noting(*_would_evict("Once it is its turn", answer))
    if answer.outcome == "Blocked" and view.cluster.paused:
        return answer.noting(*_once_resumed(view, waiter, uid, subject))
    if answer.outcome == "Preempt" and not view.leader:
        where = view.settings.namespace
        return answer.noting(f"No operator leads in namespace {where}, so nothing happens yet.")
    return answer


def _once_resumed(view: View, waiter: Pod | Gang, uid: str, subject: SubjectRow) -> Iterator[str]:
    resumed = replace(view, cluster=view.cluster.fork())
    for key in view.cluster.all(PauseSwitch):
        resumed.cluster.remove(PauseSwitch, key)
    return _would_evict("Once resumed", _decided(resumed, waiter, uid, subject))


def _would_evict(when: str, answer: Answer) -> Iterator[str]:
    if answer.victims and not answer.dry_run:
        names = some(key_of(victim.namespace, victim.name) for victim in answer.victims)
        yield f"{when}, makeway would evict {names}."


def _held_back(view: View, subject: SubjectRow) -> Answer | None:
    """The answer, if the operator has a plan and cannot begin it."""
    full = full_namespaces(view.cluster, view.settings, {})
    if limit := limit_reached(full, subject.namespace):
        return from_decision(subject, limit)
    # Only the operator knows its rate, and which writes were refused. The policies' status tells.
    who = subject.kind, subject.namespace, subject.name
    for policy in view.cluster.all(PreemptionPolicy).values() if view.leader else ():
        for waiter in policy.status.waiters:
            ours = (waiter.kind, waiter.namespace, waiter.name) == who
            if ours and waiter.reason in (Code.LIMIT, Code.WRITE_REFUSED):
                remedy = Code(waiter.reason).remedy
                row = ReasonRow(code=waiter.reason, message=waiter.message, nodes=0, remedy=remedy)
                return replace(from_decision(subject, blocked()), reasons=(row,))
    return None


def _as_dry_run(answer: Answer, cause: str) -> Answer:
    note = f"{cause}: the plan is recorded, and makeway evicts nobody."
    return replace(answer, dry_run=True).noting(note)

"""Makes one gang of the pods that manifests would create."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from makeway.cli.explain.submission import Submitted
from makeway.fit.whatif import vacate
from makeway.model.cluster import Cluster
from makeway.model.gangs.gang import Gang
from makeway.model.meta import Metadata
from makeway.model.owners import owner_of
from makeway.model.pod import Pod, fingerprint
from makeway.model.policies.common import Match
from makeway.model.policies.preemption import PreemptionPolicy, PreemptionPolicySpec, ProtectRule
from makeway.model.selectors import LabelSelector
from makeway.planning.preemption.preemptor import preemptor_for

_MARK = "(explained)"  # no label or policy can have this name, and it sorts before all that can
_GATHERED = 60
"""Seconds by which its pods are backdated: a new group waits a moment for more of them."""


def with_group(cluster: Cluster, parts: Sequence[Submitted]) -> tuple[Cluster, Gang, list[str]]:
    """A fork that has the pods, their gang, and what to tell the user.

    `parts` is one object whose pods run together, or all that name one group.
    """
    world, submitted, notes = cluster.fork(), parts[0], []
    pods = [replace(pod, created=pod.created - _GATHERED) for part in parts for pod in part.pods]
    if existing := list(_replaced_pods(world, parts)):
        notes.append("It has pods already. This is the answer for a gang that replaces them.")
    for pod in existing:
        vacate(world, pod)
    for pod in pods:
        world.put(pod)
    gang = preemptor_for(world, world.pods[pods[0].key]).gang
    if gang is None or not (submitted.group or len(gang.members) == len(pods)):
        rule = ProtectRule(
            match=Match(pod_selector=LabelSelector(match_labels={_MARK: submitted.name})),
            group_by=(_MARK,),
        )
        spec = PreemptionPolicySpec(mode="Enforce", protect=(rule,))
        world.put(PreemptionPolicy(metadata=Metadata(name=_MARK), spec=spec))
        for pod in pods:
            labels = {**pod.labels, _MARK: submitted.name}
            world.put(replace(pod, labels=labels, label_key=fingerprint(labels), groups=()))
        gang = preemptor_for(world, world.pods[pods[0].key]).gang
        if submitted.shared_labels and not submitted.queued:
            notes.append(
                f"Its {len(pods):,} pods are answered for as one gang. Once applied, they are one"
                " only with Kueue, a PodGroup, or a protect rule that has"
                f" `groupBy: [{', '.join(submitted.shared_labels)}]`."
            )
    assert gang is not None
    lowest = min(gang.members, key=lambda pod: (pod.priority, pod.name))
    if any(pod.priority > lowest.priority for pod in gang.members):
        notes.append(
            f"A gang preempts at the priority of its lowest member: {lowest.priority}, that of"
            f" {lowest.name}. Give all its pods one priorityClassName."
        )
    return world, gang, notes


def _replaced_pods(cluster: Cluster, parts: Sequence[Submitted]) -> Iterable[Pod]:
    namespace = parts[0].pods[0].namespace
    if labels := parts[0].shared_labels:
        return cluster.pods_matching(namespace, LabelSelector(match_labels=labels))
    names = {pod.name for part in parts for pod in part.pods}
    owners = {(part.kind, part.name) for part in parts}
    return (
        pod
        for alike in cluster.label_sets(namespace).values()
        for pod in alike.values()
        if pod.name in names
        or ((owner := owner_of(cluster, pod)) and (owner.kind, owner.name) in owners)
    )

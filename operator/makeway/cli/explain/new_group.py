"""Makes one gang of the pods that a LeaderWorkerSet, JobSet or the like would create."""

from msgspec.structs import replace

from makeway.cli.explain.submission import Submitted
from makeway.fit.whatif import vacate
from makeway.model.cluster import Cluster
from makeway.model.gangs.gang import Gang
from makeway.model.meta import Metadata
from makeway.model.pod import fingerprint
from makeway.model.policies.common import Match
from makeway.model.policies.preemption import PreemptionPolicy, PreemptionPolicySpec, ProtectRule
from makeway.model.selectors import LabelSelector
from makeway.planning.preemption.preemptor import preemptor_for

_MARK = "(explained)"  # no label or policy can have this name, and it sorts before all that can
_GATHERED = 60
"""Seconds by which its pods are backdated: a new group waits a moment for more of them."""


def with_group(cluster: Cluster, submitted: Submitted) -> tuple[Cluster, Gang, list[str]]:
    """A fork that has the pods, their gang, and what to tell the user."""
    world, notes = cluster.fork(), []
    pods = [replace(pod, created=pod.created - _GATHERED) for pod in submitted.pods]
    same = LabelSelector(match_labels=submitted.shared_labels)
    if existing := list(world.pods_matching(pods[0].namespace, same)):
        notes.append("It has pods already. This is the answer for a gang that replaces them.")
    for pod in existing:
        vacate(world, pod)
    for pod in pods:
        world.put(pod)
    gang = preemptor_for(world, world.pods[pods[0].key]).gang
    if gang is None or len(gang.members) != len(pods):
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
        notes.append(
            f"Its {len(pods):,} pods are answered for as one gang. Once applied, they are one only"
            " with Kueue, a PodGroup, or a protect rule that has"
            f" `groupBy: [{', '.join(submitted.shared_labels)}]`."
        )
    assert gang is not None
    return world, gang, notes

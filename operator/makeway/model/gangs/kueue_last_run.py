"""What a Workload's pods were like, beyond its templates.

Kueue clears the admission of a stopped Workload, and its pods go. Nothing else then says on which
flavors it ran, or what controllers, admission plugins and webhooks added to its pods.
"""

from collections.abc import Sequence

from makeway.model.gangs.gang import Gang
from makeway.model.kueue import KueueAssignment, KueueTemplate, KueueWorkload
from makeway.model.meta import Shape
from makeway.model.pod import Pod
from makeway.model.podspec import Affinity, PodAffinity, PodAffinityTerm
from makeway.model.selectors import Toleration


class LastRun(Shape, frozen=True, omit_defaults=True):
    """Of one pod set."""

    flavors: tuple[str, ...] = ()
    count: int | None = None
    """If Kueue admitted only a part of it."""
    labels: dict[str, str] = {}
    tolerations: tuple[Toleration, ...] = ()
    affinity: tuple[PodAffinityTerm, ...] = ()
    anti_affinity: tuple[PodAffinityTerm, ...] = ()
    """These two replace the template's."""
    own_volumes: bool = False
    """Whether the pods differ in their volumes, as those of a StatefulSet do."""


def last_runs(gang: Gang) -> dict[str, LastRun]:
    """By pod set, for a Workload that is still admitted."""
    workload = gang.source
    assert isinstance(workload, KueueWorkload)
    assignments = {each.name: each for each in workload.assignments}
    pods = {each.name: (*each.members, *each.former) for each in gang.sets}
    return {
        each.name: _last_run(each.template, each.count, assignments[each.name], pods[each.name])
        for each in workload.spec.pod_sets
        if each.template and each.name in assignments
    }


def _last_run(
    template: KueueTemplate, count: int, assignment: KueueAssignment, pods: Sequence[Pod]
) -> LastRun:
    flavors = tuple(sorted(set(assignment.flavors.values())))
    admitted = None if assignment.count == count else assignment.count
    if not pods:
        return LastRun(flavors=flavors, count=admitted)
    first, asked = pods[0].needs, template.spec.affinity or Affinity()
    selects_by_label = bool(first.affinity or first.anti_affinity or first.spread)
    return LastRun(
        flavors=flavors,
        count=admitted,
        labels={
            key: value
            for key, value in sorted(pods[0].labels.items())
            if selects_by_label and key not in template.metadata.labels
            if all(pod.labels.get(key) == value for pod in pods)
        },
        tolerations=tuple(
            each
            for each in first.tolerations
            if each.toleration_seconds is None and each not in template.spec.tolerations
            if all(each in pod.needs.tolerations for pod in pods)
        ),
        affinity=_unlike(asked.pod_affinity, first.affinity),
        anti_affinity=_unlike(asked.pod_anti_affinity, first.anti_affinity),
        own_volumes=any(pod.needs.volumes != first.volumes for pod in pods),
    )


def _unlike(
    asked: PodAffinity | None, terms: tuple[PodAffinityTerm, ...]
) -> tuple[PodAffinityTerm, ...]:
    """The API server merges `matchLabelKeys` into a pod's terms."""
    return () if asked and asked.required == terms else terms

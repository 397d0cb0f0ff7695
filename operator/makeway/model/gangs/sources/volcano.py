"""Volcano's PodGroup. Its priorityClassName is not read: no admission check stands behind it."""

from collections.abc import Mapping

from makeway.model.gangs.sources.source import UNKNOWN, GroupSource, GroupTerms, terms_of_minimum
from makeway.model.meta import Object, Shape
from makeway.model.podspec import Named, PodManifest

_TASK = "volcano.sh/task-spec"


class VolcanoSpec(Shape, frozen=True):
    min_member: int | None = None
    min_task_member: dict[str, int] = {}
    sub_group_policy: tuple[Named, ...] = ()


class VolcanoPodGroup(Object, frozen=True):
    spec: VolcanoSpec = VolcanoSpec()


class Volcano(GroupSource):
    name = "volcano"
    scheduler = "Volcano"
    api_group = "scheduling.volcano.sh"
    versions = ("v1beta1",)
    shape = VolcanoPodGroup

    def group_of(self, pod: PodManifest) -> str:
        annotations = pod.metadata.annotations
        name = annotations.get("scheduling.k8s.io/group-name")
        return name or annotations.get("scheduling.volcano.sh/group-name", "")

    def terms(
        self, group: str, declared: Object | None, annotations: Mapping[str, str]
    ) -> GroupTerms:
        if not isinstance(declared, VolcanoPodGroup):
            return UNKNOWN
        spec = declared.spec
        nested = bool(spec.sub_group_policy)
        return terms_of_minimum(spec.min_member, spec.min_task_member, nested=nested)

    def set_of(self, labels: Mapping[str, str], annotations: Mapping[str, str]) -> str:
        return annotations.get(_TASK) or labels.get(_TASK, "")

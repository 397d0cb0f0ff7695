"""The PodGroup of the KAI scheduler."""

from collections.abc import Mapping

from makeway.model.gangs.sources.source import UNKNOWN, GroupSource, GroupTerms, terms_of_minimum
from makeway.model.meta import Object, Shape
from makeway.model.podspec import PodManifest


class KaiSubGroup(Shape, frozen=True):
    name: str = ""
    min_member: int = 0
    parent: str = ""


class KaiSpec(Shape, frozen=True):
    min_member: int | None = None
    min_sub_group: int | None = None
    sub_groups: tuple[KaiSubGroup, ...] = ()


class KaiPodGroup(Object, frozen=True):
    spec: KaiSpec = KaiSpec()


class Kai(GroupSource):
    name = "kai"
    scheduler = "KAI"
    api_group = "scheduling.run.ai"
    versions = ("v2alpha2",)
    shape = KaiPodGroup

    def group_of(self, pod: PodManifest) -> str:
        return pod.metadata.annotations.get("pod-group-name", "")

    def terms(
        self, group: str, declared: Object | None, annotations: Mapping[str, str]
    ) -> GroupTerms:
        if not isinstance(declared, KaiPodGroup):
            return UNKNOWN
        spec = declared.spec
        if spec.min_sub_group is not None or any(each.parent for each in spec.sub_groups):
            return UNKNOWN  # its minimum counts subgroups, not pods
        minimums = {each.name: each.min_member for each in spec.sub_groups}
        return terms_of_minimum(spec.min_member, minimums)

    def set_of(self, labels: Mapping[str, str], annotations: Mapping[str, str]) -> str:
        return labels.get("kai.scheduler/subgroup-name", "")

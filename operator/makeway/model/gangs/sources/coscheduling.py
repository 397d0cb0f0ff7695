"""The PodGroup of the coscheduling plugin in kubernetes-sigs/scheduler-plugins."""

from collections.abc import Mapping

from makeway.model.gangs.sources.source import UNKNOWN, GroupSource, GroupTerms, terms_of_minimum
from makeway.model.meta import Object, Shape
from makeway.model.podspec import PodManifest


class CoschedulingSpec(Shape, frozen=True):
    min_member: int | None = None


class CoschedulingPodGroup(Object, frozen=True):
    spec: CoschedulingSpec = CoschedulingSpec()


class Coscheduling(GroupSource):
    name = "coscheduling"
    api_group = "scheduling.x-k8s.io"
    versions = ("v1alpha1",)
    shape = CoschedulingPodGroup

    def group_of(self, pod: PodManifest) -> str:
        return pod.metadata.labels.get("scheduling.x-k8s.io/pod-group", "")

    def terms(
        self, group: str, declared: Object | None, annotations: Mapping[str, str]
    ) -> GroupTerms:
        if not isinstance(declared, CoschedulingPodGroup):
            return UNKNOWN
        return terms_of_minimum(declared.spec.min_member, {})

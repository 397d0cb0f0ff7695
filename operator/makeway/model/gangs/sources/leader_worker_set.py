"""One group of a LeaderWorkerSet: a leader and its workers. The pods say all that is needed."""

from collections.abc import Mapping

from makeway.model.gangs.sources.source import UNKNOWN, GroupSource, GroupTerms
from makeway.model.meta import Object
from makeway.model.podspec import PodManifest

_NAME = "leaderworkerset.sigs.k8s.io/name"
_INDEX = "leaderworkerset.sigs.k8s.io/group-index"
_KEY = "leaderworkerset.sigs.k8s.io/group-key"
_SIZE = "leaderworkerset.sigs.k8s.io/size"
_MOST_DIGITS = 9


class LeaderWorkerSets(GroupSource):
    name = "leaderworkerset"
    kind = "LeaderWorkerSetGroup"
    api_group = "leaderworkerset.x-k8s.io"
    versions = ("v1",)

    def group_of(self, pod: PodManifest) -> str:
        labels = pod.metadata.labels
        if _INDEX in labels and _NAME in labels:
            return f"{labels[_NAME]}-{labels[_INDEX]}"
        return labels.get(_KEY, "")

    def terms(
        self, group: str, declared: Object | None, annotations: Mapping[str, str]
    ) -> GroupTerms:
        size = annotations.get(_SIZE, "")
        if not (size.isascii() and size.isdecimal() and len(size) <= _MOST_DIGITS):
            return UNKNOWN
        return GroupTerms(gang=int(size) != 1, minimum=int(size), first_pod_leads=True)

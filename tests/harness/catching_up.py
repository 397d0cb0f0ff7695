"""Tells when an operator has looked at all that is in the cluster, and finished reacting to it."""

from makeway.model import keys
from tests.harness.builders import in_parallel

_METADATA_ONLY = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
_VERSION, _OBJECTS = "makeway_cache_resource_version", "makeway_cache_objects"


class CatchingUp:
    """Call it until it is true: the leader's cache has every change so far, and no work is due.

    Work that is set for later, such as the end of a notice, does not count.
    """

    def __init__(self, api, operators):
        self._api = api
        self._operators = operators
        self._seen = set()
        self._queues = []

    def __call__(self):
        return self.has_seen_all() and bool(self._queues) and not any(self._queues)

    def has_seen_all(self):
        """The cache alone, for when a test keeps the operator busy."""
        leader = next((each for each in self._operators if each.metric("makeway_leader")), None)
        if leader is None:
            return False
        watched = {kind for kind, at in _by_kind(leader.samples(), _VERSION).items() if at}
        behind = sorted(watched - self._seen)
        lists = in_parallel(self._list, behind)
        samples = leader.samples()
        versions, counts = _by_kind(samples, _VERSION), _by_kind(samples, _OBJECTS)
        for kind, listed in zip(behind, lists, strict=True):
            # A deletion leaves no version in a list, so it shows only in the count.
            if versions[kind] >= max(listed, default=0) and counts[kind] <= len(listed):
                self._seen.add(kind)
        self._queues = [s.value for s in samples if s.name == "makeway_queue_unfinished"]
        return watched <= self._seen

    def _list(self, kind):
        """The resource version of each object."""
        path = self._api.collection(*kind)
        only = f"metadata.name={keys.PAUSE_CONFIG_MAP}" if kind[1] == "configmaps" else None
        answer = path and self._api.request(
            "GET", path, headers={"Accept": _METADATA_ONLY}, fieldSelector=only
        )
        if not path or answer.status_code == 404:  # its CRD has just been removed
            return []
        answer.raise_for_status()
        return [int(item["metadata"]["resourceVersion"]) for item in answer.json()["items"] or ()]


def _by_kind(samples, name):
    return {(s.labels["group"], s.labels["resource"]): s.value for s in samples if s.name == name}

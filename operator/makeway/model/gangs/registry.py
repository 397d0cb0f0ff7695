"""Every source of gangs, and the questions that are put to all of them."""

from collections.abc import Iterator

from makeway.model.cluster import Cluster
from makeway.model.gangs.gang import Gang, GangAdapter, NamedGroup
from makeway.model.gangs.groups import GroupByAdapter, SourceAdapter
from makeway.model.gangs.kueue import KueueAdapter
from makeway.model.gangs.sources import SOURCES
from makeway.model.gangs.workload import WorkloadAdapter
from makeway.model.meta import Object
from makeway.model.pod import Pod

_ADMITTING: tuple[GangAdapter, ...] = (WorkloadAdapter(), KueueAdapter())


def _all_adapters() -> tuple[GangAdapter, ...]:
    adapters = list(_ADMITTING)
    for source in SOURCES:
        adapters.append(SourceAdapter(source, adapters))
    return (*adapters, GroupByAdapter(adapters))


ADAPTERS = _all_adapters()
"""If several claim a pod, the first has it."""

ADAPTER_NAMED = {adapter.name: adapter for adapter in ADAPTERS}
_ADAPTER_OF = {adapter.kind: adapter for adapter in ADAPTERS if adapter.kind is not NamedGroup}
GANG_KINDS = tuple(_ADAPTER_OF)
"""The API objects that declare gangs."""


def adapter_of(source: Object) -> GangAdapter:
    if isinstance(source, NamedGroup):
        return ADAPTER_NAMED[source.adapter_name]
    return _ADAPTER_OF[type(source)]


def gang_from(cluster: Cluster, source: Object) -> Gang:
    """The gang that an object declares, with its members as the cluster has them now."""
    return adapter_of(source).gang(cluster, source)


def current_gang(cluster: Cluster, source: Object) -> Gang | None:
    """Like `gang_from`, for the latest version of that very object. None if it has gone."""
    latest = adapter_of(source).get(cluster, source.key)
    return gang_from(cluster, latest) if latest and latest.uid == source.uid else None


def workload_of(cluster: Cluster, pod: Pod) -> Object | None:
    """The object whose gang a pod says it belongs to. Cheap: it does not list members."""
    for adapter in ADAPTERS if pod.groups or cluster.group_rules else _ADMITTING:
        if source := adapter.source_of(cluster, pod):
            return source
    return None


def in_unreadable_gang(cluster: Cluster, pod: Pod) -> bool:
    """Whether it may belong to a Workload of which no version could be decoded."""
    return any(
        _ADAPTER_OF[kind].may_claim(pod, key)
        for kind, key in cluster.unreadable
        if kind in _ADAPTER_OF and cluster.get(kind, key) is None
    )


def stopping_gangs(cluster: Cluster) -> Iterator[Gang]:
    """Those that have been told to stop, and are still admitted."""
    return (each.gang(cluster, source) for each in ADAPTERS for source in each.stopping(cluster))

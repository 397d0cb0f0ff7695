"""Where the hold's taint would cost a gang its work."""

from collections.abc import Iterator

from makeway.model.cluster import Cluster
from makeway.model.gangs.registry import ADAPTERS, adapter_of
from makeway.model.meta import Object
from makeway.model.reservations import hold_taint
from makeway.model.selectors import Taint
from makeway.model.settings import Settings

_OF_OTHERS = [adapter for adapter in ADAPTERS if not adapter.admitted_by_makeway]


def any_hold(settings: Settings) -> Taint:
    """A hold with a value that no toleration given out by makeway has."""
    return hold_taint(settings.hold_taint_key, "*")


def assigned_by_others(cluster: Cluster, name: str) -> Iterator[Object]:
    """The gangs that another controller has assigned to the node."""
    if node := cluster.nodes.get(name):
        for adapter in _OF_OTHERS:
            yield from adapter.assigned_to(cluster, node)


def may_taint(cluster: Cluster, node: str, settings: Settings) -> bool:
    return not any(
        adapter_of(source).fails_under(cluster, source, any_hold(settings), node)
        for source in assigned_by_others(cluster, node)
    )

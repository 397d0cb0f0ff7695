"""Requests against allocatable: CPU, memory, storage, device-plugin resources and pod slots."""

from collections.abc import Iterable, Set

from makeway.fit.obstacle import Obstacle
from makeway.model.cluster import NodeState
from makeway.model.node import Node
from makeway.model.reasons import Code, Reason

Requests = Iterable[tuple[str, int]]


def beyond_allocatable(requests: Requests, node: Node) -> Reason | None:
    """A request that even the empty node could not meet."""
    allocatable = node.allocatable
    for resource, amount in requests:
        if amount > allocatable.get(resource, 0):
            return Reason(Code.INSUFFICIENT, resource)
    return None


def has_room(requests: Requests, state: NodeState) -> bool:
    free = state.free
    for resource, amount in requests:  # noqa: SIM110 (a generator would double the cost)
        if amount > free.get(resource, 0):
            return False
    return True


def shortages(requests: Requests, state: NodeState, gone: Set[str]) -> list[Obstacle]:
    """One obstacle for each resource that is still short once those pods have gone."""
    free = state.free
    found = []
    for resource, amount in requests:
        need = amount - free.get(resource, 0)
        if need <= 0:
            continue
        freeable = _holders(state, resource)
        if gone and (leaving := freeable.keys() & gone):
            freeable = freeable.copy()
            for key in leaving:
                need -= freeable.pop(key)
        if need > 0:
            found.append(Obstacle(Reason(Code.INSUFFICIENT, resource), need, freeable))
    return found


def _holders(state: NodeState, resource: str) -> dict[str, int]:
    """How much of the resource each pod holds. Kept with the state: never change it."""
    known = state.derived(_holders_by_resource)
    holders = known.get(resource)
    if holders is None:
        holders = known[resource] = {
            key: amount
            for key, pod in state.pods.items()
            if (amount := pod.needs.requests.get(resource))
        }
    return holders


def _holders_by_resource(state: NodeState) -> dict[str, dict[str, int]]:
    return {}

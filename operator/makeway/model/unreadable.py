"""What an object that cannot be decoded may concern, from the few fields that say so."""

import msgspec

from makeway.model.decoding import decoder
from makeway.model.meta import Shape
from makeway.model.selectors import NodeSelector


class Scope(Shape, frozen=True):
    node: str = ""
    """The node of a pod, a slice or a VolumeAttachment."""
    node_selector: NodeSelector | None = None
    """The nodes that a slice reaches."""
    pools: tuple[tuple[str, str], ...] = ()
    """Each driver and pool that it publishes, holds or taints. An empty name stands for any."""
    extended_resource: str = ""
    """The one that a DeviceClass backs."""


class _PoolName(Shape, frozen=True):
    name: str = ""


class _PoolReference(Shape, frozen=True):
    driver: str = ""
    pool: str = ""


class _ScopeSpec(Shape, frozen=True):
    node_name: str = ""
    node_selector: NodeSelector | None = None
    driver: str = ""
    pool: _PoolName = _PoolName()
    device_selector: _PoolReference = _PoolReference()
    extended_resource_name: str = ""


class _ScopeResults(Shape, frozen=True):
    results: tuple[_PoolReference, ...] = ()


class _ScopeAllocation(Shape, frozen=True):
    devices: _ScopeResults = _ScopeResults()


class _ScopeStatus(Shape, frozen=True):
    allocation: _ScopeAllocation = _ScopeAllocation()


class _ScopeFields(Shape, frozen=True):
    spec: _ScopeSpec = _ScopeSpec()
    status: _ScopeStatus = _ScopeStatus()


def scope_of(kind_name: str, data: bytes | msgspec.Raw) -> Scope | None:
    """None if not even that can be read."""
    try:
        fields = decoder(_ScopeFields)(data)
    except msgspec.DecodeError:
        return None
    spec = fields.spec
    match kind_name:
        case "ResourceSlice":
            return Scope(spec.node_name, spec.node_selector, ((spec.driver, spec.pool.name),))
        case "ResourceClaim":
            held = {(each.driver, each.pool) for each in fields.status.allocation.devices.results}
            return Scope(pools=tuple(sorted(held)))
        case "DeviceTaintRule":
            return Scope(pools=((spec.device_selector.driver, spec.device_selector.pool),))
    return Scope(node=spec.node_name, extended_resource=spec.extended_resource_name)

"""The objects of Dynamic Resource Allocation (resource.k8s.io), from Kubernetes 1.34 on.

Drivers' opaque configuration is never decoded: it has no bearing on fit, and may hold secrets.
`unknown_fields` is not Kubernetes' field. It names the keys that this makeway does not know.
"""

from collections.abc import Hashable, Iterator

import msgspec

from makeway.model.meta import ClosedShape, Object, Shape, key_of
from makeway.model.selectors import NodeSelector, NodeSelectorTerm, Requirement, Taint, Toleration
from makeway.model.units import Quantity, parse_quantity

EXTENDED_CLAIM = "resource.kubernetes.io/extended-resource-claim"
"""The annotation on a claim that the scheduler made for a pod's extended resources."""


def _check(*quantities: Quantity | None) -> None:
    """Fail the decoding of an object that would otherwise fail a plan."""
    for quantity in quantities:
        if quantity is not None:
            parse_quantity(quantity)


class DeviceTaint(Taint, frozen=True, forbid_unknown_fields=True):
    pass


class DeviceToleration(Toleration, frozen=True, forbid_unknown_fields=True):
    pass


class DeviceNodeRequirement(Requirement, frozen=True, forbid_unknown_fields=True):
    pass


class DeviceNodeTerm(NodeSelectorTerm, frozen=True, forbid_unknown_fields=True):
    match_expressions: tuple[DeviceNodeRequirement, ...] = ()
    match_fields: tuple[DeviceNodeRequirement, ...] = ()


class DeviceNodeSelector(NodeSelector, frozen=True, forbid_unknown_fields=True):
    node_selector_terms: tuple[DeviceNodeTerm, ...] = ()


class Attribute(ClosedShape, frozen=True, gc=False):
    """One value is set, or none if it is of a type that is not known."""

    integer: int | None = msgspec.field(default=None, name="int")
    boolean: bool | None = msgspec.field(default=None, name="bool")
    string: str | None = None
    version: str | None = None
    ints: tuple[int, ...] | None = None
    bools: tuple[bool, ...] | None = None
    strings: tuple[str, ...] | None = None
    versions: tuple[str, ...] | None = None
    unknown_fields: tuple[str, ...] = ()

    @property
    def unmodelled(self) -> str:
        """What keeps its value from being known, if anything does."""
        if self.unknown_fields:
            return f"field {self.unknown_fields[0]} of a device attribute"
        return "a device attribute of an unknown type" if self == _NO_VALUE else ""


_NO_VALUE = Attribute()


class ValidRange(ClosedShape, frozen=True):
    min: Quantity = 0
    max: Quantity | None = None
    step: Quantity | None = None

    def __post_init__(self) -> None:
        _check(self.min, self.max, self.step)


class RequestPolicy(ClosedShape, frozen=True):
    default: Quantity | None = None
    valid_values: tuple[Quantity, ...] = ()
    valid_range: ValidRange | None = None

    def __post_init__(self) -> None:
        _check(self.default, *self.valid_values)


class Amount(ClosedShape, frozen=True, gc=False):
    """A capacity of a device, or a counter."""

    value: Quantity
    request_policy: RequestPolicy | None = None

    def __post_init__(self) -> None:
        parse_quantity(self.value)


class CounterSet(ClosedShape, frozen=True):
    name: str
    counters: dict[str, Amount] = {}


class CounterUse(ClosedShape, frozen=True):
    counter_set: str
    counters: dict[str, Amount] = {}
    compatibility_groups: tuple[str, ...] = ()


class Device(ClosedShape, frozen=True, gc=False):
    name: str
    attributes: dict[str, Attribute] = {}
    capacity: dict[str, Amount] = {}
    consumes_counters: tuple[CounterUse, ...] = ()
    allow_multiple_allocations: bool = False
    taints: tuple[DeviceTaint, ...] = ()
    node_name: str = ""
    node_selector: DeviceNodeSelector | None = None
    all_nodes: bool = False
    binds_to_node: bool = False
    binding_conditions: tuple[str, ...] = ()
    binding_failure_conditions: tuple[str, ...] = ()
    node_allocatable_resources: dict[str, Shape] | None = None
    node_allocatable_resource_mappings: dict[str, Shape] | None = None
    """The name of `node_allocatable_resources` in 1.36."""
    unknown_fields: tuple[str, ...] = ()

    @property
    def takes_node_resources(self) -> bool:
        return bool(self.node_allocatable_resources or self.node_allocatable_resource_mappings)


class ResourcePool(ClosedShape, frozen=True):
    name: str
    generation: int = 0
    resource_slice_count: int = 1


class SliceSpec(ClosedShape, frozen=True):
    driver: str
    pool: ResourcePool
    node_name: str = ""
    node_selector: DeviceNodeSelector | None = None
    all_nodes: bool = False
    per_device_node_selection: bool = False
    devices: tuple[Device, ...] = ()
    shared_counters: tuple[CounterSet, ...] = ()
    partition_type_attribute: str = ""
    skip_node_operations: tuple[str, ...] = ()
    unknown_fields: tuple[str, ...] = ()


class ResourceSlice(Object, frozen=True):
    spec: SliceSpec

    @property
    def pool(self) -> tuple[str, str]:
        return self.spec.driver, self.spec.pool.name

    def index_keys(self) -> Iterator[Hashable]:
        yield ("pool", *self.pool)
        yield ("node", self.spec.node_name)


class Cel(ClosedShape, frozen=True):
    expression: str


class DeviceSelector(ClosedShape, frozen=True):
    cel: Cel | None = None


class CapacityRequests(ClosedShape, frozen=True):
    requests: dict[str, Quantity] = {}

    def __post_init__(self) -> None:
        _check(*self.requests.values())


class ExactRequest(ClosedShape, frozen=True):
    """The `exactly` of a request, or one of its alternatives, which has a name."""

    device_class_name: str
    name: str = ""
    selectors: tuple[DeviceSelector, ...] = ()
    allocation_mode: str = "ExactCount"
    count: int = 1
    admin_access: bool = False
    tolerations: tuple[DeviceToleration, ...] = ()
    capacity: CapacityRequests | None = None
    derived_attributes: tuple[Shape, ...] = ()


class DeviceRequest(ClosedShape, frozen=True):
    name: str
    exactly: ExactRequest | None = None
    first_available: tuple[ExactRequest, ...] = ()


class DeviceConstraint(ClosedShape, frozen=True):
    requests: tuple[str, ...] = ()
    match_attribute: str = ""
    distinct_attribute: str = ""


class DeviceClaim(ClosedShape, frozen=True):
    requests: tuple[DeviceRequest, ...] = ()
    constraints: tuple[DeviceConstraint, ...] = ()
    config: tuple[Shape, ...] = ()


class ClaimSpec(ClosedShape, frozen=True):
    devices: DeviceClaim = DeviceClaim()
    unknown_fields: tuple[str, ...] = ()


class AllocatedDevice(Shape, frozen=True, gc=False):
    request: str
    driver: str
    pool: str
    device: str
    admin_access: bool = False
    share_id: str | None = msgspec.field(default=None, name="shareID")
    consumed_capacity: dict[str, Quantity] | None = None
    binding_conditions: tuple[str, ...] = ()
    binding_failure_conditions: tuple[str, ...] = ()
    skip_node_operations: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.consumed_capacity:
            _check(*self.consumed_capacity.values())


class AllocatedDevices(Shape, frozen=True):
    results: tuple[AllocatedDevice, ...] = ()


class Allocation(Shape, frozen=True):
    devices: AllocatedDevices = AllocatedDevices()
    node_selector: NodeSelector | None = None


class Consumer(Shape, frozen=True, gc=False):
    resource: str
    name: str
    uid: str
    api_group: str = ""

    @property
    def is_pod(self) -> bool:
        return self.resource == "pods" and not self.api_group

    @property
    def is_pod_group(self) -> bool:
        return (self.api_group, self.resource) == ("scheduling.k8s.io", "podgroups")


class DeviceCondition(Shape, frozen=True, gc=False):
    type: str = ""
    status: str = ""


class DeviceStatus(Shape, frozen=True, gc=False):
    driver: str = ""
    pool: str = ""
    device: str = ""
    conditions: tuple[DeviceCondition, ...] = ()


class ClaimStatus(Shape, frozen=True):
    allocation: Allocation | None = None
    reserved_for: tuple[Consumer, ...] = ()
    devices: tuple[DeviceStatus, ...] = ()


class ResourceClaim(Object, frozen=True):
    spec: ClaimSpec = ClaimSpec()
    status: ClaimStatus = ClaimStatus()

    @property
    def devices(self) -> tuple[AllocatedDevice, ...]:
        allocation = self.status.allocation
        return allocation.devices.results if allocation else ()

    @property
    def binding_failure(self) -> str:
        """A binding failure condition that the driver reports for one of its devices."""
        for status in self.status.devices:
            true = {each.type for each in status.conditions if each.status == "True"}
            for result in self.devices if true else ():
                same = (result.driver, result.pool) == (status.driver, status.pool)
                failed = true.intersection(result.binding_failure_conditions)
                if failed and same and result.device == status.device:
                    return min(failed)
        return ""

    @property
    def pools(self) -> set[tuple[str, str]]:
        return {(device.driver, device.pool) for device in self.devices}

    def index_keys(self) -> Iterator[Hashable]:
        for pool in self.pools:
            yield ("pool", *pool)
        for consumer in self.status.reserved_for:
            if consumer.is_pod:
                yield ("consumer", key_of(self.namespace, consumer.name))
        if EXTENDED_CLAIM in self.metadata.annotations:
            yield "extended"


class ClaimTemplateSpec(Shape, frozen=True):
    spec: ClaimSpec = ClaimSpec()


class ResourceClaimTemplate(Object, frozen=True):
    spec: ClaimTemplateSpec = ClaimTemplateSpec()


class ClassSpec(ClosedShape, frozen=True):
    selectors: tuple[DeviceSelector, ...] = ()
    extended_resource_name: str = ""
    config: tuple[Shape, ...] = ()
    unknown_fields: tuple[str, ...] = ()


class DeviceClass(Object, frozen=True):
    spec: ClassSpec = ClassSpec()

    def index_keys(self) -> Iterator[Hashable]:
        if self.spec.extended_resource_name:
            yield "extended"
            yield ("extended", self.spec.extended_resource_name)


class TaintSelector(ClosedShape, frozen=True):
    """Kubernetes 1.35 dropped the class and the CEL selectors."""

    driver: str | None = None
    pool: str | None = None
    device: str | None = None
    device_class_name: str | None = None
    selectors: tuple[DeviceSelector, ...] = ()


class TaintRuleSpec(ClosedShape, frozen=True):
    taint: DeviceTaint
    device_selector: TaintSelector | None = None
    unknown_fields: tuple[str, ...] = ()


class DeviceTaintRule(Object, frozen=True):
    spec: TaintRuleSpec

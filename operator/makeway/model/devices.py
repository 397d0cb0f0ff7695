"""The objects of Dynamic Resource Allocation (resource.k8s.io)."""

from collections.abc import Hashable, Iterator

from makeway.model.meta import Object, Shape


class Pool(Shape, frozen=True):
    name: str
    generation: int = 0
    resource_slice_count: int = 1


class SliceSpec(Shape, frozen=True):
    driver: str
    pool: Pool
    node_name: str = ""


class ResourceSlice(Object, frozen=True):
    spec: SliceSpec

    @property
    def pool(self) -> tuple[str, str]:
        return self.spec.driver, self.spec.pool.name

    def index_keys(self) -> Iterator[Hashable]:
        yield ("pool", *self.pool)
        yield ("node", self.spec.node_name)


class AllocatedDevice(Shape, frozen=True):
    request: str
    driver: str
    pool: str
    device: str
    admin_access: bool = False


class AllocatedDevices(Shape, frozen=True):
    results: tuple[AllocatedDevice, ...] = ()


class Allocation(Shape, frozen=True):
    devices: AllocatedDevices = AllocatedDevices()


class Consumer(Shape, frozen=True):
    resource: str
    name: str
    uid: str
    api_group: str = ""


class ClaimStatus(Shape, frozen=True):
    allocation: Allocation | None = None
    reserved_for: tuple[Consumer, ...] = ()


class ResourceClaim(Object, frozen=True):
    status: ClaimStatus = ClaimStatus()

    @property
    def devices(self) -> tuple[AllocatedDevice, ...]:
        allocation = self.status.allocation
        return allocation.devices.results if allocation else ()

    @property
    def pools(self) -> set[tuple[str, str]]:
        return {(device.driver, device.pool) for device in self.devices}

    def index_keys(self) -> Iterator[Hashable]:
        for pool in self.pools:
            yield ("pool", *pool)


class ResourceClaimTemplate(Object, frozen=True):
    pass


class DeviceClass(Object, frozen=True):
    pass


class DeviceTaintRule(Object, frozen=True):
    pass

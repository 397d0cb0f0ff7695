"""What each change in the cache means for preemptors that wait."""

from collections.abc import Iterator

from makeway.controllers.preemption.hold_taints import changed_beyond_hold
from makeway.controllers.preemption.unschedulable_queue import ANY_PRIORITY, ANYWHERE, Topic
from makeway.model import devices, volumes
from makeway.model.cluster import Cluster
from makeway.model.core import Namespace, PauseSwitch, PodDisruptionBudget
from makeway.model.deployments import Deployment
from makeway.model.gangs.registry import GANG_KINDS
from makeway.model.meta import Object, Stored
from makeway.model.node import Node
from makeway.model.owners import ReplicaSet, Service
from makeway.model.pod import Pod
from makeway.model.policies.preemption import PreemptionPolicy
from makeway.model.preemption import Preemption
from makeway.model.preemption_storage import FinishedPreemption
from makeway.model.quotas import ResourceQuota

Hint = tuple[Topic, str, int]

_BY_KIND: dict[type[Stored], Topic] = {
    PauseSwitch: Topic.EVERYTHING,
    PodDisruptionBudget: Topic.BUDGETS,
    Deployment: Topic.OWNERS,
    ReplicaSet: Topic.OWNERS,
    Service: Topic.OWNERS,
    ResourceQuota: Topic.OWNERS,
    devices.DeviceClass: Topic.DEVICES,
    devices.DeviceTaintRule: Topic.DEVICES,
    devices.ResourceClaimTemplate: Topic.CLAIMS,
    volumes.PersistentVolumeClaim: Topic.VOLUMES,
    volumes.PersistentVolume: Topic.VOLUMES,
    volumes.StorageClass: Topic.VOLUMES,
    volumes.CSINode: Topic.VOLUMES,
    volumes.CSIDriver: Topic.VOLUMES,
    volumes.VolumeAttachment: Topic.VOLUMES,
}
WATCHED: tuple[type[Stored], ...] = (
    *_BY_KIND,
    Pod,
    Node,
    Namespace,
    PreemptionPolicy,
    Preemption,
    *GANG_KINDS,
    devices.ResourceSlice,
    devices.ResourceClaim,
)


def hints_for(
    cluster: Cluster, old: Stored | None, new: Stored | None, hold_key: str
) -> Iterator[Hint]:
    obj = new or old
    assert obj is not None
    if isinstance(obj, Pod):
        yield from _of_pod(old if isinstance(old, Pod) else None, obj, exists=new is not None)
    elif isinstance(obj, Node):
        if changed_beyond_hold(old, new, hold_key):
            yield Topic.NODES, obj.name, ANY_PRIORITY
    elif isinstance(obj, devices.ResourceSlice):
        yield Topic.DEVICES, obj.spec.node_name, ANY_PRIORITY
    elif isinstance(obj, devices.ResourceClaim):
        yield Topic.CLAIMS, ANYWHERE, ANY_PRIORITY
        if isinstance(old, devices.ResourceClaim):
            yield from _of_claim(cluster, old, obj if new else None)
    elif topic := _topic(old, new, obj):
        yield topic, ANYWHERE, ANY_PRIORITY


def _topic(old: Stored | None, new: Stored | None, obj: Stored) -> Topic | None:
    if isinstance(obj, FinishedPreemption):
        return Topic.TRIES
    if isinstance(obj, Preemption):
        return Topic.TRIES if not (new and obj.open) else None
    both = isinstance(old, Object) and isinstance(new, Object) and (old.metadata, new.metadata)
    if isinstance(obj, PreemptionPolicy):
        return None if both and both[0].generation == both[1].generation else Topic.EVERYTHING
    if isinstance(obj, Namespace):
        return Topic.EVERYTHING if both and both[0].labels != both[1].labels else None
    if isinstance(obj, GANG_KINDS):
        return Topic.WORKLOADS if old else None
    return _BY_KIND[type(obj)]


def _of_pod(old: Pod | None, pod: Pod, *, exists: bool) -> Iterator[Hint]:
    still_promised = (pod.node, pod.nominated_node) if exists else ()
    if old and old.nominated_node and old.nominated_node not in still_promised:
        yield Topic.DEPARTURES, old.nominated_node, pod.priority
    if not pod.node:
        return
    if old is None or not old.node:
        yield Topic.ARRIVALS, pod.node, ANY_PRIORITY
    elif old.occupies:
        leaves = not exists or pod.finished or pod.terminating != old.terminating
        if leaves or pod.needs.requests != old.needs.requests:
            yield Topic.DEPARTURES, pod.node, pod.priority
        elif pod.label_key != old.label_key:
            yield Topic.LABELS, pod.node, ANY_PRIORITY
        elif pod.ready != old.ready:
            yield Topic.BUDGETS, pod.node, ANY_PRIORITY


def _of_claim(
    cluster: Cluster, old: devices.ResourceClaim, new: devices.ResourceClaim | None
) -> Iterator[Hint]:
    """A claim that loses a pod follows that pod's departure. Any other loss is news."""
    kept = set(new.status.reserved_for) if new else set()
    lost = [consumer for consumer in old.status.reserved_for if consumer not in kept]
    unreserved_and_freed = not old.status.reserved_for and not (new and new.devices)
    if unreserved_and_freed or any(consumer.resource != "pods" for consumer in lost):
        for pool in old.pools:
            for found in cluster.indexed(devices.ResourceSlice, ("pool", *pool)).values():
                yield Topic.DEVICES, found.spec.node_name, ANY_PRIORITY

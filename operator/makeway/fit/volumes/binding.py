"""Which nodes a pod's claims allow: where bound volumes are, and where unbound ones can be had."""

from collections import Counter
from collections.abc import Mapping
from fractions import Fraction

import msgspec

from makeway.fit.filter import Filter
from makeway.fit.obstacle import Refused
from makeway.fit.volumes.claims import claims_of, named_claims, unavailable
from makeway.fit.volumes.in_tree import in_tree_disk
from makeway.model.cluster import Cluster
from makeway.model.node import Node
from makeway.model.pod import Pod
from makeway.model.reasons import Code, Reason
from makeway.model.units import Quantity, parse_quantity
from makeway.model.volumes import (
    SELECTED_NODE,
    ClaimReference,
    CSIDriver,
    CSINode,
    PersistentVolume,
    PersistentVolumeClaim,
    StorageClass,
)

_ZONE, _REGION = "topology.kubernetes.io/zone", "topology.kubernetes.io/region"
_CURRENT_LABEL = {
    _ZONE: _ZONE,
    _REGION: _REGION,
    "failure-domain.beta.kubernetes.io/zone": _ZONE,
    "failure-domain.beta.kubernetes.io/region": _REGION,
}


class VolumeBinding(Filter):
    def __init__(self, cluster: Cluster, pod: Pod, claims: list[PersistentVolumeClaim]) -> None:
        named = named_claims(pod)
        self._bound = [_Bound(cluster, c, c.name in named) for c in claims if c.bound]
        of_class = Counter(claim.storage_class for claim in claims if not claim.bound)
        self._unbound = [
            _Unbound(cluster, claim, alone=of_class[claim.storage_class] == 1)
            for claim in claims
            if not claim.bound
        ]

    def excluded(self, node: Node) -> Reason | None:
        for claim in (*self._bound, *self._unbound):
            if reason := claim.excluded(node):
                return reason
        return None


class _Bound(Filter):
    def __init__(self, cluster: Cluster, claim: PersistentVolumeClaim, zonal: bool) -> None:
        volume = cluster.get(PersistentVolume, claim.spec.volume_name)
        if volume is None:
            raise unavailable(claim.name, "is bound to a volume that does not exist")
        self._cluster = cluster
        self._name = claim.name
        self._volume = volume
        self._zones = _zones(volume) if zonal else {}

    def excluded(self, node: Node) -> Reason | None:
        if _translated(self._cluster, self._volume, node):
            return Reason(Code.UNMODELLED, f"the in-tree volume of claim {self._name}")
        if self._volume.reaches(node.labels) and _in_zones(self._zones, node.labels):
            return None
        return Reason(Code.VOLUME_AFFINITY, self._name)


def _translated(cluster: Cluster, volume: PersistentVolume, node: Node) -> bool:
    """Whether the scheduler first rewrites the volume's topology, in a way of its cloud's own."""
    disk = in_tree_disk(volume.spec)
    csi_node = disk and cluster.get(CSINode, node.name)
    return bool(disk and csi_node and csi_node.migrated(disk[0]))


def _zones(volume: PersistentVolume) -> dict[str, list[str]]:
    """The values that each zone or region label allows. A malformed label allows all."""
    labels = volume.metadata.labels
    listed = {key: labels[key].split("__") for key in _CURRENT_LABEL if key in labels}
    return {key: values for key, values in listed.items() if all(values)}


def _in_zones(zones: dict[str, list[str]], labels: Mapping[str, str]) -> bool:
    if not zones or not any(key in labels for key in _CURRENT_LABEL):
        return True
    return all(
        labels.get(key, labels.get(_CURRENT_LABEL[key])) in values for key, values in zones.items()
    )


class _Unbound(Filter):
    """A claim that waits for its first consumer: it takes an existing volume, or else a new one."""

    def __init__(self, cluster: Cluster, claim: PersistentVolumeClaim, *, alone: bool) -> None:
        storage_class = cluster.get(StorageClass, claim.storage_class)
        waits = storage_class and storage_class.volume_binding_mode == "WaitForFirstConsumer"
        if storage_class is None or not waits or claim.spec.volume_name:
            raise unavailable(claim.name, "is not bound yet")
        driver = cluster.get(CSIDriver, storage_class.provisioner)
        self._cluster = cluster
        self._claim = claim
        self._class = storage_class
        self._alone = alone
        self._capacity_tracked = bool(driver and driver.spec.storage_capacity)
        self._volumes = [] if claim.selected_node is not None else _matching(cluster, claim)

    def volume_on(self, node: Node) -> PersistentVolume | None:
        return next((volume for volume in self._volumes if volume.reaches(node.labels)), None)

    def excluded(self, node: Node) -> Reason | None:
        name = self._claim.name
        if self._claim.selected_node not in (None, node.name):
            return Reason(Code.VOLUME_AFFINITY, name)
        provisioned = self._class.provisions_for(node.labels)
        if provisioned and not self._capacity_tracked:
            return None
        if volume := self.volume_on(node):
            if not self._alone:
                return Reason(Code.UNMODELLED, f"claim {name} competing for existing volumes")
            if _translated(self._cluster, volume, node):
                return Reason(Code.UNMODELLED, f"the in-tree volume for claim {name}")
            return None
        if provisioned:
            return Reason(Code.UNMODELLED, f"storage capacity tracking for claim {name}")
        return Reason(Code.VOLUME_AFFINITY, name)


def _size(quantities: Mapping[str, Quantity]) -> Fraction:
    return parse_quantity(quantities.get("storage", 0))


def _matching(cluster: Cluster, claim: PersistentVolumeClaim) -> list[PersistentVolume]:
    """The existing volumes that the claim could take on some node, smallest first."""
    spec = claim.spec
    wanted = _size(spec.resources.requests if spec.resources else {})

    def suits(volume: PersistentVolume) -> bool:
        return (
            volume.storage_class == claim.storage_class
            and volume.spec.volume_mode == spec.volume_mode
            and volume.spec.volume_attributes_class_name == spec.volume_attributes_class_name
            and volume.metadata.deletion_timestamp is None
            and _size(volume.spec.capacity) >= wanted
        )

    for volume in cluster.indexed(
        PersistentVolume, ("claim", claim.namespace, claim.name)
    ).values():
        if suits(volume) and volume.spec.claim_ref and volume.spec.claim_ref.uid in ("", claim.uid):
            return [volume]  # set aside for this claim, which then takes no other
    volumes = [
        volume
        for volume in cluster.indexed(PersistentVolume, ("unclaimed", claim.storage_class)).values()
        if volume.status.phase == "Available"
        and set(spec.access_modes) <= set(volume.spec.access_modes)
        and (spec.selector is None or spec.selector.matches(volume.metadata.labels))
        and suits(volume)
    ]
    return sorted(volumes, key=lambda volume: (_size(volume.spec.capacity), volume.name))


def bind_volumes(world: Cluster, pod: Pod, node: Node) -> None:
    """Tie the pod's unbound claims to the node, so that no later pod counts on their volumes."""
    try:
        for claim in claims_of(world, pod):
            if not claim.bound:
                _bind(world, claim, _Unbound(world, claim, alone=True).volume_on(node), node)
    except Refused:
        return


def _bind(
    world: Cluster, claim: PersistentVolumeClaim, volume: PersistentVolume | None, node: Node
) -> None:
    replace = msgspec.structs.replace
    if volume:
        reference = ClaimReference(namespace=claim.namespace, name=claim.name, uid=claim.uid)
        world.put(replace(volume, spec=replace(volume.spec, claim_ref=reference)))
        world.put(claim)
    else:
        annotations = {**claim.metadata.annotations, SELECTED_NODE: node.name}
        world.put(replace(claim, metadata=replace(claim.metadata, annotations=annotations)))

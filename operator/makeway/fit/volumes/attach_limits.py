"""How many volumes of each CSI driver a node can attach.

A slot is taken by a pod's volume, and also by a VolumeAttachment, which outlives the pod until
the volume is detached. Detaching needs a live kubelet and a driver that is not failing at it.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Set

from makeway.fit.filter import Filter
from makeway.fit.obstacle import Obstacle
from makeway.fit.volumes.in_tree import DRIVER_OF, in_tree_disk
from makeway.model.cluster import Cluster, NodeState
from makeway.model.meta import key_of
from makeway.model.node import Node
from makeway.model.pod import Pod
from makeway.model.reasons import Code, Reason
from makeway.model.volumes import (
    CSIDriver,
    CSINode,
    PersistentVolume,
    PersistentVolumeClaim,
    StorageClass,
    VolumeAttachment,
)

Slot = tuple[str, str]
"""A driver, and the handle of one of its volumes."""


class _Usage:
    """Who takes the slots of one node."""

    def __init__(self, cluster: Cluster, state: NodeState) -> None:
        self.state = state
        self.users: dict[Slot, set[str]] = {}
        for key, pod in state.pods.items():
            if pod.needs.volumes:
                for slot in _slots(cluster, pod, _present_claims(cluster, pod)):
                    self.users.setdefault(slot, set()).add(key)
        self.stuck: set[Slot] = set()
        """Attached, and not expected to be detached."""
        self.detaching: set[Slot] = set()
        for slot, attachment in _attachments(cluster, state.node):
            if not _detaches(attachment, state.node):
                self.stuck.add(slot)
            elif slot not in self.users:
                self.detaching.add(slot)


class AttachLimits(Filter):
    def __init__(self, cluster: Cluster, pod: Pod, claims: list[PersistentVolumeClaim]) -> None:
        self._cluster = cluster
        self._wanted = _slots(cluster, pod, claims)
        self._drivers = sorted({driver for driver, _ in self._wanted})
        self._required = [
            name
            for name in self._drivers
            if (driver := cluster.get(CSIDriver, name))
            and driver.spec.prevent_pod_scheduling_if_missing
        ]
        self._usage: _Usage | None = None

    def excluded(self, node: Node) -> Reason | None:
        if (CSINode, node.name) in self._cluster.unreadable:
            return Reason(Code.UNREADABLE, f"CSINode {node.name}")
        for driver in self._required:
            csi_node = self._cluster.get(CSINode, node.name)
            if not (csi_node and csi_node.runs(driver)):
                if self._cluster.minor >= 37:  # VolumeLimitScaling is on by default
                    return Reason(Code.NODE_FEATURE, f"CSI driver {driver}")
                return Reason(Code.UNMODELLED, f"the absence of CSI driver {driver}")
        return None

    def obstacles(self, state: NodeState, gone: Set[str]) -> Iterator[Obstacle]:
        csi_node = self._cluster.get(CSINode, state.node.name)
        if csi_node is None or not (limits := csi_node.limits):
            return
        attachments = self._cluster.indexed(VolumeAttachment, ("node", state.node.name))
        at_most = state.derived(_volume_count) + len(attachments) + len(self._wanted)
        for driver in self._drivers:
            if limits.get(driver, at_most) >= at_most:  # most nodes need no closer look
                continue
            if self._usage is None or self._usage.state is not state:
                self._usage = _Usage(self._cluster, state)
            yield from _over_limit(self._usage, self._wanted, driver, limits[driver], gone)


def _volume_count(state: NodeState) -> int:
    return sum(len(pod.needs.volumes) for pod in state.pods.values())


def _over_limit(
    usage: _Usage, wanted: set[Slot], driver: str, limit: int, gone: Set[str]
) -> Iterator[Obstacle]:
    def of_driver(slots: Iterable[Slot]) -> set[Slot]:
        return {slot for slot in slots if slot[0] == driver}

    used = {slot for slot in of_driver(usage.users) if not usage.users[slot] <= gone}
    new = of_driver(wanted) - used
    detaching = of_driver(usage.detaching)
    # The scheduler counts an attachment on top of the new volumes, even if it is one of them.
    need = len(used | detaching | of_driver(usage.stuck)) + len(new) - limit
    if not new or need <= 0:
        return
    freeable: Counter[str] = Counter()
    if not detaching:  # else slots are coming free by themselves, and an eviction may be needless
        for slot in used - wanted - usage.stuck:
            freeable.update(key for key in usage.users[slot] if key not in gone)
    yield Obstacle(Reason(Code.VOLUME_LIMIT, driver), need, dict(freeable))


def detach_volumes(world: Cluster, departed: Pod) -> None:
    """Remove the attachments that only a pod which has just left was keeping."""
    state = world.states.get(departed.node)
    if state is None or not world.indexed(VolumeAttachment, ("node", departed.node)):
        return
    own = _slots(world, departed, _present_claims(world, departed))
    freed = own & _Usage(world, state).detaching
    for slot, attachment in list(_attachments(world, state.node)):
        if slot in freed:
            world.remove(VolumeAttachment, attachment.key)


def _detaches(attachment: VolumeAttachment, node: Node) -> bool:
    return node.ready and attachment.status.detach_error is None


def _attachments(cluster: Cluster, node: Node) -> Iterator[tuple[Slot, VolumeAttachment]]:
    for attachment in cluster.indexed(VolumeAttachment, ("node", node.name)).values():
        volume = cluster.get(PersistentVolume, attachment.spec.source.persistent_volume_name)
        if volume and volume.spec.csi:
            yield (attachment.spec.attacher, volume.spec.csi.volume_handle), attachment


def _present_claims(cluster: Cluster, pod: Pod) -> list[PersistentVolumeClaim]:
    keys = (key_of(pod.namespace, name) for name in pod.volume_claim_names())
    return [claim for key in keys if (claim := cluster.get(PersistentVolumeClaim, key))]


def _slots(cluster: Cluster, pod: Pod, claims: list[PersistentVolumeClaim]) -> set[Slot]:
    """An in-tree disk counts against its CSI driver, even where the node has not migrated it."""
    inline = filter(None, map(in_tree_disk, pod.needs.volumes))
    claimed = filter(None, (_served_by(cluster, claim) for claim in claims))
    return {(DRIVER_OF.get(plugin, plugin), handle) for plugin, handle in (*inline, *claimed)}


def _served_by(cluster: Cluster, claim: PersistentVolumeClaim) -> tuple[str, str] | None:
    """The CSI driver or in-tree plugin of a claim's volume, and the volume's handle."""
    volume = cluster.get(PersistentVolume, claim.spec.volume_name)
    if volume is None:
        storage_class = cluster.get(StorageClass, claim.storage_class)
        return (storage_class.provisioner, f"claim {claim.key}") if storage_class else None
    csi = volume.spec.csi
    return (csi.driver, csi.volume_handle) if csi else in_tree_disk(volume.spec)

"""The filters that a pod's volumes bring with them."""

from makeway.fit.filter import Filter
from makeway.fit.volumes.attach_limits import AttachLimits
from makeway.fit.volumes.binding import VolumeBinding
from makeway.fit.volumes.claims import claims_of
from makeway.fit.volumes.conflicts import DiskConflicts, SoleUser
from makeway.model import volumes
from makeway.model.cluster import Cluster
from makeway.model.pod import Pod, fingerprint

_KINDS = (
    volumes.PersistentVolumeClaim,
    volumes.PersistentVolume,
    volumes.StorageClass,
    volumes.CSINode,
    volumes.CSIDriver,
    volumes.VolumeAttachment,
)


class VolumeFilters:
    """With `shape` and `context` as the Fitter defines them."""

    def __init__(self, cluster: Cluster, pod: Pod) -> None:
        """Raises Refused if a claim keeps the pod off every node, or cannot be predicted."""
        claims = claims_of(cluster, pod)
        sole_user = SoleUser(cluster, pod, claims)
        self.filters: list[Filter] = [
            VolumeBinding(cluster, pod, claims),
            AttachLimits(cluster, pod, claims),
            DiskConflicts(pod),
            sole_user,
        ]
        self.shape = fingerprint((pod.namespace, [claim.name for claim in claims]))
        self.context: tuple[object, ...] | None = (
            None if sole_user.needed else tuple(cluster.all(kind) for kind in _KINDS)
        )

"""Finds a pod's PersistentVolumeClaims, and refuses those that no eviction can make usable."""

import msgspec

from makeway.fit.obstacle import Refused
from makeway.fit.unreadable import require_readable
from makeway.model.cluster import Cluster
from makeway.model.meta import Metadata, epoch, key_of
from makeway.model.pod import Pod
from makeway.model.podspec import VolumeClaimTemplate
from makeway.model.reasons import Code, Reason
from makeway.model.volumes import PersistentVolume, PersistentVolumeClaim, StorageClass


def unavailable(name: str, why: str) -> Refused:
    return Refused(Reason(Code.VOLUME_UNAVAILABLE, f"{name} {why}"))


def named_claims(pod: Pod) -> set[str]:
    """The claims that it names itself. Some of the scheduler's checks skip ephemeral ones."""
    sources = (volume.persistent_volume_claim for volume in pod.needs.volumes)
    return {source.claim_name for source in sources if source}


def claims_of(cluster: Cluster, pod: Pod) -> list[PersistentVolumeClaim]:
    """One for each volume that has a claim. Raises Refused."""
    claims = []
    for volume in pod.needs.volumes:
        if volume.persistent_volume_claim:
            claims.append(_existing(cluster, pod, volume.persistent_volume_claim.claim_name))
        elif volume.ephemeral:
            template = volume.ephemeral.volume_claim_template or VolumeClaimTemplate()
            claims.append(_ephemeral(cluster, pod, f"{pod.name}-{volume.name}", template))
    for claim in claims:
        require_readable(cluster, PersistentVolume, claim.spec.volume_name)
        if not claim.bound:
            require_readable(cluster, StorageClass, claim.storage_class)
    return claims


def _existing(cluster: Cluster, pod: Pod, name: str) -> PersistentVolumeClaim:
    require_readable(cluster, PersistentVolumeClaim, key_of(pod.namespace, name))
    claim = cluster.get(PersistentVolumeClaim, key_of(pod.namespace, name))
    if claim is None:
        raise unavailable(name, "does not exist")
    if claim.status.phase == "Lost":
        raise unavailable(name, "has lost its volume")
    if claim.metadata.deletion_timestamp:
        raise unavailable(name, "is being deleted")
    return claim


def _ephemeral(
    cluster: Cluster, pod: Pod, name: str, template: VolumeClaimTemplate
) -> PersistentVolumeClaim:
    if not pod.uid:  # the pod is yet to be created, and so is its claim
        spec = template.spec
        if spec.storage_class_name is None:
            spec = msgspec.structs.replace(spec, storage_class_name=_default_class(cluster))
        metadata = Metadata(name=name, namespace=pod.namespace)
        return PersistentVolumeClaim(metadata=metadata, spec=spec)
    claim = _existing(cluster, pod, name)
    owner = claim.metadata.controller
    if owner is None or owner.uid != pod.uid:
        raise unavailable(name, "was not created for this pod")
    return claim


def _default_class(cluster: Cluster) -> str:
    """The newest default class, and of those the first by name."""
    defaults = [
        (-(epoch(storage_class.metadata.creation_timestamp) or 0), name)
        for name, storage_class in cluster.all(StorageClass).items()
        if storage_class.default
    ]
    return min(defaults)[1] if defaults else ""

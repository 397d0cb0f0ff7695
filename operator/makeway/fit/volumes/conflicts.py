"""Volumes that two pods cannot have at once: ReadWriteOncePod claims, and inline disks."""

from collections.abc import Iterator, Set

from makeway.fit.filter import Filter, all_must_go
from makeway.fit.obstacle import Obstacle
from makeway.fit.volumes.claims import named_claims
from makeway.model.cluster import Cluster, NodeState
from makeway.model.pod import Pod
from makeway.model.podspec import Volume
from makeway.model.reasons import Code, Reason
from makeway.model.volumes import PersistentVolumeClaim


class SoleUser(Filter):
    """A ReadWriteOncePod claim is blocked by its user on any node."""

    def __init__(self, cluster: Cluster, pod: Pod, claims: list[PersistentVolumeClaim]) -> None:
        named = named_claims(pod)
        self._users = {
            claim.name: _users(cluster, claim)
            for claim in claims
            if claim.name in named and "ReadWriteOncePod" in claim.spec.access_modes
        }
        self.needed = bool(self._users)

    def obstacles(self, state: NodeState, gone: Set[str]) -> Iterator[Obstacle]:
        for name, users in self._users.items():
            yield from all_must_go(Reason(Code.VOLUME_IN_USE, name), users, gone)


def _users(cluster: Cluster, claim: PersistentVolumeClaim) -> list[str]:
    pods = cluster.indexed(Pod, ("volume-claim", claim.namespace, claim.name)).values()
    return [p.key for p in pods if p.node in cluster.nodes and claim.name in named_claims(p)]


class DiskConflicts(Filter):
    """A disk that a pod names inline is blocked by another user on the same node."""

    def __init__(self, pod: Pod) -> None:
        self._disks = [v for v in pod.needs.volumes if _clash(v, v, even_read_only=True)]

    def obstacles(self, state: NodeState, gone: Set[str]) -> Iterator[Obstacle]:
        for disk in self._disks:
            users = [
                key
                for key, pod in state.pods.items()
                if any(_clash(disk, volume) for volume in pod.needs.volumes)
            ]
            yield from all_must_go(Reason(Code.VOLUME_IN_USE, disk.name), users, gone)


def _clash(one: Volume, other: Volume, *, even_read_only: bool = False) -> bool:
    if (a := one.aws_elastic_block_store) and (b := other.aws_elastic_block_store):
        return a.volume_id == b.volume_id
    if (a := one.gce_persistent_disk) and (b := other.gce_persistent_disk):
        same = a.pd_name == b.pd_name
    elif (a := one.iscsi) and (b := other.iscsi):
        same = a.iqn == b.iqn
    elif (a := one.rbd) and (b := other.rbd):
        same = (a.pool, a.image) == (b.pool, b.image) and bool({*a.monitors} & {*b.monitors})
    else:
        return False
    return same and (even_read_only or not (a.read_only and b.read_only))

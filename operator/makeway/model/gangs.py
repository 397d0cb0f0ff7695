"""One model of a gang, behind makeway's Workload and Kueue's."""

import msgspec

from makeway.model.cluster import Cluster
from makeway.model.kueue import KueueWorkload
from makeway.model.pod import Pod
from makeway.model.workloads import Workload


class GangSet(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    count: int
    members: tuple[Pod, ...]
    """Its pods that are neither terminating nor finished: `count` at most."""
    required: str = ""
    """The node label whose value all members must share."""
    preferred: str = ""


class Gang(msgspec.Struct, frozen=True, kw_only=True):
    source: Workload | KueueWorkload
    sets: tuple[GangSet, ...]
    active: bool
    """Whether it is meant to run: not deactivated, finished or being deleted."""
    admitted_at: float | None
    """When the current admission began. None while it has none."""
    evicting: bool
    """Whether it has been told to stop, and members are still to go."""
    assignment: dict[str, dict[str, int]]
    """Members by pod set and node. Empty for a Kueue Workload without a topology assignment."""

    @property
    def kueue(self) -> bool:
        return isinstance(self.source, KueueWorkload)

    @property
    def members(self) -> tuple[Pod, ...]:
        return tuple(pod for pod_set in self.sets for pod in pod_set.members)


def gang_from(cluster: Cluster, source: Workload | KueueWorkload) -> Gang:
    """The gang of a Workload, with its members as the cluster has them now."""
    raise NotImplementedError


def workload_of(cluster: Cluster, pod: Pod) -> Workload | KueueWorkload | None:
    """The Workload that a pod says it belongs to. Cheap: it does not list members."""
    return None


def nodes_unsafe_to_hold(cluster: Cluster) -> set[str]:
    """Nodes that a Kueue topology assignment names, with no live pod of that Workload on them.

    Kueue takes a taint on such a node for its failure, and evicts the Workload whole.
    """
    return set()

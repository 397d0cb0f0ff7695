"""Would kube-scheduler bind this pod to that node? Joins all the filters for one pod."""

from collections.abc import Callable, Set
from functools import cached_property

import msgspec

from makeway.fit import resources
from makeway.fit.dra import DeviceFitter
from makeway.fit.filter import NOBODY, Filter
from makeway.fit.host_ports import HostPorts
from makeway.fit.node_features import NodeFeatures
from makeway.fit.node_rules import node_objection
from makeway.fit.obstacle import Obstacle, Refused, StepLimit
from makeway.fit.pod_affinity import PodAffinityFilter, PodAntiAffinityFilter, repelling
from makeway.fit.spread import Spread, hard_constraints
from makeway.fit.unreadable import UnreadableNodes
from makeway.fit.volumes import VolumeFilters
from makeway.model.cluster import Cluster, NodeState
from makeway.model.node import Node
from makeway.model.pod import Pod, fingerprint
from makeway.model.reasons import Code, Reason
from makeway.model.reservations import PodAssignment

DEVICE_CODES = frozenset(
    {
        Code.DEVICES_BUSY,
        Code.NO_MATCHING_DEVICE,
        Code.CLAIM_UNAVAILABLE,
        Code.CLAIM_ELSEWHERE,
        Code.DEVICE_CLASS_MISSING,
        Code.SELECTOR_ERROR,
        Code.INVALID_POOL,
        Code.POD_GROUP_CLAIM,
    }
)
"""The reasons that come from Dynamic Resource Allocation."""

_NODE_FILTERS: tuple[Callable[[Cluster, Pod], Filter], ...] = (
    UnreadableNodes,
    NodeFeatures,
    HostPorts,
)
"""Register a filter here if its verdict depends only on the pod's `needs` and on one node and its
pods. Verdicts are cached on that promise. Any other goes in `_cross_node_filters`."""


class Fitter:
    """The scheduler's verdicts for one pod, on a cluster that must not change meanwhile.

    It does not look at scheduling gates, the scheduler's name, nominations or reservations. Like
    the scheduler, it learns that a node is not ready only from the node's taints.
    """

    def __init__(
        self,
        cluster: Cluster,
        pod: Pod,
        steps: StepLimit,
        *,
        ignore_taints: frozenset[str] = frozenset(),
    ) -> None:
        """Raises Refused if the pod can be placed nowhere, or nothing can be predicted for it."""
        needs = pod.needs
        if needs.unmodelled:
            raise Refused(Reason(Code.UNMODELLED, needs.unmodelled))
        self.pod = pod
        self._ignore_taints = ignore_taints
        self._requests = tuple(needs.requests.items())
        self._volumes = VolumeFilters(cluster, pod) if needs.volumes else None
        self._devices = _device_fitter(cluster, pod, steps)
        self._maybe_backed = self._devices if needs.extended else None
        self._admitted: Node | None = None

        cross_node = _cross_node_filters(cluster, pod, ignore_taints)
        self._cross_node = bool(cross_node)
        self._filters = [check for make in _NODE_FILTERS if (check := make(cluster, pod)).needed]
        self._filters += cross_node
        if self._volumes:
            self._filters += self._volumes.filters

        storage = self._volumes.context if self._volumes else ()
        devices = self._devices.context if self._devices else ()
        unreadable = (cluster.unreadable,) if cluster.unreadable else ()
        self.context = None if cross_node or storage is None else (*storage, *devices, *unreadable)
        """A node's answers depend only on `shape`, its NodeState and the identity of these
        objects. None if they depend on pods elsewhere."""

    @cached_property
    def shape(self) -> bytes:
        """Equal for pods that get equal answers on every node."""
        pod = self.pod
        tolerations = [t for t in pod.needs.tolerations if t.key not in self._ignore_taints]
        needs = msgspec.structs.replace(
            pod.needs, tolerations=tuple(tolerations), claims=(), preferred_nodes=()
        )
        return fingerprint(
            (
                needs,
                self._ignore_taints,
                self._cross_node and (pod.namespace, pod.label_key),
                self._volumes and self._volumes.shape,
                self._devices and self._devices.shape,
            )
        )

    def prefilter(self) -> None:
        """Raises Refused if an error on any node would abort the scheduler's whole attempt."""
        if self._devices:
            self._devices.prefilter(self._reachable)

    def excluded(self, node: Node) -> Reason | None:
        """What keeps the pod off the node whoever leaves, as far as that is quick to tell."""
        if node is self._admitted:  # the victim search asks about one node many times running
            return None
        reason = node_objection(self.pod.needs, node, self._ignore_taints)
        if reason or (reason := resources.beyond_allocatable(self._requests_on(node), node)):
            return reason
        for check in self._filters:
            if reason := check.excluded(node):
                return reason
        self._admitted = node
        return None

    def obstacles(self, state: NodeState, gone: Set[str] = NOBODY) -> list[Obstacle]:
        """What is in the way once the pods with these keys, on any node, have gone.

        May raise Refused or Exhausted.
        """
        if reason := self.excluded(state.node):
            return [Obstacle(reason)]
        found = resources.shortages(self._requests_on(state.node), state, gone)
        for check in self._filters:
            found += check.obstacles(state, gone)
        if self._devices:
            found += self._devices.obstacles(state, gone)
        return found

    def fits(self, state: NodeState) -> bool:
        """`not obstacles(state)`, but faster."""
        return self._fits_but_for_devices(state) and (
            self._devices is None or self._devices.fits(state)
        )

    def assign(self, state: NodeState) -> PodAssignment | None:
        """The pod's place on the node, with the claims predicted for it, if it fits now."""
        if not self._fits_but_for_devices(state):
            return None
        claims = self._devices.allocate(state) if self._devices else ()
        return None if claims is None else PodAssignment(self.pod, state.node.name, claims)

    def _fits_but_for_devices(self, state: NodeState) -> bool:
        node = state.node
        if not resources.has_room(self._requests_on(node), state):
            return False
        if not self._filters:
            return node_objection(self.pod.needs, node, self._ignore_taints) is None
        return self.excluded(node) is None and all(check.fits(state) for check in self._filters)

    def _reachable(self, node: Node) -> bool:
        """Whether the scheduler might get as far as the node's devices, now or later."""
        reason = self.excluded(node)
        return reason is None or reason.code in (Code.UNMODELLED, Code.UNREADABLE)

    def _requests_on(self, node: Node) -> resources.Requests:
        """The requests that the node's allocatable must meet: all but those that DRA backs."""
        if self._maybe_backed and (backed := self._maybe_backed.backed(node)):
            return [request for request in self._requests if request[0] not in backed]
        return self._requests


def _device_fitter(cluster: Cluster, pod: Pod, steps: StepLimit) -> DeviceFitter | None:
    if not (pod.needs.claims or pod.needs.extended):
        return None
    fitter = DeviceFitter(cluster, pod, steps)
    return fitter if fitter.needed else None


def _cross_node_filters(cluster: Cluster, pod: Pod, ignore_taints: frozenset[str]) -> list[Filter]:
    """The filters that depend on the labels of this pod and of pods on other nodes."""
    needs = pod.needs
    filters: list[Filter] = [
        Spread(cluster, pod, rule, ignore_taints) for rule in hard_constraints(needs)
    ]
    if needs.affinity:
        filters.append(PodAffinityFilter(cluster, pod))
    others = repelling(cluster, pod)
    if others or needs.anti_affinity:
        filters.append(PodAntiAffinityFilter(cluster, pod, others))
    return filters

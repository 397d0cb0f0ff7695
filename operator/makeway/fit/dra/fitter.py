"""The DRA filter for one pod: claims that are allocated already, and those that are yet to be."""

from collections.abc import Callable, Iterator, Set
from functools import partial

from msgspec.structs import replace

from makeway.fit.dra import allocation, requests
from makeway.fit.dra.allocated_state import consumer_for, consumers_of, live_consumers
from makeway.fit.dra.allocator import Allocator
from makeway.fit.dra.matching import Matcher
from makeway.fit.dra.pools import device_of
from makeway.fit.dra.requests import Entry, PendingClaims
from makeway.fit.dra.unreadable import UnreadableDevices
from makeway.fit.obstacle import Obstacle, Refused, StepLimit
from makeway.model.cluster import Cluster, NodeState
from makeway.model.devices import DeviceClass, DeviceTaintRule, ResourceClaim, ResourceSlice
from makeway.model.meta import key_of
from makeway.model.node import Node
from makeway.model.pod import Pod
from makeway.model.reasons import Code, Reason

_MAX_CONSUMERS = 256
_OPTIONAL_NODE_OPERATIONS = "DRAOptionalNodeOperations"
_NONE: frozenset[str] = frozenset()


class DeviceFitter:
    """The cluster must not change while it is in use."""

    def __init__(self, cluster: Cluster, pod: Pod, steps: StepLimit) -> None:
        self._cluster = cluster
        self._pod = pod
        self._steps = steps
        self._entries = requests.entries_of(cluster, pod)
        self._classes = requests.extended_classes(cluster, pod)
        self.needed = bool(self._entries or self._classes)
        self.shape = b""
        self.context: tuple[object, ...] = ()
        self._allocators: dict[tuple[frozenset[str], frozenset[str]], Allocator] = {}
        self._reachable: Callable[[Node], bool] = lambda _: True
        self._allocated: list[Entry] = []
        self._made = requests.made_extended_claim(cluster, pod) if self._classes else None
        if self.needed:
            self._prepare()

    def _prepare(self) -> None:
        cluster = self._cluster
        backing = self._classes.values()
        self._unreadable = UnreadableDevices(cluster, self._entries, backing, self._steps)
        if self._made:
            self._entries.append(Entry("extended resources", self._made))
        self._allocated = [entry for entry in self._entries if entry.claim.status.allocation]
        self._matcher = Matcher(cluster, self._steps)
        widest = self._allocator(frozenset(self._classes), _NONE)
        named = [entry.claim.key for entry in self._allocated]
        own = self._pod.uid if named else ""
        self.shape = requests.digest(
            (widest.pending.key, list(self._classes), named, own, self._unreadable.key)
        )
        self.context = (
            self._cluster.all(DeviceTaintRule),
            cluster.all(DeviceClass),
            cluster.unreadable,
            cluster.indexed(ResourceSlice, ("node", "")),
        )
        if widest.roams or named:  # holders and consumers may then be on any node
            self.context += (
                cluster.shared_devices,
                cluster.pods,
                *(e.claim for e in self._allocated),
            )

    def backed(self, node: Node) -> frozenset[str]:
        """The pod's extended resources that DRA, and not allocatable, must supply on this node."""
        if not self._classes:
            return _NONE
        if self._cluster.minor < 35:  # 1.34 leaves none to DRA that is listed, even as 0
            return frozenset(self._classes.keys() - node.allocatable.keys())
        return frozenset([name for name in self._classes if node.allocatable.get(name, 0) <= 0])

    def prefilter(self, reachable: Callable[[Node], bool]) -> None:
        """Raises Refused if an error on a reachable node would end the scheduler's attempt."""
        self._reachable = reachable
        if not self.needed:
            return
        self._allocator(_NONE, _NONE).prefilter(reachable)
        for name in self._classes:
            self._allocator(frozenset([name]), _NONE).prefilter(partial(self._backs, name))

    def _unpredictable(self, node: Node) -> Reason | None:
        # If a class backs none of the pod's extended resources here, 1.34 still tries to allocate
        # its placeholder claim for them beside the pod's own claims, and fails.
        if self._classes and self._pod.needs.claims and not self.backed(node):
            subject = "a claim beside an extended resource that a device plugin supplies here"
            return Reason(Code.UNMODELLED, subject)
        return self._unreadable.reason_on(node)

    def _backs(self, resource: str, node: Node) -> bool:
        return resource in self.backed(node) and self._reachable(node)

    def obstacles(self, state: NodeState, gone: Set[str] = _NONE) -> list[Obstacle]:
        if not self.needed:
            return []
        if reason := self._unpredictable(state.node):
            return [Obstacle(reason)]
        backed = self.backed(state.node)
        if self._allocated:
            found = self._with_allocated(state, gone)
        else:
            found = self._allocator(backed, _NONE).obstacles(state, gone)
        if found and backed and (subject := self._disputed(backed)):
            return [Obstacle(Reason(Code.UNMODELLED, subject))]
        return found

    def fits(self, state: NodeState) -> bool:
        if self._allocated or not self.needed or self._unpredictable(state.node):
            return not self.obstacles(state)
        return self._allocator(self.backed(state.node), _NONE).fits(state)

    def by_headcount(self, state: NodeState) -> tuple[Reason, int] | None:
        """See `Allocator.by_headcount`. None where it takes `obstacles` to tell."""
        if self._allocated or self._classes or self._unpredictable(state.node):
            return None
        return self._allocator(_NONE, _NONE).by_headcount(state)

    def may_await_binding(self, state: NodeState) -> bool:
        """Whether a device that the pod has, or could get here, has binding conditions."""
        if not self.needed:
            return False
        if any(r.binding_conditions for entry in self._allocated for r in entry.claim.devices):
            return True
        afresh = frozenset(entry.claim.key for entry in self._allocated)
        found = self._allocator(self.backed(state.node), afresh).on_node(state).found
        return any(c.offer.device.binding_conditions for each in found.values() for c in each)

    def allocate(self, state: NodeState) -> tuple[ResourceClaim, ...] | None:
        """The pod's claims as they would be, allocated and reserved. None if it does not fit."""
        if not self.needed:
            return ()
        if (self._allocated or self._unpredictable(state.node)) and self.obstacles(state):
            return None
        cleared = self._cleared(state.node, _NONE)
        allocator = self._allocator(self.backed(state.node), cleared)
        picks = allocator.picks(state)
        if picks is None:
            return None
        kept = [entry.claim for entry in self._allocated if entry.claim.key not in cleared]
        claims = (*kept, *allocation.allocated(allocator.pending, picks, state.node))
        return tuple(allocation.reserved(claim, self._pod) for claim in claims)

    def _allocator(self, backed: frozenset[str], cleared: frozenset[str]) -> Allocator:
        allocator = self._allocators.get((backed, cleared))
        if allocator is None:
            entries = [
                entry
                for entry in self._entries
                if entry.claim.key in cleared or not entry.claim.status.allocation
            ]
            if backed and not self._made:
                minor = self._cluster.minor
                entries.append(requests.extended_entry(self._pod, self._classes, backed, minor))
            wanted = PendingClaims(self._cluster, entries)
            allocator = Allocator(self._cluster, wanted, self._matcher, self._steps, cleared)
            if cleared:
                allocator.prefilter(self._reachable)
            self._allocators[backed, cleared] = allocator
        return allocator

    def _disputed(self, backed: Set[str]) -> str:
        """An extended resource for which some versions need fewer devices than predicted."""
        if self._cluster.minor >= 35:
            return ""
        needs = self._pod.needs
        for name in sorted(backed):
            if name.startswith(requests.IMPLICIT_RESOURCE):
                return f"{name} on Kubernetes 1.34"  # which binds the pod with no device at all
            if sum(each.get(name, 0) for each in needs.extended) > needs.requests.get(name, 0):
                return f"{name} in an init container"  # whose devices are reused from 1.35 on
        return ""

    def _cleared(self, node: Node, gone: Set[str]) -> frozenset[str]:
        """The keys of the pod's allocated claims that would be allocated afresh."""
        cleared = []
        for claim in (entry.claim for entry in self._allocated):
            pods = consumers_of(self._cluster, claim)
            if pods is not None and pods <= gone:
                cleared.append(claim.key)
            elif _unusable(claim, node) and not any(self._others(claim)):
                cleared.append(claim.key)  # the scheduler clears it when no node fits
        return frozenset(cleared)

    def _others(self, claim: ResourceClaim) -> Iterator[str]:
        """The claim's other consumers: the key of each pod."""
        for consumer in live_consumers(self._cluster, claim):
            if consumer != consumer_for(self._pod):
                yield key_of(claim.namespace, consumer.name) if consumer.is_pod else "/"

    def _with_allocated(self, state: NodeState, gone: Set[str]) -> list[Obstacle]:
        cleared = self._cleared(state.node, gone)
        found: list[Obstacle] = []
        sharers: set[str] = set()
        for claim in (entry.claim for entry in self._allocated):
            pods = (consumers_of(self._cluster, claim) or _NONE) - gone
            sharers |= pods
            found += self._claim_obstacles(claim, state.node, gone, claim.key in cleared, pods)
        try:
            allocator = self._allocator(self.backed(state.node), cleared)
        except Refused as refusal:
            if not cleared:
                raise
            return [*found, Obstacle(refusal.reason)]
        for obstacle in allocator.obstacles(state, gone):
            # A claim that is allocated afresh may leave its present devices to the others.
            extra = (
                dict.fromkeys(sharers, obstacle.need)
                if obstacle.reason.code is Code.DEVICES_BUSY
                else {}
            )
            found.append(replace(obstacle, freeable={**obstacle.freeable, **extra}))
        return found

    def _claim_obstacles(
        self, claim: ResourceClaim, node: Node, gone: Set[str], cleared: bool, pods: Set[str]
    ) -> Iterator[Obstacle]:
        owner = claim.metadata.controller
        if owner and owner.kind == "Pod" and key_of(claim.namespace, owner.name) in gone:
            yield Obstacle(Reason(Code.CLAIM_UNAVAILABLE, f"{claim.name} goes with its owner"))
        if cleared:
            return
        if reason := _unusable(claim, node):
            # No eviction repairs a device or a node: the same allocation could be made again.
            sharers = pods if reason.code is Code.CLAIM_ELSEWHERE else _NONE
            yield Obstacle(reason, len(sharers) or 1, dict.fromkeys(sharers, 1))
        others = [key for key in self._others(claim) if key not in gone]
        if len(others) >= _MAX_CONSUMERS:
            reason = Reason(Code.CLAIM_UNAVAILABLE, f"{claim.name} has {_MAX_CONSUMERS} consumers")
            bound = [key for key in others if (pod := self._cluster.pods.get(key)) and pod.node]
            yield Obstacle(reason, len(others) - _MAX_CONSUMERS + 1, dict.fromkeys(bound, 1))
        for result in claim.devices:
            offer = device_of(self._cluster, result)
            if offer and offer.unmodelled and offer.device.takes_node_resources:
                yield Obstacle(Reason(Code.UNMODELLED, offer.unmodelled))
                break


def _unusable(claim: ResourceClaim, node: Node) -> Reason | None:
    """Why the scheduler turns the node down while the claim keeps its present allocation."""
    selector = claim.status.allocation and claim.status.allocation.node_selector
    if selector and not selector.matches(node.name, node.labels):
        return Reason(Code.CLAIM_ELSEWHERE, claim.name)
    if failure := claim.binding_failure:
        return Reason(Code.CLAIM_UNAVAILABLE, f"{claim.name} has a device that reports {failure}")
    skips = any(result.skip_node_operations for result in claim.devices)
    if skips and _OPTIONAL_NODE_OPERATIONS not in node.declared_features:
        return Reason(Code.NODE_FEATURE, f"feature {_OPTIONAL_NODE_OPERATIONS}")
    return None

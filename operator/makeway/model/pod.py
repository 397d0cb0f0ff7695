"""The slim Pod that the cache keeps. Replicas share their labels, owner and needs."""

import sys
from collections.abc import Hashable, Iterator
from weakref import WeakValueDictionary

import msgspec

from makeway.model import keys
from makeway.model.gangs.sources import SOURCE_NAMED, SOURCES
from makeway.model.gangs.sources.source import GroupTerms
from makeway.model.meta import OwnerReference, epoch, key_of
from makeway.model.podspec import (
    Container,
    PodAffinityTerm,
    PodClaim,
    PodManifest,
    PodSpec,
    PodStatus,
    Port,
    PreferredTerm,
    SpreadConstraint,
    Volume,
    WeightedPodAffinityTerm,
    WorkloadReference,
)
from makeway.model.requests import declared, effective_requests, may_be_resizing, requests_by_totals
from makeway.model.selectors import NodeSelector, Toleration


class Needs(msgspec.Struct, frozen=True, kw_only=True, weakref=True):
    """What a pod asks of a node."""

    requests: dict[str, int]
    """Effective requests: CPU in millicores, the rest whole, and `pods: 1`."""
    requests_by_version: tuple[dict[str, int], dict[str, int]] | None = None
    """Up to Kubernetes 1.36 and after it, if they differ. The cluster view picks `requests`."""
    extended: tuple[dict[str, int], ...] = ()
    """Extended resources by container, init containers first: DRA may back them."""
    node_selector: dict[str, str] = {}
    node_affinity: NodeSelector | None = None
    preferred_nodes: tuple[PreferredTerm, ...] = ()
    affinity: tuple[PodAffinityTerm, ...] = ()
    anti_affinity: tuple[PodAffinityTerm, ...] = ()
    preferred_affinity: tuple[WeightedPodAffinityTerm, ...] = ()
    preferred_anti_affinity: tuple[WeightedPodAffinityTerm, ...] = ()
    spread: tuple[SpreadConstraint, ...] = ()
    tolerations: tuple[Toleration, ...] = ()
    host_ports: tuple[Port, ...] = ()
    volumes: tuple[Volume, ...] = ()
    claims: tuple[PodClaim, ...] = ()
    scheduler: str = keys.DEFAULT_SCHEDULER
    node_features: tuple[str, ...] = ()
    """What the node must list in `status.declaredFeatures`."""
    unmodelled: str = ""
    """A field of the pod whose effect on scheduling is not predicted."""


class Pod(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    """Times are epoch seconds. The dicts are shared between pods: never change one."""

    key: str
    namespace: str
    name: str
    uid: str
    resource_version: str
    labels: dict[str, str]
    label_key: bytes
    """Equal for equal labels."""
    annotations: dict[str, str]
    controller: OwnerReference | None
    needs: Needs
    node: str
    priority: int
    priority_class: str
    never_preempts: bool
    grace: int
    gates: tuple[str, ...]
    created: float
    started: float | None
    gone_by: float | None
    """When a terminating pod's grace period ends."""
    phase: str
    ready: bool
    unschedulable_since: float | None
    nominated_node: str
    disruption: str
    """The reason of a true DisruptionTarget condition."""
    claim_statuses: tuple[PodClaim, ...]
    extended_claim: str
    pod_group: str = ""
    """`spec.schedulingGroup.podGroupName`."""
    workload_ref: WorkloadReference | None = None
    eviction_responders: tuple[str, ...] = ()
    groups: tuple[tuple[str, str], ...] = ()
    """Each group that it names, after the name of the `GroupSource`."""
    as_declared: tuple[int, str, bool, str] | None = None
    """What `in_group` has replaced."""
    unranked_priority: int | None = None
    """What `ranked` has replaced."""

    @property
    def scheduler_priority(self) -> int:
        """The priority that the stock scheduler goes by. makeway goes by `priority`."""
        return self.priority if self.unranked_priority is None else self.unranked_priority

    def ranked(self, priority: int | None) -> "Pod":
        """With that priority in makeway's eyes, or for None with the scheduler's."""
        if priority is None and self.unranked_priority is None:
            return self
        own = self.scheduler_priority
        if priority is None:
            return msgspec.structs.replace(self, priority=own, unranked_priority=None)
        return msgspec.structs.replace(self, priority=priority, unranked_priority=own)

    @property
    def terminating(self) -> bool:
        return self.gone_by is not None

    @property
    def finished(self) -> bool:
        return self.phase in ("Succeeded", "Failed")

    @property
    def occupies(self) -> bool:
        """Whether it takes room on a node, as a terminating pod still does."""
        return bool(self.node) and not self.finished

    @property
    def waiting(self) -> bool:
        """Whether it still wants a node."""
        return not (self.node or self.terminating or self.finished)

    @property
    def belongs_to_node(self) -> bool:
        """Whether it is a DaemonSet or static pod, which would come straight back."""
        owner = self.controller.kind if self.controller else ""
        return owner in ("DaemonSet", "Node") or keys.MIRROR_POD in self.annotations

    def counted_by(self, minor: int) -> "Pod":
        """With its requests as the scheduler of Kubernetes 1.`minor` adds them up."""
        by_version = self.needs.requests_by_version
        if by_version is None:
            return self
        needs = msgspec.structs.replace(self.needs, requests=by_version[minor >= 37])
        return msgspec.structs.replace(self, needs=needs)

    def in_group(self, terms: GroupTerms) -> "Pod":
        """As the stock scheduler sees it in a group that it reads."""
        own = self.priority, self.priority_class, self.never_preempts, self.needs.unmodelled
        priority, priority_class, never_preempts, unmodelled = own = self.as_declared or own
        if terms.priority is not None:
            priority, priority_class = terms.priority, terms.priority_class
        needs = msgspec.structs.replace(
            self.needs, unmodelled="" if terms.predictable else unmodelled
        )
        return msgspec.structs.replace(
            self,
            priority=priority,
            priority_class=priority_class,
            never_preempts=never_preempts or terms.never_preempts,
            needs=_needs_in_use.setdefault(fingerprint(needs), needs),
            as_declared=own,
        )

    @property
    def ready_to_evict(self) -> bool:
        """Whether it has no use for the rest of a notice."""
        return not self.node or self.annotations.get(keys.READY_TO_EVICT) == "true"

    def claim_names(self) -> Iterator[str]:
        """The ResourceClaims that it uses, as far as they have been named."""
        for claim in (*self.needs.claims, *self.claim_statuses):
            if claim.resource_claim_name:
                yield claim.resource_claim_name
        if self.extended_claim:
            yield self.extended_claim

    def volume_claim_names(self) -> Iterator[str]:
        for volume in self.needs.volumes:
            if volume.persistent_volume_claim:
                yield volume.persistent_volume_claim.claim_name
            elif volume.ephemeral:
                yield f"{self.name}-{volume.name}"

    def index_keys(self) -> Iterator[Hashable]:
        if self.waiting:
            yield "waiting"
            if self.nominated_node:
                yield "nominated"
            if keys.HOLD_GATE in self.gates:
                yield ("gate", keys.HOLD_GATE)
        elif self.occupies:
            if self.terminating:
                yield "terminating"
            if self.needs.requests_by_version:
                yield "resizing"
            if self.needs.anti_affinity:
                yield from self._repelled()
            for name in self.volume_claim_names():
                yield ("volume-claim", self.namespace, name)
        if self.controller:
            yield ("controller", self.controller.uid)
        if keys.MOVING in self.labels:
            yield "moving"
        if keys.EVICT_AT in self.annotations:
            yield "noticed"
        if workload := self.labels.get(keys.WORKLOAD_LABEL):
            yield ("workload", self.namespace, workload)
        if workload := self.annotations.get(keys.KUEUE_WORKLOAD):
            yield ("kueue-workload", self.namespace, workload)
        for source, group in self.groups if self.as_declared else ():
            name = SOURCE_NAMED[source].object_name(group)
            yield ("declared-by", source, key_of(self.namespace, name))

    def _repelled(self) -> set[Hashable]:
        terms = self.needs.anti_affinity
        return {("repels", *key) for term in terms for key in term.index_keys(self.namespace)}


fingerprint = msgspec.msgpack.Encoder(order="deterministic").encode
"""Bytes that are equal for equal structs, dicts and tuples: a hashable stand-in for them."""


class _Labels(dict[str, str]):
    """A plain dict cannot be referred to weakly."""

    __slots__ = ("__weakref__", "key")
    key: bytes


# By fingerprint. Each lasts as long as some pod has it.
_labels_in_use: WeakValueDictionary[bytes, _Labels] = WeakValueDictionary()
_owners_in_use: WeakValueDictionary[bytes, OwnerReference] = WeakValueDictionary()
_needs_in_use: WeakValueDictionary[bytes, Needs] = WeakValueDictionary()


def slim_pod(manifest: PodManifest) -> Pod:
    """Raises ValueError for a quantity that cannot be read."""
    meta, spec, status = manifest.metadata, manifest.spec, manifest.status
    ready, unschedulable_since, disruption = False, None, ""
    created = epoch(meta.creation_timestamp) or 0.0
    for condition in status.conditions:
        if condition.type == "Ready":
            ready = condition.status == "True"
        elif condition.type == "PodScheduled" and condition.reason == "Unschedulable":
            unschedulable_since = epoch(condition.last_transition_time) or created
        elif condition.type == "DisruptionTarget" and condition.status == "True":
            disruption = condition.reason
    labels, owner = _shared_labels(meta.labels), meta.controller
    extended = status.extended_resource_claim_status
    return Pod(
        key=key_of(meta.namespace, meta.name),
        namespace=sys.intern(meta.namespace),
        name=meta.name,
        uid=meta.uid,
        resource_version=meta.resource_version,
        labels=labels,
        label_key=labels.key,
        annotations=meta.annotations,
        controller=owner and _owners_in_use.setdefault(fingerprint(owner), owner),
        needs=_shared_needs(spec, status),
        node=sys.intern(spec.node_name),
        priority=spec.priority or 0,
        priority_class=sys.intern(spec.priority_class_name),
        never_preempts=spec.preemption_policy == "Never",
        grace=spec.termination_grace_period_seconds,
        gates=tuple([gate.name for gate in spec.scheduling_gates]),
        created=created,
        started=epoch(status.start_time),
        gone_by=epoch(meta.deletion_timestamp),
        phase=sys.intern(status.phase),
        ready=ready,
        unschedulable_since=None if spec.node_name else unschedulable_since,
        nominated_node=status.nominated_node_name,
        disruption=disruption,
        claim_statuses=status.resource_claim_statuses,
        extended_claim=extended.resource_claim_name if extended else "",
        pod_group=spec.scheduling_group.pod_group_name if spec.scheduling_group else "",
        workload_ref=spec.workload_ref,
        eviction_responders=tuple([each.name for each in spec.eviction_responders]),
        groups=tuple([(s.name, group) for s in SOURCES if (group := s.group_of(manifest))]),
    )


def _shared_labels(labels: dict[str, str]) -> _Labels:
    key = fingerprint(labels)
    shared = _labels_in_use.get(key)
    if shared is None:
        shared = _Labels(labels)
        shared.key = key
        _labels_in_use[key] = shared
    return shared


def _shared_needs(spec: PodSpec, status: PodStatus) -> Needs:
    volumes = tuple([volume for volume in spec.volumes if volume.affects_scheduling])
    spec = msgspec.structs.replace(spec, node_name="", volumes=volumes)
    resize = (
        status.container_statuses,
        status.init_container_statuses,
        status.resources,
        status.allocated_resources,
        status.node_allocatable_resource_claim_statuses,
        [c.reason for c in status.conditions if c.type == "PodResizePending"],
    )
    key = fingerprint((spec, resize))
    return _needs_in_use.get(key) or _needs_in_use.setdefault(key, _needs(spec, status))


def _needs(spec: PodSpec, status: PodStatus) -> Needs:
    affinity = spec.affinity
    nodes = affinity.node_affinity if affinity else None
    attract = affinity.pod_affinity if affinity else None
    repel = affinity.pod_anti_affinity if affinity else None
    extended = map(_extended_resources, (*spec.init_containers, *spec.containers))
    requests = effective_requests(spec, status)
    later = requests_by_totals(spec, status) if may_be_resizing(spec, status) else requests
    return Needs(
        requests=requests,
        requests_by_version=None if later == requests else (requests, later),
        extended=tuple(filter(None, extended)),
        node_selector=spec.node_selector,
        node_affinity=nodes.required if nodes else None,
        preferred_nodes=nodes.preferred if nodes else (),
        affinity=attract.required if attract else (),
        anti_affinity=repel.required if repel else (),
        preferred_affinity=attract.preferred if attract else (),
        preferred_anti_affinity=repel.preferred if repel else (),
        spread=spec.topology_spread_constraints,
        tolerations=spec.tolerations,
        host_ports=tuple(_host_ports(spec)),
        volumes=spec.volumes,
        claims=spec.resource_claims,
        scheduler=spec.scheduler_name or keys.DEFAULT_SCHEDULER,
        node_features=tuple(_node_features(spec)),
        unmodelled=_unmodelled(spec),
    )


def _extended_resources(container: Container) -> dict[str, int]:
    return {name: n for name, n in declared(container.resources).items() if "/" in name and n > 0}


def _host_ports(spec: PodSpec) -> Iterator[Port]:
    sidecars = [c for c in spec.init_containers if c.restart_policy == "Always"]
    for container in (*sidecars, *spec.containers):
        for port in container.ports:
            if port.host_port > 0:
                yield port
            elif spec.host_network:
                yield msgspec.structs.replace(port, host_port=port.container_port)


def _node_features(spec: PodSpec) -> Iterator[str]:
    containers = (*spec.init_containers, *spec.containers)
    if any(r.action == "RestartAllContainers" for c in containers for r in c.restart_policy_rules):
        yield "RestartAllContainersOnContainerExits"
    if spec.host_network and spec.host_users is False:
        yield "UserNamespacesHostNetworkSupport"
    if any(mount.bind_mount_options for c in containers for mount in c.volume_mounts):
        yield "VolumeBindMountOptions"


def _unmodelled(spec: PodSpec) -> str:
    if spec.workload_ref:
        return "spec.workloadRef"
    return "spec.schedulingGroup" if spec.scheduling_group else ""

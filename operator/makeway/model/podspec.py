"""A Pod as the API server spells it, cut down to what scheduling depends on."""

from collections.abc import Iterator
from datetime import datetime

import msgspec

from makeway.model.keys import DEFAULT_SCHEDULER
from makeway.model.meta import Object, Shape
from makeway.model.selectors import LabelSelector, NodeSelector, NodeSelectorTerm, Toleration
from makeway.model.units import Quantity

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


class Resources(Shape, frozen=True):
    requests: dict[str, Quantity] = {}
    limits: dict[str, Quantity] = {}


class Port(Shape, frozen=True):
    container_port: int = 0
    host_port: int = 0
    host_ip: str = msgspec.field(default="", name="hostIP")
    protocol: str = "TCP"


class RestartRule(Shape, frozen=True):
    action: str = ""


class VolumeMount(Shape, frozen=True, gc=False):
    bind_mount_options: tuple[str, ...] = ()


class Container(Shape, frozen=True):
    name: str = ""
    resources: Resources | None = None
    ports: tuple[Port, ...] = ()
    restart_policy: str = ""
    restart_policy_rules: tuple[RestartRule, ...] = ()
    volume_mounts: tuple[VolumeMount, ...] = ()


class PreferredTerm(Shape, frozen=True):
    weight: int
    preference: NodeSelectorTerm


class NodeAffinity(Shape, frozen=True):
    required: NodeSelector | None = msgspec.field(default=None, name=_REQUIRED)
    preferred: tuple[PreferredTerm, ...] = msgspec.field(default=(), name=_PREFERRED)


class PodAffinityTerm(Shape, frozen=True):
    topology_key: str
    label_selector: LabelSelector | None = None
    namespaces: tuple[str, ...] = ()
    namespace_selector: LabelSelector | None = None
    match_label_keys: tuple[str, ...] = ()
    mismatch_label_keys: tuple[str, ...] = ()

    def index_keys(self, own_namespace: str) -> Iterator[tuple[str, str, str | None]]:
        """(namespace, label, value) triples, one of which fits any pod that the term selects.

        An empty namespace or label, or a value of None, stands for any.
        """
        if self.label_selector is None:
            return
        anywhere = self.namespace_selector is not None
        for namespace in ("",) if anywhere else self.namespaces or (own_namespace,):
            for label, value in self.label_selector.telltales():
                yield namespace, label, value


class WeightedPodAffinityTerm(Shape, frozen=True):
    weight: int
    pod_affinity_term: PodAffinityTerm


class PodAffinity(Shape, frozen=True):
    required: tuple[PodAffinityTerm, ...] = msgspec.field(default=(), name=_REQUIRED)
    preferred: tuple[WeightedPodAffinityTerm, ...] = msgspec.field(default=(), name=_PREFERRED)


class Affinity(Shape, frozen=True):
    node_affinity: NodeAffinity | None = None
    pod_affinity: PodAffinity | None = None
    pod_anti_affinity: PodAffinity | None = None


class SpreadConstraint(Shape, frozen=True):
    max_skew: int
    topology_key: str
    when_unsatisfiable: str
    label_selector: LabelSelector | None = None
    min_domains: int | None = None
    node_affinity_policy: str | None = None
    node_taints_policy: str | None = None
    match_label_keys: tuple[str, ...] = ()


class VolumeClaimSpec(Shape, frozen=True):
    access_modes: tuple[str, ...] = ()
    storage_class_name: str | None = None
    volume_name: str = ""
    volume_mode: str = "Filesystem"
    volume_attributes_class_name: str = ""
    selector: LabelSelector | None = None
    resources: Resources | None = None


class VolumeClaimTemplate(Shape, frozen=True):
    spec: VolumeClaimSpec = VolumeClaimSpec()


class VolumeSource(Shape, frozen=True):
    """The identifying fields of every kind of volume that scheduling looks at."""

    claim_name: str = ""
    volume_claim_template: VolumeClaimTemplate | None = None
    disk_uri: str = msgspec.field(default="", name="diskURI")
    pd_name: str = ""
    volume_id: str = msgspec.field(default="", name="volumeID")
    iqn: str = ""
    monitors: tuple[str, ...] = ()
    pool: str = "rbd"
    image: str = ""
    read_only: bool = False


class Volume(Shape, frozen=True):
    name: str = ""
    persistent_volume_claim: VolumeSource | None = None
    ephemeral: VolumeSource | None = None
    gce_persistent_disk: VolumeSource | None = None
    aws_elastic_block_store: VolumeSource | None = None
    azure_disk: VolumeSource | None = None
    cinder: VolumeSource | None = None
    portworx_volume: VolumeSource | None = None
    iscsi: VolumeSource | None = None
    rbd: VolumeSource | None = None

    @property
    def affects_scheduling(self) -> bool:
        return any(msgspec.structs.astuple(self)[1:])


class PodClaim(Shape, frozen=True):
    """An entry of `spec.resourceClaims`, or of `status.resourceClaimStatuses`."""

    name: str
    resource_claim_name: str | None = None
    resource_claim_template_name: str | None = None


class Named(Shape, frozen=True):
    name: str = ""


class WorkloadReference(Shape, frozen=True):
    """How a pod names its group in Kubernetes 1.35."""

    name: str = ""
    pod_group: str = ""
    pod_group_replica_key: str = ""


class SchedulingGroup(Shape, frozen=True):
    pod_group_name: str = ""


class PodSpec(Shape, frozen=True):
    node_name: str = ""
    scheduler_name: str = DEFAULT_SCHEDULER
    priority: int | None = None
    priority_class_name: str = ""
    preemption_policy: str = ""
    termination_grace_period_seconds: int = 30
    host_network: bool = False
    host_users: bool | None = None
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    resources: Resources | None = None
    overhead: dict[str, Quantity] = {}
    node_selector: dict[str, str] = {}
    affinity: Affinity | None = None
    tolerations: tuple[Toleration, ...] = ()
    topology_spread_constraints: tuple[SpreadConstraint, ...] = ()
    volumes: tuple[Volume, ...] = ()
    resource_claims: tuple[PodClaim, ...] = ()
    scheduling_gates: tuple[Named, ...] = ()
    workload_ref: WorkloadReference | None = None
    scheduling_group: SchedulingGroup | None = None
    eviction_responders: tuple[Named, ...] = ()


class PodCondition(Shape, frozen=True):
    type: str
    status: str
    reason: str = ""
    last_transition_time: datetime | None = None


class ContainerStatus(Shape, frozen=True):
    name: str = ""
    resources: Resources | None = None
    allocated_resources: dict[str, Quantity] = {}


class ExtendedClaimStatus(Shape, frozen=True):
    resource_claim_name: str = ""


class ClaimedAmount(Shape, frozen=True):
    name: str = ""
    quantity: Quantity = 0
    per_pod: Quantity = 0
    per_container: Quantity = 0


class NodeResourceClaimStatus(Shape, frozen=True):
    """What a claim's devices take of the node's own resources. 1.36 has only `resources`."""

    containers: tuple[str, ...] = ()
    resources: dict[str, Quantity] = {}
    mapping: tuple[ClaimedAmount, ...] = ()
    overhead: tuple[ClaimedAmount, ...] = ()


class PodStatus(Shape, frozen=True):
    phase: str = "Pending"
    start_time: datetime | None = None
    nominated_node_name: str = ""
    conditions: tuple[PodCondition, ...] = ()
    container_statuses: tuple[ContainerStatus, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()
    resources: Resources | None = None
    allocated_resources: dict[str, Quantity] = {}
    resource_claim_statuses: tuple[PodClaim, ...] = ()
    extended_resource_claim_status: ExtendedClaimStatus | None = None
    node_allocatable_resource_claim_statuses: tuple[NodeResourceClaimStatus, ...] = ()


class PodManifest(Object, frozen=True):
    spec: PodSpec = PodSpec()
    status: PodStatus = PodStatus()

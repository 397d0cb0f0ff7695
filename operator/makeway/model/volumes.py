"""The storage objects that scheduling depends on."""

from collections.abc import Hashable, Iterator, Mapping

from makeway.model.meta import Object, Shape
from makeway.model.podspec import VolumeClaimSpec, VolumeSource
from makeway.model.selectors import NodeSelector
from makeway.model.units import Quantity

SELECTED_NODE = "volume.kubernetes.io/selected-node"
_BIND_COMPLETED = "pv.kubernetes.io/bind-completed"
_LEGACY_CLASS = "volume.beta.kubernetes.io/storage-class"
_MIGRATED_PLUGINS = "storage.alpha.kubernetes.io/migrated-plugins"
_DEFAULT_CLASS = "storageclass.kubernetes.io/is-default-class"


class VolumeStatus(Shape, frozen=True):
    phase: str = ""


class PersistentVolumeClaim(Object, frozen=True):
    spec: VolumeClaimSpec = VolumeClaimSpec()
    status: VolumeStatus = VolumeStatus()

    @property
    def bound(self) -> bool:
        return bool(self.spec.volume_name) and _BIND_COMPLETED in self.metadata.annotations

    @property
    def storage_class(self) -> str:
        return self.metadata.annotations.get(_LEGACY_CLASS, self.spec.storage_class_name or "")

    @property
    def selected_node(self) -> str | None:
        """The node for which the scheduler has asked for a volume to be provisioned."""
        return self.metadata.annotations.get(SELECTED_NODE)

    def index_keys(self) -> tuple[()]:
        return ()


class ClaimReference(Shape, frozen=True):
    namespace: str = ""
    name: str = ""
    uid: str = ""


class CSISource(Shape, frozen=True):
    driver: str = ""
    volume_handle: str = ""


class VolumeNodeAffinity(Shape, frozen=True):
    required: NodeSelector | None = None


class PersistentVolumeSpec(Shape, frozen=True):
    capacity: dict[str, Quantity] = {}
    access_modes: tuple[str, ...] = ()
    storage_class_name: str = ""
    volume_mode: str = "Filesystem"
    volume_attributes_class_name: str = ""
    claim_ref: ClaimReference | None = None
    node_affinity: VolumeNodeAffinity | None = None
    csi: CSISource | None = None
    gce_persistent_disk: VolumeSource | None = None
    aws_elastic_block_store: VolumeSource | None = None
    azure_disk: VolumeSource | None = None
    cinder: VolumeSource | None = None
    portworx_volume: VolumeSource | None = None


class PersistentVolume(Object, frozen=True):
    spec: PersistentVolumeSpec = PersistentVolumeSpec()
    status: VolumeStatus = VolumeStatus()

    @property
    def storage_class(self) -> str:
        return self.metadata.annotations.get(_LEGACY_CLASS, self.spec.storage_class_name)

    def reaches(self, labels: Mapping[str, str]) -> bool:
        """Whether its node affinity admits a node. Kubernetes ignores `matchFields` here."""
        required = self.spec.node_affinity.required if self.spec.node_affinity else None
        return required is None or any(
            (term.match_expressions or term.match_fields)
            and all(entry.matches(labels) for entry in term.match_expressions)
            for term in required.node_selector_terms
        )

    def index_keys(self) -> Iterator[Hashable]:
        if claim := self.spec.claim_ref:
            yield ("claim", claim.namespace, claim.name)
        else:
            yield ("unclaimed", self.storage_class)


class TopologyRequirement(Shape, frozen=True):
    key: str = ""
    values: tuple[str, ...] = ()


class TopologyTerm(Shape, frozen=True):
    match_label_expressions: tuple[TopologyRequirement, ...] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        entries = self.match_label_expressions
        return bool(entries) and all(labels.get(entry.key) in entry.values for entry in entries)


class StorageClass(Object, frozen=True):
    provisioner: str = ""
    volume_binding_mode: str = "Immediate"
    allowed_topologies: tuple[TopologyTerm, ...] = ()

    @property
    def default(self) -> bool:
        return self.metadata.annotations.get(_DEFAULT_CLASS) == "true"

    def provisions_for(self, labels: Mapping[str, str]) -> bool:
        """Whether it makes volumes on demand for a node with these labels."""
        if self.provisioner in ("", "kubernetes.io/no-provisioner"):
            return False
        terms = self.allowed_topologies
        return not terms or any(term.matches(labels) for term in terms)


class AttachLimit(Shape, frozen=True):
    count: int | None = None


class NodeDriver(Shape, frozen=True):
    name: str = ""
    allocatable: AttachLimit | None = None


class CSINodeSpec(Shape, frozen=True):
    drivers: tuple[NodeDriver, ...] | None = None


class CSINode(Object, frozen=True):
    spec: CSINodeSpec = CSINodeSpec()

    @property
    def limits(self) -> dict[str, int]:
        """How many volumes the node can attach, for each driver that has a limit."""
        return {
            driver.name: driver.allocatable.count
            for driver in self.spec.drivers or ()
            if driver.allocatable and driver.allocatable.count is not None
        }

    def runs(self, driver: str) -> bool:
        return any(entry.name == driver for entry in self.spec.drivers or ())

    def migrated(self, plugin: str) -> bool:
        """Whether a CSI driver stands in for that in-tree plugin on this node."""
        return plugin in self.metadata.annotations.get(_MIGRATED_PLUGINS, "").split(",")


class CSIDriverSpec(Shape, frozen=True):
    storage_capacity: bool = False
    prevent_pod_scheduling_if_missing: bool = False


class CSIDriver(Object, frozen=True):
    spec: CSIDriverSpec = CSIDriverSpec()


class AttachmentSource(Shape, frozen=True):
    persistent_volume_name: str = ""


class AttachmentSpec(Shape, frozen=True):
    attacher: str = ""
    node_name: str = ""
    source: AttachmentSource = AttachmentSource()


class AttachmentError(Shape, frozen=True):
    """Only its presence matters."""


class AttachmentStatus(Shape, frozen=True):
    detach_error: AttachmentError | None = None


class VolumeAttachment(Object, frozen=True):
    spec: AttachmentSpec = AttachmentSpec()
    status: AttachmentStatus = AttachmentStatus()

    def index_keys(self) -> Iterator[Hashable]:
        yield ("node", self.spec.node_name)

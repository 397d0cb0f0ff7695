"""Every kind of object that the planner reads: where the API serves it, and how it decodes."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from makeway.model import core, deployments, devices, keys, owners, quotas, volumes
from makeway.model.gangs.sources import SOURCES
from makeway.model.kueue import KueueWorkload, ResourceFlavor, WorkloadPriorityClass
from makeway.model.meta import Object, Stored
from makeway.model.node import Node, NodeManifest, slim_node
from makeway.model.pod import Pod, slim_pod
from makeway.model.podspec import PodManifest
from makeway.model.policies.placement import PlacementPolicy
from makeway.model.policies.preemption import PreemptionPolicy
from makeway.model.policies.taint import TaintPolicy
from makeway.model.preemption import Preemption
from makeway.model.preemption_storage import FinishedPreemption, summary_of, unpacked
from makeway.model.workloads import Workload


@dataclass(frozen=True)
class Kind:
    stored: type[Stored]
    """The type that the cluster view keeps."""
    manifest: type[Object]
    """The type that the API's JSON decodes into."""
    slim: Callable[[Any], Stored]
    """From `manifest` to `stored`. May raise ValueError."""
    name: str
    group: str
    versions: tuple[str, ...]
    """The versions that can be read, best first."""
    plural: str
    namespaced: bool
    optional: bool
    """Whether a cluster may lack this API, or gain it later."""
    summary: tuple[type[Stored], Callable[[Any], Stored | None]] | None = None
    """A smaller type that the operator's cache keeps instead, where the function gives one."""
    dispensable: bool = False
    """Whether decisions are safe without it. If it cannot be read, it then counts as absent."""
    custom: bool = False
    """Whether it is optional and comes with a CRD, whose creation is the sign to look again."""


def _kind(
    stored: type[Object],
    resource: str,
    *versions: str,
    name: str = "",
    namespaced: bool = False,
    optional: bool = False,
    dispensable: bool = False,
    custom: bool = False,
) -> Kind:
    plural, _, group = resource.partition(".")
    return Kind(
        stored=stored,
        manifest=stored,
        slim=lambda manifest: manifest,
        name=name or stored.__name__,
        group=group,
        versions=versions or ((keys.VERSION,) if group == keys.GROUP else ("v1",)),
        plural=plural,
        namespaced=namespaced,
        optional=optional,
        dispensable=dispensable,
        custom=custom,
    )


KINDS: tuple[Kind, ...] = (
    Kind(Pod, PodManifest, slim_pod, "Pod", "", ("v1",), "pods", True, False),
    Kind(Node, NodeManifest, slim_node, "Node", "", ("v1",), "nodes", False, False),
    _kind(core.Namespace, "namespaces"),
    _kind(core.PauseSwitch, "configmaps", name="ConfigMap", namespaced=True),
    _kind(core.PriorityClass, "priorityclasses.scheduling.k8s.io"),
    _kind(core.PodDisruptionBudget, "poddisruptionbudgets.policy", namespaced=True),
    _kind(volumes.PersistentVolumeClaim, "persistentvolumeclaims", namespaced=True),
    _kind(volumes.PersistentVolume, "persistentvolumes"),
    _kind(volumes.StorageClass, "storageclasses.storage.k8s.io"),
    _kind(volumes.CSINode, "csinodes.storage.k8s.io"),
    _kind(volumes.CSIDriver, "csidrivers.storage.k8s.io"),
    _kind(volumes.VolumeAttachment, "volumeattachments.storage.k8s.io"),
    _kind(owners.Service, "services", namespaced=True),
    _kind(owners.ReplicationController, "replicationcontrollers", namespaced=True),
    _kind(owners.ReplicaSet, "replicasets.apps", namespaced=True),
    _kind(owners.StatefulSet, "statefulsets.apps", namespaced=True),
    _kind(owners.Job, "jobs.batch", namespaced=True),
    _kind(deployments.Deployment, "deployments.apps", namespaced=True, dispensable=True),
    _kind(quotas.ResourceQuota, "resourcequotas", namespaced=True, dispensable=True),
    _kind(devices.DeviceClass, "deviceclasses.resource.k8s.io", optional=True),
    _kind(devices.ResourceSlice, "resourceslices.resource.k8s.io", optional=True),
    _kind(devices.ResourceClaim, "resourceclaims.resource.k8s.io", namespaced=True, optional=True),
    _kind(
        devices.ResourceClaimTemplate,
        "resourceclaimtemplates.resource.k8s.io",
        namespaced=True,
        optional=True,
    ),
    _kind(
        devices.DeviceTaintRule,
        "devicetaintrules.resource.k8s.io",
        *("v1", "v1beta2", "v1alpha3"),
        optional=True,
    ),
    _kind(PreemptionPolicy, "preemptionpolicies.makeway.dev"),
    _kind(TaintPolicy, "taintpolicies.makeway.dev"),
    _kind(PlacementPolicy, "placementpolicies.makeway.dev"),
    replace(
        _kind(Preemption, "preemptions.makeway.dev"),
        slim=unpacked,
        summary=(FinishedPreemption, summary_of),
    ),
    _kind(Workload, "workloads.makeway.dev", namespaced=True),
    _kind(
        KueueWorkload,
        "workloads.kueue.x-k8s.io",
        *("v1beta2", "v1beta1"),
        name="Workload",
        namespaced=True,
        optional=True,
        custom=True,
    ),
    *(
        _kind(
            stored,
            f"{plural}.kueue.x-k8s.io",
            *("v1beta2", "v1beta1"),
            optional=True,
            dispensable=True,
            custom=True,
        )
        for stored, plural in (
            (ResourceFlavor, "resourceflavors"),
            (WorkloadPriorityClass, "workloadpriorityclasses"),
        )
    ),
    *(
        _kind(
            source.shape,
            f"{source.object_kind.lower()}s.{source.api_group}",
            *source.versions,
            name=source.object_kind,
            namespaced=True,
            optional=True,
            dispensable=True,
            custom=not source.built_in,
        )
        for source in SOURCES
        if source.shape
    ),
)

KIND_OF: dict[type[Stored], Kind] = {kind.stored: kind for kind in KINDS}
KIND_OF[FinishedPreemption] = KIND_OF[Preemption]


def find_kind(api_version: str, name: str) -> Kind | None:
    """The kind of a manifest with that `apiVersion` and `kind`."""
    group = api_version.rpartition("/")[0]
    return next((kind for kind in KINDS if (kind.group, kind.name) == (group, name)), None)

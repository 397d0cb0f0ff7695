"""Kubernetes' own groups: the PodGroup of 1.36 and later, and the Workload of 1.35."""

from collections.abc import Mapping
from typing import Any

from makeway.model.gangs.sources.source import UNKNOWN, GroupSource, GroupTerms
from makeway.model.meta import Object, Shape
from makeway.model.podspec import Named, PodManifest

_SEPARATOR = "_"  # no name can have it


class GangPolicy(Shape, frozen=True):
    min_count: int | None = None


class SchedulingPolicy(Shape, frozen=True):
    basic: dict[str, Any] | None = None
    gang: GangPolicy | None = None


class TopologyConstraint(Shape, frozen=True):
    key: str = ""


class SchedulingConstraints(Shape, frozen=True):
    topology: tuple[TopologyConstraint, ...] = ()


class NativePodGroupSpec(Shape, frozen=True):
    scheduling_policy: SchedulingPolicy = SchedulingPolicy()
    disruption_mode: str | dict[str, Any] | None = None
    """A string in 1.36, and an object with one key from 1.37 on."""
    scheduling_constraints: SchedulingConstraints = SchedulingConstraints()
    priority: int | None = None
    priority_class_name: str = ""
    preemption_policy: str = ""
    resource_claims: tuple[Named, ...] = ()
    parent_composite_pod_group_name: str = ""


class NativePodGroup(Object, frozen=True):
    spec: NativePodGroupSpec = NativePodGroupSpec()


class NativePodGroups(GroupSource):
    name = "podgroup"
    api_group = "scheduling.k8s.io"
    versions = ("v1beta1", "v1alpha3", "v1alpha2")
    shape = NativePodGroup
    built_in = True

    def group_of(self, pod: PodManifest) -> str:
        group = pod.spec.scheduling_group
        return group.pod_group_name if group else ""

    def terms(
        self, group: str, declared: Object | None, annotations: Mapping[str, str]
    ) -> GroupTerms:
        if not isinstance(declared, NativePodGroup):
            return UNKNOWN
        spec = declared.spec
        mode, policy = spec.disruption_mode, spec.scheduling_policy
        topology = [each.key for each in spec.scheduling_constraints.topology]
        # A mode that is new to makeway counts as `all`.
        single = not mode or mode == "Pod" or (isinstance(mode, dict) and "single" in mode)
        if single:
            modelled = policy.basic is not None and not topology
        else:
            modelled = policy.gang is not None and len(topology) <= 1
        return GroupTerms(
            gang=not single,
            minimum=policy.gang.min_count if policy.gang else None,
            topology=topology[0] if topology else "",
            predictable=modelled
            and not (spec.resource_claims or spec.parent_composite_pod_group_name),
            priority=spec.priority,
            priority_class=spec.priority_class_name,
            never_preempts=spec.preemption_policy == "Never",
        )


class NativeWorkloadGroup(Shape, frozen=True):
    name: str = ""
    policy: SchedulingPolicy = SchedulingPolicy()


class NativeWorkloadSpec(Shape, frozen=True):
    pod_groups: tuple[NativeWorkloadGroup, ...] = ()


class NativeWorkload(Object, frozen=True):
    spec: NativeWorkloadSpec = NativeWorkloadSpec()


class NativeWorkloads(GroupSource):
    """There is no disruption mode yet, so the gang policy decides. Each replica is a gang."""

    name = "workloadref"
    kind = "WorkloadPodGroup"
    api_group = "scheduling.k8s.io"
    versions = ("v1alpha1",)
    shape = NativeWorkload
    object_kind = "Workload"
    built_in = True

    def group_of(self, pod: PodManifest) -> str:
        if (ref := pod.spec.workload_ref) is None:
            return ""
        parts = ref.name, ref.pod_group, ref.pod_group_replica_key
        return _SEPARATOR.join(parts).rstrip(_SEPARATOR)

    def object_name(self, group: str) -> str:
        return group.partition(_SEPARATOR)[0]

    def terms(
        self, group: str, declared: Object | None, annotations: Mapping[str, str]
    ) -> GroupTerms:
        listed = declared.spec.pod_groups if isinstance(declared, NativeWorkload) else ()
        policy = next((g.policy for g in listed if [g.name] == group.split(_SEPARATOR)[1:2]), None)
        if policy and policy.gang:
            minimum = policy.gang.min_count
            return GroupTerms(minimum=minimum, shrinks=minimum is not None, predictable=True)
        if policy and policy.basic is not None:
            return GroupTerms(gang=False, predictable=True)
        return UNKNOWN

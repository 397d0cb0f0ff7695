"""What the API server does to a pod on creation, for pods that `explain -f` only imagines."""

from collections.abc import Mapping

from msgspec.structs import replace

from makeway.model.cluster import Cluster
from makeway.model.core import PriorityClass
from makeway.model.meta import epoch
from makeway.model.podspec import PodAffinity, PodManifest, PodSpec, Resources
from makeway.model.requests import declared
from makeway.model.selectors import LabelSelector, Toleration
from makeway.model.units import parse_quantity
from makeway.model.volumes import PersistentVolumeClaim, StorageClass

_DEFAULT_TOLERATIONS = ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")
_DEFAULT_TOLERATION_SECONDS = 300


def admit(manifest: PodManifest, cluster: Cluster) -> PodManifest:
    """The pod as it would be stored. Raises ValueError for one that would be refused."""
    _check(manifest.spec)
    spec = _with_priority(manifest.spec, cluster)
    spec = _with_default_tolerations(spec)
    spec = _with_pod_level_requests(spec)
    spec = _with_label_keys_merged(spec, manifest.metadata.labels)
    return replace(manifest, spec=spec)


def admit_volume_claim(claim: PersistentVolumeClaim, cluster: Cluster) -> PersistentVolumeClaim:
    """The claim as it would be stored. Raises ValueError for one that would be refused."""
    _check_quantities(claim.spec.resources, "resources")
    if claim.spec.storage_class_name is not None:
        return claim
    defaults = sorted(
        (-(epoch(each.metadata.creation_timestamp) or 0), name)
        for name, each in cluster.all(StorageClass).items()
        if each.default
    )
    name = defaults[0][1] if defaults else None
    return replace(claim, spec=replace(claim.spec, storage_class_name=name))


def _check(spec: PodSpec) -> None:
    if not spec.containers:
        raise ValueError("the pod has no containers")
    if spec.node_name:
        raise ValueError(
            "`nodeName` bypasses the scheduler, so nothing is preempted for the pod; "
            "use a nodeSelector on kubernetes.io/hostname"
        )
    for container in (*spec.init_containers, *spec.containers):
        _check_quantities(container.resources, f"container {container.name}: resources")
    _check_quantities(spec.resources, "resources")
    _check_quantities(Resources(requests=spec.overhead), "overhead")
    for volume in spec.volumes:
        if template := volume.ephemeral and volume.ephemeral.volume_claim_template:
            _check_quantities(template.spec.resources, f"volume {volume.name}: resources")
    for claim in spec.resource_claims:
        if bool(claim.resource_claim_name) == bool(claim.resource_claim_template_name):
            raise ValueError(
                f"resource claim {claim.name} needs one of resourceClaimName "
                "and resourceClaimTemplateName"
            )


def _check_quantities(resources: Resources | None, place: str) -> None:
    for field in ("requests", "limits") if resources else ():
        for name, value in getattr(resources, field).items():
            try:
                if parse_quantity(value) < 0:
                    raise ValueError(f"{value!r} is negative")
            except ValueError as error:
                raise ValueError(f"{place}.{field}.{name}: {error}") from error


def _with_priority(spec: PodSpec, cluster: Cluster) -> PodSpec:
    classes = cluster.all(PriorityClass)
    if name := spec.priority_class_name:
        if name not in classes:
            raise ValueError(f"PriorityClass {name} is neither in the cluster nor in the input")
        chosen: PriorityClass | None = classes[name]
    else:
        defaults = (c for c in classes.values() if c.global_default)
        chosen = min(defaults, key=lambda c: c.value, default=None)
    value = chosen.value if chosen else 0
    policy = chosen.preemption_policy if chosen else "PreemptLowerPriority"
    if spec.priority not in (None, value) or spec.preemption_policy not in ("", policy):
        raise ValueError(
            "the API server refuses a `priority` or `preemptionPolicy` that differs from "
            f"the PriorityClass's ({value}, {policy}); set priorityClassName instead"
        )
    name = chosen.name if chosen else ""
    return replace(spec, priority=value, preemption_policy=policy, priority_class_name=name)


def _with_default_tolerations(spec: PodSpec) -> PodSpec:
    own = {t.key for t in spec.tolerations if t.effect in ("", "NoExecute")}
    added = [
        Toleration(
            key=key,
            operator="Exists",
            effect="NoExecute",
            toleration_seconds=_DEFAULT_TOLERATION_SECONDS,
        )
        for key in _DEFAULT_TOLERATIONS
        if own.isdisjoint((key, ""))
    ]
    return replace(spec, tolerations=(*spec.tolerations, *added))


def _with_pod_level_requests(spec: PodSpec) -> PodSpec:
    """A pod-level limit is the request where no container has one. `declared` does containers."""
    if spec.resources is None:
        return spec
    containers = (*spec.init_containers, *spec.containers)
    asked = {name for container in containers for name in declared(container.resources)}
    implied = {
        name: limit
        for name, limit in spec.resources.limits.items()
        if name not in asked or name.startswith("hugepages-")
    }
    requests = {**implied, **spec.resources.requests}
    return replace(spec, resources=replace(spec.resources, requests=requests))


def _with_label_keys_merged(spec: PodSpec, labels: Mapping[str, str]) -> PodSpec:
    def narrowed(
        selector: LabelSelector | None, same: tuple[str, ...], other: tuple[str, ...] = ()
    ) -> LabelSelector | None:
        return selector and selector.narrowed(labels, same, other)

    def merged(affinity: PodAffinity | None) -> PodAffinity | None:
        terms = [
            replace(
                term,
                label_selector=narrowed(
                    term.label_selector, term.match_label_keys, term.mismatch_label_keys
                ),
            )
            for term in (affinity.required if affinity else ())
        ]
        return affinity and replace(affinity, required=tuple(terms))

    spread = [
        replace(rule, label_selector=narrowed(rule.label_selector, rule.match_label_keys))
        for rule in spec.topology_spread_constraints
    ]
    affinity = spec.affinity and replace(
        spec.affinity,
        pod_affinity=merged(spec.affinity.pod_affinity),
        pod_anti_affinity=merged(spec.affinity.pod_anti_affinity),
    )
    return replace(spec, affinity=affinity, topology_spread_constraints=tuple(spread))

"""The pod that a manifest would create, with the name and labels its controller would give it."""

import difflib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from makeway.cli.explain.documents import Document

POD_MAKERS = {
    ("", "Pod"): (),
    ("apps", "Deployment"): ("spec", "template"),
    ("apps", "StatefulSet"): ("spec", "template"),
    ("apps", "ReplicaSet"): ("spec", "template"),
    ("batch", "Job"): ("spec", "template"),
    ("batch", "CronJob"): ("spec", "jobTemplate", "spec", "template"),
}
"""By group and kind: the path of the pod's metadata and spec."""

# The decoder skips unknown fields, so a misspelt one would silently change the answer.
_POD_FIELDS = """
    activeDeadlineSeconds affinity automountServiceAccountToken containers dnsConfig dnsPolicy
    enableServiceLinks ephemeralContainers evictionResponders
    hostAliases hostIPC hostNetwork hostPID hostUsers
    hostname hostnameOverride imagePullSecrets initContainers nodeName nodeSelector os overhead
    preemptionPolicy priority priorityClassName readinessGates resourceClaims resources
    restartPolicy runtimeClassName schedulerName schedulingGates schedulingGroup securityContext
    serviceAccount serviceAccountName setHostnameAsFQDN shareProcessNamespace subdomain
    terminationGracePeriodSeconds tolerations topologySpreadConstraints volumes workloadRef
"""
_CONTAINER_FIELDS = """
    args command env envFrom image imagePullPolicy lifecycle livenessProbe name ports
    readinessProbe resizePolicy resources restartPolicy restartPolicyRules securityContext
    startupProbe stdin stdinOnce terminationMessagePath terminationMessagePolicy tty volumeDevices
    volumeMounts workingDir
"""
_RESOURCE_FIELDS = "claims limits requests"
_AFFINITY_FIELDS = "nodeAffinity podAffinity podAntiAffinity"
JOB_NAME = "batch.kubernetes.io/job-name"
_NEW = "new"
"""Stands for the random or hashed part of a name or label."""


@dataclass
class Template:
    kind: str
    name: str
    namespace: str
    path: str
    """Where the pod's fields are in the document, as a prefix."""
    metadata: dict[str, Any]
    spec: dict[str, Any]
    replicas: int = 1
    claim_templates: dict[str, Any] = field(default_factory=dict)
    """The spec of each of a StatefulSet's volume claims, by name."""
    notes: list[str] = field(default_factory=list)
    added_labels: dict[str, str] = field(default_factory=dict)
    """By a controller that is not built in, like the next."""
    added_annotations: dict[str, str] = field(default_factory=dict)

    def pod(self, index: int) -> dict[str, Any]:
        """The manifest of the pod with that ordinal."""
        name = {"Pod": self.name, "StatefulSet": f"{self.name}-{index}"}.get(
            self.kind, f"{self.name}-{_NEW}-{index}"
        )
        metadata = {
            "name": name,
            "namespace": self.namespace,
            "labels": self._labels(name, index),
            "annotations": _joined(self.metadata.get("annotations", {}), self.added_annotations),
        }
        claimed = [
            {"name": volume, "persistentVolumeClaim": {"claimName": f"{volume}-{name}"}}
            for volume in self.claim_templates
        ]
        spec = self.spec
        if claimed:
            own = [
                v
                for v in _mappings(spec, "volumes")
                if v.get("name") not in [*self.claim_templates]
            ]
            spec = {**spec, "volumes": [*own, *claimed]}
        return {"metadata": metadata, "spec": spec}

    @property
    def asks_for_devices(self) -> bool:
        limits = (at(each, "resources", "limits") for each in _mappings(self.spec, "containers"))
        extended = ("/" in name for each in limits if isinstance(each, dict) for name in each)
        return bool(self.spec.get("resourceClaims")) or any(extended)

    def _labels(self, pod_name: str, index: int) -> Any:
        own = self.metadata.get("labels", {})
        unique = f"{self.name}-{_NEW}"
        job = dict.fromkeys(("job-name", JOB_NAME), self.name)
        job |= dict.fromkeys(("controller-uid", "batch.kubernetes.io/controller-uid"), unique)
        added = {
            "Deployment": {"pod-template-hash": unique},
            "StatefulSet": {
                "controller-revision-hash": unique,
                "statefulset.kubernetes.io/pod-name": pod_name,
                "apps.kubernetes.io/pod-index": str(index),
            },
            "Job": job,
            "CronJob": dict.fromkeys(job, unique),
        }.get(self.kind, self.added_labels)
        return _joined(own, added)


def _joined(own: Any, added: dict[str, str]) -> Any:
    """What is no mapping is left for the decoder to name."""
    return {**own, **added} if isinstance(own, dict) else own


def template_of(document: Document, namespace: str) -> Template:
    path = POD_MAKERS[document.group, document.kind]
    owner = path[:-1]
    replicas = 1
    if path:
        parallelism = count_at(document, *owner, "parallelism")
        at_once = count_at(document, *owner, "replicas", default=parallelism)
        replicas = min(at_once, count_at(document, *owner, "completions", default=at_once))
    template = template_at(document, namespace, path, replicas)
    template.claim_templates = claim_templates_at(document, *owner) if path else {}
    return template


def claim_templates_at(document: Document, *path: str) -> dict[str, Any]:
    claims = _mappings(at(document.body, *path), "volumeClaimTemplates")
    return {str(at(claim, "metadata", "name")): claim.get("spec", {}) for claim in claims}


def template_at(
    document: Document, namespace: str, path: tuple[str | int, ...], replicas: int
) -> Template:
    prefix, source = _spelled(path), at(document.body, *path)
    spec, metadata = at(source, "spec"), at(source, "metadata") or {}
    for part, value in (("spec", spec), ("metadata", metadata)):
        if not isinstance(value, dict):
            raise document.error(f"{prefix}{part} is missing, or is not a mapping")
    if document.kind == "Pod" and "uid" in document.body["metadata"]:
        # Exported from a cluster: leave out what admission and the scheduler filled in.
        spec = {
            k: v for k, v in spec.items() if k not in ("nodeName", "priority", "preemptionPolicy")
        }
    return Template(
        kind=document.kind,
        name=name_of(document),
        namespace=namespace,
        path=prefix,
        metadata=metadata,
        spec=spec,
        replicas=replicas,
        notes=list(_notes(spec, f"{prefix}spec")),
    )


def name_of(document: Document) -> str:
    metadata = document.body["metadata"]
    return metadata.get("name") or f"{metadata.get('generateName', '')}{_NEW}"


def count_at(document: Document, *path: str | int, default: int = 1) -> int:
    count = at(document.body, *path)
    if count is not None and (type(count) is not int or count < 0):
        raise document.error(f"`{_spelled(path)[:-1]}` is not a whole number of 0 or more")
    return default if count is None else count


def _spelled(path: tuple[str | int, ...]) -> str:
    """As a prefix, such as `spec.jobs[0].`."""
    steps = (f"[{step}]." if isinstance(step, int) else f"{step}." for step in path)
    return "".join(steps).replace(".[", "[")


def _notes(spec: dict[str, Any], path: str) -> Iterator[str]:
    yield from _unknown_fields(spec, _POD_FIELDS, path)
    yield from _unknown_fields(spec.get("affinity"), _AFFINITY_FIELDS, f"{path}.affinity")
    yield from _unknown_fields(spec.get("resources"), _RESOURCE_FIELDS, f"{path}.resources")
    for group in ("initContainers", "containers"):
        for number, container in enumerate(_mappings(spec, group)):
            place = f"{path}.{group}[{number}]"
            yield from _unknown_fields(container, _CONTAINER_FIELDS, place)
            resources = container.get("resources")
            yield from _unknown_fields(resources, _RESOURCE_FIELDS, f"{place}.resources")
    if "runtimeClassName" in spec and "overhead" not in spec:
        yield "What its RuntimeClass adds (overhead, node selector, tolerations) is not counted."


def _unknown_fields(mapping: Any, known: str, path: str) -> Iterator[str]:
    names = known.split()
    unknown = [key for key in mapping if key not in names] if isinstance(mapping, dict) else []
    for key in unknown[:5]:
        near = difflib.get_close_matches(key[:60], names, n=1)
        hint = f" Did you mean {near[0]}?" if near else ""
        yield f"{path}.{key} is not a known field, and was ignored.{hint}"


def at(value: Any, *path: str | int) -> Any:
    for step in path:
        if isinstance(value, list) and isinstance(step, int):
            value = value[step]
        else:
            value = value.get(step) if isinstance(value, dict) else None
    return value


def _mappings(parent: Any, key: str) -> list[dict[str, Any]]:
    items = at(parent, key)
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []

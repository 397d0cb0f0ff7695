"""Turn the documents of `explain -f` into the pods they would create, and the view they change."""

import copy
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import msgspec

from makeway.cli.explain.documents import Document
from makeway.cli.explain.gang_templates import (
    GANG_KINDS,
    GROUP_INDEX,
    NO_CLUSTER_OF_ITS_OWN,
    is_queued,
    selects_a_cluster,
    unpredicted,
)
from makeway.cli.explain.pod_admission import admit, admit_volume_claim
from makeway.cli.explain.pod_templates import JOB_NAME, POD_MAKERS, Template, name_of, template_of
from makeway.cli.output import some
from makeway.model import keys
from makeway.model.cluster import Cluster
from makeway.model.core import Namespace, PodDisruptionBudget, PriorityClass
from makeway.model.decoding import convert
from makeway.model.devices import DeviceClass, ResourceClaim, ResourceClaimTemplate
from makeway.model.errors import MakewayError
from makeway.model.gangs.registry import adapter_of, workload_of
from makeway.model.gangs.sources import SOURCES
from makeway.model.kinds import KIND_OF, Kind, find_kind
from makeway.model.meta import Stored
from makeway.model.pod import Pod, slim_pod
from makeway.model.podspec import PodManifest
from makeway.model.policies.placement import PlacementPolicy, winning_policy
from makeway.model.policies.preemption import PreemptionPolicy
from makeway.model.policies.taint import TaintPolicy
from makeway.model.volumes import PersistentVolumeClaim, StorageClass
from makeway.model.workloads import Workload
from makeway.planning.kueue.priorities import as_ranked
from makeway.planning.placement.default_spread import default_spread

T = TypeVar("T")

_REPLACED: tuple[type[Stored], ...] = (
    *(Namespace, PriorityClass, DeviceClass, ResourceClaimTemplate, StorageClass),
    *(PreemptionPolicy, TaintPolicy, PlacementPolicy),
    *(source.shape for source in SOURCES if source.shape),
)
_ADDED_IF_NEW: tuple[type[Stored], ...] = (ResourceClaim, PersistentVolumeClaim, Workload)
"""Applying one of these again would leave its status, which the answer depends on."""
_NAME = re.compile(r"[a-z0-9]([-.a-z0-9]{0,251}[a-z0-9])?")
_MAX_MEMBERS = 5000
_MAX_MEMBER_BYTES = 64 * 2**20
_LONG_AGO = 1.0


@dataclass
class Submitted:
    """An object that makes pods."""

    kind: str
    name: str
    pods: list[Pod]
    """One, unless they are a gang."""
    notes: list[str] = field(default_factory=list)
    shared_labels: dict[str, str] = field(default_factory=dict)
    """For a kind whose pods run together: the labels that tell them from all others."""
    group: tuple[str, str] | None = None
    """For any other kind: the adapter and key of the PodGroup or `groupBy` gang that it joins."""
    queued: bool = False
    """Whether Kueue is to admit it."""


@dataclass
class Submission:
    cluster: Cluster
    """A fork, with the input's claims, classes, policies and Workloads in it."""
    submitted: list[Submitted]
    notes: list[str]


def submit(
    documents: Sequence[Document], cluster: Cluster, namespace: str, *, now: float, named: bool
) -> Submission:
    """`named` says that the user gave `namespace`, so that no object may name another."""
    world, notes = cluster.fork(), []
    makers = []
    # Claims last, since they take the default of the classes.
    for document in sorted(documents, key=lambda d: d.kind == "PersistentVolumeClaim"):
        kind = find_kind(document.api_version, document.kind)
        if makes_pods(document):
            makers.append(document)
        elif kind and kind.stored in (*_REPLACED, *_ADDED_IF_NEW):
            home = _namespace_of(document, namespace, named) if kind.namespaced else ""
            _overlay(world, kind, document, home)
        elif kind and kind.stored is PodDisruptionBudget:
            notes.append(document.remark("a budget counts only once it is applied"))
        elif selects_a_cluster(document):
            notes.append(document.remark(NO_CLUSTER_OF_ITS_OWN))
    submitted = [
        _submitted(world, document, _namespace_of(document, namespace, named), now)
        for document in makers
    ]
    return Submission(world, submitted, notes)


def makes_pods(document: Document) -> bool:
    read = any((document.group, document.kind) in kinds for kinds in (POD_MAKERS, GANG_KINDS))
    return read and not selects_a_cluster(document)


def require_pods(documents: Sequence[Document]) -> None:
    """Raises unless some document makes pods, and none has a type that only looks like one read."""
    for document in documents:
        _check_type(document)
    if not any(map(makes_pods, documents)):
        if job := next(filter(selects_a_cluster, documents), None):
            raise job.error(f"{NO_CLUSTER_OF_ITS_OWN}; explain that cluster's manifest")
        found = some({document.kind for document in documents})
        *most, last = (kind for _, kind in (*POD_MAKERS, *GANG_KINDS))
        raise MakewayError(
            f"the input holds {f'only {found}' if found else 'no object'}; "
            f"explain reads {', '.join(most)} and {last}"
        )


def _check_type(document: Document) -> None:
    """Other kinds are skipped, so a misspelt one would silently change the answer."""
    read = [KIND_OF[stored] for stored in (*_REPLACED, *_ADDED_IF_NEW)]
    versions = dict.fromkeys(POD_MAKERS, "v1")
    versions |= {(kind.group, kind.name): kind.versions[0] for kind in read}
    if (document.group, document.kind) in versions or makes_pods(document):
        return
    if document.group not in {group for group, _ in versions}:
        return  # another project's kind, such as Volcano's Job
    letters = re.sub("[^a-z]", "", unicodedata.normalize("NFKC", document.kind).lower())
    for (group, kind), version in versions.items():
        if letters == kind.lower():
            api_version = f"{group}/{version}".lstrip("/")
            raise document.error(f"did you mean kind {kind}, with apiVersion {api_version}?")


def _namespace_of(document: Document, default: str, named: bool) -> str:
    own = _metadata(document).get("namespace") or default
    if named and own != default:
        raise document.error(f"it is in namespace {own}, but -n names {default}")
    return str(own)


def _metadata(document: Document) -> dict[str, Any]:
    metadata = document.body.get("metadata")
    if not isinstance(metadata, dict) or not (metadata.get("name") or metadata.get("generateName")):
        raise document.error("it has no metadata.name")
    for part in ("name", "namespace"):
        value = metadata.get(part)
        if value and not (isinstance(value, str) and _NAME.fullmatch(value)):
            raise document.error(
                f"metadata.{part} must be text of lower-case letters, digits, `-` and `.`, "
                "with a letter or digit at each end"
            )
    return metadata


def _overlay(world: Cluster, kind: Kind, document: Document, namespace: str) -> None:
    given = _metadata(document)
    metadata = {k: v for k, v in given.items() if k in ("name", "labels", "annotations")}
    metadata |= {"namespace": namespace, "uid": f"new-{given.get('name')}"}
    body = {**document.body, "metadata": metadata, "status": {}}
    if document.api_version == "resource.k8s.io/v1beta1":
        body["spec"] = _from_v1beta1(copy.deepcopy(body.get("spec")))
    obj: Stored = kind.slim(_convert(document, body, kind.manifest))
    if isinstance(obj, Namespace):
        obj.metadata.labels["kubernetes.io/metadata.name"] = obj.name
    if isinstance(obj, PersistentVolumeClaim):
        try:
            obj = admit_volume_claim(obj, world)
        except ValueError as error:
            raise document.error(str(error)) from error
    if kind.stored in _REPLACED or world.get(kind.stored, obj.key) is None:
        world.put(obj)


def _from_v1beta1(spec: Any) -> Any:
    """Later versions keep the fields of a plain device request under `exactly`."""
    try:
        for request in spec.get("spec", spec)["devices"]["requests"]:
            if "firstAvailable" not in request:
                moved = {key: request.pop(key) for key in list(request) if key != "name"}
                request["exactly"] = moved
    except (AttributeError, KeyError, TypeError):
        pass  # not a claim, or one whose fault the decoder will name
    return spec


def _convert(document: Document, body: Any, shape: type[T], path: str = "") -> T:
    try:
        return convert(body, shape)
    except msgspec.ValidationError as error:
        problem = str(error).replace("`$.", f"`{path}").replace("`$`", "the top level")
        if problem.startswith(("Expected `str`, got `int`", "Expected `str`, got `bool`")):
            problem += "; put the value in quotes"
        raise document.error(problem) from error


def _submitted(world: Cluster, document: Document, namespace: str, now: float) -> Submitted:
    _metadata(document)
    queued = is_queued(document)
    if gang_kind := GANG_KINDS.get((document.group, document.kind)):
        templates = list(gang_kind.templates(document, namespace))
        pods = _members(world, document, templates, now)
        if not pods:
            raise document.error("it describes no pod")
        notes = [*(note for each in templates for note in each.notes), *unpredicted(document)]
        notes = [*dict.fromkeys(notes)]
        shared = {k: v for k in (gang_kind.label, GROUP_INDEX) if (v := pods[0].labels.get(k))}
        return Submitted(document.kind, name_of(document), pods, notes, shared, queued=queued)
    template = template_of(document, namespace)
    first = _pod(world, document, template, 0, now)
    notes = [*template.notes, *unpredicted(document)]
    made = Submitted(document.kind, template.name, [first], notes, queued=queued)
    if queued and document.kind == "Job":
        made.shared_labels = {JOB_NAME: template.name}
    else:
        made.group = _group_of(world, first)
    if made.group or made.shared_labels or first.labels.get(keys.WORKLOAD_LABEL):
        made.pods = _members(world, document, [template], now) or made.pods
    if made.group:  # `groupBy` may name a label that differs from one replica to the next
        made.pods = [pod for pod in made.pods if _group_of(world, pod) == made.group]
    if len(made.pods) == 1 and template.replicas != 1:
        notes.append(f"This is the answer for one pod. It asks for {template.replicas}.")
    return made


def _group_of(world: Cluster, pod: Pod) -> tuple[str, str] | None:
    source = workload_of(world, pod)
    if source is None or not adapter_of(source).open_membership:
        return None
    return adapter_of(source).name, source.key


def _members(
    world: Cluster, document: Document, templates: Sequence[Template], now: float
) -> list[Pod]:
    if sum(each.replicas for each in templates) > _MAX_MEMBERS:
        raise document.error(f"it asks for more than {_MAX_MEMBERS:,} members")
    size = sum(each.replicas * len(msgspec.json.encode(each.pod(0))) for each in templates)
    if size > _MAX_MEMBER_BYTES:
        raise document.error(f"its members come to more than {_MAX_MEMBER_BYTES // 2**20} MiB")
    pods = [_pod(world, document, each, n, now) for each in templates for n in range(each.replicas)]
    if len({pod.name for pod in pods}) < len(pods):
        raise document.error("two of its groups of pods have the same name")
    return pods


def _pod(world: Cluster, document: Document, template: Template, index: int, now: float) -> Pod:
    body = template.pod(index)
    try:
        pod = slim_pod(admit(_convert(document, body, PodManifest, template.path), world))
        pod = as_ranked(world, pod, _metadata(document).get("labels"))
    except ValueError as error:
        raise document.error(str(error)) from error
    for name, spec in template.claim_templates.items():
        claim = {"kind": "PersistentVolumeClaim", "apiVersion": "v1", "spec": spec}
        made = Document(document.place, {**claim, "metadata": {"name": f"{name}-{pod.name}"}})
        _overlay(world, KIND_OF[PersistentVolumeClaim], made, pod.namespace)
    # A policy's `delay` would only put the same answer off.
    pod = msgspec.structs.replace(pod, created=now, unschedulable_since=_LONG_AGO)
    return _with_default_spread(world, pod)


def _with_default_spread(world: Cluster, pod: Pod) -> Pod:
    """As makeway's own webhook would add it."""
    labels = world.namespace_labels(pod.namespace)
    policy = winning_policy(world.all(PlacementPolicy).values(), pod, labels, "Enforce")
    if policy and (spread := default_spread(world, pod, policy)):
        return msgspec.structs.replace(pod, needs=msgspec.structs.replace(pod.needs, spread=spread))
    return pod

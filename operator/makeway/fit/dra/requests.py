"""What a pod asks of DRA: its claims, and the requests in them with their classes looked up."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence, Set

import msgspec

from makeway.fit.obstacle import Refused
from makeway.fit.unreadable import require_readable
from makeway.model.cluster import Cluster
from makeway.model.devices import (
    EXTENDED_CLAIM,
    ClaimSpec,
    DeviceClaim,
    DeviceClass,
    DeviceRequest,
    DeviceSelector,
    ExactRequest,
    ResourceClaim,
    ResourceClaimTemplate,
)
from makeway.model.meta import Metadata, OwnerReference, epoch, key_of
from makeway.model.pod import Pod, fingerprint
from makeway.model.podspec import PodClaim
from makeway.model.reasons import Code, Reason
from makeway.model.selectors import Toleration
from makeway.model.units import Quantity

MAX_DEVICES = 32
"""In one claim."""
IMPLICIT_RESOURCE = "deviceclass.resource.kubernetes.io/"


class Entry(msgspec.Struct, frozen=True):
    """One of a pod's claims, which may be yet to be generated."""

    label: str
    """The pod's own name for it, which its replicas share."""
    claim: ResourceClaim


class Rule(msgspec.Struct, frozen=True):
    """A constraint of one claim."""

    claim: int
    number: int
    attribute: str
    distinct: bool


class Criteria(msgspec.Struct, frozen=True):
    """What makes a device suitable, whatever else is allocated."""

    expressions: tuple[str, ...]
    tolerations: tuple[Toleration, ...]
    capacity: tuple[tuple[str, Quantity], ...]


class Want(msgspec.Struct, frozen=True, eq=False):
    """One way to meet a request: its `exactly`, or one of its alternatives."""

    name: str
    criteria: Criteria
    key: bytes
    """Equal for equal criteria."""
    count: int | None
    """None for all that match."""
    admin: bool
    rules: tuple[Rule, ...]
    skips_full: bool
    """Before 1.37, `All` does without a shared device that has too little capacity left."""


class Request(msgspec.Struct, frozen=True, eq=False):
    claim: int
    subject: str
    wants: tuple[Want, ...]


class PendingClaims:
    """Claims that are to be allocated together."""

    def __init__(self, cluster: Cluster, entries: Sequence[Entry]) -> None:
        self.entries = entries
        self.requests = [
            request
            for index, entry in enumerate(entries)
            for request in _requests(cluster, index, entry)
        ]
        self.wants = [want for request in self.requests for want in request.wants]
        self.key = digest(self.requests)
        self.subject = ", ".join(entry.label for entry in entries)
        self.takes_all = any(want.count is None for want in self.wants)
        self.count = 0
        """If all it asks for is so many devices by the same criteria, that number."""
        if len(self.wants) == len(self.requests) and len({want.key for want in self.wants}) == 1:
            plain = all(want.count and not want.admin and not want.rules for want in self.wants)
            self.count = sum(want.count or 0 for want in self.wants) if plain else 0


def digest(value: object) -> bytes:
    return hashlib.blake2b(fingerprint(value), digest_size=16).digest()


def unmodelled(what: str) -> Refused:
    return Refused(Reason(Code.UNMODELLED, what))


def unavailable(subject: str) -> Refused:
    return Refused(Reason(Code.CLAIM_UNAVAILABLE, subject))


def entries_of(cluster: Cluster, pod: Pod) -> list[Entry]:
    entries = []
    for reference in pod.needs.claims:
        if claim := _claim_of(cluster, pod, reference):
            entries.append(Entry(f"claim {reference.name}", claim))
    pending = [entry.claim.key for entry in entries if not entry.claim.status.allocation]
    if len(set(pending)) < len(pending):
        raise unmodelled("a claim that the pod lists twice")
    return entries


def claim_fault(cluster: Cluster, pods: Iterable[Pod]) -> Reason | None:
    """What is wrong with a claim or a template that one of the pods names, if anything is."""
    try:
        for pod in pods:
            entries_of(cluster, pod)
    except Refused as refusal:
        return refusal.reason
    return None


def _claim_of(cluster: Cluster, pod: Pod, reference: PodClaim) -> ResourceClaim | None:
    name, template = reference.resource_claim_name, reference.resource_claim_template_name
    if not name:
        status = next((each for each in pod.claim_statuses if each.name == reference.name), None)
        if status is None or not pod.uid:
            return _from_template(cluster, pod, reference.name, template or "")
        if not status.resource_claim_name:
            return None
        name = status.resource_claim_name
    require_readable(cluster, ResourceClaim, key_of(pod.namespace, name))
    claim = cluster.get(ResourceClaim, key_of(pod.namespace, name))
    if claim is None:
        raise unavailable(f"{name} does not exist")
    if claim.metadata.deletion_timestamp:
        raise unavailable(f"{name} is being deleted")
    owner = claim.metadata.controller
    if template and (owner is None or owner.uid != pod.uid):
        raise unavailable(f"{name} was not created for this pod")
    return claim


def _from_template(cluster: Cluster, pod: Pod, entry: str, name: str) -> ResourceClaim:
    require_readable(cluster, ResourceClaimTemplate, key_of(pod.namespace, name))
    template = cluster.get(ResourceClaimTemplate, key_of(pod.namespace, name))
    if template is None:
        raise unavailable(f"template {name} does not exist")
    return _predicted(pod, entry, template.spec.spec)


def _predicted(pod: Pod, entry: str, spec: ClaimSpec) -> ResourceClaim:
    """A claim that is yet to be generated, under a name that no real one can have."""
    owner = OwnerReference("v1", "Pod", pod.name, pod.uid, controller=True)
    name = f"{pod.key.partition('/')[2]}:{entry}"
    return ResourceClaim(Metadata(name, pod.namespace, owner_references=(owner,)), spec)


def extended_classes(cluster: Cluster, pod: Pod) -> dict[str, str]:
    """The class that answers to each of the pod's extended resources, where there is one."""
    classes = {}
    for resource in sorted({name for container in pod.needs.extended for name in container}):
        _require_readable_classes(cluster, resource)
        named = cluster.indexed(DeviceClass, ("extended", resource)).values()
        if named:
            classes[resource] = min(named, key=_newest_first).name
        elif resource.startswith(IMPLICIT_RESOURCE):
            name = resource.removeprefix(IMPLICIT_RESOURCE)
            if cluster.get(DeviceClass, name):
                _require_extended_resources(cluster, resource)
                classes[resource] = name
    return classes


def _require_readable_classes(cluster: Cluster, resource: str) -> None:
    for kind, name in cluster.unreadable:
        if kind is DeviceClass:
            scope = cluster.unreadable_scopes.get((kind, name))
            if scope is None or resource in (scope.extended_resource, IMPLICIT_RESOURCE + name):
                require_readable(cluster, kind, name)


def _newest_first(device_class: DeviceClass) -> tuple[float, str]:
    return -(epoch(device_class.metadata.creation_timestamp) or 0), device_class.name


def _require_extended_resources(cluster: Cluster, resource: str) -> None:
    if cluster.minor >= 36:  # it is on by default
        return
    # A scheduler with the feature off never binds such a pod, and no API tells its gates.
    named = cluster.indexed(DeviceClass, "extended")
    if not named and not cluster.indexed(ResourceClaim, "extended"):
        raise unmodelled(f"{resource} on a cluster that shows no use of DRAExtendedResource")


def extended_entry(pod: Pod, classes: dict[str, str], resources: Set[str], minor: int) -> Entry:
    """The claim that the scheduler would make: a request for each container and resource.

    From 1.35 on, init containers reuse the devices of later ones, so that the requests add up to
    the pod's own. Which container comes short makes no difference to the fit.
    """
    left = {name: pod.needs.requests.get(name, 0) for name in resources}
    requests = []
    for i, container in enumerate(pod.needs.extended):
        for j, name in enumerate(sorted(container)):
            if name not in resources:
                continue
            if count := container[name] if minor < 35 else min(container[name], left[name]):
                left[name] -= count
                exactly = ExactRequest(classes[name], count=count)
                requests.append(DeviceRequest(f"container-{i}-request-{j}", exactly))
    claim = _predicted(pod, "extended-resources", ClaimSpec(DeviceClaim(tuple(requests))))
    return Entry(", ".join(sorted(resources)), claim)


def made_extended_claim(cluster: Cluster, pod: Pod) -> ResourceClaim | None:
    """The claim that the scheduler has allocated already, as it does just before it binds."""
    for claim in cluster.indexed(ResourceClaim, ("consumer", pod.key)).values():
        owner = claim.metadata.controller
        if EXTENDED_CLAIM in claim.metadata.annotations and owner and owner.uid == pod.uid:
            return claim if claim.status.allocation else None
    return None


def expressions(selectors: Iterable[DeviceSelector]) -> Iterator[str]:
    for selector in selectors:
        if selector.cel is None:
            raise unmodelled("a device selector that is not CEL")
        yield selector.cel.expression


def _requests(cluster: Cluster, index: int, entry: Entry) -> Iterator[Request]:
    if unknown := entry.claim.spec.unknown_fields:
        raise unmodelled(f"field {unknown[0]} of {entry.label}")
    devices = entry.claim.spec.devices
    rules = []
    for number, constraint in enumerate(devices.constraints):
        attribute = constraint.match_attribute or constraint.distinct_attribute
        if not attribute:
            raise unmodelled(f"a constraint of an unknown kind in {entry.label}")
        rule = Rule(index, number, attribute, distinct=not constraint.match_attribute)
        rules.append((rule, set(constraint.requests)))

    least = 0
    for request in devices.requests:
        ways = {f"{request.name}/{each.name}": each for each in request.first_available}
        if request.exactly:
            ways = {request.name: request.exactly}
        if not ways:
            raise unmodelled(f"a request of an unknown kind in {entry.label}")
        wants = []
        for name, exact in ways.items():
            if exact.derived_attributes:
                raise unmodelled(f"field derivedAttributes of {entry.label}")
            covering = [rule for rule, names in rules if not names or names & {name, request.name}]
            wants.append(_want(cluster, name, exact, tuple(covering)))
        least += min(want.count or 0 for want in wants)
        yield Request(index, entry.label, tuple(wants))
    if least > MAX_DEVICES:
        raise too_many(entry.label)


def too_many(label: str) -> Refused:
    return unavailable(f"{label.removeprefix('claim ')} asks for more than {MAX_DEVICES} devices")


def _want(cluster: Cluster, name: str, exact: ExactRequest, rules: tuple[Rule, ...]) -> Want:
    require_readable(cluster, DeviceClass, exact.device_class_name)
    device_class = cluster.get(DeviceClass, exact.device_class_name)
    if device_class is None:
        raise Refused(Reason(Code.DEVICE_CLASS_MISSING, exact.device_class_name))
    if unknown := device_class.spec.unknown_fields:
        raise unmodelled(f"field {unknown[0]} of DeviceClass {device_class.name}")
    if exact.allocation_mode not in ("ExactCount", "All"):
        raise unmodelled(f"allocation mode {exact.allocation_mode}")
    capacity = exact.capacity.requests if exact.capacity else {}
    criteria = Criteria(
        tuple(expressions((*device_class.spec.selectors, *exact.selectors))),
        exact.tolerations,
        tuple(sorted(capacity.items())),
    )
    count = None if exact.allocation_mode == "All" else max(exact.count, 1)
    skips_full = count is None and cluster.minor < 37
    return Want(name, criteria, digest(criteria), count, exact.admin_access, rules, skips_full)

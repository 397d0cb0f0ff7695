"""The topology spread constraints that a PlacementPolicy gives to a pod that has none."""

from collections.abc import Iterator

import msgspec

from makeway.model import keys
from makeway.model.cluster import Cluster
from makeway.model.meta import key_of
from makeway.model.owners import OWNER_KINDS, Owner, Service
from makeway.model.pod import Pod
from makeway.model.podspec import SpreadConstraint
from makeway.model.policies.placement import PlacementPolicy
from makeway.model.selectors import LabelSelector
from makeway.model.workloads import Workload

BUILT_IN = (
    SpreadConstraint(max_skew=3, topology_key=keys.HOSTNAME, when_unsatisfiable="ScheduleAnyway"),
    SpreadConstraint(
        max_skew=5, topology_key="topology.kubernetes.io/zone", when_unsatisfiable="ScheduleAnyway"
    ),
)
"""What the scheduler applies to a pod with no constraints, and drops once it has any."""

_KUEUE_TOPOLOGY_GATE = "kueue.x-k8s.io/topology"
_KUEUE_TOPOLOGY_REQUESTS = (
    "kueue.x-k8s.io/podset-required-topology",
    "kueue.x-k8s.io/podset-preferred-topology",
    "kueue.x-k8s.io/podset-unconstrained-topology",
    "kueue.x-k8s.io/podset-slice-required-topology",
)
_NOT_SHARED_BY_SIBLINGS = (
    "statefulset.kubernetes.io/pod-name",
    "apps.kubernetes.io/pod-index",
    "controller-revision-hash",
    "batch.kubernetes.io/job-completion-index",
)


def default_spread(
    cluster: Cluster, pod: Pod, policy: PlacementPolicy
) -> tuple[SpreadConstraint, ...]:
    """The constraints to add, with their selectors. Empty if the pod is to be left alone."""
    wanted = policy.spec.default_spread
    # A DaemonSet's pod has one possible node: a constraint could only keep it from running.
    if not wanted or pod.needs.spread or pod.node or pod.belongs_to_node:
        return ()
    siblings = sibling_selector(cluster, pod)
    if siblings.empty or _has_topology_request(cluster, pod):
        return ()
    if policy.spec.keep_built_in_spread:
        wanted = (*wanted, *_built_in(cluster, wanted))
    return tuple(_counting(constraint, siblings, pod) for constraint in wanted)


def missing_topology_keys(cluster: Cluster, policy: PlacementPolicy) -> list[str]:
    """The keys of the policy's constraints that no node has as a label."""
    wanted = {constraint.topology_key for constraint in policy.spec.default_spread}
    return sorted(key for key in wanted if not _some_node_has(cluster, key))


def sibling_selector(cluster: Cluster, pod: Pod) -> LabelSelector:
    """The pods that share all of this one's Services and its owner. Empty if it has neither.

    Each revision of a Deployment is a ReplicaSet of its own, so a rollout counts per revision.
    """
    labels: dict[str, str] = {}
    for label in pod.labels.items():
        for service in cluster.indexed(Service, ("selects", pod.namespace, *label)).values():
            selector = service.spec.selector or {}
            if selector.items() <= pod.labels.items():
                labels |= selector
    owner = _owner_selector(cluster, pod)
    return LabelSelector(
        match_labels=labels | owner.match_labels, match_expressions=owner.match_expressions
    )


def _owner_selector(cluster: Cluster, pod: Pod) -> LabelSelector:
    reference = pod.controller
    kind = OWNER_KINDS.get((reference.api_version, reference.kind)) if reference else None
    if reference is None or kind is None:
        return LabelSelector()
    owner: Owner | None = cluster.get(kind, key_of(pod.namespace, reference.name))
    if owner is not None and owner.uid == reference.uid:
        return owner.selector
    # A new owner's first pods can arrive before the owner reaches the cache. The labels of its
    # template select the same pods as its selector does.
    shared = {k: v for k, v in pod.labels.items() if k not in _NOT_SHARED_BY_SIBLINGS}
    return LabelSelector(match_labels=shared)


def _has_topology_request(cluster: Cluster, pod: Pod) -> bool:
    """Whether the pod's gang is packed into one domain, which a spread would forbid."""
    if _KUEUE_TOPOLOGY_GATE in pod.gates:
        return True
    if any(request in pod.annotations for request in _KUEUE_TOPOLOGY_REQUESTS):
        return True
    name = pod.labels.get(keys.WORKLOAD_LABEL)
    if not name:
        return False
    workload = cluster.get(Workload, key_of(pod.namespace, name))
    if workload is None:
        # It may yet be created with one, and a constraint can never be taken off a pod.
        return True
    requests = (pod_set.topology_request for pod_set in workload.spec.pod_sets)
    return any(request.required or request.preferred for request in requests)


def _built_in(cluster: Cluster, given: tuple[SpreadConstraint, ...]) -> Iterator[SpreadConstraint]:
    taken = {(each.topology_key, each.when_unsatisfiable) for each in given}
    for constraint in BUILT_IN:
        # The scheduler scores a node only if it has the keys of all the pod's soft constraints:
        # on a cluster without zones, the zone rule would switch the others off.
        pair = (constraint.topology_key, constraint.when_unsatisfiable)
        if pair not in taken and _some_node_has(cluster, constraint.topology_key):
            yield constraint


def _some_node_has(cluster: Cluster, label: str) -> bool:
    return any(label in node.labels for node in cluster.nodes.values())


def _counting(constraint: SpreadConstraint, siblings: LabelSelector, pod: Pod) -> SpreadConstraint:
    # The API server refuses a key that is in both `matchLabelKeys` and the selector, so the keys
    # are resolved here.
    narrower = {key: pod.labels[key] for key in constraint.match_label_keys if key in pod.labels}
    selector = msgspec.structs.replace(siblings, match_labels=siblings.match_labels | narrower)
    return msgspec.structs.replace(constraint, label_selector=selector, match_label_keys=())

"""The topology spread constraints that a PlacementPolicy gives to a pod that has none."""

from collections.abc import Iterator, Mapping
from itertools import islice

import msgspec

from makeway.fit.node_rules import node_objection
from makeway.model import keys
from makeway.model.cluster import Cluster
from makeway.model.gangs.kueue import kueue_workload_of
from makeway.model.meta import key_of
from makeway.model.node import Node
from makeway.model.owners import OWNER_KINDS, Owner, Service
from makeway.model.pod import Needs, Pod, fingerprint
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

_MIN_LABELLED = 0.95
"""The share of a pod's nodes that must have the key of a soft constraint."""
_NODES_SAMPLED = 200
_MAX_RULE_BYTES = 1024
_MAX_CACHED = 64
_labelled_cache: dict[tuple[str, bytes], tuple[Mapping[str, Node], bool]] = {}

_SIBLINGS_CHECKED = 8
_KUEUE_ADMISSION_GATE = "kueue.x-k8s.io/admission"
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
    wanted = tuple(each for each in wanted if _is_usable(cluster, pod, each))
    if wanted and policy.spec.keep_built_in_spread:
        wanted = (*wanted, *_built_in(cluster, pod, wanted))
    return tuple(_counting(constraint, siblings, pod) for constraint in wanted)


def missing_topology_keys(cluster: Cluster, policy: PlacementPolicy) -> list[str]:
    """The keys of the policy's constraints that no node has as a label."""
    wanted = {constraint.topology_key for constraint in policy.spec.default_spread}
    return sorted(key for key in wanted if not _some_node_has(cluster, key))


def partial_topology_keys(cluster: Cluster, policy: PlacementPolicy) -> list[str]:
    """The keys of the policy's soft constraints that some node lacks."""
    soft = {each.topology_key for each in policy.spec.default_spread if is_soft(each)}
    return sorted(key for key in soft if not _all_have(cluster.nodes, key))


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
    if _KUEUE_TOPOLOGY_GATE in pod.gates and _kueue_will_pin(cluster, pod):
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


def _kueue_will_pin(cluster: Cluster, pod: Pod) -> bool:
    """Whether Kueue's topology gate on this pod means that Kueue will choose its node.

    A Job's pod gets that gate only with a topology assignment. A pod that Kueue admits by itself,
    such as a Deployment's, always gets it, so only its admitted siblings can tell.
    """
    if _KUEUE_ADMISSION_GATE not in pod.gates:
        return True
    siblings = cluster.indexed(Pod, ("controller", pod.controller.uid)) if pod.controller else {}
    bound = islice((each for each in siblings.values() if each.node), _SIBLINGS_CHECKED)
    workloads = (kueue_workload_of(cluster, each) for each in bound)
    return any(workload and workload.topology_aware for workload in workloads)


def _built_in(
    cluster: Cluster, pod: Pod, given: tuple[SpreadConstraint, ...]
) -> Iterator[SpreadConstraint]:
    taken = {each.topology_key for each in given if is_soft(each)}
    for constraint in BUILT_IN:
        if constraint.topology_key not in taken and _is_usable(cluster, pod, constraint):
            yield constraint


def is_soft(constraint: SpreadConstraint) -> bool:
    return constraint.when_unsatisfiable == "ScheduleAnyway"


def _is_usable(cluster: Cluster, pod: Pod, constraint: SpreadConstraint) -> bool:
    """False for a soft constraint that would crowd the pods onto the nodes that have its key.

    The scheduler gives its lowest spread score to a node that lacks the key of any soft constraint.
    """
    if not is_soft(constraint):
        return True
    needs: Needs | None = pod.needs
    rules = fingerprint((pod.needs.node_selector, pod.needs.node_affinity, pod.needs.tolerations))
    if len(rules) > _MAX_RULE_BYTES:  # too slow to evaluate in the webhook
        needs, rules = None, b""
    key, nodes = constraint.topology_key, cluster.nodes
    known = _labelled_cache.get((key, rules))
    if known is None or known[0] is not nodes:
        if len(_labelled_cache) >= _MAX_CACHED:
            _labelled_cache.clear()
        known = _labelled_cache[key, rules] = nodes, _nearly_all_have(nodes, key, needs)
    return known[1]


def _nearly_all_have(nodes: Mapping[str, Node], label: str, needs: Needs | None) -> bool:
    """Of the nodes that the pod may use, or of all if it may use none yet."""
    if _all_have(nodes, label):
        return True
    usable = (n for n in nodes.values() if needs and not node_objection(needs, n, frozenset()))
    # The map's order is by hash, so its first nodes are a fair sample.
    sample = list(islice(usable, _NODES_SAMPLED)) or list(nodes.values())
    return sum(label in node.labels for node in sample) >= _MIN_LABELLED * len(sample)


def _all_have(nodes: Mapping[str, Node], label: str) -> bool:
    return all(label in node.labels for node in nodes.values())


def _some_node_has(cluster: Cluster, label: str) -> bool:
    return any(label in node.labels for node in cluster.nodes.values())


def _counting(constraint: SpreadConstraint, siblings: LabelSelector, pod: Pod) -> SpreadConstraint:
    # The API server refuses a key that is in both `matchLabelKeys` and the selector, so the keys
    # are resolved here.
    narrower = {key: pod.labels[key] for key in constraint.match_label_keys if key in pod.labels}
    selector = msgspec.structs.replace(siblings, match_labels=siblings.match_labels | narrower)
    return msgspec.structs.replace(constraint, label_selector=selector, match_label_keys=())

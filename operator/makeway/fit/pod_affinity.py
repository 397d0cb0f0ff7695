"""Required pod affinity, and required anti-affinity in both directions."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Set
from functools import cached_property

from makeway.fit.filter import Filter, all_must_go
from makeway.fit.obstacle import Obstacle
from makeway.model.cluster import Cluster, NodeState
from makeway.model.node import Node
from makeway.model.pod import Pod
from makeway.model.podspec import PodAffinityTerm
from makeway.model.reasons import Code, Reason

RETRY_PERIOD = 330.0
"""Seconds until the scheduler tries a pod again unprompted: 5 minutes, checked every 30 s."""

_REMEMBERED = 256
_grouped: dict[Hashable, tuple[Mapping[str, Pod], list[list[Pod]]]] = {}

_NOT_MET = Reason(Code.POD_AFFINITY)
_FORBIDDEN = Reason(Code.POD_ANTI_AFFINITY)

Domains = dict[str, dict[str, set[str]]]
"""Pod keys, by topology key and the value that their node has for it."""


class _Term:
    """A term together with the pod that carries it, which gives it its namespace and labels."""

    def __init__(self, cluster: Cluster, term: PodAffinityTerm, owner: Pod) -> None:
        self._cluster = cluster
        self.topology_key = term.topology_key
        self._selector = term.label_selector
        if self._selector and not owner.uid:  # the API server does this when it creates a pod
            keys = term.match_label_keys, term.mismatch_label_keys
            self._selector = self._selector.narrowed(owner.labels, *keys)
        self._namespace_selector = term.namespace_selector
        implied = term.namespace_selector is None and not term.namespaces
        self._namespaces = (owner.namespace,) if implied else term.namespaces

    def selects(self, pod: Pod) -> bool:
        selector = self._selector
        return bool(selector and selector.matches(pod.labels) and self._covers(pod.namespace))

    def plainly_selects(self, pod: Pod) -> bool:
        """Whether it selects the pod even if no namespace had a label."""
        selector = self._namespace_selector
        covered = pod.namespace in self._namespaces or bool(selector and selector.matches({}))
        return covered and bool(self._selector and self._selector.matches(pod.labels))

    def selected(self) -> Iterator[Pod]:
        """The pods on nodes that it selects, terminating ones included."""
        if self._selector is None:
            return
        cluster = self._cluster
        namespaces = cluster.pod_namespaces() if self._namespace_selector else self._namespaces
        for namespace in filter(self._covers, namespaces):
            yield from (p for p in cluster.pods_matching(namespace, self._selector) if p.occupies)

    def _covers(self, namespace: str) -> bool:
        if namespace in self._namespaces:
            return True
        selector = self._namespace_selector
        return bool(selector and selector.matches(self._cluster.namespace_labels(namespace)))


def _by_domain(cluster: Cluster, placed: Iterable[tuple[Pod, str]]) -> Domains:
    """Sorts (pod, topology key) pairs. A pod whose node lacks the key is in no domain."""
    nodes = cluster.nodes
    domains: Domains = {}
    for pod, topology_key in placed:
        node = nodes.get(pod.node)
        if node and (value := node.labels.get(topology_key)) is not None:
            domains.setdefault(topology_key, {}).setdefault(value, set()).add(pod.key)
    return domains


class PodAffinityFilter(Filter):
    """No eviction is offered as a way to meet it.

    A pod that matches its own terms may start anywhere once every other match has gone, but
    their replacements would decide where it can go, and no hold prevents that.
    """

    def __init__(self, cluster: Cluster, pod: Pod) -> None:
        self._cluster = cluster
        self._terms = [_Term(cluster, term, pod) for term in pod.needs.affinity]
        self._keys = {term.topology_key for term in self._terms}
        self._may_be_first = all(term.selects(pod) for term in self._terms)

    @cached_property
    def _targets(self) -> Domains:
        first, *others = self._terms
        pods = (pod for pod in first.selected() if all(term.selects(pod) for term in others))
        return _by_domain(self._cluster, ((pod, key) for pod in pods for key in self._keys))

    def excluded(self, node: Node) -> Reason | None:
        return None if self._keys <= node.labels.keys() else _NOT_MET

    def obstacles(self, state: NodeState, gone: Set[str]) -> Iterator[Obstacle]:
        targets, labels = self._targets, state.node.labels
        nearby = (targets.get(key, {}).get(labels[key], set()) for key in self._keys)
        if not any(pods <= gone for pods in nearby):
            return
        anywhere = (pods for domains in targets.values() for pods in domains.values())
        if not (self._may_be_first and all(pods <= gone for pods in anywhere)):
            yield Obstacle(_NOT_MET)


class PodAntiAffinityFilter(Filter):
    """The pods that this one avoids, and those that avoid it, in any domain of the node."""

    def __init__(self, cluster: Cluster, pod: Pod, repelling: list[tuple[Pod, str]]) -> None:
        self._cluster = cluster
        self._pod = pod
        self._repelling = repelling

    @cached_property
    def _blockers(self) -> Domains:
        terms = _anti_terms(self._cluster, self._pod)
        avoided = [(pod, term.topology_key) for term in terms for pod in term.selected()]
        return _by_domain(self._cluster, avoided + self._repelling)

    def obstacles(self, state: NodeState, gone: Set[str]) -> Iterator[Obstacle]:
        return all_must_go(_FORBIDDEN, [key for pods in self._near(state) for key in pods], gone)

    def fits(self, state: NodeState) -> bool:
        return not any(self._near(state))

    def _near(self, state: NodeState) -> Iterator[set[str]]:
        labels = state.node.labels
        for key, domains in self._blockers.items():
            if key in labels and labels[key] in domains:
                yield domains[labels[key]]


def repelling(cluster: Cluster, pod: Pod) -> list[tuple[Pod, str]]:
    """The pods on nodes whose anti-affinity selects this one, each with the topology key.

    They are looked up by its labels, so anti-affinity among unrelated pods costs nothing.
    """
    found: list[tuple[Pod, str]] = []
    telltales = [("", None), *pod.labels.items(), *((label, None) for label in pod.labels)]
    for namespace in (pod.namespace, ""):
        for label, value in telltales:
            for alike in _suspects(cluster, ("repels", namespace, label, value)):
                for term in _anti_terms(cluster, alike[0]):
                    if term.selects(pod):
                        found += [(other, term.topology_key) for other in alike]
    return found


def _suspects(cluster: Cluster, index_key: Hashable) -> list[list[Pod]]:
    """The pods under an index key, in groups that have the same terms, as replicas do."""
    pods = cluster.indexed(Pod, index_key)
    if not pods:
        return []
    known = _grouped.get(index_key)
    if known is None or known[0] is not pods:
        groups: dict[Hashable, list[Pod]] = {}
        for pod in pods.values():
            kind = id(pod.needs), pod.namespace, None if pod.uid else pod.label_key
            groups.setdefault(kind, []).append(pod)
        if len(_grouped) >= _REMEMBERED:
            _grouped.clear()
        known = _grouped[index_key] = pods, list(groups.values())
    return known[1]


def _anti_terms(cluster: Cluster, pod: Pod) -> list[_Term]:
    return [_Term(cluster, term, pod) for term in pod.needs.anti_affinity]


def retried_late(cluster: Cluster, pod: Pod, leaving: Iterable[Pod]) -> bool:
    """Whether the scheduler may overlook that these pods have gone, for up to `RETRY_PERIOD`.

    When anti-affinity is all that blocks a pod, Kubernetes 1.34 tries it again only if the pod
    that went matched every one of the waiting pod's own terms, with no look at namespace labels.
    """
    own = _anti_terms(cluster, pod)

    def conflicts(other: Pod) -> bool:
        theirs = _anti_terms(cluster, other)
        return any(term.selects(other) for term in own) or any(t.selects(pod) for t in theirs)

    def wakes(other: Pod) -> bool:
        return bool(own) and all(term.plainly_selects(other) for term in own)

    return any(conflicts(other) and not wakes(other) for other in leaving)

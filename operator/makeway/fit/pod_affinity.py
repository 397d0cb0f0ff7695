"""Required pod affinity, and required anti-affinity in both directions."""

from collections.abc import Iterable, Iterator, Set
from functools import cached_property

from makeway.fit.filter import Filter, all_must_go
from makeway.fit.obstacle import Obstacle
from makeway.model.cluster import Cluster, NodeState
from makeway.model.node import Node
from makeway.model.pod import Pod
from makeway.model.podspec import PodAffinityTerm
from makeway.model.reasons import Code, Reason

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


class PodAffinity(Filter):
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


class PodAntiAffinity(Filter):
    """The pods that this one avoids, and those that avoid it, in any domain of the node."""

    def __init__(self, cluster: Cluster, pod: Pod, repelling: list[tuple[Pod, str]]) -> None:
        self._cluster = cluster
        self._pod = pod
        self._repelling = repelling

    @cached_property
    def _blockers(self) -> Domains:
        terms = (_Term(self._cluster, term, self._pod) for term in self._pod.needs.anti_affinity)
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
    suspects: dict[str, Pod] = {}
    telltales = [("", None), *pod.labels.items(), *((label, None) for label in pod.labels)]
    for namespace in (pod.namespace, ""):
        for label, value in telltales:
            if indexed := cluster.indexed(Pod, ("repels", namespace, label, value)):
                suspects.update(indexed.items())

    found = []
    verdicts: dict[tuple[int, str, bytes], list[str]] = {}  # replicas share their needs
    for other in suspects.values():
        kind = id(other.needs), other.namespace, b"" if other.uid else other.label_key
        if kind not in verdicts:
            terms = (_Term(cluster, term, other) for term in other.needs.anti_affinity)
            verdicts[kind] = [term.topology_key for term in terms if term.selects(pod)]
        found += [(other, key) for key in verdicts[kind]]
    return found

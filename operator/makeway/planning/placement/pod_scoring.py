"""The scheduler's scores that depend on other pods: soft spread and preferred pod affinity.

A nominated pod skips the scheduler's scoring, so the planner applies these in its place.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from operator import add

from makeway.fit.node_rules import selects, untolerated
from makeway.fit.obstacle import StepLimit
from makeway.model.cluster import Cluster
from makeway.model.node import Node
from makeway.model.pod import Pod
from makeway.model.podspec import PodAffinityTerm, SpreadConstraint
from makeway.model.selectors import LabelSelector
from makeway.planning.placement.default_spread import BUILT_IN, is_soft, sibling_selector

_ITEMS_PER_STEP = 20
_TIE_BREAK = 1e-6


class _DomainCounts:
    """How many pods that a selector matches are in each domain of a topology key."""

    def __init__(self, key: str, selector: LabelSelector, namespaces: Iterable[str]) -> None:
        self.key = key
        self.selector = selector
        self.namespaces = set(namespaces)
        self.counts: Counter[str | None] = Counter()

    def add(self, pod: Pod, node: Node) -> None:
        if self.key in node.labels:
            self.counts[node.labels[self.key]] += 1


class _SpreadCounts(_DomainCounts):
    def __init__(self, rule: SpreadConstraint, selector: LabelSelector, owner: Pod) -> None:
        super().__init__(rule.topology_key, selector, [owner.namespace])
        self.rule = rule
        self._needs = owner.needs

    def add(self, pod: Pod, node: Node) -> None:
        rule, needs = self.rule, self._needs
        if rule.node_affinity_policy != "Ignore" and not selects(needs, node):
            return
        if rule.node_taints_policy == "Honor" and untolerated(needs, node, frozenset()):
            return
        if not pod.terminating:
            super().add(pod, node)


class PodScores:
    """For one pod and its replicas. `add` keeps it current as pods are placed."""

    def __init__(self, cluster: Cluster, pod: Pod, steps: StepLimit, *, pack: bool) -> None:
        """A packed pod gets no built-in spread, and may use all the skew that it allows."""
        self._nodes = cluster.nodes
        self._pack = pack
        self._built_in = not (pod.needs.spread or pack)
        self._spread = list(_spread_counts(cluster, pod, built_in=self._built_in))
        terms = [(each.weight, each) for each in pod.needs.preferred_affinity]
        terms += [(-each.weight, each) for each in pod.needs.preferred_anti_affinity]
        self._affinity = [
            (weight, counts)
            for weight, each in terms
            if (counts := _affinity_counts(cluster, pod, each.pod_affinity_term))
        ]
        self._all = [*self._spread, *(counts for _, counts in self._affinity)]
        for counts in self._all:
            seen = len(counts.namespaces)
            for namespace in counts.namespaces:
                seen += len(cluster.label_sets(namespace))
                for other in cluster.pods_matching(namespace, counts.selector):
                    seen += 1
                    if other.occupies and (node := self._nodes.get(other.node)):
                        counts.add(other, node)
            steps.spend(1 + seen // _ITEMS_PER_STEP)
        self._domains: dict[tuple[str, int], list[str | None]] = {}

    def add(self, pod: Pod, node: Node) -> None:
        for counts in self._all:
            if pod.namespace in counts.namespaces and counts.selector.matches(pod.labels):
                counts.add(pod, node)

    def groups(self, tier: Sequence[str], steps: StepLimit) -> list[Sequence[str]]:
        """The nodes of a tier, in groups of equal score, best first. Tiers must not change."""
        if not self._all:
            return [tier]
        steps.spend(len(tier) * len(self._all) // _ITEMS_PER_STEP)
        if self._spread and self._affinity:
            # The scheduler scales each plugin's scores to one range, and weighs the two equally.
            # Here the built-in spread only breaks ties, since the pod did not ask for it.
            spread = _scaled(self._spread_costs(tier), _TIE_BREAK if self._built_in else 1)
            scaled = spread, _scaled(self._affinity_costs(tier), 1)
            costs: Iterable[float] = map(add, *scaled)
        else:
            costs = self._spread_costs(tier) if self._spread else self._affinity_costs(tier)
        by_cost: defaultdict[float, list[str]] = defaultdict(list)
        for name, cost in zip(tier, costs, strict=True):
            by_cost[cost].append(name)
        return [by_cost[cost] for cost in sorted(by_cost)]

    def _domains_of(self, tier: Sequence[str], key: str) -> list[str | None]:
        known = self._domains.get((key, id(tier)))
        if known is None:
            known = self._domains[key, id(tier)] = [self._nodes[n].labels.get(key) for n in tier]
        return known

    def _spread_costs(self, tier: Sequence[str]) -> list[float]:
        costs = [0.0] * len(tier)
        for each in self._spread:
            domains = self._domains_of(tier, each.key)
            counts = {name: each.counts.get(name, 0) for name in set(domains) - {None}}
            allowed = min(counts.values(), default=0) + each.rule.max_skew - 1 if self._pack else 0
            weight = math.log(len(counts) + 2)  # the scheduler's
            table = {name: weight * (n - allowed) for name, n in counts.items() if n > allowed}
            table[None] = 0 if self._built_in else math.inf
            costs = [cost + table.get(name, 0) for cost, name in zip(costs, domains, strict=True)]
        return costs

    def _affinity_costs(self, tier: Sequence[str]) -> list[float]:
        costs = [0.0] * len(tier)
        for weight, each in self._affinity:
            pairs = zip(costs, self._domains_of(tier, each.key), strict=True)
            costs = [cost - weight * each.counts.get(name, 0) for cost, name in pairs]
        return costs


def _scaled(costs: list[float], most: float) -> list[float]:
    finite = set(costs) - {math.inf}
    least = min(finite, default=0)
    span = max(finite, default=0) - least or 1
    return [most * min((cost - least) / span, 1) for cost in costs]


def _spread_counts(cluster: Cluster, pod: Pod, *, built_in: bool) -> Iterator[_SpreadCounts]:
    siblings = sibling_selector(cluster, pod) if built_in else None
    for rule in BUILT_IN if built_in else filter(is_soft, pod.needs.spread):
        selector = siblings or rule.label_selector
        if (
            selector
            and not (selector := selector.narrowed(pod.labels, rule.match_label_keys)).empty
        ):
            yield _SpreadCounts(rule, selector, pod)


def _affinity_counts(cluster: Cluster, pod: Pod, term: PodAffinityTerm) -> _DomainCounts | None:
    if term.label_selector is None:
        return None
    namespaces = list(term.namespaces)
    if selector := term.namespace_selector:
        namespaces += [
            name
            for name in cluster.pod_namespaces()
            if selector.matches(cluster.namespace_labels(name))
        ]
    elif not namespaces:
        namespaces = [pod.namespace]
    return _DomainCounts(term.topology_key, term.label_selector, namespaces)

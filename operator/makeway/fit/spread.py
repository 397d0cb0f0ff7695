"""Topology spread constraints that say DoNotSchedule."""

from collections import Counter
from collections.abc import Iterator, Mapping, Set
from functools import cached_property

from makeway.fit.filter import Filter
from makeway.fit.node_rules import selects, untolerated
from makeway.fit.obstacle import Obstacle
from makeway.model.cluster import Cluster, NodeState
from makeway.model.node import Node
from makeway.model.pod import Needs, Pod, fingerprint
from makeway.model.podspec import SpreadConstraint
from makeway.model.reasons import Code, Reason

_REMEMBERED = 32
_layouts: dict[bytes, tuple[Mapping[str, Node], dict[str, str], int]] = {}


def hard_constraints(needs: Needs) -> list[SpreadConstraint]:
    return [rule for rule in needs.spread if rule.when_unsatisfiable == "DoNotSchedule"]


class Spread(Filter):
    """One constraint: the node's domain may be at most `maxSkew` ahead of the emptiest."""

    def __init__(
        self, cluster: Cluster, pod: Pod, rule: SpreadConstraint, ignore_taints: frozenset[str]
    ) -> None:
        self._cluster = cluster
        self._pod = pod
        self._rule = rule
        self._ignore_taints = ignore_taints
        self._reason = Reason(Code.TOPOLOGY_SPREAD, rule.topology_key)
        selector = rule.label_selector
        self._selector = selector and selector.narrowed(pod.labels, rule.match_label_keys)
        counts_itself = bool(self._selector and self._selector.matches(pod.labels))
        self._allowed_lead = rule.max_skew - counts_itself

    def excluded(self, node: Node) -> Reason | None:
        return None if self._rule.topology_key in node.labels else self._reason

    def fits(self, state: NodeState) -> bool:
        members = self._members.get(state.node.labels[self._rule.topology_key], ())
        return len(members) - self._minimum <= self._allowed_lead

    def obstacles(self, state: NodeState, gone: Set[str]) -> Iterator[Obstacle]:
        domain = state.node.labels[self._rule.topology_key]
        members, counted = self._members, self._counted
        left = Counter(counted[key] for key in gone if key in counted)
        # An eviction in another domain can only lower the minimum, and so widen the skew.
        minimum = min([self._minimum, *(len(members[name]) - n for name, n in left.items())])
        need = len(members.get(domain, ())) - left[domain] - minimum - self._allowed_lead
        if need > 0:
            freeable = {key: 1 for key in members.get(domain, ()) if key not in gone}
            yield Obstacle(self._reason, need, freeable)

    @cached_property
    def _layout(self) -> tuple[dict[str, str], int]:
        return _layout(self._cluster.nodes, self._pod.needs, self._rule, self._ignore_taints)

    @cached_property
    def _counted(self) -> dict[str, str]:
        """The domain of each pod that counts. The scheduler counts none for an empty selector."""
        if self._selector is None or self._selector.empty:
            return {}
        domains = self._layout[0]
        return {
            pod.key: domains[pod.node]
            for pod in self._cluster.pods_matching(self._pod.namespace, self._selector)
            if pod.node in domains and not (pod.finished or pod.terminating)
        }

    @cached_property
    def _members(self) -> dict[str, list[str]]:
        members: dict[str, list[str]] = {}
        for key, domain in self._counted.items():
            members.setdefault(domain, []).append(key)
        return members

    @cached_property
    def _minimum(self) -> int:
        domains = self._layout[1]
        if len(self._members) < domains or domains < (self._rule.min_domains or 1):
            return 0
        return min(map(len, self._members.values()))


def _layout(
    nodes: Mapping[str, Node], needs: Needs, rule: SpreadConstraint, ignored: frozenset[str]
) -> tuple[dict[str, str], int]:
    """The domain of each node that takes part, and the number of domains.

    Remembered while no node changes, so the members of a gang share one pass over the nodes.
    """
    keys = {other.topology_key for other in hard_constraints(needs)}
    by_affinity = rule.node_affinity_policy != "Ignore"
    by_taints = rule.node_taints_policy == "Honor"
    question = fingerprint(
        (
            rule.topology_key,
            keys,
            by_affinity and (needs.node_selector, needs.node_affinity),
            by_taints and (needs.tolerations, ignored),
        )
    )
    known = _layouts.get(question)
    if known is None or known[0] is not nodes:
        domains = {
            name: node.labels[rule.topology_key]
            for name, node in nodes.items()
            if keys <= node.labels.keys()
            and (not by_affinity or selects(needs, node))
            and not (by_taints and untolerated(needs, node, ignored))
        }
        if len(_layouts) >= _REMEMBERED:
            _layouts.clear()
        known = _layouts[question] = nodes, domains, len(set(domains.values()))
    return known[1], known[2]

"""What a pod prefers, and the nodes in the order of that preference."""

from collections import defaultdict
from collections.abc import Mapping

import msgspec

from makeway.model import keys
from makeway.model.node import Node
from makeway.model.pod import Pod, fingerprint
from makeway.model.podspec import PreferredTerm
from makeway.model.policies.placement import PlacementPolicy
from makeway.model.selectors import Toleration, tolerated
from makeway.model.settings import Settings

NODE_AFFINITY = "NodeAffinity"
TAINT_TOLERATION = "TaintToleration"
PLUGINS = (NODE_AFFINITY, TAINT_TOLERATION)

_SOFT = "PreferNoSchedule"
_RANKINGS_KEPT = 64

Score = tuple[int, ...]
Tiers = tuple[tuple[str, ...], ...]
"""Node names, best tier first. The nodes of one tier are equally good."""


class Preference(msgspec.Struct, frozen=True):
    """Everything that the order of nodes depends on, besides the nodes."""

    plugins: tuple[str, ...]
    terms: tuple[PreferredTerm, ...]
    tolerations: tuple[Toleration, ...]
    """Those that can tolerate a PreferNoSchedule taint."""

    def score(self, node: Node) -> Score:
        """One figure for each plugin, then one that breaks ties. Higher is better.

        A nominated pod skips the scheduler's scoring, so the last figure stands in for its
        dislike of PreferNoSchedule taints that the pod does not tolerate.
        """
        soft = [taint for taint in node.taints if taint.effect == _SOFT]
        untolerated = sum(not tolerated(taint, self.tolerations) for taint in soft)
        figures = []
        for plugin in self.plugins:
            if plugin == NODE_AFFINITY:
                figures.append(self._weight(node))
            elif untolerated or not soft:
                figures.append(0)
            else:
                explicit = [each for each in self.tolerations if each.effect == _SOFT]
                figures.append(sum(tolerated(taint, explicit) for taint in soft))
        return (*figures, -untolerated)

    def _weight(self, node: Node) -> int:
        name, labels = node.name, node.labels
        return sum(term.weight for term in self.terms if term.preference.matches(name, labels))


def preference_of(pod: Pod, policy: PlacementPolicy, settings: Settings) -> Preference | None:
    """What a pod prefers under a policy that matches it. None if makeway is not to steer it."""
    if pod.node or pod.belongs_to_node or pod.needs.scheduler not in settings.scheduler_names:
        return None
    if pod.labels.get(keys.WORKLOAD_LABEL):  # Admission pins a gang's members.
        return None
    terms = pod.needs.preferred_nodes
    tolerations = tuple(each for each in pod.needs.tolerations if each.effect in ("", _SOFT))
    stated = {
        NODE_AFFINITY: bool(terms),
        TAINT_TOLERATION: any(each.effect == _SOFT for each in tolerations),
    }
    chosen = pod.annotations.get(keys.PREFERRED_PLUGIN, "")
    listed = (chosen,) if chosen in PLUGINS else policy.spec.preferred_first
    plugins = tuple(plugin for plugin in listed if stated.get(plugin))
    if not plugins:
        return None
    return Preference(plugins, terms if NODE_AFFINITY in plugins else (), tolerations)


class _Ranking(msgspec.Struct, frozen=True):
    nodes: Mapping[str, Node]
    scores: dict[str, Score]
    tiers: Tiers


class Rankings:
    """Ranks the nodes once for each distinct preference. For one thread at a time."""

    def __init__(self) -> None:
        self._recent: dict[bytes, _Ranking] = {}

    def tiers(self, nodes: Mapping[str, Node], preference: Preference) -> Tiers:
        """The nodes that are preferred to some other. The rest are the scheduler's to pick from."""
        key = fingerprint(preference)
        ranking = self._recent.pop(key, None) or _Ranking({}, {}, ())
        if ranking.nodes is not nodes:
            ranking = _rank(nodes, preference, ranking)
        self._recent[key] = ranking
        if len(self._recent) > _RANKINGS_KEPT:
            del self._recent[next(iter(self._recent))]
        return ranking.tiers


def _rank(nodes: Mapping[str, Node], preference: Preference, earlier: _Ranking) -> _Ranking:
    # On a large cluster some node reports its status many times a second: score only those.
    scores = {
        name: earlier.scores[name] if earlier.nodes.get(name) is node else preference.score(node)
        for name, node in nodes.items()
    }
    if scores == earlier.scores:
        return _Ranking(nodes, earlier.scores, earlier.tiers)
    by_score: defaultdict[Score, list[str]] = defaultdict(list)
    for name, score in scores.items():
        by_score[score].append(name)
    least = min(by_score, default=())[:-1]
    better = sorted((score for score in by_score if score[:-1] > least), reverse=True)
    return _Ranking(nodes, scores, tuple(tuple(sorted(by_score[score])) for score in better))

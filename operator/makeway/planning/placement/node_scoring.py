"""What a pod prefers, and the nodes in the order of that preference."""

from collections import defaultdict
from collections.abc import Mapping

import msgspec

from makeway.fit.obstacle import StepLimit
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
_MATCHES_PER_STEP = 10

Score = tuple[int, ...]
Tiers = tuple[tuple[str, ...], ...]
"""Node names, best tier first. The nodes of one tier are equally good."""


class Preference(msgspec.Struct, frozen=True):
    """Everything that the order of nodes depends on, besides the nodes."""

    plugins: tuple[str, ...]
    terms: tuple[PreferredTerm, ...]
    tolerations: tuple[Toleration, ...]
    """Those that can tolerate a PreferNoSchedule taint."""
    pack: bool = False

    def without_packing(self) -> "Preference":
        return msgspec.structs.replace(self, pack=False)

    def score(self, node: Node) -> Score:
        """One figure for each plugin, then two that break ties. Higher is better.

        A nominated pod skips the scheduler's scoring, so the last two stand in for its dislike of
        PreferNoSchedule taints that the pod does not tolerate, and for its node affinity score.
        """
        soft = [taint for taint in node.taints if taint.effect == _SOFT]
        untolerated = sum(not tolerated(taint, self.tolerations) for taint in soft)
        figures, weight = [], self._weight(node)
        for plugin in self.plugins:
            if plugin == NODE_AFFINITY:
                figures.append(weight)
            elif untolerated or not soft:
                figures.append(0)
            else:
                explicit = [each for each in self.tolerations if each.effect == _SOFT]
                figures.append(sum(tolerated(taint, explicit) for taint in soft))
        return (*figures, -untolerated, weight if self.pack else 0)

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
    asks_for_devices = bool(pod.needs.claims or pod.needs.extended)
    pack = policy.spec.pack and (asks_for_devices or policy.spec.pack_all_pods)
    if not (plugins or pack):
        return None
    return Preference(plugins, terms if pack or NODE_AFFINITY in plugins else (), tolerations, pack)


class _Ranking(msgspec.Struct, frozen=True):
    nodes: Mapping[str, Node]
    scores: dict[str, Score]
    tiers: Tiers


class Rankings:
    """Ranks the nodes once for each distinct preference. For one thread at a time."""

    def __init__(self) -> None:
        self._recent: dict[bytes, _Ranking] = {}

    def tiers(self, nodes: Mapping[str, Node], preference: Preference, steps: StepLimit) -> Tiers:
        """All nodes for a pod that is packed. Else only those that are preferred to some other."""
        key = fingerprint(preference)
        ranking = self._recent.pop(key, None) or _Ranking({}, {}, ())
        if ranking.nodes is not nodes:
            ranking = _rank(nodes, preference, ranking, steps)
        self._recent[key] = ranking
        if len(self._recent) > _RANKINGS_KEPT:
            del self._recent[next(iter(self._recent))]
        return ranking.tiers


def _rank(
    nodes: Mapping[str, Node], preference: Preference, earlier: _Ranking, steps: StepLimit
) -> _Ranking:
    # On a large cluster some node reports its status many times a second: score only those.
    changed = [node for name, node in nodes.items() if earlier.nodes.get(name) is not node]
    rules = len(preference.terms) + len(preference.tolerations)
    steps.spend(len(changed) * rules // _MATCHES_PER_STEP)
    renewed = {node.name: preference.score(node) for node in changed}
    if len(nodes) == len(earlier.scores) and renewed.items() <= earlier.scores.items():
        return _Ranking(nodes, earlier.scores, earlier.tiers)
    scores = {name: renewed.get(name) or earlier.scores[name] for name in nodes}
    by_score: defaultdict[Score, list[str]] = defaultdict(list)
    for name, score in scores.items():
        by_score[score].append(name)
    plugins = len(preference.plugins)
    least = min(by_score, default=())[:plugins]
    kept = (score for score in by_score if preference.pack or score[:plugins] > least)
    tiers = tuple(tuple(sorted(by_score[score])) for score in sorted(kept, reverse=True))
    return _Ranking(nodes, scores, tiers)

"""Preemptors that cannot be helped now, and which changes in the cluster are worth a new plan."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import Enum, auto

from makeway.fit.node_rules import node_objection
from makeway.model.cluster import Cluster
from makeway.model.devices import ResourceSlice
from makeway.model.pod import Needs, fingerprint
from makeway.model.reasons import Code
from makeway.planning.preemption.plan import Decision, Outcome
from makeway.planning.preemption.preemptor import Preemptor

ANYWHERE = ""
ANY_PRIORITY = 2**31


class Topic(Enum):
    EVERYTHING = auto()
    NODES = auto()
    DEPARTURES = auto()
    """A pod has begun to leave, or a promise of room was withdrawn."""
    ARRIVALS = auto()
    LABELS = auto()
    BUDGETS = auto()
    DEVICES = auto()
    CLAIMS = auto()
    VOLUMES = auto()
    WORKLOADS = auto()
    TRIES = auto()
    OWNERS = auto()
    """A Deployment, ReplicaSet, Service or ResourceQuota has changed."""


_OTHER_PODS = (Topic.DEPARTURES, Topic.ARRIVALS, Topic.LABELS)
_GUARDED = (Topic.DEPARTURES, Topic.LABELS, Topic.WORKLOADS)
_BUDGETED = (*_GUARDED, Topic.BUDGETS)
_OF_MOVES = {Code.NOT_MOVABLE, Code.NO_TARGET, Code.TOO_MANY_MOVES, Code.MOVE_FAILED}
_TOPICS: dict[Code, tuple[Topic, ...]] = {
    **dict.fromkeys(_OF_MOVES, (*_BUDGETED, Topic.OWNERS, Topic.TRIES)),
    Code.POD_AFFINITY: _OTHER_PODS,
    Code.POD_ANTI_AFFINITY: _OTHER_PODS,
    Code.TOPOLOGY_SPREAD: _OTHER_PODS,
    Code.KUEUE_NODE: (Topic.ARRIVALS, Topic.WORKLOADS),
    Code.PRIORITY: (Topic.DEPARTURES, Topic.WORKLOADS),
    Code.PROMISED: (Topic.DEPARTURES,),
    Code.NOT_SELECTED: _GUARDED,
    Code.NOT_PREEMPTIBLE: _GUARDED,
    Code.MIN_RUNTIME: _GUARDED,
    Code.MAX_PREEMPTIONS: (*_GUARDED, Topic.TRIES),
    Code.EVICTION_RESPONDERS: (Topic.DEPARTURES,),
    Code.POD_GROUP_CLAIM: (Topic.CLAIMS,),
    Code.NODE_POD: (Topic.DEPARTURES,),
    Code.OVERDUE: (Topic.DEPARTURES,),
    Code.BUDGET: _BUDGETED,
    Code.BUDGET_SYNC_FAILED: _BUDGETED,
    Code.HOLD_REMOVED: (Topic.TRIES, Topic.DEPARTURES),
    Code.STALE_BUDGET: _BUDGETED,
    Code.SEVERAL_BUDGETS: _BUDGETED,
    Code.DEVICES_BUSY: (Topic.DEPARTURES,),
    Code.CLAIM_UNAVAILABLE: (Topic.CLAIMS,),
    Code.CLAIM_ELSEWHERE: (Topic.CLAIMS,),
    Code.VOLUME_LIMIT: (Topic.DEPARTURES,),
    Code.VOLUME_IN_USE: (Topic.DEPARTURES,),
    Code.TOO_COMPLEX: (Topic.DEPARTURES,),
    Code.BACKOFF: (Topic.TRIES,),
    Code.TRIES_EXHAUSTED: (Topic.TRIES,),
}
_PER_POD = {
    Code.DELAY,
    Code.GATED,
    Code.WRITE_REFUSED,
    Code.LIMIT,
    Code.BACKOFF,
    Code.TRIES_EXHAUSTED,
    Code.CLAIM_UNAVAILABLE,
    Code.CLAIM_ELSEWHERE,
    Code.SCHEDULER_PREEMPTS,
}
"""Reasons that may hold for one pod and not for its twin."""
_HELPED_BY_LOWER = {code for code, topics in _TOPICS.items() if Topic.DEPARTURES in topics} - {
    Code.PRIORITY,
    Code.DEVICES_BUSY,
}
"""Without one of these, a pod of lower priority that leaves is only a victim less."""

Hints = dict[Topic, dict[str, int]]
"""What has changed: by topic and node, the highest priority of a pod involved."""


@dataclass(eq=False)
class WaiterGroup:
    """Equal preemptors, which share one decision."""

    key: Hashable
    decision: Decision
    decided_at: float
    priority: int
    topics: set[Topic]
    needs: Needs | None
    """Set if only changes on nodes that these needs admit can matter."""
    reach: bytes
    lower_matters: bool
    policies: frozenset[str]
    members: set[str] = field(default_factory=set)
    took: float = 0
    """The seconds that its decision took."""
    costly_plans: int = 0
    """How many decisions in a row took long and found nothing."""
    inputs: object = None
    """Of the preemptor that was planned for. Set along with `costly_plans`."""
    rests_until: float = math.inf
    """Set when it is woken too soon for a new plan. Until then its decision stands for twins."""


class UnschedulableQueue:
    def __init__(self, hold_key: str) -> None:
        self._ignored = frozenset({hold_key})
        self.groups: dict[Hashable, WaiterGroup] = {}
        self.by_member: dict[str, WaiterGroup] = {}
        """Also has those that were woken, until they are decided again."""
        self._by_topic: dict[Topic, set[WaiterGroup]] = defaultdict(set)
        self._hints: Hints = {}
        self._recordings: list[Hints] = []

    def hint(self, topic: Topic, node: str = ANYWHERE, priority: int = ANY_PRIORITY) -> bool:
        """Note a change. Returns whether any waiter may care."""
        cares = bool(self._by_topic[topic])
        for hints in (*self._recordings, self._hints) if cares else self._recordings:
            nodes = hints.setdefault(topic, {})
            nodes[node] = max(priority, nodes.get(node, priority))
        return cares

    @contextmanager
    def recording(self) -> Iterator[Hints]:
        """Collect the changes that a plan, made meanwhile on an older view, has missed."""
        missed: Hints = {}
        self._recordings.append(missed)
        try:
            yield missed
        finally:
            self._recordings = [other for other in self._recordings if other is not missed]

    def twins_of(self, preemptor: Preemptor, now: float) -> WaiterGroup | None:
        """The group of equal pods whose decision still stands."""
        group = self.groups.get(_equivalence_key(preemptor))
        stands = group and now < min(group.decision.wake_at or math.inf, group.rests_until)
        return group if stands else None

    def join(self, member: str, group: WaiterGroup) -> None:
        if self.by_member.get(member) is not group:
            self.forget(member)
            group.members.add(member)
            self.by_member[member] = group

    def add(
        self,
        member: str,
        preemptor: Preemptor,
        decision: Decision,
        policies: frozenset[str],
        cluster: Cluster,
        now: float,
    ) -> WaiterGroup:
        twins = self.groups.get(_equivalence_key(preemptor))
        if twins and twins.decision is decision:  # taken from them, so no newer than theirs
            self.join(member, twins)
            return twins
        codes = {reason.code for reason in decision.reasons}
        shared = decision.outcome == Outcome.BLOCKED and not codes & _PER_POD
        needs = _local_needs(cluster, preemptor, codes)
        group = WaiterGroup(
            key=(shared and _equivalence_key(preemptor)) or member,
            decision=decision,
            decided_at=now,
            priority=preemptor.priority,
            topics=_topics(preemptor, decision, codes),
            needs=needs,
            reach=fingerprint(
                needs and (needs.node_selector, needs.node_affinity, needs.tolerations)
            ),
            lower_matters=bool(decision.plan or preemptor.gang or codes & _HELPED_BY_LOWER),
            policies=policies,
        )
        if old := self.groups.get(group.key):
            self.retire(old)
            for twin in list(old.members):
                self.join(twin, group)
        self.groups[group.key] = group
        for topic in group.topics:
            self._by_topic[topic].add(group)
        self.join(member, group)
        return group

    def forget(self, member: str) -> bool:
        group = self.by_member.pop(member, None)
        if group is not None:
            group.members.discard(member)
            if not group.members:
                self.retire(group)
        return group is not None

    def stands(self, group: WaiterGroup) -> bool:
        return self.groups.get(group.key) is group

    def woken(
        self, cluster: Cluster, hints: Hints | None = None, only: WaiterGroup | None = None
    ) -> list[WaiterGroup]:
        """The groups that these changes, or those noted so far, may help. Each is named once."""
        if hints is None:
            hints, self._hints = self._hints, {}
        found = []
        for topic, nodes in hints.items():
            highest: dict[bytes, int | None] = {}
            for group in list(self._by_topic[topic] & {only} if only else self._by_topic[topic]):
                if group.reach not in highest:
                    reached = (
                        p for node, p in nodes.items() if self._reaches(cluster, group, node)
                    )
                    highest[group.reach] = max(reached, default=None)
                priority = highest[group.reach]
                if priority is not None and (group.lower_matters or priority >= group.priority):
                    self._mute(group)
                    found.append(group)
        return found

    def by_reason(self) -> Counter[str]:
        groups = self.by_member.values()
        return Counter(g.decision.reasons[0].code.value for g in groups if g.decision.reasons)

    def _reaches(self, cluster: Cluster, group: WaiterGroup, name: str) -> bool:
        if name == ANYWHERE or group.needs is None:
            return True
        node = cluster.nodes.get(name)
        return node is not None and node_objection(group.needs, node, self._ignored) is None

    def retire(self, group: WaiterGroup) -> None:
        """Its decision no longer stands. The members stay listed until they are decided again."""
        if self.stands(group):
            del self.groups[group.key]
        self._mute(group)

    def _mute(self, group: WaiterGroup) -> None:
        for topic in group.topics:
            self._by_topic[topic].discard(group)


def _equivalence_key(preemptor: Preemptor) -> Hashable:
    """Equal for pods that get the same decision. None for a preemptor that has no twins."""
    pod = preemptor.pods[0]
    if preemptor.gang or any(volume.ephemeral for volume in pod.needs.volumes):
        return None
    owner = pod.controller.uid if pod.controller else ""
    terms = pod.priority, pod.priority_class, pod.never_preempts, pod.nominated_node
    return pod.namespace, owner, pod.label_key, terms, fingerprint(pod.needs)


def _topics(preemptor: Preemptor, decision: Decision, codes: set[Code]) -> set[Topic]:
    topics = {Topic.EVERYTHING, Topic.NODES}
    topics.update(topic for code in codes for topic in _TOPICS.get(code, ()))
    if decision.plan:
        topics.update(_BUDGETED)
    if preemptor.gang:
        topics.add(Topic.DEPARTURES)
    if preemptor.uses_devices:
        topics.add(Topic.DEVICES)
    if any(pod.needs.volumes for pod in preemptor.pods):
        topics.add(Topic.VOLUMES)
    return topics


def _local_needs(cluster: Cluster, preemptor: Preemptor, codes: set[Code]) -> Needs | None:
    needs = preemptor.pods[0].needs
    remote_devices = preemptor.uses_devices and cluster.indexed(ResourceSlice, ("node", ""))
    inter_pod = needs.affinity or needs.spread or Code.POD_ANTI_AFFINITY in codes
    tried = Code.TRIES_EXHAUSTED in codes or codes & _OF_MOVES  # any node may be a target
    if preemptor.gang or remote_devices or inter_pod or needs.volumes or tried:
        return None
    return needs

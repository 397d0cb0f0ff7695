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
from makeway.planning.preemption.preemptor import Subject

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


_SOCIAL = (Topic.DEPARTURES, Topic.ARRIVALS, Topic.LABELS)
_GUARDED = (Topic.DEPARTURES, Topic.LABELS, Topic.WORKLOADS)
_BUDGETED = (*_GUARDED, Topic.BUDGETS)
_TOPICS: dict[Code, tuple[Topic, ...]] = {
    Code.POD_AFFINITY: _SOCIAL,
    Code.POD_ANTI_AFFINITY: _SOCIAL,
    Code.TOPOLOGY_SPREAD: _SOCIAL,
    Code.KUEUE_NODE: (Topic.ARRIVALS, Topic.WORKLOADS),
    Code.PRIORITY: (Topic.DEPARTURES, Topic.WORKLOADS),
    Code.PROMISED: (Topic.DEPARTURES,),
    Code.NOT_SELECTED: _GUARDED,
    Code.NOT_PREEMPTIBLE: _GUARDED,
    Code.MIN_RUNTIME: _GUARDED,
    Code.NODE_POD: (Topic.DEPARTURES,),
    Code.OVERDUE: (Topic.DEPARTURES,),
    Code.BUDGET: _BUDGETED,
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
_PERSONAL = {
    Code.DELAY,
    Code.GATED,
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

Stirs = dict[Topic, dict[str, int]]
"""What has changed: by topic and node, the highest priority of a pod involved."""


@dataclass(eq=False)
class Group:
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
    rests_until: float = math.inf
    """Set when it is woken too soon for a new plan. Until then its decision stands for twins."""


class Waiters:
    def __init__(self, hold_key: str) -> None:
        self._ignored = frozenset({hold_key})
        self.groups: dict[Hashable, Group] = {}
        self.by_member: dict[str, Group] = {}
        """Also has those that were woken, until they are decided again."""
        self._by_topic: dict[Topic, set[Group]] = defaultdict(set)
        self._stirs: Stirs = {}
        self._recordings: list[Stirs] = []

    def stir(self, topic: Topic, node: str = ANYWHERE, priority: int = ANY_PRIORITY) -> bool:
        """Note a change. Returns whether any waiter may care."""
        cares = bool(self._by_topic[topic])
        for stirs in (*self._recordings, self._stirs) if cares else self._recordings:
            nodes = stirs.setdefault(topic, {})
            nodes[node] = max(priority, nodes.get(node, priority))
        return cares

    @contextmanager
    def recording(self) -> Iterator[Stirs]:
        """Collect the changes that a plan, made meanwhile on an older view, has missed."""
        missed: Stirs = {}
        self._recordings.append(missed)
        try:
            yield missed
        finally:
            self._recordings = [other for other in self._recordings if other is not missed]

    def twins_of(self, subject: Subject, now: float) -> Group | None:
        """The group of equal pods whose decision still stands."""
        group = self.groups.get(_likeness(subject))
        stands = group and now < min(group.decision.wake_at or math.inf, group.rests_until)
        return group if stands else None

    def join(self, member: str, group: Group) -> None:
        if self.by_member.get(member) is not group:
            self.forget(member)
            group.members.add(member)
            self.by_member[member] = group

    def add(
        self,
        member: str,
        subject: Subject,
        decision: Decision,
        policies: frozenset[str],
        cluster: Cluster,
        now: float,
    ) -> Group:
        twins = self.groups.get(_likeness(subject))
        if twins and twins.decision is decision:  # taken from them, so no newer than theirs
            self.join(member, twins)
            return twins
        codes = {reason.code for reason in decision.reasons}
        shared = decision.outcome == Outcome.BLOCKED and not codes & _PERSONAL
        needs = _local_needs(cluster, subject, codes)
        group = Group(
            key=(shared and _likeness(subject)) or member,
            decision=decision,
            decided_at=now,
            priority=subject.priority,
            topics=_topics(subject, decision, codes),
            needs=needs,
            reach=fingerprint(
                needs and (needs.node_selector, needs.node_affinity, needs.tolerations)
            ),
            lower_matters=bool(decision.plan or subject.gang or codes & _HELPED_BY_LOWER),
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

    def stands(self, group: Group) -> bool:
        return self.groups.get(group.key) is group

    def woken(
        self, cluster: Cluster, stirs: Stirs | None = None, only: Group | None = None
    ) -> list[Group]:
        """The groups that these changes, or those noted so far, may help. Each is named once."""
        if stirs is None:
            stirs, self._stirs = self._stirs, {}
        found = []
        for topic, nodes in stirs.items():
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

    def _reaches(self, cluster: Cluster, group: Group, name: str) -> bool:
        if name == ANYWHERE or group.needs is None:
            return True
        node = cluster.nodes.get(name)
        return node is not None and node_objection(group.needs, node, self._ignored) is None

    def retire(self, group: Group) -> None:
        """Its decision no longer stands. The members stay listed until they are decided again."""
        if self.stands(group):
            del self.groups[group.key]
        self._mute(group)

    def _mute(self, group: Group) -> None:
        for topic in group.topics:
            self._by_topic[topic].discard(group)


def _likeness(subject: Subject) -> Hashable:
    """Equal for pods that get the same decision. None for a subject that has no twins."""
    pod = subject.pods[0]
    if subject.gang or any(volume.ephemeral for volume in pod.needs.volumes):
        return None
    owner = pod.controller.uid if pod.controller else ""
    terms = pod.priority, pod.priority_class, pod.never_preempts, pod.nominated_node
    return pod.namespace, owner, pod.label_key, terms, fingerprint(pod.needs)


def _topics(subject: Subject, decision: Decision, codes: set[Code]) -> set[Topic]:
    topics = {Topic.EVERYTHING, Topic.NODES}
    topics.update(topic for code in codes for topic in _TOPICS.get(code, ()))
    if decision.plan:
        topics.update(_BUDGETED)
    if subject.gang:
        topics.add(Topic.DEPARTURES)
    if subject.uses_devices:
        topics.add(Topic.DEVICES)
    if any(pod.needs.volumes for pod in subject.pods):
        topics.add(Topic.VOLUMES)
    return topics


def _local_needs(cluster: Cluster, subject: Subject, codes: set[Code]) -> Needs | None:
    needs = subject.pods[0].needs
    afar = subject.uses_devices and cluster.indexed(ResourceSlice, ("node", ""))
    social = needs.affinity or needs.spread or Code.POD_ANTI_AFFINITY in codes
    tried = Code.TRIES_EXHAUSTED in codes
    return None if subject.gang or afar or social or needs.volumes or tried else needs

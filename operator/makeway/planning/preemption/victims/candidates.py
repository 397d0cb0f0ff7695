"""Who may be a victim of one preemptor, and in whose company: a gang goes whole."""

from collections.abc import Collection, Hashable, Iterable, Sequence
from functools import cached_property

import msgspec

from makeway.model.core import Namespace
from makeway.model.gangs.gang import Gang
from makeway.model.gangs.members import job_of
from makeway.model.gangs.registry import gang_from, workload_of
from makeway.model.meta import OwnerReference
from makeway.model.owners import owner_of
from makeway.model.pod import Pod, fingerprint
from makeway.model.reasons import Code, Reason
from makeway.planning.pdb import Budgets
from makeway.planning.policy import Grant, Policies
from makeway.planning.preemption.victims.job_failures import JobAtRisk, job_at_risk
from makeway.planning.snapshot import Snapshot

_PRIORITY = Reason(Code.PRIORITY)
_PROMISED = Reason(Code.PROMISED)


class VictimGroup(msgspec.Struct, frozen=True, eq=False):
    """A pod, or a gang, that may be evicted."""

    pods: tuple[Pod, ...]
    priority: int
    """That of its highest member."""
    youth: int
    """The sum of its pods' start times: the higher, the less run time is lost."""
    charges: tuple[tuple[str, bool], ...]
    """For each pod that costs budget: the budget's key, and whether it may be broken."""
    workload: str = ""
    not_before: float = 0
    """When its minRuntime ends, if that is still to come."""


def costliest_first(groups: Iterable[VictimGroup]) -> list[VictimGroup]:
    return sorted(groups, key=lambda u: (not u.charges, -u.priority, -len(u.pods), u.youth))


def pods_of(groups: Iterable[VictimGroup]) -> list[Pod]:
    return [pod for group in groups for pod in group.pods]


def start_of(pod: Pod) -> int:
    return int(pod.created if pod.started is None else pod.started)


class Candidates:
    """Judges each pod once. Not thread-safe: one instance serves one plan."""

    def __init__(
        self,
        snapshot: Snapshot,
        policies: Policies,
        grants: Sequence[Grant],
        priority: int,
        refused: Collection[str] = (),
        patience: float = 0,
        preemptor_uid: str = "",
    ) -> None:
        """`refused` has the UIDs of pods that the API server has refused to evict.

        Pods whose minRuntime ends within `patience` seconds are candidates too.
        """
        self.snapshot = snapshot
        self.policies = policies
        self.grants = grants
        self.priority = priority
        self.budgets = Budgets(snapshot.yielding_to(priority))
        self.wake_at: float | None = None
        """When the first pod that was turned down for its minRuntime comes of age."""
        self._refused_uids = refused
        self._patience = patience
        self._pods = snapshot.cluster.pods
        self._withheld: dict[tuple[str, bytes, str], Reason | None] = {}
        self._groups: dict[str, VictimGroup | Reason] = {}
        self._gangs: dict[str, tuple[Gang, set[str]]] = {}
        self._jobs: dict[str, JobAtRisk | None] = {}
        self._preemptor_uid = preemptor_uid

    @cached_property
    def offer(self) -> Hashable:
        """Equal for as long as `withheld` gives the same answers."""
        matches = [grant.rule.from_ for grant in self.grants]
        matches += [
            rule.match
            for policy in self.policies.in_force
            for rule in policy.spec.protect
            if rule.preemptible is False
        ]
        namespaces = self.snapshot.cluster.all(Namespace).values()
        selected = [
            frozenset(each.name for each in namespaces if selector.matches(each.metadata.labels))
            for match in matches
            if (selector := match.namespace_selector)
        ]
        names = [policy.name for policy in self.policies.in_force if policy.spec.protect]
        return fingerprint((len(self.grants), matches, names)), tuple(selected)

    def granting_policies(self, pod: Pod) -> list[str]:
        """Those whose `from` matches the pod."""
        labels = self.snapshot.cluster.namespace_labels(pod.namespace)
        return [grant.policy for grant in self.grants if grant.rule.from_.matches(pod, labels)]

    def owner(self, pod: Pod) -> OwnerReference | None:
        if gang := self._gang_of(pod):
            source = gang.adapter.reference(gang.source)
            return OwnerReference(source.api_version, source.kind, source.name, source.uid)
        return owner_of(self.snapshot.cluster, pod)

    def job_at_risk(self, pod: Pod) -> JobAtRisk | None:
        """Its Job, if evictions can fail it. Kueue suspends a Job, which counts no failure."""
        cluster = self.snapshot.cluster
        job = job_of(cluster, pod)
        if job is None or ((gang := self._gang_of(pod)) and gang.adapter.stops_its_own_pods):
            return None
        if job.uid not in self._jobs:
            self._jobs[job.uid] = job_at_risk(cluster, job, self._planned)
        return self._jobs[job.uid]

    @cached_property
    def _planned(self) -> set[str]:
        return {pod.key for pod in self.snapshot.planned_victims()}

    def withheld(self, pod: Pod) -> Reason | None:
        """Why it is no victim, of whatever priority, by the pod and the policies alone."""
        if pod.belongs_to_node:
            return Reason(Code.NODE_POD)
        if pod.eviction_responders:
            return Reason(Code.EVICTION_RESPONDERS, pod.name, pod.namespace)
        key = pod.namespace, pod.label_key, pod.priority_class
        try:
            return self._withheld[key]
        except KeyError:
            reason = None
            if not self.granting_policies(pod):
                reason = Reason(Code.NOT_SELECTED)
            elif policy := self.policies.terms(pod).forbidden_by:
                reason = Reason(Code.NOT_PREEMPTIBLE, policy)
            self._withheld[key] = reason
            return reason

    def barred(self, pod: Pod) -> Reason | None:
        """Like `withheld`, with its priority counted."""
        if pod.priority < self.priority:
            return self.withheld(pod)
        actual = self._pods.get(pod.key)
        return _PRIORITY if actual and actual.node else _PROMISED

    def group(self, pod: Pod, *, whole: bool = False) -> VictimGroup | Reason:
        """What goes if this pod goes, or why it may not."""
        if pod.key not in self._groups:
            if reason := self._stuck(pod):
                return reason
            gang = self._gang_of(pod)
            pods = gang.pods_to_evict if gang else (pod,)
            group = self._judge(pods, gang)
            self._groups.update((member.key, group) for member in pods)
        return self._groups[pod.key]

    def notice(self, group: VictimGroup) -> float:
        """A gang's members all get the longest that any is owed."""
        return max(self.policies.terms(pod).notice for pod in group.pods)

    def may_override(self, pod: Pod) -> bool:
        return self.policies.terms(pod).may_override_budget(self.priority)

    def _stuck(self, pod: Pod) -> Reason | None:
        """Why evicting it would free nothing."""
        if pod.terminating:
            return Reason(Code.OVERDUE, pod.name, pod.namespace)
        node = self.snapshot.cluster.nodes.get(pod.node)
        return None if node is None or node.ready else Reason(Code.NODE_NOT_READY)

    def _gang_of(self, pod: Pod) -> Gang | None:
        source = workload_of(self.snapshot.cluster, pod)
        if source is None:
            return None
        if source.uid not in self._gangs:
            gang = gang_from(self.snapshot.cluster, source)
            running = gang.admitted_at is not None or gang.evicting
            self._gangs[source.uid] = (
                gang,
                {p.key for p in gang.pods_to_evict} if running else set(),
            )
        gang, member_keys = self._gangs[source.uid]
        return gang if pod.key in member_keys else None

    def _judge(self, pods: tuple[Pod, ...], gang: Gang | None) -> VictimGroup | Reason:
        for pod in pods:
            if reason := self.barred(pod):
                return reason
            if pod.uid in self._refused_uids:
                return Reason(Code.EVICTION_REFUSED, pod.name, pod.namespace)
            if len(self.budgets.covering(pod)) > 1:
                return Reason(Code.SEVERAL_BUDGETS, pod.name, pod.namespace)
        terms = max(map(self.policies.terms, pods), key=lambda terms: terms.min_runtime)
        now = self.snapshot.now
        of_age = terms.of_age(pods[0], gang, now)
        # The minRuntime of a pod that has not started has no end yet.
        started = gang is not None or pods[0].started is not None
        if now + self._patience * started < of_age:
            self.wake_at = min(self.wake_at or of_age, of_age)
            return Reason(Code.MIN_RUNTIME, terms.min_runtime_policy)
        charges = (
            (budget.key, self.may_override(pod) and not self.budgets.stale(budget.key))
            for pod in pods
            if (budget := self.budgets.charged(pod))
        )
        return VictimGroup(
            pods=pods,
            priority=max(pod.priority for pod in pods),
            youth=sum(map(start_of, pods)),
            charges=tuple(charges),
            workload=gang.source.name if gang else "",
            not_before=of_age if now < of_age else 0,
        )

"""Who may be a victim of one preemptor, with whom, and at what price.

A gang goes whole, or gives up members above its minimum one by one.
"""

from collections.abc import Collection, Hashable, Iterable, Sequence
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import msgspec

from makeway.model.core import Namespace
from makeway.model.gangs.gang import Gang, GangSet
from makeway.model.gangs.members import job_of
from makeway.model.gangs.registry import gang_from, in_unreadable_gang, workload_of
from makeway.model.meta import OwnerReference
from makeway.model.owners import owner_of
from makeway.model.pod import Pod, fingerprint
from makeway.model.reasons import Code, Reason
from makeway.planning.pdb import Budgets
from makeway.planning.policy import Grant, Policies
from makeway.planning.preemption.victims.job_failures import JobAtRisk, job_at_risk
from makeway.planning.preemption.victims.max_preemptions import PreemptionHistory
from makeway.planning.preemption.victims.ranking import EVICTION, TIE_BREAK, Ranking
from makeway.planning.preemption.victims.ranking_rules import LostPod
from makeway.planning.preemption.victims.work_lost import work_of
from makeway.planning.snapshot import Snapshot

_PRIORITY = Reason(Code.PRIORITY)
_PROMISED = Reason(Code.PROMISED)
_UNREADABLE_GANG = Reason(Code.UNREADABLE, "a Workload")


class PricedJob(msgspec.Struct, frozen=True, eq=False):
    """A Job that evictions can fail for good."""

    tolerated: int
    price: int
    """That of all its running pods."""


class PricedPod(msgspec.Struct, frozen=True):
    pod: Pod
    price: int
    budget: str
    """The key of the budget that its eviction costs, if any."""
    may_break_budget: bool
    surplus: bool
    """Whether it is above its gang's minimum, and so may go alone or with the gang."""
    job: PricedJob | None = None
    failures: int = 0
    """What the Job counts its eviction as."""
    part_of_job: int = 0
    """Its part of the Job's price."""


class VictimGroup(msgspec.Struct, frozen=True, eq=False):
    """A pod, or a whole gang, that may be evicted."""

    pods: tuple[Pod, ...]
    members: tuple[PricedPod, ...]
    priority: int
    """That of its highest member."""
    price: int
    """Without that of any Job that it fails."""
    charges: tuple[tuple[str, bool], ...]
    """For each pod that costs budget: the budget's key, and whether it may be broken."""
    workload: str = ""
    not_before: float = 0
    """When its minRuntime ends, if that is still to come."""


class _RunningGang(NamedTuple):
    gang: Gang
    keys: set[str]
    surplus: list[list[Pod]]
    """For each pod set, the members that may go alone, in the order in which they go."""
    surplus_keys: set[str]
    prices_alone: dict[str, int]


def costliest_first(groups: Iterable[VictimGroup]) -> list[VictimGroup]:
    """The order in which victims are reprieved."""

    def cost(group: VictimGroup) -> tuple[bool, int, int]:
        jobs = {m.job for m in group.members if m.job and m.failures > m.job.tolerated}
        return bool(group.charges), group.priority, max([group.price, *(j.price for j in jobs)])

    return sorted(groups, key=cost, reverse=True)


def pods_of(groups: Iterable[VictimGroup]) -> list[Pod]:
    return list({pod.key: pod for group in groups for pod in group.pods}.values())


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
        by_work = any(grant.rule.minimize == "WorkLost" for grant in grants)
        self.ranking = Ranking("WorkLost" if by_work else "Pods")
        self.now = int(snapshot.now)
        self.met_job_at_risk = False
        """Whether any group so far has a pod of a Job that evictions can fail."""
        self.wake_at: float | None = None
        """When the first pod that was turned down for minRuntime or maxPreemptions may go."""
        self._refused_uids = refused
        self._patience = patience
        self._pods = snapshot.cluster.pods
        self._withheld: dict[tuple[str, bytes, str], Reason | None] = {}
        self._groups: dict[str, VictimGroup | Reason] = {}
        self._whole_gangs: dict[str, VictimGroup | Reason] = {}
        self._gangs: dict[str, _RunningGang] = {}
        self._prices: dict[str, tuple[int, int]] = {}
        self._priced_jobs: dict[JobAtRisk, PricedJob] = {}
        self._jobs: dict[str, JobAtRisk | None] = {}
        self._history = PreemptionHistory(snapshot.yielding_to(priority), preemptor_uid, self.owner)

    @cached_property
    def cache_key(self) -> Hashable:
        """Equal for as long as `withheld` and `price` go by the same rules."""
        rules = [
            rule
            for policy in self.policies.in_force
            for rule in policy.spec.protect
            if rule.preemptible is False or rule.weight is not None
        ]
        granted = [grant.rule.from_ for grant in self.grants]
        matches = [*granted, *(rule.match for rule in rules)]
        namespaces = self.snapshot.cluster.all(Namespace).values()
        selected = [
            frozenset(each.name for each in namespaces if selector.matches(each.metadata.labels))
            for match in matches
            if (selector := match.namespace_selector)
        ]
        names = [policy.name for policy in self.policies.in_force if policy.spec.protect]
        return fingerprint((granted, rules, names, self.ranking.minimize)), tuple(selected)

    def granting_policies(self, pod: Pod) -> list[str]:
        """Those whose `from` matches the pod."""
        labels = self.snapshot.cluster.namespace_labels(pod.namespace)
        return [grant.policy for grant in self.grants if grant.rule.from_.matches(pod, labels)]

    def owner(self, pod: Pod) -> OwnerReference | None:
        """Its gang, unless that is the pod's alone and ends with it, as for Kueue's Deployments."""
        owner, running = owner_of(self.snapshot.cluster, pod), self._gang_of(pod)
        if running is None:
            return owner
        gang = running.gang
        made_for = gang.source.metadata.controller
        if owner and made_for and made_for.uid == pod.uid and len(running.keys) == 1:
            return owner
        return gang.adapter.as_owner(gang.source)

    def job_at_risk(self, pod: Pod) -> JobAtRisk | None:
        """Its Job, if evictions can fail it. Kueue suspends a Job, which counts no failure."""
        cluster = self.snapshot.cluster
        job = job_of(cluster, pod)
        if job is None or ((each := self._gang_of(pod)) and each.gang.adapter.stops_its_own_pods):
            return None
        if job.uid not in self._jobs:
            self._jobs[job.uid] = job_at_risk(cluster, job, self._planned)
        return self._jobs[job.uid]

    def priced_job(self, pod: Pod) -> tuple[PricedJob | None, int]:
        """Its Job, if evictions can fail it, and how many failures its eviction counts as."""
        risk = self.job_at_risk(pod)
        if risk is None or pod.key not in risk.failures:
            return None, 0
        if risk not in self._priced_jobs:
            total = sum([self.price(each)[0] for each in risk.pods]) - EVICTION * len(risk.pods)
            self._priced_jobs[risk] = PricedJob(risk.tolerated, total)
            self.met_job_at_risk = True
        return self._priced_jobs[risk], risk.failures[pod.key]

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

    def price(self, pod: Pod) -> tuple[int, int]:
        """The least that evicting it adds to a Cost, and how much that grows each second."""
        price = self._prices.get(pod.key)
        if price is None:
            work = work_of(self.snapshot.cluster, pod, self.now)
            weight = self.policies.terms(pod).weight
            price = self._prices[pod.key] = (
                self.price_with(pod, pod.priority, work.lost * weight),
                work.rate * weight * self.ranking.work_unit,
            )
        return price

    def forget_prices(self) -> None:
        """For a pass over all nodes, which would otherwise keep a price for every pod."""
        self._prices.clear()

    def price_with(self, pod: Pod, priority: int, work: int) -> int:
        return self.ranking.price(LostPod(pod, priority, work)) + EVICTION

    def group(self, pod: Pod, *, whole: bool = False) -> VictimGroup | Reason:
        """The least that goes if this pod goes, or why it may not. With `whole`, all its gang."""
        if not whole and (known := self._groups.get(pod.key)):
            return known
        if reason := self._stuck(pod):
            return reason
        running = self._gang_of(pod)
        if running and (whole or pod.key not in running.surplus_keys):
            uid = running.gang.source.uid
            if uid not in self._whole_gangs:
                pods = running.gang.pods_to_evict
                self._whole_gangs[uid] = self._judge(pods, running, whole=True)
            group = self._whole_gangs[uid]
        else:
            group = self._judge((pod,), running, whole=False)
        if not whole:
            self._groups[pod.key] = group
        return group

    def groups_with(self, pod: Pod) -> Sequence[VictimGroup]:
        """The groups that may go and contain it: two for a member above its gang's minimum."""
        least = self.group(pod)
        if isinstance(least, Reason):
            return ()
        if least.workload or not least.members[0].surplus:
            return (least,)
        gang = self.group(pod, whole=True)
        return (least,) if isinstance(gang, Reason) else (least, gang)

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

    def _gang_of(self, pod: Pod) -> _RunningGang | None:
        source = workload_of(self.snapshot.cluster, pod)
        if source is None:
            return None
        if source.uid not in self._gangs:
            gang = gang_from(self.snapshot.cluster, source)
            pods = gang.pods_to_evict if gang.admitted_at is not None or gang.evicting else ()
            shrinks = not (gang.evicting or gang.adapter.stops_its_own_pods)
            surplus = [self._surplus(pod_set) for pod_set in gang.sets if shrinks]
            self._gangs[source.uid] = _RunningGang(
                gang, {p.key for p in pods}, surplus, {p.key for each in surplus for p in each}, {}
            )
        running = self._gangs[source.uid]
        return running if pod.key in running.keys else None

    def _surplus(self, pod_set: GangSet) -> list[Pod]:
        """Less one for each member outside the surplus that another plan is going to evict."""
        surplus = pod_set.surplus
        if not surplus:
            return []
        planned = self._planned
        left = len(surplus) - sum(pod.key in planned for pod in pod_set.members)
        others = [pod.key for pod in surplus if pod.key not in planned]
        needed = set(others[max(left, 0) :])
        return [pod for pod in surplus if pod.key not in needed]

    def _judge(
        self, pods: tuple[Pod, ...], running: _RunningGang | None, *, whole: bool
    ) -> VictimGroup | Reason:
        gang = running.gang if running else None
        for pod in pods:
            if reason := self.barred(pod):
                return reason
            if running is None and in_unreadable_gang(self.snapshot.cluster, pod):
                return _UNREADABLE_GANG
            if pod.uid in self._refused_uids:
                return Reason(Code.EVICTION_REFUSED, pod.name, pod.namespace)
            if len(self.budgets.covering(pod)) > 1:
                return Reason(Code.SEVERAL_BUDGETS, pod.name, pod.namespace)
        limits = {limit for pod in pods for limit in self.policies.terms(pod).limits}
        if limits and (reached := self._history.limit_reached(pods[0], limits)):
            if reached.until:
                self.wake_at = min(self.wake_at or reached.until, reached.until)
            return reached.reason
        terms = max(map(self.policies.terms, pods), key=lambda terms: terms.min_runtime)
        now = self.snapshot.now
        of_age = terms.of_age(pods[0], gang, now)
        # The minRuntime of a pod that has not started has no end yet.
        started = gang is not None or pods[0].started is not None
        if now + self._patience * started < of_age:
            self.wake_at = min(self.wake_at or of_age, of_age)
            return Reason(Code.MIN_RUNTIME, terms.min_runtime_policy)
        priority = max(pod.priority for pod in pods)
        members: tuple[PricedPod, ...]
        if running is None:
            members = (self._priced(pods[0], self.price(pods[0])[0], surplus=False),)
        else:
            prices = self._member_prices(running, priority) if whole else self._alone(running)
            surplus = running.surplus_keys
            members = tuple(self._priced(p, prices[p.key], p.key in surplus) for p in pods)
        return VictimGroup(
            pods=pods,
            members=members,
            priority=priority,
            price=sum(member.price for member in members),
            charges=tuple((m.budget, m.may_break_budget) for m in members if m.budget),
            workload=gang.source.name if gang and whole else "",
            not_before=of_age if now < of_age else 0,
        )

    def _alone(self, running: _RunningGang) -> dict[str, int]:
        """The prices of the members above the minimum, each at its own priority."""
        if not running.prices_alone:
            prices = {p.key: self.price(p)[0] for pods in running.surplus for p in pods}
            running.prices_alone.update(_highest_index_first(prices, running.surplus))
        return running.prices_alone

    def _member_prices(self, running: _RunningGang, priority: int) -> dict[str, int]:
        """For a gang that goes whole, whose members all count at its top priority."""

        def price(pod: Pod) -> int:
            if pod.priority == priority:
                return self.price(pod)[0]
            work = work_of(self.snapshot.cluster, pod, self.now).lost
            return self.price_with(pod, priority, work * self.policies.terms(pod).weight)

        prices = {pod.key: price(pod) for pod in running.gang.pods_to_evict}
        return _highest_index_first(prices, running.surplus)

    def _priced(self, pod: Pod, price: int, surplus: bool) -> PricedPod:
        key = budget.key if (budget := self.budgets.charged(pod)) else ""
        breakable = bool(key) and self.may_override(pod) and not self.budgets.stale(key)
        job, failures = self.priced_job(pod)
        part = self.price(pod)[0] - EVICTION if job else 0
        return PricedPod(pod, price, key, breakable, surplus, job, failures, part)


def _highest_index_first(prices: dict[str, int], surplus: list[list[Pod]]) -> dict[str, int]:
    """Raises the price of each member above the minimum past that of those that go before it."""
    for pods in surplus:
        for before, pod in pairwise(pods):
            prices[pod.key] = max(prices[pod.key], prices[before.key] + TIE_BREAK)
    return prices

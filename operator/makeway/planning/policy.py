"""What the PreemptionPolicies, added up, allow a preemptor and owe a victim."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from makeway.model.cluster import Cluster
from makeway.model.gangs.gang import Gang
from makeway.model.pod import Pod
from makeway.model.policies.common import Mode
from makeway.model.policies.preemption import Preempt, PreemptionPolicy
from makeway.model.units import parse_duration


def after(stored_time: float, duration: float) -> float:
    """When a duration has surely passed since a time that was rounded down to whole seconds."""
    return stored_time + duration + 1 if duration else 0


class Grant(msgspec.Struct, frozen=True):
    """One policy's permission to preempt."""

    policy: str
    rule: Preempt
    mode: Mode

    def takes_over(self, pod: Pod) -> bool:
        return pod.priority_class in self.rule.take_over


class PreemptionLimit(NamedTuple):
    """One rule's `maxPreemptions`."""

    most: int
    per: float
    policy: str


class Protection(msgspec.Struct, kw_only=True):
    """The most protective value of each field, over all rules that match a pod."""

    override_from: int | None = None
    strict_budget: bool = False
    forbidden_by: str = ""
    """A policy that says `preemptible: false`."""
    min_runtime: float = 0
    min_runtime_policy: str = ""
    notice: float = 0
    guard: bool = False
    weight: int = 1
    limits: tuple[PreemptionLimit, ...] = ()
    """All of them hold."""
    policies: tuple[str, ...] = ()
    """The names of those that have a rule that matches."""

    def of_age(self, pod: Pod, gang: Gang | None, now: float) -> float:
        """When the pod's minRuntime ends: for a gang, counted from its admission."""
        since = gang.admitted_at if gang and gang.admitted_at is not None else pod.started
        if since is None and pod.phase == "Running":
            since = pod.created
        return now + self.min_runtime if since is None else after(since, self.min_runtime)

    def may_override_budget(self, priority: int) -> bool:
        if self.strict_budget or self.override_from is None:
            return False
        return priority >= self.override_from


class Policies:
    """The policies that count in a mode. A dry run shows what enforcing all of them would do."""

    def __init__(self, cluster: Cluster, mode: Mode = "Enforce") -> None:
        self._cluster = cluster
        self.mode = mode
        self.in_force = [
            policy
            for _, policy in sorted(cluster.all(PreemptionPolicy).items())
            if policy.spec.mode in ("Enforce", mode)
        ]
        self._terms: dict[tuple[str, bytes, str], Protection] = {}

    @property
    def guarding(self) -> bool:
        return any(rule.guard for policy in self.in_force for rule in policy.spec.protect)

    def grants(self, pods: Sequence[Pod]) -> list[Grant]:
        """From the policies whose `for` matches every one of the pods."""
        labels = self._cluster.namespace_labels(pods[0].namespace)
        return [
            Grant(policy.name, rule, policy.spec.mode)
            for policy in self.in_force
            if (rule := policy.spec.preempt) and all(rule.for_.matches(p, labels) for p in pods)
        ]

    def terms(self, pod: Pod) -> Protection:
        key = pod.namespace, pod.label_key, pod.priority_class
        if key not in self._terms:
            self._terms[key] = self._add_up(pod)
        return self._terms[key]

    def _add_up(self, pod: Pod) -> Protection:
        terms = Protection()
        labels = self._cluster.namespace_labels(pod.namespace)
        weights = []
        for policy in self.in_force:
            for rule in policy.spec.protect:
                if not rule.match.matches(pod, labels):
                    continue
                if policy.name not in terms.policies:
                    terms.policies += (policy.name,)
                if rule.weight is not None:
                    weights.append(rule.weight)
                if limit := rule.max_preemptions:
                    per = parse_duration(limit.per)
                    terms.limits += (PreemptionLimit(limit.count, per, policy.name),)
                threshold = rule.allow_disruption_by_priority_greater_than_or_equal
                if threshold is not None and (
                    terms.override_from is None or threshold > terms.override_from
                ):
                    terms.override_from = threshold
                terms.strict_budget |= bool(rule.strict_budget)
                terms.guard |= bool(rule.guard)
                if rule.preemptible is False:
                    terms.forbidden_by = terms.forbidden_by or policy.name
                if (min_runtime := parse_duration(rule.min_runtime or "0")) > terms.min_runtime:
                    terms.min_runtime, terms.min_runtime_policy = min_runtime, policy.name
                terms.notice = max(terms.notice, parse_duration(rule.notice or "0"))
        terms.weight = max(weights, default=1)
        return terms

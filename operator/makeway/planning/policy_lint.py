"""What is probably wrong with a policy, for `makeway doctor` and for the policy's own status."""

from collections.abc import Iterator
from typing import NamedTuple

from makeway.model.cluster import Cluster
from makeway.model.core import PriorityClass
from makeway.model.devices import ResourceSlice
from makeway.model.policies.common import Match
from makeway.model.policies.placement import PlacementPolicy
from makeway.model.policies.preemption import Preempt, PreemptionPolicy, ProtectRule, Relocate
from makeway.model.policies.taint import TaintPolicy
from makeway.model.selectors import LabelSelector
from makeway.model.units import parse_duration
from makeway.planning.kueue.priorities import IGNORED_CLASSES, ignores_priority_classes
from makeway.planning.placement.default_spread import missing_topology_keys
from makeway.planning.policy import Policies

_CREATE = "create it, or correct the name"
_TAKE_OVER = "give preemptors a class with `preemptionPolicy: Never` and list it in takeOver"


class Mistake(NamedTuple):
    message: str
    remedy: str = ""
    grave: bool = False
    """The policy promises a protection that it does not give."""


def mistakes_in(
    cluster: Cluster, policy: PreemptionPolicy | TaintPolicy | PlacementPolicy
) -> Iterator[Mistake]:
    matches: list[Match]
    taken_over: tuple[str, ...] = ()
    if isinstance(policy, PreemptionPolicy):
        matches = [rule.match for rule in policy.spec.protect]
        if rule := policy.spec.preempt:
            matches += [rule.for_, rule.from_]
            taken_over = rule.take_over
            yield from _in_take_over(cluster, rule)
            yield from _in_sides(cluster, rule)
            if ignores_priority_classes(cluster):
                yield Mistake(IGNORED_CLASSES, "run makeway with --kueue-priority=workload")
        if relocate := policy.spec.relocate:
            matches += [relocate.for_, relocate.from_]
            yield from _in_relocate(cluster, relocate)
        yield from _left_to_scheduler(cluster, policy)
        yield from _unguarded(cluster, policy)
    else:
        matches = [policy.spec.match]
    named = {name for match in matches for name in match.priority_class_names}
    for name in sorted(named.difference(cluster.all(PriorityClass), taken_over)):
        yield Mistake(f"PriorityClass {name} does not exist", _CREATE)
    if isinstance(policy, PlacementPolicy):
        for key in missing_topology_keys(cluster, policy):
            yield Mistake(f"no node has the label {key}", "correct the topologyKey")


def _in_take_over(cluster: Cluster, rule: Preempt) -> Iterator[Mistake]:
    classes = cluster.all(PriorityClass)
    for name in rule.take_over:
        if name not in classes:
            yield Mistake(f"takeOver class {name} does not exist", _CREATE, grave=True)
        elif classes[name].preemption_policy != "Never":
            yield Mistake(
                f"takeOver class {name} is not `preemptionPolicy: Never`, "
                "so the stock scheduler preempts for it too",
                "recreate the class with `preemptionPolicy: Never`",
                grave=True,
            )
        elif rule.for_.priority_class_names and name not in rule.for_.priority_class_names:
            yield Mistake(f"`for` does not match takeOver class {name}", "add it to `for`")


def _in_sides(cluster: Cluster, rule: Preempt) -> Iterator[Mistake]:
    preemptors, victims = _classes(cluster, rule.for_), _classes(cluster, rule.from_)
    if preemptors and victims and max(c.value for c in preemptors) <= min(c.value for c in victims):
        yield Mistake("no class in `for` outranks one in `from`, so nobody can be evicted")
    policies = cluster.all(PreemptionPolicy).values()
    taken_over = {name for p in policies if p.spec.preempt for name in p.spec.preempt.take_over}
    for preemptor in preemptors:
        if preemptor.preemption_policy == "Never" and preemptor.name not in taken_over:
            yield Mistake(
                f"class {preemptor.name} in `for` never preempts: its preemptionPolicy is Never",
                "list it in takeOver",
            )


def _in_relocate(cluster: Cluster, rule: Relocate) -> Iterator[Mistake]:
    preemptors, moved = _classes(cluster, rule.for_), _classes(cluster, rule.from_)
    outranked = (
        preemptors and moved and max(c.value for c in preemptors) < min(c.value for c in moved)
    )
    if rule.evict_first and outranked:
        yield Mistake(
            "evictFirst has no effect: each class in relocate's `from` outranks its `for`"
        )


def _left_to_scheduler(cluster: Cluster, policy: PreemptionPolicy) -> Iterator[Mistake]:
    """Where all devices come from device plugins, the stock scheduler gets there first."""
    spec = policy.spec
    rule = spec.preempt or spec.relocate
    if rule is None or (spec.preempt and spec.preempt.take_over):
        return
    if cluster.all(ResourceSlice) or Policies(cluster, spec.mode).guarding:
        return
    named, ordinary = rule.for_.priority_class_names, _outranking(cluster, rule.from_)
    if not any(not named or name in named for name in ordinary):
        return
    offered = (name for node in cluster.nodes.values() for name, n in node.allocatable.items() if n)
    if resource := next((name for name in offered if "/" in name), None):
        harm = "ignores `from`" if spec.preempt else "deletes pods that makeway would move"
        yield Mistake(
            f"the stock scheduler, not makeway, preempts for {resource}, CPU and memory. It"
            f" {harm}, and may break budgets: set takeOver or guard",
            f"{_TAKE_OVER}, or add a protect rule with `guard: true`",
        )


def _unguarded(cluster: Cluster, policy: PreemptionPolicy) -> Iterator[Mistake]:
    """Terms that look enforced, while the stock scheduler preempts through them."""
    policies = Policies(cluster, policy.spec.mode).in_force
    guarded = [rule.match for each in policies for rule in each.spec.protect if rule.guard]
    terms: dict[str, None] = {}
    exposed_to: set[str] = set()
    for rule in policy.spec.protect:
        if not _terms(rule) or any(_covers(match, rule.match) for match in guarded):
            continue
        if ordinary := _outranking(cluster, rule.match):
            terms |= dict.fromkeys(_terms(rule))
            exposed_to.update(ordinary)
    if terms:
        first, *others = sorted(exposed_to)
        more = f" and {len(others)} more" if others else ""
        yield Mistake(
            f"without guard, the stock scheduler ignores {', '.join(terms)} when it preempts"
            f" for CPU, memory or a device plugin's resource, as it may for class {first}{more}",
            f"add `guard: true` to the rule, or {_TAKE_OVER}",
        )


def _terms(rule: ProtectRule) -> list[str]:
    stated = {
        "strictBudget": rule.strict_budget,
        "`preemptible: false`": rule.preemptible is False,
        "minRuntime": parse_duration(rule.min_runtime or "0"),
        "notice": parse_duration(rule.notice or "0"),
        "maxPreemptions": rule.max_preemptions,
    }
    return [name for name, value in stated.items() if value]


def _covers(wide: Match, narrow: Match) -> bool:
    """Whether it plainly matches every pod that the other does."""
    names, own = set(wide.priority_class_names), set(narrow.priority_class_names)
    return (
        (not names or (bool(own) and own <= names))
        and wide.namespace_selector in (None, LabelSelector(), narrow.namespace_selector)
        and wide.pod_selector in (None, LabelSelector(), narrow.pod_selector)
    )


def _classes(cluster: Cluster, match: Match) -> list[PriorityClass]:
    classes = cluster.all(PriorityClass)
    return [classes[name] for name in match.priority_class_names if name in classes]


def _outranking(cluster: Cluster, victims: Match) -> list[str]:
    """The classes for which the stock scheduler may preempt those pods, but for the system's."""
    classes = cluster.all(PriorityClass)
    values = [each.value for each in _classes(cluster, victims)]
    if not victims.priority_class_names:
        values = [0, *(each.value for each in classes.values())]
    return [
        name
        for name, each in classes.items()
        if each.preemption_policy != "Never" and not name.startswith("system-")
        if each.value > min(values, default=each.value)
    ]

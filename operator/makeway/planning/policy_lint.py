"""What is probably wrong with a policy, for `makeway doctor` and for the policy's own status."""

from collections.abc import Iterator
from typing import NamedTuple

from makeway.model.cluster import Cluster
from makeway.model.core import PriorityClass
from makeway.model.policies.common import Match
from makeway.model.policies.placement import PlacementPolicy
from makeway.model.policies.preemption import Preempt, PreemptionPolicy
from makeway.model.policies.taint import TaintPolicy
from makeway.planning.placement.default_spread import missing_topology_keys

_CREATE = "create it, or correct the name"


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
    classes = cluster.all(PriorityClass)
    preemptors = [classes[name] for name in rule.for_.priority_class_names if name in classes]
    victims = [classes[name] for name in rule.from_.priority_class_names if name in classes]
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

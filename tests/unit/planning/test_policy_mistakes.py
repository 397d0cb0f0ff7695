import msgspec
import pytest

from makeway.model.cluster import Cluster
from makeway.model.core import PriorityClass
from makeway.model.policies.placement import PlacementPolicy
from makeway.model.policies.preemption import PreemptionPolicy
from makeway.model.policies.taint import TaintPolicy
from makeway.planning.policy_lint import mistakes_in
from tests.unit.builders import node
from tests.unit.device_builders import resource_slice


def classes(*names):
    return {"priorityClassNames": names}


def policy(shape=PreemptionPolicy, name="p", **spec):
    return msgspec.convert({"metadata": {"name": name}, "spec": {"mode": "Enforce", **spec}}, shape)


def preempting(for_, from_, *take_over, name="p"):
    sides = {"for": classes(*for_.split()), "from": classes(*from_.split())}
    return policy(name=name, preempt={**sides, "takeOver": take_over})


def relocating(for_, from_, **fields):
    return policy(relocate={"for": classes(for_), "from": classes(from_), **fields})


def mistakes(checked, *others):
    cluster = Cluster()
    for name, value in (("low", 1), ("high", 2), ("never", 3)):
        preempts = "Never" if name == "never" else "PreemptLowerPriority"
        body = {"metadata": {"name": name}, "value": value, "preemptionPolicy": preempts}
        cluster.put(msgspec.convert(body, PriorityClass))
    for obj in (checked, *others):
        cluster.put(obj)
    return list(mistakes_in(cluster, checked))


SPREAD = [{"maxSkew": 1, "topologyKey": "zoen", "whenUnsatisfiable": "ScheduleAnyway"}]


@pytest.mark.parametrize(
    ("checked", "words", "grave"),
    [
        (preempting("typo", "low", "typo"), "takeOver class typo does not exist", True),
        (preempting("high", "low", "high"), "is not `preemptionPolicy: Never`", True),
        (preempting("high", "low", "never"), "`for` does not match takeOver class never", False),
        (preempting("low", "low high"), "no class in `for` outranks", False),
        (preempting("never", "low"), "class never in `for` never preempts", False),
        (preempting("high", "typo"), "PriorityClass typo does not exist", False),
        (policy(protect=[{"match": classes("typo")}]), "PriorityClass typo", False),
        (policy(relocate={"for": classes("typo"), "from": {}}), "PriorityClass typo", False),
        (policy(relocate={"for": {}, "from": classes("typo")}), "PriorityClass typo", False),
        (relocating("low", "high", evictFirst=True), "evictFirst has no effect", False),
        (policy(TaintPolicy, match=classes("typo")), "PriorityClass typo", False),
        (policy(PlacementPolicy, defaultSpread=SPREAD), "no node has the label zoen", False),
    ],
)
def test_each_mistake_is_named_once(checked, words, grave):
    (mistake,) = mistakes(checked)

    assert (words in mistake.message, mistake.grave) == (True, grave)


def test_sound_policies_have_none():
    taking_over = preempting("", "", "never", name="other")

    assert mistakes(preempting("low high", "low high")) == []
    assert mistakes(taking_over) == []
    assert mistakes(relocating("low", "high")) == []
    assert mistakes(relocating("low", "low", evictFirst=True)) == []
    assert mistakes(preempting("never", "low"), taking_over) == []


@pytest.mark.parametrize(
    "term", [{"strictBudget": True}, {"notice": "1s"}, {"preemptible": False}, {"minRuntime": "1s"}]
)
def test_a_term_without_guard_does_not_bind_the_scheduler(term):
    (mistake,) = mistakes(policy(protect=[term]))

    assert mistake.message.startswith("without guard, the stock scheduler ignores")
    assert next(iter(term)) in mistake.message
    assert mistakes(policy(protect=[{**term, "guard": True}])) == []


WEB = {"podSelector": {"matchLabels": {"app": "web"}}}


@pytest.mark.parametrize(
    ("match", "guard", "mode", "warned"),
    [
        (classes("low"), None, "", True),
        (classes("high"), None, "", False),  # only a class that never preempts is above it
        (WEB, {}, "Enforce", False),
        (WEB, {}, "DryRun", True),
        ({**WEB, **classes("low")}, WEB, "Enforce", False),
        (classes("low"), classes("low", "high"), "Enforce", False),
        ({}, WEB, "Enforce", True),
        (WEB, classes("low"), "Enforce", True),
    ],
)
def test_it_warns_only_where_the_scheduler_can_get_at_the_pods(match, guard, mode, warned):
    guards = (
        [policy(name="g", mode=mode, protect=[{"match": guard, "guard": True}])] if mode else []
    )

    assert bool(mistakes(policy(protect=[{"match": match, "notice": "1m"}]), *guards)) == warned


def test_terms_that_promise_nothing_need_no_guard():
    terms = {"strictBudget": False, "notice": "0s", "preemptible": True, "weight": 5}

    assert mistakes(policy(protect=[terms])) == []


def test_users_of_device_plugins_are_told_to_take_over_or_guard():
    plugin, plain = node("a", allocatable={"nvidia.com/gpu": 8}), preempting("high", "low")

    (mistake,) = mistakes(plain, plugin)

    assert "the stock scheduler, not makeway, preempts for nvidia.com/gpu" in mistake.message
    assert "that makeway would move" in mistakes(relocating("high", "low"), plugin)[0].message
    assert mistakes(relocating("high", "high"), plugin) == []
    assert mistakes(preempting("never", "low", "never"), plugin) == []
    assert mistakes(plain, plugin, policy(name="g", protect=[{"guard": True}])) == []
    assert mistakes(plain, plugin, resource_slice("a")) == []

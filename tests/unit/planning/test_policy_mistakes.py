import msgspec
import pytest

from makeway.model.cluster import Cluster
from makeway.model.core import PriorityClass
from makeway.model.policies.placement import PlacementPolicy
from makeway.model.policies.preemption import PreemptionPolicy
from makeway.model.policies.taint import TaintPolicy
from makeway.planning.policy_lint import mistakes_in


def classes(*names):
    return {"priorityClassNames": names}


def policy(shape=PreemptionPolicy, name="p", **spec):
    return msgspec.convert({"metadata": {"name": name}, "spec": {"mode": "Enforce", **spec}}, shape)


def preempting(for_, from_, *take_over, name="p"):
    sides = {"for": classes(*for_.split()), "from": classes(*from_.split())}
    return policy(name=name, preempt={**sides, "takeOver": take_over})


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
    assert mistakes(preempting("never", "low"), taking_over) == []

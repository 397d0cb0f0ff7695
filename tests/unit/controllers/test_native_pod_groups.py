"""Kubernetes' own groups, in each served shape. The sandbox's 1.34 drops these fields of a pod."""

import pytest

from makeway.model import keys

GANG = {"gang": {"minCount": 2}}
IN_GROUP = {"schedulingGroup": {"podGroupName": "train"}}
IN_WORKLOAD = {"workloadRef": {"name": "train", "podGroup": "workers"}}
ALL = {"schedulingPolicy": GANG, "disruptionMode": {"all": {}}}
SHAPES = {
    "1.35": ("workloads", {"podGroups": [{"name": "workers", "policy": GANG}]}, IN_WORKLOAD),
    "1.36": ("podgroups", {"schedulingPolicy": GANG, "disruptionMode": "PodGroup"}, IN_GROUP),
    "1.37": ("podgroups", ALL, IN_GROUP),
}
each_shape = pytest.mark.parametrize(("plural", "spec", "member"), SHAPES.values(), ids=SHAPES)


def declare(virtual, plural, spec):
    group = {"metadata": {"name": "train", "namespace": "default"}, "spec": spec}
    virtual.server.put(("scheduling.k8s.io", plural), group, "ADDED")


def run_members(virtual, member, **options):
    for index in range(2):
        virtual.node(f"n{index}")
        virtual.pod(f"train-{index}", on=f"n{index}", labels={"app": "train"}, **member, **options)


def codes(answer):
    return [reason["code"] for reason in answer["reasons"]]


@each_shape
def test_a_victim_group_is_priced_budget_checked_noticed_and_evicted_whole(
    virtual, plural, spec, member
):
    declare(virtual, plural, spec)
    run_members(virtual, member, age=10)
    virtual.node("other")
    virtual.pod("solo", on="other")
    virtual.policy(notice="1m")
    virtual.start()
    virtual.urgent("first")
    virtual.record("Succeeded")
    assert virtual.evicted() == ["solo"]

    budget = virtual.budget("train", allowed=1)
    virtual.urgent("second")
    virtual.until(lambda: "DisruptionBudget" in virtual.events("second"))
    assert codes(virtual.explain("second"))[0] == "DisruptionBudget"

    virtual.delete(budget)
    virtual.run(30)
    noticed = [pod.name for pod in virtual.all("Pod") if keys.EVICT_AT in pod.annotations]
    assert (noticed, virtual.evicted()) == (["train-0", "train-1"], ["solo"])
    virtual.until(lambda: virtual.get("Pod", "second").running)
    assert virtual.evicted() == ["solo", "train-0", "train-1"]


@each_shape
def test_a_group_preempts_only_once_it_is_complete_and_all_would_fit(virtual, plural, spec, member):
    declare(virtual, plural, spec)
    virtual.scheduling = False  # it knows no groups
    for name, priority in {"a": 10, "b": 5000}.items():
        virtual.node(name)
        virtual.pod(f"on-{name}", on=name, priority=priority)
    virtual.policy()
    virtual.start()
    virtual.urgent("train-0", **member)
    virtual.run(60)
    assert "lacks members" in virtual.explain("train-0")["reasons"][0]["message"]

    virtual.urgent("train-1", **member)
    virtual.run(60)
    assert "PartialFit" in codes(virtual.explain("train-1"))
    assert not virtual.records()

    virtual.pod("on-c", on="c")
    virtual.node("c")
    virtual.record("Waiting")
    assert virtual.evicted() == ["on-a", "on-c"]
    assert virtual.holds() == ["a", "c"]
    for name, node in {"train-0": "a", "train-1": "c"}.items():
        virtual.patch(virtual.get("Pod", name), spec={"nodeName": node})
    virtual.record("Succeeded")
    assert len(virtual.records()) == 1


@pytest.mark.parametrize(
    ("spec", "victims"),
    [
        (None, 2),
        ({"schedulingPolicy": "unreadable"}, 2),
        ({"schedulingPolicy": GANG, "disruptionMode": {"newInSomeRelease": {}}}, 2),
        ({"schedulingPolicy": GANG}, 1),
        ({"schedulingPolicy": GANG, "disruptionMode": "Pod"}, 1),
        ({"schedulingPolicy": GANG, "disruptionMode": {"single": {}}}, 1),
    ],
)
def test_a_group_goes_whole_unless_it_is_known_to_say_single(virtual, spec, victims):
    if spec:
        declare(virtual, "podgroups", spec)
    run_members(virtual, IN_GROUP)
    virtual.policy()
    virtual.urgent()
    foretold = sorted(victim["name"] for victim in virtual.explain("urgent")["victims"])
    virtual.start()
    virtual.record("Succeeded")
    assert virtual.evicted() == foretold
    assert len(foretold) == victims


def test_the_priority_of_the_group_counts_and_not_that_of_its_pods(virtual):
    run_members(virtual, IN_GROUP)
    virtual.policy()
    virtual.start()
    declare(virtual, "podgroups", {**ALL, "priority": 5000})
    virtual.urgent()
    virtual.until(lambda: "Priority" in virtual.events("urgent"))
    assert virtual.evicted() == []


def test_a_missing_member_gets_room_in_the_domain_of_the_others(virtual):
    in_one_rack = {"schedulingConstraints": {"topology": [{"key": "rack"}]}}
    declare(virtual, "podgroups", {**ALL, **in_one_rack})
    virtual.scheduling = False
    for name in ("a1", "a2", "b1"):
        virtual.node(name, labels={"rack": name[0]})
    virtual.urgent("train-0", on="a1", **IN_GROUP)
    virtual.pod("batch", on="a2")
    virtual.urgent("train-1", **IN_GROUP)
    virtual.policy()
    virtual.run(1)
    assert [victim["name"] for victim in virtual.explain("train-1")["victims"]] == ["batch"]

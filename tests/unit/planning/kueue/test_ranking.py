"""Which Workload a pod belongs to, and `--kueue-priority`."""

import pytest

from makeway.model.gangs.kueue import kueue_workload_of, ranking_for
from makeway.model.gangs.registry import gang_from
from makeway.model.kueue import KueueWorkload, WorkloadPriorityClass
from makeway.planning.kueue.priorities import as_ranked
from makeway.planning.policy_lint import mistakes_in
from makeway.planning.preemption.planner import decide
from makeway.planning.preemption.preemptor import preemptor_for
from tests.unit.builders import build, node, pod
from tests.unit.gang_builders import condition, kueue_pod, kueue_workload, owned_by
from tests.unit.planning.preemption.scene import codes, policy, snapshot, urgent, victims

V1BETA2 = {"priorityClassRef": {"kind": "WorkloadPriorityClass"}}
V1BETA1 = {"priorityClassSource": "kueue.x-k8s.io/workloadpriorityclass"}
NEVER = {"priorityClassName": "urgent", "preemptionPolicy": "Never"}
JOB = {"ownerReferences": [owned_by("Job", "job")]}


def classed(priority, source=V1BETA2, metadata=None):
    status = {"admission": {"podSetAssignments": [{}]}, "conditions": [condition("Admitted")]}
    spec = {"podSets": [{}], "priority": priority, **source}
    return build(KueueWorkload, "w", metadata=metadata, spec=spec, status=status)


def ranked(by, *objects):
    view = snapshot(node("a"), policy(), *objects, kueue_priority=by)
    view.cluster.rank_by(ranking_for(view.settings))
    return view


def decided(by, *objects):
    view = ranked(by, *objects)
    return decide(view, preemptor_for(view.cluster, view.cluster.pods["default/urgent"]))


def test_a_resized_jobs_pods_belong_to_its_current_workload():
    owners = JOB["ownerReferences"]
    first = kueue_workload("first", 1, owners=owners, conditions=[condition("Finished")])
    current = kueue_workload("second", 2, owners=owners)
    pods = [kueue_pod(name, f"of-{name}", on="a", metadata=JOB) for name in ("first", "second")]
    for objects in ([first, current], [current]):
        cluster = snapshot(objects, pods).cluster
        assert kueue_workload_of(cluster, pods[0]) == current
        assert len(gang_from(cluster, current).members) == 2


@pytest.mark.parametrize("made_for", ["Pod", "Job"])
def test_max_preemptions_counts_for_the_owner_that_outlives_a_workload(made_for):
    name = "member" if made_for == "Pod" else "member-owner"
    workload = kueue_workload("w", 1, owners=[owned_by(made_for, name)])
    owned = {"ownerReferences": [owned_by("StatefulSet", "member-owner")]}
    member = kueue_pod("w", "member", on="a", cpu=4, metadata=owned)
    (victim,) = decided("pod", workload, member, urgent(cpu=1)).plan.victims
    assert (victim.workload, victim.owner.name) == ("w", "member-owner")


def test_a_victim_ranks_by_its_workload_in_both_directions():
    high = classed(10_000), kueue_pod("w", "member", on="a", cpu=4), urgent(cpu=1, priority=10)
    assert victims(decided("pod", *high)) == ["member"]
    assert codes(decided("workload", *high))[0] == "Priority"
    low = classed(1), kueue_pod("w", "member", on="a", cpu=4, priority=5000), urgent(cpu=1)
    assert codes(decided("pod", *low))[0] == "Priority"
    assert victims(decided("workload", *low)) == ["member"]


@pytest.mark.parametrize("fields", [NEVER, {}], ids=["taken over", "ordinary"])
def test_a_preemptor_ranks_by_its_workload_and_the_scheduler_by_the_pod(fields):
    member = kueue_pod("w", "urgent", cpu=4, **fields)
    objects = classed(10_000), member, pod("other", on="a", cpu=4, priority=10)
    assert decided("pod", *objects).plan is None
    assert victims(decided("workload", *objects)) == ["other"], "the scheduler would not"


def test_pods_follow_their_workload_and_no_other_pod_borrows_a_jobs_priority():
    pods = kueue_pod("w", "member", priority=5, metadata=JOB), kueue_pod("w", "stranger")
    cluster = ranked("workload", pods).cluster

    def priorities():
        return [cluster.pods[each.key].priority for each in pods]

    for priority in (100, 200):
        cluster.put(classed(priority, metadata=JOB))
        assert priorities() == [priority, 0]
    cluster.remove(KueueWorkload, "default/w")
    assert priorities() == [5, 0]


def test_a_manifest_ranks_by_the_class_that_it_names():
    gold = build(WorkloadPriorityClass, "gold", value=5000)
    labels, new = {"kueue.x-k8s.io/priority-class": "gold"}, pod("new", priority=5)
    assert as_ranked(ranked("pod", gold).cluster, new, labels).priority == 5
    assert as_ranked(ranked("workload", gold).cluster, new, labels).priority == 5000
    with pytest.raises(ValueError, match="there is no WorkloadPriorityClass gold"):
        as_ranked(ranked("workload").cluster, new, labels)


@pytest.mark.parametrize(
    ("by", "source", "warned"),
    [
        ("pod", V1BETA2, True),
        ("pod", V1BETA1, True),
        ("pod", {"priorityClassRef": {"kind": "PriorityClass"}}, False),
        ("workload", V1BETA2, False),
    ],
)
def test_ignored_priority_classes_are_a_mistake(by, source, warned):
    found = mistakes_in(ranked(by, classed(10, source)).cluster, policy())
    assert any("--kueue-priority" in each.message for each in found) == warned

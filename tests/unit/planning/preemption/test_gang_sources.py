"""Which pods are one gang, by the fields of each API and by the shipped `groupBy` examples."""

from pathlib import Path

import pytest
import yaml

from makeway.model.gangs.sources.coscheduling import CoschedulingPodGroup
from makeway.model.gangs.sources.kai import KaiPodGroup
from makeway.model.gangs.sources.volcano import VolcanoPodGroup
from makeway.model.policies.preemption import PreemptionPolicy
from tests.unit.builders import build, node, pod
from tests.unit.planning.preemption.scene import codes, decision, policy, urgent, victims

EXAMPLES = Path(__file__).parents[4] / "manifests" / "examples"
LWS = "leaderworkerset.sigs.k8s.io"
INDEX = "batch.kubernetes.io/job-completion-index"


def annotated(annotations, **labels):
    return {"metadata": {"annotations": annotations}, **labels}


def lws(group, size):
    labels = {f"{LWS}/name": "serve", f"{LWS}/group-index": group}
    return annotated({f"{LWS}/size": size}, labels=labels)


COSCHEDULED = {"labels": {"scheduling.x-k8s.io/pod-group": "g"}}
VOLCANO = annotated({"scheduling.k8s.io/group-name": "g"})
KAI = annotated({"pod-group-name": "g"})


def for_the_last(members, *objects):
    """The decision for a pod that needs the place of the last member, which is the youngest."""
    nodes = [node(f"n{i}", cpu=1) for i in range(len(members))]
    pods = [pod(f"p{i}", on=f"n{i}", cpu=1, age=100 - i, **m) for i, m in enumerate(members)]
    preemptor = urgent(cpu=1, nodeSelector={"kubernetes.io/hostname": nodes[-1].name})
    return decision(nodes, pods, policy(), preemptor, *objects)


@pytest.mark.parametrize(
    ("kind", "member"),
    [(CoschedulingPodGroup, COSCHEDULED), (VolcanoPodGroup, VOLCANO), (KaiPodGroup, KAI)],
)
@pytest.mark.parametrize(("minimum", "evicted"), [(None, 3), (1, 1), (2, 1), (3, 3), (9, 3)])
def test_a_pod_group_goes_whole_or_keeps_its_minimum(kind, member, minimum, evicted):
    group = build(kind, "g", spec={"minMember": minimum})
    assert len(victims(for_the_last([member] * 3, group))) == evicted


@pytest.mark.parametrize(("tasks", "evicted"), [("ps w w", 1), ("w w ps", 3), ("w w other", 3)])
def test_each_volcano_task_keeps_its_own_minimum(tasks, evicted):
    group = build(VolcanoPodGroup, "g", spec={"minMember": 2, "minTaskMember": {"ps": 1, "w": 1}})
    members = [{**VOLCANO, "labels": {"volcano.sh/task-spec": task}} for task in tasks.split()]
    assert len(victims(for_the_last(members, group))) == evicted


@pytest.mark.parametrize(
    ("kind", "member", "rules"),
    [
        (VolcanoPodGroup, VOLCANO, {"subGroupPolicy": [{"name": "pairs"}]}),
        (KaiPodGroup, KAI, {"minSubGroup": 1}),
        (KaiPodGroup, KAI, {"subGroups": [{"name": "a"}, {"name": "b", "parent": "a"}]}),
    ],
)
def test_a_group_with_nested_rules_is_never_shrunk(kind, member, rules):
    group = build(kind, "g", spec={"minMember": 2, **rules})
    assert len(victims(for_the_last([member] * 3, group))) == 3


@pytest.mark.parametrize("size", ["2", "", "two", "-1", "9" * 5000])
def test_the_gang_is_one_group_of_a_leader_worker_set_whatever_its_size_says(size):
    assert victims(for_the_last([lws("0", size), lws("1", size), lws("1", size)])) == ["p1", "p2"]


def test_a_pod_of_another_namespace_cannot_join():
    assert victims(for_the_last([{**VOLCANO, "namespace": "other"}, VOLCANO])) == ["p1"]


def test_one_member_that_outranks_the_preemptor_keeps_the_whole_gang():
    assert codes(for_the_last([{**KAI, "priority": 5000}, KAI]))[0] == "Priority"


def test_a_waiting_member_neither_protects_its_gang_nor_is_evicted():
    assert victims(for_the_last([KAI, KAI], pod("waits", priority=5000, **KAI))) == ["p0", "p1"]


@pytest.mark.parametrize("member", [COSCHEDULED, VOLCANO, KAI, lws("0", "4")])
def test_a_lone_pod_goes_before_a_younger_group_of_four(member):
    nodes = [node(f"n{i}", cpu=1) for i in range(5)]
    group = [pod(f"g{i}", on=f"n{i}", cpu=1, age=10, **member) for i in range(4)]
    solo = pod("solo", on="n4", cpu=1)
    assert victims(decision(nodes, group, solo, policy(), urgent(cpu=1))) == ["solo"]


def examples(mode):
    for path in sorted(EXAMPLES.glob("group-by-*.yaml")):
        spec = yaml.safe_load(path.read_text())["spec"]
        yield build(PreemptionPolicy, path.stem, spec={**spec, "mode": mode})


def job(uid, **labels):
    return {"batch.kubernetes.io/controller-uid": uid, **labels}


def in_jobset(name, uid):
    return job(uid, **{INDEX: "0", "jobset.sigs.k8s.io/jobset-name": name})


def ray(replica=None, role="worker"):
    hosts = {"ray.io/worker-group-replica-name": replica} if replica else {}
    return {"ray.io/cluster": "c", "ray.io/node-type": role, **hosts}


@pytest.mark.parametrize(
    "labels",
    [
        [job(uid, **{INDEX: str(index)}) for index, uid in enumerate("abb")],
        [in_jobset("other", "a"), in_jobset("set", "b"), in_jobset("set", "c")],
        [{"training.kubeflow.org/job-name": name} for name in "abb"],
        [ray(), ray("hosts"), ray("hosts")],
    ],
    ids=["job", "jobset", "kubeflow", "ray"],
)
def test_the_examples_make_a_gang_of_the_last_two_pods_once_enforced(labels):
    members = [{"labels": each} for each in labels]
    assert victims(for_the_last(members, *examples("Enforce"))) == ["p1", "p2"]
    assert victims(for_the_last(members, *examples("DryRun"))) == ["p2"]


@pytest.mark.parametrize("labels", [job("not-indexed"), ray()])
def test_the_examples_leave_independent_pods_alone(labels):
    assert victims(for_the_last([{"labels": labels}] * 2, *examples("Enforce"))) == ["p1"]


def test_the_ray_example_protects_the_head():
    decided = for_the_last([{"labels": ray(role="head")}], *examples("Enforce"))
    assert codes(decided)[0] == "NotPreemptible"


def test_a_group_that_lacks_members_or_has_another_scheduler_does_not_preempt():
    def decided(count, **fields):
        waiting = [urgent(f"g{i}", cpu=1, **VOLCANO, **fields) for i in range(count)]
        group = build(VolcanoPodGroup, "g", spec={"minMember": 2})
        full = node("n", cpu=2), pod("batch", on="n", cpu=2)
        return decision(full, policy(), group, waiting, name="g0")

    assert victims(decided(2)) == ["batch"]
    assert codes(decided(1)) == ["Incomplete"]
    assert codes(decided(2, schedulerName="volcano")) == ["OtherScheduler"]

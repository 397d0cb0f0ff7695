"""A lost member gets its own place, a free one, or one made by preempting, before a gang stops."""

import pytest

from makeway.cli.doctor.gangs import check_gangs
from makeway.kube import metrics
from makeway.model import keys
from makeway.planning.recovery.shortfall import stuck_gangs
from tests.unit.controllers.gang_owner import (
    GROUP,
    NEVER,
    Owner,
    break_node,
    start_gang,
    taint_policy,
    take_place,
)
from tests.unit.virtual.cluster import HIGH, LOW

MAX_HOLD = 80
GPU = "example.com/gpu"
WITH_GPU = {"containers": [{"name": "main", "resources": {"requests": {"cpu": "1", GPU: "1"}}}]}


@pytest.fixture
def train(virtual):
    for name in "ab":
        virtual.node(name, resources={GPU: 1})
    virtual.start(max_hold=MAX_HOLD)
    return start_gang(virtual, "train", 2, **WITH_GPU)


def spare(virtual, name="c", *, runs=None):
    virtual.node(name, resources={GPU: 1})
    if runs:
        virtual.pod("batch", on=name, priority=runs)


def condition(virtual, gang, type_):
    return virtual.get(gang.workload).condition(type_)


def stuck(virtual, gang):
    virtual.until(lambda: virtual.get(gang.workload).is_true("Stuck"))
    return condition(virtual, gang, "Stuck")


def gauges():
    return [
        gauge.collect()[0].samples[0].value for gauge in (metrics.STUCK_GANGS, metrics.IDLE_DEVICES)
    ]


@pytest.mark.parametrize("with_taint_policy", [True, False])
def test_a_lost_node_costs_only_the_pod_on_the_spare(virtual, train, with_taint_policy):
    spare(virtual, runs=LOW)
    virtual.policy()
    if with_taint_policy:
        taint_policy(virtual)
    healthy = train.on("b")

    break_node(virtual, "a")

    assert virtual.record("Succeeded").states == {"batch": "Evicted"}
    assert (train.nodes(), train.on("b").uid) == (["b", "c"], healthy.uid)
    assert virtual.evicted() == ["batch"]
    assert condition(virtual, train, "Admitted")["message"] == "admitted on b, c"
    assert not virtual.events("train", "Stuck")


def test_a_budget_whose_status_is_behind_does_not_stop_the_gang(virtual, train):
    spare(virtual)
    virtual.pod("batch", on="c", labels={"app": "batch"})
    budget = virtual.patch(virtual.budget("batch", allowed=1), metadata={"generation": 2})
    virtual.policy()
    taint_policy(virtual)

    break_node(virtual, "a")
    virtual.run(20)
    virtual.patch(budget, status={"observedGeneration": 2})

    virtual.until(lambda: train.nodes() == ["b", "c"], within=10)
    assert virtual.evicted() == ["batch"]


def test_a_free_place_goes_before_a_victim(virtual, train):
    spare(virtual)
    virtual.policy()

    take_place(virtual, train.on("a"))

    virtual.until(lambda: train.nodes() == ["b", "c"])
    assert virtual.evicted() == []


@pytest.mark.parametrize("pinned", [False, True])
def test_a_place_that_a_lower_pod_took_is_taken_back(virtual, train, pinned):
    virtual.policy()
    taint_policy(virtual)
    if pinned:
        virtual.scheduling = False
        virtual.delete(train.on("a"))
        virtual.until(lambda: [pod for pod in train.pods() if not (pod.node or pod.gates)])
        virtual.pod("thief", on="a")
        virtual.scheduling = True
    else:
        take_place(virtual, train.on("a"))

    virtual.record("Succeeded")

    assert train.nodes() == ["a", "b"]
    assert virtual.evicted() == ["thief", "train-0-2"][: 1 + pinned]


def test_a_restart_while_the_victim_has_notice_changes_nothing(virtual, train):
    virtual.policy(notice="100s")
    taint_policy(virtual)
    take_place(virtual, train.on("a"))
    virtual.record("Notifying")

    virtual.start(max_hold=MAX_HOLD)

    virtual.record("Succeeded")
    assert virtual.evicted() == ["thief"]
    assert not virtual.events("train", "Stuck")


def test_a_preemption_that_falls_through_stops_the_gang(virtual, train):
    policy = virtual.policy(notice="1m")
    taint_policy(virtual)
    healthy = train.on("b")
    take_place(virtual, train.on("a"))
    virtual.record("Notifying")

    virtual.delete(policy)

    virtual.until(lambda: not train.running())
    assert virtual.evicted() == [healthy.name]


def test_nobody_is_preempted_for_one_member_while_another_does_not_exist(virtual, train):
    virtual.node("c", cpu=2, resources={GPU: 1})
    virtual.policy()
    resized = {"name": "main", "count": 3, "minCount": 3}
    virtual.patch(train.workload, spec={"podSets": [resized]})
    train.scale(3)
    virtual.until(lambda: len(train.running()) == 3)
    train.scale(2)
    virtual.patch(virtual.get("Node", "c"), spec={"unschedulable": True})

    take_place(virtual, train.on("a"))

    virtual.run(30)
    assert virtual.evicted() == []


def test_the_place_that_is_made_is_in_the_required_domain(virtual):
    for name in "ab":
        virtual.node(name, labels={"rack": "1"})
    virtual.start()
    gang = start_gang(virtual, "train", 2, topology={"required": "rack"})
    for name, rack, priority in (("c", "2", LOW - 1), ("d", "1", LOW)):
        virtual.node(name, labels={"rack": rack})
        virtual.pod(f"on-{name}", on=name, priority=priority)
    virtual.policy()

    break_node(virtual, "a")

    virtual.until(lambda: gang.nodes() == ["b", "d"])
    assert virtual.evicted() == ["on-d"]


def test_with_no_policy_it_is_stuck_until_one_allows_the_next_step(virtual, train):
    healthy = train.on("b")
    take_place(virtual, train.on("a"), priority=HIGH)

    found = stuck(virtual, train)
    assert found["reason"] == "NoRoom"
    for words in ("lacks 1 member", "1 device idles", "no PreemptionPolicy", "no enforced Taint"):
        assert words in found["message"]
    virtual.run(1)
    assert found["message"] in virtual.events("train", "Stuck")
    assert (gauges(), virtual.evicted()) == ([1, 1], [])

    virtual.policy()
    virtual.until(lambda: "equal or higher priority" in stuck(virtual, train)["message"])
    taint_policy(virtual, delay="1m")
    virtual.run(50)
    assert (gauges(), virtual.evicted()) == ([0, 0], [])
    virtual.until(lambda: not train.running())
    assert virtual.evicted() == [healthy.name]
    assert not virtual.get(train.workload).is_true("Stuck")


def test_explain_and_doctor_say_what_a_gang_is_stuck_on(virtual, train):
    assert [finding.result for finding in check_gangs(virtual.view())] == ["ok"]
    take_place(virtual, train.on("a"), priority=HIGH)
    message = stuck(virtual, train)["message"]
    (replacement,) = [pod for pod in train.pods() if not pod.node]

    for target in ("workload/train", replacement.name):
        answer = virtual.explain(target)
        assert (answer["outcome"], answer["summary"]) == ("Blocked", f"It is stuck: {message}.")
    assert message in " ".join(virtual.explain(train.on("b").name)["notes"])
    (finding,) = check_gangs(virtual.view())
    assert (finding.result, finding.message) == (
        "warn",
        f"Workload default/train is stuck: {message}",
    )


def test_explain_names_the_victim_of_a_repair(virtual, train):
    virtual.policy(notice="1m")
    take_place(virtual, train.on("a"))
    virtual.record("Notifying")

    assert [victim["name"] for victim in virtual.explain("workload/train")["victims"]] == ["thief"]


def test_a_budget_that_forbids_the_stop_is_named(virtual, train):
    virtual.budget("train", allowed=0, desired=1)
    taint_policy(virtual)

    take_place(virtual, train.on("a"), priority=HIGH)

    virtual.until(lambda: "PodDisruptionBudget" in stuck(virtual, train)["message"])
    assert virtual.evicted() == []


def test_a_hold_for_another_pod_does_not_stop_the_gang(virtual):
    virtual.node("a", cpu=2)
    virtual.node("b")
    virtual.pod("batch", on="a")
    virtual.start()
    gang = start_gang(virtual, "train", 2, priority=HIGH + 1)
    virtual.policy(notice="2m")
    taint_policy(virtual)
    virtual.urgent()
    virtual.record("Notifying")

    virtual.delete(gang.on("a"))

    virtual.until(lambda: gang.nodes() == ["a", "b"], within=200)
    assert set(virtual.evicted()) <= {"batch"}


@pytest.mark.parametrize("with_taint_policy", [True, False])
def test_a_pod_whose_stop_is_never_confirmed_is_named(virtual, train, with_taint_policy):
    spare(virtual)
    train.waits_for_stop = True
    if with_taint_policy:
        taint_policy(virtual)
    dead, healthy = train.on("a"), train.on("b")

    train.stop(dead, grace=30, takes=1e9)

    virtual.run(50)
    assert (virtual.evicted(), virtual.events("train", "Stuck")) == ([], "")
    if with_taint_policy:
        virtual.until(lambda: dead.name in condition(virtual, train, "Admitted")["message"])
        assert virtual.evicted() == [healthy.name]
        assert dead.name in condition(virtual, train, "Evicted")["message"]
    else:
        assert dead.name in stuck(virtual, train)["message"]
    virtual.delete(dead)
    virtual.until(lambda: len(train.running()) == 2)


@pytest.mark.parametrize("node_is_dead", [True, False])
def test_only_on_a_dead_node_does_a_late_pod_stop_the_gang_early(virtual, train, node_is_dead):
    train.waits_for_stop = True
    taint_policy(virtual)
    late, healthy = train.on("a"), train.on("b")
    if node_is_dead:
        unknown = [{"type": "Ready", "status": "Unknown"}]
        virtual.patch(virtual.get("Node", "a"), status={"conditions": unknown})

    train.stop(late, grace=5, takes=60)

    virtual.run(100)
    assert virtual.evicted() == [healthy.name] * node_is_dead
    assert node_is_dead or late.name in virtual.events("train", "Stuck")


@pytest.mark.parametrize("spare_runs", [LOW, HIGH])
def test_a_member_that_the_scheduler_preempts_leaves_it_the_nominated_room(
    virtual, train, spare_runs
):
    spare(virtual, runs=spare_runs)
    virtual.policy()
    taint_policy(virtual)
    healthy = train.on("b")

    train.stop(train.on("a"), grace=30, takes=20)
    higher = virtual.pod("higher", priority=HIGH + 1, nodeSelector={keys.HOSTNAME: "a"})
    virtual.patch(higher, status={"nominatedNodeName": "a"})

    virtual.run(60)
    assert virtual.get("Pod", "higher").node == "a"
    whole, stopped = (["b", "c"], ["batch"]), ([], [healthy.name])
    assert (train.nodes(), virtual.evicted()) == (whole if spare_runs == LOW else stopped)


def test_a_member_that_nobody_replaces_stops_the_gang_after_max_hold(virtual, train):
    taint_policy(virtual)

    train.scale(1)

    virtual.run(45)
    assert "only 1 of the 2 pods" in condition(virtual, train, "Stuck")["message"]
    virtual.run(MAX_HOLD - 50)
    assert virtual.evicted() == []
    virtual.until(lambda: not train.running())


def test_a_member_that_went_unseen_makes_it_stuck_and_stops_nobody(virtual, train):
    taint_policy(virtual)
    virtual.kill()
    train.scale(1)

    virtual.start(max_hold=MAX_HOLD)

    assert stuck(virtual, train)["reason"] == "MemberMissing"
    assert virtual.evicted() == []


def test_a_drain_preempts_rather_than_stop_the_gang(virtual, train):
    spare(virtual, runs=LOW)
    virtual.policy()
    taint_policy(virtual, drainTaints=["k"], notice="1m")
    drained = train.on("a")

    taints = [{"key": "k", "effect": "NoSchedule"}]
    virtual.patch(virtual.get("Node", "a"), spec={"taints": taints})

    virtual.run(55)
    assert virtual.evicted() == []
    virtual.until(lambda: train.nodes() == ["b", "c"])
    assert virtual.evicted() == ["batch", drained.name]


def test_a_drain_with_no_room_to_make_gives_the_whole_gang_one_notice(virtual, train):
    virtual.policy()
    taint_policy(virtual, drainTaints=["k"], notice="3s")
    members = sorted(pod.name for pod in train.running())

    taints = [{"key": "k", "effect": "NoSchedule"}]
    virtual.patch(virtual.get("Node", "a"), spec={"taints": taints})

    virtual.run(2)
    assert all(keys.EVICT_AT in pod.annotations for pod in train.running())
    virtual.until(lambda: virtual.evicted() == members, within=3)


def test_a_condition_drains_a_node_and_keeps_members_off_the_others_that_have_it(virtual, train):
    spare(virtual, "c")
    spare(virtual, "d")
    policy = taint_policy(virtual, drainConditions=["GpuMemWatch"], notice="10s")
    drained = train.on("a")

    for name, status in {"c": "True", "a": "True", "b": "False"}.items():
        conditions = [{"type": "GpuMemWatch", "status": status}]
        virtual.patch(virtual.get("Node", name), status={"conditions": conditions})

    (drain,) = virtual.until(lambda: virtual.get(policy).at("status.drains"))
    assert (drain["taint"], drain["nodes"], drain["podsRemaining"]) == ("GpuMemWatch", 2, 1)
    virtual.until(lambda: train.nodes() == ["b", "d"])
    late = Owner(virtual, "late", 1)
    virtual.create("Workload", "late", spec={"podSets": [{"count": 1}]})
    virtual.run(60)
    assert (virtual.evicted(), late.running()) == ([drained.name], [])


@pytest.fixture
def group(virtual):
    """Two pods that a label makes a gang, and that the scheduler places."""
    virtual.node("a")
    virtual.node("b")
    rule = {"match": {}, "groupBy": [GROUP]}
    virtual.create("PreemptionPolicy", "groups", spec={"mode": "Enforce", "protect": [rule]})
    virtual.start()
    owner = Owner(virtual, "group", 2, gated=False, **NEVER)
    virtual.until(lambda: len(owner.running()) == 2)
    virtual.run(5)
    return owner


@pytest.mark.parametrize("node_is_lost", [True, False])
def test_a_foreign_gang_preempts_before_it_is_stopped(virtual, group, node_is_lost):
    virtual.policy(notice="30s")
    taint_policy(virtual)
    if node_is_lost:
        virtual.node("c")
        virtual.pod("thief", on="c")
        break_node(virtual, "a")
    else:
        take_place(virtual, group.on("a"))

    virtual.until(lambda: len(group.running()) == 2)

    assert virtual.evicted() == ["thief"]


def test_a_foreign_gang_is_stopped_once_and_then_stuck(virtual, group):
    taint_policy(virtual)
    healthy = group.on("b")

    take_place(virtual, group.on("a"), priority=HIGH)

    virtual.run(200)
    assert virtual.evicted() == [healthy.name]
    ((_, found),) = stuck_gangs(virtual.runtime.snapshot())
    assert (found.reason, gauges()[0]) == ("NoRoom", 1)
    assert "has not helped" in found.message
    virtual.delete(virtual.get("Pod", "thief"))
    virtual.until(lambda: gauges()[0] == 0)


def test_each_drain_that_works_starts_the_count_of_tries_afresh(virtual, group):
    virtual.node("c")
    taint_policy(virtual, drainTaints=["k"])

    for _ in range(7):
        node = virtual.get("Node", group.nodes()[0])
        virtual.patch(node, spec={"taints": [{"key": "k", "effect": "NoSchedule"}]})
        virtual.until(lambda n=node.name: len(set(group.nodes()) - {n}) == 2, within=10)
        virtual.run(2)
        virtual.patch(node, spec={"taints": None})

    assert len(virtual.evicted()) == 14

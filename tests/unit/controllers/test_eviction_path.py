"""The last check, the rate limit, notices, and what counts as waste."""

import pytest

from makeway.model import keys
from tests.e2e.preemption_helpers import seconds
from tests.unit.virtual.api_server import broken_webhook
from tests.unit.virtual.cluster import HIGH

DRAIN = "example.com/drain"


def is_eviction(write):
    return write.resource == "pods/eviction"


def only_on(node):
    return {"kubernetes.io/hostname": node}


def gang_on_a(virtual, count=2, **flags):
    virtual.node("a", cpu=count)
    policy = virtual.policy()
    virtual.start(**flags)
    return policy, virtual.running_gang("train", count)


def drain(virtual, node, notice):
    spec = {"mode": "Enforce", "drainTaints": [DRAIN], "notice": notice, "recovery": "Evict"}
    virtual.create("TaintPolicy", "drains", spec=spec)
    taints = [*virtual.get("Node", node).taints, {"key": DRAIN, "effect": "NoSchedule"}]
    virtual.patch(virtual.get("Node", node), spec={"taints": taints})


def notice_of(virtual, pod):
    return seconds(virtual.until(lambda: virtual.get("Pod", pod).annotations.get(keys.EVICT_AT)))


@pytest.mark.parametrize("change", ["preemptor deleted", "policy deleted", "paused", "room made"])
def test_a_gang_stays_whole_if_the_cause_goes_during_its_dry_runs(virtual, change):
    policy, workload = gang_on_a(virtual)
    virtual.slow_down(is_eviction, 2)
    urgent = virtual.urgent(cpu=2)
    virtual.until(lambda: virtual.writes("pods/eviction", dry_run=True))

    if change == "paused":
        virtual.create("ConfigMap", keys.PAUSE_CONFIG_MAP, metadata={"namespace": keys.NAMESPACE})
    elif change == "room made":
        virtual.node("b", cpu=2)
    else:
        virtual.delete(urgent if change == "preemptor deleted" else policy)
    virtual.run(30)

    assert not virtual.writes("pods/eviction")
    assert not virtual.get(workload).is_true("Evicted")
    (record,) = virtual.records()
    assert set(record.states.values()) == {"Spared"}
    assert not virtual.holds()


@pytest.mark.parametrize("after", [0.05, 1, 1.95])
def test_the_last_check_sees_a_pod_that_has_taken_the_room(virtual, after):
    virtual.node("a", cpu=2)
    virtual.pod("victim", on="a")
    virtual.policy()
    virtual.start()
    virtual.slow_down(is_eviction, 2)
    virtual.urgent(cpu=2)
    (dry_run,) = virtual.until(lambda: virtual.writes("pods/eviction", dry_run=True))

    virtual.run(dry_run.time + after - virtual.now)
    virtual.pod("intruder", on="a", priority=HIGH, age=0)
    virtual.run(30)

    assert not virtual.writes("pods/eviction")
    assert virtual.records()[0].states == {"victim": "Spared"}


@pytest.mark.parametrize("dry_runs_pass", [True, False])
def test_only_real_evictions_are_charged_to_the_rate_limit(virtual, dry_runs_pass):
    gang_on_a(virtual, max_evictions_per_minute=3)
    virtual.node("b", cpu=3)
    for index in range(4):
        virtual.node(f"c{index}")
        virtual.pod(f"lone-{index}", on=f"c{index}")
    virtual.refuse(
        lambda w: is_eviction(w) and "train" in w.name and not (w.dry_run and dry_runs_pass),
        broken_webhook(),
    )
    virtual.urgent("for-the-gang", cpu=2, nodeSelector=only_on("a"))
    virtual.record("Abandoned")

    for index in range(4):
        virtual.urgent(f"urgent-{index}", nodeSelector=only_on(f"c{index}"))
    virtual.run(5)
    assert virtual.evicted() == ["lone-0", "lone-1", "lone-2"]

    virtual.until(lambda: len(virtual.evicted()) == 4)
    first, *_, last = (write.time for write in virtual.writes("pods/eviction") if write.ok)
    assert last - first >= 60


def test_the_room_of_a_drain_that_a_budget_blocks_is_not_counted(virtual):
    virtual.node("a", cpu=2)
    virtual.policy()
    virtual.start()
    virtual.running_gang("train", 2)
    virtual.budget("train", allowed=0, desired=2)
    virtual.node("b")
    virtual.pod("dear", on="b", priority=20)
    drain(virtual, "a", "5s")
    virtual.run(10)

    virtual.urgent(tolerations=[{"key": DRAIN, "operator": "Exists"}])

    assert virtual.record("Succeeded", within=5).states == {"dear": "Evicted"}


def test_a_preemptor_behind_a_blocked_drain_is_told_of_the_budget(virtual):
    gang_on_a(virtual)
    virtual.budget("train", allowed=0, desired=2)
    drain(virtual, "a", "5s")
    virtual.run(10)

    virtual.urgent(tolerations=[{"key": DRAIN, "operator": "Exists"}])
    virtual.run(5)

    answer = virtual.explain("urgent")
    assert (answer["outcome"], answer.at("reasons.0.code")) == ("Blocked", "DisruptionBudget")
    assert "DisruptionBudget" in virtual.events("urgent", "PreemptionBlocked")


def test_a_drains_notice_binds_a_preemption_that_owes_none(virtual):
    gang_on_a(virtual)
    drain(virtual, "a", "40s")
    announced = notice_of(virtual, "train-0")

    virtual.urgent(tolerations=[{"key": DRAIN, "operator": "Exists"}])
    virtual.record("Succeeded")

    assert min(write.time for write in virtual.writes("pods/eviction")) >= announced


def test_a_preemptions_notice_binds_a_drain_with_a_shorter_one(virtual):
    virtual.node("a", cpu=2)
    virtual.policy(notice="60s")
    virtual.start()
    virtual.running_gang("train", 2)
    virtual.urgent(tolerations=[{"key": DRAIN, "operator": "Exists"}])
    announced = notice_of(virtual, "train-0")

    drain(virtual, "a", "4s")
    virtual.record("Succeeded")

    assert min(write.time for write in virtual.writes("pods/eviction")) >= announced


def test_nothing_is_wasted_if_the_preemptor_binds_on_another_node_of_the_gang(virtual):
    virtual.node("a")
    virtual.node("b")
    virtual.policy()
    virtual.start()
    virtual.running_gang("train", 2, stop=100)
    urgent = virtual.urgent()
    (planned,) = virtual.record("Waiting")["nodes"]

    virtual.delete(next(p for p in virtual.all("Pod") if p.node and p.node != planned["name"]))
    record = virtual.record("Succeeded")

    assert virtual.get(urgent).node != planned["name"]
    assert (record["evictions"], record["wastedEvictions"]) == (2, 0)


def test_evictions_that_the_displacing_pod_has_no_use_for_are_wasted(virtual):
    virtual.node("a", cpu=3)
    for index in range(3):
        virtual.pod(f"batch-{index}", on="a", stop=10)
    virtual.policy()
    virtual.start()
    virtual.urgent(cpu=3)
    virtual.record("Waiting")

    virtual.urgent("higher", priority=2 * HIGH)
    record = virtual.record("Abandoned")

    assert (record["reason"], record["evictions"], record["wastedEvictions"]) == ("Displaced", 3, 2)


def test_a_preemptor_whose_node_is_deleted_is_planned_for_again_at_once(virtual):
    for node, priority in (("a", 10), ("b", 20)):
        virtual.node(node)
        virtual.pod(f"on-{node}", on=node, priority=priority, stop=20)
    virtual.policy()
    virtual.start()
    virtual.urgent()
    virtual.record("Waiting")

    virtual.delete(virtual.get("Node", "a"))

    virtual.until(lambda: virtual.evicted() == ["on-a", "on-b"], within=1)


def test_a_node_is_held_while_its_last_victim_comes_of_age(virtual):
    virtual.node("a", cpu=2)
    old = virtual.pod("old", on="a", age=10)
    virtual.pod("young", on="a", age=2)
    virtual.policy(minRuntime="12s")
    virtual.start()
    of_age = virtual.now + 9.5
    virtual.urgent(cpu=2)
    virtual.run(6)

    virtual.delete(old)
    queued = virtual.pod("queued")
    record = virtual.record("Succeeded", within=10)

    assert record.states == {"old": "Gone", "young": "Evicted"}
    assert virtual.writes("pods/eviction")[0].time >= of_age
    assert not virtual.get(queued).node


@pytest.mark.parametrize("after", [0.5, 5], ids=["during a step", "between steps"])
def test_a_preemptor_whose_open_record_is_deleted_starts_afresh_at_once(virtual, after):
    virtual.node("a")
    virtual.pod("victim", on="a")
    virtual.policy(notice="10s")
    virtual.start()
    virtual.slow_down(lambda write: write.resource == "nodes", 1)
    virtual.urgent()
    virtual.record("Notifying")
    virtual.run(after)

    virtual.delete(virtual.all("Preemption")[0])

    assert virtual.record("Succeeded", within=20).states == {"victim": "Evicted"}
    assert not virtual.holds()


def test_an_eviction_that_is_on_its_way_when_the_preemptor_goes_is_recorded(virtual):
    virtual.node("a")
    virtual.pod("victim", on="a")
    virtual.policy()
    virtual.start()
    virtual.slow_down(lambda write: write.resource == "pods/status", 1)
    virtual.slow_down(lambda write: is_eviction(write) and not write.dry_run, 3)
    urgent = virtual.urgent()
    virtual.until(lambda: virtual.writes("pods/eviction"))

    virtual.delete(urgent)

    assert virtual.record("Abandoned").states == {"victim": "Evicted"}


def test_a_victim_that_ends_behind_the_rate_limit_is_not_called_evicted_after_a_restart(virtual):
    for node in "ab":
        virtual.node(node)
        virtual.pod(f"on-{node}", on=node)
    virtual.policy(notice="2s")
    virtual.start(max_evictions_per_minute=1)
    virtual.urgent("first")
    virtual.urgent("second")
    virtual.record("Succeeded")
    (waiting,) = virtual.record("Evicting").states

    virtual.kill()
    virtual.delete(virtual.get("Pod", waiting))
    virtual.start()
    virtual.until(lambda: len(virtual.records("Succeeded")) == 2)

    assert {waiting: "Gone"} in [record.states for record in virtual.records()]


def test_a_notice_that_is_given_during_the_dry_runs_is_kept(virtual):
    gang_on_a(virtual)
    virtual.slow_down(lambda write: is_eviction(write) and write.dry_run, 2)
    virtual.urgent(tolerations=[{"key": DRAIN, "operator": "Exists"}])
    virtual.until(lambda: virtual.writes("pods/eviction", dry_run=True))

    drain(virtual, "a", "40s")
    announced = notice_of(virtual, "train-0")
    virtual.record("Succeeded")

    assert min(write.time for write in virtual.writes("pods/eviction")) >= announced


@pytest.mark.parametrize("protect", [[], [{"match": {}, "notice": "5s"}]], ids=["none", "shorter"])
@pytest.mark.parametrize("then", ["displaced", "planned again"])
def test_an_announced_time_outlasts_the_rule_and_the_plan_that_gave_it(virtual, protect, then):
    virtual.node("a", cpu=3)
    virtual.pod("victim", on="a", cpu=2)
    policy = virtual.policy(notice="60s")
    virtual.start()
    virtual.urgent(cpu=3)
    announced = notice_of(virtual, "victim")
    virtual.run(5)

    virtual.patch(policy, spec={"protect": protect}, metadata={"generation": 2})
    if then == "displaced":
        virtual.urgent("higher", cpu=3, priority=2 * HIGH)
    else:
        virtual.pod("newcomer", on="a", age=0)
    virtual.run(3)

    assert notice_of(virtual, "victim") == announced
    assert virtual.record("Succeeded").states["victim"] == "Evicted"
    assert 0 <= min(write.time for write in virtual.writes("pods/eviction")) - announced < 3

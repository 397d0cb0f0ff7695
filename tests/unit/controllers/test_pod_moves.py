"""Moves through the real controllers, with simulated ReplicaSets and a disruption controller."""

import pytest

from makeway.model import keys
from tests.unit.virtual.api_server import denial
from tests.unit.virtual.cluster import HIGH, LOW
from tests.unit.virtual.deployments import HASH, App, owned_by

RECREATE = {"type": "Recreate"}
QUOTA_EXCEEDED = {"type": "ReplicaFailure", "status": "True", "message": "exceeded quota: gpus"}


@pytest.fixture
def cluster(virtual):
    """Only node `z` can hold a pod of 4 CPUs. The virtual scheduler tries `a` first."""
    for name, cpu in {"a": 3, "b": 2, "z": 4}.items():
        virtual.node(name, cpu=cpu)
    return virtual


def allow_moves(cluster, protect=(), mode="Enforce", **rule):
    spec = {"mode": mode, "relocate": {"for": {}, "from": {}, **rule}, "protect": list(protect)}
    return cluster.create("PreemptionPolicy", "moves", spec=spec)


def begin(cluster, *nodes, flags=None, rule=None, priority=LOW, **options):
    """Returns once the first pod is being moved."""
    app = App(cluster, *nodes or ["z"], **options)
    allow_moves(cluster, **rule or {})
    cluster.start(**flags or {})
    cluster.pod("big", cpu=4, priority=priority)
    cluster.until(lambda: len(app.pods()) > len(nodes or "z") or cluster.evicted())
    return app


def assert_undone(cluster, app, why, pods=("web-0",)):
    record = cluster.record("Abandoned", within=700)
    assert why in f"{record['reason']}: {record['message']}"
    cluster.run(3)
    assert app.places() == dict.fromkeys(pods, "z")
    assert (app.detached(), cluster.evicted(), cluster.holds()) == ([], [], [])
    owners = cluster.get("Pod", pods[0]).at("metadata.ownerReferences")
    assert [owner["kind"] for owner in owners] == ["ReplicaSet"]
    return record


def test_the_old_pod_goes_only_when_its_replacement_is_available(cluster):
    app = begin(cluster, minReadySeconds=20, priority=LOW - 1)
    began = cluster.now
    assert app.detached() == ["web-0"] and cluster.holds() == ["z"]

    record = cluster.record("Succeeded")
    (eviction,) = cluster.writes("pods/eviction")
    assert 25 <= eviction.time - began < 27
    assert (app.fewest_ready, record["moves"], record["evictions"]) == (1, 1, 0)
    assert record["victims"][0]["move"]["replacement"] == "web-1"
    assert cluster.get("Pod", "big").node == "z"
    assert "Moving to node b to make room for Pod big" in cluster.events("web-0", "Moving")
    assert "Moved to node" in cluster.events("web-0", "Moved")
    assert [w.body["status"] for w in cluster.writes("pods/status") if w.name == "web-1"] == [
        {"nominatedNodeName": "b"}
    ]


@pytest.mark.parametrize(("surge", "most"), [(1, 4), (3, 6)])
def test_replacements_keep_within_max_surge(cluster, surge, most):
    app = begin(cluster, "z", "z", "z", strategy={"rollingUpdate": {"maxSurge": surge}})
    assert cluster.record("Succeeded")["moves"] == 3
    assert (app.fewest_ready, app.most_pods) == (3, most)


def test_restarts_get_notice_and_pay_the_budget_in_instalments(cluster):
    rule = {"evictFirst": True, "protect": [{"notice": "1m"}]}
    began = cluster.now
    app = begin(cluster, *"zzzz", spare=1, strategy={"type": "Recreate"}, rule=rule)
    assert cluster.now >= began + 60
    assert cluster.record("Succeeded")["moves"] == 4
    assert (app.fewest_ready, app.most_pods) == (3, 4)
    assert "has the strategy Recreate" in cluster.events("web-0", "Moving")


def test_the_hold_lasts_as_long_as_the_moves_make_progress(cluster):
    begin(cluster, "z", "z", startup=40, flags={"max_hold": 20})
    assert cluster.record("Succeeded", within=500)["moves"] == 2


def test_the_hold_outlasts_min_ready_seconds(cluster):
    begin(cluster, minReadySeconds=100, flags={"max_hold": 20})
    assert cluster.record("Succeeded")["moves"] == len(cluster.records()) == 1


@pytest.mark.parametrize("kind", ["ReplicaSet", "Service"])
def test_a_pod_is_moved_once_a_second_copy_may_run(cluster, kind):
    app = App(cluster, "z")
    if kind == "Service":
        cause = cluster.create("Service", "canary", spec={"selector": {HASH: "a"}})
    else:
        cause = app.add_replica_set("b", 1)
    allow_moves(cluster)
    cluster.start()
    cluster.pod("big", cpu=4)
    cluster.until(lambda: "NotMovable" in cluster.events("big"))
    cluster.run(5)
    cluster.delete(cause)
    cluster.record("Succeeded", within=30)


def test_a_replacement_that_is_never_ready_costs_nothing_and_is_not_tried_again(cluster):
    app = begin(cluster, startup=10_000, rule={"readyTimeout": "1m"})
    record = assert_undone(cluster, app, "web-1, was not Ready within readyTimeout, 1m")
    assert record["retryAt"] and app.fewest_ready == 1
    cluster.run(600)
    assert len(cluster.records()) == 1
    assert "MoveFailed: the move of pod default/web-0 failed" in cluster.events("big")
    assert "was not Ready" in cluster.events("web-0", "MoveFailed")


def test_one_failure_undoes_its_whole_batch(cluster):
    app = App(cluster, "z")
    broken = App(cluster, "z", name="broken", startup=10_000)
    allow_moves(cluster, readyTimeout="1m")
    cluster.start()
    cluster.pod("big", cpu=4)
    assert_undone(cluster, app, "MoveFailed")
    assert (app.deleted, broken.deleted) == (["web-1"], ["broken-1"])


def test_a_replica_set_that_cannot_create_the_pod_fails_the_move_at_once(cluster):
    app = App(cluster, "z")
    app.creates = False
    allow_moves(cluster)
    cluster.start()
    cluster.pod("big", cpu=4)
    cluster.until(app.detached)
    cluster.patch(app.replica_set, status={"conditions": [QUOTA_EXCEEDED]})
    cluster.record("Abandoned", within=5)
    assert_undone(cluster, app, "cannot be created: exceeded quota: gpus")


@pytest.mark.parametrize("comes_free", [True, False])
def test_a_restart_waits_for_the_quota_that_the_old_pod_keeps(cluster, comes_free):
    app = App(cluster, "z", "z", spare=1, strategy=RECREATE)
    app.creates = False
    allow_moves(cluster, evictFirst=True, readyTimeout="2m")
    cluster.start()
    cluster.pod("big", cpu=4)
    cluster.until(cluster.evicted)
    cluster.patch(app.replica_set, status={"conditions": [QUOTA_EXCEEDED]})
    cluster.run(70)
    assert cluster.holds() == ["z"] and not cluster.records("Abandoned")
    if comes_free:
        app.creates = True
        cluster.patch(app.replica_set, status={"conditions": []})
        assert cluster.record("Succeeded")["moves"] == 2
    else:
        assert "cannot be created: exceeded quota" in cluster.record("Abandoned")["message"]
        assert cluster.evicted() == ["web-0"]


def test_a_victim_waits_for_the_budget_that_a_restart_has_borrowed(cluster):
    cluster.delete(cluster.get("Node", "a"))
    app = App(cluster, "z", "z", cpu=2, spare=1, startup=200, strategy=RECREATE)
    cluster.policy()
    allow_moves(cluster, evictFirst=True)
    cluster.start()
    cluster.urgent(cpu=4)
    record = cluster.record("Succeeded", within=400)
    assert (record["moves"], record["evictions"], len(cluster.records())) == (1, 1, 1)
    assert app.fewest_ready == 1


@pytest.mark.parametrize("strategy", [{}, RECREATE])
def test_without_the_webhook_no_replacement_takes_the_target_of_another(virtual, strategy):
    for name, cpu in {"a": 2, "b": 1, "z": 3}.items():
        virtual.node(name, cpu=cpu)
    small = App(virtual, "z", name="small", spare=1, strategy=strategy)
    large = App(virtual, "z", name="large", cpu=2, spare=1, strategy=strategy)
    large.creates = False
    allow_moves(virtual, evictFirst=True)
    virtual.start()
    virtual.pod("big", cpu=3)
    virtual.run(5)
    large.creates = True
    virtual.patch(large.replica_set, status={"replicas": 0})
    assert virtual.record("Succeeded") and len(virtual.records()) == 1
    assert (large.places(), small.places()) == ({"large-1": "a"}, {"small-1": "b"})


@pytest.mark.parametrize("ends", ["Pod", "Job"])
def test_a_restart_is_over_when_its_job_needs_no_ready_pod(cluster, ends):
    job = cluster.create("Job", "work", spec={"completions": 3})
    owned = owned_by(job)
    owned["ownerReferences"][0]["apiVersion"] = "batch/v1"
    cluster.pod("work-0", on="z", cpu=2, metadata=owned)
    App(cluster, "z", spare=1, strategy=RECREATE)
    allow_moves(cluster, evictFirst=True)
    cluster.start()
    cluster.pod("big", cpu=4)
    assert cluster.until(cluster.evicted) == ["work-0"]
    if ends == "Job":
        cluster.patch(job, status={"conditions": [{"type": "Complete", "status": "True"}]})
    else:
        cluster.scheduling = False
        replacement = cluster.pod("work-1", cpu=2, metadata=owned)
        cluster.run(1)
        cluster.patch(replacement, spec={"nodeName": "b"}, status={"phase": "Succeeded"})
        cluster.scheduling = True
    assert cluster.record("Succeeded")["moves"] == 2


INTERRUPTIONS = {
    "PreemptorGone": lambda c, app: c.delete(c.get("Pod", "big")),
    "Paused": lambda c, app: c.create(
        "ConfigMap", keys.PAUSE_CONFIG_MAP, metadata={"namespace": keys.NAMESPACE}
    ),
    "began a rollout": lambda c, app: app.add_replica_set("b", 1),
    "no PreemptionPolicy": lambda c, app: c.delete(c.get("PreemptionPolicy", "moves")),
    "has taken the room": lambda c, app: c.pod(
        "intruder", on="z", age=0, tolerations=[{"operator": "Exists"}]
    ),
    "its eviction was refused": lambda c, app: c.refuse(lambda w: w.resource == "pods/eviction"),
}


@pytest.mark.parametrize("why", INTERRUPTIONS)
def test_a_move_is_undone(cluster, why):
    app = begin(cluster)
    cluster.run(1)
    INTERRUPTIONS[why](cluster, app)
    assert_undone(cluster, app, why)
    assert app.fewest_ready == 1


def test_a_scale_down_calls_the_move_off(cluster):
    app = begin(cluster, "z", "a")
    cluster.patch(app.replica_set, spec={"replicas": 1})
    assert "was scaled down" in cluster.record("Abandoned")["message"]
    cluster.run(3)
    assert (len(app.pods()), app.detached(), cluster.evicted()) == (1, [], [])


def test_a_refused_detachment_is_named(cluster):
    app = App(cluster, "z")
    cluster.refuse(lambda write: write.name == "web-0", denial())
    allow_moves(cluster)
    cluster.start()
    cluster.pod("big", cpu=4)
    assert_undone(cluster, app, "refused to detach it")


def test_a_taken_target_is_replaced_by_another_or_the_move_is_undone(cluster):
    cluster.scheduling = False
    app = begin(cluster)
    cluster.pod("first", on="b", cpu=2)
    cluster.until(lambda: cluster.records()[0]["victims"][0]["to"] == "a")
    cluster.pod("second", on="a", cpu=3)
    assert_undone(cluster, app, "no other node has room")


@pytest.mark.parametrize("other_target", [True, False])
def test_the_scheduler_never_sees_a_replacement_whose_target_is_taken(cluster, other_target):
    """It would preempt the pods of lower priority for it."""
    app, seen = App(cluster, "z"), set()
    app.creates = False
    allow_moves(cluster)
    cluster.start()
    cluster.pod("big", cpu=4)
    cluster.until(app.detached)

    def watch(_plural, obj, _event):
        if obj["metadata"]["name"] == "web-1" and not obj["spec"].get("schedulingGates"):
            seen.add(obj["status"].get("nominatedNodeName"))

    cluster.server.listeners.append(watch)
    cluster.slow_down(lambda write: write.resource == "preemptions", 0.3)
    for node, cpu in {"b": 2, "a": 1 if other_target else 3}.items():
        cluster.pod(f"batch-{node}", on=node, cpu=cpu, priority=0)
    app.creates = True
    cluster.until(lambda: cluster.get("Pod", "web-1"))
    cluster.server.listeners.remove(app._changed)  # the ReplicaSet controller falls behind
    cluster.run(10)
    cluster.server.listeners.append(app._changed)
    cluster.patch(app.replica_set, status={"replicas": 1})
    if other_target:
        assert cluster.record("Succeeded", within=20)["moves"] == 1
        assert seen - {None} == {"a"}
    else:
        assert_undone(cluster, app, "no other node has room")
        assert not seen


def test_a_replacement_is_not_let_past_the_hold_for_its_higher_priority(cluster):
    """It finds its target taken before the Preemption, in a slow write, has seen it."""
    app = App(cluster, "z")
    app.creates = app.meets_webhook = False
    cluster.slow_down(lambda write: write.resource == "preemptions", 3)
    allow_moves(cluster)
    cluster.start()
    cluster.pod("big", cpu=4, priority=LOW - 1)
    cluster.until(app.detached)
    for node, cpu in {"a": 3, "b": 2}.items():
        cluster.pod(f"filler-{node}", on=node, cpu=cpu, priority=HIGH)
    app.creates = True

    assert_undone(cluster, app, "no other node has room")
    assert not [
        w for w in cluster.writes("pods") if "tolerations" in str(w.body) and w.name != "big"
    ]


def test_nobody_is_evicted_for_the_replacement_of_a_move_that_was_undone(cluster):
    app = App(cluster, "z")
    app.creates = False
    allow_moves(cluster)
    cluster.policy()
    cluster.start()
    cluster.pod("big", cpu=4)
    cluster.until(app.detached)
    for node, cpu in {"a": 3, "b": 2}.items():
        cluster.pod(f"batch-{node}", on=node, cpu=cpu, priority=0)
    cluster.server.listeners.remove(app._changed)  # the ReplicaSet controller falls behind
    cluster.pod("filler", on="z", cpu=3, priority=HIGH)
    labels, metadata = {"app": "web", HASH: "a"}, owned_by(app.replica_set)
    cluster.urgent("web-1", priority=LOW, labels=labels, metadata=metadata)
    cluster.record("Abandoned")
    cluster.start()  # which looks at every waiting pod
    cluster.run(20)
    assert (app.detached(), cluster.evicted()) == ([], [])


def test_a_pod_that_need_not_move_any_more_is_put_back(cluster):
    cluster.patch(cluster.get("Node", "z"), status={"allocatable": {"cpu": "6"}})
    bare = cluster.pod("bare", on="z")
    app = App(cluster, "z")
    other = App(cluster, "z", name="other", startup=50)
    cluster.pod("stays", on="z")
    allow_moves(cluster)
    cluster.start()
    cluster.pod("big", cpu=4)
    cluster.until(lambda: app.detached() and other.detached())
    cluster.delete(bare)
    record = cluster.record("Succeeded")
    assert sorted(record.states.values()) == ["Evicted", "Spared"]
    assert [len(each.pods()) for each in (app, other)] == [1, 1]
    assert app.detached() + other.detached() == []


def test_victims_are_evicted_only_after_the_moves(cluster):
    cluster.pod("batch", on="z")
    cluster.policy()
    app = App(cluster, "z", startup=30)
    allow_moves(cluster)
    cluster.start()
    cluster.urgent(cpu=4, priority=HIGH)
    record = cluster.record("Succeeded")
    assert [write.name for write in cluster.writes("pods/eviction")] == ["web-0", "batch"]
    assert (record["moves"], record["evictions"], app.fewest_ready) == (1, 1, 1)


def test_moves_count_to_the_rate_limit(cluster):
    begin(cluster, "z", "z", flags={"max_evictions_per_minute": 1})
    cluster.record("Succeeded")
    first, second = cluster.writes("pods/eviction")
    assert second.time - first.time >= 60


def test_a_gang_is_admitted_on_the_room_that_moves_make(cluster):
    app = App(cluster, "z", "a")
    allow_moves(cluster)
    cluster.start()
    cluster.running_gang("job", 2, cpu=3)
    assert app.fewest_ready == 2 and cluster.record("Succeeded")["moves"] == 1


def test_a_dry_run_shows_the_move_and_touches_nothing(cluster):
    App(cluster, "z")
    allow_moves(cluster, mode="DryRun")
    cluster.start()
    cluster.pod("big", cpu=4)
    (victim,) = cluster.record("DryRun")["victims"]
    assert (victim["action"], victim["to"]) == ("Replace", "b")
    assert cluster.writes("pods") == cluster.writes("nodes") == []


def test_a_detached_pod_whose_record_has_gone_is_put_back(cluster):
    app = begin(cluster, startup=10_000)
    cluster.kill()
    cluster.delete(cluster.all("Preemption")[0])
    cluster.delete(cluster.get("Pod", "big"))
    cluster.start()
    cluster.until(lambda: app.places() == {"web-0": "z"} and not app.detached())


def test_a_detached_pod_whose_replica_set_has_gone_is_left_to_the_garbage_collector(cluster):
    app = begin(cluster, startup=10_000)
    cluster.kill()
    cluster.server.listeners.remove(app._changed)
    cluster.run(1)
    cluster.delete(app.replica_set)
    owners = cluster.get("Pod", "web-0").at("metadata.ownerReferences")
    cluster.patch(cluster.get("Pod", "web-0"), metadata={"ownerReferences": owners[1:]})
    cluster.start()
    cluster.until(lambda: not app.detached())
    pod = cluster.get("Pod", "web-0")
    assert [owner["uid"] for owner in pod.at("metadata.ownerReferences")] == [app.replica_set.uid]
    assert not any(name.startswith(keys.GROUP) for name in pod.annotations)


@pytest.mark.parametrize("strategy", ["RollingUpdate", "Recreate"])
@pytest.mark.parametrize("writes", range(1, 16))
def test_it_resumes_after_a_crash_at_any_write(cluster, strategy, writes):
    spare = int(strategy == "Recreate")
    app = App(cluster, "z", "z", spare=spare, startup=1, strategy={"type": strategy})
    allow_moves(cluster, evictFirst=True)
    cluster.start()
    cluster.pod("big", cpu=4)
    before = len(cluster.server.writes)
    while len(cluster.server.writes) < before + writes and not cluster.records("Succeeded"):
        cluster.run(0.003)
    cluster.kill()
    cluster.run(2)
    cluster.start()
    assert cluster.record("Succeeded")["moves"] == 2
    assert cluster.evicted() == ["web-0", "web-1"] and len(cluster.records()) == 1
    assert (app.fewest_ready, len(app.pods()), app.detached()) == (2 - spare, 2, [])


def test_a_replacement_that_never_preempts_keeps_no_nomination_to_a_taken_target(cluster):
    app = App(cluster, "z", spare=1, strategy=RECREATE)
    app.creates = False
    allow_moves(cluster, evictFirst=True, readyTimeout="20s")
    cluster.start()
    cluster.pod("big", cpu=4)
    cluster.until(cluster.evicted)

    for node, cpu in {"a": 3, "b": 2}.items():
        cluster.pod(f"other-{node}", on=node, cpu=cpu, priority=HIGH)
    replacement = app._create(preemptionPolicy="Never", **app._gates())
    cluster.until(lambda: cluster.get(replacement).at("status.nominatedNodeName"))
    cluster.until(lambda: cluster.records()[0].get("finishedAt"))
    cluster.run(10)

    assert not cluster.get(replacement).node
    assert not cluster.get(replacement).at("status.nominatedNodeName")

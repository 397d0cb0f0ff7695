"""Moves on the real control plane, with and without the webhook that steers replacements."""

import contextlib

import pytest

from tests.e2e.preemption_helpers import HIGH, names, refusal, rules_for_one_test, served
from tests.e2e.relocation.scene import MOVING, ReadyReplicas, Scene, allow_moves, started_at_once
from tests.harness import command_line
from tests.harness.builders import in_parallel
from tests.harness.explaining import explained
from tests.harness.proxy import Proxy

RECREATE = {"strategy": {"type": "Recreate"}}


@pytest.fixture(scope="module", params=[True, False], ids=["webhook", "no-webhook"])
def operators(request, cluster):
    cluster.operators.stop_all()
    with contextlib.closing(Proxy(cluster.plane)) as proxy:
        flags = ["--max-open-per-namespace=50"]
        yield cluster.operators.start(*flags, proxy=proxy, webhooks=request.param), proxy
        cluster.operators.stop_all()


@pytest.fixture
def operator(operators):
    with rules_for_one_test(*operators):
        yield operators[0]


@pytest.fixture
def ready(world):
    return ReadyReplicas(world)


def test_one_replica_is_moved_for_a_lower_priority_and_is_never_down(world, operator, ready):
    scene = Scene(world, start=0.5)
    (old,) = scene.pods
    roomier = scene.node("roomier", 1)
    world.wait_budget(world.pdb("web", min_available=1), allowed=0)
    assert "Fragmented" in [r["code"] for r in explained(world, scene.job_manifest())["reasons"]]
    allow_moves(world, operator)
    (foretold,) = explained(world, scene.job_manifest())["victims"]
    assert (foretold["name"], foretold["action"]) == (old.name, "Replace")
    moved_before = operator.metric("makeway_moves_total", action="Replace", outcome="Moved")

    record = served(world, scene.submit())

    (victim,), (new,) = record.at("status.victims"), scene.live()
    assert new.node == victim["to"] and new.node in (scene.target.name, roomier.name)
    if "--webhook-url" in operator.flags:
        assert new.node == foretold["to"]
        assert new.name in [call.name for call in world.writes("pods/status")]
    assert ready.fewest("web", once=1) == 1
    assert world.evicted() == [old.name] and not world.deletes()
    assert not world.writes("deployments") and not world.writes("replicasets")
    assert world.get(scene.owner).at("metadata.generation") == 1
    world.wait_event(scene.owner, "Moved", containing=f"Moved to node {new.node}")
    assert operator.metric("makeway_moves_total", outcome="Moved", action="Replace") > moved_before


def test_four_recreate_replicas_leave_one_at_a_time(world, operator, ready):
    scene = Scene(world, replicas=4, owner_spec=RECREATE, start=0.3)
    world.wait_budget(world.pdb("web", max_unavailable=1), allowed=1)
    allow_moves(world, operator, evictFirst=True)

    record = served(world, scene.submit(HIGH))

    assert {pod.node for pod in world.wait_replicas(scene.owner)} == {scene.target.name}
    assert [victim["action"] for victim in record.at("status.victims")] == ["Restart"] * 4
    assert ready.fewest("web", once=4) == 3 and max(ready.counts["web"]) == 4
    assert world.evicted() == names(scene.pods) and not world.deletes()


def test_a_stateful_set_moves(world, operator, ready):
    scene = Scene(world, "db", 2, make=world.stateful_set)
    world.wait_budget(world.pdb("db", max_unavailable=1), allowed=1)
    allow_moves(world, operator, evictFirst=True)

    served(world, scene.submit(HIGH))

    assert {pod.node for pod in world.wait_replicas(scene.owner)} == {scene.target.name}
    assert world.evicted() == ["db-0", "db-1"] and ready.fewest("db", once=2) == 1


def test_a_replacement_that_never_gets_ready_costs_nothing(world, operator, ready):
    scene = Scene(world, held=True)
    allow_moves(world, operator, readyTimeout="2s")
    scene.submit()
    assert scene.wait_undone("within readyTimeout").at("status.retryAt")
    assert ready.fewest("web", once=1) == 1


def test_a_full_quota_costs_nothing(world, operator, ready):
    """makeway foresees one on pods. Limits are not in its cache, so it finds that one by trying."""
    limited = {"containers": [{"name": "main", "image": "example.com/pause"}]}
    limited["containers"][0]["resources"] = {"requests": {"cpu": "1"}, "limits": {"cpu": "4"}}
    scene = Scene(world, owner_spec={"template": {"spec": limited}})
    world.wait_unschedulable(scene.submit())

    def set_quota(hard):
        head = {"apiVersion": "v1", "kind": "ResourceQuota"}
        metadata = {"name": "quota", "namespace": world.namespace}
        quota = world.api.apply({**head, "metadata": metadata, "spec": {"hard": hard}})
        world.wait_for(lambda: world.get(quota).at("status.used", {}).keys() == hard.keys())

    set_quota({"pods": "2"})
    allow_moves(world, operator)
    assert "ResourceQuota quota has too little pods" in refusal(world, scene.job, "NotMovable")
    assert not world.preemptions()

    set_quota({"limits.cpu": "6"})
    scene.wait_undone("exceeded quota")
    assert ready.fewest("web", once=1) == 1


@pytest.mark.parametrize("why", ["PreemptorGone", "Paused"])
def test_a_move_that_is_no_longer_wanted_is_undone(world, operator, ready, why):
    scene = Scene(world, held=True)
    allow_moves(world, operator)
    scene.submit()
    scene.replacement()
    if why == "Paused":
        assert command_line.on(world, "pause").status == 0
    else:
        world.delete(scene.job)
    scene.wait_undone(why)
    assert ready.fewest("web", once=1) == 1


def test_changes_to_the_deployment_in_mid_move_leave_no_stray_pod(world, operator, ready):
    apps = {"rollout": 1, "scale-down": 2, "deletion": 1}
    scenes = in_parallel(lambda app: Scene(world, app, apps[app], held=True), apps)
    rollout, scale_down, deletion = scenes
    allow_moves(world, operator)
    for scene in scenes:
        scene.submit()
    for scene in scenes:
        scene.replacement()

    world.patch(rollout.owner, started_at_once())
    world.patch(scale_down.owner, {"spec": {"replicas": 1}})
    world.delete(deletion.owner)

    def settled():
        pods = [pod for scene in scenes for pod in world.pods(scene.app)]
        owned = all(pod.running and MOVING not in pod.labels for pod in pods)
        return owned and [pod.labels["app"] for pod in pods] == ["rollout", "scale-down"]

    world.wait_for(lambda: settled() and not world.get(rollout.pods[0]))
    world.wait_running(deletion.job)
    world.wait_no_holds()
    assert "scaled down" in world.wait_preemption(scale_down.job, "Abandoned").at("status.message")
    assert ready.fewest("rollout", once=1) == ready.fewest("scale-down", once=2) == 1
    assert not world.evicted()


def test_a_taken_target_gives_way_to_another_or_undoes_the_move(world, operator, operators, ready):
    lucky, unlucky = in_parallel(lambda app: Scene(world, app), ["lucky", "unlucky"])
    allow_moves(world, operator)
    for scene in (unlucky, lucky):
        detach = operators[1].on("PATCH", f"/pods/{scene.pods[0].name}$", hold=True)
        scene.submit()
        world.wait_for(lambda detach=detach: detach.hits)
        world.wait_running(world.pod(f"{scene.app}-rival", gpus=1, node=scene.target))
        other = scene is lucky and scene.node("other", 1)
        detach.release()
        if scene is unlucky:
            scene.wait_undone("no other node has room")

    (victim,) = served(world, lucky.job).at("status.victims")
    assert victim["to"] == lucky.live()[0].node == other.name
    assert ready.fewest("lucky", once=1) == ready.fewest("unlucky", once=1) == 1


def test_sigkill_before_each_write_moves_each_pod_once(world, operator, operators, ready):
    """One scene for each write, all stopped at theirs, so that one restart serves for all."""
    proxy = operators[1]
    allow_moves(world, operator, evictFirst=True)

    def make(app):
        scene = Scene(world, app, owner_spec=RECREATE if "restart" in app else None)
        world.wait_budget(world.pdb(app, min_available=int("restart" not in app)), "restart" in app)
        return scene

    def is_write_of(scene):
        return lambda request: (
            request.method != "GET"
            and "/events" not in request.path
            and "/preemptionpolicies" not in request.path
            and scene.app in request.path + request.text
        )

    def succeeded(scene):
        return [record for record in world.preemptions(scene.job) if record.phase == "Succeeded"]

    # The webhook adds the same two writes to either action, so one of them will do with it.
    steered = "--webhook-url" in operator.flags
    first = in_parallel(make, ["replace00"] if steered else ["replace00", "restart00"])
    for scene in first:
        served(world, scene.submit(HIGH))
    cuts = {
        f"{scene.app[:-2]}{writes + 1:02}": writes
        for scene in first
        for writes in range(sum(map(is_write_of(scene), proxy.requests)))
    }
    assert len(cuts) >= 7 * len(first)
    scenes = in_parallel(make, cuts)
    rules = [
        proxy.on(where=is_write_of(scene), skip=cuts[scene.app], times=None, drop=True)
        for scene in scenes
    ]
    for scene in scenes:
        scene.submit(HIGH)
    for scene, rule in zip(scenes, rules, strict=True):
        world.wait_for(lambda scene=scene, rule=rule: rule.hits or succeeded(scene))
    operator.kill()
    proxy.clear()
    operator.start()

    for scene in scenes:
        assert served(world, scene.job).at("status.moves") == 1
        (new,) = world.wait_replicas(scene.owner)
        assert new.node == scene.target.name and MOVING not in new.labels
        assert "restart" in scene.app or ready.fewest(scene.app, once=1) == 1
    assert world.evicted() == names(scene.pods[0] for scene in (*first, *scenes))
    assert len(world.preemptions()) == len(first) + len(scenes)

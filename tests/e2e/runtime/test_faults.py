"""Leaders die, watches break and the API server misbehaves: nobody extra is evicted."""

import json

import yaml

from tests.harness.cluster import sandbox_cluster

SHORT_LEASE = ("--lease-duration", "5s")
LEASE = ("Lease", "makeway", "makeway")


def two_full_nodes(world, **options):
    """Either node would do for a preemptor of two GPUs, so a second plan would show."""
    world.nodes(2, gpus=2)
    batch = [world.pod(f"batch-{i}", priority=10, gpus=1, **options) for i in range(4)]
    world.wait_running(*batch)
    world.preemption_policy()
    return batch


def urgent_pod(world):
    return world.pod("urgent", priority=1000, gpus=2)


def assert_preempted_cleanly(world, urgent, victims=2):
    world.wait_running(urgent)
    world.wait_preemption(urgent, "Succeeded")
    world.wait_no_holds()
    assert len(set(world.evicted())) == victims
    assert len([pod for pod in world.pods() if pod.running]) == 5 - victims
    assert [record.phase for record in world.preemptions()] == ["Succeeded"]


def leads(operator):
    return operator.metric("makeway_leader") == 1


def is_fresh(operator):
    return operator.metric("makeway_cache_fresh") == 1


def writes(proxy):
    return [r for r in proxy.requests if r.method != "GET" and "/leases" not in r.path]


def test_a_standby_finishes_what_a_killed_leader_began(world, operators, proxy):
    leader = operators.start(*SHORT_LEASE, proxy=proxy)
    two_full_nodes(world)
    standby = operators.start(*SHORT_LEASE)
    proxy.on("POST", "/eviction$", after=leader.kill)
    proxy.on("POST", "/eviction$", drop=True, times=None)

    assert_preempted_cleanly(world, urgent_pod(world))
    assert not leader.alive and leads(standby)


def test_a_thawed_leader_writes_nothing_more_and_can_lead_again(world, operators, proxy):
    leader = operators.start(*SHORT_LEASE, proxy=proxy)
    two_full_nodes(world)
    standby = operators.start(*SHORT_LEASE)
    frozen = proxy.on("PATCH", "/nodes/", after=leader.freeze)  # the hold is on; evictions are next
    urgent = urgent_pod(world)
    frozen.wait()
    assert_preempted_cleanly(world, urgent)

    before = len(writes(proxy))
    leader.thaw()
    world.wait_for(lambda: "lost the Lease" in leader.log() and is_fresh(leader))
    assert not leads(leader) and writes(proxy)[before:] == []

    standby.stop()
    world.wait_running(world.pod("next", priority=1000, gpus=1))
    assert len(world.evicted()) == 3


def test_sigterm_hands_over_without_waiting_for_the_lease(world, operators):
    leader = operators.start("--lease-duration", "1h", "--max-hold", "7m")
    published = world.api.get(*LEASE).annotations["makeway.dev/settings"]
    assert json.loads(published)["max_hold"] == 420
    batch = two_full_nodes(world, stop="never")
    standby = operators.start("--lease-duration", "1h")
    urgent = urgent_pod(world)
    world.wait_preemption(urgent, "Waiting")
    evictions = leader.metric("makeway_evictions_total")

    assert leader.stop() == 0
    world.wait_for(lambda: leads(standby))
    world.let_stop(*batch)

    assert_preempted_cleanly(world, urgent)
    world.wait_for(lambda: standby.metric("makeway_preemptions_total", outcome="Succeeded") == 1)
    assert (evictions, standby.metric("makeway_evictions_total")) == (2, 0)


def test_a_new_leader_with_a_lagging_cache_does_not_plan_again(world, operators, proxy):
    leader = operators.start()
    batch = two_full_nodes(world, stop="never")
    standby = operators.start(proxy=proxy)
    proxy.stall_watches("/(preemptions|nodes)$")
    urgent = urgent_pod(world)
    world.wait_preemption(urgent, "Waiting")

    leader.stop()
    world.wait_for(lambda: "reconciling" in standby.log())
    world.let_stop(*batch)

    assert_preempted_cleanly(world, urgent)


def test_an_api_server_outage_is_ridden_out(make_world):
    # On a cluster of its own, and one with no DRA API, where makeway still preempts for CPU.
    with sandbox_cluster(dra=False) as cluster:
        world = make_world(cluster)
        operator = cluster.operators.start("--lease-duration", "2s")
        world.node(cpu=2)
        batch = [world.pod(f"batch-{i}", priority=10, cpu=1, stop="never") for i in range(2)]
        world.wait_running(*batch)
        world.preemption_policy(take_over=[world.priority_class(1000, never=True)])
        urgent = world.pod("urgent", priority=1000, never=True, cpu=1)
        world.wait_preemption(urgent, "Waiting")

        cluster.plane.stop_api_server()
        world.wait_for(lambda: operator.http("/healthz")[0] == 503)
        assert operator.http("/readyz")[0] == 503 and not leads(operator)
        cluster.plane.start_api_server()
        operator.wait_ready()
        world.let_stop(*batch)

        world.wait_running(urgent)
        world.wait_preemption(urgent, "Succeeded")
        world.wait_no_holds()
        assert len(world.evicted()) == 1
        assert operator.http("/healthz")[0] == 200


def test_deletions_in_the_gap_of_an_expired_watch_are_seen(world, operators, proxy):
    operator = operators.start(proxy=proxy)
    world.node(gpus=2)
    batch = world.pod("batch", priority=10, gpus=1)
    keeper = world.pod("keeper", priority=5000, gpus=1)
    world.wait_running(batch, keeper)
    world.preemption_policy()
    urgent = urgent_pod(world)
    world.wait_for(lambda: any(e.at("source.component") == "makeway" for e in world.events(urgent)))

    watched = "/(pods|resourceclaims)$"
    expired = proxy.on("WATCH", watched, status=410, times=None)
    lists = proxy.on("GET", watched, hold=True, times=None)
    proxy.expire_watches(watched)
    world.wait_for(lambda: not is_fresh(operator))
    world.delete(keeper)
    world.wait_gone(keeper)
    expired.release()
    lists.release()

    world.wait_running(urgent)
    world.wait_no_holds()
    assert world.evicted() == ["batch"]


def test_every_kind_of_request_may_meet_a_429_or_a_500(world, operators, proxy):
    def first_of_its_kind():
        seen = set()

        def is_first(request):
            last = request.path.rpartition("/")[2]
            kind = (request.method, request.watch, request.dry_run, last, len(request.query))
            return kind not in seen and not seen.add(kind)

        return is_first

    faults = [
        proxy.on(where=first_of_its_kind(), status=status, times=None, dry_run=True)
        for status in (429, 500)
    ]
    operator = operators.start(proxy=proxy)
    two_full_nodes(world)

    assert_preempted_cleanly(world, urgent_pod(world))
    assert all(any(r.path.endswith("/eviction") for r in fault.hits) for fault in faults)
    assert operator.alive


def test_nobody_is_evicted_from_the_view_of_a_silent_watch(world, operators, proxy):
    operator = operators.start("--lease-duration", "2s", proxy=proxy)
    batch = two_full_nodes(world)
    silence = proxy.on("WATCH", "/nodes$", hold=True, times=None)
    proxy.stall_watches("/nodes$")
    usable, cordoned = sorted(world.own_nodes(), key=lambda node: node.name)[::-1]
    world.cordon(cordoned)
    urgent = urgent_pod(world)

    world.wait_for(lambda: operator.http("/healthz") == (503, "cannot watch nodes\n"))
    assert world.evicted() == []
    there = sorted(pod.name for pod in map(world.get, batch) if pod.node == usable.name)
    silence.release()

    world.wait_running(urgent)
    world.wait_no_holds()
    assert world.evicted() == there
    assert operator.http("/healthz")[0] == 200


def test_a_rotated_token_is_used_by_both_clients(world, cluster, operators, proxy, tmp_path):
    operator = operators.start(proxy=proxy, wait=False)
    operator.kill()
    config = yaml.safe_load(operator.kubeconfig.read_text())
    user = config["users"][0]["user"]
    old, token_file = user.pop("token"), tmp_path / "token"
    token_file.write_text(old)
    user["tokenFile"] = str(token_file)
    operator.kubeconfig.write_text(yaml.safe_dump(config))
    operator.start()
    two_full_nodes(world)

    token_file.write_text(cluster.plane.service_account_token("makeway", "makeway"))
    proxy.on(where=lambda request: request.token == old, status=401, times=None, dry_run=True)
    proxy.cut_watches()

    assert_preempted_cleanly(world, urgent_pod(world))
    world.wait_for(
        lambda: any(
            (r.watch, r.query.get("fieldSelector"), r.status) == (True, "spec.nodeName=", 200)
            for r in proxy.requests
            if r.token != old
        ),
        "Kopf to watch unscheduled pods with the new token",
    )
    assert "restarting Kopf" not in operator.log()

"""The harness itself: other tests are only as good as its witness, its faults and its tidying."""

import dataclasses
import json

import pytest
import requests

from tests.harness.api import Api, ApiError
from tests.harness.audit import ADMIN
from tests.harness.world import World


@pytest.fixture
def proxied(cluster, proxy, tmp_path):
    access = dataclasses.replace(cluster.plane.access, server=proxy.url)
    return Api(access.write_kubeconfig(tmp_path / "kubeconfig"))


def test_the_audit_log_tells_refused_and_dry_evictions_from_real_ones(bare_world):
    world = bare_world
    world.node()
    first, second = world.wait_replicas(world.stateful_set("db", 2, stop="never"))
    world.wait_budget(world.pdb("db", min_available=1), 1)
    dry = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": second.name}}

    world.api.call("POST", f"{world.api.path(second)}/eviction", dry, dryRun="All")
    world.evict(first)
    world.evict(second)

    calls = world.evictions(user=ADMIN, dry_run=None)
    assert [(call.name, call.code, call.dry_run) for call in calls] == [
        ("db-1", 201, True),
        ("db-0", 201, False),
        ("db-1", 429, False),
    ]


def test_a_closed_world_leaves_nothing(bare_world):
    api, world = bare_world.api, World(bare_world.cluster)
    world.nodes(2, gpus=2)
    world.wait_replicas(world.job("train", 2, gpus=1, priority=5, stop="never"))
    world.wait_running(world.pod("stuck", gpus=1, finalizers=["example.com/forever"]))

    world.close()

    for kind in ("Pod", "Job", "ResourceClaim"):
        assert api.list(kind, world.namespace) == []
    for kind in ("Node", "ResourceSlice", "DeviceClass", "PriorityClass"):
        assert [obj for obj in api.list(kind) if world.id in obj.name] == []


def test_the_proxy_refuses_drops_and_loses_replies(bare_world, proxy, proxied):
    world = bare_world
    proxy.on("POST", "/pods$", status=429)
    proxy.on("POST", "/pods$", drop=True)
    seen = []
    lost = proxy.on("POST", "/pods$", drop_reply=True, after=lambda _: seen.extend(world.pods()))

    with pytest.raises(ApiError, match="429"):
        proxied.create(world.pod_manifest("refused"))
    for name in ("dropped", "unheard"):
        with pytest.raises(requests.ConnectionError):
            proxied.create(world.pod_manifest(name))
    proxied.create(world.pod_manifest("plain"))

    assert lost.wait().status == 201
    assert [pod.name for pod in seen] == ["unheard"]
    assert [pod.name for pod in world.pods()] == ["plain", "unheard"]


def test_the_proxy_stalls_and_expires_a_watch(bare_world, proxy, proxied):
    world = bare_world
    path = world.api.path("Pod", None, world.namespace)
    version = world.api.call("GET", path).at("metadata.resourceVersion")
    lines = proxied.request("GET", path, watch="true", resourceVersion=version).iter_lines()

    world.pod("seen", gates=["example.com/wait"])
    assert json.loads(next(lines))["object"]["metadata"]["name"] == "seen"
    proxy.stall_watches("/pods$")
    world.pod("missed")
    proxy.expire_watches("/pods$")

    assert [json.loads(line)["object"].get("code") for line in lines if line] == [410]
